"""Assign roles to the columns of a log without a header, by their position and their values."""

from collections.abc import Mapping

from pathkin.errors import InputError
from pathkin.events import roles
from pathkin.events.column_values import (
    has_date_values,
    has_time_values,
    sample_numbers,
    sample_values,
)
from pathkin.tables.columns import (
    ColumnSelector,
    find_columns,
    format_name_list,
    is_column_disabled,
)
from pathkin.tables.table import SourceTable
from pathkin.tables.values import to_text

_MAX_RATING = 100  # An unnamed column with larger numbers holds ids, prices or counts.


def is_headerless(table: SourceTable) -> bool:
    stored_columns = (name for name in table.columns if name not in table.partition_columns)
    return not table.has_header or all(name.strip("()").isdigit() for name in stored_columns)


def assign_roles_by_position(
    table: SourceTable, selector_by_role: Mapping[str, ColumnSelector]
) -> dict[str, str]:
    """Return the selected columns, and assign the others as user, item, rating and time."""
    context = table.context
    selected = find_columns(table.columns, roles.SELECTABLE_ROLES, selector_by_role, context.name)
    open_roles = [role for role in roles.EVENT_ROLES if selector_by_role.get(role.name) is None]
    partition_columns = [name for name in table.partition_columns if name not in selected.values()]
    partition_by_role = find_columns(partition_columns, open_roles, {}, context.name)
    disabled = {
        role
        for role, selector in selector_by_role.items()
        if is_column_disabled(selector, table.columns)
    }
    data_columns = _list_data_columns(table)
    column_by_role = dict(selected)
    has_identity = bool(selected.keys() & {"user", "session", "order"} or "user" in disabled)
    if "item" not in selected or not has_identity:
        id_columns = data_columns[:2]
        if not 2 <= len(data_columns) <= 4 or any(has_date_values(table, c) for c in id_columns):
            raise _make_layout_error(table, len(data_columns))
        if _is_item_first(table, *id_columns):
            id_columns.reverse()
        for role, column in zip(("user", "item"), id_columns, strict=True):
            if column not in selected.values() and role not in disabled:
                column_by_role.setdefault(role, column)
        if "item" not in column_by_role or not (has_identity or "user" in column_by_role):
            raise _make_layout_error(table, len(data_columns))
    inferred = _infer_time_and_rating(table, data_columns, column_by_role, disabled)
    for role, column in inferred.items():
        if role not in disabled and column not in column_by_role.values():
            column_by_role.setdefault(role, column)
    column_by_role = partition_by_role | column_by_role
    if column_by_role != selected:
        assignments = ", ".join(
            f"column {column} as the {role}" for role, column in column_by_role.items()
        )
        context.add_note(f"there is no header. Read {assignments}.")
    return column_by_role


def _infer_time_and_rating(
    table: SourceTable, data_columns: list[str], assigned: Mapping[str, str], disabled: set[str]
) -> dict[str, str]:
    id_columns = {column for role, column in assigned.items() if role not in ("time", "rating")}
    remaining = [column for column in data_columns if column not in id_columns]
    has_usual_layout = len(data_columns) <= 4 and remaining == data_columns[2:]
    if "time" in assigned:
        time_columns = [assigned["time"]]
    else:
        time_columns = [column for column in remaining if has_time_values(table, column)]
    if len(time_columns) > 1 and "time" not in disabled:
        raise InputError(
            f"{table.context.name} has no header, and the time could be in columns "
            f"{format_name_list(time_columns)}. {roles.TIME_ROLE.hint}."
        )
    if not time_columns and has_usual_layout:
        time_columns = remaining[1:]  # Positions or other small numbers, after the rating.
    others = [column for column in remaining if column not in time_columns]
    inferred = {}
    if len(others) == 1 and (numbers := sample_numbers(table, others[0])) is not None:
        is_rating_range = (numbers.abs() <= _MAX_RATING).sum() >= 0.9 * len(numbers)
        if is_rating_range and len(data_columns) <= 4:
            inferred["rating"] = others[0]
        elif has_usual_layout and not time_columns and (numbers >= 1e7).all():
            time_columns = others  # Unix times before 1990.
    return inferred | {"time": time_columns[0]} if time_columns else inferred


def _is_item_first(table: SourceTable, first_column: str, second_column: str) -> bool:
    first, second = (to_text(sample_values(table, name)) for name in (first_column, second_column))
    return bool(
        first.str.contains(roles.ITEM_VALUE_PATTERN).all()
        and not second.str.contains(roles.ITEM_VALUE_PATTERN).any()
        # Ten digits alone could be a user id.
        and (
            first.str.contains("[BX]").any() or second.str.contains(roles.USER_VALUE_PATTERN).all()
        )
    )


def _make_layout_error(table: SourceTable, column_count: int) -> InputError:
    return InputError(
        f"{table.context.name} has no header, and its {column_count} column(s) "
        "are not user, item, rating, time. Add a header, select columns by 1-based "
        "number, as in user=1, item=3 (--user-column 1 --item-column 3), or "
        "set separator (--separator)."
    )


def _list_data_columns(table: SourceTable) -> list[str]:
    """Return the numbered columns, without a leading pandas index or trailing empty columns."""
    columns = [column for column in table.columns if column.isdigit()]
    while columns and not table.sample_column(columns[-1]).count():
        columns.pop()
    if len(columns) > 2:
        first_values = to_text(table.sample_column(columns[0])).to_list()
        if len(first_values) >= 20 and first_values == list(map(str, range(len(first_values)))):
            del columns[0]
    return columns
