"""Parse free-form date text. The order of day and month is inferred from all values."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import cast

import polars as pl

from pathkin.errors import InputError
from pathkin.tables.table import ParseContext

# The capture groups of `_DATE_PATTERN` that contain the year, the month and the day.
DATE_FIELD_ORDERS = {"day-first": "cba", "month-first": "cab", "year-first": "abc"}

# English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTH_BY_NAME = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"  # Ambiguous between juin and juillet.
}
# Ambiguous abbreviations, such as CST and IST, are omitted.
_ZONE_OFFSET_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}

_IGNORED_TEXT_PATTERN = (
    r"\p{M}|\(.*\)$|\[.*\]$|\b(?:at|of|de|um|uhr)\b"
    r"|\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b"
)
_TIME_OF_DAY_PATTERN = (
    r"(?:^|[\st:_])(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"\s*(?:(?<meridiem>[ap])\.?m\b\.?)?"
    rf"\s*(?<zone>(?:{'|'.join(_ZONE_OFFSET_HOURS)})\b)?"
    r"\s*(?:(?<sign>[-+])(?<offset_hours>\d\d?):?(?<offset_minutes>\d\d)?\b)?"
    r"(?: utc)?(?:\s|$)"
)
_FIELD_PATTERN = r"\d{1,4}|[a-z]+"
_DELIMITER_PATTERN = r"[-/.,\s年月日년월일]"
_DATE_PATTERN = (
    rf"^{_DELIMITER_PATTERN}*(?<a>{_FIELD_PATTERN})"
    rf"{_DELIMITER_PATTERN}+(?<b>{_FIELD_PATTERN})"
    rf"{_DELIMITER_PATTERN}+(?<c>{_FIELD_PATTERN}){_DELIMITER_PATTERN}*$"
)


@dataclass(frozen=True, slots=True)
class DateOrderEvidence:
    """What the numeric dates of one column, such as 01/02/24, show about their field order.

    Attributes:
        valid_counts: By order, the number of distinct texts that are valid dates in it.
        ranges: By order, the first and the last of those dates, if there is one.
        day_month_error: The error to raise if day-first and month-first fit equally, or None if
            they give the same dates.
        year_error: Likewise for year-first and the better of the other two.
    """

    source_name: str
    valid_counts: dict[str, int]
    ranges: dict[str, tuple[date, date]]
    day_month_error: str | None
    year_error: str | None

    @property
    def best_orders(self) -> list[str]:
        max_count = max(self.valid_counts.values())
        return [order for order, count in self.valid_counts.items() if count == max_count]


def decide_date_order(columns: Sequence[DateOrderEvidence]) -> str | None:
    """Return the one field order of all `columns`, or None if every order gives the same dates.

    Raises:
        InputError: The columns contradict each other, or several orders fit them.
    """
    if not columns:
        return None
    common_orders, narrowest = set(DATE_FIELD_ORDERS), columns[0]
    for column in columns:
        if common_orders.isdisjoint(column.best_orders):
            raise make_format_conflict_error(
                (narrowest.source_name, narrowest.best_orders[0]),
                (column.source_name, column.best_orders[0]),
            )
        if not common_orders.issubset(column.best_orders):
            common_orders, narrowest = common_orders.intersection(column.best_orders), column
    is_tie = {"day-first", "month-first"} <= common_orders
    if is_tie and (message := next(filter(None, (c.day_month_error for c in columns)), None)):
        raise InputError(message)
    order = "month-first" if "day-first" not in common_orders else "day-first"
    message = next(filter(None, (column.year_error for column in columns)), None)
    # 24/01/31 is valid in two orders. Events are close in time, so the shorter range is evidence,
    # but only for the far more common year-last orders.
    if "year-first" in common_orders and message:
        year_first_span = _compute_date_span(columns, "year-first")
        if order not in common_orders or year_first_span <= _compute_date_span(columns, order):
            raise InputError(message)
    return None if is_tie else order


def make_format_conflict_error(first: tuple[str, str], second: tuple[str, str]) -> InputError:
    """Return the error for two sources, each given as its name and its inferred time format."""
    return InputError(
        f"The times in {first[0]} parse as {first[1]}, and those in {second[0]} as {second[1]}. "
        "Set time_format (--time-format) if one format applies to all files, or convert the files."
    )


def _compute_date_span(columns: Sequence[DateOrderEvidence], order: str) -> timedelta:
    dates = [bound for column in columns for bound in column.ranges.get(order, ())]
    return max(dates) - min(dates) if dates else timedelta.max


def parse_dates(
    text: pl.Series, context: ParseContext, field_order: str | None
) -> tuple[pl.Series, pl.Series, DateOrderEvidence | None]:
    """Return Unix seconds (null for unparsable text), nanoseconds within each, and the evidence.

    There is evidence if `field_order` is None and the dates depend on it. They are then in the
    first of its `best_orders`, which the caller must confirm with `decide_date_order`.
    """
    distinct_texts = text.drop_nulls().unique(maintain_order=True)
    fields = _extract_date_fields(distinct_texts)
    days, evidence = _resolve_dates(fields, text, context, field_order)
    has_zone = fields["zone"].is_not_null() | fields["sign"].is_not_null()
    if has_zone.any() and not has_zone.filter(days.is_not_null()).all():
        context.add_note(f"some times in column {text.name!r} have no zone, and are read as UTC.")
    parsed = fields.select(
        "text",
        seconds=_build_seconds_expression() + days.cast(pl.Int64) * 86_400,
        nanoseconds=pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False),
    )
    rows = text.to_frame("text").join(parsed, on="text", how="left", maintain_order="left")
    return rows["seconds"], rows["nanoseconds"].fill_null(0), evidence


def _extract_date_fields(distinct_texts: pl.Series) -> pl.DataFrame:
    normalized = (
        pl.col("text")
        .str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all(_IGNORED_TEXT_PATTERN, "")
        .str.normalize("NFC")
        .str.replace(r"(\d)(?:st|nd|rd|th|er)\b", "${1}")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)", "$1-$2-$3 $4:$5:$6")
        .str.replace(r"^(\d\d?)([a-z]{3})(\d+)", "$1 $2 $3")
        .str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", " $1:$2:$3")
        .str.replace(r" (\d\d?) ?([ap]m)\b", " $1:00 $2")
    )
    return (
        distinct_texts.to_frame("text")
        .with_columns(normalized=normalized)
        .with_columns(
            time_of_day=pl.col("normalized").str.extract_groups(_TIME_OF_DAY_PATTERN),
            date=pl.col("normalized")
            .str.replace(_TIME_OF_DAY_PATTERN, " ")
            .str.extract_groups(_DATE_PATTERN),
        )
        .unnest("time_of_day", "date")
    )


def _cast_to_integer(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _build_seconds_expression() -> pl.Expr:
    """Build the seconds since 00:00 UTC of the date, or null for an invalid time of day."""
    hour = _cast_to_integer("hour").fill_null(0)
    minute = _cast_to_integer("minute").fill_null(0)
    second = _cast_to_integer("second").fill_null(0)
    offset_hours = _cast_to_integer("offset_hours").fill_null(0)
    offset_minutes = _cast_to_integer("offset_minutes").fill_null(0)
    meridiem = pl.col("meridiem")
    is_valid = (hour <= pl.when(meridiem.is_null()).then(23).otherwise(12)) & (minute < 60)
    is_valid |= (hour == 24) & (minute + second == 0) & meridiem.is_null()
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    zone_offset = (
        pl.col("zone").replace_strict(_ZONE_OFFSET_HOURS, default=0, return_dtype=pl.Int64) * 60
    )
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = (offset_hours * 60 + offset_minutes) * sign
    offset = pl.when(pl.col("sign").is_null()).then(zone_offset).otherwise(offset)
    return pl.when(is_valid & (second <= 60) & (offset_hours <= 14) & (offset_minutes < 60)).then(
        (hour * 60 + minute - offset) * 60 + second
    )


def _build_date_expression(field_order: str) -> pl.Expr:
    """Build the date that the three fields form in `field_order`, or null if it is invalid."""
    year_field, month_field, day_field = tuple(DATE_FIELD_ORDERS[field_order])
    year_length = pl.col(year_field).str.len_bytes()
    century = pl.when(year_length == 4).then(0).when(year_length == 2)
    full_year = _cast_to_integer(year_field) + century.then(
        pl.when(_cast_to_integer(year_field) < 69).then(2000).otherwise(1900)
    )
    month_from_name = pl.col(month_field).replace_strict(
        _MONTH_BY_NAME, default=None, return_dtype=pl.Int64
    )
    iso_text = pl.concat_str(
        full_year,
        month_from_name.fill_null(_cast_to_integer(month_field)),
        _cast_to_integer(day_field),
        separator="-",
    )
    return iso_text.str.to_date("%Y-%m-%d", strict=False).alias(field_order)


def _resolve_dates(
    fields: pl.DataFrame, text: pl.Series, context: ParseContext, field_order: str | None
) -> tuple[pl.Series, DateOrderEvidence | None]:
    """Return the date of each row of `fields`, using one field order for the whole column."""
    dates_by_order = fields.select(map(_build_date_expression, DATE_FIELD_ORDERS))
    day_first, month_first, year_first = dates_by_order
    # A month name or a leading four-digit year determines the field order.
    month_names = list(_MONTH_BY_NAME)
    has_month_name = fields["a"].is_in(month_names) | fields["b"].is_in(month_names)
    is_ambiguous = ~has_month_name & (fields["a"].str.len_bytes() <= 2)
    unambiguous_dates = year_first.zip_with(
        fields["a"].str.len_bytes() == 4, day_first.fill_null(month_first)
    )
    evidence = None
    if field_order is None:
        ambiguous_dates = dates_by_order.filter(is_ambiguous)
        if not any(dates.count() for dates in ambiguous_dates):
            return unambiguous_dates, None
        ambiguous_texts = fields["text"].filter(is_ambiguous)
        evidence = _collect_evidence(ambiguous_dates, ambiguous_texts, text, context)
        field_order = evidence.best_orders[0]
    dates = dates_by_order[field_order]
    # 31-Jan-24 starts with its year only if the caller says so.
    named_dates = unambiguous_dates if evidence else dates.fill_null(unambiguous_dates)
    return dates.zip_with(is_ambiguous.fill_null(False), named_dates), evidence


def _collect_evidence(
    dates_by_order: pl.DataFrame, distinct_texts: pl.Series, text: pl.Series, context: ParseContext
) -> DateOrderEvidence:
    def describe_first(mask: pl.Series, problem: str) -> str | None:
        if not mask.any():
            return None
        row_index = cast(int, text.index_of(distinct_texts.filter(mask)[0]))
        return str(context.make_value_error(text, row_index, problem))

    day_first, month_first, year_first = dates_by_order
    return DateOrderEvidence(
        context.name,
        {dates.name: dates.count() for dates in dates_by_order},
        {
            dates.name: (cast(date, dates.min()), cast(date, dates.max()))
            for dates in dates_by_order
            if dates.count()
        },
        describe_first(
            day_first.ne_missing(month_first),
            "could be day-first or month-first, and the other values do not determine which. "
            "Set time_format (--time-format) to day-first, month-first or a pattern such as "
            "'%d/%m/%Y %H:%M'.",
        ),
        describe_first(
            year_first.is_not_null() & year_first.ne_missing(day_first.fill_null(month_first)),
            "could start or end with its year. Set time_format (--time-format) to year-first, "
            "day-first, month-first or a pattern such as '%y/%m/%d'.",
        ),
    )
