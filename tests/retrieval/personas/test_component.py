import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from strategies import get_hit_ids

import pathkin
from pathkin.results import to_json_value
from pathkin.retrieval.personas import build, embedding

WINDOW_OPTIONS = [
    {},
    {"max_personas": 1},
    {"max_personas": None},
    {"persona_window": 4},
    {"persona_window": "7d", "max_personas": None},
]


@pytest.mark.parametrize("options", WINDOW_OPTIONS)
def test_scores_equal_set_similarity_of_personas(clustered_events, options, assert_exact_scores):
    model = pathkin.fit(clustered_events, parts=["personas"], **options)
    assert_exact_scores(model, range(0, 90, 15), range(90))


def compute_same_group_fraction(model):
    neighbours = model.similar_users_batch(k=5)
    assert neighbours["query"].n_unique() == 90
    return (neighbours["query"] % 3 == neighbours["id"] % 3).mean()


def test_neighbours_belong_to_same_group(model):
    assert compute_same_group_fraction(model) > 0.95


def test_log_above_all_limits_is_sampled_and_folded_in(
    clustered_events, monkeypatch, assert_exact_scores
):
    monkeypatch.setattr(embedding, "MAX_SAMPLE_USERS", 40)
    monkeypatch.setattr(embedding, "MAX_SAMPLE_ITEMS", 60)
    monkeypatch.setattr(embedding, "MAX_EVENTS_PER_USER", 30)
    monkeypatch.setattr(build, "MIN_VALUE_BUDGET", 0)
    monkeypatch.setattr(build, "BUDGET_PER_EVENT", 0)
    model = pathkin.fit(clustered_events, parts=["personas"])
    assert len(model.personas(0)[0].vector) < 64
    assert compute_same_group_fraction(model) > 0.9
    assert_exact_scores(model, [0, 1], range(90))


def test_batch_equals_single_queries(model):
    users, filters = [7, 3, 7, "11"], {"exclude": [1, 4], "only": range(60)}
    expected = [
        (int(user), rank, hit.id, pytest.approx(hit.score, abs=1e-6))
        for user in users
        for rank, hit in enumerate(model.similar_users(user, 4, **filters), 1)
    ]
    assert model.similar_users_batch(users, 4, **filters).rows() == expected
    assert len(expected) == 16


@pytest.mark.parametrize("options", [{"users": []}, {"k": 0}, {"only": []}])
def test_empty_batch_preserves_schema(model, options):
    frame = model.similar_users_batch(**options)
    assert frame.is_empty()
    assert frame.schema == model.similar_users_batch([1]).schema


def test_filters_apply_before_top_k(model):
    all_neighbours = get_hit_ids(model.similar_users(0, 10**12))
    assert 20 < len(all_neighbours) < 90
    assert (
        get_hit_ids(model.similar_users(0, 3, exclude=all_neighbours[:10])) == all_neighbours[10:13]
    )
    assert (
        get_hit_ids(model.similar_users(0, 2, only=[0, *all_neighbours[-3:]]))
        == all_neighbours[-3:-1]
    )
    assert model.similar_users(0, 0) == []


def test_invalid_queries_raise_specific_errors(model, clustered_events):
    with pytest.raises(pathkin.ConfigError, match="k must be"):
        model.similar_users(0, -1)
    for query_method in (model.similar_users, model.personas, model.similar_users_blocks):
        with pytest.raises(pathkin.UnknownIdError, match="no user '900'"):
            query_method(900)
    with pytest.raises(pathkin.NotFittedError, match="personas"):
        pathkin.fit(clustered_events, parts=["cosine"]).similar_users(0)


def test_ties_break_by_event_count_then_first_event(fit_personas):
    model = fit_personas({"z": "a", "y": "a", "x": "aa", "w": "a"}, item_vectors={"a": [1, 0]})
    assert get_hit_ids(model.similar_users("w")) == ["x", "z", "y"]
    assert get_hit_ids(model.similar_users("w", 1)) == ["x"]
    assert model.similar_users_batch(["z"])["id"].to_list() == ["x", "y", "w"]


def test_users_without_common_items_are_excluded(fit_personas):
    model = fit_personas({"p": "abc", "q": "abd", "r": "xyz", "s": "xyw", "t": "m"})
    assert [get_hit_ids(model.similar_users(user)) for user in "pqrst"] == [
        ["q"],
        ["p"],
        ["s"],
        ["r"],
        [],
    ]


