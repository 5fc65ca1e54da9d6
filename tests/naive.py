"""Reference implementations in plain Python. This module does not import Pathkin."""

import math
from collections import Counter, defaultdict
from itertools import chain, groupby, pairwise, permutations
from statistics import fmean, median_low
from typing import NamedTuple


class NaiveEvent(NamedTuple):
    user: object
    item: object
    time: int | None = None  # Seconds.
    rating: float | None = None
    session: object = None


class NaiveEdge(NamedTuple):
    length: float
    user_count: int
    step_count: int
    agreement: float


def sort_by_time(events):
    return sorted(events, key=lambda event: event.time or 0)


def group_histories(events):
    histories = defaultdict(list)
    for event in sort_by_time(events):
        histories[("session", event.session) if event.user is None else event.user].append(event)
    return histories


def rank_items_by_popularity(events):
    """Return the items by descending event count, then by first event."""
    return [item for item, _ in Counter(event.item for event in sort_by_time(events)).most_common()]


def drop_order_sessions(events):
    """Remove the sessions if at least 90% of the steps between baskets change the session."""
    changes = [
        previous.session != event.session
        for history in group_histories(events).values()
        for previous, event in pairwise(history)
        if previous.time != event.time and event.session is not None
    ]
    if not changes or sum(changes) < 0.9 * len(changes):
        return events
    return [event if event.user is None else event._replace(session=None) for event in events]


def sort_baskets(events):
    """Sort each instant by session, in order of first row, and then by rating (None last)."""
    sessions = list(dict.fromkeys(event.session for event in events if event.session is not None))
    sessions.append(None)
    return sorted(
        events,
        key=lambda event: (
            event.time,
            sessions.index(event.session),
            math.inf if event.rating is None else event.rating,
        ),
    )


def split_sequences(history, session_gap):
    sequences = []
    for previous, event in zip([None, *history], history, strict=False):
        if (
            not previous
            or previous.session != event.session
            or (session_gap and event.time - previous.time > session_gap)
        ):
            sequences.append([])
        sequences[-1].append(event)
    return sequences


def iter_transitions(sequence, window, use_baskets):
    """Yield (source event, target event, transition weight)."""
    if use_baskets:
        groups = [
            list({event.item: event for event in basket}.values())
            for _, basket in groupby(sequence, _get_event_time)
        ]
        source_groups = target_groups = groups
    else:
        runs = [list(run) for _, run in groupby(sequence, lambda event: event.item)]
        source_groups, target_groups = [run[-1:] for run in runs], [run[:1] for run in runs]
    for index, sources in enumerate(source_groups):
        for source in sources:
            for distance, targets in enumerate(target_groups[index + 1 : index + 1 + window], 1):
                weight = 1 / (len(sources) * len(targets) * math.sqrt(distance))
                yield from (
                    (source, target, weight) for target in targets if target.item != source.item
                )
                if any(target.item == source.item for target in targets):
                    break


def _get_event_time(event):
    return event.time


def group_ratings(events):
    """Return one list of ratings per user, with None for an unrated event."""
    return [[event.rating for event in history] for history in group_histories(events).values()]


def compute_rating_range(events):
    """Return the range that two users reach at each end, with the margin for under 20 raters."""
    groups = group_ratings([event for event in events if event.rating is not None]) or [[0]]
    ratings = list(chain(*groups))
    if len(groups) >= 3:
        low, high = sorted(map(min, groups))[1], sorted(map(max, groups))[-2]
        margin = (high - low) / 2 if len(groups) < 20 else 0
        lower_bound = low - margin if low < 0 else max(low - margin, 0)
        ratings = [rating for rating in ratings if lower_bound <= rating <= high + margin]
    return min(ratings), max(ratings)


def compute_weighted_share(groups, predicate):
    """Return the share of values that match. No group outweighs twice the second largest."""
    max_size = 2 * sorted(map(len, groups))[-2] if len(groups) > 1 else math.inf
    shares = [fmean(map(predicate, group)) for group in groups]
    return fmean(shares, [min(len(group), max_size) for group in groups])


def is_mostly_rated(events):
    return compute_weighted_share(group_ratings(events), lambda rating: rating is not None) > 0.5


def select_cosine_variant(events):
    """Return "centered" if most events are rated, and 2 and 5% of the ratings are no median."""
    if not is_mostly_rated(events):
        return "plain"
    low, high = compute_rating_range(events)
    groups = [
        [min(max(rating, low), high) for rating in group]
        for group in group_ratings([event for event in events if event.rating is not None])
    ]
    median = median_low(chain(*groups))
    different_count = sum(rating != median for rating in chain(*groups))
    different_share = compute_weighted_share(groups, lambda rating: rating != median)
    return "centered" if different_count >= 2 and different_share >= 0.05 else "plain"


