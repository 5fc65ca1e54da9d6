"""Decide which events are held out, and put each user's events in order."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from pathkin.compute.pool import SERIAL_POOL
from pathkin.config import Config
from pathkin.errors import ConfigError, InputError
from pathkin.evaluation.protocol import DEFAULT_TEST_SHARE, EvaluationProtocol
from pathkin.events.baskets import detect_ties
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.event_columns import normalize_type_name
from pathkin.events.identity import build_identity_keys
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log
from pathkin.events.ratings import compute_preference_ratings
from pathkin.events.table import Events
from pathkin.events.time_scales import SECOND_NS
from pathkin.tables.timestamps import format_timestamp, parse_timestamp

_TIMELINE_SCHEMA: dict[str, type[pl.DataType]] = {
    "user": pl.Int64,
    "session": pl.Int64,
    "item": pl.Int64,
    "time": pl.Int64,
    "rating": pl.Float64,
    "is_type_rating": pl.Boolean,
    "type": pl.String,
    "quantity": pl.Float64,
    "is_target_type": pl.Boolean,
}


class TrainTestSplit(NamedTuple):
    """Training events, and all events sorted by user and time.

    `timeline` has the columns of `_TIMELINE_SCHEMA`, `is_test` and `event_index`. An event's
    history is the rows `start:stop`, so `start` also identifies the user. The events of one basket
    share a `stop`. `rating` is as read, and `preference_rating` as in `EventLog`.
    """

    train: Events
    timeline: pl.DataFrame
    name: str
    description: str
    ties: str  # "order" or "basket", never "auto".
    has_baskets: bool  # Whether the events of one time are one query.
    half_life_ns: int  # Of the training events; 0 without a clock.
    dislike_threshold: float | None  # None without ratings.


def split_events(
    events: Events, test: Events | None, protocol: EvaluationProtocol, config: Config
) -> TrainTestSplit:
    encoded = EncodedEvents.from_events(events, config.type_ratings)
    ties = detect_ties(encoded, events.is_order_lines) if config.ties == "auto" else config.ties
    # The lines of an order are simultaneous, even if the fit is told to follow their row order.
    has_baskets = ties == "basket" or events.is_order_lines
    frame = _normalize_columns(events, encoded, config)
    if test is not None:
        _validate_disjoint_events(events.frame, test.frame)
        encoded_test = EncodedEvents.from_events(test, config.type_ratings)
        test_frame = _normalize_columns(test, encoded_test, config).with_columns(is_test=True)
        if encoded.has_order_times and encoded_test.has_order_times:
            test_frame = test_frame.with_columns(
                pl.col("time") + int(encoded.time.max()) + SECOND_NS
            )
        # Where one side's ids are numbers and the other's are text, both become text.
        combined = pl.concat([frame, test_frame], how="vertical_relaxed")
        timeline = _build_timeline(combined, has_baskets, separates_test_sessions=True)
        name, description = "test", "The separate test events are held out."
    elif protocol.split == "last":
        start, stop = pl.col("start"), pl.col("stop")
        last_stop = pl.when("is_target_type").then(stop).max().over("start")
        is_last = ((stop >= last_stop) & (last_stop > start)).fill_null(False)
        timeline = _build_timeline(frame, has_baskets).with_columns(is_test=is_last)
        unit = "basket" if has_baskets else "event"
        suffix = " of a target type, with all later events," if config.target_types else ""
        name, description = "last", f"Each user's last {unit}{suffix} is held out."
    else:
        is_test, description = _split_by_time(events, protocol)
        timeline = _build_timeline(frame.with_columns(is_test=is_test), has_baskets)
        name = "time"
    train = events
    if test is None:
        is_train = np.ones(len(events), np.bool_)
        is_train[timeline.filter("is_test")["row"].to_numpy()] = False
        train = replace(events, frame=events.frame.filter(is_train))
        encoded = EncodedEvents.from_events(train, config.type_ratings)
    log = build_event_log(encoded, SERIAL_POOL)
    threshold = log.rating_statistics.dislike_threshold
    return TrainTestSplit(
        train,
        _apply_training_statistics(timeline, log),
        name,
        description,
        ties,
        has_baskets,
        log.half_life_ns,
        threshold if math.isfinite(threshold) else None,
    )


def _normalize_columns(events: Events, encoded: EncodedEvents, config: Config) -> pl.DataFrame:
    """Return a fixed set of columns, with times, ratings and types as `fit` interprets them."""
    columns = {name: getattr(encoded, name) for name in ("time", "rating", "is_type_rating")}
    frame = events.frame.with_columns(
        pl.Series(name, values, nan_to_null=True) for name, values in columns.items() if len(values)
    ).with_columns(is_target_type=not config.target_types)
    if len(encoded.event_type.codes):
        names = encoded.event_type.ids.extend_constant(None, 1)
        types = names.gather(np.minimum(encoded.event_type.codes, len(names) - 1))
        frame = frame.with_columns(type=types)
        if config.target_types:
            target_types = [normalize_type_name(name) for name in config.target_types]
            frame = frame.with_columns(is_target_type=types.is_in(target_types).fill_null(False))
    return frame.select(
        *(
            name if name in frame else pl.lit(None, dtype).alias(name)
            for name, dtype in _TIMELINE_SCHEMA.items()
        ),
        is_test=False,
    )


def _apply_training_statistics(timeline: pl.DataFrame, log: EventLog) -> pl.DataFrame:
    """Add `preference_rating`, and clear the types that the training `log` lacks."""
    ratings = compute_preference_ratings(
        timeline["rating"].to_numpy(),
        timeline["is_type_rating"].fill_null(False).to_numpy(),
        log.rating_statistics,
    )
    return timeline.with_columns(
        pl.when(pl.col("type").is_in(list(log.type_names))).then("type"),
        preference_rating=pl.Series(ratings, nan_to_null=True),
    )


def _build_timeline(
    frame: pl.DataFrame, has_baskets: bool, *, separates_test_sessions: bool = False
) -> pl.DataFrame:
    identity_keys = build_identity_keys(frame.columns)
    if separates_test_sessions:
        # Test files often renumber sessions, so their ids do not refer to training sessions.
        identity_keys.append(pl.col("is_test") & pl.col("user").is_null())
    event_index = pl.col("event_index")
    # Users are keyed by their first row, so the query sample does not depend on id values.
    ordered = (
        frame.with_row_index("row")
        .with_columns(first_row=pl.col("row").min().over(identity_keys))
        .sort("first_row", "is_test", "time", "row")
        .with_row_index("event_index")
    )
    stop = (
        pl.when(_mark_value_changes("first_row", "is_test", "time"))
        .then(event_index)
        .forward_fill()
        if has_baskets
        else event_index
    )
    return ordered.with_columns(
        start=pl.when(_mark_value_changes("first_row")).then(event_index).forward_fill(), stop=stop
    )


def _mark_value_changes(*names: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(*names) != pl.col(*names).shift()).fill_null(True)


def _split_by_time(events: Events, protocol: EvaluationProtocol) -> tuple[pl.Series, str]:
    """Return the mask of events at or after the split time, and a description of the split."""
    frame, share = events.frame, protocol.test_share or DEFAULT_TEST_SHARE
    train_count = min(max(round(frame.height * (1 - share)), 1), frame.height - 1)
    if "time" not in frame:
        if protocol.split_time is not None:
            raise InputError(
                "split_time (--split-time) needs times, and the events have none. "
                "Name the column with time= (--time-column), or use test_share (--test-share)."
            )
        if "order" in frame:
            is_test = frame["order"] >= max(frame["order"].sort()[train_count], 1)
            return is_test, "The log has no times, so its last orders are held out."
        is_test = pl.Series(np.arange(frame.height) >= max(train_count, 1))
        return is_test, "The log has no times, so its last rows are held out."
    times = frame["time"].to_numpy()
    first, last = int(times.min()), int(times.max())
    if first == last:
        raise InputError(
            "All events have the same time, so no time splits them. "
            "Use split='last' (--split last), or the order of the rows (--time-column none)."
        )
    if protocol.split_time is None:
        split_timestamp = int(np.partition(times, train_count)[train_count])
        if split_timestamp == first:
            split_timestamp = int(times[times > first].min())
    elif not first < (split_timestamp := _parse_split_time(protocol.split_time, events)) <= last:
        raise ConfigError(
            f"split_time (--split-time) is {format_timestamp(split_timestamp)}, "
            f"which leaves one side empty: the events range from {format_timestamp(first)} "
            f"to {format_timestamp(last)}. Pass a time in that range."
        )
    description = f"Events from {format_timestamp(split_timestamp)} UTC on are held out."
    return pl.Series(times >= split_timestamp), description


def _parse_split_time(value: object, events: Events) -> int:
    try:
        return parse_timestamp(value, name="split_time (--split-time)", schema=events.schema)
    except InputError as error:
        raise ConfigError(str(error)) from None


def _validate_disjoint_events(train: pl.DataFrame, test: pl.DataFrame) -> None:
    """Raise `InputError` if most test events are also training events."""
    key_columns = [
        name for name in ("user", "session", "item", "time") if name in train and name in test
    ]
    types = {name: pl.String() for name in key_columns if train[name].dtype != test[name].dtype}
    train_keys, test_keys = (
        frame.select(key_columns).cast(dict(types.items())) for frame in (train, test)
    )
    if "time" in key_columns and len(key_columns) > 2:
        duplicate_count = test_keys.join(
            train_keys, on=key_columns, how="semi", nulls_equal=True
        ).height
    else:  # Without times, a duplicate row is a valid repeat event.
        duplicate_count = test.height * train_keys.equals(test_keys)
    if 2 * duplicate_count > test.height:
        raise InputError(
            f"{duplicate_count:,} of the {test.height:,} events in test (--test) "
            "are also training events, "
            "so the methods would be fitted on the targets. Remove them from the training "
            "events, or omit test to split the log."
        )
