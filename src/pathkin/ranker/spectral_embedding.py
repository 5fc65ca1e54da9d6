"""Global fits to the co-occurrence matrix: a spectral embedding, and sequence position scores."""

import numpy as np
lazy from scipy import sparse

from pathkin.compute import svd
from pathkin.compute.arrays import F32, I64, build_indptr, expand_ranges
from pathkin.ranker.cooccurrence import BACKWARD, FORWARD, NEXT, UNDIRECTED, CooccurrenceRows

DIMENSIONS = 128
_MAX_COOCCURRENCES = 2_500_000
_MAX_TRANSITIONS = 1_000_000


def normalize_rows(vectors: F32) -> F32:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def compute_spectral_embedding(cooccurrences: CooccurrenceRows, item_count: int) -> F32:
    """Return unit vectors for the first `item_count` items, from the top pairs among them."""
    row_lengths, pair_indices = _select_top_cooccurrences(
        cooccurrences.row_lengths[:item_count], _MAX_COOCCURRENCES
    )
    counts = cooccurrences.counts[pair_indices]
    target = cooccurrences.target[pair_indices].astype(np.int32)
    weights = counts[:, UNDIRECTED] + np.float32(0.3) * (counts[:, FORWARD] + counts[:, BACKWARD])
    indptr = build_indptr(row_lengths).astype(np.int32)
    shape = item_count, len(cooccurrences.row_lengths)
    matrix = sparse.csr_array((weights, target, indptr), shape)[:, :item_count]
    matrix = matrix + matrix.T
    degree = matrix.sum(axis=1)
    # Adding the median keeps the leading eigenvectors from localizing on clusters of rare items.
    scale = (1 / np.sqrt(degree + np.median(degree) + 1e-9)).astype(np.float32)
    matrix.data *= scale[matrix.indices] * np.repeat(scale, np.diff(matrix.indptr))
    projected = svd.project_rows(matrix, DIMENSIONS + 8, 3)
    vectors = projected @ svd.compute_principal_axes(projected)[0][:, :DIMENSIONS]
    return np.pad(normalize_rows(vectors), ((0, 0), (0, DIMENSIONS - vectors.shape[1])))


def fit_position_scores(cooccurrences: CooccurrenceRows) -> F32:
    """Return how late each item occurs in sequences, by a Bradley-Terry fit to the transitions."""
    item_count = len(cooccurrences.row_lengths)
    pair_indices = np.flatnonzero(cooccurrences.counts[:, NEXT] > 0)
    pair_indices = pair_indices[:: len(pair_indices) // _MAX_TRANSITIONS + 1]
    indptr = build_indptr(cooccurrences.row_lengths)
    source = np.searchsorted(indptr, pair_indices, side="right") - 1
    target = cooccurrences.target[pair_indices].astype(np.int64)
    user_counts = cooccurrences.counts[pair_indices, NEXT]
    regularization = 0.1
    out_degree = np.bincount(source, user_counts, item_count)
    in_degree = np.bincount(target, user_counts, item_count)
    curvature = (out_degree + in_degree) / 4 + regularization
    scores = np.zeros(item_count, np.float32)
    for _ in range(60):
        probability = 1 / (1 + np.exp(scores[source] - scores[target]))
        # The likelihood has label noise: each direction has a probability of at least 0.1.
        pair_gradient = user_counts * probability * (1 - probability) / (0.125 + probability)
        gradient = (
            np.bincount(target, pair_gradient, item_count)
            - np.bincount(source, pair_gradient, item_count)
            - regularization * scores
        )
        scores += (0.9 * gradient / curvature).astype(np.float32)
    return scores


def _select_top_cooccurrences(row_lengths: I64, budget: int) -> tuple[I64, I64]:
    """Return the row lengths truncated to a total of about `budget`, and their pair indices."""
    fraction = min(1.0, budget / max(int(row_lengths.sum()), 1))
    truncated_lengths = np.ceil(row_lengths * fraction).astype(np.int64)
    return truncated_lengths, expand_ranges(build_indptr(row_lengths)[:-1], truncated_lengths)
