"""Track the latest saved model at a path, also across a replacement of the whole directory."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import pathkin
from pathkin.model import Model
from pathkin.model.changes import inherit_journal
from pathkin.store.reader import MANIFEST_FILE_NAME


class DirectoryWatcher:
    """Thread-safe. Its models are not warmed up, so loading one takes about a millisecond."""

    def __init__(self, model_directory: str, threads: int | None) -> None:
        self.replacement_count = 0
        self._model_directory = model_directory
        self._threads = threads
        self._load_lock, self._inherit_lock = threading.Lock(), threading.Lock()
        self._model: Model | None = None
        self._signature: tuple[int, int, int] | None = None
        # While it is open, no other directory can get the same inode.
        self._directory_descriptor: int | None = None
        self._replaced_models: list[Model] = []

    def read_manifest_signature(self) -> tuple[int, int, int] | None:
        """Return the inode, ctime and size of the manifest, or None if it is unavailable."""
        if not self._model_directory:
            return None
        try:
            file_status = Path(self._model_directory, MANIFEST_FILE_NAME).stat()
        except OSError:
            return None
        return file_status.st_ino, file_status.st_ctime_ns, file_status.st_size

    def load_latest_model(self) -> Model:
        with self._load_lock:
            signature = self.read_manifest_signature()
            if self._model is None or signature != self._signature:
                model = pathkin.load(self._model_directory, threads=self._threads)
                if self._reopen_directory() and self._model is not None:
                    self._replaced_models.append(self._model)
                    self.replacement_count += 1
                self._model, self._signature = model, signature
            return self._model

    def inherit_replaced_journals(self, *, is_writable: bool) -> None:
        """If the directory was replaced, save its posted events and deletions in the new one."""
        self.load_latest_model()
        if not self._replaced_models:
            return
        with self._inherit_lock:
            while self._replaced_models:
                if is_writable:
                    inherit_journal(self._model_directory, self._replaced_models[0])
                del self._replaced_models[0]

    def _reopen_directory(self) -> bool:
        """Return whether the path names another directory than at the previous call."""
        with suppress(OSError):  # Windows can neither open a directory nor move one that is in use.
            old_descriptor = self._directory_descriptor
            self._directory_descriptor = os.open(self._model_directory, os.O_RDONLY)
            if old_descriptor is not None:
                is_same = os.path.sameopenfile(old_descriptor, self._directory_descriptor)
                os.close(old_descriptor)
                return not is_same
        return False

    def close(self) -> None:
        with self._load_lock:
            if self._directory_descriptor is not None:
                os.close(self._directory_descriptor)
            self._directory_descriptor = self._model = None
