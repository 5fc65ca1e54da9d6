"""The item filters `exclude`, `only` and `where`, as masks over item codes."""

import math
import sys
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np
lazy from rapidfuzz import fuzz, process

from pathkin import conditions, progress
from pathkin.catalog import values
from pathkin.catalog.attributes import Attribute
from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import Mask
from pathkin.errors import ConfigError
from pathkin.results import Id
from pathkin.store.ids import IdIndex

IdFilter = Iterable[Id] | None
AttributeFilter = Mapping[str, Any]
# The arguments `exclude`, `only` and `where`, in that order.
ItemFilters = tuple[IdFilter, IdFilter, AttributeFilter | None]

_NO_FILTER_MASK: Mask = np.empty(0, np.bool_)
_MAX_NOTE_COUNT = 3


class FilterMaskBuilder:
    """Builds masks over one catalog. Each mask is a new array."""

    def __init__(self, catalog: Catalog, active_ids: IdIndex) -> None:
        self._catalog = catalog
        self._active_count = len(active_ids)

    def build_mask(self, filters: ItemFilters, *, include_inactive: bool = False) -> Mask:
        """Return the mask of the items that pass `filters`, or an empty array if all are None.

        The mask covers the items with events, and with `include_inactive` the others too.
        """
        exclude, only, where = filters
        if exclude is None and only is None and where is None:
            return _NO_FILTER_MASK
        catalog = self._catalog
        mask = self.build_condition_mask({} if where is None else where)
        if only is not None:
            codes = catalog.find_codes(only)
            codes = codes[(codes >= 0) & mask[codes]]
            mask.fill(False)
            mask[codes] = True
        if exclude is not None:
            codes = catalog.find_codes(exclude)
            mask[codes[codes >= 0]] = False
        return mask if include_inactive else mask[: self._active_count]

    def build_condition_mask(self, condition: Any, label: str = "where (--where)") -> Mask:
        """Return the mask over all items of a `where` condition. `label` names it in errors."""
        return _ConditionEvaluator(self._catalog, label).match_condition(condition, 0)


