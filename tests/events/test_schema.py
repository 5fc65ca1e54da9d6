"""Columns, formats and units are decided once for a log, and apply to its later batches."""

import io
import json
import time
from datetime import UTC, datetime

import pytest

from pathkin import InputError, read_events
from pathkin.events.read import read_events_with_schema
from pathkin.events.schema import ReadSchema

HEADER = "user,item,time\n"


def make_file(*times):
    return io.StringIO(HEADER + "".join(f"u,i,{value}\n" for value in times))


def list_dates(events):
    return [str(datetime.fromtimestamp(ns // 10**9, UTC).date()) for ns in events.frame["time"]]


def read_schema(source, **options):
    """Return the schema of `source` after the round trip through JSON that a model makes."""
    source = io.StringIO(source) if isinstance(source, str) else source
    schema = read_events(source, **options).schema
    assert ReadSchema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema
    return schema


def read_batch(text, schema, **options):
    return read_events_with_schema(io.StringIO(text), schema, **options)


def test_one_file_determines_the_date_order_of_all():
    events = read_events(
        [make_file("01/02/2024"), make_file("01/13/2024"), make_file("03/02/2024")]
    )
    assert list_dates(events) == ["2024-01-02", "2024-01-13", "2024-03-02"]
    assert events.schema.date_order == "month-first"


@pytest.mark.parametrize(
    "times",
    [
        ["24/01/31", "24/02/01"],
        ["24/01/13"],
        ["01/02/2024", "03/02/2024"],
        ["25/01/2024", "01/26/2024"],
        [9000000000, 9500000000],
        [1700000000, 1700000000000],
    ],
)
def test_rejects_files_without_one_time_format(times):
    with pytest.raises(InputError, match="--time-format"):
        read_events(list(map(make_file, times)))


@pytest.mark.parametrize(
    "texts",
    [
        ["user,sku,url\nu,a,/a\n", "user,url\nu,/b\n"],
        ["item,user\na,u\n", "u1,i1\nu2,i2\n"],
        ["user,title,date\nu,a,2024-01-01\n", "title,date\nb,2024-01-02\n"],
    ],
)
def test_rejects_files_that_would_use_different_columns(texts):
    for ordered_texts in (texts, texts[::-1]):
        with pytest.raises(InputError, match=r"--(item|user)-column"):
            read_events(list(map(io.StringIO, ordered_texts)))


def test_batch_uses_saved_columns_and_date_order():
    header = "user,item,variant,time\n"
    schema = read_schema(header + "ann,a,p,24/02/12\n", item="variant", time_format="year-first")
    events = read_batch(header + "ann,b,q,24/02/13\n", schema)
    assert (events.frame["item"].item(), list_dates(events)) == ("q", ["2024-02-13"])
    events = read_batch(header + "a,b,q,13/02/24\n", schema, item="item", time_format="day-first")
    assert (events.frame["item"].item(), list_dates(events)) == ("b", ["2024-02-13"])
    with pytest.raises(InputError, match=r"'item'.*'variant'.*--item-column"):
        read_batch(HEADER + "ann,b,24/02/13\n", schema)


def test_batch_keeps_column_numbers_and_disabled_columns():
    schema = read_schema("x1,i1,u1\nx2,i2,u2\n", user=3, item=2)
    assert read_batch("x3,i3,u3\nx4,i4,u4\n", schema).frame.row(0) == ("u3", "i3")
    text = "user,item,rating\nu,i,4\n"
    assert read_batch(text, read_schema(text, rating=False)).frame.columns == ["user", "item"]


def test_batch_with_other_recognizable_columns(cases):
    schema = read_schema(cases / "files" / "06-shopify-orders.csv")
    events = read_events_with_schema([{"user": "u", "item": "i", "time": 1710000000}], schema)
    assert events.frame.rows() == [("u", "i", 1710000000 * 10**9)]
    with pytest.raises(InputError, match="no user column"):
        read_events_with_schema([{"item": "i", "time": 1710000000}], schema)


@pytest.mark.parametrize(
    "name", ["06-shopify-orders.csv", "08-otto-sessions.jsonl", "11-segment-tracks.jsonl"]
)
def test_log_reads_the_same_by_its_own_schema(cases, name):
    events = read_events(cases / "files" / name)
    assert read_events_with_schema(cases / "files" / name, events.schema).frame.equals(events.frame)


def test_saved_encoding_and_separator_apply_only_where_they_fit(tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes("user~item\nü~é\n".encode("cp1252"))
    schema = read_schema(path, encoding="cp1252", separator="~")
    for encoding in ("cp1252", "utf-8"):
        path.write_bytes("user~item\nü~é\n".encode(encoding))
        assert read_events_with_schema(path, schema).frame.rows() == [("ü", "é")]
    path.write_bytes("user,item\nü,é\n".encode())
    assert read_events_with_schema(path, schema).frame.rows() == [("ü", "é")]


@pytest.mark.parametrize(("log_items", "expected"), [(["1", "2"], "2"), (["1.5", "2.0"], "2.0")])
@pytest.mark.parametrize("other_rows", ["", "u,1\n"])
def test_zero_fraction_in_a_batch_follows_the_log(log_items, expected, other_rows):
    schema = read_schema("user,item\n" + "".join(f"u,{item}\n" for item in log_items))
    assert read_batch("user,item\nu,2.0\n" + other_rows, schema).frame["item"][0] == expected


def test_far_future_time_is_rejected():
    times = ["2024-01-01", "2024-01-02", "2200-01-01"]
    with pytest.raises(InputError, match=r"2200-01-01.*--skip-bad-rows"):
        read_events_with_schema(make_file(*times), None)
    assert len(read_events_with_schema(make_file(*times), None, skip_bad_rows=True)) == 2
    events = read_events(make_file(*times))
    assert "2200-01-01" in events.notes[0]
    with pytest.raises(InputError, match="2200-01-01"):
        read_events_with_schema(events, None)
    with pytest.raises(InputError, match="2200-01-01"):
        read_events_with_schema(make_file("2200-01-01"), None, newest_time=0)


def test_future_time_near_the_clock_or_the_log_is_accepted():
    assert len(read_events_with_schema(make_file(1, int(time.time()) + 86_400), None)) == 2
    assert len(read_events_with_schema(make_file(9000000000, 9000000001), None)) == 2
    assert len(read_events_with_schema(make_file(9000000005), None, newest_time=9 * 10**18)) == 1
