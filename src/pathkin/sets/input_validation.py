"""Validate input vectors and weights, and normalize copies of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pathkin.compute.arrays import F64, Array, Offsets
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.vectors import compute_dot64
from pathkin.errors import InputError

DEFAULT_THRESHOLD = 1e-6
SetNameFormatter = Callable[[int], str]
# Values that are normalized to within float32 rounding are left unchanged, so that a set read from
# an index and passed back gives bit-identical scores.
_FLOAT32_TOLERANCE = 2.0**-22


def to_numeric_array(values: Any, name: str, description: str) -> Array:
    """Return `values` as an array of real numbers, without a copy if it already is one."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind == "O":
            array = np.array(array.tolist())
    except ValueError, TypeError:
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise InputError(
            f"The {description} of {name} are not real numbers in rows of one length. "
            "Pass a NumPy array, or lists of numbers."
        )
    return array


def check_shape(shape: tuple[int, ...], name: str, dimensions: int | None = None) -> None:
    """Raise `InputError` unless `shape` is non-empty and 2-D, with `dimensions` columns if set."""
    if 0 in shape:
        raise InputError(f"Cannot use {name}: it is empty. Pass at least one vector.")
    if len(shape) != 2:
        raise InputError(
            f"The vectors of {name} have shape {shape}. Pass a 2-D array with one vector per row; "
            "write a single vector as [vector]."
        )
    if dimensions is not None and shape[1] != dimensions:
        raise InputError(
            f"The vectors of {name} have {shape[1]} dimensions, and the others {dimensions}. "
            "Use one embedding model."
        )


def validate_vectors(values: Any, name: str, dimensions: int | None = None) -> Array:
    """Return one set's vectors as a 2-D array, which may alias `values`."""
    array = to_numeric_array(values, name, "vectors")
    check_shape(array.shape, name, dimensions)
    return array


def validate_weights(values: Any, vector_count: int, name: str) -> F64:
    """Return a float64 copy of `vector_count` weights, or ones if `values` is None."""
    if values is None:
        return np.ones(vector_count)
    weights = to_numeric_array(values, name, "weights")
    if weights.shape != (vector_count,):
        raise InputError(
            f"The weights of {name} have shape {weights.shape}, for {vector_count} vectors. "
            "Pass one weight per vector."
        )
    return weights.astype(np.float64)


def make_non_finite_error(name: str, row: int) -> InputError:
    return InputError(f"Vector {row} of {name} contains NaN or infinity. Fix or remove it.")


def make_invalid_weights_error(name: str, weights: F64) -> InputError:
    invalid_indices = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if not len(invalid_indices):
        return InputError(f"Every weight of {name} is 0. Pass at least one positive weight.")
    return InputError(
        f"Weight {invalid_indices[0]} of {name} is {weights[invalid_indices[0]]}. "
        "Pass finite weights of 0 or more."
    )


@compile_inline
def _divide_by_max_abs(values: F64) -> None:
    max_abs = 0.0
    for value in values:
        max_abs = abs(value) if abs(value) > max_abs else max_abs
    if max_abs > 0:
        for index in range(len(values)):
            values[index] /= max_abs


@compile_kernel
def normalize_vectors(vectors: F64, tolerance: float) -> int:
    """Scale nonzero rows to length 1 in place. Return the first non-finite row's index, or -1."""
    for row in range(len(vectors)):
        vector = vectors[row]
        squared_norm = compute_dot64(vector, vector)
        if not 1e-200 < squared_norm < 1e200:  # The sum of squares overflowed or underflowed.
            _divide_by_max_abs(vector)
            squared_norm = compute_dot64(vector, vector)
            if not squared_norm < math.inf:
                return row
        if squared_norm > 0 and abs(squared_norm - 1) > tolerance:
            factor = 1 / math.sqrt(squared_norm)
            for index in range(len(vector)):
                vector[index] *= factor
    return -1


@compile_kernel
def normalize_weights(weights: F64, tolerance: float) -> bool:
    """Scale weights to sum to 1 in place. Return False and leave them unchanged if invalid."""
    total = 0.0
    for weight in weights:
        if not 0 <= weight < math.inf:
            return False
        total += weight
    if total == math.inf:
        _divide_by_max_abs(weights)
        total = 0.0
        for weight in weights:
            total += weight
    divisor = total if abs(total - 1) > tolerance else 1.0
    for index in range(len(weights)):
        if weights[index] > 0:  # A positive weight must stay positive, also in float32.
            normalized = weights[index] / divisor
            weights[index] = normalized if normalized > 1e-25 else 1e-25
    return total > 0


@compile_kernel
def _normalize_weights_per_set(weights: F64, indptr: Offsets, tolerance: float) -> int:
    for set_index in range(len(indptr) - 1):
        if not normalize_weights(weights[indptr[set_index] : indptr[set_index + 1]], tolerance):
            return set_index
    return -1


def normalize_sets(
    vectors: Array, weights: Array | None, indptr: Offsets, format_name: SetNameFormatter
) -> tuple[F64, F64]:
    """Return unit copies of consecutive sets' vectors, and weights that sum to 1 per set.

    Raises:
        InputError: A value is invalid. The message names its set as `format_name(set_index)`.
    """
    unit_vectors = np.array(vectors, np.float64, order="C")
    normalized_weights = (
        np.ones(len(unit_vectors)) if weights is None else np.array(weights, np.float64)
    )
    if (row_index := normalize_vectors(unit_vectors, _FLOAT32_TOLERANCE)) >= 0:
        set_index = int(np.searchsorted(indptr, row_index, "right")) - 1
        raise make_non_finite_error(format_name(set_index), row_index - indptr[set_index])
    if (
        set_index := _normalize_weights_per_set(normalized_weights, indptr, _FLOAT32_TOLERANCE)
    ) >= 0:
        raise make_invalid_weights_error(
            format_name(set_index), normalized_weights[indptr[set_index] : indptr[set_index + 1]]
        )
    return unit_vectors, normalized_weights
