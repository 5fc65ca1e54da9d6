"""The input and output types that all feature kernels share."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, Codes, Mask
from pathkin.compute.simd import allocate_aligned_zeros
from pathkin.ranker.candidates import MAX_CANDIDATES, CandidateAccumulator
from pathkin.ranker.features.layout import FEATURE_COUNT
from pathkin.ranker.item_statistics import EMBEDDING_DIMENSIONS
from pathkin.ranker.profile import ProfileSummary
from pathkin.retrieval.paths.dijkstra import DijkstraState, allocate_dijkstra_state

MAX_SETTLED_ITEMS = 150  # Per shortest-path search.


class FeatureQuery(NamedTuple):
    """One history and its selected candidates."""

    accumulator: CandidateAccumulator
    summary: ProfileSummary
    sources: Codes  # Not empty. Without a cart or baskets, the first is the latest item.
    items: Codes  # The candidates, in the order of `accumulator.selected_rows`.
    unseen_count: int
    trend_values: F32  # Of the query's snapshot.
    time_since_snapshot: float


class FeatureMatrix(NamedTuple):
    """The feature rows of one query, and the buffers that the kernels reuse."""

    rows: F32  # Candidate i has row i + 1. Row 0 discards writes for other items, without a branch.
    row_by_item: Codes  # All 0 between queries.
    items: Codes  # The buffer for `FeatureQuery.items`.
    history_vectors: F32  # The sum of the sources' embeddings under each of their weights.
    dijkstra_state: DijkstraState
    allow_all_mask: Mask


def allocate_feature_matrix(item_count: int) -> FeatureMatrix:
    return FeatureMatrix(
        rows=allocate_aligned_zeros((MAX_CANDIDATES + 1, FEATURE_COUNT), np.float32),
        row_by_item=np.zeros(item_count, np.uint32),
        items=np.empty(MAX_CANDIDATES, np.uint32),
        history_vectors=allocate_aligned_zeros((3, EMBEDDING_DIMENSIONS), np.float32),
        dijkstra_state=allocate_dijkstra_state(item_count, MAX_SETTLED_ITEMS + 1),
        allow_all_mask=np.empty(0, np.bool_),
    )
