"""Per item: windowed co-occurrence counts with other items, and usage statistics."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import (
    F32,
    F64,
    I64,
    Array,
    Codes,
    Offsets,
    build_indptr,
    f32,
    i64,
    u64,
)
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.pool import Pool
from pathkin.compute.simd import prefetch_element
from pathkin.events.sequences import Sequences
from pathkin.events.weighting import EventWeighting

WINDOW_RADIUS = 25  # Events on each side for the `UNDIRECTED` count.
DIRECTED_WINDOW_RADIUS = 10  # Events on each side for the `FORWARD` and `BACKWARD` counts.
# In a log of baskets: the offset of each basket in the window, and how many of its items are read.
_BASKET_WINDOW = (0, 48), (1, 24), (-1, 24), (2, 12), (-2, 12)
_NON_TARGET_WEIGHT = 0.1  # In `NEXT` and `FORWARD`, for an event that is not of a target type.
MAX_COOCCURRENCES_PER_ITEM = 300
MAX_TOTAL_COOCCURRENCES = 12_000_000
MAX_EDGES_PER_ITEM = 24  # The co-occurrences that shortest-path searches follow.
MAX_SAMPLED_EVENTS = 4000  # Per item, at a constant stride.

# The columns of `CooccurrenceRows.counts`. A user counts once in each. In a log of baskets,
# distances count baskets, and `UNDIRECTED` counts the same basket.
NEXT, FORWARD, BACKWARD, UNDIRECTED = range(4)
# The columns of `CooccurrenceRows.usage`.
(
    USER_COUNT,
    SEQUENCE_END_RATE,
    REPEAT_RATE,
    SELF_TRANSITION_RATE,
    MEAN_TIME,
    RECENT_EVENT_RATE,
) = range(6)

_DISTANCES = range(1, WINDOW_RADIUS + 1)
_DIRECTED_DISTANCE_WEIGHTS = np.array(
    [0] + [distance**-0.5 * (distance <= DIRECTED_WINDOW_RADIUS) for distance in _DISTANCES],
    np.float32,
)
_UNDIRECTED_DISTANCE_WEIGHTS = np.array(
    [0] + [distance**-0.25 for distance in _DISTANCES], np.float32
)


class CooccurrenceRows(NamedTuple):
    """Item pairs by descending affinity, and forward edges with lengths of -log probability."""

    row_lengths: I64
    target: Codes
    counts: F32
    edge_row_lengths: I64
    edge_target: Codes
    edge_length: F64
    usage: F32


class CooccurrenceInput(NamedTuple):
    sequences: Sequences  # Not grouped into baskets, so its events are the log's.
    user_indptr: Offsets  # Into the events.
    time: I64
    basket: Codes  # Per event; empty if the log has no baskets.
    basket_indptr: Offsets
    weighting: EventWeighting
    dislike_rates: F64  # Per item.
    mean_ratings: F64  # Per item, relative to the rating range; 0 without ratings.
    min_support: int


class _CooccurrenceAccumulator(NamedTuple):
    slot: Codes  # Per item: its row in the next five arrays, plus 1.
    item: Codes
    last_user: I64  # The last user counted, plus 1.
    support: I64  # The number of users.
    user_counts: F32  # That user's contribution to `total_counts`.
    total_counts: F32
    keys: I64


@compile_inline
def compute_affinity(counts: F32, pair_index: int) -> float:
    """Return the weighted sum of the four counts of an item pair."""
    row = counts[u64(pair_index)]
    return f32(f32(0.5) * row[NEXT] + row[FORWARD] + f32(0.6) * row[BACKWARD] + row[UNDIRECTED])


def count_cooccurrences(inputs: CooccurrenceInput, items: I64, pool: Pool) -> CooccurrenceRows:
    """Return one row for each of `items`."""
    event_counts = np.diff(inputs.sequences.item_indptr)
    sample_sizes = np.minimum(event_counts[items], MAX_SAMPLED_EVENTS)
    max_lengths = np.minimum(
        _get_window_size(inputs) * event_counts, min(MAX_COOCCURRENCES_PER_ITEM, len(event_counts))
    )
    row_budgets = _allocate_row_budgets(event_counts, max_lengths, MAX_TOTAL_COOCCURRENCES)[items]
    time_sample = inputs.time[:: len(inputs.time) // 10_000 + 1]
    time_quantiles = (
        np.quantile(time_sample, [0.01, 0.9, 0.99]) if len(time_sample) else np.zeros(3)
    )
    job = partial(_count_block, inputs, time_quantiles, items, sample_sizes, row_budgets)
    blocks = pool.split_work(build_indptr(sample_sizes), min_work=1 << 12, max_work=1 << 18)
    return CooccurrenceRows(
        *pool.concatenate_results(pool.map_blocks(job, blocks, "Counting co-occurrences"))
    )


def _get_window_size(inputs: CooccurrenceInput) -> int:
    return sum(limit for _, limit in _BASKET_WINDOW) if len(inputs.basket) else 2 * WINDOW_RADIUS


def _allocate_row_budgets(event_counts: I64, max_lengths: I64, total_budget: int) -> I64:
    """Return `max_lengths`, reduced in proportion to √`event_counts` to fit `total_budget`."""
    if max_lengths.sum() <= total_budget:
        return max_lengths
    weights = np.sqrt(event_counts)
    low, high = 0.0, float(max_lengths.max())
    for _ in range(24):
        scale = (low + high) / 2
        is_within_budget = np.minimum(max_lengths, np.ceil(scale * weights)).sum() <= total_budget
        low, high = (scale, high) if is_within_budget else (low, scale)
    return np.minimum(max_lengths, np.maximum(np.ceil(low * weights), 1).astype(np.int64))


def _count_block(
    inputs: CooccurrenceInput,
    time_quantiles: F64,
    items: I64,
    sample_sizes: I64,
    row_budgets: I64,
    start: int,
    stop: int,
) -> tuple[Array, ...]:
    row_count = stop - start
    pair_capacity = int(row_budgets[start:stop].sum())
    item_count = len(inputs.sequences.item_indptr) - 1
    max_sample_size = int(sample_sizes[start:stop].max(initial=0))
    slot_capacity = min(item_count, _get_window_size(inputs) * max_sample_size) + 1
    output = CooccurrenceRows(
        row_lengths=row_budgets[start:stop].copy(),
        target=np.empty(pair_capacity, np.uint32),
        counts=np.empty((pair_capacity, 4), np.float32),
        edge_row_lengths=np.empty(row_count, np.int64),
        edge_target=np.empty(row_count * MAX_EDGES_PER_ITEM, np.uint32),
        edge_length=np.empty(row_count * MAX_EDGES_PER_ITEM),
        usage=np.zeros((row_count, 6), np.float32),
    )
    accumulator = _CooccurrenceAccumulator(
        slot=np.zeros(item_count, np.uint32),
        item=np.empty(slot_capacity, np.uint32),
        last_user=np.zeros(slot_capacity, np.int64),
        support=np.zeros(slot_capacity, np.int64),
        user_counts=np.zeros((slot_capacity, 4), np.float32),
        total_counts=np.zeros((slot_capacity, 4), np.float32),
        keys=np.empty(slot_capacity + topk.SORT_SCRATCH_SLOTS, np.int64),
    )
    pair_count, edge_count = _count_rows(
        inputs, time_quantiles, items[start:stop], sample_sizes[start:stop], accumulator, output
    )
    return (
        output.row_lengths,
        output.target[:pair_count],
        output.counts[:pair_count],
        output.edge_row_lengths,
        output.edge_target[:edge_count],
        output.edge_length[:edge_count],
        output.usage,
    )


@compile_kernel
def _count_rows(
    inputs: CooccurrenceInput,
    time_quantiles: F64,
    items: I64,
    sample_sizes: I64,
    accumulator: _CooccurrenceAccumulator,
    output: CooccurrenceRows,
) -> tuple[int, int]:
    """Fill `output`, whose `row_lengths` hold the row budgets. Return the pair and edge counts."""
    sequences, is_skipped = inputs.sequences, inputs.weighting.is_skipped
    min_time, recent_time, max_time = time_quantiles[0], time_quantiles[1], time_quantiles[2]
    pair_offset = edge_offset = i64(0)
    for row, item in enumerate(items):
        start = sequences.item_indptr[item]
        event_indices = sequences.event_indices[start : sequences.item_indptr[item + 1]]
        usage = output.usage[row]
        slot_count, last_user, event_count = i64(0), -1, 0
        stride = len(event_indices) / max(sample_sizes[row], 1)
        for sample_index in range(sample_sizes[row]):
            prefetch_index = sequences.event_indices[
                min(start + int((sample_index + 4) * stride), len(sequences.event_indices) - 1)
            ]
            for offset in (-16, 0, 16):
                prefetch_element(sequences.item, prefetch_index + offset)
            prefetch_element(sequences.user, prefetch_index)
            prefetch_element(sequences.is_sequence_start, prefetch_index)
            prefetch_element(inputs.time, prefetch_index)
            prefetch_element(is_skipped, prefetch_index)
            event_index = event_indices[int(sample_index * stride)]
            if len(is_skipped) and is_skipped[event_index]:
                continue
            event_count += 1
            if len(inputs.basket):
                slot_count = _count_basket_window(inputs, event_index, accumulator, slot_count)
            else:
                slot_count = _count_event_window(inputs, event_index, accumulator, slot_count)
            is_end = sequences.is_sequence_start[event_index + 1]
            usage[USER_COUNT] += sequences.user[event_index] != last_user
            usage[SEQUENCE_END_RATE] += (
                _is_in_last_basket(inputs, event_index) if len(inputs.basket) else is_end
            )
            usage[SELF_TRANSITION_RATE] += not is_end and sequences.item[event_index + 1] == item
            if max_time > min_time:
                time = inputs.time[event_index]
                usage[MEAN_TIME] += min(max(time - min_time, 0.0) / (max_time - min_time), 1.0)
                usage[RECENT_EVENT_RATE] += time > recent_time
            last_user = sequences.user[event_index]
        # Additive smoothing keeps the rates of rare items from being extreme.
        usage[REPEAT_RATE] = (event_count - usage[USER_COUNT]) / (event_count + 2)
        usage[SEQUENCE_END_RATE] = (usage[SEQUENCE_END_RATE] + 0.3) / (event_count + 2)
        usage[SELF_TRANSITION_RATE] /= event_count + 2
        usage[MEAN_TIME] = (usage[MEAN_TIME] + 0.25) / (event_count + 0.5)
        usage[RECENT_EVENT_RATE] = (usage[RECENT_EVENT_RATE] + 0.2) / (event_count + 2)
        usage[USER_COUNT] *= stride
        output.row_lengths[row] = _write_top_cooccurrences(
            inputs, accumulator, slot_count, stride, output, pair_offset, output.row_lengths[row]
        )
        output.edge_row_lengths[row] = _write_top_edges(
            accumulator.keys, output, pair_offset, output.row_lengths[row], edge_offset
        )
        pair_offset += output.row_lengths[row]
        edge_offset += output.edge_row_lengths[row]
    return pair_offset, edge_offset


@compile_inline
def _is_in_last_basket(inputs: CooccurrenceInput, event_index: int) -> bool:
    """Without a clock, this is the only sign that an item is rising."""
    user_stop = inputs.user_indptr[inputs.sequences.user[event_index] + 1]
    return bool(inputs.basket_indptr[inputs.basket[event_index] + 1] == user_stop)


@compile_inline
def _get_user_weight(inputs: CooccurrenceInput, user: int) -> float:
    user_weights = inputs.weighting.user_weights
    return f32(user_weights[user] if len(user_weights) else 1.0)


@compile_inline
def _count_event_window(
    inputs: CooccurrenceInput,
    event_index: int,
    accumulator: _CooccurrenceAccumulator,
    slot_count: int,
) -> int:
    """Add the events around `event_index` to `accumulator`. Return the new slot count."""
    sequences = inputs.sequences
    user, item = sequences.user[event_index], sequences.item[event_index]
    start, stop = inputs.user_indptr[user], inputs.user_indptr[user + 1]
    weight = _get_user_weight(inputs, user)
    undirected_weight = weight / f32(math.sqrt(stop - start))
    for direction in (1, -1):
        directed_weight = weight
        max_distance = stop - 1 - event_index if direction > 0 else event_index - start
        for distance in range(1, min(WINDOW_RADIUS, max_distance) + 1):
            other_index = u64(event_index + direction * distance)
            boundary_index = u64(event_index + direction * distance + (direction < 0))
            if sequences.is_sequence_start[boundary_index]:
                directed_weight = f32(0.3) * weight  # Order across sessions is a weaker signal.
            forward, backward = directed_weight * _DIRECTED_DISTANCE_WEIGHTS[distance], f32(0)
            if direction < 0:
                forward, backward = backward, forward
            is_next = distance == 1 and direction > 0 and directed_weight == weight
            undirected = undirected_weight * _UNDIRECTED_DISTANCE_WEIGHTS[distance]
            counts = weight if is_next else f32(0), forward, backward, undirected
            slot_count = _add_pair(inputs, user, item, other_index, counts, accumulator, slot_count)
    return slot_count


@compile_inline
def _count_basket_window(
    inputs: CooccurrenceInput,
    event_index: int,
    accumulator: _CooccurrenceAccumulator,
    slot_count: int,
) -> int:
    """Add the baskets around `event_index` to `accumulator`. Return the new slot count."""
    user, item = inputs.sequences.user[event_index], inputs.sequences.item[event_index]
    phase = event_index * 0.6180339887498949 % 1  # Events of one basket read different samples.
    for offset, limit in _BASKET_WINDOW:
        basket = i64(inputs.basket[event_index]) + offset
        if not 0 <= basket < len(inputs.basket_indptr) - 1:
            continue
        start = inputs.basket_indptr[basket]
        if inputs.sequences.user[start] != user:
            continue
        size = inputs.basket_indptr[basket + 1] - start
        stride = max(size / limit, 1.0)
        # Sampled items stand for the others, up to a bound that keeps bulk orders from dominating.
        weight = _get_user_weight(inputs, user) * f32(min(stride, 4.0) / math.sqrt(size))
        directed_weight = weight / f32(max(abs(offset), 1))
        counts = (
            weight * f32(offset == 1),
            directed_weight * f32(offset > 0),
            directed_weight * f32(offset < 0),
            weight * f32(2 * (offset == 0)),
        )
        for sample_index in range(min(size, limit)):
            other_index = u64(start + min(i64((sample_index + phase) * stride), size - 1))
            slot_count = _add_pair(inputs, user, item, other_index, counts, accumulator, slot_count)
    return slot_count


@compile_inline
def _add_pair(
    inputs: CooccurrenceInput,
    user: int,
    item: int,
    other_index: int,
    counts: tuple[float, float, float, float],
    accumulator: _CooccurrenceAccumulator,
    slot_count: int,
) -> int:
    """Update a pair's totals, to which `user` contributes the maximum over their events."""
    weighting, other_item = inputs.weighting, inputs.sequences.item[other_index]
    if other_item == item or (len(weighting.is_skipped) and weighting.is_skipped[other_index]):
        return slot_count
    if len(weighting.is_target) and not weighting.is_target[other_index]:
        factor = f32(_NON_TARGET_WEIGHT)
        next_count, forward, backward, undirected = counts
        counts = factor * next_count, factor * forward, backward, undirected
    existing_slot = i64(accumulator.slot[other_item])
    accumulator.item[u64(slot_count)] = other_item
    slot_count += existing_slot == 0
    accumulator.slot[other_item] = slot = slot_count if existing_slot == 0 else existing_slot
    row = u64(slot - 1)
    is_same_user = accumulator.last_user[row] == user + 1
    accumulator.last_user[row] = user + 1
    accumulator.support[row] += not is_same_user
    for column in range(4):
        previous = accumulator.user_counts[row, column] * f32(is_same_user)
        accumulator.user_counts[row, column] = current = max(previous, counts[column])
        accumulator.total_counts[row, column] += current - previous
    return slot_count


