"""Score 16 sets at once, one per SIMD lane: exactly, or as an upper bound from the 8-bit codes.

Proof of the bound. Let x and q be unit vectors, and X and Q their quantized forms, with error norms
ex and eq. Since `q.x = Q.X + (q - Q).X + q.(x - X)`, Cauchy-Schwarz gives
`q.x <= Q.X + eq * (1 + ex) + ex`. Exact cosines and their bounds pass through the same
`ScoreAccumulator`. Each of its steps, including the count of cosines above the threshold, is
non-decreasing in its inputs, and so is rounding. So the score of the bounds is at least the
computed exact score.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from pathkin.compute.simd import define_intrinsic
from pathkin.sets import tuning
from pathkin.sets.products import (
    ROWS_PER_PASS,
    PrefetchPlan,
    emit_byte_products,
    emit_float_products,
)
from pathkin.sets.queries import QUAD_SIZE
from pathkin.sets.segment import LANES
lazy from pathkin.compute.emitter import IREmitter, IRPointer, IRValue


class ScoreAccumulator:
    """Accumulates the score tile by tile. Lanes are independent, and no cosine matrix is stored."""

    def __init__(self, emitter: IREmitter, queries: Any, workspace: IRPointer) -> None:
        self._emitter = emitter
        self._queries = queries
        self._zero, self._one = (emitter.make_constant(value, "f32", LANES) for value in (0, 1))
        self._threshold = queries.threshold[0]
        row_count = queries.weights.shape[0]
        self.products = workspace
        # Per query row: the maximum weighted cosine and the maximum cosine.
        self._row_maxima = workspace.offset_pointer((row_count * 2 + QUAD_SIZE) * LANES)
        # Per query, over the stored vectors: their total, matched count and count.
        self._query_sums = workspace.offset_pointer((row_count * 4 + QUAD_SIZE) * LANES)

    def add_tile(
        self, query: IRValue, weights: IRValue, get_cosines: Callable[[IRValue], IRValue]
    ) -> None:
        """Accumulate one tile; `get_cosines(row)` returns its cosines with a query vector."""
        emitter = self._emitter
        indptr = self._queries.indptr
        is_present = weights > 0
        max_weighted_cosine = emitter.make_variable(self._zero)
        max_cosine = emitter.make_variable(self._zero)
        with emitter.build_loop(indptr[query], indptr[query + 1]) as row:
            cosine = get_cosines(row).select_where(is_present, 0)
            weighted_cosine = cosine * weights.compute_min(self._queries.weights[row])
            state = self._row_maxima.offset_pointer(row * (2 * LANES))
            state[0] = _compute_nonnegative_max(state.load_vector(0, LANES), weighted_cosine)
            state[LANES] = _compute_nonnegative_max(state.load_vector(LANES, LANES), cosine)
            max_weighted_cosine.value = max_weighted_cosine.value.compute_max(weighted_cosine)
            max_cosine.value = max_cosine.value.compute_max(cosine)
        sums = self._query_sums.offset_pointer(query * (3 * LANES))
        terms = (
            max_weighted_cosine.value,
            self._count_matches(max_cosine.value),
            self._to_indicator(is_present),
        )
        for index, term in enumerate(terms):
            sums[index * LANES] = sums.load_vector(index * LANES, LANES) + term

    def finalize_scores(self, query: IRValue) -> IRValue:
        """Return the scores of the accumulated tiles, and reset the state of `query`."""
        emitter = self._emitter
        first_row, stop_row = self._queries.indptr[query], self._queries.indptr[query + 1]
        total, matched_count = emitter.make_variable(self._zero), emitter.make_variable(self._one)
        with emitter.build_loop(first_row, stop_row) as row:
            max_weighted_cosine, max_cosine = self._read_and_reset_state(
                self._row_maxima.offset_pointer(row * (2 * LANES)), 2
            )
            total.value += max_weighted_cosine
            matched_count.value += self._count_matches(max_cosine)
        stored_total, stored_matched_count, stored_count = self._read_and_reset_state(
            self._query_sums.offset_pointer(query * (3 * LANES)), 3
        )
        decay: IRValue = matched_count.value / (stop_row - first_row + 1).to_type("f32")
        max_total = total.value.compute_max(stored_total).compute_min(1)
        return max_total * decay.compute_max((stored_matched_count + 1) / (stored_count + 1))

    def _read_and_reset_state(self, state: IRPointer, count: int) -> list[IRValue]:
        values = [state.load_vector(index * LANES, LANES) for index in range(count)]
        for index in range(count):
            state[index * LANES] = self._zero
        return values

    def _count_matches(self, cosines: IRValue) -> IRValue:
        return self._to_indicator(cosines > self._threshold)

    def _to_indicator(self, condition: IRValue) -> IRValue:
        return self._one.select_where(condition, 0)


def _compute_nonnegative_max(current: IRValue, candidate: IRValue) -> IRValue:
    """Return the maximum by comparing bits as integers, which is valid for `current >= 0`.

    LLVM would turn a float maximum that is stored to memory into a masked store, which is slow.
    """
    return current.bitcast_vector("i32", LANES).call_intrinsic(
        f"llvm.smax.v{LANES}i32", candidate.bitcast_vector("i32", LANES)
    )


@define_intrinsic()
def score_lanes(
    emitter: IREmitter,
    segment: Any,
    slots: IRPointer,
    queries: Any,
    first_query: IRValue,
    stop_query: IRValue,
    workspace: IRPointer,
    scores: IRPointer,
    stride: IRValue,
) -> None:
    """Score 1 to 16 `slots`, from any blocks, against queries `first_query:stop_query`.

    Each query writes 16 scores, `stride` elements after those of the previous query.
    """
    accumulator = ScoreAccumulator(emitter, queries, workspace)
    slot_count = slots.shape[0]
    dimensions = segment.dimensions
    first_tiles, source_lanes, set_sizes, row_offsets = (
        emitter.allocate_stack_array("i64", LANES) for _ in range(4)
    )
    weights = emitter.allocate_stack_array("f32", LANES)
    max_set_size = emitter.make_variable(emitter.make_constant(0))
    with emitter.build_loop(0, LANES) as lane:
        slot = slots[lane.compute_min(slot_count - 1)]
        first_tiles[lane] = segment.block_tiles[slot // LANES]
        source_lanes[lane] = slot & (LANES - 1)
        set_sizes[lane] = set_size = segment.sizes[slot].to_type("i64")
        max_set_size.value = max_set_size.value.compute_max(set_size)
    # Contiguous slots are prefetched sequentially at a fixed distance, others one tile ahead.
    is_contiguous = (slots[slot_count - 1] - slots[0]).is_equal(slot_count - 1)
    prefetch_distance = (dimensions * ROWS_PER_PASS).compute_max(tuning.PREFETCH_BYTES // 4)
    prefetch_stride = emitter.make_constant(ROWS_PER_PASS * LANES).select_where(
        is_contiguous, LANES
    )
    first_quad = queries.indptr[first_query] // QUAD_SIZE
    quad_length = queries.quads.shape[1]
    first_row = first_quad * QUAD_SIZE
    stop_quad = (queries.indptr[stop_query] + (QUAD_SIZE - 1)) // QUAD_SIZE
    query_quads = SimpleNamespace(
        values=queries.quads.offset_pointer(first_quad * quad_length),
        count=stop_quad - first_quad,
        size=quad_length,
    )
    with emitter.build_loop(0, max_set_size.value) as vector_index:
        with emitter.build_loop(0, LANES) as lane:
            tile = first_tiles[lane] + vector_index.compute_min(set_sizes[lane] - 1)
            row_offsets[lane] = (segment.tile_rows[tile] + source_lanes[lane]) * dimensions
            weights[lane] = segment.weights[tile * LANES + source_lanes[lane]].select_where(
                vector_index < set_sizes[lane], 0
            )
        with emitter.build_loop(0, slot_count, ROWS_PER_PASS) as lane:
            stored_rows = [
                segment.vectors.offset_pointer(row_offsets[lane + row])
                for row in range(ROWS_PER_PASS)
            ]
            prefetch_offsets = [
                (row_offsets[lane] + prefetch_distance + row * LANES).select_where(
                    is_contiguous, row_offsets[lane + row] + dimensions * LANES
                )
                for row in range(ROWS_PER_PASS)
            ]
            prefetch_plan = PrefetchPlan(
                [segment.vectors.offset_pointer(offset) for offset in prefetch_offsets],
                prefetch_stride,
            )
            emit_float_products(
                emitter,
                stored_rows,
                prefetch_plan,
                query_quads,
                accumulator.products.offset_pointer(first_row * LANES + lane),
            )
        with emitter.build_loop(first_query, stop_query) as query:
            accumulator.add_tile(
                query,
                weights.load_vector(0, LANES),
                lambda row: workspace.load_vector(row * LANES, LANES),
            )
    with emitter.build_loop(first_query, stop_query) as query:
        scores[(query - first_query) * stride] = accumulator.finalize_scores(query)


@define_intrinsic()
def compute_lane_bounds(
    emitter: IREmitter,
    segment: Any,
    block: IRValue,
    queries: Any,
    quantized: Any,
    workspace: IRPointer,
    bounds: IRPointer,
    max_bounds: IRPointer,
) -> None:
    """Write a block's upper `bounds[query, lane]` (-1 if empty) and `max_bounds[query]`."""
    accumulator = ScoreAccumulator(emitter, queries, workspace)
    row_count = queries.weights.shape[0]
    query_count = bounds.shape[0]
    word_count = segment.codes.shape[1] * LANES
    is_empty = segment.keys.load_vector(block * LANES, LANES).is_equal(-1)
    first_tile, stop_tile = segment.block_tiles[block], segment.block_tiles[block + 1]
    stop_tile = first_tile.select_where(
        is_empty.reduce_lanes(lambda left, right: left & right), stop_tile
    )
    with emitter.build_loop(first_tile, stop_tile) as tile:
        codes = segment.codes.offset_pointer(tile * word_count)
        emit_byte_products(
            emitter,
            codes,
            word_count,
            quantized.codes,
            row_count * quantized.level_count,
            accumulator.products,
        )
        tile_arrays = segment.weights, segment.scales, segment.errors
        weights, scales, errors = (array.load_vector(tile * LANES, LANES) for array in tile_arrays)
        for array in tile_arrays:
            array.prefetch_element((tile + 8) * LANES)

        def load_product(row: IRValue) -> IRValue:
            bias: IRValue = quantized.biases[row]
            scale: IRValue = quantized.scales[row]
            products = workspace.load_vector(row * LANES, LANES).bitcast_vector("i32", LANES)
            return (products + bias).to_type("f32") * scale

        for level_count in emitter.iter_switch_cases(quantized.level_count, (1, 2)):
            with emitter.build_loop(0, query_count) as query:
                error = errors + (errors + 1) * quantized.errors[query]

                def bound_cosine(
                    row: IRValue, level_count: int = level_count, error: IRValue = error
                ) -> IRValue:
                    approximate_dot = (
                        load_product(row)
                        if level_count == 1
                        else load_product(row) + load_product(row + row_count)
                    )
                    return error.add_product(approximate_dot, scales)

                accumulator.add_tile(query, weights, bound_cosine)
    with emitter.build_loop(0, query_count) as query:
        lane_bounds = emitter.make_constant(-1, "f32").select_where(
            is_empty, accumulator.finalize_scores(query)
        )
        bounds[query * LANES] = lane_bounds
        max_bounds[query] = lane_bounds.reduce_lanes(lambda left, right: left.compute_max(right))
