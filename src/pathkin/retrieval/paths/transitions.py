"""Aggregate transitions into edges. Each user contributes the mean of their transitions."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, I64, Codes, Mask, build_indptr, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import prefetch_element
from pathkin.events.sequences import Sequences
from pathkin.retrieval.cooccurrence.groups import find_included_groups


class EdgeWeighting(NamedTuple):
    """A transition's value is `(exp(-rating difference / rating_scale) - offset) / √distance`."""

    window: int
    rating_scale: float  # Infinite if ratings are ignored.
    offset: float
    user_weights: F64  # Empty if all are 1.
    is_included: Mask  # From `find_included_events`.


class EdgeSums(NamedTuple):
    """The aggregated edges of a range of sources, grouped by source."""

    row_lengths: I64
    target: Codes
    user_counts: Codes
    step_counts: F64
    value_sums: F64
    weight_sums: F64  # The sum of the users' weights.


# The columns of the accumulator that each target of the current source has.
(
    _CURRENT_USER,
    _USER_SUM,
    _USER_STEP_COUNT,
    _VALUE_SUM,
    _ROUNDING_ERROR,
    _WEIGHT_SUM,
    _USER_COUNT,
    _STEP_COUNT,
) = range(8)


def find_included_events(sequences: Sequences) -> Mask:
    """Return the mask of events whose basket is within the limits; empty without baskets."""
    starts = np.flatnonzero(np.diff(sequences.basket_start, prepend=-1))
    sizes = sequences.basket_stop[starts] - starts
    return np.repeat(find_included_groups(sizes, sequences.user[starts]), sizes)


def compute_max_out_degrees(sequences: Sequences, weighting: EdgeWeighting) -> I64:
    """Return an upper bound on the out-degree of each item."""
    event_counts = np.diff(sequences.item_indptr)
    if not len(sequences.basket_stop):
        return np.asarray(np.minimum(event_counts * weighting.window, len(event_counts)))
    basket_stops = np.append(sequences.basket_stop, len(sequences.item))
    window_stops = sequences.basket_stop
    for _ in range(weighting.window):
        window_stops = np.where(
            sequences.is_sequence_start[window_stops], window_stops, basket_stops[window_stops]
        )
    included_offsets = build_indptr(weighting.is_included)
    target_counts = included_offsets[window_stops] - included_offsets[sequences.basket_stop]
    pair_offsets = build_indptr((target_counts * weighting.is_included)[sequences.event_indices])
    pair_counts = np.diff(pair_offsets[sequences.item_indptr])
    return np.asarray(np.minimum(pair_counts, len(event_counts)))


def sum_transitions(
    sequences: Sequences, weighting: EdgeWeighting, max_out_degrees: I64, start: int, stop: int
) -> EdgeSums:
    """Return the edges from the items `start:stop`. The edges of a source are unsorted."""
    capacity = int(max_out_degrees[start:stop].sum())
    max_row_length = int(max_out_degrees[start:stop].max(initial=0))
    row_lengths = np.empty(stop - start, np.int64)
    target, user_counts = np.empty((2, capacity + 1), np.uint32)
    step_counts, value_sums, weight_sums = np.empty((3, capacity))
    sums = EdgeSums(row_lengths, target, user_counts, step_counts, value_sums, weight_sums)
    slot_by_target = np.zeros(len(max_out_degrees), np.uint32)
    accumulators = np.zeros((max_row_length + 1, 8))
    edge_count = _sum_transitions(sequences, weighting, start, slot_by_target, accumulators, sums)
    return EdgeSums(
        row_lengths,
        target[:edge_count],
        user_counts[:edge_count],
        step_counts[:edge_count],
        value_sums[:edge_count],
        weight_sums[:edge_count],
    )


@compile_kernel
def _sum_transitions(
    sequences: Sequences,
    weighting: EdgeWeighting,
    start: int,
    slot_by_target: Codes,
    accumulators: F64,
    sums: EdgeSums,
) -> int:
    output_offset = 0
    for source in range(start, start + len(sums.row_lengths)):
        targets, target_count = sums.target[output_offset:], i64(0)
        for index in range(sequences.item_indptr[source], sequences.item_indptr[source + 1]):
            prefetch_index = sequences.event_indices[
                u64(min(index + 24, len(sequences.event_indices) - 1))
            ]
            prefetch_element(sequences.item, prefetch_index)
            prefetch_element(sequences.user, prefetch_index)
            prefetch_element(sequences.is_sequence_start, prefetch_index)
            if len(sequences.rating):
                prefetch_element(sequences.rating, prefetch_index)
            if index + 12 < len(sequences.event_indices):
                successor_index = min(
                    sequences.event_indices[index + 12] + 1, len(sequences.item) - 1
                )
                prefetch_element(slot_by_target, i64(sequences.item[successor_index]))
            target_count = _accumulate_transitions(
                sequences,
                weighting,
                sequences.event_indices[u64(index)],
                slot_by_target,
                accumulators,
                targets,
                target_count,
            )
        for slot in range(target_count):
            accumulator = accumulators[slot]
            _flush_user_mean(accumulator)
            sums.user_counts[output_offset] = accumulator[_USER_COUNT]
            sums.step_counts[output_offset] = accumulator[_STEP_COUNT]
            sums.value_sums[output_offset] = accumulator[_VALUE_SUM] + accumulator[_ROUNDING_ERROR]
            sums.weight_sums[output_offset] = accumulator[_WEIGHT_SUM]
            for column in range(8):
                accumulator[column] = 0.0
            slot_by_target[targets[slot]] = 0
            output_offset += 1
        sums.row_lengths[source - start] = target_count
    return output_offset


