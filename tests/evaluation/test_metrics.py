"""Metrics against scikit-learn, and the coverage probability of confidence intervals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, top_k_accuracy_score

import pathkin
from pathkin.datasets import sample
from pathkin.evaluation.intervals import estimate_bounded_mean, estimate_mean_difference
from pathkin.evaluation.metrics import compute_query_metrics

ITEM_COUNT = 15
SCORES = np.arange(ITEM_COUNT, 0, -1)  # Item i has the rank i + 1.


def compute_mean_metrics(targets, k):
    queries = np.repeat(np.arange(len(targets)), [len(items) for items in targets])
    ranks = np.array([item + 1 if item < k else 0 for items in targets for item in items])
    return {
        name: values.mean() for name, values in compute_query_metrics(queries, ranks, k)[1].items()
    }


@given(
    st.lists(st.sets(st.integers(0, ITEM_COUNT - 1), min_size=1), min_size=1), st.integers(1, 20)
)
def test_ndcg_matches_scikit_learn(targets, k):
    relevance = [[item in items for item in range(ITEM_COUNT)] for items in targets]
    expected = ndcg_score(relevance, [SCORES] * len(targets), k=k)
    assert compute_mean_metrics(targets, k)["ndcg"] == pytest.approx(expected)


@given(
    st.lists(st.integers(0, ITEM_COUNT - 1), min_size=1, max_size=20),
    st.integers(1, ITEM_COUNT - 1),
)
def test_hit_rate_and_mrr_match_scikit_learn(items, k):
    scores, targets = [SCORES] * len(items), [{item} for item in items]
    hit_rate = top_k_accuracy_score(items, scores, k=k, labels=np.arange(ITEM_COUNT))
    assert compute_mean_metrics(targets, k)["hit_rate"] == pytest.approx(hit_rate)
    mrr = label_ranking_average_precision_score(np.eye(ITEM_COUNT)[items], scores)
    assert compute_mean_metrics(targets, ITEM_COUNT)["mrr"] == pytest.approx(mrr)


def test_interval_coverage_with_correlated_queries():
    rng = np.random.default_rng(0)
    coverage_counts = np.zeros(2)
    for _ in range(400):
        users = np.repeat(np.arange(60), rng.geometric(0.05, 60))
        first_hits, second_hits = (
            rng.random(len(users)) < rng.beta(1, 3, 60)[users] for _ in range(2)
        )
        _, low, high = estimate_bounded_mean(first_hits * 1.0, users)
        _, gap_low, gap_high = estimate_mean_difference(first_hits * 1.0 - second_hits, users)
        coverage_counts += [low <= 0.25 <= high, gap_low <= 0 <= gap_high]
    assert coverage_counts / 400 == pytest.approx([0.95, 0.95], abs=0.03)


def test_interval_has_positive_width_for_zero_hits_or_one_user():
    value, low, high = estimate_bounded_mean(np.zeros(100), np.arange(100))
    assert value == low == 0
    assert 0.02 < high < 0.05
    assert estimate_bounded_mean(np.array([0.0, 1.0]), np.zeros(2)) == (0.5, 0, 1)


def test_slices_aggregate_to_overall_metrics():
    report = pathkin.evaluate(sample()[0], methods=["paths", "popular"])
    overall = report.metrics.row(0, named=True)
    for frame in (report.by_target, report.by_history):
        groups = frame.filter(method="paths")
        assert groups.height > 1
        assert groups["queries"].sum() == report.protocol["queries"]
        assert np.average(groups["ndcg"], weights=groups["queries"]) == pytest.approx(
            overall["ndcg"]
        )
    paths, popular, *_ = report.metrics.to_dicts()
    assert paths["gap"] == 0
    assert popular["gap"] == pytest.approx(popular["ndcg"] - paths["ndcg"])
    assert popular["gap_low"] < popular["gap"] < popular["gap_high"] < 0
