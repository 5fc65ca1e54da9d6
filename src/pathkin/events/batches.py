"""Validate, name and append a batch of events."""

import numpy as np
import polars as pl
import xxhash

from pathkin.compute.arrays import NO_CODE, Codes
from pathkin.compute.pool import Pool
from pathkin.errors import DuplicateBatchError, InputError
from pathkin.events.encoded_events import EncodedEvents, validate_time_presence
from pathkin.events.event_columns import ENCODED_COLUMNS
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log
from pathkin.events.overlap import has_event_times, mask_new_events
from pathkin.store.ids import IdIndex


def append_batch(log: EventLog, batch: EncodedEvents, pool: Pool, ties: str = "order") -> EventLog:
    """Return the log that a fit on `log` and all of `batch` builds, with the statistics of `log`.

    Raises:
        InputError: `batch` is incompatible with the times or the id types of `log`.
    """
    validate_id_types(log, batch)
    events = EncodedEvents.from_log(log).append_events(batch)
    return build_event_log(events, pool, ties).inherit_statistics(log)


def validate_batch(log: EventLog, batch: EncodedEvents) -> None:
    """Raise `InputError` if `batch` is incompatible with the times or the id types of `log`."""
    validate_id_types(log, batch)
    if not log.has_order_times:
        validate_time_presence(has_event_times(log), has_event_times(batch))


def validate_id_types(log: EventLog, batch: EncodedEvents) -> None:
    """Raise `InputError` if an id in `batch` would turn the integer ids of `log` into text."""
    _validate_ids("item", log.items, batch.item.ids, batch.item.codes)
    _validate_ids("user", log.users, batch.user.ids, batch.user.codes)
    has_anonymous_rows = not len(batch.user.codes) or (batch.user.codes == NO_CODE).any()
    if has_anonymous_rows or log.is_anonymous_session.any():
        _validate_ids("session", log.users, batch.session.ids, batch.session.codes)


def is_integer_id(text: str) -> bool:
    """Return whether `text` is the canonical form of a 64-bit integer."""
    try:
        return str(number := int(text)) == text and -(2**63) <= number < 2**63
    except ValueError:
        return False


def _validate_ids(kind: str, known_ids: IdIndex, ids: pl.Series, codes: Codes) -> None:
    if ids.dtype != pl.String or isinstance(known_ids[0], str):
        return
    ids = ids.gather(np.unique(codes[codes != NO_CODE]))
    text_ids = ids.filter(ids.cast(pl.Int64, strict=False).cast(pl.String).ne_missing(ids))
    if len(text_ids):
        raise InputError(
            f"The model's {kind} ids are integers, but the new events have {text_ids[0][:200]!r}, "
            "so nothing was changed. Use integer ids, or fit again with that column as text."
        )


def resolve_batch_name(
    batch: EncodedEvents, requested_name: str | None, log: EventLog, applied_names: tuple[str, ...]
) -> tuple[str, bool]:
    """Return the name under which to record `batch`, and whether it is a deliberate repetition.

    It is one if it has a new name, and was applied before without a name.

    Raises:
        DuplicateBatchError: The name was already applied. Or there is no name, and `log` has every
            event of `batch` at the same time.
    """
    fingerprint = compute_fingerprint(batch)
    name = fingerprint if requested_name is None else str(requested_name)
    if name in applied_names or (requested_name is None and _holds_all_events(log, batch)):
        raise DuplicateBatchError(
            "The model already contains this batch of events, so nothing was changed. If an "
            "earlier update's events did recur, set a new batch name with batch= (--batch)."
        )
    return name, fingerprint in applied_names


def _holds_all_events(log: EventLog, batch: EncodedEvents) -> bool:
    return (
        has_event_times(log)
        and len(batch) <= len(log)
        and int(batch.time.max()) <= int(log.time.max())
        and not mask_new_events(log, batch).any()
    )


def compute_fingerprint(events: EncodedEvents) -> str:
    """Hash the content of `events`, independently of the file format and the id dtype."""
    digest = xxhash.xxh3_128()
    for name in ENCODED_COLUMNS:
        codes, ids = getattr(events, name)
        digest.update(codes.data)
        digest.update(ids.cast(pl.String).str.join("\0").item().encode())
    digest.update(events.time.data)
    digest.update(np.nan_to_num(events.rating, nan=np.inf).data)
    return digest.hexdigest()
