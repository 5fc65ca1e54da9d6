"""The `Pathkin-Revision` header, and the warm-up of a revision."""

import json

import pathkin
from pathkin.model.state import ModelState


def read_revision(model_directory):
    return json.loads((model_directory / "manifest.json").read_text())["revision"]


def test_every_response_names_saved_revision(start_server, model_directory):
    client = start_server(model_directory)
    for expected_status, response in [
        *[(200, client.get(url)) for url in ("/api/similar?item=a", "/api/popular") * 2],
        (200, client.get("/api/info")),
        (200, client.get("/api/recommend?user=ann&method=paths")),
        (200, client.post("/api/events", json=[{"user": "ann", "item": "d"}])),
        (400, client.get("/api/info", headers={"Host": "other.example"})),
        (401, client.get("/api/info", headers={"Authorization": ""})),
        (403, client.get("/api/info", headers={"Origin": "null"})),
        (404, client.get("/api/kin?user=unknown")),
        (404, client.get("/api/unknown")),
        (405, client.put("/api/info")),
        (422, client.get("/api/similar")),
    ]:
        assert response.status_code == expected_status
        assert response.headers["Pathkin-Revision"] == read_revision(model_directory)
    previous_revision = read_revision(model_directory)
    for response in (client.delete("/api/users?user=eve"), client.get("/api/similar?item=a")):
        assert response.headers["Pathkin-Revision"] == read_revision(model_directory)
    assert read_revision(model_directory) != previous_revision


def test_reload_during_query_does_not_change_its_revision(
    start_server, model_directory, monkeypatch
):
    client = start_server(model_directory)
    expected_revision = read_revision(model_directory)
    recommend = pathkin.Model.recommend

    def reload_and_recommend(model, *arguments, **options):
        monkeypatch.setattr(pathkin.Model, "recommend", recommend)
        pathkin.load(model_directory).save(model_directory)
        assert client.manager.get_current_snapshot().revision != expected_revision
        return recommend(model, *arguments, **options)

    monkeypatch.setattr(pathkin.Model, "recommend", reload_and_recommend)
    response = client.get("/api/recommend?user=ann&method=paths")
    assert (response.status_code, response.headers["Pathkin-Revision"]) == (200, expected_revision)


def test_warm_up_builds_only_saved_methods(start_server, model_directory, monkeypatch):
    method_names = set()
    get_retriever = ModelState.get_retriever

    def record_method(state, method):
        method_names.add(method.name)
        return get_retriever(state, method)

    monkeypatch.setattr(ModelState, "get_retriever", record_method)
    start_server(model_directory)
    # Every recommendation needs a filler method.
    assert method_names - {"popular", "trending"} == {"paths", "cosine"}
