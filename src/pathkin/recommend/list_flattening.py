"""Flatten the caller's nested lists into one column and the length of each list."""

import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import F64, I64
from pathkin.errors import ConfigError
from pathkin.store.ids import to_id_list


def flatten_ids(lists: Any, name: str) -> tuple[I64, Iterable[object]]:
    """Return the length of each list of the parameter `name`, and their concatenated ids."""
    if isinstance(lists, str) or not isinstance(lists, Iterable):
        raise ConfigError(f"{name}= needs lists of ids, such as [[1, 2]]; got {lists!r}.")
    return _flatten_lists(lists)


def flatten_values(lists: Any, name: str, history_lengths: I64) -> Any:
    """Return the concatenated values of the parameter `name`, which has one per history item."""
    if isinstance(lists, str) or not isinstance(lists, Iterable):
        raise ConfigError(f"{name}= needs one list for each history; got {lists!r}.")
    row_lengths, values = _flatten_lists(lists)
    if len(row_lengths) != len(history_lengths):
        raise ConfigError(
            f"{name}= needs one list for each history; got {len(row_lengths)} lists for "
            f"{len(history_lengths)} histories."
        )
    if (is_mismatch := row_lengths != history_lengths).any():
        row = int(is_mismatch.argmax())
        location = f" at index {row}" if len(row_lengths) > 1 else ""
        raise ConfigError(
            f"{name}= needs one value for each item of the history; got {row_lengths[row]} for "
            f"{history_lengths[row]} items{location}."
        )
    return values


def flatten_numbers(lists: Any, name: str, history_lengths: I64) -> F64:
    """Return `flatten_values` as floats. None becomes NaN."""
    values = flatten_values(lists, name, history_lengths)
    try:
        numbers = np.array(values, np.float64)
        if numbers.ndim == 1 and not np.isinf(numbers).any():
            return numbers
    except TypeError, ValueError, OverflowError:
        pass
    raise ConfigError(f"{name}= needs one finite number, or None, for each item of the history.")


def is_polars_series(values: object) -> bool:
    pl = sys.modules.get("polars")  # `values` can be a Series only if Polars is imported.
    return pl is not None and isinstance(values, pl.Series)


def _flatten_lists(lists: Any) -> tuple[I64, Any]:
    if is_polars_series(lists) and isinstance(lists.dtype, pl.List | pl.Array):
        lists = lists.cast(pl.List(lists.dtype.inner))
        row_lengths = lists.list.len().fill_null(0)
        return row_lengths.to_numpy().astype(np.int64), lists.filter(row_lengths > 0).explode()
    if isinstance(lists, np.ndarray) and lists.ndim == 2:
        return np.full(len(lists), lists.shape[1], np.int64), lists.ravel()
    rows = [
        row if isinstance(row, np.ndarray) and row.ndim == 1 else to_id_list(row) for row in lists
    ]
    row_lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    nonempty_rows = [row for row in rows if len(row)]
    # Mixed dtypes would be promoted to floats, which cannot represent every integer id.
    dtypes = {getattr(row, "dtype", None) for row in nonempty_rows}
    if len(dtypes) == 1 and dtypes != {None}:
        return row_lengths, np.concatenate(nonempty_rows)
    return row_lengths, list(chain.from_iterable(nonempty_rows))
