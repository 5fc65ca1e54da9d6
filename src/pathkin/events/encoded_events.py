"""Unsorted events with encoded ids: the representation used to append and remove events."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from pathkin import progress
from pathkin.compute.arrays import F32, F64, I64, NO_CODE, Array, Mask, to_read_only_view
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.errors import InputError
from pathkin.events import encoding, identity
from pathkin.events.encoding import EncodedColumn
from pathkin.events.event_columns import (
    ENCODED_COLUMNS,
    NO_TYPE,
    VALUE_COLUMNS,
    normalize_type_name,
    select_masked_rows,
)
from pathkin.events.log import EventLog
from pathkin.events.table import Events
from pathkin.events.time_scales import SECOND_NS


def _make_empty_types() -> EncodedColumn:
    return EncodedColumn(np.empty(0, np.uint32), pl.Series(dtype=pl.String))


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedEvents:
    """Encoded event columns. Absent columns are empty; `row` breaks ties between equal times."""

    user: EncodedColumn
    item: EncodedColumn
    session: EncodedColumn
    time: I64
    rating: F64
    row: I64  # Input row indices; empty if the events are in input order.
    event_type: EncodedColumn = field(default_factory=_make_empty_types)  # Normalized names.
    quantity: F32 = field(default_factory=lambda: np.empty(0, np.float32))
    is_type_rating: Mask = field(default_factory=lambda: np.empty(0, np.bool_))
    has_order_times: bool = False  # `time` is the index of the line's order, in seconds.

    def __len__(self) -> int:
        return len(self.item.codes)

    @classmethod
    def from_events(
        cls, events: Events, type_ratings: Mapping[str, float] | None, pool: Pool = SERIAL_POOL
    ) -> EncodedEvents:
        frame = events.frame
        empty_column = pl.Series(dtype=pl.Int64)

        def get_column(name: str) -> pl.Series:
            return frame.get_column(name, default=empty_column)

        ratings, is_type_rating = _combine_ratings(frame, type_ratings)
        with progress.track_stage("Encoding ids"):
            identity_columns, item = pool.run_concurrently(
                lambda: (
                    encoding.encode_column(get_column("user")),
                    encoding.encode_column(get_column("session")),
                ),
                lambda: encoding.encode_column(get_column("item")),
                row_count=frame.height,
            )
        user, session = identity_columns
        has_order_times = "time" not in frame and "order" in frame
        time = frame["order"] * SECOND_NS if has_order_times else get_column("time")
        max_quantity = float(np.finfo(np.float32).max)
        quantity = (
            get_column("quantity").cast(pl.Float64).fill_null(1).clip(-max_quantity, max_quantity)
        )
        return cls(
            user=user,
            item=item,
            session=session,
            time=to_read_only_view(time.to_numpy()),
            rating=to_read_only_view(ratings.to_numpy()),
            row=np.empty(0, np.int64),
            event_type=_encode_types(get_column("type")),
            quantity=quantity.cast(pl.Float32).to_numpy(),
            is_type_rating=is_type_rating,
            has_order_times=has_order_times,
        )

    @classmethod
    def from_log(cls, log: EventLog) -> EncodedEvents:
        user, session = identity.restore_identity_columns(log)
        type_codes = np.where(log.event_type == NO_TYPE, np.uint32(NO_CODE), log.event_type)
        return cls(
            user=user,
            item=EncodedColumn(log.item, log.items.series),
            session=session,
            time=log.time,
            row=log.get_input_rows(),
            event_type=EncodedColumn(type_codes, pl.Series(log.type_names, dtype=pl.String)),
            has_order_times=log.has_order_times,
            **{name: getattr(log, name) for name in VALUE_COLUMNS},
        )

    def append_events(self, batch: EncodedEvents) -> EncodedEvents:
        """Return these events, which must come from `from_log`, followed by `batch`."""
        if not len(batch):
            return self

        def pad_absent_column(
            existing: Array, added: Array, fill_value: float
        ) -> tuple[Array, Array]:
            if not len(existing) and not len(added):
                return existing, added
            return (
                existing if len(existing) else np.full(len(self), fill_value, existing.dtype),
                added if len(added) else np.full(len(batch), fill_value, existing.dtype),
            )

        def concatenate_ids(existing: EncodedColumn, added: EncodedColumn) -> EncodedColumn:
            existing_codes, added_codes = pad_absent_column(existing.codes, added.codes, NO_CODE)
            return encoding.concatenate_columns(
                EncodedColumn(existing_codes, existing.ids), EncodedColumn(added_codes, added.ids)
            )

        columns: dict[str, Any] = {
            name: concatenate_ids(getattr(self, name), getattr(batch, name))
            for name in ENCODED_COLUMNS
        }
        for name, (_, missing_value) in VALUE_COLUMNS.items():
            padded = pad_absent_column(getattr(self, name), getattr(batch, name), missing_value)
            columns[name] = np.concatenate(padded)
        return EncodedEvents(
            time=np.concatenate([self.time, self._align_times(batch)]),
            row=np.concatenate([self.row, np.arange(len(batch)) + self.row.max(initial=-1) + 1]),
            has_order_times=(self if len(self) else batch).has_order_times,
            **columns,
        )

    def _align_times(self, batch: EncodedEvents) -> I64:
        """Return the times of `batch` on the time axis of these events."""
        if not len(self):
            return batch.time
        if self.has_order_times:  # Each of the batch's instants, or else rows, is a later order.
            instants = batch.time if len(batch.time) else np.arange(len(batch))
            order_indices = np.unique(instants, return_inverse=True)[1]
            return np.asarray(self.time.max() + (order_indices + 1) * SECOND_NS)
        time = batch.time[:0] if batch.has_order_times else batch.time
        validate_time_presence(len(self.time) > 0, len(time) > 0)
        return time

    def filter_events(self, mask: Mask) -> EncodedEvents:
        """Return the events for which `mask` is true."""
        columns: dict[str, Any] = {}
        for name in ENCODED_COLUMNS:
            codes, ids = getattr(self, name)
            columns[name] = EncodedColumn(select_masked_rows(mask, codes)[0], ids)
        for name in ("time", *VALUE_COLUMNS):
            (columns[name],) = select_masked_rows(mask, getattr(self, name))
        # A non-empty `row` also makes `build_event_log` drop the ids that are no longer used.
        return replace(
            self, row=self.row[mask] if len(self.row) else np.flatnonzero(mask), **columns
        )


def validate_time_presence(log_has_times: bool, batch_has_times: bool) -> None:
    if log_has_times != batch_has_times:
        with_times, without_times = (
            ("model", "new events") if log_has_times else ("new events", "model")
        )
        raise InputError(
            f"There are times in the {with_times} but not in the {without_times}, so the "
            "events cannot be sorted. Provide a time column (time=, --time-column) for both "
            "or for neither."
        )


def _encode_types(values: pl.Series) -> EncodedColumn:
    """Encode event types by normalized name. A blank name is no type."""
    if values.null_count() == len(values):
        return _make_empty_types()
    raw = encoding.encode_column(values)
    names = pl.Series([normalize_type_name(name) or None for name in raw.ids], dtype=pl.String)
    mapping, ids = encoding.encode_column(names)
    return EncodedColumn(np.append(mapping, np.uint32(NO_CODE)).take(raw.codes, mode="clip"), ids)


def _combine_ratings(
    frame: pl.DataFrame, type_ratings: Mapping[str, float] | None
) -> tuple[pl.Series, Mask]:
    """Return each event's explicit rating or else its type rating, and the mask of the latter."""
    ratings = frame.get_column("rating", default=pl.Series(dtype=pl.Float64))
    if not type_ratings:
        return ratings, np.empty(0, np.bool_)
    from_types = _map_types_to_ratings(frame, type_ratings)
    if not len(ratings):
        return from_types, from_types.is_not_null().to_numpy()
    return ratings.fill_null(from_types), (ratings.is_null() & from_types.is_not_null()).to_numpy()


def _map_types_to_ratings(frame: pl.DataFrame, type_ratings: Mapping[str, float]) -> pl.Series:
    if "type" not in frame.columns:
        if "rating" in frame.columns:
            return frame["rating"]
        raise InputError(
            "type_ratings (--type-rating) needs a column of event types, and none was found. "
            "Select it with type= (--type-column)."
        )
    rating_by_key = {
        normalize_type_name(event_type): rating for event_type, rating in type_ratings.items()
    }
    event_types = frame["type"].drop_nulls().unique(maintain_order=True).to_list()
    rating_by_type = {
        event_type: rating_by_key[key]
        for event_type in event_types
        if (key := normalize_type_name(event_type)) in rating_by_key
    }
    if unrated_types := [
        event_type for event_type in event_types if event_type not in rating_by_type
    ]:
        progress.log_note(f"Event types without a rating are unrated: {unrated_types[:10]}.")
    if not rating_by_type:
        return pl.repeat(None, frame.height, dtype=pl.Float64, eager=True)
    return frame["type"].replace_strict(rating_by_type, default=None, return_dtype=pl.Float64)
