"""Parse times that are Python values, by the rules of the file reader.

ISO 8601 text, datetimes and Unix times are parsed without Polars, because queries pass them.
"""

import math
import re
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from pathkin.errors import InputError
from pathkin.tables.time_units import (
    DAY_NS,
    MAX_TIME_NS,
    NANOSECONDS_PER_UNIT,
    OUT_OF_RANGE_PROBLEM,
    SERIAL_1995,
    SERIAL_2050,
    SavedTimeFormat,
    parse_compact_date,
    select_unit,
)
lazy from pathkin.tables.times import parse_time_text

_MAX_FUTURE_YEARS = 5
_MAX_FUTURE_NS = _MAX_FUTURE_YEARS * 365 * DAY_NS
_MAX_FUTURE_GAP_NS = 90 * DAY_NS
_NAIVE_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_TEXT_LENGTH = 200
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?")
_ISO_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,6}(\d{0,3})\d*)?)?"
    r"(?:Z|[-+](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
# Patterns that can match the text of a number or of an ISO date, but with another meaning.
_CONFLICTING_PATTERN = re.compile(r"(%\w)+|%Y-%d.*")


def parse_timestamp(value: object, *, name: str, schema: SavedTimeFormat | None = None) -> int:
    """Return nanoseconds since 1970 in UTC. A time without a zone is UTC.

    Args:
        value: A number, text, a `datetime`, a `date` or a NumPy `datetime64`.
        name: The parameter that holds `value`, for error messages.
        schema: The `ReadSchema` of the log, whose unit, pattern and date order apply.

    Raises:
        InputError: `value` is not a time, is ambiguous, or is outside the years 1678 to 2261.
    """
    if isinstance(value, np.datetime64):
        nanoseconds = _convert_datetime64(value)
    elif isinstance(value, date):
        nanoseconds = _convert_date(value) if value == value else None  # pandas NaT is a datetime.
    elif isinstance(value, str):
        nanoseconds = _parse_text(value.strip(), name, schema)
    elif isinstance(value, float | np.floating):
        nanoseconds = (
            _parse_text(repr(float(value)), name, schema) if math.isfinite(value) else None
        )
    elif isinstance(value, int | np.integer | Decimal) and not isinstance(value, bool):
        if isinstance(value, int) and abs(value) > MAX_TIME_NS:
            raise InputError(f"{name} {OUT_OF_RANGE_PROBLEM}.")
        nanoseconds = _parse_text(str(value), name, schema)
    else:
        nanoseconds = None
    if nanoseconds is None:
        raise InputError(
            f"{name} must be Unix time or ISO 8601, such as '2024-06-30T12:00:00Z', "
            f"got {repr(value)[:80]}."
        )
    if abs(nanoseconds) > MAX_TIME_NS:
        raise InputError(f"{name}: {str(value)[:80]!r} {OUT_OF_RANGE_PROBLEM}.")
    return nanoseconds


def parse_timestamps(
    values: Iterable[object], *, name: str, schema: SavedTimeFormat | None = None
) -> NDArray[np.int64]:
    """Return `parse_timestamp` of each of `values`. Errors name the index."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list of times, got {repr(values)[:80]}.")
    times = [
        parse_timestamp(value, name=f"{name}[{index}]", schema=schema)
        for index, value in enumerate(values)
    ]
    return np.array(times, np.int64)


def _convert_date(value: date) -> int:
    if not isinstance(value, datetime):
        return (value - _NAIVE_EPOCH.date()).days * DAY_NS
    extra_nanoseconds: int = getattr(value, "nanosecond", 0)  # pandas.Timestamp.
    epoch = _NAIVE_EPOCH if value.utcoffset() is None else _UTC_EPOCH
    return datetime.__sub__(value, epoch) // _MICROSECOND * 1000 + extra_nanoseconds


def _convert_datetime64(value: np.datetime64) -> int | None:
    if np.isnat(value):
        return None
    seconds = int(value.astype("datetime64[s]").astype(np.int64))
    if abs(seconds) * 10**9 > MAX_TIME_NS:  # The cast to nanoseconds would overflow.
        return seconds * 10**9
    return int(value.astype("datetime64[ns]").astype(np.int64))


def _parse_text(text: str, name: str, schema: SavedTimeFormat | None) -> int | None:
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    if not (schema and schema.time_pattern and _CONFLICTING_PATTERN.fullmatch(schema.time_pattern)):
        if match := _ISO_PATTERN.fullmatch(text):
            try:
                extra_nanoseconds = int((match[1] or "").ljust(3, "0"))
                return _convert_date(datetime.fromisoformat(text)) + extra_nanoseconds
            except ValueError:
                pass  # The column parser also accepts leap seconds.
        elif match := _NUMBER_PATTERN.fullmatch(text):
            number = Decimal(text) if match.lastindex else int(text)
            if (nanoseconds := _convert_number(number, schema)) is not None:
                return nanoseconds
    return parse_time_text(text, name, schema)


def _convert_number(number: int | Decimal, schema: SavedTimeFormat | None) -> int | None:
    """Return nanoseconds, or None for the rare forms that are left to the column parser."""
    magnitude = abs(float(number))
    if SERIAL_1995 <= magnitude < SERIAL_2050 and not (schema and schema.time_unit):
        return None
    compact_date = parse_compact_date(int(number)) if number == int(number) else None
    unit = select_unit(magnitude, compact_date is not None, schema)
    if unit in NANOSECONDS_PER_UNIT:
        return int(number * NANOSECONDS_PER_UNIT[unit])
    return _convert_date(compact_date) if compact_date and unit == "compact" else None


def format_timestamp(nanoseconds: int) -> str:
    """Return ISO 8601 text in whole seconds, for messages."""
    return str(np.datetime64(nanoseconds // 10**9, "s"))


def find_future_outlier(times: NDArray[np.int64], newest_time: int | None = None) -> int | None:
    """Return the first time over `_MAX_FUTURE_YEARS` after both the clock and the log.

    A time that closely follows an earlier one is valid, so a log may run on into the future.

    Args:
        newest_time: The newest time of the log to which `times` are added. If None, `times` are
            the log, and its older half is valid even if it is in the future. So are times
            that over a third of a large log has.
    """
    reference = time.time_ns() if newest_time is None else max(time.time_ns(), int(newest_time))
    if not len(times) or int(times.max()) <= reference + _MAX_FUTURE_NS:
        return None
    if newest_time is None:
        median_index = (len(times) - 1) // 2
        reference = max(reference, int(np.partition(times, median_index)[median_index]))
    future_times = np.sort(times[times > reference])
    is_after_gap = np.diff(future_times, prepend=reference) > _MAX_FUTURE_GAP_NS
    outliers = future_times[is_after_gap & (future_times > reference + _MAX_FUTURE_NS)]
    if not len(outliers):
        return None
    is_common = np.count_nonzero(future_times >= outliers[0]) > max(len(times) / 3, 100)
    return None if is_common and newest_time is None else int(outliers[0])


def describe_future_time(nanoseconds: int) -> str:
    return (
        f"{format_timestamp(nanoseconds)} is more than {_MAX_FUTURE_YEARS} years after both the "
        "current time and the log's other events"
    )


def reject_future_time(nanoseconds: int, *, name: str, newest_time: int | None) -> None:
    """Raise `InputError` for a time far beyond both the clock and the log's `newest_time`."""
    if find_future_outlier(np.array([nanoseconds], np.int64), newest_time or 0) is not None:
        raise InputError(f"{name}: {describe_future_time(nanoseconds)}. Check its year and unit.")
