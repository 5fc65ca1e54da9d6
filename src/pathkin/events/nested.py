"""Read records that hold a list of objects as one row per element."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import polars as pl

from pathkin.errors import InputError
from pathkin.events.columns import list_field_keys
from pathkin.events.roles import ITEM_ROLE
from pathkin.tables.columns import ColumnSelector, format_name_list, normalize_column_name
from pathkin.tables.delimited import DelimitedTable
from pathkin.tables.table import FrameTable, ParseContext, SourceTable


@dataclass(slots=True)
class _ElementContext(ParseContext):
    """Reports an invalid element under the row number of its record."""

    record_indices: pl.Series = field(default_factory=pl.Series)

    def _describe_value(self, raw: pl.Series, row_index: int, problem: str) -> str:
        record_context = ParseContext(self.name, self.first_row + self.record_indices[row_index])
        return record_context._describe_value(raw.slice(row_index, 1), 0, problem)


class ElementTable(SourceTable):
    """One row per element of `list_column`. A record with no element is one row without them.

    An element's field that the record has too, as with `products.sku` and `sku`, replaces it.
    """

    def __init__(self, records: SourceTable, list_column: str) -> None:
        self.list_column = list_column
        self._records = records
        lists = records.load_columns([list_column]).to_series().alias("elements")
        rows = lists.to_frame().with_row_index().explode("elements", empty_as_null=True)
        self._record_indices = rows["index"]
        context = records.context
        self.context = _ElementContext(
            **{member.name: getattr(context, member.name) for member in fields(context)},
            record_indices=self._record_indices,
        )
        if context.rejected_mask is not None:
            self.context.rejected_mask = context.rejected_mask[self._record_indices]
        self.partition_columns = records.partition_columns
        self._elements = FrameTable(rows["elements"].alias(list_column).to_frame(), context)
        record_columns = [column for column in records.columns if column != list_column]
        shared_fields = set(self._element_by_record_column.values())
        self.columns = record_columns + [
            column for column in self._elements.columns if column not in shared_fields
        ]

    @cached_property
    def _element_by_record_column(self) -> dict[str, str]:
        parent = _get_parent_prefix(self.list_column)
        element_by_name = {
            parent + column.removeprefix(f"{self.list_column}."): column
            for column in self._elements.columns
        }
        names = element_by_name.keys() & self._records.columns
        # Without a common item field, equal names such as `id` belong to different objects.
        if not any(_matches_item(name, ITEM_ROLE.preferred_keys) for name in names):
            return {}
        return {name: element_by_name[name] for name in names}

    def load_columns(
        self, columns: Sequence[str], numeric_columns: Collection[str] = ()
    ) -> pl.DataFrame:
        return pl.DataFrame([self._load_column(column) for column in columns])

    def _load_column(self, column: str) -> pl.Series:
        if column in self._elements.columns:
            return self._elements.load_columns([column]).to_series()
        values = self._records.load_columns([column]).to_series()[self._record_indices]
        if (element_column := self._element_by_record_column.get(column)) is not None:
            merged = pl.coalesce(self._load_column(element_column), values, eager=True)
            return merged.alias(column)
        return values

    def sample_column(self, column: str) -> pl.Series:
        table = self._elements if column in self._elements.columns else self._records
        return table.sample_column(column)


def expand_item_list(
    table: SourceTable, selector_by_role: Mapping[str, ColumnSelector]
) -> SourceTable:
    """Return an `ElementTable` if a list of objects holds the item, and otherwise `table`."""
    selector = selector_by_role.get("item")
    if isinstance(table, DelimitedTable) or not table.has_header:
        return table
    if isinstance(selector, str):
        key_tiers = [frozenset({normalize_column_name(selector)})]
    else:
        key_tiers = [ITEM_ROLE.preferred_keys, ITEM_ROLE.fallback_keys]
    names_by_list = None
    for keys in key_tiers:
        item_columns = [column for column in table.columns if _matches_item(column, keys)]
        if any("." not in column for column in item_columns):
            return table
        names_by_list = _find_object_lists(table) if names_by_list is None else names_by_list
        matches = [
            list_column
            for list_column, names in names_by_list.items()
            if _holds_item(list_column, names, keys, item_columns)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{table.context.name}: the item could be in the lists "
                f"{format_name_list(matches)}. {ITEM_ROLE.hint}, as in 'list.field'."
            )
        if matches or item_columns:
            return ElementTable(table, matches[0]) if matches else table
    return table


def _holds_item(
    list_column: str, field_names: list[str], keys: frozenset[str], item_columns: list[str]
) -> bool:
    if item_columns:  # An item outside the list is combined only with a field of the same name.
        return any(_get_parent_prefix(list_column) + name in item_columns for name in field_names)
    return any(_matches_item(f"{list_column}.{name}", keys) for name in field_names)


def _get_parent_prefix(column: str) -> str:
    return column[: column.rfind(".") + 1]


def _matches_item(column: str, keys: frozenset[str]) -> bool:
    return not keys.isdisjoint((normalize_column_name(column), *list_field_keys(column)))


def _find_object_lists(table: SourceTable) -> dict[str, list[str]]:
    """Return the names of the elements' fields for each column that is a list of objects."""
    fields_by_list = {}
    for column in table.columns:
        dtype = table.sample_column(column).dtype
        if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
            empty_frame = pl.DataFrame(schema=dtype.inner.to_schema())
            fields_by_list[column] = FrameTable(empty_frame, table.context).columns
    return fields_by_list
