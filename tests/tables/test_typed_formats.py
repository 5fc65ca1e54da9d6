"""Types and column names of Parquet, Arrow, workbooks and in-memory tables."""

import io
import zipfile
from datetime import UTC, datetime
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as arrow_parquet
import pytest
import xlsxwriter

from pathkin import InputError, read_events
from pathkin.events.read_lookups import read_items
from pathkin.tables import read_table

USER = UUID("0189f7ea-ae2c-7809-8aeb-b819cf5e9e7f")


def write_parquet(table, path):
    arrow_parquet.write_table(table, path)
    return path


def write_ipc(table, path, create_writer):
    with create_writer(path, table.schema) as writer:
        writer.write(table)
    return path


CONVERTERS = {
    "parquet": write_parquet,
    "parquet stream": lambda table, path: io.BytesIO(write_parquet(table, path).read_bytes()),
    "ipc file": lambda table, path: write_ipc(table, path, pa.ipc.new_file),
    "ipc stream": lambda table, path: write_ipc(table, path, pa.ipc.new_stream),
    "arrow": lambda table, _: table,
    "pandas": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("zone", ["UTC", "+05:30", "-03:30", "+14:00"])
def test_uuids_and_offsets(tmp_path, capfd, convert, zone):
    time = datetime.fromtimestamp(1_700_000_000, UTC)
    table = pa.table(
        {
            "user": pa.array([USER.bytes], pa.uuid()),
            "item": pa.array([b"\xff\x00"]),
            "time": pa.array([time], pa.timestamp("us", zone)),
        }
    )
    frame = read_events(convert(table, tmp_path / "log")).frame
    assert frame.rows() == [(str(USER), "ff00", 1_700_000_000 * 10**9)]
    assert "panicked" not in capfd.readouterr().err


def test_nested_uuids_and_offsets(tmp_path):
    fields = [pa.array([USER.bytes], pa.uuid()), pa.array([5], pa.timestamp("ms", "+05:45"))]
    table = pa.table({"event": pa.StructArray.from_arrays(fields, ["id", "at"])})
    for source in (table, write_parquet(table, tmp_path / "log")):
        assert read_table(source).rows() == [(str(USER), datetime.fromtimestamp(0.005, UTC))]


@pytest.mark.parametrize("name", ["^x$", "*", "^.*$", "^($"])
@pytest.mark.parametrize(
    "convert",
    [
        *CONVERTERS.values(),
        lambda table, _: pl.DataFrame(table),
        lambda table, _: table.to_pylist(),
        lambda table, _: io.StringIO(table.to_pandas().to_csv(index=False)),
        lambda table, _: io.StringIO(table.to_pandas().to_json(orient="records", lines=True)),
    ],
)
def test_column_name_is_not_a_pattern(tmp_path, convert, name):
    table = pa.table({"user": ["u"], "item": ["a"], name: ["b"]})
    assert read_events(convert(table, tmp_path / "log")).frame.rows() == [("u", "a")]
    assert read_events(convert(table, tmp_path / "log"), item=name).frame.rows() == [("u", "b")]
    assert read_items(convert(table, tmp_path / "log"))[f"{name}_"].to_list() == ["b"]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#N/A"])
def test_workbook_errors_and_small_numbers(tmp_path, error):
    ratings = [1e-10, 1.23456789012345e-05, 0.3]
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["user", "item", "rating", "note"])
        for row, rating in enumerate(ratings, 1):
            sheet.write_row(row, 0, [7, "007", rating])
        sheet.write_formula(1, 3, "=A1", None, "#REF!")
    with (
        zipfile.ZipFile(path) as archive,
        zipfile.ZipFile(path := tmp_path / "error.xlsx", "w") as copy,
    ):
        for member in archive.namelist():
            copy.writestr(member, archive.read(member).replace(b"#REF!", error.encode()))
    assert read_events(path).frame.rows() == [("7", "007", rating) for rating in ratings]
    with pytest.raises(InputError, match=f"'{error}' is a spreadsheet error"):
        read_events(path, item="note")
