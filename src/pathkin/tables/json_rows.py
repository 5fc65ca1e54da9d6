"""Read JSON Lines and JSON arrays of objects."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from pathkin.errors import InputError
from pathkin.tables.files import (
    FileContent,
    decode_text,
    open_content,
    read_all_bytes,
    read_first_bytes,
)
from pathkin.tables.in_memory import from_values
from pathkin.tables.json_limits import JsonShape, check_field_count, measure_json
from pathkin.tables.table import FrameTable, ParseContext, SourceTable, escape_column_names

# Polars fills every field of every record, so wider or sparser input is stored by `_SparseTable`.
_MAX_DENSE_KEYS = 256
_MAX_DENSE_PATHS = 1_000
_MAX_EMPTY_CELLS = 20_000_000


def open_json(content: FileContent, context: ParseContext) -> SourceTable:
    """Open JSON `content`. Row numbers count records, so they exclude blank lines."""
    is_array = bool(re.match(rb"(\xef\xbb\xbf)?\s*\[", read_first_bytes(content, 1 << 16)))
    shape = measure_json(content, context.name, is_array=is_array)
    if not is_array and shape.key_count <= _MAX_DENSE_KEYS:
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            if (frame := _read_dense_lines(content, shape)) is not None:
                return FrameTable(frame, context)
    text = decode_text(read_all_bytes(content), context.name)
    table = _SparseTable(_parse_records(text, context, is_array=is_array), context)
    if context.rejected_mask is not None and not table.columns:
        raise InputError(f"{context.name}, {context.first_error}.")
    return table


def _read_dense_lines(content: FileContent, shape: JsonShape) -> pl.DataFrame | None:
    """Read JSON Lines with Polars, unless the table could have more cells than the file bytes."""
    if shape.object_count > shape.line_count and _has_many_paths(content):
        return None
    # Polars would interpret a path as a glob pattern.
    with open_content(content) as file:
        # Infer types from every record, or a late field or fraction would be lost.
        schema = pl.scan_ndjson(file, infer_schema_length=None).collect_schema()
    record_width, element_width = _count_fields(pl.Struct(schema))
    element_count = shape.object_count - shape.line_count + 1
    cell_count = record_width * shape.line_count + element_width * element_count
    if cell_count > shape.byte_count:
        return None
    with open_content(content) as file:
        return pl.read_ndjson(file, schema=schema)


def _has_many_paths(content: FileContent) -> bool:
    """Count nested fields in blocks, because Polars takes quadratic time to infer many of them."""
    paths: set[str] = set()
    with open_content(content) as file:
        while len(paths) <= _MAX_DENSE_PATHS and (lines := b"".join(islice(file, 1000))):
            schema = pl.scan_ndjson(lines, infer_schema_length=None).collect_schema()
            paths.update(_iter_paths(pl.Struct(schema), ""))
    return len(paths) > _MAX_DENSE_PATHS


def _iter_paths(dtype: object, path: str) -> Iterator[str]:
    yield path
    if isinstance(dtype, pl.List):
        yield from _iter_paths(dtype.inner, path)
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _iter_paths(field.dtype, f"{path}.{field.name}")


def _count_fields(dtype: object) -> tuple[int, int]:
    """Return the cells of one value of `dtype`, and the most cells of an element of its lists."""
    if isinstance(dtype, pl.List):
        return 1, max(_count_fields(dtype.inner))
    if not isinstance(dtype, pl.Struct):
        return 1, 0
    counts = [_count_fields(field.dtype) for field in dtype.fields]
    return sum(count[0] for count in counts), max((count[1] for count in counts), default=0)


class _SparseTable(SourceTable):
    """Records stored by field, in memory proportional to the values that are present."""

    def __init__(self, records: list[dict[str, Any]], context: ParseContext) -> None:
        self.context = context
        self._row_count = len(records)
        self._values_by_column: dict[str, dict[int, Any]] = defaultdict(dict)
        for row_index, record in enumerate(records):
            self._add_fields(record, "", row_index)
        # A null in place of an object is not a column of its own.
        parents = {name.rpartition(".")[0] for name in self._values_by_column}
        for name in parents & self._values_by_column.keys():
            if all(value is None for value in self._values_by_column[name].values()):
                del self._values_by_column[name]
        self.columns = escape_column_names(list(self._values_by_column))
        self._values_by_column = dict(
            zip(self.columns, self._values_by_column.values(), strict=True)
        )

    def _add_fields(self, record: dict[str, Any], prefix: str, row_index: int) -> None:
        for key, value in record.items():
            if isinstance(value, dict):
                self._add_fields(value, f"{prefix}{key}.", row_index)
            else:
                self._values_by_column[prefix + key][row_index] = value
        check_field_count(len(self._values_by_column), self.context.name)

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        cells = [self._values_by_column[column] for column in columns]
        self._check_empty_cells(sum(self._row_count - len(values) for values in cells))
        return pl.DataFrame(
            [
                self._build_column(column, list(map(values.get, range(self._row_count))))
                for column, values in zip(columns, cells, strict=True)
            ]
        )

    def sample_column(self, column: str) -> pl.Series:
        values = (value for value in self._values_by_column[column].values() if value != [])
        sample = (value[:100] if isinstance(value, list) else value for value in values)
        return self._build_column(column, list(islice(sample, 100)))

    def _build_column(self, name: str, values: list[Any]) -> pl.Series:
        if objects := list(_iter_nested_objects(values)):
            keys = {key for nested_object in objects for key in nested_object}
            check_field_count(len(keys), self.context.name)
            self._check_empty_cells(len(objects) * len(keys) - sum(map(len, objects)))
            # `pl.Series` would take the fields from the first object only.
            with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
                lines = "\n".join(json.dumps({"value": value}) for value in values).encode()
                return pl.read_ndjson(lines, infer_schema_length=None).to_series().alias(name)
        return from_values(name, values)

    def _check_empty_cells(self, empty_cell_count: int) -> None:
        if empty_cell_count > _MAX_EMPTY_CELLS:
            raise InputError(
                f"{self.context.name} has JSON objects with so many different fields that its "
                f"table would have more than {_MAX_EMPTY_CELLS:,} empty cells. "
                "Export only the fields that are needed."
            )


def _iter_nested_objects(values: Collection[Any]) -> Iterator[dict[str, Any]]:
    for value in values:
        if isinstance(value, dict):
            yield value
            yield from _iter_nested_objects(value.values())
        elif isinstance(value, list):
            yield from _iter_nested_objects(value)


def _parse_records(text: str, context: ParseContext, *, is_array: bool) -> list[dict[str, Any]]:
    if is_array:
        try:
            records = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{context.name} is not valid JSON: {error}. Fix the syntax."
            ) from None
        lines = records
    else:
        lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
        records = [_parse_json_line(line) for line in lines]
    is_invalid = pl.Series([not isinstance(record, dict) for record in records], dtype=pl.Boolean)
    if is_invalid.any():
        index = is_invalid.arg_true()[0]
        context.report_row_error(
            f"row {index + 1}: {str(lines[index])[:80]!r} is not a JSON object",
            "Write one complete object per line, or one array of objects",
        )
        context.mark_rejected_rows(is_invalid)
    return [record if isinstance(record, dict) else {} for record in records]


def _parse_json_line(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError, RecursionError:
        return None
