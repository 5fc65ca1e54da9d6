"""Item factors from a truncated SVD of the user-item matrix, which score a whole history.

The sum of a history's factors, times an item's factors and its `FACTOR_SCALE`, is proportional to
how much more probable that item is for this history than for the average one.
"""

import numpy as np
lazy from scipy import sparse

from pathkin.compute import svd
from pathkin.compute.arrays import F32, I64, Codes, build_indptr, expand_ranges
from pathkin.ranker.cooccurrence import CooccurrenceInput

DIMENSIONS = 64
_MAX_EVENTS = 2_000_000  # Beyond this, users are sampled at a constant stride.
_ITERATION_COUNT = 4
_POPULARITY_EXPONENT = 0.3


def fit_factors(inputs: CooccurrenceInput, vector_row: Codes, damping: F32, row_count: int) -> F32:
    """Return `row_count` rows, indexed by `vector_row`."""
    column_scale = _compute_column_scale(vector_row, damping, row_count)
    matrix = _build_user_item_matrix(inputs, vector_row, column_scale)
    basis = svd.compute_row_space(matrix, DIMENSIONS, _ITERATION_COUNT)
    return np.pad(basis * column_scale[:, None], ((0, 0), (0, DIMENSIONS - basis.shape[1])))


def refit_factors(
    inputs: CooccurrenceInput, vector_row: Codes, damping: F32, factors: F32, items: I64
) -> None:
    """Replace the factors of `items` by their least-squares fit to the users' projections."""
    column_scale = _compute_column_scale(vector_row, damping, len(factors))
    matrix = _build_user_item_matrix(inputs, vector_row, column_scale)
    user_vectors = matrix @ (factors / column_scale.clip(1e-9)[:, None])
    axes, singular_values = svd.compute_principal_axes(user_vectors)
    # Directions with tiny singular values would amplify rounding noise.
    is_kept = singular_values > 1e-3 * singular_values.max(initial=0)
    whitening = axes[:, is_kept] / singular_values[is_kept]
    rows = vector_row[items]
    rows = rows[rows > 0]  # Items without a vector share column 0, which would be copied for each.
    products = matrix[:, rows].T @ user_vectors
    factors[rows] = products @ whitening @ whitening.T * column_scale[rows, None]


def _compute_column_scale(vector_row: Codes, damping: F32, row_count: int) -> F32:
    column_scale = np.zeros(row_count, np.float32)
    column_scale[vector_row] = damping ** (2 * _POPULARITY_EXPONENT)
    column_scale[0] = 0
    return column_scale


def compute_factor_scales(damping: F32) -> F32:
    return damping ** np.float32(2 - 4 * _POPULARITY_EXPONENT)


def _build_user_item_matrix(
    inputs: CooccurrenceInput, vector_row: Codes, column_scale: F32
) -> sparse.csr_array:
    indptr, weighting = inputs.user_indptr, inputs.weighting
    users = np.flatnonzero(np.diff(indptr) > 1)[:: indptr[-1] // _MAX_EVENTS + 1]
    lengths = indptr[users + 1] - indptr[users]
    event_indices = expand_ranges(indptr[users], lengths)
    columns = vector_row[inputs.sequences.item[event_indices]].astype(np.int32)
    if len(weighting.is_skipped):
        columns[weighting.is_skipped[event_indices]] = 0
    matrix = sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, build_indptr(lengths).astype(np.int32)),
        (len(users), len(column_scale)),
    )
    matrix.sum_duplicates()
    lengths = np.diff(matrix.indptr)
    user_weights = weighting.user_weights[users] if len(weighting.user_weights) else 1
    row_scale = np.sqrt(user_weights / (lengths + 1)).astype(np.float32)
    matrix.data = np.repeat(row_scale, lengths) * column_scale[matrix.indices]
    return matrix
