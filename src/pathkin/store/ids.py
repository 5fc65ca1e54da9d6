"""The mapping between external ids and the dense codes that kernels use."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import polars as pl
lazy from rapidfuzz import fuzz, process

from pathkin.compute.arrays import I64, Array, Mask
from pathkin.errors import UnknownIdError
from pathkin.results import Id
from pathkin.store.fork_safety import is_forked_after_polars
from pathkin.store.packed_strings import PackedStrings

# Up to this count, scalar lookups are fastest and do not import Polars.
_MAX_SCALAR_LOOKUPS = 256
# A join scans every known id. These are the costs of one binary search, in scanned ids.
_NUMBER_SEARCH_COST = 32
_TEXT_SEARCH_COST = 600


def format_id(value: object) -> str:
    """Format an id as in a text file, so that 1270, 1270.0 and "1270" are one id."""
    if isinstance(value, str):
        return value
    if type(value) is int:  # Much faster than checking the abstract types below.
        return str(value)
    if isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def to_id_list(ids: Any) -> list[Any]:
    """Return ids as a list, from an iterable or a single id."""
    return [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)


def gather_ids(ids: pl.Series, codes: Array) -> pl.Series:
    """Return `ids.gather(codes)`, without deadlocking in a forked process."""
    if ids.dtype == pl.Int64:
        return pl.Series(ids.name, ids.to_numpy().take(codes))
    if is_forked_after_polars():
        return pl.Series([ids[code] for code in codes.tolist()], dtype=ids.dtype)
    return ids.gather(codes)


class IdIndex:
    """Distinct ids, all int64 or all text. An id's index is its code."""

    def __init__(
        self, values: I64 | PackedStrings | pl.Series, sort_order: Array | None = None
    ) -> None:
        """Take an int64 array, packed strings, or an Int64 or String column."""
        self._source_values = values
        if sort_order is not None:
            self._sort_order = sort_order

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str) -> IdIndex:
        values = arrays[name] if name in arrays else PackedStrings.from_arrays(arrays, name)
        return cls(values, arrays[f"{name}_order"])

    def to_arrays(self, name: str) -> dict[str, Array]:
        values = self._values
        packed = values.to_arrays(name) if isinstance(values, PackedStrings) else {name: values}
        return packed | {f"{name}_order": self._sort_order}

    @cached_property
    def _values(self) -> I64 | PackedStrings:
        if isinstance(self._source_values, np.ndarray | PackedStrings):
            return self._source_values
        if self._source_values.dtype.is_integer():
            return self._source_values.to_numpy()
        return PackedStrings.from_series(self._source_values)

    @cached_property
    def _sort_order(self) -> Array:
        if isinstance(self._values, PackedStrings):
            if is_forked_after_polars():
                return np.argsort(np.array(self.series.to_list(), object))
            return self.series.arg_sort().to_numpy().astype(np.int64)
        return np.argsort(self._values)

    @cached_property
    def series(self) -> pl.Series:
        """All ids in code order."""
        source_values = self._source_values
        return (
            source_values.to_series()
            if isinstance(source_values, PackedStrings)
            else pl.Series(source_values)
        )

    def __len__(self) -> int:
        return len(self._source_values)

    def __getitem__(self, code: int) -> Id:
        values = self._values
        return values[code] if isinstance(values, PackedStrings) else int(values.item(code))

    def find_code(self, id: object) -> int:
        """Return the code of an id, or -1."""
        if id is None:  # A null value is not the id "None".
            return -1
        text = format_id(id)
        values, sort_order = self._values, self._sort_order
        requested_id: Id = text
        if isinstance(values, PackedStrings):
            index = bisect_left(sort_order.data, text, key=values.__getitem__)
        else:
            try:
                requested_id = int(text)
                index = int(values.searchsorted(np.int64(requested_id), sorter=sort_order))
            except ValueError, OverflowError:
                index = len(sort_order)
            if str(requested_id) != text:  # "007" is not 7.
                index = len(sort_order)
        if index < len(sort_order) and self[sort_order.item(index)] == requested_id:
            return int(sort_order.item(index))
        return self.find_code(text.strip()) if text != text.strip() else -1

    def find_codes(self, ids: Iterable[object]) -> I64:
        """Return the code of each id, or -1."""
        if isinstance(ids, np.generic) or not hasattr(ids, "dtype"):
            ids = to_id_list(ids)
        max_scalar_count = (
            _MAX_SCALAR_LOOKUPS
            if self._is_numeric
            else max(_MAX_SCALAR_LOOKUPS, len(self) // _TEXT_SEARCH_COST)
        )
        if len(ids) <= max_scalar_count or is_forked_after_polars():  # type: ignore[arg-type]
            return np.array([self.find_code(id) for id in ids], np.int64)
        return self._find_codes_vectorized(ids)

    @property
    def _is_numeric(self) -> bool:
        source_values = self._source_values
        if isinstance(source_values, np.ndarray | PackedStrings):
            return isinstance(source_values, np.ndarray)
        return source_values.dtype.is_integer()

    def _find_codes_vectorized(self, ids: Iterable[object]) -> I64:
        requested_ids = (
            pl.Series(ids) if isinstance(ids, np.ndarray) and ids.dtype.kind in "iuU" else ids
        )
        if not isinstance(requested_ids, pl.Series) or not (
            requested_ids.dtype.is_integer()
            or requested_ids.dtype in (pl.String, pl.Categorical, pl.Enum)
        ):
            texts = [None if id is None else format_id(id) for id in requested_ids]
            requested_ids = pl.Series(texts, dtype=pl.String)
        if not requested_ids.dtype.is_integer() or not self._is_numeric:
            requested_ids = requested_ids.cast(pl.String)
        codes = (
            self._find_numeric_codes(requested_ids)
            if self._is_numeric
            else self._find_codes_by_join(requested_ids)
        )
        if requested_ids.dtype == pl.String and len(unmatched_indices := np.flatnonzero(codes < 0)):
            unmatched_ids = requested_ids.gather(unmatched_indices)
            if not (stripped := unmatched_ids.str.strip_chars()).equals(unmatched_ids):
                codes[unmatched_indices] = self._find_codes_vectorized(stripped)
        return codes

    def _find_numeric_codes(self, requested_ids: pl.Series) -> I64:
        integer_ids = requested_ids.cast(pl.Int64, strict=False)
        if requested_ids.dtype == pl.String:  # "007" is not 7.
            integer_ids = integer_ids.set(
                integer_ids.cast(pl.String).ne_missing(requested_ids), None
            )
        if len(requested_ids) * _NUMBER_SEARCH_COST >= len(self):
            return self._find_codes_by_join(integer_ids)
        values, search_keys = np.asarray(self._values), integer_ids.fill_null(0).to_numpy()
        codes = self._sort_order.take(
            values.searchsorted(search_keys, sorter=self._sort_order), mode="clip"
        )
        return np.where(
            (values[codes] == search_keys) & integer_ids.is_not_null().to_numpy(), codes, -1
        )

    def _find_codes_by_join(self, requested_ids: pl.Series) -> I64:
        table = self.series.to_frame("id").with_row_index("code")
        joined = requested_ids.to_frame("id").join(
            table, on="id", how="left", maintain_order="left"
        )
        return joined["code"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)

    def get_code(self, id: object, entity_type: str) -> int:
        """Return the code of an id.

        Raises:
            UnknownIdError: There is no such id. The message lists similar ones.
        """
        code = self.find_code(id)
        if code < 0:
            raise UnknownIdError(
                f"There is no {entity_type} {format_id(id)[:200]!r}. {self.format_near_matches(id)}"
            )
        return code

    def get_codes(self, ids: Iterable[object], entity_type: str) -> I64:
        """Return the code of each id, or raise as `get_code` does."""
        requested_ids = to_id_list(ids)
        codes = self.find_codes(requested_ids)
        if len(codes) and codes.min() < 0:
            self.get_code(requested_ids[int(codes.argmin())], entity_type)
        return codes

    def build_mask(self, exclude: Iterable[object] | None, only: Iterable[object] | None) -> Mask:
        """Return a mask of the codes in `only` and not in `exclude`. Unknown ids are ignored."""
        mask = np.full(len(self) + 1, only is None)
        if only is not None:
            mask[self.find_codes(only)] = True
        if exclude is not None:
            mask[self.find_codes(exclude)] = False
        return mask[:-1]

    def format_near_matches(self, id: object) -> str:
        """Return a message that lists the ids most similar to `id`, among the first 20,000."""
        known_ids = [str(self[code]) for code in range(min(len(self), 20_000))]
        matches = process.extract(
            format_id(id)[:200], known_ids, scorer=fuzz.ratio, processor=str.casefold, limit=3
        )
        return f"Near matches: {', '.join(repr(text) for text, _, _ in matches) or 'none'}."
