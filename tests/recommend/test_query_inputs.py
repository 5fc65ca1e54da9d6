"""Times, types, quantities, carts and unknown users, in single queries and in batches."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from strategies import BEHAVIOUR_METHODS, get_hit_ids

import pathkin
from pathkin.model import trend_snapshots

parametrize_all_methods = pytest.mark.parametrize("method", BEHAVIOUR_METHODS)
ARGUMENT_BY_COLUMN = {"item": "history", "time": "times", "type": "types", "quantity": "quantities"}


def to_arguments(events):
    return {name: events[column].to_list() for column, name in ARGUMENT_BY_COLUMN.items()}


def to_batch_rows(queries, hit_lists):
    return [
        (query, rank, hit.id, hit.score, hit.filler)
        for query, hits in zip(queries, hit_lists, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]


@parametrize_all_methods
@pytest.mark.parametrize("repeats", [False, True, "only"])
def test_user_equals_the_same_events_in_any_order(shop, orders, method, repeats):
    events, options = orders.filter(user="u3"), {"method": method, "repeats": repeats}
    assert shop.recommend(**to_arguments(events), **options) == shop.recommend("u3", **options)
    as_of = events["time"].unique().sort()[2]
    past_arguments = to_arguments(events.filter(pl.col("time") <= as_of))
    past_hits = shop.recommend("u3", as_of=as_of, **options)
    assert past_hits == shop.recommend(**past_arguments, as_of=as_of, **options)


@parametrize_all_methods
def test_history_extends_the_stored_events(shop, orders, method):
    events, options = orders.filter(user="u3"), {"method": method, "repeats": True}
    newest_time = orders["time"].max()
    for time in (newest_time, newest_time + 86_400, events["time"].min() + 1):
        added = orders.filter(user="u4").head(3).with_columns(time=pl.lit(time, pl.Int64))
        expected = shop.recommend(**to_arguments(pl.concat([events, added])), **options)
        arguments = to_arguments(added)
        assert shop.recommend("u3", **arguments, **options) == expected
        if time >= newest_time:
            untimed_arguments = arguments | {"times": None, "as_of": time}
            assert shop.recommend("u3", **untimed_arguments, **options) == expected


def test_untimed_history_is_a_new_basket_after_the_newest_event(shop, orders):
    user, item, *_ = orders.sort("time").row(-1)
    query = {"user": user, "method": "frequent", "only": [item]}
    (before,), (after,) = shop.recommend(**query), shop.recommend(**query, history=[item, item])
    assert int(after.score) == int(before.score) + 1


@parametrize_all_methods
@pytest.mark.parametrize("subject", [{}, {"user": "u3"}, {"history": ["i1", "i13"]}])
def test_cart_is_an_unordered_set_that_is_never_returned(shop, method, subject):
    query = subject | {"method": method, "repeats": True, "k": 999}
    hits = shop.recommend(cart=["i13", "i68", "i20"], **query)
    assert set(get_hit_ids(shop.popular_items(999))) - set(get_hit_ids(hits)) == {
        "i13",
        "i68",
        "i20",
    }
    assert shop.recommend(cart=["i20", "unknown", "i68", "i13", "i20"], **query) == hits


@pytest.mark.parametrize("method", ["ranker", "cosine", "cooccurrence"])
def test_cart_outweighs_the_history(shop, method):
    query = {"user": "u3", "method": method, "only": [f"i{item}" for item in range(40)]}
    assert shop.recommend(cart=["i20", "i21"], **query)[0].id in {"i22", "i23"}


@parametrize_all_methods
def test_repeats_only_returns_exactly_the_history(shop, orders, method):
    hits = shop.recommend("u3", 999, method=method, repeats="only")
    assert sorted(get_hit_ids(hits)) == sorted(set(orders.filter(user="u3")["item"]))
    assert shop.recommend(history=[], method=method, repeats="only") == []


@parametrize_all_methods
def test_unknown_user_falls_back_to_an_empty_history(shop, method):
    options = {"method": method, "on_unknown": "fallback"}
    hits = shop.recommend("nobody", **options)
    assert hits == shop.recommend(history=[], method=method)
    assert shop.recommend_batch(["nobody", "u3"], **options).rows() == to_batch_rows(
        ["nobody", "u3"], [hits, shop.recommend("u3", method=method)]
    )


@pytest.mark.parametrize(("users", "expected"), [([9, 1], [9, 1]), (["x", 1], ["x", "1"])])
def test_batch_keeps_the_ids_of_unknown_users(users, expected):
    model = pathkin.fit({"user": [1, 2], "item": [5, 6]}, parts=["paths"])
    frame = model.recommend_batch(users, 1, method="popular", on_unknown="fallback")
    assert frame["query"].to_list() == expected


@parametrize_all_methods
@pytest.mark.parametrize("has_users", [False, True])
def test_batch_equals_single_queries(shop, orders, method, has_users):
    table = orders.group_by("user", maintain_order=True).agg(pl.all().head(4)).head(40)
    table = table.with_columns(
        pl.col("user").reverse(),
        cart=pl.col("item").shift(),
        as_of=pl.col("time").list.max() + 5,
        rating=[None, -1.0, 1.0, None],
    )
    columns = ARGUMENT_BY_COLUMN | {"cart": "cart", "as_of": "as_of", "rating": "ratings"}
    columns |= {"user": "user"} if has_users else {}
    hit_lists = [
        shop.recommend(**{name: row[column] for column, name in columns.items()}, method=method)
        for row in table.iter_rows(named=True)
    ]
    expected = to_batch_rows(table["user"] if has_users else range(40), hit_lists)
    columns |= {"item": "histories", "cart": "carts"} | ({"user": "users"} if has_users else {})
    with_datetimes = table.with_columns(
        pl.col("time").list.eval(pl.from_epoch(pl.element())), pl.from_epoch("as_of")
    )
    for source in (table, with_datetimes, with_datetimes.to_dict(as_series=False)):
        arguments = {name: source[column] for column, name in columns.items()}
        assert shop.recommend_batch(**arguments, method=method).rows() == expected


def test_as_of_accepts_every_form_of_time(shop):
    moment = datetime(2023, 12, 24, 9, tzinfo=UTC)
    expected = shop.recommend("u3", as_of=moment, method="trending")
    assert expected != shop.recommend("u3", method="trending")
    for as_of in ("2023-12-24T10:00+01:00", moment.timestamp(), np.datetime64("2023-12-24T09")):
        assert shop.recommend("u3", as_of=as_of, method="trending") == expected
        frame = shop.recommend_batch(["u3"], as_of=as_of, method="trending")
        assert frame.rows() == to_batch_rows(["u3"], [expected])


def test_many_query_times_share_snapshots_that_are_not_later(shop, orders):
    times = orders["time"].unique().sort()
    snapshot_times = trend_snapshots.select_snapshot_times(times.to_numpy(), 100)
    assert (len(snapshot_times), snapshot_times[0]) == (64, times[0])
    assert len(trend_snapshots.select_snapshot_times(times.to_numpy(), 2_000_000)) == 2
    frame = shop.recommend_batch(histories=[[]] * len(times), k=99, as_of=times, method="trending")
    first_times = orders.group_by(id="item").agg(pl.col("time").min())
    hits = frame.filter(~pl.col("filler")).join(first_times, on="id")
    assert hits["query"].n_unique() == len(times)
    assert (hits["time"] <= times.gather(hits["query"])).all()


@pytest.mark.parametrize("has_positions", [False, True])
def test_as_of_has_no_effect_without_a_clock(has_positions):
    events = {"user": [1, 1, 1, 2, 2, 2], "item": list("abcadb")}
    model = pathkin.fit(
        events | ({"time": [0, 1, 2] * 2} if has_positions else {}), parts=["paths"]
    )
    query = {"method": "paths", "repeats": True}
    assert model.recommend(1, as_of=1, **query) == model.recommend(1, **query)
    expected = model.recommend(history=list("abcda"), **query)
    assert model.recommend(1, history=["d", "a"], as_of=1, **query) == expected
    assert model.recommend(1, history=["a", "d"], times=[9, 8], as_of=1, **query) == expected


def test_types_get_their_type_ratings():
    events = {"user": [1, 1, 2, 2], "item": list("abab"), "type": ["buy", "buy", "buy", "return"]}
    model = pathkin.fit(events, type_ratings={"Buy": 1, "return": -1}, parts=["paths"])
    query = {"method": "paths", "repeats": True}
    hits = model.recommend(history=["a", "b"], types=["buy", " Return"], **query)
    assert get_hit_ids(hits) == ["a"]
    assert hits == model.recommend(2, **query)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"history": ["i1"], "times": []}, "times= needs one value.* 0 for 1"),
        ({"history": ["i1"], "quantities": ["many"]}, "quantities= needs one finite number"),
        ({"history": ["i1"], "types": ["like"]}, "'like'.*Its types are 'purchase', 'view'"),
        ({"history": ["i1"], "times": ["soon"]}, r"times\[0\] must be Unix time or ISO 8601"),
        ({"history": ["?"], "times": ["2024-01-02"], "as_of": "2024-01-01"}, "after as_of=2024"),
        ({"user": "u3", "types": ["view"]}, "types= requires a history"),
        ({"user": "u3", "as_of": "2250-01-01"}, "as_of: .*Check its year"),
        ({"user": "u3", "as_of": ["2024-01-01"]}, "as_of= needs one time"),
    ],
)
def test_invalid_query_is_rejected(shop, arguments, message):
    with pytest.raises(pathkin.PathkinError, match=message):
        shop.recommend(**arguments, method="paths")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": ["u3"], "carts": [[], []]}, "users= has 1, carts= has 2"),
        ({"users": ["u3", "u4"], "as_of": ["2024-01-01"]}, "1 times for 2 queries"),
        ({"histories": [["i1"], []], "types": [["view"]]}, "1 lists for 2 histories"),
        ({"histories": [["i1", "i2"]], "times": pl.Series([[1_700_000_000, None]])}, r"times\[1\]"),
        ({"histories": [["i1"]], "times": pl.Series([["soon"]])}, "times.*soon"),
    ],
)
def test_invalid_batch_is_rejected(shop, arguments, message):
    with pytest.raises(pathkin.PathkinError, match=message):
        shop.recommend_batch(**arguments, method="paths")
