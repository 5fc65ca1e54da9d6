"""The cold-item ranker and borrowed paths."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from pathkin.compute.arrays import NO_CODE
from pathkin.events.weighting import build_event_weighting
from pathkin.recommend.event_rows import NO_EVENTS
from pathkin.recommend.histories import QueryTable
from pathkin.retrieval.content import borrowed_paths, cold_ranker
from pathkin.retrieval.content.associations import count_associations
from pathkin.retrieval.content.build import build_content_index
from pathkin.retrieval.content.cold_ranker import ColdRecommender
from pathkin.retrieval.content.cold_training import DEFAULT_WEIGHTS, fit_cold_ranker
from pathkin.retrieval.content.overlay import apply_overlay

ALLOW_ALL = np.empty(0, np.bool_)
SEQUENCES = st.lists(st.lists(st.integers(0, 6), min_size=2, max_size=12), min_size=1, max_size=8)
TITLES = {0: "camera", 1: "tripod", 2: "kettle", 3: "mug", 4: "big mug", 5: "big tripod"}


def fit_ranker(state):
    index = build_content_index(state.catalog)
    weighting = build_event_weighting(state.log, None, np.empty(0), np.empty(0))
    min_support = state.config.min_support
    return index, fit_cold_ranker(state.log, index, state.stored_histories, weighting, min_support)


def recommend_items(state, recommender, history, k=10, allowed=ALLOW_ALL, **options):
    histories = state.stored_histories._replace(
        queries=QueryTable._make(np.array([[0], [len(history)], [0], [0], [0], [0]])),
        events=NO_EVENTS._replace(item=np.array(history, np.uint32)),
    )
    return recommender.recommend_block(histories, k, allowed, 0, 1, **options)


@pytest.fixture(scope="module")
def cycle_state(fit_state):
    """Each user moves through successive categories. Items from 400 on are cold."""
    rng = np.random.default_rng(0)
    categories = (rng.integers(20, size=(1500, 1)) + np.arange(4)) % 20
    sequences = (categories + 20 * rng.integers(20, size=(1500, 4))).tolist()
    return fit_state(sequences, {item: f"c{item % 20} v{item % 7}" for item in range(460)})


@settings(max_examples=25)
@given(SEQUENCES, st.integers(1, 3))
def test_associations_match_plain_counts(fit_state, sequences, min_support):
    state = fit_state(sequences, TITLES)
    log, index = state.log, build_content_index(state.catalog)
    weights = defaultdict(dict)
    for user, (start, stop) in enumerate(pairwise(log.indptr)):
        items = log.item[start:stop].tolist()
        for position, source in enumerate(items):
            for offset in sorted(range(-16, 17), key=lambda offset: (abs(offset), offset < 0)):
                other = position + offset
                if 0 <= other < len(items) and items[other] != source:
                    weight = (1 if offset > 0 else 0.7) / abs(offset) ** 0.5
                    weights[source, items[other]].setdefault(user, weight)
    expected = np.zeros((log.n_items, log.n_items))
    for pair, weight_by_user in weights.items():
        expected[pair] = sum(weight_by_user.values()) * (len(weight_by_user) >= min_support)
    user_counts = sum(np.isin(range(log.n_items), row) for row in np.split(log.item, log.indptr))
    expected /= np.sqrt(np.outer(user_counts, user_counts))
    lists = count_associations(log, index, np.ones(len(log), np.bool_), min_support).lists
    np.testing.assert_allclose(lists.to_scipy(log.n_items).toarray(), expected, atol=1e-6)


@pytest.mark.parametrize(("min_support", "is_borrowed"), [(2, True), (3, False)])
def test_borrowed_behaviour_needs_min_support(fit_state, min_support, is_borrowed):
    state = fit_state([[0, 1], [2, 3]] * 2 + [[0], [1], [2], [3]], TITLES, min_support)
    index, ranker = fit_ranker(state)
    np.testing.assert_equal(ranker.weights, DEFAULT_WEIGHTS)
    batch = recommend_items(state, ColdRecommender(index, ranker), [0])
    scores = dict(zip(batch.codes.tolist(), batch.scores, strict=True))
    baseline = recommend_items(state, ColdRecommender(index, ranker), [])
    assert (scores[5] > baseline.scores[baseline.codes == 5][0]) == is_borrowed
    assert set(batch.source_items) == {NO_CODE}


def test_training_learns_that_the_next_category_differs(cycle_state):
    index, ranker = fit_ranker(cycle_state)
    catalog, recommender = cycle_state.catalog, ColdRecommender(index, ranker)
    for item in range(20):
        history = [catalog.get_code((item - 1) % 20), catalog.get_code(item)]
        code = recommend_items(cycle_state, recommender, history, 1).codes.item()
        assert catalog.get_id(code) % 20 == (item + 1) % 20


@pytest.mark.parametrize("max_candidates", [2000, 0])
def test_k_and_masks_only_select_from_one_order(cycle_state, monkeypatch, max_candidates):
    index, ranker = fit_ranker(cycle_state)
    recommender = ColdRecommender(index, ranker)
    exhaustive = recommend_items(cycle_state, recommender, [3, 410], 100)
    monkeypatch.setattr(cold_ranker, "MAX_EXHAUSTIVE_CANDIDATES", max_candidates)
    monkeypatch.setattr(cold_ranker, "_PRIOR_CANDIDATE_COUNT", 2)
    full = recommend_items(cycle_state, recommender, [3, 410], 100)
    assert sorted(full.codes) == [code for code in range(400, 460) if code != 410]
    assert (np.diff(full.scores) <= 0).all()
    score_by_code = dict(zip(exhaustive.codes, exhaustive.scores, strict=True))
    allowed = np.arange(460) % 2 == 1
    batch = recommend_items(cycle_state, recommender, [3, 410], 3, allowed)
    assert allowed[batch.codes].all()
    assert batch.scores.tolist() == [score_by_code[code] for code in batch.codes]
    assert batch.codes[0] == full.codes[allowed[full.codes]][0]


def test_added_and_barely_seen_items_are_ranked(fit_state):
    state = fit_state([[0, 1], [2, 3]], TITLES)
    index, ranker = fit_ranker(state)
    index = apply_overlay(index, np.array([6]), pl.DataFrame({"id": [6], "title": ["camera"]}))
    batch = recommend_items(state, ColdRecommender(index, ranker), [2, 0])
    assert (batch.codes[0], batch.source_items[0]) == (6, 0)
    recommender = ColdRecommender(index, ranker, first_code=2)
    assert sorted(recommend_items(state, recommender, [2]).codes) == [3, 4, 5, 6]
    assert 2 in recommend_items(state, recommender, [2], repeats=True).codes


@settings(max_examples=25)
@given(SEQUENCES, st.integers(0, 2**32), st.integers(1, 5))
def test_borrowed_paths_match_plain_dijkstra(fit_state, sequences, seed, k):
    state = fit_state(sequences, dict.fromkeys(range(9), ""))
    rng, graph, active_count = np.random.default_rng(seed), state.graph, state.log.n_items
    index = build_content_index(state.catalog, (rng.normal(size=(9, 3)), np.arange(9)))
    lengths = np.full((9, 9), np.inf)
    lengths[np.arange(active_count).repeat(np.diff(graph.indptr)), graph.target] = graph.length
    active = slice(active_count)
    for cold in range(active_count, 9):
        for lender, similarity in zip(*index.neighbours.get_row(cold), strict=True):
            for matrix in (lengths, lengths.T):
                borrowed = matrix[lender, active] / float(similarity) ** 2
                matrix[cold, active] = np.minimum(matrix[cold, active], borrowed)

    def compute_distance(source, target):
        codes = sorted({*range(active_count), source, target})
        distances = dijkstra(lengths[np.ix_(codes, codes)], indices=codes.index(source))
        return distances[codes.index(target)]

    def measure_path(path, source, target):
        items = [source, *(edge.target for edge in path)]
        assert [edge[:2] for edge in path] == list(pairwise(items)) and items[-1] == target
        assert all((edge.users == 0) == (max(edge[:2]) >= active_count) for edge in path)
        return sum(edge.length for edge in path)

    for source, target in ((8, 0), (0, 8), (7, 8)):
        route = borrowed_paths.find_borrowed_route(graph, index, source, target)
        distance = measure_path(route, source, target) if route else np.inf
        assert distance == pytest.approx(compute_distance(source, target))
    allowed = rng.random(active_count) < 0.7
    paths = borrowed_paths.find_nearest_paths(graph, index, 8, k, allowed)
    distances = sorted(compute_distance(8, target) for target in np.flatnonzero(allowed))
    expected = [distance for distance in distances if distance < np.inf][:k]
    assert [measure_path(path, 8, path[-1].target) for path in paths] == pytest.approx(expected)
    incoming = borrowed_paths.find_incoming_edges(graph, index, 8)
    expected_edges = [edge for edge in incoming if edge.source == 0]
    assert borrowed_paths.find_incoming_edges(graph, index, 8, np.array([0, 7])) == expected_edges


@pytest.mark.parametrize(("min_support", "is_learned"), [(21, True), (22, False)])
def test_terms_that_successive_items_share_gain_weight(fit_state, min_support, is_learned):
    titles = {item: f"brand{item % 10} size{item // 10}" for item in range(40)}
    state = fit_state([[item, item + 10] for item in range(30)] * 7, titles, min_support)
    index, ranker = fit_ranker(state)
    brand, size = (
        np.intersect1d(*(index.rows.get_row(state.catalog.get_code(id))[0] for id in ids)).item()
        for ids in ((10, 20), (10, 11))
    )
    scales = ranker.associations.term_scales
    assert (scales[brand] > 3 * scales[size]) == is_learned
