"""Cosines of the candidate with the history, in the spectral and the sequence embedding."""

import math

from pathkin.compute.arrays import F32, f32
from pathkin.compute.jit import compile_inline
from pathkin.compute.vectors import add_scaled_vector, compute_dot
from pathkin.ranker import sequence_embedding, spectral_embedding
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import FeatureMatrix, FeatureQuery
from pathkin.ranker.item_statistics import EMBEDDING_DIMENSIONS, ItemStatistics

_COLUMNS = LAYOUT.get_columns("embeddings")
_HORIZON_COLUMNS = (
    (_COLUMNS.last_item_spectral, _COLUMNS.last_item_sequence),
    (_COLUMNS.short_term_spectral, _COLUMNS.short_term_sequence),
    (_COLUMNS.long_term_spectral, _COLUMNS.long_term_sequence),
)
_SPECTRAL_COLUMNS = _COLUMNS.max_spectral, _COLUMNS.smooth_max_spectral
_SEQUENCE_COLUMNS = _COLUMNS.max_sequence, _COLUMNS.smooth_max_sequence
_MAX_COMPARED_ITEMS = 6  # The first sources, each of which is compared with each candidate.


@compile_inline
def fill_embedding_features(
    statistics: ItemStatistics, query: FeatureQuery, matrix: FeatureMatrix
) -> None:
    vectors, vector_row = statistics.vectors, statistics.vector_row
    _compute_history_vectors(statistics, query, matrix.history_vectors)
    for index, item in enumerate(query.items):
        row, vector = matrix.rows[index + 1], vectors[vector_row[item]]
        for horizon, (spectral_column, sequence_column) in enumerate(_HORIZON_COLUMNS):
            cosines = _compute_cosines(vector, matrix.history_vectors[horizon])
            row[spectral_column], row[sequence_column] = cosines
        weight = f32(1)
        for source in query.sources[:_MAX_COMPARED_ITEMS]:
            spectral, sequence = _compute_cosines(vector, vectors[vector_row[source]])
            _accumulate_cosine(row, _SPECTRAL_COLUMNS, spectral, weight)
            _accumulate_cosine(row, _SEQUENCE_COLUMNS, sequence, weight)
            weight *= f32(0.8)
        row[_COLUMNS.smooth_max_spectral] = math.sqrt(row[_COLUMNS.smooth_max_spectral])
        row[_COLUMNS.smooth_max_sequence] = math.sqrt(row[_COLUMNS.smooth_max_sequence])


@compile_inline
def _accumulate_cosine(row: F32, columns: tuple[int, int], cosine: float, weight: float) -> None:
    max_column, smooth_max_column = columns
    row[max_column] = max(row[max_column], cosine)
    row[smooth_max_column] += weight * max(cosine, f32(0)) ** 3


@compile_inline
def _compute_history_vectors(statistics: ItemStatistics, query: FeatureQuery, output: F32) -> None:
    """Write the normalized sum of the sources' vectors under each of their three weights."""
    output[:] = 0
    for index, source in enumerate(query.sources):
        vector = statistics.vectors[statistics.vector_row[source]]
        for horizon, weight in enumerate(query.accumulator.profile.source_weights[index]):
            add_scaled_vector(output[horizon], weight, vector, EMBEDDING_DIMENSIONS)
    split = spectral_embedding.DIMENSIONS
    for horizon in range(3):
        for embedding in (output[horizon, :split], output[horizon, split:]):
            scale = f32(1 / (math.sqrt(compute_dot(embedding, embedding, len(embedding))) + 1e-9))
            for index in range(len(embedding)):
                embedding[index] *= scale


@compile_inline
def _compute_cosines(left: F32, right: F32) -> tuple[float, float]:
    """Return the spectral and the sequence cosine of two concatenated vectors."""
    split = spectral_embedding.DIMENSIONS
    spectral = compute_dot(left, right, split)
    return spectral, compute_dot(left[split:], right[split:], sequence_embedding.DIMENSIONS)
