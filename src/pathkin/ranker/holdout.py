"""Split a log into folds: the events that statistics may read, and later events to predict."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import I64, Mask, expand_ranges
from pathkin.events.log import EventLog

MAX_QUERIES = 50_000
MAX_TIME_FOLD_QUERIES = 30_000  # In all folds together.
MAX_HOLDOUT_FRACTION = 0.2  # Of one user's events, or of all events in a session log.
_MIN_TIME_HOLDOUT_FRACTION, _MAX_TIME_HOLDOUT_FRACTION = 0.3, 0.5
_PREFERRED_TIME_HOLDOUT_EVENTS = 25_000
# One fold per half-life, within this range and the budget.
_PREFERRED_MIN_TIME_FOLDS, _MAX_TIME_FOLDS = 8, 40
_TIME_FOLD_EVENT_BUDGET = 2_000_000  # Each fold takes a pass over the log.
_MAX_EVENTS_FOR_THREE_FOLDS = 20_000_000
_MAX_TIME_HOLDOUT_EVENTS = 2_000_000
# Later than this after a cutoff, most events are of items that the statistics do not know.
MAX_FOLD_HALF_LIVES = 4
# If a larger fraction of the users have one or two events, the log is treated as a session log.
_SHORT_HISTORY_FRACTION_THRESHOLD = 0.15
_MAX_QUERIES_PER_USER = 50
_MIN_USERS_FOR_LAST_BASKET = 5000  # With this many, one basket per user is enough to train on.
_MIN_BULK_HISTORY_LENGTH = 30
_PAUSE_HALF_LIVES = 1e-3
_MAX_BULK_PAUSE_FRACTION = 0.15


class Fold(NamedTuple):
    is_training_event: Mask  # Each fold's includes those of the folds before it.
    holdout_indices: I64  # Ascending, and consecutive for each user.
    cutoff: int  # With a clock, the training events are those up to this time.
    max_queries: int


def is_clock_informative(log: EventLog) -> bool:
    """Return False without a clock, and for long histories that were entered in bulk.

    Such times, as on a ratings site, record the data entry rather than the use. The order of the
    events is what remains, and holding out every user's last events covers far more users.
    """
    if not log.has_clock:
        return False
    if log.has_baskets or np.median(np.diff(log.indptr)) < _MIN_BULK_HISTORY_LENGTH:
        return True
    intervals = np.abs(np.diff(log.time[:1_000_000]))
    is_pause = intervals > _PAUSE_HALF_LIVES * log.half_life_ns
    return bool(is_pause.mean() > _MAX_BULK_PAUSE_FRACTION)


def iter_folds(log: EventLog) -> Iterator[Fold]:
    """Cut by time if the log has a clock, so that no statistic can read the future."""
    if log.has_clock:
        yield from _iter_time_folds(log)
    else:
        yield _hold_out_last_events(log)


def _iter_time_folds(log: EventLog) -> Iterator[Fold]:
    """Several cutoffs show the network different trends, so that it cannot memorize items."""
    fraction = max(_PREFERRED_TIME_HOLDOUT_EVENTS / len(log), _MIN_TIME_HOLDOUT_FRACTION)
    fraction = min(fraction, _MAX_TIME_HOLDOUT_FRACTION, _MAX_TIME_HOLDOUT_EVENTS / len(log))
    time_sample = log.time[:: len(log) // 200_000 + 1]
    first_time, last_time = np.quantile(
        time_sample.astype(float), [1 - fraction, 1 - fraction / 50]
    )
    half_life_count = int((last_time - first_time) / log.half_life_ns)
    min_fold_count = 3 if len(log) <= _MAX_EVENTS_FOR_THREE_FOLDS else 1
    fold_count = min(
        max(half_life_count, _PREFERRED_MIN_TIME_FOLDS),
        max(_TIME_FOLD_EVENT_BUDGET // len(log), min_fold_count),
        _MAX_TIME_FOLDS,
    )
    quantiles = np.linspace(1 - fraction, 1, fold_count + 1)
    boundaries = np.unique(np.quantile(time_sample, quantiles, method="lower")).tolist()
    for cutoff, next_cutoff in pairwise(boundaries):
        is_training_event = log.time <= cutoff
        # Whole days or months may be one time, so a fold reaches at least the next event.
        next_time = int(log.time.min(where=~is_training_event, initial=next_cutoff))
        end = min(next_cutoff, next_time + MAX_FOLD_HALF_LIVES * log.half_life_ns)
        holdout_indices = np.flatnonzero(~is_training_event & (log.time <= end))
        yield Fold(
            is_training_event,
            holdout_indices,
            cutoff,
            MAX_TIME_FOLD_QUERIES // (len(boundaries) - 1),
        )


def _hold_out_last_events(log: EventLog) -> Fold:
    """Hold out returning users' last events, or whole sessions, since those are new when queried.

    The users with the latest input rows are selected, as the closest to future queries.
    """
    history_lengths = np.diff(log.indptr)
    users = np.flatnonzero(history_lengths > 1)[::-1]
    is_session_log = (
        np.mean(history_lengths <= 2) > _SHORT_HISTORY_FRACTION_THRESHOLD
        or log.is_anonymous_session.mean() > 0.5
    )
    if is_session_log:
        counts = history_lengths[users]
        capped_counts = np.minimum(counts, _MAX_QUERIES_PER_USER + 1)
        event_budget = min(1.3 * MAX_QUERIES, MAX_HOLDOUT_FRACTION * len(log))
        user_count = np.searchsorted(np.cumsum(capped_counts), event_budget)
        users, counts = users[:user_count], counts[:user_count]
    else:
        users = users[:MAX_QUERIES]
        max_count = min(MAX_QUERIES // max(len(users), 1), _MAX_QUERIES_PER_USER)
        counts = (history_lengths[users] * MAX_HOLDOUT_FRACTION).astype(np.int64).clip(1, max_count)
        if log.has_baskets and len(users) >= _MIN_USERS_FOR_LAST_BASKET:
            counts[:] = 1
    stops = log.indptr[users + 1][::-1]
    starts = stops - counts[::-1]
    if log.has_baskets:
        basket_starts = np.flatnonzero(find_basket_starts(log))
        starts = basket_starts[np.searchsorted(basket_starts, starts, "right") - 1]
    holdout_indices = expand_ranges(starts, stops - starts)
    is_training_event = np.ones(len(log), np.bool_)
    is_training_event[holdout_indices] = False
    return Fold(is_training_event, holdout_indices, 0, MAX_QUERIES)


def find_basket_starts(log: EventLog) -> Mask:
    """Return which events are the first of their user at their time."""
    is_basket_start = np.ones(len(log) + 1, np.bool_)
    is_basket_start[1:-1] = log.time[1:] != log.time[:-1]
    is_basket_start[log.indptr] = True
    return is_basket_start[:-1]
