"""Pair posted events with the rows of exports, so that an event from both sources counts once.

The log holds every event of the journal once. Its other rows are *unclaimed*: only a file provided
them. A posted event that pairs with such a row is marked `is_exported`, and takes the row's time.
Frames of posted events have the columns of the journal's events.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from pathkin.compute.arrays import I64, Array
from pathkin.errors import InputError
from pathkin.events import identity
from pathkin.events.batches import validate_id_types
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import encode_column
from pathkin.events.log import EventLog
from pathkin.events.overlap import has_event_times, mask_new_events, pair_events
from pathkin.events.table import Events
from pathkin.events.time_scales import SECOND_NS
from pathkin.model.event_queue import QueuedEvent
from pathkin.model.journal import Journal, create_table
from pathkin.model.source_data import SourceData
from pathkin.tables.time_units import DAY_NS

# An export's time pairs with an arrival time if it is within half of such a window.
_ARRIVAL_WINDOWS_NS = (10 * SECOND_NS, 600 * SECOND_NS)
# An export in local time is shifted by a multiple of 15 minutes, within these limits.
_ZONE_STEP_NS = 900 * SECOND_NS
_MIN_ZONE_OFFSET_NS, _MAX_ZONE_OFFSET_NS = -48 * _ZONE_STEP_NS, 56 * _ZONE_STEP_NS
_ZONE_TOLERANCE_NS = 30 * SECOND_NS
_MIN_ZONE_VOTE_RATIO = 0.1  # To the votes of the most frequent offset.
_NO_PAIR = -1


class ExportOverlap(NamedTuple):
    """The result of `remove_overlap`."""

    new_events: EncodedEvents
    log: EventLog  # With the export's times for posted events, so possibly unsorted.
    journal: Journal
    retimed_users: I64


def convert_rows_to_frame(rows: Iterable[QueuedEvent], log: EventLog) -> pl.DataFrame:
    """Return rows of the event queue as posted events."""
    frame = create_table(
        "events",
        ((row.event_id, *row[:-3], bool(row.has_time), row.arrival_time, False) for row in rows),
    )
    return identity.normalize_posted_identities(frame, log)


def encode_posted_events(posted_events: pl.DataFrame, source: SourceData) -> EncodedEvents:
    """Return `posted_events` as a batch for the log of `source`."""
    log = source.log
    if log.has_order_times:  # Each request is an order.
        posted_events = posted_events.with_columns(time="arrival_time")
    names = ["item", "rating", "quantity", *(["time"] if len(log.time) else [])]
    names += [name for name in ("user", "session", "type") if posted_events[name].count()]
    return EncodedEvents.from_events(
        Events(posted_events.select(names)), source.config.type_ratings
    )


def validate_posted_events(posted_events: pl.DataFrame, source: SourceData) -> None:
    """Raise `InputError` if the log of `source` cannot take `posted_events`."""
    if posted_events.is_empty():
        return
    if posted_events["has_time"].any() and not has_event_times(source.log):
        raise InputError("Some posted events have times, but the log has none.")
    validate_id_types(source.log, encode_posted_events(posted_events, source))


def can_append_posted_events(posted_events: pl.DataFrame, source: SourceData) -> bool:
    try:
        validate_posted_events(posted_events, source)
    except InputError:
        return False
    return True


def mark_exported_events(
    posted_events: pl.DataFrame, source: SourceData, baseline: SourceData | None = None
) -> pl.DataFrame:
    """Return `posted_events`, which the journal of `source` lacks, paired with rows of its log.

    Args:
        baseline: The model that received these events. Its unclaimed rows are other events, even if
            they are similar. Without it, only equal times pair.
    """
    log = source.log
    unmatched = _build_posted_frame(posted_events, log)
    rows = _select_unclaimed_rows(source, posted_events, unmatched["pair"])
    matches = []
    if has_event_times(log):
        matches.append(_pair_by_time(rows, unmatched))
        rows, unmatched = _remove_paired(rows, unmatched, matches[0])
    if baseline is not None and len(rows) and len(unmatched):
        new_rows = _remove_baseline_rows(rows, log, baseline, posted_events)
        matches += _pair_with_export(new_rows, unmatched, log)
    return _apply_matches(posted_events.with_columns(is_exported=False), matches, log)


def remove_overlap(source: SourceData, batch: EncodedEvents) -> ExportOverlap:
    """Return the events of `batch` that are neither in an earlier export nor posted."""
    log, journal = source.log, source.journal
    posted_events = journal.get_table("events")
    unexported = _build_posted_frame(posted_events, log, ~pl.col("is_exported"))
    # Rows that only a post provided are not part of the sequences that an export repeats.
    locations = _pair_by_time(_select_log_rows(log, unexported["pair"]), unexported)
    is_new = mask_new_events(log, batch, locations["held_index"].to_numpy())
    retimed_indices = np.empty(0, np.int64)
    if len(locations):
        rows = _build_batch_frame(batch, log).filter(is_new)
        matches = pl.concat(_pair_with_export(rows, unexported, log))
        is_new[matches["held_index"].to_numpy()] = False
        if len(matches):
            journal = journal.replace_table("events", _apply_matches(posted_events, [matches], log))
        retimed = locations.join(matches, on="index").filter(pl.col("time") != pl.col("time_right"))
        if len(retimed_indices := retimed["held_index"].to_numpy()):
            time = log.time.copy()
            time[retimed_indices] = retimed["time_right"].to_numpy()
            log = log.replace_arrays({"time": time}, log.metadata | log.resolve_statistics())
    return ExportOverlap(
        batch if is_new.all() else batch.filter_events(is_new),
        log,
        journal,
        log.indptr.searchsorted(retimed_indices, "right") - 1,
    )


def locate_posted_events(posted_events: pl.DataFrame, log: EventLog) -> I64:
    """Return the indices in `log` of `posted_events`."""
    frame = _build_posted_frame(posted_events, log)
    return _pair_by_time(_select_log_rows(log, frame["pair"]), frame)["held_index"].to_numpy()


def _combine_codes(user_codes: Array, item_codes: Array) -> I64:
    """Return one integer per (user, item) pair of a log, or `_NO_PAIR` if either is unknown."""
    is_known = (user_codes >= 0) & (item_codes >= 0)
    return np.where(is_known, user_codes.astype(np.int64) << 32 | item_codes, _NO_PAIR)


def _encode_pairs(posted_events: pl.DataFrame, log: EventLog) -> I64:
    user, session, item = (
        encode_column(posted_events[name]) for name in ("user", "session", "item")
    )
    return _combine_codes(
        identity.find_event_users(log, user, session), log.items.find_codes(item.ids)[item.codes]
    )


def _build_posted_frame(
    posted_events: pl.DataFrame, log: EventLog, *conditions: pl.Expr
) -> pl.DataFrame:
    """Return `index`, `pair`, `time`, `type` and `has_time`. Without times, `time` is 0."""
    frame = posted_events.with_columns(index=pl.int_range(pl.len())).filter(True, *conditions)
    return frame.select(
        "index",
        "type",
        "has_time",
        time=pl.col("time") * int(has_event_times(log)),
        pair=pl.Series(_encode_pairs(frame, log), dtype=pl.Int64),
    ).filter(pl.col("pair") != _NO_PAIR)


def _build_row_frame(indices: I64, pairs: I64, time: I64 | None, types: pl.Series) -> pl.DataFrame:
    time = np.zeros(len(indices), np.int64) if time is None else time
    return pl.DataFrame({"index": indices, "pair": pairs, "time": time, "type": types})


def _decode_types(names: Iterable[str], codes: Array, indices: I64) -> pl.Series:
    nullable_names = pl.Series([*names, None], dtype=pl.String)
    last_code = len(nullable_names) - 1
    selected_codes = codes[indices] if len(codes) else np.full(len(indices), last_code)
    return nullable_names.gather(np.minimum(selected_codes.astype(np.int64), last_code))


def _build_batch_frame(batch: EncodedEvents, log: EventLog) -> pl.DataFrame:
    indices = np.arange(len(batch))
    pairs = _combine_codes(
        identity.find_event_users(log, batch.user, batch.session),
        log.items.find_codes(batch.item.ids)[batch.item.codes],
    )
    time = batch.time if has_event_times(log) else None
    types = _decode_types(batch.event_type.ids, batch.event_type.codes, indices)
    return _build_row_frame(indices, pairs, time, types)


def _select_log_rows(log: EventLog, pairs: pl.Series) -> pl.DataFrame:
    """Return the rows of these pairs, last first: without times, posted events are the last."""
    user_codes = np.unique(pairs.to_numpy() >> 32)
    indices = identity.get_event_indices(log, user_codes)
    event_counts = log.indptr[user_codes + 1] - log.indptr[user_codes]
    row_pairs = _combine_codes(np.repeat(user_codes, event_counts), log.item[indices])
    is_selected = pl.Series(row_pairs, dtype=pl.Int64).is_in(pairs.implode()).to_numpy()
    indices = indices[is_selected]
    time = log.time[indices] if has_event_times(log) else None
    types = _decode_types(log.type_names, log.event_type, indices)
    return _build_row_frame(indices, row_pairs[is_selected], time, types).reverse()


def _select_unclaimed_rows(
    source: SourceData, posted_events: pl.DataFrame, pairs: pl.Series
) -> pl.DataFrame:
    rows = _select_log_rows(source.log, pairs)
    if rows.is_empty():
        return rows
    is_related = (
        pl.col(name).is_in(posted_events[name].unique().implode(), nulls_equal=True)
        for name in ("item", "user")
    )
    claimants = _build_posted_frame(source.journal.get_table("events"), source.log, *is_related)
    return _remove_paired(rows, claimants, _pair_by_time(rows, claimants))[0]


def _remove_baseline_rows(
    rows: pl.DataFrame, log: EventLog, baseline: SourceData, posted_events: pl.DataFrame
) -> pl.DataFrame:
    """Return the `rows` of `log` that are not unclaimed rows of `baseline`."""
    pair_mapping = (
        pl.DataFrame(
            {
                "pair": _encode_pairs(posted_events, baseline.log),
                "new_pair": _encode_pairs(posted_events, log),
            }
        )
        .filter(pl.col("pair") != _NO_PAIR)
        .unique()
    )
    old_rows = _select_unclaimed_rows(baseline, posted_events, pair_mapping["pair"])
    old_rows = old_rows.join(pair_mapping, on="pair").with_columns(pair="new_pair")
    has_comparable_times = has_event_times(log) and has_event_times(baseline.log)
    time_key = pl.col("time") * int(has_comparable_times)
    matches = _pair_by_time(rows.reverse(), old_rows, time_key, time_key)
    return _remove_paired(rows, old_rows, matches)[0]


def _pair_by_time(
    rows: pl.DataFrame,
    events: pl.DataFrame,
    row_key: pl.Expr | str = "time",
    event_key: pl.Expr | str = "time",
) -> pl.DataFrame:
    """Return each paired event's `index`, with the `held_index` and `time` of its row."""
    matches = pair_events(
        rows.with_columns(key=row_key), events.with_columns(key=event_key), ["pair", "key"]
    )
    return matches.join(rows.select("time", held_index="index"), on="held_index")


