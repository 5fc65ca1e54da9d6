"""Score every set, or find the top k by bounding all scores and rescoring the candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, I64, Array, expand_ranges
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.topk import pack_key, select_smallest_keys, unpack_score
from pathkin.sets import tuning
from pathkin.sets.lanes import compute_lane_bounds, score_lanes
from pathkin.sets.queries import QuantizedQueries, SetQueries
from pathkin.sets.segment import LANES, SetSegment

SegmentBlockRange = tuple[SetSegment, int, int]  # A segment and a range of its blocks.


def score_slots(segment: SetSegment, slots: I64, queries: SetQueries) -> F32:
    """Return the exact `scores[query, slot]`."""
    scores = np.empty((len(queries.indptr) - 1, len(slots) + LANES), np.float32)
    _fill_slot_scores(segment, slots, queries, queries.allocate_workspace(), scores)
    return scores[:, : len(slots)]


@compile_kernel
def _fill_slot_scores(
    segment: SetSegment, slots: I64, queries: SetQueries, workspace: F32, scores: F32
) -> None:
    for offset in range(0, len(slots), LANES):
        lane_slots, output = slots[offset : offset + LANES], scores[0, offset:]
        score_lanes(
            segment, lane_slots, queries, 0, len(scores), workspace, output, scores.shape[1]
        )


class _TopKState(NamedTuple):
    """Each query's running top k."""

    entries: I64  # [query, k]: unsorted `pack_key` values.
    counts: I64
    score_thresholds: F32  # The minimum score to enter the top k.
    excluded_keys: I64  # The key that each query excludes, or -1.


class _SearchBuffers(NamedTuple):
    bounds: F32  # [block, query, lane]
    max_bounds: F32  # [block, query]
    candidate_blocks: I64  # Blocks that may contain a top-k set.
    slots: I64
    entries: I64
    scores: F32


