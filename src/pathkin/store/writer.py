"""Write a saved directory atomically: a crash leaves either the old contents or the new.

Arrays are written to a new revision directory. Replacing the manifest, which names the revision,
commits the save. Nothing is written outside the saved directory, so its parent may be read-only.
"""

import errno
import functools
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock

import pathkin
from pathkin import progress
from pathkin.compute.arrays import Array
from pathkin.errors import ConflictError, StoreError
from pathkin.store import reader
from pathkin.store.migrations import FORMAT_VERSION
from pathkin.store.output_paths import LOCK_FILE_NAME, REVISION_PATTERN, check_directory_contents
from pathkin.store.permissions import inherit_permissions
from pathkin.store.reader import MANIFEST_FILE_NAME, RevisionLineage, StrPath

# Some network and FUSE file systems cannot sync a directory.
_UNSUPPORTED_FSYNC_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)


@functools.cache
def _get_file_lock(path: Path, process_id: int) -> BaseFileLock:
    return FileLock(path / LOCK_FILE_NAME)


@contextmanager
def lock_directory(path: StrPath) -> Iterator[None]:
    """Block other writers of `path`, for instance between a load and the following save."""
    directory = Path(path).expanduser().resolve()
    lock = _get_file_lock(directory, os.getpid())
    try:
        check_directory_contents(path)  # First, so that no lock file is left among other files.
        existed = directory.exists()
        lock_path = directory / LOCK_FILE_NAME
        if lock_path.exists() and not os.access(lock_path, os.W_OK):
            raise StoreError(
                f"Cannot save {path}: {LOCK_FILE_NAME} is read-only for this account. Nothing was "
                f"changed. Make the directory's files writable, as with: chmod -R ug+rwX {path}"
            )
        with progress.track_stage(f"Waiting for another writer of {path}"):
            lock.acquire()  # This creates the directory.
    except OSError as error:
        raise _make_save_error(path, error) from None
    try:
        inherit_permissions(lock_path, directory)
        yield
    finally:
        if lock.lock_counter == 1 and not (directory / MANIFEST_FILE_NAME).exists():
            with suppress(OSError):  # Nothing was saved, so restore the original state.
                lock_path.unlink()
                if not existed:
                    directory.rmdir()
        lock.release()


def _make_save_error(path: StrPath, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot save {path}: {error.strerror or error}. Nothing was changed. "
        "Free disk space, or specify a writable directory."
    )


def save_arrays(
    path: StrPath,
    kind: str,
    metadata: Mapping[str, Any],
    arrays: Mapping[str, Array],
    origin: RevisionLineage | None = None,
) -> None:
    """Save `arrays`, and `metadata` as JSON, replacing any earlier save at `path`.

    Raises:
        ConflictError: `path` is the `origin`, and another writer has changed it since.
        StoreError: `path` is not writable, holds anything but a save of `kind`, or keeps a
            superseded revision that cannot be deleted. Only in the last case is the save complete.
    """
    directory = Path(path).expanduser().resolve()
    if origin is not None and origin.path != directory:
        origin = None
    revision = f"arrays-{secrets.token_hex(8)}"
    with lock_directory(path):
        check_directory_contents(path, kind)
        current_revision = _read_current_revision(directory)
        check_write_conflict(path, origin)
        try:
            if current_revision is not None or not (directory / MANIFEST_FILE_NAME).exists():
                # Free the disk space of revisions that killed writers left.
                with suppress(StoreError):  # Reported after the commit.
                    _remove_revisions(directory, keep=current_revision)
            _write_revision(directory / revision, {"kind": kind, "meta": metadata}, arrays)
            (directory / revision / MANIFEST_FILE_NAME).replace(directory / MANIFEST_FILE_NAME)
            fsync_directory(directory)
            # Persist a new directory's entry. The parent may be unreadable.
            with suppress(OSError):
                fsync_directory(directory.parent)
        except OSError as error:
            raise _make_save_error(path, error) from None
        finally:
            if _read_current_revision(directory) != revision:
                shutil.rmtree(directory / revision, ignore_errors=True)
        if origin is not None:
            origin.revisions.append(revision)
        _remove_revisions(directory, keep=revision)


