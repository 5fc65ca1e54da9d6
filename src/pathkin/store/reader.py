"""Open a saved directory: a manifest, and memory-mapped arrays that are verified on first use."""

import json
import mmap
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from pathkin.compute.arrays import Array
from pathkin.errors import StoreError
from pathkin.store.migrations import FORMAT_VERSION, migrate_manifest

MANIFEST_FILE_NAME = "manifest.json"
StrPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class RevisionLineage:
    """The directory and revisions that an object derives from, for detecting write conflicts."""

    path: Path
    revisions: list[str]  # The loaded revision, and those saved from this object since.
    parent: RevisionLineage | None = None

    def create_branch(self) -> RevisionLineage:
        """Return the lineage of a modified copy, which may overwrite ancestors but no sibling."""
        return RevisionLineage(self.path, [], self)

    def includes_revision(self, revision: str) -> bool:
        """Whether `revision` can be overwritten without losing another writer's changes."""
        lineage: RevisionLineage | None = self
        while lineage is not None and revision not in lineage.revisions:
            lineage = lineage.parent
        return lineage is not None


def compute_array_checksum(array: Array) -> str:
    return xxhash.xxh3_64_hexdigest(array.reshape(-1).view(np.uint8).data)


def compute_manifest_checksum(manifest: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxhash.xxh3_64_hexdigest(json.dumps(fields, sort_keys=True).encode())


def map_copy_on_write(file: BinaryIO) -> mmap.mmap:
    """Map `file`, which may be larger than memory, without keeping a file descriptor open.

    A writable map gives the same Numba type as a fresh array, so nothing compiles twice. No page
    is ever written, so processes still share the pages, and no swap space has to be reserved.
    """
    if sys.platform != "linux":
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
    return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE, trackfd=False)


def _make_corruption_error(path: Path, reason: str) -> StoreError:
    return StoreError(f"{path} is damaged: {reason}. Restore it from a backup, or build it again.")


def _make_read_error(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot read {path}: {error.strerror}. Check its permissions, and the limit on open files."
    )


def read_manifest(path: Path) -> dict[str, Any]:
    """Return the verified manifest of the directory `path`, in the current format version."""
    try:
        manifest = json.loads((path / MANIFEST_FILE_NAME).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        problem = f"has no {MANIFEST_FILE_NAME}" if path.exists() else "does not exist"
        raise StoreError(f"{path} {problem}. Specify a directory that Pathkin saved.") from None
    except OSError as error:
        raise _make_read_error(path, error) from None
    except ValueError:
        raise _make_corruption_error(path, f"{MANIFEST_FILE_NAME} is not JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != "pathkin":
        raise StoreError(f"{path} was not saved by Pathkin. Specify a directory that was.")
    if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{path} has format version {version!r}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Pathkin to a newer release to open it."
        )
    if manifest.get("checksum") != compute_manifest_checksum(manifest):
        raise _make_corruption_error(path, f"{MANIFEST_FILE_NAME} does not match its checksum")
    return migrate_manifest(manifest)


class SavedArrays(Mapping[str, Array]):
    """The arrays of a saved directory, by name. They stay readable if it is replaced."""

    def __init__(self, path: StrPath, kind: str) -> None:
        """Memory-map every array in `path`, whose manifest must have the given `kind`.

        Raises:
            StoreError: `path` is missing, not saved by Pathkin, corrupt or of a newer format.
        """
        self.path = Path(path).expanduser()
        self._verified_arrays: dict[str, Array] = {}
        manifest = read_manifest(self.path)
        while True:
            if manifest["kind"] != kind:
                raise StoreError(f"{path} holds a {manifest['kind']}. Specify a saved {kind}.")
            self._entries: dict[str, Any] = manifest["arrays"]
            self.revision: str = manifest["revision"]
            try:
                self._memory_maps = {name: self._map_array_file(name) for name in self._entries}
                break
            except FileNotFoundError as error:
                manifest = read_manifest(self.path)  # A writer may have just replaced the arrays.
                if manifest["revision"] == self.revision:
                    raise _make_corruption_error(
                        self.path, f"{error.filename}: {error.strerror}"
                    ) from None
            except OSError as error:
                raise _make_read_error(self.path, error) from None
        self.metadata: dict[str, Any] = manifest["meta"]
        self.origin = RevisionLineage(self.path.resolve(), [self.revision])

    def _map_array_file(self, name: str) -> mmap.mmap:
        file_name, expected_size = self._entries[name]["file"], self._entries[name]["bytes"]
        with (self.path / self.revision / file_name).open("rb") as file:
            if (actual_size := os.fstat(file.fileno()).st_size) != expected_size:
                raise _make_corruption_error(
                    self.path, f"{file_name} has {actual_size:,} bytes, not {expected_size:,}"
                )
            return map_copy_on_write(file)

    def __getitem__(self, name: str) -> Array:
        if name not in self._verified_arrays:
            entry = self._entries[name]
            array = np.ndarray(
                entry["shape"], entry["dtype"], self._memory_maps[name], entry["offset"]
            )
            if compute_array_checksum(array) != entry["checksum"]:
                raise _make_corruption_error(
                    self.path, f"{entry['file']} does not match its checksum"
                )
            self._verified_arrays[name] = array
        return self._verified_arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
