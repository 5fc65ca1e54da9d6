"""The fitted ranker, and its query kernel."""

import functools
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, NO_CODE, f32, i64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.vectors import compute_dot
from pathkin.ranker import candidates, factors, profile
from pathkin.ranker.candidates import HEURISTIC_SCORE, CandidateAccumulator
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, allocate_feature_matrix
from pathkin.ranker.item_statistics import ItemStatistics
from pathkin.ranker.network import HIDDEN_UNITS, ScoringNetwork, compute_logits
from pathkin.ranker.profile import ProfileSummary, TypeTable
from pathkin.ranker.query import RankerTables, close_query, compute_query_features, open_query
from pathkin.recommend import selection
from pathkin.recommend.histories import Histories
from pathkin.recommend.selection import (
    NO_REPEATS,
    ONLY_REPEATS,
    RecommendationBatch,
    SelectionOptions,
)
from pathkin.recommend.trends import Trends
from pathkin.store.array_bundle import ArrayBundle, PrefixedArrays

LAYOUT_METADATA_KEY = "feature_layout"
STATIC_TRENDS_PREFIX = "static_trends"
_EMPTY_NETWORK = ScoringNetwork(
    *(np.empty(shape, np.float32) for shape in (0, (0, 0), (0, 0), 0, 0))
)


class Ranker(ArrayBundle):
    """The arrays of `ItemStatistics` and `TypeTable`, and of any trained `ScoringNetwork`."""

    @classmethod
    def is_compatible(cls, metadata: Mapping[str, Any]) -> bool:
        """Return whether a ranker saved with `metadata` has the current feature layout.

        Kernels check no bounds, so an incompatible ranker must be rebuilt before any query.
        """
        saved_layout = metadata.get(LAYOUT_METADATA_KEY, ())
        return [list(group) for group in saved_layout] == LAYOUT.list_group_versions()

    @functools.cached_property
    def item_statistics(self) -> ItemStatistics:
        return ItemStatistics(*(self.arrays[name] for name in ItemStatistics._fields))

    @functools.cached_property
    def types(self) -> TypeTable:
        return TypeTable(*(self.arrays[name] for name in TypeTable._fields))

    @functools.cached_property
    def content(self) -> ContentNeighbours:
        return ContentNeighbours(*(self.arrays[name] for name in ContentNeighbours._fields))

    @functools.cached_property
    def network(self) -> ScoringNetwork | None:
        if "weights" not in self.arrays:
            return None
        return ScoringNetwork(*(self.arrays[name] for name in ScoringNetwork._fields))

    @functools.cached_property
    def static_trends(self) -> Trends | None:
        """Item shares without decay, if the log has a clock that the ranker ignores."""
        arrays = PrefixedArrays(self.arrays, STATIC_TRENDS_PREFIX)
        return Trends.from_arrays(arrays, 0.0) if arrays else None

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        """Return the recommendations for the queries `start:stop` of `histories`."""
        output = selection.allocate_batch(stop - start, options.k)
        hit_count = _recommend_histories(
            RankerTables(
                self.item_statistics,
                self.types,
                self.content,
                self.static_trends or histories.trends,
            ),
            self.network or _EMPTY_NETWORK,
            histories.slice_queries(start, stop),
            options,
            _get_thread_scratch(len(self.item_statistics.damping), threading.get_ident()),
            output,
        )
        return selection.truncate_batch(output, hit_count)


class _RankerScratch(NamedTuple):
    accumulator: CandidateAccumulator
    feature_matrix: FeatureMatrix
    hidden: F32
    logits: F32


@functools.lru_cache(64)
def _get_thread_scratch(item_count: int, thread_id: int) -> _RankerScratch:
    """Kernels reset these buffers, so a thread reuses them: page faults cost more than a query."""
    return _RankerScratch(
        accumulator=candidates.allocate_accumulator(item_count),
        feature_matrix=allocate_feature_matrix(item_count),
        hidden=np.empty(HIDDEN_UNITS, np.float32),
        logits=np.empty(candidates.MAX_CANDIDATES, np.float32),
    )


