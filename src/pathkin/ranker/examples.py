"""Convert training queries into lists of feature rows: the targets, and sampled negatives."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Array, Mask, i64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.ranker import candidates, network
from pathkin.ranker.candidates import (
    MAX_CANDIDATES,
    MAX_SEEN_CANDIDATES,
    MAX_UNSEEN_CANDIDATES,
    CandidateAccumulator,
)
from pathkin.ranker.features.layout import FEATURE_COUNT
from pathkin.ranker.features.matrix import FeatureMatrix, allocate_feature_matrix
from pathkin.ranker.query import RankerTables, close_query, compute_query_features, open_query
from pathkin.ranker.training_queries import TrainingQueries

# The sampling probability of a negative, by its heuristic rank: about 33 of 200 are sampled.
_NEGATIVE_SAMPLE_PROBABILITIES = 4.5 / (np.arange(MAX_UNSEEN_CANDIDATES) + 5.0) ** 0.8
_MAX_SAMPLING_FACTOR = 2.0  # Lists with several positives get more negatives.


class TrainingExamples(NamedTuple):
    list_lengths: I64
    feature_rows: F32
    logit_offsets: F32  # The prior logit, minus the log of the row's sampling probability.
    labels: F32  # 0 for a negative. A list with n positives has a total weight of √n.


def make_examples(
    tables: RankerTables, queries: TrainingQueries, pool: Pool
) -> list[tuple[Array, ...]]:
    """Return blocks of `TrainingExamples`: a list per query with a target among its candidates."""
    sampling_phases = np.random.default_rng(0).random(len(queries.target_indptr) - 1)
    job = partial(_make_example_block, tables, queries, sampling_phases)
    blocks = pool.split_rows(len(sampling_phases), min_rows=64, max_rows=256)
    return list(pool.map_blocks(job, blocks, "Preparing examples"))


def _make_example_block(
    tables: RankerTables, queries: TrainingQueries, sampling_phases: F64, start: int, stop: int
) -> tuple[Array, ...]:
    capacity = (stop - start) * MAX_CANDIDATES
    output = TrainingExamples(
        list_lengths=np.zeros(stop - start, np.int64),
        feature_rows=np.empty((capacity, FEATURE_COUNT), np.float32),
        logit_offsets=np.empty(capacity, np.float32),
        labels=np.empty(capacity, np.float32),
    )
    item_count = len(tables.statistics.damping)
    block_queries = TrainingQueries(
        queries.histories.slice_queries(start, stop),
        queries.target_indptr[start : stop + 1],
        queries.target_item,
    )
    row_count = _fill_examples(
        tables,
        block_queries,
        sampling_phases[start:stop],
        np.zeros(item_count, np.bool_),
        candidates.allocate_accumulator(item_count),
        allocate_feature_matrix(item_count),
        output,
    )
    list_lengths = output.list_lengths[output.list_lengths > 0]
    return list_lengths, *(column[:row_count].copy() for column in output[1:])


@compile_kernel
def _fill_examples(
    tables: RankerTables,
    queries: TrainingQueries,
    sampling_phases: F64,
    is_target: Mask,
    accumulator: CandidateAccumulator,
    matrix: FeatureMatrix,
    output: TrainingExamples,
) -> int:
    histories, output_row = queries.histories, 0
    for query, phase in enumerate(sampling_phases):
        targets = queries.target_item[
            queries.target_indptr[query] : queries.target_indptr[query + 1]
        ]
        for item in targets:
            is_target[item] = True
        summary, row_count = open_query(tables, histories, query, accumulator)
        unseen_count, candidate_count = counts = candidates.select_candidates(
            accumulator, row_count, i64(MAX_UNSEEN_CANDIDATES), i64(MAX_SEEN_CANDIDATES)
        )
        positive_count = 0
        for row in accumulator.selected_rows[:candidate_count]:
            positive_count += is_target[accumulator.item[row]]
        if positive_count:
            compute_query_features(tables, histories, query, summary, counts, accumulator, matrix)
            list_start, list_weight = output_row, math.sqrt(positive_count)
            sampling_factor = min(list_weight, _MAX_SAMPLING_FACTOR)
            for index in range(candidate_count):
                rank = index if index < unseen_count else index - unseen_count
                probability = min(sampling_factor * _NEGATIVE_SAMPLE_PROBABILITIES[rank], 1.0)
                phase += probability  # Systematic sampling: one row each time the sum reaches 1.
                is_positive = is_target[matrix.items[index]]
                if is_positive or phase >= 1:
                    features = matrix.rows[index + 1]
                    for column in range(FEATURE_COUNT):
                        output.feature_rows[output_row, column] = features[column]
                    correction = 0.0 if is_positive else math.log(probability)
                    prior = network.compute_prior_logit(features)
                    output.logit_offsets[output_row] = prior - correction
                    output.labels[output_row] = is_positive / list_weight
                    output_row += 1
                phase %= 1
            output.list_lengths[query] = output_row - list_start
        for item in targets:
            is_target[item] = False
        close_query(histories, query, summary, row_count, accumulator)
    return output_row
