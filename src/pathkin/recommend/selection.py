"""The last step of every method: select the top k eligible items, and pad with popular ones."""

from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F64, I64, NO_CODE, Array, Codes, Mask
from pathkin.compute.jit import compile_inline
from pathkin.recommend.histories import DISLIKED, IN_CART, SEEN, SELECTED

NO_REPEATS, ALLOW_REPEATS, ONLY_REPEATS = range(3)
_MIN_SCORE = 1e-37  # Positive in float32. Only filler has the score 0.


class SelectionOptions(NamedTuple):
    k: int
    repeats: int  # `NO_REPEATS`, `ALLOW_REPEATS` or `ONLY_REPEATS`.
    long_tail: float
    allowed: Mask  # An empty mask allows all items.
    fallback_items: Codes  # The allowed items in filler order: one row, or one per trend snapshot.
    popularity: I64  # Per item.


class RecommendationBatch(NamedTuple):
    """The fields of `RankedLists`, and an attribution for each hit."""

    row_lengths: I64
    codes: Codes
    scores: F64
    source_items: Codes  # The history item with the largest contribution, or `NO_CODE`.


def allocate_batch(query_count: int, k: int) -> RecommendationBatch:
    codes, source_items = np.empty((2, query_count * k), np.uint32)
    row_lengths = np.zeros(query_count, np.int64)
    return RecommendationBatch(row_lengths, codes, np.empty(query_count * k), source_items)


def truncate_batch(batch: RecommendationBatch, hit_count: int) -> RecommendationBatch:
    return RecommendationBatch(
        batch.row_lengths,
        batch.codes[:hit_count],
        batch.scores[:hit_count],
        batch.source_items[:hit_count],
    )


@compile_inline
def is_item_eligible(options: SelectionOptions, flags: Array, item: int) -> bool:
    ignored_flags = SEEN if options.repeats == ALLOW_REPEATS else 0
    required_flags = SEEN if options.repeats == ONLY_REPEATS else 0
    has_required_flags = (flags[item] & ~ignored_flags) == required_flags
    return bool(has_required_flags & (len(options.allowed) == 0 or options.allowed[item]))


@compile_inline
def make_sort_key(options: SelectionOptions, score: float, item: int) -> int:
    """Return the sort key of a positive `score` divided by popularity ** `options.long_tail`."""
    if options.long_tail > 0:
        score /= max(options.popularity[item], 1) ** options.long_tail
    return topk.pack_key(max(score, _MIN_SCORE), item)


@compile_inline
def select_top_k(
    options: SelectionOptions,
    snapshot: int,
    keys: I64,
    key_count: int,
    source_by_item: Codes,
    flags: Array,
    output: RecommendationBatch,
    output_offset: int,
) -> int:
    """Write one query's hits at `output_offset`, from its candidates' `keys`. Return the hit count.

    Filler has the score 0, which is below that of every other hit.
    """
    hit_count = ranked_count = topk.sort_smallest_keys(keys, key_count, options.k)
    for rank in range(ranked_count):
        output.codes[output_offset + rank] = item = topk.unpack_code(keys[rank])
        output.scores[output_offset + rank] = topk.unpack_score(keys[rank])
        output.source_items[output_offset + rank] = source_by_item[item]
        flags[item] |= SELECTED
    for item in options.fallback_items[min(snapshot, len(options.fallback_items) - 1)]:
        if hit_count == options.k:
            break
        if is_item_eligible(options, flags, item):
            output.codes[output_offset + hit_count] = item
            output.scores[output_offset + hit_count] = 0.0
            output.source_items[output_offset + hit_count] = NO_CODE
            hit_count += 1
    for item in output.codes[output_offset : output_offset + ranked_count]:
        flags[item] &= SEEN | DISLIKED | IN_CART
    return hit_count
