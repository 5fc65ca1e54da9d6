"""Reference implementations of shrunk lift. This module does not import Pathkin."""

import math
from collections import Counter, defaultdict
from itertools import groupby, product
from typing import NamedTuple

import naive


class NaivePair(NamedTuple):
    score: float
    lift: float
    support: int


def score_pairs(weighted_pairs, prior_users, min_support):
    """Return {source: {target: NaivePair}} from (user, source, target, weight) tuples."""
    weights_by_pair = defaultdict(dict)
    for user, source, target, weight in weighted_pairs:
        if source != target:
            user_weights = weights_by_pair[source, target]
            user_weights[user] = max(weight, user_weights.get(user, 0))
    source_totals, target_totals = Counter(), Counter()
    for (source, target), user_weights in weights_by_pair.items():
        source_totals[source] += sum(user_weights.values())
        target_totals[target] += sum(user_weights.values())
    total, table = source_totals.total(), defaultdict(dict)
    for (source, target), user_weights in weights_by_pair.items():
        observed, support = sum(user_weights.values()), len(user_weights)
        if observed and support >= min_support:
            prior = prior_users * total / sum(map(len, weights_by_pair.values()))
            expected = source_totals[source] * target_totals[target] / total
            score = (observed + prior) / (expected + prior)
            table[source][target] = NaivePair(score, observed / expected, support)
    return table


def split_groups(sequence, use_baskets):
    """Return (time, set of items) for each basket, or for each event."""
    if not use_baskets:
        return [(event.time, {event.item}) for event in sequence]
    baskets = groupby(sequence, lambda event: event.time)
    return [(time, {event.item for event in basket}) for time, basket in baskets]


def iter_group_pairs(user, sources, targets, distance, weight=1):
    weight /= (len(sources) * len(targets)) ** 0.25 * math.sqrt(max(distance, 1))
    return ((user, source, target, weight) for source, target in product(sources, targets))


def iter_transition_pairs(events, half_life, *, window, ties, session_gap, user_weights):
    if ties == "basket":
        histories = {
            user: [event._replace(session=None) for event in history]
            for user, history in naive.group_histories(events).items()
        }
    else:
        histories = naive.group_histories(events)
    latest_time = max(event.time or 0 for event in events)
    for user, history in histories.items():
        for sequence in naive.split_sequences(history, session_gap):
            groups = split_groups(sequence, ties == "basket")
            for index, (_, sources) in enumerate(groups):
                for distance, (time, targets) in enumerate(groups[index + 1 :][:window], 1):
                    decay = 1 / (1 + (latest_time - time) / half_life) if half_life else 1
                    weight = decay * user_weights.get(user, 1)
                    yield from iter_group_pairs(user, sources, targets, distance, weight)


def iter_cooccurring_pairs(events, dislike_threshold, *, ties, session_gap):
    for user, history in naive.group_histories(events).items():
        for sequence in naive.split_sequences(history, session_gap):
            liked = [e for e in sequence if e.rating is None or e.rating >= dislike_threshold]
            groups = [items for _, items in split_groups(liked, ties == "basket")]
            if ties == "basket":
                for items in groups:
                    yield from iter_group_pairs(user, items, items, 0)
            elif liked and sequence[0].session is not None:
                items = set().union(*groups)
                yield from iter_group_pairs(user, items, items, 0)
            else:
                for (left, sources), (right, targets) in product(enumerate(groups), repeat=2):
                    if abs(left - right) <= 5:
                        yield from iter_group_pairs(user, sources, targets, abs(left - right))
