"""Real export layouts, and the same layouts under other column names, need no options."""

import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

import pathkin
from pathkin import InputError, read_events


@pytest.fixture
def read_case(cases):
    return lambda name, **options: read_events(cases / "files" / name, **options)


def read_text(text, **options):
    return read_events(io.StringIO(text), **options)


def read_records(records, **options):
    return read_text("\n".join(map(json.dumps, records)), **options)


def list_events(events, time_format="%Y-%m-%d %H:%M"):
    """Return each event's user (or else session), item and formatted time."""
    return [
        (
            row["session"] if row.get("user") is None else row["user"],
            row["item"],
            datetime.fromtimestamp(row["time"] // 10**9, UTC).strftime(time_format),
        )
        for row in events.frame.to_dicts()
    ]


def test_numbered_ids_keep_rating_and_time(read_case):
    name = "01-headerless-ratings.csv"
    frame = read_case(name, user=1, item=2).frame
    assert frame.equals(read_case(name).frame)
    assert frame.row(0) == ("u1", "i2", 1700000200 * 10**9, 4)
    assert read_case(name, user=1, item=2, rating=False).frame.columns == ["user", "item", "time"]
    assert read_case(name, user=1, item=2, time=False).frame.columns == ["user", "item", "rating"]


@pytest.mark.parametrize("line", ["1,2,2520377,pv,1511544070", "1,2,2520377,1511544070"])
def test_unnamed_category_is_not_a_rating(line):
    assert read_text(line, user=1, item=2).frame.rows() == [("1", "2", 1511544070 * 10**9)]


def test_item_first_layout_is_recognized_by_values(read_case):
    frame = read_case("02-amazon-item-first.csv").frame
    assert frame.equals(read_case("02-amazon-item-first.csv", user=2, item=1).frame)
    assert frame.row(0) == ("A1EXAMPLEUSER1", "B00TEST001", 1500076800 * 10**9, 5)
    assert read_text("A1EXAMPLEUSER1,B00TEST001,5.0,1500076800").frame.row(0) == frame.row(0)


@pytest.mark.parametrize(
    "options", [{}, {"item": "Lineitem sku"}, {"user": "Email", "item": "Lineitem sku"}]
)
def test_order_fields_fill_the_lines_of_their_order(read_case, options):
    events = read_case("06-shopify-orders.csv", **options)
    assert list_events(events) == [
        ("c1@example.com", "FLT-1", "2024-03-12 13:00"),
        ("#1003", "MUG-1", "2024-03-05 17:00"),
        ("#1003", "TEA-1", "2024-03-05 17:00"),
        ("c2@example.com", "POT-1", "2024-03-02 23:30"),
        ("c2@example.com", "TEA-1", "2024-03-02 23:30"),
        ("c1@example.com", "TEA-1", "2024-03-01 15:00"),
        ("c1@example.com", "MUG-1", "2024-03-01 15:00"),
    ]
    assert events.frame["session"].to_list() == [None, "#1003", "#1003", None, None, None, None]
    assert events.frame["quantity"].to_list() == [1, 1, 1, 1, 1, 2, 1]
    assert dict(events.titles.rows())["POT-1"] == "Iron Teapot"
    assert (events.is_order_lines, events.item_column) == (True, "Lineitem sku")


def test_returns_are_skipped_and_guests_are_sessions(read_case):
    events = read_case("14-online-retail.csv")
    assert list_events(events) == [
        ("20001", "10001A", "2011-01-13 09:00"),
        ("20001", "10002", "2011-01-13 09:00"),
        ("700003", "10002", "2011-01-17 11:15"),
        ("700003", "10003", "2011-01-17 11:15"),
        ("20002", "10003", "2011-01-19 14:40"),
        ("20002", "10004", "2011-01-19 14:40"),
        ("20001", "10004", "2011-01-24 16:20"),
    ]
    assert events.notes == ("Skipped 2 rows: 2 with a negative quantity.",)
    assert dict(events.titles.rows()) == {
        "10001A": "BLUE TIN LANTERN",
        "10002": "OAK PHOTO FRAME",
        "10003": "FELT EGG COSY",
        "10004": "WOOL TEA COSY",
    }


def test_real_order_logs(data):
    source = pl.read_parquet(data / "online-retail.parquet").filter(pl.col("Quantity") >= 0)
    events = read_events(data / "online-retail.parquet")
    assert events.is_order_lines
    assert events.frame["quantity"].sum() == source["Quantity"].sum()
    assert events.frame["session"].count() == source["CustomerID"].null_count()
    assert (
        events.frame["time"].to_frame().group_by(source["InvoiceNo"]).n_unique()["time"] == 1
    ).all()
    assert events.titles.row(0) == ("85123A", "WHITE HANGING HEART T-LIGHT HOLDER")
    baskets = read_events(data / "tafeng.parquet")
    assert not baskets.is_order_lines and not baskets.frame["session"].has_nulls()


@pytest.mark.parametrize("name", ["Order Number", "receipt_id", "BASKET_ID", "invoiceNo"])
def test_order_is_one_instant_even_across_files(name):
    header = f"{name},Customer Email,SKU,time\n"
    files = [header + "1,a@b.c,x,105\n2,,x,200\n1,,y,100\n", header + "1,,z,\n3,,y,\n"]
    events = read_events(list(map(io.StringIO, files)))
    assert list_events(events, "%M:%S") == [
        ("a@b.c", "x", "01:40"), ("2", "x", "03:20"),
        ("a@b.c", "y", "01:40"), ("a@b.c", "z", "01:40"),
    ]  # fmt: skip
    assert events.notes[-1] == "Skipped 1 row: 1 with no time."


def test_reused_order_id_does_not_join_orders():
    text = "order,user,item,time\n1,a,x,10\n1,b,y,20\n1,,z,30\n2,a,x,40\n2,a,y,900000\n"
    frame = read_text(text).frame
    assert frame["user"].to_list() == ["a", "b", None, "a", "a"]
    assert (frame["time"] // 10**9).to_list() == [10, 20, 30, 40, 900000]


def test_orders_without_times_are_numbered_by_first_row():
    events = read_text("order_id,user,item\n9,a,x\n4,a,y\n9,,z\n,a,x\n")
    assert events.frame.rows() == [("a", "x", 0), ("a", "y", 1), ("a", "z", 0), ("a", "x", 2)]
    assert read_events([events, events]).frame["order"].to_list() == [0, 1, 0, 2, 3, 4, 3, 5]
    anonymous = read_text("order_id,item\n9,x\n4,y\n9,z\n")
    assert anonymous.frame.rows() == [("x", "9", 0), ("y", "4", 1), ("z", "9", 0)]


def test_click_stream_with_a_few_orders_is_not_order_lines():
    assert not read_text("user,item,transactionid\na,x,\na,y,\na,y,7\n").is_order_lines


def test_item_name_is_the_title_beside_an_id_and_otherwise_the_item():
    events = read_text("customer,customer_id,product,product_id\nAnn,1,Tea,2\n")
    assert (events.frame.rows(), events.titles.rows()) == ([("1", "2")], [("2", "Tea")])
    assert read_text("Member_number,itemDescription\n1,tea\n").frame.rows() == [("1", "tea")]


def test_title_that_varies_within_items_is_not_used():
    rows = "".join(f"u{index},x,review {index}\n" for index in range(20))
    assert read_text("user,item,title\n" + rows).titles is None
    assert read_text("user,item,title\n" + rows, title="title").titles.rows() == [("x", "review 0")]


def test_column_with_too_many_values_is_not_the_type():
    rows = "".join(f"u,x,text {index}\n" for index in range(300))
    assert "type" not in read_text("user,item,action\n" + rows).frame


@pytest.mark.parametrize(
    ("name", "options", "first_event", "ratings"),
    [
        ("07-netflix-viewing-history.csv", {}, ("Quiet Engines", "2024-02-17 00:00"), None),
        (
            "07-goodreads-library.csv",
            {"user": False, "item": "Book Id", "time": "Date Added"},
            ("905", "2024-05-20 00:00"),
            [None, 2, None, 4, 5],
        ),
        (
            "07-letterboxd-ratings.csv",
            {"user": False, "item": "Letterboxd URI"},
            ("https://example.com/f1", "2024-01-13 00:00"),
            [4.5, 3, 0.5, 2, 5],
        ),
        (
            "07-spotify-streaming-history.json",
            {"user": False, "item": "trackName"},
            ("First Light", "2024-01-13 08:04"),
            None,
        ),
    ],
)
def test_export_of_one_user(read_case, name, options, first_event, ratings):
    events = read_case(name, **options)
    assert (len(events), events.frame["user"].n_unique()) == (5, 1)
    assert list_events(events)[0][1:] == first_event
    assert events.frame.to_dict(as_series=False).get("rating") == ratings


@pytest.mark.parametrize("name", ["who", "name"])
def test_unrecognized_user_column_does_not_become_one_user(name):
    with pytest.raises(InputError, match=r"user=.*user=False"):
        read_text(f"{name},item\nann,a\nbob,b\n")


@pytest.mark.parametrize("options", [{}, {"item": "events.aid"}])
def test_list_of_objects_gives_one_event_per_element(read_case, options):
    frame = read_case("08-otto-sessions.jsonl", **options).frame
    assert frame["session"].to_list() == [0, 0, 0, 1, 1, 2, 3, 3, 4]
    assert frame["item"].to_list() == [11, 12, 12, 12, 13, 11, 13, 14, 14]
    assert (frame["time"] // 10**9).to_list() == list(range(1660000001, 1660000010))
    assert frame["type"].to_list()[:5] == ["clicks", "clicks", "carts", "clicks", "orders"]


def test_nested_orders_in_every_source(tmp_path):
    records = [
        {"id": 1, "customer": {"id": 7}, "line_items": [{"sku": "a"}, {"sku": "b", "quantity": 2}]},
        {"id": 2, "customer": None, "line_items": []},
        {"id": 3, "customer": None, "line_items": [{"id": 9, "sku": "a", "title": "Tea"}]},
    ]
    pl.read_json(json.dumps(records).encode()).write_parquet(tmp_path / "orders.parquet")
    expected = [(7, "a", None, None, 0), (7, "b", None, 2, 0), (None, "a", 3, None, 1)]
    for events in (
        read_records(records),
        read_text(json.dumps(records)),
        read_events(tmp_path / "orders.parquet"),
        read_events(records),
    ):
        assert (events.frame.rows(), events.titles.rows()) == (expected, [("a", "Tea")])


def test_invalid_element_is_reported_under_its_record():
    records = [
        {"user": 1, "items": [{"id": 1, "rating": "4"}, {"id": 2, "rating": "5"}]},
        {"user": 2, "items": [{"id": 1, "rating": "good"}]},
    ]
    with pytest.raises(InputError, match=r"row 2, column 'items\.rating': 'good'"):
        read_records(records)


def test_item_in_a_field_or_in_a_list_beside_it():
    records = [
        {"userId": "u", "properties": {"sku": "a"}},
        {"userId": "u", "properties": {"products": [{"sku": "b"}, {"sku": "c"}]}},
    ]
    assert read_records(records).frame["item"].to_list() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (name, options, expected)
        for name, explicit_options, expected in [
            (
                "11-ga4-events.jsonl",
                {"time": "event_timestamp", "item": "items.item_id"},
                "111.1001 TEA-1 10, 111.1001 MUG-1 20, 111.1001 TEA-1 30, 111.1001 MUG-1 30, "
                "222.1000 POT-1 40",
            ),
            (
                "11-ga4-flattened.csv",
                {"user": "user_id"},
                "111.1001 TEA-1 10, 111.1001 MUG-1 20, 222.1000 POT-1 30, 222.1000 TEA-1 40, "
                "u9 MUG-1 50",
            ),
            (
                "11-segment-tracks.jsonl",
                {"item": "properties.product_id"},
                "anon-1 TEA-1 10, anon-1 MUG-1 20, u9 POT-1 30, u9 TEA-1 40",
            ),
        ]
        for options in ({}, explicit_options)
    ],
)
def test_row_without_user_belongs_to_its_anonymous_id(read_case, name, options, expected):
    events = read_case(name, **options)
    assert ", ".join(map(" ".join, list_events(events, "%S"))) == expected
    assert {event[2] for event in list_events(events)} == {"2024-01-13 10:00"}
    assert dict(events.titles.rows())["TEA-1"] == "Green Tea"


def test_anonymous_number_is_not_the_user_with_that_number():
    frame = read_text("user_id,visitor_id,item\n5,8,a\n,5,b\n").frame
    assert frame.rows() == [("5", "a", "8"), (None, "b", "5")]


def test_file_without_user_ids_keeps_its_anonymous_users():
    known = [{"userId": "u", "anonymousId": "x", "sku": 1}, {"anonymousId": "y", "sku": 2}]
    events = read_events([known, [{"anonymousId": "y", "sku": 3}]])
    assert events.frame.select("user", "session").rows() == [("u", "x"), (None, "y"), (None, "y")]


def test_forget_deletes_the_rows_before_login():
    events = read_text("userId,anonymousId,sku\n,x,secret\nann,x,a\nbob,y,a\n")
    model = pathkin.fit(events, parts=["paths"]).forget(users=["ann"])
    assert [hit.id for hit in model.popular_items()] == ["a"]
    assert not model.has_user("x")


def test_timestamp_of_another_day_does_not_replace_the_date():
    with pytest.raises(InputError, match="--time-column"):
        read_text("user,item,order_date,timestamp\na,b,2024-01-31,1800000000\n")


def test_ratings_under_other_names(read_case):
    expected = [5, 2, None, 4, 1]
    assert read_case("10-personalize-interactions.csv").frame["rating"].to_list() == expected
    for options in ({}, {"rating": "My Rating"}):
        events = read_case("10-goodreads-club-ratings.csv", time="Date Added", **options)
        assert events.frame["rating"].to_list() == [5, 4, None, 2, None]
    assert read_text("user,item,Your Rating\na,b,0\n").frame["rating"].to_list() == [0]
    prices = read_text("USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\na,b,purchase,9.99\n")
    assert "rating" not in prices.frame
    assert "'EVENT_VALUE'" in prices.notes[0] and "rating=" in prices.notes[0]


def test_json_ids_are_trimmed(read_case):
    events = read_case("13-padded-ids.jsonl")
    assert [" ".join(row) for row in events.frame.select("user", "item").rows()] == [
        "u1 i1", "u1 i2", "u1 i3", "u2 i2", "u2 i3",
    ]  # fmt: skip
    assert events.notes == ("Skipped 1 row: 1 with no item.",)
