"""Item popularity that decays with time, at one or several snapshot times.

A user counts once per item, at the time of their latest event, so no account can make an item
trend. Dislikes do not count. Without a clock nothing decays, and every share is the overall share.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Array, Codes, Mask, Offsets, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.log import EventLog
from pathkin.events.weighting import EventWeighting

TOP_ITEM_COUNT = 1000
# The columns of `Trends.values`. Shares sum to 1 over the items, and durations are in seconds.
(
    SHARE_16,  # Shares at 16, 4, 1, 1/4 and 1/16 times the log's half-life.
    SHARE_4,
    SHARE,
    SHARE_QUARTER,
    SHARE_SIXTEENTH,
    OVERALL_SHARE,
    NEW_USER_SHARE,  # Users count at their first event instead.
    TARGET_SHARE,  # Only events of the target types count.
    REPEAT_INTERVAL,  # The mean time between one user's events; 0 if nobody repeated.
    AGE,  # The time since the first event.
    IDLE_TIME,  # The time since the last event.
    FORECAST,  # The expected share of the next events.
    LIFT,  # `FORECAST` over `OVERALL_SHARE`, smoothed.
) = range(13)
_COLUMN_COUNT = LIFT + 1
_DECAYED_COLUMN_COUNT = OVERALL_SHARE
_REPEAT_COUNT = FORECAST  # While events are summed.
_HALF_LIFE_FACTORS = np.array([16, 4, 1, 1 / 4, 1 / 16, np.inf, 1, 1, np.inf])


class Trends(NamedTuple):
    time: I64  # Per snapshot, ascending. A snapshot has the events at or before its time.
    values: F32  # Snapshots by items by columns. All 0 for an item without events.
    top_items: Codes  # Per snapshot: the items with the highest `FORECAST`.
    half_life_seconds: float  # 0 without a clock.

    def to_arrays(self) -> dict[str, Array]:
        return {"time": self.time, "values": self.values, "top_items": self.top_items}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], half_life_seconds: float) -> Self:
        return cls(arrays["time"], arrays["values"], arrays["top_items"], half_life_seconds)


class _TrendInput(NamedTuple):
    indptr: Offsets
    item: Codes
    time: I64  # Empty without a clock.
    is_skipped: Mask
    is_target: Mask
    user_weights: F64


def compute_trends(log: EventLog, weighting: EventWeighting, snapshot_times: I64) -> Trends:
    """Return a snapshot for each of the ascending `snapshot_times`, in one pass over `log`."""
    half_life = log.half_life_ns / 1e9
    sums = np.zeros((len(snapshot_times), log.n_items, _COLUMN_COUNT))
    sums[..., AGE], sums[..., IDLE_TIME] = -np.inf, np.inf
    inputs = _TrendInput(
        log.indptr,
        log.item,
        log.time if half_life else log.time[:0],
        weighting.is_skipped,
        weighting.is_target,
        weighting.user_weights,
    )
    previous_events = np.full((log.n_items, 2), -1)
    _sum_events(inputs, snapshot_times, half_life, previous_events, sums)
    for snapshot in range(1, len(snapshot_times)):
        elapsed = (int(snapshot_times[snapshot]) - int(snapshot_times[snapshot - 1])) / 1e9
        _add_previous_snapshot(sums[snapshot], sums[snapshot - 1], elapsed, half_life)
    top_items = np.empty((len(sums), min(TOP_ITEM_COUNT, log.n_items)), np.uint32)
    for snapshot, snapshot_sums in enumerate(sums):
        _normalize_snapshot(snapshot_sums, weighting.item_weights)
        top_items[snapshot] = _argsort_descending(snapshot_sums[:, FORECAST])[:TOP_ITEM_COUNT]
    return Trends(snapshot_times, sums.astype(np.float32), top_items, half_life)


def compute_trending_scores(trends: Trends) -> F32:
    """Return snapshots by items. The overall share orders items whose decayed share is near 0."""
    return trends.values[..., TARGET_SHARE] + np.float32(1e-3) * trends.values[..., OVERALL_SHARE]


def _argsort_descending(scores: F64) -> I64:
    # Rounding removes the noise of summation order, so that equal scores go to the lower code.
    return np.argsort(-scores.astype(np.float32), kind="stable")


def _add_previous_snapshot(sums: F64, previous: F64, elapsed: float, half_life: float) -> None:
    sums[:, :AGE] += previous[:, :AGE] * np.exp2(-elapsed / half_life / _HALF_LIFE_FACTORS)
    sums[:, _REPEAT_COUNT] += previous[:, _REPEAT_COUNT]
    sums[:, AGE] = np.maximum(sums[:, AGE], previous[:, AGE] + elapsed)
    sums[:, IDLE_TIME] = np.minimum(sums[:, IDLE_TIME], previous[:, IDLE_TIME] + elapsed)


def _normalize_snapshot(sums: F64, item_weights: F64) -> None:
    """Convert sums into the documented columns."""
    shares = sums[:, :REPEAT_INTERVAL]
    shares.clip(0, out=shares)  # The sums telescope, and rounding can leave them below 0.
    if len(item_weights):
        shares *= item_weights[:, None]
    totals = shares.sum(axis=0)
    shares /= totals.clip(1e-300)
    sums[:, REPEAT_INTERVAL] /= sums[:, _REPEAT_COUNT].clip(1)
    sums[:, AGE : IDLE_TIME + 1][np.isinf(sums[:, AGE])] = 0
    overall = sums[:, OVERALL_SHARE]
    sums[:, FORECAST] = 0.7 * sums[:, TARGET_SHARE] + 0.2 * sums[:, SHARE_QUARTER] + 0.1 * overall
    smoothing = 1 / max(totals[OVERALL_SHARE], 1)
    sums[:, LIFT] = (sums[:, FORECAST] + smoothing) / (overall + smoothing)


@compile_kernel
def _sum_events(
    inputs: _TrendInput, snapshot_times: I64, half_life: float, previous_events: I64, sums: F64
) -> None:
    """Add each event to the first snapshot that has it, decayed to that snapshot's time.

    An event subtracts the weight of the same user's previous event of its item, so that the sum
    over a user's events is the weight of their latest one.
    """
    has_clock = len(inputs.time) > 0
    for user in range(len(inputs.indptr) - 1):
        start, snapshot = inputs.indptr[user], 0
        weight = inputs.user_weights[user] if len(inputs.user_weights) else 1.0
        for event_index in range(start, inputs.indptr[user + 1]):
            if len(inputs.is_skipped) and inputs.is_skipped[event_index]:
                continue
            age = 0.0
            if has_clock:
                time = inputs.time[event_index]
                while snapshot < len(snapshot_times) and snapshot_times[snapshot] < time:
                    snapshot += 1
                if snapshot == len(snapshot_times):
                    break
                age = (float(snapshot_times[snapshot]) - time) * 1e-9
            item = u64(inputs.item[event_index])
            row, previous = sums[snapshot, item], previous_events[item]
            decay = _add_decayed_weight(row, weight, age, half_life)
            row[AGE], row[IDLE_TIME] = max(row[AGE], age), min(row[IDLE_TIME], age)
            if previous[0] >= start:
                interval = _get_interval(inputs.time, previous[0], event_index)
                _add_decayed_weight(row, -weight, age + interval, half_life)
                row[REPEAT_INTERVAL] += interval
                row[_REPEAT_COUNT] += interval > 0
            else:
                row[OVERALL_SHARE] += weight
                row[NEW_USER_SHARE] += weight * decay
            previous[0] = event_index
            if not len(inputs.is_target) or inputs.is_target[event_index]:
                row[TARGET_SHARE] += weight * decay
                if previous[1] >= start:
                    interval = _get_interval(inputs.time, previous[1], event_index)
                    row[TARGET_SHARE] -= weight * decay * _compute_decay(interval, half_life)
                previous[1] = event_index


@compile_inline
def _get_interval(time: I64, earlier_index: int, later_index: int) -> float:
    return (float(time[later_index]) - time[earlier_index]) * 1e-9 if len(time) else 0.0


@compile_inline
def _compute_decay(age: float, half_life: float) -> float:
    return math.exp2(-age / half_life) if age else 1.0


@compile_inline
def _add_decayed_weight(row: F64, weight: float, age: float, half_life: float) -> float:
    """Add `weight` to the five decayed sums. Return the decay at `half_life`."""
    decay = middle_decay = _compute_decay(age, 16 * half_life)
    for column in range(_DECAYED_COLUMN_COUNT):
        row[column] += weight * decay
        middle_decay = decay if column == SHARE else middle_decay
        # The next half-life is 4 times shorter. Denormal numbers would be slow.
        decay = (decay * decay) ** 2 if decay > 1e-70 else 0.0
    return middle_decay
