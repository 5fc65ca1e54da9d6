"""Convert columns explicitly to ids, numbers and text, without silent rounding or loss."""

import math

import polars as pl

from pathkin.errors import InputError
from pathkin.tables.delimited import nullify_empty_strings
from pathkin.tables.spreadsheet_cells import SPREADSHEET_ERRORS
from pathkin.tables.table import ParseContext

# Missing-value markers of R, pandas and databases. Ids use `ParseContext.null_markers`.
MISSING_VALUE_MARKERS = ("NA", "NaN", "nan", "NaT", "<NA>", "NULL", "null", "None", "\\N")

_DECIMAL_POINT_PATTERN = r"^[-+]?[1-9]\d{0,2}([, '’\u00a0\u202f]\d{3})+(\.\d*)?$"
_DECIMAL_COMMA_PATTERN = r"^[-+]?(\d*|[1-9]\d{0,2}([. \u00a0\u202f]\d{3})+),\d+([eE][-+]?\d+)?$"
_AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def to_ids(raw: pl.Series, context: ParseContext) -> pl.Series:
    """Return Int64 ids for integers in range, and otherwise strings. Empty values become null."""
    dtype = raw.dtype
    if dtype == pl.Int64:
        return raw
    if dtype.is_decimal() and (raw == raw.floor()).all():
        return to_ids(raw.cast(pl.Int128), context)
    if dtype.is_integer():
        ids = raw.cast(pl.Int64, strict=False)
        return ids if ids.null_count() == raw.null_count() else raw.cast(pl.String)
    if dtype.is_float():
        return _convert_float_ids(raw, context)
    if dtype.is_nested():
        raise make_wrong_type_error(raw, context, "one id per row")
    ids = _clean_text(raw, context) if dtype == pl.String else raw
    if dtype != pl.String or str(ids.min()) < "$":  # One pass excludes "" and "#N/A".
        ids = to_text(ids)
        is_formula_error = ids.is_in(list(SPREADSHEET_ERRORS.values()))
        context.reject_values(
            ids, is_formula_error, "is a spreadsheet error, not an id", "Fix the formula"
        )
    return _strip_zero_fraction(ids, context)


def _convert_float_ids(raw: pl.Series, context: ParseContext) -> pl.Series:
    exact_integer_limit = 2.0 ** {"Float64": 53, "Float32": 24}.get(str(raw.dtype), 11)
    numbers = raw.cast(pl.Float64).fill_nan(None)
    context.reject_values(
        raw,
        numbers.abs() >= exact_integer_limit,
        "is too large for a floating-point column, which has lost its last digits",
        "Load the column as text or integers",
    )
    integers = numbers.cast(pl.Int64, strict=False)
    if (integers == numbers).all():
        return integers
    return raw.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _strip_zero_fraction(ids: pl.Series, context: ParseContext) -> pl.Series:
    """Strip ".0" if every id ends in it, as pandas writes integer columns that have nulls."""
    first_id = get_first_value(ids)
    if first_id is None or not first_id.endswith(".0"):
        return ids
    if not ids.str.contains(r"^-?(0|[1-9][0-9]*)\.0$").all():
        return ids
    context.add_note(
        f"every id in column {ids.name!r} ends in .0, so {first_id} is read as {first_id[:-2]}."
    )
    return ids.str.strip_suffix(".0")


def get_first_value(column: pl.Series) -> str | None:
    """Return the first non-null value of `column` as a string, or None."""
    if column.null_count() == len(column):
        return None
    return str(column[0] if column[0] is not None else column.drop_nulls()[0])


def to_clean_text(raw: pl.Series, context: ParseContext) -> pl.Series:
    """Return `to_text(raw)`, trimmed and with null markers replaced as in ids."""
    return nullify_empty_strings(_clean_text(to_text(raw), context))


def _clean_text(text: pl.Series, context: ParseContext) -> pl.Series:
    if context.trims_text:
        text = text.str.strip_chars()
    for marker in context.null_markers:
        if (is_marker := text == marker).any():
            text = text.set(is_marker.fill_null(False), None)
    return text


