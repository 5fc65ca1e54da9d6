"""Approximate nearest neighbours with bounded work per item. Every similarity is exact."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, I64, Array, Codes, build_indptr, f32, i64, u64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.compute.svd import limit_blas_threads
from pathkin.retrieval.content.sparse_rows import SparseRows

NEIGHBOUR_COUNT = 50
MIN_SIMILARITY = 1e-6  # Smaller values are rounding noise.
_MAX_POSTINGS = 4000  # The number of postings that one item reads.
_CANDIDATE_COUNT = 2 * NEIGHBOUR_COUNT
_TREE_COUNT, _LEAF_SIZE = 6, 2048
_STAGE = "Finding content neighbours"


class InvertedIndex(NamedTuple):
    rows: SparseRows
    postings: SparseRows  # The transpose of `rows`.
    target_lengths: I64  # Per term: the length of the prefix of its postings that are targets.


def count_target_postings(postings: SparseRows, target_count: int) -> I64:
    """Return `InvertedIndex.target_lengths` for the codes below `target_count`."""
    offsets, is_used = postings.indptr[:-1], np.diff(postings.indptr) > 0
    lengths = np.zeros(len(offsets), np.int64)
    lengths[is_used] = np.add.reduceat(postings.column < target_count, offsets[is_used], dtype="u4")
    return lengths


def find_sparse_neighbours(
    index: InvertedIndex, queries: SparseRows, sources: I64, pool: Pool
) -> SparseRows:
    """Return the neighbours of each row of `queries`, whose item codes are `sources`."""
    job = partial(_find_sparse_block, index, queries, sources)
    blocks = pool.split_rows(len(sources), min_rows=1024)
    return _remove_padding(*pool.concatenate_results(pool.map_blocks(job, blocks, _STAGE)))


def _find_sparse_block(
    index: InvertedIndex, queries: SparseRows, sources: I64, start: int, stop: int
) -> tuple[Codes, F32]:
    shape = stop - start, NEIGHBOUR_COUNT
    output = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
    scratch = (
        np.zeros(len(index.target_lengths), np.float32),
        np.zeros(len(index.rows.indptr) - 1, np.float32),
        np.empty(_MAX_POSTINGS + 1 + topk.SORT_SCRATCH_SLOTS, np.int64),
    )
    queries = queries._replace(indptr=queries.indptr[start : stop + 1])
    _search_postings(index, queries, sources[start:stop], scratch, output)
    return output


@compile_kernel
def _search_postings(
    inverted_index: InvertedIndex,
    queries: SparseRows,
    sources: I64,
    scratch: tuple[F32, F32, I64],
    output: tuple[Codes, F32],
) -> None:
    """Select candidates from a prefix of each posting list, then score them exactly."""
    query, sums, keys = scratch
    rows, postings, posting_lengths = inverted_index
    for index, source in enumerate(sources):
        start, stop = queries.indptr[index], queries.indptr[index + 1]
        # Bisect for the longest prefix that keeps the total within `_MAX_POSTINGS`.
        prefix_length, step = 0, 2048
        while step:
            total = 0
            for term in queries.column[start:stop]:
                total += min(posting_lengths[term], prefix_length + step)
            prefix_length += step * (total <= _MAX_POSTINGS)
            step //= 2
        key_count = i64(0)
        for entry in range(start, stop):
            term = queries.column[entry]
            query[term] = weight = queries.value[entry]
            first = postings.indptr[term]
            for posting in range(first, first + min(posting_lengths[term], prefix_length)):
                keys[u64(key_count)] = item = postings.column[u64(posting)]
                key_count += sums[item] == 0
                sums[item] += weight * postings.value[u64(posting)]
        for key_index in range(key_count):
            candidate = u64(keys[key_index])
            keys[key_index] = topk.pack_key(sums[candidate], candidate)
            sums[candidate] = 0
        candidate_count = topk.select_smallest_keys(keys, key_count, i64(_CANDIDATE_COUNT))
        key_count = 0
        for key in keys[:candidate_count]:
            target, similarity = topk.unpack_code(key), f32(0)
            for offset in range(rows.indptr[target], rows.indptr[target + 1]):
                similarity += query[rows.column[u64(offset)]] * rows.value[u64(offset)]
            keys[key_count] = topk.pack_key(similarity, target)
            key_count += target != source
        for rank in range(topk.sort_smallest_keys(keys, key_count, i64(NEIGHBOUR_COUNT))):
            output[0][index, rank] = topk.unpack_code(keys[rank])
            output[1][index, rank] = topk.unpack_score(keys[rank])
        for term in queries.column[start:stop]:
            query[term] = 0


def find_dense_neighbours(vectors: F32, queries: F32, sources: I64, pool: Pool) -> SparseRows:
    """Return the neighbours among `vectors` of each row of `queries`, whose codes are `sources`.

    If both are large, a query is compared only with its leaves in a random projection forest.
    """
    shape = len(sources), NEIGHBOUR_COUNT
    targets, similarities = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
    candidates = np.flatnonzero(vectors.any(axis=1))
    rows = np.flatnonzero(queries.any(axis=1))
    is_exact = min(len(candidates), len(rows)) <= _TREE_COUNT * _LEAF_SIZE
    with limit_blas_threads():
        for seed in range(1 if is_exact else _TREE_COUNT):
            rng = np.random.default_rng(seed)
            leaves = (
                [(rows, candidates)]
                if is_exact
                else _iter_leaves(vectors, queries, rows, candidates, rng)
            )
            # The block size bounds the memory, and does not depend on the thread count.
            tasks = [
                (leaf_rows[start : start + block_size], leaf_candidates)
                for leaf_rows, leaf_candidates in leaves
                for block_size in [max(1, (1 << 22) // max(len(leaf_candidates), 1))]
                for start in range(0, len(leaf_rows), block_size)
            ]
            job = partial(_search_leaf, vectors, queries, sources, tasks, (targets, similarities))
            blocks = [(index, index + 1) for index in range(len(tasks))]
            for task, result in zip(tasks, pool.map_blocks(job, blocks, _STAGE), strict=True):
                targets[task[0]], similarities[task[0]] = result
    return _remove_padding(targets, similarities)


def _iter_leaves(
    vectors: F32, queries: F32, rows: I64, candidates: I64, rng: np.random.Generator
) -> Iterator[tuple[I64, I64]]:
    """Halve `candidates` recursively along a direction of high variance, and `rows` with them."""
    if len(candidates) <= _LEAF_SIZE:
        yield rows, np.sort(candidates)
        return
    sample = vectors[rng.choice(candidates, 64)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ sample[0])
    projections = vectors[candidates] @ direction
    order, middle = np.argsort(projections, kind="stable"), len(candidates) // 2
    is_lower = queries[rows] @ direction < projections[order[middle]]
    yield from _iter_leaves(vectors, queries, rows[is_lower], candidates[order[:middle]], rng)
    yield from _iter_leaves(vectors, queries, rows[~is_lower], candidates[order[middle:]], rng)


def _search_leaf(
    vectors: F32,
    queries: F32,
    sources: I64,
    tasks: list[tuple[I64, I64]],
    previous: tuple[Codes, F32],
    start: int,
    stop: int,
) -> tuple[Codes, F32]:
    rows, candidates = tasks[start]
    output = previous[0][rows], previous[1][rows]
    scores = queries[rows] @ vectors[candidates].T
    keys = np.empty(len(candidates) + NEIGHBOUR_COUNT + topk.SORT_SCRATCH_SLOTS, np.int64)
    _merge_scores(scores, sources[rows], candidates, np.zeros(len(vectors), np.bool_), keys, output)
    return output


@compile_kernel
def _merge_scores(
    scores: F32,
    sources: I64,
    candidates: I64,
    is_listed: Array,
    keys: I64,
    output: tuple[Codes, F32],
) -> None:
    """Merge each row of `scores` into the same row of `output`, without duplicates."""
    targets, similarities = output
    for row, source in enumerate(sources):
        key_count = i64(0)
        while key_count < NEIGHBOUR_COUNT and similarities[row, key_count] > 0:
            keys[key_count] = topk.pack_key(similarities[row, key_count], targets[row, key_count])
            is_listed[targets[row, key_count]] = True
            key_count += 1
        listed_count = key_count
        for column, item in enumerate(candidates):
            if scores[row, column] > similarities[row, -1] and item != source:
                keys[key_count] = topk.pack_key(scores[row, column], item)
                key_count += not is_listed[item]
        for key in keys[:listed_count]:
            is_listed[topk.unpack_code(key)] = False
        for rank in range(topk.sort_smallest_keys(keys, key_count, i64(NEIGHBOUR_COUNT))):
            targets[row, rank] = topk.unpack_code(keys[rank])
            similarities[row, rank] = topk.unpack_score(keys[rank])


def _remove_padding(targets: Codes, similarities: F32) -> SparseRows:
    is_neighbour = similarities > MIN_SIMILARITY
    indptr = build_indptr(is_neighbour.sum(axis=1))
    return SparseRows(indptr, targets[is_neighbour], similarities[is_neighbour].clip(max=1))
