"""The pace of the history, and the age of the trend snapshot.

The time since the last step is not a feature. `as_of` defaults to the log's newest event, so most
users would look dormant, and their lists would lose the link to their latest items.
"""

from pathkin.compute.jit import compile_inline
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery

_COLUMNS = LAYOUT.get_columns("time")


@compile_inline
def fill_time_features(query: FeatureQuery, matrix: FeatureMatrix) -> None:
    for index in range(len(query.items)):
        row = matrix.rows[index + 1]
        row[_COLUMNS.time_between_last_steps] = query.summary.time_between_last_steps
        row[_COLUMNS.time_since_snapshot] = query.time_since_snapshot
