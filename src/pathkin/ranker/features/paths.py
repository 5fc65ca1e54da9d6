"""Second-hop sums, and the probability of the shortest path from each of the first two sources."""

import math

from pathkin.compute.arrays import i64
from pathkin.compute.jit import compile_inline
from pathkin.ranker.candidates import HOP_LAST_STEP, HOP_LONG_TERM, HOP_SHORT_TERM
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import MAX_SETTLED_ITEMS, FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import ItemStatistics
from pathkin.retrieval.paths.dijkstra import Edges, run_dijkstra

_COLUMNS = LAYOUT.get_columns("paths")
_PATH_COLUMNS = _COLUMNS.last_item_path_probability, _COLUMNS.second_last_item_path_probability


@compile_inline
def fill_path_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    accumulator = query.accumulator
    for index, item in enumerate(query.items):
        row, sums = matrix.rows[index + 1], accumulator.sums[accumulator.selected_rows[index]]
        inverse_user_count = statistics.damping[item] ** 2
        row[_COLUMNS.last_item_hop] = sums[HOP_LAST_STEP]
        row[_COLUMNS.short_term_hop] = sums[HOP_SHORT_TERM]
        row[_COLUMNS.long_term_hop] = sums[HOP_LONG_TERM]
        row[_COLUMNS.last_item_hop_per_user] = sums[HOP_LAST_STEP] * inverse_user_count
        row[_COLUMNS.short_term_hop_per_user] = sums[HOP_SHORT_TERM] * inverse_user_count
        row[_COLUMNS.long_term_hop_per_user] = sums[HOP_LONG_TERM] * inverse_user_count
    edges = Edges(statistics.edge_indptr, statistics.edge_target, statistics.edge_length)
    state = matrix.dijkstra_state
    for source_index in range(min(len(query.sources), len(_PATH_COLUMNS))):
        source, column = i64(query.sources[source_index]), _PATH_COLUMNS[source_index]
        settled_count = run_dijkstra(
            edges, source, i64(MAX_SETTLED_ITEMS), matrix.allow_all_mask, state
        )
        for index in range(1, settled_count):
            probability = math.exp(-state.distance[index])
            matrix.rows[matrix.row_by_item[state.item[index]], column] = probability
