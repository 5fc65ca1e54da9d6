"""Item vectors trained to predict an event's item from the weighted sum of its context (CBOW)."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, I64, Codes, Mask, f32, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import allocate_aligned_zeros, prefetch_element
from pathkin.compute.vectors import add_scaled_vector, compute_dot

DIMENSIONS = 64
_EPOCHS = 8
_MAX_STEPS = 2_500_000
_CHUNK_SIZE = 50_000
_CONTEXT_SIZE = 15
_NEGATIVE_SAMPLE_COUNT = 32
_LEARNING_RATE = 0.05
_WEIGHT_DECAY = 0.1
_REVERSE_CONTEXT_PROBABILITY = 0.3
_DROPOUT_RATE = 0.2
_DISTANCE_WEIGHTS = np.arange(1, _CONTEXT_SIZE + 1, dtype=np.float32) ** -0.8


class _EmbeddingTrainingState(NamedTuple):
    vectors: F32
    bias: F32
    squared_gradient_sums: F32  # Adagrad's accumulator, one per item.
    context: F32
    gradient: F32
    items: I64  # The context items; from `_CONTEXT_SIZE` on, the target and the negative samples.
    values: F32  # The context weights; from `_CONTEXT_SIZE` on, the scores.


def train_sequence_embedding(
    event_users: Codes, event_items: Codes, is_skipped: Mask, item_count: int
) -> tuple[F32, F32]:
    """Return vectors and biases of the first `item_count` items. Training is serial and seeded."""
    rng = np.random.default_rng(0)
    vectors = allocate_aligned_zeros((item_count, DIMENSIONS), np.float32)
    vectors[:] = 0.03 * rng.standard_normal(vectors.shape, np.float32)
    capacity = _CONTEXT_SIZE + 1 + _NEGATIVE_SAMPLE_COUNT
    state = _EmbeddingTrainingState(
        vectors=vectors,
        bias=np.zeros(item_count, np.float32),
        squared_gradient_sums=np.full(item_count, 1e-3, np.float32),
        context=allocate_aligned_zeros((DIMENSIONS,), np.float32),
        gradient=allocate_aligned_zeros((DIMENSIONS,), np.float32),
        items=np.empty(capacity, np.int64),
        values=np.empty(capacity, np.float32),
    )
    event_count = len(event_items) - int(np.count_nonzero(is_skipped))
    remaining_steps = min(_EPOCHS * event_count, _MAX_STEPS)
    while remaining_steps > 0:
        event_indices = rng.integers(len(event_items), size=_CHUNK_SIZE)
        if len(is_skipped):
            event_indices = event_indices[~is_skipped[event_indices]]
        event_indices = event_indices[:remaining_steps]
        uniform_samples = rng.random((len(event_indices), 1 + capacity), np.float32)
        _train_chunk(event_users, event_items, is_skipped, event_indices, uniform_samples, state)
        remaining_steps -= len(event_indices)
    return vectors, state.bias


@compile_kernel
def _train_chunk(
    event_users: Codes,
    event_items: Codes,
    is_skipped: Mask,
    event_indices: I64,
    uniform_samples: F32,
    state: _EmbeddingTrainingState,
) -> None:
    vectors, items, values = state.vectors, state.items, state.values
    for step, event_index in enumerate(event_indices):
        prefetch_index = event_indices[min(step + 2, len(event_indices) - 1)]
        prefetch_element(event_users, prefetch_index)
        prefetch_element(event_items, prefetch_index)
        user, target = event_users[event_index], event_items[event_index]
        uniform, context_length, squared_norm = uniform_samples[step], 0, f32(0)
        direction = 1 if uniform[-1] < _REVERSE_CONTEXT_PROBABILITY else -1
        for distance in range(_CONTEXT_SIZE):
            context_index = event_index + direction * (distance + 1)
            if not 0 <= context_index < len(event_items) or event_users[context_index] != user:
                break
            if len(is_skipped) and is_skipped[context_index]:
                continue
            item = event_items[context_index]
            if uniform[distance] >= _DROPOUT_RATE and item < len(vectors) and item != target:
                items[context_length] = item
                values[context_length] = _DISTANCE_WEIGHTS[distance]
                squared_norm += values[context_length] ** 2
                context_length += 1
        if context_length and target < len(vectors):
            items[_CONTEXT_SIZE] = target
            for index in range(_CONTEXT_SIZE + 1, len(items)):
                items[index] = min(int(uniform[index] * len(vectors)), len(vectors) - 1)
                for cache_line_offset in range(0, DIMENSIONS, 16):
                    prefetch_element(vectors, items[index] * DIMENSIONS + cache_line_offset)
            for index in range(context_length):
                values[index] /= math.sqrt(squared_norm)
            _apply_softmax_step(state, context_length)


@compile_inline
def _apply_softmax_step(state: _EmbeddingTrainingState, context_length: int) -> None:
    """Take one gradient step on the softmax loss of the target among the negative samples."""
    vectors, bias, squared_sums, context, gradient, items, values = state
    context[:] = 0
    gradient[:] = 0
    for index in range(context_length):
        add_scaled_vector(context, values[index], vectors[u64(items[index])], DIMENSIONS)
    max_score, exp_sum = f32(-np.inf), f32(0)
    for index in range(_CONTEXT_SIZE, len(items)):
        item = u64(items[index])
        values[index] = bias[item] + compute_dot(context, vectors[item], DIMENSIONS)
        max_score = max(max_score, values[index])
    for index in range(_CONTEXT_SIZE, len(items)):
        values[index] = math.exp(values[index] - max_score)
        exp_sum += values[index]
    mean_square = compute_dot(context, context, DIMENSIONS) / f32(DIMENSIONS)
    for index in range(_CONTEXT_SIZE, len(items)):
        item, is_target = u64(items[index]), index == _CONTEXT_SIZE
        error = values[index] / exp_sum - f32(is_target)
        if abs(error) > 1e-3:
            add_scaled_vector(gradient, error, vectors[item], DIMENSIONS)
            squared_sums[item] += error * error * mean_square
            decay = f32(_WEIGHT_DECAY * is_target)
            _apply_adagrad_update(vectors[item], squared_sums[item], error, context, decay)
            bias[item] -= f32(0.03) * error
    mean_square = compute_dot(gradient, gradient, DIMENSIONS) / f32(DIMENSIONS)
    for index in range(context_length):
        item, weight = u64(items[index]), values[index]
        squared_sums[item] += weight * weight * mean_square
        decay = f32(_WEIGHT_DECAY) * weight
        _apply_adagrad_update(vectors[item], squared_sums[item], weight, gradient, decay)


@compile_inline
def _apply_adagrad_update(
    vector: F32, squared_gradient_sum: float, factor: float, direction: F32, decay: float
) -> None:
    learning_rate = f32(_LEARNING_RATE) / f32(math.sqrt(squared_gradient_sum))
    decay_factor, step_size = f32(1) - learning_rate * decay, learning_rate * factor
    for index in range(DIMENSIONS):
        vector[index] = decay_factor * vector[index] - step_size * direction[index]
