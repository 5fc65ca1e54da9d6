"""The behaviour that cold items borrow: statistics of the items and terms that users chose."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, I64, Array, Codes, Mask, Offsets, build_indptr, i64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.log import EventLog
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import SparseRows

_ASSOCIATION_COUNT = 100
_WINDOW = 16  # Events on each side.
_BACKWARD_WEIGHT = 0.7
_MAX_EVENTS_PER_ITEM = 1000  # Bounds the work per item.
_MAX_TERM_PAIRS = 200_000
_LIFT_EXPONENT = 0.75


class Associations(NamedTuple):
    """Every field omits what fewer than `min_support` users did."""

    lists: SparseRows  # Per item with events: the cosine with the items chosen close to it.
    user_counts: F32  # Per item with events.
    recent_counts: F32  # The same, but an event counts 1 / its rank from the end of its history.
    term_scales: F32  # Per term of the index: a factor for its weight. Other dimensions have 1.

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Associations:
        lists = SparseRows.from_arrays(arrays, "lists")
        return cls(lists, *(arrays[name] for name in cls._fields[1:]))

    def to_arrays(self) -> dict[str, Array]:
        return self.lists.to_arrays("lists") | dict(zip(self._fields[1:], self[1:], strict=True))


def count_associations(
    log: EventLog, index: ContentIndex, is_included: Mask, min_support: int
) -> Associations:
    """Count the events of the mask `is_included`. A user counts once per pair of items."""
    item, user = log.item[is_included], SERIAL_POOL.expand_row_indices(log.indptr)[is_included]
    indptr, events = SERIAL_POOL.group_positions(item, np.bincount(item, minlength=log.n_items))
    is_latest = np.ones(len(events), np.bool_)
    is_latest[:-1] = (np.diff(item[events]) != 0) | (np.diff(user[events]) != 0)
    latest_events = events[is_latest]
    user_counts = np.bincount(item[latest_events], minlength=log.n_items).astype(np.float32)
    ranks = np.cumsum(np.bincount(user))[user[latest_events]] - latest_events
    recent_counts = np.bincount(item[latest_events], 1 / ranks, log.n_items).astype(np.float32)
    shape = log.n_items, _ASSOCIATION_COUNT
    targets, cosines = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
    scratch = (
        np.zeros(log.n_items, np.float32),
        np.zeros((log.n_items, 2), np.int64),
        np.empty(log.n_items + 1 + topk.SORT_SCRATCH_SLOTS, np.int64),
    )
    columns = item, user, indptr, events
    _count_windows(columns, user_counts, min_support, scratch, (targets, cosines))
    is_listed, is_supported = cosines > 0, user_counts >= min_support
    return Associations(
        SparseRows(build_indptr(is_listed.sum(axis=1)), targets[is_listed], cosines[is_listed]),
        user_counts * is_supported,
        recent_counts * is_supported,
        _compute_term_scales(index, item, user, min_support),
    )


def _compute_term_scales(index: ContentIndex, item: Codes, user: Codes, min_support: int) -> F32:
    """Move each term's idf towards its log lift: how often successive items share it, over chance.

    A brand then outweighs a rarer word that says nothing about the next choice.
    """
    pairs = np.flatnonzero((user[1:] == user[:-1]) & (item[1:] != item[:-1]))
    if index.is_dense or not len(pairs):
        return np.empty(0, np.float32)
    pairs = pairs[:: len(pairs) // _MAX_TERM_PAIRS + 1]
    term_count = len(index.term_hash)
    counts = np.full((term_count, 4), [0, 0, -1, -1], np.int32)
    _count_shared_terms(index.rows, item, user, pairs, counts)
    shared_counts = 2 * counts[:, 0] * (counts[:, 1] >= min_support)
    degrees = np.bincount(np.append(item[pairs], item[pairs + 1]), minlength=len(index.indptr) - 1)
    postings = index.postings._replace(value=np.ones_like(index.postings.value))
    totals, squares = (postings.to_scipy(len(degrees)) @ np.stack([degrees, degrees**2.0], 1)).T
    expected_counts = (totals**2 - squares) / degrees.sum()
    lifts = np.log((shared_counts + 1) / (expected_counts + 0.1)).clip(0.1)
    return np.asarray((lifts / index.term_idf.clip(0.1)) ** _LIFT_EXPONENT, np.float32)


@compile_kernel
def _count_shared_terms(
    rows: SparseRows, item: Codes, user: Codes, pairs: I64, counts: Array
) -> None:
    """A row of `counts` is a term's pair count, its user count, its last user and its last pair."""
    for index, event in enumerate(pairs):
        first, second = item[event], item[event + 1]
        for term in rows.column[rows.indptr[first] : rows.indptr[first + 1]]:
            counts[term, 3] = index
        for term in rows.column[rows.indptr[second] : rows.indptr[second + 1]]:
            if counts[term, 3] == index:
                counts[term, 0] += 1
                counts[term, 1] += counts[term, 2] != user[event]
                counts[term, 2] = user[event]


@compile_kernel
def _count_windows(
    columns: tuple[Codes, Codes, Offsets, I64],
    user_counts: F32,
    min_support: int,
    scratch: tuple[F32, I64, I64],
    output: tuple[Codes, F32],
) -> None:
    item, user, indptr, events = columns
    sums, supports, keys = scratch  # A row of `supports` is the user count and the last user.
    targets, cosines = output
    for source in range(len(user_counts)):
        key_count, stride = (
            i64(0),
            (indptr[source + 1] - indptr[source]) // _MAX_EVENTS_PER_ITEM + 1,
        )
        for index in range(indptr[source], indptr[source + 1], stride):
            event = events[index]
            for step in range(2, 2 * _WINDOW + 2):
                distance, is_backward = step >> 1, step & 1
                other = event - distance if is_backward else event + distance
                if not 0 <= other < len(item) or user[other] != user[event]:
                    continue
                target = item[other]
                is_first = supports[target, 0] == 0
                if target != source and (is_first or supports[target, 1] != user[event]):
                    keys[key_count] = target
                    key_count += is_first
                    weight = _BACKWARD_WEIGHT if is_backward else 1.0
                    sums[target] += weight / math.sqrt(distance)
                    supports[target, 0] += 1
                    supports[target, 1] = user[event]
        supported_count = i64(0)
        for code in keys[:key_count]:
            if supports[code, 0] >= min_support:
                cosine = stride * sums[code] / math.sqrt(user_counts[source] * user_counts[code])
                keys[supported_count] = topk.pack_key(cosine, code)
                supported_count += 1
            sums[code], supports[code, 0] = 0, 0
        for rank in range(topk.sort_smallest_keys(keys, supported_count, i64(_ASSOCIATION_COUNT))):
            targets[source, rank] = topk.unpack_code(keys[rank])
            cosines[source, rank] = topk.unpack_score(keys[rank])
