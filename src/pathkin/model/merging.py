"""Merge the journal of a directory into a model that is about to replace the saved one."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pathkin import progress
from pathkin.errors import InputError
from pathkin.events.encoded_events import EncodedEvents
from pathkin.model.deletions import DeletionIndex
from pathkin.model.event_queue import QueuedEvent
from pathkin.model.journal import Journal, TableName
from pathkin.model.posted_events import (
    can_append_posted_events,
    convert_rows_to_frame,
    locate_posted_events,
    mark_exported_events,
    validate_posted_events,
)
from pathkin.model.state import ModelState
from pathkin.model.updates import append_posted_events, remove_deleted_data
from pathkin.store.reader import StrPath

_RECORD_TABLES: tuple[TableName, ...] = ("deletions", "fingerprints")


def merge_journal(
    state: ModelState, saved: ModelState, pending_events: Sequence[QueuedEvent], path: StrPath
) -> tuple[ModelState, bool]:
    """Return `state` with the journal of `saved`, and whether any of its data was deleted.

    Components are not updated. `pending_events` stay pending, unless the log already has them.

    Raises:
        InputError: The log of `state` cannot take the posted events.
    """
    previous = state
    state = _merge_deletions(state, saved.journal)
    has_deleted_data = state.catalog is not previous.catalog
    journal = state.journal.append_rows(
        "keys", state.journal.select_missing_rows("keys", saved.journal)
    )
    state = replace(state, journal=journal)
    applied_events = journal.select_missing_rows("events", saved.journal)
    events = pl.concat([applied_events, convert_rows_to_frame(pending_events, saved.log)])
    events = events.filter(~state.deletion_index.mask_deleted_posted_events(events))
    is_applied = pl.col("event_id").is_in(applied_events["event_id"].implode())
    try:
        # A flush quarantines the pending events that the saved model could not take either.
        is_acceptable = can_append_posted_events(events, saved)
        validate_posted_events(events if is_acceptable else events.filter(is_applied), state)
        events = mark_exported_events(events, state, saved)
        state = append_posted_events(state, events.filter(is_applied | pl.col("is_exported")))
    except InputError as error:
        raise InputError(
            f"This model cannot take the {len(events):,} posted event(s) that {path} holds. "
            f"{error} To discard the posted events and deletions, use fit --replace or "
            "save(replace=True)."
        ) from None
    if (added_count := len(events.filter(is_applied & ~pl.col("is_exported")))) > 0:
        progress.log_note(f"Kept {added_count:,} posted event(s) of {path} that the log lacks.")
    return state, has_deleted_data


def _merge_deletions(state: ModelState, other: Journal) -> ModelState:
    journal, new_records = state.journal, Journal({})
    for name in _RECORD_TABLES:
        rows = state.journal.select_missing_rows(name, other)
        journal, new_records = journal.append_rows(name, rows), new_records.append_rows(name, rows)
    if not new_records.arrays:
        return state
    index, posted_events = DeletionIndex(new_records), journal.get_table("events")
    is_deleted = index.mask_deleted_events(EncodedEvents.from_log(state.log))
    # Posted events have arrival times, which are more precise than the rules for files.
    is_deleted_post = index.mask_deleted_posted_events(posted_events)
    is_deleted[locate_posted_events(posted_events.filter(~is_deleted_post), state.log)] = False
    is_deleted[locate_posted_events(posted_events.filter(is_deleted_post), state.log)] = True
    if is_deleted.any():
        progress.log_note(f"Omitted {is_deleted.sum():,} event(s) of deleted users and items.")
    return remove_deleted_data(replace(state, journal=journal), is_deleted)
