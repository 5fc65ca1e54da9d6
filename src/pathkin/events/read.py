"""Read and validate an event log. Also exports the readers of item and weight tables."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from pathkin import progress
from pathkin.errors import InputError
from pathkin.events import assembly
from pathkin.events.conversion import FILE_OPTIONS, LoadedTable, TableConverter, TableSummary
from pathkin.events.read_lookups import read_items, read_weights
from pathkin.events.schema import ReadSchema
from pathkin.events.table import Events
from pathkin.store.fork_safety import require_polars
from pathkin.tables.columns import ColumnSelector
from pathkin.tables.read import concatenate_frames, read_sources
from pathkin.tables.table import SourceTable
from pathkin.tables.timestamps import describe_future_time, find_future_outlier

__all__ = ["read_events", "read_events_with_schema", "read_items", "read_weights"]


def read_events(
    source: Any,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    time: ColumnSelector = None,
    rating: ColumnSelector = None,
    session: ColumnSelector = None,
    type: ColumnSelector = None,
    quantity: ColumnSelector = None,
    title: ColumnSelector = None,
    order: ColumnSelector = None,
    time_format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | int | Sequence[str | int] | None = None,
    skip_bad_rows: bool = False,
) -> Events:
    """Read and validate a log of user-item events.

    Args:
        source: A file, a directory, "-" for standard input, a Polars, pandas, Arrow or DuckDB
            table, a dict of columns, a list of dicts, or a list of sources. An `Events` instance
            is returned unchanged.
        user, item, time, rating, session, type, quantity, title, order: The column name, or its
            1-based number in a file without a header. None detects the column by name; False or
            "none" disables it.
        time_format: A pattern such as "%d/%m/%Y %H:%M"; "day-first", "month-first" or
            "year-first"; or for numbers "s", "ms", "us", "ns" or "excel".
        encoding: The encoding of text files that are not UTF-8.
        separator: The field separator. None detects it.
        sheet: A worksheet name or 1-based number, or a list of them.
        skip_bad_rows: Count and skip rows with an invalid value, instead of raising.

    Raises:
        InputError: A file, a column or a value is invalid. The message gives its location.
    """
    if isinstance(source, Events):
        return source
    options = (
        {"user": user, "item": item, "time": time, "rating": rating, "session": session}
        | {"type": type, "quantity": quantity, "title": title, "order": order}
        | {"time_format": time_format, "encoding": encoding, "separator": separator}
        | {"sheet": sheet, "skip_bad_rows": skip_bad_rows}
    )
    events = _read_source(source, options, TableConverter(options))
    if (outlier := _find_future_outlier(events, None)) is not None:
        events = _add_note(events, f"The time {describe_future_time(outlier)}.")
    return events


def read_events_with_schema(
    source: Any, schema: ReadSchema | None, *, newest_time: int | None = None, **options: Any
) -> Events:
    """Read the events for a model: its log, or a later batch by the log's `schema`.

    Unlike `read_events`, this rejects a time far beyond both the clock and the log.

    Args:
        schema: None for the log itself, or if the model has no saved schema.
        newest_time: The newest time that the model holds. None for the log itself.
        options: Options of `read_events`. Those that are not None take precedence over `schema`.
    """
    events = source if isinstance(source, Events) else _read_batch(source, schema, options)
    if (outlier := _find_future_outlier(events, newest_time)) is None:
        return events
    frame = events.frame.filter(pl.col("time") < outlier)
    if not options.get("skip_bad_rows") or frame.is_empty():
        raise make_future_time_error(outlier)
    note = f"Skipped {len(events) - frame.height:,} row(s): {describe_future_time(outlier)}."
    return _add_note(replace(events, frame=frame), note)


def make_future_time_error(outlier: int) -> InputError:
    return InputError(
        f"The time {describe_future_time(outlier)}. Fix the value, set time_format "
        "(--time-format), or skip such rows with skip_bad_rows (--skip-bad-rows)."
    )


def _find_future_outlier(events: Events, newest_time: int | None) -> int | None:
    if "time" not in events.frame or not len(events):
        return None
    times = events.frame["time"]
    if find_future_outlier(pl.Series([times.max()]).to_numpy(), newest_time or 0) is None:
        return None  # Avoids copying a column of several chunks.
    return find_future_outlier(times.to_numpy(), newest_time)


def _add_note(events: Events, note: str) -> Events:
    progress.log_note(note)
    return replace(events, notes=(*events.notes, note))


def _read_batch(source: Any, schema: ReadSchema | None, options: Mapping[str, Any]) -> Events:
    """Read `source` with the log's encoding, separator and sheet wherever they apply to it."""
    saved = {
        name: getattr(schema, name, None) for name in FILE_OPTIONS if options.get(name) is None
    }
    saved = {name: value for name, value in saved.items() if value is not None}
    saved_options = {**options, **saved}
    can_retry = bool(saved) and _is_rereadable(source)
    if can_retry and "encoding" in saved:
        # Any bytes are valid in cp1252, which would silently garble a UTF-8 batch.
        with suppress(InputError):
            utf8_options = saved_options | {"encoding": None}
            return _read_source(source, utf8_options, TableConverter(utf8_options, schema))
    converter = TableConverter(saved_options, schema)
    try:
        return _read_source(source, saved_options, converter)
    except InputError:
        if can_retry and not converter.has_matched_columns:
            with suppress(InputError):
                return _read_source(source, options, TableConverter(options, schema))
        raise


