"""Whether a log's times come from a shared clock, and how fast item popularity decays."""

import math

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F64, I64, Codes, Mask, Offsets, to_read_only_view
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.sampling import sample_users

SECOND_NS = 10**9
_MAX_SAMPLED_EVENTS = 1_000_000

_MIN_COMMON_START_SHARE = 0.75  # Of users, for times to be positions.
_MAX_FIRST_POSITION_NS = 86_400 * SECOND_NS  # Small numbers are read as seconds since 1970.

_CUTOFF_COUNT = 32
_MIN_TARGET_EVENTS = 200  # Predicted after each cutoff.
_MIN_EVENTS_PER_HALF_LIFE = 16
_DECAYED_WEIGHT = 0.9  # The remainder goes to the undecayed share, so no probability is 0.


def detect_clock(indptr: Offsets, time: I64) -> bool:
    """Return whether `time` is on a clock that users share.

    Absent and constant times are not, nor are positions: most users start at one value, which is
    either small or followed by increments of at most a second. Day numbers are a clock, because
    users start on different days.
    """
    indptr, time = sample_users(indptr, _MAX_SAMPLED_EVENTS, time)
    if not len(time) or time.min() == time.max():
        return False
    start_times, user_counts = np.unique(time[indptr[:-1]], return_counts=True)
    if user_counts.max() < _MIN_COMMON_START_SHARE * user_counts.sum():
        return True
    if abs(int(start_times[user_counts.argmax()])) <= _MAX_FIRST_POSITION_NS:
        return False
    gaps = np.delete(np.diff(time), indptr[1:-1] - 1)
    return not gaps.any() or bool(np.median(gaps[gaps != 0]) > SECOND_NS)


def estimate_half_life_ns(
    indptr: Offsets, item: Codes, time: I64, item_count: int, is_outlier_account: Mask
) -> int:
    """Return the half-life with which decayed item counts best predict the next events.

    Only a user's first event with each item counts. The candidates are the log's time span divided
    by powers of 2. Each is scored by log-likelihood at cutoffs in the later half of the log. A log
    with too few events to compare candidates gets its span.
    """
    indptr, item, time = sample_users(
        indptr, _MAX_SAMPLED_EVENTS, item, time, is_excluded=is_outlier_account
    )
    is_first = np.empty(len(item), np.bool_)
    _mark_first_events(indptr, to_read_only_view(item), np.zeros(item_count, np.int64), is_first)
    full_span = int(time.max()) - int(time.min())
    item, time = item[is_first], time[is_first]
    time_order = topk.argsort_values(time)
    item, time = item[time_order], time[time_order]
    event_count = len(time)
    outlier_count = event_count // 100 + (event_count >= 20)
    span = int(time[-1 - outlier_count]) - int(time[outlier_count]) or full_span
    span = min(max(span, 1), np.iinfo(np.int64).max)
    target_count = max(_MIN_TARGET_EVENTS, event_count // 500)
    if event_count < 4 * target_count:
        return span
    # Cutoffs and target ranges contain whole instants, so the order of equal times has no effect.
    positions = np.linspace(event_count // 2, event_count - target_count, _CUTOFF_COUNT)
    cutoffs = np.unique(time.searchsorted(time[positions.astype(np.int64)]))
    cutoffs = cutoffs[cutoffs > 0]
    target_stops = time.searchsorted(time[cutoffs + target_count - 1], "right")
    # Halve down to about a minute. Day numbers span only minutes, hence the minimum of 12.
    max_halvings = min(
        max(12, math.log2(span / (60 * SECOND_NS))),
        math.log2(event_count / _MIN_EVENTS_PER_HALF_LIFE),
    )
    scores = np.zeros(int(max_halvings) + 1)
    _score_half_lives(
        item,
        time / span,
        cutoffs,
        target_stops,
        np.zeros((item_count + 1, len(scores))),
        np.full(item_count + 1, -np.inf),
        np.zeros(item_count + 1, np.int64),
        scores,
    )
    # The tolerance absorbs summation order, and ties go to the longest half-life.
    return max(1, span >> int(np.argmax(scores >= scores.max() - 1e-6)))


@compile_kernel
def _mark_first_events(indptr: Offsets, item: Codes, last_user_by_item: I64, out: Mask) -> None:
    for user in range(1, len(indptr)):
        for index in range(indptr[user - 1], indptr[user]):
            out[index] = last_user_by_item[item[index]] != user
            last_user_by_item[item[index]] = user


@compile_inline
def _square_decay(decay: float) -> float:
    """Return the decay for half the half-life. Flushing to 0 avoids slow subnormal arithmetic."""
    return decay * decay if decay > 1e-20 else 0.0


@compile_kernel
def _score_half_lives(
    item: Codes,
    time: F64,
    cutoffs: I64,
    target_stops: I64,
    decayed_counts: F64,
    last_times: F64,
    counts: I64,
    scores: F64,
) -> None:
    """Add to `scores[j]` each cutoff's mean log-likelihood for a half-life of `2 ** -j`.

    `decayed_counts[code]` is as of `last_times[code]`. The last row is the total of all items.
    """
    total_row, start = len(counts) - 1, 0
    for cutoff_index, cutoff in enumerate(cutoffs):
        for index in range(start, cutoff):
            for row in (np.int64(item[index]), np.int64(total_row)):
                decay = math.exp2(last_times[row] - time[index])
                for halving in range(len(scores)):
                    decayed_counts[row, halving] = decayed_counts[row, halving] * decay + 1
                    decay = _square_decay(decay)
                last_times[row] = time[index]
                counts[row] += 1
        start = cutoff
        targets = item[cutoff : target_stops[cutoff_index]]
        known_count = 0
        for code in targets:
            known_count += counts[code] > 0
        for code in targets:
            if counts[code] == 0:
                continue
            decay = math.exp2(last_times[code] - last_times[total_row])
            overall_term = (1 - _DECAYED_WEIGHT) * counts[code] / cutoff
            for halving in range(len(scores)):
                share = decayed_counts[code, halving] * decay / decayed_counts[total_row, halving]
                scores[halving] += math.log(_DECAYED_WEIGHT * share + overall_term) / known_count
                decay = _square_decay(decay)
