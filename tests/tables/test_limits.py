"""A small file that would need a large allocation is rejected, and large real files are not."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import sys
import zipfile
from compression import zstd

import polars as pl
import pytest
import xlsxwriter

from pathkin import InputError, read_events
from pathkin.tables import limits

LOG = b"user,item\nu,a\n"
BLANK_LINES = b"\n" * 2**22
READ_WITH_MEMORY_LIMIT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import pathkin
for path in sys.argv[1:]:
    try:
        print(len(pathkin.read_events(path)))
    except pathkin.InputError as error:
        print(error)
"""
ODS_CONTENT = """<office:document-content
xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><office:body><office:spreadsheet>
<table:table table:name="log"><table:table-row><table:table-cell
office:value-type="string" office:string-value="user"/><table:table-cell
office:value-type="string" office:string-value="item"/></table:table-row><table:table-row
table:number-rows-repeated="{0}"><table:table-cell table:number-columns-repeated="{1}"
office:value-type="float" office:value="1"/></table:table-row><table:table-row
table:number-rows-repeated="1000000"><table:table-cell table:number-columns-repeated="1024"
/></table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"""


def create_zip(data_by_member, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(output := io.BytesIO(), "w", method) as archive:
        for member, data in data_by_member.items():
            archive.writestr(member, data)
    return output.getvalue()


def create_xlsx(extra_rows=b"", sheet_number=1):
    with xlsxwriter.Workbook(output := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet("log")
        sheet.write_row(0, 0, ["user", "item"])
        sheet.write_row(1, 0, ["u", "a"])
        workbook.add_worksheet("notes").write(0, 0, "x")
    archive = zipfile.ZipFile(output)
    parts = {member: archive.read(member) for member in archive.namelist()}
    member = f"xl/worksheets/sheet{sheet_number}.xml"
    parts[member] = parts[member].replace(b"</sheetData>", extra_rows + b"</sheetData>")
    return create_zip(parts)


def create_ods(row_count, column_count):
    return create_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": ODS_CONTENT.format(row_count, column_count),
        }
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Needs RLIMIT_AS.")
def test_rejects_oversized_files_within_memory_limit(tmp_path):
    codecs = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}
    cases = {
        f"log.{suffix}": (codec.compress(LOG) + codec.compress(BLANK_LINES) * 1024, "expands")
        for suffix, codec in codecs.items()
    }
    padding = gzip.compress(LOG + random.Random(0).randbytes(2**23), 1)
    wide_header = b"user,item" + b"".join(b",c%d" % index for index in range(16_000))
    cases |= {
        "padded.gz": (padding + gzip.compress(BLANK_LINES) * 256, "200 times"),
        "log.zip": (create_zip({"log.csv": LOG + BLANK_LINES * 16}), "expands"),
        "zstd.zip": (
            create_zip({"a.csv": LOG + BLANK_LINES * 16}, zipfile.ZIP_ZSTANDARD),
            "expands",
        ),
        "blank.gz": (gzip.compress(LOG + BLANK_LINES * 7), "blank lines"),
        "short.csv": (wide_header + b"\nu,a" * 100_000, "omit"),
        "wide.csv": (b"user,item" + b"," * 100_000 + b"\nu,a\n", "16,384"),
        "spaces.xlsx": (create_xlsx(b" " * 2**26), "expands"),
        "corner.xlsx": (
            create_xlsx(b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'),
            "row 1,048,576 and column 16,384",
        ),
        "implicit.xlsx": (
            create_xlsx(b"<row r='900000'/><row>" + b"<c/>" * 9000 + b"<c><v>1</v></c></row>"),
            "row 900,001 and column 9,001",
        ),
        "repeated.ods": (create_ods(1_000_000, 90), "row 1,000,001 and column 90"),
    }
    for name, (data, _) in cases.items():
        (tmp_path / name).write_bytes(data)
    command = [sys.executable, "-c", READ_WITH_MEMORY_LIMIT, *(tmp_path / name for name in cases)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    for (name, (_, expected)), message in zip(
        cases.items(), result.stdout.splitlines(), strict=True
    ):
        assert name in message and expected in message


def test_size_above_the_allowance_is_read_at_a_normal_ratio(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 2**16)
    log = LOG + b"".join(b"u%d,i%d\n" % (index // 9, index % 97) for index in range(200_000))
    for data in (gzip.compress(log, 1), zstd.compress(log), create_zip({"a.csv": log})):
        assert len(read_events(io.BytesIO(data))) == 200_001
    monkeypatch.setattr(limits, "get_max_decompressed_bytes", lambda: 2**20)
    with pytest.raises(InputError, match="more than 1 MiB"):
        read_events(io.BytesIO(zstd.compress(log)))


def test_rejects_parquet_rows_beyond_the_memory_limit(tmp_path, monkeypatch):
    path = tmp_path / "log.parquet"
    pl.select(user=pl.repeat(1, 50_000), item=2, note=3).write_parquet(path)
    monkeypatch.setattr(limits, "get_max_decompressed_bytes", lambda: 2**20)
    assert len(read_events(path)) == 50_000
    with pytest.raises(InputError, match=r"log\.parquet has 50,000 rows"):
        read_events(path, type="note")


def test_extent_ignores_empty_cells_and_unselected_sheets():
    empty_cell = b'<row r="1048576"><c r="XFD1048576" s="0"/></row>'
    assert len(read_events(io.BytesIO(create_xlsx(empty_cell)))) == 1
    distant_value = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    assert len(read_events(io.BytesIO(create_xlsx(distant_value, 2)), sheet="log")) == 1
    assert len(read_events(io.BytesIO(create_ods(3, 2)))) == 3


def test_reads_table_of_maximum_width():
    extra_count = limits.MAX_COLUMN_COUNT - 3
    header = "user,item,time" + "".join(f",c{index}" for index in range(extra_count))
    assert len(read_events(io.StringIO(f"{header}\nu,a,1{',1' * extra_count}\n"))) == 1
