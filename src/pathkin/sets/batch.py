"""Batch search with many queries per pass over memory, as jobs for a pool or a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pathkin.compute.arrays import F32, I64, Array, Codes, Mask, build_indptr
from pathkin.compute.pool import Block, Pool
from pathkin.sets import tuning
from pathkin.sets.input_validation import DEFAULT_THRESHOLD
from pathkin.sets.packed import PackedSets
from pathkin.sets.queries import SetQueries
from pathkin.sets.scan import TopKSearcher, score_slots, unpack_entries
from pathkin.sets.segment import LANES

# Each hit's query index, key and score, sorted by query and then by descending score.
BatchHits = tuple[I64, Codes, F32]
ScoredPairs = tuple[Codes, Codes, F32]
_MAX_GROUP_HITS = 1 << 22  # Limits a query group's hit buffer when k is large.


@dataclass(frozen=True, slots=True)
class _SetQueryBatch:
    """The sets of `source` under `keys`, as queries against `target`."""

    source: PackedSets
    keys: Array
    target: PackedSets
    threshold: float

    def split_into_blocks(self, pool: Pool) -> list[Block]:
        work_per_row = max(self.target.element_count, 1)
        min_rows = max(tuning.GROUP_ROWS, tuning.MIN_THREAD_WORK // work_per_row)
        max_rows = max(min_rows, min(tuning.MAX_JOB_WORK // work_per_row, 1 << 14))
        return pool.split_work(
            build_indptr(self.source.get_set_sizes(self.keys)), min_work=min_rows, max_work=max_rows
        )

    def iter_query_groups(
        self, start: int, stop: int, max_queries: int
    ) -> Iterator[tuple[I64, SetQueries]]:
        """Yield indices and queries in groups of up to `max_queries`; skip keys without a set."""
        set_sizes = self.source.get_set_sizes(self.keys[start:stop])
        query_indices = start + np.flatnonzero(set_sizes)
        indptr = build_indptr(set_sizes[set_sizes > 0])
        unit_vectors, weights = self.source.read_sets(self.keys[query_indices])
        group_start = 0
        while group_start < len(query_indices):
            stop_by_rows = (
                int(np.searchsorted(indptr, indptr[group_start] + tuning.GROUP_ROWS, "right")) - 1
            )
            group_stop = max(group_start + 1, min(stop_by_rows, group_start + max_queries))
            rows = slice(indptr[group_start], indptr[group_stop])
            group_indptr = indptr[group_start : group_stop + 1]
            queries = SetQueries.from_unit_vectors(
                unit_vectors[rows], weights[rows], group_indptr - group_indptr[0], self.threshold
            )
            yield query_indices[group_start:group_stop], queries
            group_start = group_stop


def search_batch(
    sets: PackedSets,
    keys: Array,
    k: int,
    *,
    source: PackedSets | None = None,
    allowed: Mask | None = None,
    min_score: float = 0.0,
    threshold: float = DEFAULT_THRESHOLD,
    pool: Pool,
) -> Iterator[BatchHits]:
    """Yield the top `k` of `sets` for each of `keys`, excluding the key itself, block by block.

    If `source` is given, `keys` refer to its sets and no key is excluded.
    """
    queries = sets if source is None else source
    batch = _SetQueryBatch(
        queries, np.asarray(keys, np.int64), sets.filter_keys(allowed), threshold
    )
    job = partial(_search_block, batch, min(k, len(sets)), min_score, source is None, False)
    return pool.map_blocks(job, batch.split_into_blocks(pool), "Finding similar sets")


def iter_similar_pairs(
    sets: PackedSets, min_score: float, *, threshold: float = DEFAULT_THRESHOLD, pool: Pool
) -> Iterator[ScoredPairs]:
    """Yield each pair of keys that scores at least `min_score` once, lower key first."""
    batch = _SetQueryBatch(sets, sets.keys.astype(np.int64), sets, threshold)
    job = partial(_search_block, batch, len(sets), min_score, True, True)
    blocks = batch.split_into_blocks(pool)
    for query_indices, hit_keys, scores in pool.map_blocks(job, blocks, "Finding pairs"):
        query_keys = sets.keys[query_indices]
        is_forward_pair = sets.slot_by_key[hit_keys] > sets.slot_by_key[query_keys]
        yield (
            np.minimum(query_keys, hit_keys)[is_forward_pair],
            np.maximum(query_keys, hit_keys)[is_forward_pair],
            scores[is_forward_pair],
        )


def compute_score_matrix(
    sets: PackedSets, keys: I64, columns: I64, threshold: float, pool: Pool
) -> F32:
    """Return the score of each of `keys` with each of `columns`."""
    target = sets.copy_subset(columns, np.arange(len(columns)), pool=pool)
    batch = _SetQueryBatch(sets, keys, target, threshold)
    scores = np.empty((len(keys), len(target)), np.float32)
    blocks = batch.split_into_blocks(pool)
    results = pool.map_blocks(partial(_score_block, batch), blocks, "Scoring pairs")
    for (start, stop), block_scores in zip(blocks, results, strict=True):
        scores[start:stop] = block_scores
    return scores


def _search_block(
    batch: _SetQueryBatch,
    k: int,
    min_score: float,
    exclude_self: bool,
    skip_earlier_blocks: bool,
    start: int,
    stop: int,
) -> BatchHits:
    """Search for queries `start:stop`. `skip_earlier_blocks` starts at the query's own block."""
    searcher, empty = TopKSearcher(k, min_score), np.empty(0, np.int64)
    query_chunks, entry_chunks = [empty], [empty]
    for query_indices, queries in batch.iter_query_groups(
        start, stop, _MAX_GROUP_HITS // max(k, 1)
    ):
        keys = batch.keys[query_indices]
        first_block = batch.target.slot_by_key[keys[0]] // LANES if skip_earlier_blocks else 0
        block_ranges = batch.target.get_block_ranges(first_block)
        excluded_keys = keys if exclude_self else keys * 0 - 1
        hit_counts, entries = searcher.find_top_k(block_ranges, queries, excluded_keys)
        hit_queries = np.repeat(query_indices, hit_counts)
        query_chunks.append(hit_queries)
        entry_chunks.append(entries[np.lexsort((entries, hit_queries))])
    return np.concatenate(query_chunks), *unpack_entries(np.concatenate(entry_chunks))


def _score_block(batch: _SetQueryBatch, start: int, stop: int) -> F32:
    scores = np.empty((stop - start, len(batch.target)), np.float32)
    for query_indices, queries in batch.iter_query_groups(start, stop, tuning.GROUP_ROWS):
        slot_scores = score_slots(batch.target.segments[0], np.arange(scores.shape[1]), queries)
        scores[query_indices - start] = slot_scores[:, batch.target.slot_by_key]
    return scores
