"""Convert the supported input formats to a `SetSource`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pathkin.compute.arrays import I64, Array, build_indptr
from pathkin.compute.pool import Pool
from pathkin.errors import InputError
from pathkin.sets import input_validation, set_ids
from pathkin.sets.packed import PackedSets
from pathkin.sets.segment import SetReader, make_flat_reader
from pathkin.store.ids import IdIndex


@dataclass(frozen=True, slots=True)
class SetSource:
    """Sets that can be read in chunks. Their values are validated when they are packed."""

    ids: IdIndex
    sizes: I64
    dimensions: int
    reader: SetReader

    def pack_sets(self, pool: Pool) -> PackedSets:
        """Pack the sets with the keys 0, 1, ..."""
        keys = np.arange(len(self.ids))
        format_name = set_ids.make_name_formatter(self.ids)
        return PackedSets.from_reader(
            self.reader, self.sizes, keys, self.dimensions, format_name, pool
        )


def from_sets(sets: Any, weights: Any, ids: Any, *, first_id: int = 0) -> SetSource:
    """Read 2-D arrays from a list or from a dict by id, or read one 3-D array."""
    if isinstance(sets, Mapping):
        if ids is not None:
            raise InputError("A dict of sets has its own ids. Omit ids, or pass a list.")
        sets, ids = list(sets.values()), list(sets)
    if isinstance(sets, str | bytes) or hasattr(sets, "columns") or not isinstance(sets, Iterable):
        raise InputError(
            f"Cannot use a {type(sets).__name__} as sets. Pass a list of 2-D arrays; "
            "for a file or a table use SetIndex.from_table."
        )
    is_stacked = isinstance(sets, np.ndarray) and sets.ndim == 3 and sets.size > 0
    sets = sets if is_stacked else list(sets)
    id_index = (
        IdIndex(np.arange(len(sets)) + first_id) if ids is None else set_ids.parse_unique_ids(ids)
    )
    if isinstance(weights, Mapping):
        weights = _order_weights_by_id(weights, id_index)
    for description, values in (("ids", id_index), ("lists of weights", weights)):
        if values is not None and (not hasattr(values, "__len__") or len(values) != len(sets)):
            raise InputError(
                f"There are {len(sets):,} sets, but not as many {description}. Pass one per set."
            )
    if is_stacked and (weights is None or getattr(weights, "shape", None) == sets.shape[:2]):
        return _from_stack(sets, weights, id_index)
    return _from_list(sets, weights, id_index)


def _order_weights_by_id(weights: Mapping[Any, Any], ids: IdIndex) -> list[Any]:
    ordered = [None] * len(ids)
    for code, values in zip(ids.get_codes(weights, "set"), weights.values(), strict=True):
        ordered[code] = values
    return ordered


def _from_stack(sets: Array, weights: Array | None, ids: IdIndex) -> SetSource:
    set_count, set_size, dimensions = sets.shape
    vectors = input_validation.to_numeric_array(sets, "the sets", "vectors")
    weight_array = (
        None
        if weights is None
        else input_validation.to_numeric_array(weights, "the sets", "weights")
    )

    def read_chunk(start: int, stop: int) -> tuple[Array, Array | None]:
        rows = vectors[start:stop].reshape(-1, dimensions)
        return rows, None if weight_array is None else weight_array[start:stop].reshape(-1)

    return SetSource(ids, np.full(set_count, set_size), dimensions, read_chunk)


def _from_list(sets: Iterable[Any], weights: Iterable[Any] | None, ids: IdIndex) -> SetSource:
    format_name = set_ids.make_name_formatter(ids)
    arrays: list[Array] = []
    for index, vectors in enumerate(sets):
        arrays.append(
            input_validation.validate_vectors(
                vectors, format_name(index), arrays[0].shape[1] if index else None
            )
        )
    weight_lists = None if weights is None else list(weights)

    def read_chunk(start: int, stop: int) -> tuple[Array, Array | None]:
        vectors = np.concatenate(arrays[start:stop], dtype=np.float64)
        if weight_lists is None:
            return vectors, None
        chunk_weights = [
            input_validation.validate_weights(
                weight_lists[index], len(arrays[index]), format_name(index)
            )
            for index in range(start, stop)
        ]
        return vectors, np.concatenate(chunk_weights)

    set_sizes = np.fromiter(map(len, arrays), np.int64, len(arrays))
    return SetSource(ids, set_sizes, arrays[0].shape[1] if arrays else 1, read_chunk)


def from_flat(vectors: Any, ids: Any, weights: Any) -> SetSource:
    """Read one row per vector, each with its set's id. A set's rows need not be consecutive."""
    vectors = input_validation.validate_vectors(vectors, "the flat array")
    if weights is not None:
        weights = input_validation.validate_weights(weights, len(vectors), "the flat array")
    id_index, codes = set_ids.factorize_ids(ids)
    if len(codes) != len(vectors):
        raise InputError(
            f"There are {len(vectors):,} vectors and {len(codes):,} ids. "
            "Pass one set id per vector."
        )
    set_sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    return SetSource(
        id_index, set_sizes, vectors.shape[1], make_flat_reader(vectors, weights, set_sizes, order)
    )


def from_windows(vectors: Array, ids: Any, weights: Array, windows: I64) -> SetSource:
    """Read rows as `from_flat` does, and aggregate each set's rows per window into one vector.

    That vector is their weighted mean, and its weight is the sum of theirs.
    """
    id_index, codes = set_ids.factorize_ids(ids)
    order = np.lexsort((windows, codes))
    is_new_window = (np.diff(codes[order]) != 0) | (np.diff(windows[order]) != 0)
    window_indptr = np.flatnonzero(np.concatenate([[True], is_new_window, [True]]))
    set_sizes = np.bincount(codes[order[window_indptr[:-1]]])
    indptr = build_indptr(set_sizes)

    def read_chunk(start: int, stop: int) -> tuple[Array, Array | None]:
        chunk_indptr = window_indptr[indptr[start] : indptr[stop] + 1]
        rows, window_starts = (
            order[chunk_indptr[0] : chunk_indptr[-1]],
            chunk_indptr[:-1] - chunk_indptr[0],
        )
        totals = np.add.reduceat(weights[rows], window_starts)
        relative_weights = weights[rows] / np.repeat(
            np.where(totals > 0, totals, 1), np.diff(chunk_indptr)
        )
        return np.add.reduceat(vectors[rows] * relative_weights[:, None], window_starts), totals

    return SetSource(id_index, set_sizes, vectors.shape[1], read_chunk)
