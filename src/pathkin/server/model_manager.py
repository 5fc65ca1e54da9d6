"""Reload the model when its directory changes, flush the event queue into it, and retrain it."""

import gc
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pathkin.config import CUSTOM_LENGTH
from pathkin.errors import PathkinError, StoreError
from pathkin.model import Model, changes, item_writes
from pathkin.model.accessors import filter_pending_events, is_training_stale
from pathkin.model.event_intake import EventIntake
from pathkin.model.event_queue import (
    EventQueue,
    IdempotencyKey,
    QueueContents,
    QueuedEvent,
    generate_event_ids,
)
from pathkin.model.item_log import ItemLog
from pathkin.server.directory_watcher import DirectoryWatcher
from pathkin.server.event_validation import PostedEvent, encode_canonical_body
from pathkin.server.settings import ServerSettings
from pathkin.server.snapshot import ModelSnapshot
from pathkin.server.tracebacks import format_redacted_traceback
from pathkin.store import writer

# The task names are public: /healthz lists them, and they label the metric `pathkin_failing`.
_RELOAD_TASK = "reload"
_FLUSH_TASK = "fold"
_RETRAIN_TASK = "retrain"
_POLL_INTERVAL_SECONDS = 0.25
_RETRY_INTERVAL_SECONDS = 5.0
_SHUTDOWN_TIMEOUT_SECONDS = 5.0
_logger = logging.getLogger("pathkin")


class ReadOnlyError(PathkinError):
    """This server accepts no writes."""


