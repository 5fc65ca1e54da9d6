"""Derive a `ModelState` with changed or added items, without fitting anything."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from pathkin import progress
from pathkin.catalog.catalog import Catalog
from pathkin.catalog.patches import Patch, normalize_rows
from pathkin.errors import InputError
from pathkin.methods import METHODS
from pathkin.model.item_history import (
    ItemBatch,
    ItemCell,
    ItemHistory,
    group_cells,
    iter_batch_cells,
)
from pathkin.model.state import ModelState
lazy from pathkin.model.inputs import read_item_table

# The caches of a state that are independent of the catalog. Unlisted ones are rebuilt on first use.
_LOG_CACHES = (
    *("graph", "optional_graph", "cosine_index", "personas", "ranker", "item_user_index"),
    *("trends", "newest_time", "newest_snapshot", "_past_snapshots", "stored_histories"),
    *("deletion_index", "reason_builder", "popular_order", "first_explored_code"),
)
# The caches that are valid until an item is added or its content changes.
_CONTENT_CACHES = (
    *("content_index", "cold_ranker", "item_similarity", "catalog_id_series"),
    *("catalog_event_counts", "_cold_recommenders", "_cold_recommender_lock"),
)


def update_items(state: ModelState, source: Any) -> ModelState:
    """Return the state with the rows of `source`. See `Model.update_items`."""
    state, _ = apply_new_rows(state, read_item_rows(state, source))
    if state.origin is None:
        return state
    return replace_item_fields(state, origin=state.origin.create_branch())


def read_item_rows(state: ModelState, source: Any) -> Patch:
    """Return the normalized rows of a list of mappings, or the non-empty cells of a table."""
    if isinstance(source, list | tuple | Iterator | Mapping | None):
        return normalize_rows(source)
    table, _ = read_item_table(source, state.read_schema)
    return normalize_rows(
        {name: value for name, value in row.items() if value not in (None, "")}
        for row in table.iter_rows(named=True)
    )


def apply_new_rows(state: ModelState, rows: Patch) -> tuple[ModelState, ItemBatch]:
    """Return the state with `rows`, and their batch, which omits the rows of forgotten items.

    Raises:
        InputError: A value has the wrong type.
    """
    # The system clock may have been set back.
    batch_time = max(time.time_ns(), state.item_history.newest_time + 1)
    if not (batches := remove_forgotten_rows(state, [ItemBatch(batch_time, rows)])):
        return state, ItemBatch(batch_time, [])
    rows, history = batches[0].rows, state.item_history.append_batches(batches)
    return _replace_catalog(state, state.catalog.apply_updates(rows), rows, history), batches[0]


def remove_forgotten_rows(state: ModelState, batches: Iterable[ItemBatch]) -> list[ItemBatch]:
    filtered_batches = (
        ItemBatch(
            batch_time, [row for row in rows if not _is_forgotten(state, row["item"], batch_time)]
        )
        for batch_time, rows in batches
    )
    return [batch for batch in filtered_batches if batch.rows]


def _is_forgotten(state: ModelState, item: str, update_time: int) -> bool:
    """Whether `item` was deleted after `update_time`, or has no events since its deletion."""
    if not state.journal.count_rows("deletions"):
        return False
    return any(
        update_time <= record.deletion_time or state.log.items.find_code(item) < 0
        for record in state.deletion_index.find_records("item", item)
    )


def remove_forgotten_cells(state: ModelState) -> ItemHistory:
    cells = state.item_history.cells
    kept_cells = {
        key: cell for key, cell in cells.items() if not _is_forgotten(state, cell.item, cell.time)
    }
    is_unchanged = len(kept_cells) == len(cells)
    return state.item_history if is_unchanged else ItemHistory.from_cells(kept_cells)


def merge_item_batches(state: ModelState, batches: Iterable[ItemBatch]) -> ModelState:
    """Return `state` with acknowledged `batches`, or `state` itself if it has them all."""
    if not (batches := remove_forgotten_rows(state, batches)):
        return state
    history = state.item_history
    times = [max(history.newest_time, state.item_table_time or 0), *(b.time for b in batches)]
    if any(earlier >= later for earlier, later in pairwise(times)):
        return _merge_cells(state, iter_batch_cells(batches))
    rows = list(chain.from_iterable(batch.rows for batch in batches))
    return _apply_valid_rows(state, rows, history.append_batches(batches))


def merge_item_history(state: ModelState, history: ItemHistory) -> ModelState:
    """Return `state` with the updates in another model's `history` that it lacks."""
    if state.item_history.has_section_of(history):
        return merge_item_batches(state, history.batches)
    return _merge_cells(state, history.cells.values())


