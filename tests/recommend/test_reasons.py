import numpy as np
import polars as pl
import pytest
from strategies import BEHAVIOUR_METHODS, fit_model, make_events_from_sequences

import pathkin
from pathkin.methods import list_method_names

DAY_SECONDS = 86_400


@pytest.mark.parametrize(
    ("count", "interval", "event_type", "expected"),
    [
        (6, 9 * DAY_SECONDS, "purchase", "bought 6 times, about every 9 days"),
        (2, DAY_SECONDS, "view", "chosen 2 times, about every day"),
        (3, 7200, None, "bought 3 times, about every 2 hours"),
        (2, 1, "purchase", "bought 2 times"),
        (1, 1, "purchase", "bought once before"),
    ],
)
@pytest.mark.parametrize("method", ["ranker", "paths", "frequent"])
def test_repeat_reason_counts_baskets(shop, method, count, interval, event_type, expected):
    times = 1_700_000_000 + np.arange(count).repeat(2) * interval
    query = {"history": ["i1"] * len(times), "times": times, "types": [event_type] * len(times)}
    (hit,) = shop.recommend(**query, method=method, repeats=True, only=["i1"])
    assert hit.reason == expected


def test_reasons_without_a_clock():
    model = fit_model(make_events_from_sequences("AB", "AB", "P"))

    def get_reasons(**query):
        return {hit.id: hit.reason for hit in model.recommend(**query)}

    assert get_reasons(history=["A"], method="paths") == {"B": "often follows A", "P": "popular"}
    assert get_reasons(history=["B"], method="cosine")["A"] == "chosen by people who also chose B"
    assert get_reasons(cart=["B"], method="cosine")["A"] == "often chosen with B"
    assert get_reasons(history=["A", "A"], method="frequent")["A"] == "chosen 2 times"


def test_cart_and_filler_reasons(shop):
    assert shop.recommend(cart=["i20"], method="cooccurrence")[0].reason == "often bought with i20"
    assert shop.recommend(history=[], method="paths")[0].reason == "trending"
    assert shop.recommend(history=[], method="popular")[0].reason == "popular"


def test_rising_item_is_called_trending(shop):
    reasons = {hit.id: hit.reason for hit in shop.recommend(history=["i20"], k=999)}
    assert reasons["i68"] == "trending"
    assert reasons["i21"].endswith(" i20")


@pytest.mark.parametrize("method", BEHAVIOUR_METHODS)
@pytest.mark.parametrize("ties", ["order", "basket"])
def test_no_reason_discloses_a_pair_below_min_support(orders, method, ties):
    time = orders["time"].min()
    pair = pl.DataFrame({"user": "eve", "item": ["x", "y"] * 2, "time": [time] * 3 + [time + 1]})
    events = pl.concat([orders, pair], how="diagonal")
    model = pathkin.fit(events, ties=ties, min_support=2, parts=["paths", "cosine", "ranker"])
    for query in ({"history": ["x"]}, {"cart": ["x"]}, {"history": ["x"], "repeats": True}):
        hits = model.recommend(**query, k=999, method=method)
        (hit,) = [hit for hit in hits if hit.id == "y"]
        assert (hit.because, hit.path) == (None, ())
        assert hit.reason in {"trending", "popular"}
    if method in list_method_names("similar_items"):
        assert model.similar_items("x", method=method) == []
