"""Build the sparse user-item matrix from the event log, in both CSR and CSC layout."""

from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pathkin.compute import grouping
from pathkin.compute.arrays import F64, I64, Array, Codes, Offsets, build_indptr, u64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.compute.simd import COPY_CHUNK_LENGTH, allocate_aligned_zeros
from pathkin.events.log import EventLog
from pathkin.retrieval.cosine.index import CosineIndex
from pathkin.retrieval.cosine.kernels import BLOCK_SIZE

MAX_RATING_MULTIPLE = 10  # Of the rating range's magnitude. A larger rating is an outlier.
MAX_RATING_MAGNITUDE = 1e60  # Keeps the product of two squared norms finite.


def build_cosine_index(
    log: EventLog, variant: str | None, pool: Pool, min_support: int = 1
) -> CosineIndex:
    """Return the index for `variant`. If it is None, `log.rating_statistics` has the variant.

    A pair of items that fewer than `min_support` users share has the cosine 0.
    """
    statistics = log.rating_statistics
    variant = variant or statistics.cosine_variant
    rating = log.rating if statistics.is_mostly_rated or variant != "plain" else log.rating[:0]
    row_lengths, padded_items, entry_users, user_values = _collect_entries(log, rating, pool)
    _clip_outlier_ratings(user_values, statistics.min_rating, statistics.max_rating)
    items = padded_items[:-COPY_CHUNK_LENGTH]
    user_indptr = build_indptr(row_lengths)
    user_counts = grouping.count_codes(items, log.n_items)
    item_indptr = build_indptr(user_counts)
    users, item_values = pool.transpose_columns(items, user_counts, entry_users, user_values)
    squared_norms = user_counts.astype(np.float64)
    means = np.zeros(log.n_items)
    if len(user_values):
        _center_item_values(item_indptr, item_values, variant == "centered", means, squared_norms)
        _subtract_item_means(items, means, user_values)
    elif variant == "centered":
        squared_norms[:] = 0  # Without ratings all values are equal, so the centered vectors are 0.
    inverse_norms = allocate_aligned_zeros((log.n_items + -log.n_items % BLOCK_SIZE,), np.float64)
    np.divide(1, np.sqrt(squared_norms), out=inverse_norms[: log.n_items], where=squared_norms > 0)
    arrays: dict[str, Array] = {
        "user_indptr": user_indptr,
        "items": padded_items,
        "user_values": user_values,
        "item_indptr": item_indptr,
        "users": users,
        "item_values": item_values,
        "inverse_norms": inverse_norms,
    }
    return CosineIndex(arrays, {"variant": variant, "min_support": min_support})


class _UserItemEntries(NamedTuple):
    row_lengths: I64  # Per user.
    items: Codes
    users: Codes
    values: F64


def _collect_entries(log: EventLog, rating: F64, pool: Pool) -> _UserItemEntries:
    """Return the entries of all users but outlier accounts. `items` is padded."""
    task = partial(collect_latest_ratings, log.indptr, log.item, rating, log.n_items)
    blocks = pool.map_blocks(task, pool.split_work(log.indptr), "Building user-item matrix")
    padding = np.zeros(COPY_CHUNK_LENGTH, np.uint32)
    padding_block = np.empty(0, np.int64), padding, np.empty(0, np.uint32), np.empty(0)
    entries = _UserItemEntries(*pool.concatenate_results(chain(blocks, [padding_block])))
    is_outlier = log.is_outlier_account
    if not is_outlier.any():
        return entries
    is_retained = ~is_outlier[entries.users]
    return _UserItemEntries(
        entries.row_lengths * ~is_outlier,
        np.concatenate([entries.items[:-COPY_CHUNK_LENGTH][is_retained], padding]),
        entries.users[is_retained],
        entries.values[is_retained] if len(entries.values) else entries.values,
    )


def _clip_outlier_ratings(values: F64, min_rating: float, max_rating: float) -> None:
    """Replace each value far outside the rating range with the nearest end of the range."""
    magnitude = max(abs(min_rating), abs(max_rating)) or 1.0
    limit = min(MAX_RATING_MULTIPLE * magnitude, MAX_RATING_MAGNITUDE)
    if max(values.max(initial=0), -values.min(initial=0)) > limit:
        is_outlier = np.abs(values) > limit
        values[is_outlier] = values[is_outlier].clip(min_rating, max_rating).clip(-limit, limit)


def collect_latest_ratings(
    indptr: Offsets, item: Codes, rating: F64, item_count: int, start: int, stop: int
) -> tuple[Array, ...]:
    """Return the `_UserItemEntries` of users `start:stop`: each item with its latest rating.

    Unrated events are skipped unless `rating` is empty.
    """
    capacity = indptr[stop] - indptr[start]
    entry_items, entry_users = np.empty((2, capacity), np.uint32)
    values = np.empty(capacity if len(rating) else 0)
    entries = _UserItemEntries(np.empty(stop - start, np.int64), entry_items, entry_users, values)
    last_user_by_item = np.zeros(item_count, np.uint32)  # The user code + 1; 0 if there is none.
    entry_count = _collect_latest_ratings(indptr, item, rating, start, last_user_by_item, entries)
    return (
        entries.row_lengths,
        entry_items[:entry_count],
        entry_users[:entry_count],
        values[:entry_count],
    )


@compile_kernel
def _collect_latest_ratings(
    indptr: Offsets,
    item: Codes,
    rating: F64,
    start: int,
    last_user_by_item: Codes,
    out: _UserItemEntries,
) -> int:
    entry_count = 0
    for user in range(start, start + len(out.row_lengths)):
        row_start = entry_count
        for event_index in range(indptr[user + 1] - 1, indptr[user] - 1, -1):
            if len(rating):
                if np.isnan(rating[u64(event_index)]):
                    continue
                out.values[u64(entry_count)] = rating[u64(event_index)]
            code = item[u64(event_index)]
            is_new = last_user_by_item[code] != user + 1
            out.items[u64(entry_count)] = code
            out.users[u64(entry_count)] = user
            last_user_by_item[code] = user + 1
            entry_count += is_new
        out.row_lengths[user - start] = entry_count - row_start
    return entry_count


@compile_kernel
def _center_item_values(
    indptr: Offsets, values: F64, is_centered: bool, means: F64, squared_norms: F64
) -> None:
    for item in range(len(means)):
        item_values = values[indptr[item] : indptr[item + 1]]
        if is_centered and len(item_values):
            # Offsets from the first rating make the mean of equal ratings exact.
            offset_sum = 0.0
            for value in item_values:
                offset_sum += value - item_values[0]
            means[item] = item_values[0] + offset_sum / len(item_values)
        square_sum = 0.0
        for index in range(len(item_values)):
            item_values[index] -= means[item]
            square_sum += item_values[index] * item_values[index]
        squared_norms[item] = square_sum


@compile_kernel
def _subtract_item_means(items: Codes, means: F64, values: F64) -> None:
    for index, item in enumerate(items):
        values[index] -= means[item]