class ModelManager:
    """The model of one worker. `snapshot` is replaced atomically, so readers need no lock."""

    def __init__(self, settings: ServerSettings, model: Model | None = None) -> None:
        """Serve `model`, or load the model at `settings.path` if it is None."""
        self.settings = settings
        self.is_task_failing = dict.fromkeys((_RELOAD_TASK, _FLUSH_TASK, _RETRAIN_TASK), False)
        self._model_directory = os.path.expanduser(settings.path or "")  # noqa: PTH111
        self._reload_lock = threading.Lock()
        self._item_log = ItemLog(self._model_directory)
        # Guards each replacement of `snapshot`. It is acquired after any other lock.
        self._snapshot_lock = threading.RLock()
        self._watcher = DirectoryWatcher(self._model_directory, settings.threads)
        self._intake: EventIntake | None = None
        self._is_recovered = False
        self._served_replacement_count = 0
        self._last_manifest_signature = self._watcher.read_manifest_signature()
        self.snapshot = ModelSnapshot(model or self._load_model(), settings.cache_mb)
        self._write_blocker = _get_write_blocker(settings, Path(self._model_directory))
        self.event_queue = None if self._write_blocker else EventQueue(self._model_directory)
        if self.event_queue is not None:
            self.event_queue.count_events()  # Fail at startup if the queue cannot be opened.
        self._readable_queue = self.event_queue
        if self.event_queue is None and settings.path is not None:
            self._readable_queue = EventQueue(self._model_directory, is_read_only=True)

    @property
    def read_only_reason(self) -> str | None:
        """The reason that writes are rejected, or None if they are accepted."""
        return self._write_blocker or _get_update_blocker(self.snapshot.model)

    def require_writable_queue(self) -> EventQueue:
        """Return the event queue, or raise `ReadOnlyError` if writes are rejected."""
        if self.event_queue is None or self.read_only_reason:
            raise ReadOnlyError(self.read_only_reason)
        return self.event_queue

    def get_current_snapshot(self) -> ModelSnapshot:
        """Reload first if the manifest changed, so that no worker returns a deleted user's data."""
        if self._has_new_manifest():
            self._run_task(_RELOAD_TASK, self._reload_model)
        return self.snapshot

    def get_snapshot_and_pending_events(self, user: str) -> tuple[ModelSnapshot, list[QueuedEvent]]:
        """Return the current snapshot, and the queued events of `user` that it lacks."""
        rows = self._read_queue(lambda event_queue: event_queue.select_user_events(user))
        # After the queue: a flush saves before it deletes, so a deleted row is in the model.
        snapshot = self.get_current_snapshot()
        return snapshot, filter_pending_events(snapshot.model, rows or ())

    def get_newest_pending_time(self) -> int | None:
        return self._read_queue(EventQueue.get_newest_time)

    def _read_queue[T](self, read: Callable[[EventQueue], T]) -> T | None:
        """Return the result of `read`, or None if there is no queue that this server can read."""
        # The database file is missing while the model directory is being replaced.
        if self._readable_queue is None or not self._readable_queue.database_path.exists():
            return None
        if self.event_queue is not None:
            return read(self.event_queue)
        with suppress(StoreError):
            return read(self._readable_queue)
        return None

    def add_events(self, events: Sequence[PostedEvent], key_text: str | None) -> tuple[int, bool]:
        """Store `events` durably. Return their count, and whether the request is a repetition.

        Events from before the deletion of their user or item are neither stored nor counted.
        """
        event_queue = self.require_writable_queue()
        self._load_model()
        if self._watcher.replacement_count != self._served_replacement_count:
            self.get_current_snapshot()  # Takes over the keys of the replaced directory.
        # Under this lock, each key and each deletion is in the queue or in the latest model.
        with event_queue.lock_writes():
            model = self._load_model()
            if self._intake is None or self._intake.model is not model:
                self._intake = EventIntake(model)
            intake, key = self._intake, None
            times = intake.parse_times(events)
            if key_text is not None:
                key = IdempotencyKey.from_request(key_text, encode_canonical_body(events, times))
                if changes.is_repeated_request(model, event_queue, key):
                    return len(events), True
            rows = intake.convert_events(events, times, generate_event_ids(len(events), key))
            rows = filter_pending_events(model, rows)
            event_queue.add_contents(QueueContents(rows, [key] if key else []))
        return len(rows), False

    def has_unread_item_updates(self) -> bool:
        return bool(self._model_directory) and item_writes.has_unread_updates(
            self.snapshot.model, self._item_log
        )

    def refresh_items(self) -> None:
        """Make `snapshot` contain every item update that any process has acknowledged."""
        self._run_task(_RELOAD_TASK, self._read_item_log)

    def _read_item_log(self) -> None:
        while not self._try_reading_item_log():
            self._run_task(_RELOAD_TASK, self._reload_model)

    def _try_reading_item_log(self) -> bool:
        """Return False if updates may have moved into a saved model that is not yet served."""
        with self._snapshot_lock:
            model, is_replaced = item_writes.apply_logged_updates(
                self.snapshot.model, self._item_log
            )
            if is_replaced and self._has_new_manifest():
                return False
            self.snapshot = self.snapshot.replace_items(model)
            return True

    def _has_new_manifest(self) -> bool:
        return self._watcher.read_manifest_signature() != self._last_manifest_signature

    def update_items(self, rows: list[dict[str, Any]]) -> int:
        """Store `rows` durably, serve them, and return how many were stored."""
        self.require_writable_queue()
        while True:
            with self._item_log.lock_writes(), self._snapshot_lock:
                if self._try_reading_item_log():
                    model, row_count = item_writes.store_item_rows(
                        self.snapshot.model, self._item_log, rows
                    )
                    self.snapshot = self.snapshot.replace_items(model)
                    return row_count
            self.get_current_snapshot()  # A reload may need the lock of the item log.

    def delete_user(self, user: str) -> None:
        self.require_writable_queue().count_events()  # Moves the rows of a replaced directory.
        self._watcher.inherit_replaced_journals(is_writable=True)
        with writer.lock_directory(self._model_directory):
            changes.delete_users_and_items(self._model_directory, self._load_model(), [user])
        self.get_current_snapshot()

    def _load_model(self) -> Model:
        return self._watcher.load_latest_model()

    def _reload_model(self, *, force: bool = False) -> None:
        with self._reload_lock:
            signature = self._watcher.read_manifest_signature()
            if signature == self._last_manifest_signature and not force:
                return
            try:
                if self.event_queue is not None:
                    self.event_queue.count_events()  # Moves the rows of a replaced directory.
                self._watcher.inherit_replaced_journals(is_writable=self.event_queue is not None)
                is_replaced = self._watcher.replacement_count != self._served_replacement_count
                if is_replaced and self.event_queue is not None:
                    item_writes.inherit_item_updates(self.snapshot.model, self._item_log)
                signature = self._watcher.read_manifest_signature()
                self._publish_snapshot(
                    ModelSnapshot(self._load_model(), self.settings.cache_mb), signature
                )
                self._served_replacement_count = self._watcher.replacement_count
                self._intake = None  # It would keep the files of the previous model mapped.
            finally:
                # Also after a failure, so that only the background task retries, not requests.
                self._last_manifest_signature = signature
        _collect_garbage()

    def _publish_snapshot(self, snapshot: ModelSnapshot, signature: object) -> None:
        """Serve `snapshot`, with the item updates that arrived during its warm-up."""
        with self._snapshot_lock:
            model, is_replaced = item_writes.apply_logged_updates(snapshot.model, self._item_log)
            if is_replaced and self._watcher.read_manifest_signature() != signature:
                # Its log cursor stays outdated, so the next request waits for another reload.
                model = snapshot.model
            self.snapshot = snapshot.replace_items(model)

    def _poll_manifest(self) -> None:
        self._reload_model(force=self.is_task_failing[_RELOAD_TASK])
        if self.has_unread_item_updates():
            self._read_item_log()

    def _flush_event_queue(self) -> None:
        if self.event_queue is None or not self.event_queue.database_path.exists():
            return
        if not self._is_recovered:
            changes.recover_directory(self._model_directory, self.event_queue)
            self._is_recovered = True
        self._watcher.inherit_replaced_journals(is_writable=True)
        changes.flush_pending_events(
            self._model_directory,
            self.event_queue,
            min_age_seconds=self.settings.flush_interval_seconds,
            threads=self.settings.threads,
        )
        item_writes.compact_item_log(self._model_directory, threads=self.settings.threads)
        self._load_model()  # A replacement of the directory must not lose this flush.

    def _retrain_stale_model(self) -> None:
        if self.read_only_reason is None and is_training_stale(self.snapshot.model):
            changes.retrain_stale_model(self._model_directory, threads=self.settings.threads)

    def _run_task(self, task_name: str, task: Callable[[], None]) -> bool:
        """Run `task`, and return whether it succeeded. A failure must not stop the server."""
        try:
            task()
        except Exception as error:
            if not self.is_task_failing[task_name]:
                _logger.error(
                    "Background task %r failed and will be retried; the last loaded model is "
                    "still served. %s",
                    task_name,
                    error if isinstance(error, StoreError) else format_redacted_traceback(error),
                )
            self.is_task_failing[task_name] = True
            return False
        return True

    def _run_task_periodically(
        self, task_name: str, task: Callable[[], None], stop_event: threading.Event
    ) -> None:
        delay_seconds = _POLL_INTERVAL_SECONDS
        while not stop_event.wait(delay_seconds):
            start_time = time.monotonic()
            if succeeded := self._run_task(task_name, task):
                self.is_task_failing[task_name] = False
            interval_seconds = _POLL_INTERVAL_SECONDS if succeeded else _RETRY_INTERVAL_SECONDS
            # Wait at least as long as the task ran, so that other writers can acquire the lock.
            delay_seconds = max(interval_seconds, time.monotonic() - start_time)

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """Poll the manifest, flush the event queue and retrain until the context exits."""
        _collect_garbage()
        stop_event = threading.Event()
        tasks = {
            _RELOAD_TASK: self._poll_manifest,
            _FLUSH_TASK: self._flush_event_queue,
            _RETRAIN_TASK: self._retrain_stale_model,
        }
        threads = [
            threading.Thread(
                target=self._run_task_periodically, args=(task_name, task, stop_event), daemon=True
            )
            for task_name, task in tasks.items()
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop_event.set()
            deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
            for thread in threads:
                # A flush that exceeds the timeout is repeated at the next startup.
                thread.join(max(deadline - time.monotonic(), 0))
            self.close()

    def close(self) -> None:
        if self._readable_queue is not None:
            self._readable_queue.close()
        self._watcher.close()


def _collect_garbage() -> None:
    """Free the previous model, and freeze long-lived objects so that collections skip them."""
    gc.unfreeze()
    gc.collect()  # A model has reference cycles, which would keep its deleted files mapped.
    gc.freeze()


def _get_write_blocker(settings: ServerSettings, model_directory: Path) -> str | None:
    """Return the reason that `settings` or file permissions prevent writes, or None."""
    if settings.path is None or settings.is_temporary_model:
        return (
            "This model was fitted at startup and is not saved, so a write would be lost. Save one "
            "with 'pathkin fit EVENTS -o MODEL', and serve it with PATHKIN_TOKEN set."
        )
    if not settings.has_write_token:
        return "Writes require a token. Start the server with PATHKIN_TOKEN set."
    if not os.access(model_directory, os.W_OK):
        return "The model directory is not writable. Give the server write permission on it."
    return None


def _get_update_blocker(model: Model) -> str | None:
    """Return the reason that the server cannot update `model`, or None if it can."""
    if model.config.length != CUSTOM_LENGTH:
        return None
    return (
        "This model was fitted with a custom length function, which the server cannot call. "
        "Update it in Python with length=, or fit it with a built-in length."
    )
