"""How often, how recently and how regularly the history has the candidate; 0 if it is unseen."""

from pathkin.compute.arrays import f32
from pathkin.compute.jit import compile_inline
from pathkin.ranker import profile
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.recommend.trends import REPEAT_INTERVAL

_COLUMNS = LAYOUT.get_columns("repeats")
_COPIED_COLUMNS = (
    (_COLUMNS.occurrence_count, profile.COUNT),
    (_COLUMNS.fast_count, profile.FAST_COUNT),
    (_COLUMNS.medium_count, profile.MEDIUM_COUNT),
    (_COLUMNS.slow_count, profile.SLOW_COUNT),
    (_COLUMNS.last_age, profile.LAST_AGE),
    (_COLUMNS.first_age, profile.FIRST_AGE),
    (_COLUMNS.followed_last_count, profile.FOLLOWED_LAST_COUNT),
    (_COLUMNS.max_type_weight, profile.MAX_TYPE_WEIGHT),
    (_COLUMNS.target_count, profile.TARGET_COUNT),
    (_COLUMNS.recent_count, profile.RECENT_COUNT),
    (_COLUMNS.time_since_last, profile.TIME_SINCE_LAST),
    (_COLUMNS.same_hour_count, profile.SAME_HOUR_COUNT),
    (_COLUMNS.same_weekday_count, profile.SAME_WEEKDAY_COUNT),
)
_MAX_RATIO = 10


@compile_inline
def fill_repeat_features(query: FeatureQuery, matrix: FeatureMatrix) -> None:
    accumulator = query.accumulator
    for index in range(query.unseen_count, len(query.items)):
        if accumulator.selected_rows[index] >= query.summary.item_count:
            continue  # The item is older than the profile's limits.
        row = matrix.rows[index + 1]
        statistics = accumulator.profile.statistics[accumulator.selected_rows[index]]
        for column, profile_column in _COPIED_COLUMNS:
            row[column] = statistics[profile_column]
        count, elapsed = statistics[profile.COUNT], statistics[profile.TIME_SINCE_LAST]
        row[_COLUMNS.step_share] = count / (statistics[profile.FIRST_AGE] + f32(2))
        row[_COLUMNS.mean_quantity] = mean_quantity = statistics[profile.TOTAL_QUANTITY] / count
        row[_COLUMNS.relative_last_quantity] = _compute_capped_ratio(
            statistics[profile.LAST_QUANTITY], mean_quantity
        )
        row[_COLUMNS.mean_interval] = interval = profile.compute_mean_interval(statistics)
        row[_COLUMNS.due_ratio] = _compute_capped_ratio(elapsed, interval)
        item_interval = query.trend_values[query.items[index], REPEAT_INTERVAL]
        row[_COLUMNS.item_due_ratio] = _compute_capped_ratio(elapsed, item_interval)


@compile_inline
def _compute_capped_ratio(numerator: float, denominator: float) -> float:
    return min(numerator / denominator, f32(_MAX_RATIO)) if denominator > 0 else f32(0)
