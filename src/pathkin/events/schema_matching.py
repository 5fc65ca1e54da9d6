"""Keep one reading schema across the files of a log, and between a log and its later batches."""

from collections.abc import Mapping

from pathkin.errors import InputError
from pathkin.events.headerless import is_headerless
from pathkin.events.roles import EVENT_ROLES
from pathkin.events.schema import ReadSchema
from pathkin.tables.columns import ColumnSelector, format_name_list, normalize_column_name
from pathkin.tables.table import SourceTable

_IDENTITY_ROLES = frozenset({"user", "session", "order"})


def add_saved_selectors(
    explicit: Mapping[str, ColumnSelector], saved: ReadSchema, table: SourceTable
) -> dict[str, ColumnSelector]:
    """Return `explicit`, with the log's column for each other role if `table` has that column."""
    selectors = dict(explicit)
    column_by_key = {normalize_column_name(column): column for column in table.columns}
    if is_headerless(table) and len(table.columns) != len(saved.source_columns):
        column_by_key = {}
    taken_keys = {normalize_column_name(str(name)) for name in explicit.values() if name}
    has_saved_layout = normalize_column_name(saved.columns.get("item", "")) in column_by_key
    for role, selector in explicit.items():
        column = saved.columns.get(role, "")
        key = normalize_column_name(column)
        if selector is not None or (role == "time" and "time_of_day" in saved.columns):
            continue
        if column and key in column_by_key and key not in taken_keys:
            selectors[role] = column if column in table.columns else column_by_key[key]
        elif role in saved.disabled_roles and (has_saved_layout or role not in _IDENTITY_ROLES):
            selectors[role] = False
    return selectors


def check_batch_columns(
    batch: ReadSchema, name: str, saved: ReadSchema, explicit: Mapping[str, ColumnSelector]
) -> None:
    """Raise if a batch would be read from other columns than the log, without an option."""
    selected_roles = frozenset(role for role, selector in explicit.items() if selector is not None)
    check_same_columns((name, batch), ("the model's log", saved), selected_roles)


def check_same_columns(
    table: tuple[str, ReadSchema],
    reference: tuple[str, ReadSchema],
    ignored_roles: frozenset[str] = frozenset(),
) -> None:
    """Raise if `table` takes a role from a column that `reference` has but uses otherwise.

    Each is a name and a schema. Equally wide tables are compared by position if one has no header.
    """
    (name, schema), (reference_name, reference_schema) = table, reference
    if (
        "user" not in ignored_roles
        and _IDENTITY_ROLES.isdisjoint(schema.columns)
        and not _IDENTITY_ROLES.isdisjoint(reference_schema.columns)
    ):
        raise InputError(
            f"{name}: found no user column, but {reference_name} has one. Its columns are "
            f"{format_name_list(schema.source_columns)}. Select it with user= (--user-column)."
        )
    if schema.has_header and reference_schema.has_header:
        by_key = {normalize_column_name(c): c for c in reference_schema.source_columns}
        counterparts = {c: by_key.get(normalize_column_name(c)) for c in schema.columns.values()}
    elif not schema.has_header and len(schema.source_columns) == len(
        reference_schema.source_columns
    ):
        counterparts = dict(
            zip(schema.source_columns, reference_schema.source_columns, strict=True)
        )
    else:
        return
    for role in EVENT_ROLES:
        column, expected = schema.columns.get(role.name), reference_schema.columns.get(role.name)
        if column is None or expected is None or role.name in ignored_roles:
            continue
        counterpart = counterparts[column] or expected
        if role.name == "user" and counterpart == reference_schema.columns.get("anonymous"):
            continue  # No row of this table has a user id.
        if normalize_column_name(counterpart) != normalize_column_name(expected):
            raise InputError(
                f"{name} would take the {role.name} from column {column!r}, but {reference_name} "
                f"takes it from {expected!r}, not from its column {counterpart!r}. Export the "
                f"same columns. If {column!r} is correct: {role.hint}."
            )