def test_isolated_users_have_no_spurious_neighbours(fit_personas):
    model = fit_personas(
        {user: [f"{user}a", f"{user}b"] for user in range(300)} | {300: "ab", 301: "ac"}
    )
    assert model.similar_users_batch()["query", "id"].rows() == [(300, 301), (301, 300)]
    assert fit_personas({user: [user] for user in range(100)}).similar_users_batch().is_empty()


def test_minimal_logs_have_exact_scores(fit_personas, cases, assert_exact_scores):
    assert fit_personas({"u": "a"}).similar_users("u") == []
    assert fit_personas({"u": "a"}).explain_users("u", "u").score == pytest.approx(1)
    assert fit_personas({"u": "a", "v": "a"}).similar_users("u")[0].score == pytest.approx(1)
    users = pl.read_csv(cases / "five-films.csv").to_series().unique()
    assert_exact_scores(pathkin.fit(cases / "five-films.csv", parts=["personas"]), users, users)


@pytest.mark.parametrize(("low_rating", "high_rating"), [(1, 5), (-1, 1), (0, 1), (2, 10)])
def test_opposite_ratings_are_not_similar(low_rating, high_rating):
    ratings = {"high1": high_rating, "high2": high_rating, "low1": low_rating, "low2": low_rating}
    rows = [
        {"user": user, "item": item, "rating": rating}
        for user, rating in ratings.items()
        for item in "abc"
    ]
    model = pathkin.fit(rows, parts=["personas"])
    assert get_hit_ids(model.similar_users("high1")) == ["high2"]
    assert get_hit_ids(model.similar_users("low1")) == ["low2"]
    assert model.personas("low1")[0].top_items == []


def test_low_play_count_is_not_negative_feedback():
    play_counts = {"p": 1, "q": 2, "r": 3, "s": 900}
    rows = [{"user": user, "item": "a", "rating": count} for user, count in play_counts.items()]
    assert len(pathkin.fit(rows, parts=["personas"]).similar_users("s")) == 3


def test_results_are_independent_of_ids_threads_and_row_order(model, clustered_events):
    renamed = clustered_events.with_columns(
        user=1000 - pl.col("user"), item=pl.format("i{}", -pl.col("item"))
    )
    renamed_model = pathkin.fit(renamed.sort("time"), parts=["personas"], threads=3)
    neighbours = renamed_model.similar_users_batch(range(1000, 910, -1))
    assert neighbours.with_columns(query=1000 - pl.col("query"), id=1000 - pl.col("id")).rows() == (
        model.similar_users_batch().rows()
    )


def test_loaded_model_is_thread_safe(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = pathkin.load(tmp_path / "model")
    with ThreadPoolExecutor(16) as executor:
        assert list(executor.map(loaded.similar_users, range(90))) == [
            model.similar_users(user) for user in range(90)
        ]
    assert loaded.personas(3) == model.personas(3)
    assert "of 90 users" in loaded.info()["personas"]


def test_explanation_sums_to_score_and_serializes_to_json(model):
    top_hit = model.similar_users(0)[0]
    explanation = model.explain_users(0, top_hit.id)
    assert explanation.score == pytest.approx(top_hit.score, abs=1e-5)
    assert explanation.score == pytest.approx(
        explanation.decay * sum(match.gave for match in explanation.matches)
    )
    assert (explanation.personas_a, explanation.personas_b) == (
        model.personas(0),
        model.personas(top_hit.id),
    )
    common_items = set(model.history(0)["item"]) & set(model.history(top_hit.id)["item"])
    for match in explanation.matches:
        weight = min(explanation.personas_a[match.a].weight, explanation.personas_b[match.b].weight)
        assert match.gave == pytest.approx(explanation.cosines[match.a][match.b] * weight, abs=1e-6)
        assert set(get_hit_ids(match.shared_items)) <= common_items
    assert explanation.matches[0].shared_items
    persona = json.loads(json.dumps(to_json_value(explanation), allow_nan=False))["personas_a"][0]
    assert persona["spans"][0]["start"].startswith("2023-11")
    assert isinstance(persona["top_items"][0]["id"], str)
