"""Posted events apply immediately and exactly once, and a deleted user remains in no file."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from live_models import find_files_containing

import pathkin
from pathkin.cli import main
from pathkin.model.changes import flush_pending_events
from pathkin.model.event_queue import EventQueue
from pathkin.results import to_json_value
from pathkin.server.settings import MAX_LIST_LENGTH, MAX_RATING, MAX_TEXT_LENGTH
from pathkin.store import writer

DELETED_USER = "a-user-to-be-deleted"


def post_events(client, *events, key=None):
    response = client.post(
        "/api/events", json=events, headers={"Idempotency-Key": key} if key else {}
    )
    assert response.status_code == 200, response.text
    return response.json()


def make_event(user, item, **fields):
    return {"user": user, "item": item, **fields}


def get_recommended_ids(client, user):
    return [hit["id"] for hit in client.get_json("recommend", user=user, method="paths")]


def flush_and_load_model(client):
    """Flush the event queue as another worker would, and return the saved model."""
    path = client.manager.settings.path
    event_queue = EventQueue(path)
    flush_pending_events(path, event_queue)
    assert event_queue.count_events() == 0
    event_queue.close()
    return pathkin.load(path)


def get_history_items(model, user):
    return model.history(user)["item"].to_list()


def test_posted_event_is_visible_on_every_worker_and_flushed(
    start_server, model_directory, wait_until
):
    client, other_client = start_server(model_directory), start_server(model_directory)
    assert get_recommended_ids(other_client, "eve")[0] == "b"
    assert post_events(client, make_event("eve", "x"), make_event("new", "c")) == {
        "accepted": 2,
        "duplicate": False,
    }
    assert get_recommended_ids(other_client, "eve")[0] == "y"
    assert get_recommended_ids(other_client, "new")[0] == "d"
    assert [hit["id"] for hit in other_client.get_json("similar", item="a")] == ["b", "c", "d"]
    start_server(model_directory, flush_interval_seconds=0.01)
    wait_until(lambda: len(other_client.get_json("similar", item="a")) == 5)
    assert get_history_items(pathkin.load(model_directory), "eve") == ["a", "x"]


def test_pending_events_merge_into_history_by_time_with_ratings(
    start_server, sample_model, tmp_path
):
    sample_model.save(tmp_path / "model")
    client = start_server(tmp_path / "model")
    history = sample_model.history(42)
    last_time = sample_model.info()["last_time"]
    post_events(
        client,
        make_event(42, 9, time=last_time, rating=0.5),
        make_event("42", "1", time="2001-01-01", rating=5),
    )
    expected = sample_model.recommend(
        history=[1, *history["item"], 9],
        ratings=[5, *history["rating"], 0.5],
        times=["2001-01-01", *history["time"], last_time],
    )
    assert client.get_json("recommend", user=42) == to_json_value(expected)
    model = flush_and_load_model(client)
    assert get_history_items(model, 42) == [1, *history["item"], 9]
    assert client.get_json("recommend", user=42) == to_json_value(model.recommend(42))
    response = client.post("/api/events", json=[make_event(42, "007")])
    assert response.json()["message"].startswith(
        "events[0].item: the model's item ids are integers"
    )


def test_events_stay_visible_during_concurrent_flushes(start_server, model_directory):
    writing_client = start_server(model_directory, flush_interval_seconds=0.01)
    reading_client = start_server(model_directory)

    def post_and_query(user_index):
        post_events(writing_client, make_event(f"u{user_index}", "c"))
        for _ in range(5):
            assert get_recommended_ids(reading_client, f"u{user_index}")[0] == "d"
        if user_index % 10 == 0:
            event_queue = EventQueue(model_directory)
            flush_pending_events(str(model_directory), event_queue)
            event_queue.close()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(post_and_query, range(60)))
    model = flush_and_load_model(writing_client)
    assert [get_history_items(model, f"u{user_index}") for user_index in range(60)] == [["c"]] * 60


def test_flush_interrupted_after_save_applies_events_once(
    start_server, model_directory, monkeypatch
):
    client = start_server(model_directory)
    post_events(client, make_event("eve", "x"))
    with monkeypatch.context() as patch:
        patch.setattr(EventQueue, "delete_contents", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            flush_and_load_model(client)
    snapshot, pending_events = client.manager.get_snapshot_and_pending_events("eve")
    assert (get_history_items(snapshot.model, "eve"), pending_events) == (["a", "x"], [])
    post_events(client, make_event("eve", "x"))
    assert get_history_items(flush_and_load_model(client), "eve") == ["a", "x", "x"]


def test_idempotency_key_persists_across_flushes_and_servers(start_server, model_directory):
    client = start_server(model_directory)
    assert not post_events(client, make_event("eve", "x"), key="one")["duplicate"]
    assert post_events(client, make_event("eve", "x"), key="one")["duplicate"]
    flush_and_load_model(client)
    other_client = start_server(model_directory)
    assert post_events(other_client, make_event("eve", "x"), key="one") == {
        "accepted": 1,
        "duplicate": True,
    }
    response = other_client.post(
        "/api/events", json=[make_event("eve", "y")], headers={"Idempotency-Key": "one"}
    )
    assert response.status_code == 409
    assert get_history_items(flush_and_load_model(other_client), "eve") == ["a", "x"]


def test_invalid_event_rejects_batch_and_reports_location(start_server, model_directory):
    client = start_server(model_directory)
    invalid_values_by_field = {
        "user": [None, " ", True, 1.5, 2.0**60, ["a"], "\ud800", "u" * 5000],
        "item": [None, {}],
        "time": ["yesterday", "9999-01-01", "2200-01-01", 1e30, True, float("nan"), [1], ""],
        "rating": ["good", float("nan"), float("inf"), 1e300, True],
        "quantity": [0, "2", True],
        "ratting": [5],
    }
    for field_name, values in invalid_values_by_field.items():
        for value in values:
            body = json.dumps(
                [make_event("eve", "x"), make_event("eve", "y") | {field_name: value}]
            )
            headers = {"Content-Type": "application/json"}
            response = client.post("/api/events", content=body, headers=headers)
            assert response.status_code == 422, (field_name, value)
            assert response.json()["message"].startswith(f"events[1].{field_name}: ")
    oversized_batch = [make_event("e", "x")] * (MAX_LIST_LENGTH + 1)
    assert client.post("/api/events", json=oversized_batch).status_code == 422
    assert "Content-Type" in client.post("/api/events", content=b"[]").json()["message"]
    assert post_events(client)["accepted"] == 0
    assert flush_and_load_model(client).batches == ()


def test_timestamps_are_exact_in_every_format(start_server, model_directory):
    client = start_server(model_directory)
    base_time_ns = 1_700_000_000 * 10**9
    expected_offset_by_time = {
        1_700_000_000: 0,
        "2023-11-14T22:13:20.000000001": 1,
        base_time_ns + 2: 2,
        1_700_000_000.001: 10**6,
        1_700_000_000_002: 2 * 10**6,
        "2023-11-14T23:13:21+01:00": 10**9,
        "1700000002": 2 * 10**9,
    }
    post_events(client, *(make_event("new", "a", time=time) for time in expected_offset_by_time))
    actual_offsets = (
        flush_and_load_model(client).history("new")["time"].cast(pl.Int64) - base_time_ns
    )
    assert actual_offsets.to_list() == list(expected_offset_by_time.values())


def test_model_without_timestamps_orders_events_by_arrival(
    start_server, model_directory, event_log
):
    client = start_server(model_directory)
    post_events(client, make_event("eve", "y"), make_event("eve", "x"))
    pathkin.fit(event_log, time=False, parts=["paths"]).save(
        model_directory
    )  # The two events are still pending.
    response = client.post("/api/events", json=[make_event("eve", "b", time=9)])
    assert "events[0].time" in response.json()["message"]
    post_events(client, make_event("eve", "c"))
    assert get_recommended_ids(client, "eve")[0] == "d"
    assert get_history_items(flush_and_load_model(client), "eve") == ["a", "y", "x", "c"]


def test_posted_events_use_anonymous_sessions_and_type_ratings(start_server, tmp_path):
    event_log = {"session": ["s1", "s1"], "item": ["a", "b"], "type": ["view", "buy"]}
    pathkin.fit(event_log, parts=["paths"], type_ratings={"buy": 5, "view": 1}).save(
        tmp_path / "model"
    )
    client = start_server(tmp_path / "model")
    post_events(client, make_event("s1", "c"))
    assert get_history_items(flush_and_load_model(client), "s1") == ["a", "b", "c"]
    post_events(client, make_event("s2", "a", type="Buy"))
    assert flush_and_load_model(client).history("s2").rows() == [("a", 5.0)]


def test_new_session_starts_new_sequence(start_server, model_directory):
    client = start_server(model_directory)
    events = [
        make_event("new", item, session=session) for item, session in zip("pqr", "112", strict=True)
    ]
    post_events(client, *events)
    assert [hit.id for hit in flush_and_load_model(client).similar_items("p")] == ["q"]


def test_model_with_custom_length_rejects_events(start_server, event_log, tmp_path):
    pathkin.fit(event_log, parts=["paths"], length=lambda edges: 1 / edges["users"]).save(
        tmp_path / "model"
    )
    response = start_server(tmp_path / "model").post("/api/events", json=[make_event("eve", "x")])
    assert response.status_code == 403
    assert "length=" in response.json()["message"]


@pytest.mark.parametrize("interface", ["http", "cli"])
@pytest.mark.parametrize("data_location", ["model", "queue", "both"])
def test_deleted_user_remains_in_no_file(start_server, model_directory, interface, data_location):
    client, other_client = start_server(model_directory), start_server(model_directory)
    events = [make_event(user, "a") for user in (DELETED_USER, "eve")] * 300
    if data_location != "queue":
        post_events(client, *events, key=DELETED_USER)
        flush_and_load_model(client)
    if data_location != "model":
        post_events(client, *events)
    post_events(client, make_event("cy", "c"))
    assert get_recommended_ids(other_client, DELETED_USER)
    if interface == "http":
        assert client.delete(f"/api/users?user={DELETED_USER}").json() == {
            "forgotten": DELETED_USER
        }
    else:
        assert main(["forget", str(model_directory), "--user", DELETED_USER]) == 0
    assert other_client.get(f"/api/recommend?user={DELETED_USER}&method=paths").status_code == 404
    assert client.delete(f"/api/users?user={DELETED_USER}").status_code == 404
    model = flush_and_load_model(client) if data_location == "both" else None
    assert find_files_containing(model_directory.parent, DELETED_USER) == []
    assert get_recommended_ids(client, "cy")[0] == "d"
    assert model is None or not model.has_user(DELETED_USER)


def test_deleted_item_is_purged_from_event_queue(start_server, model_directory):
    client = start_server(model_directory)
    post_events(
        client, make_event("eve", "d"), make_event("eve", "only-posted"), make_event("eve", "b")
    )
    assert main(["forget", str(model_directory), "--item", "d", "--item", "nowhere"]) == 1
    assert client.manager.event_queue.count_events() == 3
    assert main(["forget", str(model_directory), "--item", "d", "--item", "only-posted"]) == 0
    assert get_history_items(flush_and_load_model(client), "eve") == ["a", "b"]


def test_external_update_and_pending_events_both_apply(start_server, model_directory):
    client = start_server(model_directory)
    with writer.lock_directory(model_directory):  # A long update blocks neither writes nor queries.
        post_events(client, make_event("eve", "x"))
        assert get_recommended_ids(client, "eve")[0] == "y"
        pathkin.load(model_directory).update([make_event("eve", "b", time=1_700_000_001)]).save(
            model_directory
        )
    assert get_history_items(flush_and_load_model(client), "eve") == ["a", "b", "x"]


def test_last_model_is_served_while_directory_is_missing(
    start_server, model_directory, event_log, wait_until
):
    client = start_server(model_directory)
    shutil.rmtree(model_directory)
    wait_until(lambda: "reload" in client.get("/healthz").json()["failing"])
    assert client.get_json("similar", item="x")[0]["id"] == "y"
    assert get_recommended_ids(client, "eve")[0] == "b"
    assert client.get("/metrics").status_code == 200
    assert client.post("/api/events", json=[make_event("eve", "x")]).status_code == 503
    pathkin.fit(event_log[:3], parts=["paths"]).save(model_directory)
    post_events(client, make_event("new", "b"))
    assert client.get("/api/similar?item=x").status_code == 404
    assert get_history_items(flush_and_load_model(client), "new") == ["b"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"length": "probability", "ties": "basket", "persona_window": "1d", "session_gap": "1h"},
        {"length": "net", "user_weights": {"ann": 2}, "item_vectors": {"a": [1, 0], "b": [0, 1]}},
    ],
    ids=range(3),
)
def test_events_with_boundary_values_can_be_flushed(start_server, event_log, tmp_path, options):
    pathkin.fit(event_log, **options).save(tmp_path / "model")
    client = start_server(tmp_path / "model")
    long_id = "日" * MAX_TEXT_LENGTH
    first_event = make_event(long_id, "a", time="1678-01-02", rating=MAX_RATING)
    post_events(
        client,
        first_event,
        make_event(long_id, long_id, time="2020-12-31", rating=-MAX_RATING, session="s"),
    )
    assert get_history_items(flush_and_load_model(client), long_id) == ["a", long_id]
    assert client.get_json("recommend", user=long_id)
    assert client.get_json("personas", user=long_id)
    assert all(hit["score"] is not None for hit in client.get_json("similar", item="a"))
    assert client.get("/healthz").json()["status"] == "ok"


def test_posted_fields_are_read_as_in_a_file(start_server, tmp_path):
    rows = [("ann", "1", "31/01/2024", "view"), ("ann", "2", "01/02/2024", "buy")]
    events = pl.DataFrame(rows, ["user", "item", "time", "type"], orient="row")
    pathkin.fit(events, parts=["paths"], type_ratings={"view": 1, "buy": 5}).save(tmp_path / "m")
    client = start_server(tmp_path / "m")
    response = client.post("/api/events", json=[make_event("ann", "1", type="byu")])
    assert (response.status_code, "'buy'" in response.json()["message"]) == (422, True)
    post_events(
        client,
        make_event("bob", "2.0", time="02/03/2024", type="Buy", quantity=3),
        make_event("bob", "1", time=20240131),
    )
    model = flush_and_load_model(client)
    history = model.history("bob").with_columns(pl.col("time").dt.strftime("%F"))
    assert history.select("item", "time", "rating").rows() == [
        ("1", "2024-01-31", None),
        ("2", "2024-03-02", 5.0),
    ]
    assert model.info()["event_types"] == {"buy": 2, "view": 1}
    assert model._state.log.quantity.max() == 3


def test_server_without_write_token_sees_pending_events(start_server, model_directory):
    reading_client = start_server(model_directory, token=None)
    assert get_recommended_ids(reading_client, "eve")[0] == "b"
    post_events(start_server(model_directory), make_event("eve", "x"))
    assert get_recommended_ids(reading_client, "eve")[0] == "y"


def test_server_retrains_a_stale_model(start_server, model_directory, wait_until):
    client = start_server(model_directory)
    post_events(client, *(make_event("new", item) for item in "abxy"))
    assert flush_and_load_model(client).has_user("new")
    wait_until(lambda: pathkin.load(model_directory)._state.training is None)
    assert get_history_items(pathkin.load(model_directory), "new") == list("abxy")
