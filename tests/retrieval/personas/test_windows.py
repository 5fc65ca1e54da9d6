from datetime import datetime, timedelta
from itertools import combinations, groupby

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pathkin
from pathkin.retrieval.personas import clustering, windows

BASIS_VECTORS = dict(zip("abc", np.eye(3), strict=True))
RANDOM_VECTORS = dict(enumerate(np.random.default_rng(0).standard_normal((60, 6))))


def get_spans(model, user="u"):
    return [[(span.start, span.end) for span in persona.spans] for persona in model.personas(user)]


def normalize_vector(vector):
    return vector / np.linalg.norm(vector)


def test_similar_windows_merge(fit_personas):
    options = {"persona_window": "3", "max_personas": 2, "item_vectors": BASIS_VECTORS}
    model = fit_personas({"u": "aaabbbaacaaabb"}, **options)
    assert get_spans(model) == [[(1, 3), (7, 12)], [(4, 6), (13, 14)]]
    first, second = model.personas("u")
    assert [(hit.id, hit.score) for hit in first.top_items] == [("a", 8), ("c", 1)]
    assert (first.events, second.events) == (9, 5)


def test_latest_window_is_separate_persona_by_default(fit_personas):
    model = fit_personas(
        {"u": "a" * 10 + "b" * 10 + "a" * 10 + "c" * 5, "v": "abc"}, item_vectors=BASIS_VECTORS
    )
    assert get_spans(model) == [[(1, 10), (21, 30)], [(11, 20)], [(31, 35)]]
    assert get_spans(model, "v") == [[(1, 3)]]


def test_latest_persona_weights_recent_events_more(fit_personas):
    vector = fit_personas({"u": "cccccabcba"}, item_vectors=BASIS_VECTORS).personas("u")[-1].vector
    assert vector[0] > vector[1] > 0


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(1, 7), st.integers(1, 4))
def test_personas_match_oracle(fit_personas, sampled_items, window_size, max_personas):
    # No two windows are equal, so that rounding cannot decide a merge.
    items = [
        item if index % window_size else 10 + index for index, item in enumerate(sampled_items)
    ]
    model = fit_personas(
        {"u": items},
        persona_window=window_size,
        max_personas=max_personas,
        item_vectors=RANDOM_VECTORS,
    )
    recency_weights = np.linspace(clustering.OLDEST_EVENT_WEIGHT, 1, len(items) + 1)[1:]
    event_vectors = np.array(
        [
            RANDOM_VECTORS[item] * items.count(item) ** (clustering.REPEAT_EXPONENT - 1)
            for item in items
        ]
    )
    event_vectors *= recency_weights[:, None]
    clusters = [
        list(cluster)
        for _, cluster in groupby(range(len(items)), lambda index: index // window_size)
    ]
    direction_by_event = {
        index: normalize_vector(event_vectors[cluster].sum(0))
        for cluster in clusters
        for index in cluster
    }

    def compute_scatter(cluster):
        points = np.array([direction_by_event[index] for index in cluster])
        return ((points - points.mean(0)) ** 2).sum()

    while len(clusters) > max_personas:
        target, source = min(
            combinations(clusters, 2),
            key=lambda pair: compute_scatter(pair[0] + pair[1]) - sum(map(compute_scatter, pair)),
        )
        target += source
        clusters.remove(source)
    personas, raw_weights = model.personas("u"), np.sqrt([len(cluster) for cluster in clusters])
    assert [persona.weight for persona in personas] == pytest.approx(
        raw_weights / raw_weights.sum()
    )
    for persona, cluster in zip(personas, clusters, strict=True):
        assert [
            index - 1 for span in persona.spans for index in range(span.start, span.end + 1)
        ] == sorted(cluster)
        expected = normalize_vector(
            event_vectors[cluster].sum(0)
        ) + clustering.FULL_HISTORY_WEIGHT * normalize_vector(event_vectors.sum(0))
        assert persona.vector == pytest.approx(normalize_vector(expected), abs=1e-5)


@pytest.mark.parametrize("week", ["7d", timedelta(days=7)])
@pytest.mark.parametrize("thursday", [datetime(2024, 1, 4), datetime(1969, 12, 25)])
def test_calendar_windows_skip_empty_weeks(week, thursday):
    days = [thursday + timedelta(day) for day in (0, 6.9, 7, 70)]
    log = pl.DataFrame({"user": "u", "item": list("aabc"), "time": days})
    options = {"persona_window": week, "max_personas": None, "item_vectors": BASIS_VECTORS}
    model = pathkin.fit(log, parts=["personas"], **options)
    assert get_spans(model) == [[(days[0], days[1])], [(days[2], days[2])], [(days[3], days[3])]]
    assert np.array([persona.vector for persona in model.personas("u")]) == pytest.approx(np.eye(3))


def test_non_date_times_give_positional_spans():
    log = pl.DataFrame({"user": "u", "item": list("abc"), "time": [10, 20, 30]})
    assert get_spans(pathkin.fit(log, parts=["personas"])) == [[(1, 3)]]


@pytest.mark.parametrize("window", [None, 1, "1s"])
@pytest.mark.parametrize("max_personas", [3, 100, None])
def test_window_limit_preserves_all_events(window, max_personas):
    event_indices = np.arange(20_001)
    log = pl.DataFrame(
        {"user": "u", "item": event_indices % 50, "time": event_indices + 1_700_000_000}
    )
    model = pathkin.fit(log, parts=["personas"], persona_window=window, max_personas=max_personas)
    personas = model.personas("u")
    assert 3 <= len(personas) <= (max_personas or windows.MAX_UNMERGED_WINDOWS)
    assert sum(persona.events for persona in personas) == len(log)


@pytest.mark.parametrize(
    ("window", "message"), [("7d", "no times"), (2.5, "integer"), ("1.5", "integer")]
)
def test_invalid_window_is_rejected(fit_personas, window, message):
    with pytest.raises(pathkin.ConfigError, match=f"--persona-window.*{message}"):
        fit_personas({"u": "ab"}, persona_window=window)


def test_mutating_returned_vector_does_not_change_model(model):
    original_vector = model.personas(0)[0].vector.copy()
    model.personas(0)[0].vector[:] = 0
    assert original_vector.any()
    assert (model.personas(0)[0].vector == original_vector).all()
