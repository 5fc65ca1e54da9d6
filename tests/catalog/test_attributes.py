import json
import operator
from datetime import UTC, date, datetime
from functools import cache
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pathkin
from pathkin.catalog.catalog import Catalog
from pathkin.catalog.filters import FilterMaskBuilder
from pathkin.catalog.patches import normalize_rows
from pathkin.conditions import parse_where
from pathkin.events.read_lookups import read_items_with_types
from pathkin.store.packed_strings import PackedStrings


@cache
def get_log():
    return pathkin.fit({"user": list("uuuv"), "item": [0, 1, 2, 0]}, parts=["paths"])._state.log


def build_catalog(**columns):
    table, types = read_items_with_types(pl.DataFrame(columns))
    return Catalog.from_table(table, get_log(), types)


def find_ids(catalog, where, exclude=None, only=None):
    builder = FilterMaskBuilder(catalog, get_log().items)
    mask = builder.build_mask((exclude, only, where), include_inactive=True)
    return {catalog.get_id(code) for code in np.flatnonzero(mask).tolist()}


@pytest.fixture
def catalog():
    return build_catalog(
        id=[1, 2, 7], title=["Tent", "Stove", "Lamp"], price=[5, 20, 30], brand=["Acme", "B", None]
    )


@pytest.mark.parametrize(
    ("name", "texts", "expected_type", "expected_values"),
    [
        ("a", ["007", "7"], "text", ["007", "7"]),
        ("zip", ["94107", "10001"], "text", ["94107", "10001"]),
        ("a", ["4,5", "1.234", ""], "number", [4.5, 1234, None]),
        ("a", ["$12.99", "$1,200", "N/A"], "number", [12.99, 1200, None]),
        ("a", ["1,234", "5"], "text", ["1,234", "5"]),
        ("a", ["$5", "€5"], "text", ["$5", "€5"]),
        ("a", ["5", "ask"], "text", ["5", "ask"]),
        ("a", ["Yes", "no", ""], "boolean", [True, False, None]),
        ("a", ["NA", "EU"], "text", ["NA", "EU"]),
        ("a", ["2024-01-31"], "date", [date(2024, 1, 31)]),
        ("a", ["2024-01-31T09:00+01:00"], "date", [datetime(2024, 1, 31, 8, tzinfo=UTC)]),
        ("a", ["a | b", "c"], "list", [["a", "b"], ["c"]]),
    ],
)
def test_type_inference(name, texts, expected_type, expected_values):
    catalog = build_catalog(id=range(len(texts)), **{name: texts})
    assert catalog.attribute_types == {name: expected_type}
    codes = catalog.find_codes(range(len(texts))).tolist()
    assert [row[name] for row in catalog.get_values(codes, [name])] == expected_values


VALUES = {
    "price": st.sampled_from([-1, 0, 0.1, 2, 2.5, 1e20]),
    "added": st.dates(date(1969, 12, 30), date(1970, 1, 3)),
    "in_stock": st.booleans(),
    "brand": st.sampled_from(["a", "A", "b", "007", "é"]),
    "tags": st.sampled_from(["x", "X", "y", "z"]),
}
CELLS = {name: st.none() | strategy for name, strategy in VALUES.items()}
CELLS["tags"] = st.none() | st.lists(VALUES["tags"], min_size=1, max_size=3)
COMPARISONS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}
IDS = st.integers(0, 9)


@st.composite
def draw_clause(draw):
    name = draw(st.sampled_from(list(VALUES)))
    value = st.none() | VALUES[name]
    operands = {"$eq": value, "$ne": value, "$in": st.lists(value), "$nin": st.lists(value)}
    if name in ("price", "added"):
        operands |= dict.fromkeys(COMPARISONS, VALUES[name])
    keys = draw(st.lists(st.sampled_from(list(operands)), min_size=1, max_size=2))
    return {name: {key: draw(operands[key]) for key in keys}}


