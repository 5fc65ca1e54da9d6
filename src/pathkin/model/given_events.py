"""Validate and encode the events, carts and times that a caller passes to `recommend`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import F32, F64, I64, Array, Codes, build_indptr
from pathkin.errors import ConfigError, InputError
from pathkin.events.event_columns import NO_TYPE, normalize_type_name
from pathkin.events.ratings import compute_preference_ratings
from pathkin.model.query_inputs import QueryInputs
from pathkin.model.state import ModelState
from pathkin.options import EVENT_ATTRIBUTE_NAMES
from pathkin.recommend.event_rows import NO_EVENTS, EventRows, sort_rows
from pathkin.recommend.histories import EventColumns
from pathkin.recommend.list_flattening import (
    flatten_ids,
    flatten_numbers,
    flatten_values,
    is_polars_series,
)
lazy from pathkin.model.event_queue import QueuedEvent
lazy from pathkin.tables.table import ParseContext
lazy from pathkin.tables.times import to_times
lazy from pathkin.tables.timestamps import parse_timestamp, parse_timestamps, reject_future_time

CodeFinder = Callable[[Iterable[object]], I64]  # Returns -1 for an unknown item.
_MAX_QUANTITY = 1e30  # Finite in float32.


def encode_given_events(
    state: ModelState, inputs: QueryInputs, find_codes: CodeFinder
) -> EventRows | None:
    """Return the histories of a batch, sorted, with `NO_CODE` for unknown items."""
    if inputs.history is None:
        for name in EVENT_ATTRIBUTE_NAMES:
            if getattr(inputs, name) is not None:
                raise ConfigError(f"{name}= requires a history. A user's {name} come from the log.")
        return None
    row_lengths, ids = flatten_ids(inputs.history, "histories")
    _, time, rating, event_type, quantity = NO_EVENTS
    if inputs.times is not None:
        time = parse_times(state, flatten_values(inputs.times, "times", row_lengths), "times")
    if inputs.ratings is not None:
        rating = flatten_numbers(inputs.ratings, "ratings", row_lengths)
    if inputs.types is not None:
        type_names = flatten_values(inputs.types, "types", row_lengths)
        event_type, rating = _encode_types(state, type_names, rating, allow_unknown=False)
    if inputs.quantities is not None:
        quantities = flatten_numbers(inputs.quantities, "quantities", row_lengths)
        quantity = _encode_quantities(state, quantities)
    events = EventColumns(_encode_items(find_codes, ids), time, rating, event_type, quantity)
    return sort_rows(EventRows.from_lengths(row_lengths, events), state.log.has_baskets)


def encode_pending_events(
    state: ModelState, events: Sequence[QueuedEvent], find_codes: CodeFinder
) -> EventRows:
    """Return one user's queued events as one row, without the items that the model lacks."""
    ratings = np.array([event.rating for event in events], np.float64)
    type_names = [event.type for event in events]
    event_type, ratings = _encode_types(state, type_names, ratings, allow_unknown=True)
    quantities = np.array([event.quantity for event in events], np.float64)
    columns = EventColumns(
        _encode_items(find_codes, [event.item for event in events]),
        np.array([event.time for event in events], np.int64),
        ratings,
        event_type,
        _encode_quantities(state, quantities),
    )
    rows = EventRows.from_lengths(np.array([len(events)]), columns)
    return rows.drop_unknown_items()


def encode_carts(carts: Any, find_codes: CodeFinder) -> tuple[I64, Codes]:
    """Return the CSR offsets of `carts`, and each one's distinct known items in code order."""
    row_lengths, ids = flatten_ids(carts, "carts")
    codes = find_codes(ids)
    keys = np.unique(
        (np.repeat(np.arange(len(row_lengths)) << 32, row_lengths) | codes)[codes >= 0]
    )
    return build_indptr(np.bincount(keys >> 32, minlength=len(row_lengths))), keys.astype(np.uint32)


def parse_times(state: ModelState, values: Any, name: str) -> I64:
    """Return the nanoseconds of the parameter `name`: one time, or a list or column of times."""
    schema = state.read_schema
    if isinstance(values, str) or not isinstance(values, Iterable):
        times = np.array([parse_timestamp(values, name=name, schema=schema)], np.int64)
    elif is_polars_series(values):
        column = to_times(pl.Series(name, values), ParseContext(name), saved=schema)
        if column.null_count():
            raise InputError(f"{name}[{column.is_null().arg_max()}] is null. Pass a time for each.")
        times = column.to_numpy(writable=True)
    else:
        times = parse_timestamps(values, name=name, schema=schema)
    if state.log.has_clock and len(times) and (max_time := int(times.max())) > state.newest_time:
        reject_future_time(max_time, name=name, newest_time=state.newest_time)
    return times


def _encode_items(find_codes: CodeFinder, ids: Iterable[object]) -> Codes:
    return find_codes(ids).astype(np.uint32)  # -1 becomes `NO_CODE`.


def _encode_quantities(state: ModelState, quantities: F64) -> F32:
    """A log without quantities has no use for them, so the column stays empty."""
    if not len(state.log.quantity):
        return NO_EVENTS.quantity
    return np.nan_to_num(quantities, nan=1).clip(-_MAX_QUANTITY, _MAX_QUANTITY).astype(np.float32)


def _encode_types(
    state: ModelState, type_names: Any, ratings: F64, *, allow_unknown: bool
) -> tuple[Array, F64]:
    """Return the type codes, and `ratings` with `type_ratings` applied to the unrated events."""
    log = state.log
    distinct_names, indices = _factorize_types(type_names)
    rating_by_name = {
        normalize_type_name(name): rating
        for name, rating in (state.config.type_ratings or {}).items()
    }
    codes = log.find_type_codes(distinct_names)
    for name, code in zip(distinct_names, codes, strict=True):
        if name and code < 0 and name not in rating_by_name and not allow_unknown:
            known_names = ", ".join(map(repr, log.type_names))
            hint = f"Its types are {known_names}." if known_names else "It has none; omit types=."
            raise ConfigError(f"types= has {name[:80]!r}, which is not a type of the log. {hint}")
    if rating_by_name:
        type_ratings = np.array([rating_by_name.get(name) for name in distinct_names], np.float64)
        is_unrated = np.isnan(ratings) if len(ratings) else np.ones(len(indices), np.bool_)
        ratings = np.where(is_unrated, type_ratings[indices], ratings if len(ratings) else np.nan)
        ratings = compute_preference_ratings(ratings, is_unrated, log.rating_statistics)
    if not log.type_names:
        return NO_EVENTS.event_type, ratings
    return np.where(codes < 0, NO_TYPE, codes).astype(np.uint8)[indices], ratings


def _factorize_types(values: Any) -> tuple[list[str], I64]:
    """Return the normalized distinct names, "" for None, and the index of each value's name."""
    if is_polars_series(values):
        texts = values.cast(pl.String).fill_null("")
        names = texts.unique().to_list()
        indices = texts.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    else:
        index_by_name: dict[str, int] = {}
        texts = ("" if value is None else str(value) for value in values)
        indices = np.fromiter(
            (index_by_name.setdefault(text, len(index_by_name)) for text in texts), np.int64
        )
        names = list(index_by_name)
    return [normalize_type_name(name) for name in names], indices
