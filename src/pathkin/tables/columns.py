"""Match columns to roles by name, ignoring case, whitespace and punctuation."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pathkin.errors import ConfigError, InputError

# A column name (or its 1-based number if there is no header), None to detect, False to disable.
ColumnSelector = str | int | bool | None


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Reduce `Customer ID`, `customerId` and RecBole's `customer_id:token` to `customerid`."""
    name = re.sub(r":(token|float)(_seq)?\s*$|(?<=\w)\s*[(\[].*[)\]]\s*$", "", name)
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


def build_name_variants(names: str = "", *, ids: str = "") -> frozenset[str]:
    """Return the keys in `names`, and those in `ids` with and without affixes such as `id`."""
    id_suffixes = ("", "id", "no", "number", "code", "key", "uuid", "idx")
    stems = ids.split()
    variants = [stem + suffix for stem in stems for suffix in id_suffixes]
    variants += [f"id{stem}" for stem in stems]
    return frozenset(names.split() + variants)


@dataclass(frozen=True, slots=True)
class ColumnRole:
    """The purpose of a column, and the normalized names (keys) that identify it.

    Attributes:
        name: The Python option that selects the column.
        preferred_keys: Keys that are matched first.
        fallback_keys: Keys that are matched only if no preferred key matches.
        custom_hint: Replaces the default `hint` in error messages.
    """

    name: str
    preferred_keys: frozenset[str]
    fallback_keys: frozenset[str] = frozenset()
    custom_hint: str = ""

    @property
    def hint(self) -> str:
        return self.custom_hint or f"Select it with {self.name}= (--{self.name}-column)"


def collect_expected_keys(
    roles: Iterable[ColumnRole], selectors: Iterable[ColumnSelector] = ()
) -> frozenset[str]:
    """Return the keys that identify a header row for `roles` and `selectors`."""
    selected_keys = {
        normalize_column_name(selector)
        for selector in selectors
        if isinstance(selector, str) and not selector.isdigit()
    }
    return frozenset(selected_keys - {"", "none"}).union(
        *(role.preferred_keys | role.fallback_keys for role in roles)
    )


def is_column_disabled(selector: ColumnSelector, columns: Sequence[str]) -> bool:
    """Return whether `selector` is False, or is "none" and no column has that name."""
    if isinstance(selector, str):
        return selector.lower() == "none" and selector not in columns
    return selector is False


def find_columns(
    columns: Sequence[str],
    roles: Sequence[ColumnRole],
    selector_by_role: Mapping[str, ColumnSelector],
    source_name: str,
) -> dict[str, str]:
    """Return the column name by role name, omitting roles that match no column.

    Raises:
        InputError: A selected column does not exist, or several columns match one role.
    """
    column_by_role = {}
    for role in roles:
        selector = selector_by_role.get(role.name)
        if selector is not None and not is_column_disabled(selector, columns):
            column_by_role[role.name] = _resolve_selected_column(
                columns, role, selector, source_name
            )
    for key_attribute in ("preferred_keys", "fallback_keys"):
        for role in roles:
            if role.name in column_by_role or selector_by_role.get(role.name) is not None:
                continue
            keys = getattr(role, key_attribute)
            matches = [
                column
                for column in columns
                if normalize_column_name(column) in keys and column not in column_by_role.values()
            ]
            if len(matches) > 1:
                raise make_ambiguous_column_error(columns, role, matches, source_name)
            if matches:
                column_by_role[role.name] = matches[0]
    return column_by_role


def _resolve_selected_column(
    columns: Sequence[str], role: ColumnRole, selector: ColumnSelector, source_name: str
) -> str:
    if isinstance(selector, bool) or not isinstance(selector, str | int):
        raise ConfigError(f"{role.name} must be a column name or False, got {selector!r}.")
    name = str(selector)
    if name in columns:
        return name
    key = normalize_column_name(name)
    matches = [column for column in columns if normalize_column_name(column) == key]
    if len(matches) > 1:
        raise make_ambiguous_column_error(columns, role, matches, source_name)
    if not matches:
        raise InputError(
            f"{source_name} has no column {name!r} for the {role.name}. "
            f"Its columns are {format_name_list(columns)}. {role.hint}."
        )
    return matches[0]


def make_ambiguous_column_error(
    columns: Sequence[str], role: ColumnRole, matches: Sequence[str], source_name: str
) -> InputError:
    return InputError(
        f"{source_name}: several columns match the role {role.name!r}: "
        f"{format_name_list(matches)}. Its columns are {format_name_list(columns)}. {role.hint}."
    )


def make_missing_column_error(
    columns: Sequence[str], role: ColumnRole, source_name: str
) -> InputError:
    """Return the error for a required `role` that matches none of `columns`."""
    hint = role.hint
    if len(columns) == 1:
        hint += ", or set separator (--separator) if the fields were not split"
    return InputError(
        f"{source_name}: found no {role.name} column. "
        f"Its columns are {format_name_list(columns)}. {hint}."
    )


def format_name_list(names: Sequence[str]) -> str:
    """Format `names` for a message. `repr` also escapes terminal control characters."""
    formatted = ", ".join(repr(name[:60]) for name in names[:40]) or "none"
    return formatted if len(names) <= 40 else f"{formatted} and {len(names) - 40:,} more"
