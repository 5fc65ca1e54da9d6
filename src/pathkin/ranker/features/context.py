"""Statistics of the history, which are the same for all of its candidates."""

from pathkin.compute.arrays import f32
from pathkin.compute.jit import compile_inline
from pathkin.ranker.cooccurrence import SELF_TRANSITION_RATE, SEQUENCE_END_RATE
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import POSITION_SCORE, ItemStatistics
from pathkin.recommend.histories import MAX_RECENT_ITEMS

_COLUMNS = LAYOUT.get_columns("context")


@compile_inline
def fill_context_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    summary = query.summary
    distinct_fraction = f32(
        min(len(query.sources) / max(min(summary.step_count, MAX_RECENT_ITEMS), 1), 1.0)
    )
    usage = statistics.usage[query.sources[0]]
    position_score = statistics.item_features[query.sources[0], POSITION_SCORE]
    for index in range(len(query.items)):
        row = matrix.rows[index + 1]
        row[_COLUMNS.last_item_sequence_end_rate] = usage[SEQUENCE_END_RATE]
        row[_COLUMNS.last_item_self_transition_rate] = usage[SELF_TRANSITION_RATE]
        row[_COLUMNS.last_item_position_score] = position_score
        row[_COLUMNS.distinct_fraction] = distinct_fraction
        row[_COLUMNS.has_cart] = summary.cart_size > 0
        row[_COLUMNS.has_times] = summary.has_times
