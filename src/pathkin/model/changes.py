"""Modify a saved model together with its event queue. Each step is safe to retry after a crash."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pathkin.compute.pool import Pool
from pathkin.errors import ConflictError, InputError, StoreError, UnknownIdError
from pathkin.model import directory
from pathkin.model.event_queue import (
    EventQueue,
    IdempotencyKey,
    QueueContents,
    QueuedEvent,
    read_queue_contents,
)
from pathkin.model.journal import create_table
from pathkin.model.model import Model
from pathkin.model.persistence import load_state, save_state
from pathkin.model.state import ModelState
from pathkin.store import writer
from pathkin.store.output_paths import REVISION_PATTERN
from pathkin.store.permissions import inherit_permissions
lazy from pathkin.model import updates

_MAX_FLUSH_ROWS = 1_000_000
_RETRAIN_LOCK_FILE_NAME = ".pathkin.retrain.lock"
_logger = logging.getLogger("pathkin")


def is_repeated_request(model: Model, event_queue: EventQueue, key: IdempotencyKey) -> bool:
    """Return whether `key` was used. Hold `lock_writes`, and load `model` under that lock.

    Raises:
        ConflictError: `key` was already used with a different body.
    """
    digests = event_queue.find_request_digests(key.key_digest)
    digests += model._state.journal.find_request_digests(key.key_digest)
    if digests and key.request_digest not in digests:
        raise ConflictError(
            "This Idempotency-Key was already used with other events, so nothing was stored. "
            "Use a unique key for each batch."
        )
    return bool(digests)


def flush_pending_events(
    model_directory: str,
    event_queue: EventQueue,
    *,
    min_age_seconds: float = 0,
    threads: int | None = None,
) -> None:
    """Move the queued events into the saved model, if the oldest is `min_age_seconds` old."""

    def is_flush_due() -> bool:
        age_seconds = event_queue.get_oldest_age_seconds()
        return age_seconds is not None and age_seconds >= min_age_seconds

    if not is_flush_due():
        return
    with writer.lock_directory(model_directory):
        if not is_flush_due():  # Another worker flushed while this one waited for the lock.
            return
        state = load_state(model_directory, Pool(threads))
        events, keys = event_queue.select_contents(include_quarantined=False)
        if not (rows := directory.select_pending_events(state, events)):
            _complete_interrupted_writes(state, model_directory)
            return
        # The limit must not split a request, which may be one basket.
        last_arrival_time = rows[:_MAX_FLUSH_ROWS][-1].arrival_time
        rows[_MAX_FLUSH_ROWS:] = [
            row for row in rows[_MAX_FLUSH_ROWS:] if row.arrival_time == last_arrival_time
        ]
        state = _apply_or_quarantine(state, rows, event_queue)
        new_keys = [key for key in keys if not state.journal.find_request_digests(key.key_digest)]
        journal = state.journal.append_rows("keys", create_table("keys", new_keys))
        directory.save_into_directory(replace(state, journal=journal), model_directory)


def _apply_or_quarantine(
    state: ModelState, rows: list[QueuedEvent], event_queue: EventQueue
) -> ModelState:
    """Apply `rows`, except each user's events in each request that make the update fail."""
    if (new_state := _try_applying(state, rows)) is not None:
        return new_state
    # If the model cannot be updated even without `rows`, they are not the cause: raise.
    updates.fit_changed_components(state, replace(state, log=state.log.reset_statistics()), False)
    groups: dict[tuple[int, str], list[QueuedEvent]] = defaultdict(list)
    for row in rows:
        groups[row.arrival_time, row.user].append(row)
    failed_rows: list[QueuedEvent] = []
    stack = [list(groups.values())]
    while stack:  # Bisection, in order of arrival.
        subset = stack.pop()
        subset_rows = list(chain.from_iterable(subset))
        is_known_failure = len(subset_rows) == len(rows)
        if not is_known_failure and (new_state := _try_applying(state, subset_rows)) is not None:
            state = new_state
        elif len(subset) == 1:
            failed_rows += subset_rows
        else:
            stack += [subset[len(subset) // 2 :], subset[: len(subset) // 2]]
    if failed_rows:
        event_queue.quarantine_events(failed_rows)
        _logger.error(
            "Quarantined %d posted event(s) that make an update fail. They stay in the event "
            "queue, and are tried again when a server starts.",
            len(failed_rows),
        )
    return state


def _try_applying(state: ModelState, rows: Sequence[QueuedEvent]) -> ModelState | None:
    try:
        return updates.apply_pending_events(state, rows)
    except StoreError, OSError:
        raise
    except Exception:
        return None


def retrain_stale_model(model_directory: str, *, threads: int | None = None) -> None:
    """Retrain the saved model if it is stale. Other writers are blocked only by the final save."""
    pool, lock_path = Pool(threads), Path(model_directory, _RETRAIN_LOCK_FILE_NAME)
    if not lock_path.parent.exists():  # The lock would recreate a directory that is being replaced.
        return
    try:
        with FileLock(lock_path, blocking=False):
            inherit_permissions(lock_path, lock_path.parent)
            stale = load_state(model_directory, pool)
            if (trained := updates.fit_changed_components(stale, stale)) is stale:
                return
            with writer.lock_directory(model_directory):
                current = load_state(model_directory, pool)
                if current.training != stale.training:  # Another writer has trained it.
                    return
                if (state := updates.transfer_training(trained, current)) is not None:
                    directory.save_into_directory(state, model_directory)
    except Timeout:
        return  # Another worker is retraining.


def delete_users_and_items(
    model_directory: str, model: Model, users: Sequence[str], items: Sequence[str] = ()
) -> Model:
    """Delete users and items from a saved model and its event queue, and return the new model.

    The caller must hold `writer.lock_directory(model_directory)`, and load `model` under that lock.

    Raises:
        UnknownIdError: An id is in neither the model nor the queue, and this call does not complete
            its interrupted deletion. Nothing is deleted.
    """
    was_interrupted = _complete_interrupted_writes(model._state, model_directory)
    try:
        new_model = model.forget(users, items)
    except UnknownIdError:
        find_records = model._state.deletion_index.find_records
        if (
            was_interrupted
            and all(find_records("user", user) or find_records("session", user) for user in users)
            and all(find_records("item", item) for item in items)
        ):
            return model
        raise
    return Model(directory.save_into_directory(new_model._state, model_directory))


def _complete_interrupted_writes(state: ModelState, model_directory: str) -> bool:
    """Erase what a killed writer left after its commit. Return whether there was anything."""
    entries = Path(model_directory).expanduser().iterdir()
    has_stale_revision = sum(bool(REVISION_PATTERN.fullmatch(entry.name)) for entry in entries) > 1
    writer.remove_stale_revisions(model_directory)
    return directory.synchronize_queue(state, model_directory) or has_stale_revision


def recover_directory(model_directory: str, event_queue: EventQueue) -> None:
    """Complete interrupted writes, and let the next flush retry quarantined events."""
    with writer.lock_directory(model_directory):
        _complete_interrupted_writes(load_state(model_directory, Pool(1)), model_directory)
        event_queue.release_quarantined_events()


def inherit_journal(model_directory: str, replaced_model: Model) -> None:
    """Merge the journal of `replaced_model` into the directory that has taken its path."""
    replaced_state = replaced_model._state
    with writer.lock_directory(model_directory):
        state = load_state(model_directory, replaced_state.pool)
        contents = directory.DirectoryContents(replaced_state, read_queue_contents(model_directory))
        try:
            merged_state = directory.merge_directory(state, model_directory, contents)
        except InputError:
            # The deletions still apply. The next flush quarantines the events that do not fit.
            journal = replaced_state.journal
            with closing(EventQueue(model_directory)) as event_queue:
                rows = journal.get_table("events").select(QueuedEvent._fields).iter_rows()
                event_queue.add_contents(QueueContents(list(map(_restore_queued_event, rows))))
            journal = journal.replace_table("events", create_table("events"))
            contents = directory.DirectoryContents(
                replace(replaced_state, journal=journal), QueueContents()
            )
            merged_state = directory.merge_directory(state, model_directory, contents)
        if merged_state is not state:
            save_state(merged_state, model_directory)
        directory.synchronize_queue(merged_state, model_directory)


def _restore_queued_event(values: tuple[Any, ...]) -> QueuedEvent:
    event = QueuedEvent._make(values)
    return event if event.user else event._replace(user=str(event.session), session=None)
