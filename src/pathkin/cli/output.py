"""Table, JSON and CSV output. User data is never interpreted as markup or as control codes."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal
lazy import csv

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.text import Text

from pathkin.results import to_json_value
lazy from pathkin.tables.spreadsheet_cells import escape_csv_formula

OutputFormat = Literal["table", "json", "csv"]

# Control codes, line separators, bidirectional overrides, and surrogates from undecodable bytes.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSI_BOLD = "1"
_ANSI_DIM = "2"
# The width of one East Asian character.
_MIN_COLUMN_WIDTH = 2


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with the characters that a terminal interprets escaped, as in `\\x1b`."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_stderr(message: str) -> None:
    """Print an escaped diagnostic message to stderr."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_stdout(text: str = "") -> None:
    """Print one escaped line of results to stdout."""
    print(escape_control_characters(text))


def format_count(count: int, noun: str) -> str:
    """Return "1 user" or "1,200 users"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _apply_style(text: str, ansi_code: str) -> str:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not sys.stdout.isatty():
        return text
    return f"\x1b[{ansi_code}m{text}\x1b[0m"


@dataclass(frozen=True, slots=True)
class DetailRow:
    """A line below a table row, indented from `column_index` and spanning the later columns."""

    text: str
    column_index: int = 0


type TableRow = Sequence[object] | DetailRow


def print_table(
    headers: Sequence[str], rows: Iterable[TableRow], *, max_width: int | None = None
) -> None:
    """Print a table with right-aligned numeric columns.

    Text wraps at `max_width`. The default is the terminal width, or no limit for a pipe or file.
    """
    rows = list(rows)
    data_rows = [row for row in rows if not isinstance(row, DetailRow)]
    is_numeric = [any(_is_number(row[index]) for row in data_rows) for index in range(len(headers))]
    formatted_rows = [[_format_table_cell(value) for value in row] for row in (headers, *data_rows)]
    widths = [max(map(cell_len, column)) for column in zip(*formatted_rows, strict=True)]
    if max_width is None and sys.stdout.isatty():
        max_width = shutil.get_terminal_size().columns
    if max_width is not None:
        _shrink_text_columns(widths, is_numeric, max_width - 2 * (len(widths) - 1))
    rendered_rows = (_render_row(cells, widths, is_numeric) for cells in formatted_rows)
    if header_text := "\n".join(next(rendered_rows)):
        print(_apply_style(header_text, _ANSI_BOLD))
    for row in rows:
        if isinstance(row, DetailRow):
            indent = sum(widths[: row.column_index]) + 2 * row.column_index + 2
            detail_width = max_width and max(max_width - indent, 10)
            for line in _wrap_text(escape_control_characters(row.text), detail_width):
                print(" " * indent + _apply_style(line, _ANSI_DIM))
        else:
            print(*next(rendered_rows), sep="\n")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _format_table_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.2e}"
    return f"{value:,}" if _is_number(value) else escape_control_characters(value)


def _shrink_text_columns(widths: list[int], is_numeric: list[bool], available_width: int) -> None:
    """Narrow the widest text columns in place until `sum(widths) <= available_width`."""
    text_indices = [index for index in range(len(widths)) if not is_numeric[index]]
    for index in text_indices:
        widths[index] = min(widths[index], max(available_width, _MIN_COLUMN_WIDTH))
    while text_indices and sum(widths) > available_width:
        widest_index = max(text_indices, key=widths.__getitem__)
        if widths[widest_index] <= _MIN_COLUMN_WIDTH:
            break
        widths[widest_index] -= 1


def _render_row(cells: list[str], widths: list[int], is_numeric: list[bool]) -> list[str]:
    lines = zip_longest(*map(_wrap_text, cells, widths, strict=True), fillvalue="")
    return [
        "  ".join(map(_pad_cell, line_cells, widths, is_numeric, strict=True)).rstrip()
        for line_cells in lines
    ]


def _pad_cell(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if align_right else text + padding


def _wrap_text(text: str, width: int | None) -> list[str]:
    """Wrap `text` at `width`. Truncation would drop a distinguishing suffix such as "Part II"."""
    if width is None or cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]


def print_json(value: Any) -> None:
    """Print result objects, lists or dicts as JSON."""
    print(json.dumps(to_json_value(value), indent=2))


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print CSV with spreadsheet formulas escaped. Lists, dicts and booleans are JSON-encoded."""
    # With its default "\r\n" terminator, the writer quotes cells that contain either character.
    writer = csv.writer(_PassthroughFile())
    for row in (headers, *rows):
        print(writer.writerow(map(_format_csv_cell, row)).removesuffix("\r\n"))


def _format_csv_cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=sys.stdout.isatty())
    text = escape_csv_formula("" if value is None else str(value))
    return escape_control_characters(text) if sys.stdout.isatty() else text


class _PassthroughFile:
    """Makes `writerow` return the formatted line."""

    def write(self, text: str) -> str:
        return text


def print_results(
    results: Sequence[Any],
    output_format: OutputFormat,
    headers: Sequence[str],
    rows: Iterable[TableRow],
) -> None:
    """Print all fields of `results` as JSON or CSV, or print `rows` as a table."""
    if output_format == "json":
        print_json(results)
    elif output_format == "csv":
        records = to_json_value(results)
        names = dict.fromkeys(name for record in records for name in record)
        column_names = list(names) or [name for name in headers if name != "#"]
        print_csv(column_names, (list(map(record.get, names)) for record in records))
    elif results:
        print_table(headers, rows)
