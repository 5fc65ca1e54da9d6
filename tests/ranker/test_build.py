"""Folds, determinism, updates, and the bounds on one account's effect."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from ranker.generated_logs import DAY_SECONDS, FIRST_TIME, generate_funnel_log, generate_order_log

import pathkin
from pathkin.compute.pool import SERIAL_POOL
from pathkin.datasets import sample
from pathkin.events.weighting import EventWeighting
from pathkin.ranker import build, factors
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.holdout import is_clock_informative, iter_folds


def collect_fold_arrays(log, config, monkeypatch):
    """Return the item statistics and trends that each fold's queries read, by cutoff."""
    arrays_by_cutoff = {}

    def record_tables(tables, queries, pool):
        arrays_by_cutoff[tables.trends.time.item()] = *tables.statistics, *tables.trends
        return []

    monkeypatch.setattr(build, "make_examples", record_tables)
    context = build.FitContext(
        content=ContentNeighbours.from_arrays(None, log.n_items),
        config=config,
        user_weights=np.empty(0),
        item_weights=np.empty(0),
        pool=SERIAL_POOL,
    )
    build.collect_examples(log, context)
    return arrays_by_cutoff


def test_fold_statistics_ignore_events_after_cutoff(funnel_model, monkeypatch):
    log, config = funnel_model._state.log, funnel_model._state.config
    changed_cutoff = list(iter_folds(log))[3].cutoff
    item = np.where(log.time > changed_cutoff, log.item // 2, log.item)
    arrays = {"item": item, "item_event_counts": np.bincount(item, minlength=log.n_items)}
    changed_log = log.replace_arrays(arrays, log.metadata | log.resolve_statistics())
    original, changed = (
        collect_fold_arrays(variant, config, monkeypatch) for variant in (log, changed_log)
    )
    assert min(original) < changed_cutoff < max(original)
    for cutoff, fold_arrays in original.items():
        is_equal = all(map(np.array_equal, fold_arrays, changed[cutoff], strict=True))
        assert is_equal == (cutoff <= changed_cutoff)


def test_training_histories_end_before_their_targets(funnel_model, monkeypatch):
    log, batches = funnel_model._state.log, []
    monkeypatch.setattr(
        build, "make_examples", lambda _, queries, pool: batches.append(queries) or []
    )
    pathkin.fit(generate_funnel_log(), parts=["ranker"])
    assert sum(len(batch.target_item) for batch in batches) > 1000
    for histories, target_indptr, target_item in batches:
        queries = histories.queries
        assert (target_item[target_indptr[:-1]] == log.item[queries.stop]).all()
        assert (log.time[queries.stop] > histories.trends.time[0]).all()
        assert (log.time[queries.stop - 1] <= queries.as_of).all()
        assert (queries.as_of <= log.time[queries.stop]).all()


@pytest.mark.parametrize(("interval", "expected"), [(2, False), (DAY_SECONDS, True)])
def test_clock_is_ignored_for_histories_entered_in_bulk(interval, expected):
    rng = np.random.default_rng(0)
    rows = [
        (user, int(item), FIRST_TIME + 5 * DAY_SECONDS * user + interval * index)
        for user in range(40)
        for index, item in enumerate(rng.permutation(80)[:40])
    ]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    log = pathkin.fit(events, parts=["paths"])._state.log
    assert log.has_clock
    assert is_clock_informative(log) is expected


def test_ranker_is_independent_of_thread_count_and_ids():
    # Without times there is one fold, which has enough queries for blocks of different sizes.
    events = generate_order_log(150).select("user", "item")
    renamed = events.select(-pl.col("user"), pl.col("item").str.reverse())
    expected = pathkin.fit(events, parts=["ranker"], threads=1)._state.ranker
    actual = pathkin.fit(renamed, parts=["ranker"], threads=4)._state.ranker
    assert expected.network is not None
    np.testing.assert_equal(dict(actual.arrays), dict(expected.arrays))


@pytest.mark.parametrize("rating", [3, 99])
def test_one_new_rating_changes_few_lists(trained_model, generated_split, rating):
    events, _ = generated_split
    event = events.sort("time")[-1].with_columns(user=-1, rating=rating)
    users = events["user"].unique().sort()[:500]
    before, after = (
        model.recommend_batch(users, k=10).group_by("query").agg(pl.col("id").sort()).sort("query")
        for model in (trained_model, trained_model.update(event))
    )
    assert (before["id"] != after["id"]).mean() < 0.05


def test_update_adds_types_and_ratings():
    events = generate_funnel_log()
    model = pathkin.fit(events.select("user", "item"), parts=["ranker"])
    new_events = events[:30].select(
        pl.col("user") + 5000, pl.col("item").replace("bought0", "new"), "type", rating=4.0
    )
    updated = model.update(new_events, retrain=False)
    np.testing.assert_equal(updated._state.ranker.network, model._state.ranker.network)
    assert updated.recommend(history=["entry1", "viewed1"])[0].id == "bought1"
    assert updated.recommend_batch(repeats=True)["score"].is_finite().all()


def test_refit_memory_is_linear_in_items_without_vectors():
    user_count = 3000
    # Each user has item 0, which has a vector, and one item that has none.
    item = np.stack([np.zeros(user_count), np.arange(1, user_count + 1)], 1).astype(np.uint32)
    inputs = SimpleNamespace(
        user_indptr=2 * np.arange(user_count + 1),
        sequences=SimpleNamespace(item=item.ravel()),
        weighting=EventWeighting(*[np.empty(0)] * 4),
    )
    items = np.arange(user_count + 1)
    vector_row, damping = (items == 0).astype(np.uint32), np.ones(len(items), np.float32)
    item_factors = np.ones((2, factors.DIMENSIONS), np.float32)
    factors.fit_factors(inputs, vector_row, damping, 2)  # Imports SciPy before the measurement.
    tracemalloc.start()
    try:
        factors.refit_factors(inputs, vector_row, damping, item_factors, items)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4000 * user_count


def test_crawler_does_not_dominate_recommendations():
    events = sample()[0].select("user", "item")
    items = events["item"].unique().sort().to_list()
    # The crawler cycles through the items in reverse, with 10 times all other users' events.
    clicks = np.resize(items[::-1], 10 * events.height)
    crawler = pl.DataFrame({"user": np.zeros_like(clicks), "item": clicks}, events.schema)
    histories = [[item] for item in items]
    before, after = (
        pathkin.fit(log, parts=["ranker"]).recommend_batch(histories=histories, k=3)
        for log in (events, pl.concat([events, crawler]))
    )
    preserved_top_hits = before.filter(rank=1).join(after, on=["query", "id"])
    assert preserved_top_hits.height > 0.85 * len(items)
