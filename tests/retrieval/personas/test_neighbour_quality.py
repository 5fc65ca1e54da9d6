from collections import Counter

import numpy as np
import polars as pl
import pytest

import pathkin
from pathkin.evaluation import neighbour_quality
from pathkin.evaluation.neighbour_quality import evaluate_neighbour_quality


def group_histories(log):
    groups = log.sort("user", "time", maintain_order=True).partition_by("user")
    return [group["item"].to_list() for group in groups if len(group) >= 10]


def compute_tfidf_scores(histories):
    counts = np.array([np.bincount(items, minlength=120) for items in histories])
    rows = np.log1p(counts) * (1 + np.log((1 + len(histories)) / (1 + (counts > 0).sum(0))))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows @ rows.T - np.eye(len(histories))


def compute_persona_scores(histories):
    rows = [{"user": user, "item": item} for user, items in enumerate(histories) for item in items]
    scores = np.zeros((len(histories), len(histories)))
    for query_user, _, neighbour, score in (
        pathkin.fit(rows, parts=["personas"]).similar_users_batch(k=50).rows()
    ):
        scores[query_user, neighbour] = score
    return scores


@pytest.mark.parametrize(
    ("method", "compute_scores"),
    [("sparse tf-idf", compute_tfidf_scores), ("personas", compute_persona_scores)],
)
def test_metrics_match_oracle(clustered_events, method, compute_scores):
    log = clustered_events.with_columns(time=pl.int_range(pl.len()) * 60 + 1_700_000_000)
    full_histories = group_histories(log)
    train_histories = [items[: len(items) - len(items) // 5] for items in full_histories]
    popularity, ndcg_values = Counter(item for items in train_histories for item in items), []
    for items, train_items, scores in zip(
        full_histories, train_histories, compute_scores(train_histories), strict=True
    ):
        if target_items := set(items) - set(train_items):
            item_scores = Counter()
            for neighbour in np.argsort(-scores)[:50]:
                item_scores.update(
                    dict.fromkeys(
                        set(train_histories[neighbour]) - set(train_items), scores[neighbour]
                    )
                )
            top_items = sorted(
                item_scores, key=lambda item: (-item_scores[item], -popularity[item])
            )[:10]
            dcg = sum(
                1 / np.log2(index + 2)
                for index, item in enumerate(top_items)
                if item in target_items
            )
            ndcg_values.append(
                dcg / sum(1 / np.log2(index + 2) for index in range(min(10, len(target_items))))
            )
    scores = compute_scores(
        [
            half
            for history in full_histories
            for half in np.split(np.array(history), [len(history) // 2])
        ]
    )
    half_matches = [
        first_half + 1 in np.argsort(-scores[first_half])[:10]
        for first_half in range(0, len(scores), 2)
    ]
    quality = evaluate_neighbour_quality(pathkin.read_events(log), parts=["paths"], window=3)
    assert quality.row(by_predicate=pl.col("method") == method)[1:] == pytest.approx(
        (np.mean(ndcg_values), np.mean(half_matches), len(ndcg_values))
    )


def test_undefined_metrics_are_null(cases, clustered_events):
    quality = evaluate_neighbour_quality(pathkin.read_events(cases / "five-films.csv"))
    assert quality.drop("method").rows() == [(None, None, 0)] * 3
    quality = evaluate_neighbour_quality(
        pathkin.read_events(clustered_events.unique(["user", "item"]))
    )
    assert quality.null_count().row(0) == (0, 0, 3, 0)


def test_anonymous_sessions_count_as_users(clustered_events):
    is_odd_user = pl.col("user") % 2 == 1
    mixed = clustered_events.with_columns(
        user=pl.when(is_odd_user).then("user"), session=pl.col("user") + 1
    )
    expected = evaluate_neighbour_quality(pathkin.read_events(clustered_events))
    for log in (mixed, mixed.drop("user")):
        assert evaluate_neighbour_quality(pathkin.read_events(log)).equals(expected)


def test_large_log_is_sampled(clustered_events, monkeypatch):
    monkeypatch.setattr(neighbour_quality, "MAX_USERS", 40)
    monkeypatch.setattr(neighbour_quality, "MAX_QUERIES", 15)
    quality = evaluate_neighbour_quality(pathkin.read_events(clustered_events))
    assert 5 < quality["users"][0] <= 15
    assert quality["ndcg"].min() > 0


@pytest.mark.parametrize("name", ["foursquare-nyc.parquet", "movielens-small/ratings.csv"])
def test_personas_outperform_sparse_cosine_on_real_logs(data, name):
    quality = evaluate_neighbour_quality(pathkin.read_events(data / name))
    personas, _, sparse = quality.rows(named=True)
    assert personas["ndcg"] > 1.05 * sparse["ndcg"]
    if name.startswith("foursquare"):
        assert personas["halves"] >= 0.95 * sparse["halves"]
