"""Read and encode a log's files on Dask workers, and merge their codes into one encoding."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from pathkin import progress
from pathkin.cluster.connection import check_workers
from pathkin.cluster.scratch import ArrayFile, ScratchDirectory
from pathkin.cluster.shuffle import BLOCK_ROWS, SpillingPool
from pathkin.compute.arrays import NO_CODE, Array
from pathkin.compute.pool import Pool
from pathkin.errors import InputError
from pathkin.events import assembly, encoding
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import EncodedColumn
from pathkin.events.event_columns import ENCODED_COLUMNS, VALUE_COLUMNS
from pathkin.events.orders import can_complete_separately
from pathkin.events.partitions import (
    InputPartition,
    PartitionSummary,
    iter_partitions,
    read_partition,
)
from pathkin.events.read import make_future_time_error
from pathkin.events.table import Events
from pathkin.tables.files import list_sources
from pathkin.tables.read import concatenate_frames, truncate_notes
from pathkin.tables.table import EmptySourceError
from pathkin.tables.times import check_time_format
from pathkin.tables.timestamps import find_future_outlier

TypeRatings = Mapping[str, float] | None


class DistributedEvents(NamedTuple):
    """Events backed by scratch files, and their other attributes in `Events` without rows."""

    encoded_events: EncodedEvents
    metadata: Events


class _PartitionResult(NamedTuple):
    summary: PartitionSummary
    metadata: Events
    encoded_events: EncodedEvents | None  # Partition-local codes. None if there are no events.


def read_log_on_workers(
    source: Any,
    read_options: Mapping[str, Any],
    type_ratings: TypeRatings,
    pool: Pool,
    date_order: str | None = None,
) -> DistributedEvents | None:
    """Read a log as `read_events_with_schema` does, or return None if only that function can.

    Args:
        date_order: The order that all files determine. Set by the second pass, if one is needed.
    """
    spilling_pool = cast(SpillingPool, pool)
    check_time_format(read_options.get("time_format"))
    files = list_sources(source)
    if not all(isinstance(file, Path) and file.is_file() for file in files):
        return None
    hint = "Put the log on a file system that every worker mounts at the same path."
    check_workers(spilling_pool.client, [file.absolute() for file in files], hint)
    partitions = list(iter_partitions(files))
    # An array, so that a long file list is not serialized with every task.
    encoded_partitions = np.array([json.dumps(partition, default=str) for partition in partitions])
    task = partial(_read_partition, encoded_partitions, read_options, type_ratings, date_order)
    builder = _EncodedEventsBuilder(spilling_pool.scratch)
    summaries: list[PartitionSummary] = []
    empty_errors: list[EmptySourceError] = []
    empty_notes = []
    titles = None
    dtypes: dict[str, pl.DataType] = {}
    blocks = [(index, index + 1) for index in range(len(partitions))]
    for index, result in enumerate(pool.map_blocks(task, blocks, "Reading events")):
        if isinstance(result, EmptySourceError):
            empty_errors.append(result)
            empty_notes.append(f"{partitions[index].name} is empty and was skipped.")
            continue
        summaries.append(result.summary)
        titles = assembly.merge_titles([titles, result.metadata.titles])
        dtypes |= result.metadata.frame.schema
        if result.encoded_events is not None:
            builder.append_partition(result.encoded_events)
    if not summaries:
        raise empty_errors[0]
    tables = [table for summary in summaries for table in summary.tables]
    schema = assembly.merge_schemas(tables, read_options)
    if date_order is None and any(assembly.has_other_date_order(table, schema) for table in tables):
        return read_log_on_workers(source, read_options, type_ratings, pool, schema.date_order)
    order_line_count = sum(summary.order_line_count for summary in summaries)
    is_order_lines = assembly.is_mostly_order_lines(order_line_count, builder.row_count)
    hashes = [summary.order_hashes for summary in summaries if summary.order_hashes is not None]
    if "order" in dtypes or (hashes and not can_complete_separately(hashes)):
        progress.log_note("The orders span partitions or have no times, so they are read locally.")
        return None
    skipped_counts = sum((summary.skipped_counts for summary in summaries), Counter[str]())
    skipped_note = assembly.format_skipped_rows(tables, skipped_counts)
    if not builder.row_count:
        raise assembly.make_no_events_error(tables[0].name, skipped_note)
    encoded_events = builder.build_events()
    if (outlier := find_future_outlier(encoded_events.time)) is not None:
        if read_options.get("skip_bad_rows"):
            return None
        raise make_future_time_error(outlier)
    partition_notes = dict.fromkeys(note for summary in summaries for note in summary.notes)
    notes = tuple(filter(None, [*truncate_notes([*partition_notes, *empty_notes]), skipped_note]))
    for note in notes:
        progress.log_note(note)
    schema = replace(schema, date_order=schema.date_order or date_order)
    metadata = Events(
        pl.DataFrame(schema=dtypes), notes, titles, is_order_lines, schema.columns["item"], schema
    )
    # Raises if `type_ratings` is set and no partition has a type or rating column.
    EncodedEvents.from_events(metadata, type_ratings)
    return DistributedEvents(encoded_events, metadata)


def _read_partition(
    encoded_partitions: Array,
    read_options: Mapping[str, Any],
    type_ratings: TypeRatings,
    date_order: str | None,
    start: int,
    stop: int,
) -> _PartitionResult | EmptySourceError:
    name, path, *other_fields = json.loads(encoded_partitions[start])
    partition = InputPartition(name, Path(path), *other_fields)
    try:
        events, summary = read_partition(partition, read_options, date_order)
    except EmptySourceError as error:
        return EmptySourceError(str(error).replace(path, name, 1))
    except InputError as error:
        raise InputError(str(error).replace(path, name, 1)) from None
    metadata = replace(events, frame=events.frame.clear())
    if not len(events):
        return _PartitionResult(summary, metadata, None)
    if "type" not in events.frame:
        events = replace(events, frame=events.frame.with_columns(type=pl.lit(None, pl.String)))
    with _capture_log_messages(summary.notes):
        return _PartitionResult(summary, metadata, EncodedEvents.from_events(events, type_ratings))


@contextmanager
def _capture_log_messages(notes: list[str]) -> Iterator[None]:
    """Redirect this thread's log messages to `notes`, to be logged on the client instead."""
    logger, thread_id = logging.getLogger("pathkin"), threading.get_ident()

    def capture_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            notes.append(record.getMessage())
        return record.thread != thread_id

    logger.addFilter(capture_record)
    try:
        yield
    finally:
        logger.removeFilter(capture_record)


