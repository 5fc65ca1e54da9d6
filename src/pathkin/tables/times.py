"""Convert a column of times to Int64 nanoseconds since 1970 in UTC, exactly."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from pathkin.errors import ConfigError, InputError
from pathkin.tables import dates
from pathkin.tables.iso import build_iso_time_expression
from pathkin.tables.table import ParseContext
from pathkin.tables.time_units import (
    COMPACT_FORMAT_BY_LENGTH,
    DAY_NS,
    MAX_TIME_NS,
    NANOSECONDS_PER_UNIT,
    OUT_OF_RANGE_PROBLEM,
    PLAUSIBLE_RANGE_NS,
    SERIAL_1970,
    SERIAL_1995,
    SERIAL_2050,
    SavedTimeFormat,
    select_unit,
)
from pathkin.tables.values import (
    get_first_value,
    make_wrong_type_error,
    normalize_number_text,
    nullify_missing_markers,
    to_text,
)

_BLOCK_ROWS = 1 << 18  # Bounds the size of temporary arrays.
_TIME_FORMAT_HINT = "Fix the value, or set time_format (--time-format)"


def check_time_format(time_format: object) -> None:
    named_formats = [*NANOSECONDS_PER_UNIT, "excel", *dates.DATE_FIELD_ORDERS]
    if time_format is None or time_format in named_formats:
        return
    if not isinstance(time_format, str) or "%" not in time_format:
        raise ConfigError(
            "time_format (--time-format) must be a pattern such as '%d/%m/%Y %H:%M', or one of "
            f"{', '.join(named_formats)}; got {time_format!r}."
        )


@dataclass(slots=True)
class TimeInference:
    """The options for parsing one column, and what `parse_time_column` inferred from it.

    Attributes:
        time_format: The caller's option, which takes precedence over `saved`.
        saved: The format of the log to which the column is added.
        unit, magnitude: The unit and the largest absolute value, if the times are numbers.
        date_evidence: Set if the times depend on a field order that is not confirmed yet.
    """

    time_format: str | None = None
    saved: SavedTimeFormat | None = None
    unit: str | None = None
    magnitude: float | None = None
    date_evidence: dates.DateOrderEvidence | None = None


def to_times(
    raw: pl.Series,
    context: ParseContext,
    time_format: str | None = None,
    saved: SavedTimeFormat | None = None,
) -> pl.Series:
    """Return Unix nanoseconds. Empty values become null; times without a zone are UTC."""
    inference = TimeInference(time_format, saved)
    times = parse_time_column(raw, context, inference)
    if inference.date_evidence is not None:
        dates.decide_date_order([inference.date_evidence])
    return times


def parse_time_text(text: str, name: str, saved: SavedTimeFormat | None) -> int | None:
    """Parse one value of the parameter `name` as a cell. Return None if it is not a time."""
    cell = pl.Series("time", [text.encode(errors="replace").decode()])
    inference = TimeInference(saved=saved)
    try:
        nanoseconds: int | None = parse_time_column(cell, ParseContext(name), inference).item()
    except InputError:
        return None
    try:
        dates.decide_date_order([inference.date_evidence] if inference.date_evidence else [])
    except InputError:
        raise InputError(
            f"{name}: the order of day, month and year in {text!r} is ambiguous. "
            "Use ISO 8601, such as '2024-06-30'."
        ) from None
    return nanoseconds


def parse_time_column(raw: pl.Series, context: ParseContext, inference: TimeInference) -> pl.Series:
    """Return Unix nanoseconds as `to_times` does, but leave the date order unconfirmed."""
    dtype = raw.dtype
    if raw.null_count() == len(raw):
        return pl.repeat(None, len(raw), dtype=pl.Int64, eager=True)
    if dtype.is_temporal():
        return _convert_temporal_times(raw, raw, context)
    if dtype.is_nested() or dtype == pl.Boolean:
        raise make_wrong_type_error(raw, context, "times")
    time_format = inference.time_format or _find_matching_saved_pattern(raw, inference.saved)
    if time_format is not None and "%" in time_format:
        text = nullify_missing_markers(to_text(raw), context)
        times = _parse_with_pattern(text, time_format, context)
        problem = f"is not a time in the format {time_format!r}"
        return _reject_unparsed_times(text, times, context, problem)
    if dtype.is_integer() or dtype.is_float():
        return _convert_numeric_times(raw, raw, context, inference)
    return _parse_text_times(to_text(raw), context, inference)


def _find_matching_saved_pattern(raw: pl.Series, saved: SavedTimeFormat | None) -> str | None:
    if saved is None or saved.time_pattern is None:
        return None
    sample = to_text(_sample_values(raw)).str.strip_chars()
    times = _parse_with_pattern(sample, saved.time_pattern, ParseContext("", skip_bad_rows=True))
    return saved.time_pattern if times.count() >= len(sample) / 2 else None


def _sample_values(values: pl.Series) -> pl.Series:
    return values.drop_nulls().gather_every(values.count() // 1000 + 1)


def _reject_unparsed_times(
    text: pl.Series, times: pl.Series, context: ParseContext, problem: str
) -> pl.Series:
    if times.null_count() > text.null_count():
        context.reject_values(
            text, times.is_null() & text.is_not_null(), problem, _TIME_FORMAT_HINT
        )
    return times


def _convert_temporal_times(values: pl.Series, raw: pl.Series, context: ParseContext) -> pl.Series:
    unit_ns = DAY_NS if values.dtype == pl.Date else 1
    if isinstance(values.dtype, pl.Datetime | pl.Duration):
        unit_ns = NANOSECONDS_PER_UNIT[values.dtype.time_unit]
    return _scale_to_nanoseconds(values.to_physical(), unit_ns, raw, context)


def _get_max_magnitude(numbers: pl.Series) -> float:
    return max(cast(float, numbers.max() or 0), -cast(float, numbers.min() or 0))


def _scale_to_nanoseconds(
    numbers: pl.Series, unit_ns: int, raw: pl.Series, context: ParseContext
) -> pl.Series:
    """Multiply `numbers` by `unit_ns`, rejecting products that would silently overflow."""
    if _get_max_magnitude(numbers) > MAX_TIME_NS // unit_ns:
        is_out_of_range = (numbers.cast(pl.Float64).abs() * unit_ns > float(MAX_TIME_NS)).fill_null(
            False
        )
        context.reject_values(raw, is_out_of_range, OUT_OF_RANGE_PROBLEM, _TIME_FORMAT_HINT)
        numbers = numbers.set(is_out_of_range, None)
    if numbers.dtype.is_float():
        ticks_per_unit = unit_ns
        max_magnitude = _get_max_magnitude(numbers)
        while ticks_per_unit > 1 and max_magnitude * ticks_per_unit >= 2**52:
            ticks_per_unit //= 10
        blocks = (
            numbers.slice(start, _BLOCK_ROWS) for start in range(0, len(numbers), _BLOCK_ROWS)
        )
        return pl.concat([_scale_floats(block, unit_ns, ticks_per_unit) for block in blocks])
    if isinstance(numbers.dtype, pl.Decimal):
        return (numbers.to_physical() // (10**9 // unit_ns)).cast(pl.Int64)
    numbers = numbers.cast(pl.Int64)
    return numbers if unit_ns == 1 else numbers * unit_ns


def _scale_floats(numbers: pl.Series, unit_ns: int, ticks_per_unit: int) -> pl.Series:
    """Scale floats to nanoseconds, rounding each to a whole tick if that round-trips."""
    values = numbers.cast(pl.Float64).fill_null(0).to_numpy()
    rounded = np.rint(values * ticks_per_unit)
    times = rounded.astype(np.int64)
    times *= unit_ns // ticks_per_unit
    inexact_indices = np.flatnonzero(rounded / ticks_per_unit != values)
    fraction, integer_part = np.modf(values[inexact_indices])
    fraction_ns = np.rint(fraction * unit_ns).astype(np.int64)
    times[inexact_indices] = integer_part.astype(np.int64) * unit_ns + fraction_ns
    return pl.Series(times).set(numbers.is_null(), None)


def _convert_numeric_times(
    numbers: pl.Series, raw: pl.Series, context: ParseContext, inference: TimeInference
) -> pl.Series:
    if numbers.dtype.is_float() and not math.isfinite(numbers.sum()):
        numbers = numbers.fill_nan(None)
        is_infinite = numbers.is_infinite().fill_null(False)
        context.reject_values(raw, is_infinite, "is not a time", _TIME_FORMAT_HINT)
        numbers = numbers.set(is_infinite, None)
    min_value = float(cast(float, numbers.min() or 0))
    max_value = float(cast(float, numbers.max() or 0))
    magnitude = max(max_value, -min_value)
    saved_unit = inference.saved.time_unit if inference.saved else None
    if inference.time_format in (*NANOSECONDS_PER_UNIT, "excel"):
        unit = str(inference.time_format)
    elif (
        saved_unit is None
        and min_value >= SERIAL_1995
        and max_value < SERIAL_2050
        and _is_serial_date_column(numbers, raw.name, context)
    ):
        unit = "excel"
    else:
        unit = select_unit(magnitude, _has_compact_dates(numbers, max_value), inference.saved)
        if unit in ("ms", "us", "ns"):
            # Numbers up to this limit also fit the next coarser unit.
            coarser_limit = MAX_TIME_NS / (NANOSECONDS_PER_UNIT[unit] * 1000)
            if min_value <= coarser_limit < magnitude:
                numbers, unit = _reject_mixed_units(numbers, unit, raw, context)
                magnitude = float(_get_max_magnitude(numbers))
        if saved_unit not in (None, unit):
            context.add_note(
                f"the numbers in column {raw.name!r} are read as {unit}, because they are not "
                f"plausible times in the log's format, {saved_unit}."
            )
    if numbers.count():
        inference.unit, inference.magnitude = unit, magnitude
    if unit == "excel":
        milliseconds = ((numbers.cast(pl.Float64) - SERIAL_1970) * 86_400_000).round()
        return _scale_to_nanoseconds(milliseconds, NANOSECONDS_PER_UNIT["ms"], raw, context)
    if unit == "compact":
        return _parse_compact_dates(numbers, max_value, context)
    unit_ns = NANOSECONDS_PER_UNIT[unit]
    if numbers.dtype == pl.Int64 and unit_ns > 1 and magnitude * unit_ns < MAX_TIME_NS:
        return numbers * unit_ns
    return _scale_to_nanoseconds(numbers, unit_ns, raw, context)


def _reject_mixed_units(
    numbers: pl.Series, unit: str, raw: pl.Series, context: ParseContext
) -> tuple[pl.Series, str]:
    """Reject values outside the majority unit, such as milliseconds among Unix seconds."""
    unit_ns = NANOSECONDS_PER_UNIT[unit]
    values = numbers.cast(pl.Float64)
    min_ns, max_ns = PLAUSIBLE_RANGE_NS
    plausible_by_unit = {
        scale: values.is_between(min_ns / scale, max_ns / scale)
        for scale in NANOSECONDS_PER_UNIT.values()
    }
    majority_unit_ns = max(plausible_by_unit, key=lambda scale: plausible_by_unit[scale].sum())
    is_majority = plausible_by_unit[majority_unit_ns]
    is_outlier = values.abs() * majority_unit_ns > float(MAX_TIME_NS)
    for other_unit_ns, is_plausible in plausible_by_unit.items():
        is_outlier = is_outlier if other_unit_ns == majority_unit_ns else is_outlier | is_plausible
    # A counter that spans all magnitudes has no majority unit.
    if not is_majority.any() or (is_majority | is_outlier).sum() < 0.9 * numbers.count():
        return numbers, unit
    if is_majority.sum() < is_outlier.sum() and not (plausible_by_unit[unit_ns] & is_outlier).any():
        return numbers, unit
    unit_name = next(
        name for name, scale in NANOSECONDS_PER_UNIT.items() if scale == majority_unit_ns
    )
    problem = f"does not match the unit of the column's other Unix times, in {unit_name}"
    context.reject_values(raw, is_outlier, problem, _TIME_FORMAT_HINT)
    return numbers.set(is_outlier.fill_null(False), None), unit_name


def _is_serial_date_column(numbers: pl.Series, column: str, context: ParseContext) -> bool:
    """Return whether `numbers` are spreadsheet serial dates. Their order is the same if not."""
    is_serial_date = (
        bool(re.search("date|day", column, re.IGNORECASE)) or not numbers.dtype.is_integer()
    )
    interpretation, alternative_format = (
        ("spreadsheet serial dates", "s") if is_serial_date else ("seconds", "excel")
    )
    context.add_note(
        f"the numbers in column {column!r} are read as {interpretation}. "
        f"If that is wrong, set time_format (--time-format) to {alternative_format}."
    )
    return is_serial_date


def _has_compact_dates(numbers: pl.Series, max_value: float) -> bool:
    """Return whether over half of a sample are dates such as 20240131, of one length."""
    digits = str(int(max_value))
    if len(digits) not in COMPACT_FORMAT_BY_LENGTH or not "1950" <= digits[:4] <= "2099":
        return False
    sample = to_text(_sample_values(numbers).cast(pl.Float64))
    dates = sample.str.to_datetime(COMPACT_FORMAT_BY_LENGTH[len(digits)], strict=False)
    return (dates.is_not_null() & (sample.str.len_bytes() == len(digits))).sum() > len(sample) / 2


def _parse_compact_dates(numbers: pl.Series, max_value: float, context: ParseContext) -> pl.Series:
    length = len(str(int(max_value)))
    text = to_text(numbers.cast(pl.Float64))
    complete_text = text.set((text.str.len_bytes() != length).fill_null(False), None)
    if length not in COMPACT_FORMAT_BY_LENGTH:
        complete_text, length = text.clear(len(text)), 8
    times = _parse_with_pattern(complete_text, COMPACT_FORMAT_BY_LENGTH[length], context)
    return _reject_unparsed_times(text, times, context, "is not a date such as 20240131")


def _parse_with_pattern(text: pl.Series, pattern: str, context: ParseContext) -> pl.Series:
    """Return Unix nanoseconds, or null for text that does not match `pattern`."""
    pattern = pattern.replace(".%f", "%.f")  # Translate Python's directive for fractions.
    if re.search("%[HI]", pattern) and "%M" not in pattern:  # Polars requires %M with %H or %I.
        text = text + " 00"
        pattern = f"{pattern} %M"
    try:
        microsecond_times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"Cannot use time_format (--time-format) {pattern!r}: {reason}") from None
    times = _convert_temporal_times(microsecond_times, text, context)
    if "f" in pattern:  # Parsing to nanoseconds has no range check, so it comes second.
        nanosecond_times = text.str.to_datetime(pattern, time_unit="ns", strict=False, cache=False)
        return nanosecond_times.to_physical().set(times.is_null(), None)
    return times


def _parse_text_times(
    text: pl.Series, context: ParseContext, inference: TimeInference
) -> pl.Series:
    if (times := _parse_iso_times(text, context)) is not None:
        return times
    text = nullify_missing_markers(text, context)
    sample = _sample_values(text)
    is_numeric = sample.str.contains(r"^[-+]?[\d,]*\.?\d+([eE][-+]?\d+)?$").sum() >= len(sample) / 2
    if not is_numeric:
        field_order = inference.saved.date_order if inference.saved else None
        if inference.time_format in dates.DATE_FIELD_ORDERS:
            field_order = inference.time_format
        seconds, nanoseconds, evidence = dates.parse_dates(text, context, field_order)
        inference.date_evidence = evidence
        if evidence and seconds.null_count() > text.null_count() and not context.skip_bad_rows:
            dates.decide_date_order([evidence])  # An ambiguous order is the more useful error.
        _reject_unparsed_times(
            text, seconds, context, "is not a date or time in a supported format"
        )
        return (
            _scale_to_nanoseconds(seconds, NANOSECONDS_PER_UNIT["s"], text, context) + nanoseconds
        )
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        # Decimal, because Float64 lacks nanosecond precision.
        numbers = text.cast(pl.Decimal(38, 9), strict=False)
    if numbers.null_count() > text.null_count():
        numbers = normalize_number_text(text, context).cast(pl.Decimal(38, 9), strict=False)
    _reject_unparsed_times(
        text, numbers, context, "is not a number, unlike the column's other times"
    )
    return _convert_numeric_times(numbers, text, context, inference)


def _parse_iso_times(text: pl.Series, context: ParseContext) -> pl.Series | None:
    """Parse a column that has a single ISO 8601 format in one pass, or return None."""
    for variable_precision in (False, True):
        parsed = build_iso_time_expression(
            pl.first(), get_first_value(text) or "", variable_precision=variable_precision
        )
        if parsed is not None:
            with suppress(pl.exceptions.PolarsError):
                times = text.to_frame().lazy().select(parsed).collect(engine="streaming")
                return _convert_temporal_times(times.to_series(), text, context)
    return None
