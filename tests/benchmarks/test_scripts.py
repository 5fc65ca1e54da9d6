"""Every benchmark script runs to completion on tiny generated data. No timing is asserted."""

import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pathkin.datasets import generate

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted({path.stem for path in ROOT.glob("benchmarks/*.py")} - {"common", "run"})
HAS_PEERS = bool(os.environ.get("PATHKIN_PEERS")) or (ROOT / ".venv-peers").exists()
# Text that a script prints only if its peers ran.
PEER_LABELS = {
    "accuracy": ["implicit ALS, alpha", "implicit item-kNN", "times ALS"],
    "items": ["implicit, ms", "similaripy, ms", "sparse_dot_topn, ms", "implicit ALS, µs"],
    "sets": ["Peers: maxsim-cpu, NumKong"],
}


def generate_events(seed, **options):
    return pl.concat(generate(1200, users=60, items=60, seed=seed, **options))


def generate_timed_events(event_count, last_time, days, seed=0):
    """Return uniformly random events of 30 users and 60 items."""
    rng = np.random.default_rng(seed)
    minutes = np.sort(rng.integers(days * 1440, size=event_count))[::-1]
    times = [last_time - timedelta(minutes=int(value)) for value in minutes]
    users, items = rng.integers([[30], [60]], size=(2, event_count))
    return pl.DataFrame({"user": users, "item": items, "time": times})


def write_real_logs(directory):
    """Write logs with the columns and the time ranges that real_logs/protocols.py expects."""
    last_time = datetime(2016, 11, 11, tzinfo=UTC)
    generate_timed_events(900, last_time, 120).write_parquet(directory / "foursquare-nyc.parquet")
    clicks = generate_timed_events(900, last_time, 12).with_columns(type=pl.lit("VIEW"))
    clicks.write_parquet(directory / "deskdrop.parquet")
    orders = generate_timed_events(240, last_time, 70).with_row_index("order")
    lines = pl.concat(orders.with_columns((pl.col("item") + offset) % 60) for offset in range(4))
    lines.select(
        InvoiceNo=pl.col("order").cast(pl.String),
        StockCode=pl.col("item").cast(pl.String),
        Description=pl.format("Gift {}", "item"),
        Quantity=pl.col("order").cast(pl.Int64) % 20 - 1,
        InvoiceDate="time",
        CustomerID=pl.col("user").replace(0, None),
    ).write_parquet(directory / "online-retail.parquet")
    position = pl.col("time").rank("dense").over("user") - 1
    baskets = lines.select("user", "item", time=position, session="order")
    baskets.write_parquet(directory / "tafeng.parquet")


def write_movielens(directory):
    """Write ratings and titles with the ids and titles that commands.py queries."""
    directory.mkdir()
    ratings = generate_events(0, ratings=True).select(
        userId=pl.col("user").rank("dense"),
        movieId=pl.col("item").rank("dense") + 1269,
        rating="rating",
        timestamp="time",
    )
    ratings.write_csv(directory / "ratings.csv")
    ids = ratings["movieId"].unique().sort()
    titles = ["Back to the Future (1985)", "Toy Story (1995)", "Alien (1979)"]
    titles += [f"Generated Film {item} (2000)" for item in ids[len(titles) :]]
    pl.DataFrame({"movieId": ids, "title": titles}).write_csv(directory / "movies.csv")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Environment variables for a smoke test, with generated files in place of the data sets."""
    directory = tmp_path_factory.mktemp("data")
    write_movielens(directory / "movielens-small")
    write_real_logs(directory)
    for name in ("beauty", "toys", "diginetica-train"):
        generate_events(1).write_parquet(directory / f"{name}.parquet")
    ids = generate_events(1)["item"].unique().sort()
    titles = [f"Cream c{row % 7} s{row % 5}" for row in range(len(ids))]
    pl.DataFrame({"item": ids, "title": titles}).write_parquet(directory / "beauty-items.parquet")
    test_events = generate_events(2).with_columns(pl.col("user") + 1000)
    test_events.write_parquet(directory / "diginetica-test.parquet")
    for name, events in {"train": generate_events(1), "test": test_events}.items():
        sessions = events.select(SessionId="user", ItemId="item", Time="time")
        sessions.write_parquet(directory / f"yoochoose-{name}.parquet")
    return os.environ | {"PATHKIN_DATA": str(directory), "PATHKIN_BENCH_SMOKE": "1"}


def run_benchmark(name, environment):
    command = [sys.executable, ROOT / "benchmarks/run.py", name]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_prints_tables(name, environment):
    if name == "server" and not shutil.which("wrk") and not os.environ.get("CI"):
        pytest.skip("requires wrk")
    if name == "scale" and sys.platform != "linux":
        pytest.skip("requires /proc")
    result = run_benchmark(name, environment)
    assert result.returncode == 0, result.stderr
    _, *tables = result.stdout.split("\n### ")
    assert tables
    for table in tables:
        assert "---|\n| " in table, f"table has no rows: {table}"
    if HAS_PEERS or os.environ.get("CI"):
        for label in PEER_LABELS.get(name, []):
            assert label in result.stdout


def test_validation_splits_have_fewer_training_events(environment):
    def count_training_events(*flags):
        command = [sys.executable, ROOT / "benchmarks/accuracy.py", "real-logs", *flags]
        command += ["--rows", "trending", "tifu"]
        output = subprocess.check_output(command, env=environment, text=True)
        counts = re.findall(r"\| training events.*\n.*\n\| ([\d,]+)", output)
        return np.array([int(count.replace(",", "")) for count in counts])

    test_counts = count_training_events()
    assert len(test_counts) == 6
    assert (count_training_events("--validation") < test_counts).all()


def test_invalid_peer_environment_is_rejected(environment, tmp_path):
    result = run_benchmark("sets", environment | {"PATHKIN_PEERS": str(tmp_path)})
    assert result.returncode != 0
    assert "has no bin/python" in result.stderr
