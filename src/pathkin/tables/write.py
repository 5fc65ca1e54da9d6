"""Write a table atomically, block by block."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from pathkin.store.atomic_write import write_atomically
from pathkin.store.fork_safety import require_polars
from pathkin.store.output_paths import check_table_output_path, translate_write_errors
from pathkin.tables.spreadsheet_cells import (
    FORMULA_PATTERN,
    SIGNED_NUMBER_PATTERN,
    escape_csv_formula,
)
from pathkin.tables.values import to_text

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frames: Iterable[pl.DataFrame] | pl.DataFrame, path: str | os.PathLike[str]) -> int:
    """Write `frames`, which share a schema, in the format of the suffix. Return the row count.

    Raises:
        StoreError: `path` has an unknown suffix or is not writable. Both are checked before the
            first frame is consumed.
    """
    require_polars("Writing a table")
    check_table_output_path(path)
    suffix = Path(path).suffix.lower()
    block_paths: list[Path] = []
    row_count = 0
    if isinstance(frames, pl.DataFrame):
        frames = [frames]
    with write_atomically(path) as temporary_path:
        for block_index, frame in enumerate(frames):
            row_count += frame.height
            with translate_write_errors(path, pl.exceptions.ComputeError):
                if suffix == ".parquet":
                    # Parquet has no append, so blocks are written separately and then merged.
                    block_paths.append(temporary_path.with_name(str(block_index)))
                    frame.write_parquet(block_paths[-1], compression="lz4", statistics=False)
                else:
                    _append_frame(frame, temporary_path, suffix, header=block_index == 0)
        if suffix == ".parquet":
            with translate_write_errors(path, pl.exceptions.ComputeError):
                scan = pl.scan_parquet(block_paths, glob=False) if block_paths else pl.LazyFrame()
                scan.sink_parquet(temporary_path)
    return row_count


def _append_frame(frame: pl.DataFrame, temporary_path: Path, suffix: str, *, header: bool) -> None:
    with temporary_path.open("ab") as file:
        if suffix in _SEPARATORS:
            escaped = pl.DataFrame([_escape_column_formulas(column) for column in frame])
            escaped.write_csv(file, separator=_SEPARATORS[suffix], include_header=header)
        else:
            frame.write_ndjson(file)


def _escape_column_formulas(column: pl.Series) -> pl.Series:
    """Apply the rule of `escape_csv_formula` to the values and the name of `column`."""
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime)):
        column = column if column.dtype == pl.String else to_text(column)
        is_formula = column.str.contains(FORMULA_PATTERN)
        if is_formula.any():
            column = (
                ("'" + column)
                .zip_with(is_formula & ~column.str.contains(SIGNED_NUMBER_PATTERN), column)
                .alias(column.name)
            )
    return column.alias(escape_csv_formula(column.name))
