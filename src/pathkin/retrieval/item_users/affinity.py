"""A user's affinity to some items: their neighbours' share of the history, and a factor cosine."""

import numpy as np
lazy from scipy import sparse

from pathkin.compute.arrays import F32, F64, I64, build_indptr, expand_ranges
from pathkin.retrieval.item_users.factors import MAX_USER_COUNT, FactorIndex
from pathkin.retrieval.item_users.pairs import UserItemPairs

NEIGHBOUR_COUNT = 200
MAX_SAMPLED_USERS = 2000  # Per query. Their histories give the neighbours.
SIMILARITY_EXPONENT = 3
PRIOR_ITEM_COUNT = 10  # Shrinks the affinity of a short history.
BASE_AFFINITY = 1e-4
NEIGHBOUR_EXPONENT = 0.4
COSINE_WEIGHT = 1.8


class AffinityIndex:
    """The counted pairs by user and by item. Neighbours are computed for each query."""

    def __init__(
        self, pairs: UserItemPairs, user_weights: F64, item_count: int, min_support: int
    ) -> None:
        shape = len(user_weights), item_count
        item_counts = np.bincount(pairs.user, minlength=shape[0])
        indptr = build_indptr(item_counts)
        self._min_support = min_support
        self._by_user = sparse.csr_array(
            (np.ones(len(pairs.item), np.float32), pairs.item, indptr), shape
        )
        self._by_item = self._by_user.T.tocsr()
        # A long history is weaker evidence that two of its items are related.
        self._user_weights = user_weights / (item_counts + 1)
        self._item_norms = np.sqrt(self._by_item @ self._user_weights)
        self._user_scales = (1 / (item_counts + PRIOR_ITEM_COUNT)).astype(np.float32)
        # Factors mix all pairs, so they cannot honour a higher `min_support`.
        has_factors = min_support <= 1 and item_counts[:MAX_USER_COUNT].any()
        self._factors = FactorIndex(self._by_user, user_weights) if has_factors else None

    def compute_affinities(self, sources: I64, weights: F64, item: int) -> F32:
        """Return a positive value per user. `weights` is per source and sums to 1.

        A source other than the queried `item` is also evidence by itself.
        """
        item_weights = np.zeros(len(self._item_norms))
        sample_size = max(MAX_SAMPLED_USERS // max(len(sources), 1), self._min_support)
        for source, weight in zip(sources, weights, strict=True):
            neighbours, shares = self._find_neighbours(source, sample_size)
            item_weights[neighbours] += weight * shares
            item_weights[source] += weight * (source != item)
        items = np.flatnonzero(item_weights > 0)
        affinities: F32 = item_weights[items].astype(np.float32) @ self._by_item[items]
        affinities *= self._user_scales
        affinities += BASE_AFFINITY
        affinities **= NEIGHBOUR_EXPONENT
        if self._factors is not None:
            cosines = self._factors.compute_cosines(sources, weights)
            affinities[: len(cosines)] *= np.exp(COSINE_WEIGHT * cosines)
        return affinities

    def _find_neighbours(self, source: int, sample_size: int) -> tuple[I64, F64]:
        """Return the items with the highest cosine to `source`, and weights that sum to 1."""
        start, stop = self._by_item.indptr[source : source + 2]
        count = min(stop - start, sample_size)
        users = self._by_item.indices[start + np.arange(count) * (stop - start) // max(count, 1)]
        starts = self._by_user.indptr[users]
        lengths = self._by_user.indptr[users + 1] - starts
        items, inverse, supports = np.unique(
            self._by_user.indices[expand_ranges(starts, lengths)],
            return_inverse=True,
            return_counts=True,
        )
        cosines = np.bincount(inverse, np.repeat(self._user_weights[users], lengths))
        cosines = cosines / self._item_norms[items]
        kept = np.flatnonzero((supports >= self._min_support) & (items != source))
        # Rounding removes the noise of summation order, so that ties go to the lower code.
        kept = kept[np.argsort(-cosines[kept].astype(np.float32), kind="stable")[:NEIGHBOUR_COUNT]]
        shares = (cosines[kept] / cosines[kept].max(initial=0)) ** SIMILARITY_EXPONENT
        return items[kept], shares / shares.sum()
