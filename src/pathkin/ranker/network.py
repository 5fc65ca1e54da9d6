"""The scoring network: one hidden layer, whose output is added to a heuristic prior logit."""

import math
from typing import NamedTuple

from pathkin.compute.arrays import F32, f32
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import add_unordered
from pathkin.compute.vectors import approximate_log2
from pathkin.ranker.features.layout import (
    COLUMN_BLOCK_SIZE,
    FEATURE_COUNT,
    LAYOUT,
    LOG_FEATURE_COUNT,
)

HIDDEN_UNITS = 48
_HEURISTIC_SCORE_COLUMN = LAYOUT.get_columns("heuristic").score


class ScoringNetwork(NamedTuple):
    gains: F32  # Per log-transformed column: the factor applied before the transform.
    bounds: F32  # Each column's range in training, after the transform.
    weights: F32  # Feature columns by hidden units.
    biases: F32
    output_weights: F32


@compile_inline
def compute_prior_logit(row: F32) -> float:
    return f32(0.5 * math.log(row[_HEURISTIC_SCORE_COLUMN]))


@compile_kernel
def apply_log_transform(gains: F32, rows: F32) -> None:
    """Replace each log column's x by log2(1 + gain · x)."""
    for index in range(len(rows)):
        row = rows[index]
        for column in range(LOG_FEATURE_COUNT):
            row[column] = approximate_log2(f32(1) + gains[column] * row[column])


@compile_kernel
def compute_logits(network: ScoringNetwork, rows: F32, hidden: F32, logits: F32) -> None:
    """Write each row's logit into `logits`. This overwrites `rows`."""
    for index in range(len(rows)):
        logits[index] = compute_prior_logit(rows[index])
    apply_log_transform(network.gains, rows)
    weights = network.weights
    for index in range(len(rows)):
        row = rows[index]
        # The network must not extrapolate: beyond its training data, only the prior grows.
        for column in range(FEATURE_COUNT):
            row[column] = min(
                max(row[column], network.bounds[0, column]), network.bounds[1, column]
            )
        for unit in range(HIDDEN_UNITS):
            hidden[unit] = network.biases[unit]
        # `hidden` is loaded and stored once per block of columns.
        for block_start in range(0, FEATURE_COUNT, COLUMN_BLOCK_SIZE):
            is_nonzero = False
            for offset in range(COLUMN_BLOCK_SIZE):
                is_nonzero |= row[block_start + offset] != 0
            if not is_nonzero:  # As the repeat features of every unseen candidate are.
                continue
            for unit in range(HIDDEN_UNITS):
                block_sum = f32(0)
                for offset in range(COLUMN_BLOCK_SIZE):
                    block_sum += row[block_start + offset] * weights[block_start + offset, unit]
                hidden[unit] += block_sum
        total = f32(0)
        for unit in range(HIDDEN_UNITS):
            total = add_unordered(total, max(hidden[unit], f32(0)) * network.output_weights[unit])
        logits[index] += total
