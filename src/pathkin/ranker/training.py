"""Fit the scoring network with a listwise softmax loss and AdamW."""

import numpy as np

from pathkin import progress
from pathkin.compute import svd
from pathkin.compute.arrays import F32, I64, build_indptr, expand_ranges
from pathkin.ranker.examples import TrainingExamples
from pathkin.ranker.features.ablation import build_feature_mask
from pathkin.ranker.features.layout import FEATURE_COUNT, LOG_FEATURE_COUNT
from pathkin.ranker.network import HIDDEN_UNITS, ScoringNetwork, apply_log_transform

# Few lists need more epochs to converge, up to this many rows in all. Many lists can take more
# epochs without overfitting.
_ROW_BUDGET = 6_000_000
_LISTS_PER_EPOCH = 4500
_MIN_EPOCHS, _MAX_EPOCHS = 4, 14
_MAX_GAIN = 1e38
_BATCH_SIZE = 64
_LEARNING_RATE = 0.01
# The weight decay is this value over the list count: more data needs less regularization.
_WEIGHT_DECAY_SCALE = 2500


def train_network(examples: TrainingExamples) -> ScoringNetwork:
    """Return the fitted network. This overwrites `examples.feature_rows`."""
    rows = examples.feature_rows
    sample = rows[:: len(rows) // 20_000 + 1]
    log_columns = sample[:, :LOG_FEATURE_COUNT].T
    medians = [np.median(column[column > 0]) if column.any() else 1 for column in log_columns]
    # Decayed shares can be subnormal, and an infinite gain times 0 is NaN.
    gains = (6 / np.array(medians, np.float64)).clip(max=_MAX_GAIN).astype(np.float32)
    apply_log_transform(gains, rows)
    bounds = np.array([sample.min(axis=0), sample.max(axis=0)])
    rows.clip(*bounds, out=rows)
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    # A column that is constant in training must have no effect when it varies at query time.
    is_used = build_feature_mask() & (deviation > 1e-4)
    scale = is_used / np.maximum(deviation, np.float32(1e-4))
    rows -= mean
    rows *= scale
    with svd.limit_blas_threads():
        weights, biases, output_weights = _run_adamw(examples)
    weights *= scale[:, None]
    biases = biases - (mean[:, None] * weights).sum(axis=0)
    return ScoringNetwork(gains, bounds, weights, biases, output_weights)


def _run_adamw(examples: TrainingExamples) -> list[F32]:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((FEATURE_COUNT, HIDDEN_UNITS), np.float32) / FEATURE_COUNT**0.5
    parameters = [weights, np.zeros(HIDDEN_UNITS, np.float32), np.zeros(HIDDEN_UNITS, np.float32)]
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    indptr, list_count = build_indptr(examples.list_lengths), len(examples.list_lengths)
    epoch_count = round(max(_ROW_BUDGET / indptr[-1], list_count / _LISTS_PER_EPOCH))
    epoch_count = min(max(epoch_count, _MIN_EPOCHS), _MAX_EPOCHS)
    list_order = np.concatenate([rng.permutation(list_count) for _ in range(epoch_count)])
    step_count = len(list_order) // _BATCH_SIZE
    weight_decay = _WEIGHT_DECAY_SCALE / list_count
    with progress.track_stage("Training the ranker", step_count) as advance_progress:
        for step in range(1, step_count + 1):
            batch = list_order[(step - 1) * _BATCH_SIZE : step * _BATCH_SIZE]
            list_lengths = examples.list_lengths[batch]
            row_indices = expand_ranges(indptr[batch], list_lengths)
            gradients = _compute_gradients(parameters, examples, row_indices, list_lengths)
            learning_rate = _LEARNING_RATE * min(step / 30, 1) * (1 - step / step_count)
            for parameter, gradient, (first_moment, second_moment) in zip(
                parameters, gradients, moments, strict=True
            ):
                first_moment += 0.1 * (gradient - first_moment)
                second_moment += 0.01 * (gradient * gradient - second_moment)
                update = first_moment / (np.sqrt(second_moment / (1 - 0.99**step)) + 1e-6)
                parameter -= learning_rate * (update + weight_decay * parameter)
            advance_progress(1)
    return parameters


def _compute_gradients(
    parameters: list[F32], examples: TrainingExamples, row_indices: I64, list_lengths: I64
) -> list[F32]:
    """Return the gradient of the mean cross-entropy of the lists in `row_indices`."""
    weights, biases, output_weights = parameters
    rows = examples.feature_rows.take(row_indices, axis=0)
    list_starts = build_indptr(list_lengths)[:-1]
    hidden = rows @ weights
    hidden += biases
    is_active = hidden > 0
    hidden *= is_active
    logits = hidden @ output_weights + examples.logit_offsets[row_indices]
    error = np.exp(logits - np.repeat(np.maximum.reduceat(logits, list_starts), list_lengths))
    labels = examples.labels[row_indices]
    list_weights = np.add.reduceat(labels, list_starts)
    error *= np.repeat(list_weights / np.add.reduceat(error, list_starts), list_lengths)
    error -= labels
    error /= list_weights.sum()
    masked_error = is_active * error[:, None]
    return [
        (rows.T @ masked_error) * output_weights,
        masked_error.sum(axis=0) * output_weights,
        error @ hidden,
    ]