def check_write_conflict(path: StrPath, origin: RevisionLineage | None) -> None:
    """Raise `ConflictError` if `path` is the `origin`, and another writer has changed it since."""
    directory = Path(path).expanduser().resolve()
    if origin is None or origin.path != directory:
        return
    current_revision = _read_current_revision(directory)
    if current_revision is not None and not origin.includes_revision(current_revision):
        raise ConflictError(
            f"{path} has changed since it was loaded, and saving would undo that change. "
            "Load it again and repeat your update, or save to another directory."
        )


def remove_stale_revisions(path: StrPath) -> None:
    """Delete every superseded or partly written revision in the saved directory `path`.

    Raises:
        StoreError: `path` has no valid manifest, or a revision cannot be deleted.
    """
    directory = Path(path).expanduser().resolve()
    with lock_directory(path):
        _remove_revisions(directory, keep=reader.read_manifest(directory)["revision"])


def _read_current_revision(directory: Path) -> str | None:
    try:
        return str(reader.read_manifest(directory)["revision"])
    except StoreError:
        return None


def _remove_revisions(directory: Path, *, keep: str | None) -> None:
    stale_revisions = [
        entry
        for entry in directory.iterdir()
        if REVISION_PATTERN.fullmatch(entry.name) and entry.name != keep and entry.is_dir()
    ]
    if not stale_revisions:
        return
    try:
        fsync_directory(directory)  # A killed writer may not have synced its manifest.
        for entry in stale_revisions:
            shutil.rmtree(entry, ignore_errors=True)
        for entry in filter(Path.exists, stale_revisions):
            shutil.rmtree(entry)  # Raises the cause, now that all the others are deleted.
        fsync_directory(directory)
    except OSError as error:
        names = ", ".join(entry.name for entry in stale_revisions if entry.exists())
        raise StoreError(
            f"{directory} is saved, but its superseded data, which may include deleted users, "
            f"cannot be removed: {error.strerror or error}. Delete {names or 'it'} as its owner."
        ) from None


def _write_revision(
    revision_directory: Path, fields: dict[str, Any], arrays: Mapping[str, Array]
) -> None:
    revision_directory.mkdir(parents=True)
    inherit_permissions(revision_directory, revision_directory.parent)
    with progress.track_stage("Saving", sum(array.nbytes for array in arrays.values())) as advance:
        entries = {}
        for name, array in arrays.items():
            entries[name] = _write_array(
                revision_directory / f"{name}.npy", np.ascontiguousarray(array)
            )
            advance(array.nbytes)
    manifest = {
        "format": "pathkin",
        "format_version": FORMAT_VERSION,
        "written_by": pathkin.__version__,
        "revision": revision_directory.name,
        **json.loads(json.dumps(fields)),
        "arrays": entries,
    }
    manifest["checksum"] = reader.compute_manifest_checksum(manifest)
    with (revision_directory / MANIFEST_FILE_NAME).open("w", encoding="utf-8") as file:
        json.dump(manifest, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    for file_path in revision_directory.iterdir():
        inherit_permissions(file_path, revision_directory.parent)
    fsync_directory(revision_directory)


def _write_array(path: Path, array: Array) -> dict[str, Any]:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        offset = file.tell()  # A multiple of 64, so mapped arrays are aligned for any SIMD width.
        file.write(array.reshape(-1).view(np.uint8).data)
        file.flush()
        os.fsync(file.fileno())
    return {
        "file": path.name,
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "offset": offset,
        "bytes": offset + array.nbytes,
        "checksum": reader.compute_array_checksum(array),
    }


def fsync_directory(directory: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_FSYNC_ERRNOS:
                raise
        finally:
            os.close(descriptor)
