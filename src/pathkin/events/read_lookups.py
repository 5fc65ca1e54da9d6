"""Read lookup tables keyed by id: titles and attributes, or weights."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import polars as pl

from pathkin import progress, validation
from pathkin.errors import InputError
from pathkin.events.columns import ITEM_ROLE, USER_ROLE
from pathkin.tables.columns import (
    ColumnRole,
    ColumnSelector,
    build_name_variants,
    collect_expected_keys,
    find_columns,
    make_missing_column_error,
    normalize_column_name,
)
from pathkin.tables.header import deduplicate_column_names
from pathkin.tables.in_memory import from_values
from pathkin.tables.read import drop_blank_rows, read_sources
from pathkin.tables.table import EmptySourceError, ParseContext, SourceTable, TableOptions
from pathkin.tables.total_row import nullify_total_row
from pathkin.tables.values import MISSING_VALUE_MARKERS, to_clean_text, to_ids, to_numbers

_TITLE_ROLE = ColumnRole(
    "title",
    build_name_variants(
        "title name movietitle booktitle itemtitle producttitle itemname productname moviename "
        "trackname songname prodname primarytitle"
    ),
    build_name_variants("description label displayname originaltitle artistname"),
    "Rename the title column to 'title'",
)
_WEIGHT_ROLE = ColumnRole(
    "weight", build_name_variants("weight weights w"), custom_hint="Rename that column to 'weight'"
)
# The spellings of an attribute that has one value per item, in lower case.
_BOOLEAN_SPELLINGS = ({"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"1", "0"})
# Names such as `film` and `product`, which denote the title if there is an id column.
_TITLE_NOUNS = {key for key in ITEM_ROLE.preferred_keys if key + "id" in ITEM_ROLE.preferred_keys}
_TITLE_NOUNS -= {"sku"}


def _build_id_role(role: ColumnRole) -> ColumnRole:
    """Adapt `role` to a lookup table, where `id` and `item_id` take precedence over `product`."""
    hint = f"Name the id column like the log's {role.name} column, or keep only one id column"
    hint += f" and name it {role.name!r}"
    id_keys = {key for key in role.preferred_keys if key.endswith("id")}
    id_keys |= {role.name, "stockcode", "asin", "isbn"}
    fallback_keys = (
        (role.preferred_keys | role.fallback_keys)
        - _TITLE_ROLE.preferred_keys
        - _TITLE_ROLE.fallback_keys
    )
    return ColumnRole(
        role.name, frozenset(id_keys & role.preferred_keys | {"id"}), fallback_keys, hint
    )


def read_items(source: Any, **options: Any) -> pl.DataFrame:
    """Return the frame of `read_items_with_types`, which documents the options."""
    return read_items_with_types(source, **options)[0]


def read_items_with_types(
    source: Any,
    *,
    item: ColumnSelector = None,
    title: ColumnSelector = None,
    id_column_hint: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return a catalog, and by name the attribute types that a typed source declares.

    The catalog has `id` (distinct), `title`, then every other column as text.
    `source` is anything that `read_events` accepts, or a dict of titles by id. If an id has several
    rows, the first title is kept and the values of the other columns are joined with `|`.
    `id_column_hint` is the name of the log's item column, which selects among several id columns.

    Raises:
        InputError: The id column is missing or ambiguous, or an id has both Boolean values.
    """
    roles = [_build_id_role(ITEM_ROLE), _TITLE_ROLE]
    selector_by_role = {"item": item, "title": title}
    attribute_types: dict[str, str] = {}

    def convert_table(table: SourceTable) -> pl.DataFrame:
        column_by_role = _find_lookup_columns(table, roles, selector_by_role, id_column_hint)
        id_column, title_column = column_by_role["item"], column_by_role.get("title")
        raw = nullify_total_row(
            table.load_columns(table.columns),
            table.context,
            lambda label_column, value_columns: (
                (id_column if label_column != id_column else title_column) in value_columns
            ),
        )
        ids = to_ids(raw[id_column], table.context)
        titles = pl.repeat(None, raw.height, dtype=pl.String, eager=True)
        if "title" in column_by_role:
            titles = to_clean_text(raw[column_by_role["title"]], table.context)
        attributes = [
            _convert_attribute(column, table.context)
            for column in raw
            if column.name not in column_by_role.values()
        ]
        attributes = [
            attribute
            for attribute in attributes
            if attribute.count() or not attribute.name.strip("()").isdigit()
        ]
        attribute_names = [
            _get_attribute_name(attribute.name, table, len(attributes)) for attribute in attributes
        ]
        names = deduplicate_column_names(["id", "title", *attribute_names])
        for name, attribute in zip(names[2:], attributes, strict=True):
            if attribute_type := _get_declared_type(raw[attribute.name]):
                attribute_types[name] = attribute_type
        frame = drop_blank_rows(
            pl.DataFrame(dict(zip(names, [ids, titles, *attributes], strict=True)))
        )
        if null_id_count := frame["id"].null_count():
            table.context.add_note(f"skipped {null_id_count:,} row(s) with no item.")
        return frame.drop_nulls("id")

    expected_keys = collect_expected_keys(roles, [*selector_by_role.values(), id_column_hint])
    options = TableOptions(expected=expected_keys, encoding=encoding, separator=separator)
    frame, _ = read_sources(
        _convert_mapping_to_table(source, "item", "title"), options, convert_table
    )
    if not frame.height:
        raise EmptySourceError(
            "The items table has no rows. Check the export, or omit items (--items)."
        )
    is_distinct = frame["id"].n_unique() == frame.height
    return frame if is_distinct else _merge_duplicate_items(frame), attribute_types