class _ConditionEvaluator:
    """Validates and evaluates one condition, and counts its size against the limits."""

    def __init__(self, catalog: Catalog, label: str) -> None:
        self._catalog = catalog
        self._label = label
        self._clause_count = self._value_count = self._note_count = 0

    def _make_error(self, message: str) -> ConfigError:
        return ConfigError(f"{self._label}: {message}")

    def _make_operator_error(self, operator: object, known: tuple[str, ...]) -> ConfigError:
        matches = get_close_matches(str(operator)[:80].lower(), known)
        hint = f" Near matches: {', '.join(matches)}." if matches else ""
        return self._make_error(
            f"unknown operator {operator!r:.80}.{hint} At this level, use {', '.join(known)}."
        )

    def _count_clause(self) -> None:
        self._clause_count += 1
        if self._clause_count > conditions.MAX_CLAUSE_COUNT:
            raise self._make_error(
                f"a condition can have at most {conditions.MAX_CLAUSE_COUNT} clauses. "
                "Combine values of one attribute with $in."
            )

    def _combine_masks(self, masks: Iterable[Mask], operator: np.ufunc = np.logical_and) -> Mask:
        result = None
        for mask in masks:
            result = mask if result is None else operator(result, mask, out=result)
        if result is None:
            self._count_clause()
            return np.ones(len(self._catalog), np.bool_)
        return result

    def match_condition(self, condition: Any, depth: int) -> Mask:
        if not isinstance(condition, Mapping):
            raise self._make_error("must map attributes to values, as {'genres': 'Comedy'} does.")
        return self._combine_masks(
            self._match_entry(name, operand, depth) for name, operand in condition.items()
        )

    def _match_entry(self, name: Any, operand: Any, depth: int) -> Mask:
        if name in ("$or", "$and"):
            if not isinstance(operand, list | tuple) or not operand:
                raise self._make_error(f"{name} takes a non-empty list of conditions.")
            if depth >= conditions.MAX_DEPTH:
                raise self._make_error(
                    f"$or and $and can be nested at most {conditions.MAX_DEPTH} deep."
                )
            masks = (self.match_condition(condition, depth + 1) for condition in operand)
            return self._combine_masks(masks, np.logical_or if name == "$or" else np.logical_and)
        if str(name).startswith("$") and name not in self._catalog.attribute_types:
            raise self._make_operator_error(name, ("$or", "$and"))
        attribute = self._catalog.get_attribute(name, self._label)
        if not isinstance(operand, Mapping):
            operand = {"$in": operand}
        if not operand:
            raise self._make_error(f"{attribute.name!r} has no operator. Give a value, or omit it.")
        return self._combine_masks(
            self._match_operator(attribute, operator, value) for operator, value in operand.items()
        )

    def _match_operator(self, attribute: Attribute, operator: Any, operand: Any) -> Mask:
        self._count_clause()
        if operator not in conditions.OPERATORS:
            raise self._make_operator_error(operator, conditions.OPERATORS)
        if operator in conditions.RANGE_OPERATORS:
            return self._match_range(attribute, operator, operand)
        is_list = values.is_collection(operand)
        if is_list and operator in ("$eq", "$ne"):
            raise self._make_error(f"{operator} takes one value. For a list, use $in or $nin.")
        operands = list(islice(operand, conditions.MAX_VALUE_COUNT + 1)) if is_list else [operand]
        self._value_count += len(operands)
        if self._value_count > conditions.MAX_VALUE_COUNT:
            raise self._make_error(
                f"a condition can have at most {conditions.MAX_VALUE_COUNT:,} values."
            )
        value_by_key = {self._parse_key(attribute, value): value for value in operands}
        keys = np.array(list(value_by_key), np.float64)
        mask, is_known = attribute.match_keys(keys, len(self._catalog))
        for key in keys[~is_known].tolist():
            self._report_unknown_value(attribute, key, value_by_key[key])
        return np.logical_not(mask, out=mask) if operator in ("$ne", "$nin") else mask

    def _match_range(self, attribute: Attribute, operator: str, operand: Any) -> Mask:
        if attribute.type not in ("number", "date"):
            raise self._make_error(
                f"{operator} needs a number or a date, and {attribute.name!r} has the type "
                f"{attribute.type}{_describe_non_number(attribute)}. Use $eq or $in, or correct "
                "the values in the items table."
            )
        bound = self._parse_key(attribute, operand)
        if bound == values.MISSING_KEY:
            raise self._make_error(f"{operator} on {attribute.name!r} needs a bound, got null.")
        if operator in ("$lt", "$gt"):
            bound = math.nextafter(bound, -math.inf if operator == "$lt" else math.inf)
        low, high = (-sys.float_info.max, bound) if "l" in operator else (bound, math.inf)
        return attribute.match_range(low, high, len(self._catalog))

    def _parse_key(self, attribute: Attribute, value: Any) -> float:
        text = values.format_value(value)
        key = None if text is None else attribute.parse_key(text)
        if key is not None and isinstance(value, bool | np.bool_) and not attribute.is_scalar:
            boolean_keys = list(map(values.compute_text_key, ("true", "false")))
            key = key if np.isin(boolean_keys, attribute.column.keys).any() else None
        if key is None:
            description = type(value).__name__ if text is None else f"{value!r:.80}"
            raise self._make_error(
                f"a value of {attribute.name!r} must be "
                f"{values.TYPE_DESCRIPTIONS[attribute.type]}. Got {description}."
            )
        return key

    def _report_unknown_value(self, attribute: Attribute, key: float, value: Any) -> None:
        if key == values.MISSING_KEY or self._note_count >= _MAX_NOTE_COUNT:
            return
        self._note_count += 1
        text, column = str(value).strip()[:80], attribute.column
        if attribute.is_scalar:
            index = int(column.keys.searchsorted(key))
            near_keys = column.keys[max(index - 1, 1) : index + 1].tolist()
            matches = [str(values.decode_key(k, attribute.type)) for k in near_keys if k != key]
        else:
            known = column.sample_values
            results = process.extract(text.lower(), list(known), scorer=fuzz.ratio, limit=3)
            matches = [known[result[0]] for result in results]
        hint = f" Near matches: {', '.join(map(repr, matches))}." if matches else ""
        progress.log_note(
            f"{self._label}: no item has the value {text!r} for {attribute.name!r}.{hint}"
        )


def _describe_non_number(attribute: Attribute) -> str:
    """Return a clause that names a value of a text attribute that is not a number or a date."""
    for text in () if attribute.is_scalar else attribute.column.sample_values.values():
        if values.parse_cells("", ["", "0", text], None)[0] != "number" and (
            values.parse_scalar_key(text, "date") is None
        ):
            return f", with values such as {text!r}"
    return ""