@compile_inline
def _accumulate_transitions(
    sequences: Sequences,
    weighting: EdgeWeighting,
    event_index: int,
    slot_by_target: Codes,
    accumulators: F64,
    targets: Codes,
    target_count: int,
) -> int:
    """Add the transitions from one event, until the window ends or its item recurs.

    Return the new `target_count`. A slot is a row of `accumulators` + 1; 0 if there is none.
    """
    has_baskets = len(sequences.basket_stop) > 0
    if has_baskets and not weighting.is_included[event_index]:
        return target_count
    source, user = sequences.item[u64(event_index)], sequences.user[u64(event_index)]
    user_weight = weighting.user_weights[user] if len(weighting.user_weights) else 1.0
    start = sequences.basket_stop[event_index] if has_baskets else event_index + 1
    source_basket_size = start - sequences.basket_start[event_index] if has_baskets else 1
    distance, has_source_recurred = 0, False
    while (
        distance < weighting.window
        and not has_source_recurred
        and not sequences.is_sequence_start[u64(start)]
    ):
        stop = sequences.basket_stop[start] if has_baskets else start + 1
        if has_baskets or distance == 0 or sequences.item[start] != sequences.item[start - 1]:
            distance += 1
            pair_weight = user_weight
            if has_baskets or distance > 1:
                pair_weight /= source_basket_size * (stop - start) * math.sqrt(distance)
            is_included = not has_baskets or weighting.is_included[start]
            for target_index in range(start, stop if is_included else start):
                target = sequences.item[u64(target_index)]
                if target == source:
                    has_source_recurred = True
                    continue
                existing_slot = i64(slot_by_target[target])
                targets[u64(target_count)] = target
                target_count += existing_slot == 0
                slot = target_count if existing_slot == 0 else existing_slot
                slot_by_target[target] = slot
                agreement = _compute_rating_agreement(
                    sequences.rating, event_index, target_index, weighting.rating_scale
                )
                value = agreement - weighting.offset
                _add_transition(accumulators[u64(slot - 1)], user, user_weight, pair_weight * value)
        start = stop
    return target_count


@compile_inline
def _compute_rating_agreement(
    rating: F64, source_index: int, target_index: int, rating_scale: float
) -> float:
    if not len(rating) or rating_scale == math.inf:
        return 1.0
    difference = abs(rating[source_index] - rating[target_index])
    # The difference is NaN if either event is unrated, which counts as full agreement.
    return math.exp(-difference / rating_scale) if difference > 0 else 1.0


@compile_inline
def _add_transition(accumulator: F64, user: int, user_weight: float, value: float) -> None:
    if accumulator[_CURRENT_USER] != user + 1.0:
        _flush_user_mean(accumulator)
        accumulator[_CURRENT_USER] = user + 1.0
        accumulator[_USER_COUNT] += 1
        accumulator[_WEIGHT_SUM] += user_weight
    accumulator[_USER_SUM] += value
    accumulator[_USER_STEP_COUNT] += 1
    accumulator[_STEP_COUNT] += 1


@compile_inline
def _flush_user_mean(accumulator: F64) -> None:
    # Compensated summation, so that the order of users cannot break a tie between edges.
    mean = accumulator[_USER_SUM] / max(accumulator[_USER_STEP_COUNT], 1.0)
    total = accumulator[_VALUE_SUM] + mean
    rounded_mean = total - accumulator[_VALUE_SUM]
    accumulator[_ROUNDING_ERROR] += (accumulator[_VALUE_SUM] - (total - rounded_mean)) + (
        mean - rounded_mean
    )
    accumulator[_VALUE_SUM] = total
    accumulator[_USER_SUM] = 0.0
    accumulator[_USER_STEP_COUNT] = 0.0
