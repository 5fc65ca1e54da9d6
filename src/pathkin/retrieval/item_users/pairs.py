"""The distinct user-item pairs of a log, with the users in tie-break order."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, I64, Mask, expand_ranges
from pathkin.events.log import EventLog
from pathkin.events.weighting import EventWeighting, find_dislikes
from pathkin.retrieval.item_users.activity import ActivityEvents


class UserItemPairs(NamedTuple):
    """Per-pair arrays, sorted by user and item. Ages are as in `ActivityEvents`."""

    user: I64  # An index into the `users` of `collect_pairs`.
    item: I64
    first_age: F64
    last_age: F64
    event_count: I64
    is_disliked: Mask  # The user's latest rating of the item is a dislike.
    is_counted: Mask  # Not disliked, and with an event that the weighting does not skip.


def compute_ages(times: I64) -> tuple[F64, float]:
    """Return each time's age as a fraction of the span, and the span in nanoseconds.

    The span ignores the extreme times, so that a mistyped date does not rescale all others.
    """
    start, stop = np.quantile(times, [0.01, 0.99], method="nearest").astype(np.float64)
    span = max(stop - start, 1.0)
    end = float(times[times <= stop + span].max())
    return ((end - times) / span).clip(0, 2), span


def collect_pairs(
    log: EventLog, weighting: EventWeighting, users: I64, ages: F64
) -> tuple[UserItemPairs, ActivityEvents]:
    """Return the pairs of the user codes `users`, and the events of the counted pairs."""
    lengths = np.diff(log.indptr)[users]
    event_indices = expand_ranges(log.indptr[users], lengths)
    user, age = np.repeat(np.arange(len(users)), lengths), ages[event_indices]
    keys = user << 32 | log.item[event_indices]
    order = np.argsort(keys, kind="stable")
    keys, sorted_indices = keys[order], event_indices[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    event_counts = np.diff(starts, append=len(keys))

    is_disliked = np.zeros(len(starts), np.bool_)
    if (is_dislike := find_dislikes(log)).any():
        rated_indices = np.where(np.isnan(log.rating[sorted_indices]), -1, sorted_indices)
        latest_indices = np.maximum.reduceat(rated_indices, starts)
        is_disliked = (latest_indices >= 0) & is_dislike[latest_indices]
    is_counted = ~is_disliked
    if len(weighting.is_skipped):
        is_counted &= ~np.logical_and.reduceat(weighting.is_skipped[sorted_indices], starts)
    has_target = np.ones(len(starts), np.bool_)
    if len(weighting.is_target):
        has_target = np.logical_or.reduceat(weighting.is_target[sorted_indices], starts)

    first_events, last_events = order[starts], order[starts + event_counts - 1]
    is_kept, is_new_item, is_new_target = np.zeros((3, len(keys)), np.bool_)
    is_kept[order] = np.repeat(is_counted, event_counts)
    is_new_item[first_events], is_new_target[first_events] = True, has_target
    pairs = UserItemPairs(
        keys[starts] >> 32,
        keys[starts] & 0xFFFF_FFFF,
        age[first_events],
        age[last_events],
        event_counts,
        is_disliked,
        is_counted,
    )
    return pairs, ActivityEvents(
        user[is_kept], age[is_kept], is_new_item[is_kept], is_new_target[is_kept]
    )
