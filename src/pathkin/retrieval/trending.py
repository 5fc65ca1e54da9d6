"""The method "trending": the same items for everyone, by popularity that decays with time."""

import numpy as np

from pathkin.compute.arrays import F64, I64, Codes
from pathkin.recommend.filler import select_filler
from pathkin.recommend.histories import Histories
from pathkin.recommend.selection import RecommendationBatch, SelectionOptions
from pathkin.recommend.trends import compute_trending_scores
from pathkin.retrieval.base import RetrieverInputs


class TrendingRecommender:
    """Scores the filler order, which is by trend. Items with the score 0 remain filler."""

    def __init__(self, inputs: RetrieverInputs) -> None:
        pass

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        histories = histories.slice_queries(start, stop)
        if options.long_tail > 0:
            items = options.fallback_items
            scores = _compute_scores(histories, options, np.arange(len(items))[:, None], items)
            order = np.argsort(-scores, axis=1, kind="stable")
            options = options._replace(fallback_items=np.take_along_axis(items, order, axis=1))
        batch = select_filler(histories, options)
        snapshots = np.repeat(histories.queries.snapshot, batch.row_lengths)
        return batch._replace(scores=_compute_scores(histories, options, snapshots, batch.codes))


def _compute_scores(
    histories: Histories, options: SelectionOptions, snapshots: I64, items: Codes
) -> F64:
    trends = histories.trends
    scores = compute_trending_scores(trends._replace(values=trends.values[snapshots, items]))
    return np.asarray(scores / options.popularity[items].clip(1) ** options.long_tail, np.float64)
