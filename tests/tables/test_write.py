import csv
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathkin import StoreError
from pathkin.store.output_paths import TABLE_SUFFIXES
from pathkin.tables import read_table
from pathkin.tables.spreadsheet_cells import escape_csv_formula
from pathkin.tables.write import write_table

IDS = ["007", "7", "-5", "+1.5e3", "9007199254740993", "a/b?c#d", "NA", "null", "Ünï 日本", 'a,"b']


@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, ".CSV"])
def test_blocks_round_trip_in_order(tmp_path, suffix):
    path = tmp_path / f"out[1]{suffix}"
    blocks = [pl.DataFrame({"id": IDS, "title": f"block {index}"}) for index in range(12)]
    assert write_table(iter([blocks[0].clear(), *blocks]), path) == 120
    assert read_table(path).equals(pl.concat(blocks))
    assert list(tmp_path.iterdir()) == [path]


def test_list_columns_are_preserved_or_joined(tmp_path):
    frame = pl.DataFrame({"id": [1], "path": [["=a", "b"]]})
    for name in ("a.parquet", "a.jsonl", "a.csv"):
        write_table([frame], tmp_path / name)
    assert read_table([tmp_path / "a.parquet", tmp_path / "a.jsonl"]).rows() == frame.rows() * 2
    assert (tmp_path / "a.csv").read_text() == "id,path\n1,'=a|b\n"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "-5\n=1"])
def test_formulas_are_escaped(text):
    assert escape_csv_formula(text) == "'" + text


@given(st.lists(st.text("=+-@ \t\r\n1.ea'", min_size=1, max_size=4), min_size=1))
def test_csv_output_matches_escape_csv_formula(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("out") / "out.csv"
    write_table([pl.DataFrame({"=name": texts, "score": -1.5})], path)
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "score"]] + [
            [escape_csv_formula(text), "-1.5"] for text in texts
        ]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_error_preserves_existing_file(tmp_path, suffix, error_type):
    def generate_blocks():
        yield pl.DataFrame({"id": [1]})
        raise error_type

    path = tmp_path / f"out{suffix}"
    path.write_text("old")
    with pytest.raises(error_type):
        write_table(generate_blocks(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["out.xls", "out", "missing/out.csv", "directory.csv"])
def test_invalid_path_is_rejected_before_consuming_blocks(tmp_path, name):
    (tmp_path / "directory.csv").mkdir()
    with pytest.raises(StoreError):
        write_table(map(pytest.fail, ["a block was computed"]), tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_write_failure_raises_store_error(tmp_path, suffix):
    pytest.importorskip("resource")
    script = f"""
import resource, polars as pl, pathkin
from pathkin.tables.write import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    write_table([pl.DataFrame({{"id": range(100_000)}})], "out{suffix}")
except pathkin.StoreError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert b"Nothing was changed" in result.stdout, result.stderr
    assert list(tmp_path.iterdir()) == []


def test_spreadsheet_cells_does_not_import_polars():
    script = "import sys, pathkin.tables.spreadsheet_cells; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
