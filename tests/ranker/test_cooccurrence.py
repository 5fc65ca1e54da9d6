"""The co-occurrence kernel against a naive restatement of its definition."""

import math
from collections import Counter, defaultdict
from itertools import permutations
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pathkin
from pathkin.ranker.cooccurrence import (
    REPEAT_RATE,
    SELF_TRANSITION_RATE,
    SEQUENCE_END_RATE,
    UNDIRECTED,
    USER_COUNT,
)

SESSION_GAP_SECONDS = 60
BASE_TIMESTAMP = 1_700_000_000


class Event(NamedTuple):
    item: int
    time: int
    session: int
    is_dislike: bool
    is_purchase: bool


@st.composite
def draw_history(draw):
    """Histories with repeats, equal times and session breaks, some longer than the window."""
    length = draw(st.sampled_from([1, 3, 12, 40]))
    step = st.tuples(
        st.integers(0, 15),
        st.sampled_from([1, 1, 1, 0, 0, 100]),
        st.sampled_from([False, False, False, True]),
        st.booleans(),
    )
    history, time, session = [], 0, 0
    for item, gap, is_dislike, is_purchase in draw(
        st.lists(step, min_size=length, max_size=length)
    ):
        time += gap
        session += gap > SESSION_GAP_SECONDS
        history.append(Event(item, time, session, is_dislike, is_purchase))
    return history


def iter_event_window_pairs(history):
    """Yield two events, and their next, forward, backward and undirected counts."""
    for (source_index, source), (target_index, target) in permutations(enumerate(history), 2):
        offset = target_index - source_index
        if (distance := abs(offset)) <= 25:
            is_same_session = source.session == target.session
            directed = (distance <= 10) * (1 if is_same_session else 0.3) / math.sqrt(distance)
            is_next = offset == 1 and is_same_session
            undirected = distance**-0.25 / math.sqrt(len(history))
            counts = [is_next, directed * (offset > 0), directed * (offset < 0), undirected]
            yield source, target, np.array(counts)


def iter_basket_window_pairs(history):
    """As `iter_event_window_pairs`, for baskets that are too small to be sampled."""
    basket_sizes = Counter(event.time for event in history)
    assume(max(basket_sizes.values()) <= 12)
    times = sorted(basket_sizes)
    counts_by_offset = {
        -2: [0, 0, 0.5, 0],
        -1: [0, 0, 1, 0],
        0: [0, 0, 0, 2],
        1: [1, 1, 0, 0],
        2: [0, 0.5, 0, 0],
    }
    for source, target in permutations(history, 2):
        if counts := counts_by_offset.get(times.index(target.time) - times.index(source.time)):
            yield source, target, np.array(counts) / math.sqrt(basket_sizes[target.time])


def count_pairs(histories, options):
    """Return {(source, target): [next, forward, backward, undirected]}."""
    iter_pairs = (
        iter_basket_window_pairs if options["ties"] == "basket" else iter_event_window_pairs
    )
    counts_by_pair = defaultdict(list)
    for user, history in enumerate(histories):
        user_counts = defaultdict(list)
        for source, target, counts in iter_pairs(history):
            if options["target_types"] and not target.is_purchase:
                counts[:2] *= 0.1
            if source.item != target.item and not (source.is_dislike or target.is_dislike):
                user_counts[source.item, target.item].append(counts)
        for pair, counts in user_counts.items():
            weight = options["user_weights"].get(user, 1) * options["item_weights"].get(pair[1], 1)
            if weight:
                counts_by_pair[pair].append(weight * np.max(counts, axis=0))
    return {
        pair: sum(counts)
        for pair, counts in counts_by_pair.items()
        if len(counts) >= options["min_support"]
    }


def compute_usage(histories, item, ties):
    """Return the user count, and the smoothed repeat, sequence end and self-transition rates."""
    users, event_count, end_count, self_transition_count = set(), 0, 0, 0
    for user, history in enumerate(histories):
        for event, successor in zip(history, [*history[1:], None], strict=True):
            if event.item == item and not event.is_dislike:
                users.add(user)
                event_count += 1
                is_end = successor is None or successor.session != event.session
                end_count += event.time == history[-1].time if ties == "basket" else is_end
                self_transition_count += not is_end and successor.item == item
    numerators = event_count - len(users), end_count + 0.3, self_transition_count
    return [len(users), *(numerator / (event_count + 2) for numerator in numerators)]