def _get_declared_type(raw: pl.Series) -> str | None:
    """Return the attribute type of a column, or None if it must be inferred from the text."""
    dtype = raw.dtype
    if isinstance(dtype, pl.List | pl.Array) or re.search(":(token|float)_seq$", raw.name):
        return "list"
    if dtype.is_numeric():
        return "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "text" if dtype in (pl.Categorical, pl.Enum) else None


def _convert_attribute(raw: pl.Series, context: ParseContext) -> pl.Series:
    """Return an attribute as text, with the values of a RecBole sequence joined by `|`."""
    text = to_clean_text(raw, context)
    if not re.search(":(token|float)_seq$", raw.name):
        return text
    if text.str.contains(",", literal=True).any():
        return text.str.strip_chars(", ").str.replace_all(r"\s*,[,\s]*", "|")
    if text.str.contains("|", literal=True).any():
        return text
    return text.str.replace_all(r"\s+", "|")


def _get_attribute_name(name: str, table: SourceTable, attribute_count: int) -> str:
    if not table.has_header and attribute_count == 1:
        return "genres"  # As in MovieLens's movies.dat.
    return re.sub(":(token|float)(_seq)?$", "", name)  # RecBole type suffixes.


def _check_boolean_conflicts(ids: pl.Series, attribute: pl.Series) -> None:
    """If `attribute` is Boolean, reject an id that has both values."""
    spellings = attribute.str.to_lowercase().str.strip_suffix(".0")
    rows = pl.DataFrame({"id": ids, "text": attribute, "spelling": spellings})
    rows = rows.drop_nulls().filter(~pl.col("text").is_in(MISSING_VALUE_MARKERS))
    if set(rows["spelling"].unique().head(3)) not in _BOOLEAN_SPELLINGS:
        return
    conflicts = rows.unique(["id", "spelling"], keep="first", maintain_order=True).filter(
        pl.col("id").is_duplicated()
    )
    if conflicts.height:
        item_id = conflicts["id"][0]
        first_value, second_value = conflicts.filter(id=item_id)["text"]
        raise InputError(
            f"In the items table, the item {item_id!r} has both {first_value!r} and "
            f"{second_value!r} in the Boolean column {attribute.name!r}. Keep one value per id."
        )


def _merge_duplicate_items(frame: pl.DataFrame) -> pl.DataFrame:
    for attribute in frame.get_columns()[2:]:
        _check_boolean_conflicts(frame["id"], attribute)
    joined_values = pl.exclude("id", "title").drop_nulls().unique(maintain_order=True).str.join("|")
    merged = frame.group_by("id", maintain_order=True).agg(
        pl.col("title").drop_nulls().first(), joined_values.replace("", None)
    )
    example = frame["id"].filter(frame["id"].is_duplicated())[0]
    progress.log_note(
        f"{frame.height - merged.height:,} row(s) of the items table have a duplicate id, "
        f"such as {example!r}. Each item keeps its first title and all its attributes."
    )
    return merged


