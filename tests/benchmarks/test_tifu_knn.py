"""The benchmark's TIFU-KNN against a loop over the paper's formulas."""

import importlib
from pathlib import Path

import numpy as np
import polars as pl


def compute_naive_vector(baskets, group_count, basket_decay, group_decay):
    groups = np.split(baskets, min(group_count, len(baskets)))
    group_vectors = [
        np.mean([basket_decay**age * basket for age, basket in enumerate(group[::-1])], axis=0)
        for group in groups
    ]
    return np.mean([group_decay**age * v for age, v in enumerate(group_vectors[::-1])], axis=0)


def test_lists_match_naive_implementation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    tifu_knn = importlib.import_module("real_logs.tifu_knn")
    protocols = importlib.import_module("real_logs.protocols")
    rng = np.random.default_rng(0)
    histories = [rng.random((rng.choice([3, 4, 7, 10]), 40)) < 0.3 for _ in range(25)]
    rows = [
        (user, item, time)
        for user, baskets in enumerate(histories)
        for time, item in np.argwhere(baskets).tolist()
    ]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    (split,) = protocols.split_last(events, 0, has_baskets=True)
    setting = tifu_knn.Setting(tifu_knn.Decay(3, 0.9, 0.7), 5, 0.6)
    lists = tifu_knn.recommend_items(split.train, split.tasks["all items"], setting)
    vectors = np.array(
        [compute_naive_vector(baskets[:-1], *setting.decay) for baskets in histories]
    )
    for user, vector in enumerate(vectors):
        neighbours = np.argsort(np.linalg.norm(vectors - vector, axis=1))[1:6]
        scores = 0.6 * vector + 0.4 * vectors[neighbours].mean(axis=0)
        items = lists.filter(query=user).sort("rank")["item"]
        np.testing.assert_allclose(scores[items], np.sort(scores)[::-1][:10], rtol=1e-5)
