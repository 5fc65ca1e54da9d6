"""Items by popularity: the method "popular", and the filler on a log without a clock."""

import numpy as np

from pathkin.compute.arrays import Codes
from pathkin.events.log import EventLog
from pathkin.events.weighting import find_dislikes
from pathkin.recommend.filler import select_filler
from pathkin.recommend.histories import Histories
from pathkin.recommend.selection import RecommendationBatch, SelectionOptions
from pathkin.retrieval.base import RetrieverInputs


def rank_items_by_popularity(log: EventLog) -> Codes:
    """Return the item codes in descending order of event count, excluding dislikes."""
    disliked_items = log.item[: len(log.rating)][find_dislikes(log)]
    dislike_counts = np.bincount(disliked_items, minlength=log.n_items)
    return np.argsort(dislike_counts - log.item_event_counts, kind="stable").astype(np.uint32)


class PopularRecommender:
    """Has no candidates, so every hit is filler."""

    def __init__(self, inputs: RetrieverInputs) -> None:
        pass

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        return select_filler(histories.slice_queries(start, stop), options)
