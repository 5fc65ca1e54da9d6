"""Parse, filter and concatenate the ids of sets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, Mask
from pathkin.errors import InputError
from pathkin.sets.input_validation import SetNameFormatter
from pathkin.store.ids import IdIndex
lazy from pathkin.tables.in_memory import from_values
lazy from pathkin.tables.table import ParseContext
lazy from pathkin.tables.values import to_ids


def make_name_formatter(ids: IdIndex) -> SetNameFormatter:
    return lambda index: f"set {ids[index]!r}"


def _to_id_column(values: Any) -> pl.Series:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"The ids must be a list, not {values!r}. Write one id as [id].")
    if getattr(values, "ndim", 1) != 1:
        raise InputError("The ids must be one-dimensional. Pass a flat list.")
    if getattr(getattr(values, "dtype", None), "kind", "") in ("U", "S"):
        values = np.asarray(values).astype(str).tolist()
    elif hasattr(values, "to_pylist"):
        values = values.to_pylist()
    column = to_ids(from_values("ids", values), ParseContext("the ids", first_row=0))
    if column.has_nulls():
        index = column.is_null().arg_true()[0]
        raise InputError(f"Id {index} (counting from 0) is empty. Pass an integer or a string.")
    return column


def parse_unique_ids(values: Any) -> IdIndex:
    """Parse one id per set, and reject duplicates."""
    column = _to_id_column(values)
    if column.n_unique() < len(column):
        duplicate = column.filter(column.is_duplicated())[0]
        raise InputError(
            f"The id {duplicate!r} is used for more than one set. Pass unique ids; "
            "for one id per vector use SetIndex.from_flat."
        )
    return _to_id_index(column)


def factorize_ids(values: Any) -> tuple[IdIndex, I64]:
    """Return the distinct ids in order of first occurrence, and each value's code."""
    column = _to_id_column(values)
    ids = _to_id_index(column.unique(maintain_order=True))
    return ids, ids.find_codes(column)


def _to_id_index(column: pl.Series) -> IdIndex:
    # Copy: the column may share memory with an array that the caller modifies later.
    return IdIndex(np.array(column, np.int64) if column.dtype.is_integer() else column)


def find_exact_codes(ids: IdIndex, requested_ids: IdIndex) -> I64:
    """Return the code in `ids` of each of `requested_ids`, or -1. Whitespace is not stripped."""
    codes = ids.find_codes(requested_ids.series)
    matched_indices = np.flatnonzero(codes >= 0)
    is_exact = ids.series.gather(codes[matched_indices]).cast(str) == requested_ids.series.gather(
        matched_indices
    ).cast(str)
    codes[matched_indices[~is_exact.to_numpy()]] = -1
    return codes


def filter_ids(ids: IdIndex, mask: Mask) -> IdIndex:
    return _to_id_index(ids.series.filter(mask))


def concatenate_ids(ids: IdIndex, new_ids: IdIndex) -> IdIndex:
    """Append `new_ids`, converted to the type of `ids`. Each must round-trip through it."""
    if not len(ids) or not len(new_ids):
        return ids if len(ids) else new_ids
    old_column, new_column = ids.series, new_ids.series
    if old_column.dtype != new_column.dtype:
        converted = new_column.cast(old_column.dtype, strict=False)
        is_changed = converted.cast(str).ne_missing(new_column.cast(str))
        if is_changed.any():
            raise InputError(
                f"The index has integer ids, and {new_column.filter(is_changed)[0]!r} is not one. "
                "Pass an integer, or build the index with string ids."
            )
        new_column = converted
    return _to_id_index(pl.concat([old_column, new_column], rechunk=True))


def get_next_id(ids: IdIndex) -> int:
    """Return 1 more than the largest id that parses as an integer, or 0 if there is none."""
    max_id = ids.series.cast(pl.Int64, strict=False).max()
    return max_id + 1 if isinstance(max_id, int) else 0
