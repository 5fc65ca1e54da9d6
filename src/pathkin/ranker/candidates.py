"""Collect a history's candidates, each with a heuristic score.

They are the items within two co-occurrence hops of its sources, their content neighbours, the
trending items weighted by the history's factors, and its own items.
"""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, I64, NO_CODE, Array, Codes, f32, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import allocate_aligned_zeros
from pathkin.compute.vectors import add_scaled_vector, compute_dot
from pathkin.ranker import factors
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.cooccurrence import MAX_COOCCURRENCES_PER_ITEM, compute_affinity
from pathkin.ranker.item_statistics import FACTOR_SCALE, ItemStatistics
from pathkin.ranker.profile import (
    LAST_STEP,
    LONG_TERM,
    MAX_DISTINCT_ITEMS,
    MEDIUM_COUNT,
    SHORT_TERM,
    SLOW_COUNT,
    Profile,
    ProfileSummary,
    allocate_profile,
    clear_profile,
)
from pathkin.recommend.histories import MAX_RECENT_ITEMS, SEEN
from pathkin.recommend.trends import FORECAST, LIFT, OVERALL_SHARE, TOP_ITEM_COUNT

# The candidates that the network scores.
MAX_UNSEEN_CANDIDATES = 200
MAX_SEEN_CANDIDATES = 100
MAX_CANDIDATES = MAX_UNSEEN_CANDIDATES + MAX_SEEN_CANDIDATES
_SECOND_HOP_SOURCE_COUNT = 40
_SECOND_HOP_FANOUT = 60  # Co-occurrences read per second-hop source.
# Later sources propose only their top co-occurrences, and halve both second-hop limits.
_FULL_SOURCE_COUNT = 8
_LATE_SOURCE_FANOUT = 100
_MAX_CONTENT_NEIGHBOURS = 50
_CONTENT_WEIGHT = 0.3  # The total score of content candidates, relative to that of co-occurrences.
_CAPACITY = (
    MAX_DISTINCT_ITEMS
    + MAX_RECENT_ITEMS * MAX_COOCCURRENCES_PER_ITEM
    + MAX_RECENT_ITEMS * _MAX_CONTENT_NEIGHBOURS
    + 4 * _SECOND_HOP_SOURCE_COUNT * _SECOND_HOP_FANOUT
    + TOP_ITEM_COUNT
    + 1
)

# The columns of `CandidateAccumulator.sums`. The first three are affinity sums, in the order of
# `Profile.source_weights`. The next three are their second hops.
HOP_LAST_STEP, HOP_SHORT_TERM, HOP_LONG_TERM, MAX_CONTRIBUTION, HEURISTIC_SCORE = range(3, 8)
# Sums of squared content similarities under the same weights, and their second hop.
CONTENT_LAST_STEP, CONTENT_SHORT_TERM, CONTENT_LONG_TERM, CONTENT_HOP = range(8, 12)
_COLUMN_COUNT = 12
# The rows of `CandidateAccumulator.user_factors`.
WHOLE_HISTORY, RECENT_HISTORY, BOTH_HISTORIES = range(3)


class CandidateAccumulator(NamedTuple):
    """A sparse accumulator with one row for each item that one history reaches."""

    profile: Profile  # Its rows are also the first rows here.
    slot: Codes  # Per item: its row in `item` and `sums`, plus 1. All 0 between histories.
    source_item: Codes  # Per item: the source with the largest contribution, or `NO_CODE`.
    flags: Array  # Per item.
    item: Codes
    sums: F32
    keys: I64
    selected_rows: I64  # Unseen candidates by descending heuristic score, then seen ones.
    user_factors: F32  # Scaled so that the mean lift of the trending items is 1.
    lifts: F32  # Per trending item.


def allocate_accumulator(item_count: int) -> CandidateAccumulator:
    slot, source_item = np.zeros((2, item_count), np.uint32)
    return CandidateAccumulator(
        profile=allocate_profile(item_count),
        slot=slot,
        source_item=source_item,
        flags=np.zeros(item_count, np.uint8),
        item=np.empty(_CAPACITY, np.uint32),
        sums=allocate_aligned_zeros((_CAPACITY, _COLUMN_COUNT), np.float32),
        keys=np.empty(_CAPACITY + topk.SORT_SCRATCH_SLOTS, np.int64),
        selected_rows=np.empty(MAX_CANDIDATES, np.int64),
        user_factors=allocate_aligned_zeros((3, factors.DIMENSIONS), np.float32),
        lifts=np.empty(TOP_ITEM_COUNT, np.float32),
    )


