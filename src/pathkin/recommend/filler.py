"""Lists that consist of filler only."""

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import I64, Array, i64
from pathkin.compute.jit import compile_kernel
from pathkin.recommend import selection
from pathkin.recommend.histories import Histories, clear_history_flags, set_history_flags
from pathkin.recommend.selection import RecommendationBatch, SelectionOptions


def select_filler(histories: Histories, options: SelectionOptions) -> RecommendationBatch:
    """Return each query's first `k` eligible items of `options.fallback_items`."""
    output = selection.allocate_batch(len(histories.queries.start), options.k)
    flags = np.zeros(len(options.popularity), np.uint8)
    keys = np.empty(topk.SORT_SCRATCH_SLOTS, np.int64)
    return selection.truncate_batch(output, _select_filler(histories, options, flags, keys, output))


@compile_kernel
def _select_filler(
    histories: Histories,
    options: SelectionOptions,
    flags: Array,
    keys: I64,
    output: RecommendationBatch,
) -> int:
    output_offset, no_source_items = i64(0), output.source_items[:0]
    for query in range(len(histories.queries.start)):
        set_history_flags(histories, query, flags)
        output.row_lengths[query] = selection.select_top_k(
            options,
            histories.queries.snapshot[query],
            keys,
            i64(0),
            no_source_items,
            flags,
            output,
            output_offset,
        )
        output_offset += output.row_lengths[query]
        clear_history_flags(histories, query, flags)
    return output_offset
