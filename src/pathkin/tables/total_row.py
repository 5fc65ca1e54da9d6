"""Recognize the closing row of sums in a report or a worksheet."""

import re
from collections.abc import Callable

import polars as pl

from pathkin.tables.table import ParseContext, find_blank_rows

_LABEL_PATTERN = (
    r"(?i)^((grand|sub|overall|report)[- ]?)?"
    r"(totals?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?)( g[eé]n[eé]ral)?\s*:?$"
)
_AMOUNT_PATTERN = re.compile(r"[-+(]?[$€£¥]?\s?[\d.,'\s]*[$€£¥%)]?")
_TAIL_ROWS = 20


def nullify_total_row(
    raw: pl.DataFrame, context: ParseContext, is_record: Callable[[str, set[str]], bool]
) -> pl.DataFrame:
    """Set the last non-blank row to null if it has only a unique label such as Total, and amounts.

    Args:
        is_record: Takes the label's column and the row's other non-null columns, and returns
            whether the row is a complete record regardless, such as a purchase of the item Total.
    """
    tail = raw.tail(_TAIL_ROWS)
    if not context.may_have_total_row or not any(
        column.dtype == pl.String and column.str.contains(_LABEL_PATTERN).any() for column in tail
    ):
        return raw
    row_index = raw.height - tail.height + (~find_blank_rows(tail)).arg_true()[-1]
    cells = raw.slice(row_index, 1).cast(pl.String).row(0, named=True)
    value_columns = {name for name, text in cells.items() if text is not None}
    text_columns = [name for name in value_columns if not _AMOUNT_PATTERN.fullmatch(cells[name])]
    if row_index == 0 or len(text_columns) != 1:
        return raw
    label_column = text_columns[0]
    label = cells[label_column]
    if (
        not re.match(_LABEL_PATTERN, label)
        or (raw[label_column] == label).sum() > 1
        or is_record(label_column, value_columns - {label_column})
    ):
        return raw
    context.add_note(f"skipped row {row_index + context.first_row}, the closing {label!r} row.")
    return raw.select(pl.when(pl.int_range(pl.len()) != row_index).then(pl.all()))
