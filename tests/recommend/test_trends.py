"""Trend snapshots against a naive restatement of their definition."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import pathkin
from pathkin.events.weighting import build_event_weighting
from pathkin.recommend import trends

FIRST_TIME = 1_700_000_000
HALF_LIFE = 300
USER_COUNT, ITEM_COUNT = 8, 12


class Event(NamedTuple):
    user: int
    item: int
    time: int
    rating: float
    type: str


def generate_events(seed):
    """Events with repeats, equal times and dislikes. Items with high ids start late."""
    rng = np.random.default_rng(seed)
    return [
        Event(
            int(rng.integers(USER_COUNT)),
            int(rng.integers(1 + time * ITEM_COUNT // 1000)),
            FIRST_TIME + int(time),
            float(rng.choice([5, 5, 5, -1])),
            str(rng.choice(["view", "purchase"])),
        )
        for time in np.sort(rng.integers(50, size=150)) * 20
    ]


def compute_snapshot(events, snapshot_time, half_life, user_weights, item_weights):
    """Return item ids by columns, for the target type "purchase"."""
    histories = defaultdict(list)
    for event in events:
        if event.time <= snapshot_time and event.rating > 0 and user_weights[event.user]:
            histories[event.item, event.user].append(event)
    values = np.zeros((ITEM_COUNT, trends.LIFT + 1))
    half_lives = {
        trends.SHARE_16: 16 * half_life,
        trends.SHARE_4: 4 * half_life,
        trends.SHARE: half_life,
        trends.SHARE_QUARTER: half_life / 4,
        trends.SHARE_SIXTEENTH: half_life / 16,
        trends.OVERALL_SHARE: np.inf,
    }
    ages_by_item, intervals_by_item = defaultdict(list), defaultdict(list)
    for (item, user), history in histories.items():
        weight = user_weights[user] * item_weights[item]
        ages = [snapshot_time - event.time for event in history]
        for column, column_half_life in half_lives.items():
            values[item, column] += weight * 0.5 ** (min(ages) / column_half_life)
        values[item, trends.NEW_USER_SHARE] += weight * 0.5 ** (max(ages) / half_life)
        if purchase_times := [event.time for event in history if event.type == "purchase"]:
            purchase_age = snapshot_time - max(purchase_times)
            values[item, trends.TARGET_SHARE] += weight * 0.5 ** (purchase_age / half_life)
        ages_by_item[item] += ages
        intervals_by_item[item] += [old - new for old, new in pairwise(ages) if old > new]
    smoothing = 1 / max(values[:, trends.OVERALL_SHARE].sum(), 1)
    values /= np.where(values.any(axis=0), values.sum(axis=0), 1)
    for item, ages in ages_by_item.items():
        values[item, [trends.AGE, trends.IDLE_TIME]] = max(ages), min(ages)
        values[item, trends.REPEAT_INTERVAL] = np.mean(intervals_by_item[item] or 0)
    target, recent, overall = values.T[
        [trends.TARGET_SHARE, trends.SHARE_QUARTER, trends.OVERALL_SHARE]
    ]
    values[:, trends.FORECAST] = forecast = 0.7 * target + 0.2 * recent + 0.1 * overall
    values[:, trends.LIFT] = (forecast + smoothing) / (overall + smoothing)
    return values


def compute_actual_trends(events, snapshot_times, half_life, user_weights, item_weights):
    """Return the trends, and the item ids by code. The weights are indexed by id."""
    frame = pl.DataFrame(events, Event._fields, orient="row")
    log = pathkin.fit(frame, parts=["paths"], ties="order")._state.log
    log = log.replace_arrays({}, log.metadata | {"half_life_ns": half_life * 10**9})
    user_ids, item_ids = log.users.series.to_list(), log.items.series.to_list()
    weighting = build_event_weighting(
        log, ["purchase"], user_weights[user_ids], item_weights[item_ids]
    )
    return trends.compute_trends(log, weighting, np.array(snapshot_times) * 10**9), item_ids


@pytest.mark.parametrize("seed", range(6))
def test_each_snapshot_matches_oracle_on_truncated_log(seed):
    events, rng = generate_events(seed), np.random.default_rng(seed)
    weights = [rng.choice([1, 1, 0, 2.5], count) for count in (USER_COUNT, ITEM_COUNT)]
    # Before all events, at events' times, between them, and before or after the last ones.
    times = [FIRST_TIME + offset for offset in (-1, 200, 210, 640, 1500)][: 4 + seed % 2]
    actual, item_ids = compute_actual_trends(events, times, HALF_LIFE, *weights)
    for values, top_items, time in zip(actual.values, actual.top_items, times, strict=True):
        expected = compute_snapshot(events, time, HALF_LIFE, *weights)[item_ids]
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-9)
        forecasts = expected[:, trends.FORECAST].round(9)
        assert top_items.tolist() == sorted(range(len(item_ids)), key=lambda code: -forecasts[code])


def test_nothing_decays_without_clock():
    events, weights = generate_events(0), (np.ones(USER_COUNT), np.ones(ITEM_COUNT))
    actual, item_ids = compute_actual_trends(events, [0], 0, *weights)
    untimed_events = [event._replace(time=0) for event in events]
    expected = compute_snapshot(untimed_events, 0, HALF_LIFE, *weights)[item_ids]
    np.testing.assert_allclose(actual.values[0], expected, rtol=1e-5)


def test_one_account_cannot_make_item_trend():
    rows = [(user, "shared", FIRST_TIME + user) for user in range(5)]
    rows += [(9, "repeated", FIRST_TIME + index // 100) for index in range(500)]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    model = pathkin.fit(events, parts=["paths"])
    assert model.popular_items(1)[0].id == "repeated"
    assert model.recommend(history=[], method="trending")[0].id == "shared"
