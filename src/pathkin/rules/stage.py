"""Apply a `RuleSet` to the lists of a `ListSource`.

The rules define one sequence per query, which depends on neither `k` nor `offset`. It is generated
lazily, from ever longer prefixes of the method's list.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, I64, NO_CODE, Array, Codes, Mask, build_indptr
from pathkin.rules.boosting import apply_boosts
from pathkin.rules.candidates import Candidates
from pathkin.rules.caps import CapCounter
from pathkin.rules.rule_set import RuleSet
from pathkin.rules.sources import ListSource
lazy from pathkin.rules import diversity

RANKED, PINNED, EXPLORED = range(3)  # The kinds of hits. The last two have the score 0.
_MIN_REORDERING_DEPTH = 128
_DEPTH_GROWTH = 8
_CHUNK_LENGTH = 512  # The number of candidates that are converted to Python objects at once.
_ROW_DTYPE = np.dtype("u4,f8,u4,u1")

type _Row = tuple[int, float, int, int]  # Code, score, source item and kind.


class SelectedLists(NamedTuple):
    """The fields of `RecommendationBatch`, and the kind of each hit."""

    row_lengths: I64
    codes: Codes
    scores: F64
    source_items: Codes
    kinds: Array

    @property
    def is_filler(self) -> Mask:
        return np.asarray((self.scores == 0) & (self.kinds == RANKED))

    def iter_rows(self) -> Iterator[_Row]:
        return zip(*(column.tolist() for column in self[1:]), strict=True)


class SelectionStage:
    def __init__(
        self, rules: RuleSet, source: ListSource, similarity: diversity.ItemSimilarity | None
    ) -> None:
        """`similarity` is required if `rules.diversity` is positive."""
        self.rules, self._source, self._similarity = rules, source, similarity
        self.initial_depth = rules.stop
        if rules.boosts or rules.caps or rules.diversity:
            depth = max(2 * rules.stop, _MIN_REORDERING_DEPTH) * (2 if rules.boosts else 1)
            self.initial_depth = min(depth, rules.item_count + 1)

    def select_block(self, start: int, stop: int) -> SelectedLists:
        """Return the results of the queries `start:stop`."""
        rules, source, depth = self.rules, self._source, self.initial_depth
        extra_depth = max(map(source.count_blocked_items, range(start, stop)), default=0)
        batch = source.fetch_block(depth + extra_depth, start, stop)
        if rules.only_truncates and source.is_block_final(batch, depth):
            return SelectedLists(*batch, np.full(len(batch.codes), RANKED, np.uint8))
        indptr, lists = build_indptr(batch.row_lengths), Candidates(*batch[1:])
        rows: list[_Row] = []
        row_lengths = np.zeros(stop - start, np.int64)
        for index, query in enumerate(range(start, stop) if rules.stop else ()):
            prefix = lists.select_rows(slice(indptr[index], indptr[index + 1]))
            sequence = self._iter_sequence(query, source.complete_list(query, depth, prefix))
            rows += (page := list(islice(sequence, rules.offset, rules.stop)))
            row_lengths[index] = len(page)
        table = np.array(rows, _ROW_DTYPE)
        return SelectedLists(row_lengths, *(table[f"f{column}"].copy() for column in range(4)))

    def _iter_sequence(self, query: int, prefix: Candidates) -> Iterator[_Row]:
        rules, source = self.rules, self._source
        cart_items = set(source.list_cart_items(query)) if rules.pins else ()
        pins = [code for code in rules.pins if code not in cart_items]
        yield from ((code, 0.0, NO_CODE, PINNED) for code in pins)
        counter, visited_codes, pinned_codes = CapCounter(rules.caps), set[int](), set(pins)

        def iter_unpinned_rows(chunks: Iterator[Candidates], item_count: int) -> Iterator[_Row]:
            rows = self._iter_uncapped_rows(chunks, item_count, counter, visited_codes)
            return (row for row in rows if row[0] not in pinned_codes)

        fetch_list = partial(source.fetch_list, query)
        chunks = self._iter_chunks(fetch_list, prefix, source.has_distances, rules.diversity > 0)
        ranked_rows = iter_unpinned_rows(chunks, source.item_count)
        if source.exploration_recommender is None:
            yield from ranked_rows
            return
        chunks = self._iter_chunks(partial(source.fetch_exploration_list, query))
        explored_rows = iter_unpinned_rows(chunks, rules.item_count)
        for position in range(len(pins), rules.item_count):
            is_reserved = self._count_reserved(position + 1) > self._count_reserved(position)
            if is_reserved and (row := next(explored_rows, None)):
                yield row[0], 0.0, row[2], EXPLORED
            elif row := next(ranked_rows, None):
                yield row
            else:
                return

    def _count_reserved(self, slot_count: int) -> int:
        return math.floor(slot_count * self.rules.exploration + 1e-9)

    def _iter_chunks(
        self,
        fetch_list: Callable[[int], Candidates],
        prefix: Candidates | None = None,
        has_distances: bool = False,
        is_diversified: bool = False,
    ) -> Iterator[Candidates]:
        """Yield the boosted and diversified list, in one chunk per call of `fetch_list`."""
        depth, yielded_count = self.initial_depth, 0
        prefix = fetch_list(depth) if prefix is None else prefix
        while True:
            is_complete = len(prefix.codes) < depth
            final = apply_boosts(
                prefix, self.rules.boosts, has_distances=has_distances, is_complete=is_complete
            )
            if is_diversified and not yielded_count:
                has_pool = is_complete or len(final.codes) >= diversity.POOL_SIZE
                final = final.select_rows(
                    self._diversify_candidates(final, has_distances) if has_pool else slice(0)
                )
            if len(final.codes) > yielded_count:
                yield final.select_rows(slice(yielded_count, None))
                yielded_count = len(final.codes)
            if is_complete:
                return
            depth = min(depth * _DEPTH_GROWTH, self.rules.item_count + 1)
            prefix = fetch_list(depth)

    def _diversify_candidates(self, candidates: Candidates, has_distances: bool) -> I64:
        """Return the new order of `candidates`. Filler is in the pool only if nothing else is."""
        assert self._similarity is not None
        ranked_count = 0 if has_distances else int(np.count_nonzero(candidates.scores))
        pool = candidates.codes[: ranked_count or None][: diversity.POOL_SIZE]
        order = np.arange(len(candidates.codes))
        order[: len(pool)] = diversity.diversify_pool(pool, self._similarity, self.rules.diversity)
        return order

    def _iter_uncapped_rows(
        self,
        chunks: Iterator[Candidates],
        item_count: int,
        counter: CapCounter,
        visited_codes: set[int],
    ) -> Iterator[_Row]:
        """Yield and count the items that are not in `visited_codes` and that no cap rejects."""
        rules, is_open = self.rules, None
        for chunk in chunks:
            if is_open is not None:
                chunk = chunk.select_rows(is_open[chunk.codes])
            for start in range(0, len(chunk.codes), _CHUNK_LENGTH):
                part = chunk.select_rows(slice(start, start + _CHUNK_LENGTH))
                try_add_item = counter.load_groups(part.codes) if rules.caps else None
                rows = zip(*(column.tolist() for column in part), strict=True)
                for index, (code, score, source_item) in enumerate(rows):
                    if code not in visited_codes:
                        visited_codes.add(code)
                        if try_add_item is None or try_add_item(index):
                            yield code, score, source_item, RANKED
            if rules.caps:
                # If the caps reject every remaining item, the rest of the list is not fetched.
                is_open = (
                    rules.allowed.copy() if len(rules.allowed) else np.ones(rules.item_count, bool)
                )
                counter.clear_full_groups(is_open)
                is_open[list(visited_codes)] = False
                if not is_open[:item_count].any():
                    return