class _OptionalColumnFile(ArrayFile):
    """A column that may be absent from partitions. It stays empty if it is absent from all."""

    def write_values(self, start_row: int, values: Array, fill_value: float) -> None:
        """Write `values` at `start_row`, padding any skipped rows with `fill_value`."""
        while self.row_count < start_row:
            self.append_rows(
                np.full(min(start_row - self.row_count, BLOCK_ROWS), fill_value, values.dtype)
            )
        self.append_rows(values)


class _IdColumnBuilder:
    """Builds one `EncodedColumn` from partitions that each have local codes."""

    def __init__(self, scratch: ScratchDirectory) -> None:
        self._codes = _OptionalColumnFile(scratch)
        self._code_mappings = ArrayFile(scratch)
        self._partitions: list[tuple[int, int, int]] = []  # Start row, row count, id count.
        self._merged_ids = pl.Series(dtype=pl.Int64)
        self._pending_ids: list[pl.Series] = []
        self._pending_count = 0

    def append_column(self, start_row: int, column: EncodedColumn) -> None:
        if not len(column.ids):
            return
        self._codes.write_values(start_row, column.codes, NO_CODE)
        self._partitions.append((start_row, len(column.codes), len(column.ids)))
        self._pending_ids.append(column.ids)
        self._pending_count += len(column.ids)
        # A merge is linear in the merged ids, so it is deferred until more than that are pending.
        if self._pending_count > len(self._merged_ids):
            self._merge_pending_ids()

    def _merge_pending_ids(self) -> None:
        ids = concatenate_frames(
            [ids.to_frame("id") for ids in (self._merged_ids, *self._pending_ids)]
        )
        merged = encoding.encode_column(ids.to_series())
        self._code_mappings.append_rows(merged.codes[len(self._merged_ids) :])
        self._merged_ids = merged.ids
        self._pending_ids = []
        self._pending_count = 0

    def build_column(self, total_row_count: int) -> EncodedColumn:
        no_codes = np.empty(0, np.uint32)
        if not self._partitions:
            return EncodedColumn(no_codes, self._merged_ids)
        self._merge_pending_ids()
        self._codes.write_values(total_row_count, no_codes, NO_CODE)
        codes = self._codes.finalize_array()
        mappings = self._code_mappings.finalize_array()
        for start_row, row_count, id_count in self._partitions:
            mapping = np.append(mappings[:id_count], np.uint32(NO_CODE))
            mappings = mappings[id_count:]
            row_slice = slice(start_row, start_row + row_count)
            codes[row_slice] = mapping.take(codes[row_slice], mode="clip")
        return EncodedColumn(codes, self._merged_ids)


class _EncodedEventsBuilder:
    """Builds `EncodedEvents` on disk, one partition at a time."""

    def __init__(self, scratch: ScratchDirectory) -> None:
        self._id_builders = {name: _IdColumnBuilder(scratch) for name in ENCODED_COLUMNS}
        self._value_files = {name: _OptionalColumnFile(scratch) for name in VALUE_COLUMNS}
        self._time = ArrayFile(scratch)
        self.row_count = 0

    def append_partition(self, partition: EncodedEvents) -> None:
        for name, builder in self._id_builders.items():
            builder.append_column(self.row_count, getattr(partition, name))
        for name, file in self._value_files.items():
            if len(values := getattr(partition, name)):
                file.write_values(self.row_count, values, VALUE_COLUMNS[name].missing_value)
        self._time.append_rows(partition.time)
        self.row_count += len(partition)

    def build_events(self) -> EncodedEvents:
        columns: dict[str, Any] = {
            name: builder.build_column(self.row_count)
            for name, builder in self._id_builders.items()
        }
        for name, (dtype, missing_value) in VALUE_COLUMNS.items():
            file = self._value_files[name]
            file.write_values(
                self.row_count if file.row_count else 0, np.empty(0, dtype), missing_value
            )
            columns[name] = file.finalize_array()
        if not len(columns["event_type"].ids):
            del columns["event_type"]  # The default has text ids.
        return EncodedEvents(**columns, time=self._time.finalize_array(), row=np.empty(0, np.int64))
