"""Outlier accounts, outlier ratings and the line order of baskets."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from strategies import get_hit_ids

import pathkin
from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.basket_ordering import sort_baskets
from pathkin.retrieval.personas import build, embedding


def fit_events(events, **options):
    return pathkin.fit(events, parts=["personas"], **options)


def get_scores(model):
    rows = model.similar_users_batch(range(90), 1000).rows()
    return {(user, other): score for user, _, other, score in rows if score > 0.01}


def make_crawler_events(users, items):
    return pl.DataFrame(
        [(user, item, 1_720_000_000) for user in users for item in items],
        ["user", "item", "time"],
        orient="row",
    )


def test_crawlers_change_no_neighbour_in_fit_or_update(model, clustered_events):
    crawlers = make_crawler_events([-1, -2], range(3000))
    expected = get_scores(model)
    for changed in (fit_events(pl.concat([crawlers, clustered_events])), model.update(crawlers)):
        assert get_scores(changed) == approx(expected, abs=1e-3)
        assert get_hit_ids(changed.similar_users(0, only=[-1, 3])) == [3]
        assert changed.similar_users(-1)


def test_saved_model_excludes_crawler(model, tmp_path):
    model.update(make_crawler_events([-1], range(3000))).save(tmp_path / "model")
    assert -1 not in get_hit_ids(pathkin.load(tmp_path / "model").similar_users(0, 1000))


def test_crawler_does_not_displace_sampled_items(model, clustered_events, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_SAMPLE_ITEMS", 120)
    crawler = make_crawler_events([-1] * 50, range(1000, 4000))
    changed = fit_events(pl.concat([clustered_events, crawler]))
    assert get_scores(changed) == approx(get_scores(model), abs=1e-3)


@pytest.mark.parametrize("rating", [-1.0, 99.0, 1e300, -1e300])
def test_outlier_rating_counts_as_the_end_of_the_scale(clustered_events, rating):
    events = clustered_events.with_columns(rating=1.0 + pl.int_range(pl.len()) % 5)
    outlier, inlier = (
        events.head(1).with_columns(user=-1, rating=value).cast(events.schema)
        for value in (rating, min(max(rating, 1.0), 5.0))
    )
    actual, expected = (
        get_scores(fit_events(pl.concat([events, row]))) for row in (outlier, inlier)
    )
    assert actual == approx(expected)
    model = fit_events(events)
    assert get_scores(model.update(outlier)) == get_scores(model.update(inlier))


def test_positive_type_rating_is_not_a_dislike(clustered_events):
    event_type = pl.when(pl.col("user") == 0).then(pl.lit("view")).otherwise(pl.lit("buy"))
    model = fit_events(
        clustered_events.with_columns(type=event_type), type_ratings={"view": 1, "buy": 5}
    )
    assert model.personas(0)[0].top_items
    assert model.similar_users(0)[0].id % 3 == 0


def test_line_order_of_baskets_changes_no_persona(clustered_events):
    events = clustered_events.with_columns(pl.col("time") // 5_000_000 * 5_000_000)
    persona_arrays = []
    for lines in (events, events.reverse()):
        state = fit_events(lines.sort("user", "time", maintain_order=True), ties="basket")._state
        log = sort_baskets(state.log, SERIAL_POOL)
        index = build.build_personas(log, state.config, None, SERIAL_POOL)
        persona_arrays.append([index.sets.get_set(key)[0] for key in index.key_by_user])
    np.testing.assert_array_equal(*map(np.concatenate, persona_arrays))
