"""Combine converted tables into events: one schema, complete rows, and a count of the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from pathkin.errors import InputError
from pathkin.events.conversion import FILE_OPTIONS, TableSummary
from pathkin.events.orders import complete_order_lines, number_orders
from pathkin.events.schema import ReadSchema
from pathkin.events.schema_matching import check_same_columns
from pathkin.events.table import Events
from pathkin.tables.dates import DATE_FIELD_ORDERS, decide_date_order, make_format_conflict_error
from pathkin.tables.read import concatenate_frames
from pathkin.tables.table import EmptySourceError
from pathkin.tables.time_units import get_pattern_date_order

_OUTPUT_COLUMNS = ("user", "item", "time", "rating", "session", "type", "quantity", "order")


def merge_schemas(summaries: Sequence[TableSummary], read_options: Mapping[str, Any]) -> ReadSchema:
    """Return the one schema of all tables.

    Raises:
        InputError: The tables contradict each other, or leave the date order ambiguous.
    """
    tables = [summary for summary in summaries if summary.row_count] or list(summaries[:1])
    layouts: dict[object, TableSummary] = {}
    for table in tables:
        layouts.setdefault((table.schema.source_columns, table.schema.columns), table)
    first, *others = layouts.values()
    for other in others:
        _check_time_presence(first, other)
        check_same_columns((other.name, other.schema), (first.name, first.schema))
        check_same_columns((first.name, first.schema), (other.name, other.schema))
    name_by_unit: dict[str, str] = {}
    for table in tables:
        if table.schema.time_unit is not None:
            name_by_unit.setdefault(table.schema.time_unit, table.name)
    if len(name_by_unit) > 1:
        raise make_format_conflict_error(*[(name, unit) for unit, name in name_by_unit.items()][:2])
    time_format = read_options.get("time_format") or ""
    date_order = decide_date_order([table.date_evidence for table in tables if table.date_evidence])
    if time_format in DATE_FIELD_ORDERS:
        date_order = time_format
    decimal_id_roles = {role for table in tables for role in table.schema.decimal_id_roles}
    file_options: dict[str, Any] = {name: read_options.get(name) for name in FILE_OPTIONS}
    return replace(
        first.schema,
        time_pattern=time_format if "%" in time_format else None,
        date_order=date_order or get_pattern_date_order(time_format),
        time_unit=next(iter(name_by_unit), None),
        time_magnitude=max(table.schema.time_magnitude or 0 for table in tables) or None,
        decimal_id_roles=tuple(sorted(decimal_id_roles)),
        **file_options,
    )


def _check_time_presence(first: TableSummary, second: TableSummary) -> None:
    name_by_has_time = {"time" in table.schema.columns: table.name for table in (first, second)}
    if len(name_by_has_time) > 1:
        raise InputError(
            f"{name_by_has_time[True]} has a time column and "
            f"{name_by_has_time[False]} has none, so their events cannot be sorted. "
            "Add one, or use the row order with time=False (--time-column none)."
        )


def has_other_date_order(summary: TableSummary, schema: ReadSchema) -> bool:
    """Return whether a table alone suggested another date order than all tables determine."""
    evidence = summary.date_evidence
    return evidence is not None and schema.date_order not in (None, evidence.best_orders[0])


def has_order_ids(frame: pl.DataFrame) -> bool:
    return frame.schema.get("order", pl.Null) != pl.Null


def is_mostly_order_lines(order_line_count: int, event_count: int) -> bool:
    """Return False for a click stream, which has order ids in its few purchases only."""
    return order_line_count > event_count / 2


def assemble_events(frame: pl.DataFrame, schema: ReadSchema) -> tuple[Events, Counter[str], int]:
    """Return the events among converted rows, the other rows' counts, and the order line count."""
    identity_names = [name for name in ("user", "session") if name in frame] or ["order"]
    skipped_counts: Counter[str] = Counter()
    has_orders = has_order_ids(frame)
    if has_orders:
        frame = complete_order_lines(frame)
    if "anonymous" in frame and "session" in frame:
        frame = _identify_guests(frame, "anonymous", "user")
    elif "anonymous" in frame:
        frame = _convert_anonymous_ids_to_sessions(frame)
    if has_orders and "session" not in schema.disabled_roles:
        frame = _identify_guests(frame, "order", "session")
    frame = _drop_incomplete_rows(frame, " or ".join(identity_names), skipped_counts)
    order_line_count = frame["order"].count() if has_orders else 0
    is_order_lines = is_mostly_order_lines(order_line_count, frame.height)
    if is_order_lines and "time" not in frame:
        frame = frame.with_columns(number_orders(frame))
    elif "order" in frame:
        frame = frame.drop("order")
    titles = None
    if "title" in frame and frame["title"].count():
        titles = _select_first_titles(frame.select(id="item", title="title"))
    columns = [frame[name] for name in _OUTPUT_COLUMNS if name in frame and frame[name].count()]
    events = Events(pl.DataFrame(columns), titles=titles, is_order_lines=is_order_lines)
    return events, skipped_counts, order_line_count


