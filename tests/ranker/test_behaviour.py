"""Patterns that `recommend` must find, with a network and with the fixed blend of small logs."""

import numpy as np
import polars as pl
import pytest
from ranker.generated_logs import (
    DAY_SECONDS,
    FIRST_TIME,
    FUNNEL_COUNT,
    ORDER_COUNT,
    PAIR_COUNT,
    generate_funnel_log,
    generate_order_log,
    generate_trend_log,
    get_order_time,
    get_staple,
)

import pathkin


@pytest.fixture(scope="module", params=[False, True], ids=["blend", "network"])
def has_network(request):
    return request.param


def fit_ranker(events, has_network, **options):
    model = pathkin.fit(events, parts=["ranker"], **options)
    assert (model._state.ranker.network is not None) == has_network
    return model


@pytest.fixture(scope="module")
def orders(has_network):
    return generate_order_log(150 if has_network else 12)


@pytest.fixture(scope="module")
def order_model(orders, has_network):
    return fit_ranker(orders, has_network, ties="basket")


@pytest.fixture(scope="module")
def funnels(has_network):
    return generate_funnel_log(2000 if has_network else 200)


@pytest.fixture(scope="module")
def default_model(funnels, has_network, funnel_model):
    return funnel_model if has_network else fit_ranker(funnels, has_network)


def test_trending_item_overtakes_old_hit(has_network):
    model = fit_ranker(generate_trend_log(1200 if has_network else 300), has_network)
    assert model.popular_items(1)[0].id == "hit0"
    for as_of, expected in ((None, "hit5"), (FIRST_TIME + 88 * DAY_SECONDS, "hit4")):
        hit, *_ = model.recommend(history=["other1", "other2"], as_of=as_of)
        assert (hit.id, hit.filler) == (expected, False)


def test_due_item_is_first_repeat(order_model):
    users = range(12)
    hits = order_model.recommend_batch(
        users, k=1, repeats="only", as_of=[get_order_time(user, ORDER_COUNT) for user in users]
    )
    assert hits["id"].to_list() == [get_staple(user, ORDER_COUNT) for user in users]


def test_cart_complement_is_first(orders, order_model, has_network):
    seen_items = set(orders.filter(user=0)["item"])
    pairs = [
        pair
        for pair in range(PAIR_COUNT)
        if f"left{pair}" not in seen_items and f"left{pair}" in orders["item"]
    ]
    # In the blend, a long history can outweigh the cart.
    users = [0] * len(pairs) if has_network else None
    hits = order_model.recommend_batch(users, k=1, carts=[[f"left{pair}"] * 2 for pair in pairs])
    assert len(pairs) > 10
    # In the small log, a rare pair may co-occur with a staple just as often.
    is_complement = hits["id"] == pl.Series([f"right{pair}" for pair in pairs])
    assert is_complement.mean() >= (1 if has_network else 0.8)


def test_cart_beyond_source_limit_is_excluded(order_model):
    cart = [f"left{pair}" for pair in range(PAIR_COUNT)]
    hits = order_model.recommend(0, k=1000, cart=cart, repeats=True)
    assert hits[0].score > 0
    assert not {hit.id for hit in hits} & set(cart)


def test_line_order_changes_no_result(orders, has_network):
    # Items with identical events have their codes in row order, so each pair loses some lines.
    events = orders.filter(pl.int_range(pl.len()) % 7 != 0)
    shuffled = events.sample(fraction=1, shuffle=True, seed=0)
    expected, actual = (
        fit_ranker(log, has_network, ties="basket").recommend_batch(repeats=True)["score"]
        for log in (events, shuffled.sort("user", "time", maintain_order=True))
    )
    assert actual.to_list() == expected.to_list()


def test_target_types_predicts_purchases(funnels, default_model, has_network):
    purchase_model = fit_ranker(funnels, has_network, target_types=["purchase"])
    histories = [[f"entry{funnel}"] for funnel in range(FUNNEL_COUNT)]
    for model, prefix in ((default_model, "viewed"), (purchase_model, "bought")):
        hits = model.recommend_batch(histories=histories, types=[["view"]] * FUNNEL_COUNT, k=1)
        assert hits["id"].to_list() == [f"{prefix}{funnel}" for funnel in range(FUNNEL_COUNT)]


def test_item_beyond_200_events_is_repeat_candidate(default_model):
    history = ["bought0", *["entry1", "viewed1"] * 200]  # The two funnels never co-occur.
    hits = default_model.recommend(history=history, repeats="only")
    assert {hit.id for hit in hits if not hit.filler} == set(history)


def test_min_support_hides_pair_of_one_user(funnels, has_network):
    time = funnels["time"].max()
    rows = [(-1, "x", time + 1, "view"), (-1, "y", time + 2, "view")]
    events = pl.concat([funnels, pl.DataFrame(rows, funnels.schema, orient="row")])
    for min_support in (1, 2):
        model = fit_ranker(events, has_network, min_support=min_support)
        hits = model.recommend(history=["x"], k=100)
        assert any(hit.id == "y" and hit.because == "x" for hit in hits) == (min_support == 1)
    statistics, code = model._state.ranker.item_statistics, model._state.log.items.find_code("x")
    assert not statistics.factors.any()
    assert np.allclose(statistics.vectors[statistics.vector_row[code]], 0)


def test_zero_weights_remove_candidates(funnels, has_network):
    time = funnels["time"].max()
    bots = range(-40, 0)
    rows = [(bot, item, time, "view") for bot in bots for item in ("entry0", "spam")]
    events = pl.concat([funnels, pl.DataFrame(rows, funnels.schema, orient="row")])
    weights = {"user_weights": dict.fromkeys(bots, 0), "item_weights": {"viewed0": 0}}
    for options, expected in (({}, {"spam", "viewed0"}), (weights, set())):
        model = fit_ranker(events, has_network, **options)
        hits = model.recommend_batch(histories=[["entry0"], ["entry1"]], k=100)
        assert set(hits.filter(filler=False)["id"]) & {"spam", "viewed0"} == expected


def test_batch_equals_queries_in_reverse_order(order_model):
    """A buffer that one query leaves dirty would change the next query's scores."""
    carts = [[f"left{user}"] * (user % 2) for user in range(12)]
    batch = order_model.recommend_batch(range(12), carts=carts, repeats=True)
    for user in reversed(range(12)):
        hits = order_model.recommend(user, cart=carts[user], repeats=True)
        assert [(hit.id, hit.score) for hit in hits] == batch.filter(query=user)[
            "id", "score"
        ].rows()
