"""The pending event queue: acknowledged events that are not yet in the model, stored in SQLite.

Each event has a random id, and is pending until the model's journal holds that id. A queue is
therefore valid beside any model, after any copy, swap or crash.
"""

import hashlib
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from pathkin.errors import StoreError
from pathkin.events.present_time import MAX_CLOCK_SKEW_NS
from pathkin.store.output_paths import EVENT_QUEUE_FILE_NAME
from pathkin.store.permissions import inherit_permissions
from pathkin.store.reader import MANIFEST_FILE_NAME, StrPath, read_manifest

_BUSY_TIMEOUT_SECONDS = 30
_LOCK_POLL_SECONDS = 0.0005
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS pending_events (
    row INTEGER PRIMARY KEY, user TEXT, item TEXT, time INTEGER, rating REAL, session TEXT,
    type TEXT, quantity REAL, has_time INTEGER, arrival_time INTEGER, event_id INTEGER UNIQUE,
    is_quarantined INTEGER DEFAULT 0
);
CREATE INDEX IF NOT EXISTS pending_events_by_user ON pending_events (user);
CREATE INDEX IF NOT EXISTS pending_events_by_time ON pending_events (time);
CREATE TABLE IF NOT EXISTS pending_keys (request_digest INTEGER PRIMARY KEY, key_digest INTEGER);
CREATE INDEX IF NOT EXISTS pending_keys_by_key ON pending_keys (key_digest);
COMMIT;
"""


class QueuedEvent(NamedTuple):
    user: str
    item: str
    time: int  # Unix nanoseconds. The arrival time, unless `has_time`.
    rating: float | None  # Explicit only: `type_ratings` apply when the event enters a log.
    session: str | None
    type: str | None
    quantity: float | None
    has_time: bool
    arrival_time: int  # Equal for the events of one request.
    event_id: int


class IdempotencyKey(NamedTuple):
    """Digests only: a key or a body may identify a user who is later deleted."""

    request_digest: int
    key_digest: int

    @classmethod
    def from_request(cls, key: str, body: bytes) -> IdempotencyKey:
        return cls.from_hashes(hashlib.sha256(key.encode()).digest(), hashlib.sha256(body).digest())

    @classmethod
    def from_hashes(cls, key_hash: bytes, body_hash: bytes) -> IdempotencyKey:
        return cls(_compute_digest(key_hash + body_hash), _compute_digest(key_hash))


class QueueContents(NamedTuple):
    events: Sequence[QueuedEvent] = ()
    keys: Sequence[IdempotencyKey] = ()


_COLUMNS = ", ".join(QueuedEvent._fields)


def _compute_digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def generate_event_ids(count: int, key: IdempotencyKey | None) -> range:
    """Return ids for one request. A retry that reaches another copy of the model gets the same."""
    first_id = secrets.randbits(62) if key is None else key.request_digest >> 1
    return range(first_id, first_id + count)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise StoreError(
            f"Cannot use the event queue {EVENT_QUEUE_FILE_NAME} in the model directory: "
            f"{reason}. Check the directory's permissions and free space, and try again."
        ) from None


def _select_events(
    connection: sqlite3.Connection, condition: str, value: object
) -> list[QueuedEvent]:
    query = f"SELECT {_COLUMNS} FROM pending_events WHERE {condition} ORDER BY row"
    return list(map(QueuedEvent._make, connection.execute(query, (value,))))


def _select_contents(
    connection: sqlite3.Connection, *, include_quarantined: bool = True
) -> QueueContents:
    # Keys first: a key without its events would make a retry skip them.
    keys = connection.execute("SELECT request_digest, key_digest FROM pending_keys").fetchall()
    events = _select_events(connection, "is_quarantined <= ?", include_quarantined)
    return QueueContents(events, list(map(IdempotencyKey._make, keys)))


def _insert_contents(connection: sqlite3.Connection, contents: QueueContents) -> None:
    placeholders = ", ".join("?" * len(QueuedEvent._fields))
    connection.executemany(
        f"INSERT OR IGNORE INTO pending_events ({_COLUMNS}) VALUES ({placeholders})",
        contents.events,
    )
    connection.executemany("INSERT OR IGNORE INTO pending_keys VALUES (?, ?)", contents.keys)


def _prepare_tables(connection: sqlite3.Connection, model_directory: Path) -> None:
    """Create the tables, and move the rows of a format-1 queue into them."""
    connection.executescript(_SCHEMA)
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'inbox'").fetchall():
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        (queue_id,) = connection.execute("SELECT id FROM inbox").fetchone()
        manifest = read_manifest(model_directory)
        # A format-1 flush named its batch after the queue and the last row that it applied.
        prefix = f"inbox:{queue_id}:"
        names = [name for name in manifest["meta"]["batches"] if name.startswith(prefix)]
        records = connection.execute(
            "SELECT row, arrived, user, item, time, rating, session FROM events WHERE row > ? "
            "ORDER BY row",
            (int(names[-1].removeprefix(prefix)) if names else 0,),
        )
        events = []
        for row, arrived, user, item, event_time, rating, session in records.fetchall():
            arrival_time = int(arrived * 1e9)
            has_time = not 0 <= arrival_time - event_time < 10**9
            event_id = _compute_digest(f"{prefix}{row}:{arrived}".encode())
            fields = (user, item, event_time, rating, session, None, None, has_time, arrival_time)
            events.append(QueuedEvent(*fields, event_id))
        hashes = connection.execute("SELECT key, body FROM keys").fetchall()
        keys = [IdempotencyKey.from_hashes(*pair) for pair in hashes]
        _insert_contents(connection, QueueContents(events, keys))
        for table_name in ("inbox", "events", "keys"):
            connection.execute(f"DROP TABLE {table_name}")


def read_queue_contents(
    model_directory: StrPath, *, include_quarantined: bool = False
) -> QueueContents:
    """Return the rows of the queue, if there is one, without modifying it."""
    database_path = Path(model_directory, EVENT_QUEUE_FILE_NAME).expanduser().resolve()
    if not database_path.exists():
        return QueueContents()
    # Reading creates the write-ahead log, which a read-only directory does not allow.
    has_log = Path(f"{database_path}-wal").exists()
    option = "mode=rw" if has_log or os.access(database_path.parent, os.W_OK) else "immutable=1"
    uri = f"{database_path.as_uri()}?{option}"
    with (
        _translate_errors(),
        closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS)) as connection,
        closing(sqlite3.connect(":memory:")) as copy,
    ):
        connection.backup(copy)
        _prepare_tables(copy, database_path.parent)
        return _select_contents(copy, include_quarantined=include_quarantined)


class EventQueue:
    """The event queue of a saved model, created on first use. It is thread- and process-safe.

    If the directory is replaced while the queue is open, its rows move to the new directory.
    """

    def __init__(self, model_directory: StrPath, *, is_read_only: bool = False) -> None:
        self.database_path = Path(model_directory).expanduser() / EVENT_QUEUE_FILE_NAME
        self._is_read_only = is_read_only
        self._file_lock = FileLock(f"{self.database_path}.lock", poll_interval=_LOCK_POLL_SECONDS)
        # Acquired in this order.
        self._writer_lock, self._reader_lock = threading.RLock(), threading.RLock()
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def lock_writes(self) -> Iterator[sqlite3.Connection]:
        """Block other writers, and commit on exit.

        SQLite before 3.51.3 can lose a commit that races with another connection's checkpoint (the
        "WAL-reset bug"). Checkpoints run only inside writes, which this lock serializes.
        """
        with _translate_errors(), self._writer_lock:
            # Require a manifest: the lock would recreate a directory that is being replaced.
            self.database_path.with_name(MANIFEST_FILE_NAME).stat()
            with self._file_lock:
                if not self._is_connected():
                    self._reopen_connection()
                assert self._writer is not None
                with self._writer:
                    yield self._writer

    @contextmanager
    def _open_reader(self) -> Iterator[sqlite3.Connection]:
        with _translate_errors():
            if not self._is_connected():
                if self._is_read_only:
                    self._reconnect_reader()
                else:
                    with self.lock_writes():
                        pass
            with self._reader_lock:
                if self._reader is None:
                    raise sqlite3.OperationalError("it is closed")
                yield self._reader

    def _is_connected(self) -> bool:
        try:
            return self._reader is not None and self.database_path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def _create_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.database_path, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False
        )

    def _reconnect_reader(self) -> None:
        with self._reader_lock:
            if self._reader is not None:
                self._reader.close()
                self._reader = None
            self._inode = self.database_path.stat().st_ino
            self._reader = self._create_connection()

    def _reopen_connection(self) -> None:
        model_directory = self.database_path.parent
        inherit_permissions(Path(self._file_lock.lock_file), model_directory)
        if not self.database_path.exists():
            self.database_path.touch(0o644)
            inherit_permissions(self.database_path, model_directory)
        connection = self._create_connection()
        try:
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                connection.execute(f"PRAGMA {pragma}")
            _prepare_tables(connection, model_directory)
            if self._writer is not None:  # It can still read the files of the replaced directory.
                with connection:
                    _insert_contents(connection, _select_contents(self._writer))
                self._writer.close()
        except BaseException:
            connection.close()
            raise
        self._writer = connection
        self._reconnect_reader()

    def add_contents(self, contents: QueueContents) -> None:
        """Store `contents` durably. Events and keys that are already queued are skipped."""
        with self.lock_writes() as connection:
            _insert_contents(connection, contents)

    def find_request_digests(self, key_digest: int) -> list[int]:
        """Return the digests of the queued requests that used an idempotency key."""
        with self._open_reader() as connection:
            query = "SELECT request_digest FROM pending_keys WHERE key_digest = ?"
            return [digest for (digest,) in connection.execute(query, (key_digest,))]

    def select_user_events(self, user: str) -> list[QueuedEvent]:
        with self._open_reader() as connection:
            return _select_events(connection, "user = ? AND NOT is_quarantined", user)

    def select_contents(self, *, include_quarantined: bool = True) -> QueueContents:
        with self._open_reader() as connection:
            return _select_contents(connection, include_quarantined=include_quarantined)

    def _select_number(self, query: str) -> int | None:
        with self._open_reader() as connection:
            rows = connection.execute(query).fetchall()
        return int(rows[0][0]) if rows else None

    def get_oldest_age_seconds(self) -> float | None:
        """Return the age of the oldest pending event in seconds, or None if there is none."""
        arrival_time = self._select_number(
            "SELECT arrival_time FROM pending_events WHERE NOT is_quarantined ORDER BY row LIMIT 1"
        )
        # The absolute value, because the system clock may be set back.
        return None if arrival_time is None else abs(time.time_ns() - arrival_time) / 1e9

    def get_newest_time(self) -> int | None:
        """Return the latest `time` of the pending events that is not in the future, or None."""
        return self._select_number(
            "SELECT time FROM pending_events WHERE NOT is_quarantined "
            f"AND time <= arrival_time + {MAX_CLOCK_SKEW_NS} ORDER BY time DESC LIMIT 1"
        )

    def count_events(self, *, is_quarantined: bool = False) -> int:
        query = f"SELECT count(*) FROM pending_events WHERE is_quarantined = {is_quarantined:d}"
        return self._select_number(query) or 0

    def delete_contents(self, contents: QueueContents) -> None:
        with self.lock_writes() as connection:
            connection.executemany(
                "DELETE FROM pending_events WHERE event_id = ?",
                ((event.event_id,) for event in contents.events),
            )
            connection.executemany(
                "DELETE FROM pending_keys WHERE request_digest = ?",
                ((key.request_digest,) for key in contents.keys),
            )

    def quarantine_events(self, events: Iterable[QueuedEvent]) -> None:
        """Exclude `events` from flushes and queries until `release_quarantined_events`."""
        with self.lock_writes() as connection:
            connection.executemany(
                "UPDATE pending_events SET is_quarantined = 1 WHERE event_id = ?",
                ((event.event_id,) for event in events),
            )

    def release_quarantined_events(self) -> None:
        with self.lock_writes() as connection:
            connection.execute("UPDATE pending_events SET is_quarantined = 0 WHERE is_quarantined")

    def get_erasure_marker(self) -> int:
        """Return the `marker` of the last completed `erase_deleted_rows`, or 0."""
        return self._select_number("PRAGMA user_version") or 0

    def erase_deleted_rows(self, marker: int) -> None:
        """Remove deleted rows from free pages and the write-ahead log. `marker` has 31 bits."""
        with self.lock_writes() as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("another process has it open")
                time.sleep(0.01)
            connection.execute(f"PRAGMA user_version = {marker:d}")

    def close(self) -> None:
        with self._writer_lock, self._reader_lock:
            for connection in filter(None, (self._reader, self._writer)):
                with suppress(sqlite3.Error):
                    connection.close()
            self._reader = self._writer = None
