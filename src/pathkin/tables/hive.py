"""Add the columns that a Hive-partitioned data set stores in its directory names."""

from collections.abc import Collection, Sequence

import polars as pl

from pathkin.tables.columns import normalize_column_name
from pathkin.tables.files import PartitionValues
from pathkin.tables.table import SourceTable, escape_column_names, find_blank_rows


def add_partition_columns(table: SourceTable, partition_values: PartitionValues) -> SourceTable:
    """Return `table` with a constant text column for each key that is not one of its columns."""
    if not partition_values or not table.columns:
        return table
    stored_keys = set(map(normalize_column_name, table.columns))
    names = escape_column_names(list(partition_values))
    value_by_column = {
        name: value
        for name, value in zip(names, partition_values.values(), strict=True)
        if normalize_column_name(name) not in stored_keys
    }
    return _PartitionTable(table, value_by_column) if value_by_column else table


class _PartitionTable(SourceTable):
    def __init__(self, table: SourceTable, value_by_column: PartitionValues) -> None:
        self._table, self._value_by_column = table, value_by_column
        self.context, self.has_header = table.context, table.has_header
        self.columns = [*table.columns, *value_by_column]
        self.partition_columns = tuple(value_by_column)

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        stored_columns = [name for name in columns if name not in self._value_by_column]
        frame = self._table.load_columns(stored_columns or self.columns[:1], numeric_columns)
        if len(stored_columns) == len(columns):
            return frame
        is_blank = find_blank_rows(frame)
        if is_blank.any() and frame.width < len(self._table.columns):
            is_blank = find_blank_rows(self._table.load_columns(self._table.columns))
        constants = [
            pl.when(~is_blank).then(pl.lit(value, pl.String)).alias(name)
            for name, value in self._value_by_column.items()
            if name in columns
        ]
        return frame.with_columns(constants).select(columns)

    def sample_column(self, column: str) -> pl.Series:
        if column in self._value_by_column:
            row_count = len(self._table.sample_column(self.columns[0]))
            return pl.Series(column, [self._value_by_column[column]] * row_count, pl.String)
        return self._table.sample_column(column)
