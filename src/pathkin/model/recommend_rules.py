"""`recommend` through the selection stage: with rules, or with cold items."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, NO_CODE, Mask
from pathkin.methods import MethodSpec
from pathkin.model import cold_results, rule_queries
from pathkin.model.query_encoding import EncodedQueries
from pathkin.model.query_inputs import PendingInputs, QueryInputs, RecommendOptions
from pathkin.model.state import ModelState
from pathkin.recommend.histories import MAX_RECENT_ITEMS
from pathkin.recommend.list_flattening import flatten_ids, is_polars_series
from pathkin.recommend.selection import (
    ALLOW_REPEATS,
    ONLY_REPEATS,
    RecommendationBatch,
    SelectionOptions,
)
from pathkin.results import Recommendation, Results
from pathkin.rules.rule_set import resolve_fields
from pathkin.rules.sources import LazyValue, ListSource
from pathkin.rules.stage import RANKED, SelectedLists, SelectionStage
from pathkin.store.ids import to_id_list

RecommendFunction = Callable[[SelectionOptions, int, int], RecommendationBatch]


def materialize_lists(inputs: QueryInputs, *, is_batch: bool) -> QueryInputs:
    """Return `inputs` with a history and a cart that can be iterated twice."""

    def to_list(ids: Any) -> Any:
        return ids if ids is None or isinstance(ids, np.ndarray) else to_id_list(ids)

    def to_nested_list(lists: Any) -> Any:
        is_reusable = isinstance(lists, str | np.ndarray) or is_polars_series(lists)
        return lists if is_reusable or not isinstance(lists, Iterable) else [*map(to_list, lists)]

    convert = to_nested_list if is_batch else to_list
    return inputs._replace(history=convert(inputs.history), cart=convert(inputs.cart))


class RecommendPlan:
    """One call's validated options, and the stage that applies them."""

    def __init__(
        self,
        state: ModelState,
        method: MethodSpec,
        queries: EncodedQueries,
        arguments: RecommendOptions,
        mask: Mask,
        options: SelectionOptions,
        recommend: RecommendFunction,
    ) -> None:
        """`mask` covers all codes. `options.k` is the maximum length of the method's lists."""
        self._state, self._method, self._queries = state, method, queries
        self._options, self._recommend = options, recommend
        self._rules = rule_queries.resolve_rules(state, mask, arguments.k, arguments.rules)
        self._fields = resolve_fields(state.catalog, arguments.rules)
        _, only, where = arguments.filters
        is_restricted = not (only is where is None)
        self._lists_cold_items = is_restricted and bool(mask[state.log.n_items :].any())
        if options.repeats == ONLY_REPEATS:
            self._rules, self._lists_cold_items = self._rules._replace(exploration=0.0), False

    def select_results(
        self, inputs: QueryInputs, pending: PendingInputs
    ) -> Results[Recommendation]:
        """Return the results of a single query."""
        history = [*([] if inputs.history is None else inputs.history)]
        history += [event.item for event in pending.events]
        stage = self._build_stage([history], None if inputs.cart is None else [inputs.cart])
        lists = stage.select_block(0, 1)
        hits = self._decode_lists(lists)
        rule_queries.attach_attributes(list(hits), lists.codes, self._fields)
        return hits

    def iter_frames(
        self, inputs: QueryInputs, query_ids: pl.Series, cluster: Any
    ) -> Iterator[pl.DataFrame]:
        return rule_queries.iter_stage_frames(
            self._state,
            self._build_stage(inputs.history, inputs.cart),
            query_ids,
            self._fields,
            cluster,
            max_block_queries=self._method.max_block_queries,
            description="Recommending",
            has_filler_column=True,
        )

    def _build_stage(self, histories: Any, carts: Any) -> SelectionStage:
        state, method, encoded_histories = self._state, self._method, self._queries.histories
        has_cold_items = self._lists_cold_items or method.uses_content
        cold_position: Any = None
        if self._lists_cold_items:
            # "content" has already ranked every cold item that resembles the history.
            is_excluded = method.uses_content or method.lists_history_items
            is_ranked = method.is_personalized and not is_excluded
            cold_position = "before_filler" if is_ranked else "after_filler"
        source = ListSource(
            fetch_block=partial(_fetch_recommendations, self._recommend, self._options),
            histories=LazyValue(lambda: encoded_histories),
            allowed=self._rules.allowed,
            item_count=len(state.catalog) if has_cold_items else state.log.n_items,
            repeats=self._options.repeats == ALLOW_REPEATS,
            cold_cart_items=self._find_cold_items(carts),
            cold_history_items=self._find_cold_items(histories),
            cold_position=cold_position,
            cold_recommender=cold_position
            and LazyValue(partial(state.get_cold_recommender, state.log.n_items)),
        )
        return rule_queries.build_stage(state, self._rules, source)

    def _find_cold_items(self, lists: Any) -> dict[int, I64]:
        """Return by list index the cold items that the encoded queries omit."""
        catalog = self._state.catalog
        if lists is None or self._method.uses_content or len(catalog) == catalog.active_item_count:
            return {}
        row_lengths, ids = flatten_ids(lists, "histories")
        codes, stops = catalog.find_codes(ids), row_lengths.cumsum()
        is_cold = codes >= catalog.active_item_count
        rows = np.unique(stops.searchsorted(np.flatnonzero(is_cold), "right")).tolist()
        slices = {row: slice(stops[row] - row_lengths[row], stops[row]) for row in rows}
        return {row: codes[entries][is_cold[entries]] for row, entries in slices.items()}

    def _decode_lists(self, lists: SelectedLists) -> Results[Recommendation]:
        state, (histories, snapshots) = self._state, self._queries
        is_behavioural = (lists.kinds == RANKED) & (lists.codes < state.log.n_items)
        if self._method.uses_content:
            is_behavioural &= (lists.source_items == NO_CODE) | (lists.source_items == lists.codes)
        batch = RecommendationBatch(
            np.array([np.count_nonzero(is_behavioural)]),
            *(column[is_behavioural] for column in lists[1:4]),
        )
        reason_inputs = state.reason_builder.build_inputs(
            self._method, self._options.repeats, histories, snapshots.rising_items, batch
        )
        hits = state.result_decoder.decode_recommendations(
            state.optional_graph, batch, reason_inputs
        )
        if is_behavioural.all():
            return hits
        event_slice = slice(histories.queries.start[0], histories.queries.stop[0])
        items, ratings = histories.events.item[event_slice], histories.events.rating[event_slice]
        if len(ratings):
            items = items[~(ratings < histories.dislike_threshold)]
        recent_items = np.append(items[-MAX_RECENT_ITEMS:], histories.cart_item).astype(np.int64)
        for index, row in enumerate(lists.iter_rows()):
            if not is_behavioural[index]:
                hits.insert(index, cold_results.make_recommendation(state, row, recent_items))
        return hits


def _fetch_recommendations(
    recommend: RecommendFunction, options: SelectionOptions, depth: int, start: int, stop: int
) -> RecommendationBatch:
    return recommend(options._replace(k=min(depth, options.k)), start, stop)
