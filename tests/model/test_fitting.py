"""The decisions that `fit` takes from the log, and their persistence and report in `info`."""

import json

import numpy as np
import polars as pl
import pytest
from naive import NaiveEvent
from strategies import (
    BASE_TIMESTAMP,
    collect_batch_results,
    fit_model,
    generate_events,
    get_hit_ids,
)

import pathkin
from pathkin.cli import main

DAY_SECONDS = 86_400
PAIR_LOG = {
    "user": ["ann", "ann", "bob", "bob", "eve", "eve"],
    "item": list("ababxy"),
    "time": [1, 2, 3, 4, 5, 6],
}
TYPED_LOG = PAIR_LOG | {"type": ["view", "Purchase", "view", "Purchase", "view", None]}


def generate_order_lines(user_count=120, item_count=60):
    """Return order lines in chronological order. Each user prefers a range of item ids."""
    rng = np.random.default_rng(0)
    lines = []
    for week, user in np.ndindex(8, user_count):
        time = BASE_TIMESTAMP + week * 7 * DAY_SECONDS + user * 3600
        for offset in rng.choice(15, rng.integers(2, 7), replace=False).tolist():
            item = (user * 7 + offset) % item_count
            lines.append((week * user_count + user, user, item, time, int(rng.integers(1, 4))))
    columns = ["order_id", "user", "item", "time", "quantity"]
    return pl.DataFrame(lines, schema=columns, orient="row")


def get_titles(model, ids):
    return [model.item(id).title for id in ids]


@pytest.mark.parametrize(
    ("dropped_columns", "options", "expected", "note_count"),
    [
        ([], {}, ("basket", "lift"), 1),
        (["time"], {}, ("basket", "lift"), 1),
        (["order_id"], {}, ("basket", "lift"), 1),
        (["order_id", "time"], {}, ("order", "agreement"), 0),
        ([], {"length": "agreement"}, ("basket", "agreement"), 1),
        ([], {"ties": "basket"}, ("basket", "lift"), 0),
        ([], {"ties": "order"}, ("order", "agreement"), 0),
    ],
)
def test_ties_and_length_are_resolved_and_saved(
    dropped_columns, options, expected, note_count, tmp_path, caplog
):
    lines = generate_order_lines().drop(dropped_columns)
    pathkin.fit(lines, parts=["paths"], **options).save(tmp_path)
    assert sum("as baskets" in message for message in caplog.messages) == note_count
    model = pathkin.load(tmp_path)
    info = model.info()
    assert (model.config.ties, model.config.length) == (info["ties"], info["length"]) == expected
    assert info["edges"] > 0


def test_line_order_within_orders_changes_no_result():
    lines = generate_order_lines()
    shuffled = lines.sample(fraction=1, shuffle=True, seed=1).sort("order_id", maintain_order=True)
    assert not shuffled.equals(lines)

    def collect_results(events):
        model = pathkin.fit(events)
        assert model.info()["ranker"].startswith("learned")
        results = collect_batch_results(model, ["paths", "cosine", "ranker"])
        personas = [[persona.top_items for persona in model.personas(user)] for user in range(20)]
        return [*results, model.similar_users_batch(k=5).rows(), personas]

    expected = collect_results(lines)
    assert all(expected)
    assert collect_results(shuffled) == expected


@pytest.mark.parametrize("length", ["agreement", "probability", "cosine"])
def test_one_session_per_order_splits_no_sequence(length):
    def collect_scores(events):
        model = pathkin.fit(events, parts=["paths"], length=length)
        rows = model.similar_items_batch(k=99).rows()
        return {(source, target): score for source, _, target, score in rows}

    lines = generate_order_lines(20)
    expected = collect_scores(lines)
    assert expected
    assert collect_scores(lines.rename({"order_id": "session"})) == pytest.approx(expected)


