"""Fit the ranker to an event log, or update it after events are appended."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pathkin.compute import grouping
from pathkin.compute.arrays import F64, I64, Array, Mask
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.events.event_columns import NO_TYPE
from pathkin.events.log import EventLog
from pathkin.events.sequences import Sequences, build_sequences
from pathkin.events.weighting import (
    EventWeighting,
    build_event_weighting,
    find_dislikes,
    find_target_types,
)
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.cooccurrence import CooccurrenceInput
from pathkin.ranker.examples import TrainingExamples, make_examples
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.holdout import Fold, find_basket_starts, is_clock_informative, iter_folds
from pathkin.ranker.item_statistics import (
    ItemStatistics,
    build_item_statistics,
    update_item_statistics,
)
from pathkin.ranker.network import ScoringNetwork
from pathkin.ranker.profile import TypeTable
from pathkin.ranker.query import RankerTables
from pathkin.ranker.ranker import LAYOUT_METADATA_KEY, STATIC_TRENDS_PREFIX, Ranker
from pathkin.ranker.training import train_network
from pathkin.ranker.training_queries import iter_training_queries
from pathkin.recommend.trends import compute_trends
from pathkin.store.array_bundle import prefix_array_names

MIN_EXAMPLES = 500
_MAX_TYPE_WEIGHT = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class FitContext:
    """The ranker's inputs other than the log. An empty weight array means that all are 1."""

    config: Config
    user_weights: F64
    item_weights: F64
    content: ContentNeighbours
    pool: Pool

    def weigh_events(self, log: EventLog) -> EventWeighting:
        return build_event_weighting(
            log, self.config.target_types, self.user_weights, self.item_weights
        )


class TrainingResult(NamedTuple):
    network: ScoringNetwork | None
    example_count: int
    uses_clock: bool


def build_ranker(
    log: EventLog, sequences: Sequences, training_result: TrainingResult, context: FitContext
) -> Ranker:
    network, example_count, uses_clock = training_result
    inputs = _build_cooccurrence_input(log, context, sequences)
    statistics = build_item_statistics(inputs, context.pool, train_embeddings=network is not None)
    if network is None:
        summary = (
            f"a fixed blend: the log is too small to learn from (under {MIN_EXAMPLES} examples)"
        )
    else:
        summary = f"learned from {example_count:,} held-out events"
        if log.has_clock:
            summary += ", cut by time" if uses_clock else ", by order: times look like bulk entry"
    metadata = {
        "summary": summary,
        "uses_clock": uses_clock,
        LAYOUT_METADATA_KEY: LAYOUT.list_group_versions(),
    }
    return _assemble_ranker(log, inputs, statistics, network, metadata, context)


def update_ranker(
    previous: Ranker, new_item_codes: I64, log: EventLog, sequences: Sequences, context: FitContext
) -> Ranker:
    """Update the item statistics and keep the network.

    `new_item_codes` maps each item code of `previous` to its code in `log`.
    """
    if previous.network is None:
        return build_ranker(log, sequences, TrainingResult(None, 0, log.has_clock), context)
    inputs = _build_cooccurrence_input(log, context, sequences)
    statistics = update_item_statistics(
        previous.item_statistics, new_item_codes, inputs, context.pool
    )
    return _assemble_ranker(log, inputs, statistics, previous.network, previous.metadata, context)


def _assemble_ranker(
    log: EventLog,
    inputs: CooccurrenceInput,
    statistics: ItemStatistics,
    network: ScoringNetwork | None,
    metadata: Mapping[str, Any],
    context: FitContext,
) -> Ranker:
    arrays = statistics._asdict() | _build_type_table(log, context)._asdict()
    arrays |= context.content._asdict()
    if network is not None:
        arrays |= network._asdict()
    if log.has_clock and not metadata["uses_clock"]:
        trends = compute_trends(_remove_clock(log), inputs.weighting, np.zeros(1, np.int64))
        arrays |= prefix_array_names(STATIC_TRENDS_PREFIX, trends.to_arrays())
    return Ranker(arrays, metadata)


def _remove_clock(log: EventLog) -> EventLog:
    return log.replace_arrays(
        {}, log.metadata | log.resolve_statistics() | {"has_clock": False, "half_life_ns": 0}
    )


def train_on_holdout(log: EventLog, context: FitContext) -> TrainingResult:
    """Train the network on held-out events, with statistics from the events before them."""
    uses_clock = is_clock_informative(log)
    examples = None
    if len(log) >= 2 * MIN_EXAMPLES:
        examples = collect_examples(log if uses_clock else _remove_clock(log), context)
    if examples is None:
        return TrainingResult(None, 0, log.has_clock)
    return TrainingResult(train_network(examples), len(examples.list_lengths), uses_clock)


