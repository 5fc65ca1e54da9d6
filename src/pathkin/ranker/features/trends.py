"""The candidate's row of the trend snapshot: decayed shares, age and repeat interval."""

from pathkin.compute.jit import compile_inline
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery

# In the order of the columns of `Trends.values`.
_FIRST_COLUMN, *_ = _COLUMNS = LAYOUT.get_columns("trends")
_COLUMN_COUNT = len(_COLUMNS)


@compile_inline
def fill_trend_features(query: FeatureQuery, matrix: FeatureMatrix) -> None:
    for index, item in enumerate(query.items):
        for column in range(_COLUMN_COUNT):
            matrix.rows[index + 1, _FIRST_COLUMN + column] = query.trend_values[item, column]
