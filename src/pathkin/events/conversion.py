"""Convert one table of a log to typed columns, and record how it was read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pathkin.events import roles
from pathkin.events.column_values import join_date_and_time
from pathkin.events.columns import find_event_columns
from pathkin.events.event_columns import MAX_EVENT_TYPES
from pathkin.events.headerless import is_headerless
from pathkin.events.nested import ElementTable, expand_item_list
from pathkin.events.schema import ReadSchema
from pathkin.events.schema_matching import add_saved_selectors, check_batch_columns
from pathkin.tables.columns import collect_expected_keys, is_column_disabled, normalize_column_name
from pathkin.tables.dates import DateOrderEvidence
from pathkin.tables.table import EmptySourceError, SourceTable, TableOptions, find_blank_rows
from pathkin.tables.times import TimeInference, check_time_format, parse_time_column
from pathkin.tables.total_row import nullify_total_row
from pathkin.tables.values import MISSING_VALUE_MARKERS, to_clean_text, to_ids, to_numbers

INTEGRAL_DECIMAL_PATTERN = r"^(-?(?:0|[1-9][0-9]*))\.0$"
FILE_OPTIONS = ("encoding", "separator", "sheet")
SINGLE_USER_ID = "me"
_DEFAULT_EXPECTED_KEYS = collect_expected_keys(
    roles.EVENT_ROLES, [*roles.ORDER_KEYS, *roles.EMAIL_KEYS, *roles.ANONYMOUS_KEYS, "lineitemsku"]
)
_COLUMN_ORDER = (*(role.name for role in roles.SELECTABLE_ROLES), "anonymous")
_NUMERIC_ROLES = ("time", "rating", "quantity")
_MAX_BLANK_CHECK_COLUMNS = 200


@dataclass(frozen=True, slots=True)
class TableSummary:
    """How one table was read. `skipped_counts` has the number of dropped rows by reason."""

    name: str
    schema: ReadSchema
    row_count: int
    date_evidence: DateOrderEvidence | None
    skipped_counts: Counter[str]
    first_error: str


@dataclass(frozen=True, slots=True)
class LoadedTable:
    """The unconverted columns of a table that have a role."""

    table: SourceTable
    schema: ReadSchema
    raw: pl.DataFrame


class TableConverter:
    """Converts tables by the options of `read_events` and, for a later batch, a saved schema."""

    def __init__(self, read_options: Mapping[str, Any], saved: ReadSchema | None = None) -> None:
        self._saved = saved
        self._selector_by_role = {
            role.name: read_options.get(role.name) for role in roles.SELECTABLE_ROLES
        }
        self._time_format = read_options.get("time_format")
        check_time_format(self._time_format)
        names = [*self._selector_by_role.values(), *(saved.columns.values() if saved else ())]
        selected_keys = collect_expected_keys((), names)
        self.options = TableOptions(
            expected=_DEFAULT_EXPECTED_KEYS | selected_keys
            if selected_keys
            else _DEFAULT_EXPECTED_KEYS,
            skip_bad_rows=bool(read_options.get("skip_bad_rows")),
            **{name: read_options.get(name) for name in FILE_OPTIONS},
        )
        self.has_matched_columns = False

    def load_table(self, table: SourceTable) -> LoadedTable:
        """Assign the roles of the columns of `table`, and load those that have one."""
        name = table.context.name
        if not table.columns:
            raise EmptySourceError(f"{name} is empty. Provide a table with at least one row.")
        explicit = self._selector_by_role
        if self._saved is not None and explicit["item"] is None:
            table = expand_item_list(table, {"item": self._saved.columns.get("item")})
        if not isinstance(table, ElementTable):
            table = expand_item_list(table, explicit)
        selectors = add_saved_selectors(explicit, self._saved, table) if self._saved else explicit
        list_column = table.list_column if isinstance(table, ElementTable) else ""
        columns = find_event_columns(table, selectors, list_column)
        schema = ReadSchema(
            columns=columns,
            source_columns=tuple(table.columns),
            has_header=not is_headerless(table),
            disabled_roles=tuple(
                role
                for role, selector in selectors.items()
                if is_column_disabled(selector, table.columns)
            ),
        )
        if self._saved is not None:
            check_batch_columns(schema, name, self._saved, explicit)
        self.has_matched_columns = True
        text_columns = {column for role, column in columns.items() if role not in _NUMERIC_ROLES}
        has_pattern = self._time_format or (self._saved and self._saved.time_pattern)
        if "time" in columns and (has_pattern or "time_of_day" in columns):
            text_columns.add(columns["time"])
        names = list(dict.fromkeys(columns.values()))
        raw = table.load_columns(names, set(names) - text_columns)
        raw = nullify_total_row(raw, table.context, partial(_is_complete_event, columns))
        if "time_of_day" in columns:
            raw = raw.with_columns(
                join_date_and_time(raw[columns["time"]], raw[columns["time_of_day"]])
            )
        return LoadedTable(table, schema, raw)

    def convert_table(
        self, loaded: LoadedTable, date_order: str | None = None
    ) -> tuple[pl.DataFrame, TableSummary]:
        """Return a column per role, without blank and invalid rows. Empty columns have type Null.

        Args:
            date_order: The order that all tables of the log determine, once it is known.
        """
        table, columns = loaded.table, loaded.schema.columns
        context = table.context
        inference = TimeInference(date_order or self._time_format, self._saved)
        converted = {}
        for role in _COLUMN_ORDER:
            if role not in columns:
                continue
            raw = loaded.raw.get_column(columns[role])
            if role == "time":
                converted[role] = parse_time_column(raw, context, inference)
            elif role in ("rating", "quantity"):
                converted[role] = to_numbers(raw, context)
            elif role in ("type", "title"):
                converted[role] = to_clean_text(raw, context)
            else:
                converted[role] = self._convert_ids(role, raw, table)
        if normalize_column_name(columns.get("rating", "")) in roles.ZERO_IS_UNRATED_KEYS:
            converted["rating"] = converted["rating"].replace(0, None)
        if "event_value" in columns:
            converted |= _convert_event_values(loaded, converted.get("type"))
        if not columns.keys() & {"user", "session", "order"}:
            converted = {
                "user": pl.repeat(SINGLE_USER_ID, loaded.raw.height, eager=True)
            } | converted
        frame = _drop_blank_and_rejected_rows(pl.DataFrame(converted), loaded)
        schema = loaded.schema
        for role, is_plausible in (("title", _has_one_title_per_item), ("type", _has_few_types)):
            if role in frame and self._is_inferred(role) and not is_plausible(frame):
                context.add_note(
                    f"{columns[role]!r} has too many distinct values to be the {role}, "
                    "and is not used."
                )
                frame = frame.drop(role)
                schema = replace(
                    schema,
                    columns={
                        name: column for name, column in schema.columns.items() if name != role
                    },
                    disabled_roles=(*schema.disabled_roles, role),
                )
        if empty := [column.name for column in frame if column.null_count() == frame.height]:
            frame = frame.with_columns(pl.lit(None).alias(name) for name in empty)
        rejected_count = 0 if context.rejected_mask is None else int(context.rejected_mask.sum())
        schema = replace(
            schema,
            time_unit=inference.unit,
            time_magnitude=inference.magnitude,
            decimal_id_roles=tuple(
                role for role in ("user", "item", "session") if _has_decimal_ids(frame, role)
            ),
        )
        return frame, TableSummary(
            context.name,
            schema,
            frame.height,
            inference.date_evidence,
            Counter({"an invalid value": rejected_count}),
            f"{context.name}, {context.first_error}" if rejected_count else "",
        )

    def _is_inferred(self, role: str) -> bool:
        is_saved = self._saved is not None and role in self._saved.columns
        return self._selector_by_role[role] is None and not is_saved

    def _convert_ids(self, role: str, raw: pl.Series, table: SourceTable) -> pl.Series:
        note_count = len(table.context.notes)
        ids = to_ids(raw, table.context)
        if ids.dtype != pl.String:
            return ids
        if role == "user":
            _warn_missing_user_markers(ids, table)
        if self._saved is None:
            return ids
        # The log, not the rest of the batch, determines whether 2.0 is the id 2.
        if role not in self._saved.decimal_id_roles:
            return ids.str.replace(INTEGRAL_DECIMAL_PATTERN, "${1}")
        if raw.dtype == pl.String and (raw.str.strip_chars() == ids + ".0").all():
            del table.context.notes[note_count:]
            return ids + ".0"
        return ids


def _is_complete_event(
    columns: Mapping[str, str], label_column: str, value_columns: set[str]
) -> bool:
    """Return whether a row whose `label_column` reads like Total is an event regardless."""
    if "time" in columns:
        return columns["time"] in value_columns
    if label_column == columns["item"]:
        return any(columns.get(role) in value_columns for role in ("user", "session", "order"))
    return columns["item"] in value_columns and "quantity" not in columns


def _convert_event_values(loaded: LoadedTable, types: pl.Series | None) -> dict[str, pl.Series]:
    """Return the ratings among the event values. The others may be prices or percentages."""
    values = loaded.raw.get_column(loaded.schema.columns["event_value"])
    context = loaded.table.context
    if types is not None:
        is_rating = types.str.to_lowercase().is_in(roles.RATING_EVENT_TYPES).fill_null(False)
        if is_rating.any():
            ratings = values.zip_with(is_rating, values.clear(len(values)))
            return {"rating": to_numbers(ratings, context)}
    if values.count():
        context.add_note(
            f"{values.name!r} is not used. If it holds ratings, set rating= (--rating-column)."
        )
    return {}


def _drop_blank_and_rejected_rows(frame: pl.DataFrame, loaded: LoadedTable) -> pl.DataFrame:
    table, raw = loaded.table, loaded.raw
    is_dropped = table.context.rejected_mask
    is_wide = len(table.columns) > _MAX_BLANK_CHECK_COLUMNS  # Its blank rows count as skipped.
    if not is_wide and (is_blank := find_blank_rows(raw)).any():
        if other_columns := [column for column in table.columns if column not in raw]:
            is_blank &= find_blank_rows(table.load_columns(other_columns))
        is_dropped = is_blank if is_dropped is None else is_dropped | is_blank
    return frame if is_dropped is None else frame.filter(~is_dropped)


def _has_one_title_per_item(frame: pl.DataFrame) -> bool:
    """Return False for a column that varies within items, such as the titles of reviews."""
    pairs = frame.head(10_000).select("item", "title").drop_nulls()
    item_count = pairs["item"].n_unique()
    repeat_count = pairs.height - item_count
    return repeat_count < 10 or pairs.n_unique() - item_count <= repeat_count / 2


def _has_few_types(frame: pl.DataFrame) -> bool:
    types = frame["type"]
    # Counting the whole column is slow, and is needed only if a sample has many values.
    return _sample_rows(types).n_unique() < 16 or types.drop_nulls().n_unique() <= MAX_EVENT_TYPES


def _sample_rows(column: pl.Series) -> pl.Series:
    return column.gather_every(len(column) // 2_000 + 1)


def _has_decimal_ids(frame: pl.DataFrame, role: str) -> bool:
    if frame.schema.get(role) != pl.String:
        return False
    sample = _sample_rows(frame[role])
    return bool(sample.str.contains(r"^-?[0-9]+\.[0-9]+$").any())


def _warn_missing_user_markers(users: pl.Series, table: SourceTable) -> None:
    """Add a note if a missing-value marker such as NA is a frequent user id."""
    sample = users.head(1000).to_list()
    for marker in MISSING_VALUE_MARKERS:
        if sample.count(marker) >= max(10, len(sample) / 10):
            table.context.add_note(
                f"{marker!r} in column {users.name!r} is read as a user id. If it means no "
                "user, leave those cells empty, or use only sessions (--user-column none)."
            )
