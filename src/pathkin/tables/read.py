"""Open any source as tables. A file's format is detected from its first bytes."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pathkin import progress
from pathkin.errors import InputError
from pathkin.store.fork_safety import require_polars
from pathkin.tables import columnar
from pathkin.tables.decompression import ZIP_MAGIC, DataFile, Decompressor
from pathkin.tables.delimited import DelimitedTable
from pathkin.tables.files import (
    FileContent,
    PartitionValues,
    decode_text,
    get_partition_values,
    list_sources,
    read_all_bytes,
    read_content,
    read_first_bytes,
)
from pathkin.tables.hive import add_partition_columns
from pathkin.tables.in_memory import open_memory_table
from pathkin.tables.json_rows import open_json
from pathkin.tables.table import (
    EmptySourceError,
    FrameTable,
    ParseContext,
    SourceTable,
    TableOptions,
    find_blank_rows,
)
lazy from pathkin.tables.sheets import open_sheets

_JSON_START_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*)?(\{\s*[\"'}]|\]\s*$)")
_UNSUPPORTED_FORMAT_BY_MAGIC = {
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "a tar archive. Extract it first",
    rb"7z\xbc\xaf": "a 7z archive. Extract it first",
    rb"Rar!\x1a": "a RAR archive. Extract it first",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Decompress it first",
    rb"SQLite format 3\0": "a SQLite database. Export a table as CSV or Parquet",
    rb"Obj\x01": "an Avro file. Export it as CSV or Parquet",
    rb"FEA1\0": "a Feather version 1 file. Export it as CSV or Parquet",
}


def read_table(
    source: Any,
    *,
    expected: Collection[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | int | None = None,
) -> pl.DataFrame:
    """Return every column of `source`, without blank rows.

    Columns of text files are strings: convert them explicitly with the `values` and `times`
    modules. `expected` contains the keys of likely column names (see `collect_expected_keys`). For
    errors with the file's row numbers, use `read_sources` and pass `table.context` to converters.
    """
    options = TableOptions(expected=expected, encoding=encoding, separator=separator, sheet=sheet)
    frame, _ = read_sources(
        source, options, lambda table: drop_blank_rows(table.load_columns(table.columns))
    )
    return frame


def drop_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows in which every value is null."""
    if frame.width and all(column.null_count() for column in frame):
        return frame.filter(~find_blank_rows(frame))
    return frame


def read_sources(
    source: Any, options: TableOptions, convert_table: Callable[[SourceTable], pl.DataFrame]
) -> tuple[pl.DataFrame, list[str]]:
    """Convert each table of `source`. Return the concatenated frame and the notes, also logged.

    Raises:
        EmptySourceError: Every table is empty.
    """
    require_polars("Reading a table")
    frames, notes = [], []
    empty_errors: list[tuple[str, EmptySourceError]] = []
    sources = list_sources(source)
    for source_number, entry in enumerate(sources, 1):
        name = _get_source_name(entry, source_number if len(sources) > 1 else None)
        for table in _open_source(entry, name, options, None, empty_errors.append):
            try:
                frames.append(convert_table(table))
                notes += table.context.notes
            except EmptySourceError as error:
                empty_errors.append((table.context.name, error))
    notes += [f"{name} is empty and was skipped." for name, _ in empty_errors]
    if not frames:
        raise empty_errors[0][1]
    for note in (notes := truncate_notes(notes)):
        progress.log_note(note)
    return concatenate_frames(frames), notes


def truncate_notes(notes: list[str]) -> list[str]:
    """Keep the first 10 notes, as a directory of many files can produce one for each."""
    if len(notes) <= 10:
        return notes
    return [*notes[:10], f"{len(notes) - 10:,} more notes are not shown."]


def open_tables(
    source: Any,
    options: TableOptions | None = None,
    *,
    partition_values: PartitionValues | None = None,
) -> Iterator[SourceTable]:
    """Yield the tables of `source` in order, opening each lazily.

    `partition_values` replaces the values of a file's Hive partition directories.

    Raises:
        EmptySourceError: A file is empty, or all members of an archive are.
    """
    for entry in list_sources(source):
        empty_errors: list[tuple[str, EmptySourceError]] = []
        name, table = _get_source_name(entry, None), None
        for table in _open_source(
            entry, name, options or TableOptions(), partition_values, empty_errors.append
        ):
            yield table
        if table is None:
            raise empty_errors[0][1]


def concatenate_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames` without copying. A column that is text in any frame becomes text."""
    if len(frames) == 1:
        return frames[0]
    frames = [frame for frame in frames if frame.height] or frames[:1]
    try:
        return pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The tables have incompatible column types: {reason}.") from None


def _get_source_name(source: Any, source_number: int | None) -> str:
    if isinstance(source, Path):
        return str(source)
    if _is_stream(source):
        return str(getattr(source, "name", "the stream")).replace("<stdin>", "standard input")
    return "the table" if source_number is None else f"table {source_number}"


def _is_stream(source: Any) -> bool:
    return hasattr(type(source), "read")  # Check the type: a pandas column may be named "read".


def _open_source(
    source: Any,
    name: str,
    options: TableOptions,
    partition_values: PartitionValues | None,
    on_empty_file: Callable[[tuple[str, EmptySourceError]], None],
) -> Iterator[SourceTable]:
    """Yield the tables of `source`. An empty archive member does not end the iteration."""
    if not isinstance(source, Path) and not _is_stream(source):
        yield open_memory_table(source, ParseContext(name, skip_bad_rows=options.skip_bad_rows))
        return
    if partition_values is None:
        partition_values = get_partition_values(source) if isinstance(source, Path) else {}
    content = read_content(source, name)
    decompressor = Decompressor(content)
    for file in decompressor.iter_data_files(DataFile(name, content, partition_values)):
        try:
            tables = _open_content(file.content, file.name, options, decompressor)
        except EmptySourceError as error:
            on_empty_file((file.name, error))
            continue
        for table in tables:
            yield add_partition_columns(table, file.partition_values)


def _open_content(
    content: FileContent, name: str, options: TableOptions, decompressor: Decompressor
) -> list[SourceTable]:
    context = ParseContext(name, skip_bad_rows=options.skip_bad_rows)
    prefix = read_first_bytes(content, 512)
    if prefix.startswith(b"PAR1\x15") or name.lower().endswith((".parquet", ".pq")):
        return [columnar.ColumnarTable(columnar.scan_parquet(content, name), context)]
    if prefix.startswith(b"ARROW1\0"):
        return [columnar.ColumnarTable(columnar.scan_arrow_file(content, name), context)]
    if prefix.startswith(b"\xff\xff\xff\xff"):
        return [FrameTable(columnar.read_arrow_stream(content, name), context)]
    if prefix.startswith((*ZIP_MAGIC, b"\xd0\xcf\x11\xe0")):
        return open_sheets(content, name, options, decompressor)
    for magic, description in _UNSUPPORTED_FORMAT_BY_MAGIC.items():
        if re.match(magic, prefix):
            raise InputError(f"{name} is {description}.")
    if options.encoding is not None:
        content = decode_text(read_all_bytes(content), name, options.encoding).encode()
        prefix = content[:512]
    if _JSON_START_PATTERN.match(prefix) or name.lower().endswith((".jsonl", ".ndjson")):
        context.trims_text = True
        return [open_json(content, context)]
    return [DelimitedTable(content, context, options)]
