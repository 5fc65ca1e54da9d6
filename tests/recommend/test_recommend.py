import naive
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from naive import NaiveEvent
from strategies import (
    BASIC_METHODS,
    BEHAVIOUR_METHODS,
    draw_event_log,
    fit_model,
    generate_events,
    get_hit_ids,
    make_events_from_sequences,
)

import pathkin
from pathkin.datasets import sample

COMPONENTS = [*BASIC_METHODS, "ranker"]
parametrize_all_methods = pytest.mark.parametrize("method", BEHAVIOUR_METHODS)
parametrize_personalized_methods = pytest.mark.parametrize("method", COMPONENTS)


@pytest.fixture(scope="module")
def holdout():
    """A model fitted without each user's last event, and those held-out events."""
    events = sample()[0].sort("user", "time", maintain_order=True)
    is_last = pl.col("user").is_last_distinct()
    return pathkin.fit(events.filter(~is_last), parts=COMPONENTS), events.filter(is_last)


@settings(max_examples=40)
@given(draw_event_log())
def test_recommend_returns_all_eligible_items_with_valid_paths(events):
    model, graph = fit_model(events, parts=COMPONENTS), naive.build_graph(events)
    assert "fixed blend" in model.info()["ranker"]
    history = [event.item for event in events[:2]]
    for method in BEHAVIOUR_METHODS:
        for repeats in (False, True):
            hits = model.recommend(history=history, k=99, method=method, repeats=repeats)
            has_history_items = repeats or method == "frequent"
            excluded_items = set(() if has_history_items else history)
            assert sorted(get_hit_ids(hits)) == sorted(graph.keys() - excluded_items)
            assert hits == sorted(hits, key=lambda hit: -hit.score)
            for hit in hits:
                assert hit.filler == (hit.score == 0)
                assert hit.because in ([None] if hit.filler else [*history, None])
                assert hit.reason
                if hit.because is not None and hit.id in naive.compute_distances(
                    graph, hit.because
                ):
                    assert (hit.path[0], hit.path[-1]) == (hit.because, hit.id)
                assert hit.path[1:] == tuple(step.target for step in hit.steps)
                for step in hit.steps:
                    assert (step.length, step.users) == pytest.approx(
                        graph[step.source][step.target][:2]
                    )


@parametrize_all_methods
def test_empty_or_unknown_history_returns_filler(method):
    model = fit_model(
        make_events_from_sequences("AB", "P", "P", "PQ", "Q", "R", "ABPQR"[::-1]), parts=COMPONENTS
    )
    for history in ([], ["unknown"]):
        hits = model.recommend(history=history, k=2, method=method)
        assert [(hit.id, hit.filler) for hit in hits] == [(id, method != "trending") for id in "PQ"]
    assert "P" not in get_hit_ids(model.recommend(history=[], exclude=["P"], method=method))
    if method != "frequent":
        assert "P" not in get_hit_ids(model.recommend("u1", method=method))
        assert model.recommend("u6", method=method) == []


@parametrize_personalized_methods
def test_repeats_include_history_items(method):
    model = fit_model(make_events_from_sequences("AB", "P", "P", "P"), parts=COMPONENTS)
    hits = model.recommend(history=["B"], repeats=True, method=method)
    assert ("B", "B", False) in [(hit.id, hit.because, hit.filler) for hit in hits[:2]]


@pytest.mark.parametrize("method", BASIC_METHODS)
def test_neighbour_lists_extend_past_ineligible_items(method):
    model = fit_model(make_events_from_sequences(*[range(700)] * 4, *[[-1]] * 5))
    hits = model.recommend(history=range(450, -1, -1), k=3, method=method)
    assert [(hit.id, hit.because) for hit in hits] == [(451, 0), (452, 0), (453, 0)]
    assert hits[0].score > hits[1].score > hits[2].score > 0
    distant_hits = model.recommend(history=[0], only=[699, -1], method=method)
    assert [(hit.id, hit.filler) for hit in distant_hits] == [(699, False), (-1, True)]


