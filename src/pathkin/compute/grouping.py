"""Counting sorts over dense codes."""

import numpy as np

from pathkin.compute.arrays import F64, I64, Codes, Offsets, u64
from pathkin.compute.jit import compile_kernel


def count_codes(codes: Codes, code_count: int) -> I64:
    """Return the frequency of each code. `np.bincount` would first copy `codes` to int64."""
    counts = np.zeros(code_count, np.int64)
    _accumulate_counts(codes, counts)
    return counts


def expand_row_indices(indptr: Offsets) -> Codes:
    """Return the row index of each entry of a CSR matrix with offsets `indptr`."""
    row_indices = np.zeros(indptr[-1] + 1, np.uint32)
    _fill_row_indices(indptr, row_indices)
    return row_indices[:-1]


@compile_kernel
def scatter_positions(codes: Codes, start: int, stop: int, cursors: I64, positions: I64) -> None:
    """Write each position in `start:stop` to `positions` at its code's cursor, and advance it."""
    for position, code in enumerate(codes[start:stop]):
        positions[u64(cursors[code])] = start + position
        cursors[code] += 1


@compile_kernel
def scatter_rows(
    codes: Codes,
    paired_codes: Codes,
    values: F64,
    cursors: I64,
    output_codes: Codes,
    output_values: F64,
) -> None:
    """Copy `paired_codes`, and `values` unless empty, to the outputs at each code's cursor."""
    for index, code in enumerate(codes):
        output_index = u64(cursors[code])
        cursors[code] += 1
        output_codes[output_index] = paired_codes[u64(index)]
        if len(values):
            output_values[output_index] = values[u64(index)]


@compile_kernel
def _accumulate_counts(codes: Codes, counts: I64) -> None:
    for code in codes:
        counts[code] += 1


@compile_kernel
def _fill_row_indices(indptr: Offsets, row_indices: Codes) -> None:
    # Mark each row's start, then take a running maximum: an inner loop per row would cost a branch
    # misprediction per row.
    for row in range(len(indptr) - 1):
        row_indices[u64(indptr[row])] = row
    current_row = np.uint32(0)
    for index in range(len(row_indices)):
        row_indices[index] = current_row = max(current_row, row_indices[index])
