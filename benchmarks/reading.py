"""A large clean CSV file through `read_events`, compared with `polars.read_csv`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import measure_interleaved, measure_min_seconds, print_table, select_size

from pathkin import read_events

DEFAULT_ROW_COUNT = select_size(5_000_000, smoke=1000)
TEXT_ID_COLUMNS = {
    "user": "user-" + pl.col("user").cast(str),
    "item": "B0" + pl.col("item").cast(str),
}
FILE_VARIANTS = {
    "integer ids, Unix times": {},
    "text ids, Unix times": TEXT_ID_COLUMNS,
    "integer ids, ISO times": {"time": pl.from_epoch("time").dt.strftime("%Y-%m-%dT%H:%M:%SZ")},
    "text ids, ISO times with a space": TEXT_ID_COLUMNS
    | {"time": pl.from_epoch("time").dt.strftime("%Y-%m-%d %H:%M:%S")},
}


def iter_reading_rows(log, path):
    for name, expressions in FILE_VARIANTS.items():
        written = log.with_columns(**expressions)
        written.write_csv(path)
        durations, results = measure_interleaved(
            {job: partial(job, path) for job in (pl.read_csv, read_events)}
        )
        (baseline_seconds, pathkin_seconds), events = durations.values(), results[read_events]
        # The baseline leaves ISO times as text; this call parses them, as `read_events` does.
        date_parsing_seconds, _ = measure_min_seconds(
            partial(pl.read_csv, path, try_parse_dates=True), repeats=2
        )
        expected = written.cast({"user": str, "item": str}).with_columns(log["time"] * 10**9)
        assert events.frame.equals(expected), name
        yield {
            "file": name,
            "rows": log.height,
            "read_csv, s": baseline_seconds,
            "read_csv parsing dates, s": date_parsing_seconds,
            "read_events, s": pathkin_seconds,
            "times read_csv": pathkin_seconds / baseline_seconds,
        }


def main(row_count=DEFAULT_ROW_COUNT):
    rng = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "user": rng.integers(0, 200_000, row_count),
            "item": rng.integers(0, 50_000, row_count),
            "time": rng.integers(1_600_000_000, 1_700_000_000, row_count),
            "rating": rng.integers(1, 11, row_count) / 2,
        }
    )
    with tempfile.TemporaryDirectory() as directory:
        print_table("Reading a clean CSV file", iter_reading_rows(log, Path(directory) / "log.csv"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
