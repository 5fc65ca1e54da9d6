import pytest

import pathkin
from pathkin.model.changes import flush_pending_events, recover_directory

pytestmark = pytest.mark.usefixtures("skip_garbage_collection")


def put_items(client, *rows):
    response = client.put("/api/items", json=rows)
    assert response.status_code == 200, response.text
    return response


def list_available_items(client):
    return [hit["id"] for hit in client.get_json("similar", item="a", where="in_stock!=false")]


@pytest.fixture
def workers(model_directory, start_server):
    """Two servers of one directory, which share only its files, as worker processes do."""
    clients = start_server(model_directory), start_server(model_directory)
    put_items(clients[0], {"item": "b", "in_stock": True})
    return clients


def test_update_is_visible_to_next_request_on_every_worker(workers, model_directory):
    manifest = (model_directory / "manifest.json").read_bytes()
    revisions = set()
    for index, is_in_stock in enumerate([False, True] * 3):
        response = put_items(workers[index // 3], {"item": "b", "in_stock": is_in_stock})
        assert response.json() == {"updated": 1}
        revisions.add(revision := response.headers["Pathkin-Revision"])
        for client in workers * 2:  # The second response comes from the cache.
            assert ("b" in list_available_items(client)) == is_in_stock
            assert client.get("/api/popular").headers["Pathkin-Revision"] == revision
    assert len(revisions) == 6
    assert (model_directory / "manifest.json").read_bytes() == manifest


def test_added_item_is_served_at_once(workers):
    titles = {"a": "tent", "c": "wool socks", "z": "wool hat"}
    put_items(workers[0], *({"item": item, "title": title} for item, title in titles.items()))
    client = workers[1]
    assert client.get_json("search", q="wool hat")[0]["id"] == "z"
    assert client.get_json("similar", item="z", method="content")[0]["id"] == "c"
    assert client.get_json("recommend", user="ann", method="paths", only="z")[0]["id"] == "z"
    assert client.get_json("recommend-users", item="z", only="ann")[0]["id"] == "ann"
    assert client.get_json("info")["items_without_events"] == 1


def test_update_survives_recovery_and_flush(workers, model_directory):
    writer, reader = workers
    put_items(writer, {"item": "b", "in_stock": False})
    recover_directory(str(model_directory), writer.manager.event_queue)
    assert pathkin.load(model_directory).similar_items("a", where={"in_stock": False})
    put_items(writer, {"item": "c", "in_stock": False})
    writer.post("/api/events", json=[{"user": "zed", "item": "a"}])
    flush_pending_events(str(model_directory), writer.manager.event_queue)
    assert list_available_items(reader) == ["d"]


def test_update_survives_directory_replacement(workers, model_directory, event_log, tmp_path):
    put_items(workers[0], {"item": "b", "in_stock": False})
    pathkin.fit(event_log, parts=["paths"]).save(tmp_path / "new")
    model_directory.rename(tmp_path / "old")
    (tmp_path / "new").rename(model_directory)
    workers[0].manager.get_current_snapshot()
    assert list_available_items(workers[0]) == ["c", "d"]
    assert pathkin.load(model_directory).similar_items("a", where={"in_stock": False})


@pytest.mark.parametrize(
    ("row", "message"),
    [({"item": "c", "in_stock": "maybe"}, "'in_stock' of the item 'c'"), ({"a": 1}, "row 2")],
)
def test_invalid_row_rejects_request(workers, row, message):
    response = workers[0].put("/api/items", json=[{"item": "b", "in_stock": False}, row])
    assert (response.status_code, message in response.json()["message"]) == (422, True)
    assert all("b" in list_available_items(client) for client in workers)


def test_update_requires_full_token(model_directory, start_server, create_client):
    tokens = {"read_token": "r" * 16, "events_token": "e" * 16}
    url = start_server(model_directory, **tokens).base_url
    for token in tokens.values():
        with create_client(url, token) as client:
            assert client.put("/api/items", json=[{"item": "b"}]).status_code == 403