@compile_kernel
def _recommend_histories(
    tables: RankerTables,
    network: ScoringNetwork,
    histories: Histories,
    options: SelectionOptions,
    scratch: _RankerScratch,
    output: RecommendationBatch,
) -> int:
    accumulator, matrix, hidden, logits = scratch
    flags, keys, output_offset = accumulator.flags, accumulator.keys, i64(0)
    unseen_limit = candidates.MAX_UNSEEN_CANDIDATES * (options.repeats != ONLY_REPEATS)
    seen_limit = candidates.MAX_SEEN_CANDIDATES * (options.repeats != NO_REPEATS)
    for query, snapshot in enumerate(histories.queries.snapshot):
        summary, row_count = open_query(tables, histories, query, accumulator)
        key_count = candidate_count = i64(0)
        if not len(network.weights):
            _discount_recent_repeats(summary, accumulator)
        elif summary.source_count:
            counts = candidates.select_candidates(accumulator, row_count, unseen_limit, seen_limit)
            candidate_count = counts[1]
            compute_query_features(tables, histories, query, summary, counts, accumulator, matrix)
            compute_logits(network, matrix.rows[1 : candidate_count + 1], hidden, logits)
            _apply_softmax(logits[:candidate_count])
            for index, item in enumerate(matrix.items[:candidate_count]):
                keys[key_count] = selection.make_sort_key(options, logits[index], item)
                key_count += selection.is_item_eligible(options, flags, item)
        if key_count < options.k or options.long_tail > 0:
            key_count = _append_unscored_rows(
                options, logits[:candidate_count], row_count, key_count, accumulator
            )
        hit_count = selection.select_top_k(
            options,
            snapshot,
            keys,
            key_count,
            accumulator.source_item,
            flags,
            output,
            output_offset,
        )
        for index in range(output_offset, output_offset + min(hit_count, key_count)):
            if output.source_items[index] == NO_CODE:
                output.source_items[index] = _find_most_similar_source(
                    tables.statistics, accumulator.profile, summary, output.codes[index]
                )
        output.row_lengths[query] = hit_count
        output_offset += hit_count
        close_query(histories, query, summary, row_count, accumulator)
    return output_offset


@compile_inline
def _discount_recent_repeats(summary: ProfileSummary, accumulator: CandidateAccumulator) -> None:
    """Without a network, lower the score of each item that is not due yet by its usual interval."""
    for row in range(summary.item_count):
        statistics = accumulator.profile.statistics[row]
        interval = profile.compute_mean_interval(statistics)
        if interval > 0:
            due_ratio = min(statistics[profile.TIME_SINCE_LAST] / interval, f32(1))
            accumulator.sums[row, HEURISTIC_SCORE] *= f32(0.05) + due_ratio * due_ratio


@compile_inline
def _apply_softmax(logits: F32) -> None:
    max_logit, exp_sum = f32(-np.inf), 0.0
    for logit in logits:
        max_logit = max(max_logit, logit)
    for index in range(len(logits)):
        logits[index] = math.exp(max(logits[index] - max_logit, -40))
        exp_sum += logits[index]
    for index in range(len(logits)):
        logits[index] /= exp_sum


@compile_inline
def _append_unscored_rows(
    options: SelectionOptions,
    probabilities: F32,
    row_count: int,
    key_count: int,
    accumulator: CandidateAccumulator,
) -> int:
    """Add keys for the rows that the network did not score, below its `probabilities`.

    Their scores depend on neither the filters nor `k`, so those only select from one fixed order.
    """
    sums, scale = accumulator.sums, 1.0
    if len(probabilities):
        min_probability, max_score = f32(1), f32(1e-30)
        for row in range(row_count):
            max_score = max(max_score, sums[row, HEURISTIC_SCORE])
        for index, probability in enumerate(probabilities):
            min_probability = min(min_probability, probability)
            sums[accumulator.selected_rows[index], HEURISTIC_SCORE] = 0
        scale = 0.9 * min_probability / max_score
    for row in range(row_count):
        item, score = accumulator.item[row], sums[row, HEURISTIC_SCORE]
        accumulator.keys[key_count] = selection.make_sort_key(options, scale * score, item)
        key_count += selection.is_item_eligible(options, accumulator.flags, item) & (score > 0)
    return key_count


@compile_inline
def _find_most_similar_source(
    statistics: ItemStatistics, user_profile: profile.Profile, summary: ProfileSummary, item: int
) -> int:
    """Return the source that adds most to the lift of `item`, or `NO_CODE` if none adds to it."""
    best_source, best_product = i64(NO_CODE), f32(0)
    for source in user_profile.source_item[: summary.source_count]:
        product = compute_dot(
            statistics.factors[statistics.vector_row[source]],
            statistics.factors[statistics.vector_row[item]],
            factors.DIMENSIONS,
        )
        if product > best_product:
            best_source, best_product = i64(source), product
    return best_source
