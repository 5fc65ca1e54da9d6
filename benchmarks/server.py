"""The server under wrk, on loopback: each route's rate and latency, and a soak test.

    python benchmarks/server.py [--seconds 5] [--soak 60]

The model is MovieLens small with all components, in one worker. wrk shares the machine with it.
"""

import argparse
import json
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from urllib.parse import quote

import httpx
import orjson
import psutil
from common import get_data_path, print_table, select_size

import pathkin
from pathkin.results import to_json_value

TOKEN = secrets.token_hex(16)
CONNECTION_COUNT = select_size(64, smoke=2)
EMPTY_SERVER_SOURCE = """
import sys, uvicorn
from fastapi import FastAPI, Response
from pathkin.server.runner import UVICORN_OPTIONS
app = FastAPI(openapi_url=None)
@app.get("/healthz")
async def get_empty_response():
    return Response()
uvicorn.run(app, port=int(sys.argv[-1]), **UVICORN_OPTIONS)
"""


@contextmanager
def start_server(*arguments):
    """Start Python with `arguments` and a free port. Yield a client, and the process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, *map(str, arguments), "--port", str(port)]
    process = psutil.Popen(command, env=os.environ | {"PATHKIN_TOKEN": TOKEN})
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 60, "trust_env": False}
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
            for _ in range(3000):
                with suppress(httpx.ConnectError):
                    client.get("/healthz")
                    break
                if process.poll() is not None:
                    raise SystemExit("The server did not start.")
                time.sleep(0.1)
            yield client, process
    finally:
        process.terminate()
        process.wait()


def serve_model(path, *options):
    return start_server("-m", "pathkin", "serve", path, *options)


def run_wrk(client, requests, seconds, expected_bodies=None, connections=CONNECTION_COUNT):
    """Cycle through `requests`, and count the responses not in `expected_bodies`, if given."""
    with tempfile.TemporaryDirectory() as directory:
        files = [
            Path(directory, "requests"),
            *[Path(directory, "expected_bodies")] * bool(expected_bodies),
        ]
        for file, lines in zip(files, (requests, expected_bodies), strict=False):
            file.write_text("\n".join(lines), "utf-8")
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        command += [
            "-H",
            f"Authorization: Bearer {TOKEN}",
            "-s",
            Path(__file__).with_suffix(".lua"),
        ]
        output = subprocess.check_output([*command, str(client.base_url), "--", *files], text=True)
    return json.loads(output.splitlines()[-1])


def measure_route(name, client, requests, seconds, empty_rate=None):
    concurrent, serial = (
        run_wrk(client, requests, seconds),
        run_wrk(client, requests, 1, connections=1),
    )
    rate = concurrent["requests"] / concurrent["seconds"]
    return {
        "route": name,
        "requests/s": rate,
        "of empty": f"{rate / (empty_rate or rate):.0%}",
        "p50 ms": concurrent["p50"] / 1000,
        "p99 ms": concurrent["p99"] / 1000,
        "p50 ms, 1 connection": serial["p50"] / 1000,
        "p99 ms, 1 connection": serial["p99"] / 1000,
        "errors": concurrent["errors"] + serial["errors"],
    }


def iter_route_rows(model, path, users, seconds):
    hits = model.popular_items(10**6)
    ids = [hit.id for hit in hits]
    pairs = list(zip(ids, reversed(ids), strict=True))
    similar = [f"/api/similar?item={item}" for item in ids]
    uncached = {
        "/api/similar, no cache": similar,
        "/api/similar, cosine, no cache": [f"{line}&method=cosine" for line in similar],
        "/api/search, no cache": [f"/api/search?q={quote(hit.title[:12])}" for hit in hits],
        "/api/route, no cache": [f"/api/route?from={a}&to={b}" for a, b in pairs],
        "/api/recommend, user": [f"/api/recommend?user={user}" for user in users],
        "/api/recommend, history": [f"/api/recommend?history={a}&history={b}" for a, b in pairs],
        "/api/kin": [f"/api/kin?user={user}" for user in users],
        "/api/events, one event": [
            f'/api/events [{{"user":"new","item":"{item}"}}]' for item in ids
        ],
    }
    with start_server("-c", EMPTY_SERVER_SOURCE) as (client, _):
        yield (baseline := measure_route("empty FastAPI route", client, ["/healthz"], seconds))
    rate = baseline["requests/s"]
    with serve_model(path) as (client, _):
        # Requests cycle through all items, so the first run includes filling the cache.
        yield measure_route("/api/similar, cache empty at first", client, similar, seconds, rate)
        yield measure_route("/api/similar, again", client, similar, seconds, rate)
    with serve_model(path, "--cache-mb", 0, "--fold-every", "1h") as (client, _):
        for name, requests in uncached.items():
            yield measure_route(name, client, requests, seconds, rate)


def make_events(user, *items):
    return [{"user": user, "item": item, "time": 1_700_000_000} for item in items]


def wait_until(condition, description):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    raise SystemExit(f"Timed out waiting for {description}.")


def post_events(client, deadline):
    """Post each event twice with one key and query it. Return the event and error counts."""
    event_count = error_count = 0
    while time.monotonic() < deadline:
        user = f"soak-{event_count}"
        event_count += 1
        batch = {"json": make_events(user, "soak-a"), "headers": {"Idempotency-Key": user}}
        for is_duplicate in (False, True):
            error_count += (
                client.post("/api/events", **batch).json().get("duplicate") is not is_duplicate
            )
        # The older user's event may be in a flush that is in progress.
        for queried_user in (user, f"soak-{event_count // 2}"):
            response = client.get(f"/api/recommend?user={queried_user}&method=paths&k=1")
            error_count += not response.is_success or response.json()[0]["id"] != "soak-b"
    return event_count, error_count


def swap_models(client, path, deadline):
    """Replace the model from another process, and wait for the reload. Return the swap count."""
    swaps = 0
    while not swaps or time.monotonic() < deadline - 15:
        time.sleep(min(10, max(deadline - time.monotonic(), 0) / 3))
        name, file = f"swap-{swaps}", path.with_name("swap.json")
        file.write_text(json.dumps(make_events(name, name)))
        subprocess.run([sys.executable, "-m", "pathkin", "update", path, file], check=True)
        wait_until(lambda name=name: client.get(f"/api/item?item={name}").is_success, "a swap")
        swaps += 1
    return swaps


def iter_soak_rows(model, path, seconds):
    """Writes use separate items, so the expected responses for films do not change."""
    model = model.update(make_events("soak-seed", "soak-a", "soak-b"))
    model.save(path)
    ids, expected = [hit.id for hit in model.popular_items(1000)], {}
    for item, other_item in zip(ids, reversed(ids), strict=True):
        expected[f"/api/similar?item={item}"] = model.similar_items(item)
        expected[f"/api/similar?item={item}&method=cosine"] = model.similar_items(
            item, method="cosine"
        )
        expected[f"/api/route?from={item}&to={other_item}"] = model.route(item, other_item)
    expected_bodies = [orjson.dumps(to_json_value(hits)).decode() for hits in expected.values()]
    with (
        serve_model(path, "--fold-every", "3s") as (client, process),
        ThreadPoolExecutor(3) as pool,
    ):
        deadline, rss_samples = time.monotonic() + seconds, []
        load_future = pool.submit(run_wrk, client, list(expected), seconds, expected_bodies)
        write_future = pool.submit(post_events, client, deadline)
        swap_future = pool.submit(swap_models, client, path, deadline)
        while not load_future.done():
            rss_samples.append(process.memory_info().rss >> 20)
            time.sleep(0.1)
        event_count, error_count = write_future.result()
        swap_count = swap_future.result()
        wait_until(
            lambda: "pathkin_inbox_events 0.0" in client.get("/metrics").text, "the last flush"
        )
    final_model = pathkin.load(path)
    windows = batched(rss_samples, math.ceil(len(rss_samples) / 6), strict=False)
    yield {
        "requests": load_future.result()["requests"],
        "errors": load_future.result()["errors"],
        "incorrect responses": load_future.result()["mismatches"] + error_count,
        "events posted": event_count,
        "events added": final_model.info()["events"] - model.info()["events"] - swap_count,
        "flushes": len(final_model.batches) - len(model.batches) - swap_count,
        "swaps": swap_count,
        "peak MB in each sixth": ", ".join(str(max(window)) for window in windows),
    }


def main(seconds, soak_seconds):
    if shutil.which("wrk") is None:
        raise SystemExit("This benchmark needs wrk on the PATH.")
    events = pathkin.read_events(get_data_path("movielens-small") / "ratings.csv")
    model = pathkin.fit(events, items=get_data_path("movielens-small") / "movies.csv")
    users = events.frame["user"].unique(maintain_order=True).to_list()
    with tempfile.TemporaryDirectory() as directory:
        if seconds:
            model.save(path := Path(directory, "routes"))
            title = f"HTTP, k at its default, {CONNECTION_COUNT} connections"
            print_table(title, iter_route_rows(model, path, users, seconds))
        if soak_seconds:
            title = (
                f"Soak: {soak_seconds} s of {CONNECTION_COUNT} connections, with writes and swaps"
            )
            print_table(title, iter_soak_rows(model, Path(directory, "soak"), soak_seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--seconds", type=int, default=select_size(5, smoke=1), help="for each route; 0 skips them"
    )
    parser.add_argument(
        "--soak", type=int, default=select_size(60, smoke=1), help="seconds; 0 skips it"
    )
    arguments = parser.parse_args()
    main(arguments.seconds, arguments.soak)
