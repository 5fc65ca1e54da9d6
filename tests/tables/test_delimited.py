"""Quotes, escapes and null markers in text files."""

import csv
import io
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathkin import InputError, read_events
from pathkin.events.read_lookups import read_items

CASES = Path(__file__).parents[1] / "cases" / "files"
VALID_ROWS = '"u","x, y"\n' * 30_000  # Longer than the sample and than one block.


def read_item_ids(text, **options):
    return read_events(io.StringIO(text), **options).frame["item"].to_list()


def test_backslash_escapes_in_real_exports():
    titles = read_items(CASES / "09-book-crossing-books.csv")["title"].to_list()
    assert titles[1:4] == ['The "Salt" Harbor', 'Copper Wood: "A Fable"', 'Say "Moon"; Say Paper']
    frame = read_events(CASES / "09-mysql-outfile-events.csv").frame
    assert frame.select("item", "rating").rows() == [
        ('12" Skillet', 5),
        ("Lid, glass", 4),
        ('12" Skillet', 3),
        ('The "Big" Pot', None),
        ("Rack A\\B", 2),
    ]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("first_rows", ["", VALID_ROWS], ids=["in sample", "after sample"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('u,"a \\"b\\" c"\nu,"d\\\\"\nu,\\N\nu,"e\\f"\n', ['a "b" c', "d\\", "e\\f"]),
        ('u,"C:\\data\\"\nu,"\\\\host"\n', ["C:\\data\\", "\\\\host"]),
        ('u,a "b" c\n', ['a "b" c']),
    ],
)
def test_escapes_apply_only_if_required(separator, first_rows, rows, expected):
    text = f"user,item\n{first_rows}{rows}".replace(",", separator)
    assert read_item_ids(text)[-len(expected) :] == expected


@pytest.mark.parametrize("first_rows", ["", VALID_ROWS], ids=["in sample", "after sample"])
@pytest.mark.parametrize("value", ['"a" and "b"', '""a""', '"a,"b"c"', '"a\nb" "c"'])
def test_rejects_text_after_closing_quote(first_rows, value):
    with pytest.raises(InputError, match=f"row {first_rows.count('\n') + 2}: a quoted value"):
        read_item_ids(f"user,item\n{first_rows}u,{value}\n")


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.text('a",\n', min_size=1, max_size=9))
def test_both_parsers_agree(value):
    def parse_rows(header_ending):
        try:
            return read_item_ids(f"user,item{header_ending}u,x\nu,{value}\nu,y\n")
        except InputError:
            return None

    assert parse_rows("\n") == parse_rows("\r")  # A lone CR selects the fallback parser.


def test_quotes_in_tsv():
    frame = read_events(io.StringIO('user\titem\n"u"\t"a" and "b"\n')).frame
    assert frame.rows() == [("u", '"a" and "b"')]
    rows = [["user", "item"], ["u", "a\nb\tc"]]
    csv.writer(output := io.StringIO(), delimiter="\t", quoting=csv.QUOTE_ALL).writerows(rows)
    assert read_item_ids(output.getvalue()) == ["a\nb\tc"]


@pytest.mark.parametrize("line_ending", ["\n", "\r"])
@pytest.mark.parametrize("length", [140_000, 600_000])
def test_reads_long_field(line_ending, length):
    rows = ["user,item,note", f'u,a,"{"x" * length}"', "u,b,c"]
    assert read_item_ids(line_ending.join(rows)) == ["a", "b"]


def test_database_null_markers_are_missing_ids():
    events = read_events(CASES / "12-database-null-item.csv")
    assert events.frame["item"].to_list() == ["101", "102", "103"]
    assert "1 with no user, 2 with no item" in events.notes[-1]
    events = read_events(CASES / "12-database-backslash-n-item.tsv")
    assert events.frame["item"].to_list() == ["TEA-1", "MUG-1", "NA"]
    assert read_item_ids('{"user": "u", "item": "NULL"}') == ["NULL"]
    assert read_events(pl.DataFrame({"user": ["u"], "item": ["NULL"]})).frame["item"][0] == "NULL"


def test_json_ids_are_trimmed():
    events = read_events(CASES / "13-padded-ids.jsonl")
    assert events.frame["user"].to_list() == ["u1", "u1", "u1", "u2", "u2"]
    assert events.frame["item"].to_list() == ["i1", "i2", "i3", "i2", "i3"]
    assert "1 with no item" in events.notes[-1]
    assert read_items(io.StringIO('[{"id": " a"}, {"id": " "}]'))["id"].to_list() == ["a"]
