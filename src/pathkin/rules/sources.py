"""The ranked lists that the stage selects from. They are pickled for a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pathkin.compute.arrays import I64, NO_CODE, Mask
from pathkin.recommend.histories import Histories
from pathkin.recommend.selection import RecommendationBatch
from pathkin.rules.candidates import Candidates, concatenate_candidates
lazy from pathkin.retrieval.content.cold_ranker import ColdRecommender

# The arguments are the list length, and the range of queries.
BlockFunction = Callable[[int, int, int], RecommendationBatch]
_NO_CODES: I64 = np.empty(0, np.int64)


class LazyValue[T]:
    """A value that is computed on first use, or when it is pickled."""

    def __init__(self, compute_value: Callable[[], T]) -> None:
        self._compute_value = compute_value

    @cached_property
    def value(self) -> T:
        return self._compute_value()

    def __getstate__(self) -> dict[str, Any]:
        return {"value": self.value}


@dataclass(frozen=True, kw_only=True)
class ListSource:
    """For every list here, a shorter request returns a prefix of a longer one."""

    fetch_block: BlockFunction
    histories: LazyValue[Histories]  # The query item of `similar_items` is a cart of one item.
    query_items: I64 | None = None  # Of `similar_items`.
    allowed: Mask  # Over all codes, or empty.
    item_count: int  # The lists have only codes below this.
    has_distances: bool = False  # Whether the scores are negated distances.
    repeats: bool = False
    # By query: the cold items, which `histories` omits, of its cart and of its history.
    cold_cart_items: Mapping[int, I64] = frozendict()
    cold_history_items: Mapping[int, I64] = frozendict()
    cold_position: Literal["before_filler", "after_filler"] | None = None
    cold_recommender: LazyValue[ColdRecommender] | None = None
    exploration_recommender: LazyValue[ColdRecommender] | None = None

    def is_block_final(self, batch: RecommendationBatch, depth: int) -> bool:
        """Return whether `complete_list` would change no list of `batch`."""
        if self.cold_cart_items or self.cold_history_items:
            return False
        is_full = len(batch.codes) == depth * len(batch.row_lengths)
        return self.cold_position is None or (
            is_full and (self.cold_position == "after_filler" or bool(batch.scores.all()))
        )

    def count_blocked_items(self, query: int) -> int:
        return len(self._get_blocked_items(query))

    def fetch_list(self, query: int, depth: int) -> Candidates:
        """Return the first `depth` items of a query's list."""
        batch = self.fetch_block(depth + self.count_blocked_items(query), query, query + 1)
        return self.complete_list(query, depth, Candidates(*batch[1:]))

    def complete_list(self, query: int, depth: int, candidates: Candidates) -> Candidates:
        """Return the first `depth` items of a list of `fetch_block` with the cold items added."""
        candidates = candidates.drop_codes(self._get_blocked_items(query))
        if self.cold_position is not None and self.cold_recommender is not None:
            precedes_filler = self.cold_position == "before_filler" and self._has_items(query)
            ranked_count = int(np.count_nonzero(candidates.scores))
            if (ranked_count if precedes_filler else len(candidates.codes)) < depth:
                cold = self._fetch_cold_items(self.cold_recommender.value, query, depth)
                cold = cold.drop_codes(candidates.codes)
                candidates = _insert_cold_items(candidates, ranked_count, cold, precedes_filler)
        return candidates.select_rows(slice(depth))

    def fetch_exploration_list(self, query: int, depth: int) -> Candidates:
        """Return the first `depth` cold and barely seen items."""
        assert self.exploration_recommender is not None
        return self._fetch_cold_items(self.exploration_recommender.value, query, depth)

    def list_cart_items(self, query: int) -> list[int]:
        if self.query_items is not None:
            return [self.query_items.item(query)]
        histories = self.histories.value
        start, stop = histories.queries.cart_start[query], histories.queries.cart_stop[query]
        cold_items = self.cold_cart_items.get(query, _NO_CODES)
        return [*histories.cart_item[start:stop].tolist(), *cold_items.tolist()]

    def _has_items(self, query: int) -> bool:
        queries = self.histories.value.queries
        return bool(
            queries.stop[query] > queries.start[query]
            or queries.cart_stop[query] > queries.cart_start[query]
        )

    def _get_blocked_items(self, query: int) -> I64:
        cart_items = self.cold_cart_items.get(query, _NO_CODES)
        if self.repeats or query not in self.cold_history_items:
            return cart_items
        return np.append(cart_items, self.cold_history_items[query])

    def _fetch_cold_items(self, recommender: ColdRecommender, query: int, depth: int) -> Candidates:
        blocked_items = self._get_blocked_items(query)
        batch = recommender.recommend_block(
            self.histories.value,
            depth + len(blocked_items),
            self.allowed,
            query,
            query + 1,
            repeats=self.repeats,
        )
        return Candidates(*batch[1:]).drop_codes(blocked_items).select_rows(slice(depth))


def _insert_cold_items(
    candidates: Candidates, ranked_count: int, cold: Candidates, precedes_filler: bool
) -> Candidates:
    """Scale the odds of `cold` below the ranked scores. Items with the odds 0 become filler."""
    scored_count = int(np.count_nonzero(cold.scores)) if precedes_filler else 0
    min_score = candidates.scores[ranked_count - 1] if ranked_count else 1.0
    cold.scores[:] *= min_score / 2 / (cold.scores[0] if scored_count else 1.0)
    cold.scores[scored_count:], cold.source_items[scored_count:] = 0, NO_CODE
    return concatenate_candidates(
        candidates.select_rows(slice(ranked_count)),
        cold.select_rows(slice(scored_count)),
        candidates.select_rows(slice(ranked_count, None)),
        cold.select_rows(slice(scored_count, None)),
    )
