"""Intrinsics: functions whose hand-written LLVM code is inlined into the calling kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pathkin.compute.arrays import Array
lazy from pathkin.compute import numba_compat
lazy from pathkin.compute.emitter import IREmitter, IRPointer, IRValue

CACHE_LINE_BYTES = 64  # Also the width of the widest vector register.
COPY_CHUNK_LENGTH = 16


class _LazyIntrinsic:
    """A proxy for a Numba intrinsic, so that defining one does not import Numba."""

    def __init__(
        self, code_generator: Callable[..., Any], python_fallback: Callable[..., Any] | None
    ) -> None:
        self._code_generator = code_generator
        self._python_fallback = python_fallback

    def __call__(self, *args: Any) -> Any:
        if self._python_fallback is None:
            raise TypeError(f"Only a compiled kernel can call {self._code_generator.__name__}.")
        return self._python_fallback(*args)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        # Numba keeps only a weak reference to the intrinsic.
        self._numba_intrinsic, numba_type = numba_compat.register_intrinsic(
            self._code_generator, IREmitter
        )
        return numba_type


def define_intrinsic(
    python_fallback: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that turns `code_generator(emitter, *arguments)` into an intrinsic.

    Kernels call the intrinsic without `emitter`; interpreted kernels call `python_fallback`. It
    returns None or a value of its first argument's type. Arrays must be C-contiguous.
    """
    return lambda code_generator: _LazyIntrinsic(code_generator, python_fallback)


@define_intrinsic(lambda array, index: None)
def prefetch_element(emitter: IREmitter, array: IRPointer, index: IRValue) -> None:
    """Prefetch the element of `array` at the flat `index`. An out-of-bounds index is safe."""
    array.prefetch_element(index)


@define_intrinsic(lambda total, term: total + term)
def add_unordered(emitter: IREmitter, total: IRValue, term: IRValue) -> IRValue:
    """Add two floats of one type and allow reassociation, so that a loop can be vectorized."""
    result = total + term
    result.llvm_value.flags.append("reassoc")
    return result


@define_intrinsic(lambda bits: (bits & -bits).bit_length() - 1)
def count_trailing_zeros(emitter: IREmitter, bits: IRValue) -> IRValue:
    """Return the index of the lowest set bit of the nonzero int64 `bits`."""
    return ((bits ^ -1) & (bits - 1)).call_intrinsic("llvm.ctpop.i64")


def _copy_chunk_fallback(
    source: Array, source_start: int, target: Array, target_start: int
) -> None:
    chunk = source[source_start : source_start + COPY_CHUNK_LENGTH]
    target[target_start : target_start + len(chunk)] = chunk


@define_intrinsic(_copy_chunk_fallback)
def copy_chunk(
    emitter: IREmitter,
    source: IRPointer,
    source_start: IRValue,
    target: IRPointer,
    target_start: IRValue,
) -> None:
    """Copy `COPY_CHUNK_LENGTH` elements, which must be in bounds in `source` and `target`."""
    target[target_start] = source.load_vector(source_start, COPY_CHUNK_LENGTH)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    """Return zeros aligned to a cache line, so that no vector load crosses a line boundary."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)
