"""Times are parsed exactly, with one unit and field order per column."""

import io
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathkin import ConfigError, InputError, read_events

SECOND_NS = 10**9


def to_nanoseconds(*fields):
    return (datetime(*fields) - datetime(1970, 1, 1)) // timedelta(microseconds=1) * 1000


def read_times(values, *, name="time", **options):
    """Read text through a CSV file, and anything else from a frame."""
    frame = pl.DataFrame({name: values}).with_columns(user=1, item=1)
    source = io.StringIO(frame.write_csv()) if frame[name].dtype == pl.String else frame
    return read_events(source, **options).frame["time"].to_list()


@pytest.mark.parametrize(
    "text",
    [
        "1706713500", "1706713500000", "1706713500000000", "1706713500000000000", "1706713500.0",
        "1.7067135E+09", "1,706,713,500", "1706713500,0", "20240131150500", "202401311505",
        "2024-01-31T15:05:00", "2024-01-31 15:05", "2024-01-31T15:05:00Z", "20240131T150500Z",
        "2024-01-31 15:05:00.000 UTC", "2024-01-31T16:05:00+01:00", "2024-01-31 10:05:00-05",
        "2024-01-31T20:35:00+0530", "2024-01-31 16:05:00 +0100", "2024-01-31 16:05:00 CET",
        "2024-01-31T16:05:00+01:00[Europe/Paris]", "2024/1/31 15:05", "2024年1月31日 15:05",
        "31/01/2024 15:05", "1/31/2024 3:05 PM", "1/31/24, 3:05\u202fpm", "31.01.2024 15:05:00",
        "31-Jan-24 15:05", "31JAN2024:15:05:00", "January 31st, 2024 at 3:05 p.m.",
        "Wed, 31 Jan 2024 15:05:00 GMT", "Wed Jan 31 15:05:00 +0000 2024",
        "Wed Jan 31 2024 16:05:00 GMT+0100 (Central European Time)", "31/Jan/2024:08:05:00 -0700",
        "31. Januar 2024, 15:05 Uhr", "31 de enero de 2024 15:05", "31 janv. 2024 15:05",
    ],
)  # fmt: skip
def test_formats_parse_to_same_instant(text):
    assert read_times([text]) == [to_nanoseconds(2024, 1, 31, 15, 5)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1700000001", "1700000000"], [1700000001 * SECOND_NS, 1700000000 * SECOND_NS]),
        (["1700000000.001", "1700000000.002"], [1700000000001 * 10**6, 1700000000002 * 10**6]),
        ([1700000000.001, 1700000000.002], [1700000000001 * 10**6, 1700000000002 * 10**6]),
        (
            ["1700000000.000000001", "1700000000"],
            [1700000000 * SECOND_NS + 1, 1700000000 * SECOND_NS],
        ),
        (
            [1700000000 * SECOND_NS + 1, 1700000000 * SECOND_NS],
            [1700000000 * SECOND_NS + 1, 1700000000 * SECOND_NS],
        ),
        (["1970-01-01T00:00:00.5", "1970-01-01T00:00:00.000000001"], [SECOND_NS // 2, 1]),
        (["1970-01-01T00:00:01Z", "1970-01-01T01:00:00.000000001+01:00"], [SECOND_NS, 1]),
        (
            ["1970-01-01T01:00:00.5+01:00", "1970-01-01T00:00:00.0000001+0000"],
            [SECOND_NS // 2, 100],
        ),
        ([0, 1, 2, -1], [0, SECOND_NS, 2 * SECOND_NS, -SECOND_NS]),
        ([0, 1700000000000], [0, 1700000000 * SECOND_NS]),
        (["1", "2.5"], [SECOND_NS, 5 * SECOND_NS // 2]),
        (pl.Series([1700000000], dtype=pl.Int32), [1700000000 * SECOND_NS]),
        ([20240131, 20240201], [to_nanoseconds(2024, 1, 31), to_nanoseconds(2024, 2, 1)]),
        (
            [20240131, 20240161, 20240191],
            [20240131 * SECOND_NS, 20240161 * SECOND_NS, 20240191 * SECOND_NS],
        ),
        ([date(1969, 12, 31)], [-86_400 * SECOND_NS]),
        (["01/02/24", "13/02/24"], [to_nanoseconds(2024, 2, 1), to_nanoseconds(2024, 2, 13)]),
        (["01/02/24", "01/13/24"], [to_nanoseconds(2024, 1, 2), to_nanoseconds(2024, 1, 13)]),
        (["01/01/2024", "2024-01-02"], [to_nanoseconds(2024, 1, 1), to_nanoseconds(2024, 1, 2)]),
        (["1 Jan 1970 12:30 am", "1 Jan 1970 12 pm"], [1800 * SECOND_NS, 12 * 3600 * SECOND_NS]),
        (["1 März 2024", "2 août 2024"], [to_nanoseconds(2024, 3, 1), to_nanoseconds(2024, 8, 2)]),
        (["2024-01-31", "", "NaT"], [to_nanoseconds(2024, 1, 31)]),
    ],
)
def test_infers_unit_and_field_order_per_column(values, expected):
    assert read_times(values) == expected


def test_spreadsheet_serial_numbers():
    assert (
        read_times(["45322.5"])
        == read_times([45322.5], time_format="excel")
        == [to_nanoseconds(2024, 1, 31, 12)]
    )
    assert read_times([45322], name="date") == [to_nanoseconds(2024, 1, 31)]
    assert (
        read_times([45322])
        == read_times([45322], name="date", time_format="s")
        == [45322 * SECOND_NS]
    )


@pytest.mark.parametrize(
    ("values", "time_format", "expected"),
    [
        (["01/02/24"], "%d/%m/%y", to_nanoseconds(2024, 2, 1)),
        (["01/02/24"], "month-first", to_nanoseconds(2024, 1, 2)),
        (["01/02/24"], "day-first", to_nanoseconds(2024, 2, 1)),
        (["24/01/31"], "year-first", to_nanoseconds(2024, 1, 31)),
        (["01022024"], "%d%m%Y", to_nanoseconds(2024, 2, 1)),
        ([2024013110], "%Y%m%d%H", to_nanoseconds(2024, 1, 31, 10)),
        (["2024-01"], "%Y-%m", to_nanoseconds(2024, 1, 1)),
        (["1970-01-01 00:00:00.25"], "%Y-%m-%d %H:%M:%S.%f", SECOND_NS // 4),
        (["1500"], "ms", 3 * SECOND_NS // 2),
    ],
)
def test_explicit_time_format(values, time_format, expected):
    assert read_times(values, time_format=time_format) == [expected]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/02/24", "03/02/24"], {}, "row 2.*'01/02/24'.*day-first or month-first"),
        (["01.02.2024"], {"skip_bad_rows": True}, "day-first or month-first"),
        (["13/02/2024", "02/13/2024"], {}, "day-first or month-first"),
        (["13/02/2024", "14/02/2024", "02/13/2024"], {}, "row 4"),
        (["24/01/30", "24/01/31"], {}, "start or end with its year"),
        (["01/02/24"], {"time_format": "%d/%m/%Y"}, "outside the years"),
        (["2024-01-31", "2024-02-30"], {}, "row 3.*'2024-02-30'"),
        (["2024-01-31 25:00"], {}, "row 2"),
        (["2024-01-31 10:00 IST"], {}, "row 2"),
        (["2024-01-31", "0001-01-01"], {}, "row 3.*outside the years"),
        (["9999-12-31T00:00:00.000000001"], {}, "outside the years"),
        ([datetime(9999, 12, 31)], {}, "outside the years"),
        ([1700000000000], {"time_format": "s"}, "outside the years"),
        (["1" * 25], {}, "outside the years"),
        ([1e300], {}, "outside the years"),
        ([float("inf")], {}, "not a time"),
        ([20240131, 20240130, 20240231], {}, "row 3"),
        ([1700000000, 1700000001, 1700000002000], {}, "row 3.*other Unix times, in s"),
        ([1700000000, 1700000001000, 1700000002000], {}, "row 1.*other Unix times, in ms"),
        ([1700000000, 1700000001, 99999999999], {}, "row 3"),
        (["2024-01-31"], {"time_format": "%d/%m/%Y"}, "not a time in the format"),
    ],
)
def test_errors_name_time_format_option(values, options, message):
    with pytest.raises(InputError, match=f"{message}.*--time-format"):
        read_times(values, **options)


@pytest.mark.parametrize("time_format", ["dd/mm/yyyy", 5, "%Q"])
def test_rejects_invalid_time_format(time_format):
    with pytest.raises((ConfigError, InputError), match="--time-format"):
        read_times(["2024-01-31"], time_format=time_format)


@given(
    st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f", "%d %B %Y %I:%M:%S.%f %p", "%a %b %d %T.%f %Y"]),
)
def test_strftime_round_trip(instants, pattern):
    expected = [
        to_nanoseconds(*instant.timetuple()[:6], instant.microsecond) for instant in instants
    ]
    assert read_times([instant.strftime(pattern) for instant in instants]) == expected


@given(st.lists(st.floats(1e9, 2e9), min_size=2, max_size=8, unique=True).map(sorted))
def test_distinct_floats_stay_distinct_and_sorted(seconds):
    actual = read_times(seconds)
    assert actual == sorted(set(actual))
    assert [time / SECOND_NS for time in actual] == pytest.approx(seconds, rel=0, abs=1e-6)
