"""Split a user's history into windows."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import I64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.config import Config
from pathkin.durations import parse_duration_ns
from pathkin.errors import ConfigError
from pathkin.retrieval.personas.event_weights import EventColumns

LATEST_WINDOW_EVENTS = 5  # Events in the last of the automatic windows, which is never merged.
MAX_AUTOMATIC_WINDOWS = 16  # The limit if `persona_window` is None.
# Above these limits, adjacent windows are concatenated first.
MAX_MERGED_WINDOWS = 64  # For clustering, which takes cubic time.
MAX_UNMERGED_WINDOWS = 4096  # If `max_personas` is None.


class WindowConfig(NamedTuple):
    """Window and persona limits. Windows are automatic if the first two fields are 0."""

    events_per_window: int
    duration_ns: int  # Of a window.
    min_events: int  # Per automatic window.
    max_personas: int  # Per user; 0 disables clustering.

    @classmethod
    def from_config(cls, config: Config, min_events: int, has_times: bool) -> WindowConfig:
        window = config.persona_window
        max_personas = min(config.max_personas or 0, MAX_UNMERGED_WINDOWS)
        option_name = "persona_window (--persona-window)"
        if window is None:
            return cls(0, 0, min_events, max_personas)
        if isinstance(window, str) and any(map(str.isalpha, window)):
            if not has_times:
                raise ConfigError(
                    f"{option_name} is the duration {window!r}, but the events have no times. "
                    "Pass an event count, or set the time column with time= (--time-column)."
                )
            return cls(0, parse_duration_ns(option_name, window), min_events, max_personas)
        text = str(window).strip()
        if not text.isdecimal():
            raise ConfigError(
                f"{option_name} must be an integer event count or a duration such as '7d', "
                f"got {window!r}."
            )
        return cls(int(text), 0, min_events, max_personas)

    @property
    def max_windows(self) -> int:
        """The maximum number of windows per user."""
        if not self.events_per_window and not self.duration_ns:
            return MAX_AUTOMATIC_WINDOWS
        if not self.max_personas:
            return MAX_UNMERGED_WINDOWS
        return max(self.max_personas, MAX_MERGED_WINDOWS)

    def count_personas(self, events: EventColumns, users: I64) -> I64:
        """Return the persona count of each user."""
        window_counts = np.empty(len(users), np.int64)
        _count_windows(events, self, users, np.empty(self.max_windows + 1, np.int64), window_counts)
        return window_counts.clip(max=self.max_personas or self.max_windows)


@compile_inline
def has_separate_latest_window(config: WindowConfig) -> bool:
    """Return whether the last window is excluded from clustering, as a separate persona."""
    return config.events_per_window == 0 and config.duration_ns == 0 and config.max_personas > 1


@compile_kernel
def split_history(events: EventColumns, config: WindowConfig, user: int, bounds: I64) -> int:
    """Write the boundaries of at most `len(bounds) - 1` windows. Return the window count."""
    start, stop = events.indptr[user], events.indptr[user + 1]
    max_windows = len(bounds) - 1
    duration_ns, events_per_window = config.duration_ns, config.events_per_window
    if duration_ns:
        period_count = 1
        for event_index in range(start + 1, stop):
            period_count += (
                events.time[event_index] // duration_ns
                != events.time[event_index - 1] // duration_ns
            )
        periods_per_window = -(-period_count // max_windows)
        window_count = -(-period_count // periods_per_window)
        bounds[0] = start
        period = 0
        for event_index in range(start + 1, stop):
            if (
                events.time[event_index] // duration_ns
                != events.time[event_index - 1] // duration_ns
            ):
                period += 1
                if period % periods_per_window == 0:
                    bounds[period // periods_per_window] = event_index
    elif events_per_window:
        window_size = events_per_window * -(-(stop - start) // (events_per_window * max_windows))
        window_count = -(-(stop - start) // window_size)
        for window in range(window_count):
            bounds[window] = start + window * window_size
    else:
        window_count = max(1, min(max_windows, (stop - start) // config.min_events))
        separate_count = 1 if window_count > 1 and has_separate_latest_window(config) else 0
        divided_event_count = stop - start - separate_count * LATEST_WINDOW_EVENTS
        for window in range(window_count):
            bounds[window] = start + window * divided_event_count // (window_count - separate_count)
    bounds[window_count] = stop
    return int(window_count)


@compile_kernel
def _count_windows(
    events: EventColumns, config: WindowConfig, users: I64, bounds: I64, window_counts: I64
) -> None:
    for index in range(len(users)):
        window_counts[index] = split_history(events, config, users[index], bounds)
