"""A time means the same as a Python value and as a cell, with or without a saved schema."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from pathkin import InputError, read_events
from pathkin.events.read import read_events_with_schema
from pathkin.tables.timestamps import parse_timestamp, parse_timestamps, reject_future_time

SECONDS = (1700000000, None)
MILLISECONDS = (1700000000000, None)
# The log's one time and its time_format, a value, and the expected time or None for an error.
CASES = [
    (None, 1706713500, "2024-01-31T15:05"),
    (None, "1706713500000", "2024-01-31T15:05"),
    (None, np.int64(1706713500000000), "2024-01-31T15:05"),
    (None, 1706713500000000001, "2024-01-31T15:05:00.000000001"),
    (None, 1706713500.001, "2024-01-31T15:05:00.001"),
    (None, "1.7067135E+09", "2024-01-31T15:05"),
    (None, -1, "1969-12-31T23:59:59"),
    (None, 20240131, "2024-01-31"),
    (None, "20240131150500", "2024-01-31T15:05"),
    (None, 20240161, "1970-08-23T06:16:01"),
    (None, 45322.5, "2024-01-31T12:00"),
    (None, "2024-01-31", "2024-01-31"),
    (None, "2024-01-31 15:05", "2024-01-31T15:05"),
    (None, "2024-01-31T16:05:00.123456789+01:00", "2024-01-31T15:05:00.123456789"),
    (None, "20240131T150500Z", "2024-01-31T15:05"),
    (None, "31 January 2024", "2024-01-31"),
    (None, date(2024, 1, 31), "2024-01-31"),
    (None, datetime(2024, 1, 31, 15, 5, tzinfo=UTC), "2024-01-31T15:05"),
    (None, datetime(2024, 1, 31, 2, tzinfo=timezone(timedelta(hours=2))), "2024-01-31"),
    (None, pd.Timestamp("2024-01-31 00:00:00.000000001"), "2024-01-31T00:00:00.000000001"),
    (None, np.datetime64("2024-01-31T15:05", "ms"), "2024-01-31T15:05"),
    *((None, value, None) for value in ("soon", "01/02/2024", "2024-02-30", "9999-01-01", True)),
    *((None, value, None) for value in (10**25, 1e300, float("inf"), float("nan"), None, "")),
    ((6, None), 20240131, "2024-01-31"),
    ((20240000, "s"), 20240131, "1970-08-23T06:15:31"),
    ((9000000000, None), 9500000000, None),
    (SECONDS, "2024-01-31", "2024-01-31"),
    (SECONDS, 1706713500000, "2024-01-31T15:05"),
    (MILLISECONDS, 1706713500, "2024-01-31T15:05"),
    (MILLISECONDS, 1500, "1970-01-01T00:00:01.5"),
    ((1500, "ms"), 1706713500, "1970-01-20T18:05:13.5"),
    ((45322.5, None), 45323, "2024-02-01"),
    ((20240131, None), 7, None),
    (("13/01/2024", None), "01/02/2024", "2024-02-01"),
    (("01/13/2024", None), "01/02/2024", "2024-01-02"),
    (("01/13/2024", None), "13/02/2024", None),
    (("01/01/2024", None), "01/02/2024", None),
    (("24/02/12", "year-first"), "24/02/13", "2024-02-13"),
    (("31012024", "%d%m%Y"), "01022024", "2024-02-01"),
    (("31012024", "%d%m%Y"), "2024-02-01", "2024-02-01"),
    (("2024-31-01", "%Y-%d-%m"), "2024-01-02", "2024-02-01"),
    (("31/01/2024 10:00", "%d/%m/%Y %H:%M"), "01/02/2024", "2024-02-01"),
]


def make_log(value):
    return {"user": [1], "item": [1], "time": [value]}


def parse_value(value, schema):
    return parse_timestamp(value, name="as_of", schema=schema)


def parse_cell(value, schema):
    return read_events_with_schema(make_log(value), schema).frame["time"].item()


@pytest.mark.parametrize("parse_time", [parse_value, parse_cell])
@pytest.mark.parametrize(("log", "value", "expected"), CASES, ids=str)
def test_value_and_cell_agree(parse_time, log, value, expected):
    schema = log and read_events(make_log(log[0]), time_format=log[1]).schema
    if expected is None:
        with pytest.raises(InputError):
            parse_time(value, schema)
    else:
        assert parse_time(value, schema) == np.datetime64(expected, "ns").astype(np.int64)


def test_error_names_parameter_and_index():
    assert parse_timestamps([1, "1970-01-01"], name="times").tolist() == [10**9, 0]
    with pytest.raises(InputError, match=r"times\[1\].*'soon'"):
        parse_timestamps([1, "soon"], name="times")
    with pytest.raises(InputError, match="times must be a list"):
        parse_timestamps("2024", name="times")


def test_future_time_is_compared_with_the_log():
    time = parse_timestamp("2200-01-01", name="time")
    reject_future_time(time, name="time", newest_time=time - 10**9)
    with pytest.raises(InputError, match="time: 2200-01-01"):
        reject_future_time(time, name="time", newest_time=None)


def test_common_values_do_not_import_polars():
    code = (
        "import datetime, sys; from pathkin.tables.timestamps import parse_timestamps;"
        "values = [1700000000, 1.5, 20240131, '2024-01-31T10:00Z', datetime.datetime.now()];"
        "parse_timestamps(values, name='times'); assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
