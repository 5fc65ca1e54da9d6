"""A time in the near future is accepted, and affects no other user."""

import time

import numpy as np
import polars as pl
import pytest
from live_models import LiveModel

import pathkin
from pathkin.events.present_time import find_present_time

DAY_SECONDS = 86_400


def make_future_event(days):
    return {"user": "early", "item": "i0", "time": int(time.time()) + days * DAY_SECONDS}


@pytest.mark.parametrize("operation", ["fit", "update"])
@pytest.mark.parametrize("days", [1, 4 * 365])
def test_future_event_changes_no_trend(orders, operation, days):
    log, event = orders.select("user", "item", "time"), make_future_event(days)
    expected = pathkin.fit(log, parts=["paths"])
    if operation == "fit":
        model = pathkin.fit(pl.concat([log, pl.DataFrame([event])]), parts=["paths"])
    else:
        model = expected.update([event], retrain=False)
    assert model.history("early")["item"].to_list() == ["i0"]
    assert model._state.newest_time == expected._state.newest_time
    for user in ("u1", "u2"):
        hits, expected_hits = (m.recommend(user, 5, method="trending") for m in (model, expected))
        assert [hit.id for hit in hits] == [hit.id for hit in expected_hits]
    assert "i0" not in [hit.id for hit in model.recommend("early", 100, method="trending")]


def test_future_event_does_not_extend_the_limit(orders):
    model = pathkin.fit(orders.select("user", "item", "time"), parts=["paths"])
    model = model.update([make_future_event(4 * 365)])
    with pytest.raises(pathkin.InputError, match="5 years"):
        model.update([make_future_event(8 * 365)])


def test_pending_future_event_is_not_the_default_as_of(orders, tmp_path):
    pathkin.fit(orders, parts=["paths"]).save(tmp_path / "model")
    live = LiveModel(tmp_path / "model")
    live.post_events(("ann", "i1", 1_750_000_000), tuple(make_future_event(30).values()))
    assert live.manager.event_queue.get_newest_time() == 1_750_000_000 * 10**9
    live.close()


@pytest.mark.parametrize(
    ("hours", "expected_hours"),
    [([-2, -1, 5], -1), ([-1, 5, 6], -1), ([-1, 4, 5, 9000], 4), ([5, 6], 6)],
)
def test_present_time_needs_several_users(hours, expected_hours):
    clock_time, hour_ns = time.time_ns(), 3600 * 10**9
    times = clock_time + np.array(hours) * hour_ns
    present_time = find_present_time(np.arange(len(times) + 1), times)
    assert present_time == clock_time + expected_hours * hour_ns
