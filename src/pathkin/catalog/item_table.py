"""The stored items table, which all catalogs derived from it by updates share."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.attributes import Attribute
from pathkin.catalog.columns import Column
from pathkin.catalog.id_lookup import IdLookup, IntegerIdLookup, TextIdLookup
from pathkin.compute.arrays import I64, Array
from pathkin.events.log import EventLog
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.derived_section import DerivedSection
from pathkin.store.fork_safety import require_polars
from pathkin.store.ids import IdIndex
from pathkin.store.packed_strings import PackedStrings
lazy from pathkin.catalog.search import TitleIndex
lazy from pathkin.events.encoding import cast_to_common_type


def encode_table(
    table: pl.DataFrame | None, log: EventLog, declared_types: Mapping[str, str]
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and metadata of an `ItemTable`, from a frame of `read_items`."""
    if table is None:
        return {}, {"attributes": None}
    ids = IdIndex(cast_to_common_type(log.items.series, table["id"])[1])
    active_rows = ids.find_codes(log.items.series)
    is_inactive = np.ones(len(ids) + 1, np.bool_)
    is_inactive[active_rows] = False
    row_by_code = np.append(active_rows, np.flatnonzero(is_inactive[:-1]))
    arrays = ids.to_arrays("ids") | {"row_by_code": row_by_code}
    arrays |= PackedStrings.from_series(table["title"]).to_arrays("column0")
    names, types = table.columns[2:], []
    for index, name in enumerate(names, 1):
        texts = table[name].alias("").fill_null("").extend_constant("", 1).gather(row_by_code)
        column = Column.from_texts(name, texts.to_list(), declared_types.get(name))
        arrays |= column.to_arrays(f"attribute{index}")
        types.append(column.type)
    return arrays, {"attributes": names, "attribute_types": types}


class ItemTable(ArrayBundle):
    """Ids and titles by row, and attributes by code. Without an items table, it has no arrays."""

    row_by_code: I64  # Each code's row of the table, or -1.

    def __init__(
        self,
        arrays: Mapping[str, Array],
        metadata: Mapping[str, Any],
        log: EventLog,
        title_section: DerivedSection | None,
    ) -> None:
        super().__init__(arrays, metadata)
        self.exists = metadata["attributes"] is not None
        self._log = log
        self._title_section = title_section

    @cached_property
    def item_count(self) -> int:
        return len(self.row_by_code) if self.exists else len(self._log.items)

    @cached_property
    def ids(self) -> IdIndex:
        return IdIndex.from_arrays(self.arrays, "ids")

    @cached_property
    def titles(self) -> PackedStrings:
        return PackedStrings.from_arrays(self.arrays, "column0")

    @cached_property
    def inactive_rows(self) -> I64:
        """The rows of the items without events, in ascending order."""
        return self.row_by_code[len(self._log.items) :] if self.exists else np.empty(0, np.int64)

    @property
    def has_integer_ids(self) -> bool:
        ids = self.ids if self.exists and len(self.ids) else self._log.items
        return isinstance(ids[0], int)

    @cached_property
    def id_lookup(self) -> IdLookup:
        """Maps many ids to their codes."""
        active_ids, rows = self._log.items, self.inactive_rows
        if self.has_integer_ids and isinstance(active_ids[0], int):
            inactive_ids = self.arrays["ids"][rows] if len(rows) else rows
            return IntegerIdLookup(np.append(active_ids.to_arrays("ids")["ids"], inactive_ids))
        texts = [str(active_ids[code]) for code in range(len(active_ids))]
        return TextIdLookup(texts + [str(self.ids[row]) for row in rows.tolist()])

    @property
    def has_text_columns(self) -> bool:
        """Whether the attributes were saved as text by row, as in format 1."""
        return self.exists and "attribute_types" not in self.metadata

    def open_attributes(self) -> dict[str, Attribute]:
        """Return the title and the attributes by name, without reading any array."""
        if not self.exists:
            return {}
        attributes = {"title": Attribute("title", partial(self._parse_text, 0, "title"), "text")}
        for index, name in enumerate(self.metadata["attributes"], 1):
            if self.has_text_columns:
                attributes[name] = Attribute(name, partial(self._parse_text, index, name))
            else:
                type = self.metadata["attribute_types"][index - 1]
                load_column = partial(Column.from_arrays, type, self.arrays, f"attribute{index}")
                attributes[name] = Attribute(name, load_column, type)
        return attributes

    def _parse_text(self, index: int, name: str) -> Column:
        # Polars is avoided here: it would deadlock in a process that was forked after a fit.
        cells = PackedStrings.from_arrays(self.arrays, f"column{index}")
        texts = [cells[row] if row >= 0 else "" for row in self.row_by_code.tolist()]
        return Column.from_texts(name, texts, None if index else "text")

    def get_id_texts(self) -> pl.Series:
        """Return every id as text, in code order."""
        ids = self._log.items.series.cast(pl.String)
        if not self.exists:
            return ids
        return pl.concat([ids, self.ids.series.gather(self.inactive_rows).cast(pl.String)])

    def get_stored_titles(self) -> pl.Series:
        """Return every title in code order, which is empty if the item has none."""
        if not self.exists:
            return pl.repeat("", self.item_count, eager=True)
        return self.titles.to_series().extend_constant("", 1).gather(self.row_by_code)

    def get_titles(self) -> pl.Series:
        """Return every title in code order, or the id if the item has none."""
        titles = self.get_stored_titles()
        return titles.zip_with(titles != "", self.get_id_texts())

    @cached_property
    def title_index(self) -> TitleIndex:
        if self._title_section is None:
            return self._build_title_index()
        bundle = self._title_section.get_or_rebuild(
            ArrayBundle, lambda: ArrayBundle(self._build_title_index().to_arrays())
        )
        return TitleIndex.from_arrays(bundle.arrays)

    def _build_title_index(self) -> TitleIndex:
        require_polars("Building the title index (for the first search or save)")
        return TitleIndex.from_titles(self.get_titles())
