"""Fit a `ColdRanker` by hiding all events of a random share of the items."""

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Array, Mask, build_indptr
from pathkin.compute.svd import limit_blas_threads
from pathkin.events.log import EventLog
from pathkin.events.weighting import EventWeighting
from pathkin.recommend.histories import EventColumns, Histories, QueryTable
from pathkin.retrieval.content import cold_features
from pathkin.retrieval.content.associations import count_associations
from pathkin.retrieval.content.cold_ranker import ColdRanker, clear_flags
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.retriever import load_recent_items

_HIDDEN_ITEM_SHARE = 0.15
_MAX_HELD_OUT_USER_SHARE = 0.2
_MIN_EXAMPLES, _MAX_EXAMPLES = 100, 2000
_MAX_EXAMPLES_PER_ITEM = 16  # Otherwise the weights would memorize the most popular hidden items.
_NEGATIVE_COUNT, _HARD_NEGATIVE_COUNT, _EASY_NEGATIVE_STRIDE = 256, 16, 12
_NEGATIVE_RANKS = np.r_[
    :_HARD_NEGATIVE_COUNT,
    _HARD_NEGATIVE_COUNT + _EASY_NEGATIVE_STRIDE // 2 : _NEGATIVE_COUNT : _EASY_NEGATIVE_STRIDE,
]
# An easy negative represents those that were dropped around it.
_LOGIT_OFFSETS = np.zeros(1 + len(_NEGATIVE_RANKS), np.float32)
_LOGIT_OFFSETS[1 + _HARD_NEGATIVE_COUNT :] = np.log(_EASY_NEGATIVE_STRIDE)
_REGULARIZATION = 150.0  # Towards `DEFAULT_WEIGHTS`, on standardized features.
_NEWTON_STEP_COUNT = 8

DEFAULT_WEIGHTS = np.zeros(2 * cold_features.RAW_FEATURE_COUNT, np.float32)
_ROOT_WEIGHTS = DEFAULT_WEIGHTS[cold_features.RAW_FEATURE_COUNT :]
_ROOT_WEIGHTS[cold_features.PROFILE : cold_features.NEIGHBOURS] = 1.5, 2.5, 2, 1
_ROOT_WEIGHTS[cold_features.NEIGHBOURS : cold_features.CLOSE_NEIGHBOURS] = 0, 0.3, 0.5, 2
_ROOT_WEIGHTS[cold_features.CLOSE_NEIGHBOURS : cold_features.POPULARITY] = 0, 0.5, 1, 4
DEFAULT_WEIGHTS[cold_features.RECENCY] = 1


def fit_cold_ranker(
    log: EventLog,
    index: ContentIndex,
    template: Histories,
    weighting: EventWeighting,
    min_support: int,
    weights: F32 | None = None,
) -> ColdRanker:
    """`template` holds the events of `log`. An update passes the previous ranker's `weights`."""
    is_included = np.ones(len(log), np.bool_)
    if len(weighting.is_skipped):
        is_included &= ~weighting.is_skipped
    if len(weighting.user_weights):
        is_included &= np.repeat(weighting.user_weights > 0, np.diff(log.indptr))
    if not len(index.target):  # No item has a neighbour to borrow from.
        is_included[:] = False
    if weights is None:
        is_target = is_included & weighting.is_target if len(weighting.is_target) else is_included
        examples = _build_examples(log, index, template, (is_included, is_target), min_support)
        weights = DEFAULT_WEIGHTS.copy() if examples is None else _fit_weights(examples)
    associations = count_associations(log, index, is_included, min_support)
    return ColdRanker(associations.to_arrays() | {"weights": weights})


def _select_label_events(
    log: EventLog, is_label: Mask, rng: np.random.Generator
) -> tuple[I64, I64]:
    """Return events of the mask `is_label` and their users, preferring the ends of histories."""
    events = np.flatnonzero(is_label)
    users = log.indptr.searchsorted(events, "right") - 1
    order = np.argsort(log.indptr[users + 1] - events + rng.random(len(events)))
    events, users = events[order], users[order]
    first_rows = np.sort(np.unique(users, return_index=True)[1])
    max_user_count = min(_MAX_EXAMPLES, int(_MAX_HELD_OUT_USER_SHARE * log.n_users))
    rows = np.flatnonzero(np.isin(users, users[first_rows[:max_user_count]]))
    order = log.item[events[rows]].argsort(kind="stable")
    sorted_items = log.item[events[rows]][order]
    ranks = np.arange(len(rows)) - sorted_items.searchsorted(sorted_items)
    rows = rows[np.sort(order[ranks < _MAX_EXAMPLES_PER_ITEM])][:_MAX_EXAMPLES]
    return events[rows], users[rows]