def test_sessions_of_several_baskets_split_sequences():
    events = [NaiveEvent("u", item, time, None, time // 2) for time, item in enumerate("ABCD")]
    model = fit_model(events, ties="basket", length="agreement")
    assert get_hit_ids(model.similar_items("A")) == ["B"]


def test_target_types_are_saved_and_select_the_filler(tmp_path):
    events = TYPED_LOG | {"item": list("ababaa")}
    pathkin.fit(events, parts=["paths"], target_types="PURCHASE").save(tmp_path)
    model = pathkin.load(tmp_path)
    assert model.config.target_types == ("PURCHASE",)
    default_model = pathkin.fit(events, parts=["paths"])
    assert get_hit_ids(default_model.recommend(history=[], k=1, method="paths")) == ["a"]
    assert get_hit_ids(model.recommend(history=[], k=1, method="paths")) == ["b"]


@pytest.mark.parametrize(
    ("events", "message"),
    [(TYPED_LOG, "'purchse'.*Near matches: 'purchase'"), (PAIR_LOG, "have none.*--type-column")],
)
def test_unknown_target_type_is_rejected(events, message):
    with pytest.raises(pathkin.ConfigError, match=message):
        pathkin.fit(events, parts=["cosine"], target_types=["purchse"])


def test_lookup_tables_join_on_the_item_column_of_the_log(cases):
    ratings, books = (cases / "files" / f"03-goodbooks-{name}.csv" for name in ("ratings", "books"))
    model = pathkin.fit(ratings, items=books, parts=["paths"])
    assert get_titles(model, range(1, 6)) == [
        "Salt Road (Tides, #1)",
        "Salt Harbor (Tides, #2)",
        "The Copper Wood",
        "Paper Moons",
        "Quiet Engines",
    ]
    weighted_model = pathkin.fit(
        {"who": ["u", "u"], "what": ["a", "b"]},
        user="who",
        item="what",
        user_weights={"user": ["other"], "who": ["u"], "weight": [2]},
        item_weights={"item": ["other"], "what": ["b"], "weight": [4]},
        item_vectors=pl.DataFrame({"vector": [[1, 0], [0, 1]], "what": ["a", "b"]}),
        parts=["paths"],
    )
    assert weighted_model.similar_items("a")[0].distance == 1 / 8


def test_shopify_export_needs_no_option(cases):
    path = cases / "files" / "06-shopify-orders.csv"
    model = pathkin.fit(path)
    lines = pl.read_csv(path).unique("Lineitem sku", keep="first")
    assert get_titles(model, lines["Lineitem sku"]) == lines["Lineitem name"].to_list()
    assert (model.info()["events"], model.info()["users"], model.config.ties) == (7, 3, "basket")
    for item in ("TEA-1", "MUG-1"):
        assert get_hit_ids(model.similar_items(item)) == ["FLT-1"]


def test_online_retail_export_needs_no_option(cases):
    model = pathkin.fit(cases / "files" / "14-online-retail.csv")
    assert [step.target for step in model.route("10002", "10004")] == ["10004"]
    expected = ["BLUE TIN LANTERN", "OAK PHOTO FRAME", "FELT EGG COSY", "WOOL TEA COSY"]
    assert get_titles(model, ["10001A", "10002", "10003", "10004"]) == expected
    assert get_hit_ids(model.search("lantern")) == ["10001A"]


def test_items_table_titles_take_precedence_over_log_titles():
    events = {"user": ["u"] * 4, "item": [1, 2, 3, 4], "title": ["One", "Two", "Three", None]}
    items = {"id": ["1", "2", "z"], "title": ["First", None, "Last"], "kind": ["a", "b", "c"]}
    model = pathkin.fit(events, items=items, parts=["paths"])
    assert get_titles(model, [1, 2, 3, 4, "z"]) == ["First", "Two", "Three", "4", "Last"]
    assert get_hit_ids(model.similar_items(1, where={"kind": "b"})) == [2]


def test_read_schema_is_saved(tmp_path):
    events = PAIR_LOG | {"variant": list("pqpqrs"), "time": ["24/02/12"] * 6}
    options = {"item": "variant", "time_format": "year-first"}
    pathkin.fit(events, parts=["cosine"], **options).save(tmp_path)
    model = pathkin.load(tmp_path)
    assert model._state.read_schema == pathkin.read_events(events, **options).schema
    assert model.info()["columns"] == {"user": "user", "item": "variant", "time": "time"}


def test_fit_rejects_far_future_time():
    with pytest.raises(pathkin.InputError, match="2200"):
        pathkin.fit(PAIR_LOG | {"time": ["2024-01-01"] * 5 + ["2200-01-01"]})


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"rating": [1, 1, 1, 1, 1, 5]}, {}),
        (
            {"type": ["finished"] * 4 + ["abandoned"] * 2},
            {"type_ratings": {"finished": 1, "abandoned": -1}},
        ),
    ],
)
def test_ratings_without_variation_keep_cosine_lists(columns, options):
    model = pathkin.fit(PAIR_LOG | columns, parts=["cosine"], **options)
    assert get_hit_ids(model.similar_items("a", method="cosine")) == ["b"]


