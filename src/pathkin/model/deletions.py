"""Deletion records, which identify the old events of a forgotten user, session or item.

A record holds a keyed hash of the id, and covers:

- posted events that arrived up to its `deletion_time`;
- if the log had a clock, events up to its `cutoff_time`;
- otherwise, one event per fingerprint. That is a keyed hash of the id and of the event's item (for
  an item: its user). If the log has positions as times, `cutoff_time` must hold too.
"""

import hashlib
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from pathkin.compute.arrays import NO_CODE, Codes, Mask
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import EncodedColumn
from pathkin.events.log import EventLog
from pathkin.events.overlap import has_event_times
from pathkin.model.journal import Journal, create_table
from pathkin.tables.time_units import DAY_NS

type IdKind = Literal["user", "session", "item"]

_ID_KINDS: tuple[IdKind, ...] = ("user", "session", "item")
_MAX_LIVE_LOG_AGE_NS = 90 * DAY_NS
_MIN_TIME, _MAX_TIME = int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max)


class _Record(NamedTuple):
    record_id: int
    kind: IdKind
    salt: int
    id_digest: int
    deletion_time: int
    cutoff_time: int
    has_clock: bool


def _compute_digest(salt: int, *texts: str) -> int:
    message = "\0".join(texts).encode(errors="replace")
    digest = hashlib.blake2b(message, digest_size=8, key=salt.to_bytes(8)).digest()
    return int.from_bytes(digest, signed=True)


def _build_id_expression(kind: IdKind) -> pl.Expr:
    """A session identifies only the events that have no user."""
    return pl.when(pl.col("user").is_null()).then("session") if kind == "session" else pl.col(kind)


def _build_partner_expression(kind: IdKind) -> pl.Expr:
    return pl.coalesce("user", "session") if kind == "item" else pl.col("item")


def decode_events(events: EncodedEvents, mask: Mask) -> pl.DataFrame:
    """Return `index`, text ids and `time` (0 without times) of the events in `mask`."""
    indices = np.flatnonzero(mask)

    def decode_column(column: EncodedColumn) -> pl.Series:
        ids = column.ids.extend_constant(None, 1)
        codes = column.codes[indices] if len(column.codes) else np.full(len(indices), NO_CODE)
        return ids.gather(np.minimum(codes, len(column.ids))).cast(pl.String)

    has_times = has_event_times(events)
    return pl.DataFrame(
        {"index": indices}
        | {kind: decode_column(getattr(events, kind)) for kind in _ID_KINDS}
        | {"time": events.time[indices] if has_times else np.zeros(len(indices), np.int64)}
    )


def record_deletions(
    journal: Journal,
    log: EventLog,
    ids_by_kind: Mapping[IdKind, Iterable[str]],
    deleted_events: pl.DataFrame,
    posted_events: pl.DataFrame,
) -> Journal:
    """Return `journal` with a record for each id.

    Args:
        deleted_events: The events of these ids, with the columns of `decode_events`.
        posted_events: The events of `journal`, and the pending ones.
    """
    deletions = journal.get_table("deletions")
    salt = deletions["salt"][0] if len(deletions) else secrets.randbits(63)
    # The system clock may have been set back since an event arrived.
    deletion_time = int(posted_events["arrival_time"].to_numpy().max(initial=time.time_ns()))
    min_cutoff_time = _compute_min_cutoff_time(log, posted_events, deletion_time)
    records, fingerprints = [], []
    for kind, ids in ids_by_kind.items():
        groups = (
            deleted_events.group_by(id=_build_id_expression(kind))
            .agg(pl.col("time").max(), partners=_build_partner_expression(kind))
            .rows_by_key("id", unique=True)
        )
        for id in dict.fromkeys(ids):
            last_time, partners = groups.get(id, (_MIN_TIME, []))
            record_id, cutoff_time = secrets.randbits(63), max(last_time, min_cutoff_time)
            digest = _compute_digest(salt, kind, id)
            records.append(
                _Record(record_id, kind, salt, digest, deletion_time, cutoff_time, log.has_clock)
            )
            if not log.has_clock:
                digests = (_compute_digest(salt, kind, id, partner) for partner in partners)
                fingerprints += [(record_id, digest) for digest in sorted(digests)]
    return journal.append_rows("deletions", create_table("deletions", records)).append_rows(
        "fingerprints", create_table("fingerprints", fingerprints)
    )


