"""Assign the columns of an event log to roles, by the names in `roles`."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import permutations

from pathkin.errors import InputError
from pathkin.events import roles
from pathkin.events.column_values import (
    has_date_values,
    has_same_days,
    has_time_of_day_values,
    has_time_values,
    sample_numbers,
    sample_values,
)
from pathkin.events.headerless import assign_roles_by_position, is_headerless
from pathkin.events.roles import ITEM_ROLE, TIME_ROLE, USER_ROLE
from pathkin.tables.columns import (
    ColumnRole,
    ColumnSelector,
    find_columns,
    format_name_list,
    make_ambiguous_column_error,
    make_missing_column_error,
    normalize_column_name,
)
from pathkin.tables.table import SourceTable

__all__ = ["ITEM_ROLE", "USER_ROLE", "find_event_columns", "list_field_keys"]

_STRONG_TIME_NAME_PATTERN = re.compile(r"([_\s.-]at|[a-z]At|(?i:timestamp|datetime|[_\s.-]ts))$")
_WEAK_TIME_NAME_PATTERN = re.compile(r"^day$|time|(?<!up)(?<!candi)date")
_NON_EVENT_TIME_PATTERN = re.compile(
    "release|birth|signup|regist|publish|expir|zone|^(watch|play|dwell|run|read|view|life)time"
)
_CONTAINER_PREFIX_PATTERN = re.compile(f"^({roles.CONTAINER_PATTERN.pattern})s?[-_ :]+", re.I)


def find_event_columns(
    table: SourceTable, selector_by_role: Mapping[str, ColumnSelector], list_column: str = ""
) -> dict[str, str]:
    """Return the column name by role.

    Besides the roles that options select, there may be `time_of_day` (the second half of the
    time), `anonymous` (identifies rows without a user) and `event_value` (a rating in some rows).
    A log without `user`, `session` and `order` belongs to one user.

    Args:
        list_column: The list whose elements are the rows of `table`, if there is one.
    """
    if is_headerless(table):
        return assign_roles_by_position(table, selector_by_role)
    return _ColumnMatcher(table, selector_by_role, list_column).match_roles()


@lru_cache(maxsize=4096)
def list_field_keys(column: str) -> tuple[str, ...]:
    """Return the keys of a nested or prefixed column: `products.id` has `productid` and `id`."""
    *parents, field = _CONTAINER_PREFIX_PATTERN.sub(r"\1.", column).split(".")
    if not parents:
        return ()
    key = normalize_column_name(field)
    return normalize_column_name(parents[-1]).removesuffix("s") + key, key


class _ColumnMatcher:
    def __init__(
        self, table: SourceTable, selector_by_role: Mapping[str, ColumnSelector], list_column: str
    ) -> None:
        self._table = table
        self._name = table.context.name
        self._list_column = list_column
        self._selectors = {
            role: selector for role, selector in selector_by_role.items() if selector is not None
        }
        selected_roles = [role for role in roles.SELECTABLE_ROLES if role.name in self._selectors]
        self._column_by_role = find_columns(
            table.columns, selected_roles, self._selectors, self._name
        )
        self._keys = {column: normalize_column_name(column) for column in table.columns}
        self._nested_columns = [column for column in table.columns if list_field_keys(column)]

    def match_roles(self) -> dict[str, str]:
        columns = self._column_by_role
        self._match_date_and_time_of_day()
        for is_fallback in (False, True):
            for is_nested in (False, True):
                for role in roles.EVENT_ROLES:
                    self._match_role(role, is_fallback=is_fallback, is_nested=is_nested)
        if self._is_open("item"):
            self._assign_role("item", self._find_first_match(roles.ITEM_NAME_KEYS), add_note=True)
        if "item" not in columns:
            raise make_missing_column_error(self._table.columns, ITEM_ROLE, self._name)
        self._match_order()
        self._match_identity()
        self._match_details()
        if self._is_open("time"):
            self._infer_time_column()
        if not columns.keys() & {"user", "session", "order"}:
            self._check_single_user()
        return columns

    def _is_open(self, role: str) -> bool:
        return role not in self._column_by_role and role not in self._selectors

    def _is_disabled(self, role: str) -> bool:
        return role in self._selectors and role not in self._column_by_role

    def _list_unassigned(self) -> list[str]:
        assigned = set(self._column_by_role.values())
        return [column for column in self._table.columns if column not in assigned]

    def _is_event_field(self, column: str) -> bool:
        """Return whether a nested column describes the event, as `device.type` does not."""
        parent = column.rpartition(".")[0]
        parent_key = normalize_column_name(parent.rpartition(".")[2]).removesuffix("s")
        return parent in ("", self._list_column) or bool(
            roles.CONTAINER_PATTERN.fullmatch(parent_key)
        )

    def _find_matches(
        self, keys: Collection[str], *, is_nested: bool, in_any_object: bool = False
    ) -> list[str]:
        if is_nested:
            matches = [
                column
                for column in self._nested_columns
                if list_field_keys(column)[0] in keys
                or (
                    list_field_keys(column)[1] in keys
                    and (in_any_object or self._is_event_field(column))
                )
            ]
        else:
            matches = [column for column, key in self._keys.items() if key in keys]
        return [column for column in matches if column not in self._column_by_role.values()]

    def _find_first_match(self, keys: Sequence[str]) -> str | None:
        for is_nested in (False, True):
            if matches := self._find_matches(frozenset(keys), is_nested=is_nested):
                for key in keys:
                    for column in matches:
                        if key in (list_field_keys(column) if is_nested else [self._keys[column]]):
                            return column
        return None

    def _match_role(self, role: ColumnRole, *, is_fallback: bool, is_nested: bool) -> None:
        if not self._is_open(role.name):
            return
        keys = role.fallback_keys if is_fallback else role.preferred_keys
        is_id = role.name in ("user", "item", "session")
        matches = self._find_matches(
            keys, is_nested=is_nested, in_any_object=is_id and not is_fallback
        )
        stored_matches = [name for name in matches if name not in self._table.partition_columns]
        if stored_matches or role is TIME_ROLE:  # A partition's date is the last resort.
            matches = stored_matches
        if len(matches) > 1:
            matches = self._narrow_matches(role, matches)
        if len(matches) > 1:
            raise make_ambiguous_column_error(self._table.columns, role, matches, self._name)
        if matches:
            self._assign_role(role.name, matches[0], add_note=is_fallback and role.name != "type")

    def _narrow_matches(self, role: ColumnRole, matches: list[str]) -> list[str]:
        if role in (USER_ROLE, ITEM_ROLE):  # Beside `product_id`, `product` is a name.
            keys = {self._keys[column] for column in matches}
            matches = [column for column in matches if f"{self._keys[column]}id" not in keys]
        if role is USER_ROLE:
            return [c for c in matches if self._keys[c] not in roles.ANONYMOUS_KEYS] or matches
        if role is TIME_ROLE:
            dates = [column for column in matches if self._keys[column].endswith("date")]
            timestamps = [column for column in matches if column not in dates]
            if (
                len(timestamps) == 1
                and has_time_values(self._table, timestamps[0])
                and all(has_same_days(self._table, date, timestamps[0]) for date in dates)
            ):
                return timestamps
        return matches

    def _assign_role(self, role: str, column: str | None, *, add_note: bool = False) -> None:
        if column is not None:
            self._column_by_role[role] = column
            if add_note:
                self._table.context.add_note(f"{column!r} is read as the {role} (--{role}-column).")

    def _match_date_and_time_of_day(self) -> None:
        if not self._is_open("time"):
            return
        matches = self._find_matches(TIME_ROLE.preferred_keys, is_nested=False)
        for date, time_of_day in permutations(matches if len(matches) == 2 else [], 2):
            if has_time_of_day_values(self._table, time_of_day):
                self._column_by_role |= {"time": date, "time_of_day": time_of_day}
                return

    def _match_order(self) -> None:
        if not self._is_open("order"):
            return
        session = self._column_by_role.get("session")
        if session is not None and self._keys[session] in roles.ORDER_KEYS:
            self._assign_role("order", session)
            return
        order = self._find_first_match(roles.ORDER_KEYS)
        if order is None and roles.LINE_PREFIX_PATTERN.match(
            self._keys[self._column_by_role["item"]]
        ):
            unqualified = {self._keys[column]: column for column in self._list_unassigned()}
            order = next(filter(None, map(unqualified.get, roles.UNQUALIFIED_ORDER_KEYS)), None)
        if order is not None and not sample_values(self._table, order).dtype.is_nested():
            self._assign_role("order", order)

    def _match_identity(self) -> None:
        columns = self._column_by_role
        if self._is_open("user"):
            self._assign_role("user", self._find_first_match(roles.EMAIL_KEYS), add_note=True)
        anonymous = self._find_first_match(roles.ANONYMOUS_KEYS)
        if anonymous and "order" in columns and self._keys[anonymous] in roles.TERMINAL_KEYS:
            order_count = len(sample_values(self._table, columns["order"]))
            if order_count >= len(sample_values(self._table, columns["item"])):
                anonymous = None
        if self._is_open("user"):
            self._assign_role("user", anonymous, add_note=True)
        elif "user" in columns and not self._is_disabled("session"):
            self._assign_role("anonymous", anonymous)
        if "user" in columns or "session" in columns:
            return
        if self._is_disabled("session"):
            columns.pop("order", None)
        elif session := columns.get("order") or self._find_first_match(roles.SEQUENCE_KEYS):
            if "order" not in columns:
                self._assign_role("session", session)
            self._table.context.add_note(
                f"there is no user column, so {session!r} is read as the session."
            )

    def _match_details(self) -> None:
        if self._is_open("quantity"):
            quantity = self._find_first_match(roles.QUANTITY_KEYS)
            if quantity is not None and sample_numbers(self._table, quantity) is not None:
                self._assign_role("quantity", quantity)
        if self._is_open("rating"):
            self._assign_role("event_value", self._find_first_match(roles.EVENT_VALUE_KEYS))
        if self._is_open("title"):
            self._assign_role("title", self._find_title_column())

    def _find_title_column(self) -> str | None:
        item_stem = self._keys[self._column_by_role["item"]].removesuffix("id")
        title = self._find_first_match(roles.TITLE_KEYS)
        if title is None and item_stem in ITEM_ROLE.preferred_keys:
            title = self._find_first_match([item_stem])
        parent = self._column_by_role["item"].rpartition(".")[0]
        if title is None and parent and f"{parent}.name" in self._list_unassigned():
            return f"{parent}.name"
        is_review = not roles.REVIEW_TEXT_KEYS.isdisjoint(self._keys.values())
        return None if title and is_review and self._keys[title] == "title" else title

    def _infer_time_column(self) -> None:
        """Find a time column with a nonstandard name, rather than silently using the row order."""
        candidates = [
            column
            for column in self._list_unassigned()
            if not _NON_EVENT_TIME_PATTERN.search(self._keys[column])
            and (
                _STRONG_TIME_NAME_PATTERN.search(column)
                or _WEAK_TIME_NAME_PATTERN.search(self._keys[column])
                or has_date_values(self._table, column)
            )
        ]
        partition_columns = self._table.partition_columns
        stored_candidates = [column for column in candidates if column not in partition_columns]
        if not (candidates := stored_candidates or candidates):
            return
        if len(candidates) == 2:
            candidates = self._narrow_matches(TIME_ROLE, candidates)
        if len(candidates) > 1 or not (
            _STRONG_TIME_NAME_PATTERN.search(candidates[0])
            or has_date_values(self._table, candidates[0])
        ):
            raise InputError(
                f"{self._name}: the time could be in {format_name_list(candidates)}. "
                f"{TIME_ROLE.hint}, or use the row order with time=False (--time-column none)."
            )
        self._assign_role("time", candidates[0], add_note=True)

    def _check_single_user(self) -> None:
        if self._is_disabled("user"):
            return
        candidates = [
            column
            for column in self._list_unassigned()
            if self._keys[column] not in roles.NON_USER_KEYS
            and not has_date_values(self._table, column)
        ]
        if candidates or len(self._table.columns) == 1:
            error = make_missing_column_error(self._table.columns, USER_ROLE, self._name)
            raise InputError(
                f"{error} If all rows belong to one user, set user=False (--user-column none)."
            )
        self._table.context.add_note("there is no user column, so all rows belong to one user.")