@compile_inline
def _get_or_insert_row(
    accumulator: CandidateAccumulator, item: int, row_count: int
) -> tuple[int, int]:
    """Return the row of `item`, and the new row count."""
    existing_slot = i64(accumulator.slot[item])
    accumulator.item[u64(row_count)] = item
    row_count += existing_slot == 0
    accumulator.slot[item] = slot = row_count if existing_slot == 0 else existing_slot
    return u64(slot - 1), row_count


@compile_inline
def _update_attribution(
    accumulator: CandidateAccumulator, row: int, item: int, contribution: float, source: int
) -> None:
    sums = accumulator.sums
    is_larger = contribution > sums[row, MAX_CONTRIBUTION]
    accumulator.source_item[item] = source if is_larger else accumulator.source_item[item]
    sums[row, MAX_CONTRIBUTION] = max(contribution, sums[row, MAX_CONTRIBUTION])


@compile_kernel
def generate_candidates(
    statistics: ItemStatistics,
    content: ContentNeighbours,
    trend_values: F32,
    trending_items: Codes,
    summary: ProfileSummary,
    accumulator: CandidateAccumulator,
) -> int:
    """Fill `accumulator` from its `profile`. Return its row count."""
    profile, sums, damping = accumulator.profile, accumulator.sums, statistics.damping
    row_count = i64(0)
    for item in profile.item[: summary.item_count]:
        row, row_count = _get_or_insert_row(accumulator, item, row_count)
        sums[row, MAX_CONTRIBUTION], accumulator.source_item[item] = np.inf, item
    for index, source in enumerate(profile.source_item[: summary.source_count]):
        weights = profile.source_weights[index]
        last_weight, short_weight, long_weight = weights[0], weights[1], weights[2]
        total_weight, source_damping = short_weight + f32(0.3) * long_weight, damping[source]
        start, stop = statistics.indptr[source], statistics.indptr[source + 1]
        if index >= _FULL_SOURCE_COUNT:
            stop = min(stop, start + _LATE_SOURCE_FANOUT)
        for pair_index in range(start, stop):
            item = statistics.target[u64(pair_index)]
            row, row_count = _get_or_insert_row(accumulator, item, row_count)
            affinity = compute_affinity(statistics.counts, pair_index)
            score = affinity * source_damping * math.sqrt(damping[item])
            sums[row, LAST_STEP] += last_weight * score
            sums[row, SHORT_TERM] += short_weight * score
            sums[row, LONG_TERM] += long_weight * score
            _update_attribution(accumulator, row, item, total_weight * score, source)
    first_hop_count = row_count
    for horizon in range(3):
        row_count = _expand_second_hop(
            statistics,
            summary,
            accumulator,
            horizon,
            HOP_LAST_STEP + horizon,
            first_hop_count,
            row_count,
        )
    total_score = f32(0)
    for row in range(row_count):
        item, item_sums = accumulator.item[row], sums[row]
        hop_score = f32(0.5) * item_sums[HOP_SHORT_TERM] + f32(0.15) * item_sums[HOP_LONG_TERM]
        score = item_sums[SHORT_TERM] + f32(0.3) * item_sums[LONG_TERM]
        score += hop_score * math.sqrt(damping[item])
        item_sums[HEURISTIC_SCORE] = score = score * trend_values[item, LIFT]
        total_score += score
    if len(content.content_target):
        row_count = _add_content_neighbours(
            statistics, content, trend_values, summary, total_score, accumulator, row_count
        )
    if summary.source_count and len(statistics.factors) > 1:
        row_count = _add_trending_items(
            statistics, trend_values, trending_items, summary, total_score, accumulator, row_count
        )
    top_score = f32(1e-6)
    for row in range(summary.item_count, row_count):
        top_score = max(top_score, sums[row, HEURISTIC_SCORE])
    for row in range(summary.item_count):
        own_statistics = profile.statistics[row]
        count = own_statistics[MEDIUM_COUNT] + f32(0.2) * own_statistics[SLOW_COUNT]
        sums[row, HEURISTIC_SCORE] += count * top_score
    return row_count


