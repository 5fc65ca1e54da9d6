"""The `Model` class. It documents the public methods and delegates their implementation."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Never, Self, overload

lazy import polars as pl

from pathkin.catalog.filters import AttributeFilter, IdFilter
from pathkin.config import Config
from pathkin.model import audience_queries, item_queries, recommend_queries, user_queries
from pathkin.model.frames import concatenate_frames
from pathkin.model.query_inputs import QueryInputs, RecommendOptions, Timestamp
from pathkin.model.state import ModelState
from pathkin.results import Hit, Id, PathHit, Recommendation, Results, Step
from pathkin.store.fork_safety import require_polars
from pathkin.store.reader import StrPath
from pathkin.user_results import Kinship, Persona
from pathkin.validation import validate_option_names
lazy from pathkin.model.directory import read_origin_events, save_into_directory
lazy from pathkin.model.fitting import validate_read_options
lazy from pathkin.model.item_updates import update_items
lazy from pathkin.model.summary import summarize_state
lazy from pathkin.model.updates import attach_length_function, delete_ids, update_state
lazy from pathkin.retrieval.paths.build import LengthFunction


class Model:
    """The result of `fit` and `load`. It is immutable and thread-safe."""

    def __init__(self, state: ModelState) -> None:
        self._state = state

    def __repr__(self) -> str:
        log = self._state.log
        counts = f"{len(log):,} events, {log.n_users:,} users, {log.n_items:,} items"
        return f"<pathkin.Model: {counts}; {', '.join(self.config.parts)}>"

    @property
    def config(self) -> Config:
        """The options that the model was fitted with."""
        return self._state.config

    @property
    def batches(self) -> tuple[str, ...]:
        """The names of the batches that `update` has applied, oldest first."""
        return self._state.batches

    def info(self) -> dict[str, Any]:
        """Return the model's statistics and options, as JSON-serializable values."""
        return summarize_state(self._state)

    def item(self, id: Id) -> Hit:
        """Return an item's id and title, with its event count as the score.

        Raises:
            UnknownIdError: `id` is in neither the log nor the items table.
        """
        return item_queries.get_item(self._state, id)

    def popular_items(self, k: int = 10) -> Results[Hit]:
        """Return the `k` items with the most events, with the event count as the score."""
        return item_queries.get_popular_items(self._state, k)

    def search(
        self,
        text: str,
        k: int = 5,
        *,
        exclude: IdFilter = None,
        only: IdFilter = None,
        where: AttributeFilter | None = None,
        **unknown_options: Never,
    ) -> Results[Hit]:
        """Return up to `k` items whose titles match `text`, scored from 0 to 1.

        Matching tolerates differences in word order, case, accents and punctuation, and typing
        errors. Among equal scores, the item with more events comes first.
        """
        if unknown_options:
            validate_option_names(unknown_options, self.search)
        return item_queries.search_titles(self._state, text, k, (exclude, only, where))

    @overload
    def similar_items(
        self, item: Id, k: int = ..., *, method: Literal["paths"] = ..., **filters: Any
    ) -> Results[PathHit]: ...
    @overload
    def similar_items(
        self, item: Id, k: int = ..., *, method: str, **filters: Any
    ) -> Results[Hit]: ...
    def similar_items(
        self,
        item: Id,
        k: int = 10,
        *,
        method: str = "paths",
        exclude: IdFilter = None,
        only: IdFilter = None,
        where: AttributeFilter | None = None,
        boost: Iterable[tuple[AttributeFilter, float]] | None = None,
        diversity: float = 0.0,
        max_per: Mapping[str, int] | None = None,
        exploration: float = 0.0,
        pin: Iterable[Id] | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        **unknown_options: Never,
    ) -> Results[Any]:
        """Return up to `k` items most relevant after `item`, best first.

        Args:
            method: "paths" (shortest paths over users' transitions), "cosine" (ignores order),
                "cooccurrence" (the same basket or session; its hits add `support` and `lift`) or
                "content" (titles and attributes, or item vectors).
            exclude: Ids to omit from the results.
            only: Ids to restrict the results to. A path may still pass through other items.
            where: Conditions on attributes, such as {"genres": "Comedy", "price": {"$lt": 20}}.
            boost: Pairs of a condition and a factor for the scores of the items that match it.
            diversity: From 0 to 1. Prefers items that are unlike those above them.
            max_per: The maximum number of results per value of an attribute, as in {"brand": 2}.
            exploration: The share of the results that is reserved for cold and barely seen items.
            pin: Ids to list first, in this order, unless a filter removes them.
            offset: The number of results to skip. Pages never overlap or skip an item.
            fields: The attributes to return in each hit's `attributes`.

        Raises:
            UnknownIdError: `item` or a pin is unknown.
        """
        if unknown_options:
            validate_option_names(unknown_options, self.similar_items)
        return item_queries.find_similar_items(
            self._state,
            item,
            k,
            method,
            (exclude, only, where),
            (boost, pin, max_per, fields, diversity, exploration, offset),
        )

    def similar_items_batch(
        self, items: Iterable[Id] | None = None, k: int = 10, **options: Any
    ) -> pl.DataFrame:
        """Return the results for `items` (default: all) as a frame of query, rank, id and score.

        Accepts the options of `similar_items`, and `cluster=`, a Dask client.
        """
        return concatenate_frames(self.similar_items_blocks(items, k, **options))

    def similar_items_blocks(
        self,
        items: Iterable[Id] | None = None,
        k: int = 10,
        *,
        method: str = "paths",
        exclude: IdFilter = None,
        only: IdFilter = None,
        where: AttributeFilter | None = None,
        boost: Iterable[tuple[AttributeFilter, float]] | None = None,
        diversity: float = 0.0,
        max_per: Mapping[str, int] | None = None,
        exploration: float = 0.0,
        pin: Iterable[Id] | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        cluster: Any = None,
        **unknown_options: Never,
    ) -> Iterator[pl.DataFrame]:
        """Yield the frame of `similar_items_batch` in blocks, in bounded memory."""
        if unknown_options:
            validate_option_names(unknown_options, self.similar_items_blocks)
        return item_queries.iter_similar_item_blocks(
            self._state,
            items,
            k,
            method,
            (exclude, only, where),
            (boost, pin, max_per, fields, diversity, exploration, offset),
            cluster,
        )

    def route(self, source: Id, target: Id) -> Results[Step]:
        """Return the steps of the shortest path: none if there is no path or `source == target`.

        Raises:
            UnknownIdError: `source` or `target` is unknown.
        """
        return item_queries.find_route(self._state, source, target)

    def recommend(
        self,
        user: Id | None = None,
        k: int = 10,
        *,
        history: Iterable[Id] | None = None,
        ratings: Iterable[float | None] | None = None,
        times: Iterable[Timestamp] | None = None,
        types: Iterable[str | None] | None = None,
        quantities: Iterable[float | None] | None = None,
        cart: Iterable[Id] | None = None,
        as_of: Timestamp | None = None,
        method: str = "ranker",
        repeats: bool | Literal["only"] = False,
        long_tail: float = 0.0,
        on_unknown: Literal["raise", "fallback"] = "raise",
        exclude: IdFilter = None,
        only: IdFilter = None,
        where: AttributeFilter | None = None,
        boost: Iterable[tuple[AttributeFilter, float]] | None = None,
        diversity: float = 0.0,
        max_per: Mapping[str, int] | None = None,
        exploration: float = 0.0,
        pin: Iterable[Id] | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        **unknown_options: Never,
    ) -> Results[Recommendation]:
        """Return `k` items for any of a `user`, a `history` and a `cart`, each with a `reason`.

        A short list is padded with trending items, which are marked as `filler`.

        Args:
            history: Item ids, oldest first, after the events of `user`. Unknown ids are skipped.
            ratings: A rating or None per item of `history`. Disliked items yield no candidates.
            times: A time per item of `history`, which is then sorted by time.
            types: An event type or None per item of `history`.
            quantities: A quantity or None per item of `history`.
            cart: The items of the current basket, in any order. They are never in the result.
            as_of: The time of the request. The default is that of the newest event.
            method: "ranker", "paths", "cosine", "cooccurrence", "content", "trending", "frequent"
                or "popular".
            repeats: True allows items that are in the history, and "only" allows no others.
            long_tail: From 0 to 1. Scores are divided by popularity to this power.
            on_unknown: "fallback" treats an unknown `user` as one without events.
            exclude: Ids to omit from the results.
            only: Ids to restrict the results to.
            where: Conditions on attributes, such as {"genres": "Comedy", "price": {"$lt": 20}}.
            boost, diversity, max_per, exploration, pin, offset, fields: As in `similar_items`.

        Raises:
            UnknownIdError: `user` is not in the log, and `on_unknown` is "raise".
        """
        if unknown_options:
            validate_option_names(unknown_options, self.recommend)
        return recommend_queries.recommend_items(
            self._state,
            QueryInputs(user, history, ratings, times, types, quantities, cart, as_of, on_unknown),
            RecommendOptions(
                method,
                k,
                repeats,
                long_tail,
                (exclude, only, where),
                (boost, pin, max_per, fields, diversity, exploration, offset),
            ),
        )

    def recommend_batch(
        self, users: Iterable[Id] | None = None, k: int = 10, **options: Any
    ) -> pl.DataFrame:
        """Return a frame of query, rank, id, score and filler for `users` (default: all).

        Accepts the options of `recommend`, and `cluster=`, a Dask client. `histories`, `ratings`,
        `times`, `types`, `quantities` and `carts` have one list per query; Polars list columns are
        read without a Python loop. `as_of` is one time, or one per query. With `histories` or
        `carts` and no `users`, `query` is the index in the list.
        """
        return concatenate_frames(self.recommend_blocks(users, k, **options))

    def recommend_blocks(
        self,
        users: Iterable[Id] | None = None,
        k: int = 10,
        *,
        histories: Iterable[Iterable[Id]] | None = None,
        ratings: Iterable[Iterable[float | None]] | None = None,
        times: Iterable[Iterable[Timestamp]] | None = None,
        types: Iterable[Iterable[str | None]] | None = None,
        quantities: Iterable[Iterable[float | None]] | None = None,
        carts: Iterable[Iterable[Id]] | None = None,
        as_of: Timestamp | Iterable[Timestamp] | None = None,
        method: str = "ranker",
        repeats: bool | Literal["only"] = False,
        long_tail: float = 0.0,
        on_unknown: Literal["raise", "fallback"] = "raise",
        exclude: IdFilter = None,
        only: IdFilter = None,
        where: AttributeFilter | None = None,
        boost: Iterable[tuple[AttributeFilter, float]] | None = None,
        diversity: float = 0.0,
        max_per: Mapping[str, int] | None = None,
        exploration: float = 0.0,
        pin: Iterable[Id] | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        cluster: Any = None,
        **unknown_options: Never,
    ) -> Iterator[pl.DataFrame]:
        """Yield the frame of `recommend_batch` in blocks, in bounded memory."""
        if unknown_options:
            validate_option_names(unknown_options, self.recommend_blocks)
        return recommend_queries.iter_recommendation_blocks(
            self._state,
            QueryInputs(
                users, histories, ratings, times, types, quantities, carts, as_of, on_unknown
            ),
            RecommendOptions(
                method,
                k,
                repeats,
                long_tail,
                (exclude, only, where),
                (boost, pin, max_per, fields, diversity, exploration, offset),
            ),
            cluster,
        )

    def recommend_users(
        self,
        item: Id,
        k: int = 10,
        *,
        repeats: bool = False,
        exclude: IdFilter = None,
        only: IdFilter = None,
        **unknown_options: Never,
    ) -> Results[Hit]:
        """Return up to `k` users who are most likely to take `item` next. It may be a cold item.

        Args:
            repeats: Whether to include the users who have an event with `item`.
            exclude: Users to omit from the results.
            only: Users to restrict the results to.

        Raises:
            UnknownIdError: `item` is unknown.
        """
        if unknown_options:
            validate_option_names(unknown_options, self.recommend_users)
        return audience_queries.recommend_users(self._state, item, k, repeats, exclude, only)

    def has_user(self, user: Id) -> bool:
        """Whether the log has events of `user`."""
        return self._state.log.users.find_code(user) >= 0

    def history(self, user: Id) -> pl.DataFrame:
        """Return a user's events, oldest first: `item`, and `time` and `rating` if present.

        Raises:
            UnknownIdError: `user` is not in the log.
        """
        return user_queries.get_history(self._state, user)

    def personas(self, user: Id) -> Results[Persona]:
        """Return a user's personas, in the order of their first events.

        Raises:
            UnknownIdError: `user` is not in the log.
        """
        return user_queries.get_personas(self._state, user)

    def similar_users(
        self,
        user: Id,
        k: int = 10,
        *,
        exclude: IdFilter = None,
        only: IdFilter = None,
        **unknown_options: Never,
    ) -> Results[Hit]:
        """Return up to `k` other users, scored by the `set_similarity` of their personas.

        Args:
            exclude: Users to omit from the results.
            only: Users to restrict the results to.

        Raises:
            UnknownIdError: `user` is not in the log.
        """
        if unknown_options:
            validate_option_names(unknown_options, self.similar_users)
        return user_queries.find_similar_users(self._state, user, k, exclude, only)

    def similar_users_batch(
        self, users: Iterable[Id] | None = None, k: int = 10, **options: Any
    ) -> pl.DataFrame:
        """Return the results for `users` (default: all) as a frame of query, rank, id and score.

        Accepts the options of `similar_users`, and `cluster=`, a Dask client.
        """
        return concatenate_frames(self.similar_users_blocks(users, k, **options))

    def similar_users_blocks(
        self,
        users: Iterable[Id] | None = None,
        k: int = 10,
        *,
        exclude: IdFilter = None,
        only: IdFilter = None,
        cluster: Any = None,
        **unknown_options: Never,
    ) -> Iterator[pl.DataFrame]:
        """Yield the frame of `similar_users_batch` in blocks, in bounded memory."""
        if unknown_options:
            validate_option_names(unknown_options, self.similar_users_blocks)
        return user_queries.iter_similar_user_blocks(self._state, users, k, exclude, only, cluster)

    def explain_users(self, a: Id, b: Id) -> Kinship:
        """Return the similarity of users `a` and `b`, and the persona matches that produce it.

        Raises:
            UnknownIdError: `a` or `b` is not in the log.
        """
        return user_queries.explain_users(self._state, a, b)

    def update(
        self,
        events: Any = None,
        *,
        items: Any = None,
        retrain: bool | None = None,
        batch: str | None = None,
        length: LengthFunction | None = None,
        **reading: Any,
    ) -> Self:
        """Return a model that also contains `events`, which may be late or have new ids.

        Events that the model holds, and old events of forgotten ids, are skipped. Paths, cosine
        and histories equal those of a fit on all the events.

        Args:
            events: Any input of `read_events`. It is read as the log was, unless `reading` has
                other options. Omit it to change only the items table, or only to retrain.
            items: Titles and attributes to add, or to replace those of the same ids.
            retrain: Whether to retrain the ranker and the embedding. None does so if they are
                stale.
            batch: A name for these events. By default they are identified by their contents.
            length: The length function, if the model was fitted with one and then loaded.

        Raises:
            DuplicateBatchError: This batch was already applied.
        """
        require_polars("update")
        state = attach_length_function(self._state, length)
        validate_read_options(reading, calling_function=self.update)
        state = update_state(state, events, reading, items=items, retrain=retrain, batch_name=batch)
        return self if state is self._state else type(self)(state)

    def update_items(self, rows: Any) -> Self:
        """Return a model with the given attributes changed and unknown items added, without a fit.

        Args:
            rows: Mappings such as {"item": "a", "in_stock": False}, in which None clears a value.
                Or a file or data frame, whose empty cells change nothing.

        Raises:
            InputError: A row is invalid, or a value has the wrong type. No row is applied.
        """
        return type(self)(update_items(self._state, rows))

    def forget(
        self,
        users: Iterable[Id] = (),
        items: Iterable[Id] = (),
        *,
        length: LengthFunction | None = None,
    ) -> Self:
        """Return the model that a fit without `users` and `items` would produce.

        Their events, titles, weights and vectors are deleted, and all components are refitted.
        A deletion record keeps older exports from restoring them.

        Raises:
            UnknownIdError: An id is unknown. Nothing is deleted.
        """
        require_polars("forget")
        state = attach_length_function(self._state, length)
        return type(self)(delete_ids(state, users, items, read_origin_events(state)))

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Save to the directory `path` atomically: a crash leaves the previous save or this one.

        The posted events, item updates and deletions of `path` are applied to the saved model.

        Args:
            replace: Discard them instead.

        Raises:
            InputError: The log cannot take those events, for instance because of its id types.
            ConflictError: The model was loaded from `path`, and another writer has saved there.
            StoreError: `path` contains other files, or is not writable.
        """
        save_into_directory(self._state, path, discard_journal=replace)
