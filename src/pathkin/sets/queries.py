"""Query sets in the memory layout that the kernels read."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, Array, Offsets, build_indptr
from pathkin.compute.simd import allocate_aligned_zeros
from pathkin.sets.segment import LANES, allocate_codes, quantize_vectors

QUAD_SIZE = 4  # Query vectors that share a register.


class SetQueries(NamedTuple):
    """One or more query sets that share a pass over the stored ones."""

    indptr: Offsets  # Each query's first row.
    vectors: F32
    quads: F32  # The same, padded with zeros, as `[quad][dimension / 4][vector][4]`.
    weights: F32
    threshold: F32  # One value.

    @classmethod
    def from_unit_vectors(
        cls, unit_vectors: Array, weights: Array, indptr: Offsets, threshold: float
    ) -> SetQueries:
        """Build queries from the unit vectors and normalized weights of consecutive sets."""
        if not weights.all():
            is_positive = weights > 0
            unit_vectors, weights, indptr = (
                unit_vectors[is_positive],
                weights[is_positive],
                build_indptr(is_positive)[indptr],
            )
        row_count, dimensions = unit_vectors.shape
        quad_count = -(-row_count // QUAD_SIZE)
        padded_length = dimensions + -dimensions % LANES
        vectors = np.zeros((quad_count * QUAD_SIZE, padded_length), np.float32)
        vectors[:row_count, :dimensions] = unit_vectors
        quads = allocate_aligned_zeros((quad_count, QUAD_SIZE * padded_length), np.float32)
        interleaved = vectors.reshape(quad_count, QUAD_SIZE, -1, 4).swapaxes(1, 2)
        quads.reshape(quad_count, -1, QUAD_SIZE, 4)[:] = interleaved
        # No cosine exceeds 1, but a rounded one can.
        threshold_array = np.array([threshold if threshold < 1 else np.inf], np.float32)
        return cls(indptr, vectors[:row_count], quads, weights.astype(np.float32), threshold_array)

    def allocate_workspace(self) -> F32:
        """Return one thread's scratch space, which `lanes.ScoreAccumulator` partitions."""
        return allocate_aligned_zeros(
            (4 * len(self.weights) + QUAD_SIZE + 3 * len(self.indptr), LANES), np.float32
        )


class QuantizedQueries(NamedTuple):
    """8-bit queries in tile layout. A second level quantizes the residual of the first."""

    level_count: int
    codes: Array
    scales: F32  # [level, row], as is `biases`.
    biases: Array  # int32. Stored codes are multiplied as `code + 128`; the bias cancels the 128.
    errors: F32  # Per query: the maximum error norm of its vectors, including rounding.

    @classmethod
    def from_queries(
        cls, queries: SetQueries, dimensions: int, level_count: int
    ) -> QuantizedQueries:
        residuals = queries.vectors[:, :dimensions].copy()
        lane_indices = np.arange(level_count * len(residuals)).reshape(level_count, -1)
        codes = allocate_codes(-(-lane_indices.size // LANES), dimensions)
        scales, biases = (
            np.empty(lane_indices.shape, np.float32),
            np.empty(lane_indices.shape, np.int32),
        )
        for level in range(level_count):
            scales[level], errors, code_sums = quantize_vectors(
                residuals, lane_indices[level], codes
            )
            biases[level] = code_sums * -128
        # A float32 dot product of unit vectors with d terms has an error below d * 2**-24. Twice
        # that covers the exact cosine and the measured errors; 64 more terms cover all other
        # roundings.
        rounding_error = (dimensions + 64) * 2.0**-23
        max_errors = np.maximum.reduceat(errors, queries.indptr[:-1])
        return cls(level_count, codes, scales, biases, max_errors + np.float32(rounding_error))