@parametrize_personalized_methods
@pytest.mark.parametrize(("low_rating", "high_rating"), [(1, 5), (-1, 1)])
def test_disliked_item_is_neither_source_nor_result(method, low_rating, high_rating):
    events = [
        event._replace(rating=high_rating)
        for event in make_events_from_sequences("AB", "AB", "XY", "XY")
    ]
    events += [NaiveEvent("me", "X", None, low_rating), NaiveEvent("me", "A", None, high_rating)]
    model = fit_model(events, parts=COMPONENTS, cosine="plain")
    hits = model.recommend("me", method=method, repeats=True)
    assert {hit.id: hit.filler for hit in hits} == {"A": False, "B": False, "Y": True}
    query = {"history": ["X", "?", "A"], "ratings": [low_rating, None, high_rating]}
    assert model.recommend(**query, method=method, repeats=True) == hits


@parametrize_personalized_methods
def test_negative_rating_is_dislike_in_unrated_model(method):
    model = fit_model(make_events_from_sequences("AB"), parts=COMPONENTS)
    assert model.recommend(history=["A"], ratings=[-1], method=method)[0].filler


@parametrize_personalized_methods
def test_long_tail_lowers_popularity(holdout, method):
    model, _ = holdout
    event_counts = {hit.id: hit.score for hit in model.popular_items(9999)}
    frames = (
        model.recommend_batch(range(1, 99), method=method, long_tail=exponent)
        for exponent in (0, 0.5, 1)
    )
    mean_counts = [frame["id"].replace_strict(event_counts).mean() for frame in frames]
    assert mean_counts[0] > mean_counts[1] > mean_counts[2]


def test_trained_ranker_outperforms_popularity(holdout):
    model, held_out_events = holdout
    assert "learned" in model.info()["ranker"]

    def count_hits(method):
        frame = model.recommend_batch(method=method)
        return len(frame.join(held_out_events, left_on=["query", "id"], right_on=["user", "item"]))

    assert count_hits("ranker") > 1.5 * count_hits("popular") > 0


@parametrize_personalized_methods
def test_recommend_batch_accepts_all_container_types(method):
    model = pathkin.fit(generate_events(events=600), parts=COMPONENTS)
    rng = np.random.default_rng(0)
    items, rating_matrix = rng.integers(450, size=(120, 3)), rng.integers(1, 6, size=(120, 3))

    def recommend_rows(histories, ratings):
        return model.recommend_batch(histories=histories, ratings=ratings, method=method).rows()

    expected = recommend_rows(items.tolist(), rating_matrix.tolist())
    assert expected != recommend_rows(items.tolist(), None)
    for convert in (
        np.asfortranarray,
        list,
        pl.Series,
        lambda rows: (iter(row) for row in rows),
        lambda rows: pl.Series(rows.tolist(), dtype=pl.List(pl.UInt16)),
        lambda rows: rows.astype(float),
    ):
        assert recommend_rows(convert(items), convert(rating_matrix)) == expected
    assert recommend_rows(items.astype(str), rating_matrix) == expected
    ragged_histories = pl.Series([[9], [], [1, None, 2], None, [3]])[1:]
    ragged_ratings = pl.Series([[], [None, 5.0, 1.0], None, [4.0]])
    assert recommend_rows(ragged_histories, ragged_ratings) == recommend_rows(
        [[], [1, 2], [], np.int64(3)], [[], [None, 1], [], [4]]
    )
    assert (
        recommend_rows([], None) == recommend_rows(ragged_histories[:0], ragged_ratings[:0]) == []
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"user": "u0", "repeats": "yes"},
        {"user": "u0", "on_unknown": "skip"},
        {"user": "u0", "ratings": [1]},
        {"history": ["A"], "ratings": [1, 2]},
        {"history": ["A"], "ratings": ["good"]},
        {"history": ["A"], "long_tail": 2},
    ],
)
def test_recommend_rejects_invalid_options(options):
    with pytest.raises(pathkin.ConfigError):
        fit_model(make_events_from_sequences("AB")).recommend(method="paths", **options)
