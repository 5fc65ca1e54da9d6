"""How much of each user's history dates from the periods in which an item was popular.

A user who was active then and did not take the item is less likely to take it now than one who was
absent.
"""

import numpy as np
lazy from scipy import sparse

from pathkin.compute.arrays import F32
from pathkin.retrieval.item_users.pairs import UserItemPairs

PERIOD_COUNT = 24


class ExposureIndex:
    """The number of first events by user and period, and by item and period."""

    def __init__(self, pairs: UserItemPairs, user_count: int, item_count: int) -> None:
        periods = (pairs.first_age * PERIOD_COUNT).astype(np.int32).clip(0, PERIOD_COUNT - 1)
        ones = np.ones(len(periods), np.float32)
        users = pairs.user.astype(np.int32)
        self._by_user = sparse.csc_array((ones, (users, periods)), (user_count, PERIOD_COUNT))
        self._by_item = sparse.csr_array((ones, (pairs.item, periods)), (item_count, PERIOD_COUNT))
        self._period_shares = (np.bincount(periods, minlength=PERIOD_COUNT) + 1) / (len(ones) + 1)
        self._item_counts = np.bincount(pairs.user, minlength=user_count).astype(np.float32)

    def compute_exposures(self, item: int) -> F32:
        """Return a positive ratio per user. It is 1 if the item's share was constant over time."""
        counts = self._by_item[[item]].toarray()[0]
        lifts = (counts / self._period_shares + 1) / (counts.sum() + 1)
        exposures: F32 = self._by_user @ lifts.astype(np.float32)
        exposures += 1
        exposures /= self._item_counts + 1
        return exposures
