"""The input of one reading task: a file, or a row range of a Parquet file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from pathkin.errors import InputError
from pathkin.events import assembly
from pathkin.events.conversion import TableConverter, TableSummary
from pathkin.events.orders import hash_order_lines
from pathkin.events.table import Events
from pathkin.tables.columnar import scan_parquet
from pathkin.tables.files import PartitionValues, get_partition_values
from pathkin.tables.hive import add_partition_columns
from pathkin.tables.read import concatenate_frames, open_tables
from pathkin.tables.table import FrameTable, ParseContext, SourceTable

PARTITION_ROWS = 1 << 20


class InputPartition(NamedTuple):
    name: str  # The path as the caller passed it, for messages.
    path: Path  # Absolute, because each worker has its own working directory.
    hive_values: PartitionValues
    first_row: int = 0
    row_count: int = 0  # 0 for the whole file.


class PartitionSummary(NamedTuple):
    """What the client needs to combine a partition with the others, apart from its events."""

    tables: list[TableSummary]
    notes: list[str]
    skipped_counts: Counter[str]
    order_line_count: int
    order_hashes: pl.DataFrame | None  # See `hash_order_lines`.


def iter_partitions(files: Iterable[Path]) -> Iterator[InputPartition]:
    """Yield the partitions of `files` in row order."""
    for file in files:
        row_count = 0
        if file.suffix.lower() in (".parquet", ".pq"):
            # A corrupt file is reported by the worker that reads it, in partition order.
            with suppress(InputError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
                row_count = scan_parquet(file).select(pl.len()).collect().item()
        slice_rows = PARTITION_ROWS * (row_count > PARTITION_ROWS)
        for first_row in range(0, max(row_count, 1), PARTITION_ROWS):
            yield InputPartition(
                str(file), file.absolute(), get_partition_values(file), first_row, slice_rows
            )


class _ParquetSlice(FrameTable):
    """A row range of a Parquet file. Column roles are inferred from the file's first rows."""

    def __init__(self, partition: InputPartition, skip_bad_rows: bool | None) -> None:
        context = ParseContext(str(partition.path), partition.first_row + 1, skip_bad_rows)
        scan = scan_parquet(partition.path)
        super().__init__(scan.slice(partition.first_row, partition.row_count), context)
        self._full_table = FrameTable(scan, context)

    def sample_column(self, column: str) -> pl.Series:
        return self._full_table.sample_column(column)


def read_partition(
    partition: InputPartition, read_options: Mapping[str, Any], date_order: str | None
) -> tuple[Events, PartitionSummary]:
    """Return the events of `partition`. `date_order` is that of all partitions, once known."""
    converter = TableConverter(read_options)
    tables: Iterable[SourceTable] = open_tables(
        partition.path, converter.options, partition_values=partition.hive_values
    )
    if partition.row_count:
        table_slice = _ParquetSlice(partition, converter.options.skip_bad_rows)
        tables = [add_partition_columns(table_slice, partition.hive_values)]
    frames, summaries, notes = [], [], []
    for table in tables:
        table.context.name = table.context.name.replace(str(partition.path), partition.name, 1)
        frame, summary = converter.convert_table(converter.load_table(table), date_order)
        frames.append(frame)
        summaries.append(summary)
        notes += [
            note.replace(str(partition.path), partition.name, 1) for note in table.context.notes
        ]
    frame = concatenate_frames(frames)
    events, skipped_counts, order_line_count = assembly.assemble_events(frame, summaries[0].schema)
    order_hashes = hash_order_lines(frame) if assembly.has_order_ids(frame) else None
    return events, PartitionSummary(
        summaries, notes, skipped_counts, order_line_count, order_hashes
    )
