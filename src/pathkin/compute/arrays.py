"""Array type aliases and CSR helpers. Codes are uint32 and offsets are int64 throughout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Codes = NDArray[np.uint32]
Offsets = NDArray[np.int64]
I64 = NDArray[np.int64]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
Mask = NDArray[np.bool_]

NO_CODE = 0xFFFF_FFFF

# Casts for kernels, annotated with Python's types. An unsigned index skips Numba's check for
# negative indices.
i64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
u64: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]


class RankedLists(NamedTuple):
    """The ranked results of a batch of queries, concatenated in query order."""

    row_lengths: I64
    codes: Codes
    scores: F64


def build_indptr(row_lengths: Array) -> Offsets:
    """Return the CSR offsets for `row_lengths`: the start of each row, then the total."""
    indptr = np.zeros(len(row_lengths) + 1, np.int64)
    np.cumsum(row_lengths, dtype=np.int64, out=indptr[1:])
    return indptr


def expand_ranges(starts: Array, lengths: Array) -> Offsets:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    indptr = build_indptr(lengths)
    return np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], lengths)


def to_read_only_view(array: Array) -> Array:
    """Return a view that has the same Numba type whether or not `array` is writable."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
