"""Turn a fold's held-out events into queries of every form that `recommend` accepts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import I64, Codes, Mask, Offsets, build_indptr, expand_ranges
from pathkin.events.log import EventLog
from pathkin.ranker.holdout import Fold
from pathkin.recommend.histories import EventColumns, Histories, QueryTable
from pathkin.recommend.trends import Trends

_MAX_STEPS_PER_USER = 100
_MAX_RETURN_TARGETS = 5
_MAX_CART_SIZE = 8
# How often a held-out step becomes a query of each form, relative to the others.
_EXACT_TIME_RATE, _LATEST_TIME_RATE, _UNTIMED_RATE, _CART_RATE = 0.5, 0.25, 0.25, 0.3
_BASKET_QUERY_COST = 2.5  # A basket has several positives, and more negatives are sampled for it.


class TrainingQueries(NamedTuple):
    histories: Histories
    target_indptr: Offsets
    target_item: Codes


class _Steps(NamedTuple):
    """Held-out baskets or events that have a target."""

    history_start: I64
    start: I64  # The step's first event, at which its history stops.
    target_start: I64  # Into the fold's target items.
    target_count: I64

    def select_steps(self, indices: Mask | I64) -> _Steps:
        return _Steps._make(column[indices] for column in self)


def iter_training_queries(
    log: EventLog, fold: Fold, is_target: Mask, trends: Trends
) -> Iterator[TrainingQueries]:
    """`is_target` tells which of `fold.holdout_indices` should be predicted."""
    rng = np.random.default_rng(0)
    event_indices = fold.holdout_indices
    history_starts = log.indptr[np.searchsorted(log.indptr, event_indices, "right") - 1]
    is_first = np.diff(history_starts, prepend=-1) != 0
    is_step_start = np.ones(len(event_indices), np.bool_)
    if log.has_baskets:
        is_step_start = is_first | (np.diff(log.time[event_indices], prepend=0) != 0)

    def group_targets(is_group_start: Mask) -> _Steps:
        target_indptr = build_indptr(is_target)[np.flatnonzero(np.append(is_group_start, True))]
        steps = _Steps(
            history_starts[is_group_start],
            event_indices[is_group_start],
            target_indptr[:-1],
            np.diff(target_indptr),
        )
        return steps.select_steps(steps.target_count > 0)

    all_steps = group_targets(is_step_start)
    _, user_rows, step_counts = np.unique(
        all_steps.history_start, return_inverse=True, return_counts=True
    )
    is_kept = rng.random(len(user_rows)) * step_counts[user_rows] < _MAX_STEPS_PER_USER
    all_steps = all_steps.select_steps(is_kept)
    steps = all_steps.select_steps(all_steps.start > all_steps.history_start)
    query_budget = fold.max_queries / (_BASKET_QUERY_COST if log.has_baskets else 1)
    builder = _QueryBuilder(log, trends, log.item[event_indices[is_target]])

    def sample_steps(population: _Steps, rate: float) -> _Steps:
        """Sample `rate` times the budget, or all of a population that is smaller."""
        count = len(population.start)
        return population.select_steps(rng.random(count) * count < rate * query_budget)

    if log.has_clock:
        yield builder.build_queries(sample_steps(steps, _EXACT_TIME_RATE), has_exact_time=True)
        yield builder.build_queries(sample_steps(steps, _LATEST_TIME_RATE))
    else:
        yield builder.build_queries(sample_steps(steps, 1))
    if log.has_baskets:
        # Without times, a history is one basket.
        untimed = sample_steps(steps, _UNTIMED_RATE / 2)
        yield builder.build_queries(_keep_last_basket(log, untimed), has_times=False)
        splittable = all_steps.select_steps(all_steps.target_count > 1)
        yield builder.build_cart_queries(sample_steps(splittable, _CART_RATE), rng)
    elif log.has_clock:
        yield builder.build_queries(sample_steps(steps, _UNTIMED_RATE), has_times=False)
        # A list that is computed at the cutoff should cover the user's next visit.
        returns = group_targets(is_first)
        returns = returns.select_steps(returns.start > returns.history_start)
        returns = returns._replace(target_count=returns.target_count.clip(max=_MAX_RETURN_TARGETS))
        yield builder.build_queries(sample_steps(returns, _LATEST_TIME_RATE))


def _keep_last_basket(log: EventLog, steps: _Steps) -> _Steps:
    starts = [
        history_start + log.time[history_start:start].searchsorted(log.time[start - 1])
        for history_start, start in zip(steps.history_start, steps.start, strict=True)
    ]
    return steps._replace(history_start=np.array(starts, np.int64))


class _QueryBuilder(NamedTuple):
    log: EventLog
    trends: Trends  # One snapshot, at the fold's cutoff.
    target_item: Codes

    def build_queries(
        self, steps: _Steps, *, has_exact_time: bool = False, has_times: bool = True
    ) -> TrainingQueries:
        """Without `has_exact_time`, `as_of` has its default: the newest event that is known."""
        log, zeros = self.log, np.zeros(len(steps.start), np.int64)
        as_of = zeros
        if log.has_clock and has_exact_time:
            as_of = log.time[steps.start]
        elif log.has_clock:
            as_of = np.maximum(log.time[steps.start - 1], self.trends.time[0])
        events = EventColumns(
            log.item, log.time, log.preference_rating, log.event_type, log.quantity
        )
        if not has_times:
            events = events._replace(
                time=log.time[:0], event_type=log.event_type[:0], quantity=log.quantity[:0]
            )
        histories = Histories(
            QueryTable(steps.history_start, steps.start, zeros, zeros, as_of, zeros),
            events,
            self.target_item[:0],
            self.trends,
            log.rating_statistics.dislike_threshold,
            log.has_baskets,
        )
        target_item = self.target_item[expand_ranges(steps.target_start, steps.target_count)]
        return TrainingQueries(histories, build_indptr(steps.target_count), target_item)

    def build_cart_queries(self, steps: _Steps, rng: np.random.Generator) -> TrainingQueries:
        """Move a random part of each basket into the cart, and predict the rest."""
        histories, indptr, items = self.build_queries(steps, has_exact_time=True)
        query_rows = np.repeat(np.arange(len(steps.start)), steps.target_count)
        items = items[np.argsort(query_rows + rng.random(len(items)))]
        max_sizes = np.minimum(steps.target_count - 1, _MAX_CART_SIZE)
        cart_sizes = 1 + (rng.random(len(max_sizes)) ** 2 * max_sizes).astype(np.int64)
        queries = histories.queries._replace(
            cart_start=indptr[:-1], cart_stop=indptr[:-1] + cart_sizes
        )
        # Items in the cart are not candidates, so they can remain among the targets.
        return TrainingQueries(histories._replace(queries=queries, cart_item=items), indptr, items)