def to_text(raw: pl.Series) -> pl.Series:
    """Return any column as text, with a list's values joined by `|`."""
    dtype = raw.dtype
    if isinstance(dtype, pl.Array):
        return to_text(raw.arr.to_list())
    if isinstance(dtype, pl.List) and not dtype.inner.is_nested():
        text = raw.cast(pl.List(pl.String)).list.join("|")
    elif dtype.is_nested() or dtype in (pl.Object, pl.Duration):
        text = pl.Series(raw.name, [_flatten_value(value) for value in raw.to_list()], pl.String)
    elif dtype.is_float():
        text = raw.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif dtype == pl.Binary:
        try:
            text = raw.cast(pl.String)
        except pl.exceptions.PolarsError:  # Hashes.
            text = raw.bin.encode("hex")
    else:
        text = raw if dtype == pl.String else raw.cast(pl.String)
    return nullify_empty_strings(text)


def _flatten_value(value: object) -> str | None:
    if isinstance(value, list | dict):
        elements = value.values() if isinstance(value, dict) else value
        return "|".join(filter(None, map(_flatten_value, elements)))
    return None if value is None else str(value)


def to_numbers(raw: pl.Series, context: ParseContext) -> pl.Series:
    """Return finite Float64 numbers. Empty values and NaN become null."""
    if raw.dtype.is_numeric() or raw.dtype in (pl.Boolean, pl.Null):
        numbers = raw if raw.dtype == pl.Float64 else raw.cast(pl.Float64)
        if math.isfinite(numbers.sum()):  # One pass excludes NaN and infinity.
            return numbers
        numbers = numbers.fill_nan(None)
        is_invalid = numbers.is_infinite()
    elif raw.dtype.is_nested() or raw.dtype.is_temporal():
        raise make_wrong_type_error(raw, context, "numbers")
    else:
        raw = to_text(raw)
        numbers = raw.cast(pl.Float64, strict=False)
        if numbers.null_count() == raw.null_count() and math.isfinite(numbers.sum()):
            return numbers
        raw = nullify_missing_markers(raw, context)
        numbers = normalize_number_text(raw, context).cast(pl.Float64, strict=False)
        is_invalid = raw.is_not_null() & ~numbers.is_finite().fill_null(False)
    context.reject_values(raw, is_invalid, "is not a finite number", "Fix the value")
    return numbers


def nullify_missing_markers(text: pl.Series, context: ParseContext) -> pl.Series:
    """Trim `text`, and replace `MISSING_VALUE_MARKERS` with null."""
    text = nullify_empty_strings(text.str.strip_chars())
    is_marker = text.is_in(MISSING_VALUE_MARKERS).fill_null(False)
    if not is_marker.any():
        return text
    example = text.filter(is_marker)[0]
    context.add_note(
        f"{is_marker.sum():,} value(s) such as {example!r} in column {text.name!r} "
        "are read as null."
    )
    return text.set(is_marker, None)


def normalize_number_text(raw: pl.Series, context: ParseContext) -> pl.Series:
    """Rewrite numbers with a decimal point and no digit grouping. Other text is unchanged.

    The other values in the column determine what `1,234` means. If they do not, it is rejected.
    """
    text = raw.str.replace("−", "-", literal=True)
    is_ambiguous = text.str.contains(_AMBIGUOUS_NUMBER_PATTERN)
    has_decimal_comma = text.str.contains(_DECIMAL_COMMA_PATTERN) & ~is_ambiguous
    any_decimal_point = (text.str.contains(r"^[-+]?[\d,]*\.\d+$") & ~is_ambiguous).any()
    if has_decimal_comma.any() == any_decimal_point:
        is_unresolved = (
            is_ambiguous
            if any_decimal_point
            else is_ambiguous & text.str.contains(",", literal=True)
        )
        problem = "could contain a decimal separator or a thousands separator"
        context.reject_values(raw, is_unresolved, problem, "Write numbers as 1234.5")
    elif not any_decimal_point:
        has_decimal_comma |= is_ambiguous
    cell = pl.first()
    normalized = (
        pl.when(has_decimal_comma)
        .then(cell.str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True))
        .when(cell.str.contains(_DECIMAL_POINT_PATTERN))
        .then(cell.str.replace_all(r"[,'’\s]", ""))
        .otherwise(cell)
    )
    return text.to_frame().select(normalized).to_series()


def make_wrong_type_error(
    raw: pl.Series, context: ParseContext, expected_content: str
) -> InputError:
    return InputError(
        f"{context.name}: column {raw.name!r} has type {raw.dtype}, but must contain "
        f"{expected_content}. Convert it, or select another column."
    )
