"""Every file variant yields the events of the canonical CSV, or one specific error."""

import bz2
import gzip
import io
import json
import lzma
import sys
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import assume, given
from hypothesis import strategies as st

from pathkin import ConfigError, InputError, read_events
from pathkin.tables import list_files

HEADER = "user,item,rating,time\n"
BODY = "u1,007,4.5,1700000000\nu1,7,0,1700000001\nü2,NA,3,1700000002\n"
CANONICAL_CSV = HEADER + BODY
EXPECTED_ROWS = [
    ("u1", "007", 1700000000 * 10**9, 4.5),
    ("u1", "7", 1700000001 * 10**9, 0.0),
    ("ü2", "NA", 1700000002 * 10**9, 3.0),
]
RECORDS = [dict(zip(["user", "item", "time", "rating"], row, strict=True)) for row in EXPECTED_ROWS]
LARGE_BODY = "".join(f"u{index},i{index},4,{1700000000 + index}\n" for index in range(40_000))


@pytest.fixture
def reader(tmp_path):
    def read_content(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_events(tmp_path / name, **options)

    return read_content


def transform_lines(transform):
    return "".join(
        transform(index, line) + "\n" for index, line in enumerate(CANONICAL_CSV.splitlines())
    )


def quote_fields(separator):
    return transform_lines(lambda _, line: separator.join(f'"{cell}"' for cell in line.split(",")))


EQUIVALENT_CONTENTS = {
    "canonical": CANONICAL_CSV,
    "bom": "\ufeff" + CANONICAL_CSV,
    "bom, no header": "\ufeff" + BODY,
    "bom, quoted": "\ufeff" + quote_fields(","),
    "crlf": CANONICAL_CSV.replace("\n", "\r\n"),
    "cr": CANONICAL_CSV.replace("\n", "\r"),
    "cr crlf": CANONICAL_CSV.replace("\n", "\r\r\n"),
    "no trailing newline": CANONICAL_CSV.strip(),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "spaces": CANONICAL_CSV.replace(",", " "),
    "aligned": CANONICAL_CSV.replace(",", "   "),
    "double colons": BODY.replace(",", "::"),
    "u.data": BODY.replace(",", "\t"),
    "decimal comma": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "decimal comma, no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CANONICAL_CSV.replace("4.5", '"4,5"'),
    "sep line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "titles": "Ratings, by user\nExported,2024-01-31\n\n" + CANONICAL_CSV,
    "title with a quote": '"Best of\n' + CANONICAL_CSV,
    "group row": "who,what,how,how\n" + CANONICAL_CSV,
    "empty rows": "\n" + CANONICAL_CSV.replace("\n", "\n\n   \n,,,\n"),
    "index": transform_lines(lambda index, line: f"{index - 1 if index else ''},{line}"),
    "R row names": transform_lines(lambda index, line: f"{index},{line}" if index else line),
    "pandas column numbers": "0,1,2,3\n" + BODY,
    "pandas column numbers and index": ",0,1,2,3\n"
    + transform_lines(lambda index, line: f"{index - 1},{line}")[25:],
    "padding": CANONICAL_CSV.replace(",", " , "),
    "non-breaking spaces": CANONICAL_CSV.replace("007", "\u00a0007\u00a0"),
    "quoted": quote_fields(","),
    "quoted after a space": quote_fields(", "),
    "quoted between spaces": quote_fields(" , "),
    "trailing separator": CANONICAL_CSV.replace("\n", ",\n"),
    "trailing separator, rows only": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator, header only": HEADER.replace("\n", ",\n") + BODY,
    "repeated header": CANONICAL_CSV.replace("ü2", HEADER + "ü2"),
    "repeated header with bom": CANONICAL_CSV.replace("ü2", "\ufeff" + HEADER + "ü2"),
    "recbole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    + BODY.replace(",", "\t"),
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "bzip2": bz2.compress(CANONICAL_CSV.encode()),
    "xz": lzma.compress(CANONICAL_CSV.encode()),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json lines with bom": "\ufeff" + "\r\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=1),
    "nested json": "\n".join(
        json.dumps(record | {"user": {"id": record["user"]}}) for record in RECORDS
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_CONTENTS)
def test_file_variant_matches_canonical_csv(reader, name):
    events = reader(EQUIVALENT_CONTENTS[name])
    assert events.frame.rows() == EXPECTED_ROWS
    assert events.frame.dtypes == [pl.String, pl.String, pl.Int64, pl.Float64]
    assert not any("Skipped" in note for note in events.notes)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("userId,movieId,rating,timestamp", "user item rating time"),
        ("timestamp,visitorid,event,itemid,transactionid", "time user type item -"),
        ("InvoiceNo,StockCode,Description,InvoiceDate,Customer ID", "- item - time user"),
        ("SessionId,ItemId,Time", "session item time"),
        ("reviewerID,asin,overall,unixReviewTime,reviewTime", "user item rating time -"),
        ("event_time,event_type,product_id,user_id,user_session", "time type item user session"),
        ("User-ID,ISBN,Book-Rating", "user item rating"),
        ("userID,artistID,weight", "user item -"),
        ("user_pseudo_id,ga_session_id,item_id,item_name", "user session item -"),
        ("order_id,product_id,reordered", "session item -"),
        ("USER,ITEM,Rating (1-5),Time [UTC]", "user item rating time"),
        ("user,item,watched_at,release_date,watch_time", "user item time - -"),
    ],
)  # fmt: skip
def test_detects_columns_of_real_exports(reader, header, expected):
    roles = expected.split()
    frame = reader(f"{header}\n{','.join(str(index + 5) for index in range(len(roles)))}\n").frame
    frame = frame.drop("order", strict=False)
    actual = {
        column.name: int(column[0]) // (10**9 if column.name == "time" else 1) for column in frame
    }
    assert actual == {role: index + 5 for index, role in enumerate(roles) if role != "-"}


