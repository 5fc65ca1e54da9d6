"""Rank users for an item by activity, affinity and exposure."""

import numpy as np
lazy from scipy import sparse

from pathkin.compute.arrays import F32, F64, I64, Codes, Mask, build_indptr
from pathkin.events.log import EventLog
from pathkin.events.weighting import EventWeighting
from pathkin.retrieval.item_users.activity import estimate_activity
from pathkin.retrieval.item_users.affinity import AffinityIndex
from pathkin.retrieval.item_users.exposure import ExposureIndex
from pathkin.retrieval.item_users.pairs import UserItemPairs, collect_pairs, compute_ages

MAX_SOURCE_COUNT = 20
ACTIVITY_EXPONENT = 0.9
EXPOSURE_EXPONENT = -0.2
REPEAT_HALF_LIFE = 1 / 4  # A fraction of the log's span.


class ItemUserIndex:
    """Serves `recommend_users`. It is derived from the log, is not saved, and is thread-safe."""

    def __init__(self, log: EventLog, weighting: EventWeighting, min_support: int) -> None:
        has_events = np.diff(log.indptr) > 0
        user_weights = (
            weighting.user_weights if len(weighting.user_weights) else np.ones(log.n_users)
        )
        is_included = has_events & ~log.is_outlier_account & (user_weights > 0)
        # The arrays below are in this order, so the lower index wins every tie.
        users = log.rank_users()
        self._users = users = users[is_included[users]]
        self._item_count = log.n_items
        self._exposure: ExposureIndex | None = None
        if not len(users):
            return
        ages, span = compute_ages(log.time) if log.has_clock else (np.zeros(len(log)), 1.0)
        pairs, events = collect_pairs(log, weighting, users, ages)
        counted = UserItemPairs._make(column[pairs.is_counted] for column in pairs)
        self._affinity = AffinityIndex(counted, user_weights[users], log.n_items, min_support)
        if log.has_clock:
            activity = estimate_activity(events, len(users), log.half_life_ns / span)
            self._exposure = ExposureIndex(counted, len(users), log.n_items)
        else:
            activity = np.bincount(counted.user, minlength=len(users)).astype(np.float64) + 1
        # Anonymous sessions are evidence for the neighbours, but cannot be contacted.
        if len(log.is_anonymous_session) and not log.is_anonymous_session[has_events].all():
            activity[log.is_anonymous_session[users]] = 0
        self._activity = (activity**ACTIVITY_EXPONENT).astype(np.float32)
        repeat_weights = pairs.event_count * np.exp2(-pairs.last_age / REPEAT_HALF_LIFE)
        self._repeat_weights = sparse.csr_array(  # A dislike is an explicit 0.
            (
                (repeat_weights * ~pairs.is_disliked).astype(np.float32),
                pairs.item,
                build_indptr(np.bincount(pairs.user, minlength=len(users))),
            ),
            (len(users), log.n_items),
        ).tocsc()
        repeat_counts = np.bincount(counted.item, counted.event_count > 1, log.n_items)
        user_counts = np.bincount(counted.item, minlength=log.n_items)
        prior_share = (repeat_counts.sum() + 1) / (user_counts.sum() + 2)
        self._repeat_shares = (repeat_counts + 5 * prior_share) / (user_counts + 5)

    def find_users(
        self, item: int, sources: I64, weights: F64, k: int, allowed: Mask, *, repeats: bool
    ) -> tuple[Codes, F64]:
        """Return up to `k` user codes and their positive scores, best first.

        Args:
            item: The queried item. A cold item's code is at least `log.n_items`.
            sources: The items that represent it: itself, its content neighbours, or both. Cold ones
                are ignored. Without any source, the users are ranked by activity.
            weights: Per source, on any scale. Only the `MAX_SOURCE_COUNT` largest positive count.
            k: The maximum number of users.
            allowed: A mask over user codes; an empty one allows all. It changes no score.
            repeats: Whether to include the users who have an event with `item`.
        """
        if not len(self._users) or k < 1:
            return np.empty(0, np.uint32), np.empty(0)
        kept = np.flatnonzero((sources < self._item_count) & (weights > 0))
        kept = kept[np.lexsort((sources[kept], -weights[kept]))[:MAX_SOURCE_COUNT]]
        scores = self._affinity.compute_affinities(
            sources[kept], weights[kept] / weights[kept].sum(), item
        )
        scores *= self._activity
        if item < self._item_count:
            if self._exposure is not None:
                scores *= self._exposure.compute_exposures(item) ** EXPOSURE_EXPONENT
            self._score_previous_users(item, scores, repeats=repeats)
        total = float(scores.sum(dtype=np.float64))
        if len(allowed):
            scores *= allowed[self._users]
        indices = _select_top_indices(scores, k)
        return self._users[indices].astype(np.uint32), scores[indices].astype(np.float64) / total

    def _score_previous_users(self, item: int, scores: F32, *, repeats: bool) -> None:
        """Overwrite the scores of the users who have `item`: with 0, or with its repeat share."""
        start, stop = self._repeat_weights.indptr[item : item + 2]
        users = self._repeat_weights.indices[start:stop]
        scores[users] = 0
        weights = self._repeat_weights.data[start:stop] * np.sqrt(self._activity[users])
        if repeats and weights.any():
            share = self._repeat_shares[item]
            new_user_total = scores.sum(dtype=np.float64) or 1.0
            scores[users] = weights * (new_user_total * share / (1 - share) / weights.sum())


def _select_top_indices(scores: F32, k: int) -> I64:
    """Return the indices of the `k` largest positive `scores`. The lower index wins a tie."""
    # The k-th score of a prefix is a lower bound, and a tight one: the most active users are first.
    prefix = scores[: max(16 * k, 1 << 14)]
    threshold = np.partition(prefix, -k)[-k] if k <= len(prefix) else 0
    indices = np.flatnonzero(scores >= threshold if threshold else scores > 0)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
