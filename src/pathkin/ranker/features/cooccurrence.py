"""Co-occurrence counts of the candidate with the latest history items, and their sums."""

from pathkin.compute.arrays import f32, u64
from pathkin.compute.jit import compile_inline
from pathkin.compute.vectors import approximate_log2
from pathkin.ranker.cooccurrence import BACKWARD, FORWARD, NEXT, UNDIRECTED, compute_affinity
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import ItemStatistics
from pathkin.ranker.profile import LONG_TERM, SHORT_TERM

_COLUMNS = LAYOUT.get_columns("cooccurrence")


@compile_inline
def fill_cooccurrence_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    damping = statistics.damping
    profile = query.accumulator.profile
    for index, source in enumerate(query.sources):
        age, weights = profile.source_age[index], profile.source_weights[index]
        short_weight, long_weight = weights[SHORT_TERM], weights[LONG_TERM]
        inverse_user_count = damping[source] ** 2
        recency = f32(1) / f32(age + 1)
        for pair_index in range(statistics.indptr[source], statistics.indptr[source + 1]):
            item = statistics.target[u64(pair_index)]
            if not matrix.row_by_item[item]:
                continue
            row, counts = matrix.rows[matrix.row_by_item[item]], statistics.counts[u64(pair_index)]
            probability = compute_affinity(statistics.counts, pair_index) * inverse_user_count
            cosine = counts[UNDIRECTED] * damping[source] * damping[item]
            lift = approximate_log2(f32(1) + f32(100) * probability * damping[item])
            if age == 0:
                row[_COLUMNS.last_item_next] += counts[NEXT]
                row[_COLUMNS.last_item_forward] += counts[FORWARD]
                row[_COLUMNS.last_item_backward] += counts[BACKWARD]
                row[_COLUMNS.last_item_undirected] += counts[UNDIRECTED]
                row[_COLUMNS.last_item_probability] += probability
                row[_COLUMNS.last_item_cosine] += cosine
                if query.summary.cart_size:
                    row[_COLUMNS.cart_cosine] += cosine
            elif age == 1:
                row[_COLUMNS.second_last_item_probability] += probability
            elif age == 2:
                row[_COLUMNS.third_last_item_probability] += probability
            row[_COLUMNS.short_term_next] += short_weight * counts[NEXT] * inverse_user_count
            row[_COLUMNS.short_term_forward] += short_weight * counts[FORWARD] * inverse_user_count
            row[_COLUMNS.short_term_backward] += (
                short_weight * counts[BACKWARD] * inverse_user_count
            )
            row[_COLUMNS.short_term_cosine] += short_weight * cosine
            row[_COLUMNS.short_term_lift] += short_weight * lift
            row[_COLUMNS.long_term_next] += long_weight * counts[NEXT] * inverse_user_count
            row[_COLUMNS.long_term_forward] += long_weight * counts[FORWARD] * inverse_user_count
            row[_COLUMNS.long_term_backward] += long_weight * counts[BACKWARD] * inverse_user_count
            row[_COLUMNS.long_term_cosine] += long_weight * cosine
            row[_COLUMNS.long_term_lift] += long_weight * lift
            row[_COLUMNS.source_count] += 1
            row[_COLUMNS.max_recency] = max(row[_COLUMNS.max_recency], recency)
            row[_COLUMNS.max_cosine] = max(row[_COLUMNS.max_cosine], cosine)
