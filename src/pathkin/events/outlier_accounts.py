"""Recognise accounts, such as crawlers, that have far more distinct items than the log's users.

An account with n items relates n² pairs, so it dominates both the results and the cost of
item-item methods. Repeats add no pair, and are not counted. The rule depends only on the events
in the log, so it gives the same result after an update and after a refit.
"""

import numpy as np

from pathkin.compute.arrays import I64, Codes, Mask, Offsets, u64
from pathkin.compute.jit import compile_kernel

# The multiples apply to `_compute_reference_count`. Among the benchmark logs, the largest multiple
# is 28 (Amazon Toys), and the largest fraction of all items is 44% (Online Retail).
MAX_MULTIPLE = 40
MIN_LIMIT = 250
MAX_CRAWLER_MULTIPLE = 8  # This and the next apply to an account with over half of all items.
MIN_CRAWLER_LIMIT = 50


def find_outlier_accounts(indptr: Offsets, item: Codes, item_event_counts: I64) -> Mask:
    """Return whether each user is an outlier account. The arguments are `EventLog` arrays."""
    item_counts = np.diff(indptr)
    if item_counts.max(initial=0) <= MIN_CRAWLER_LIMIT:
        return np.zeros(len(item_counts), np.bool_)
    _count_distinct_items(indptr, item, np.zeros(len(item_event_counts), np.uint32), item_counts)
    half_catalog = int(np.count_nonzero(item_event_counts)) // 2
    reference_count = _compute_reference_count(item_counts, half_catalog)
    return item_counts > min(
        max(MIN_LIMIT, MAX_MULTIPLE * reference_count),
        max(MIN_CRAWLER_LIMIT, MAX_CRAWLER_MULTIPLE * reference_count, half_catalog),
    )


def _compute_reference_count(item_counts: I64, half_catalog: int) -> int:
    """Return the 95th percentile of `item_counts`, but at least the 75th.

    Each count above `half_catalog` lowers the percentile by one rank, so that crawlers do not raise
    the result even where they exceed 5% of the users.
    """
    user_count = int(np.count_nonzero(item_counts))
    crawler_count = int(np.count_nonzero(item_counts > half_catalog))
    rank = min(-(-user_count // 20) + crawler_count, user_count // 4)
    return int(np.partition(item_counts, -1 - rank)[-1 - rank])


@compile_kernel
def _count_distinct_items(indptr: Offsets, item: Codes, last_user_by_item: Codes, out: I64) -> None:
    for user in range(len(out)):
        item_count = 0
        for event_index in range(indptr[user], indptr[user + 1]):
            code = item[u64(event_index)]
            item_count += last_user_by_item[code] != user + 1
            last_user_by_item[code] = user + 1
        out[user] = item_count
