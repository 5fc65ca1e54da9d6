"""Decide whether a log's equal times are baskets."""

from typing import Literal

import numpy as np

from pathkin.compute.arrays import I64, Mask, Offsets
from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log
from pathkin.events.sampling import compute_user_weights, sample_users

_MAX_SAMPLED_EVENTS = 100_000
_MIN_MULTI_ITEM_SHARE = 0.05  # Of instants.
_MIN_MULTI_ITEM_COUNT = 20  # The evidence needed if the source does not declare orders.
_MIN_EQUAL_TIME_SHARE = 0.75
_MIN_RATED_EQUAL_TIME_SHARE = 0.9  # Users rate many items on one date, in a meaningful order.


def detect_ties(
    events: EncodedEvents | EventLog, is_order_lines: bool = False
) -> Literal["order", "basket"]:
    """Resolve `ties="auto"`. Passing an `EventLog` saves a sort.

    Order lines are baskets unless hardly any order has two items. Other logs are baskets if nearly
    all steps join equal times. No step crosses a session boundary, so sessions that coincide with
    instants are baskets however small they are. A log with a single time has no baskets.
    """
    if not len(events.time):
        return "order"
    log = events if isinstance(events, EventLog) else build_event_log(events, SERIAL_POOL)
    if (
        not is_order_lines
        and np.count_nonzero(log.time[1:] == log.time[:-1]) < _MIN_MULTI_ITEM_COUNT
    ):
        return "order"
    indptr, item, time, session = sample_users(
        log.indptr, _MAX_SAMPLED_EVENTS, log.item, log.time, log.session
    )
    if time.min() == time.max():
        return "order"
    is_sequence_start = np.zeros(len(time), np.bool_)
    is_sequence_start[indptr[:-1]] = True
    if len(session):
        is_sequence_start[1:] |= session[1:] != session[:-1]
    is_instant_start = is_sequence_start.copy()
    is_instant_start[1:] |= time[1:] != time[:-1]
    user_weights = compute_user_weights(np.diff(indptr))
    instant_counts = _count_per_user(is_instant_start, indptr)
    other_steps = user_weights @ (instant_counts - _count_per_user(is_sequence_start, indptr))
    # This upper bound excludes most logs without the sort below.
    max_equal_time_steps = user_weights @ (np.diff(indptr) - instant_counts)
    min_equal_time_steps = _MIN_EQUAL_TIME_SHARE * (max_equal_time_steps + other_steps)
    if not is_order_lines and max_equal_time_steps < min_equal_time_steps:
        return "order"
    # Distinct items, so that duplicate rows, or several types for one item, are not a basket.
    keys = np.sort((np.cumsum(is_instant_start) - 1) << 32 | item)
    item_counts = np.bincount(keys[np.diff(keys, prepend=-1) != 0] >> 32)
    multi_item_count = np.count_nonzero(item_counts > 1)
    if multi_item_count < _MIN_MULTI_ITEM_SHARE * len(item_counts):
        return "order"
    if is_order_lines:
        return "basket"
    if multi_item_count < _MIN_MULTI_ITEM_COUNT:
        return "order"
    equal_time_steps = np.repeat(user_weights, instant_counts) @ (item_counts - 1)
    is_rated = log.rating_statistics.cosine_variant == "centered"
    min_share = _MIN_RATED_EQUAL_TIME_SHARE if is_rated else _MIN_EQUAL_TIME_SHARE
    return "basket" if equal_time_steps >= min_share * (equal_time_steps + other_steps) else "order"


def _count_per_user(mask: Mask, indptr: Offsets) -> I64:
    return np.diff(np.flatnonzero(mask).searchsorted(indptr))
