"""The steps of one query that training and recommending share, so their features cannot differ."""

from typing import NamedTuple

from pathkin.compute.jit import compile_inline
from pathkin.ranker import candidates
from pathkin.ranker.candidates import CandidateAccumulator
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.features.compute import compute_features
from pathkin.ranker.features.matrix import FeatureMatrix
from pathkin.ranker.holdout import MAX_FOLD_HALF_LIVES
from pathkin.ranker.item_statistics import ItemStatistics
from pathkin.ranker.profile import ProfileSummary, TypeTable, build_profile
from pathkin.recommend.histories import Histories, clear_history_flags, set_history_flags
from pathkin.recommend.trends import Trends


class RankerTables(NamedTuple):
    statistics: ItemStatistics
    types: TypeTable
    content: ContentNeighbours
    trends: Trends  # Those of the histories, or one snapshot if the ranker ignores the clock.


@compile_inline
def open_query(
    tables: RankerTables, histories: Histories, query: int, accumulator: CandidateAccumulator
) -> tuple[ProfileSummary, int]:
    """Generate the candidates of `query`. Return its profile's summary and the row count."""
    trends = tables.trends
    snapshot = min(histories.queries.snapshot[query], len(trends.time) - 1)
    set_history_flags(histories, query, accumulator.flags)
    summary = build_profile(
        histories,
        query,
        accumulator.flags,
        tables.types,
        trends.half_life_seconds,
        accumulator.profile,
    )
    row_count = candidates.generate_candidates(
        tables.statistics,
        tables.content,
        trends.values[snapshot],
        trends.top_items[snapshot],
        summary,
        accumulator,
    )
    return summary, row_count


@compile_inline
def compute_query_features(
    tables: RankerTables,
    histories: Histories,
    query: int,
    summary: ProfileSummary,
    candidate_counts: tuple[int, int],
    accumulator: CandidateAccumulator,
    matrix: FeatureMatrix,
) -> None:
    trends = tables.trends
    snapshot = min(histories.queries.snapshot[query], len(trends.time) - 1)
    elapsed = (float(histories.queries.as_of[query]) - trends.time[snapshot]) * 1e-9
    elapsed = min(max(elapsed, 0.0), MAX_FOLD_HALF_LIVES * trends.half_life_seconds)
    unseen_count, candidate_count = candidate_counts
    compute_features(
        tables.statistics,
        accumulator,
        summary,
        trends.values[snapshot],
        elapsed,
        unseen_count,
        candidate_count,
        matrix,
    )


@compile_inline
def close_query(
    histories: Histories,
    query: int,
    summary: ProfileSummary,
    row_count: int,
    accumulator: CandidateAccumulator,
) -> None:
    candidates.clear_accumulator(accumulator, summary, row_count)
    clear_history_flags(histories, query, accumulator.flags)
