"""Expand sources to files, and read and decode their content."""

import io
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from pathkin import progress
from pathkin.errors import InputError

FileContent = Path | bytes  # An uncompressed file stays a path, for Polars to memory-map.
PartitionValues = dict[str, str | None]

_COMPRESSION_SUFFIX = r"\.(gz|bz2|xz|zst|zstd|zip)"
# A table suffix, or the name of a Spark or Hive output file, which has none.
_TABLE_FILE_PATTERN = re.compile(
    r"(\.(csv|tsv|psv|tab|txt|dat|data|inter|json|jsonl|ndjson|parquet|pq|arrows?|feather|ipc"
    rf"|xlsx|xlsm|xls|ods|zip)|^part-[-\d]+|^\d{{6}}_\d+(_copy_\d+)?)({_COMPRESSION_SUFFIX})?$",
    re.IGNORECASE,
)
# Hidden files, Spark marker files, Office lock files and dataset documentation.
_IGNORED_FILE_PATTERN = re.compile(
    r"\.|_[^=]*$|~\$|(readme|licen[cs]e)(\.|$)|thumbs\.db|desktop\.ini", re.IGNORECASE
)
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")


class _ListedPath(Path):
    """A file that was found by listing `listed_directory`."""

    listed_directory: Path | None = None


def list_files(source: Any) -> list[Path]:
    """Return the files of a path, a directory or a list of them, in reading order.

    Directories are listed recursively in natural order: `part-2` precedes `part-10`.
    """
    paths = list_sources(source)
    for path in paths:
        if not isinstance(path, Path):
            raise InputError(f"Expected a file or a directory, got a {type(path).__name__}.")
    return paths


def list_sources(source: Any) -> list[Any]:
    """Flatten `source` to a list of file paths, open streams and in-memory tables."""
    if isinstance(source, str | os.PathLike):
        return [sys.stdin.buffer] if os.fspath(source) == "-" else _expand_path(os.fspath(source))
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("The list of sources is empty. Pass at least one source.")
        if not isinstance(source[0], Mapping):  # Mappings are the records of one table.
            return [flattened for element in source for flattened in list_sources(element)]
    return [source]


def _expand_path(path_text: str) -> list[Path]:
    if not path_text:
        raise InputError("The path is empty. Specify a file or a directory.")
    path = Path(os.path.expanduser(path_text))  # noqa: PTH111 (Path's raises on "~$book.xlsx")
    try:
        path.stat()
        files = _walk_directory(path, path) if path.is_dir() else [path]
    except (OSError, ValueError) as error:
        hint = "Check the path."
        if "://" in path_text:
            hint = "Only local files are read: download it first."
        elif "*" in path_text:
            hint = "Glob patterns are not expanded: pass the directory or a list of files."
        raise InputError(f"Cannot read {path_text}: {get_error_reason(error)}. {hint}") from None
    if not files:
        raise InputError(
            f"The directory {path_text} contains no CSV, Parquet, JSON Lines or xlsx file."
        )
    return files


def _walk_directory(directory: Path, listed_directory: Path) -> list[Path]:
    files, table_names, skipped_names = [], [], []
    for entry in sorted(directory.iterdir(), key=lambda path: get_natural_sort_key(path.name)):
        if is_ignored_name(entry.name):
            continue
        if entry.is_dir():
            entry_files = _walk_directory(entry, listed_directory)
        elif is_table_name(entry.name):
            entry_files = [file := _ListedPath(entry)]
            file.listed_directory = listed_directory
        else:
            skipped_names.append(entry.name)
            continue
        files += entry_files
        table_names += [entry.name] * bool(entry_files)
    check_no_compressed_copies(table_names, str(directory))
    if skipped_names:
        progress.log_note(format_skipped_files(str(directory), skipped_names))
    return files


def is_ignored_name(name: str) -> bool:
    return bool(_IGNORED_FILE_PATTERN.match(name))


def is_table_name(name: str) -> bool:
    return bool(_TABLE_FILE_PATTERN.search(name))


def check_no_compressed_copies(names: Sequence[str], container_name: str) -> None:
    """Reject a compressed file beside its extracted copy, as each row would be read twice."""
    name_set = set(names)
    name_by_stem = {name.rpartition(".")[0]: name for name in names if not name.endswith(".zip")}
    for name in names:
        if suffix := re.search(f"{_COMPRESSION_SUFFIX}$", name, re.IGNORECASE):
            stem = name[: suffix.start()]
            copy_name = name_by_stem.get(stem) if suffix[1] == "zip" else None
            if copy_name := stem if stem in name_set else copy_name:
                raise InputError(
                    f"{container_name} contains {name!r} and {copy_name!r}, which may have the "
                    "same rows. Remove one of them, or list the files to read."
                )


def format_skipped_files(container_name: str, skipped_names: Sequence[str]) -> str:
    return (
        f"{container_name}: skipped {len(skipped_names):,} file(s) with an unsupported suffix, "
        f"such as {skipped_names[0]!r}."
    )


def get_natural_sort_key(name: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda match: match[0].zfill(30), name), name


def get_partition_values(file: Path) -> PartitionValues:
    """Return the values of the `key=value` directories that contain `file`.

    These are the ones below the directory that was listed, and the consecutive ones that end at
    that directory, so that one partition reads the same alone as with its data set.
    """
    directory = getattr(file, "listed_directory", None) or file.parent
    ancestors = Path(os.path.normpath(directory.absolute())).parts
    enclosing_names = list(takewhile(lambda name: "=" in name, reversed(ancestors)))
    return parse_partition_values(
        [*reversed(enclosing_names), *file.parent.relative_to(directory).parts]
    )


def parse_partition_values(directory_names: Iterable[str]) -> PartitionValues:
    """Decode the Hive partition directories among `directory_names`."""
    return {
        unquote(match[1]): None if match[2] in _NULL_PARTITIONS else unquote(match[2])
        for name in directory_names
        if (match := re.fullmatch("([^=]+)=(.*)", name, re.DOTALL))
    }


def get_error_reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def read_content(source: Any, source_name: str) -> FileContent:
    """Return the path of a readable regular file, or else the bytes of a pipe or a stream."""
    try:
        if not isinstance(source, Path):
            content = source.read()
            return content.encode() if isinstance(content, str) else bytes(content)
        with source.open("rb") as file:
            return Path(source).absolute() if source.is_file() else file.read()
    except (OSError, EOFError, ValueError) as error:
        raise InputError(
            f"Cannot read {source_name}: {get_error_reason(error)}. Check the file."
        ) from None


def get_byte_count(content: FileContent) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def open_content(content: FileContent) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def read_first_bytes(content: FileContent, byte_count: int) -> bytes:
    with open_content(content) as file:
        return file.read(byte_count)


def read_all_bytes(content: FileContent) -> bytes:
    return content if isinstance(content, bytes) else content.read_bytes()


def decode_text(data: bytes, source_name: str, encoding: str | None = None) -> str:
    """Decode `data` and strip its byte-order mark. Errors name the `encoding` option."""
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(
            f"Unknown encoding {encoding!r}. Set encoding (--encoding) to a name such as cp1252."
        ) from None
    except UnicodeError as error:
        line_number = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{source_name}, line {line_number}: this is not {encoding or 'UTF-8'} text. "
            "Save it as UTF-8, or set encoding (--encoding), for instance to "
            "cp1252, latin-1 or utf-16."
        ) from None
