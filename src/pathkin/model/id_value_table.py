"""User-provided weights or vectors by id. Ids without events are retained for later updates."""

from functools import cached_property

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import F64, I64, Array
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.ids import IdIndex


class IdValueTable(ArrayBundle):
    values: Array  # A row per id.

    @classmethod
    def from_ids(cls, ids: pl.Series, values: Array) -> IdValueTable:
        return cls(IdIndex(ids).to_arrays("ids") | {"values": values})

    @cached_property
    def ids(self) -> IdIndex:
        return IdIndex.from_arrays(self.arrays, "ids")

    def find_rows(self, ids: IdIndex) -> I64:
        """Return the row of each of `ids`, or -1."""
        return self.ids.find_codes(ids.series)

    def get_weights(self, ids: IdIndex) -> F64:
        """Return the value of each of `ids`, or 1."""
        return np.append(self.values, 1.0)[self.find_rows(ids)]

    def drop_ids(self, ids: list[object]) -> IdValueTable:
        retained_rows = np.setdiff1d(np.arange(len(self.values)), self.ids.find_codes(ids))
        return IdValueTable.from_ids(
            self.ids.series.gather(retained_rows), self.values[retained_rows]
        )