def _is_rereadable(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return all(map(_is_rereadable, source))
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on "~$book.xlsx")
    return path.is_file() or path.is_dir()


def _read_source(source: Any, options: Mapping[str, Any], converter: TableConverter) -> Events:
    require_polars("read_events")
    frames: list[pl.DataFrame] = []
    summaries: list[TableSummary] = []
    unconfirmed_tables: dict[int, LoadedTable] = {}

    def convert_table(table: SourceTable) -> pl.DataFrame:
        loaded = converter.load_table(table)
        frame, summary = converter.convert_table(loaded)
        if summary.date_evidence is not None and len(summary.date_evidence.best_orders) > 1:
            unconfirmed_tables[len(frames)] = loaded
        frames.append(frame)
        summaries.append(summary)
        return pl.DataFrame()  # The frames are concatenated once the date order is known.

    known_events = []
    if isinstance(source, list | tuple):
        known_events = [entry for entry in source if isinstance(entry, Events)]
        source = [
            _convert_events_to_frame(entry, index) if isinstance(entry, Events) else entry
            for index, entry in enumerate(source)
        ]
    _, notes = read_sources(source, converter.options, convert_table)
    schema = assembly.merge_schemas(summaries, options)
    for index, loaded in unconfirmed_tables.items():
        if assembly.has_other_date_order(summaries[index], schema):
            frames[index], summaries[index] = converter.convert_table(loaded, schema.date_order)
    events, skipped_counts, _ = assembly.assemble_events(concatenate_frames(frames), schema)
    skipped_note = assembly.format_skipped_rows(summaries, skipped_counts)
    if not len(events):
        raise assembly.make_no_events_error(summaries[0].name, skipped_note)
    events = Events(
        events.frame,
        tuple(notes),
        assembly.merge_titles([entry.titles for entry in (*known_events, events)]),
        any(entry.is_order_lines for entry in (*known_events, events)),
        schema.columns["item"],
        schema,
    )
    return _add_note(events, skipped_note) if skipped_note else events


def _convert_events_to_frame(events: Events, source_index: int) -> pl.DataFrame:
    """Return columns that read back unchanged: datetimes, and order ids unique to the source."""
    return events.frame.with_columns(
        pl.col("^time$").cast(pl.Datetime("ns")), pl.col("^order$") + (source_index << 40)
    )
