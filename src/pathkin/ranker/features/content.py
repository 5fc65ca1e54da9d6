"""Content similarity of the candidate to the sources, and what their content neighbours lead to."""

from pathkin.compute.jit import compile_inline
from pathkin.ranker.candidates import (
    CONTENT_HOP,
    CONTENT_LAST_STEP,
    CONTENT_LONG_TERM,
    CONTENT_SHORT_TERM,
)
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import ItemStatistics

_COLUMNS = LAYOUT.get_columns("content")


@compile_inline
def fill_content_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    accumulator = query.accumulator
    for index, item in enumerate(query.items):
        row, sums = matrix.rows[index + 1], accumulator.sums[accumulator.selected_rows[index]]
        row[_COLUMNS.last_item_similarity] = sums[CONTENT_LAST_STEP]
        row[_COLUMNS.short_term_similarity] = sums[CONTENT_SHORT_TERM]
        row[_COLUMNS.long_term_similarity] = sums[CONTENT_LONG_TERM]
        row[_COLUMNS.neighbour_hop] = sums[CONTENT_HOP] * statistics.damping[item]