def _build_examples(
    log: EventLog,
    index: ContentIndex,
    template: Histories,
    masks: tuple[Mask, Mask],
    min_support: int,
) -> F32 | None:
    """Return examples by candidates by features, positive first, or None if there are too few."""
    is_included, is_target = masks
    rng = np.random.default_rng(0)
    is_hidden = rng.random(log.n_items) < _HIDDEN_ITEM_SHARE
    is_visible = ~is_hidden[log.item]
    visible_offsets = build_indptr(is_visible)
    events, users = _select_label_events(log, ~is_visible & is_target, rng)
    # A history ends before the event, or before its basket.
    history_stops = events.copy()
    if log.has_baskets and len(log.time):
        for row, (user, event) in enumerate(zip(users, events, strict=True)):
            start = log.indptr[user]
            history_stops[row] = start + log.time[start:event].searchsorted(log.time[event])
    starts, stops = visible_offsets[log.indptr[users]], visible_offsets[history_stops]
    rows = np.flatnonzero(stops > starts)
    if len(rows) < _MIN_EXAMPLES:
        return None
    zeros = np.zeros(len(rows), np.int64)
    histories = template._replace(
        queries=QueryTable(starts[rows], stops[rows], zeros, zeros, zeros, zeros),
        events=EventColumns._make(
            column[is_visible] if len(column) else column for column in template.events
        ),
    )
    # The users of the examples are held out, or their own next events would predict the label.
    is_training = np.repeat(~np.isin(np.arange(log.n_users), users), np.diff(log.indptr))
    associations = count_associations(
        log, index, is_included & is_visible & is_training, min_support
    )
    hidden_items = np.flatnonzero(is_hidden).astype(np.uint32)
    candidates = rng.choice(hidden_items, (len(rows), 1 + _NEGATIVE_COUNT))
    candidates[:, 0] = log.item[events[rows]]
    scratch = cold_features.acquire_scratch(index)
    features = []
    for query, query_candidates in enumerate(candidates):
        history = load_recent_items(histories, query, scratch.flags)
        raw_features = cold_features.compute_raw_features(
            index, associations, history, query_candidates, scratch
        )
        features.append(_subsample_negatives(cold_features.expand_features(raw_features)))
        clear_flags(histories, query, scratch.flags)
    cold_features.release_scratch(scratch)
    return np.array(features)


def _subsample_negatives(features: F32) -> F32:
    """Keep the positive, the hardest negatives, and a systematic sample of the others."""
    order = 1 + np.argsort(-np.einsum("ij,j->i", features[1:], DEFAULT_WEIGHTS), kind="stable")
    return np.asarray(features[np.append(0, order[_NEGATIVE_RANKS])])


def _fit_weights(examples: F32) -> F32:
    """Minimize the regularized softmax loss by Newton's method, halving steps that increase it."""
    rows = examples.reshape(-1, examples.shape[2])
    variances = rows[::7].var(axis=0, dtype=np.float64)
    penalty = _REGULARIZATION * np.where(variances > 1e-12, variances, 1)
    examples -= examples[:, :1].copy()

    def evaluate_loss(weights: F64) -> tuple[float, Array]:
        logits = (rows @ weights.astype(np.float32)).reshape(examples.shape[:2]) + _LOGIT_OFFSETS
        max_logits = logits.max(axis=1, keepdims=True)
        exponentials = np.exp((logits - max_logits).clip(-30))
        totals = exponentials.sum(axis=1, keepdims=True)
        loss = (max_logits + np.log(totals)).sum(dtype=np.float64)
        return loss + penalty @ (weights - DEFAULT_WEIGHTS) ** 2 / 2, exponentials / totals

    weights = DEFAULT_WEIGHTS.astype(np.float64)
    with limit_blas_threads():
        loss, probabilities = evaluate_loss(weights)
        for _ in range(_NEWTON_STEP_COUNT):
            means = (probabilities[:, None] @ examples)[:, 0].astype(np.float64)
            scaled_rows = rows * np.sqrt(probabilities).reshape(-1, 1)
            hessian = scaled_rows.T @ scaled_rows - means.T @ means + np.diag(penalty)
            gradient = means.sum(axis=0) + penalty * (weights - DEFAULT_WEIGHTS)
            step = np.linalg.solve(hessian, gradient)
            for step_size in 0.5 ** np.arange(6):
                new_loss, new_probabilities = evaluate_loss(weights - step_size * step)
                if new_loss < loss:
                    weights -= step_size * step
                    loss, probabilities = new_loss, new_probabilities
                    break
    return weights.astype(np.float32)