@compile_inline
def _write_top_cooccurrences(
    inputs: CooccurrenceInput,
    accumulator: _CooccurrenceAccumulator,
    slot_count: int,
    scale: float,
    output: CooccurrenceRows,
    pair_offset: int,
    row_budget: int,
) -> int:
    """Write the top `row_budget` pairs by affinity, and clear `accumulator`. Return their count."""
    item_weights = inputs.weighting.item_weights
    totals, keys = accumulator.total_counts, accumulator.keys
    pair_count = i64(0)
    for slot in range(slot_count):
        item_weight = item_weights[accumulator.item[slot]] if len(item_weights) else 1
        affinity = compute_affinity(totals, slot) * item_weight
        keys[pair_count] = topk.pack_key(affinity, accumulator.item[slot])
        pair_count += (affinity > 0) & (accumulator.support[slot] >= inputs.min_support)
    pair_count = topk.sort_smallest_keys(keys, pair_count, row_budget)
    for rank in range(pair_count):
        output.target[pair_offset + rank] = target = topk.unpack_code(keys[rank])
        factor = scale * (item_weights[target] if len(item_weights) else 1)
        for column in range(4):
            total = totals[accumulator.slot[target] - 1, column]
            output.counts[pair_offset + rank, column] = total * factor
    for slot in range(slot_count):
        accumulator.slot[accumulator.item[slot]] = 0
        accumulator.last_user[slot] = accumulator.support[slot] = 0
        for column in range(4):
            totals[slot, column] = 0
    return pair_count


@compile_inline
def _write_top_edges(
    keys: I64, output: CooccurrenceRows, pair_offset: int, pair_count: int, edge_offset: int
) -> int:
    """Write the most probable forward edges of one row of pairs. Return their count."""
    total_weight, edge_count = 1.0, i64(0)
    for pair_index in range(pair_offset, pair_offset + pair_count):
        weight = output.counts[pair_index, FORWARD] + 0.5 * output.counts[pair_index, NEXT]
        keys[edge_count] = topk.pack_key(weight, output.target[pair_index])
        edge_count += weight > 0
        total_weight += weight
    edge_count = topk.sort_smallest_keys(keys, edge_count, i64(MAX_EDGES_PER_ITEM))
    for rank in range(edge_count):
        key = keys[rank]
        output.edge_target[edge_offset + rank] = topk.unpack_code(key)
        output.edge_length[edge_offset + rank] = math.log(total_weight / topk.unpack_score(key))
    return edge_count
