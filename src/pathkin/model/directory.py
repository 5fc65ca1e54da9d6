"""Save a model without losing its directory's posted events, item updates and deletions."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pathkin import progress
from pathkin.compute.pool import Pool
from pathkin.errors import StoreError
from pathkin.model.event_queue import (
    EventQueue,
    QueueContents,
    QueuedEvent,
    read_queue_contents,
)
from pathkin.model.item_log import ItemLog
from pathkin.model.persistence import MANIFEST_KIND, load_saved_state, load_state, save_state
from pathkin.model.state import ModelState
from pathkin.store import writer
from pathkin.store.fork_safety import require_polars
from pathkin.store.output_paths import EVENT_QUEUE_FILE_NAME, check_directory_contents
from pathkin.store.reader import StrPath
lazy from pathkin.model import item_updates
lazy from pathkin.model.merging import merge_journal
lazy from pathkin.model.posted_events import convert_rows_to_frame
lazy from pathkin.model.updates import fit_changed_components


class DirectoryContents(NamedTuple):
    """The saved model, or None if there is none, and its event queue."""

    state: ModelState | None
    queue: QueueContents


def read_directory(path: StrPath, pool: Pool) -> DirectoryContents:
    """Return what a save into `path` must preserve.

    Raises:
        StoreError: `path` may own posted events or deletions, and cannot be read.
    """
    try:
        queue = read_queue_contents(path)
        state = load_state(path, pool)
        dict(state.journal.arrays)  # Verifies the checksums.
    except StoreError as error:
        # A directory with a journal always has a queue, and one with item updates an item log.
        has_queue = Path(path, EVENT_QUEUE_FILE_NAME).expanduser().exists()
        if not has_queue and not ItemLog(path).path.exists():
            return DirectoryContents(None, QueueContents())
        raise StoreError(
            f"The posted events and deletions of {path} cannot be read, so nothing was changed. "
            f"To discard them, use fit --replace or save(replace=True). The cause: {error}"
        ) from None
    return DirectoryContents(state, queue)


def select_pending_events(state: ModelState, events: Sequence[QueuedEvent]) -> list[QueuedEvent]:
    """Return the `events` of a queue that `state` has neither applied nor deleted."""
    if not events:
        return []
    is_pending = ~state.journal.mask_held_events(event.event_id for event in events)
    if state.journal.count_rows("deletions") and _has_deleted_ids(state, events):
        posted_events = convert_rows_to_frame(events, state.log)
        is_pending &= ~state.deletion_index.mask_deleted_posted_events(posted_events)
    return [event for event, flag in zip(events, is_pending.tolist(), strict=True) if flag]


def _has_deleted_ids(state: ModelState, events: Sequence[QueuedEvent]) -> bool:
    """A fast test for the few events of a request, which needs no frame."""
    find_records = state.deletion_index.find_records
    return any(
        find_records("user", user) or find_records("session", user)
        for user in {event.user for event in events}
    ) or any(find_records("item", item) for item in {event.item for event in events})


def read_origin_events(state: ModelState) -> list[QueuedEvent]:
    """Return the pending and quarantined events of the directory that `state` was loaded from."""
    if state.origin is None:
        return []
    queue = read_queue_contents(state.origin.path, include_quarantined=True)
    return select_pending_events(state, queue.events)


def save_into_directory(
    state: ModelState, path: StrPath, *, discard_journal: bool = False
) -> ModelState:
    """Save `state` merged with the journal of `path`, and return the saved state."""
    directory = Path(path).expanduser().resolve()
    copied_queue = QueueContents()
    if state.origin is not None and state.origin.path != directory:
        copied_queue = read_queue_contents(state.origin.path, include_quarantined=True)
        state = item_updates.merge_item_batches(state, ItemLog(state.origin.path).read_batches()[0])
    with writer.lock_directory(path):
        check_directory_contents(path, MANIFEST_KIND)
        writer.check_write_conflict(path, state.origin)
        if discard_journal:
            _replace_directory(state, path)
            _discard_item_log(path)
        else:
            state = merge_directory(state, path, read_directory(path, state.pool))
            save_state(state, path)
        # Rows of deleted users must never be written.
        copied_queue = copied_queue._replace(
            events=select_pending_events(state, copied_queue.events)
        )
        if any(copied_queue):
            with closing(EventQueue(path)) as event_queue:
                event_queue.add_contents(copied_queue)
        synchronize_queue(state, path, force_erasure=discard_journal)
    return state


def merge_directory(state: ModelState, path: StrPath, contents: DirectoryContents) -> ModelState:
    """Return `state` with the journal and item updates in `contents`, and current components."""
    if contents.state is None:
        return state
    state = _merge_journal(state, path, contents.state, contents.queue)
    return item_updates.merge_item_history(state, contents.state.item_history)


def _merge_journal(
    state: ModelState, path: StrPath, saved: ModelState, queue: QueueContents
) -> ModelState:
    pending_events = select_pending_events(state, select_pending_events(saved, queue.events))
    if not pending_events and state.journal.includes_journal(saved.journal):
        return state
    require_polars("Saving into a directory with posted events or deletions")
    merged_state, has_deleted_data = merge_journal(state, saved, pending_events, path)
    if state.components:
        merged_state = fit_changed_components(state, merged_state, refit=has_deleted_data)
    return replace(merged_state, origin=state.origin)


def _replace_directory(state: ModelState, path: StrPath) -> None:
    queue_path = Path(path, EVENT_QUEUE_FILE_NAME).expanduser()
    try:
        old_state = read_directory(path, state.pool).state
    except StoreError:
        save_state(state, path)
        for suffix in ("-wal", "-shm", ""):
            Path(f"{queue_path}{suffix}").unlink(missing_ok=True)
        progress.log_note(f"Discarded the unreadable posted events and deletions of {path}.")
        return
    if old_state is None or not queue_path.exists():
        save_state(state, path)
        return
    with closing(EventQueue(path)) as event_queue:
        queue = event_queue.select_contents()
        save_state(state, path)
        event_queue.delete_contents(queue)
    event_count = len(select_pending_events(old_state, queue.events)) + np.count_nonzero(
        state.journal.mask_missing_rows("events", old_state.journal)
    )
    is_discarded = state.journal.mask_missing_rows("deletions", old_state.journal)
    progress.log_note(
        f"Discarded {event_count:,} posted event(s) and {np.count_nonzero(is_discarded):,} "
        f"deletion record(s) of {path}, and its idempotency keys."
    )


def _discard_item_log(path: StrPath) -> None:
    if (item_log := ItemLog(path)).path.exists():
        with item_log.lock_writes():
            item_log.replace_batches(())
        progress.log_note(f"Discarded the item updates of {path}.")


def _synchronize_item_log(state: ModelState, path: StrPath) -> None:
    item_log = ItemLog(path)
    if not item_log.path.exists() and not state.item_history.newest_time:
        return
    saved = load_saved_state(path, state.pool)  # `state` may also contain unsaved updates.
    if item_log.read_batches()[0]:
        _ = saved.item_history.cells  # Decoded before the lock, which blocks item updates.
    with item_log.lock_writes():
        batches, cursor = item_log.read_batches()
        unsaved_batches = item_updates.select_unsaved_batches(saved, batches)
        has_partial_line = cursor.signature is None or cursor.signature[1] > cursor.offset
        if unsaved_batches != batches or has_partial_line:
            item_log.replace_batches(unsaved_batches)


def synchronize_queue(state: ModelState, path: StrPath, *, force_erasure: bool = False) -> bool:
    """Delete the rows that the saved `state` has applied or deleted.

    The caller must hold the directory lock. Return whether a deletion had to be completed.
    """
    _synchronize_item_log(state, path)
    with closing(EventQueue(path)) as event_queue:
        if not state.journal.arrays and not event_queue.database_path.exists():
            return False
        events, keys = event_queue.select_contents()
        pending_ids = {event.event_id for event in select_pending_events(state, events)}
        event_queue.delete_contents(
            QueueContents(
                [event for event in events if event.event_id not in pending_ids],
                [key for key in keys if state.journal.find_request_digests(key.key_digest)],
            )
        )
        marker = compute_erasure_marker(state)
        is_incomplete = event_queue.get_erasure_marker() != marker
        if is_incomplete or force_erasure:
            event_queue.erase_deleted_rows(marker)
        return is_incomplete


def compute_erasure_marker(state: ModelState) -> int:
    """Return a checksum of the deletion records, which is 0 if there are none."""
    return int(np.bitwise_xor.reduce(state.journal.get_row_ids("deletions"))) & 0x7FFF_FFFF
