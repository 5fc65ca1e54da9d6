"""One list of events per query, and the operations that combine stored and given events."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import I64, NO_CODE, Array, build_indptr, expand_ranges
from pathkin.compute.jit import compile_kernel
from pathkin.events.event_columns import NO_TYPE
from pathkin.recommend.histories import EventColumns

MIN_TIME = np.iinfo(np.int64).min
NO_EVENTS = EventColumns._make(
    np.empty(0, dtype) for dtype in (np.uint32, np.int64, np.float64, np.uint8, np.float32)
)
_MISSING_VALUES = NO_CODE, 0, math.nan, NO_TYPE, 1.0


class EventRows(NamedTuple):
    """Query q's events are `start[q]:stop[q]` of `events`."""

    start: I64
    stop: I64
    events: EventColumns

    @classmethod
    def from_lengths(cls, row_lengths: I64, events: EventColumns) -> EventRows:
        indptr = build_indptr(row_lengths)
        return cls(indptr[:-1], indptr[1:], events)

    def get_query_indices(self) -> I64:
        """Return the query of each event, in the order of the rows."""
        return np.repeat(np.arange(len(self.start)), self.stop - self.start)

    def get_last_times(self) -> I64:
        """Return the time of each row's last event, or `MIN_TIME` if it has none."""
        if not len(self.events.time):
            return np.full(len(self.start), MIN_TIME)
        return np.where(self.stop > self.start, self.events.time[self.stop - 1], MIN_TIME)

    def replace_times(self, times: I64) -> EventRows:
        return self._replace(events=self.events._replace(time=times))

    def drop_later_events(self, max_times: I64) -> EventRows:
        """Return the events up to each row's entry of `max_times`. Rows must be sorted by time."""
        stop = self.stop.copy()
        _lower_stops(self.events.time, self.start, max_times, stop)
        return self._replace(stop=stop)

    def drop_unknown_items(self) -> EventRows:
        """Return the events whose item is not `NO_CODE`."""
        if (is_known := self.events.item != NO_CODE).all():
            return self
        offsets = build_indptr(is_known)
        return EventRows(
            offsets[self.start], offsets[self.stop], _select_events(self.events, is_known)
        )


def sort_rows(rows: EventRows, has_baskets: bool) -> EventRows:
    """Sort contiguous `rows` stably by time, and each basket's lines as the log's are sorted."""
    item, time, rating, event_type, quantity = rows.events
    keys = (time, item, event_type, rating, quantity) if has_baskets else (time,)
    if not (columns := [column for column in keys if len(column)]):
        return rows
    columns.insert(0, rows.get_query_indices())
    if _is_sorted(columns):
        return rows
    return rows._replace(events=_select_events(rows.events, np.lexsort(columns[::-1])))


def concatenate_rows(first: EventRows, second: EventRows) -> EventRows:
    """Return contiguous rows: each row of `first`, followed by the same row of `second`."""
    first_lengths, second_lengths = first.stop - first.start, second.stop - second.start
    indptr = build_indptr(first_lengths + second_lengths)
    copies = [
        (rows.events, expand_ranges(rows.start, lengths), expand_ranges(offsets, lengths))
        for rows, lengths, offsets in (
            (first, first_lengths, indptr[:-1]),
            (second, second_lengths, indptr[:-1] + first_lengths),
        )
    ]
    columns: list[Array] = [*NO_EVENTS[:]]
    for index, missing_value in enumerate(_MISSING_VALUES):
        for events, source_indices, target_indices in copies:
            if len(events[index]):
                if not len(columns[index]):
                    columns[index] = np.full(indptr[-1], missing_value, columns[index].dtype)
                columns[index][target_indices] = events[index][source_indices]
    return EventRows(indptr[:-1], indptr[1:], EventColumns._make(columns))


def _select_events(events: EventColumns, index: Array) -> EventColumns:
    return EventColumns._make(column[index] if len(column) else column for column in events)


def _is_sorted(columns: list[Array]) -> bool:
    """Return whether the rows of `columns` are in lexicographic order."""
    is_tied = np.ones(len(columns[0]) - 1, np.bool_)
    for column in columns:
        if (is_tied & ~(column[:-1] <= column[1:])).any():
            return False
        is_tied &= column[:-1] == column[1:]
    return True


@compile_kernel
def _lower_stops(time: I64, start: I64, max_times: I64, stop: I64) -> None:
    for query, max_time in enumerate(max_times):
        while stop[query] > start[query] and time[stop[query] - 1] > max_time:
            stop[query] -= 1
