"""Fit a vector for each item, by truncated SVD of a sample of the log."""

from typing import Any

import numpy as np
lazy from scipy import sparse

from pathkin.compute import svd
from pathkin.compute.arrays import F32, I64, Codes, Mask, Offsets, build_indptr, expand_ranges
from pathkin.compute.jit import compile_kernel
from pathkin.retrieval.personas.event_weights import EventColumns, compute_damped_weights

MAX_SAMPLE_USERS = 100_000
MAX_SAMPLE_EVENTS = 2_000_000
MAX_SAMPLE_ITEMS = 100_000
MAX_EVENTS_PER_USER = 2_000

REPEAT_EXPONENT = 0.2  # See `compute_damped_weights`.
IDF_EXPONENT = 1.5  # The power of idf in the matrix that is factorised.
SVD_ITERATIONS = 24
SVD_OVERSAMPLING = 16  # Extra components, which make the retained ones converge faster.
# Each component is scaled by its singular value, so weak ones add little noise. The largest values
# are clipped, because items that most users share would otherwise make every score high.
CLIPPED_SINGULAR_VALUE_COUNT = 10
NORM_EXPONENT = 0.42  # An item's vector is multiplied by `idf / norm ** NORM_EXPONENT`.


def fit_item_vectors(
    events: EventColumns, user_order: I64, is_outlier: Mask, item_event_counts: I64, dimensions: int
) -> F32:
    """Return every item's vector; zeros for items about which the sample has no information.

    `user_order` ranks the users, so the result depends neither on ids nor on the order of rows.
    Users in `is_outlier` are ignored.
    """
    item_count = len(item_event_counts)
    users = _sample_users(events, user_order[~is_outlier[user_order]])
    items = _select_items(events, np.flatnonzero(is_outlier), item_event_counts)
    matrix, idf = _build_tfidf_matrix(events, users, items, item_count, dimensions)
    with svd.limit_blas_threads():
        factors = _factorise_matrix(matrix, dimensions)
    norms = np.linalg.norm(factors, axis=1).clip(1e-30)
    vectors = np.zeros((item_count, dimensions), np.float32)
    vectors[items, : factors.shape[1]] = factors * (idf / norms**NORM_EXPONENT)[:, None]
    return vectors


def _sample_users(events: EventColumns, user_order: I64) -> I64:
    """Return users at regular intervals of `user_order`, from most to fewest events."""
    event_counts = np.diff(events.indptr)[user_order].clip(max=MAX_EVENTS_PER_USER)
    if len(user_order) > MAX_SAMPLE_USERS:  # A user with one event adds no co-occurrence.
        user_order = user_order[: max(np.count_nonzero(event_counts > 1), MAX_SAMPLE_USERS)]
    sample_fraction = min(
        1,
        MAX_SAMPLE_USERS / len(user_order),
        MAX_SAMPLE_EVENTS / event_counts[: len(user_order)].sum(),
    )
    sample_size = max(1, int(sample_fraction * len(user_order)))
    return user_order[np.arange(sample_size) * len(user_order) // sample_size]


def _select_items(events: EventColumns, ignored_users: I64, item_event_counts: I64) -> I64:
    """Return the items with the most events, not counting the events of `ignored_users`."""
    if not len(ignored_users):  # Item codes are in this order already.
        return np.arange(min(len(item_event_counts), MAX_SAMPLE_ITEMS))
    starts, stops = events.indptr[ignored_users], events.indptr[ignored_users + 1]
    ignored_items = events.item[expand_ranges(starts, stops - starts)]
    counts = item_event_counts - np.bincount(ignored_items, minlength=len(item_event_counts))
    return np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_SAMPLE_ITEMS)]


def _build_tfidf_matrix(
    events: EventColumns, users: I64, items: I64, item_count: int, dimensions: int
) -> tuple[Any, F32]:
    """Return the users' unit-norm tf-idf rows over `items`, and the items' idf."""
    stops = events.indptr[users + 1]
    starts = np.maximum(events.indptr[users], stops - MAX_EVENTS_PER_USER)
    indptr = build_indptr(stops - starts)
    weights = np.empty(indptr[-1], np.float32)
    _compute_sample_weights(events, starts, indptr, np.zeros(item_count, np.uint32), weights)
    columns = events.item[expand_ranges(starts, stops - starts)].astype(np.int32)
    matrix = sparse.csr_array((weights, columns, indptr.astype(np.int32)), (len(users), item_count))
    matrix = matrix[:, items]
    matrix.sum_duplicates()
    user_counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    idf = (1 + np.log((1 + len(users)) / (1 + user_counts))).astype(np.float32)
    matrix.data *= (idf**IDF_EXPONENT)[matrix.indices]
    if min(matrix.shape) > dimensions:
        # An item with one user relates no users, and would create spurious neighbours.
        matrix.data *= (user_counts > 1)[matrix.indices]
    inverse_norms = 1 / np.sqrt(matrix.power(2).sum(axis=1)).clip(1e-12)
    matrix.data *= np.repeat(inverse_norms, np.diff(matrix.indptr))
    return matrix, idf


@compile_kernel
def _compute_sample_weights(
    events: EventColumns, starts: I64, indptr: Offsets, item_counts: Codes, out: F32
) -> None:
    for user in range(len(starts)):
        compute_damped_weights(
            events, starts[user], REPEAT_EXPONENT, item_counts, out[indptr[user] : indptr[user + 1]]
        )


def _factorise_matrix(matrix: Any, dimensions: int) -> F32:
    """Return the leading right singular vectors, scaled."""
    user_factors = svd.project_rows(matrix, dimensions + SVD_OVERSAMPLING, SVD_ITERATIONS)
    # For a user orthogonal to the basis, the projection is rounding noise that scaling amplifies.
    user_factors[np.linalg.norm(user_factors, axis=1) < 1e-3] = 0
    axes, singular_values = (
        array[..., :dimensions] for array in svd.compute_principal_axes(user_factors)
    )
    scales = singular_values.clip(
        max=singular_values[:CLIPPED_SINGULAR_VALUE_COUNT].min(initial=np.inf)
    )
    return np.asarray(matrix.T @ (user_factors @ (axes * scales / singular_values**2)), np.float32)
