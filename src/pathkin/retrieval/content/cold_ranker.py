"""Rank items that have few or no events, by their content and their neighbours' behaviour."""

from functools import cached_property

import numpy as np

from pathkin.compute.arrays import F32, F64, NO_CODE, Array, Codes, Mask, build_indptr
from pathkin.compute.jit import compile_kernel
from pathkin.recommend import selection
from pathkin.recommend.histories import SEEN, Histories, clear_history_flags
from pathkin.recommend.selection import RecommendationBatch
from pathkin.retrieval.content import cold_features
from pathkin.retrieval.content.associations import Associations
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.retriever import find_source_items, load_recent_items
from pathkin.retrieval.content.sparse_rows import SparseRows
from pathkin.store.array_bundle import ArrayBundle

MAX_EXHAUSTIVE_CANDIDATES = 2000  # Above this many allowed items, candidates are retrieved.
_BORROWERS_PER_ITEM = 40
_SEED_ITEM_COUNT, _SEED_ASSOCIATION_COUNT = 10, 2
_PRIOR_CANDIDATE_COUNT = 200
_MAX_LOGIT = 60  # Scores stay positive and finite in float32.


class ColdRanker(ArrayBundle):
    """The arrays that `fit_cold_ranker` learns. They fit one index, with any overlay."""

    weights: F32  # Per column of `expand_features`.

    @cached_property
    def associations(self) -> Associations:
        return Associations.from_arrays(self.arrays)