def build_graph(
    events,
    length="agreement",
    window=5,
    min_support=1,
    rating_scale=None,
    user_weights=None,
    item_weights=None,
    ties="order",
    session_gap=None,
    cosine=None,
):
    """Return {source: {target: NaiveEdge}}."""
    if ties == "basket":
        events = drop_order_sessions(sort_baskets(events))
    min_rating, max_rating = compute_rating_range(events)
    scale = rating_scale or max(1, (max_rating - min_rating) / 5)
    effective_window = window if length == "probability" else 1
    values_by_edge = defaultdict(lambda: defaultdict(list))
    for user, history in group_histories(events).items():
        for sequence in split_sequences(history, session_gap):
            for source, target, weight in iter_transitions(
                sequence, effective_window, ties != "order"
            ):
                difference = (
                    0
                    if None in (source.rating, target.rating)
                    else abs(source.rating - target.rating)
                )
                value_by_method = {
                    "probability": 1,
                    "cosine": 1,
                    "net": math.exp(-difference) - 0.5,
                }
                values_by_edge[source.item, target.item][user].append(
                    weight * value_by_method.get(length, math.exp(-difference / scale))
                )
    totals, outgoing_sums = {}, Counter()
    for (source, target), values_by_user in values_by_edge.items():
        weights = {
            user: (user_weights or {}).get(user, 1) * (item_weights or {}).get(target, 1)
            for user in values_by_user
        }
        if any(weights.values()):
            totals[source, target] = math.fsum(
                weights[user] * fmean(values) for user, values in values_by_user.items()
            )
            outgoing_sums[source] += totals[source, target]
    cosines = compute_cosines(events, cosine, min_support) if length == "cosine" else {}
    graph = {event.item: {} for event in events}
    for (source, target), total in totals.items():
        if length == "probability":
            edge_length = -math.log(total / outgoing_sums[source])
        elif length == "cosine":
            edge_length = 1 - cosines[source][target]
        else:
            edge_length = -total if length == "net" else 1 / total
        if len(values_by_user := values_by_edge[source, target]) >= min_support:
            graph[source][target] = NaiveEdge(
                edge_length, len(values_by_user), sum(map(len, values_by_user.values())), total
            )
    return graph


def compute_distances(graph, source):
    """Return the shortest distance to each other reachable item, by Bellman-Ford relaxation."""
    distances, has_changed = {source: 0.0}, True
    while has_changed:
        has_changed = False
        for item in list(distances):
            for target, edge in graph[item].items():
                if distances[item] + edge.length < distances.get(target, math.inf) - 1e-12:
                    distances[target], has_changed = distances[item] + edge.length, True
    return {item: distance for item, distance in distances.items() if item != source}


def compute_frontier(graph, settled):
    """Return the distance at which a greedy search could next settle each item."""
    candidate_distances = defaultdict(list)
    for source, distance in settled.items():
        for target, edge in graph[source].items():
            if target not in settled:
                candidate_distances[target].append(distance + edge.length)
    return {item: min(distances) for item, distances in candidate_distances.items()}


def compute_cosines(events, variant=None, min_support=1):
    """Return {item: {other item: cosine}} for all pairs of distinct items."""
    ratings = [event.rating for event in events if event.rating is not None]
    variant = variant or select_cosine_variant(events)
    is_binary = not ratings or (variant == "plain" and not is_mostly_rated(events))
    vectors = {event.item: {} for event in events}
    for user, history in group_histories(events).items():
        for event in history:
            if is_binary or event.rating is not None:
                vectors[event.item][user] = 1 if is_binary else event.rating
    if variant == "centered":
        for item, vector in vectors.items():
            vectors[item] = {user: value - fmean(vector.values()) for user, value in vector.items()}
    cosines = {item: {} for item in vectors}
    for (left_item, left), (right_item, right) in permutations(vectors.items(), 2):
        common_users = left.keys() & right.keys()
        if variant == "corated":
            left, right = (
                {user: vector[user] for user in common_users if len(common_users) > 1}
                for vector in (left, right)
            )
        norm_product = math.hypot(*left.values()) * math.hypot(*right.values())
        cosines[left_item][right_item] = (
            math.fsum(left[user] * right[user] for user in common_users) / norm_product
            if norm_product and len(common_users) >= min_support
            else 0.0
        )
    return cosines
