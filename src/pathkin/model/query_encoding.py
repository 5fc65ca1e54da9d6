"""Combine stored, pending and given events into the `Histories` of a batch of queries."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import I64
from pathkin.errors import ConfigError
from pathkin.model import given_events
from pathkin.model.query_inputs import NO_PENDING_EVENTS, PendingInputs, QueryInputs
from pathkin.model.state import ModelState
from pathkin.model.trend_snapshots import TrendSnapshots, select_snapshot_times
from pathkin.recommend.event_rows import NO_EVENTS, EventRows, concatenate_rows, sort_rows
from pathkin.recommend.histories import EventColumns, Histories, QueryTable
lazy from pathkin.tables.timestamps import format_timestamp


class EncodedQueries(NamedTuple):
    histories: Histories
    snapshots: TrendSnapshots  # Those of `histories.trends`.


def encode_user_query(state: ModelState, user_code: int) -> EncodedQueries:
    """Return `encode_queries` for one stored user and no other input, with less overhead."""
    indptr, template = state.log.indptr, state.stored_histories
    stop, as_of = indptr.item(user_code + 1), state.newest_time
    if len(template.events.time):
        as_of = max(as_of, template.events.time.item(stop - 1))
    queries = _build_single_query_table(indptr.item(user_code), stop, as_of)
    return EncodedQueries(Histories(queries, *template[1:]), state.newest_snapshot)


def encode_history_query(state: ModelState, history: list[object]) -> EncodedQueries:
    """Return what `encode_queries` would for one history without attributes, but faster."""
    codes = [code for code in map(state.log.items.find_code, history) if code >= 0]
    items = np.array(sorted(codes) if state.log.has_baskets else codes, np.uint32)
    queries = _build_single_query_table(0, len(items), state.newest_time)
    histories = Histories(queries, EventColumns(items, *NO_EVENTS[1:]), *state.stored_histories[2:])
    return EncodedQueries(histories, state.newest_snapshot)


def encode_queries(
    state: ModelState,
    user_codes: I64 | None,
    inputs: QueryInputs,
    pending: PendingInputs = NO_PENDING_EVENTS,
    *,
    include_cold_items: bool = False,
) -> EncodedQueries:
    """Encode `inputs` in batch form. `user_codes` replaces `inputs.user`; -1 is an unknown user.

    Only a method whose arrays cover cold items may set `include_cold_items`.
    """
    find_codes = (state.catalog if include_cold_items else state.log.items).find_codes
    given_rows = given_events.encode_given_events(state, inputs, find_codes)
    carts = None if inputs.cart is None else given_events.encode_carts(inputs.cart, find_codes)
    query_count = _count_queries(
        users=user_codes,
        histories=None if given_rows is None else given_rows.start,
        carts=None if carts is None else carts[0][1:],
    )
    as_of = _resolve_as_of(state, inputs.as_of, query_count, given_rows, pending.newest_time)
    zeros = np.zeros(query_count, np.int64)
    rows = EventRows(zeros, zeros, NO_EVENTS)
    if user_codes is not None:
        rows = _get_stored_rows(state, user_codes)
        if pending.events:
            pending_rows = given_events.encode_pending_events(state, pending.events, find_codes)
            rows = _merge_rows(state, rows, pending_rows)
        if inputs.as_of is not None and state.log.has_clock:
            rows = rows.drop_later_events(as_of)
        if given_rows is not None:
            rows = _append_given_rows(state, rows, given_rows.drop_unknown_items(), as_of)
        as_of = np.maximum(as_of, rows.get_last_times())
    elif given_rows is not None:
        rows = given_rows.drop_unknown_items()
    snapshots = _get_snapshots(state, as_of)
    snapshot_indices = np.searchsorted(snapshots.trends.time, as_of, side="right") - 1
    cart_indptr, cart_items = carts or (np.zeros(query_count + 1, np.int64), NO_EVENTS.item)
    queries = QueryTable(
        rows.start, rows.stop, cart_indptr[:-1], cart_indptr[1:], as_of, snapshot_indices
    )
    histories = state.stored_histories._replace(
        queries=queries, events=rows.events, cart_item=cart_items, trends=snapshots.trends
    )
    return EncodedQueries(histories, snapshots)


def _build_single_query_table(start: int, stop: int, as_of: int) -> QueryTable:
    """Return the table of one query with no cart, which uses the first trend snapshot."""
    return QueryTable._make(np.array((start, stop, 0, 0, as_of, 0), np.int64).reshape(6, 1))


def _count_queries(**columns: I64 | None) -> int:
    counts = {name: len(column) for name, column in columns.items() if column is not None}
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"{name}= has {count}" for name, count in counts.items())
        raise ConfigError(f"Each argument needs one entry per query, but {lengths}.")
    return max(counts.values())


def _resolve_as_of(
    state: ModelState,
    as_of: object,
    query_count: int,
    given_rows: EventRows | None,
    newest_pending_time: int | None,
) -> I64:
    """Return the time of each query. Without a clock, `as_of` is only validated."""
    times = np.full(query_count, state.newest_time, np.int64)
    if as_of is not None:
        explicit_times = given_events.parse_times(state, as_of, "as_of")
        is_list = isinstance(as_of, Iterable) and not isinstance(as_of, str)
        if is_list and len(explicit_times) != query_count:
            raise ConfigError(
                f"as_of= needs one time, or one per query; got {len(explicit_times)} times for "
                f"{query_count} queries."
            )
    if not state.log.has_clock:
        return times
    if as_of is not None:
        times[:] = explicit_times
    elif newest_pending_time is not None:
        times[:] = max(state.newest_time, newest_pending_time)
    if given_rows is None:
        return times
    last_times = given_rows.get_last_times()
    if as_of is not None and (is_later := last_times > times).any():
        query = is_later.argmax()
        raise ConfigError(
            f"times= has {format_timestamp(last_times.item(query))}, which is after "
            f"as_of={format_timestamp(times.item(query))}. Pass a later as_of, or omit it."
        )
    return np.maximum(times, last_times)


def _get_stored_rows(state: ModelState, user_codes: I64) -> EventRows:
    indptr = state.log.indptr
    start, stop = indptr[user_codes.clip(0)], indptr[user_codes + 1]  # 0:0 for the code -1.
    return EventRows(start, stop, state.stored_histories.events)


def _append_given_rows(
    state: ModelState, stored_rows: EventRows, given_rows: EventRows, as_of: I64
) -> EventRows:
    """Events without times form a new step at `as_of`, or at the next position without a clock."""
    if not len(given_rows.events.time):
        min_times = as_of if state.log.has_clock else 0
        times = np.maximum(stored_rows.get_last_times() + 1, min_times)
        given_rows = given_rows.replace_times(times[given_rows.get_query_indices()])
    return _merge_rows(state, stored_rows, given_rows)


def _merge_rows(state: ModelState, stored_rows: EventRows, new_rows: EventRows) -> EventRows:
    """Return the rows in the order that an update with `new_rows` would give them."""
    if not len(state.log.time):
        return concatenate_rows(stored_rows, new_rows.replace_times(NO_EVENTS.time))
    return sort_rows(concatenate_rows(stored_rows, new_rows), state.log.has_baskets)


def _get_snapshots(state: ModelState, as_of: I64) -> TrendSnapshots:
    if not len(as_of) or as_of.min() >= state.newest_time:
        return state.newest_snapshot
    times = select_snapshot_times(np.minimum(as_of, state.newest_time), state.log.n_items)
    if len(times) == 1:
        return state.get_past_snapshot(times.item())
    return TrendSnapshots(state.compute_trends(times))
