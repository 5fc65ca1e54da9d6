"""Fit a model's components to its source data."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from pathkin.compute.arrays import I64
from pathkin.errors import ConfigError
from pathkin.events.log import EventLog
from pathkin.model.source_data import SourceData
from pathkin.store.array_bundle import ArrayBundle
lazy from pathkin.events.sequences import Sequences, build_sequences
lazy from pathkin.ranker.build import FitContext, build_ranker, train_on_holdout, update_ranker
lazy from pathkin.ranker.content import ContentNeighbours
lazy from pathkin.retrieval.cosine.build import build_cosine_index
lazy from pathkin.retrieval.paths.build import EdgeLengthInputs, build_graph
lazy from pathkin.retrieval.personas.build import build_personas, update_personas

if TYPE_CHECKING:  # A NamedTuple field annotation would trigger a lazy import.
    from pathkin.ranker.ranker import Ranker
    from pathkin.retrieval.cosine.index import CosineIndex
    from pathkin.retrieval.personas.component import PersonaIndex


class UpdateContext(NamedTuple):
    """The previous model's learned components, which an update reuses."""

    previous_log: EventLog
    ranker: Ranker | None
    personas: PersonaIndex | None
    # The new code of each item of `previous_log`.
    new_item_codes: I64
    # The users with new events. Existing users keep their codes, and new users follow them.
    changed_users: I64


def fit_components(
    source: SourceData, names: Collection[str], update: UpdateContext | None = None
) -> dict[str, ArrayBundle]:
    """Fit the components in `names`. Each result is independent of the other names."""
    if "paths" in names and source.is_length_function_missing:
        raise ConfigError(
            "This model's edge lengths came from a function, which is not saved. "
            "Pass it again in Python: update(events, length=...) or forget(..., length=...)."
        )
    components: dict[str, ArrayBundle] = {}
    sequences = None
    if "ranker" in names:
        components["ranker"], sequences = _fit_ranker(source, update)
    if "paths" in names:
        components["paths"] = _fit_graph(source, sequences)
    del sequences  # Free them before the other components allocate.
    if "personas" in names:
        components["personas"] = _fit_personas(source, update)
    if "cosine" in names:
        components["cosine"] = _fit_cosine_index(source)
    return components


def _fit_ranker(source: SourceData, update: UpdateContext | None) -> tuple[Ranker, Sequences]:
    """Return the ranker, and the log's sequences for the graph to reuse."""
    config, log, pool = source.config, source.log, source.pool
    context = FitContext(
        config=config,
        user_weights=source.get_weights("user_weights"),
        item_weights=source.get_weights("item_weights"),
        content=_find_content_neighbours(source),
        pool=pool,
    )
    if update is None or update.ranker is None:
        # Training has the highest memory peak, so it runs before the sequences are allocated.
        training_result = train_on_holdout(log, context)
        sequences = build_sequences(log, config, pool)
        return build_ranker(log, sequences, training_result, context), sequences
    sequences = build_sequences(log, config, pool)
    return update_ranker(update.ranker, update.new_item_codes, log, sequences, context), sequences


def _find_content_neighbours(source: SourceData) -> ContentNeighbours:
    arrays = source.content_index.arrays if source.has_content else None
    return ContentNeighbours.from_arrays(arrays, source.log.n_items)


def _fit_graph(source: SourceData, sequences: Sequences | None) -> ArrayBundle:
    config, log, pool = source.config, source.log, source.pool
    if sequences is None:
        sequences = build_sequences(log, config, pool)
    cosine_function = None
    if config.length == "cosine":
        cosine_function = _fit_cosine_index(source).compute_pair_cosines
    length_inputs = EdgeLengthInputs(
        user_weights=source.get_weights("user_weights"),
        item_weights=source.get_weights("item_weights"),
        cosine_function=cosine_function,
        length_function=source.length_function,
    )
    return build_graph(log, sequences, config, length_inputs, pool)


def _fit_cosine_index(source: SourceData) -> CosineIndex:
    config = source.config
    return build_cosine_index(source.log, config.cosine, source.pool, config.min_support)


def _fit_personas(source: SourceData, update: UpdateContext | None) -> ArrayBundle:
    log, lookup = source.log, source.lookups.get("item_vectors")
    provided_vectors = None if lookup is None else (lookup.values, lookup.find_rows(log.items))
    if update is None or update.personas is None:
        return build_personas(log, source.config, provided_vectors, source.pool)
    return update_personas(
        update.personas,
        update.previous_log,
        log,
        update.new_item_codes,
        update.changed_users,
        provided_vectors,
        source.pool,
    )
