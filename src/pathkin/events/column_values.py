"""Classify a column by a sample of its values."""

import re

import polars as pl

from pathkin.errors import PathkinError
from pathkin.tables.table import ParseContext, SourceTable
from pathkin.tables.time_units import DAY_NS, find_plausible_unit, parse_compact_date
from pathkin.tables.times import to_times
from pathkin.tables.values import to_numbers, to_text

# Spreadsheets store a time without a date on serial day 0.
_TIME_OF_DAY_PATTERN = r"^(1899-12-3[01] )?\d\d?:\d\d"
_DATE_PATTERN = re.compile(
    r"^(\d{4}-\d\d-\d\d|\d{4}/\d\d?/\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d\b"
    r"|\d\d?[- ][A-Z][a-z]{2}[- ]\d\d|[A-Z][a-z]{2,8} \d\d?, \d{4})"
)


def sample_values(table: SourceTable, column: str) -> pl.Series:
    # Clear the name, as Polars interprets some column names as regular expressions.
    values = table.sample_column(column).alias("")
    return values.drop_nulls() if values.null_count() else values


def sample_numbers(table: SourceTable, column: str) -> pl.Series | None:
    """Return the sample's numbers, or None if most of its values are something else."""
    values = sample_values(table, column)
    context = ParseContext("", skip_bad_rows=True)
    try:
        numbers = to_numbers(values, context).drop_nulls()
    except PathkinError:
        return None
    invalid_count = 0 if context.rejected_mask is None else context.rejected_mask.sum()
    return None if invalid_count > len(values) / 2 else numbers


def has_date_values(table: SourceTable, column: str) -> bool:
    values = sample_values(table, column)
    if values.dtype == pl.String:
        # In Python, because a Polars query per column is slow for thousands of columns.
        return len(values) > 0 and all(map(_DATE_PATTERN.match, values.to_list()))
    return values.dtype in (pl.Date, pl.Datetime)


def has_time_values(table: SourceTable, column: str) -> bool:
    """Return whether `column` contains dates or Unix times, as opposed to ratings or ids."""
    if has_date_values(table, column):
        return True
    numbers = sample_numbers(table, column)
    if numbers is None or numbers.is_empty():
        return False
    time_count = sum(
        bool(find_plausible_unit(number) or parse_compact_date(number))
        for number in numbers.filter(numbers.is_finite())
    )
    return time_count >= 0.9 * len(numbers)


def has_time_of_day_values(table: SourceTable, column: str) -> bool:
    values = sample_values(table, column)
    return values.dtype in (pl.String, pl.Time) and bool(
        to_text(values).str.contains(_TIME_OF_DAY_PATTERN).any()
    )


def has_same_days(table: SourceTable, first_column: str, second_column: str) -> bool:
    """Return whether two columns have times of the same days, allowing for time zones."""
    for date_order in ("day-first", "month-first"):
        try:
            first, second = (
                to_times(sample_values(table, column), ParseContext(""), date_order)
                for column in (first_column, second_column)
            )
        except PathkinError:
            continue
        if len(first) == len(second) and ((first - second).abs() < 2 * DAY_NS).all():
            return True
    return False


def join_date_and_time(date: pl.Series, time_of_day: pl.Series) -> pl.Series:
    """Concatenate `date` and `time_of_day` into one string column."""
    day = to_text(date).str.replace(r"[T ]00:00:00(\.0+)?$", "")
    day = day.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    return day + " " + to_text(time_of_day).str.replace("^1899-12-3[01] ", "")
