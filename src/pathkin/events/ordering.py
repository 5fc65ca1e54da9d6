"""Sort encoded events by user and time, with counting sorts that skip presorted input."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pathkin import progress
from pathkin.compute import grouping, topk
from pathkin.compute.arrays import I64, Array, Codes, Offsets, build_indptr, to_read_only_view
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.errors import InputError
from pathkin.events import encoding, identity
from pathkin.events.basket_ordering import sort_baskets
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import EncodedColumn
from pathkin.events.event_columns import LOG_COLUMNS, MAX_EVENT_TYPES, NO_TYPE, VALUE_COLUMNS
from pathkin.events.log import EventLog, argsort_by_event_count, argsort_by_first_event
from pathkin.store.ids import IdIndex


def build_event_log(events: EncodedEvents, pool: Pool, ties: str = "order") -> EventLog:
    """Build the `EventLog` of `events`, dropping ids and types that no event references.

    Equal times keep row order, unless `ties` is "basket": see `sort_baskets`.

    Raises:
        InputError: There are more than `MAX_EVENT_TYPES` event types.
    """
    log = _build_row_ordered_log(events, pool)
    return sort_baskets(log, pool) if ties == "basket" else log


def _build_row_ordered_log(events: EncodedEvents, pool: Pool) -> EventLog:
    with progress.track_stage("Ordering events"):
        item_codes, item_ids = events.item
        event_type, type_names = _renumber_types(events.event_type, pool)
        first_event_order, counts_and_groups = pool.run_concurrently(
            lambda: argsort_by_first_event(
                *encoding.find_first_events(item_codes, len(item_ids), events.time, events.row)
            ),
            lambda: (
                grouping.count_codes(item_codes, len(item_ids)),
                _group_by_user(events, event_type, pool),
            ),
            row_count=len(events),
        )
        item_event_counts, (arrays, ids) = counts_and_groups
        item_count = np.count_nonzero(item_event_counts)
        ranked_items = argsort_by_event_count(item_event_counts, first_event_order)[:item_count]
        item = encoding.renumber_codes(EncodedColumn(arrays["item"], item_ids), ranked_items, pool)
    arrays |= {"item": item.codes, "item_event_counts": item_event_counts[ranked_items]}
    metadata: dict[str, Any] = {"type_names": type_names, "has_order_times": events.has_order_times}
    return EventLog(arrays, metadata, ids | {"items": IdIndex(item.ids)})


def _renumber_types(column: EncodedColumn, pool: Pool) -> tuple[Array, list[str]]:
    """Return the uint8 codes and the names of the types in use, numbered alphabetically."""
    used_codes = encoding.sort_codes_by_first_row(column, np.empty(0, np.int64))
    if not len(used_codes):
        return np.empty(0, np.uint8), []
    names = column.ids.gather(used_codes)
    if len(names) > MAX_EVENT_TYPES:
        raise InputError(
            f"There are {len(names):,} event types, such as {names.tail(3).to_list()}, and the "
            f"limit is {MAX_EVENT_TYPES}. Select the column of actions (view, purchase) with type= "
            "(--type-column), or ignore the column with --type-column none."
        )
    mapping = np.full(len(column.ids) + 1, NO_TYPE, np.uint8)
    mapping[used_codes[names.arg_sort().to_numpy()]] = np.arange(len(names))
    (codes,) = pool.map_rows(partial(_remap_types, mapping), column.codes)
    return codes, names.sort().to_list()


def _remap_types(mapping: Array, codes: Codes) -> tuple[Array]:
    return (mapping[np.minimum(codes, len(mapping) - 1)],)


def _group_by_user(
    events: EncodedEvents, event_type: Array, pool: Pool
) -> tuple[dict[str, Array], dict[str, IdIndex]]:
    """Return the log's arrays and ids, except that item codes are still those of `events`."""
    user, is_anonymous_session, session = identity.resolve_users(
        events.user, events.session, events.row, pool
    )
    event_counts = grouping.count_codes(user.codes, len(user.ids))
    columns: dict[str, Array] = {
        "row": events.row,
        "time": events.time,
        "session": session.codes,
        "item": events.item.codes,
        "event_type": event_type,
    }
    columns |= {
        name: spec.drop_if_missing(getattr(events, name)) for name, spec in VALUE_COLUMNS.items()
    }
    sorted_columns = pool.map_code_groups(
        _sort_event_columns, user.codes, event_counts, *(columns[name] for name in LOG_COLUMNS)
    )
    arrays = dict(zip(LOG_COLUMNS, sorted_columns, strict=True))
    arrays |= {"indptr": build_indptr(event_counts), "is_anonymous_session": is_anonymous_session}
    return arrays, {"users": IdIndex(user.ids), "sessions": IdIndex(session.ids)}


def _sort_event_columns(
    pool: Pool,
    users: Codes,
    event_counts: I64,
    original_indices: I64,
    row: I64,
    time: I64,
    *other_columns: Array,
) -> Sequence[Array]:
    """Return `row`, `time` and `other_columns`, grouped by user and sorted by time."""
    indptr = build_indptr(event_counts)
    event_indices = np.empty(0, np.int64)
    if (users[1:] < users[:-1]).any():
        indptr, event_indices = pool.group_positions(users, event_counts)
    time = pool.gather_values(time, event_indices)
    if len(time) and not _is_sorted_by_time(indptr, to_read_only_view(time)):
        task = partial(_argsort_by_time, indptr, time)
        (permutation,) = pool.concatenate_results(
            pool.map_blocks(task, pool.split_work(indptr), "Ordering events")
        )
        time = pool.gather_values(time, permutation)
        event_indices = (
            pool.gather_values(event_indices, permutation) if len(event_indices) else permutation
        )
    row = row if len(row) else original_indices
    row = pool.gather_values(row, event_indices) if len(row) else event_indices
    columns = time, *(pool.gather_values(column, event_indices) for column in other_columns)
    # A column that was already sorted may still be a read-only view of the caller's memory.
    return row, *(column if column.flags.writeable else column.copy() for column in columns)


def _argsort_by_time(indptr: Offsets, time: I64, start: int, stop: int) -> tuple[I64]:
    indptr = indptr[start : stop + 1]
    permutation = np.empty(indptr[-1] - indptr[0] + topk.SORT_SCRATCH_SLOTS, np.int64)
    _sort_user_events(indptr, to_read_only_view(time), permutation)
    return (permutation[: -topk.SORT_SCRATCH_SLOTS],)


@compile_kernel
def _is_sorted_by_time(indptr: Offsets, time: I64) -> bool:
    """Return whether `time` decreases only at the user boundaries in `indptr`."""
    decrease_count = 0
    for index in range(len(time) - 1):
        decrease_count += time[index + 1] < time[index]
    for index in indptr[1:-1]:
        decrease_count -= time[index] < time[index - 1]
    return decrease_count == 0


@compile_kernel
def _sort_user_events(indptr: Offsets, time: I64, permutation: I64) -> None:
    for user in range(len(indptr) - 1):
        user_start = indptr[user]
        times = time[user_start : indptr[user + 1]]
        user_permutation = permutation[user_start - indptr[0] :]
        is_unsorted = False
        for index in range(len(times)):
            user_permutation[index] = index
            is_unsorted |= times[index] < times[max(index - 1, 0)]
        if is_unsorted:
            topk.sort_codes_by_value(user_permutation, len(times), times)
        for index in range(len(times)):
            user_permutation[index] += user_start
