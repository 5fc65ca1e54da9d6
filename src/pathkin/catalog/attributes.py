"""One attribute of all items: a shared column, and the updates that override it."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog import values
from pathkin.catalog.columns import Column, expand_ranges, find_sorted
from pathkin.catalog.values import MISSING_KEY
from pathkin.compute.arrays import I64, Array, Mask
from pathkin.store.packed_strings import PackedStrings

# Beyond this many updated items, the updates are merged into a new column. This bounds their cost
# to a query and to the next update.
MAX_OVERRIDE_COUNT = 32_768


class Attribute:
    """Immutable. Items beyond the end of the column have no value unless they are overridden."""

    def __init__(self, name: str, load_column: Callable[[], Column], type: str = "") -> None:
        """`load_column` is called on first use. `type` defaults to the column's."""
        self.name = name
        self._type = type
        self._load_column = load_column
        self._loaded_columns: list[Column] = []  # Shared with the copies that updates create.
        # The overrides, by ascending item code. An item has one cell, and one or more keys.
        self._codes: I64 = np.empty(0, np.int64)
        self._cells: Array = np.empty(0)
        self._key_owners: I64 = self._codes
        self._keys: Array = np.empty(0)

    @classmethod
    def from_column(cls, name: str, column: Column, type: str = "") -> Attribute:
        return cls(name, partial(copy, column), type or column.type)

    @property
    def column(self) -> Column:
        if not self._loaded_columns:
            self._loaded_columns.append(self._load_column())
        return self._loaded_columns[0]

    @property
    def type(self) -> str:
        """One of "number", "boolean", "date", "text" and "list"."""
        return self._type or self.column.type

    @property
    def is_scalar(self) -> bool:
        return self.type in values.SCALAR_TYPES

    @property
    def is_untyped(self) -> bool:
        """Whether no item has had a value, so that the first update determines the type."""
        is_empty_text = self.type == "text" and self.name != "title" and len(self.column.cells) == 1
        return is_empty_text and not self._cells.any()

    def parse_key(self, text: str) -> float | None:
        """Return the key of a value in text form, or None if it has the wrong type."""
        if not self.is_scalar:
            return values.compute_text_key(text)
        key = values.parse_scalar_key(text, self.type)
        if key is None and self.type == "number" and text.lower() in ("true", "false"):
            keys = self.column.keys[1:4]
            return float(text.lower() == "true") if np.isin(keys, (0, 1)).all() else None
        return key

    def get_value(self, code: int) -> Any:
        """Return an item's typed value, or None."""
        index = int(self._codes.searchsorted(code))
        is_overridden = index < len(self._codes) and self._codes.item(index) == code
        cell = self._cells.item(index) if is_overridden else self.column.get_cell(code)
        if self.is_scalar:
            return values.decode_key(cell, self.type, self.column.has_time)
        return (values.split_cell(cell) if self.type == "list" else cell) or None

    def get_groups(self, codes: I64) -> tuple[I64, Array]:
        """Return the groups of the items `codes` as CSR arrays: `indptr` and keys.

        An item has a group per list element, and none for a missing value.
        """
        is_stored = (codes < len(self.column.cell_codes)) & ~find_sorted(self._codes, codes)[1]
        stored_owners, stored_keys = self.column.get_item_keys(codes[is_stored])
        owners, indices = expand_ranges(
            self._key_owners.searchsorted(codes), self._key_owners.searchsorted(codes, "right")
        )
        owners = np.append(np.flatnonzero(is_stored)[stored_owners], owners)
        keys = np.append(stored_keys, self._keys[indices])
        is_group = keys != MISSING_KEY if self.is_scalar else keys >= 0
        owners, keys = owners[is_group], keys[is_group]
        indptr = np.append(0, np.bincount(owners, minlength=len(codes)).cumsum())
        return indptr, keys[owners.argsort(stable=True)]

    def match_keys(self, keys: Array, item_count: int) -> tuple[Mask, Mask]:
        """Return the mask of the items that have any of `keys`, and of the keys that occur."""
        mask = np.zeros(item_count, np.bool_)
        stored_count = len(self.column.cell_codes)
        self.column.match_keys(keys, mask[:stored_count])
        mask[stored_count:] = MISSING_KEY in keys
        is_known = find_sorted(self.column.keys, keys)[1]
        if len(self._codes):
            is_match = np.isin(self._keys, keys)
            self._override_mask(mask, is_match)
            if not is_known.all():
                is_known |= np.isin(keys, self._keys[is_match])
        return mask, is_known & mask.any()

    def match_range(self, low: float, high: float, item_count: int) -> Mask:
        """Return the mask of the items with a key in `[low, high]`. `low` must be finite."""
        mask = np.zeros(item_count, np.bool_)
        self.column.match_range(low, high, mask[: len(self.column.cell_codes)])
        self._override_mask(mask, (self._keys >= low) & (self._keys <= high))
        return mask

    def _override_mask(self, mask: Mask, is_match: Mask) -> None:
        if self.is_scalar:
            mask[self._codes] = is_match
        else:
            mask[self._codes] = False
            mask[self._key_owners.compress(is_match)] = True

    def override_cells(
        self, cell_by_code: Mapping[int, Any], type: str, item_count: int
    ) -> Attribute:
        """Return a copy in which the items have these cells: keys if scalar, or else texts."""
        codes = np.array(sorted(cell_by_code), np.int64)
        cells = [cell_by_code[code] for code in codes.tolist()]
        updated = copy(self)
        updated._type = type
        cell_array = np.array(cells, np.float64 if self.is_scalar else object)
        updated._codes, updated._cells = _replace_pairs(self._codes, self._cells, codes, cell_array)
        if len(updated._codes) > MAX_OVERRIDE_COUNT:
            return Attribute.from_column(self.name, updated.merge_overrides(item_count), type)
        if self.is_scalar:
            updated._key_owners, updated._keys = updated._codes, updated._cells
        else:
            cell_keys = [values.compute_cell_keys(cell) for cell in cells]
            updated._key_owners, updated._keys = _replace_pairs(
                self._key_owners,
                self._keys,
                codes.repeat(list(map(len, cell_keys))),
                np.array(list(chain.from_iterable(cell_keys))),
            )
        return updated

    def merge_overrides(self, item_count: int) -> Column:
        """Return a column with the current values of `item_count` items."""
        if not len(self._codes) and len(self.column.cell_codes) == item_count:
            return self.column
        return self.column.replace_cells(self._codes, self._cells, item_count)

    def to_series(self, item_count: int, *, as_text: bool = False) -> pl.Series:
        """Return the values in code order: typed, or as text that parses to the same values."""
        column = self.merge_overrides(item_count)
        cells = column.cells
        if isinstance(cells, PackedStrings):
            series = cells.to_series().replace("", None)
            if self.type == "list" and not as_text:
                element = pl.element().str.strip_chars()
                series = series.str.split("|").list.eval(element.filter(element != ""))
        elif as_text:
            decoded_values = (values.decode_key(key, self.type) for key in cells.tolist())
            series = pl.Series(
                [values.format_value(v) or None for v in decoded_values], dtype=pl.String
            )
        else:
            series = pl.Series(cells).replace(MISSING_KEY, None)
            if self.type == "date":
                series = series.cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
            elif self.type == "boolean":
                series = series.cast(pl.Boolean)
        return series.gather(column.cell_codes.astype(np.int64)).alias(self.name)


def _replace_pairs(codes: I64, data: Array, new_codes: I64, new_data: Array) -> tuple[I64, Array]:
    """Replace the pairs whose code is in `new_codes`. Both code arrays are ascending."""
    _, replaced = expand_ranges(
        codes.searchsorted(new_codes), codes.searchsorted(new_codes, "right")
    )
    if len(replaced):
        codes, data = np.delete(codes, replaced), np.delete(data, replaced)
    indices = codes.searchsorted(new_codes)
    data = data.astype(new_data.dtype, copy=False)
    return np.insert(codes, indices, new_codes), np.insert(data, indices, new_data)
