"""`pathkin serve` as a process: startup, workers, signals and crash recovery."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest

import pathkin
from pathkin.cli import main
from pathkin.cli import serve as serve_command
from pathkin.server.listener import bind_socket, start_listening

TOKEN = "the-token-of-the-process"
READ_TOKEN = "the-read-token-of-the-process"
EVENTS_TOKEN = "the-events-token-of-the-process"

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def start_server_process(create_client):
    processes = []

    def start_process(*arguments):
        command = [sys.executable, "-m", "pathkin", "serve", *map(str, arguments), "--port", "0"]
        environment = os.environ | {
            "PATHKIN_TOKEN": TOKEN,
            "PATHKIN_READ_TOKEN": READ_TOKEN,
            "PATHKIN_EVENTS_TOKEN": EVENTS_TOKEN,
        }
        process = subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        processes.append(process)
        stderr_output = ""
        while not (match := re.search(r"Serving on (\S+)", stderr_output)):
            stderr_output += (line := process.stderr.readline())
            assert line, stderr_output
        client = create_client(match[1], TOKEN)
        client.headers["Connection"] = "close"  # So that requests reach different workers.
        return process, client

    yield start_process
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stderr.close()
        process.wait()


def test_acknowledged_event_survives_sigkill_and_is_applied_once(
    start_server_process, model_directory, wait_until
):
    request_options = {
        "json": [{"user": "private", "item": "x"}],
        "headers": {"Idempotency-Key": "k"},
    }
    process, client = start_server_process(model_directory)
    assert client.post("/api/events", **request_options).json()["duplicate"] is False
    process.kill()
    process.wait()

    process, client = start_server_process(model_directory, "--workers", 2, "--fold-every", "10ms")
    for _ in range(20):
        assert client.post("/api/events", **request_options).json()["duplicate"] is True
        assert client.get_json("recommend", user="private", method="paths")[0]["id"] == "y"
    wait_until(lambda: "pathkin_inbox_events 0.0" in client.get("/metrics").text)
    assert 'count{route="/api/events",status="200"} 20.0' in client.get("/metrics").text
    process.terminate()
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert pathkin.load(model_directory).history("private")["item"].to_list() == ["x"]


@pytest.mark.parametrize("workers", [1, 2])
def test_event_file_is_served_read_only_until_signal(
    start_server_process, event_log, tmp_path, workers
):
    pl.DataFrame(event_log).write_csv(tmp_path / "log.csv")
    process, client = start_server_process(
        tmp_path / "log.csv", "--parts", "paths", "--workers", workers
    )
    assert client.get("/healthz").json()["status"] == "ok"
    assert client.get_json("similar", item="x")[0]["id"] == "y"
    assert "pathkin fit" in client.post("/api/events", json=[]).json()["message"]
    # The workers inherit the stderr pipe, so EOF shows that none outlives a killed parent.
    process.send_signal(signal.SIGTERM if workers == 1 else signal.SIGKILL)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == (0 if workers == 1 else -signal.SIGKILL)
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0


def test_workers_share_privileges_and_revision(start_server_process, model_directory):
    _, client = start_server_process(model_directory, "--workers", 2, "--fold-every", "1h")
    revisions = set()
    for token, expected_statuses in [
        (READ_TOKEN, [200, 403, 403]),
        (EVENTS_TOKEN, [403, 200, 403]),
    ] * 10:
        client.headers["Authorization"] = f"Bearer {token}"
        responses = [
            client.get("/api/similar?item=a"),
            client.post("/api/events", json=[{"user": "ann", "item": "d"}]),
            client.delete("/api/users?user=ann"),
        ]
        assert [response.status_code for response in responses] == expected_statuses
        revisions |= {response.headers["Pathkin-Revision"] for response in responses}
    assert len(revisions) == 1


def test_port_is_reserved_before_fit(monkeypatch, capsys):
    with bind_socket("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]

    def assert_port_is_reserved(source, fit_options):
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", port)).close()
        raise pathkin.InputError("The fit started.")

    monkeypatch.setattr(serve_command, "load_or_fit_model", assert_port_is_reserved)
    assert main(["serve", "log.csv", "--port", str(port)]) == 1
    assert "The fit started." in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", port)):
        assert main(["serve", "log.csv", "--port", str(port)]) == 1
    assert capsys.readouterr().err.count(f"Cannot listen on 127.0.0.1 port {port}") == 1


def test_port_with_connections_in_time_wait_can_be_bound_again():
    with bind_socket("127.0.0.1", 0) as listener:
        url, address = start_listening(listener), listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    with bind_socket(*address) as listener:
        assert start_listening(listener) == url


def test_startup_error_reports_cause(model_directory, occupied_port, capsys, monkeypatch):
    monkeypatch.delenv("PATHKIN_TOKEN", raising=False)

    def get_startup_error(*options):
        assert main(["serve", str(model_directory), "--port", str(occupied_port), *options]) == 1
        return capsys.readouterr().err

    assert f"port {occupied_port}" in get_startup_error()
    assert "PATHKIN_TOKEN" in get_startup_error("--host", "0.0.0.0")
    assert "--workers" in get_startup_error("--workers", "0")
    assert "--fold-every" in get_startup_error("--fold-every", "invalid")
    assert "saved model" in get_startup_error("--port", "0", "--min-support", "2")
    monkeypatch.setattr(serve_command, "find_spec", lambda name: None)
    assert ".[server]" in get_startup_error()
