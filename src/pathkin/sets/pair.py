"""The score of one pair of sets, in float64, and its explanation."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
lazy from scipy import sparse

from pathkin import validation
from pathkin.compute.arrays import F64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.vectors import compute_dot64
from pathkin.errors import InputError
from pathkin.sets import input_validation, tuning
from pathkin.sets.input_validation import DEFAULT_THRESHOLD, normalize_vectors, normalize_weights

_SET_A_NAME, _SET_B_NAME = "set a", "set b"


@dataclass(frozen=True, slots=True)
class Match:
    """Row `a` of the first set paired with row `b` of the second. `gave` is `cosine * weight`."""

    a: int
    b: int
    cosine: float
    weight: float  # The smaller of the two vectors' normalized weights.
    gave: float


@dataclass(frozen=True, slots=True)
class Explanation:
    """The terms of a score: `score` is `total * decay`.

    `total` is the sum of `gave` over `matches`. These are the best matches of the vectors on
    `side`, the side with the larger sum, in descending order; a vector that contributes 0 has none.
    `unmatched_a` and `unmatched_b` are the rows whose best cosine does not exceed the threshold.
    """

    score: float
    total: float
    decay: float
    side: Literal["a", "b"]
    matches: tuple[Match, ...]
    unmatched_a: tuple[int, ...]
    unmatched_b: tuple[int, ...]


def set_similarity(
    a: Any,
    b: Any,
    weights_a: Any = None,
    weights_b: Any = None,
    *,
    threshold: float = DEFAULT_THRESHOLD,
) -> float:
    """Return the similarity of two sets of weighted vectors, from 0 to 1.

    `a` and `b` are 2-D arrays or SciPy sparse matrices with one vector per row. Weights default to
    equal. A vector counts as matched if its best cosine exceeds `threshold`.

    Raises:
        InputError: A set is empty or contains NaN, the dimensions differ or a weight is invalid.
    """
    cosines = _compute_cosines(a, b)
    weights = _prepare_weights(cosines, weights_a, weights_b)
    return _compute_score_terms(cosines, *weights, _validate_threshold(threshold))[0]


def matrix_similarity(
    m: Any,
    weights_a: Any = None,
    weights_b: Any = None,
    *,
    distances: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
) -> float:
    """Return the score of two sets from `m[i, j]`, the similarity of `a[i]` and `b[j]`.

    With `distances=True` the similarities are `1 - m`. Those below 0 count as 0.

    Raises:
        InputError: `m` is empty, is not finite or gives a similarity above 1.
    """
    input_matrix = input_validation.validate_vectors(m, "the matrix")
    matrix = np.array(input_matrix, np.float64, order="C")
    if distances:
        np.subtract(1, matrix, out=matrix)
    tolerance = 2e-3 if input_matrix.dtype == np.float16 else 1e-5
    is_valid = np.isfinite(matrix) & (matrix <= 1 + tolerance)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        hint = "distances of 0 or more" if distances else "similarities up to 1, or distances=True"
        raise InputError(
            f"Row {row}, column {column} of the matrix is {input_matrix[row, column]}. "
            f"Pass finite {hint}."
        )
    weights = _prepare_weights(matrix, weights_a, weights_b)
    return _compute_score_terms(matrix, *weights, _validate_threshold(threshold))[0]


def explain_pair(
    a: Any,
    b: Any,
    weights_a: Any = None,
    weights_b: Any = None,
    *,
    threshold: float = DEFAULT_THRESHOLD,
) -> Explanation:
    """Return the score of `set_similarity` with its matches and its decay."""
    cosines = _compute_cosines(a, b)
    normalized_a, normalized_b = _prepare_weights(cosines, weights_a, weights_b)
    score, total_a, total_b, decay = _compute_score_terms(
        cosines, normalized_a, normalized_b, _validate_threshold(threshold)
    )
    pair_weights = np.minimum.outer(normalized_a, normalized_b)
    cosines = np.where(pair_weights > 0, cosines.clip(0, 1), 0)
    contributions = cosines * pair_weights
    side: Literal["a", "b"] = "a" if total_a >= total_b else "b"
    partners = enumerate(contributions.argmax(axis=1 if side == "a" else 0).tolist())
    cells = [(row, partner) if side == "a" else (partner, row) for row, partner in partners]
    matches = [
        Match(
            row_a,
            row_b,
            cosines.item(row_a, row_b),
            pair_weights.item(row_a, row_b),
            contributions.item(row_a, row_b),
        )
        for row_a, row_b in cells
        if contributions[row_a, row_b]
    ]
    matches.sort(key=lambda match: -match.gave)
    unmatched_a, unmatched_b = (
        tuple(np.flatnonzero((cosines.max(axis) <= threshold) & (weights > 0)).tolist())
        for axis, weights in ((1, normalized_a), (0, normalized_b))
    )
    return Explanation(
        score, max(total_a, total_b), decay, side, tuple(matches), unmatched_a, unmatched_b
    )


def _validate_threshold(threshold: float) -> float:
    return (
        DEFAULT_THRESHOLD
        if threshold is DEFAULT_THRESHOLD
        else validation.validate_float("threshold", threshold, 0, 1)
    )


def _prepare_weights(cosines: F64, weights_a: Any, weights_b: Any) -> tuple[F64, F64]:
    normalized_a = input_validation.validate_weights(weights_a, cosines.shape[0], _SET_A_NAME)
    normalized_b = input_validation.validate_weights(weights_b, cosines.shape[1], _SET_B_NAME)
    if not normalize_weights(normalized_a, 0.0):
        raise input_validation.make_invalid_weights_error(_SET_A_NAME, normalized_a)
    if not normalize_weights(normalized_b, 0.0):
        raise input_validation.make_invalid_weights_error(_SET_B_NAME, normalized_b)
    return normalized_a, normalized_b


def _compute_cosines(a: Any, b: Any) -> F64:
    if hasattr(a, "tocsr") or hasattr(b, "tocsr"):
        a = _normalize_sparse_rows(a, _SET_A_NAME, None)
        return np.ascontiguousarray(
            (a @ _normalize_sparse_rows(b, _SET_B_NAME, a.shape[1]).T).toarray()
        )
    a = input_validation.validate_vectors(a, _SET_A_NAME).astype(np.float64, "C")
    b = input_validation.validate_vectors(b, _SET_B_NAME, a.shape[1]).astype(np.float64, "C")
    if (row := normalize_vectors(a, 0.0)) >= 0:
        raise input_validation.make_non_finite_error(_SET_A_NAME, row)
    if (row := normalize_vectors(b, 0.0)) >= 0:
        raise input_validation.make_non_finite_error(_SET_B_NAME, row)
    if a.size * len(b) >= tuning.MIN_BLAS_WORK:
        return a @ b.T  # type: ignore[no-any-return]
    cosines = np.empty((len(a), len(b)))
    _compute_dot_products(a, b, cosines)
    return cosines


def _normalize_sparse_rows(values: Any, name: str, dimensions: int | None) -> Any:
    """Return unit rows as a sparse array, so that high-dimensional rows are never densified."""
    if not hasattr(values, "tocsr"):
        values = input_validation.validate_vectors(values, name).astype(np.float64)
    input_validation.check_shape(values.shape, name, dimensions)
    rows = sparse.csr_array(values, copy=True)
    rows.data = input_validation.to_numeric_array(rows.data, name, "vectors").astype(np.float64)
    rows.sum_duplicates()
    for row in range(rows.shape[0]):
        if normalize_vectors(rows.data[rows.indptr[row] : rows.indptr[row + 1]][None], 0.0) >= 0:
            raise input_validation.make_non_finite_error(name, row)
    return rows


@compile_kernel
def _compute_dot_products(a: F64, b: F64, output: F64) -> None:
    for row in range(len(a)):
        for column in range(len(b)):
            output[row, column] = compute_dot64(a[row], b[column])


@compile_inline
def _score_side(
    cosines: F64, row_weights: F64, column_weights: F64, threshold: float
) -> tuple[float, float]:
    """Return the sum of the rows' best matches, and the rows' decay."""
    total, matched_count, vector_count = 0.0, 1, 1
    for row in range(len(row_weights)):
        max_cosine, max_weighted_cosine = 0.0, 0.0
        for column in range(len(column_weights)):
            weight = min(row_weights[row], column_weights[column])
            cosine = min(cosines[row, column], 1.0) if weight > 0 else 0.0
            max_cosine, max_weighted_cosine = (
                max(max_cosine, cosine),
                max(max_weighted_cosine, cosine * weight),
            )
        total += max_weighted_cosine
        matched_count += max_cosine > threshold
        vector_count += row_weights[row] > 0
    return total, matched_count / vector_count


@compile_kernel
def _compute_score_terms(
    cosines: F64, weights_a: F64, weights_b: F64, threshold: float
) -> tuple[float, float, float, float]:
    """Return the score, each side's sum and the decay, for weights that sum to 1."""
    total_a, decay_a = _score_side(cosines, weights_a, weights_b, threshold)
    total_b, decay_b = _score_side(cosines.T, weights_b, weights_a, threshold)
    decay = max(decay_a, decay_b)
    return min(max(total_a, total_b), 1.0) * decay, total_a, total_b, decay