def test_positive_type_rating_is_no_dislike():
    events = PAIR_LOG | {"type": ["view" if item == "a" else "buy" for item in PAIR_LOG["item"]]}
    model = pathkin.fit(events, type_ratings={"view": 1, "buy": 5})
    hit = model.recommend(history=["a"], ratings=[1])[0]
    assert (hit.id, hit.filler) == ("b", False)


def test_cosine_discloses_no_pair_below_min_support(tmp_path):
    pathkin.fit(PAIR_LOG, parts=["cosine"], min_support=2).save(tmp_path)
    model = pathkin.load(tmp_path)
    assert get_hit_ids(model.similar_items("a", method="cosine")) == ["b"]
    assert not model.similar_items("x", method="cosine")
    assert all(hit.filler for hit in model.recommend(history=["x"], method="cosine"))


def test_info_reports_types_dislikes_and_outlier_accounts():
    events = generate_events(users=300, items=3000).with_columns(
        rating=pl.col("rating").replace(2, 1), type=pl.lit("View")
    )
    crawler = pl.DataFrame({"item": range(3000)}).with_columns(
        user=999, time=BASE_TIMESTAMP + pl.col("item"), type=pl.lit("buy")
    )
    events = pl.concat([events, crawler], how="diagonal_relaxed")
    info = pathkin.fit(events, parts=["cosine"], target_types=["buy"]).info()
    assert json.loads(json.dumps(info, allow_nan=False)) == info
    assert info["event_types"] == {"buy": 3000, "view": 4000}
    assert (info["target_types"], info["outlier_accounts"]) == (["buy"], 1)
    assert 1 < info["dislike_threshold"] <= 3


def test_info_reports_dates_and_half_life_of_real_times():
    info = pathkin.fit(generate_order_lines(), parts=["cosine"]).info()
    assert (info["has_clock"], info["first_time"]) == (True, "2023-11-14T22:13:20")
    assert 0 < float(info["half_life"].removesuffix("d")) < 1000


@pytest.mark.parametrize("time_column", [{"time": [0, 1] * 3}, {"order_id": [1, 1, 2, 2, 3, 3]}])
def test_info_reports_no_dates_for_positions_or_orders(time_column):
    events = {"user": PAIR_LOG["user"], "item": PAIR_LOG["item"]} | time_column
    info = pathkin.fit(events, parts=["cosine"]).info()
    assert info["has_clock"] is False
    assert not info.keys() & {"first_time", "last_time", "half_life", "dislike_threshold"}


def test_cli_forwards_column_and_target_type_options(tmp_path, capsys):
    path = tmp_path / "log.csv"
    path.write_text("user,item,a,b,c,type\nu,p,2,Pen,7,buy\nu,q,1,Ink,7,cart\nu,r,1,Cap,8,view\n")
    flags = "--quantity-column a --title-column b --order-column c --format json"
    flags += " --target-type buy --target-type cart"
    assert main(["info", str(path), *flags.split()]) == 0
    output = capsys.readouterr()
    info = json.loads(output.out)
    assert [info["columns"][role] for role in ("quantity", "title", "order")] == ["a", "b", "c"]
    assert (info["target_types"], info["ties"]) == (["buy", "cart"], "basket")
    assert output.err.count("as baskets") == 1


def test_cli_fits_online_retail_without_options(data, tmp_path):
    source = data / "online-retail.parquet"
    assert main(["fit", str(source), "--parts", "paths", "-o", str(tmp_path / "model")]) == 0
    model = pathkin.load(tmp_path / "model")
    assert (model.config.ties, model.config.length) == ("basket", "lift")
    assert len(model.similar_items(model.popular_items(1)[0].id)) == 10
