"""Compressed files, zip archives and Hive-partitioned directories."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from compression import zstd

import polars as pl
import pyarrow as pa
import pyarrow.dataset as arrow_dataset
import pytest

from pathkin import InputError, read_events
from pathkin.tables import read_table

LOG = b"user,item\nann,a\n"


def create_zip(data_by_member):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in data_by_member.items():
            archive.writestr(member, data)
    return output.getvalue()


def write_files(directory, data_by_path):
    for path, data in data_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(data)
    return directory


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("log.csv.zst", zstd.compress(LOG[:7]) + zstd.compress(LOG[7:])),
        ("log.csv.xz", lzma.compress(LOG)),
        ("log.csv.bz2", bz2.compress(b"") + bz2.compress(LOG)),
        ("log.zip", create_zip({"export": LOG, "__MACOSX/._export": b"\0", ".DS_Store": b"\0"})),
        ("log.zip", create_zip({"data/": b"", "data/log.csv.gz": gzip.compress(LOG)})),
    ],
    ids=["zstd", "xz", "bzip2", "zip", "gzip in zip"],
)
def test_reads_compressed_file(tmp_path, name, data):
    for source in (write_files(tmp_path, {name: data}), tmp_path / name, io.BytesIO(data)):
        assert read_events(source).frame.rows() == [("ann", "a")]


def test_zip_is_read_like_a_directory():
    members = {
        "type=buy/part-10.csv": b"user,item\nann,c\n",
        "type=buy/part-2.csv": b"user,item\nann,b\n",
        "type=buy/part-1.csv": b"",
        "README.txt": b"About",
        "logo.png": b"\x89PNG",
    }
    frame = read_events(io.BytesIO(create_zip(members))).frame
    assert frame.rows() == [("ann", "b", "buy"), ("ann", "c", "buy")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (create_zip({}), "contains no CSV"),
        (create_zip({"a.csv": LOG, "b.csv": LOG + b"x,y,z\n"}), r"log\.zip/b\.csv, row 3"),
        (create_zip({"a.csv": LOG})[:-30], "Cannot read"),
        (zstd.compress(LOG)[:-3], "Cannot read"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(LOG)))), "3 layers"),
        (gzip.compress(tarfile.TarInfo("log.csv").tobuf() + LOG), "tar archive"),
    ],
    ids=["empty", "invalid member", "truncated zip", "truncated zstd", "nested", "tar"],
)
def test_rejects_invalid_archive(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_events(write_files(tmp_path, {"log.zip": data}) / "log.zip")


@pytest.mark.parametrize(
    ("compressed_name", "path"),
    [("log.csv.gz", "log.csv"), ("log.zip", "log.csv"), ("log.zip", "log/a.csv")],
)
def test_rejects_compressed_file_beside_its_copy(tmp_path, compressed_name, path):
    with pytest.raises(InputError, match="same rows"):
        read_events(write_files(tmp_path, {compressed_name: gzip.compress(LOG), path: LOG}))


@pytest.mark.parametrize("file_format", ["parquet", "csv", "ipc"])
def test_partition_directories_are_columns(tmp_path, file_format):
    rows = [("ann", "a/b c=é", 4.5), ("bob", "007", None), ("eve", "100%", 0.0)]
    table = pa.table(pl.DataFrame(rows, ["user", "item", "rating"], orient="row").to_pandas())
    arrow_dataset.write_dataset(
        table,
        tmp_path,
        format=file_format,
        partitioning=["item", "rating"],
        partitioning_flavor="hive",
    )
    assert read_events(tmp_path).frame.sort("user").rows() == rows


def test_partition_scope(tmp_path):
    root = write_files(
        tmp_path / "rating=1" / "logs",
        {"type=buy/batch/a.csv": LOG + b"\n", "type=view/user=x/b.jsonl": b'{"user":1,"item":2}'},
    )
    events = read_events(root)
    assert events.frame.rows() == [("ann", "a", "buy"), ("1", "2", "view")]
    assert events.notes == ()
    assert read_table(root / "type=view/user=x/b.jsonl").rows() == [(1, 2, "view")]