def test_columns_can_be_selected_or_disabled(reader):
    text = "Report\nwho,what,rating,date,time\na,b,good,1,2\n"
    for disabled in (False, "none"):
        frame = reader(text, user="WHO", item="what", time="time", rating=disabled).frame
        assert frame.to_dicts() == [{"user": "a", "item": "b", "time": 2 * 10**9}]


def test_headerless_file_adds_note_and_accepts_column_numbers(reader, caplog):
    note = reader(BODY).notes[0]
    assert "no header" in note and "column 3 as the rating" in note and note in caplog.text
    assert reader("a,x,1700000000\n").frame.columns == ["user", "item", "time"]
    assert reader("u1,i1\nu2,i2\n").frame.height == 2
    assert reader("ann,tent\nann,rope\n").frame.height == 2
    lastfm = 'u\t2009-05-04T23:08:57Z\tid\t"Heroes\t12" mix\nu\t2009-05-04T23:09:57Z\tid\tB\tC\n'
    frame = reader(lastfm, user=1, time="2", item=4).frame
    assert frame["item"].to_list() == ['"Heroes', "B"]


def test_headerless_file_with_index_or_late_ratings(reader):
    assert reader("".join(f"{index},u,i,4\n" for index in range(30))).frame.row(0) == ("u", "i", 4)
    assert reader("u,i,,1700000000\n" * 300 + BODY).frame.rows()[-3:] == EXPECTED_ROWS


def test_unescaped_quotes_in_tsv_do_not_merge_rows(reader):
    frame = reader('user\titem\tname\na\t1\t"Heroes\nb\t2\tx\nc\t3\tMix 12"\n').frame
    assert frame["user"].to_list() == ["a", "b", "c"]


def test_date_and_time_of_day_columns_are_joined(reader):
    frame = reader("user,item,Date,Time\na,b,1970-01-02,00:00:05\na,c,1970-01-02,1:00 PM\n").frame
    assert frame["time"].to_list() == [86_405 * 10**9, (86_400 + 13 * 3600) * 10**9]