class ColdRecommender:
    """Ranks the codes from `first_code` on: by default the cold items of `index`.

    Codes descend by event count, so a lower `first_code` adds the barely seen items.
    """

    def __init__(
        self, index: ContentIndex, ranker: ColdRanker, first_code: int | None = None
    ) -> None:
        self._index, self._ranker = index, ranker
        self._first_code = index.active_item_count if first_code is None else first_code

    def recommend_block(
        self,
        histories: Histories,
        k: int,
        allowed: Mask,
        start: int,
        stop: int,
        *,
        repeats: bool = False,
    ) -> RecommendationBatch:
        """Return the top `k` of each query in `start:stop`. `allowed` covers all codes or none.

        Scores are positive odds. Items that were not retrieved follow with the score 0.
        """
        index, first_code = self._index, self._first_code
        is_allowed = (
            allowed[first_code:] if len(allowed) else np.ones(index.item_count - first_code, bool)
        )
        allowed_count = int(np.count_nonzero(is_allowed))
        is_exhaustive = allowed_count <= MAX_EXHAUSTIVE_CANDIDATES
        k = min(k, allowed_count)
        output, offset = selection.allocate_batch(stop - start, k), 0
        blocking_flags = np.uint8(0xFF & ~SEEN if repeats else 0xFF)
        default_candidates = (
            (first_code + np.flatnonzero(is_allowed)).astype(np.uint32)
            if is_exhaustive
            else self._select_by_prior(is_allowed, _PRIOR_CANDIDATE_COUNT)
        )
        scratch = cold_features.acquire_scratch(index)
        for query in range(start, stop if k else start):
            history = load_recent_items(histories, query, scratch.flags)
            candidates = default_candidates
            if not is_exhaustive:
                borrowers = self._find_borrowers(history[0])
                candidates = np.union1d(candidates, borrowers[is_allowed[borrowers - first_code]])
            candidates = candidates[scratch.flags[candidates] & blocking_flags == 0]
            scores = self._compute_scores(history, candidates, scratch)
            order = _select_top_k(scores, k)
            codes, scores = candidates[order], scores[order]
            if len(codes) < k and not is_exhaustive:
                filler = self._select_by_prior(is_allowed, allowed_count)
                is_eligible = (scratch.flags[filler] & blocking_flags == 0) & ~np.isin(
                    filler, codes
                )
                codes = np.append(codes, filler[is_eligible][: k - len(codes)])
            hits = slice(offset, offset + len(codes))
            ranked_hits = slice(offset, offset + len(scores))
            output.codes[hits], output.scores[hits], output.source_items[hits] = codes, 0, NO_CODE
            output.scores[ranked_hits] = scores
            find_source_items(
                index.layered_vectors,
                *history,
                output.codes[ranked_hits],
                scratch.vector,
                output.source_items[ranked_hits],
            )
            clear_flags(histories, query, scratch.flags)
            output.row_lengths[query - start], offset = len(codes), hits.stop
        cold_features.release_scratch(scratch)
        return selection.truncate_batch(output, offset)

    def _compute_scores(
        self, history: tuple[Codes, F64], candidates: Codes, scratch: cold_features.FeatureScratch
    ) -> F32:
        features = cold_features.compute_raw_features(
            self._index, self._ranker.associations, history, candidates, scratch
        )
        # Unlike BLAS, einsum rounds every row alike, so a filter cannot change a score.
        logits = np.einsum("ij,j->i", cold_features.expand_features(features), self._ranker.weights)
        return np.asarray(np.exp(logits.clip(-_MAX_LOGIT, _MAX_LOGIT)))

    @cached_property
    def _neighbour_lists(self) -> SparseRows:
        """The neighbours of each code from `first_code` on."""
        base, overlay_codes, overlay = self._index.layered_neighbours
        rows = np.arange(self._index.item_count)
        rows[overlay_codes] = len(base.indptr) - 1 + np.arange(len(overlay_codes))
        return base.append_rows(overlay).select_rows(rows[self._first_code :])

    @cached_property
    def _borrowers(self) -> SparseRows:
        """Per item with events: the most similar rankable items that have it as a neighbour."""
        lists = self._neighbour_lists.transpose_rows(self._index.active_item_count)
        rows = lists.expand_row_indices()
        # The bits of positive floats have the order of their values.
        order = np.argsort((rows << 32) - lists.value.view(np.int32), kind="stable")
        entries = order[np.arange(len(rows)) - lists.indptr[rows] < _BORROWERS_PER_ITEM]
        indptr = build_indptr(np.diff(lists.indptr).clip(max=_BORROWERS_PER_ITEM))
        return SparseRows(indptr, lists.column[entries] + self._first_code, lists.value[entries])

    @cached_property
    def _prior_order(self) -> Array:
        """The offsets from `first_code`, by descending popularity of the items' neighbours."""
        matrix = self._neighbour_lists.to_scipy(self._index.active_item_count)
        return np.argsort(
            -(matrix @ np.sqrt(self._ranker.associations.recent_counts)), kind="stable"
        )

    def _select_by_prior(self, is_allowed: Mask, count: int) -> Codes:
        prefix_length = 4 * count
        while True:
            offsets = self._prior_order[:prefix_length]
            offsets = offsets[is_allowed[offsets]]
            if len(offsets) >= count or prefix_length >= len(is_allowed):
                return (self._first_code + offsets[:count]).astype(np.uint32)
            prefix_length *= 4

    def _find_borrowers(self, items: Codes) -> Codes:
        """Return the borrowers of the latest `items` and of their strongest associations."""
        seeds = items[items < self._index.active_item_count][:_SEED_ITEM_COUNT]
        lists = self._ranker.associations.lists
        predicted = [lists.get_row(item)[0][:_SEED_ASSOCIATION_COUNT] for item in seeds.tolist()]
        return self._borrowers.select_rows(np.concatenate([seeds, *predicted])).column


def _select_top_k(scores: F32, k: int) -> Array:
    """Return the indices of the `k` highest scores. The lower index wins a tie."""
    threshold = np.partition(scores, -k)[-k] if k < len(scores) else 0
    indices = np.flatnonzero(scores >= threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]


@compile_kernel
def clear_flags(histories: Histories, query: int, flags: Array) -> None:
    clear_history_flags(histories, query, flags)
