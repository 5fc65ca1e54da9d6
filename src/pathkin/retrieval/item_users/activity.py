"""Each user's expected number of new items in the near future, up to a constant factor.

A log-linear model is fitted at earlier cutoffs of the same log, because recency has no fixed sign:
a reader who was active today returns tomorrow, and a shop that ordered today does not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from pathkin.compute.arrays import F64, I64, Mask
from pathkin.compute.svd import limit_blas_threads

_HALF_LIVES = (1 / 4, 1 / 16, 1 / 64, 1 / 256)  # All durations are fractions of the log's span.
_CUTOFF_COUNT = 12
_CUTOFF_INTERVAL = 1 / 24
_HORIZON_HALF_LIVES = 3  # The labels of a shorter horizon are too noisy.
_MAX_TRAINING_USERS = 5000
_MAX_TRAINING_EVENTS = 300_000
_PRIOR_STRENGTH = 20.0  # In active users. A small log stays near the prior weights.
# By feature index: the distinct items, and the new items at the half-life 1/16.
_PRIOR_WEIGHTS = {0: 0.5, 10: 0.5}


class ActivityEvents(NamedTuple):
    """Per-event arrays, grouped by user and sorted by time within a user."""

    user: I64
    age: F64  # The time before the log's end, as a fraction of its span.
    is_new_item: Mask  # The user's first event with the item.
    is_new_target: Mask  # The same, if any of their events with the item is of a target type.


def estimate_activity(events: ActivityEvents, user_count: int, half_life: float) -> F64:
    """Return a value in (0, 1] per user. `half_life` is that of item popularity."""
    horizon = _HORIZON_HALF_LIVES * np.clip(half_life, _HALF_LIVES[-1], _CUTOFF_INTERVAL)
    weights = _fit_weights(events, user_count, horizon)
    logits = np.zeros(user_count)
    for weight, feature in zip(weights, _compute_features(events, user_count), strict=True):
        logits += weight * feature
    return np.asarray(np.exp((logits - logits.max()).clip(-30)))


def _compute_features(events: ActivityEvents, user_count: int) -> Iterator[F64]:
    """Yield one column at a time, with a value per user."""
    user, age = events.user, events.age
    is_user_start = np.diff(user, prepend=-1) != 0
    is_visit = is_user_start | (np.diff(age, prepend=0) != 0)
    is_user_end = np.roll(is_user_start, -1)
    tenure, idle_time = np.zeros(user_count), np.ones(user_count)
    tenure[user[is_user_start]], idle_time[user[is_user_end]] = age[is_user_start], age[is_user_end]
    log_item_counts = np.log1p(np.bincount(user, events.is_new_item, user_count))
    visit_counts = np.bincount(user, is_visit, user_count)
    log_due_ratio = np.log((idle_time + 0.01) * (visit_counts + 1) / (tenure + 0.1))
    yield from (log_item_counts, log_item_counts**2 / 8, np.log1p(visit_counts))
    yield from (np.log(tenure + 0.02), np.log(idle_time + 0.004))
    yield from (log_due_ratio, log_due_ratio**2 / 4)
    for half_life in _HALF_LIVES:
        decay = np.exp2((-age / half_life).clip(-60))
        yield np.log1p(np.bincount(user, decay * events.is_new_item, user_count))
        yield np.log(np.bincount(user, decay * is_visit, user_count) + 0.3)
        yield np.log1p(np.bincount(user, decay, user_count))


def _fit_weights(events: ActivityEvents, user_count: int, horizon: float) -> F64:
    """Maximize the likelihood of each user's share of the new items after each cutoff."""
    stride = 1 + max(user_count // _MAX_TRAINING_USERS, len(events.user) // _MAX_TRAINING_EVENTS)
    is_sampled = events.user % stride == 0
    events = ActivityEvents(*(column[is_sampled] for column in events))
    events, user_count = events._replace(user=events.user // stride), -(-user_count // stride)
    examples = []
    for cutoff in _CUTOFF_INTERVAL * np.arange(_CUTOFF_COUNT) + horizon:
        is_past = events.age > cutoff
        past = ActivityEvents(*(column[is_past] for column in events))
        past = past._replace(age=past.age - cutoff)
        is_known = np.bincount(past.user, minlength=user_count) > 0
        is_label = events.is_new_target & ~is_past & (events.age >= cutoff - horizon)
        labels = np.bincount(events.user, is_label, user_count)[is_known]
        features = np.column_stack(list(_compute_features(past, user_count)))[is_known]
        if labels.any():
            # A basket's items are not independent, so an active user has a mean weight of 1.
            examples.append((features, labels * np.count_nonzero(labels) / labels.sum()))
    prior = np.zeros(features.shape[1])
    prior[list(_PRIOR_WEIGHTS)] = list(_PRIOR_WEIGHTS.values())
    with limit_blas_threads():
        result = optimize.minimize(
            _compute_loss, prior, args=(prior, examples), jac=True, method="L-BFGS-B"
        )
    return np.asarray(result.x)


def _compute_loss(weights: F64, prior: F64, examples: list[tuple[F64, F64]]) -> tuple[float, F64]:
    """Return the regularized multinomial loss and its gradient."""
    gradient = _PRIOR_STRENGTH * (weights - prior)
    loss = gradient @ (weights - prior) / 2
    for features, labels in examples:
        logits = features @ weights
        logits -= logits.max()
        rates = np.exp(logits)
        loss += labels.sum() * np.log(rates.sum()) - labels @ logits
        gradient += (rates * (labels.sum() / rates.sum()) - labels) @ features
    return float(loss), gradient
