"""`min_support`, outlier accounts and outlier ratings."""

import naive
import numpy as np
import polars as pl
import pytest
from naive import NaiveEvent
from pytest import approx
from strategies import generate_events, get_hit_ids

import pathkin
from pathkin.compute.pool import SERIAL_POOL
from pathkin.retrieval.cosine.build import build_cosine_index

VARIANTS = ["centered", "plain", "corated"]


def fit_cosine(events, **options):
    return pathkin.fit(events, parts=["cosine"], **options)


def get_scores(model):
    rows = model.similar_items_batch(k=10**6, method="cosine").rows()
    return {(source, target): score for source, _, target, score in rows}


@pytest.mark.parametrize("min_support", [2, 3, 10**30])
@pytest.mark.parametrize(
    ("variant", "is_rated"), [*((variant, True) for variant in VARIANTS), ("plain", False)]
)
@pytest.mark.parametrize("user_count", [60, 400])  # Dense rows and sparse rows.
def test_min_support_removes_exactly_the_rare_pairs(variant, is_rated, user_count, min_support):
    table = generate_events(users=user_count, items=150, events=1000)
    table = table if is_rated else table.drop("rating")
    log = fit_cosine(table)._state.log
    users = {item: set(group["user"]) for (item,), group in table.group_by("item")}
    cosines = naive.compute_cosines([NaiveEvent(*row) for row in table.rows()], variant)
    index = build_cosine_index(log, variant, SERIAL_POOL, min_support)
    codes = np.arange(log.n_items)
    ids = [log.items[code] for code in codes]
    lists = index.find_neighbours(codes, len(ids), np.empty(0, np.bool_), 0, len(ids))
    actual = np.zeros((len(ids), len(ids)))
    actual[np.repeat(codes, lists.row_lengths), lists.codes] = lists.scores
    expected = np.array(
        [
            [cosines[a].get(b, 0) * (len(users[a] & users[b]) >= min_support) for b in ids]
            for a in ids
        ]
    )
    np.testing.assert_allclose(actual, expected.clip(0), atol=1e-6)
    sources, targets = np.nonzero(codes[:, None] != codes)
    pair_cosines = index.compute_pair_cosines(sources, targets.astype(np.uint32))
    np.testing.assert_allclose(pair_cosines, expected[sources, targets], atol=1e-6)


@pytest.mark.parametrize("variant", [None, *VARIANTS])
@pytest.mark.parametrize("rating", [1.0, None])
def test_crawlers_change_no_score_in_fit_or_update(variant, rating):
    events = generate_events(users=600, items=200, events=3000)
    crawlers = pl.DataFrame({"user": range(-30, 0)}).join(
        events.unique("item").drop("user"), how="cross"
    )
    crawlers = crawlers.with_columns(rating=pl.lit(rating, pl.Float64))
    model = fit_cosine(events, cosine=variant)
    expected = get_scores(model)
    assert get_scores(fit_cosine(pl.concat([crawlers, events]), cosine=variant)) == approx(expected)
    assert get_scores(model.update(crawlers)) == approx(expected)


def test_crawler_adds_no_matrix_entry(data):
    events = pl.read_parquet(data / "yoochoose-train.parquet").select(
        user="SessionId", item="ItemId"
    )
    crawler = events.unique("item").with_columns(user=pl.lit(-1, events["user"].dtype))
    matrix = fit_cosine(pl.concat([events, crawler]))._state.cosine_index.matrix
    assert matrix.user_indptr[-1] == len(matrix.users) == events.n_unique()


@pytest.mark.parametrize("variant", [None, *VARIANTS])
@pytest.mark.parametrize("rating", [-1.0, 8.0, 99.0, 1e300, -1e300])
def test_outlier_rating_changes_only_its_own_item(variant, rating):
    events = generate_events(users=60, items=40, events=600)
    outlier = events.head(1).with_columns(user=-1, item=0, rating=rating).cast(events.schema)
    model = fit_cosine(events, cosine=variant)
    expected = {pair: score for pair, score in get_scores(model).items() if 0 not in pair}
    for changed in (
        model.update(outlier),
        fit_cosine(pl.concat([events, outlier]), cosine=variant),
    ):
        scores = get_scores(changed)
        assert {pair: score for pair, score in scores.items() if 0 not in pair} == approx(expected)
        assert all(0 < score < 1.000001 for score in scores.values())
        assert changed.similar_items(0, method="cosine")


def test_extreme_rating_counts_as_the_end_of_the_range():
    events = generate_events(users=60, items=40, events=600)
    model = fit_cosine(events)
    extreme, maximum = (events.head(1).with_columns(user=-1, rating=value) for value in (99.0, 5.0))
    assert get_scores(model.update(extreme)) == get_scores(model.update(maximum))


@pytest.mark.parametrize("variant", VARIANTS)
def test_extreme_rating_range_has_finite_scores(variant):
    rows = [("x", "a", 1e300), ("x", "b", 1e300), ("y", "a", 1.0), ("y", "b", 1.0)]
    model = fit_cosine(pl.DataFrame(rows, ["user", "item", "rating"], orient="row"), cosine=variant)
    assert get_scores(model) == approx({("a", "b"): 1, ("b", "a"): 1})


def test_one_different_rating_does_not_select_centered():
    events = generate_events().with_columns(rating=1.0 + (pl.int_range(pl.len()) == 0))
    assert fit_cosine(events).info()["cosine"] == "plain"


def test_type_ratings_do_not_select_centered():
    histories = {"ann": "ab", "bob": "ab", "eve": "xy"}
    events = [
        {"user": user, "item": item, "type": "abandoned" if user == "eve" else "finished"}
        for user, items in histories.items()
        for item in items
    ]
    model = fit_cosine(events, type_ratings={"finished": 1, "abandoned": -1})
    assert get_hit_ids(model.similar_items("a", method="cosine")) == ["b"]
