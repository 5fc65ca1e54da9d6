"""Validate the rows of `update_items`, and convert their values to the cells of an attribute."""

from collections.abc import Mapping
from datetime import date
from numbers import Number
from typing import Any

import numpy as np

from pathkin.catalog import values
from pathkin.catalog.attributes import Attribute
from pathkin.catalog.columns import Column
from pathkin.errors import InputError
from pathkin.store.ids import format_id

MAX_ATTRIBUTE_COUNT = 16_384
Patch = list[dict[str, Any]]


def normalize_rows(rows: Any) -> Patch:
    """Return `rows` as JSON values with the same effect, and with the id as text under "item".

    Raises:
        InputError: A row has no id, or has a name or a value that no attribute can have.
    """
    if not values.is_collection(rows):
        raise InputError("update_items takes a list of rows, such as [{'item': 'a', 'price': 9}].")
    return [
        _normalize_row(row, f"update_items, row {number}") for number, row in enumerate(rows, 1)
    ]


def _normalize_row(row: Any, location: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"{location}: expected a mapping, got {type(row).__name__}.")
    id_name = "item" if "item" in row else "id"
    id = row.get(id_name)
    if isinstance(id, bool) or not isinstance(id, str | Number) or not values.format_value(id):
        raise InputError(f"{location}: 'item' must be an integer or a non-empty string.")
    normalized = {"item": _normalize_value(format_id(id).strip(), location)}
    for name, value in row.items():
        if name == id_name:
            continue
        if (
            not isinstance(name, str)
            or not name.isprintable()
            or name.strip().lower() in ("", "id", "item", "*")
            or name.strip().startswith(("$", "^"))
        ):
            raise InputError(f"{location}: {name!r:.80} cannot be an attribute name. Rename it.")
        value_location = f"{location}, attribute {name!r:.80}"
        normalized[name.strip()] = (
            [_normalize_value(element, value_location) for element in value]
            if values.is_collection(value)
            else _normalize_value(value, value_location)
        )
    return normalized


def _normalize_value(value: Any, location: str) -> Any:
    text = values.format_value(value)
    if text is None or text.encode(errors="replace").decode() != text:
        raise InputError(
            f"{location}: expected a number, a Boolean, a date, valid Unicode text, a list of "
            f"text or null, got {type(value).__name__}."
        )
    if not text or isinstance(value, str | date | np.datetime64):
        return text or None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, complex) or not np.isfinite(float(value)):
        raise InputError(f"{location}: {text} is not a finite number. Use null to clear a value.")
    return float(text if isinstance(value, np.floating) else value)


def format_cell(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(filter(None, map(format_cell, value)))
    return format_id(value) if isinstance(value, float) else values.format_value(value) or ""


def create_attribute(name: str, new_values: list[Any]) -> Attribute:
    """Return an attribute without values, of the type that the first of `new_values` has."""
    first_value = next((value for value in new_values if value is not None), None)
    type_by_class = {bool: "boolean", int: "number", float: "number", list: "list"}
    attribute_type = type_by_class.get(type(first_value))
    if attribute_type is None:
        attribute_type = values.parse_cells(name, list(map(format_cell, new_values)), None)[0]
    return Attribute.from_column(name, Column.from_texts(name, [], attribute_type))


def update_attribute(
    attribute: Attribute, updates: Mapping[int, tuple[str, Any]], item_count: int
) -> Attribute:
    """Return `attribute` with `updates`, which has an id and a normalized value by item code."""
    cell_by_code: dict[int, Any] = {}
    new_type = attribute.type
    for code, (id, value) in updates.items():
        is_list = isinstance(value, list)
        cell: str | float | None
        if attribute.is_scalar:
            cell = None if is_list else attribute.parse_key(values.format_value(value) or "")
        elif isinstance(value, bool) or (is_list and attribute.name == "title"):
            cell = None
        else:
            cell = format_cell(value)
            if attribute.name != "title" and (is_list or "|" in cell):
                new_type = "list"
        if cell is None:
            raise InputError(
                f"update_items: the attribute {attribute.name!r} of the item {id!r:.80} must be "
                f"{values.TYPE_DESCRIPTIONS[attribute.type]}, or null. Got {value!r:.80}."
            )
        cell_by_code[code] = cell
    return attribute.override_cells(cell_by_code, new_type, item_count)
