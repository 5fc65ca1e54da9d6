"""The memory layout of sets, which is the same on every CPU.

Sets are sorted by descending size and split into *blocks* of 16, one set per SIMD *lane*. A set's
*slot* is `16 * block + lane`. A block has one *tile* per vector of its largest set: tile j holds
vector j of each set that has one. A lane without a vector has weight 0.

Each vector is stored twice. As float32 it is one contiguous row, so that rescoring a set reads only
that set; a tile's rows are consecutive, without padding. As 8-bit codes a tile is `[dimension /
4][lane][4]`, the operand layout of the byte dot-product instructions.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import (
    F32,
    I64,
    NO_CODE,
    Array,
    Codes,
    Offsets,
    build_indptr,
    expand_ranges,
)
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.compute.simd import add_unordered, allocate_aligned_zeros
from pathkin.errors import InputError
from pathkin.sets import input_validation, tuning

LANES = 16
MAX_DIMENSIONS = 65_536  # Sums of byte products must fit 32 bits.
# Returns the vectors and weights of sets `start:stop`.
SetReader = Callable[[int, int], tuple[Array, Array | None]]


class SetSegment(NamedTuple):
    """Sets that were packed together. The field names are the names of the saved arrays."""

    dimensions: int
    keys: Codes  # By slot; NO_CODE for an empty lane or a dropped set.
    sizes: Array  # By slot, int32.
    block_tiles: Offsets
    tile_rows: Offsets
    vectors: F32  # Flat, with LANES zeros appended: a vector load may read past the end of a row.
    weights: F32  # By tile and lane, as are `scales` and `errors`.
    scales: F32  # A vector is approximately its codes times its scale.
    errors: F32  # The norm of the quantization error.
    codes: Array  # int32 [tile, dimension / 4, lane].

    def get_vector_rows(self) -> F32:
        return self.vectors[:-LANES].reshape(-1, self.dimensions)

    def locate_vectors(self, slots: I64) -> tuple[I64, I64]:
        """Return the row and the `16 * tile + lane` of each vector of the sets in `slots`."""
        set_sizes = self.sizes[slots]
        tiles = expand_ranges(self.block_tiles[slots // LANES], set_sizes)
        lanes = np.repeat(slots % LANES, set_sizes)
        return self.tile_rows[tiles] + lanes, tiles * LANES + lanes

    def read_sets(self, slots: I64) -> tuple[F32, F32]:
        """Return the concatenated unit vectors and weights of the sets in `slots`."""
        rows, lane_indices = self.locate_vectors(slots)
        return self.get_vector_rows()[rows], self.weights[lane_indices]


def make_flat_reader(
    vectors: Array, weights: Array | None, set_sizes: Array, order: I64 | None = None
) -> SetReader:
    """Return a reader of sets whose rows are consecutive, after permutation by `order` if given."""
    indptr = build_indptr(set_sizes)

    def read_chunk(start: int, stop: int) -> tuple[Array, Array | None]:
        row_range = slice(indptr[start], indptr[stop])
        rows = row_range if order is None else order[row_range]
        return vectors[rows], None if weights is None else weights[rows]

    return read_chunk


def pack_segment(
    reader: SetReader,
    set_sizes: Array,
    keys: Array,
    dimensions: int,
    format_name: input_validation.SetNameFormatter,
    thread_count: int,
) -> SetSegment:
    """Validate, normalize and pack sets, chunk by chunk to avoid a second copy of the input."""
    if dimensions > MAX_DIMENSIONS:
        raise InputError(
            f"An index supports up to {MAX_DIMENSIONS:,} dimensions, not {dimensions:,}. "
            "Reduce the dimensionality, or score pairs with set_similarity."
        )
    if len(set_sizes) and set_sizes.min() < 1:
        input_validation.check_shape((0,), format_name(int(set_sizes.argmin())))
    order = np.argsort(-set_sizes.astype(np.int64), kind="stable")
    segment = _allocate_segment(set_sizes[order], keys[order], dimensions)
    slots = np.empty_like(order)
    slots[order] = np.arange(len(order))
    if len(slots):
        # The jobs write into `segment`, so they must run on local threads.
        pool = Pool(thread_count)
        chunk_rows = max(1, tuning.CHUNK_VALUES // dimensions)
        blocks = pool.split_work(build_indptr(set_sizes), min_work=chunk_rows, max_work=chunk_rows)
        job = partial(_fill_segment, segment, slots, reader, format_name)
        for _ in pool.map_blocks(job, blocks, "Packing sets"):
            pass
    return segment


def _allocate_segment(set_sizes: Array, keys: Array, dimensions: int) -> SetSegment:
    padding = -len(set_sizes) % LANES
    block_tiles = build_indptr(set_sizes[::LANES])
    tile_count = int(block_tiles[-1])
    stop_tiles = np.repeat(block_tiles[:-1], LANES)[: len(set_sizes)] + set_sizes
    lane_count_deltas = np.bincount(stop_tiles - set_sizes, minlength=tile_count + 1)
    lane_count_deltas -= np.bincount(stop_tiles, minlength=tile_count + 1)
    tile_rows = build_indptr(np.cumsum(lane_count_deltas[:-1]))
    weights, scales, errors = (
        allocate_aligned_zeros((tile_count * LANES,), np.float32) for _ in range(3)
    )
    return SetSegment(
        dimensions,
        np.append(keys, [NO_CODE] * padding).astype(np.uint32),
        np.append(set_sizes, [0] * padding).astype(np.int32),
        block_tiles,
        tile_rows,
        allocate_aligned_zeros((int(tile_rows[-1]) * dimensions + LANES,), np.float32),
        weights,
        scales,
        errors,
        allocate_codes(tile_count, dimensions),
    )


def _fill_segment(
    segment: SetSegment,
    slots: I64,
    reader: SetReader,
    format_name: input_validation.SetNameFormatter,
    start: int,
    stop: int,
) -> None:
    slots = slots[start:stop]
    indptr = build_indptr(segment.sizes[slots])
    unit_vectors, weights = input_validation.normalize_sets(
        *reader(start, stop), indptr, lambda set_index: format_name(start + set_index)
    )
    rows, lane_indices = segment.locate_vectors(slots)
    segment.get_vector_rows()[rows] = vectors = unit_vectors.astype(np.float32)
    segment.weights[lane_indices] = weights
    segment.scales[lane_indices], segment.errors[lane_indices], _ = quantize_vectors(
        vectors, lane_indices, segment.codes
    )


def allocate_codes(tile_count: int, dimensions: int) -> Array:
    return allocate_aligned_zeros((tile_count, -(-dimensions // 4), LANES), np.int32)


def quantize_vectors(vectors: F32, lane_indices: I64, codes: Array) -> tuple[F32, F32, F32]:
    """Write each vector's 8-bit codes at its lane index, and replace the vector by its residual.

    Returns each vector's scale, the norm of its residual and the sum of its codes.
    """
    statistics = np.empty((3, len(vectors)), np.float32)
    words = np.zeros(codes.shape[1], np.int32)
    _quantize_rows(
        vectors, vectors.view(np.int32), lane_indices, codes, statistics, words, words.view(np.int8)
    )
    return statistics[0], statistics[1], statistics[2]


@compile_kernel
def _quantize_rows(
    vectors: F32,
    bits: Array,
    lane_indices: I64,
    codes: Array,
    statistics: F32,
    words: Array,
    row_codes: Array,
) -> None:
    for row in range(len(vectors)):
        vector = vectors[row]
        # The bits of 1e-19. An integer maximum is vectorized; a float maximum is not.
        max_abs_bits = np.int32(0x2000_0000)
        for index in range(len(vector)):
            max_abs_bits = max(max_abs_bits, np.int32(bits[row, index] & 0x7FFF_FFFF))
        scale = np.int32(max_abs_bits).view(np.float32) / np.float32(127)
        inverse_scale = np.float32(1) / scale
        squared_error, code_sum = np.float32(0), np.float32(0)
        for index in range(len(vector)):
            code = np.rint(vector[index] * inverse_scale)
            residual = vector[index] - code * scale
            row_codes[index], vector[index] = np.int32(code), residual
            squared_error = add_unordered(squared_error, residual * residual)
            code_sum = add_unordered(code_sum, code)
        tile, lane = lane_indices[row] // LANES, lane_indices[row] % LANES
        for index in range(len(words)):
            codes[tile, index, lane] = words[index]
        statistics[0, row], statistics[1, row], statistics[2, row] = (
            scale,
            np.sqrt(squared_error),
            code_sum,
        )
