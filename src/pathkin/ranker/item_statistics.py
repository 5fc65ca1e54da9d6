"""The ranker's per-item arrays: built from an event log, and updated after events are appended."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from pathkin import progress
from pathkin.compute import svd
from pathkin.compute.arrays import F32, F64, I64, Array, Codes, Offsets, build_indptr, expand_ranges
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.events.event_columns import select_masked_rows
from pathkin.ranker import factors, sequence_embedding, spectral_embedding
from pathkin.ranker.cooccurrence import (
    USER_COUNT,
    CooccurrenceInput,
    CooccurrenceRows,
    count_cooccurrences,
)

# The items with the most events are embedded. The others have only their co-occurrence counts.
MAX_EMBEDDED_ITEMS = 100_000
EMBEDDING_DIMENSIONS = spectral_embedding.DIMENSIONS + sequence_embedding.DIMENSIONS
# The columns of `ItemStatistics.item_features`.
POSITION_SCORE, BIAS, EMBEDDING_NORM, DISLIKE_RATE, MEAN_RATING, FACTOR_SCALE = range(6)
# An update recounts an item's co-occurrences once its event count has grown by this fraction.
RECOUNT_GROWTH_THRESHOLD = 0.05

_CsrRows = tuple[Offsets, Codes, I64]


class ItemStatistics(NamedTuple):
    indptr: Offsets
    target: Codes
    counts: F32
    edge_indptr: Offsets
    edge_target: Codes
    edge_length: F64
    usage: F32
    damping: F32  # 1 / √(user count + 3)
    item_features: F32
    vector_row: Codes  # Row 0 of `vectors` is zeros.
    vectors: F32  # A spectral and a sequence vector, concatenated, each of norm 1.
    factors: F32  # Also indexed by `vector_row`.
    event_count_at_refresh: I64  # Each item's event count when its co-occurrences were counted.


def build_item_statistics(
    inputs: CooccurrenceInput, pool: Pool, *, train_embeddings: bool
) -> ItemStatistics:
    """Count co-occurrences. `train_embeddings` adds the values that only the network reads."""
    sequences = inputs.sequences
    event_counts = np.diff(sequences.item_indptr)
    item_count = len(event_counts)
    cooccurrences = count_cooccurrences(inputs, np.arange(item_count), pool)
    embedded_count = min(item_count, MAX_EMBEDDED_ITEMS) if train_embeddings else 0
    item_features = np.zeros((item_count, 6), np.float32)
    vectors = np.zeros((embedded_count + 1, EMBEDDING_DIMENSIONS), np.float32)
    if train_embeddings:
        with progress.track_stage("Learning item vectors"), svd.limit_blas_threads():
            (sequence_vectors, bias), (spectral_vectors, position_scores) = pool.run_concurrently(
                lambda: _train_sequence_embedding(inputs, embedded_count),
                lambda: (
                    spectral_embedding.compute_spectral_embedding(cooccurrences, embedded_count),
                    spectral_embedding.fit_position_scores(cooccurrences),
                ),
            )
        item_features[:, POSITION_SCORE] = position_scores
        item_features[:embedded_count, BIAS] = bias
        item_features[:embedded_count, EMBEDDING_NORM] = np.linalg.norm(sequence_vectors, axis=1)
        vectors[1:] = np.hstack(
            [spectral_vectors, spectral_embedding.normalize_rows(sequence_vectors)]
        )
    vector_row = np.arange(1, item_count + 1, dtype=np.uint32)
    vector_row[embedded_count:] = vector_row[event_counts == 0] = 0
    statistics = _assemble_item_statistics(
        inputs, cooccurrences, item_features, vector_row, vectors, event_counts
    )
    if train_embeddings and inputs.min_support == 1:  # Factors would disclose rarer pairs.
        with svd.limit_blas_threads():
            statistics.factors[:] = factors.fit_factors(
                inputs, vector_row, statistics.damping, len(vectors)
            )
    return statistics


def _train_sequence_embedding(inputs: CooccurrenceInput, item_count: int) -> tuple[F32, F32]:
    if inputs.min_support > 1:  # Raw sequences would disclose pairs below `min_support`.
        vectors = np.zeros((item_count, sequence_embedding.DIMENSIONS), np.float32)
        return vectors, np.zeros(item_count, np.float32)
    items, is_skipped = inputs.sequences.item, inputs.weighting.is_skipped
    if len(inputs.basket):  # Baskets are sorted by item code, which must not determine the context.
        order = np.argsort(inputs.basket + np.random.default_rng(0).random(len(items)))
        items, is_skipped = select_masked_rows(order, items, is_skipped)
    return sequence_embedding.train_sequence_embedding(
        inputs.sequences.user, items, is_skipped, item_count
    )


def update_item_statistics(
    previous: ItemStatistics, new_item_codes: I64, inputs: CooccurrenceInput, pool: Pool
) -> ItemStatistics:
    """Return the statistics of an extended log, in which the old items have `new_item_codes`.

    Co-occurrences are recounted for items whose event count has grown, for new items and for their
    predecessors. Trained values are kept, and a new item takes the mean of its neighbours' values.
    """
    sequences = inputs.sequences
    event_counts = np.diff(sequences.item_indptr)
    previous_codes = np.full(len(event_counts), -1)
    previous_codes[new_item_codes] = np.arange(len(new_item_codes))
    previous_counts = np.append(previous.event_count_at_refresh, 0)[previous_codes]
    is_stale = event_counts > previous_counts * (1 + RECOUNT_GROWTH_THRESHOLD)
    is_new = is_stale & (previous_counts == 0)
    if is_new.any():
        event_indices = np.flatnonzero(is_new[sequences.item])
        predecessor_indices = event_indices[~sequences.is_sequence_start[event_indices]] - 1
        is_stale[sequences.item[predecessor_indices]] = True
    recounted = count_cooccurrences(inputs, np.flatnonzero(is_stale), pool)
    # Row r of `recounted` is encoded as -r - 1.
    source_rows = np.where(is_stale, -np.cumsum(is_stale, dtype=np.int64), previous_codes)
    pairs, edges = pool.run_concurrently(
        lambda: _merge_csr_rows(source_rows, new_item_codes, previous[:3], recounted[:3]),
        lambda: _merge_csr_rows(source_rows, new_item_codes, previous[3:6], recounted[3:6]),
    )
    cooccurrences = CooccurrenceRows._make(
        [*pairs, *edges, previous.usage.take(previous_codes, axis=0)]
    )
    cooccurrences.usage[is_stale] = recounted.usage
    item_features = previous.item_features.take(previous_codes, axis=0)
    item_features[is_new] = 0
    vector_row, vectors = previous.vector_row[previous_codes], previous.vectors
    vector_row[is_new] = 0
    if is_new.any() and 1 < len(vectors) <= 1.25 * MAX_EMBEDDED_ITEMS:
        new_items = np.flatnonzero(is_new)
        vectors = _fold_in_items(cooccurrences, new_items, vector_row, vectors, item_features)
    event_count_at_refresh = np.where(is_stale, event_counts, previous_counts)
    statistics = _assemble_item_statistics(
        inputs, cooccurrences, item_features, vector_row, vectors, event_count_at_refresh
    )
    statistics.factors[: len(previous.factors)] = previous.factors
    if is_stale.any() and previous.factors.any():
        with svd.limit_blas_threads():
            factors.refit_factors(
                inputs, vector_row, statistics.damping, statistics.factors, np.flatnonzero(is_stale)
            )
    return statistics


def _assemble_item_statistics(
    inputs: CooccurrenceInput,
    cooccurrences: CooccurrenceRows,
    item_features: F32,
    vector_row: Codes,
    vectors: F32,
    event_count_at_refresh: I64,
) -> ItemStatistics:
    damping = (1 / np.sqrt(cooccurrences.usage[:, USER_COUNT] + 3)).astype(np.float32)
    item_features[:, DISLIKE_RATE] = inputs.dislike_rates
    item_features[:, MEAN_RATING] = inputs.mean_ratings
    item_features[:, FACTOR_SCALE] = factors.compute_factor_scales(damping)
    return ItemStatistics(
        indptr=build_indptr(cooccurrences.row_lengths),
        target=cooccurrences.target,
        counts=cooccurrences.counts,
        edge_indptr=build_indptr(cooccurrences.edge_row_lengths),
        edge_target=cooccurrences.edge_target,
        edge_length=cooccurrences.edge_length,
        usage=cooccurrences.usage,
        damping=damping,
        item_features=item_features,
        vector_row=vector_row,
        vectors=vectors,
        factors=np.zeros((len(vectors), factors.DIMENSIONS), np.float32),
        event_count_at_refresh=event_count_at_refresh,
    )


def _fold_in_items(
    cooccurrences: CooccurrenceRows,
    new_items: I64,
    vector_row: Codes,
    vectors: F32,
    item_features: F32,
) -> F32:
    """Set `vector_row` and `item_features` of `new_items`. Return `vectors` with theirs added."""
    row_lengths = cooccurrences.row_lengths[new_items]
    pair_indices = expand_ranges(build_indptr(cooccurrences.row_lengths)[new_items], row_lengths)
    neighbours, indptr = cooccurrences.target[pair_indices], build_indptr(row_lengths)
    weights = cooccurrences.counts[pair_indices].sum(axis=1) * (vector_row[neighbours] > 0)
    item_weights = sparse.csr_array(
        (weights, neighbours, indptr), (len(new_items), len(vector_row))
    )
    vector_weights = sparse.csr_array(
        (weights, vector_row[neighbours], indptr), (len(new_items), len(vectors))
    )
    total_weights = item_weights.sum(axis=1).clip(1e-9)
    item_features[new_items] = (item_weights @ item_features) / total_weights[:, None]
    embeddings = np.hsplit(vector_weights @ vectors, [spectral_embedding.DIMENSIONS])
    vector_row[new_items] = len(vectors) + np.arange(len(new_items))
    normalized = [spectral_embedding.normalize_rows(embedding) for embedding in embeddings]
    return np.vstack([vectors, np.hstack(normalized)])


def _merge_csr_rows(
    source_rows: I64, new_item_codes: I64, previous: tuple[Array, ...], recounted: tuple[Array, ...]
) -> tuple[I64, Codes, Array]:
    """Take each row from `previous`, or from `recounted` if its `source_rows` entry is negative."""
    previous_indptr, previous_target, previous_values = previous
    recounted_lengths, recounted_target, recounted_values = recounted
    row_lengths = np.concatenate([np.diff(previous_indptr), recounted_lengths[::-1]])[source_rows]
    target = np.empty(row_lengths.sum(), np.uint32)
    values = np.empty((len(target), *previous_values.shape[1:]), previous_values.dtype)
    # Values are copied as 64-bit words, so that one compiled kernel serves every dtype and shape.
    previous_words, recounted_words, words = (
        array.reshape(-1).view(np.int64) for array in (previous_values, recounted_values, values)
    )
    _copy_rows(
        source_rows,
        new_item_codes,
        len(words) // max(len(target), 1),
        (previous_indptr, previous_target, previous_words),
        (build_indptr(recounted_lengths), recounted_target, recounted_words),
        target,
        words,
    )
    return row_lengths, target, values


@compile_kernel
def _copy_rows(
    source_rows: I64,
    new_item_codes: I64,
    words_per_entry: int,
    previous: _CsrRows,
    recounted: _CsrRows,
    output_target: Codes,
    output_words: I64,
) -> None:
    output_offset = 0
    for row in source_rows:
        indptr, target, words = previous if row >= 0 else recounted
        start, stop = (indptr[row], indptr[row + 1]) if row >= 0 else (indptr[~row], indptr[-row])
        source = words[start * words_per_entry : stop * words_per_entry]
        destination = output_words[output_offset * words_per_entry :]
        for index in range(len(source)):
            destination[index] = source[index]
        for item in target[start:stop]:
            output_target[output_offset] = new_item_codes[item] if row >= 0 else item
            output_offset += 1
