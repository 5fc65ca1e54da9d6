"""The reading steps that `fit` and `update` share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from pathkin.compute.pool import Pool
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import cast_to_common_type
from pathkin.events.log import EventLog
from pathkin.events.read import read_events_with_schema
from pathkin.events.read_lookups import read_items_with_types
from pathkin.events.schema import ReadSchema
from pathkin.events.table import Events
from pathkin.store.ids import IdIndex


def read_encoded_events(
    source: Any,
    read_options: Mapping[str, Any],
    type_ratings: Mapping[str, float] | None,
    pool: Pool,
    *,
    schema: ReadSchema | None = None,
    newest_time: int | None = None,
) -> tuple[EncodedEvents, Events]:
    """Return the encoded events, and their other attributes in `Events` without rows.

    For a batch, `schema` and `newest_time` are those of the model's log.
    """
    events = read_events_with_schema(source, schema, newest_time=newest_time, **read_options)
    encoded_events = EncodedEvents.from_events(events, type_ratings, pool)
    return encoded_events, replace(events, frame=events.frame.clear())


def read_item_table(
    source: Any, schema: ReadSchema | None, encoding: str | None = None
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return an items table for a model whose log has `schema`, and its declared types."""
    id_column = schema.columns.get("item") if schema else None
    return read_items_with_types(source, id_column_hint=id_column, encoding=encoding)


def fill_missing_titles(
    item_table: pl.DataFrame | None, titles: pl.DataFrame | None, log: EventLog
) -> pl.DataFrame | None:
    """Return `item_table` with `Events.titles` for the items of `log` that have no title in it."""
    if titles is None:
        return item_table
    titles = titles.filter(log.items.find_codes(titles["id"]) >= 0)
    if titles.is_empty():
        return item_table
    if item_table is None:
        return titles
    table_ids, title_ids = cast_to_common_type(item_table["id"], titles["id"])
    title_rows = IdIndex(title_ids).find_codes(table_ids)
    log_titles = titles["title"].extend_constant(None, 1).gather(title_rows)
    table_titles = item_table["title"]
    filled_table = item_table.with_columns(
        id=table_ids, title=table_titles.zip_with(table_titles.fill_null("") != "", log_titles)
    )
    is_new_id = IdIndex(table_ids).find_codes(title_ids) < 0
    new_rows = titles.with_columns(id=title_ids).filter(is_new_id)
    return pl.concat([filled_table, new_rows], how="diagonal")
