"""Operations on short vectors inside kernels. The loops unroll if `length` is a constant."""

import numpy as np

from pathkin.compute.arrays import F32, F64, f32, i64
from pathkin.compute.jit import compile_inline
from pathkin.compute.simd import add_unordered


@compile_inline
def add_scaled_vector(total: F32, factor: float, vector: F32, length: int) -> None:
    for index in range(length):
        total[index] += factor * vector[index]


@compile_inline
def compute_dot(a: F32, b: F32, length: int) -> float:
    total = f32(0)
    for index in range(length):
        total = add_unordered(total, a[index] * b[index])
    return total


@compile_inline
def compute_dot64(a: F64, b: F64) -> float:
    total = 0.0
    for index in range(len(a)):
        total = add_unordered(total, a[index] * b[index])
    return total


@compile_inline
def approximate_log2(value: float) -> float:
    """Interpolate log2 linearly between powers of 2, by reading the float32's bits."""
    bits = np.float32(value).view(np.int32)
    return f32(np.int32(i64(bits) - (127 << 23))) * f32(2.0**-23)
