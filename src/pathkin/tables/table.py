"""The interface of an opened table: its column names, column loading and error context."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from pathkin.errors import InputError
from pathkin.tables.limits import check_column_count

# A query takes time linear in the width, so wider scans are sampled in one query.
_MAX_LAZILY_SAMPLED_COLUMNS = 200


class EmptySourceError(InputError):
    """A source has no usable row. It is skipped if other sources have rows."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TableOptions:
    """Options for opening a source.

    Attributes:
        expected: Normalized names (see `normalize_column_name`) that identify the header row.
        skip_bad_rows: None if the caller has no such option, so that no error message suggests it.
    """

    expected: Collection[str] = ()
    encoding: str | None = None
    separator: str | None = None
    sheet: str | int | Sequence[str | int] | None = None
    skip_bad_rows: bool | None = None


@dataclass(slots=True)
class ParseContext:
    """The origin of a table's columns. Converters report invalid values and notes to it.

    Attributes:
        first_row: The spreadsheet row number of the first data row.
        rejected_mask: The rejected rows, if `skip_bad_rows` is set and any were rejected.
        first_error: The location and cause of the first rejection.
        null_markers: The ids and labels that mean null, in a format without a null of its own.
        trims_text: Whether ids and labels still have to be trimmed.
        may_have_total_row: Whether the format is one that reports are exported in.
    """

    name: str
    first_row: int = 1
    skip_bad_rows: bool | None = None
    notes: list[str] = field(default_factory=list)
    rejected_mask: pl.Series | None = None
    first_error: str = ""
    null_markers: tuple[str, ...] = ()
    trims_text: bool = False
    may_have_total_row: bool = False

    def add_note(self, message: str) -> None:
        if (note := f"{self.name}: {message}") not in self.notes:
            self.notes.append(note)

    def make_value_error(self, raw: pl.Series, row_index: int, problem: str) -> InputError:
        """Return an error about the value of `raw` at `row_index`."""
        return InputError(f"{self.name}, {self._describe_value(raw, row_index, problem)}")

    def reject_values(self, raw: pl.Series, mask: pl.Series, problem: str, hint: str) -> None:
        """Raise for the first value of `raw` in `mask`; with `skip_bad_rows`, record `mask`."""
        if mask.any():
            self.report_row_error(self._describe_value(raw, mask.arg_true()[0], problem), hint)
            self.mark_rejected_rows(mask.fill_null(False))

    def report_row_error(self, description: str, hint: str) -> None:
        """Raise `InputError` for an invalid row; with `skip_bad_rows`, record the first error."""
        if not self.skip_bad_rows:
            if self.skip_bad_rows is not None:
                hint += ", or skip such rows with skip_bad_rows (--skip-bad-rows)"
            raise InputError(f"{self.name}, {description}. {hint}.")
        self.first_error = self.first_error or description

    def mark_rejected_rows(self, mask: pl.Series) -> None:
        self.rejected_mask = mask if self.rejected_mask is None else self.rejected_mask | mask

    def _describe_value(self, raw: pl.Series, row_index: int, problem: str) -> str:
        # Cast to text first: Python's types cannot represent every time that Polars can.
        value = (
            raw.slice(row_index, 1).cast(pl.String)[0]
            if raw.dtype.is_temporal()
            else raw[row_index]
        )
        text = "" if value is None else str(value)
        excerpt = text if len(text) <= 80 else f"{text[:80]}…"
        return f"row {row_index + self.first_row}, column {raw.name!r}: {excerpt!r} {problem}"


class SourceTable(ABC):
    """A table whose columns are known and whose rows are not loaded yet.

    Attributes:
        columns: Distinct names. Without a header they are "1", "2" and so on.
        partition_columns: The columns whose values are in the names of directories.
    """

    context: ParseContext
    columns: list[str]
    has_header = True
    partition_columns: tuple[str, ...] = ()

    @abstractmethod
    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        """Return `columns` with every row, including blank ones, to preserve row numbers.

        Cells of text files are trimmed strings or null. Columns in `numeric_columns` may be parsed
        as numbers or ISO times if that is lossless.
        """

    def sample_column(self, column: str) -> pl.Series:
        """Return a column's first values."""
        return self.load_columns([column]).to_series().head(100)


class FrameTable(SourceTable):
    """A Polars DataFrame, or a LazyFrame from which only the requested columns are loaded."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, context: ParseContext) -> None:
        self.context = context
        try:
            frame = _escape_frame_columns(frame, context.name)
            # Struct fields become columns such as `user.id`.
            while pl.Struct in frame.collect_schema().dtypes():
                frame = frame.unnest(pl.selectors.struct(), separator=".")
                frame = _escape_frame_columns(frame, context.name)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise make_unreadable_file_error(context.name, error) from None
        self._frame = frame
        self.columns = frame.collect_schema().names()

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        if isinstance(self._frame, pl.DataFrame):
            return pl.DataFrame([self._frame.get_column(name) for name in columns])
        try:
            return self._frame.select(columns).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise make_unreadable_file_error(self.context.name, error) from None

    def sample_column(self, column: str) -> pl.Series:
        if isinstance(self._frame, pl.DataFrame) or len(self.columns) > _MAX_LAZILY_SAMPLED_COLUMNS:
            return self._first_rows.get_column(column)
        return self._collect_first_rows(self._frame.select(column)).to_series()

    @cached_property
    def _first_rows(self) -> pl.DataFrame:
        return self._collect_first_rows(self._frame)

    def _collect_first_rows(self, frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        try:
            return frame.head(100) if isinstance(frame, pl.DataFrame) else frame.head(100).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise make_unreadable_file_error(self.context.name, error) from None


def escape_column_names(names: Sequence[str]) -> list[str]:
    """Append `_` to the names that Polars interprets as patterns: `*`, and those like `^x$`."""
    used_names, escaped_names = set(names), []
    for name in names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            while name in used_names:
                name += "_"
            used_names.add(name)
        escaped_names.append(name)
    return escaped_names


def _escape_frame_columns(
    frame: pl.DataFrame | pl.LazyFrame, source_name: str
) -> pl.DataFrame | pl.LazyFrame:
    """Check the width of `frame`, and apply `escape_column_names`."""
    names = frame.collect_schema().names()
    check_column_count(len(names), source_name)
    if (escaped_names := escape_column_names(names)) == names:
        return frame
    return frame.select(pl.nth(index).alias(name) for index, name in enumerate(escaped_names))


def find_blank_rows(frame: pl.DataFrame) -> pl.Series:
    """Return the mask of the rows in which every value is null."""
    if all(column.null_count() for column in frame):
        return frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    return pl.repeat(False, frame.height, eager=True)


def make_unreadable_file_error(name: str, error: BaseException) -> InputError:
    """Convert a library's exception about the file `name` to an `InputError`."""
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return InputError(f"Cannot read {name}: {reason}. Export it again as CSV or Parquet.")