@pytest.mark.parametrize(
    ("content", "expected_fragments"),
    [
        ("", ["log.csv is empty"]),
        (HEADER, ["no events"]),
        (HEADER + "a,,1,1\n", ["no events", "1 with no item"]),
        ("user,thing\n1,2\n", ["'user', 'thing'", "item=", "--item-column"]),
        ("user_id,customer_id,item\n1,2,3\n", ["'user_id', 'customer_id'", "--user-column"]),
        ("user,item,checkin_time\n1,2,3\n", ["'checkin_time'", "--time-column none"]),
        ("1,2,3,4,5,6\n", ["no header", "--item-column"]),
        (
            CANONICAL_CSV + "\nu,i,great,5\n",
            ["log.csv, row 6", "'rating'", "'great'", "--skip-bad-rows"],
        ),
        ("Title\n\n" + CANONICAL_CSV + "u,i,inf,5\n", ["row 7", "'inf'"]),
        (CANONICAL_CSV + "u,i,4,soon\n", ["row 5", "'time'", "'soon'"]),
        (CANONICAL_CSV + "u,i,4,5,1700000003\n", ["row 5", "5 fields"]),
        ("user,note,item,x\na,b,c,d\na,b,oops,c,d\n", ["row 3", "5 fields"]),
        (CANONICAL_CSV + 'u,"i,4,5\nu,i,4,5\n', ["row 5", "quote"]),
        (HEADER + 'u,i,"1,234",5\n', ["'1,234'", "thousands"]),
        (CANONICAL_CSV + "u,i,\x1b[31m,5\n", ["\\x1b[31m"]),
        (CANONICAL_CSV.encode("cp1252"), ["line 4", "UTF-8", "--encoding"]),
        ((HEADER + LARGE_BODY + BODY).encode("cp1252"), ["line 40004", "--encoding"]),
        (CANONICAL_CSV.encode("utf-16"), ["--encoding"]),
        (HEADER.encode("utf-16-le"), ["--encoding"]),
        (gzip.compress(CANONICAL_CSV.encode())[:-9], ["Cannot read"]),
        (b"PAR1\x15\x04 truncated", ["Cannot read"]),
        (b"PK\x03\x04 truncated", ["zip"]),
        ('{"user": 1, "item": 2}\n{"user": 1,\n', ["row 2", "JSON"]),
        ('{"user": 1, "item": [2]}\n', ["'item'", "one id per row"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_includes_location_and_hint(reader, content, expected_fragments):
    with pytest.raises(InputError) as error:
        reader(content)
    assert [fragment for fragment in expected_fragments if fragment not in str(error.value)] == []


def test_encoding_and_separator_options(reader):
    assert reader(CANONICAL_CSV.encode("utf-16"), encoding="utf-16").frame.rows() == EXPECTED_ROWS
    assert reader(CANONICAL_CSV.encode("cp1252"), encoding="cp1252").frame.rows() == EXPECTED_ROWS
    assert reader(CANONICAL_CSV.replace(",", "¦"), separator="¦").frame.rows() == EXPECTED_ROWS
    with pytest.raises(InputError, match="Unknown encoding"):
        reader(CANONICAL_CSV, encoding="klingon")
    with pytest.raises(ConfigError, match="--separator"):
        reader(CANONICAL_CSV, separator="")


def test_incomplete_and_invalid_rows_are_counted_in_one_note(reader):
    invalid_rows = ',i,1,1\nu,,1,1\nu,"",1,1\nu,i,1,\nu,i,x,1\nu,i,1,x\nu,i,1,1,1\nu,"i,1,1\n\n'
    events = reader(HEADER + invalid_rows + BODY, skip_bad_rows=True)
    assert events.frame.rows() == EXPECTED_ROWS
    (note,) = events.notes
    expected = "8 rows: 4 with an invalid value, 1 with no user, 2 with no item, 1 with no time"
    assert expected in note


def test_row_with_only_unused_columns_is_counted(reader):
    assert reader("user,item,x\na,b,c\n,,c\n,,\n").notes == ("Skipped 1 row: 1 with no user.",)


def test_anonymous_sessions_and_empty_ratings_are_kept(reader):
    frame = reader("user,session,item,rating\n,s,a,\nu,,b,NA\n,,c,1\nu,s,d,0\n").frame
    assert frame.rows() == [(None, "a", None, "s"), ("u", "b", None, None), ("u", "d", 0, "s")]


def test_values_after_sample_are_not_rounded_or_retyped(reader):
    frame = reader(HEADER + LARGE_BODY + ' u , "007",3.5,1700000000.000000001\n').frame
    assert frame.row(-1) == ("u", "007", 1700000000 * 10**9 + 1, 3.5)
    assert reader(HEADER + LARGE_BODY + 'u, "007",3,1700000000\n').frame["item"][-1] == "007"
    frame = reader(HEADER + LARGE_BODY + "u\u00a0,\t7,3,1700000000\n").frame
    assert frame.row(-1)[:2] == ("u", "7")
    frame = reader(HEADER + LARGE_BODY + "a,b,1,2\rc,d,3,4\n").frame
    assert frame["user"].to_list()[-2:] == ["a", "c"]
    lines = ['{"user": 1, "item": 2}'] * 500 + ['{"user": "007", "item": 2, "rating": 3.5}']
    assert reader("\n".join(lines)).frame.row(-1) == ("007", 2, 3.5)


def test_edge_case_ids_are_preserved(reader):
    ids = ["007", "7", "7.0", "9007199254740993", "1" * 20, "a/b?c#d", "NA", "null", "None"]
    ids += ["Ünï 日本", "#1", '12" mix']
    frame = reader("user,item\n" + "".join(f"u,{item_id}\n" for item_id in ids)).frame
    assert frame["item"].to_list() == ids
    numbers = [9007199254740993, 2**64 - 1, 10**40]
    for count in (1, 2, 3):
        text = "".join(f'{{"user": 1, "item": {item_number}}}\n' for item_number in numbers[:count])
        assert list(map(int, reader(text).frame["item"])) == numbers[:count]


def test_zero_fraction_is_stripped_from_ids(reader):
    assert reader("user,item\n17850.0,a\n,b\n12.0,c\n").frame["user"].to_list() == ["17850", "12"]


CELL_STRATEGY = st.text('ab7 ,;|\t"\nü', min_size=1, max_size=5).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY), min_size=1, max_size=6),
    st.sampled_from(",;|\t"),
)
def test_csv_round_trip(rows, separator):
    # Such a value is indistinguishable from rows between two unescaped quotes, and is read so.
    assume(separator != "\t" or not any({"\t", "\n"} <= set(cell) for row in rows for cell in row))
    text = pl.DataFrame(rows, ["user", "item"], orient="row").write_csv(separator=separator)
    assert read_events(io.StringIO(text)).frame.rows() == rows


def test_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EQUIVALENT_CONTENTS["gzip"])))
    assert read_events("-").frame.rows() == EXPECTED_ROWS


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_file_name_is_not_a_glob_pattern(tmp_path, suffix):
    writer = {"csv": "write_csv", "parquet": "write_parquet", "jsonl": "write_ndjson"}[suffix]
    for name in ("g[1]", "g1"):
        with (tmp_path / f"{name}.{suffix}").open("wb") as file:
            getattr(pl.DataFrame({"user": [name], "item": ["a"]}), writer)(file)
    assert read_events(tmp_path / f"g[1].{suffix}").frame["user"].to_list() == ["g[1]"]


