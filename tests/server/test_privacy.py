"""No error, log line, metric or trace contains a user id that the caller did not send."""

import logging
from unittest.mock import MagicMock

import pytest
from opentelemetry import trace

import pathkin

READ_TOKEN = "a-read-token-for-tests"


@pytest.fixture
def private_directory(event_log, tmp_path):
    """A saved model whose user ids all start with "private-"."""
    events = [event | {"user": f"private-{event['user']}"} for event in event_log]
    parts = ["paths", "cosine", "personas"]
    pathkin.fit(events, parts=parts, user_weights={"private-ann": 2}).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("user", ["privat-ann", "There is no item ", "x Near matches: y"])
def test_unknown_user_error_names_no_other_user(start_server, private_directory, caplog, user):
    caplog.set_level(logging.INFO, "pathkin")
    client = start_server(private_directory)
    for response in (
        client.get("/api/recommend", params={"user": user, "method": "paths"}),
        client.post("/api/recommend", json={"user": user, "method": "paths"}),
        client.get("/api/kin", params={"user": user}),
        client.get("/api/personas", params={"user": user}),
        client.get("/api/explain", params={"user": user, "other": "private-bob"}),
        client.get("/api/explain", params={"user": "private-bob", "other": user}),
        client.delete("/api/users", params={"user": user}),
    ):
        assert response.status_code == 404
        assert "private-" not in response.text
    assert client.get("/api/users/private-ann").status_code == 404
    assert "private-" not in client.get("/metrics").text + caplog.text
    assert "'a'" in client.get("/api/item?item=aa").json()["message"]


def test_info_lists_users_only_for_full_token(start_server, private_directory):
    client = start_server(private_directory, read_token=READ_TOKEN)
    assert "private-bob" in client.get_json("info")["example_users"]
    client.headers["Authorization"] = f"Bearer {READ_TOKEN}"
    for unprivileged_client in (client, start_server(private_directory, token=None)):
        info = unprivileged_client.get_json("info")
        assert info["example_users"] == []
        assert "private-" not in str(info)


def test_unexpected_error_is_logged_without_its_message(
    start_server, private_directory, caplog, monkeypatch, wait_until
):
    def raise_key_error(model, user):
        raise KeyError(user)

    client = start_server(private_directory)
    monkeypatch.setattr(pathkin.Model, "personas", raise_key_error)
    response = client.get("/api/personas?user=private-ann")
    assert response.status_code == 500
    assert response.headers["Pathkin-Revision"]
    wait_until(lambda: "KeyError" in caplog.text)
    assert "raise_key_error" in caplog.text
    assert "private-" not in caplog.text + response.text


def test_global_tracer_receives_no_ids(start_server, private_directory, monkeypatch):
    provider = MagicMock(spec=trace.TracerProvider)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    assert start_server(private_directory).get_json("kin", user="private-ann")
    assert "private-" not in str(provider.mock_calls)