def collect_examples(log: EventLog, context: FitContext) -> TrainingExamples | None:
    """Return the examples of all folds, or None if they cover under `MIN_EXAMPLES` events."""
    pool, weighting = context.pool, context.weigh_events(log)
    types = _build_type_table(log, context)
    first_statistics: ItemStatistics | None = None
    blocks: list[tuple[Array, ...]] = []
    target_count = 0
    for fold in iter_folds(log):
        training_log = log.filter_events(fold.is_training_event, pool)
        is_target = _find_targets(log, weighting, fold, training_log.item_event_counts)
        if not is_target.any():
            continue
        inputs = _build_cooccurrence_input(training_log, context)
        # The embeddings are trained once. Later folds get them as they would through `update`.
        if first_statistics is None:
            statistics = first_statistics = build_item_statistics(
                inputs, pool, train_embeddings=True
            )
        else:
            statistics = update_item_statistics(
                first_statistics, np.arange(log.n_items), inputs, pool
            )
        trends = compute_trends(training_log, inputs.weighting, np.array([fold.cutoff]))
        del training_log, inputs
        for queries in iter_training_queries(log, fold, is_target, trends):
            blocks += make_examples(
                RankerTables(statistics, types, context.content, trends), queries, pool
            )
        target_count += int(np.count_nonzero(is_target))
    if min(target_count, sum(len(block[0]) for block in blocks)) < MIN_EXAMPLES:
        return None
    # Block boundaries depend on the thread count, so the blocks must stay in order. Popping frees
    # each block during the concatenation.
    blocks.reverse()
    return TrainingExamples(*pool.concatenate_results(blocks.pop() for _ in range(len(blocks))))


def _find_targets(
    log: EventLog, weighting: EventWeighting, fold: Fold, training_counts: I64
) -> Mask:
    """Return which held-out events to predict. An item without training events is no candidate."""
    event_indices = fold.holdout_indices
    is_target: Mask = training_counts[log.item[event_indices]] > 0
    if len(weighting.is_skipped):
        is_target &= ~weighting.is_skipped[event_indices]
    if len(weighting.is_target):
        is_target &= weighting.is_target[event_indices]
    return is_target


def _build_type_table(log: EventLog, context: FitContext) -> TypeTable:
    counts = np.bincount(log.event_type[:: len(log) // 1_000_000 + 1], minlength=NO_TYPE + 1)
    weights = np.sqrt(max(counts.max(), 1) / counts.clip(1)).clip(max=_MAX_TYPE_WEIGHT)
    weights[NO_TYPE] = 1
    return TypeTable(
        weights.astype(np.float32), find_target_types(log, context.config.target_types)
    )


def _build_cooccurrence_input(
    log: EventLog, context: FitContext, sequences: Sequences | None = None
) -> CooccurrenceInput:
    """Reuse the graph's `sequences` if given, unless they are grouped into baskets."""
    basket, basket_indptr = np.empty(0, np.uint32), np.zeros(1, np.int64)
    if log.has_baskets:
        basket_indptr = np.append(np.flatnonzero(find_basket_starts(log)), len(log))
        basket = grouping.expand_row_indices(basket_indptr)
    if sequences is None or context.config.ties == "basket":
        sequences = build_sequences(log, replace(context.config, ties="order"), context.pool)
    is_dislike = find_dislikes(log)
    dislike_counts = grouping.count_codes(log.item[: len(is_dislike)][is_dislike], log.n_items)
    return CooccurrenceInput(
        sequences=sequences,
        user_indptr=log.indptr,
        time=log.time,
        basket=basket,
        basket_indptr=basket_indptr,
        weighting=context.weigh_events(log),
        dislike_rates=dislike_counts / (log.item_event_counts + 2),
        mean_ratings=_compute_mean_ratings(log),
        min_support=context.config.min_support,
    )


def _compute_mean_ratings(log: EventLog) -> F64:
    """Return each item's mean rating from -0.5 to 0.5, shrunk towards the middle of the range."""
    min_rating, max_rating = log.rating_range
    if min_rating == max_rating:
        return np.zeros(log.n_items)
    scaled = (log.rating.clip(min_rating, max_rating) - min_rating) / (max_rating - min_rating)
    sums = np.bincount(log.item, np.nan_to_num(scaled - 0.5, copy=False), log.n_items)
    return sums / (log.item_event_counts + 2)
