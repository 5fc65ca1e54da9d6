"""Detect the header among the first rows of a text file or a worksheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pathkin.tables.columns import normalize_column_name
from pathkin.tables.table import EmptySourceError, ParseContext

TextRows = Sequence[Sequence[str]]

SAMPLE_ROWS = 200
# A number or a date, which is not a column name.
_DATA_VALUE_PATTERN = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*")


@dataclass(frozen=True, slots=True)
class TableHeader:
    """The column names, and the index of the first data row."""

    columns: list[str]
    data_start: int
    is_present: bool


def count_expected_names(row: Sequence[str], expected_keys: Collection[str]) -> int:
    """Count the distinct normalized cells of `row` that are in `expected_keys`."""
    return sum(
        name in expected_keys
        for name in {normalize_column_name(cell) for cell in row if len(cell) < 80}
    )


def find_header(
    rows: TextRows, expected_keys: Collection[str], context: ParseContext
) -> TableHeader:
    """Detect the header in `rows` of trimmed cells, and advance `context.first_row` past it."""
    value_counts = [sum(map(bool, row)) for row in rows]
    if not any(value_counts):
        raise EmptySourceError(f"{context.name} is empty. Provide a table with at least one row.")
    first_index = next(
        index for index, count in enumerate(value_counts) if count >= min(2, max(value_counts))
    )
    scores = [
        0
        if any(map(_DATA_VALUE_PATTERN.fullmatch, row))
        else count_expected_names(row, expected_keys)
        for row in rows
    ]
    if max(scores) >= 2 and count_expected_names(rows[first_index], expected_keys) < max(scores):
        first_index = scores.index(max(scores))
    elif not expected_keys:
        threshold = max(value_counts) / 2 + 0.5
        wide_rows = (index for index, count in enumerate(value_counts) if count > threshold)
        first_index = next(wide_rows, first_index)
    following_rows = [row for row in rows[first_index + 1 :] if any(row)]
    has_header = _is_header(rows[first_index], following_rows, expected_keys)
    if skipped_row_count := sum(bool(count) for count in value_counts[:first_index]):
        context.add_note(
            f"skipped {skipped_row_count} row(s) before the table, "
            f"which starts at row {first_index + 1}."
        )
    width = (
        len(rows[first_index]) if has_header else max(map(len, rows[first_index : first_index + 5]))
    )
    context.first_row += first_index + has_header
    columns = deduplicate_column_names(rows[first_index] if has_header else [""] * width)
    return TableHeader(columns, first_index + has_header, has_header)


def _is_header(
    row: Sequence[str], following_rows: TextRows, expected_keys: Collection[str]
) -> bool:
    name_match_count = count_expected_names(row, expected_keys)
    if name_match_count >= 2:
        return True
    if any(map(_DATA_VALUE_PATTERN.fullmatch, row)):
        # pandas labels unnamed columns 0, 1, 2, and vector dimensions are often numbered too.
        numbers = [cell for cell in row if _DATA_VALUE_PATTERN.fullmatch(cell)]
        is_consecutive = len(numbers) >= 2 and numbers == list(map(str, range(len(numbers))))
        return is_consecutive and (name_match_count > 0 or not row[0] or len(numbers) >= 4)
    if name_match_count:
        return True
    # No numeric cell. The row is data if a cell recurs in its column, or if the row differs from
    # the next one only in digits.
    if any(
        cell_text and cell_text == other_text
        for other_row in following_rows
        for cell_text, other_text in zip(row, other_row, strict=False)
    ):
        return False
    return not following_rows or _normalize_digits(row) != _normalize_digits(following_rows[0])


def _normalize_digits(row: Sequence[str]) -> list[str]:
    return [re.sub(r"\d+", "0", cell) for cell in row]


def deduplicate_column_names(names: Sequence[str]) -> list[str]:
    """Number unnamed columns, and suffix duplicates without changing their normalized names."""
    unique_names: dict[str, None] = {}
    for column_number, name in enumerate(names, 1):
        name = name or (f"({column_number})" if any(names) else str(column_number))
        while name in unique_names:
            name = f"{name} ({column_number})"
        unique_names[name] = None
    return list(unique_names)
