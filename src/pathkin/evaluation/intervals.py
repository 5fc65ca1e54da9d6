"""Means with 95% confidence intervals, where the queries of one user are not independent."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pathkin.compute.arrays import F64, Array


class IntervalEstimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate_bounded_mean(values: F64, users: Array) -> IntervalEstimate:
    """Estimate the mean of values from 0 to 1."""
    mean, variance, user_count = _compute_jackknife_statistics(values, users)
    if user_count < 2:
        return IntervalEstimate(mean, 0.0, 1.0)
    # Wilson interval for the number of Bernoulli trials that has this variance. It stays within
    # [0, 1], and has a positive width when there are no hits.
    effective_sample_size = mean * (1 - mean) / variance if variance > 1e-24 else user_count
    shrinkage = _compute_t_quantile(user_count) ** 2 / effective_sample_size
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4) / (1 + shrinkage)
    return IntervalEstimate(
        mean, min(max(centre - half_width, 0.0), mean), max(min(centre + half_width, 1.0), mean)
    )


def estimate_mean_difference(differences: F64, users: Array) -> IntervalEstimate:
    """Estimate the mean of paired differences, each from -1 to 1."""
    mean, variance, user_count = _compute_jackknife_statistics(differences, users)
    half_width = _compute_t_quantile(user_count) * math.sqrt(variance) if user_count > 1 else 2.0
    return IntervalEstimate(mean, max(mean - half_width, -1.0), min(mean + half_width, 1.0))


def _compute_jackknife_statistics(values: F64, users: Array) -> tuple[float, float, int]:
    """Return the mean, its leave-one-user-out variance, and the user count."""
    _, user_indices, query_counts = np.unique(users, return_inverse=True, return_counts=True)
    mean, user_count = float(values.mean()), len(query_counts)
    if user_count < 2:
        return mean, math.nan, user_count
    leave_one_out_means = (values.sum() - np.bincount(user_indices, values)) / (
        len(values) - query_counts
    )
    return mean, float((user_count - 1) * leave_one_out_means.var()), user_count


def _compute_t_quantile(user_count: int) -> float:
    return float(stdtrit(user_count - 1, 0.975))
