"""The co-occurrence index: for each item, the items of the same basket, session or window."""

import numpy as np

from pathkin.compute.arrays import I64, NO_CODE, Array, Codes, Mask, Offsets, RankedLists
from pathkin.compute.jit import compile_kernel
from pathkin.config import Config
from pathkin.events.log import EventLog
from pathkin.events.sequences import find_sequence_starts
from pathkin.retrieval.base import RetrieverInputs
from pathkin.retrieval.cooccurrence import hubs
from pathkin.retrieval.cooccurrence.groups import (
    MAX_GROUP_SIZE,
    ItemGroups,
    build_item_groups,
    find_basket_starts,
)
from pathkin.retrieval.cooccurrence.lift import LiftTable, Pairing, build_lift_table

PRIOR_USERS = 20
_WINDOW_RADIUS = 5  # Events on each side, where there is no basket or session.
_ALLOW_ALL: Mask = np.empty(0, np.bool_)


class CooccurrenceIndex:
    """Every pair's shrunk lift, sorted by source. It is derived from the log and is not saved."""

    def __init__(self, inputs: RetrieverInputs) -> None:
        log, config = inputs.log, inputs.config
        self._table = table = build_lift_table(
            *_pair_events(log, config),
            inputs.pool,
            item_count=log.n_items,
            prior_users=PRIOR_USERS,
            min_support=config.min_support,
            max_row_length=log.n_items,
        )
        sources = np.arange(log.n_items)
        self._is_kept = hubs.limit_hubs(
            table.target,
            -table.score,
            lambda is_kept: _find_pairs(table, is_kept, sources, hubs.LIST_LENGTH, _ALLOW_ALL),
        )

    def find_neighbours(
        self, sources: I64, k: int, allowed: Mask, start: int, stop: int
    ) -> RankedLists:
        """Return the top `k` allowed neighbours of each item in `sources[start:stop]`."""
        table = self._table
        row_lengths, pairs = _find_pairs(table, self._is_kept, sources[start:stop], k, allowed)
        return RankedLists(row_lengths, table.target[pairs], table.score[pairs].astype(np.float64))

    def find_item_neighbours(self, source: int, k: int, allowed: Mask) -> RankedLists:
        return self.find_neighbours(np.array([source], np.int64), k, allowed, 0, 1)

    def compute_hit_fields(self, source: int, targets: Codes) -> dict[str, Array]:
        """Return the support and the lift of `source` with each of its neighbours `targets`."""
        table = self._table
        start, stop = table.indptr[source : source + 2]
        row_targets = table.target[start:stop]
        order = np.argsort(row_targets)
        pairs = start + order[np.searchsorted(row_targets, targets, sorter=order)]
        return {"support": table.support[pairs], "lift": table.lift[pairs]}


def _pair_events(log: EventLog, config: Config) -> tuple[ItemGroups, Pairing]:
    """Pair the items within each basket, else within each session, else within a window."""
    is_sequence_start = find_sequence_starts(log, config)[:-1]
    if config.ties == "basket":
        is_sequence_start = find_basket_starts(log, is_sequence_start)
    if (is_dislike := log.preference_rating < log.rating_statistics.dislike_threshold).any():
        sequence_indices = np.cumsum(is_sequence_start)[~is_dislike]
        is_sequence_start = np.diff(sequence_indices, prepend=0) != 0
        log = log.filter_events(~is_dislike)
    is_group_start = is_sequence_start
    if config.ties != "basket":
        is_group_start = is_sequence_start | _find_windowed_events(log, is_sequence_start)
    groups = build_item_groups(log, is_group_start, is_sequence_start)
    indices, weights = np.arange(len(groups.user)), groups.compute_size_weights()
    return groups, Pairing(
        np.maximum(indices - _WINDOW_RADIUS, groups.sequence_start),
        np.minimum(indices + _WINDOW_RADIUS + 1, groups.sequence_stop),
        weights,
        weights,
    )


def _find_windowed_events(log: EventLog, is_sequence_start: Mask) -> Mask:
    """Return the mask of events with no session, or in one too long to be a single group."""
    if not len(log.session):
        return np.ones(len(log), np.bool_)
    sequence_indices = np.cumsum(is_sequence_start)
    is_long = np.bincount(sequence_indices) > MAX_GROUP_SIZE
    return np.asarray(is_long[sequence_indices] | (log.session == NO_CODE))


def _find_pairs(
    table: LiftTable, is_kept: Mask, sources: I64, k: int, allowed: Mask
) -> tuple[I64, I64]:
    """Return the length of each source's list, and the lists as indices into `table`."""
    k = min(k, len(table.indptr) - 1)
    row_lengths, pairs = np.empty(len(sources), np.int64), np.empty(len(sources) * k, np.int64)
    pair_count = _scan_rows(
        table.indptr, table.target, is_kept, sources, k, allowed, row_lengths, pairs
    )
    return row_lengths, pairs[:pair_count]


@compile_kernel
def _scan_rows(
    indptr: Offsets,
    target: Codes,
    is_kept: Mask,
    sources: I64,
    k: int,
    allowed: Mask,
    row_lengths: I64,
    pairs: I64,
) -> int:
    pair_count = 0
    for query_index, source in enumerate(sources):
        row_start = pair_count
        for pair in range(indptr[source], indptr[source + 1]):
            if pair_count - row_start == k:
                break
            pairs[pair_count] = pair
            pair_count += is_kept[pair] and (len(allowed) == 0 or allowed[target[pair]])
        row_lengths[query_index] = pair_count - row_start
    return pair_count
