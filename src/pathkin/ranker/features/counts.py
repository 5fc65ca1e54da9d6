"""The user counts of the candidate and of the last item, and the history length."""

from pathkin.compute.jit import compile_inline
from pathkin.ranker.cooccurrence import USER_COUNT
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import ItemStatistics

_COLUMNS = LAYOUT.get_columns("counts")


@compile_inline
def fill_count_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    last_item_user_count = statistics.usage[query.sources[0], USER_COUNT]
    for index, item in enumerate(query.items):
        row = matrix.rows[index + 1]
        row[_COLUMNS.user_count] = statistics.usage[item, USER_COUNT]
        row[_COLUMNS.last_item_user_count] = last_item_user_count
        row[_COLUMNS.history_length] = query.summary.step_count
        row[_COLUMNS.distinct_item_count] = query.summary.item_count
        row[_COLUMNS.cart_size] = query.summary.cart_size
        row[_COLUMNS.last_type_weight] = query.summary.last_type_weight
