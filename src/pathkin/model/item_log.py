"""The item log: acknowledged item updates that the saved model does not contain yet.

It is a file of JSON lines: a random generation, then one `ItemBatch` per line. Writers append under
a lock, and a save replaces the file with a new generation. Readers take no lock, and one `stat`
tells them whether it has changed.
"""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

lazy from filelock import FileLock

from pathkin.errors import StoreError
from pathkin.model.item_history import ItemBatch
from pathkin.store.permissions import inherit_permissions
from pathkin.store.reader import MANIFEST_FILE_NAME, StrPath
lazy from pathkin.store.writer import fsync_directory

ITEM_LOG_FILE_NAME = "item_updates.jsonl"
# A larger log is merged into the saved model, because every load replays it.
MAX_LOG_BYTES = 4 << 20
_LOCK_POLL_SECONDS = 0.0005


class LogCursor(NamedTuple):
    """How much of a log has been read. The default is for a directory without one."""

    generation: bytes = b""
    offset: int = 0  # The end of the last complete line.
    signature: tuple[int, int, int] | None = None


def _get_signature(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _encode_batches(batches: Iterable[ItemBatch]) -> bytes:
    return "".join(f"{json.dumps(batch, separators=(',', ':'))}\n" for batch in batches).encode()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot use the item log {ITEM_LOG_FILE_NAME} in the model directory: "
            f"{error.strerror}. Check the directory's permissions and free space, and try again."
        ) from None


class ItemLog:
    def __init__(self, model_directory: StrPath) -> None:
        self.path = Path(model_directory, ITEM_LOG_FILE_NAME).expanduser()

    def has_changed(self, cursor: LogCursor) -> bool:
        try:
            return _get_signature(self.path.stat()) != cursor.signature
        except OSError:
            return False

    def exceeds_size_limit(self) -> bool:
        with suppress(OSError):
            return self.path.stat().st_size > MAX_LOG_BYTES
        return False

    def read_batches(self, cursor: LogCursor | None = None) -> tuple[list[ItemBatch], LogCursor]:
        """Return the batches after `cursor`, or all of them if it is of another generation."""
        with _translate_errors():
            try:
                file = self.path.open("rb")
            except FileNotFoundError, NotADirectoryError:
                return [], LogCursor()
            with file:
                signature = _get_signature(os.fstat(file.fileno()))
                generation = file.readline()
                if cursor is not None and cursor.generation == generation:
                    file.seek(cursor.offset)
                offset, data = file.tell(), file.read()
        # A line without its end is still being written, or was never acknowledged.
        data = data[: data.rfind(b"\n") + 1]
        try:
            batches = [ItemBatch._make(json.loads(line)) for line in data.splitlines()]
        except ValueError, TypeError:
            raise StoreError(
                f"The item log {ITEM_LOG_FILE_NAME} in the model directory is damaged. Restore it "
                "from a backup, or delete it to discard the item updates since the last save."
            ) from None
        return batches, LogCursor(generation, offset + len(data), signature)

    @contextmanager
    def lock_writes(self) -> Iterator[None]:
        """Block other writers. Acquire the directory lock first, if both are needed."""
        lock_path = self.path.with_name(f"{ITEM_LOG_FILE_NAME}.lock")
        with _translate_errors():
            # Require a manifest: the lock would recreate a directory that is being replaced.
            self.path.with_name(MANIFEST_FILE_NAME).stat()
            with FileLock(lock_path, poll_interval=_LOCK_POLL_SECONDS):
                inherit_permissions(lock_path, self.path.parent)
                yield

    def append_batches(self, batches: Iterable[ItemBatch], cursor: LogCursor) -> LogCursor:
        """Store `batches` durably. `cursor` must have been read under the same `lock_writes`."""
        if not cursor.generation:
            cursor = self.replace_batches(())
        with self.path.open("r+b") as file:
            file.truncate(file.seek(cursor.offset))
            file.write(_encode_batches(batches))
            file.flush()
            os.fsync(file.fileno())
            signature = _get_signature(os.fstat(file.fileno()))
            return LogCursor(cursor.generation, file.tell(), signature)

    def replace_batches(self, batches: Iterable[ItemBatch]) -> LogCursor:
        """Atomically start a new generation. The caller must hold `lock_writes`."""
        temporary_path = self.path.with_name(f"{ITEM_LOG_FILE_NAME}.tmp")
        temporary_path.unlink(missing_ok=True)
        with temporary_path.open("xb") as file:
            file.write(f'"{secrets.token_hex(8)}"\n'.encode() + _encode_batches(batches))
            file.flush()
            os.fsync(file.fileno())
        inherit_permissions(temporary_path, self.path.parent)
        temporary_path.replace(self.path)
        fsync_directory(self.path.parent)
        return self.read_batches()[1]
