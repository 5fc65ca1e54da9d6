"""Open in-memory tables from any supported library."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa  # type: ignore[import-untyped]

from pathkin.errors import InputError
from pathkin.store.ids import format_id
from pathkin.tables.columnar import convert_arrow_table
from pathkin.tables.header import deduplicate_column_names
from pathkin.tables.limits import check_column_count
from pathkin.tables.table import FrameTable, ParseContext, SourceTable, escape_column_names


def open_memory_table(source: Any, context: ParseContext) -> SourceTable:
    """Open a Polars, pandas, Arrow or DuckDB table, a dict of columns or a list of rows."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return FrameTable(source, context)
    if hasattr(source, "iloc") and hasattr(source, "reset_index"):
        return _PandasTable(source, context)
    if hasattr(source, "__arrow_c_stream__"):
        return FrameTable(convert_arrow_table(source, context.name), context)
    if hasattr(source, "to_arrow_reader"):  # The result of DuckDB's `execute`.
        return FrameTable(convert_arrow_table(source.to_arrow_reader(), context.name), context)
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return FrameTable(convert_records_to_frame(source), context)
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        if len({len(values) for values in source.values()}) > 1:
            raise InputError(f"The columns of {context.name} differ in length. Make them equal.")
        columns = [from_values(str(name), values) for name, values in source.items()]
        return FrameTable(pl.DataFrame(columns), context)
    raise InputError(
        f"Cannot read a {type(source).__name__} as a table. Pass a file, a directory, a Polars, "
        "pandas, Arrow or DuckDB table, a dict of columns or a list of dicts."
    )


def _is_column(values: object) -> bool:
    return isinstance(values, Collection) and not isinstance(values, str | bytes | Mapping)


def convert_records_to_frame(records: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    """Return a frame with a column for every key of any record."""
    names = dict.fromkeys(field for record in records for field in record)
    return pl.DataFrame(
        [from_values(str(key), [record.get(key) for record in records]) for key in names]
    )


def from_values(name: str, values: Any) -> pl.Series:
    """Convert Python values to a Series. Mixed types become text, to avoid rounding."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if getattr(getattr(values, "dtype", None), "kind", "O") in "iufb":
        return pl.Series(name, values)
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    value_types = set(map(type, values)) - {type(None)}
    is_nested = value_types <= {list, tuple, dict}
    # Polars would apply the first value's time zone to all, so dates are converted to text.
    if is_nested or (
        len(value_types) == 1
        and not any(issubclass(value_type, date) for value_type in value_types)
    ):
        try:
            column = pl.Series(name, values, strict=not is_nested)
            if column.dtype != pl.Object:
                return column
        except TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError:
            pass
    return pl.Series(name, [_to_cell_text(value) for value in values], pl.String)


def _to_cell_text(value: object) -> str | None:
    if value is None:
        return None
    text = str(value) if isinstance(value, bool) else format_id(value)
    return text.encode(errors="backslashreplace").decode()  # Polars rejects lone surrogates.


class _PandasTable(SourceTable):
    """A pandas DataFrame or Series, of which only the requested columns are converted."""

    def __init__(self, frame: Any, context: ParseContext) -> None:
        self.context = context
        if frame.ndim == 1:
            frame = frame.reset_index(allow_duplicates=True)
        elif index_names := [
            level for level in frame.index.names if level is not None and level not in frame.columns
        ]:
            frame = frame.reset_index(index_names)
        self._frame = frame
        check_column_count(len(frame.columns), context.name)
        names = deduplicate_column_names([str(name) for name in frame.columns])
        self.columns = escape_column_names(names)

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        iloc = self._frame.iloc
        return pl.DataFrame(
            [_convert_pandas_column(name, iloc[:, self.columns.index(name)]) for name in columns]
        )


def _convert_pandas_column(name: str, column: Any) -> pl.Series:
    if hasattr(column.dtype, "pyarrow_dtype"):
        return convert_arrow_table(pa.table({name: pa.array(column)}), name).to_series()
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if column.dtype.kind in "Mm" and getattr(column.dtype, "unit", None) is None:
        if str(column.dtype).endswith("[s]"):  # Polars has no unit of seconds.
            column = column.dt.as_unit("ms")
        return pl.Series(name, column.to_numpy())
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return pl.Series(name, column.to_numpy())
    if str(column.dtype) not in ("object", "category"):
        return pl.Series(name, column)
    return from_values(name, column.astype(object).where(column.notna(), None).tolist())
