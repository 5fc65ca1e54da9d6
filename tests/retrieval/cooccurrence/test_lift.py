"""`length="lift"` and the co-occurrence index, which share their pair counts and hub limit."""

from collections import Counter
from typing import get_args

import naive_lift
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import NaiveEvent
from pytest import approx
from strategies import BASE_TIMESTAMP, draw_event_log, draw_graph_options, to_event_frame

import pathkin
from pathkin.compute.arrays import build_indptr
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.config import Config, LengthMethod
from pathkin.events.basket_ordering import sort_baskets
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.ordering import build_event_log
from pathkin.events.sequences import build_sequences
from pathkin.retrieval.base import RetrieverInputs
from pathkin.retrieval.cooccurrence.groups import MAX_GROUP_SIZE, MAX_ITEMS_PER_USER
from pathkin.retrieval.cooccurrence.index import CooccurrenceIndex
from pathkin.retrieval.paths.build import EdgeLengthInputs, build_graph

ALLOW_ALL = np.empty(0, np.bool_)
POSTAGE = -1


def encode_events(table):
    return EncodedEvents.from_events(pathkin.read_events(table), None, SERIAL_POOL)


def build_log(table, ties="basket"):
    log = build_event_log(encode_events(table), SERIAL_POOL)
    return sort_baskets(log, SERIAL_POOL) if ties == "basket" else log


def fit_graph(
    log, length="lift", pool=SERIAL_POOL, user_weights=None, item_weights=None, **options
):
    config = Config(length=length, **{"ties": "basket"} | options)
    inputs = EdgeLengthInputs(
        user_weights=to_weight_array(user_weights, log.users),
        item_weights=to_weight_array(item_weights, log.items),
        cosine_function=(lambda source, _: 0.0 * source) if length == "cosine" else None,
    )
    return build_graph(log, build_sequences(log, config), config, inputs, pool)


def to_weight_array(weights, ids):
    return np.array([weights.get(id, 1) for id in ids.series] if weights else [], np.float64)


def fit_index(log, pool=SERIAL_POOL, **options):
    config = Config(**{"ties": "basket"} | options)
    return CooccurrenceIndex(RetrieverInputs(log, None, config, pool, None))


def collect_lists(index, log, k=10):
    """Return {source id: {target id: score}} for the non-empty lists, best first."""
    ids = log.items.series.to_list()
    lists = index.find_neighbours(np.arange(len(ids)), k, ALLOW_ALL, 0, len(ids))
    indptr = build_indptr(lists.row_lengths)
    targets, scores = [ids[code] for code in lists.codes], lists.scores.tolist()
    return {
        id: dict(zip(targets[start:stop], scores[start:stop], strict=True))
        for id, start, stop in zip(ids, indptr, indptr[1:], strict=False)
        if stop > start
    }


def count_occurrences(lists):
    return Counter(target for targets in lists.values() for target in targets)


