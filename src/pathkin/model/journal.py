"""The journal: the posted events, idempotency keys and deletion records that a model holds.

A refit replaces the log, but not the journal. Its rows have ids that are unique across copies of a
model, so two journals merge by set union.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, Array, Mask
from pathkin.store.array_bundle import ArrayBundle, prefix_array_names
from pathkin.store.packed_strings import PackedStrings

type TableName = Literal["events", "keys", "deletions", "fingerprints"]

# The first column of each table is its row id. Times are Unix nanoseconds.
_COLUMN_TYPES: dict[TableName, dict[str, type]] = {
    # In order of arrival. `is_exported` is true once a file has provided the same event.
    "events": {"event_id": int, "user": str, "item": str, "time": int, "rating": float}
    | {"session": str, "type": str, "quantity": float, "has_time": bool, "arrival_time": int}
    | {"is_exported": bool},
    # Digests of an idempotency key with its request body, and of the key alone.
    "keys": {"request_digest": int, "key_digest": int},
    # `deletions.py` describes these two.
    "deletions": {"record_id": int, "kind": str, "salt": int, "id_digest": int}
    | {"deletion_time": int, "cutoff_time": int, "has_clock": bool},
    "fingerprints": {"record_id": int, "event_digest": int},
}
_SORTED_COLUMNS: dict[TableName, str] = {"events": "event_id", "keys": "key_digest"}


def create_table(name: TableName, rows: Iterable[tuple[object, ...]] = ()) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _COLUMN_TYPES[name], orient="row")


class Journal(ArrayBundle):
    """Immutable tables, with one array per column. An empty table has no arrays."""

    def get_row_ids(self, name: TableName) -> I64:
        return self._get_array(name, next(iter(_COLUMN_TYPES[name])))

    def count_rows(self, name: TableName) -> int:
        return len(self.get_row_ids(name))

    def get_table(self, name: TableName) -> pl.DataFrame:
        if name not in self._tables:
            self._tables[name] = self._decode_table(name)
        return self._tables[name]

    def replace_table(self, name: TableName, table: pl.DataFrame) -> Journal:
        arrays = {key: self.arrays[key] for key in self.arrays if not key.startswith(f"{name}.")}
        if len(table):
            arrays |= prefix_array_names(name, _encode_table(name, table))
        journal = Journal(arrays)
        journal._tables.update(self._tables | {name: table})
        return journal

    def append_rows(self, name: TableName, rows: pl.DataFrame) -> Journal:
        if not len(rows):
            return self
        return self.replace_table(name, pl.concat([self.get_table(name), rows]))

    def select_missing_rows(self, name: TableName, other: Journal) -> pl.DataFrame:
        """Return the rows of `other` that this journal lacks."""
        is_missing = self.mask_missing_rows(name, other)
        return other.get_table(name).filter(is_missing) if is_missing.any() else create_table(name)

    def mask_missing_rows(self, name: TableName, other: Journal) -> Mask:
        own_ids, other_ids = self.get_row_ids(name), other.get_row_ids(name)
        if np.array_equal(own_ids[: len(other_ids)], other_ids):  # This journal extends `other`.
            return np.zeros(len(other_ids), np.bool_)
        return ~np.isin(other_ids, own_ids)

    def includes_journal(self, other: Journal) -> bool:
        return not any(self.mask_missing_rows(name, other).any() for name in _COLUMN_TYPES)

    def mask_held_events(self, event_ids: Iterable[int]) -> Mask:
        requested_ids = np.fromiter(event_ids, np.int64)
        sorted_ids = self._get_array("events", "sorted_event_id")
        if not len(sorted_ids):
            return np.zeros(len(requested_ids), np.bool_)
        return np.asarray(
            sorted_ids.take(sorted_ids.searchsorted(requested_ids), mode="clip") == requested_ids
        )

    def find_request_digests(self, key_digest: int) -> list[int]:
        """Return the digests of the requests that used an idempotency key."""
        sorted_digests = self._get_array("keys", "sorted_key_digest")
        index = sorted_digests.searchsorted(key_digest)
        if index == len(sorted_digests) or sorted_digests[index] != key_digest:
            return []
        is_match = self._get_array("keys", "key_digest") == key_digest
        return list(self.get_row_ids("keys")[is_match].tolist())

    @cached_property
    def _tables(self) -> dict[TableName, pl.DataFrame]:
        return {}

    def _get_array(self, table_name: TableName, column_name: str) -> Array:
        name = f"{table_name}.{column_name}"
        return self.arrays[name] if name in self.arrays else np.empty(0, np.int64)

    def _decode_table(self, name: TableName) -> pl.DataFrame:
        if not self.count_rows(name):
            return create_table(name)
        columns = {}
        for column_name, column_type in _COLUMN_TYPES[name].items():
            if column_type is str:
                text = PackedStrings.from_arrays(self.arrays, f"{name}.{column_name}").to_series()
                columns[column_name] = text.set(text == "", None)
            else:
                values = self._get_array(name, column_name)
                columns[column_name] = pl.Series(values, nan_to_null=True)
        return pl.DataFrame(columns)


def _encode_table(name: TableName, table: pl.DataFrame) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for column in table:
        if column.dtype == pl.String:
            arrays |= PackedStrings.from_series(column).to_arrays(column.name)
        else:
            arrays[column.name] = column.to_numpy()
    if column_name := _SORTED_COLUMNS.get(name):
        arrays[f"sorted_{column_name}"] = np.sort(arrays[column_name])
    return arrays
