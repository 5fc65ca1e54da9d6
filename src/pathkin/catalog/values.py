"""Attribute types: inference from text, and conversion between values, text and keys.

A key is a float64 that is equal for equal values: the number itself, 0 or 1 for a Boolean, the
microseconds since 1970 for a date, and a hash for text.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from numbers import Number
from typing import Any

import numpy as np

SCALAR_TYPES = ("number", "boolean", "date")
MISSING_KEY = -math.inf
MICROSECONDS_PER_DAY = 86_400_000_000
TYPE_DESCRIPTIONS = frozendict(
    number="a number, such as 12.5",
    boolean="a Boolean, true or false",
    date="a date, such as '2024-01-31' or '2024-01-31T09:00'",
    text="text",
    list="text",
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_EXACT_INTEGER = 2**53
_BOOLEAN_SPELLINGS = (("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"), ("1", "0"))
_KEY_BY_SPELLING = {
    spelling: float(spelling == pair[0]) for pair in _BOOLEAN_SPELLINGS for spelling in pair
}
# Missing values in a column that is otherwise numbers, Booleans or dates.
_MISSING_MARKERS = frozenset(
    ("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
)
# Codes such as 007 and 2e1 are not numbers.
_NUMBER_PATTERN = re.compile(
    r"[-+]?(?:0|[1-9]\d*|(?=\.\d))(?:\.\d*(?:e[-+]?\d{1,3})?|e[-+]\d{1,3})?", re.ASCII | re.I
)
_CURRENCY_PATTERN = re.compile(r"\s?(?:R\$|[$€£¥₹₽₩]|USD|EUR|GBP)\s?")
_GROUPED_PATTERNS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'’\s]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[.\s]\d{3})+(?:,\d+)?"),
}
_DATE_PATTERN = re.compile(r"\d{4}([-/])\d\d\1\d\d(?:[T ]\d.*)?")
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?:^|[\W_])(?:zip|zipcode|postal|postcode|plz|phone|isbn\d*|ean\d*|upc|gtin|sku)(?:$|[\W_])"
    r"|(?:code|(?:^|[\W_])id)$"
)


def parse_cells(name: str, cells: Sequence[str], declared_type: str | None) -> tuple[str, Any]:
    """Return the type of the distinct `cells`, and their keys if that is one of `SCALAR_TYPES`.

    `declared_type` applies if every cell is valid for it. Otherwise the type is inferred.
    """
    if declared_type not in ("text", "list"):
        candidate_types = [declared_type] if declared_type else []
        candidate_types += ["boolean", "date"]
        if not _IDENTIFIER_NAME_PATTERN.search(name.lower()):
            candidate_types.append("number")
        for candidate_type in candidate_types:
            keys = _parse_scalar_cells(cells, candidate_type)
            if keys is not None and (
                candidate_type == declared_type or _is_inferable(cells, keys, candidate_type)
            ):
                return candidate_type, keys
    is_list = declared_type == "list" or any("|" in cell for cell in cells)
    return "list" if is_list else "text", None


def _is_inferable(cells: Sequence[str], keys: list[float], attribute_type: str) -> bool:
    present_cells = [cell for cell, key in zip(cells, keys, strict=True) if key != MISSING_KEY]
    if not present_cells:
        return False
    if attribute_type == "number":
        currencies = (_CURRENCY_PATTERN.search(cell) for cell in present_cells)
        return len({match[0].strip() for match in currencies if match}) <= 1
    if attribute_type == "boolean":
        # 1 and 0 may be counts, and a column of only F or only N may be categories.
        spellings = {cell.strip().lower() for cell in present_cells}
        return spellings not in ({"f"}, {"n"}) and all(map(str.isalpha, spellings))
    return True


def _parse_scalar_cells(cells: Iterable[str], attribute_type: str) -> list[float] | None:
    """Return the key of each cell, or None if one is invalid or the column is ambiguous."""
    results = []
    for decimal_separator in ".," if attribute_type == "number" else ".":
        keys = []
        for cell in cells:
            key = _parse_scalar_text(cell.strip(), attribute_type, decimal_separator)
            if key is None and cell.strip().lower() not in _MISSING_MARKERS:
                break
            keys.append(MISSING_KEY if key is None else key)
        else:
            if not any("," in cell for cell in cells):
                return keys
            results.append(keys)
    return results[0] if len(results) == 1 else None


def _parse_scalar_text(text: str, attribute_type: str, decimal_separator: str) -> float | None:
    if attribute_type == "number":
        return _parse_number(text, decimal_separator)
    if attribute_type == "boolean":
        return _KEY_BY_SPELLING.get(text.lower().removesuffix(".0"))
    if not _DATE_PATTERN.fullmatch(text):
        return None
    try:
        time = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None
    # Within the last second of year 9999, rounding to float64 would overflow `datetime`.
    time = min(time, datetime.max.replace(microsecond=0, tzinfo=UTC))
    return float((time - _EPOCH) // timedelta(microseconds=1))


def _parse_number(text: str, decimal_separator: str) -> float | None:
    if decimal_separator == "," or not _NUMBER_PATTERN.fullmatch(text):
        text = _CURRENCY_PATTERN.sub("\0", text.replace("−", "-"), 1)
        text = text.replace("-\0", "-").strip("\0")
        if _GROUPED_PATTERNS[decimal_separator].fullmatch(text):
            text = re.sub(rf"[^-+\d{decimal_separator}]", "", text)
        elif decimal_separator == "," and "." in text:
            return None
        if not _NUMBER_PATTERN.fullmatch(text := text.replace(decimal_separator, ".")):
            return None
    number = float(text)
    is_inexact = abs(number) >= _MAX_EXACT_INTEGER and text.lstrip("+-").isdigit()
    return None if is_inexact or math.isinf(number) else number + 0.0


def is_collection(value: object) -> bool:
    """Whether `value` is a list of values, as opposed to one value or a mapping."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def format_value(value: object) -> str | None:
    """Return one value as text, which is empty for None and NaN. Return None for other objects."""
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Number | date | np.datetime64):
        if isinstance(value, int) and value.bit_length() > 1024:
            return None
        return "" if value != value else str(value)
    return None


