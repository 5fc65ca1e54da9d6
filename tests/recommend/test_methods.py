"""The scores of the methods that need no training, against plain oracles."""

from collections import Counter

import polars as pl
import pytest
from strategies import get_hit_ids

import pathkin


def compute_trending_scores(events, half_life_seconds, as_of):
    last_times = events.filter(pl.col("time") <= as_of).group_by("user", "item").max()
    weights, user_counts = Counter(), Counter(last_times["item"])
    for item, time in last_times.select("item", "time").rows():
        weights[item] += 0.5 ** ((as_of - time) / half_life_seconds)
    return {
        item: weight / weights.total() + 1e-3 * user_counts[item] / user_counts.total()
        for item, weight in weights.items()
    }


@pytest.mark.parametrize("quantile", [0.3, 1])
@pytest.mark.parametrize("long_tail", [0, 0.5])
def test_trending_matches_oracle(shop, orders, quantile, long_tail):
    as_of, event_counts = int(orders["time"].quantile(quantile)), Counter(orders["item"])
    scores = compute_trending_scores(orders, shop._state.log.half_life_ns / 1e9, as_of)
    hits = shop.recommend(history=[], k=999, method="trending", as_of=as_of, long_tail=long_tail)
    assert {hit.id: hit.score for hit in hits if not hit.filler} == pytest.approx(
        {item: score / event_counts[item] ** long_tail for item, score in scores.items()}, rel=1e-5
    )
    assert hits == sorted(hits, key=lambda hit: -hit.score)


def test_filler_is_trending_and_popular_is_all_time(shop):
    def recommend_without_history(method):
        return shop.recommend(history=[], method=method)

    filler, trending_ids = (
        recommend_without_history("paths"),
        get_hit_ids(recommend_without_history("trending")),
    )
    assert [(hit.id, hit.score, hit.filler) for hit in filler] == [
        (id, 0, True) for id in trending_ids
    ]
    assert (
        get_hit_ids(recommend_without_history("popular"))
        == get_hit_ids(shop.popular_items())
        != trending_ids
    )


def test_trending_without_a_clock_counts_users():
    model = pathkin.fit({"user": [1, 1, 1, 2, 3], "item": list("aaabb")}, parts=["paths"])
    hits = model.recommend(history=[], method="trending")
    assert [(hit.id, hit.filler, hit.reason) for hit in hits] == [
        ("b", False, "popular"),
        ("a", False, "popular"),
    ]


@pytest.mark.parametrize("ties", ["basket", "order"])
@pytest.mark.parametrize("target_types", [None, ["purchase"]])
def test_frequent_matches_oracle(orders, ties, target_types):
    model = pathkin.fit(orders, ties=ties, target_types=target_types, parts=["paths"])
    trending_ids = get_hit_ids(model.recommend(history=[], k=999, method="trending"))
    for user in ("u3", "u40"):
        events = orders.filter(user=user)
        targets = events.filter(type="purchase") if target_types else events
        counts = Counter(
            (targets.unique(["item", "time"]) if ties == "basket" else targets)["item"]
        )
        expected = sorted(counts, key=lambda item: (-counts[item], trending_ids.index(item)))
        hits = model.recommend(user, 999, method="frequent")
        assert [(hit.id, int(hit.score)) for hit in hits if not hit.filler] == [
            (item, counts[item]) for item in expected
        ]
        assert not set(get_hit_ids(hits[len(counts) :])) & set(events["item"])


def test_cooccurrence_hits_have_support_and_lift(shop, orders):
    hits = shop.similar_items("i20", 3, method="cooccurrence")
    assert set(get_hit_ids(hits)) == {"i21", "i22", "i23"}
    pairs = orders.filter(item="i20").join(orders, on=["user", "time"])
    for hit in hits:
        assert hit.support == pairs.filter(item_right=hit.id)["user"].n_unique()
        assert hit.lift > 1


@pytest.mark.parametrize("cart", [[], ["i30"]])
def test_fusion_ages_count_baskets(shop, cart):
    baskets = [["i0", "i4"], [f"i{item}" for item in range(35, 70)]]
    weights = {item: 0.9**age for age, basket in enumerate(baskets[::-1]) for item in basket}
    if cart:
        scale = 0.9 / sum(weights.values())
        weights = {item: weight * scale for item, weight in weights.items()} | {"i30": 1}
    expected = Counter()
    for source, weight in weights.items():
        for hit in shop.similar_items(source, 200, method="cosine", exclude=weights):
            expected[hit.id] += weight * hit.score
    times = [1_700_000_000 + index for index, basket in enumerate(baskets) for _ in basket]
    history = [*baskets[0], *baskets[1]]
    hits = shop.recommend(history=history, times=times, cart=cart, k=999, method="cosine")
    assert {hit.id: hit.score for hit in hits if not hit.filler} == pytest.approx(dict(expected))


def test_paths_prefer_rising_items_only_with_a_clock():
    """100 users went from "front" to an old story, and 80 to the newest."""
    rows = []
    for day in range(60):
        for user in range(100):
            time = 1_700_000_000 + day * 86_400 + user * 864
            has_front = day == 0 or (day == 59 and user < 80)
            rows += [(f"{day}-{user}", "front", time)] * has_front
            rows += [(f"{day}-{user}", f"story{day}", time + 60)]
    events = pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")
    for source, expected in ((events, "story59"), (events.drop("time"), "story0")):
        model = pathkin.fit(source, parts=["paths"])
        assert model.recommend(history=["front"], method="paths")[0].id == expected
