"""Small files that are expensive to read are read quickly or rejected."""

import io
import struct
import sys
import time
import zipfile

import polars as pl
import pytest
import xlsxwriter

from pathkin import InputError, read_events

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")


def pack_record(record_type, data=b""):
    return struct.pack("<HH", record_type, len(data)) + data


def build_xls(cells, declared_row_count=2):
    """Return a BIFF8 workbook with one sheet of `cells`, which maps (row, column) to text."""
    sheet = pack_record(0x809, struct.pack("<HH12x", 0x600, 0x10))
    sheet += pack_record(0x200, struct.pack("<IIHH2x", 0, declared_row_count, 0, 256))
    for (row, column), text in cells.items():
        sheet += pack_record(0x204, struct.pack("<4HB", row, column, 0, len(text), 0) + text)
    stream = pack_record(0x809, struct.pack("<HH12x", 0x600, 5))
    stream += pack_record(0x85, struct.pack("<I2xBB", 37, 1, 0) + b"S") + pack_record(0xA)
    stream = (stream + sheet + pack_record(0xA)).ljust(4096, b"\0")
    # A compound file: the header, the allocation table, the directory, and 8 sectors of data.
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10i", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    allocation_table = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    directory = b"".join(
        struct.pack("<64sHBB3i36xiQ", name.encode("utf-16-le"), 2 * len(name) + 2, *fields)
        for name, *fields in [
            ("Root Entry", 5, 1, -1, -1, 1, -2, 0),
            ("Workbook", 2, 1, -1, -1, -1, 2, 4096),
        ]
    )
    sectors = header.ljust(512, b"\xff") + allocation_table.ljust(512, b"\xff")
    return io.BytesIO(sectors + directory.ljust(512, b"\0") + stream)


XLS_CELLS = {(0, 0): b"user", (0, 1): b"item", (1, 0): b"ann", (1, 1): b"tea"}


def build_xlsx(row_count, old, new):
    """Return a workbook with the bytes `old` replaced by `new` in its shared strings."""
    with xlsxwriter.Workbook(source := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        for row, cells in enumerate([("user", "item"), *[("ann", "tea")] * row_count]):
            sheet.write_row(row, 0, cells)
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(output := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            data = archive.read(name)
            copy.writestr(name, data.replace(old, new) if "sharedStrings" in name else data)
    return io.BytesIO(output.getvalue())


def test_xls_file_is_read():
    assert read_events(build_xls(XLS_CELLS)).frame.rows() == [("ann", "tea")]


@requires_linux
def test_xls_extent_is_limited():
    with pytest.raises(InputError, match="cells expand"):
        read_events(build_xls(XLS_CELLS | {(65_535, 65_535): b"x"}))


@requires_linux
def test_shared_string_expansion_is_limited():
    with pytest.raises(InputError, match="cells expand"):
        read_events(build_xlsx(2_000, b"tea", b"x" * 2**20))


def test_long_shared_string_within_the_limit_is_read():
    source = build_xlsx(2_000, b"</sst>", b"<si><t>" + b"x" * 2**20 + b"</t></si></sst>")
    assert len(read_events(source)) == 2_000


def test_declared_shared_string_count_is_ignored():
    assert len(read_events(build_xlsx(1, b'uniqueCount="', b'uniqueCount="99999999999'))) == 1


@pytest.mark.parametrize("file_format", ["csv", "parquet", "ipc"])
def test_widest_table_without_time_column_is_read_in_seconds(tmp_path, file_format):
    names = ["user", "item", *(f"c{index}" for index in range(16_382))]
    frame = pl.DataFrame({name: ["a", "b"] for name in names})
    getattr(frame, f"write_{file_format}")(tmp_path / "wide")
    start_seconds = time.process_time()
    assert len(read_events(tmp_path / "wide")) == 2
    assert time.process_time() - start_seconds < 20
