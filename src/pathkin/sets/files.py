"""Read sets from long-format tables and from .npy and .npz files."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pathkin import durations
from pathkin.compute.arrays import Array
from pathkin.errors import ConfigError, InputError
from pathkin.sets import sources
from pathkin.sets.sources import SetSource
from pathkin.tables.columns import (
    ColumnRole,
    ColumnSelector,
    build_name_variants,
    collect_expected_keys,
    find_columns,
    make_missing_column_error,
)
from pathkin.tables.read import read_sources
from pathkin.tables.table import EmptySourceError, ParseContext, SourceTable, TableOptions
from pathkin.tables.times import check_time_format, to_times
from pathkin.tables.values import make_wrong_type_error, to_ids, to_numbers

_ID_ROLE = ColumnRole(
    "id",
    build_name_variants("id", ids="set"),
    build_name_variants("key", ids="user customer item product doc document object group"),
)
_VECTOR_ROLE = ColumnRole(
    "vector", build_name_variants("vector vectors embedding embeddings vec emb")
)
_WEIGHT_ROLE = ColumnRole("weight", build_name_variants("weight weights"))
_TIME_ROLE = ColumnRole("time", build_name_variants("time timestamp ts date datetime"))


@dataclass(frozen=True, slots=True, kw_only=True)
class SetTableOptions:
    """Which columns to read; see `SetIndex.from_table`."""

    id: ColumnSelector = None
    vector: ColumnSelector | Sequence[str] = None
    weight: ColumnSelector = None
    time: ColumnSelector = None
    window: durations.Duration | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        check_time_format(self.time_format)
        if self.window is None and self.time:
            raise ConfigError("The time column requires a window: set window (--window) too.")


def read_sets(
    source: Any, table_options: SetTableOptions, *, allow_missing_ids: bool = False
) -> SetSource:
    """Read a table, .npy or .npz file. With `allow_missing_ids`, rows without ids are one set."""
    input_sources = source if isinstance(source, list | tuple) else [source]
    for input_source in input_sources:
        if isinstance(input_source, str | os.PathLike) and Path(input_source).suffix.lower() in (
            ".npy",
            ".npz",
        ):
            if len(input_sources) > 1:
                raise InputError(f"NumPy files are read one at a time. Pass only {input_source}.")
            if table_options.window is not None and not allow_missing_ids:
                raise ConfigError(
                    f"{input_source} has no times for window (--window). Pass a table."
                )
            return _from_numpy(input_source, allow_missing_ids)
    window_ns = (
        None
        if table_options.window is None
        else durations.parse_duration_ns("window", table_options.window)
    )
    dimension_counts: list[int] = []
    options = TableOptions(
        expected=collect_expected_keys([_ID_ROLE, _VECTOR_ROLE, _WEIGHT_ROLE, _TIME_ROLE])
    )
    frame, _ = read_sources(
        source,
        options,
        lambda table: _convert_table(table, table_options, allow_missing_ids, dimension_counts),
    )
    if frame["weight"].has_nulls() and frame["weight"].count():
        raise InputError(
            "Only some of the tables have weights. Add weights to all tables or to none."
        )
    vectors, weights = frame["vector"].to_numpy(), frame["weight"].fill_null(1).to_numpy()
    if window_ns is None:
        return sources.from_flat(vectors, frame["id"], weights)
    return sources.from_windows(
        vectors, frame["id"], weights, frame["time"].to_numpy() // window_ns
    )


def _from_numpy(path: str | os.PathLike[str], allow_missing_ids: bool) -> SetSource:
    try:
        loaded = np.load(Path(path).expanduser(), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays: dict[str, Array] = {"vectors": loaded}
        else:
            with loaded:
                arrays = dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = (
            getattr(error, "strerror", None) or "it is not a complete file of non-object arrays"
        )
        raise InputError(
            f"Cannot read {path}: {reason}. Pass a file that numpy.save or numpy.savez wrote, "
            "without Python objects."
        ) from None
    if "vectors" not in arrays:
        if arrays.keys() & {"ids", "weights"} or not arrays:
            raise InputError(
                f"{path} has no array named 'vectors'. Save the vectors with that name."
            )
        return sources.from_sets(arrays, None, None)
    vectors = arrays.pop("vectors")
    ids = arrays.pop("ids", None)
    weights = arrays.pop("weights", None)
    if arrays:
        raise InputError(
            f"{path} has an array {next(iter(arrays))!r}. Keep only 'vectors', 'ids' and 'weights'."
        )
    if vectors.ndim == 3:
        return sources.from_sets(vectors, weights, ids)
    if ids is not None:
        return sources.from_flat(vectors, ids, weights)
    if not allow_missing_ids:
        raise InputError(
            f"{path} has no set id for its vectors. Save a 3-D array, or use "
            "numpy.savez(path, vectors=..., ids=...) with one id per vector."
        )
    return sources.from_sets([np.atleast_2d(vectors)], None if weights is None else [weights], None)


def _convert_table(
    table: SourceTable,
    table_options: SetTableOptions,
    allow_missing_ids: bool,
    dimension_counts: list[int],
) -> pl.DataFrame:
    """Return the columns id, vector, weight and, for windows, time."""
    raw_columns, context = _load_columns(table, table_options, allow_missing_ids)
    row_count = len(raw_columns["vector"])
    if not row_count:
        raise EmptySourceError(f"{context.name} has no rows. Give at least one vector.")
    columns = {
        "id": to_ids(raw_columns["id"], context)
        if "id" in raw_columns
        else pl.zeros(row_count, pl.Int64, eager=True),
        "vector": _parse_vectors(raw_columns["vector"], context, dimension_counts),
        "weight": pl.repeat(None, row_count, dtype=pl.Float64, eager=True),
    }
    if "weight" in raw_columns:
        columns["weight"] = weights = to_numbers(raw_columns["weight"], context)
        context.reject_values(
            raw_columns["weight"], weights < 0, "is negative", "Give a weight of 0 or more"
        )
    if "time" in raw_columns:
        columns["time"] = to_times(raw_columns["time"], context, table_options.time_format)
    for role, column in raw_columns.items():
        context.reject_values(
            column, columns[role].is_null(), f"is no {role}", "Give every row one"
        )
    return pl.DataFrame(columns)


def _load_columns(
    table: SourceTable, table_options: SetTableOptions, allow_missing_ids: bool
) -> tuple[dict[str, pl.Series], ParseContext]:
    """Return each role's column, with one row per vector."""
    context, names = table.context, table.columns
    dimension_columns = (
        table_options.vector if isinstance(table_options.vector, list | tuple) else ()
    )
    roles = [
        _ID_ROLE,
        _WEIGHT_ROLE,
        *([] if dimension_columns else [_VECTOR_ROLE]),
        *([_TIME_ROLE] if table_options.window else []),
    ]
    selectors = {role.name: getattr(table_options, role.name) for role in roles}
    column_by_role = find_columns(names, roles, selectors, context.name)
    for role in roles:
        if (
            role.name not in column_by_role
            and role is not _WEIGHT_ROLE
            and not (allow_missing_ids and role is _ID_ROLE)
        ):
            raise make_missing_column_error(names, role, context.name)
    frame = table.load_columns(list(dict.fromkeys(column_by_role.values())))
    raw_columns = {role: frame[name] for role, name in column_by_role.items()}
    if dimension_columns:
        vector_columns = [
            find_columns(names, [_VECTOR_ROLE], {"vector": selector}, context.name)["vector"]
            for selector in dimension_columns
        ]
        values = pl.DataFrame(
            [to_numbers(column, context) for column in table.load_columns(vector_columns)]
        )
        raw_columns["vector"] = values.select(vector=pl.concat_arr(pl.all())).to_series()
    elif raw_columns["vector"].dtype == pl.String:
        try:
            raw_columns["vector"] = raw_columns["vector"].str.json_decode(pl.List(pl.Float64))
        except pl.exceptions.PolarsError:
            raise make_wrong_type_error(
                raw_columns["vector"], context, "lists of numbers such as [0.5, 2]"
            ) from None
    dtype = raw_columns["vector"].dtype
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_nested():
        return _explode_sets(raw_columns, context)
    return raw_columns, context


