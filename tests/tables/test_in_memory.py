"""In-memory tables and typed files preserve their id dtypes, and are never mutated."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from pathkin import InputError, read_events

FRAME = pl.DataFrame(
    {"user": [1, 2], "item": ["007", "7"], "time": [datetime(1970, 1, 2)] * 2, "rating": [0, 5]}
)
EXPECTED_ROWS = [(1, "007", 86_400 * 10**9, 0.0), (2, "7", 86_400 * 10**9, 5.0)]
SOURCE_FACTORIES = {
    "polars": lambda: FRAME,
    "lazy": FRAME.lazy,
    "arrow": FRAME.to_arrow,
    "pandas": FRAME.to_pandas,
    "pandas on arrow": lambda: FRAME.to_pandas(use_pyarrow_extension_array=True),
    "pandas nullable": lambda: FRAME.to_pandas().convert_dtypes(),
    "pandas objects": lambda: FRAME.to_pandas().astype(object),
    "pandas categories": lambda: FRAME.to_pandas().astype("category"),
    "pandas index": lambda: FRAME.to_pandas().set_index(["user", "time"]),
    "pandas seconds": lambda: FRAME.to_pandas().astype({"time": "datetime64[s]"}),
    "pandas zone": lambda: FRAME.to_pandas().assign(time=pd.Timestamp("1970-01-02T01:00+01:00")),
    "duckdb": lambda: duckdb.from_arrow(FRAME.to_arrow()),
    "duckdb execute": lambda: duckdb.connect().register("t", FRAME).execute("from t"),
    "columns": lambda: FRAME.to_dict(as_series=False),
    "arrays": lambda: {column.name: column.to_numpy() for column in FRAME},
    "rows": FRAME.to_dicts,
    "multiple tables": lambda: [FRAME[:1], FRAME[1:].to_pandas()],
    "narrow dtypes": lambda: FRAME.cast(
        {"user": pl.UInt8, "item": pl.Categorical, "rating": pl.Float32}
    ),
}


@pytest.mark.filterwarnings("ignore:Arrow output")
@pytest.mark.parametrize("source_type", SOURCE_FACTORIES)
def test_reads_every_source_type(source_type):
    events = read_events(SOURCE_FACTORIES[source_type]())
    assert events.frame.rows() == EXPECTED_ROWS
    assert events.frame.dtypes == [pl.Int64, pl.String, pl.Int64, pl.Float64]
    assert events.notes == ()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.Series([17850.0, None, float("nan"), 3.0]), [17850, 3]),
        (pl.Series([1.5, 2.0]), ["1.5", "2"]),
        (pl.Series([2**64 - 1, 1], dtype=pl.UInt64), [str(2**64 - 1), "1"]),
        (pl.Series([Decimal(12)]), [12]),
        (pl.Series([Decimal("12.00")]), [12]),
        (pl.Series([b"\xff\x00"]), ["ff00"]),
        (pl.Series(["", "NA"]), ["NA"]),
        ([71053, "85123A", 5.0, None], ["71053", "85123A", "5"]),
        ([9007199254740993, None, 1.0], ["9007199254740993", "1"]),
        ([10**50, 1], [str(10**50), "1"]),
        ([uuid.UUID(int=1)], [str(uuid.UUID(int=1))]),
    ],
)
def test_converts_typed_ids(values, expected):
    frame = read_events({"user": [1] * len(values), "item": values}).frame
    assert frame["item"].to_list() == expected


@pytest.mark.parametrize("ids", [np.array([2.0**53 + 2]), np.array([2**24 + 2], np.float32)])
def test_rejects_float_ids_beyond_exact_range(ids):
    with pytest.raises(InputError, match=r"row 1, column 'item'.*last digits"):
        read_events({"user": [1], "item": ids})


def test_nan_is_unrated_and_infinity_is_invalid():
    columns = {"user": [1, 1, 1], "item": [1, 2, 3], "rating": [np.nan, 1.0, np.inf]}
    with pytest.raises(InputError, match="row 3, column 'rating': 'inf'"):
        read_events(pl.DataFrame(columns))
    frame = read_events(pl.DataFrame(columns), skip_bad_rows=True).frame
    assert frame["rating"].to_list() == [None, 1]


def test_records_may_mix_time_representations():
    times = [5, "1970-01-01T00:00:06Z", datetime(1970, 1, 1, 0, 0, 7, tzinfo=UTC)]
    rows = [{"user": 1, "item": 1, "time": time} for time in times]
    assert read_events(rows[1:]).frame["time"].to_list() == [6 * 10**9, 7 * 10**9]
    with pytest.raises(InputError, match="row 1, column 'time'"):
        read_events(rows)


def test_column_name_is_not_a_regex():
    assert len(read_events([{"user": 1, "item": 2, "^a$": {"b": "c"}, "^d$": "e"}])) == 1


def test_unnamed_pandas_columns_use_movielens_order():
    frame = read_events(pd.DataFrame([[1, 2, 3, 4]])).frame
    assert frame.rows() == [(1, 2, 4 * 10**9, 3)]


def test_valid_columns_are_not_copied():
    source = pl.DataFrame({"user": np.arange(9), "item": np.arange(9), "rating": np.ones(9)})
    for column in read_events(source).frame:
        assert np.shares_memory(column.to_numpy(), source[column.name].to_numpy())


def test_unused_lazy_columns_are_not_evaluated():
    frame = FRAME.lazy().with_columns(other=pl.lit("x").add(pl.col("item")).cast(pl.Int64))
    assert read_events(frame).frame.rows() == EXPECTED_ROWS


def test_reads_pandas_extension_dtypes():
    frame = pd.DataFrame({"user": pd.array([1, None], "Int64"), "item": ["a", "b"]})
    frame["time"] = pd.Timestamp(1700000000, unit="s", tz="UTC")
    assert read_events(frame).frame.rows() == [(1, "a", 1700000000 * 10**9)]
