"""Cluster each user's history windows into personas."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Codes
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.vectors import compute_dot64
from pathkin.retrieval.personas.event_weights import EventColumns, compute_damped_weights
from pathkin.retrieval.personas.windows import (
    MAX_MERGED_WINDOWS,
    WindowConfig,
    has_separate_latest_window,
    split_history,
)

REPEAT_EXPONENT = 0.35  # See `compute_damped_weights`.
OLDEST_EVENT_WEIGHT = 0.4  # Of a user's first event, relative to the last.
LATEST_WINDOW_DECAY = 0.55  # The weight of an event in the latest window, relative to the next.
FULL_HISTORY_WEIGHT = 1.4  # Of the full history in a persona, relative to the persona's windows.
LATEST_PERSONA_WEIGHT = 1.3  # Of the latest persona, relative to the mean of the others.


class PersonaBuffers(NamedTuple):
    """Scratch buffers. Afterwards, `window_bounds` and `cluster_labels` describe the last user."""

    item_counts: Codes  # Per item.
    event_weights: F32  # Per event.
    window_bounds: I64  # Per window, as are the next four.
    cluster_labels: I64  # The index of the first window in the cluster.
    event_counts: F64
    window_sums: F64
    merge_costs: F64
    history_sum: F64


def compute_personas(
    events: EventColumns, vectors: F32, config: WindowConfig, users: I64, start: int, stop: int
) -> tuple[F32, F32, PersonaBuffers]:
    """Return the unit vectors and the weights of the personas of `users[start:stop]`."""
    users = users[start:stop]
    max_windows, dimensions = config.max_windows, vectors.shape[1]
    persona_count = config.count_personas(events, users).sum()
    max_event_count = (events.indptr[users + 1] - events.indptr[users]).max(initial=0)
    buffers = PersonaBuffers(
        item_counts=np.zeros(len(vectors), np.uint32),
        event_weights=np.empty(max_event_count, np.float32),
        window_bounds=np.empty(max_windows + 1, np.int64),
        cluster_labels=np.full(max_windows, -1, np.int64),
        event_counts=np.empty(max_windows),
        window_sums=np.empty((max_windows, dimensions)),
        merge_costs=np.empty((MAX_MERGED_WINDOWS, MAX_MERGED_WINDOWS)),
        history_sum=np.empty(dimensions),
    )
    personas = np.empty((persona_count, dimensions), np.float32)
    weights = np.empty(persona_count, np.float32)
    _compute_personas(events, vectors, config, users, buffers, personas, weights)
    return personas, weights, buffers


@compile_kernel
def _compute_personas(
    events: EventColumns,
    vectors: F32,
    config: WindowConfig,
    users: I64,
    buffers: PersonaBuffers,
    personas: F32,
    weights: F32,
) -> None:
    row = 0
    for user in users:
        window_count = split_history(events, config, user, buffers.window_bounds)
        separate_count = 1 if window_count > 1 and has_separate_latest_window(config) else 0
        _sum_window_vectors(
            events, vectors, config.max_personas > 0, window_count, separate_count, buffers
        )
        if 0 < config.max_personas < window_count:
            _merge_windows(
                window_count - separate_count, config.max_personas - separate_count, buffers
            )
        history_scale = (
            FULL_HISTORY_WEIGHT * _compute_inverse_norm(buffers.history_sum)
            if config.max_personas
            else 0.0
        )
        first_row, weight_sum = row, 0.0
        for window in range(window_count):
            if buffers.cluster_labels[window] == window:
                vector = buffers.window_sums[window]
                inverse_norm = _compute_inverse_norm(vector)
                for dimension in range(len(vector)):
                    vector[dimension] = (
                        vector[dimension] * inverse_norm
                        + buffers.history_sum[dimension] * history_scale
                    )
                inverse_norm = _compute_inverse_norm(vector)
                for dimension in range(len(vector)):
                    personas[row, dimension] = vector[dimension] * inverse_norm
                weight = math.sqrt(buffers.event_counts[window])
                if window >= window_count - separate_count:
                    weight = LATEST_PERSONA_WEIGHT * weight_sum / (row - first_row)
                weights[row] = weight
                weight_sum += weight
                row += 1
        for user_row in range(first_row, row):
            weights[user_row] /= weight_sum


@compile_inline
def _compute_inverse_norm(vector: F64) -> float:
    squared_norm = compute_dot64(vector, vector)
    return 1 / math.sqrt(squared_norm) if squared_norm > 0 else 0.0


@compile_inline
def _sum_window_vectors(
    events: EventColumns,
    vectors: F32,
    is_clustered: bool,
    window_count: int,
    separate_count: int,
    buffers: PersonaBuffers,
) -> None:
    """Sum the weighted item vectors of each window, and of the whole history."""
    history_start, history_stop = buffers.window_bounds[0], buffers.window_bounds[window_count]
    history_sum = buffers.history_sum
    for dimension in range(len(history_sum)):
        history_sum[dimension] = 0
    for window in range(window_count):
        start, stop = buffers.window_bounds[window], buffers.window_bounds[window + 1]
        window_sum = buffers.window_sums[window]
        if window == 0 or not is_clustered:  # Unclustered windows are weighted independently.
            weights_stop = history_stop if is_clustered else stop
            weights = buffers.event_weights[start - history_start : weights_stop - history_start]
            compute_damped_weights(events, start, REPEAT_EXPONENT, buffers.item_counts, weights)
        buffers.cluster_labels[window], buffers.event_counts[window] = window, stop - start
        for dimension in range(len(window_sum)):
            window_sum[dimension] = 0
        for event_index in range(start, stop):
            weight = float(buffers.event_weights[event_index - history_start])
            vector = vectors[events.item[event_index]]
            if is_clustered:
                increase = (
                    (1 - OLDEST_EVENT_WEIGHT)
                    * (event_index + 1 - history_start)
                    / (history_stop - history_start)
                )
                weight *= OLDEST_EVENT_WEIGHT + increase
            decay = LATEST_WINDOW_DECAY if window >= window_count - separate_count else 1.0
            for dimension in range(len(window_sum)):
                window_sum[dimension] = window_sum[dimension] * decay + weight * vector[dimension]
                history_sum[dimension] += weight * vector[dimension]


@compile_inline
def _merge_windows(window_count: int, cluster_count: int, buffers: PersonaBuffers) -> None:
    """Merge the first `window_count` windows into `cluster_count` clusters.

    This is Ward's method on the normalized window sums, weighted by their event counts.
    """
    costs, sizes = buffers.merge_costs, buffers.event_counts
    labels, sums = buffers.cluster_labels, buffers.window_sums
    for i in range(window_count):
        costs[i, i] = _compute_inverse_norm(sums[i])  # The diagonal caches the inverse norms.
        for j in range(i):
            distance = 1 - compute_dot64(sums[i], sums[j]) * costs[i, i] * costs[j, j]
            costs[i, j] = costs[j, i] = distance * sizes[i] * sizes[j] / (sizes[i] + sizes[j])
    for _ in range(window_count - cluster_count):
        min_cost, target, source = math.inf, 0, 0
        for i in range(window_count):
            if labels[i] == i:
                for j in range(i):
                    if labels[j] == j and costs[i, j] < min_cost:
                        min_cost, target, source = costs[i, j], j, i
        for i in range(window_count):
            if labels[i] == source:
                labels[i] = target
            elif labels[i] == i and i != target:  # The Lance-Williams update.
                cost = (sizes[i] + sizes[target]) * costs[i, target] - sizes[i] * min_cost
                cost += (sizes[i] + sizes[source]) * costs[i, source]
                total_size = sizes[i] + sizes[target] + sizes[source]
                costs[i, target] = costs[target, i] = cost / total_size
        sizes[target] += sizes[source]
        for dimension in range(sums.shape[1]):
            sums[target, dimension] += sums[source, dimension]