def test_directories_and_lists_preserve_order(tmp_path):
    (tmp_path / "z").mkdir()
    (tmp_path / "part-10.csv").write_text("item,user,rating\n007,b,1\n")
    pl.DataFrame({"userId": ["a"], "itemId": [7]}).write_parquet(tmp_path / "part-2.parquet")
    (tmp_path / "z" / "last.CSV").write_text("user,item\nc,8\n")
    (tmp_path / "part-3.csv").write_text("user,item,time\n")
    for name in ("part-4.csv", "_SUCCESS", ".hidden.csv", "README.txt"):
        (tmp_path / name).write_text("")
    events = read_events(tmp_path)
    assert events.frame.rows() == [("a", "7", None), ("b", "007", 1), ("c", "8", None)]
    assert read_events(list_files(tmp_path)[::-1]).frame.equals(events.frame.reverse())
    assert read_events(events) is events
    assert read_events([events, events]).frame.height == 6
    (tmp_path / "timed.csv").write_text(CANONICAL_CSV)
    with pytest.raises(InputError, match="has a time column and"):
        read_events(tmp_path)


@pytest.mark.parametrize("source", ["no-such.csv", "", [], 5, None, "logs/*.csv", [[1, 2]]])
def test_rejects_invalid_source(source):
    with pytest.raises(InputError):
        read_events(source)


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def test_workbook_values_and_sheet_selection(tmp_path):
    header = ["Customer ID", "StockCode", "InvoiceDate", "Rating"]
    rows = [[17850, 71053, datetime(1970, 1, 2, 0, 0, 1), 4]] * 1200
    rows += [[123456789012345, "007", datetime(1970, 2, 1, 0, 0, 0, 250_000), 3.123456789012]]
    path = write_workbook(
        tmp_path / "a.xlsx", about=[["Sales"]], log=[[], ["Title"], header, *rows]
    )
    frame = read_events(path).frame
    assert frame.row(0) == ("17850", "71053", 86_401 * 10**9, 4)
    assert frame.row(-1)[:3] == ("123456789012345", "007", 31 * 86_400 * 10**9 + 250 * 10**6)
    assert frame["rating"][-1] == pytest.approx(3.123456789012)

    path = write_workbook(
        tmp_path / "b.xlsx", a=[header, rows[0]], b=[[], header, [1, 2, 3, "bad"]]
    )
    with pytest.raises(InputError, match=r"'a', 'b'.*--sheet"):
        read_events(path)
    with pytest.raises(InputError, match="sheet 'b', row 3, column 'Rating': 'bad'"):
        read_events(path, sheet=2)
    assert len(read_events(path, sheet=["a", "b"], rating=False)) == 2


@pytest.mark.parametrize(("column_index", "error"), [(0, "#N/A"), (1, "#REF!"), (2, "#DIV/0!")])
def test_formula_error_is_an_invalid_value(tmp_path, column_index, error):
    header = ["user", "item", "rating"]
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([header, [1, "#1", 3], [4, 5, 6]], 2):
            sheet.write_row(index, 1, row)
        sheet.write_formula(4, 1 + column_index, "=A1", None, error)
    with pytest.raises(InputError, match=f"row 5, column '{header[column_index]}': '{error}'"):
        read_events(path)
    assert read_events(path, skip_bad_rows=True).frame.rows() == [("1", "#1", 3)]


def test_reads_real_datasets(data):
    ratings = read_events(data / "movielens-small" / "ratings.csv")
    assert (len(ratings), ratings.notes) == (100_836, ())
    clicks = read_events(data / "yoochoose-train.parquet").frame
    assert clicks.columns == ["item", "time", "session"]
    assert (clicks["time"] % 10**6 == 0).all()