def merge_titles(sources: Sequence[pl.DataFrame | None]) -> pl.DataFrame | None:
    """Return each item's title from the first of `sources` that has one."""
    frames = [titles for titles in sources if titles is not None]
    if len(frames) <= 1:
        return next(iter(frames), None)
    return _select_first_titles(concatenate_frames(frames))


def _select_first_titles(titles: pl.DataFrame) -> pl.DataFrame:
    return titles.drop_nulls().unique("id", keep="first", maintain_order=True)


def _convert_anonymous_ids_to_sessions(frame: pl.DataFrame) -> pl.DataFrame:
    """A session links a user to the rows before their login, which `forget` must delete too."""
    frame = frame.rename({"anonymous": "session"})
    if "user" not in frame or not frame["user"].dtype == frame["session"].dtype == pl.String:
        return frame
    # A file without a user column has the anonymous ids as users. Numbers may be equal by chance.
    user, session = pl.col("user"), pl.col("session")
    is_guest = session.is_null() & user.is_in(session.implode()) & ~user.str.contains(r"^\d+$")
    return frame.with_columns(
        user=pl.when(~is_guest).then(user), session=pl.when(is_guest).then(user).otherwise(session)
    )


def _identify_guests(frame: pl.DataFrame, source: str, target: str) -> pl.DataFrame:
    """Fill `target` from `source` in the rows without a user."""
    ids = pl.when(pl.col("user").is_null()).then(source) if "user" in frame else pl.col(source)
    if not frame.select(ids.count()).item():
        return frame
    return frame.with_columns((pl.coalesce(target, ids) if target in frame else ids).alias(target))


def _drop_incomplete_rows(
    frame: pl.DataFrame, identity_name: str, skipped_counts: Counter[str]
) -> pl.DataFrame:
    """Drop the rows that are not events, counting each under its first reason."""
    mask_by_reason = {}
    identities = [frame[name] for name in ("user", "session") if name in frame]
    if all(column.null_count() for column in identities):
        is_unidentified = pl.repeat(True, frame.height, eager=True)
        for column in identities:
            is_unidentified &= column.is_null()
        mask_by_reason[f"no {identity_name}"] = is_unidentified
    for name in ("item", "time"):
        if name in frame and frame[name].null_count():
            mask_by_reason[f"no {name}"] = frame[name].is_null()
    if frame.schema.get("quantity") == pl.Float64:
        mask_by_reason["a negative quantity"] = (frame["quantity"] < 0).fill_null(False)
    is_dropped = pl.Series([False])
    for reason, mask in mask_by_reason.items():
        skipped_counts[reason] += int((mask & ~is_dropped).sum())
        is_dropped = mask | is_dropped
    return frame.filter(~is_dropped) if is_dropped.any() else frame


def format_skipped_rows(summaries: Sequence[TableSummary], other_counts: Counter[str]) -> str:
    """Return one note that summarizes the skipped rows, or "" if there are none."""
    counts = sum((summary.skipped_counts for summary in summaries), Counter[str]()) + other_counts
    if not counts:
        return ""
    reasons = ", ".join(f"{count:,} with {reason}" for reason, count in counts.items())
    first_error = next(filter(None, (summary.first_error for summary in summaries)), "")
    detail = f" First error: {first_error}." if first_error else ""
    return f"Skipped {counts.total():,} row{'s' * (counts.total() > 1)}: {reasons}.{detail}"


def make_no_events_error(source_name: str, skipped_note: str) -> EmptySourceError:
    return EmptySourceError(
        f"{source_name} has no events. {skipped_note or 'It has no data rows.'} "
        "Check the export, and which columns are read (--user-column and so on)."
    )