def generate_baskets(item_count, postage_probability=0.9, user_count=400):
    """Return baskets with three items of the user's category of 8, two random items and postage."""
    rng, rows = np.random.default_rng(0), []
    popularity = rng.permutation(np.arange(1, item_count + 1) ** -0.8)
    for user in range(user_count):
        category = user % (item_count // 8)
        for time in BASE_TIMESTAMP + rng.integers(10**7, size=rng.integers(2, 9)):
            items = [
                *(8 * category + rng.choice(8, 3, replace=False)),
                *rng.choice(item_count, 2, p=popularity / popularity.sum()),
                *[POSTAGE] * (rng.random() < postage_probability),
            ]
            rows += [(user, int(item), int(time)) for item in items]
    return pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")


def make_bulk_baskets(items, basket_size):
    """Return one account's baskets, which are later than those of `generate_baskets`."""
    times = BASE_TIMESTAMP + 10**7 + np.arange(len(items)) // basket_size
    return pl.DataFrame({"item": items, "time": times}).select(
        pl.lit(-1, pl.Int64).alias("user"), "item", "time"
    )


both_methods = pytest.mark.parametrize("fit", [fit_graph, fit_index])


@given(data=st.data(), events=draw_event_log())
def test_lift_edges_match_oracle(data, events):
    options = {"ties": "order", "session_gap": None, "user_weights": {}, "item_weights": {}}
    options |= data.draw(draw_graph_options(events))
    if options["ties"] == "basket":  # The half-life is estimated without duplicate lines.
        events = list({(e.user or e.session, e.user, e.item, e.time): e for e in events}.values())
    log = build_log(to_event_frame(events), options["ties"])
    graph, ids = fit_graph(log, **options), log.items.series.to_list()
    pairs = naive_lift.iter_transition_pairs(
        events,
        log.half_life_ns / 1e9,
        **{name: options[name] for name in ("window", "ties", "session_gap", "user_weights")},
    )
    table = naive_lift.score_pairs(pairs, 100, options["min_support"])
    for code, source in enumerate(ids):
        row = slice(graph.indptr[code], graph.indptr[code + 1])
        edges = list(zip(graph.length[row], graph.target[row], graph.users[row], strict=True))
        assert edges == sorted(edges)
        assert {ids[target]: (length, users) for length, target, users in edges} == {
            target: (approx(1 / (pair.score * weight), rel=2e-7), pair.support)
            for target, pair in table[source].items()
            if (weight := options["item_weights"].get(target, 1))
        }


@given(data=st.data(), events=draw_event_log(item_count=9))
def test_cooccurrence_matches_oracle_for_any_k_and_filter(data, events):
    drawn_options = {"ties": "order", "session_gap": None} | data.draw(draw_graph_options(events))
    options = {name: drawn_options[name] for name in ("ties", "session_gap")}
    log, min_support = build_log(to_event_frame(events), "order"), drawn_options["min_support"]
    index, ids = fit_index(log, min_support=min_support, **options), log.items.series.to_list()
    threshold = log.rating_statistics.dislike_threshold
    pairs = naive_lift.iter_cooccurring_pairs(events, threshold, **options)
    table = naive_lift.score_pairs(pairs, 20, min_support)
    allowed = np.array(data.draw(st.lists(st.booleans(), min_size=len(ids), max_size=len(ids))))
    k = data.draw(st.integers(0, 4))
    for code, source in enumerate(ids):
        hits = index.find_item_neighbours(code, 2**62, ALLOW_ALL)
        fields = index.compute_hit_fields(code, hits.codes)
        rows = zip(hits.codes, hits.scores, fields["lift"], fields["support"], strict=True)
        assert {ids[target]: tuple(values) for target, *values in rows} == {
            target: approx(tuple(pair), rel=2e-7) for target, pair in table[source].items()
        }
        keys = list(zip(-hits.scores, hits.codes, strict=True))
        assert keys == sorted(keys)
        filtered = index.find_neighbours(np.arange(len(ids)), k, allowed, code, code + 1)
        assert filtered.codes.tolist() == hits.codes[allowed[hits.codes]][:k].tolist()
        assert filtered.scores.tolist() == hits.scores[allowed[hits.codes]][:k].tolist()


@both_methods
@pytest.mark.parametrize("item_count", [24, 48, 104, 400])
@pytest.mark.parametrize("postage_probability", [0.4, 1])
def test_postage_is_in_at_most_a_tenth_of_lists(fit, item_count, postage_probability):
    log = build_log(generate_baskets(item_count, postage_probability))
    lists = collect_lists(fit(log), log)
    occurrences = count_occurrences(lists)
    assert len(lists) == log.n_items
    assert occurrences[POSTAGE] <= len(lists) / 10
    assert max(occurrences.values()) <= (len(lists) / 10 if item_count > 100 else 20)
    is_same_category = [a // 8 == b // 8 for a, targets in lists.items() for b in list(targets)[:3]]
    assert np.mean(is_same_category) > 0.85


def test_hub_limit_counts_items_reached_through_longer_paths():
    events = [
        NaiveEvent(f"u{user}", item, 10 * user + step)
        for user in range(400)
        for step, item in enumerate([f"a{user}", f"b{user % 20}", "hub"])
    ]
    log = build_log(to_event_frame(events))
    lists = collect_lists(fit_graph(log, window=1), log)
    assert 0 < count_occurrences(lists)["hub"] <= len(lists) / 10
    assert all(f"b{user % 20}" in lists[f"a{user}"] for user in range(400))


@both_methods
@pytest.mark.parametrize("name", ["customers", "customers and guests", "tafeng"])
def test_real_logs_have_no_hub(fit, name, data):
    if name == "tafeng":
        table = pl.read_parquet(data / "tafeng.parquet")
    else:
        table = pl.read_parquet(data / "online-retail.parquet").filter(pl.col("Quantity") > 0)
        table = table.select(
            user="CustomerID", item="StockCode", time="InvoiceDate", session="InvoiceNo"
        )
    log = build_log(table.drop_nulls("user") if name == "customers" else table)
    lists = collect_lists(fit(log), log)
    assert len(lists) > 0.9 * log.n_items
    assert max(count_occurrences(lists).values()) <= len(lists) / 10


@both_methods
def test_row_order_ids_and_threads_change_nothing(fit):
    table = generate_baskets(400, user_count=3000)
    log = build_log(table)
    other_log = build_log(
        table.sample(fraction=1, shuffle=True, seed=0).with_columns(-pl.col("item"))
    )
    other_lists = collect_lists(fit(other_log, pool=Pool(3)), other_log)
    assert collect_lists(fit(log), log) == {
        -source: {-target: score for target, score in targets.items()}
        for source, targets in other_lists.items()
    }


def test_update_estimates_the_half_life_again():
    table = generate_baskets(48)
    old_log, log = (
        build_log(table.filter(pl.col("time") < BASE_TIMESTAMP + 10**6)),
        build_log(table),
    )
    updated_log = log.inherit_statistics(old_log)
    assert old_log.half_life_ns != updated_log.half_life_ns == log.half_life_ns
    assert collect_lists(fit_graph(updated_log), log) == collect_lists(fit_graph(log), log)


@pytest.mark.parametrize("length", sorted({*get_args(LengthMethod), "lift"}))
def test_bulk_baskets_add_no_edges(length):
    table = generate_baskets(48)
    log = build_log(table)
    bulk_log = build_log(pl.concat([table, make_bulk_baskets(1000 + np.arange(48_000), 24_000)]))
    assert collect_lists(fit_graph(bulk_log, length), bulk_log) == collect_lists(
        fit_graph(log, length), log
    )


@both_methods
@pytest.mark.parametrize("basket_size", [4, 24_000])
def test_crawler_changes_no_list(fit, basket_size):
    table = generate_baskets(48)
    log = build_log(table)
    crawler_log = build_log(pl.concat([table, make_bulk_baskets(np.arange(48_000), basket_size)]))
    lists, expected = collect_lists(fit(crawler_log), crawler_log), collect_lists(fit(log), log)
    assert lists == expected


@pytest.mark.parametrize("basket_size", [MAX_GROUP_SIZE, MAX_GROUP_SIZE + 1])
def test_basket_size_limit(basket_size):
    log = build_log(make_bulk_baskets(np.arange(2 * basket_size), basket_size))
    is_included = basket_size <= MAX_GROUP_SIZE
    assert len(fit_graph(log, "agreement").target) == is_included * basket_size**2
    assert len(collect_lists(fit_index(log), log)) == is_included * 2 * basket_size


def test_only_the_latest_baskets_of_a_user_count():
    item_count = MAX_ITEMS_PER_USER + 100
    log = build_log(make_bulk_baskets(np.arange(item_count), 2))
    assert set(collect_lists(fit_index(log), log)) == set(range(100, item_count))
    for length in ("agreement", "lift"):
        assert set(collect_lists(fit_graph(log, length), log)) == set(range(100, item_count - 2))


def test_long_session_uses_a_window():
    table = pl.DataFrame({"user": "u", "session": "s", "item": range(MAX_GROUP_SIZE + 1)})
    log = build_log(table, "order")
    assert set(collect_lists(fit_index(log, ties="order"), log, 99)[50]) == {*range(45, 56)} - {50}


@pytest.mark.parametrize("length", sorted({*get_args(LengthMethod), "lift"}))
@pytest.mark.parametrize("other_weight", [1e-200, 1, 1e308])
def test_extreme_weights_give_finite_lengths(length, other_weight):
    sequences = {"ann": "ab", "bob": "ab", "eve": "ac"}
    rows = [{"user": user, "item": item} for user, items in sequences.items() for item in items]
    log = build_log(pl.DataFrame(rows), "order")
    graph = fit_graph(
        log,
        length,
        ties="order",
        user_weights={"ann": 1e308, "bob": 1e308, "eve": other_weight},
        item_weights={"b": 1e308},
    )
    assert np.isfinite(graph.length).all()
    assert list(collect_lists(graph, log)["a"]) == ["b", "c"]


def test_hub_limit_keeps_lists_if_every_item_has_the_same_successor():
    events = [
        NaiveEvent(f"u{user}", item, 10 * user + step)
        for user in range(1000)
        for step, item in enumerate([f"a{user}", "hub"])
    ]
    log = build_log(to_event_frame(events))
    assert len(collect_lists(fit_graph(log), log)) == 49
