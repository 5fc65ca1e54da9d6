"""Recommendations for users, histories and carts. `Model` documents the arguments."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import Mask, RankedLists
from pathkin.errors import ConfigError
from pathkin.methods import MethodSpec, get_method
from pathkin.model import frames
from pathkin.model.query_inputs import (
    NO_PENDING_EVENTS,
    PendingInputs,
    QueryInputs,
    RecommendOptions,
)
from pathkin.model.state import ModelState
from pathkin.options import has_rules, validate_option
from pathkin.results import Recommendation, Results
from pathkin.store.ids import format_id, gather_ids, to_id_list
lazy from pathkin.model.query_encoding import (
    EncodedQueries,
    encode_history_query,
    encode_queries,
    encode_user_query,
)
lazy from pathkin.model.recommend_rules import RecommendPlan, materialize_lists
lazy from pathkin.recommend.fusion import fuse_neighbour_lists
lazy from pathkin.recommend.selection import ONLY_REPEATS, RecommendationBatch, SelectionOptions

_MAX_FAST_PATH_HISTORY_LENGTH = 50  # Longer histories are looked up faster as arrays.


def recommend_items(
    state: ModelState,
    inputs: QueryInputs,
    arguments: RecommendOptions,
    pending: PendingInputs = NO_PENDING_EVENTS,
) -> Results[Recommendation]:
    method = get_method("recommend", arguments.method)
    mask = state.mask_builder.build_mask(arguments.filters, include_inactive=True)
    if _needs_selection_stage(state, method, arguments, mask):
        inputs = materialize_lists(inputs, is_batch=False)
        queries = _encode_single_query(state, method, inputs, pending)
        return _build_plan(state, method, queries, arguments, mask).select_results(inputs, pending)
    queries = _encode_single_query(state, method, inputs, pending)
    options = _build_selection_options(state, method, queries, arguments, mask)
    batch = _make_recommend_function(state, method, queries)(options, 0, 1)
    reason_inputs = state.reason_builder.build_inputs(
        method, options.repeats, queries.histories, queries.snapshots.rising_items, batch
    )
    return state.result_decoder.decode_recommendations(state.optional_graph, batch, reason_inputs)


def _encode_single_query(
    state: ModelState, method: MethodSpec, inputs: QueryInputs, pending: PendingInputs
) -> EncodedQueries:
    user, history, ratings, times, types, quantities, cart, as_of, on_unknown = inputs
    allows_unknown_user = _allows_unknown_users(on_unknown) or bool(pending.events)
    user_codes = None
    if user is not None:
        users = state.log.users
        code = users.find_code(user) if allows_unknown_user else users.get_code(user, "user")
        if pending.events and state.log.is_anonymous_session[code] and len(state.log.session):
            code = -1  # A posted user is not the anonymous session that has the same id.
        is_user_only = history is ratings is times is types is quantities is cart is as_of is None
        if is_user_only and code >= 0 and pending == NO_PENDING_EVENTS:
            return encode_user_query(state, code)
        user_codes = np.array([code], np.int64)
    elif isinstance(history, list) and len(history) <= _MAX_FAST_PATH_HISTORY_LENGTH:
        is_history_only = ratings is times is types is quantities is cart is as_of is None
        if is_history_only and pending == NO_PENDING_EVENTS and not method.uses_content:
            return encode_history_query(state, history)
    elif history is None and cart is None:
        raise ConfigError("Pass at least one of user= (--user), history= (--history) and cart=.")
    if isinstance(as_of, Iterable) and not isinstance(as_of, str):
        raise ConfigError(f"as_of= needs one time, such as '2024-06-30T09:00'; got {as_of!r}.")
    lists = (None if values is None else [values] for values in inputs[1:-2])
    inputs = QueryInputs._make((None, *lists, as_of, on_unknown))
    return encode_queries(
        state, user_codes, inputs, pending, include_cold_items=method.uses_content
    )


def iter_recommendation_blocks(
    state: ModelState, inputs: QueryInputs, arguments: RecommendOptions, cluster: Any
) -> Iterator[pl.DataFrame]:
    method = get_method("recommend", arguments.method)
    mask = state.mask_builder.build_mask(arguments.filters, include_inactive=True)
    if _needs_selection_stage(state, method, arguments, mask):
        inputs = materialize_lists(inputs, is_batch=True)
        queries, query_ids = _encode_batch(state, method, inputs)
        plan = _build_plan(state, method, queries, arguments, mask)
        return plan.iter_frames(inputs, query_ids, cluster)
    queries, query_ids = _encode_batch(state, method, inputs)
    options = _build_selection_options(state, method, queries, arguments, mask)
    pool = state.get_pool(cluster)
    max_rows = frames.compute_queries_per_block(options.k, method.max_block_queries)
    blocks = pool.split_rows(len(query_ids), min_rows=16, max_rows=max_rows)
    job = partial(_make_recommend_function(state, method, queries), options)
    batches = pool.map_blocks(job, blocks, "Recommending")
    return (
        frames.build_result_frame(
            query_ids[start:stop],
            RankedLists(*batch[:3]),
            state.log.items.series,
            filler=batch.scores == 0,
        )
        for batch, (start, stop) in zip(batches, blocks, strict=True)
    )


def _encode_batch(
    state: ModelState, method: MethodSpec, inputs: QueryInputs
) -> tuple[EncodedQueries, pl.Series]:
    """Return the queries, and the values of their `query` column."""
    users, allows_unknown_users = state.log.users, _allows_unknown_users(inputs.on_unknown)
    encode = partial(encode_queries, state, inputs=inputs, include_cold_items=method.uses_content)
    if inputs.user is None and not (inputs.history is inputs.cart is None):
        queries = encode(None)
        return queries, pl.Series(np.arange(len(queries.histories.queries.start)))
    if inputs.user is None:
        user_codes = np.arange(len(users))
    else:
        user_ids = inputs.user if getattr(inputs.user, "shape", ()) else to_id_list(inputs.user)
        user_codes = users.find_codes(user_ids)
        if (is_unknown := user_codes < 0).any():
            user_ids = to_id_list(user_ids)
            if not allows_unknown_users:
                users.get_code(user_ids[is_unknown.argmax()], "user")
            query_ids = _build_query_ids(user_ids, users.series.dtype)
            return encode(user_codes), query_ids
    return encode(user_codes), gather_ids(users.series, user_codes)


def _build_query_ids(user_ids: list[object], stored_dtype: pl.DataType) -> pl.Series:
    """Return `user_ids` with the type of the stored ids, or as text if one does not have it."""
    texts = pl.Series([format_id(user_id) for user_id in user_ids], dtype=pl.String)
    ids = texts.cast(stored_dtype, strict=False)
    return ids if ids.cast(pl.String).equals(texts) else texts


def _allows_unknown_users(on_unknown: str) -> bool:
    return on_unknown != "raise" and validate_option("on_unknown", on_unknown) == "fallback"


def _needs_selection_stage(
    state: ModelState, method: MethodSpec, arguments: RecommendOptions, mask: Mask
) -> bool:
    """Return whether there are rules, or the result may have cold items."""
    if method.uses_content or has_rules(arguments.rules):
        return True
    _, only, where = arguments.filters
    return not (only is where is None) and bool(mask[state.log.n_items :].any())


def _build_plan(
    state: ModelState,
    method: MethodSpec,
    queries: EncodedQueries,
    arguments: RecommendOptions,
    mask: Mask,
) -> RecommendPlan:
    unlimited_arguments = arguments._replace(k=len(state.catalog))
    options = _build_selection_options(state, method, queries, unlimited_arguments, mask)
    recommend = _make_recommend_function(state, method, queries)
    return RecommendPlan(state, method, queries, arguments, mask, options, recommend)


def _build_selection_options(
    state: ModelState,
    method: MethodSpec,
    queries: EncodedQueries,
    arguments: RecommendOptions,
    mask: Mask,
) -> SelectionOptions:
    """`mask` covers all codes, or is empty."""
    if method.item_order == "trending" or (method.item_order is None and state.log.has_clock):
        filler_order = queries.snapshots.trending_order
    else:
        filler_order = state.popular_order
    popularity = state.catalog_event_counts if method.uses_content else state.log.item_event_counts
    fallback_items, allowed_count = filler_order.items, len(popularity)
    if len(mask):
        mask = mask[:allowed_count]
        allowed_count = int(np.count_nonzero(mask))
        is_batch = len(queries.histories.queries.start) > 1
        fallback_items = filler_order.select_items(mask, allowed_count, is_batch=is_batch)
    repeats = validate_option("repeats", arguments.repeats)
    return SelectionOptions(
        min(validate_option("k", arguments.k), allowed_count),
        ONLY_REPEATS if repeats == "only" else int(repeats),
        validate_option("long_tail", arguments.long_tail),
        mask,
        fallback_items,
        popularity,
    )


def _make_recommend_function(
    state: ModelState, method: MethodSpec, queries: EncodedQueries
) -> Callable[[SelectionOptions, int, int], RecommendationBatch]:
    retriever = state.get_retriever(method)
    if method.fusion is None:
        return partial(retriever.recommend_block, queries.histories)
    return partial(
        fuse_neighbour_lists, method.fusion, retriever.find_neighbours, queries.histories
    )