@compile_inline
def _expand_second_hop(
    statistics: ItemStatistics,
    summary: ProfileSummary,
    accumulator: CandidateAccumulator,
    input_column: int,
    output_column: int,
    first_hop_count: int,
    row_count: int,
) -> int:
    """Add the co-occurrences of the top unseen items in `input_column`. Return the row count."""
    sums, keys, key_count = accumulator.sums, accumulator.keys, i64(0)
    for row in range(summary.item_count, first_hop_count):
        keys[u64(key_count)] = topk.pack_key(sums[row, input_column], accumulator.item[row])
        key_count += (sums[row, input_column] > 0) & (accumulator.flags[accumulator.item[row]] == 0)
    divisor = 1 + (summary.source_count > _FULL_SOURCE_COUNT)
    key_count = topk.sort_smallest_keys(keys, key_count, _SECOND_HOP_SOURCE_COUNT // divisor)
    for key in keys[:key_count]:
        intermediate = topk.unpack_code(key)
        weight = topk.unpack_score(key) * statistics.damping[intermediate] ** 2
        start = statistics.indptr[intermediate]
        stop = min(start + _SECOND_HOP_FANOUT // divisor, statistics.indptr[intermediate + 1])
        for pair_index in range(start, stop):
            item = statistics.target[u64(pair_index)]
            row, row_count = _get_or_insert_row(accumulator, item, row_count)
            score = weight * compute_affinity(statistics.counts, pair_index)
            sums[row, output_column] += score
            if row >= first_hop_count:
                source = accumulator.source_item[intermediate]
                _update_attribution(accumulator, row, item, score, source)
    return row_count


@compile_inline
def _add_content_neighbours(
    statistics: ItemStatistics,
    content: ContentNeighbours,
    trend_values: F32,
    summary: ProfileSummary,
    cooccurrence_total: float,
    accumulator: CandidateAccumulator,
    row_count: int,
) -> int:
    """Add the sources' content neighbours, and their co-occurrences. Return the row count."""
    profile, sums, behaviour_count = accumulator.profile, accumulator.sums, row_count
    for index, source in enumerate(profile.source_item[: summary.source_count]):
        weights, start = profile.source_weights[index], content.content_indptr[source]
        stop = min(start + _MAX_CONTENT_NEIGHBOURS, content.content_indptr[source + 1])
        for pair_index in range(start, stop):
            item = content.content_target[u64(pair_index)]
            if not trend_values[item, OVERALL_SHARE]:  # No event counts for it at this snapshot.
                continue
            row, row_count = _get_or_insert_row(accumulator, item, row_count)
            similarity = content.content_similarity[u64(pair_index)] ** 2
            for horizon in range(3):
                sums[row, CONTENT_LAST_STEP + horizon] += weights[horizon] * similarity
            if row >= behaviour_count:
                _update_attribution(accumulator, row, item, weights[LONG_TERM] * similarity, source)
    row_count = _expand_second_hop(
        statistics, summary, accumulator, CONTENT_SHORT_TERM, CONTENT_HOP, row_count, row_count
    )
    total = f32(0)
    for row in range(row_count):
        total += _compute_content_score(statistics, trend_values, accumulator, row)
    scale = f32(_CONTENT_WEIGHT) * max(cooccurrence_total, f32(1e-3)) / max(total, f32(1e-20))
    for row in range(row_count):
        score = _compute_content_score(statistics, trend_values, accumulator, row)
        sums[row, HEURISTIC_SCORE] += scale * score
    return row_count


@compile_inline
def _compute_content_score(
    statistics: ItemStatistics, trend_values: F32, accumulator: CandidateAccumulator, row: int
) -> float:
    item, sums = accumulator.item[row], accumulator.sums[row]
    score = sums[CONTENT_SHORT_TERM] + f32(0.3) * sums[CONTENT_LONG_TERM]
    score += f32(0.3) * sums[CONTENT_HOP] * statistics.damping[item]
    return f32(score * trend_values[item, LIFT])


@compile_inline
def _add_trending_items(
    statistics: ItemStatistics,
    trend_values: F32,
    trending_items: Codes,
    summary: ProfileSummary,
    cooccurrence_total: float,
    accumulator: CandidateAccumulator,
    row_count: int,
) -> int:
    """Score each unseen trending item by its forecast times its lift. Return the row count."""
    user_factors, lifts = accumulator.user_factors, accumulator.lifts
    _sum_user_factors(statistics, accumulator.profile, summary, user_factors)
    coverage = mean_lift = f32(0)
    for index, item in enumerate(trending_items):
        product = compute_dot(
            user_factors[BOTH_HISTORIES],
            statistics.factors[statistics.vector_row[item]],
            factors.DIMENSIONS,
        )
        lifts[index] = max(product * statistics.item_features[item, FACTOR_SCALE], f32(0))
        coverage += trend_values[item, FORECAST]
        mean_lift += trend_values[item, FORECAST] * lifts[index]
    lift_scale = coverage / mean_lift if mean_lift > 1e-20 else f32(0)
    for horizon in range(3):
        for dimension in range(factors.DIMENSIONS):
            user_factors[horizon, dimension] *= lift_scale
    # In a catalog with a long tail, the trending items cover few events, and get a small share.
    scale = coverage * max(cooccurrence_total, f32(1e-3))
    for index, item in enumerate(trending_items):
        score = scale * trend_values[item, FORECAST] * (f32(0.2) + lift_scale * lifts[index])
        if score > 0 and not accumulator.flags[item]:
            row, row_count = _get_or_insert_row(accumulator, item, row_count)
            # Without a contribution, which can also underflow, the entry is an earlier query's.
            if not accumulator.sums[row, MAX_CONTRIBUTION]:
                accumulator.source_item[item] = NO_CODE
            accumulator.sums[row, HEURISTIC_SCORE] += score
    return row_count


@compile_inline
def _sum_user_factors(
    statistics: ItemStatistics, profile: Profile, summary: ProfileSummary, output: F32
) -> None:
    output[:] = 0
    for item in profile.item[: summary.item_count]:
        add_scaled_vector(
            output[WHOLE_HISTORY],
            f32(1),
            statistics.factors[statistics.vector_row[item]],
            factors.DIMENSIONS,
        )
    for index, item in enumerate(profile.source_item[: summary.source_count]):
        weight = profile.source_weights[index, LONG_TERM]
        add_scaled_vector(
            output[RECENT_HISTORY],
            weight,
            statistics.factors[statistics.vector_row[item]],
            factors.DIMENSIONS,
        )
    for horizon in (WHOLE_HISTORY, RECENT_HISTORY):
        vector = output[horizon]
        scale = f32(1) / (math.sqrt(compute_dot(vector, vector, factors.DIMENSIONS)) + f32(1e-12))
        for dimension in range(factors.DIMENSIONS):
            vector[dimension] *= scale
        add_scaled_vector(output[BOTH_HISTORIES], f32(1), vector, factors.DIMENSIONS)


@compile_kernel
def select_candidates(
    accumulator: CandidateAccumulator, row_count: int, unseen_limit: int, seen_limit: int
) -> tuple[int, int]:
    """Fill `accumulator.selected_rows`. Return the unseen and the total candidate count."""
    keys, sums = accumulator.keys, accumulator.sums
    candidate_count = unseen_count = 0
    for required_flags, limit in ((0, unseen_limit), (SEEN, seen_limit)):
        key_count = i64(0)
        for row in range(row_count if limit else 0):
            item, score = accumulator.item[row], sums[row, HEURISTIC_SCORE]
            keys[u64(key_count)] = topk.pack_key(score, item)
            key_count += (accumulator.flags[item] == required_flags) & (score > 0)
        for key in keys[: topk.sort_smallest_keys(keys, key_count, limit)]:
            accumulator.selected_rows[candidate_count] = accumulator.slot[topk.unpack_code(key)] - 1
            candidate_count += 1
            unseen_count += not required_flags
    return unseen_count, candidate_count


@compile_inline
def clear_accumulator(
    accumulator: CandidateAccumulator, summary: ProfileSummary, row_count: int
) -> None:
    clear_profile(accumulator.profile, summary.item_count)
    for row in range(row_count):
        accumulator.slot[accumulator.item[row]] = 0
        for column in range(_COLUMN_COUNT):
            accumulator.sums[row, column] = 0
