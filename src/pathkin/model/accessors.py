"""Model properties that the public API lacks. Nothing outside `model` reads `Model._state`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pathkin.compute.arrays import Mask
from pathkin.model.directory import select_pending_events
from pathkin.model.event_queue import QueuedEvent
from pathkin.model.model import Model
lazy from pathkin.model.summary import summarize_catalog


def has_item_events(model: Model, item: str) -> bool:
    """Unlike `Model.item`, this computes no suggestions for an unknown id."""
    return model._state.log.items.find_code(item) >= 0


def has_content(model: Model) -> bool:
    return model._state.has_content


def mask_cold_items(model: Model, ids: Iterable[object]) -> Mask:
    """Return the mask of the `ids` that are in the catalog and have no events."""
    return model._state.catalog.find_codes(ids) >= model._state.log.n_items


def compute_list_diversity(model: Model, ids: Iterable[object]) -> float:
    """Return 1 less the mean cosine between the known `ids`, or NaN if there are fewer than 2."""
    codes = model._state.catalog.find_codes(ids)
    if len(codes := codes[codes >= 0]) < 2:
        return math.nan
    cosines = model._state.item_similarity.compute_matrix(codes.astype(np.uint32))
    return 1 - float(cosines[np.triu_indices(len(codes), 1)].clip(0, 1).mean())


def has_string_ids(model: Model) -> bool:
    log, catalog = model._state.log, model._state.catalog
    sample_ids = (log.users[0], catalog.get_id(0), catalog.get_id(len(catalog) - 1))
    return all(isinstance(sample_id, str) for sample_id in sample_ids)


def is_training_stale(model: Model) -> bool:
    return model._state.training is not None and model._state.training.is_stale


def filter_pending_events(model: Model, rows: Sequence[QueuedEvent]) -> list[QueuedEvent]:
    """Return the `rows` of the event queue that `model` has neither applied nor deleted."""
    return select_pending_events(model._state, rows)


def select_example_users(model: Model, user_count: int) -> list[str]:
    """Return the `user_count` users with the most events, among the first 1,000 users."""
    log = model._state.log
    user_codes = np.argsort(-np.diff(log.indptr[:1001]), kind="stable")[:user_count]
    return [str(log.users[user_code]) for user_code in user_codes.tolist()]


def prepare_filters(model: Model) -> None:
    """Build the indexes that the first filter on each attribute would otherwise wait for."""
    model._state.catalog.build_filter_indexes()


def get_item_summary(model: Model) -> dict[str, Any]:
    """Return the entries of `Model.info` that `update_items` can change."""
    return summarize_catalog(model._state)


def get_unsaved_update_time(model: Model) -> int | None:
    """Return the time of the newest item update, if `model` has read it from an item log."""
    state = model._state
    cursor = state.item_log_cursor
    return state.item_history.newest_time if cursor.offset > len(cursor.generation) else None


def get_saved_revision(model: Model) -> str | None:
    """Return the revision that `model` was loaded from or last saved as, if any."""
    origin = model._state.origin
    return origin.revisions[-1] if origin is not None and origin.revisions else None
