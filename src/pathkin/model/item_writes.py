"""Store item updates in a model directory's item log, and follow that log with a loaded model."""

from typing import Any

from pathkin.catalog.patches import Patch, normalize_rows
from pathkin.compute.pool import Pool
from pathkin.model import item_updates
from pathkin.model.directory import save_into_directory
from pathkin.model.item_history import group_cells
from pathkin.model.item_log import ItemLog
from pathkin.model.model import Model
from pathkin.model.persistence import load_state
from pathkin.store import writer


def has_unread_updates(model: Model, item_log: ItemLog) -> bool:
    return item_log.has_changed(model._state.item_log_cursor)


def apply_logged_updates(model: Model, item_log: ItemLog) -> tuple[Model, bool]:
    """Return `model` with the unread updates, and whether a save has replaced the log since.

    If so, the updates that only the newer saved model contains are missing.
    """
    old_cursor = model._state.item_log_cursor
    batches, cursor = item_log.read_batches(old_cursor)
    if cursor == old_cursor:
        return model, False
    state = item_updates.merge_item_batches(model._state, batches)
    state = item_updates.replace_item_fields(state, item_log_cursor=cursor)
    return Model(state), cursor.generation != old_cursor.generation


def store_item_rows(model: Model, item_log: ItemLog, rows: Patch) -> tuple[Model, int]:
    """Return `model` with `rows`, and the number that were durably stored.

    The caller must hold `item_log.lock_writes`, under which `model` has read the whole log.

    Raises:
        InputError: A row is invalid. Nothing is stored.
    """
    state, batch = item_updates.apply_new_rows(model._state, normalize_rows(rows))
    if not batch.rows:
        return model, 0
    cursor = item_log.append_batches([batch], state.item_log_cursor)
    return Model(item_updates.replace_item_fields(state, item_log_cursor=cursor)), len(batch.rows)


def inherit_item_updates(replaced_model: Model, item_log: ItemLog) -> None:
    """Append the updates of `replaced_model` to the log of the directory that has its path."""
    if batches := group_cells(replaced_model._state.item_history.cells.values()):
        with item_log.lock_writes():
            item_log.append_batches(batches, item_log.read_batches()[1])


def update_saved_items(model_directory: str, source: Any) -> tuple[int, int]:
    """Store the rows of `source`. Return their count, and the number of added items."""
    pool, item_log = Pool(1), ItemLog(model_directory)
    rows = item_updates.read_item_rows(load_state(model_directory, pool), source)
    with item_log.lock_writes():
        model = Model(load_state(model_directory, pool))
        new_model, row_count = store_item_rows(model, item_log, rows)
    compact_item_log(model_directory)
    return row_count, len(new_model._state.catalog) - len(model._state.catalog)


def compact_item_log(model_directory: str, *, threads: int | None = None) -> None:
    """Merge the item log into the saved model, if it exceeds `MAX_LOG_BYTES`."""
    item_log = ItemLog(model_directory)
    if item_log.exceeds_size_limit():
        with writer.lock_directory(model_directory):
            if item_log.exceeds_size_limit():  # Another writer may have merged it meanwhile.
                save_into_directory(load_state(model_directory, Pool(threads)), model_directory)
