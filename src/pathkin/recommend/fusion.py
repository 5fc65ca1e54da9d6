"""Recommend by summing the neighbour lists of a cart's and a history's latest items.

An item's score is its sum over the first `NEIGHBOUR_LIST_LENGTH` entries of those lists. If too few
items are eligible, the latest item's list is extended, then that of the item before it, and so on.
Neither `k` nor a filter changes this order: they only select from it.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import (
    F64,
    I64,
    NO_CODE,
    Array,
    Codes,
    Mask,
    Offsets,
    RankedLists,
    build_indptr,
    expand_ranges,
)
from pathkin.compute.jit import compile_kernel
from pathkin.methods import FusionSettings
from pathkin.recommend import selection
from pathkin.recommend.histories import (
    DISLIKED,
    MAX_RECENT_ITEMS,
    SELECTED,
    Histories,
    clear_history_flags,
    get_cart_slice,
    set_history_flags,
)
from pathkin.recommend.selection import RecommendationBatch, SelectionOptions
from pathkin.recommend.trends import FORECAST, LIFT, OVERALL_SHARE, Trends

NeighbourFunction = Callable[[I64, int, Mask, int, int], RankedLists]
NEIGHBOUR_LIST_LENGTH = 200
MAX_BASKET_ITEMS = 60  # The maximum number of source items from a cart, and from past baskets.
MAX_SOURCE_ITEMS = 2 * MAX_BASKET_ITEMS
# The columns of the per-item sums.
_TOTAL, _MAX_TERM = range(2)


def fuse_neighbour_lists(
    settings: FusionSettings,
    find_neighbours: NeighbourFunction,
    histories: Histories,
    options: SelectionOptions,
    start: int,
    stop: int,
) -> RecommendationBatch:
    """Recommend for the queries `start:stop`."""
    histories = histories.slice_queries(start, stop)
    item_count = len(options.popularity)
    flags = np.zeros(item_count, np.uint8)
    recent_items, weights = np.empty(MAX_SOURCE_ITEMS, np.uint32), np.empty(MAX_SOURCE_ITEMS)
    row_by_item = np.zeros(item_count, np.int64)
    _mark_source_items(histories, flags, recent_items, weights, row_by_item)
    sources = np.flatnonzero(row_by_item)
    row_by_item[sources] = np.arange(len(sources))
    allow_all_mask = options.allowed[:0]
    lists = find_neighbours(sources, NEIGHBOUR_LIST_LENGTH, allow_all_mask, 0, len(sources))
    scores = lists.scores
    if settings.uses_ranks:
        scores = 1 / np.sqrt(expand_ranges(np.ones_like(lists.row_lengths), lists.row_lengths))
    neighbours = row_by_item, build_indptr(lists.row_lengths), lists.codes, scores
    sums, source_by_item = np.zeros((item_count, 2)), np.empty(item_count, np.uint32)
    scratch = flags, recent_items, weights, sums, source_by_item
    keys = np.empty(item_count + topk.SORT_SCRATCH_SLOTS, np.int64)
    output = selection.allocate_batch(stop - start, options.k)
    needs_extension = np.zeros(stop - start, np.bool_)
    parameters = float(settings.recency_decay), _compute_lift_exponents(settings, histories.trends)
    hit_count = _accumulate_and_select(
        histories, options, parameters, neighbours, scratch, keys, needs_extension, output
    )
    if needs_extension.any():
        queries = np.flatnonzero(needs_extension)
        _extend_candidates(find_neighbours, histories, options, queries, output)
    return selection.truncate_batch(output, hit_count)


def _compute_lift_exponents(settings: FusionSettings, trends: Trends) -> F64:
    """Return an exponent per snapshot, which is large where the top items are new, as in news.

    The turnover is the share that the top items have gained over their all-time share, from 0 to 1.
    """
    if not (settings.max_lift_exponent and trends.half_life_seconds):
        return np.zeros(len(trends.time))
    rows = np.arange(len(trends.time))[:, None], trends.top_items
    gains = trends.values[*rows, FORECAST] - trends.values[*rows, OVERALL_SHARE]
    turnover = gains.clip(0).sum(axis=1, dtype=np.float64)
    return np.asarray(settings.max_lift_exponent * turnover**2)


def _extend_candidates(
    find_neighbours: NeighbourFunction,
    histories: Histories,
    options: SelectionOptions,
    queries: I64,
    output: RecommendationBatch,
) -> None:
    """Replace the filler hits of `queries` by neighbours beyond `NEIGHBOUR_LIST_LENGTH`."""
    flags = np.zeros(len(options.popularity), np.uint8)
    recent_items, weights = np.empty(MAX_SOURCE_ITEMS, np.uint32), np.empty(MAX_SOURCE_ITEMS)
    indptr = build_indptr(output.row_lengths)

    @lru_cache(1024)
    def find_allowed_neighbours(source: int, depth: int) -> Codes:
        return find_neighbours(np.array([source], np.int64), depth, options.allowed, 0, 1).codes

    for query in queries.tolist():
        query_slice = slice(indptr[query], indptr[query + 1])
        codes, scores = output.codes[query_slice], output.scores[query_slice]
        source_items = output.source_items[query_slice]
        history = histories.events.item[
            histories.queries.start[query] : histories.queries.stop[query]
        ]
        cart = histories.cart_item[
            histories.queries.cart_start[query] : histories.queries.cart_stop[query]
        ]
        ranked_count = hit_count = int(np.count_nonzero(source_items != NO_CODE))
        filler = codes[ranked_count:].copy()
        # The depth exceeds all seen and selected items. A power of 2 lets queries share the cache.
        depth = 1 << int(options.k + len(history) + len(cart)).bit_length()
        source_count = load_source_items(histories, query, 1.0, flags, recent_items, weights)
        for source in recent_items[:source_count].tolist():
            flags[codes[:hit_count]] |= SELECTED
            neighbours = find_allowed_neighbours(source, depth)
            hit_count = _append_eligible_items(
                options, flags, neighbours, source, hit_count, codes, source_items
            )
            if hit_count == len(codes):
                break
        codes[hit_count:] = filler[flags[filler] & SELECTED == 0][: len(codes) - hit_count]
        min_score = scores[ranked_count - 1] if ranked_count else 1.0
        scores[ranked_count:hit_count] = min_score / np.arange(2, hit_count - ranked_count + 2)
        flags[codes] = flags[history] = flags[cart] = 0


@compile_kernel
def load_source_items(
    histories: Histories, query: int, decay: float, flags: Array, sources: Codes, weights: F64
) -> int:
    """Set `flags`, and fill `sources` and `weights`, latest step first. Return the source count.

    A step is the cart, a basket, or an event if the log has no baskets. Dislikes are skipped.
    """
    set_history_flags(histories, query, flags)
    cart = histories.cart_item[get_cart_slice(histories, query)]
    source_count = cart_size = min(len(cart), MAX_BASKET_ITEMS)
    for index in range(cart_size):
        sources[index], weights[index] = cart[index], 1.0
    max_count = cart_size + (MAX_BASKET_ITEMS if histories.has_baskets else MAX_RECENT_ITEMS)
    events, event_index = histories.events, histories.queries.stop[query]
    weight, total_weight, step_time = 1.0, 0.0, 0
    while event_index > histories.queries.start[query] and source_count < max_count:
        event_index -= 1
        if flags[events.item[event_index]] & DISLIKED:
            continue
        time = events.time[event_index] if len(events.time) else 0
        if source_count > cart_size and not (histories.has_baskets and time == step_time):
            weight *= decay
        sources[source_count], weights[source_count] = events.item[event_index], weight
        source_count, total_weight, step_time = source_count + 1, total_weight + weight, time
    if cart_size and total_weight:
        # The history is one step older, and its total weight must not exceed the cart's.
        scale = decay * min(1.0, cart_size / total_weight)
        for index in range(cart_size, source_count):
            weights[index] *= scale
    return source_count


@compile_kernel
def _append_eligible_items(
    options: SelectionOptions,
    flags: Array,
    neighbours: Codes,
    source: int,
    hit_count: int,
    codes: Codes,
    source_items: Codes,
) -> int:
    for item in neighbours:
        if hit_count < len(codes) and selection.is_item_eligible(options, flags, item):
            codes[hit_count], source_items[hit_count] = item, source
            flags[item] |= SELECTED
            hit_count += 1
    return hit_count


@compile_kernel
def _mark_source_items(
    histories: Histories, flags: Array, recent_items: Codes, weights: F64, is_source: I64
) -> None:
    for query in range(len(histories.queries.start)):
        source_count = load_source_items(histories, query, 1.0, flags, recent_items, weights)
        for item in recent_items[:source_count]:
            is_source[item] = 1
        clear_history_flags(histories, query, flags)


@compile_kernel
def _accumulate_and_select(
    histories: Histories,
    options: SelectionOptions,
    parameters: tuple[float, F64],
    neighbours: tuple[I64, Offsets, Codes, F64],
    scratch: tuple[Array, Codes, F64, F64, Codes],
    keys: I64,
    needs_extension: Mask,
    output: RecommendationBatch,
) -> int:
    row_by_item, indptr, codes, scores = neighbours
    flags, recent_items, weights, sums, source_by_item = scratch
    decay, lift_exponents = parameters
    output_offset = 0
    for query in range(len(histories.queries.start)):
        key_count, is_truncated, snapshot = 0, False, histories.queries.snapshot[query]
        lift_exponent = lift_exponents[snapshot]
        source_count = load_source_items(histories, query, decay, flags, recent_items, weights)
        for source_index, source in enumerate(recent_items[:source_count]):
            weight = weights[source_index]
            start, stop = indptr[row_by_item[source]], indptr[row_by_item[source] + 1]
            is_truncated |= stop - start == NEIGHBOUR_LIST_LENGTH
            # Index `start - 1` denotes the source, which has the maximum similarity to itself.
            for index in range(start - 1, stop):
                item, term = (
                    (source, weight) if index < start else (codes[index], weight * scores[index])
                )
                if selection.is_item_eligible(options, flags, item):
                    keys[key_count] = item
                    key_count += sums[item, _TOTAL] == 0
                    sums[item, _TOTAL] += term
                    if term > sums[item, _MAX_TERM]:
                        sums[item, _MAX_TERM], source_by_item[item] = term, source
        for index in range(key_count):
            item = keys[index]
            if lift_exponent:
                sums[item, _TOTAL] *= histories.trends.values[snapshot, item, LIFT] ** lift_exponent
            keys[index] = selection.make_sort_key(options, sums[item, _TOTAL], item)
            sums[item, _TOTAL] = sums[item, _MAX_TERM] = 0.0
        output.row_lengths[query] = selection.select_top_k(
            options,
            snapshot,
            keys,
            key_count,
            source_by_item,
            flags,
            output,
            output_offset,
        )
        needs_extension[query] = is_truncated and key_count < output.row_lengths[query]
        output_offset += output.row_lengths[query]
        clear_history_flags(histories, query, flags)
    return output_offset
