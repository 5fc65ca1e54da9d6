"""Read delimited text in one Polars scan, or with `fallback_parser` if the file is irregular."""

import codecs
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice

import polars as pl

from pathkin.errors import ConfigError, InputError
from pathkin.tables import fallback_parser, limits
from pathkin.tables.files import (
    FileContent,
    decode_text,
    read_all_bytes,
    read_first_bytes,
)
from pathkin.tables.header import SAMPLE_ROWS, TextRows, count_expected_names, find_header
from pathkin.tables.iso import build_iso_time_expression
from pathkin.tables.table import ParseContext, SourceTable, TableOptions, escape_column_names
from pathkin.tables.text_statistics import TextStatistics, measure_text

_HEAD_BYTES = 1 << 18
_SEPARATORS = ("::", "\t", ";", "|", ",")  # Ties go to the one least likely within a value.
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_PLACEHOLDER_SEPARATOR = "\x1f"  # Neither parser accepts a multi-byte separator.
_NULL_MARKERS = ("NULL", "\\N")  # Database exports write these.


class DelimitedTable(SourceTable):
    """UTF-8 delimited text, such as CSV or TSV."""

    def __init__(self, content: FileContent, context: ParseContext, options: TableOptions) -> None:
        self.context = context
        context.null_markers = _NULL_MARKERS
        context.may_have_total_row = True
        head = _read_head(content, context.name)
        declaration = re.match(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', head, re.IGNORECASE)
        head = head[declaration.end() :] if declaration else head
        separator = _resolve_separator(options.separator) or (
            declaration[1] if declaration else None
        )
        separator = separator or _detect_separator(head, options.expected)
        self._sample_rows, end_line_numbers = _split_sample_rows(head, separator)
        context.first_row += bool(declaration)
        limits.check_column_count(max(map(len, self._sample_rows), default=0), context.name)
        header = find_header(self._sample_rows, options.expected, context)
        self.columns, self.has_header = escape_column_names(header.columns), header.is_present
        skip_lines = bool(declaration) + [0, *end_line_numbers][header.data_start]
        self._sample_rows = self._sample_rows[header.data_start :]
        self._row_name_offset = int(
            header.is_present and _has_row_names(self._sample_rows, len(self.columns))
        )
        self._field_index_by_column = {
            name: index for index, name in enumerate(self.columns, self._row_name_offset)
        }
        if self._row_name_offset:
            context.add_note(
                "the first field has no name in the header, and is read as a row number."
            )
        quoted = separator != "::"  # MovieLens does not escape quotes in titles.
        if len(separator.encode()) > 1:
            content = read_all_bytes(content).replace(
                separator.encode(), _PLACEHOLDER_SEPARATOR.encode()
            )
            separator = _PLACEHOLDER_SEPARATOR
        self._content = content
        width = len(self.columns) + self._row_name_offset
        self._layout = fallback_parser.DelimitedLayout(separator, quoted, skip_lines, width)
        # Polars would misparse these without raising an error.
        irregular_pattern = "\r(?!\n)|  |^ " if separator == " " else "\r(?!\n)"
        self._is_regular = not re.search(irregular_pattern, head, re.MULTILINE)

    def sample_column(self, column: str) -> pl.Series:
        cells = self._get_sample_cells(self._field_index_by_column[column])
        return pl.Series(column, cells, pl.String)

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        field_indices = [self._field_index_by_column[name] for name in columns]
        self._check_omitted_fields()
        if not self._statistics.has_capital_n:
            self.context.null_markers = ()  # Saves a comparison with every id.
        frame = None
        if self._is_regular and self._has_unambiguous_quotes():
            samples_by_field = {
                field_index: self._get_sample_cells(field_index)
                for field_index in field_indices
                if self._get_column_name(field_index) in numeric_columns
            }
            frame = self._scan_columns(field_indices, samples_by_field)
            if frame is None and samples_by_field:
                frame = self._scan_columns(field_indices, {})
        if frame is None:
            text = decode_text(read_all_bytes(self._content), self.context.name)
            frame = fallback_parser.read_rows(text, self._layout, field_indices, self.context)
        frame.columns = list(columns)
        return self._nullify_repeated_headers(frame) if self.has_header else frame

    @cached_property
    def _statistics(self) -> TextStatistics:
        return measure_text(self._content, self._layout)

    def _has_unambiguous_quotes(self) -> bool:
        # In TSV, two unescaped quotes can merge the rows between them.
        may_merge_rows = self._layout.separator == "\t" and self._statistics.quoted_newline_count
        return not (self._statistics.has_malformed_quotes or may_merge_rows)

    def _check_omitted_fields(self) -> None:
        statistics = self._statistics
        row_count = statistics.line_count
        if not statistics.has_malformed_quotes:
            row_count -= statistics.quoted_newline_count
        # A field that is present occupies at least the byte of its separator.
        field_count = max(row_count * self._layout.width, statistics.line_count * 2)
        if field_count - statistics.byte_count > limits.MAX_OMITTED_FIELD_COUNT:
            raise InputError(
                f"{self.context.name} has {self._layout.width:,} column(s), but its "
                f"{statistics.line_count:,} lines omit more than the limit of "
                f"{limits.MAX_OMITTED_FIELD_COUNT:,} fields. Remove the blank lines and the "
                "unused columns."
            )

    def _get_column_name(self, field_index: int) -> str:
        return self.columns[field_index - self._row_name_offset]

    def _get_sample_cells(self, field_index: int) -> list[str]:
        return [
            row[field_index]
            for row in self._sample_rows
            if len(row) > field_index and row[field_index]
        ]

    def _scan_columns(
        self, field_indices: Sequence[int], samples_by_field: dict[int, list[str]]
    ) -> pl.DataFrame | None:
        """Scan `field_indices`, with types inferred from `samples_by_field`; None on failure."""
        layout = self._layout
        schema: dict[str, pl.DataType] = {
            str(field_index): pl.String() for field_index in range(layout.width)
        }
        expressions = []
        spaces_per_time = {}
        for field_index in field_indices:
            expression = pl.nth(field_index)
            samples = samples_by_field.get(field_index)
            if samples and (dtype := _infer_number_dtype(samples)) is not None:
                schema[str(field_index)] = dtype
            elif (
                samples and (times := build_iso_time_expression(expression, samples[0])) is not None
            ):
                expression = times.alias(str(field_index))
                spaces_per_time[str(field_index)] = samples[0].count(" ")
            expressions.append(expression)
        scan = pl.scan_csv(
            self._content,
            has_header=False,
            schema=schema,
            separator=layout.separator,
            quote_char='"' if layout.quoted else None,
            skip_lines=layout.skip_lines,
            glob=False,
        )
        try:
            # Polars detects a row with too many fields only when it parses every column.
            frame = scan.select(expressions).collect(
                engine="streaming", optimizations=pl.QueryOptFlags(projection_pushdown=False)
            )
        except pl.exceptions.PolarsError:
            return None
        if not all(math.isfinite(column.sum()) for column in frame if column.dtype == pl.Float64):
            return None  # Retry as text, so that the error message can quote the value.
        time_space_count = sum(
            frame[name].count() * space_count for name, space_count in spaces_per_time.items()
        )
        # Counting whitespace is faster than trimming. The spaces in timestamps are not padding.
        statistics = self._statistics
        if may_have_padding := (
            statistics.has_other_whitespace
            or statistics.quoted_newline_count > 0
            or statistics.space_count > time_space_count
        ):
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars())
        text_columns = [column for column in frame if column.dtype == pl.String]
        if (
            may_have_padding
            and layout.quoted
            and any(column.str.starts_with('"').any() for column in text_columns)
        ):
            return None  # Polars keeps the quotes of a field that starts with a space.
        if not (may_have_padding or statistics.has_quotes):
            return frame  # Polars reads an unquoted empty field as null.
        return pl.DataFrame([nullify_empty_strings(column) for column in frame])

    def _nullify_repeated_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Set the repeated header rows of concatenated files to null."""
        if frame.width < 2 or any(dtype != pl.String for dtype in frame.dtypes):
            return frame
        is_header_row = pl.Series([True])
        for column in reversed(frame.get_columns()):
            is_header_row = is_header_row & (
                (column == column.name) | (column == f"\ufeff{column.name}")
            )
            if not is_header_row.any():
                return frame
        self.context.add_note(f"skipped {is_header_row.sum():,} repeated header row(s).")
        return frame.select(pl.when(~is_header_row.fill_null(False)).then(pl.all()))


def _infer_number_dtype(values: list[str]) -> pl.DataType | None:
    """Return a dtype that represents `values` exactly, or None: long decimals must stay text."""
    if all(re.fullmatch(r"-?\d{1,19}", value) for value in values):
        return pl.Int64()
    if all(re.fullmatch(r"-?\d{1,4}(\.\d*)?", value) for value in values):
        return pl.Float64()
    return None


def _has_row_names(rows: TextRows, column_count: int) -> bool:
    """Return whether every row starts with its row number in an unnamed field, as R writes."""
    rows = [row for row in rows if any(row)]
    return bool(rows) and all(
        len(row) == column_count + 1 and row[0] == str(row_number) and row[-1]
        for row_number, row in enumerate(rows, 1)
    )


def nullify_empty_strings(column: pl.Series) -> pl.Series:
    """Replace empty strings with null."""
    if column.dtype == pl.String and (column == "").any():
        return column.replace("", None)
    return column


def _resolve_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    if not isinstance(separator, str) or not re.fullmatch('[^"\r\n]+', separator):
        raise ConfigError(
            f"separator (--separator) must be a string such as ';', got {separator!r}."
        )
    return _SEPARATOR_ALIASES.get(separator, separator)


def _read_head(content: FileContent, source_name: str) -> str:
    data = read_first_bytes(content, _HEAD_BYTES)
    if len(data) == _HEAD_BYTES:  # Truncate at a line ending, which is a character boundary.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1))
        if end < 0:
            raise InputError(
                f"{source_name}: the first line is longer than the limit of 256 kB. "
                "Export only the columns in use, or add a header."
            )
        data = data[: end + 1]
    head = decode_text(data.removeprefix(codecs.BOM_UTF8), source_name)
    if "\0" in head[:4]:
        raise InputError(
            f"{source_name} is not UTF-8 text. If it is UTF-16, set encoding (--encoding)."
        )
    return head


def _split_sample_rows(head: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the 1-based line number on which each ends."""
    quoted = separator != "::"
    if len(separator) > 1:
        head = head.replace(separator, _PLACEHOLDER_SEPARATOR)
        separator = _PLACEHOLDER_SEPARATOR
    lines = list(islice(io.StringIO(head, newline=""), 5 * SAMPLE_ROWS))
    if quoted and '\\"' in head:
        lines = fallback_parser.convert_backslash_escapes(lines, separator, None)
    records = list(
        islice(fallback_parser.iter_records(lines, separator, quoted=quoted), SAMPLE_ROWS)
    )
    # A row with an unclosed quote still contributes its width. `load_columns` reports it.
    rows = [
        lines[end_line - 1].split(separator) if row is None else row for row, end_line in records
    ]
    return [[cell.strip() for cell in row] for row in rows], [end_line for _, end_line in records]


def _detect_separator(head: str, expected_keys: Collection[str]) -> str:
    """Return the separator that yields a recognized header, or else the most uniform rows."""

    def score_separator(separator: str) -> tuple[int, float, int]:
        rows = [row for row in _split_sample_rows(head, separator)[0] if any(row)]
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        if not width_counts:
            return 0, 0, 0
        width, row_count = width_counts.most_common(1)[0]
        name_match_count = max(count_expected_names(row, expected_keys) for row in rows[:50])
        uniformity = round(row_count / len(rows), 1)
        return name_match_count if name_match_count >= 2 else 0, uniformity, width

    scores = {
        separator: score_separator(separator) for separator in _SEPARATORS if separator in head
    }
    best_separator = max(scores, key=scores.__getitem__, default=",")
    name_match_count, uniformity, _ = scores.get(best_separator, (0, 0, 0))
    if not name_match_count and uniformity < 0.5 and score_separator(" ")[1] >= 0.9:
        return " "
    return best_separator