def _explode_sets(
    raw_columns: dict[str, pl.Series], context: ParseContext
) -> tuple[dict[str, pl.Series], ParseContext]:
    """Convert one row per set to one row per vector."""
    list_columns = {
        role: _to_list_column(column)
        for role, column in raw_columns.items()
        if column.dtype.is_nested()
    }
    set_sizes = list_columns["vector"].list.len().fill_null(0)
    context.reject_values(
        raw_columns["vector"], set_sizes == 0, "is an empty set", "Give it a vector"
    )
    for column in list_columns.values():
        is_mismatched = column.list.len().ne_missing(set_sizes)
        context.reject_values(
            column, is_mismatched, "does not have one value per vector", "Match the set's size"
        )
    frame = pl.DataFrame(raw_columns | list_columns).explode(list(list_columns))
    columns = {role: frame[role].alias(column.name) for role, column in raw_columns.items()}
    return columns, ParseContext(f"{context.name} (counting one row per vector)")


def _to_list_column(column: pl.Series) -> pl.Series:
    return column.arr.to_list() if isinstance(column.dtype, pl.Array) else column


def _parse_vectors(
    column: pl.Series, context: ParseContext, dimension_counts: list[int]
) -> pl.Series:
    """Return an array column. `dimension_counts` accumulates the vector length of each table."""
    if not isinstance(column.dtype, pl.List | pl.Array) or not column.dtype.inner.is_numeric():
        raise make_wrong_type_error(column, context, "lists of numbers")
    lengths = (
        column.arr.len() if isinstance(column.dtype, pl.Array) else column.list.len()
    ).fill_null(0)
    named_lengths = lengths.alias(column.name)
    context.reject_values(
        named_lengths, lengths == 0, "numbers make no vector", "Give every row a vector"
    )
    dimension_counts.append(lengths[0])
    problem = f"numbers, where the first vector has {dimension_counts[0]}"
    context.reject_values(
        named_lengths, lengths != dimension_counts[0], problem, "Use one embedding model"
    )
    element_type = pl.Float32 if column.dtype.inner == pl.Float32 else pl.Float64
    vectors = column.cast(pl.Array(element_type, dimension_counts[0]))
    values = vectors.to_numpy()
    is_finite = np.isfinite(values.max(axis=1)) & np.isfinite(values.min(axis=1))
    if not is_finite.all():
        row = int(is_finite.argmin())
        raise InputError(
            f"{context.name}, row {row + context.first_row}, column {column.name!r}: the vector "
            "contains NaN, infinity or null. Fix or remove it."
        )
    return vectors
