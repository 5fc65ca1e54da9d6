"""The trend snapshots that serve a batch of queries, and the item orders derived from them."""

from functools import cached_property

import numpy as np

from pathkin.compute.arrays import I64
from pathkin.recommend.filler_order import FillerOrder
from pathkin.recommend.trends import LIFT, Trends, compute_trending_scores

_MAX_SNAPSHOTS = 64
_MAX_SNAPSHOT_ROWS = 4_000_000  # Snapshots times items.
# An item is rising if it is among this many top items, and has at least this `LIFT`.
_MAX_RISING_RANK = 20
_MIN_RISING_LIFT = 3.0


class TrendSnapshots:
    def __init__(self, trends: Trends) -> None:
        self.trends = trends

    @cached_property
    def trending_order(self) -> FillerOrder:
        """Per snapshot: all items by descending trending score."""
        scores = compute_trending_scores(self.trends)
        return FillerOrder(np.argsort(-scores, axis=1, kind="stable").astype(np.uint32, order="C"))

    @cached_property
    def rising_items(self) -> frozenset[int]:
        """The top items of the first snapshot whose share is far above their all-time share."""
        top_items = self.trends.top_items[0, :_MAX_RISING_RANK]
        is_rising = self.trends.values[0, top_items, LIFT] >= _MIN_RISING_LIFT
        return frozenset(top_items[is_rising].tolist() if self.trends.half_life_seconds else ())


def select_snapshot_times(query_times: I64, item_count: int) -> I64:
    """Return the distinct `query_times`, or quantiles that include the first if there are many."""
    max_count = max(1, min(_MAX_SNAPSHOTS, _MAX_SNAPSHOT_ROWS // item_count))
    if len(distinct_times := np.unique(query_times)) <= max_count:
        return distinct_times
    return np.unique(np.sort(query_times)[np.arange(max_count) * len(query_times) // max_count])
