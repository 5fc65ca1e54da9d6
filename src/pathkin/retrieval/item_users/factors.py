"""The cosine between each user and an item's users, in a low-rank space."""

from typing import Any

import numpy as np
lazy from scipy import sparse

from pathkin.compute.arrays import F32, F64, I64, Array
from pathkin.compute.svd import limit_blas_threads, project_rows

RANK = 48
MAX_USER_COUNT = 30_000  # Bounds time and memory. Short histories gain little from factors.
NORM_SMOOTHING = 0.01  # Keeps rounding noise in a near-zero vector from becoming a direction.


class FactorIndex:
    """Centered vectors for the first `MAX_USER_COUNT` rows of a binary user-item matrix."""

    def __init__(self, matrix: Any, user_weights: F64) -> None:
        matrix, user_weights = matrix[:MAX_USER_COUNT], user_weights[:MAX_USER_COUNT]
        self._items = np.unique(matrix.indices)
        matrix = matrix[:, self._items]
        idf = np.log1p(matrix.shape[0] / matrix.sum(axis=0))
        row_scales = 1 / np.sqrt((matrix @ idf**2).clip(1e-9))
        weighted = sparse.diags_array(row_scales) @ matrix @ sparse.diags_array(idf)
        with limit_blas_threads():
            vectors = _normalize_rows(project_rows(weighted.astype(np.float32), RANK, 3))
        # Without centering, every item's vector would be near that of the mean user.
        vectors -= np.average(vectors, axis=0, weights=matrix.sum(axis=1) * user_weights)
        self._user_vectors = _normalize_rows(vectors)
        self._by_item = (sparse.diags_array(user_weights.astype(np.float32)) @ matrix).T.tocsr()

    def compute_cosines(self, sources: I64, weights: F64) -> F32:
        """Return the mean over `sources` by `weights`, for each user who has a vector."""
        rows = self._items.searchsorted(sources).clip(max=len(self._items) - 1)
        source_vectors = _normalize_rows(self._by_item[rows] @ self._user_vectors)
        query = (source_vectors * (weights * (self._items[rows] == sources))[:, None]).sum(axis=0)
        # Unlike BLAS, `einsum` rounds every row alike, so equal histories get equal scores.
        return np.asarray(np.einsum("ij,j->i", self._user_vectors, query.astype(np.float32)))


def _normalize_rows(vectors: Array) -> F32:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / (norms + NORM_SMOOTHING), np.float32)