def read_weights(
    source: Any,
    *,
    kind: Literal["user", "item"],
    id_column_hint: str | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Return `id` (distinct) and `weight` (finite, at least 0) from a dict, a file or a table."""
    validation.validate_choice("kind", kind, ("user", "item"))
    roles = [_build_id_role(USER_ROLE if kind == "user" else ITEM_ROLE), _WEIGHT_ROLE]

    def convert_table(table: SourceTable) -> pl.DataFrame:
        context = table.context
        column_by_role = _find_lookup_columns(table, roles, {}, id_column_hint)
        if "weight" not in column_by_role:
            other_columns = [column for column in table.columns if column != column_by_role[kind]]
            if len(other_columns) != 1:
                raise make_missing_column_error(table.columns, _WEIGHT_ROLE, context.name)
            column_by_role["weight"] = other_columns[0]
        raw_ids, raw_weights = table.load_columns([column_by_role[kind], column_by_role["weight"]])
        ids, weights = to_ids(raw_ids, context), to_numbers(raw_weights, context)
        context.reject_values(raw_weights, weights < 0, "is negative", "Use a weight of 0 or more")
        context.reject_values(
            raw_ids, ids.is_not_null() & weights.is_null(), "has no weight", "Add a weight"
        )
        context.reject_values(
            raw_weights, ids.is_null() & weights.is_not_null(), "has no id", "Add an id"
        )
        return pl.DataFrame({"id": ids, "weight": weights}).drop_nulls()

    options = TableOptions(
        expected=collect_expected_keys(roles, [id_column_hint]), encoding=encoding
    )
    frame, _ = read_sources(
        _convert_mapping_to_table(source, kind, "weight"), options, convert_table
    )
    frame = frame.unique(maintain_order=True)
    if (conflicts := frame.filter(pl.col("id").is_duplicated())).height:
        raise InputError(
            f"The {kind} {conflicts['id'][0]!r} has more than one weight. Keep one row per id."
        )
    return frame


def _convert_mapping_to_table(source: Any, id_name: str, value_name: str) -> Any:
    """Convert a dict of values by id to a table. Return any other `source` unchanged."""
    if not isinstance(source, Mapping):
        return source
    first_value = next(iter(source.values()), None)
    if hasattr(first_value, "__len__") and not isinstance(first_value, str):
        return source
    return pl.DataFrame([from_values(id_name, source), from_values(value_name, source.values())])


def find_hinted_id_column(columns: list[str], id_column_hint: str | None) -> str | None:
    """Return the column that is named like the log's id column, or None."""
    if id_column_hint is None or id_column_hint.isdigit():  # A log without a header has numbers.
        return None
    keys = [normalize_column_name(column) for column in columns]
    for name in (id_column_hint, id_column_hint.rpartition(".")[2]):
        key = normalize_column_name(name)
        # Beside `movie_id` or `id`, a column named `movie` contains titles.
        if key + "id" in keys:
            return columns[keys.index(key + "id")]
        if key in _TITLE_NOUNS and "id" in keys:
            return columns[keys.index("id")]
        if name in columns:
            return name
        if keys.count(key) == 1:
            return columns[keys.index(key)]
    return None


def _find_lookup_columns(
    table: SourceTable,
    roles: list[ColumnRole],
    selector_by_role: Mapping[str, ColumnSelector],
    id_column_hint: str | None,
) -> dict[str, str]:
    """Find the id column and the value column. Without a header they are the first two."""
    context = table.context
    id_role, value_role = roles
    if not table.columns:
        raise EmptySourceError(f"{context.name} is empty. Provide a table with at least one row.")
    # An exact name match takes precedence, as the CLI has no options for these columns.
    exact_selectors = {role.name: role.name for role in roles if role.name in table.columns}
    if "id" in table.columns:
        exact_selectors.pop(id_role.name, None)
    if hinted_column := find_hinted_id_column(table.columns, id_column_hint):
        exact_selectors[id_role.name] = hinted_column
    explicit_selectors = {
        name: selector for name, selector in selector_by_role.items() if selector is not None
    }
    column_by_role = find_columns(
        table.columns, roles, exact_selectors | explicit_selectors, context.name
    )
    if not table.has_header:
        unassigned_columns = [
            column for column in table.columns if column not in column_by_role.values()
        ]
        unselected_roles = [role.name for role in roles if selector_by_role.get(role.name) is None]
        column_by_role |= dict(zip(unselected_roles, unassigned_columns, strict=False))
        assignments = ", ".join(
            f"column {column} as the {role}" for role, column in column_by_role.items()
        )
        context.add_note(f"there is no header. Read {assignments}.")
    if id_role.name not in column_by_role and table.columns[:1] == ["index"]:  # A pandas Series.
        column_by_role[id_role.name] = "index"
    if (
        value_role is _TITLE_ROLE
        and id_role.name in column_by_role
        and selector_by_role.get("title") is None
    ):
        title_candidates = [
            name
            for name in table.columns
            if normalize_column_name(name) in _TITLE_NOUNS and name not in column_by_role.values()
        ]
        if len(title_candidates) == 1:
            column_by_role.setdefault("title", title_candidates[0])
    if column_by_role.get("title") == table.columns[0]:  # A log may use titles as item ids.
        column_by_role.setdefault(id_role.name, column_by_role["title"])
    if id_role.name not in column_by_role:
        raise make_missing_column_error(table.columns, id_role, context.name)
    return column_by_role
