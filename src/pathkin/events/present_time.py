"""The present of a log: its newest time, less the few events whose clock ran ahead."""

import time

import numpy as np

from pathkin.compute.arrays import I64, Offsets

MAX_CLOCK_SKEW_NS = 300 * 10**9
_MIN_USER_COUNT = 3
_MIN_USER_SHARE = 0.01


def find_present_time(indptr: Offsets, times: I64) -> int:
    """Return the newest of `times`, which ascend within each user of `indptr`.

    A time after the system clock counts only if several users have reached it, as in an export in
    local time. Otherwise one event would make all others look old.
    """
    newest_time, clock_time = int(times.max()), time.time_ns() + MAX_CLOCK_SKEW_NS
    if newest_time <= clock_time:
        return newest_time
    if not len(past_times := times[times <= clock_time]):
        return newest_time  # The log has a clock of its own.
    last_times = np.sort(times[indptr[1:] - 1])
    user_count = max(_MIN_USER_COUNT, int(_MIN_USER_SHARE * len(last_times)))
    return int(last_times[: 1 - user_count].max(initial=past_times.max()))
