"""The candidate's position score, mean time and mean rating, minus those of the history."""

from pathkin.compute.arrays import f32
from pathkin.compute.jit import compile_inline
from pathkin.ranker.cooccurrence import MEAN_TIME
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import MEAN_RATING, POSITION_SCORE, ItemStatistics
from pathkin.ranker.profile import SHORT_TERM

_COLUMNS = LAYOUT.get_columns("differences")


@compile_inline
def fill_difference_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    last_score = statistics.item_features[query.sources[0], POSITION_SCORE]
    last_mean_time = statistics.usage[query.sources[0], MEAN_TIME]
    last_mean_rating = statistics.item_features[query.sources[0], MEAN_RATING]
    short_term_score = _compute_short_term_position_score(statistics, query)
    for index, item in enumerate(query.items):
        row, score = matrix.rows[index + 1], statistics.item_features[item, POSITION_SCORE]
        row[_COLUMNS.last_item_position_score] = _apply_softsign(score - last_score)
        row[_COLUMNS.last_item_mean_time] = statistics.usage[item, MEAN_TIME] - last_mean_time
        mean_rating = statistics.item_features[item, MEAN_RATING]
        row[_COLUMNS.last_item_mean_rating] = abs(mean_rating - last_mean_rating)
        row[_COLUMNS.short_term_position_score] = _apply_softsign(score - short_term_score)


@compile_inline
def _compute_short_term_position_score(statistics: ItemStatistics, query: FeatureQuery) -> float:
    weighted_sum = total_weight = f32(0)
    for index, source in enumerate(query.sources):
        weight = query.accumulator.profile.source_weights[index, SHORT_TERM]
        weighted_sum += weight * statistics.item_features[source, POSITION_SCORE]
        total_weight += weight
    return weighted_sum / total_weight


@compile_inline
def _apply_softsign(value: float) -> float:
    return value / (f32(2) + abs(value))
