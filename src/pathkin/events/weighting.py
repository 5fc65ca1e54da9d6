"""Which events count towards the statistics behind recommendations, and with which weights."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, Mask
from pathkin.events.event_columns import NO_TYPE
from pathkin.events.log import EventLog

# Only a user's latest events count, up to the larger of these two limits. Otherwise one account
# that repeats a few items would dominate the statistics.
BASE_USER_EVENT_LIMIT = 2000
USER_EVENT_LIMIT_MEDIAN_FACTOR = 50
# Products of positive weights and counts must neither underflow nor overflow in float32.
_MIN_WEIGHT, _MAX_WEIGHT = 1e-6, 1e6


class EventWeighting(NamedTuple):
    """An empty array means: no event is skipped, every event is a target, every weight is 1."""

    # Per event: a dislike, beyond its user's limit, or of an outlier account or a user of weight 0.
    is_skipped: Mask
    is_target: Mask  # Per event: of a type in `target_types`.
    user_weights: F64
    item_weights: F64


def build_event_weighting(
    log: EventLog, target_types: Iterable[str] | None, user_weights: F64, item_weights: F64
) -> EventWeighting:
    is_skipped = find_dislikes(log)
    history_lengths = np.diff(log.indptr)
    excess_counts = history_lengths * log.is_outlier_account
    if history_lengths.max(initial=0) > BASE_USER_EVENT_LIMIT:
        median_length = np.median(history_lengths[history_lengths > 0])
        limit = max(BASE_USER_EVENT_LIMIT, int(USER_EVENT_LIMIT_MEDIAN_FACTOR * median_length))
        excess_counts = np.maximum(excess_counts, history_lengths - limit)
    for user in np.flatnonzero(excess_counts):
        is_skipped = is_skipped if len(is_skipped) else np.zeros(len(log), np.bool_)
        is_skipped[log.indptr[user] : log.indptr[user] + excess_counts[user]] = True
    if not user_weights.all():
        has_zero_weight = np.repeat(user_weights == 0, history_lengths)
        is_skipped = is_skipped | has_zero_weight if len(is_skipped) else has_zero_weight
    is_target = np.empty(0, np.bool_)
    if target_types:
        is_target = find_target_types(log, target_types)[log.event_type]
    return EventWeighting(
        is_skipped, is_target, _clip_weights(user_weights), _clip_weights(item_weights)
    )


def _clip_weights(weights: F64) -> F64:
    return np.where(weights > 0, weights.clip(_MIN_WEIGHT, _MAX_WEIGHT), 0.0)


def find_dislikes(log: EventLog) -> Mask:
    """Return the mask of events that are dislikes, which is empty if there are no ratings."""
    return log.preference_rating < log.rating_statistics.dislike_threshold


def find_target_types(log: EventLog, target_types: Iterable[str] | None) -> Mask:
    """Return, for every event type code, whether it is predicted. By default all are."""
    if not target_types:
        return np.ones(NO_TYPE + 1, np.bool_)
    return np.isin(np.arange(NO_TYPE + 1), log.find_type_codes(target_types))
