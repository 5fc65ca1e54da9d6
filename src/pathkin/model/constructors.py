"""The public functions that create a `Model`."""

from collections.abc import Iterable, Mapping
from typing import Any

from pathkin.compute.pool import Pool
from pathkin.config import (
    COMPONENT_NAMES,
    CUSTOM_LENGTH,
    ComponentName,
    Config,
    CosineVariant,
    LengthMethod,
    TieMode,
)
from pathkin.durations import Duration
from pathkin.model.model import Model
from pathkin.model.persistence import load_state
from pathkin.store.fork_safety import require_polars
from pathkin.store.reader import StrPath
lazy from pathkin.model.fitting import fit_state, validate_read_options
lazy from pathkin.retrieval.paths.build import LengthFunction


def fit(
    events: Any,
    *,
    items: Any = None,
    parts: Iterable[ComponentName] = COMPONENT_NAMES,
    length: LengthMethod | LengthFunction = "auto",
    window: int = 5,
    min_support: int = 1,
    rating_scale: float | None = None,
    user_weights: Any = None,
    item_weights: Any = None,
    ties: TieMode = "auto",
    session_gap: Duration | None = None,
    type_ratings: Mapping[str, float] | None = None,
    target_types: Iterable[str] | None = None,
    cosine: CosineVariant | None = None,
    persona_window: Duration | None = None,
    max_personas: int | None = 3,
    item_vectors: Any = None,
    threads: int | None = None,
    cluster: Any = None,
    **reading: Any,
) -> Model:
    """Fit a model to an event log.

    Args:
        events: The result of `read_events`, or any input that it accepts.
        items: A file or table of ids, titles and other attributes. Its titles take precedence
            over those of a title column in `events`.
        parts: Any of "paths", "cosine", "personas" and "ranker" (which implies "paths").
        length: How transitions become edge lengths, or a function of the edge table.
            "auto" is "lift" on baskets, else "agreement".
        window: The maximum offset of a transition under `length="probability"` or "lift".
        min_support: The minimum number of distinct users per edge or pair of items.
        rating_scale: The rating difference that divides a transition's agreement by e.
            The default is a fifth of the ratings' range, and at least 1.
        user_weights: A mapping, file or table of ids and weights. Other users weigh 1.
        item_weights: The same, for the target item of a transition.
        ties: "basket" creates no transition between events with equal times, and "order" keeps
            their row order. "auto" selects "basket" for order lines, and where nearly all
            transitions join equal times. `Model.config` has the result.
        session_gap: A longer interval between events, such as "30m", starts a new sequence.
        type_ratings: Ratings for event types, such as {"finished": 1, "abandoned": -1}.
        target_types: The event types to predict, such as ["purchase"]. The default is all.
            Events of the other types still count as history.
        cosine: The variant. The default is "centered" if most events are rated, else "plain".
        persona_window: A number of events, or a duration such as "7d".
        max_personas: How many personas a user's windows merge into; None keeps them all.
        item_vectors: Your own item embeddings, as a mapping, an (ids, matrix) pair, file or table.
        threads: The default is one per core. Results do not depend on it.
        cluster: A Dask client, whose workers read `events` and run the fit.
        **reading: Options of `read_events`, such as `user=` or `time_format=`.

    Raises:
        InputError: A table cannot be used.
        ConfigError: An option is unknown or has an invalid value.
    """
    config = Config(
        parts=parts,
        length=CUSTOM_LENGTH if callable(length) else length,
        window=window,
        min_support=min_support,
        rating_scale=rating_scale,
        ties=ties,
        session_gap=session_gap,
        type_ratings=type_ratings,
        target_types=target_types,
        cosine=cosine,
        persona_window=persona_window,
        max_personas=max_personas,
    )
    require_polars("fit")
    validate_read_options(reading, calling_function=fit)
    state = fit_state(
        events,
        reading,
        config,
        items=items,
        user_weights=user_weights,
        item_weights=item_weights,
        item_vectors=item_vectors,
        length_function=length if callable(length) else None,
        pool=Pool(threads),
        cluster=cluster,
    )
    return Model(state)


def load(path: StrPath, *, threads: int | None = None) -> Model:
    """Open a saved model. Its arrays are memory-mapped, so this is fast at any size.

    A component that an earlier release saved in an outdated layout is rebuilt on first use.

    Raises:
        StoreError: `path` is missing, not saved by Pathkin, corrupt or of a newer format.
    """
    return Model(load_state(path, Pool(threads)))
