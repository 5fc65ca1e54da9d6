"""Build and compare `EventLog` objects without the reader."""

from typing import NamedTuple

import numpy as np
import polars as pl
from hypothesis import strategies as st

from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.event_columns import LOG_COLUMNS, NO_TYPE
from pathkin.events.ordering import build_event_log
from pathkin.events.table import Events

SECOND_NS = 10**9
DAY = 86_400
EPOCH = 1_700_000_000


class Line(NamedTuple):
    user: object
    item: object
    time: int | None = None  # Seconds.
    type: str | None = None
    rating: float | None = None
    quantity: float | None = None
    session: object = None
    order: int | None = None


line_strategy = st.builds(
    Line,
    user=st.sampled_from(["u1", "u2", "s1", None]),
    item=st.sampled_from("abcde"),
    time=st.integers(0, 2),
    type=st.sampled_from([None, "view", " View", "buy"]),
    rating=st.sampled_from([None, 1.0, 5.0]),
    quantity=st.sampled_from([None, 1.0, 2.5]),
    session=st.sampled_from([None, "s1", "s2"]),
    order=st.none(),
).filter(lambda line: line.user or line.session)
lines_strategy = st.lists(line_strategy, min_size=1, max_size=25)


def encode_lines(lines, type_ratings=None):
    frame = pl.DataFrame(lines, schema=Line._fields, orient="row", infer_schema_length=None)
    frame = frame.cast({"rating": pl.Float64, "quantity": pl.Float64, "time": pl.Int64})
    frame = frame.with_columns(pl.col("time") * SECOND_NS)
    frame = frame.select(column for column in frame if column.count())
    return EncodedEvents.from_events(Events(frame), type_ratings)


def build_log(lines, ties="order", type_ratings=None):
    return build_event_log(encode_lines(lines, type_ratings), SERIAL_POOL, ties)


def decode_types(log):
    if not len(log.event_type):
        return [None] * len(log)
    return [None if code == NO_TYPE else log.type_names[code] for code in log.event_type]


def assert_same_events(actual, expected):
    """Compare every per-event array except `row`."""
    for name in {"indptr", "item_event_counts", *LOG_COLUMNS} - {"row"}:
        np.testing.assert_array_equal(
            getattr(actual, name), getattr(expected, name), name, strict=True
        )
    assert actual.type_names == expected.type_names
    assert actual.users.series.to_list() == expected.users.series.to_list()
