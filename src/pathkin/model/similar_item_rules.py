"""`similar_items` through the selection stage: with rules, or with cold items."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, NO_CODE, Array, Codes, Mask, RankedLists
from pathkin.methods import MethodSpec
from pathkin.model import cold_results, rule_queries
from pathkin.model.state import ModelState
from pathkin.options import RuleArguments
from pathkin.recommend.histories import Histories, QueryTable
from pathkin.recommend.selection import RecommendationBatch
from pathkin.results import Hit, PathHit, Results
from pathkin.rules.rule_set import RuleSet, resolve_fields
from pathkin.rules.sources import LazyValue, ListSource
from pathkin.rules.stage import EXPLORED, RANKED, SelectedLists, SelectionStage
from pathkin.store.ids import gather_ids
lazy from pathkin.retrieval.content.borrowed_paths import find_nearest_paths
lazy from pathkin.retrieval.content.index import ContentIndex

_NO_LISTS = RankedLists(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0))


def select_similar_items(
    state: ModelState, method: MethodSpec, code: int, k: int, mask: Mask, arguments: RuleArguments
) -> Results[Any]:
    rules = rule_queries.resolve_rules(state, mask, k, arguments)
    fields = resolve_fields(state.catalog, arguments)
    lists = _build_stage(state, method, np.array([code]), rules).select_block(0, 1)
    if method.hit_type is PathHit:
        hits: Results[Any] = _decode_path_hits(state, code, lists)
    else:
        scored_codes = zip(lists.codes.tolist(), lists.scores.tolist(), strict=True)
        hits = state.result_decoder.decode_hits(scored_codes)
        if method.hit_type is not Hit:
            columns = _compute_hit_fields(state, method, code, lists)
            hits = state.result_decoder.add_hit_fields(method.hit_type, hits, columns)
    rule_queries.attach_attributes(hits, lists.codes, fields)
    return hits


def iter_selected_blocks(
    state: ModelState,
    method: MethodSpec,
    query_codes: I64,
    k: int,
    mask: Mask,
    arguments: RuleArguments,
    cluster: Any,
) -> Iterator[pl.DataFrame]:
    rules = rule_queries.resolve_rules(state, mask, k, arguments)
    return rule_queries.iter_stage_frames(
        state,
        _build_stage(state, method, query_codes, rules),
        gather_ids(state.catalog_id_series, query_codes),
        resolve_fields(state.catalog, arguments),
        cluster,
        max_block_queries=4096,
        description="Finding similar items",
    )


def _build_stage(
    state: ModelState, method: MethodSpec, query_codes: I64, rules: RuleSet
) -> SelectionStage:
    item_count = rules.item_count if method.uses_content else state.log.n_items
    has_distances = method.hit_type is PathHit
    borrows_paths = has_distances and (query_codes >= item_count).any()
    source = ListSource(
        fetch_block=partial(
            _fetch_neighbours,
            state.get_retriever(method),
            state.content_index if borrows_paths else None,
            query_codes,
            rules.allowed[:item_count],
            item_count,
        ),
        histories=LazyValue(partial(_encode_as_carts, state, query_codes)),
        query_items=query_codes,
        allowed=rules.allowed,
        item_count=item_count,
        has_distances=has_distances,
    )
    return rule_queries.build_stage(state, rules, source)


def _encode_as_carts(state: ModelState, query_codes: I64) -> Histories:
    zeros, indices = np.zeros(len(query_codes), np.int64), np.arange(len(query_codes))
    queries = QueryTable(zeros, zeros, indices, indices + 1, zeros + state.newest_time, zeros)
    return state.stored_histories._replace(queries=queries, cart_item=query_codes.astype(np.uint32))


def _fetch_neighbours(
    retriever: Any,
    index: ContentIndex | None,
    query_codes: I64,
    allowed: Mask,
    item_count: int,
    depth: int,
    start: int,
    stop: int,
) -> RecommendationBatch:
    """Codes from `item_count` on have borrowed paths if there is an `index`, else empty lists."""
    codes = query_codes[start:stop]
    if (codes < item_count).all():
        lists = retriever.find_neighbours(query_codes, depth, allowed, start, stop)
    else:
        parts = [
            retriever.find_neighbours(codes, depth, allowed, row, row + 1)
            if code < item_count
            else _find_borrowed_neighbours(retriever, index, code, depth, allowed)
            for row, code in enumerate(codes.tolist())
        ]
        lists = RankedLists._make(map(np.concatenate, zip(_NO_LISTS, *parts, strict=True)))
    return RecommendationBatch._make((*lists, np.full(len(lists.codes), NO_CODE, np.uint32)))


def _find_borrowed_neighbours(
    graph: Any, index: ContentIndex | None, code: int, depth: int, allowed: Mask
) -> RankedLists:
    paths = [] if index is None else find_nearest_paths(graph, index, code, depth, allowed)
    scores = 0.0 - np.array([sum(edge.length for edge in path) for path in paths], np.float64)
    if paths and graph.metadata["ranked"]:
        scores = -1.0 - np.arange(len(paths), dtype=np.float64)
    targets = np.array([path[-1].target for path in paths], np.uint32)
    return RankedLists(np.array([len(paths)]), targets, scores)


def _decode_path_hits(state: ModelState, code: int, lists: SelectedLists) -> Results[PathHit]:
    hit_by_code = _find_path_hits(state, code, lists.codes[lists.kinds == RANKED])
    hits: Results[PathHit] = Results()
    for item, score, _, kind in lists.iter_rows():
        if kind == RANKED:
            hits.append(replace(hit_by_code[item], score=score))
        else:
            sources = np.array([code] * (kind == EXPLORED), np.int64)
            steps = cold_results.find_borrowed_steps(state, item, sources) if len(sources) else ()
            hits.append(cold_results.make_path_hit(state, item, score, steps))
    return hits


def _find_path_hits(state: ModelState, code: int, targets: Codes) -> dict[int, PathHit]:
    """Return the hit of each of the reachable `targets`. The scores are undefined."""
    if not len(targets):
        return {}
    graph, mask = state.graph, np.zeros(state.log.n_items, np.bool_)
    mask[targets] = True
    if code >= len(mask):
        return {
            path[-1].target: cold_results.make_path_hit(
                state, path[-1].target, 0.0, cold_results.decode_edges(state, path)
            )
            for path in find_nearest_paths(graph, state.content_index, code, len(targets), mask)
        }
    search = graph.find_shortest_paths(code, len(targets), mask)
    hits = state.result_decoder.decode_path_hits(graph, search)
    return {search.item[index]: hit for index, hit in zip(search.hit_indices, hits, strict=True)}


def _compute_hit_fields(
    state: ModelState, method: MethodSpec, code: int, lists: SelectedLists
) -> Mapping[str, Array]:
    """Return the method's additional fields, with 0 for the hits that it did not rank."""
    is_ranked, columns = lists.kinds == RANKED, {}
    source = code if is_ranked.any() else 0  # The retriever has no row for a cold item.
    retriever = state.get_retriever(method)
    for name, values in retriever.compute_hit_fields(source, lists.codes[is_ranked]).items():
        columns[name] = np.zeros(len(is_ranked), values.dtype)
        columns[name][is_ranked] = values
    return columns
