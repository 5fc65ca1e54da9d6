"""Read the input tables and fit a `ModelState` to them."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal
lazy from difflib import get_close_matches

from pathkin import progress
from pathkin.catalog.catalog import Catalog
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.errors import ConfigError, InputError
from pathkin.events.basket_ordering import sort_baskets
from pathkin.events.baskets import detect_ties
from pathkin.events.event_columns import normalize_type_name
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log
from pathkin.events.read import read_events, read_weights
from pathkin.events.read_lookups import read_items_with_types
from pathkin.events.read_vectors import read_vectors
from pathkin.events.table import Events
from pathkin.model.component_fitting import fit_components
from pathkin.model.directory import merge_directory, read_directory
from pathkin.model.id_value_table import IdValueTable
from pathkin.model.inputs import fill_missing_titles, read_encoded_events
from pathkin.model.item_updates import get_modification_time
from pathkin.model.state import ModelState
from pathkin.store.ids import IdIndex
from pathkin.validation import validate_option_names
lazy from pathkin.cluster.shuffle import SpillingPool
lazy from pathkin.events.distributed import read_log_on_workers
lazy from pathkin.retrieval.paths.build import LengthFunction

_OUTPUT_DIRECTORY: ContextVar[str | None] = ContextVar("output_directory", default=None)


def fit_state(
    events: Any,
    read_options: Mapping[str, Any],
    config: Config,
    *,
    items: Any,
    user_weights: Any,
    item_weights: Any,
    item_vectors: Any,
    length_function: LengthFunction | None,
    pool: Pool,
    cluster: Any,
) -> ModelState:
    """Return the fitted state. `pathkin.fit` documents the arguments."""
    encoding = read_options.get("encoding")
    with _open_fit_pool(cluster, pool) as fit_pool:
        log, metadata = _read_log(events, read_options, config, fit_pool)
        _validate_target_types(config, log)
        item_table, attribute_types, item_table_time = None, None, get_modification_time(items)
        if items is not None:
            item_table, attribute_types = read_items_with_types(
                items, id_column_hint=metadata.item_column, encoding=encoding
            )
            _validate_id_overlap("items (--items)", IdIndex(item_table["id"]), log.items)
        lookups = _read_lookups(user_weights, item_weights, item_vectors, metadata, encoding)
        for name, lookup in lookups.items():
            if len(lookup.ids):
                event_ids = log.users if name == "user_weights" else log.items
                _validate_id_overlap(name, lookup.ids, event_ids)
        config = _resolve_config(config, log, metadata.is_order_lines)
        if config.ties == "basket":
            log = sort_baskets(log, fit_pool)
        state = ModelState(
            config=config,
            log=log,
            catalog=Catalog.from_table(
                fill_missing_titles(item_table, metadata.titles, log), log, attribute_types
            ),
            item_table_time=item_table_time,
            read_schema=metadata.schema,
            pool=fit_pool,
            lookups=lookups,
            length_function=length_function,
        )
        state = _merge_output_directory(state)
        return replace(state, components=fit_components(state, tuple(config.parts)), pool=pool)


@contextmanager
def fit_for_directory(path: str) -> Iterator[None]:
    """Make `fit` merge the journal of `path` first, so that saving there needs no second fit."""
    with _OUTPUT_DIRECTORY.set(path):
        yield


def _merge_output_directory(state: ModelState) -> ModelState:
    if (path := _OUTPUT_DIRECTORY.get()) is None:
        return state
    merged = merge_directory(state, path, read_directory(path, state.pool))
    return merged if merged.log is state.log else replace(merged, log=merged.log.reset_statistics())


def validate_read_options(read_options: Mapping[str, Any], calling_function: Any) -> None:
    """Reject options that are parameters of neither `read_events` nor `calling_function`."""
    validate_option_names(read_options, read_events, calling_function)


def _open_fit_pool(cluster: Any, pool: Pool) -> AbstractContextManager[Pool]:
    return nullcontext(pool) if cluster is None else SpillingPool(cluster, pool.thread_count)


def _read_log(
    source: Any, read_options: Mapping[str, Any], config: Config, pool: Pool
) -> tuple[EventLog, Events]:
    """Return the log with equal times in row order, and `Events` without rows as its metadata."""
    arguments = source, read_options, config.type_ratings, pool
    distributed_events = read_log_on_workers(*arguments) if pool.is_remote else None
    encoded_events, metadata = distributed_events or read_encoded_events(*arguments)
    if not len(encoded_events):
        raise InputError("There are no events to fit. Pass a log with at least one row.")
    return build_event_log(encoded_events, pool), metadata


def _resolve_config(config: Config, log: EventLog, is_order_lines: bool) -> Config:
    if config.ties != "auto":
        return config.resolve_defaults(config.ties)
    ties = detect_ties(log, is_order_lines)
    if ties == "basket":
        reason = "The events are order lines" if is_order_lines else "Most events have equal times"
        progress.log_note(
            f"{reason}, so they are fitted as baskets. "
            "To use their row order instead, set ties='order' (--ties order)."
        )
    return config.resolve_defaults(ties)


def _validate_target_types(config: Config, log: EventLog) -> None:
    for name in config.target_types or ():
        if not log.type_names:
            raise ConfigError(
                "target_types (--target-type) needs event types, and the events have none. "
                "Select the column with type= (--type-column), or omit the option."
            )
        if (key := normalize_type_name(name)) not in log.type_names:
            near_matches = ", ".join(map(repr, get_close_matches(key, log.type_names, 5, 0.0)))
            raise ConfigError(
                f"target_types (--target-type) contains {name!r}, and no event has that type. "
                f"Near matches: {near_matches}."
            )


def _read_lookups(
    user_weights: Any, item_weights: Any, item_vectors: Any, metadata: Events, encoding: str | None
) -> dict[str, IdValueTable]:
    def read_weight_table(
        source: Any, kind: Literal["user", "item"], id_column: str | None
    ) -> IdValueTable:
        table = read_weights(source, kind=kind, id_column_hint=id_column, encoding=encoding)
        return IdValueTable.from_ids(table["id"], table["weight"].to_numpy(writable=True))

    lookups = {}
    if user_weights is not None:
        user_column = metadata.schema.columns.get("user") if metadata.schema else None
        lookups["user_weights"] = read_weight_table(user_weights, "user", user_column)
    if item_weights is not None:
        lookups["item_weights"] = read_weight_table(item_weights, "item", metadata.item_column)
    if item_vectors is not None:
        lookups["item_vectors"] = IdValueTable.from_ids(
            *read_vectors(item_vectors, id_column_hint=metadata.item_column, encoding=encoding)
        )
    return lookups


def _validate_id_overlap(option_name: str, table_ids: IdIndex, event_ids: IdIndex) -> None:
    if not (table_ids.find_codes(event_ids.series) >= 0).any():
        table_sample = table_ids.series.head(3).to_list()
        event_sample = event_ids.series.head(3).to_list()
        raise InputError(
            f"No id in {option_name} occurs in the events: it has {table_sample}, and they have "
            f"{event_sample}. Check that both use the same ids."
        )