def parse_scalar_key(text: str, attribute_type: str) -> float | None:
    """Return the key of one value of a scalar type, or None if `text` is invalid or ambiguous."""
    if not text:
        return MISSING_KEY
    keys = _parse_scalar_cells([text], attribute_type)
    return None if keys is None or keys[0] == MISSING_KEY else keys[0]


def compute_text_key(text: str) -> float:
    """Return a 53-bit hash that is equal for equal numbers and ignores letter case."""
    if not (text := text.strip().lower()):
        return MISSING_KEY
    if _NUMBER_PATTERN.fullmatch(text) and len(text) < 100:
        text = "\0{}/{}".format(*Decimal(text).as_integer_ratio())
    digest = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    key = float(int.from_bytes(digest) >> 11)
    return -key if "|" in text else key  # The sign distinguishes a whole list from an element.


def split_cell(cell: str) -> list[str]:
    """Return the elements of a cell such as `a|b`."""
    return [element for element in map(str.strip, cell.split("|")) if element]


def compute_cell_keys(cell: str) -> list[float]:
    """Return the distinct keys of a text cell: its own, and those of its elements."""
    if "|" not in cell:
        return [compute_text_key(cell)]
    return list(dict.fromkeys(map(compute_text_key, [cell, *split_cell(cell)])))


def decode_key(key: float, attribute_type: str, has_time: bool = False) -> Any:
    """Return the Python value of a scalar key. Midnight is a `date` unless `has_time` is set."""
    if key == MISSING_KEY:
        return None
    if attribute_type == "boolean":
        return bool(key)
    if attribute_type == "number":
        return int(key) if key.is_integer() and abs(key) < _MAX_EXACT_INTEGER else key
    time = _EPOCH + timedelta(microseconds=int(key))
    return time if has_time or key % MICROSECONDS_PER_DAY else time.date()