class TopKSearcher:
    """Finds the top k for successive query groups, reusing its buffers. Not thread-safe."""

    def __init__(self, k: int, min_score: float, level_count: int = 1) -> None:
        self._k = k
        self._level_count = level_count
        threshold = np.float32(min(max(min_score, 0), 2))
        self._score_threshold = (
            threshold if float(threshold) >= min_score else np.nextafter(threshold, np.float32(3))
        )
        # Reused: page faults cost more than filling the buffer.
        self._bounds = np.empty(0, np.float32)

    def find_top_k(
        self, block_ranges: Sequence[SegmentBlockRange], queries: SetQueries, excluded_keys: I64
    ) -> tuple[I64, I64]:
        """Return each query's hit count, and the concatenated entries, unsorted within a query."""
        query_count, k = len(excluded_keys), self._k
        thresholds = np.full(query_count, self._score_threshold)
        state = _TopKState(
            np.empty((query_count, k), np.int64),
            np.zeros(query_count, np.int64),
            thresholds,
            excluded_keys,
        )
        if k and block_ranges:
            max_blocks = max(stop - start for _, start, stop in block_ranges)
            chunk_blocks = max(
                1, min(max_blocks, tuning.MAX_BUFFERED_BOUNDS // (query_count * LANES))
            )
            buffers = self._allocate_buffers(chunk_blocks, query_count)
            workspace = queries.allocate_workspace()
            quantized = QuantizedQueries.from_queries(
                queries, block_ranges[0][0].dimensions, self._level_count
            )
            for segment, start, stop in block_ranges:
                for first_block in range(start, stop, chunk_blocks):
                    stop_block = min(first_block + chunk_blocks, stop)
                    _update_top_k(
                        segment,
                        first_block,
                        stop_block,
                        queries,
                        quantized,
                        workspace,
                        buffers,
                        state,
                    )
        if query_count == 1:
            return state.counts, state.entries[0, : state.counts[0]]
        entry_indices = expand_ranges(np.arange(query_count) * k, state.counts)
        return state.counts, state.entries.reshape(-1)[entry_indices]

    def _allocate_buffers(self, block_count: int, query_count: int) -> _SearchBuffers:
        if len(self._bounds) < block_count * query_count * LANES:
            self._bounds = np.empty(block_count * query_count * LANES, np.float32)
        return _SearchBuffers(
            self._bounds[: block_count * query_count * LANES].reshape(
                block_count, query_count, LANES
            ),
            np.empty((block_count, query_count), np.float32),
            np.empty(block_count, np.int64),
            np.empty(block_count * LANES, np.int64),
            np.empty(block_count * LANES + self._k, np.int64),
            np.empty(LANES, np.float32),
        )


def unpack_entries(entries: I64) -> tuple[Array, F32]:
    """Return the keys and scores. For scores of at least 0, `pack_key` only inverts the bits."""
    return entries.astype(np.uint32), (~entries >> 32).astype(np.int32).view(np.float32)


@compile_kernel
def _update_top_k(
    segment: SetSegment,
    first_block: int,
    stop_block: int,
    queries: SetQueries,
    quantized: QuantizedQueries,
    workspace: F32,
    buffers: _SearchBuffers,
    state: _TopKState,
) -> None:
    bounds, max_bounds, candidate_blocks, slots, entries, scores = buffers
    for block in range(stop_block - first_block):
        compute_lane_bounds(
            segment,
            first_block + block,
            queries,
            quantized,
            workspace,
            bounds[block],
            max_bounds[block],
        )
    k = state.entries.shape[1]
    for query in range(len(state.score_thresholds)):
        threshold, top_entries = state.score_thresholds[query], state.entries[query]
        candidate_count, lower_limit = _select_candidate_blocks(
            buffers, stop_block - first_block, query, threshold, k
        )
        # The first iteration rescores the highest bounds, which raises the threshold close to its
        # final value. The second rescores every other bound that still reaches the threshold.
        upper_limit = np.float32(2)
        while candidate_count > 0 and lower_limit < upper_limit:
            slot_count = 0
            for block in candidate_blocks[:candidate_count]:
                if max_bounds[block, query] >= lower_limit:
                    for lane in range(LANES):
                        slots[slot_count] = (first_block + block) * LANES + lane
                        bound = bounds[block, query, lane]
                        slot_count += (bound >= lower_limit) & (bound < upper_limit)
            entry_count = state.counts[query]
            for index in range(entry_count):
                entries[index] = top_entries[index]
            for offset in range(0, slot_count, LANES):
                lane_slots = slots[:slot_count][offset : offset + LANES]
                score_lanes(segment, lane_slots, queries, query, query + 1, workspace, scores, 0)
                for lane in range(len(lane_slots)):
                    key = segment.keys[lane_slots[lane]]
                    entries[entry_count] = pack_key(scores[lane], key)
                    entry_count += (scores[lane] >= threshold) & (key != state.excluded_keys[query])
            state.counts[query] = entry_count = select_smallest_keys(entries, entry_count, k)
            for index in range(entry_count):
                top_entries[index] = entries[index]
            if entry_count == k:
                state.score_thresholds[query] = threshold = unpack_score(entries[k - 1])
            lower_limit, upper_limit = threshold, lower_limit


@compile_inline
def _select_candidate_blocks(
    buffers: _SearchBuffers, block_count: int, query: int, threshold: np.float32, k: int
) -> tuple[int, np.float32]:
    """List the blocks that reach `threshold`. Return their count and the first rescoring limit.

    The limit is a bound that more than `k` sets reach, or `threshold` if there are few blocks.
    """
    candidate_count = 0
    for block in range(block_count):
        buffers.candidate_blocks[candidate_count] = block
        candidate_count += buffers.max_bounds[block, query] >= threshold
    if candidate_count <= k + 2:
        return candidate_count, threshold
    for index in range(candidate_count):
        buffers.entries[index] = pack_key(
            buffers.max_bounds[buffers.candidate_blocks[index], query], index
        )
    last_index = select_smallest_keys(buffers.entries, candidate_count, k + 2) - 1
    return candidate_count, unpack_score(buffers.entries[last_index])