def _merge_cells(state: ModelState, cells: Iterable[ItemCell]) -> ModelState:
    new_cells = state.item_history.select_newer_cells(
        cell for cell in cells if not _is_forgotten(state, cell.item, cell.time)
    )
    if not new_cells:
        return state
    table_time = state.item_table_time or 0
    for key, cell in new_cells.items():
        is_table_value = key not in state.item_history.cells
        if is_table_value and cell.time < table_time and _has_value(state.catalog, cell):
            new_cells[key] = cell.mark_superseded(table_time)
    rows = [cell.to_row() for cell in new_cells.values() if not cell.is_superseded]
    history = ItemHistory.from_cells({**state.item_history.cells, **new_cells})
    return _apply_valid_rows(state, rows, history)


def reconcile_item_table(state: ModelState, table: Catalog, table_time: int) -> ModelState:
    """Restore the updates that are newer than `table`, which `state.catalog` has just merged."""
    if not (cells := dict(state.item_history.cells)):
        return state
    rows = []
    for key, cell in cells.items():
        if cell.is_superseded or not _has_value(table, cell):
            continue
        if cell.time < table_time:
            cells[key] = cell.mark_superseded(table_time)
        else:
            rows.append(cell.to_row())
    catalog = _apply_rows_leniently(state.catalog, rows)
    return replace(state, catalog=catalog, item_history=ItemHistory.from_cells(cells))


def _has_value(catalog: Catalog, cell: ItemCell) -> bool:
    attribute, code = catalog.find_attribute(cell.name), catalog.find_code(cell.item)
    return attribute is not None and code >= 0 and attribute.get_value(code) is not None


def select_unsaved_batches(state: ModelState, batches: Sequence[ItemBatch]) -> list[ItemBatch]:
    """Return the parts of `batches` that the saved `state` has neither applied nor deleted."""
    cells = state.item_history.select_newer_cells(
        iter_batch_cells(remove_forgotten_rows(state, batches))
    )
    return group_cells(cells.values())


def _apply_valid_rows(state: ModelState, rows: Patch, history: ItemHistory) -> ModelState:
    return _replace_catalog(state, _apply_rows_leniently(state.catalog, rows), rows, history)


def _apply_rows_leniently(catalog: Catalog, rows: Patch) -> Catalog:
    """Skip the values that were acknowledged by a model with other types of attributes or ids."""
    stack, messages = [rows], []
    while stack:  # Bisection, in order of arrival.
        subset = stack.pop()
        try:
            catalog = catalog.apply_updates(subset)
        except InputError as error:
            if len(subset) == 1:
                subset = [cell.to_row() for cell in iter_batch_cells([ItemBatch(0, subset)])]
            if len(subset) == 1:
                messages.append(str(error))
            else:
                stack += [subset[len(subset) // 2 :], subset[: len(subset) // 2]]
    if messages:
        progress.log_note(
            f"Skipped {len(messages):,} updated value(s) that this model's items table cannot "
            f"take. The first cause: {messages[0]}"
        )
    return catalog


def _replace_catalog(
    state: ModelState, catalog: Catalog, rows: Patch, history: ItemHistory
) -> ModelState:
    content, has_changed = state.content.derive_for_item_rows(state.catalog, catalog, rows)
    new_state = replace(state, catalog=catalog, content=content, item_history=history)
    _copy_caches(state, new_state, includes_content=not has_changed)
    return new_state


def replace_item_fields(state: ModelState, **fields: Any) -> ModelState:
    """Replace fields on which no cache depends, and keep the caches."""
    new_state = replace(state, **fields)
    _copy_caches(state, new_state, includes_content=True)
    return new_state


def _copy_caches(source: ModelState, target: ModelState, *, includes_content: bool) -> None:
    names = _LOG_CACHES + _CONTENT_CACHES * includes_content
    vars(target).update({name: vars(source)[name] for name in names if name in vars(source)})
    for name, retriever in source._retrievers.copy().items():
        if includes_content or not METHODS[name].uses_content:
            target._retrievers[name] = retriever


def get_modification_time(source: Any) -> int | None:
    """Return the Unix nanoseconds of the oldest file of `source`, or None if it is not files."""
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        return None
    try:
        times = [Path(path).expanduser().stat().st_mtime_ns for path in paths]
    except OSError, ValueError:
        return None
    return min(*times, time.time_ns())
