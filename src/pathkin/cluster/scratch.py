"""Array files in a directory that the client writes and every worker memory-maps."""

import itertools
import mmap
import os
import shutil
import socket
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from pathkin.cluster.connection import SCRATCH_ENV_VAR, check_workers
from pathkin.compute.arrays import Array
from pathkin.errors import StoreError

_OWNER_LOCK_NAME = "owner.lock"
_MIN_ABANDONED_AGE_SECONDS = 10  # A new lock file exists briefly before it is locked.


def _remove_abandoned_directories(root: Path, prefix: str) -> None:
    """Delete the scratch directories whose client was killed, and so released its lock."""
    for lock_path in list(root.glob(f"{prefix}*/{_OWNER_LOCK_NAME}")):
        with suppress(OSError):  # Includes the timeout on the lock of a running client.
            if time.time() - lock_path.stat().st_mtime >= _MIN_ABANDONED_AGE_SECONDS:
                with FileLock(lock_path, timeout=0):
                    shutil.rmtree(lock_path.parent, ignore_errors=True)


class NamedMemoryMap(mmap.mmap):
    """A memory map that records its file's path."""

    path: Path


class ArrayReference(NamedTuple):
    """The location of an array, or of a view of one, in a file."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]


class ScratchDirectory:
    """A private directory. Its arrays remain readable in this process after it is closed."""

    def __init__(self, client: Any) -> None:
        root = os.environ.get(SCRATCH_ENV_VAR) or tempfile.gettempdir()
        self._root = Path(root).expanduser().absolute()
        # By host name, because a shared file system may not propagate locks between machines.
        prefix = f"pathkin-{socket.gethostname()}+"
        with self.translate_write_errors():
            _remove_abandoned_directories(self._root, prefix)
            self._temporary_directory = tempfile.TemporaryDirectory(
                prefix=prefix, dir=self._root, ignore_cleanup_errors=True
            )
            self._path = Path(self._temporary_directory.name)
            self._owner_lock = FileLock(self._path / _OWNER_LOCK_NAME, thread_local=False)
            self._owner_lock.acquire()
        self._file_counter = itertools.count()
        try:
            check_workers(
                client,
                [self._path],
                f"Set {SCRATCH_ENV_VAR} to a directory that has the same path on every machine, "
                "and run the workers as the same user.",
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._owner_lock.release()
        self._temporary_directory.cleanup()

    @contextmanager
    def translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot write to the scratch directory {self._root}: {error.strerror}. "
                f"Set {SCRATCH_ENV_VAR} to a shared directory that exists and has free space."
            ) from None

    def allocate_path(self) -> Path:
        return self._path / str(next(self._file_counter))

    def store_array(self, array: Array) -> Array:
        """Return `array` if it maps a file in this directory, and otherwise a copy that does."""
        buffer = _get_base_buffer(array)
        if isinstance(buffer, NamedMemoryMap) and buffer.path.parent == self._path:
            return array
        file = ArrayFile(self)
        file.append_rows(array)
        return file.finalize_array()


class ArrayFile:
    """An append-only array file, deleted when the array and its views are garbage-collected."""

    def __init__(self, scratch: ScratchDirectory) -> None:
        self._scratch = scratch
        self._path = scratch.allocate_path()
        self._template: Array = np.empty(0)
        self.row_count = 0

    def append_rows(self, array: Array) -> None:
        with self._scratch.translate_write_errors(), self._path.open("ab") as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._template = array[:0].copy()
        self.row_count += len(array)

    def finalize_array(self) -> Array:
        shape = (self.row_count, *self._template.shape[1:])
        if 0 in shape:
            return np.empty(shape, self._template.dtype)
        with self._scratch.translate_write_errors(), self._path.open("r+b") as file:
            memory_map = NamedMemoryMap(file.fileno(), 0)
        memory_map.path = self._path
        weakref.finalize(memory_map, _remove_file, self._path, os.getpid())
        return np.ndarray(shape, self._template.dtype, memory_map)


def make_array_reference(array: Array) -> ArrayReference:
    """Flush a stored array, so that other machines see its contents, and return its location."""
    memory_map = _get_base_buffer(array)
    memory_map.flush()
    offset = array.ctypes.data - np.frombuffer(memory_map, np.uint8).ctypes.data
    return ArrayReference(memory_map.path, array.shape, array.dtype, offset, array.strides)


def _get_base_buffer(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def _remove_file(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete the parent's file.
        with suppress(OSError):
            path.unlink()
