"""Run the kernel of every feature group."""

from pathkin.compute.arrays import F32
from pathkin.compute.jit import compile_kernel
from pathkin.ranker.candidates import CandidateAccumulator
from pathkin.ranker.features.content import fill_content_features
from pathkin.ranker.features.context import fill_context_features
from pathkin.ranker.features.cooccurrence import fill_cooccurrence_features
from pathkin.ranker.features.counts import fill_count_features
from pathkin.ranker.features.differences import fill_difference_features
from pathkin.ranker.features.embeddings import fill_embedding_features
from pathkin.ranker.features.factors import fill_factor_features
from pathkin.ranker.features.heuristic import fill_heuristic_features
from pathkin.ranker.features.item import fill_item_features
from pathkin.ranker.features.layout import FEATURE_COUNT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.features.paths import fill_path_features
from pathkin.ranker.features.repeats import fill_repeat_features
from pathkin.ranker.features.time import fill_time_features
from pathkin.ranker.features.trends import fill_trend_features
from pathkin.ranker.item_statistics import ItemStatistics
from pathkin.ranker.profile import ProfileSummary


@compile_kernel
def compute_features(
    statistics: ItemStatistics,
    accumulator: CandidateAccumulator,
    summary: ProfileSummary,
    trend_values: F32,
    time_since_snapshot: float,
    unseen_count: int,
    candidate_count: int,
    matrix: FeatureMatrix,
) -> None:
    """Fill rows 1 to `candidate_count` of `matrix`, for `accumulator.selected_rows`."""
    items = matrix.items[:candidate_count]
    for index in range(candidate_count):
        items[index] = item = accumulator.item[accumulator.selected_rows[index]]
        matrix.row_by_item[item] = index + 1
        for column in range(FEATURE_COUNT):
            matrix.rows[index + 1, column] = 0
    sources = accumulator.profile.source_item[: summary.source_count]
    query = FeatureQuery(
        accumulator, summary, sources, items, unseen_count, trend_values, time_since_snapshot
    )

    fill_cooccurrence_features(statistics, query, matrix)
    fill_path_features(statistics, query, matrix)
    fill_heuristic_features(query, matrix)
    fill_repeat_features(query, matrix)
    fill_count_features(statistics, query, matrix)
    fill_content_features(statistics, query, matrix)
    fill_trend_features(query, matrix)
    fill_time_features(query, matrix)
    fill_factor_features(statistics, query, matrix)
    fill_embedding_features(statistics, query, matrix)
    fill_item_features(statistics, query, matrix)
    fill_difference_features(statistics, query, matrix)
    fill_context_features(statistics, query, matrix)

    for item in items:
        matrix.row_by_item[item] = 0
