"""Derive a new `ModelState` by adding events or by deleting users and items."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pathkin import progress
from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import I64, Mask
from pathkin.config import CUSTOM_LENGTH
from pathkin.errors import ConfigError, InputError
from pathkin.events import batches, identity
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.encoding import cast_to_common_type
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log
from pathkin.events.present_time import find_present_time
from pathkin.model import item_updates, posted_events, staleness
from pathkin.model.component_fitting import UpdateContext, fit_components
from pathkin.model.content_sections import ContentSections
from pathkin.model.deletions import IdKind, decode_events, record_deletions
from pathkin.model.event_queue import QueuedEvent
from pathkin.model.inputs import fill_missing_titles, read_encoded_events, read_item_table
from pathkin.model.state import ModelState
from pathkin.results import Id
from pathkin.store.ids import IdIndex, format_id, to_id_list
lazy from pathkin.retrieval.paths.build import LengthFunction


def update_state(
    previous: ModelState,
    events: Any,
    read_options: Mapping[str, Any],
    *,
    items: Any,
    retrain: bool | None,
    batch_name: str | None,
) -> ModelState:
    """Return the updated state, or `previous` if nothing changes. See `Model.update`."""
    state, titles, retimed_users = previous, None, np.empty(0, np.int64)
    if events is not None:
        log = previous.log
        batch, metadata = read_encoded_events(
            events,
            read_options,
            previous.config.type_ratings,
            previous.pool,
            schema=previous.read_schema,
            newest_time=find_present_time(log.indptr, log.time) if len(log.time) else None,
        )
        if len(batch):
            state, retimed_users = _append_export(previous, batch, batch_name)
            titles = metadata.titles
    if items is not None:
        state = _merge_items(state, items, read_options.get("encoding"))
    if titles is not None:
        item_table = fill_missing_titles(state.catalog.to_table(), titles, state.log)
        catalog = Catalog.from_table(item_table, state.log, state.catalog.attribute_types)
        state = replace(state, catalog=catalog)
    return _branch_origin(
        previous, fit_changed_components(previous, state, retrain, retimed_users=retimed_users)
    )


def _merge_items(state: ModelState, source: Any, encoding: str | None) -> ModelState:
    """Merge an items table into the catalog, except over the updates that are newer than it."""
    table_time = item_updates.get_modification_time(source)
    table_time = table_time or max(time.time_ns(), state.item_history.newest_time + 1)
    table, types = read_item_table(source, state.read_schema, encoding)
    table = table.filter(~_mask_forgotten_ids(state, "item", table["id"]))
    for name, old_type in state.catalog.attribute_types.items():
        has_lists = name in table and table[name].alias("").str.contains("|", literal=True).any()
        if not state.catalog.get_attribute(name, name).is_untyped:
            is_list = old_type == "text" and (has_lists or types.get(name) == "list")
            types[name] = "list" if is_list else old_type
    # Parsed on its own first, because its number formats may differ from the stored ones.
    new_catalog = Catalog.from_table(table, state.log, types)
    new_table = new_catalog.to_table()
    assert new_table is not None
    merged_table = _merge_item_tables(state.catalog.to_table(), new_table)
    state = replace(state, catalog=Catalog.from_table(merged_table, state.log, types))
    return item_updates.reconcile_item_table(state, new_catalog, table_time)


def _append_export(
    state: ModelState, batch: EncodedEvents, requested_name: str | None
) -> tuple[ModelState, I64]:
    """Append the new events of `batch`. Also return the users whose posted events changed times."""
    batches.validate_batch(state.log, batch)
    name, is_repetition = batches.resolve_batch_name(
        batch, requested_name, state.log, state.batches
    )
    state = replace(state, batches=(*state.batches, name))
    if (is_deleted := state.deletion_index.mask_deleted_events(batch)).any():
        progress.log_note(f"Omitted {is_deleted.sum():,} event(s) of deleted users and items.")
        batch = batch.filter_events(~is_deleted)
    if not len(batch):
        return state, np.empty(0, np.int64)
    if is_repetition:
        return _append_events(state, state.log, batch), np.empty(0, np.int64)
    overlap = posted_events.remove_overlap(state, batch)
    state = replace(state, journal=overlap.journal)
    if len(overlap.new_events) or overlap.log is not state.log:
        state = _append_events(state, overlap.log, overlap.new_events)
    return state, overlap.retimed_users


def _append_events(state: ModelState, log: EventLog, batch: EncodedEvents) -> ModelState:
    new_log = batches.append_batch(log, batch, state.pool, state.config.ties)
    catalog = Catalog.from_table(state.catalog.to_table(), new_log, state.catalog.attribute_types)
    return replace(state, log=new_log, catalog=catalog)


def append_posted_events(state: ModelState, events: pl.DataFrame) -> ModelState:
    """Add the result of `mark_exported_events` to the journal and the log, but no component."""
    state = replace(state, journal=state.journal.append_rows("events", events))
    if (new_events := events.filter(~pl.col("is_exported"))).is_empty():
        return state
    return _append_events(state, state.log, posted_events.encode_posted_events(new_events, state))


def apply_pending_events(previous: ModelState, rows: Sequence[QueuedEvent]) -> ModelState:
    """Return the state with `rows` of the event queue, without retraining."""
    events = posted_events.convert_rows_to_frame(rows, previous.log)
    posted_events.validate_posted_events(events, previous)
    state = append_posted_events(previous, posted_events.mark_exported_events(events, previous))
    return _branch_origin(previous, fit_changed_components(previous, state, retrain=False))


def fit_changed_components(
    previous: ModelState,
    state: ModelState,
    retrain: bool | None = None,
    *,
    refit: bool = False,
    retimed_users: I64 | None = None,
) -> ModelState:
    """Return `state` with components for its log.

    Args:
        previous: The state whose components are updated. Its log is a subset, unless `refit`.
        retrain: None retrains if the learned components are stale.
        refit: Data was deleted, so nothing of `previous` may be reused.
    """
    if retrain or refit:
        return _retrain_components(state, state.log.reset_statistics())
    if state.log is not previous.log:
        state = replace(state, training=staleness.advance_training_record(previous, state.log))
    if retrain is None and state.training is not None and state.training.is_stale:
        is_robust = staleness.can_refresh_statistics(state.training, state.log)
        return _retrain_components(state, state.log.reset_statistics() if is_robust else state.log)
    if state.log is not previous.log or state.catalog is not previous.catalog:
        content = previous.content.derive_for_update(
            previous.catalog, state.catalog, state.lookups.get("item_vectors"), state.pool
        )
        state = replace(state, content=content)
    if state.log is previous.log:
        return state
    changed_users = _find_changed_users(previous.log, state.log)
    if retimed_users is not None:
        changed_users = np.union1d(changed_users, retimed_users)
    context = UpdateContext(
        previous_log=previous.log,
        ranker=previous.ranker if "ranker" in previous.components else None,
        personas=previous.personas if "personas" in previous.components else None,
        new_item_codes=state.log.items.find_codes(previous.log.items.series),
        changed_users=changed_users,
    )
    return replace(state, components=fit_components(state, tuple(state.config.parts), context))


def _retrain_components(state: ModelState, log: EventLog) -> ModelState:
    state = replace(state, log=log, training=None, content=ContentSections())
    return replace(state, components=fit_components(state, tuple(state.config.parts)))


def transfer_training(trained: ModelState, current: ModelState) -> ModelState | None:
    """Return `current` with the learned components of `trained`, a retrained earlier revision.

    Return None if `current` is no longer the result of only adding events to that revision.
    """
    old_log, log = trained.log, current.log
    if (
        trained.config != current.config
        or trained.journal.mask_missing_rows("deletions", current.journal).any()
        or not log.users.series.head(old_log.n_users).equals(old_log.users.series)
        or log.items.find_codes(old_log.items.series).min() < 0
    ):
        return None
    if len(log) == len(old_log) and np.array_equal(log.time, old_log.time):
        state = replace(current, log=old_log, components=trained.components, training=None)
    else:
        state = replace(current, log=log.inherit_statistics(old_log))
        state = fit_changed_components(trained, state, retrain=False)
    return _branch_origin(current, state)


def delete_ids(
    previous: ModelState,
    users: Iterable[Id],
    items: Iterable[Id],
    pending_rows: Sequence[QueuedEvent],
) -> ModelState:
    """Return the state refitted without `users` and `items`. See `Model.forget`."""
    log = previous.log
    pending = posted_events.convert_rows_to_frame(pending_rows, log)
    ids = _resolve_deleted_ids(previous, users, items, pending)
    sessions = pl.Series(ids["session"], dtype=pl.String)
    user_codes = np.append(
        log.users.find_codes(ids["user"]), identity.find_anonymous_sessions(log, sessions)
    )
    is_deleted = np.isin(log.get_event_users(), user_codes[user_codes >= 0])
    is_deleted |= np.isin(log.item, log.items.find_codes(ids["item"]))
    deleted_events = decode_events(EncodedEvents.from_log(log), is_deleted).drop("index")
    journal = record_deletions(
        previous.journal,
        log,
        ids,
        pl.concat([deleted_events, pending.select(deleted_events.columns)]),
        pl.concat([previous.journal.get_table("events"), pending]),
    )
    state = remove_deleted_data(replace(previous, journal=journal), is_deleted)
    refit = state.catalog is not previous.catalog
    return _branch_origin(previous, fit_changed_components(previous, state, False, refit=refit))


def _resolve_deleted_ids(
    state: ModelState, users: Iterable[Id], items: Iterable[Id], pending: pl.DataFrame
) -> dict[IdKind, list[str]]:
    """Return the ids to delete as text, including the sessions of the users.

    Raises:
        UnknownIdError: An id is in neither `state` nor `pending`.
    """
    log, catalog = state.log, state.catalog
    ids: dict[IdKind, list[str]] = {"user": [], "session": [], "item": []}
    pending_ids: dict[IdKind, set[str]] = {
        "user": set(pending["user"]),
        "session": set(pending.filter(pl.col("user").is_null())["session"]),
        "item": set(pending["item"]),
    }
    user_codes = []
    for user in to_id_list(users):
        text, code = format_id(user).strip(), log.users.find_code(user)
        if code >= 0 and not log.is_anonymous_session[code]:
            ids["user"].append(str(log.users[code]))
            user_codes.append(code)
        elif text in pending_ids["user"]:  # A user takes precedence over a session with that id.
            ids["user"].append(text)
        elif code < 0 and text in pending_ids["session"]:
            ids["session"].append(text)
        else:
            code = log.users.get_code(user, "user")
            ids["session"].append(identity.get_anonymous_session_id(log, code))
    ids["session"].extend(map(str, identity.get_session_ids(log, np.array(user_codes, np.int64))))
    ids["session"].extend(pending.filter(pl.col("user").is_in(ids["user"]))["session"].drop_nulls())
    for item in to_id_list(items):
        text = format_id(item).strip()
        is_pending = text in pending_ids["item"]
        ids["item"].append(text if is_pending else str(catalog.get_id(catalog.get_code(item))))
    return ids


def remove_deleted_data(state: ModelState, is_deleted: Mask) -> ModelState:
    """Remove the log's events in `is_deleted`, and all other data that deletion records cover.

    Components are not updated. `catalog` is replaced if and only if they need a refit.
    """
    if is_deleted.all():
        raise InputError("That would forget every event. Delete the model instead.")
    events = state.journal.get_table("events")
    if (is_deleted_post := state.deletion_index.mask_deleted_posted_events(events)).any():
        journal = state.journal.replace_table("events", events.filter(~is_deleted_post))
        state = replace(state, journal=journal)
    needs_refit = bool(is_deleted.any())
    if needs_refit:
        remaining_events = EncodedEvents.from_log(state.log).filter_events(~is_deleted)
        state = replace(state, log=build_event_log(remaining_events, state.pool, state.config.ties))
    lookups = dict(state.lookups)
    for name, lookup in state.lookups.items():
        ids = lookup.ids.series
        is_forgotten = _mask_forgotten_ids(state, "user" if name == "user_weights" else "item", ids)
        if is_forgotten.any():
            lookups[name] = lookup.drop_ids(ids.filter(is_forgotten).to_list())
    if (item_table := state.catalog.to_table()) is not None:
        is_forgotten = _mask_forgotten_ids(state, "item", item_table["id"])
        item_table = item_table.filter(~is_forgotten)
        needs_refit |= bool(is_forgotten.any())
    if needs_refit:
        catalog = Catalog.from_table(item_table, state.log, state.catalog.attribute_types)
        state = replace(state, catalog=catalog)
    return replace(state, lookups=lookups, item_history=item_updates.remove_forgotten_cells(state))


def _mask_forgotten_ids(state: ModelState, kind: IdKind, ids: pl.Series) -> Mask:
    """Return the mask of the ids that were deleted, and have no newer events."""
    is_deleted = state.deletion_index.mask_deleted_ids(kind, ids)
    if kind == "user":
        is_deleted |= state.deletion_index.mask_deleted_ids("session", ids)
    known_ids: IdIndex = state.log.users if kind == "user" else state.log.items
    is_deleted[is_deleted] = known_ids.find_codes(ids.filter(is_deleted)) < 0
    return is_deleted


def attach_length_function(state: ModelState, length: LengthFunction | None) -> ModelState:
    """Return `state` with its unsaved length function restored, if `length` is given."""
    if length is None:
        return state
    if state.config.length != CUSTOM_LENGTH or not callable(length):
        raise ConfigError(
            "length= only accepts the function that the model was fitted with. "
            "To change the length method, fit the model again."
        )
    return replace(state, length_function=length)


def _branch_origin(previous: ModelState, state: ModelState) -> ModelState:
    if state is previous or previous.origin is None:
        return state
    return replace(state, origin=previous.origin.create_branch())


def _find_changed_users(old_log: EventLog, new_log: EventLog) -> I64:
    old_event_counts = np.zeros(new_log.n_users, np.int64)
    old_event_counts[: old_log.n_users] = np.diff(old_log.indptr)
    return np.flatnonzero(np.diff(new_log.indptr) != old_event_counts)


def _merge_item_tables(old_table: pl.DataFrame | None, new_table: pl.DataFrame) -> pl.DataFrame:
    """Add rows and columns. For an id in both tables, `new_table` takes precedence."""
    if old_table is None:
        return new_table
    old_ids, new_ids = cast_to_common_type(old_table["id"], new_table["id"])
    added_columns = [
        column.clear(len(old_table)) for column in new_table if column.name not in old_table
    ]
    base = pl.DataFrame([old_ids, *old_table[:, 1:], *added_columns])
    overrides = pl.DataFrame([new_ids, *new_table[:, 1:]])
    # Use column indices as temporary names: Polars parses a name like `^a$` as a regex.
    names = base.columns
    overrides.columns = [str(names.index(name)) for name in overrides.columns]
    base.columns = [str(index) for index in range(len(names))]
    merged = base.update(overrides, on="0", how="full")
    merged.columns = names
    return merged
