"""Items' ids, titles and attributes, by code."""

from collections.abc import Iterable, Mapping
from copy import copy
from difflib import get_close_matches
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.attributes import Attribute
from pathkin.catalog.id_lookup import parse_integer_id
from pathkin.catalog.item_table import ItemTable, encode_table
from pathkin.compute.arrays import I64, Array
from pathkin.errors import ConfigError, InputError, UnknownIdError
from pathkin.events.log import EventLog
from pathkin.results import Id
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.derived_section import DerivedSection
from pathkin.store.fork_safety import is_forked_after_polars
from pathkin.store.ids import format_id, to_id_list
lazy from pathkin.catalog import patches
lazy from pathkin.catalog.search import TitleIndex
lazy from pathkin.catalog.search.overlay import OverlayTitleIndex

# Longer lists of ids use `ItemTable.id_lookup`, which is built on first use.
_MAX_SCALAR_LOOKUPS = 32


class Catalog(ArrayBundle):
    """The optional items table and its updates. Immutable.

    Items with events have the log's codes. The table's other items follow, then the added ones.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        metadata: Mapping[str, Any],
        log: EventLog,
        title_section: DerivedSection | None = None,
    ) -> None:
        """`title_section` is the saved title index of a loaded model."""
        self.arrays = arrays
        self._log = log
        self._table = ItemTable(arrays, metadata, log, title_section)
        self._attributes = self._table.open_attributes()
        self._added_ids: list[Id] = []
        self._added_code_by_id: dict[str, int] = {}
        self._changed_titles: dict[int, str] = {}  # With the id for an item that has no title.
        self._updated_rowless_codes: frozenset[int] = frozenset()
        self._is_patched = False

    @classmethod
    def from_table(
        cls,
        table: pl.DataFrame | None,
        log: EventLog,
        attribute_types: Mapping[str, str] | None = None,
    ) -> Catalog:
        """Build the catalog from a frame of `read_items`. Types that are not given are inferred."""
        return cls(*encode_table(table, log, attribute_types or {}), log)

    @property
    def metadata(self) -> dict[str, Any]:  # type: ignore[override]
        """The metadata that belongs to `to_arrays`."""
        if not self.has_item_table:
            return {"attributes": None}
        types = self.attribute_types
        return {"attributes": list(types), "attribute_types": list(types.values())}

    def to_arrays(self) -> Mapping[str, Array]:
        """Return the arrays to save, with all updates merged. Every item keeps its code."""
        if self._is_patched or self._table.has_text_columns:
            return encode_table(self.to_table(), self._log, self.attribute_types)[0]
        return self.arrays

    @property
    def has_item_table(self) -> bool:
        return bool(self._attributes)

    @property
    def attribute_types(self) -> dict[str, str]:
        """The type of each attribute by name, without the title."""
        return {name: entry.type for name, entry in self._attributes.items() if name != "title"}

    @property
    def active_item_count(self) -> int:
        """The number of items that have events."""
        return len(self._log.items)

    def __len__(self) -> int:
        return self._table.item_count + len(self._added_ids)

    def get_id(self, code: int) -> Id:
        table = self._table
        if code < self.active_item_count:
            return self._log.items[code]
        if code >= table.item_count:
            return self._added_ids[code - table.item_count]
        return table.ids[table.row_by_code.item(code)]

    def get_id_and_title(self, code: int) -> tuple[Id, str]:
        """Return an item's id and title."""
        id, table = self.get_id(code), self._table
        if code in self._changed_titles:
            return id, self._changed_titles[code]
        row = table.row_by_code.item(code) if table.exists else -1
        return id, (row >= 0 and table.titles[row]) or str(id)

    def find_code(self, id: object) -> int:
        """Return an item's code, or -1."""
        if (code := self._log.items.find_code(id)) >= 0 or id is None:
            return code
        table = self._table
        if table.exists and (row := table.ids.find_code(id)) >= 0:
            return self.active_item_count + int(table.inactive_rows.searchsorted(row))
        return self._added_code_by_id.get(format_id(id).strip(), -1)

    def find_codes(self, ids: Iterable[object]) -> I64:
        """Return the code of each id, or -1."""
        is_array = isinstance(ids, np.ndarray) and ids.ndim == 1
        requested_ids: Any = ids if is_array else to_id_list(ids)
        if len(requested_ids) <= _MAX_SCALAR_LOOKUPS:
            return np.array([self.find_code(id) for id in requested_ids], np.int64)
        codes = self._table.id_lookup(requested_ids)
        for index in np.flatnonzero(codes < 0).tolist() if self._added_ids else ():
            codes[index] = self._added_code_by_id.get(format_id(requested_ids[index]).strip(), -1)
        return codes

    def get_code(self, id: object) -> int:
        """Return an item's code, or raise an error that suggests near ids and titles."""
        if (code := self.find_code(id)) >= 0:
            return code
        text = format_id(id)[:200]
        can_search_titles = (
            self.has_item_table and not text.isdigit() and not is_forked_after_polars()
        )
        title_matches = self.title_index.search_titles(text, 3) if can_search_titles else []
        near_matches = ", ".join(
            "{!r} ({!r})".format(*self.get_id_and_title(code)) for code, _ in title_matches
        )
        hint = (
            f"Near matches: {near_matches}."
            if near_matches
            else self._log.items.format_near_matches(id)
        )
        raise UnknownIdError(f"There is no item {text!r}. {hint}")

    def find_attribute(self, name: str) -> Attribute | None:
        if name in self._attributes:
            return self._attributes[name]
        # The reader escapes a name that Polars parses as a pattern.
        keys = (name.casefold(), name.casefold() + "_" * name.startswith(("^", "*")))
        return next((a for a in self._attributes.values() if a.name.casefold() in keys), None)

    def get_attribute(self, name: object, label: str) -> Attribute:
        """Return an attribute or the title by name, in any case. `label` names the option."""
        if attribute := self.find_attribute(str(name)):
            return attribute
        names = list(self._attributes)
        hint = f"Use one of: {', '.join(names[:50])}." if names else "Fit with items= (--items)."
        if matches := get_close_matches(str(name)[:80], names):
            hint = f"Near matches: {', '.join(map(repr, matches))}. {hint}"
        raise ConfigError(f"{label}: items have no attribute {name!r:.80}. {hint}")

    def get_values(self, codes: Iterable[int], names: Iterable[str]) -> list[dict[str, Any]]:
        """Return the typed values of the attributes `names` for each item, with None if missing."""
        attributes = [self.get_attribute(name, "fields (--fields)") for name in names]
        return [{entry.name: entry.get_value(code) for entry in attributes} for code in codes]

    def build_filter_indexes(self) -> None:
        """Build the indexes of ids and attributes, which are otherwise built on first use."""
        _ = self._table.id_lookup
        for name in self.attribute_types:
            _ = self._attributes[name].column.inverted_index

    def get_titles(self) -> pl.Series:
        """Return every title in code order, or the id if the item has none."""
        titles = self._table.get_titles().extend_constant("", len(self._added_ids))
        if codes := sorted(self._changed_titles):
            titles = titles.scatter(codes, [self._changed_titles[code] for code in codes])
        return titles

    @property
    def title_index(self) -> TitleIndex | OverlayTitleIndex:
        if not self._changed_titles:
            return self._table.title_index
        return OverlayTitleIndex(self._table.title_index, self._changed_titles, self.get_titles)

    def get_ids(self) -> pl.Series:
        """Return every id in code order."""
        if len(self) == self.active_item_count and not self._table.exists:
            return self._log.items.series
        added_ids = pl.Series(list(map(str, self._added_ids)), dtype=pl.String)
        ids = pl.concat([self._table.get_id_texts(), added_ids])
        return ids.cast(pl.Int64) if self._table.has_integer_ids else ids

    def to_frame(self, *, as_text: bool = False) -> pl.DataFrame:
        """Return `id`, `title` and the attributes, with one row per code and null if missing."""
        titles = self._table.get_stored_titles().extend_constant("", len(self._added_ids))
        if codes := sorted(self._changed_titles):
            pairs = map(self.get_id_and_title, codes)
            titles = titles.scatter(codes, ["" if text == str(id) else text for id, text in pairs])
        columns = {"id": self.get_ids(), "title": titles.replace("", None)}
        for name in self.attribute_types:
            columns[name] = self._attributes[name].to_series(len(self), as_text=as_text)
        return pl.DataFrame(columns)

    @property
    def row_by_code(self) -> I64:
        """Each code's row of `to_table`, or -1."""
        table = self._table
        rows = np.full(len(self), -1)
        if table.exists:
            rows[: table.item_count] = table.row_by_code
        new_codes = self._updated_rowless_codes | set(range(table.item_count, len(self)))
        rows[sorted(new_codes)] = np.arange(len(new_codes)) + rows.max() + 1
        return rows

    def to_table(self) -> pl.DataFrame | None:
        """Return the `table` argument of `from_table`, with all updates merged."""
        if not self.has_item_table:
            return None
        rows = self.row_by_code
        return self.to_frame(as_text=True)[rows.argsort()[np.count_nonzero(rows < 0) :]]

    def apply_updates(self, rows: Iterable[Mapping[str, Any]]) -> Catalog:
        """Return a catalog with the attributes in `rows` changed, and unknown items added.

        A row has the id under "item". None clears a value, and a later row overrides an earlier.

        Raises:
            InputError: A row is invalid, or a value has the wrong type. No row is applied.
        """
        if not (patch := patches.normalize_rows(rows)):
            return self
        updated = copy(self)
        updated._is_patched = True
        updated._attributes = dict(self._attributes) or {
            "title": patches.create_attribute("title", [])
        }
        ids = [row.pop("item") for row in patch]
        codes = self.find_codes(ids).tolist()
        if new_ids := [id for id, code in zip(ids, codes, strict=True) if code < 0]:
            updated._add_items(new_ids)
        table = self._table
        if rowless_codes := {
            code
            for code in codes
            if 0 <= code < table.item_count and (not table.exists or table.row_by_code[code] < 0)
        }:
            updated._updated_rowless_codes |= rowless_codes
        updates_by_name: dict[str, dict[int, tuple[str, Any]]] = {}
        for id, known_code, row in zip(ids, codes, patch, strict=True):
            code = known_code if known_code >= 0 else updated._added_code_by_id[id]
            for name, value in row.items():
                updates_by_name.setdefault(updated._ensure_attribute(name), {})[code] = id, value
        for name, updates in updates_by_name.items():
            attribute = updated._attributes[name]
            if attribute.is_untyped:
                attribute = patches.create_attribute(name, [value for _, value in updates.values()])
            updated._attributes[name] = patches.update_attribute(attribute, updates, len(updated))
        if title_updates := updates_by_name.get("title"):
            updated._changed_titles = updated._changed_titles | {
                code: id if title is None else format_id(title)
                for code, (id, title) in title_updates.items()
            }
        return updated

    def _ensure_attribute(self, name: str) -> str:
        """Return the stored name of an attribute, which is added if it is unknown."""
        if attribute := self.find_attribute(name):
            return attribute.name
        if len(self._attributes) >= patches.MAX_ATTRIBUTE_COUNT:
            raise InputError(
                f"update_items: items can have at most {patches.MAX_ATTRIBUTE_COUNT:,} attributes."
            )
        self._attributes[name] = patches.create_attribute(name, [])
        return name

    def _add_items(self, ids: list[str]) -> None:
        code_by_id = {id: code for code, id in enumerate(dict.fromkeys(ids), len(self))}
        convert_id = _require_integer_id if self._table.has_integer_ids else str
        self._added_ids = self._added_ids + list(map(convert_id, code_by_id))
        self._added_code_by_id = self._added_code_by_id | code_by_id
        self._changed_titles = self._changed_titles | {code: id for id, code in code_by_id.items()}


def _require_integer_id(text: str) -> Id:
    if (id := parse_integer_id(text)) is None:
        raise InputError(
            f"update_items: the model's item ids are 64-bit integers, and {text!r:.80} is not one. "
            "Use an integer, or fit the model with ids as text."
        )
    return id
