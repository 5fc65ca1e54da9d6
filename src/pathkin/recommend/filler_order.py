"""The order of the filler, and its restriction to a filter."""

from functools import cached_property

import numpy as np

from pathkin.compute.arrays import Codes, Mask

# If at least 1 in this many items is allowed, a scan of the whole order soon finds enough of them.
_MIN_SCANNED_DENSITY = 64


class FillerOrder:
    def __init__(self, items: Codes) -> None:
        """`items` has one row, or one per trend snapshot. Each is a permutation of the codes."""
        self.items = items

    @cached_property
    def _ranks(self) -> Codes:
        ranks = np.empty_like(self.items)
        np.put_along_axis(ranks, self.items, np.arange(ranks.shape[1], dtype=np.uint32), axis=1)
        return ranks

    def select_items(self, mask: Mask, allowed_count: int, *, is_batch: bool) -> Codes:
        """Return rows in this order with every item of `mask`, and others if that is faster."""
        item_count = self.items.shape[1]
        if not is_batch and allowed_count * _MIN_SCANNED_DENSITY >= item_count:
            return self.items
        ranks = np.sort(self._ranks.take(np.flatnonzero(mask[:item_count]), axis=1), axis=1)
        return np.ascontiguousarray(np.take_along_axis(self.items, ranks, axis=1))
