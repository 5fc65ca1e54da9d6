"""Put a log in a canonical form that does not depend on the order of the lines in a basket."""

from functools import partial

import numpy as np

from pathkin.compute import grouping
from pathkin.compute.arrays import I64, Array, Codes, Offsets
from pathkin.compute.pool import Pool
from pathkin.events import encoding
from pathkin.events.event_columns import LOG_COLUMNS, select_masked_rows
from pathkin.events.log import EventLog
from pathkin.store.ids import IdIndex, gather_ids


def sort_baskets(log: EventLog, pool: Pool) -> EventLog:
    """Return `log` with item codes and event order that ignore the line order within an instant.

    Items with equal counts and equal first times are ranked by a hash of their events; only items
    with identical events stay in row order. Each user's instant is sorted by session, item code,
    type, rating and quantity. Shuffling a basket's lines then changes no array except `row`.
    """
    if not len(log.time):
        return log
    columns = [getattr(log, name) for name in LOG_COLUMNS]
    blocks = pool.split_work(log.indptr, max_work=1 << 20)
    signatures = np.zeros(log.n_items, np.uint64)
    task = partial(_hash_events, log.indptr, columns)
    for items, hashes in pool.map_blocks(task, blocks, "Ordering baskets"):
        np.add.at(signatures, items, hashes)
    first_times, _ = encoding.find_first_events(log.item, log.n_items, log.time, log.row)
    ranked_items = np.lexsort((signatures, first_times, -log.item_event_counts))
    new_codes = np.empty(log.n_items, np.uint32)
    new_codes[ranked_items] = np.arange(log.n_items)
    sort_task = partial(_sort_instants, log.indptr, columns, new_codes)
    sorted_columns = pool.concatenate_results(
        pool.map_blocks(sort_task, blocks, "Ordering baskets")
    )
    return log.replace_arrays(
        dict(zip(LOG_COLUMNS, sorted_columns, strict=True)),
        log.metadata | {"has_baskets": True},
        items=IdIndex(gather_ids(log.items.series, ranked_items)),
    )


def _slice_users(indptr: Offsets, columns: list[Array], start: int, stop: int) -> list[Array]:
    """Return the user codes and then `columns`, for the events of users `start:stop`."""
    users = grouping.expand_row_indices(indptr[start : stop + 1] - indptr[start]) + np.uint32(start)
    return [users, *(column[indptr[start] : indptr[stop]] for column in columns)]


def _hash_events(
    indptr: Offsets, columns: list[Array], start: int, stop: int
) -> tuple[Codes, Array]:
    """Return each event's item, and a hash of everything but its item and row."""
    users, _, time, session, item, *attributes = _slice_users(indptr, columns, start, stop)
    hashes = np.ones(len(item), np.uint64)
    for column in filter(len, (users, time, session, *attributes)):
        # One bit pattern for every NaN.
        values = np.nan_to_num(column, nan=np.inf) if column.dtype.kind == "f" else column
        hashes += values.view(f"u{values.itemsize}")
        for multiplier in (0xBF58_476D_1CE4_E5B9, 0x94D0_49BB_1331_11EB):  # From SplitMix64.
            hashes *= multiplier
            hashes ^= hashes >> 31
    return item, hashes


def _sort_instants(
    indptr: Offsets, columns: list[Array], new_codes: Codes, start: int, stop: int
) -> list[Array]:
    users, row, time, session, item, *attributes = _slice_users(indptr, columns, start, stop)
    row = row if len(row) else np.arange(indptr[start], indptr[stop])
    item = new_codes[item]
    groups = np.zeros(len(item), np.int64)
    np.cumsum((users[1:] != users[:-1]) | (time[1:] != time[:-1]), out=groups[1:])
    if len(session):
        groups = np.unique(groups << 32 | session, return_inverse=True)[1]
    permutation = _argsort_with_tie_breakers(groups << 32 | item, [*filter(len, attributes), row])
    return select_masked_rows(permutation, row, time, session, item, *attributes)


def _argsort_with_tie_breakers(keys: I64, tie_breakers: list[Array]) -> I64:
    """Argsort by `keys`, then `tie_breakers`. Only tied elements pay for `np.lexsort`."""
    permutation = np.argsort(keys, kind="stable")
    equals_next = np.diff(keys[permutation]) == 0
    tied_positions = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    tied = permutation[tied_positions]
    sort_keys = [column[tied] for column in (keys, *tie_breakers)]
    permutation[tied_positions] = tied[np.lexsort(sort_keys[::-1])]
    return permutation
