"""Start a server and query a model through public interfaces only."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

SAVED_DIRECTORY = Path(__file__).parent.parent / "saved"
SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
TOKEN = "contract-test-token"
TIMEOUT_SECONDS = 600  # The first run compiles kernels.
# The server compares --fold-every with the arrival times stored in the fixture.
NO_FLUSH_INTERVAL = "36500d"
COUNT_KEYS = ("events", "users", "items", "rated_events", "edges", "updates")


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_SECONDS} seconds."
        time.sleep(0.05)
    return value


@contextmanager
def run_server(model_directory, flush_interval=NO_FLUSH_INTERVAL):
    """Run `pathkin serve` on a free loopback port and yield an HTTP client for it."""
    command = [sys.executable, "-m", "pathkin", "serve", str(model_directory)]
    command += ["--port", "0", "--fold-every", flush_interval]
    with tempfile.TemporaryDirectory() as log_directory:
        log_path = Path(log_directory, "server.log")
        with log_path.open("wb") as log_file:
            environment = os.environ | {"PATHKIN_TOKEN": TOKEN}
            process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)

        def find_url():
            output = log_path.read_text(errors="replace")
            assert process.poll() is None, output
            return re.search(r"http://127\.0\.0\.1:\d+/", output)

        try:
            with httpx.Client(
                base_url=wait_until(find_url)[0],
                headers={"Authorization": f"Bearer {TOKEN}"},
                timeout=TIMEOUT_SECONDS,
                trust_env=False,
            ) as client:
                yield client
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def get_json(client, path, **parameters):
    return client.get(path, params=parameters).raise_for_status().json()


def post_events(client, events, idempotency_key):
    return client.post("/api/events", json=events, headers={"Idempotency-Key": idempotency_key})


def get_queue_size(client):
    text = client.get("/metrics").raise_for_status().text
    return float(re.search(r"^pathkin_inbox_events (\S+)$", text, re.MULTILINE)[1])


def flush_pending_events(model_directory):
    with run_server(model_directory, "0.1s") as client:
        wait_until(lambda: get_queue_size(client) == 0)


def to_pairs(hits):
    return [[hit.id, hit.score] for hit in hits]


def query_events(model, users):
    """Return the counts, batch names and histories of `model`."""
    info = model.info()
    histories = {}
    for user in users:
        frame = model.history(user)
        frame = frame.with_columns(frame["time"].dt.epoch("ns"))
        histories[user] = frame.select("item", "time", "rating").to_dicts()
    counts = {key: info[key] for key in COUNT_KEYS}
    return {"counts": counts, "batches": list(model.batches), "histories": histories}


def query_items(model):
    """Return the results that depend on no learned component."""
    results = {f"search {text}": to_pairs(model.search(text, 3)) for text in ("amber", "harbr")}
    for method in ("paths", "cosine"):
        for item in ("i0", "i7", "i13"):
            results[f"{method} {item}"] = to_pairs(model.similar_items(item, 5, method=method))
    results["where"] = to_pairs(model.similar_items("i0", 3, where={"kind": "odd"}))
    return results


def query_recommendations(model, users):
    results = {user: to_pairs(model.recommend(user, 5)) for user in users}
    return results | {"history": to_pairs(model.recommend(history=["i1", "i2"], k=5))}


def query_similar_users(model, users):
    return {user: to_pairs(model.similar_users(user, 3)) for user in users}
