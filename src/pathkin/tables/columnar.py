"""Open Parquet and Arrow data, including the types that Polars rejects or loses.

Polars rejects time zones such as `+05:30`, and reads UUIDs as plain bytes.
"""

import base64
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy import pyarrow.dataset as arrow_dataset  # type: ignore[import-untyped]
lazy import pyarrow.parquet as arrow_parquet  # type: ignore[import-untyped]

from pathkin.errors import InputError
from pathkin.tables import limits
from pathkin.tables.files import FileContent, open_content
from pathkin.tables.table import FrameTable, make_unreadable_file_error

_FRACTIONAL_OFFSET_PATTERN = re.compile(rb"[-+](\d\d:?(?!00)\d\d|(1[3-9]|2\d):?00)\0")


class ColumnarTable(FrameTable):
    """A scan of a Parquet or Arrow file, whose encodings can store billions of rows in a few MB."""

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        with _convert_errors(self.context.name):
            scan = self._frame.lazy().select(columns)
            row_count = scan.select(pl.len()).collect().item()
            row_bytes = sum(
                16 if dtype in (pl.String, pl.Binary) else 8
                for dtype in scan.collect_schema().dtypes()
            )
        if row_count * row_bytes > (max_bytes := limits.get_max_decompressed_bytes()):
            raise InputError(
                f"{self.context.name} has {row_count:,} rows, which expand to more than "
                f"{max_bytes >> 20:,} MiB, the limit for the available memory. "
                "Read fewer rows, or fit on a cluster."
            )
        return super().load_columns(columns, numeric_columns)


def scan_parquet(content: FileContent, name: str | None = None) -> pl.LazyFrame:
    """Scan a Parquet file. PyArrow, which is slow to import, is used only if necessary."""
    with _convert_errors(name or str(content)):
        with open_content(content) as file:
            arrow_schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
        if _FRACTIONAL_OFFSET_PATTERN.search(arrow_schema):
            return _scan_with_arrow(content, arrow_dataset.ParquetFileFormat())
        frame = pl.scan_parquet(content, glob=False, hive_partitioning=False)
        if "Binary" not in str(frame.collect_schema().dtypes()):
            return frame
        return _format_uuids(frame, arrow_parquet.read_schema(_open_arrow_file(content)))


def scan_arrow_file(content: FileContent, name: str) -> pl.LazyFrame:
    """Scan a file in the Arrow IPC file format (Feather)."""
    with _convert_errors(name):
        schema = pa.ipc.open_file(_open_arrow_file(content)).schema
        if _FRACTIONAL_OFFSET_PATTERN.search(schema.serialize().to_pybytes()):
            return _scan_with_arrow(content, arrow_dataset.IpcFileFormat())
        return _format_uuids(pl.scan_ipc(content, glob=False, hive_partitioning=False), schema)


def read_arrow_stream(content: FileContent, name: str) -> pl.DataFrame:
    """Read a file in the Arrow IPC streaming format."""
    with _convert_errors(name), open_content(content) as file:
        return convert_arrow_table(pa.ipc.open_stream(file), name)


def convert_arrow_table(source: Any, name: str) -> pl.DataFrame:
    """Convert any object that has `__arrow_c_stream__`."""
    with _convert_errors(name):
        table = pa.RecordBatchReader.from_stream(source).read_all()
        if (utc_schema := _replace_time_zones(table.schema)) != table.schema:
            table = table.cast(utc_schema)
        return _format_uuids(pl.DataFrame(table).lazy(), table.schema).collect()


def _open_arrow_file(content: FileContent) -> Any:
    return pa.BufferReader(content) if isinstance(content, bytes) else pa.memory_map(str(content))


def _scan_with_arrow(content: FileContent, file_format: Any) -> pl.LazyFrame:
    fragment = file_format.make_fragment(_open_arrow_file(content))
    schema = _replace_time_zones(fragment.physical_schema)
    dataset = arrow_dataset.FileSystemDataset([fragment], schema, file_format)
    return _format_uuids(pl.scan_pyarrow_dataset(dataset), schema)


def _replace_time_zones(schema: Any) -> Any:
    """Replace each time zone with UTC. The values are UTC instants, so they do not change."""

    def convert_field(field: Any) -> Any:
        dtype = field.type
        if pa.types.is_timestamp(dtype) and dtype.tz is not None:
            dtype = pa.timestamp(dtype.unit, "UTC")
        elif pa.types.is_struct(dtype):
            dtype = pa.struct(map(convert_field, dtype))
        elif pa.types.is_list(dtype):
            dtype = pa.list_(convert_field(dtype.value_field))
        elif pa.types.is_large_list(dtype):
            dtype = pa.large_list(convert_field(dtype.value_field))
        return field.with_type(dtype)

    return pa.schema(map(convert_field, schema))


def _format_uuids(frame: pl.LazyFrame, schema: Any) -> pl.LazyFrame:
    """Convert the values that `schema` declares as UUIDs to their canonical text."""
    return frame.with_columns(
        _build_uuid_expression(pl.nth(index), field.type)
        for index, field in enumerate(schema)
        if _contains_uuid(field.type)
    )


def _contains_uuid(dtype: Any) -> bool:
    return "extension<arrow.uuid>" in str(dtype)


def _build_uuid_expression(values: pl.Expr, dtype: Any) -> pl.Expr:
    if pa.types.is_struct(dtype):
        return values.struct.with_fields(
            _build_uuid_expression(pl.field(field.name), field.type)
            for field in dtype
            if _contains_uuid(field.type)
        )
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        return values.list.eval(_build_uuid_expression(pl.element(), dtype.value_type))
    if dtype != pa.uuid():
        return values
    return values.bin.encode("hex").str.replace("^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


@contextmanager
def _convert_errors(name: str) -> Iterator[None]:
    try:
        yield
    # PyArrow's exceptions derive from the built-in ones.
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        TypeError,
        NotImplementedError,
        MemoryError,
    ) as error:
        raise make_unreadable_file_error(name, error) from None
