"""Statistics of the candidate that do not depend on the history."""

from pathkin.compute.jit import compile_inline
from pathkin.ranker.cooccurrence import (
    MEAN_TIME,
    RECENT_EVENT_RATE,
    REPEAT_RATE,
    SELF_TRANSITION_RATE,
    SEQUENCE_END_RATE,
)
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import (
    BIAS,
    DISLIKE_RATE,
    EMBEDDING_NORM,
    MEAN_RATING,
    POSITION_SCORE,
    ItemStatistics,
)

_COLUMNS = LAYOUT.get_columns("item")


@compile_inline
def fill_item_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    for index, item in enumerate(query.items):
        row = matrix.rows[index + 1]
        usage, item_features = statistics.usage[item], statistics.item_features[item]
        row[_COLUMNS.sequence_end_rate] = usage[SEQUENCE_END_RATE]
        row[_COLUMNS.repeat_rate] = usage[REPEAT_RATE]
        row[_COLUMNS.self_transition_rate] = usage[SELF_TRANSITION_RATE]
        row[_COLUMNS.mean_time] = usage[MEAN_TIME]
        row[_COLUMNS.recent_event_rate] = usage[RECENT_EVENT_RATE]
        row[_COLUMNS.position_score] = item_features[POSITION_SCORE]
        row[_COLUMNS.bias] = item_features[BIAS]
        row[_COLUMNS.embedding_norm] = item_features[EMBEDDING_NORM]
        row[_COLUMNS.dislike_rate] = item_features[DISLIKE_RATE]
        row[_COLUMNS.mean_rating] = item_features[MEAN_RATING]