def fit_statistics(histories, **options):
    """Return the item statistics, and the item ids by code."""
    rows = [
        (
            user,
            event.item,
            BASE_TIMESTAMP + event.time,
            -1.0 if event.is_dislike else 5.0,
            "purchase" if event.is_purchase else "view",
        )
        for user, history in enumerate(histories)
        for event in history
    ]
    events = pl.DataFrame(rows, ["user", "item", "time", "rating", "type"], orient="row")
    state = pathkin.fit(events, parts=["ranker"], **options)._state
    return state.ranker.item_statistics, state.log.items.series.to_list()


@pytest.mark.parametrize("ties", ["order", "basket"])
@settings(max_examples=25)
@given(st.lists(draw_history(), min_size=1, max_size=4), st.data())
def test_counts_edges_and_usage_match_oracle(ties, histories, data):
    # These users make both ratings part of the scale, and both types known.
    histories = [*histories, *[[Event(0, 0, 0, False, True), Event(1, 1, 0, True, False)]] * 2]
    weight = st.sampled_from([1.0, 0.0, 0.5, 3.0])
    options = {
        "ties": ties,
        "user_weights": {0: data.draw(weight)},
        "item_weights": {histories[0][0].item: data.draw(weight)},
        "target_types": data.draw(st.sampled_from([None, ["purchase"]])),
        "min_support": data.draw(st.sampled_from([1, 1, 2])),
    }
    pair_counts = count_pairs(histories, options)
    statistics, item_ids = fit_statistics(
        histories, session_gap=f"{SESSION_GAP_SECONDS}s", **options
    )
    counted_histories = histories if options["user_weights"][0] else histories[1:]
    for code, item in enumerate(item_ids):
        expected = {
            target: counts for (source, target), counts in pair_counts.items() if source == item
        }
        pairs = slice(*statistics.indptr[code : code + 2])
        targets = [item_ids[target] for target in statistics.target[pairs]]
        assert sorted(targets) == sorted(expected)
        expected_counts = np.reshape([expected[target] for target in targets], (-1, 4))
        np.testing.assert_allclose(statistics.counts[pairs], expected_counts, 1e-5, 1e-6)
        assert (np.diff(expected_counts @ [0.5, 1, 0.6, 1]) < 1e-4).all()

        edge_weights = {target: counts[1] + counts[0] / 2 for target, counts in expected.items()}
        total_weight = 1 + sum(edge_weights.values())
        expected_lengths = {
            target: math.log(total_weight / weight)
            for target, weight in edge_weights.items()
            if weight
        }
        edges = range(*statistics.edge_indptr[code : code + 2])
        actual_lengths = {
            item_ids[statistics.edge_target[edge]]: statistics.edge_length[edge] for edge in edges
        }
        assert actual_lengths == pytest.approx(expected_lengths, abs=1e-5)
        # The self-transition rate depends on the order of a basket's lines.
        expected_usage = compute_usage(counted_histories, item, ties)[
            : 3 if ties == "basket" else 4
        ]
        usage = statistics.usage[
            code, [USER_COUNT, REPEAT_RATE, SEQUENCE_END_RATE, SELF_TRANSITION_RATE]
        ]
        assert usage[: len(expected_usage)] == pytest.approx(expected_usage, abs=1e-6)


@pytest.mark.parametrize(("basket_size", "expected_factor"), [(96, 2), (480, 4)])
def test_large_basket_is_sampled_with_bounded_weight(basket_size, expected_factor):
    histories = [
        [Event(user * basket_size + item, user, 0, False, False) for item in range(basket_size)]
        for user in range(2)
    ]
    statistics, _ = fit_statistics(histories, ties="basket")
    assert set(np.diff(statistics.indptr)) <= {47, 48}  # The sample may include the item itself.
    assert len(set(statistics.target)) == 2 * basket_size
    expected = 2 * expected_factor / math.sqrt(basket_size)
    assert statistics.counts[:, UNDIRECTED] == pytest.approx(expected)
