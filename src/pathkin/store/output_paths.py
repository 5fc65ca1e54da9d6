"""Every check of an output path. Callers run them before any expensive work."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pathkin.errors import ConfigError, StoreError
from pathkin.store.migrations import FORMAT_VERSION
from pathkin.store.reader import MANIFEST_FILE_NAME, StrPath

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson")
REVISION_PATTERN = re.compile(r"arrays-[0-9a-f]{16}")
LOCK_FILE_NAME = ".pathkin.lock"
_IGNORED_FILE_NAMES = {LOCK_FILE_NAME, ".DS_Store", "Thumbs.db", "desktop.ini"}
# The pending event queue. A save does not modify it.
EVENT_QUEUE_FILE_NAME = "inbox.sqlite"
# The leading fields of a manifest, which a truncated one may still have.
_MANIFEST_HEADER_PATTERN = re.compile(rb'\{\s*"format": "pathkin",[^{]*?"kind": "[^"]*"')


@contextmanager
def translate_write_errors(path: StrPath, *extra_error_types: type[Exception]) -> Iterator[None]:
    """Convert `OSError` and `extra_error_types` into a `StoreError` that names `path`."""
    error_types: tuple[type[Exception], ...] = (OSError, *extra_error_types)
    try:
        yield
    except error_types as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StoreError(
            f"Cannot write {path}: {reason}. Nothing was changed. "
            "Specify a file in an existing, writable directory with free space."
        ) from None


def check_output_file(path: StrPath) -> None:
    """Reject a path that `write_atomically` would reject."""
    target = Path(path).expanduser()
    with translate_write_errors(path):
        _check_outside_saved_directory(path)
        if target.exists() and not target.is_file():
            raise StoreError(f"{path} is a directory or a device. Specify a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise StoreError(f"{path} is read-only. Specify another file.")
        tempfile.TemporaryFile(dir=target.resolve().parent).close()


def check_table_output_path(path: StrPath) -> None:
    """Reject a `path` that `write_table` cannot write."""
    if Path(path).suffix.lower() not in TABLE_SUFFIXES:
        raise StoreError(
            f"Cannot infer the format of {path}. "
            f"Use one of the suffixes {', '.join(TABLE_SUFFIXES)}."
        )
    check_output_file(path)


def check_shard_directory(path: str) -> None:
    """Reject an existing `path`: its old shards would be mixed with new ones or overwritten."""
    _check_outside_saved_directory(path)
    if os.path.lexists(Path(path).expanduser()):
        raise StoreError(
            f"{path} exists, but shards need a new directory. Remove it, or use another path."
        )


def check_save_directory(path: str, kind: str = "model") -> None:
    """Reject a `path` to which an object of the manifest kind `kind` cannot be saved."""
    if not path:
        raise ConfigError("The output path (-o) is empty. Pass a directory.")
    with translate_write_errors(path):
        check_directory_contents(path, kind)
    directory = Path(path).expanduser().resolve()
    existing_path = next(filter(os.path.exists, (directory, *directory.parents)), "/")
    if not (Path(existing_path).is_dir() and os.access(existing_path, os.W_OK)):
        raise StoreError(
            f"Cannot save {path}: {existing_path} is not a writable directory. Pass another path."
        )


def check_directory_contents(path: StrPath, kind: str | None = None) -> None:
    """Reject a `path` that is neither new, empty, nor an earlier save of `kind` (None for any).

    An earlier save may contain other files, which a save does not modify.
    """
    directory = Path(path).expanduser()
    if _is_in_revision(directory.resolve()):
        raise StoreError(f"{path} is inside a saved model or index. Pass a path outside it.")
    if not directory.is_dir():
        if directory.exists():
            raise StoreError(f"{path} is a file, not a directory. Specify a new directory.")
        return
    names = {entry.name for entry in directory.iterdir()} - _IGNORED_FILE_NAMES
    if MANIFEST_FILE_NAME in names:
        saved_kind = _read_replaceable_kind(directory)
    else:
        # An interrupted first save, or a directory whose damaged manifest was deleted.
        revisions = set(filter(REVISION_PATTERN.fullmatch, names))
        queue_names = {name for name in names if name.startswith(EVENT_QUEUE_FILE_NAME)}
        if other_names := sorted(names - revisions - queue_names if revisions else names):
            raise StoreError(
                f"{path} holds other files, such as {other_names[0]!r}. "
                "Specify a new or empty directory."
            )
        saved_kind = "model" if queue_names else kind
    if kind not in (None, saved_kind):
        raise StoreError(
            f"{path} holds a {saved_kind}, which saving a {kind} would delete. "
            "Specify another directory."
        )


def _read_replaceable_kind(directory: Path) -> str | None:
    """Return the manifest's kind. A damaged manifest is accepted if its header is intact."""
    content = (directory / MANIFEST_FILE_NAME).read_bytes()
    header = _MANIFEST_HEADER_PATTERN.match(content)
    try:
        manifest = json.loads(header[0] + b"}" if header else content)
    except ValueError, RecursionError:
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != "pathkin":
        raise StoreError(
            f"{directory} holds other files: its {MANIFEST_FILE_NAME} is damaged or was not "
            "written by Pathkin. Specify a new or empty directory, or delete a damaged manifest."
        )
    if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{directory} has format version {version!r}, and this release writes "
            f"{FORMAT_VERSION}. Upgrade Pathkin, or specify another directory."
        )
    return str(manifest.get("kind"))


def _is_in_revision(resolved_path: Path) -> bool:
    """Return whether `resolved_path` is in a revision directory, which a later save deletes."""
    return any(map(REVISION_PATTERN.fullmatch, resolved_path.parts))


def _check_outside_saved_directory(path: StrPath) -> None:
    resolved_path = _resolve_path(path)
    if _is_in_revision(resolved_path) or is_saved_directory(str(resolved_path.parent)):
        raise StoreError(f"{path} is inside a saved model or index. Pass a path outside it.")


def check_outside_inputs(path: str, input_paths: Iterable[str | None]) -> None:
    """Reject a `path` that is one of `input_paths`, or is inside one."""
    resolved_path = _resolve_path(path)
    for input_path in filter(None, input_paths):
        if resolved_path.is_relative_to(_resolve_path(input_path)):
            raise ConfigError(f"-o {path} would change the input {input_path}. Pass another path.")


def _resolve_path(path: StrPath) -> Path:
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111


def is_saved_directory(path: str) -> bool:
    """Return whether `path` is a saved model or index, including a damaged one."""
    # `Path.expanduser` raises for a name such as "~$book.xlsx", and `Path.is_dir` can raise.
    directory = Path(os.path.expanduser(path))  # noqa: PTH111
    if path in ("", "-") or not os.path.isdir(directory):  # noqa: PTH112
        return False
    if any(directory.glob("arrays-" + "[0-9a-f]" * 16)):
        return True
    try:
        # A directory of exported events can also contain a manifest.json, so check the content.
        with (directory / MANIFEST_FILE_NAME).open("rb") as manifest_file:
            return b'"pathkin"' in manifest_file.read(64)
    except OSError:
        return False
