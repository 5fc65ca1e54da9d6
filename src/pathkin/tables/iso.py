"""Parse ISO 8601 times with expressions that can run inside a Polars scan."""

import re

import polars as pl

_ISO_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?(Z| UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_UTC_OFFSET_MINUTES = {
    f"{sign}{minutes // 60:02}{minute_suffix}": int(f"{sign}{minutes}")
    for sign in "+-"
    for minutes in range(0, 15 * 60, 15)
    for minute_suffix in (f":{minutes % 60:02}", f"{minutes % 60:02}", *[""] * (minutes % 60 == 0))
}


def build_iso_time_expression(
    text: pl.Expr, example: str, *, variable_precision: bool = False
) -> pl.Expr | None:
    """Build an expression that parses `text` in the format of `example` to UTC times.

    Return None if `example` is not ISO 8601. The expression raises on text in any other format.
    Polars has a fast parser only for fixed-width patterns, so UTC offsets are stripped and looked
    up, and `variable_precision` (any number of fractional digits) is much slower.
    """
    match = _ISO_PATTERN.fullmatch(example)
    if match is None:
        return None
    time_separator, fraction, zone = match.groups("")
    offset = None
    if zone.startswith(("+", "-")):
        offset = text.str.tail(len(zone)).replace_strict(_UTC_OFFSET_MINUTES, return_dtype=pl.Int64)
        text, zone = text.str.head(-len(zone)), ""
    pattern = f"%Y-%m-%d{time_separator}%H:%M:%S" if time_separator else "%Y-%m-%d"
    is_nanoseconds = time_separator and (variable_precision or len(fraction) not in (0, 3, 6))
    if is_nanoseconds:
        # Parsing to nanoseconds overflows silently, so out-of-range years are made invalid.
        in_range = pl.when((text < "1679") | (text >= "2261")).then(pl.lit("")).otherwise(text)
        in_range = (
            pl.when(text.str.find("-", literal=True) < 4).then(pl.lit("")).otherwise(in_range)
        )
        times = in_range.str.to_datetime(f"{pattern}%.f{zone}", time_unit="ns", cache=False)
    else:
        pattern += f".%{len(fraction)}f" if fraction else ""
        times = text.str.to_datetime(pattern + zone, time_unit="us", cache=False)
    if offset is None:
        return times
    return times - pl.duration(minutes=offset, time_unit="ns" if is_nanoseconds else "us")
