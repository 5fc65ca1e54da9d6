"""The heuristic score, its rank, and its ratio to that of the top unseen candidate."""

from pathkin.compute.arrays import f32
from pathkin.compute.jit import compile_inline
from pathkin.ranker.candidates import HEURISTIC_SCORE
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery

_COLUMNS = LAYOUT.get_columns("heuristic")


@compile_inline
def fill_heuristic_features(query: FeatureQuery, matrix: FeatureMatrix) -> None:
    sums, selected_rows = query.accumulator.sums, query.accumulator.selected_rows
    top_score = sums[selected_rows[0], HEURISTIC_SCORE] if query.unseen_count else f32(1)
    for index in range(len(query.items)):
        row, score = matrix.rows[index + 1], sums[selected_rows[index], HEURISTIC_SCORE]
        row[_COLUMNS.score] = score
        # Unseen and seen candidates are ranked separately.
        row[_COLUMNS.rank] = index if index < query.unseen_count else index - query.unseen_count
        row[_COLUMNS.relative_score] = score / top_score
