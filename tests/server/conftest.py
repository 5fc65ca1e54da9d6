import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

import pathkin
from pathkin import datasets
from pathkin.server.app import create_app
from pathkin.server.model_manager import ModelManager
from pathkin.server.runner import UVICORN_OPTIONS
from pathkin.server.settings import ServerSettings

TOKEN = "a-token-for-tests"
TIMEOUT_SECONDS = 120  # The first run compiles kernels.


def _wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_SECONDS} seconds."
        time.sleep(0.02)
    return value


@contextmanager
def _run_server(source, **options):
    """Serve a model or a model directory on a free loopback port, and yield a client for it."""
    model, path = (source, None) if isinstance(source, pathkin.Model) else (None, str(source))
    default_options = {"token": TOKEN, "flush_interval_seconds": 3600}
    settings = ServerSettings(path=path, **default_options | options)
    manager = ModelManager(settings, model)
    config = uvicorn.Config(create_app(manager), port=0, log_config=None, **UVICORN_OPTIONS)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    _wait_until(lambda: server.started)
    port = server.servers[0].sockets[0].getsockname()[1]
    try:
        with _create_client(f"http://127.0.0.1:{port}", settings.token) as client:
            client.manager = manager
            yield client
    finally:
        server.should_exit = True
        thread.join()


def _create_client(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    client = httpx.Client(
        base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False
    )

    def get_json(route, **parameters):
        response = client.get(f"/api/{route}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    client.get_json = get_json
    client.token = token
    return client


@pytest.fixture
def wait_until():
    """A function that polls a predicate until it returns a truthy value."""
    return _wait_until


@pytest.fixture
def create_client():
    return _create_client


@pytest.fixture
def start_server():
    """A function that starts a server for the current test, and returns its client."""
    with ExitStack() as stack:
        yield lambda source, **options: stack.enter_context(_run_server(source, **options))


@pytest.fixture
def occupied_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture(scope="package")
def sample_model():
    """The model of the bundled sample, with every component. Its ids are integers."""
    events, items = datasets.sample()
    return pathkin.fit(events, items=items)


@pytest.fixture(scope="package")
def client(sample_model):
    """A client for a server of `sample_model` that has no token."""
    with _run_server(sample_model, token=None, is_demo_model=True) as client:
        yield client


@pytest.fixture(scope="package")
def event_log():
    """A small event log with string ids and two disjoint paths: a → b → c → d, and x → y."""
    sequences = {"ann": "abc", "bob": "abcd", "cy": "xy", "di": "xy", "eve": "a"}
    return [
        {"user": user, "item": item, "time": 1_700_000_000 + 10 * index, "rating": 5.0 - index % 2}
        for user, items in sequences.items()
        for index, item in enumerate(items)
    ]


@pytest.fixture
def model_directory(event_log, tmp_path):
    """The saved model of `event_log`, in an otherwise empty parent directory."""
    directory = tmp_path / "models" / "model"
    pathkin.fit(event_log, parts=["paths", "cosine", "personas"]).save(directory)
    return directory


@pytest.fixture
def skip_garbage_collection(monkeypatch):
    """A full collection after each reload would take most of the time of a test with many."""
    monkeypatch.setattr("pathkin.server.model_manager._collect_garbage", lambda: None)
