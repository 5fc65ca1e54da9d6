import naive
import polars as pl
import pytest
from hypothesis import given
from naive import NaiveEvent
from pytest import approx
from strategies import draw_event_log, fit_model, generate_events, get_hit_ids

import pathkin

VARIANTS = [None, "centered", "plain", "corated"]


def assert_matches_oracle(model, events, variant, k):
    rank_by_item = {item: rank for rank, item in enumerate(naive.rank_items_by_popularity(events))}
    for item, cosines in naive.compute_cosines(events, variant).items():
        hits = model.similar_items(item, k, method="cosine")
        expected = sorted((score for score in cosines.values() if score > 1e-9), reverse=True)[:k]
        assert [hit.score for hit in hits] == approx(expected, abs=1e-6)
        assert [cosines[hit.id] for hit in hits] == approx(expected, abs=1e-6)
        assert hits == sorted(set(hits), key=lambda hit: (-hit.score, rank_by_item[hit.id]))


@pytest.mark.parametrize("variant", VARIANTS)
@given(events=draw_event_log())
def test_small_logs_match_oracle(variant, events):
    model = fit_model(events, parts=["cosine"], cosine=variant, ties="order")
    assert_matches_oracle(model, events, variant, 4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("event_count", [400, 2000])  # Sparse rows and dense rows.
def test_sparse_and_dense_rows_match_oracle(variant, event_count):
    table = generate_events(users=60, items=150, events=event_count).with_columns(
        pl.col("time") % 1000
    )
    events = [NaiveEvent(*row) for row in table.rows()]
    assert_matches_oracle(fit_model(events, parts=["cosine"], cosine=variant), events, variant, 5)


def test_five_films_corated_reference_scores(cases):
    model = pathkin.fit(cases / "five-films.csv", parts=["cosine"], cosine="corated")
    rows = model.similar_items_batch(method="cosine").rows()
    expected = {"12": 0.9919, "15": 0.9965, "23": 0.9204, "24": 0.9558, "25": 0.9312}
    expected |= {"34": 0.9818, "35": 0.9939}
    expected |= {pair[::-1]: score for pair, score in expected.items()}
    assert {source[1] + target[1]: score for source, _, target, score in rows} == approx(
        expected, abs=1e-4
    )


def test_movielens_reference_scores(data):
    model = pathkin.fit(data / "movielens-small" / "ratings.csv", parts=["cosine"])
    actual = model.similar_items_batch([1270, 4896], 5, method="cosine")
    expected_ids = [2012, 2011, 2797, 3868, 141544, 5816, 8368, 81834, 69844, 40815]
    expected_scores = [
        0.4282,
        0.4022,
        0.3326,
        0.3276,
        0.2864,
        0.5864,
        0.4863,
        0.4578,
        0.4326,
        0.4318,
    ]
    assert actual["id"].cast(pl.Int64).to_list() == expected_ids
    assert actual["score"].to_list() == approx(expected_scores, abs=1e-4)


def make_rated_events(*rows):
    return [NaiveEvent(user, item, None, float(rating)) for user, item, rating in rows]


def test_repeated_event_uses_latest_rating():
    model = fit_model(make_rated_events("xA2", "xA5", "xB5", "yA1", "yB1"), cosine="plain")
    assert model.similar_items("A", method="cosine")[0].score == approx(1)


def test_constant_ratings_have_no_centered_neighbours():
    events = [NaiveEvent(user, "A", None, 0.1) for user in "xyz"]
    events += make_rated_events("xB1", "yB5", "xC2", "yC4")
    model = fit_model(events)
    assert model.similar_items("A", method="cosine") == []
    assert get_hit_ids(model.similar_items("B", method="cosine")) == ["C"]


def test_corated_requires_two_common_users():
    model = fit_model(make_rated_events("xA2", "xB5", "yA1"), cosine="corated")
    assert model.similar_items("A", method="cosine") == []
