"""Dictionary-encoded attribute columns, and the index from their keys to items."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from pathkin.catalog import values
from pathkin.catalog.values import MISSING_KEY
from pathkin.compute.arrays import I64, Array, Mask, build_indptr
from pathkin.store.packed_strings import PackedStrings

# Up to this many keys of a scalar column are matched by comparing every item's cell code.
_MAX_SCANNED_KEYS = 2
# A key that at least 1 in this many items have gets a bitset, which is faster than its item list.
_BITSET_DENSITY = 128
_MAX_SUGGESTED_VALUES = 2_000


def expand_ranges(starts: Array, stops: Array) -> tuple[I64, I64]:
    """Return the concatenated ranges `starts[i]:stops[i]`, preceded by the `i` of each element."""
    lengths = (stops - starts).astype(np.int64)
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (starts - (lengths.cumsum() - lengths))[owners]


def find_sorted(sorted_values: Array, queries: Array) -> tuple[I64, Mask]:
    """Return the insertion index of each query in `sorted_values`, and whether it is present."""
    indices = sorted_values.searchsorted(queries)
    return indices, sorted_values.searchsorted(queries, "right") > indices


def _narrow_codes(codes: Array, distinct_count: int) -> Array:
    return codes.astype(np.min_scalar_type(distinct_count))


class Column:
    """Each item's index into the distinct cells, of which the first is the missing value.

    The cells of a scalar type are ascending keys, so that a range of values is a range of indices.
    """

    def __init__(self, type: str, cell_codes: Array, cells: Array | PackedStrings) -> None:
        self.type = type
        self.cell_codes = cell_codes
        self.cells = cells

    @classmethod
    def from_texts(cls, name: str, texts: Sequence[str], declared_type: str | None) -> Column:
        """Encode one text per item, where an empty text is missing."""
        code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(chain([""], texts)))}
        cell_codes = np.fromiter(map(code_by_cell.__getitem__, texts), np.int64, len(texts))
        attribute_type, keys = values.parse_cells(name, list(code_by_cell), declared_type)
        if keys is not None:
            cells, key_codes = np.unique(keys, return_inverse=True)
            return cls(attribute_type, _narrow_codes(key_codes, len(cells))[cell_codes], cells)
        encoded_cells = [cell.encode() for cell in code_by_cell]
        packed_cells = PackedStrings(
            np.frombuffer(bytearray().join(encoded_cells), np.uint8),
            build_indptr(np.fromiter(map(len, encoded_cells), np.int64)),
        )
        return cls(attribute_type, _narrow_codes(cell_codes, len(packed_cells)), packed_cells)

    @classmethod
    def from_arrays(cls, type: str, arrays: Mapping[str, Array], name: str) -> Column:
        is_scalar = type in values.SCALAR_TYPES
        cells = arrays[f"{name}_keys"] if is_scalar else PackedStrings.from_arrays(arrays, name)
        return cls(type, arrays[f"{name}_codes"], cells)

    def to_arrays(self, name: str) -> dict[str, Array]:
        cells = self.cells
        arrays = (
            cells.to_arrays(name) if isinstance(cells, PackedStrings) else {f"{name}_keys": cells}
        )
        return arrays | {f"{name}_codes": self.cell_codes}

    def get_cell(self, code: int) -> Any:
        """Return an item's key if the type is scalar, and otherwise its text."""
        cell_code = self.cell_codes.item(code) if code < len(self.cell_codes) else 0
        cells = self.cells
        return cells[cell_code] if isinstance(cells, PackedStrings) else cells.item(cell_code)

    @cached_property
    def has_time(self) -> bool:
        """Whether this is a date column with a value that is not midnight."""
        return self.type == "date" and bool(
            (np.asarray(self.cells)[1:] % values.MICROSECONDS_PER_DAY).any()
        )

    @cached_property
    def sample_values(self) -> dict[str, str]:
        """The first distinct elements of a text column by their lower case, for near matches."""
        cells = (str(self.cells[index]) for index in range(min(len(self.cells), 20_000)))
        elements = dict.fromkeys(chain.from_iterable(map(values.split_cell, cells)))
        return {text[:80].lower(): text[:80] for text in islice(elements, _MAX_SUGGESTED_VALUES)}

    @cached_property
    def _key_table(self) -> tuple[Array, I64, Array]:
        """The ascending distinct keys, and each cell's indices into them as CSR arrays."""
        cells = self.cells
        if not isinstance(cells, PackedStrings):
            return (
                cells,
                np.arange(len(cells) + 1),
                _narrow_codes(np.arange(len(cells)), len(cells)),
            )
        cell_keys = [values.compute_cell_keys(cells[index]) for index in range(len(cells))]
        keys, key_codes = np.unique(list(chain.from_iterable(cell_keys)), return_inverse=True)
        indptr = np.cumsum([0, *map(len, cell_keys)])
        return keys, indptr, _narrow_codes(key_codes, len(keys))

    @property
    def keys(self) -> Array:
        """The distinct keys, in ascending order."""
        return self._key_table[0] if isinstance(self.cells, PackedStrings) else self.cells

    def get_item_keys(self, codes: I64) -> tuple[I64, Array]:
        """Return pairs of an index into `codes` and a key of that item, as two arrays."""
        cell_codes = self.cell_codes[codes].astype(np.int64)
        if not isinstance(self.cells, PackedStrings):
            return np.arange(len(codes)), self.cells[cell_codes]
        keys, indptr, key_codes = self._key_table
        owners, indices = expand_ranges(indptr[cell_codes], indptr[cell_codes + 1])
        return owners, keys[key_codes[indices]]

    @cached_property
    def inverted_index(self) -> tuple[I64, I64, dict[int, Array]]:
        """The items of each key as CSR arrays, and the bitsets of the frequent keys."""
        keys, cell_indptr, key_codes = self._key_table
        item_count = len(self.cell_codes)
        items, indices = expand_ranges(
            cell_indptr[:-1][self.cell_codes], cell_indptr[1:][self.cell_codes]
        )
        item_key_codes = key_codes[indices]
        items = items[item_key_codes.argsort(stable=True)]
        counts = np.bincount(item_key_codes, minlength=len(keys))
        indptr = np.append(0, counts.cumsum())
        bitsets = {}
        for key_code in np.flatnonzero(counts * _BITSET_DENSITY >= max(item_count, 1)).tolist():
            mask = np.zeros(item_count, np.bool_)
            mask[items[indptr[key_code] : indptr[key_code + 1]]] = True
            bitsets[key_code] = np.packbits(mask)
        return indptr, items, bitsets

    def match_keys(self, keys: Array, out: Mask) -> None:
        """Set `out`, which must be all false, for the items that have any of `keys`."""
        indices, is_present = find_sorted(self.keys, keys)
        key_codes = indices[is_present].tolist()
        if self.type in values.SCALAR_TYPES and len(key_codes) <= _MAX_SCANNED_KEYS:
            for key_code in key_codes:
                out |= self.cell_codes == key_code
            return
        indptr, items, bitsets = self.inverted_index
        if selected_bitsets := [bitsets[code] for code in key_codes if code in bitsets]:
            union = selected_bitsets[0].copy()
            for bitset in selected_bitsets[1:]:
                union |= bitset
            out[:] = np.unpackbits(union, count=len(out)).view(np.bool_)
        for key_code in key_codes:
            if key_code not in bitsets:
                out[items[indptr[key_code] : indptr[key_code + 1]]] = True

    def match_range(self, low: float, high: float, out: Mask) -> None:
        """Set `out`, which must be all false, for the items with a key in `[low, high]`."""
        start, stop = int(self.keys.searchsorted(low)), int(self.keys.searchsorted(high, "right"))
        if start >= stop:
            return
        # Blocks stay in the CPU cache between the two comparisons.
        for offset in range(0, len(out), block_size := 1 << 16):
            codes = self.cell_codes[offset : offset + block_size]
            np.logical_and(codes >= start, codes < stop, out=out[offset : offset + block_size])

    def replace_cells(self, codes: I64, cells: Array, item_count: int) -> Column:
        """Return a column of `item_count` items, in which the items `codes` have `cells`."""
        added_count = item_count - len(self.cell_codes)
        if isinstance(self.cells, PackedStrings):
            distinct_texts = np.array([self.cells[i] for i in range(len(self.cells))], object)
            texts = distinct_texts[np.pad(self.cell_codes, (0, added_count))]
            texts[codes] = cells
            column = Column.from_texts("", texts.tolist(), self.type)
        else:
            keys = np.union1d(self.cells, cells)
            key_codes = _narrow_codes(keys.searchsorted(self.cells), len(keys))
            cell_codes = np.pad(key_codes[self.cell_codes], (0, added_count))
            cell_codes[codes] = keys.searchsorted(cells)
            is_used = keys == MISSING_KEY
            is_used[cell_codes] = True
            used_codes = _narrow_codes(is_used.cumsum() - 1, len(keys))
            column = Column(self.type, used_codes[cell_codes], keys[is_used])
        if "inverted_index" in vars(self):
            _ = column.inverted_index  # Otherwise the next query would have to build it.
        return column
