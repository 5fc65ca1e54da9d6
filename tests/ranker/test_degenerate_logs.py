"""Extreme logs and weights that are large enough to reach training."""

import numpy as np
import polars as pl
import pytest

import pathkin

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

USER_COUNT, ITEM_COUNT, EVENT_COUNT = 300, 400, 3600
_rng = np.random.default_rng(0)
EVENTS = pl.DataFrame(
    {
        "user": _rng.integers(USER_COUNT, size=EVENT_COUNT),
        "item": (_rng.random(EVENT_COUNT) ** 2 * ITEM_COUNT).astype(int),
        "time": 1_600_000_000 + 600 * np.arange(EVENT_COUNT),
    }
)
ROW_INDEX = pl.int_range(pl.len())


def create_weights(column, weight):
    return {f"{column}_weights": dict.fromkeys(EVENTS[column], weight)}


CASES = {
    "one-user": (EVENTS.with_columns(user=0), {}),
    "one-item": (EVENTS.with_columns(item=0), {}),
    "rank-deficient": (EVENTS.with_columns(pl.col("item") % 3), {}),
    "one-event-per-user": (EVENTS.with_columns(user=ROW_INDEX), {}),
    "one-time": (EVENTS.with_columns(time=1_600_000_000), {"ties": "basket"}),
    "new-items-in-every-fold": (EVENTS.with_columns(item=ROW_INDEX), {}),
    "all-disliked": (EVENTS.with_columns(rating=-1.0), {}),
    "times-beyond-int64-range": (
        EVENTS.with_columns(
            time=pl.from_epoch(pl.when(ROW_INDEX < 2000).then(-9 * 10**9).otherwise("time"))
        ),
        {"ties": "order"},
    ),
    "huge-quantities": (EVENTS.with_columns(quantity=1e38), {}),
    "zero-user-weights": (EVENTS, create_weights("user", 0)),
    "zero-item-weights": (EVENTS, create_weights("item", 0)),
    "huge-weights": (EVENTS, create_weights("user", 1e308) | create_weights("item", 1e308)),
    "tiny-weights": (EVENTS, create_weights("user", 1e-30) | create_weights("item", 1e-3)),
    "one-huge-weight": (EVENTS, {"user_weights": {0: 1e308}, "item_weights": {0: 1e308}}),
}


@pytest.mark.parametrize(("events", "options"), CASES.values(), ids=CASES)
def test_scores_are_finite(events, options):
    model = pathkin.fit(events, parts=["ranker"], **options)
    updated = model.update(events[-200:].with_columns(user=-1), retrain=False)
    for variant in (model, updated):
        assert all(np.isfinite(array).all() for array in variant._state.ranker.arrays.values())
        assert variant.recommend_batch(repeats=True)["score"].is_between(0, 1e38).all()
