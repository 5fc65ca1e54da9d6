"""Parse delimited text row by row, for unescaped quotes, ragged rows and unusual line endings."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import polars as pl

from pathkin import progress
from pathkin.tables.table import ParseContext

_BLOCK_ROWS = 100_000
_MAX_FIELD_CHARACTERS = 2**31 - 1
_QUOTED_VALUE = r'"(?:[^"]++|"")*+"'


@dataclass(frozen=True, slots=True)
class DelimitedLayout:
    separator: str
    quoted: bool
    skip_lines: int
    width: int


def read_rows(
    text: str, layout: DelimitedLayout, field_indices: Sequence[int], context: ParseContext
) -> pl.DataFrame:
    """Return the fields at `field_indices` as text. Report malformed rows to `context`."""
    lines = io.StringIO(text, newline="").readlines()[layout.skip_lines :]
    if layout.quoted and '\\"' in text:
        lines = convert_backslash_escapes(lines, layout.separator, layout.width)
    records = iter_records(lines, layout.separator, quoted=layout.quoted, context=context)
    rows = enumerate(records, context.first_row)
    schema = {str(index): pl.String for index in field_indices}
    blocks = [pl.DataFrame(schema=schema)]
    rejected_indices = []
    with progress.track_stage(f"Reading {context.name} line by line", len(lines)) as advance:
        while block := list(islice(rows, _BLOCK_ROWS)):
            cells = []
            for row_number, (row, _) in block:
                if row is None or any(map(str.strip, row[layout.width :])):
                    context.report_row_error(
                        f"row {row_number}: {_describe_malformed_row(row, layout)}",
                        'Put the value in double quotes, with any quote inside it doubled ("")',
                    )
                    rejected_indices.append(row_number - context.first_row)
                    row = []
                cells.append(
                    [
                        row[index].strip() or None if index < len(row) else None
                        for index in field_indices
                    ]
                )
            blocks.append(pl.DataFrame(cells, schema=schema, orient="row"))
            advance(len(block))
    frame = pl.concat(blocks)
    if rejected_indices:
        context.mark_rejected_rows(
            pl.repeat(False, frame.height, eager=True).scatter(rejected_indices, True)
        )
    return frame


def _describe_malformed_row(row: list[str] | None, layout: DelimitedLayout) -> str:
    if row is None:
        return "a quoted value has no closing quote at the end of its field"
    excerpt = layout.separator.join(row)[:80]
    return f"{excerpt!r} has {len(row)} fields, and the table has {layout.width} columns"


def convert_backslash_escapes(lines: list[str], separator: str, width: int | None) -> list[str]:
    r"""Rewrite `\"` and `\\` as RFC 4180, if fewer rows are malformed as a result.

    The `escapechar` of the `csv` module would remove every other backslash too, as in `\N`.
    """
    if not (malformed_count := _count_malformed_rows(lines, separator, width)):
        return lines

    def convert_match(match: re.Match[str]) -> str:
        return match[1] or re.sub(
            r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", match[0]
        )

    field_start = rf"(?<![^{re.escape(separator)}\r\n])"
    pattern = rf'(?s){field_start} *"(?:[^"\\]++|\\.|"")*+"|\\(["\\])'
    converted = io.StringIO(re.sub(pattern, convert_match, "".join(lines)), newline="").readlines()
    is_better = _count_malformed_rows(converted, separator, width) < malformed_count
    return converted if is_better else lines


def _count_malformed_rows(lines: list[str], separator: str, width: int | None) -> int:
    reader = _create_reader((_trim_after_quotes(line, separator) for line in lines), separator)
    malformed_count = 0
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return malformed_count
        except csv.Error:
            malformed_count += 1
        else:
            malformed_count += width is not None and any(map(str.strip, row[width:]))


def _create_reader(lines: Iterable[str], separator: str, *, quoted: bool = True) -> Any:
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)  # The module has no limit per reader.
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )


def _trim_after_quotes(line: str, separator: str) -> str:
    if '" ' not in line:
        return line
    return re.sub(f'" +(?={re.escape(separator)}|[\r\n]|$)', '"', line)


def iter_records(
    lines: list[str], separator: str, *, quoted: bool, context: ParseContext | None = None
) -> Iterator[tuple[list[str] | None, int]]:
    """Yield each row's fields and the 1-based number of its last line.

    A line with an unclosed quote yields None, and parsing resumes on the next line.
    """
    has_literal_quotes = cache(lambda: not _is_written_with_quoting(lines, separator))
    end = 0
    while (start := end) < len(lines):
        remaining_lines = map(lines.__getitem__, range(start, len(lines)))
        reader = _create_reader(remaining_lines, separator, quoted=quoted)
        try:
            for row in reader:
                row_start, end = end, start + reader.line_num
                if (
                    end - row_start > 1
                    and separator == "\t"
                    and _are_complete_rows(lines[row_start:end], len(row))
                    and has_literal_quotes()
                ):
                    if context is not None:
                        context.add_note(
                            "a quote that is unclosed on its line is read as part of the value."
                        )
                    for index in range(row_start, end):
                        yield _repair_row(lines[index], separator), index + 1
                else:
                    yield row, end
        except csv.Error:
            end += 1
            yield _repair_row(lines[end - 1], separator), end


def _is_written_with_quoting(lines: list[str], separator: str) -> bool:
    """Return whether `lines` are valid RFC 4180, with a doubled quote or adjacent quoted fields.

    Either shows that the writer escapes quotes, so that none is a literal character.
    """
    pattern = re.compile(f'[^"{separator}]""[^"{separator}\\r\\n]|"{separator}"')
    return any(map(pattern.search, lines)) and not _count_malformed_rows(lines, separator, None)


def _are_complete_rows(lines: list[str], column_count: int) -> bool:
    """Return whether each of `lines` has at least `column_count` tab-separated fields."""
    return column_count > 1 and all(line.count("\t") + 1 >= column_count for line in lines)


def _repair_row(line: str, separator: str) -> list[str] | None:
    try:
        row: list[str] = next(_create_reader([_trim_after_quotes(line, separator)], separator))
    except csv.Error:
        if separator != "\t":
            return None
        # Most TSV writers do not quote, so in TSV a quote is part of a malformed value.
        row = [
            cell[1:-1].replace('""', '"') if re.fullmatch(_QUOTED_VALUE, cell) else cell
            for cell in map(str.strip, line.split(separator))
        ]
    return row