def _remove_paired(
    rows: pl.DataFrame, events: pl.DataFrame, matches: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    return (
        rows.filter(~pl.col("index").is_in(matches["held_index"].implode())),
        events.filter(~pl.col("index").is_in(matches["index"].implode())),
    )


def _pair_with_export(
    rows: pl.DataFrame, events: pl.DataFrame, log: EventLog
) -> list[pl.DataFrame]:
    """Pair `events` with new `rows` of an export, by rules of decreasing precision."""
    rows = rows.join(events, on="pair", how="semi", maintain_order="left")
    events = events.join(rows, on="pair", how="semi", maintain_order="left")
    time, has_no_time = pl.col("time"), ~pl.col("has_time")
    # Each rule is the key of a row, and the key of an event, which is null if it does not apply.
    rules = [(time, time)]
    if log.has_clock:
        rules.append((time, time - time % SECOND_NS))
        offsets = _find_zone_offsets(rows, events.filter(has_no_time))
        for offset, window in product(offsets, _ARRIVAL_WINDOWS_NS):
            for shift in (0, window // 2):
                bucket = pl.when(has_no_time).then((time + offset + shift) // window)
                rules.append(((time + shift) // window, bucket))
        rules.append((pl.when(time > 0).then(time), time - time % DAY_NS))
    else:
        rules.append((time * 0, pl.when(has_no_time).then(time * 0)))
    matches = []
    for row_key, event_key in rules:
        matches.append(_pair_by_time(rows, events, row_key, event_key))
        rows, events = _remove_paired(rows, events, matches[-1])
        if rows.is_empty() or events.is_empty():
            break
    return matches


def _find_zone_offsets(rows: pl.DataFrame, events: pl.DataFrame) -> list[int]:
    """Return the time zone offsets of `rows` from the arrival times of `events`, likeliest first.

    The result always has 0. One event per pair votes, which keeps the join linear.
    """
    delay, offset, vote_count = (
        pl.col("time") - pl.col("time_right"),
        pl.col("offset"),
        pl.col("len"),
    )
    offsets = (
        rows.join(events.unique("pair", keep="first"), on="pair")
        .with_columns(offset=(delay + _ZONE_STEP_NS // 2) // _ZONE_STEP_NS * _ZONE_STEP_NS)
        .filter(
            offset.is_between(_MIN_ZONE_OFFSET_NS, _MAX_ZONE_OFFSET_NS),
            (delay - offset).abs() <= _ZONE_TOLERANCE_NS,
        )
        .group_by("offset")
        .len()
        .filter(vote_count >= _MIN_ZONE_VOTE_RATIO * vote_count.max())
        .sort(vote_count, offset.abs(), offset, descending=[True, False, False])
    )
    return list(dict.fromkeys([*offsets["offset"], 0]))


def _apply_matches(
    posted_events: pl.DataFrame, matches: list[pl.DataFrame], log: EventLog
) -> pl.DataFrame:
    is_exported, time = (
        posted_events[name].to_numpy(writable=True) for name in ("is_exported", "time")
    )
    for match in matches:
        is_exported[match["index"].to_numpy()] = True
        if has_event_times(log):
            time[match["index"].to_numpy()] = match["time"].to_numpy()
    return posted_events.with_columns(is_exported=is_exported, time=time)
