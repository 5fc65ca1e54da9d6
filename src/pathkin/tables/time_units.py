"""The units and limits of times, shared by the column parser and the parser of single values."""

import re
from datetime import datetime
from typing import Protocol

NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # Coarsest first.
DAY_NS = 86_400 * 10**9
MAX_TIME_NS = 9_214_646_400 * 10**9  # 2262-01-01, slightly below the Int64 maximum.
PLAUSIBLE_RANGE_NS = (631_152_000 * 10**9, 4_102_444_800 * 10**9)  # 1990 and 2100.
OUT_OF_RANGE_PROBLEM = "is outside the years 1678 to 2261"
COMPACT_FORMAT_BY_LENGTH = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Spreadsheet serial day numbers of 1 January.
SERIAL_1970 = 25_569
SERIAL_1995 = 34_700
SERIAL_2050 = 54_789
# A number within this factor of the log's largest always has the log's unit.
_SAME_UNIT_FACTOR = 4


class SavedTimeFormat(Protocol):
    """The fields of a reading schema that describe times. See `ReadSchema`."""

    @property
    def time_pattern(self) -> str | None: ...
    @property
    def date_order(self) -> str | None: ...
    @property
    def time_unit(self) -> str | None: ...
    @property
    def time_magnitude(self) -> float | None: ...


def find_plausible_unit(number: float) -> str | None:
    """Return the unit in which `number` is a Unix time from 1990 to 2100. There is at most one."""
    min_ns, max_ns = PLAUSIBLE_RANGE_NS
    for unit, unit_ns in NANOSECONDS_PER_UNIT.items():
        if min_ns <= number * unit_ns <= max_ns:
            return unit
    return None


def parse_compact_date(number: float) -> datetime | None:
    """Return the date that 20240131, 202401311505 or 20240131150500 denotes, or None."""
    digits = str(int(number))
    if len(digits) not in COMPACT_FORMAT_BY_LENGTH or not "1950" <= digits[:4] <= "2099":
        return None
    try:
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")
    except ValueError:
        return None


def select_unit(magnitude: float, is_compact: bool, saved: SavedTimeFormat | None) -> str:
    """Return the unit of numbers up to `magnitude`.

    The saved unit applies unless the numbers are unlike the log's and have a single plausible
    meaning, as Unix milliseconds do after Unix seconds.

    Args:
        is_compact: Whether the numbers are valid dates such as 20240131.
    """
    if saved is not None and (unit := saved.time_unit) is not None:
        saved_magnitude = saved.time_magnitude or 0
        is_similar = (
            1 / _SAME_UNIT_FACTOR <= magnitude / (saved_magnitude or 1) <= _SAME_UNIT_FACTOR
        )
        is_offset = unit in ("ms", "us", "ns") and find_plausible_unit(saved_magnitude) != unit
        if is_similar or is_offset:
            return unit
        return "compact" if is_compact else find_plausible_unit(magnitude) or unit
    if is_compact:
        return "compact"
    for unit, unit_ns in NANOSECONDS_PER_UNIT.items():
        if magnitude * unit_ns <= MAX_TIME_NS:
            return unit
    return "ns"


def get_pattern_date_order(pattern: str) -> str | None:
    """Return the field order of a `time_format` pattern, or None if it has no usual one."""
    fields = "".join(re.findall("%-?([dmyY])", pattern)).lower()
    return {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}.get(fields)