def _compute_min_cutoff_time(log: EventLog, posted_events: pl.DataFrame, deletion_time: int) -> int:
    """Return the time up to which the events of any deleted id are old."""
    if not has_event_times(log):
        return _MAX_TIME
    if not log.has_clock:
        return _MIN_TIME  # Positions of different users are not comparable.
    arrival_times = posted_events["arrival_time"].to_numpy()
    newest_time = int(log.time[~np.isin(log.time, arrival_times)].max(initial=_MIN_TIME))
    # A live log's next export has events from before the deletion that the model has not seen. An
    # archive is replayed on its own clock.
    is_live = newest_time > deletion_time - _MAX_LIVE_LOG_AGE_NS
    return deletion_time if is_live else newest_time


class DeletionIndex:
    """Finds the events and ids that the records of a journal cover."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._records: dict[int, list[_Record]] = defaultdict(list)
        self._salts: dict[IdKind, set[int]] = {kind: set() for kind in _ID_KINDS}
        for record in map(_Record._make, journal.get_table("deletions").iter_rows()):
            self._records[record.id_digest].append(record)
            self._salts[record.kind].add(record.salt)

    def find_records(self, kind: IdKind, id: str) -> list[_Record]:
        return [
            record
            for salt in self._salts[kind]
            for record in self._records.get(_compute_digest(salt, kind, id), ())
        ]

    def mask_deleted_ids(self, kind: IdKind, ids: pl.Series) -> Mask:
        if not self._salts[kind]:
            return np.zeros(len(ids), np.bool_)
        texts = ids.cast(pl.String).to_list()
        return np.array([bool(self.find_records(kind, id)) for id in texts], np.bool_)

    def mask_deleted_posted_events(self, posted_events: pl.DataFrame) -> Mask:
        """`posted_events` has the columns of the journal's events."""
        is_deleted = np.zeros(len(posted_events), np.bool_)
        for kind in filter(self._salts.get, _ID_KINDS):
            events = posted_events.with_row_index().with_columns(id=_build_id_expression(kind))
            ids = events["id"].drop_nulls().unique()
            deleted_ids = ids.filter(self.mask_deleted_ids(kind, ids))
            events = events.filter(pl.col("id").is_in(deleted_ids.implode()))
            columns = events.select("index", "id", "time", "has_time", "arrival_time")
            for index, id, event_time, has_time, arrival_time in columns.iter_rows():
                is_deleted[index] |= any(
                    arrival_time <= record.deletion_time
                    or (has_time and record.has_clock and event_time <= record.cutoff_time)
                    for record in self.find_records(kind, id)
                )
        return is_deleted

    def mask_deleted_events(self, events: EncodedEvents) -> Mask:
        """Return the mask of the covered events among `events`, which come from files."""
        is_deleted = np.zeros(len(events), np.bool_)
        for kind in filter(self._salts.get, _ID_KINDS):
            codes, ids = getattr(events, kind)
            if not len(codes) or not (is_deleted_id := self.mask_deleted_ids(kind, ids)).any():
                continue
            is_candidate = _gather_flags(is_deleted_id, codes) & ~is_deleted
            candidates = decode_events(events, is_candidate).with_columns(
                id=_build_id_expression(kind), partner=_build_partner_expression(kind)
            )
            groups = candidates.drop_nulls("id").partition_by("id", as_dict=True)
            has_times = has_event_times(events)
            for (id,), group in groups.items():
                indices = group["index"].to_numpy()
                is_deleted[indices] = self._mask_covered_events(kind, id, group, has_times)
            if kind == "user":
                is_deleted |= _mask_anonymous_events(events, is_deleted)
        return is_deleted

    def _mask_covered_events(
        self, kind: IdKind, id: str, events: pl.DataFrame, has_times: bool
    ) -> Mask:
        times = events["time"].to_numpy()
        is_covered = np.zeros(len(events), np.bool_)
        for record in self.find_records(kind, id):
            is_old = (times <= record.cutoff_time) | (not has_times)
            if record.has_clock:
                is_covered |= is_old
                continue
            counts = Counter(self._fingerprints.get(record.record_id, ()))
            partners = events["partner"].to_list()
            for index in np.flatnonzero(is_old & ~is_covered).tolist():
                digest = _compute_digest(record.salt, kind, id, partners[index])
                is_covered[index] = counts[digest] > 0
                counts[digest] -= 1
        return is_covered

    @cached_property
    def _fingerprints(self) -> dict[int, list[int]]:
        table = self._journal.get_table("fingerprints")
        return dict(table.group_by("record_id").agg("event_digest").iter_rows())


def _gather_flags(flags: Mask, codes: Codes) -> Mask:
    return np.append(flags, False).take(codes, mode="clip")


def _mask_anonymous_events(events: EncodedEvents, is_deleted: Mask) -> Mask:
    """Return the mask of the events without a user in the sessions of the deleted events."""
    sessions = events.session.codes
    if not len(sessions):
        return np.zeros(len(events), np.bool_)
    return np.asarray((events.user.codes == NO_CODE) & np.isin(sessions, sessions[is_deleted]))
