"""A model's source data and components, and the caches that queries share."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin import progress
from pathkin.catalog.filters import FilterMaskBuilder
from pathkin.compute.arrays import I64
from pathkin.compute.pool import Pool
from pathkin.errors import NotFittedError, StoreError
from pathkin.methods import MethodSpec
from pathkin.model.result_decoder import ResultDecoder
from pathkin.model.source_data import SourceData
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.derived_section import DerivedSection
from pathkin.store.reader import RevisionLineage
lazy from pathkin.cluster import select_pool
lazy from pathkin.events.present_time import find_present_time
lazy from pathkin.model.component_fitting import fit_components
lazy from pathkin.model.reasons import ReasonBuilder
lazy from pathkin.model.trend_snapshots import TrendSnapshots
lazy from pathkin.ranker.ranker import Ranker
lazy from pathkin.recommend.filler_order import FillerOrder
lazy from pathkin.recommend.histories import EventColumns, Histories, QueryTable
lazy from pathkin.recommend.trends import Trends, compute_trends
lazy from pathkin.retrieval.base import RetrieverInputs
lazy from pathkin.retrieval.content.associations import count_associations
lazy from pathkin.retrieval.content.cold_ranker import ColdRanker, ColdRecommender
lazy from pathkin.retrieval.cosine.index import CosineIndex
lazy from pathkin.retrieval.paths.graph import Graph
lazy from pathkin.retrieval.personas.component import PersonaIndex
lazy from pathkin.retrieval.popular import rank_items_by_popularity
lazy from pathkin.rules.diversity import BehaviourSimilarity, ContentSimilarity, ItemSimilarity

_ATTRIBUTE_BY_COMPONENT = frozendict(
    paths="graph", cosine="cosine_index", personas="personas", ranker="ranker"
)
_MAX_PAST_SNAPSHOTS = 4
_MAX_BARELY_SEEN_EVENTS = 4
_GRAPH_UNAVAILABLE_MESSAGE = (
    "The saved section 'paths' is absent or outdated, and rebuilding it requires the length "
    "function, which is not saved. Pass it again in Python: "
    "pathkin.load(path).update(length=...).save(path)."
)


@dataclass(frozen=True, kw_only=True)
class ModelState(SourceData):
    """A loaded component's class is imported, and its section rebuilt if needed, on first use."""

    components: Mapping[str, ArrayBundle | DerivedSection] = field(default_factory=dict)
    origin: RevisionLineage | None = None
    # By method name. `dataclasses.replace` resets the caches, so an updated model rebuilds them.
    _retrievers: dict[str, Any] = field(default_factory=dict, init=False)
    _retriever_locks: dict[str, threading.Lock] = field(default_factory=dict, init=False)
    # By first code. They depend on the catalog.
    _cold_recommenders: dict[int, Any] = field(default_factory=dict, init=False)
    _cold_recommender_lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    # By time, oldest entry first.
    _past_snapshots: dict[int, Any] = field(default_factory=dict, init=False)

    @cached_property
    def graph(self) -> Graph:
        if self._is_graph_unavailable:
            raise StoreError(_GRAPH_UNAVAILABLE_MESSAGE)
        return self._resolve_component("paths", Graph)

    @cached_property
    def cosine_index(self) -> CosineIndex:
        return self._resolve_component("cosine", CosineIndex)

    @cached_property
    def personas(self) -> PersonaIndex:
        return self._resolve_component("personas", PersonaIndex)

    @cached_property
    def ranker(self) -> Ranker:
        return self._resolve_component("ranker", Ranker)

    def _resolve_component[T: ArrayBundle](self, name: str, component_type: type[T]) -> T:
        if name not in self.components:
            required_parts = [*self.config.parts, name]
            raise NotFittedError(
                f"This model was fitted without the part {name!r}. Fit it again with "
                f"parts={required_parts} (--parts {','.join(required_parts)}), "
                "or with the default, which is all."
            )
        component = self.components[name]
        if isinstance(component, DerivedSection):
            component = component.get_or_rebuild(
                component_type, lambda: fit_components(self, [name])[name]
            )
        if isinstance(component, component_type):
            return component
        return component_type(component.arrays, component.metadata)

    def get_component(self, name: str) -> ArrayBundle:
        """Return the component that `name`, one of `config.parts`, identifies."""
        component: ArrayBundle = getattr(self, _ATTRIBUTE_BY_COMPONENT[name])
        return component

    def get_retriever(self, method: MethodSpec) -> Any:
        """Return the instance of the class of `method`.

        That is the method's component if it has that class. Any other class is built from
        `RetrieverInputs` on first use, and concurrent callers wait for that one instance.
        """
        if (retriever := self._retrievers.get(method.name)) is not None:
            return retriever
        with self._retriever_locks.setdefault(method.name, threading.Lock()):
            if method.name not in self._retrievers:
                self._retrievers[method.name] = self._build_retriever(method)
        return self._retrievers[method.name]

    def _build_retriever(self, method: MethodSpec) -> Any:
        component = None if method.component is None else self.get_component(method.component)
        if method.uses_content:
            if not self.has_content:
                raise NotFittedError(
                    f"The method {method.name!r} needs titles, attributes or vectors. Fit the "
                    "model with items= (--items) or item_vectors= (--item-vectors)."
                )
            component = self.content_index
        retriever_type = method.import_retriever_type()
        if isinstance(component, retriever_type):
            return component
        return retriever_type(
            RetrieverInputs(self.log, self.catalog, self.config, self.pool, component)
        )

    @property
    def _is_graph_unavailable(self) -> bool:
        section = self.components.get("paths")
        return (
            self.is_length_function_missing
            and isinstance(section, DerivedSection)
            and section.needs_rebuild(Graph)
        )

    @cached_property
    def optional_graph(self) -> Graph | None:
        """The graph, or None if there is none, for results that are valid without it."""
        if self._is_graph_unavailable:
            progress.log_note(f"Results omit paths and edge counts. {_GRAPH_UNAVAILABLE_MESSAGE}")
            return None
        return self.graph if "paths" in self.components else None

    @cached_property
    def result_decoder(self) -> ResultDecoder:
        return ResultDecoder(self.catalog)

    @cached_property
    def mask_builder(self) -> FilterMaskBuilder:
        return FilterMaskBuilder(self.catalog, self.log.items)

    @cached_property
    def popular_order(self) -> FillerOrder:
        return FillerOrder(rank_items_by_popularity(self.log)[None])

    @cached_property
    def catalog_id_series(self) -> pl.Series:
        """The id of every code, cold items included."""
        has_cold_items = len(self.catalog) > self.log.n_items
        return self.catalog.get_ids() if has_cold_items else self.log.items.series

    @cached_property
    def catalog_event_counts(self) -> I64:
        return np.pad(self.log.item_event_counts, (0, len(self.catalog) - self.log.n_items))

    @cached_property
    def cold_ranker(self) -> ColdRanker:
        return self.get_cold_ranker(self.stored_histories)

    @cached_property
    def first_explored_code(self) -> int:
        """The first code of the barely seen items, which the cold items follow."""
        return int(np.count_nonzero(self.log.item_event_counts > _MAX_BARELY_SEEN_EVENTS))

    def get_cold_recommender(self, first_code: int) -> ColdRecommender:
        """Return the recommender of the codes from `first_code` on."""
        with self._cold_recommender_lock:
            if first_code not in self._cold_recommenders:
                self._cold_recommenders[first_code] = ColdRecommender(
                    self.content_index, self.cold_ranker, first_code
                )
        recommender: ColdRecommender = self._cold_recommenders[first_code]
        return recommender

    @cached_property
    def item_similarity(self) -> ItemSimilarity:
        """What `diversity` compares: content if it relates any items, and otherwise behaviour."""
        if self.has_content and len(self.content_index.target):
            return ContentSimilarity(self.content_index)
        is_included = np.ones(len(self.log), np.bool_)
        associations = count_associations(
            self.log, self.content_index, is_included, self.config.min_support
        )
        return BehaviourSimilarity(associations.lists)

    @cached_property
    def trends(self) -> Trends:
        """One snapshot, at the newest event. A fit defers it to the first query or save."""
        section = self.components.get("trends")
        if isinstance(section, DerivedSection):
            section = section.get_or_rebuild(ArrayBundle, self._build_trend_bundle)
        arrays = (section or self._build_trend_bundle()).arrays
        return Trends.from_arrays(arrays, self.log.half_life_ns / 1e9)

    @cached_property
    def newest_time(self) -> int:
        """The result of `find_present_time` in nanoseconds, or 0 if the log has no times."""
        return int(self.trends.time[0])

    @cached_property
    def newest_snapshot(self) -> TrendSnapshots:
        return TrendSnapshots(self.trends)

    def get_past_snapshot(self, time: int) -> TrendSnapshots:
        """Return the snapshot at `time`. A cache miss takes one pass over the log."""
        snapshot: TrendSnapshots | None = self._past_snapshots.get(time)
        if snapshot is None:
            snapshot = TrendSnapshots(self.compute_trends(np.array([time], np.int64)))
            self._past_snapshots[time] = snapshot
            for evicted_time in list(self._past_snapshots)[:-_MAX_PAST_SNAPSHOTS]:
                self._past_snapshots.pop(evicted_time, None)
        return snapshot

    @cached_property
    def stored_histories(self) -> Histories:
        """The log's events and the newest snapshot, without any query."""
        log = self.log
        return Histories(
            QueryTable._make(np.empty((len(QueryTable._fields), 0), np.int64)),
            EventColumns(log.item, log.time, log.preference_rating, log.event_type, log.quantity),
            np.empty(0, np.uint32),
            self.trends,
            log.rating_statistics.dislike_threshold if len(log.rating) else 0.0,
            log.has_baskets,
        )

    @cached_property
    def reason_builder(self) -> ReasonBuilder:
        return ReasonBuilder(self.log, self.config.min_support)

    def _build_trend_bundle(self) -> ArrayBundle:
        newest_time = find_present_time(self.log.indptr, self.log.time) if len(self.log.time) else 0
        return ArrayBundle(self.compute_trends(np.array([newest_time], np.int64)).to_arrays())

    def compute_trends(self, snapshot_times: I64) -> Trends:
        return compute_trends(self.log, self.build_event_weighting(), snapshot_times)

    def get_pool(self, cluster: Any) -> Pool:
        """Return the pool for a batch query: the Dask `cluster`, or local threads if it is None."""
        return select_pool(cluster, self.pool)
