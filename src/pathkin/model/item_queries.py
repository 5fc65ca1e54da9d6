"""Item queries. `Model` documents their arguments."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.filters import ItemFilters
from pathkin.compute.arrays import Mask
from pathkin.methods import get_method
from pathkin.model import frames
from pathkin.model.state import ModelState
from pathkin.options import RuleArguments, has_rules, validate_option
from pathkin.results import Hit, Id, PathHit, Results, Step
from pathkin.store.ids import gather_ids, to_id_list
lazy from pathkin.model.cold_results import decode_edges
lazy from pathkin.model.similar_item_rules import iter_selected_blocks, select_similar_items
lazy from pathkin.retrieval.base import NeighbourRetriever
lazy from pathkin.retrieval.content.borrowed_paths import find_borrowed_route


def get_item(state: ModelState, id: Id) -> Hit:
    return _make_event_count_hit(state, state.catalog.get_code(id))


def get_popular_items(state: ModelState, k: int) -> Results[Hit]:
    item_count = min(validate_option("k", k), state.catalog.active_item_count)
    return Results(_make_event_count_hit(state, code) for code in range(item_count))


def _make_event_count_hit(state: ModelState, code: int) -> Hit:
    catalog = state.catalog
    id, title = catalog.get_id_and_title(code)
    has_events = code < catalog.active_item_count
    return Hit(id, float(state.log.item_event_counts[code]) if has_events else 0.0, title)


def search_titles(state: ModelState, text: str, k: int, filters: ItemFilters) -> Results[Hit]:
    mask = state.mask_builder.build_mask(filters, include_inactive=True)
    matches = state.catalog.title_index.search_titles(
        str(text), validate_option("k", k), mask if len(mask) else None
    )
    return state.result_decoder.decode_hits(matches)


def find_similar_items(
    state: ModelState, item: Id, k: int, method: str, filters: ItemFilters, rules: RuleArguments
) -> Results[Any]:
    spec = get_method("similar_items", method)
    k = validate_option("k", k)
    retriever = state.get_retriever(spec)
    catalog = state.catalog
    code = catalog.get_code(item)
    if code >= catalog.active_item_count or spec.uses_content or has_rules(rules):
        mask = state.mask_builder.build_mask(filters, include_inactive=True)
        return select_similar_items(state, spec, code, k, mask, rules)
    mask = state.mask_builder.build_mask(filters)
    decoder = state.result_decoder
    if spec.hit_type is PathHit:
        return decoder.decode_path_hits(retriever, retriever.find_shortest_paths(code, k, mask))
    _, codes, scores = retriever.find_item_neighbours(code, k, mask)
    hits = decoder.decode_hits(zip(codes.tolist(), scores.tolist(), strict=True))
    if spec.hit_type is Hit:
        return hits
    return decoder.add_hit_fields(spec.hit_type, hits, retriever.compute_hit_fields(code, codes))


def find_route(state: ModelState, source: Id, target: Id) -> Results[Step]:
    catalog, graph = state.catalog, state.graph
    source_code, target_code = catalog.get_code(source), catalog.get_code(target)
    if max(source_code, target_code) >= catalog.active_item_count:
        edges = find_borrowed_route(graph, state.content_index, source_code, target_code)
        return Results(decode_edges(state, edges))
    mask: Mask = np.zeros(catalog.active_item_count, np.bool_)
    mask[target_code] = True
    search_result = graph.find_shortest_paths(source_code, 1, mask)
    hits = state.result_decoder.decode_path_hits(graph, search_result)
    return Results(hits[0].steps if hits else ())


def iter_similar_item_blocks(
    state: ModelState,
    items: Iterable[Id] | None,
    k: int,
    method: str,
    filters: ItemFilters,
    rules: RuleArguments,
    cluster: Any,
) -> Iterator[pl.DataFrame]:
    spec = get_method("similar_items", method)
    k = validate_option("k", k)
    retriever: NeighbourRetriever = state.get_retriever(spec)
    item_ids = state.log.items.series
    query_codes = np.arange(len(state.catalog) if spec.uses_content else len(item_ids))
    if items is not None:
        requested_ids = to_id_list(items)
        query_codes = state.log.items.find_codes(requested_ids)
        for index in np.flatnonzero(query_codes < 0).tolist():
            query_codes[index] = state.catalog.get_code(requested_ids[index])
    mask = state.mask_builder.build_mask(filters, include_inactive=True)
    if spec.uses_content or has_rules(rules) or (query_codes >= len(item_ids)).any():
        return iter_selected_blocks(state, spec, query_codes, k, mask, rules, cluster)
    query_ids = item_ids if items is None else gather_ids(item_ids, query_codes)
    pool = state.get_pool(cluster)
    job = partial(retriever.find_neighbours, query_codes, k, mask[: len(item_ids)])
    max_rows = frames.compute_queries_per_block(k, 4096)
    blocks = pool.split_rows(len(query_codes), min_rows=64, max_rows=max_rows)
    results = pool.map_blocks(job, blocks, "Finding similar items")
    return frames.iter_result_frames(query_ids, blocks, results, item_ids)
