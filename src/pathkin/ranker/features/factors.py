"""The candidate's lift and cosine under the factors of the whole history, and of its sources."""

import math

from pathkin.compute.arrays import F32, f32
from pathkin.compute.jit import compile_inline
from pathkin.compute.vectors import compute_dot
from pathkin.ranker.candidates import RECENT_HISTORY, WHOLE_HISTORY
from pathkin.ranker.factors import DIMENSIONS
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import FACTOR_SCALE, ItemStatistics

_COLUMNS = LAYOUT.get_columns("factors")
_HORIZON_COLUMNS = (
    (WHOLE_HISTORY, _COLUMNS.whole_history_lift, _COLUMNS.whole_history_cosine),
    (RECENT_HISTORY, _COLUMNS.recent_history_lift, _COLUMNS.recent_history_cosine),
)


@compile_inline
def fill_factor_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    user_factors = query.accumulator.user_factors
    user_scale = _compute_inverse_norm(user_factors[RECENT_HISTORY])  # Both have the same norm.
    for index, item in enumerate(query.items):
        row, item_factors = matrix.rows[index + 1], statistics.factors[statistics.vector_row[item]]
        cosine_scale = user_scale * _compute_inverse_norm(item_factors)
        for horizon, lift_column, cosine_column in _HORIZON_COLUMNS:
            product = compute_dot(user_factors[horizon], item_factors, DIMENSIONS)
            lift = product * statistics.item_features[item, FACTOR_SCALE]
            row[lift_column] = lift / (f32(1) + abs(lift))
            row[cosine_column] = product * cosine_scale


@compile_inline
def _compute_inverse_norm(vector: F32) -> float:
    return f32(1) / (math.sqrt(compute_dot(vector, vector, DIMENSIONS)) + f32(1e-12))
