"""The event log that every component reads: dense codes, grouped by user and sorted by time."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pathkin.compute import grouping, topk
from pathkin.compute.arrays import F32, F64, I64, Array, Codes, Mask, Offsets
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.events import ratings, time_scales
from pathkin.events.event_columns import (
    LOG_COLUMNS,
    VALUE_COLUMNS,
    normalize_type_name,
    select_masked_rows,
)
from pathkin.events.outlier_accounts import find_outlier_accounts
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.ids import IdIndex

_FIT_STATISTICS = ("has_clock", "half_life_ns", "rating_statistics")
_OTHER_ARRAYS = ("indptr", "item_event_counts", "is_anonymous_session")


class EventLog(ArrayBundle):
    """Events in CSR layout by user. An absent column is an empty array.

    Item codes are assigned by descending event count, then by first event, so the lower code wins
    every tie. User codes are assigned in order of each user's first input row.

    `has_clock`, `half_life_ns` and `rating_statistics` are computed on first use and saved in
    `metadata`. An updated log keeps all but the half-life: see `inherit_statistics`.
    """

    indptr: Offsets  # User u's events are `indptr[u]:indptr[u + 1]` of `LOG_COLUMNS`.
    item: Codes
    time: I64  # Unix nanoseconds.
    rating: F64  # NaN means unrated.
    is_type_rating: Mask  # True if `rating` came from `type_ratings`.
    event_type: Array  # uint8 indices into `type_names`; `NO_TYPE` means no type.
    quantity: F32  # 1 if it was missing.
    session: Codes  # `NO_CODE` means no session.
    row: I64  # Input row indices; empty if the events are in input order.
    item_event_counts: I64  # Per item.
    is_anonymous_session: Mask  # Per user: true for a session without a user id.

    def __init__(
        self,
        arrays: Mapping[str, Array],
        metadata: Mapping[str, object] | None = None,
        ids: Mapping[str, IdIndex] | None = None,
    ) -> None:
        super().__init__(arrays, metadata)
        self._ids = dict(ids or {})
        optional_dtypes = {name: column.dtype for name, column in VALUE_COLUMNS.items()}
        for name, dtype in (optional_dtypes | {"event_type": np.uint8}).items():
            if name not in arrays:  # Format 1 lacks some columns.
                setattr(self, name, np.empty(0, dtype))

    def get_id_index(self, name: str) -> IdIndex:
        """Return the ids of "users", "items" or "sessions"."""
        if name not in self._ids:
            self._ids[name] = IdIndex.from_arrays(self.arrays, name)
        return self._ids[name]

    @property
    def users(self) -> IdIndex:
        return self.get_id_index("users")

    @property
    def items(self) -> IdIndex:
        return self.get_id_index("items")

    def to_arrays(self) -> dict[str, Array]:
        self.resolve_statistics()  # `metadata` is saved with the arrays.
        arrays = dict(self.arrays)
        for name, ids in self._ids.items():
            arrays |= ids.to_arrays(name)
        return arrays

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @property
    def n_items(self) -> int:
        return len(self.item_event_counts)

    def __len__(self) -> int:
        return int(self.indptr[-1])

    def get_input_rows(self) -> I64:
        """Return each event's index in input order."""
        return self.row if len(self.row) else np.arange(len(self))

    def get_event_users(self) -> Codes:
        """Return each event's user code."""
        return grouping.expand_row_indices(self.indptr)

    @property
    def type_names(self) -> tuple[str, ...]:
        """The normalized event types, sorted. An update that adds a type can change type codes."""
        return tuple(self.metadata.get("type_names", ()))

    def find_type_codes(self, names: Iterable[str]) -> I64:
        """Return each event type's code, or -1. Case and surrounding spaces are ignored."""
        code_by_name = {name: code for code, name in enumerate(self.type_names)}
        return np.array(
            [code_by_name.get(normalize_type_name(name), -1) for name in names], np.int64
        )

    @property
    def has_baskets(self) -> bool:
        """Whether a user's events with equal times form a basket. Set by `sort_baskets`."""
        return bool(self.metadata.get("has_baskets"))

    @property
    def has_order_times(self) -> bool:
        """Whether the source had orders but no times, so `time` is the order index in seconds."""
        return bool(self.metadata.get("has_order_times"))

    @cached_property
    def is_outlier_account(self) -> Mask:
        """Per user: true for a crawler or a similar account, which the statistics ignore."""
        return find_outlier_accounts(self.indptr, self.item, self.item_event_counts)

    @cached_property
    def has_clock(self) -> bool:
        """Whether `time` is on a clock that users share, rather than absent or positions."""
        if "has_clock" in self.metadata:
            return bool(self.metadata["has_clock"])
        return not self.has_order_times and time_scales.detect_clock(self.indptr, self.time)

    @cached_property
    def half_life_ns(self) -> int:
        """The half-life of item popularity: positive if `has_clock`, otherwise 0."""
        if "half_life_ns" in self.metadata:
            return int(self.metadata["half_life_ns"])
        if not self.has_clock:
            return 0
        return time_scales.estimate_half_life_ns(
            self.indptr, self.item, self.time, self.n_items, self.is_outlier_account
        )

    @cached_property
    def rating_statistics(self) -> ratings.RatingStatistics:
        if "rating_statistics" in self.metadata:
            return ratings.RatingStatistics.from_metadata(self.metadata["rating_statistics"])
        if not len(self.rating):
            return ratings.RatingStatistics()
        return ratings.compute_rating_statistics(
            self.indptr, self.rating, self.is_type_rating, self.is_outlier_account
        )

    @cached_property
    def preference_rating(self) -> F64:
        """The `rating` to compare with `dislike_threshold`, and to weigh by `persona_scale`."""
        return ratings.compute_preference_ratings(
            self.rating, self.is_type_rating, self.rating_statistics
        )

    @property
    def rating_range(self) -> tuple[float, float]:
        """The minimum and maximum rating without outliers; both 0 if there are no ratings."""
        return self.rating_statistics.min_rating, self.rating_statistics.max_rating

    def resolve_statistics(self) -> dict[str, Any]:
        """Compute the saved statistics, and record them in `metadata`."""
        statistics = {name: getattr(self, name) for name in _FIT_STATISTICS}
        statistics["rating_statistics"] = self.rating_statistics.to_metadata()
        self.metadata = self.metadata | statistics  # A new dict: other threads may be iterating.
        return statistics

    def inherit_statistics(self, previous: EventLog) -> EventLog:
        """Return this log with the statistics of `previous`, the log that it updates.

        The half-life is estimated again, so that trends after an update equal those of a refit.
        """
        metadata = self.metadata | previous.resolve_statistics()
        del metadata["half_life_ns"]
        return self.replace_arrays({}, metadata)

    def reset_statistics(self) -> EventLog:
        """Return this log with statistics computed from its own events, for retraining."""
        metadata = {
            key: value for key, value in self.metadata.items() if key not in _FIT_STATISTICS
        }
        return self.replace_arrays({}, metadata)

    def replace_arrays(
        self, arrays: Mapping[str, Array], metadata: Mapping[str, object], **ids: IdIndex
    ) -> EventLog:
        """Return a log with `metadata`, which shares the arrays and ids that are not given."""
        all_arrays = {name: getattr(self, name) for name in (*LOG_COLUMNS, *_OTHER_ARRAYS)}
        all_ids = {name: self.get_id_index(name) for name in ("users", "items", "sessions")}
        return EventLog(all_arrays | dict(arrays), metadata, all_ids | ids)

    def rank_users(self) -> I64:
        """Return user codes in tie-break order: descending event count, then first event."""
        first_indices = self.indptr[:-1]
        # A basket's first row depends on its line order; user codes do not.
        row = self.row[first_indices] if len(self.row) and not self.has_baskets else first_indices
        first_event_order = argsort_by_first_event(
            self.time[first_indices] if len(self.time) else row, row
        )
        return argsort_by_event_count(np.diff(self.indptr), first_event_order)

    def filter_events(self, mask: Mask, pool: Pool = SERIAL_POOL) -> EventLog:
        """Return the events in `mask`, with the same statistics and codes (some may be unused)."""
        columns = (getattr(self, name) for name in LOG_COLUMNS)
        arrays = dict(
            zip(LOG_COLUMNS, pool.map_rows(select_masked_rows, mask, *columns), strict=True)
        )
        arrays["indptr"] = self.indptr - np.searchsorted(np.flatnonzero(~mask), self.indptr)
        arrays["item_event_counts"] = grouping.count_codes(arrays["item"], self.n_items)
        return self.replace_arrays(arrays, self.metadata | self.resolve_statistics())


def argsort_by_first_event(time: I64, row: I64) -> I64:
    """Argsort users or items by `time`, then `row`. `np.lexsort` is several times slower."""
    row_order = np.argsort(row)
    return row_order[topk.argsort_values(time[row_order])]


def argsort_by_event_count(event_counts: I64, first_event_order: I64) -> I64:
    """Argsort users or items by descending `event_counts`, then by `first_event_order`."""
    keys: I64 = np.sort(np.arange(len(event_counts)) - (event_counts[first_event_order] << 32))
    return np.asarray(first_event_order[keys & 0xFFFF_FFFF])