CONDITIONS = st.recursive(
    draw_clause(),
    lambda inner: st.builds(
        lambda clause, key, children: clause | {key: children},
        st.just({}) | draw_clause(),
        st.sampled_from(["$or", "$and"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=4,
)


def to_value_set(value):
    elements = value if isinstance(value, list) else [value]
    return {element.lower() if isinstance(element, str) else element for element in elements}


def evaluate_condition(row, condition):
    results = []
    for name, operand in condition.items():
        if name in ("$or", "$and"):
            combine = any if name == "$or" else all
            results.append(combine(evaluate_condition(row, child) for child in operand))
            continue
        cell = row.get(name)
        for key, value in operand.items():
            if key in COMPARISONS:
                results.append(cell is not None and COMPARISONS[key](cell, value))
            else:
                is_match = bool(to_value_set(cell) & to_value_set(value))
                results.append(is_match == (key in ("$eq", "$in")))
    return all(results)


@settings(deadline=None, derandomize=True, max_examples=100)
@given(
    st.lists(st.fixed_dictionaries(CELLS), max_size=5),
    st.lists(
        st.lists(st.fixed_dictionaries({"item": IDS}, optional=CELLS), max_size=4), max_size=3
    ),
    st.tuples(CONDITIONS, st.none() | st.lists(IDS), st.none() | st.lists(IDS)),
    st.sampled_from([2, 1000]),
)
def test_filters_groups_and_updates_match_oracle(rows, patches, filters, limit):
    first_row = {"price": 2, "added": date(1970, 1, 1), "in_stock": True, "brand": "b"}
    rows = [first_row | {"tags": ["x"]}, *rows]
    columns = {name: [row[name] for row in rows] for name in VALUES}
    columns["price"] = pl.Series(columns["price"], dtype=pl.Float64, strict=False)
    original = catalog = build_catalog(id=range(1, len(rows) + 1), **columns)
    original_frame = original.to_frame()
    row_by_id = {0: {}, 2: {}} | dict(enumerate(rows, 1))
    with (
        patch("pathkin.catalog.attributes.MAX_OVERRIDE_COUNT", limit),
        patch("pathkin.catalog.columns._BITSET_DENSITY", limit),
    ):
        for updates in patches:
            catalog = catalog.apply_updates(json.loads(json.dumps(normalize_rows(updates))))
            for update in updates:
                row_by_id[update["item"]] = row_by_id.get(update["item"], {}) | update
        where, exclude, only = filters
        expected = {id for id, row in row_by_id.items() if evaluate_condition(row, where)}
        filtered = (expected if only is None else expected & set(only)) - set(exclude or ())
        for version in catalog, Catalog(catalog.to_arrays(), catalog.metadata, get_log()):
            assert find_ids(version, where) == expected
            assert find_ids(version, *filters) == filtered
            codes = catalog.find_codes(row_by_id)
            assert version.get_values(codes.tolist(), VALUES) == [
                {name: row.get(name) for name in VALUES} for row in row_by_id.values()
            ]
            for name in VALUES:
                indptr, groups = version.get_attribute(name, "max_per").get_groups(codes)
                actual = [set(part) for part in np.split(groups, indptr[1:-1])]
                sets = [to_value_set(row.get(name)) - {None} for row in row_by_id.values()]
                assert [len(a & b) for a in actual for b in actual] == [
                    len(a & b) for a in sets for b in sets
                ]
    assert original.to_frame().equals(original_frame)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"prise": 1}, "Near matches: 'price'"),
        ({"price": {"$let": 1}}, r"Near matches: \$lt"),
        ({"$nor": []}, r"Near matches: \$or"),
        ({"price": "cheap"}, "must be a number"),
        ({"price": True}, "must be a number"),
        ({"brand": True}, "must be text"),
        ({"brand": {"$lt": 1}}, "such as 'Acme'"),
        ({"price": {"$lt": None}}, "needs a bound"),
        ({"price": {"$eq": [1]}}, "one value"),
        ({"price": {}}, "no operator"),
        ({"$or": []}, "non-empty"),
        ({"$or": [{}] * 101}, "100 clauses"),
        ({"price": range(10**9)}, "100,000 values"),
        (json.loads('{"$or": [' * 9 + "{}" + "]}" * 9), "8 deep"),
    ],
)
def test_invalid_conditions_are_rejected(catalog, where, message):
    with pytest.raises(pathkin.ConfigError, match=message):
        find_ids(catalog, where)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["price<20"], {1}),
        (["price <= 20", "price<=30", "price>5"], {2}),
        (["brand!=acme", "brand!=b"], {0, 7}),
        (["brand=acme", "brand=b"], {1, 2}),
        (["brand="], {0, 7}),
        (['{"$or": [{"brand": "B"}, {"price": 5}]}', "price>=20"], {2}),
    ],
)
def test_text_form(catalog, texts, expected):
    assert find_ids(catalog, parse_where("--where", texts)) == expected


@pytest.mark.parametrize("text", ["price", "=1", "!=1", "$or=1", "{", '{"a":' * 100_000], ids=len)
def test_invalid_text_form_is_rejected(text):
    with pytest.raises(pathkin.ConfigError, match="--where"):
        parse_where("--where", [text])


def test_updated_titles_are_searchable(catalog):
    rows = [{"item": "9", "title": "Blue Kayak", "new": True}, {"item": 1, "title": "Hammock"}]
    updated = catalog.apply_updates(rows)
    saved = Catalog(updated.to_arrays(), updated.metadata, get_log())
    for version in updated, saved:
        for text, expected in [("kayak blu", [9]), ("hamock", [1]), ("Tent", []), ("lamp", [7])]:
            hits = version.title_index.search_titles(text, 5)
            assert [version.get_id(code) for code, _ in hits] == expected
        assert version.attribute_types["new"] == "boolean"
    assert updated.get_titles().equals(saved.get_titles())
    assert catalog.find_code(9) == -1


def test_updates_without_an_items_table():
    catalog = Catalog.from_table(None, get_log()).apply_updates([{"item": 5, "price": 3}])
    assert find_ids(catalog, {"price": {"$lt": 4}}) == {5}
    assert catalog.to_table().rows() == [(5, None, "3")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"price": 1}, "'item' must be"),
        ({"item": "x"}, "64-bit integers"),
        ({"item": 1, "price": "cheap"}, "'price' of the item '1' must be a number"),
        ({"item": 1, "price": float("inf")}, "finite"),
        ({"item": 1, "brand": {"a": 1}}, "got dict"),
        ({"item": 1, "brand": "\ud800"}, "valid Unicode"),
        ({"item": 1, "$or": 1}, "attribute name"),
    ],
)
def test_invalid_updates_are_rejected(catalog, row, message):
    with pytest.raises(pathkin.InputError, match=message):
        catalog.apply_updates([{"item": 99, "color": "red"}, row])
    assert (len(catalog), list(catalog.attribute_types)) == (4, ["price", "brand"])


def test_text_columns_of_format_1_gain_types(catalog):
    arrays = {name: array for name, array in catalog.arrays.items() if "attribute" not in name}
    arrays |= PackedStrings.from_series(pl.Series(["5.0", "20", ""])).to_arrays("column1")
    opened = Catalog(arrays, {"attributes": ["price"]}, get_log())
    for version in opened, Catalog(opened.to_arrays(), opened.metadata, get_log()):
        assert find_ids(version, {"price": {"$lt": 20}}) == {1}
