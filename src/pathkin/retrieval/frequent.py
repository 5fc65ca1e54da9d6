"""The method "frequent": a history's own items, by their number of baskets or events."""

from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, I64, Array, Codes, Mask, i64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.weighting import find_target_types
from pathkin.recommend import selection
from pathkin.recommend.histories import Histories, clear_history_flags, set_history_flags
from pathkin.recommend.repeats import COUNTER_SIZE, STEP_COUNT, count_step
from pathkin.recommend.selection import ONLY_REPEATS, RecommendationBatch, SelectionOptions
from pathkin.recommend.trends import compute_trending_scores
from pathkin.retrieval.base import RetrieverInputs


class _Scratch(NamedTuple):
    flags: Array
    counters: I64  # Per item.
    source_by_item: Codes
    keys: I64


class FrequentRecommender:
    """A score is the count plus a fraction below 1/2, which orders equal counts by trend."""

    def __init__(self, inputs: RetrieverInputs) -> None:
        self._is_target_type = find_target_types(inputs.log, inputs.config.target_types)

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        item_count = len(options.popularity)
        scratch = _Scratch(
            np.zeros(item_count, np.uint8),
            np.zeros((item_count, COUNTER_SIZE), np.int64),
            np.empty(item_count, np.uint32),
            np.empty(item_count + topk.SORT_SCRATCH_SLOTS, np.int64),
        )
        output = selection.allocate_batch(stop - start, options.k)
        hit_count = _select_frequent_items(
            histories.slice_queries(start, stop),
            options._replace(repeats=ONLY_REPEATS),
            options,
            self._is_target_type,
            compute_trending_scores(histories.trends),
            scratch,
            output,
        )
        return selection.truncate_batch(output, hit_count)


@compile_kernel
def _select_frequent_items(
    histories: Histories,
    history_options: SelectionOptions,
    filler_options: SelectionOptions,
    is_target_type: Mask,
    trending_scores: F32,
    scratch: _Scratch,
    output: RecommendationBatch,
) -> int:
    flags, counters, source_by_item, keys = scratch
    output_offset = i64(0)
    for query, snapshot in enumerate(histories.queries.snapshot):
        set_history_flags(histories, query, flags)
        item_count = _count_items(
            histories, query, is_target_type, trending_scores[snapshot], counters, keys
        )
        topk.sort_smallest_keys(keys, item_count, item_count)
        key_count = i64(0)
        for trend_rank in range(item_count):
            item = topk.unpack_code(keys[trend_rank])
            score = counters[item, STEP_COUNT] + 0.5 * (1 - (trend_rank + 1) / item_count)
            counters[item, STEP_COUNT], source_by_item[item] = 0, item
            keys[key_count] = selection.make_sort_key(history_options, score, item)
            key_count += selection.is_item_eligible(history_options, flags, item)
        output.row_lengths[query] = selection.select_top_k(
            filler_options, snapshot, keys, key_count, source_by_item, flags, output, output_offset
        )
        output_offset += output.row_lengths[query]
        clear_history_flags(histories, query, flags)
    return output_offset


@compile_inline
def _count_items(
    histories: Histories,
    query: int,
    is_target_type: Mask,
    trending_scores: F32,
    counters: I64,
    keys: I64,
) -> int:
    """Fill `counters`, and `keys` with each counted item's trend. Return the item count."""
    events, item_count = histories.events, i64(0)
    for event_index in range(histories.queries.start[query], histories.queries.stop[query]):
        if len(events.event_type) and not is_target_type[events.event_type[event_index]]:
            continue
        item = events.item[event_index]
        is_new = counters[item, STEP_COUNT] == 0
        count_step(histories, event_index, counters[item])
        if is_new and counters[item, STEP_COUNT]:
            keys[item_count] = topk.pack_key(trending_scores[item], item)
            item_count += 1
    return item_count
