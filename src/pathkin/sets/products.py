"""The inner loops: dot products of query vectors with one tile, as `products[query row][lane]`."""

from collections.abc import Sequence
from typing import Any

from pathkin.sets import tuning
from pathkin.sets.queries import QUAD_SIZE
from pathkin.sets.segment import LANES
lazy from pathkin.compute.emitter import IREmitter, IRPointer, IRValue

ROWS_PER_PASS = 4  # Stored float32 vectors that are multiplied at once.
_CURSOR_FRACTION_BITS = 8  # Fractional bits of the fixed-point prefetch cursor.


class PrefetchPlan:
    """While four rows are read, prefetch from each of `pointers`, `stride` elements per step."""

    # Not a NamedTuple: its field annotations would import the emitter, and with it Numba.
    def __init__(self, pointers: Sequence[IRPointer], stride: IRValue) -> None:
        self.pointers = pointers
        self.stride = stride


def emit_float_products(
    emitter: IREmitter,
    rows: Sequence[IRPointer],
    prefetch_plan: PrefetchPlan,
    quads: Any,
    products: IRPointer,
) -> None:
    """Multiply four `rows` by `quads.count` quads of query vectors, of `quads.size` elements each.

    A register holds four dimensions of a quad's four vectors, so few sums cross lanes. Every dot
    product adds its terms in the same order, so it is bit-identical in any lane of any pass.
    """
    max_quads = tuning.FLOAT_QUERY_QUADS[emitter.lane_count]
    pass_count = (quads.count + (max_quads - 1)) // max_quads
    quads_per_pass = (quads.count + pass_count - 1) // pass_count
    # Later passes read the rows from the cache. Spreading the prefetches over all passes keeps the
    # memory bus busy.
    prefetch_cursor = emitter.make_variable(emitter.make_constant(0))
    cursor_step = (prefetch_plan.stride << _CURSOR_FRACTION_BITS) // pass_count
    with emitter.build_loop(0, quads.count, quads_per_pass) as first_quad:
        for quad_count in emitter.iter_switch_cases(
            (quads.count - first_quad).compute_min(quads_per_pass), range(1, max_quads + 1)
        ):
            quad_pointers = [
                quads.values.offset_pointer((first_quad + quad) * quads.size)
                for quad in range(quad_count)
            ]
            zero = emitter.make_constant(0, "f32", LANES)
            sums = [[emitter.make_variable(zero) for _ in rows] for _ in quad_pointers]
            with emitter.build_loop(0, quads.size >> 2, LANES) as line_offset:
                for pointer in prefetch_plan.pointers:
                    pointer.prefetch_element(
                        prefetch_cursor.value >> _CURSOR_FRACTION_BITS, tuning.FLOAT_PREFETCH_LEVEL
                    )
                prefetch_cursor.value += cursor_step
                for offset in range(0, LANES, 4):
                    factors = [
                        pointer.offset_pointer(line_offset << 2).load_vector(4 * offset, LANES)
                        for pointer in quad_pointers
                    ]
                    for row_index, row in enumerate(rows):
                        stored = (
                            row.offset_pointer(line_offset)
                            .load_vector(offset, 4)
                            .shuffle_lanes([0, 1, 2, 3] * QUAD_SIZE)
                        )
                        for factor, totals in zip(factors, sums, strict=True):
                            totals[row_index].value = totals[row_index].value.add_product(
                                stored, factor
                            )
            for quad, totals in enumerate(sums):
                quad_products = _sum_lane_groups([total.value for total in totals])
                output = products.offset_pointer((first_quad + quad) * (QUAD_SIZE * LANES))
                for query_row in range(QUAD_SIZE):
                    lane_indices = range(query_row * ROWS_PER_PASS, (query_row + 1) * ROWS_PER_PASS)
                    output[query_row * LANES] = quad_products.shuffle_lanes(lane_indices)


def _sum_lane_groups(vectors: Sequence[IRValue]) -> IRValue:
    """Return a vector whose lane `4 * group + i` is the sum of that group in `vectors[i]`."""

    def add_shuffled(left: IRValue, right: IRValue, lane_offsets: Sequence[int]) -> IRValue:
        lane_indices = [group + offset for group in range(0, LANES, 4) for offset in lane_offsets]
        return left.shuffle_lanes(lane_indices, right) + left.shuffle_lanes(
            [lane + 2 for lane in lane_indices], right
        )

    low, high = (
        add_shuffled(left, right, (0, LANES, 1, LANES + 1))
        for left, right in (vectors[:2], vectors[2:])
    )
    return add_shuffled(low, high, (0, 1, LANES, LANES + 1))


def emit_byte_products(
    emitter: IREmitter,
    tile: IRPointer,
    word_count: IRValue,
    queries: IRPointer,
    row_count: IRValue,
    products: IRPointer,
) -> None:
    """Multiply a tile of `word_count` int32 words, as `code + 128`, by `row_count` query rows."""
    register_lanes = emitter.lane_count
    max_rows = tuning.BYTE_QUERY_ROWS[emitter.lane_count]
    lane_offsets = range(0, LANES, register_lanes)
    prefetch_cursor = emitter.make_variable(
        (word_count + tuning.PREFETCH_BYTES // 4) << _CURSOR_FRACTION_BITS
    )
    cursor_step = emitter.make_constant(LANES << _CURSOR_FRACTION_BITS) // (
        (row_count + (max_rows - 1)) // max_rows
    )
    with emitter.build_loop(0, row_count, max_rows) as first_row:
        query = queries.offset_pointer(first_row // LANES * word_count + (first_row & (LANES - 1)))
        for pass_rows in emitter.iter_switch_cases(
            (row_count - first_row).compute_min(max_rows), range(1, max_rows + 1)
        ):
            zero = emitter.make_constant(0, "i32", register_lanes)
            sums = [[emitter.make_variable(zero) for _ in lane_offsets] for _ in range(pass_rows)]
            with emitter.build_loop(0, word_count, LANES) as word:
                tile.prefetch_element(
                    prefetch_cursor.value >> _CURSOR_FRACTION_BITS, tuning.BYTE_PREFETCH_LEVEL
                )
                prefetch_cursor.value += cursor_step
                # XOR with 0x80808080 adds 128 to each signed byte.
                stored = [
                    tile.load_vector(word + lane_offset, register_lanes) ^ -0x7F7F_7F80
                    for lane_offset in lane_offsets
                ]
                for row, totals in enumerate(sums):
                    factor = query.offset_pointer(word)[row].broadcast_lanes(register_lanes)
                    for total, codes in zip(totals, stored, strict=True):
                        total.value = emitter.add_byte_products(total.value, codes, factor)
            output = products.offset_pointer(first_row * LANES)
            for row, totals in enumerate(sums):
                for total, lane_offset in zip(totals, lane_offsets, strict=True):
                    output[row * LANES + lane_offset] = total.value
