"""Remove pairs until no item is a hub: an item in more than 10% of the top-10 lists."""

from collections.abc import Callable

import numpy as np

from pathkin.compute.arrays import I64, Array, Codes, Mask, build_indptr, expand_ranges

LIST_LENGTH = 10
_LISTS_PER_OCCURRENCE = 10
_SMALL_CATALOG_HUB_FREQUENCY = 2 * LIST_LENGTH


def limit_hubs(target: Codes, cost: Array, find_lists: Callable[[Mask], tuple[I64, I64]]) -> Mask:
    """Return the mask of the pairs to keep. `target` and `cost` are per pair.

    For such a mask, `find_lists` returns the length of each item's top `LIST_LENGTH` list, and the
    pair that puts each entry in its list. In a graph, that is the last edge of the entry's path.

    With 100 lists or fewer, full lists cannot all meet the limit. It then applies only to the items
    that are in more than twice as many lists as the mean of full lists.
    """
    is_kept = np.ones(len(target), np.bool_)
    is_limited = np.zeros(int(target.max(initial=0)) + 1, np.bool_)
    min_list_count = 0
    while True:
        row_lengths, pairs = find_lists(is_kept)
        # Emptied lists lower the limit, which can empty more lists. The minimum bounds that.
        list_count = max(int(np.count_nonzero(row_lengths)), min_list_count)
        min_list_count = min_list_count or list_count // 2
        max_frequency = max(1, (list_count - 1) // _LISTS_PER_OCCURRENCE)
        frequencies = np.bincount(target[pairs], minlength=len(is_limited))
        is_small_catalog = max_frequency < LIST_LENGTH
        is_limited |= frequencies > (
            _SMALL_CATALOG_HUB_FREQUENCY if is_small_catalog else max_frequency
        )
        is_hub_entry = (is_limited & (frequencies > max_frequency))[target[pairs]]
        if not is_hub_entry.any():
            return is_kept
        ranks = expand_ranges(np.zeros_like(row_lengths), row_lengths)[is_hub_entry]
        is_kept[_find_excess_pairs(target, cost, pairs[is_hub_entry], ranks, max_frequency)] = False


def _find_excess_pairs(
    target: Codes, cost: Array, entry_pairs: I64, entry_ranks: I64, max_frequency: int
) -> I64:
    """Return pairs to remove. A hub keeps those with the best rank, then the lowest cost."""
    by_rank = np.argsort(entry_ranks)
    pairs, first_indices, entry_counts = np.unique(
        entry_pairs[by_rank], return_index=True, return_counts=True
    )
    order = np.lexsort((cost[pairs], entry_ranks[by_rank][first_indices], target[pairs]))
    pairs, entry_counts = pairs[order], entry_counts[order]
    hubs, offsets = target[pairs], build_indptr(entry_counts)
    is_excess = offsets[1:] - offsets[hubs.searchsorted(hubs)] > max_frequency
    # Pairs that serve one list are removed first, since that can take paths off the others.
    is_single = is_excess & (entry_counts == 1)
    return np.asarray(pairs[is_single if is_single.any() else is_excess])
