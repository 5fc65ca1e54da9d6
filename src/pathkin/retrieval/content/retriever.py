"""The method "content": exact cosine similarity to an item or to a recency-weighted profile."""

from typing import cast

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import (
    F32,
    F64,
    I64,
    NO_CODE,
    Array,
    Codes,
    Mask,
    RankedLists,
    i64,
    u64,
)
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.vectors import compute_dot
from pathkin.recommend import selection
from pathkin.recommend.fusion import MAX_SOURCE_ITEMS, load_source_items
from pathkin.recommend.histories import Histories, clear_history_flags
from pathkin.recommend.selection import RecommendationBatch, SelectionOptions
from pathkin.retrieval.base import RetrieverInputs
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.neighbours import MIN_SIMILARITY
from pathkin.retrieval.content.sparse_rows import (
    NO_ROWS,
    LayeredRows,
    SparseRows,
    compute_row_dot,
    get_layered_row,
)

RECENCY_DECAY = 0.8  # Per step of a history.


class ContentRetriever:
    """`recommend_block` ranks the codes that `options.popularity` covers; the rest covers all."""

    def __init__(self, inputs: RetrieverInputs) -> None:
        self._index = index = cast(ContentIndex, inputs.component)
        self._postings = NO_ROWS if index.is_dense else index.postings

    def compute_scores(self, items: Codes, weights: F64) -> F32:
        """Return for every code the weighted sum of its cosines with `items`."""
        index = self._index
        profile, scores = np.zeros(index.dimension, np.float32), np.zeros(index.item_count, "f4")
        _score_profile(index.layered_vectors, self._postings, items, weights, profile, scores)
        return scores

    def find_item_neighbours(self, source: int, k: int, allowed: Mask) -> RankedLists:
        """Return the top `k` allowed items. Codes beyond a non-empty `allowed` are excluded."""
        scores = self.compute_scores(np.array([source], np.uint32), np.ones(1))
        scores[source] = 0
        keys = np.empty(len(scores) + 1 + topk.SORT_SCRATCH_SLOTS, np.int64)
        hit_count = _select_neighbours(scores, allowed, k, keys)
        codes = keys[:hit_count].astype(np.uint32)
        return RankedLists(np.array([hit_count]), codes, scores[codes].clip(max=1).astype("f8"))

    def find_neighbours(
        self, sources: I64, k: int, allowed: Mask, start: int, stop: int
    ) -> RankedLists:
        lists = [RankedLists(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0))]
        lists += [self.find_item_neighbours(item, k, allowed) for item in sources[start:stop]]
        return RankedLists._make(map(np.concatenate, zip(*lists, strict=True)))

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        index = self._index
        output, offset = selection.allocate_batch(stop - start, options.k), 0
        flags = np.zeros(index.item_count, np.uint8)
        keys = np.empty(index.item_count + topk.SORT_SCRATCH_SLOTS, np.int64)
        placeholder_sources = np.zeros(index.item_count, np.uint32)
        scratch = np.zeros(index.dimension, np.float32)
        for query in range(start, stop):
            items, weights = load_recent_items(histories, query, flags)
            scores = self.compute_scores(items, weights / weights.sum())
            hit_count = _select_recommendations(
                histories,
                query,
                options,
                scores,
                (flags, keys, placeholder_sources),
                output,
                offset,
            )
            hits = slice(offset, offset + int(np.count_nonzero(output.scores[offset:][:hit_count])))
            find_source_items(
                index.layered_vectors,
                items,
                weights,
                output.codes[hits],
                scratch,
                output.source_items[hits],
            )
            output.row_lengths[query - start] = hit_count
            offset += hit_count
        return selection.truncate_batch(output, offset)


def load_recent_items(histories: Histories, query: int, flags: Array) -> tuple[Codes, F64]:
    """Set `flags`. Return the cart and the latest liked items, and their recency weights."""
    items, weights = np.empty(MAX_SOURCE_ITEMS, np.uint32), np.empty(MAX_SOURCE_ITEMS)
    item_count = load_source_items(histories, query, RECENCY_DECAY, flags, items, weights)
    return items[:item_count], weights[:item_count]


@compile_inline
def _add_row(vectors: LayeredRows, item: int, weight: float, total: F32) -> None:
    columns, values = get_layered_row(vectors, item)
    for index in range(len(values)):
        total[columns[index]] += weight * values[index]


@compile_kernel
def _score_profile(
    vectors: LayeredRows,
    postings: SparseRows,
    items: Codes,
    weights: F64,
    profile: F32,
    scores: F32,
) -> None:
    for index, item in enumerate(items):
        _add_row(vectors, i64(item), weights[index], profile)
    base = vectors.base
    if len(postings.indptr) == 1:  # The vectors are dense, or have no terms.
        for code in range(len(base.indptr) - 1):
            vector = base.value[base.indptr[code] : base.indptr[code + 1]]
            scores[code] = compute_dot(vector, profile, len(vector))
    for term in range(len(postings.indptr) - 1):
        weight = profile[term]
        if weight != 0:
            for posting in range(postings.indptr[term], postings.indptr[term + 1]):
                scores[postings.column[u64(posting)]] += weight * postings.value[u64(posting)]
    for code in vectors.overlay_codes:
        scores[code] = compute_row_dot(vectors, code, profile)


@compile_kernel
def _select_neighbours(scores: F32, allowed: Mask, k: int, keys: I64) -> int:
    key_count = i64(0)
    for item in range(min(len(scores), len(allowed) or len(scores))):
        keys[u64(key_count)] = topk.pack_key(scores[item], item)
        key_count += (scores[item] > MIN_SIMILARITY) & (len(allowed) == 0 or allowed[item])
    return topk.sort_smallest_keys(keys, key_count, k)


@compile_kernel
def _select_recommendations(
    histories: Histories,
    query: int,
    options: SelectionOptions,
    scores: F32,
    scratch: tuple[Array, I64, Codes],
    output: RecommendationBatch,
    offset: int,
) -> int:
    flags, keys, source_by_item = scratch
    key_count = i64(0)
    for item in range(len(options.popularity)):
        if scores[item] > MIN_SIMILARITY and selection.is_item_eligible(options, flags, item):
            keys[key_count] = selection.make_sort_key(options, float(scores[item]), item)
            key_count += 1
    snapshot = histories.queries.snapshot[query]
    hit_count = selection.select_top_k(
        options, snapshot, keys, key_count, source_by_item, flags, output, offset
    )
    clear_history_flags(histories, query, flags)
    return hit_count


@compile_kernel
def find_source_items(
    vectors: LayeredRows, items: Codes, weights: F64, hits: Codes, scratch: F32, output: Codes
) -> None:
    """Give each hit the one of `items` with the largest weighted cosine, or `NO_CODE` if it is 0.

    `scratch` has a zero per dimension, before and after the call.
    """
    for rank, hit in enumerate(hits):
        _add_row(vectors, i64(hit), 1.0, scratch)
        max_term, output[rank] = 0.0, NO_CODE
        for index, item in enumerate(items):
            term = weights[index] * compute_row_dot(vectors, i64(item), scratch)
            if term > max_term:
                max_term, output[rank] = term, item
        _add_row(vectors, i64(hit), -1.0, scratch)
