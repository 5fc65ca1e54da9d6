"""CSR matrices with the array types of the kernels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from pathkin.compute.arrays import F32, I64, Array, Codes, Offsets, build_indptr, expand_ranges, u64
from pathkin.compute.jit import compile_inline
from pathkin.store.array_bundle import prefix_array_names


class SparseRows(NamedTuple):
    """The rows of `from_dense` all share one range of `column`; only kernels read them."""

    indptr: Offsets
    column: Codes
    value: F32

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseRows:
        return cls(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.uint32),
            matrix.data.astype(np.float32, copy=False),
        )

    @classmethod
    def from_dense(cls, matrix: F32) -> SparseRows:
        row_count, column_count = matrix.shape
        indptr = np.arange(row_count + 1) * column_count
        return cls(indptr, np.arange(column_count, dtype=np.uint32), matrix.reshape(-1))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str) -> SparseRows:
        return cls._make(arrays[f"{name}.{field}"] for field in cls._fields)

    def to_arrays(self, name: str) -> dict[str, Array]:
        return prefix_array_names(name, self._asdict())

    def to_scipy(self, column_count: int) -> Any:
        shape = len(self.indptr) - 1, column_count
        return sparse.csr_array((self.value, self.column, self.indptr), shape=shape)

    def transpose_rows(self, column_count: int) -> SparseRows:
        return SparseRows.from_scipy(self.to_scipy(column_count).tocsc())

    def get_row(self, row: int) -> tuple[Codes, F32]:
        entries = slice(self.indptr[row], self.indptr[row + 1])
        return self.column[entries], self.value[entries]

    def select_rows(self, rows: Array) -> SparseRows:
        row_lengths = self.indptr[1:][rows] - self.indptr[rows]
        entries = expand_ranges(self.indptr[rows], row_lengths)
        return SparseRows(build_indptr(row_lengths), self.column[entries], self.value[entries])

    def expand_row_indices(self) -> Array:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    def append_rows(self, other: SparseRows) -> SparseRows:
        return SparseRows(
            np.append(self.indptr, other.indptr[1:] + self.indptr[-1]),
            np.append(self.column, other.column),
            np.append(self.value, other.value),
        )


NO_ROWS = SparseRows(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))


class LayeredRows(NamedTuple):
    """Rows by item code. Those of `overlay` replace or follow those of `base`."""

    base: SparseRows
    overlay_codes: I64  # Ascending.
    overlay: SparseRows

    def get_row(self, code: int) -> tuple[Codes, F32]:
        index = int(self.overlay_codes.searchsorted(code))
        if index < len(self.overlay_codes) and self.overlay_codes[index] == code:
            return self.overlay.get_row(index)
        return self.base.get_row(code)


@compile_inline
def get_layered_row(layers: LayeredRows, code: int) -> tuple[Codes, F32]:
    """`LayeredRows.get_row` for kernels."""
    index = np.searchsorted(layers.overlay_codes, code)
    is_overlaid = index < len(layers.overlay_codes) and layers.overlay_codes[index] == code
    rows, row = (layers.overlay, index) if is_overlaid else (layers.base, code)
    start, stop = rows.indptr[row], rows.indptr[row + 1]
    column_start = start if len(rows.column) == len(rows.value) else 0
    return rows.column[column_start : column_start + stop - start], rows.value[start:stop]


@compile_inline
def compute_row_dot(layers: LayeredRows, code: int, vector: F32) -> float:
    columns, values = get_layered_row(layers, code)
    total = 0.0
    for index in range(len(values)):
        total += values[u64(index)] * vector[columns[u64(index)]]
    return total
