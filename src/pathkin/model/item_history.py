"""The latest value that `update_items` gave to each attribute of each item, with its time.

The catalog already contains these values. The history lets a directory apply them to a refit, and
merge them with those of a copy: for each cell, the later time wins.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import xxhash

from pathkin.store.array_bundle import ArrayBundle

type CellKey = tuple[str, str]  # The id, and the case-folded attribute name.


class ItemBatch(NamedTuple):
    time: int  # Unix nanoseconds.
    rows: list[dict[str, Any]]  # The result of `normalize_rows`.


class ItemCell(NamedTuple):
    time: int
    item: str
    name: str  # Empty for a row that only adds an item.
    value: Any
    # An items table of this `time` has replaced the value. The cell still blocks older ones.
    is_superseded: bool = False

    def to_row(self) -> dict[str, Any]:
        return {"item": self.item} | ({self.name: self.value} if self.name else {})

    def mark_superseded(self, table_time: int) -> ItemCell:
        return ItemCell(table_time, self.item, self.name, None, True)


def iter_batch_cells(batches: Iterable[ItemBatch]) -> Iterator[ItemCell]:
    for time, rows in batches:
        for row in rows:
            for name in [name for name in row if name != "item"] or [""]:
                yield ItemCell(time, row["item"], name, row.get(name))


def group_cells(cells: Iterable[ItemCell]) -> list[ItemBatch]:
    """Return the cells that have a value as batches, oldest first."""
    get_time = attrgetter("time")
    sorted_cells = sorted((cell for cell in cells if not cell.is_superseded), key=get_time)
    return [
        ItemBatch(time, [cell.to_row() for cell in group])
        for time, group in groupby(sorted_cells, get_time)
    ]


def index_cells(cells: Iterable[ItemCell]) -> dict[CellKey, ItemCell]:
    """Return the latest of `cells` by key. Among equal times, the last one wins."""
    latest_cells: dict[CellKey, ItemCell] = {}
    for cell in cells:
        key = cell.item, cell.name.casefold()
        if key not in latest_cells or latest_cells[key].time <= cell.time:
            latest_cells[key] = cell
    return latest_cells


class ItemHistory:
    """Immutable. `section` holds cells as JSON, and `batches` are newer than all of them."""

    def __init__(
        self, section: ArrayBundle | None = None, batches: tuple[ItemBatch, ...] = ()
    ) -> None:
        self.section, self.batches = section, batches

    @classmethod
    def from_cells(cls, cells: Mapping[CellKey, ItemCell]) -> ItemHistory:
        if not cells:
            return cls()
        data = json.dumps(list(cells.values()), separators=(",", ":")).encode()
        metadata = {
            "newest_time": max(cell.time for cell in cells.values()),
            "digest": xxhash.xxh3_64_hexdigest(data),
        }
        history = cls(ArrayBundle({"cells": np.frombuffer(bytearray(data), np.uint8)}, metadata))
        history.__dict__["cells"] = cells
        return history

    @property
    def newest_time(self) -> int:
        if self.batches:
            return self.batches[-1].time
        return 0 if self.section is None else int(self.section.metadata["newest_time"])

    @cached_property
    def cells(self) -> Mapping[CellKey, ItemCell]:
        rows = [] if self.section is None else json.loads(self.section.arrays["cells"].tobytes())
        return index_cells([*map(ItemCell._make, rows), *iter_batch_cells(self.batches)])

    def has_section_of(self, other: ItemHistory) -> bool:
        """Whether `other.section` is known to add nothing, without reading any cell."""
        return other.section is None or (
            self.section is not None and self.section.metadata == other.section.metadata
        )

    def select_newer_cells(self, cells: Iterable[ItemCell]) -> dict[CellKey, ItemCell]:
        """Return those of `cells` that this history lacks, or has in an older version."""
        return {
            key: cell
            for key, cell in index_cells(cells).items()
            if key not in self.cells or self.cells[key].time < cell.time
        }

    def append_batches(self, batches: Iterable[ItemBatch]) -> ItemHistory:
        return ItemHistory(self.section, (*self.batches, *batches))

    def to_section(self) -> ArrayBundle | None:
        return ItemHistory.from_cells(self.cells).section if self.batches else self.section
