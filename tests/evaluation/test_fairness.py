"""The rules that keep `evaluate` from overstating a method: baselines, baskets, repeats, order."""

import numpy as np
import polars as pl
import pytest

import pathkin
from pathkin.cli import main
from pathkin.datasets import sample

START_TIME = 1_704_067_200
SECONDS_PER_DAY = 86_400


def run_evaluation(events, **options):
    return pathkin.evaluate(events, **{"methods": ["paths"]} | options)


def get_ndcg(frame, **conditions):
    return frame.filter(**conditions)["ndcg"].item()


def generate_orders():
    """Return 6 orders per user, each with the user's 2 staples and one item that is new to them."""
    rows = [
        {
            "order_id": f"{user}-{order}",
            "user": user,
            "item": item,
            "time": START_TIME + order * SECONDS_PER_DAY + user * 60,
            "quantity": order + 1,
            "title": f"Product {item}",
        }
        for order in range(6)
        for user in range(40)
        for item in (user, 40 + user % 7, 100 + (user + order) % 11)
    ]
    return pl.DataFrame(rows)


def generate_random_rows():
    """Return 12 distinct random items per user, without times."""
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(60, 12, replace=False) for _ in range(50)])
    return pl.DataFrame({"user": np.repeat(np.arange(50), 12), "item": items})


def test_baselines_follow_requested_methods():
    report = run_evaluation(generate_orders(), methods=["frequent", "cosine"])
    assert report.metrics["method"].to_list() == ["frequent", "cosine", "trending"]
    assert "Only simple baselines" in run_evaluation(generate_orders(), methods="popular").headline


@pytest.mark.parametrize("ties", ["auto", "order"])
@pytest.mark.parametrize("dropped_columns", [[], ["time"]])
def test_order_is_one_query(ties, dropped_columns):
    orders = generate_orders().drop(dropped_columns)
    report = run_evaluation(orders, test_share=0.166, repeats=True, ties=ties)
    assert (report.protocol["test_events"], report.protocol["queries"]) == (120, 40)
    assert report.model["options"]["ties"] == {"auto": "basket"}.get(ties, ties)


def test_line_order_does_not_change_metrics():
    orders = generate_orders()
    reversed_lines = orders.sort("time", "item", descending=[False, True])
    assert run_evaluation(orders).metrics["ndcg"].to_list() == pytest.approx(
        run_evaluation(reversed_lines).metrics["ndcg"].to_list()
    )


def test_fit_and_queries_receive_all_event_attributes(monkeypatch):
    models, calls = [], []
    recommend_blocks = pathkin.Model.recommend_blocks

    def record_call(model, *arguments, **options):
        models.append(model)
        calls.append(options)
        return recommend_blocks(model, *arguments, **options)

    monkeypatch.setattr(pathkin.Model, "recommend_blocks", record_call)
    orders = generate_orders().with_columns(type=pl.lit("Buy"))
    run_evaluation(orders, split_time=START_TIME + 5 * SECONDS_PER_DAY)
    assert models[0].item(3).title == "Product 3"
    *history, target, _, _ = orders.filter(user=0).to_dicts()
    assert calls[0]["as_of"].dt.epoch("s")[0] == target["time"]
    assert calls[0]["times"][0].dt.epoch("s").to_list() == [row["time"] for row in history]
    assert calls[0]["quantities"][0].to_list() == [row["quantity"] for row in history]
    assert calls[0]["types"][0].to_list() == ["buy"] * len(history)


def test_repeats_are_reported_by_default():
    report = run_evaluation(generate_orders(), split="last")
    assert report.protocol["repeat_share"] == pytest.approx(2 / 3)
    assert get_ndcg(report.by_repeat, items="repeat", method="frequent") == pytest.approx(1)
    assert get_ndcg(report.by_repeat, items="new", method="paths") == report.metrics["ndcg"][0]
    assert report.headline.startswith(
        "With repeats (67% of targets), there is no gain over the best simple baseline (frequent)"
    )
    with_repeats = run_evaluation(generate_orders(), split="last", repeats=True)
    assert with_repeats.by_repeat.equals(report.by_repeat)
    assert (
        get_ndcg(report.by_repeat, items="all", method="paths") == with_repeats.metrics["ndcg"][0]
    )


@pytest.mark.parametrize("options", [{"split": "last"}, {"split_time": START_TIME + 10}])
def test_only_target_types_are_targets(options):
    rows = [("t", "a", 0, "view"), ("t", "b", 1, "buy"), ("t", "c", 2, "view")]
    rows += [("s", "b", 1, "buy"), ("r", "a", 3, "view"), ("r", "c", 4, "view")]
    rows += [("u", "a", 10, "view"), ("u", "b", 11, "BUY"), ("u", "c", 12, "view")]
    events = pl.DataFrame(rows, ["user", "item", "time", "type"], orient="row")
    events = events.with_columns(pl.col("time") + START_TIME)
    protocol = run_evaluation(events, target_types=["buy"], **options).protocol
    assert protocol["queries"] == (2 if "split" in options else 1)
    assert protocol["left_out"]["other_type"] == 2


def test_stale_baseline_does_not_inflate_headline():
    """Item 0 is everyone's next item right after the split, and later no one's."""
    rows = []
    for user in range(1400):
        topic = 1 + user % 20
        is_burst = 400 <= user < 800
        time = START_TIME + user * 600 + (user >= 800) * 365 * SECONDS_PER_DAY
        rows += [(user, topic, time), (user, 0 if is_burst else 100 + topic, time + 1)]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    report = run_evaluation(events, split_time=START_TIME + 500 * 600, k=1)
    assert report.metrics["ndcg"][0] > get_ndcg(report.metrics, method="trending")
    assert get_ndcg(report.by_delay, delay="current", method="trending") == 1
    assert report.gains["delay"].item() == "current"
    assert "no gain" in report.headline


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda rows: rows.sort("user", "item"), "no times"),
        (lambda rows: rows.sort("item", descending=True), "no times"),
        (lambda rows: rows.sort("user", "item").with_columns(item=pl.format("i{}", "item")), "no "),
        (lambda rows: rows.with_columns(time=START_TIME), "same time"),
        (
            lambda rows: rows.with_columns(time=START_TIME + pl.int_range(pl.len()) // 3).sort(
                "time", "item"
            ),
            "--ties basket",
        ),
    ],
)
def test_meaningless_order_has_no_winner(transform, message):
    report = run_evaluation(transform(generate_random_rows()), split="last")
    assert report.headline.startswith("No winner can be named")
    assert message in report.headline
    assert report.gains.is_empty()
    assert "Best by" not in str(report) + report.to_html()


def test_unsorted_rows_without_times_are_compared():
    assert run_evaluation(generate_random_rows(), split="last").gains.height == 1


def test_own_copy_of_lists_scores_like_its_method(tmp_path, capsys):
    events = sample()[0].sort("time", maintain_order=True).drop("rating", strict=False)
    split_time = events["time"][len(events) * 4 // 5]
    model = pathkin.fit(events.filter(pl.col("time") < split_time), parts=["paths"])
    lists = model.recommend_batch(method="popular", k=1000, repeats=True)
    options = {"split_time": split_time, "methods": ["popular"]}
    report = run_evaluation(events, lists=lists, **options)
    assert report.metrics["method"][-1] == "lists"
    assert report.protocol["queries"] == report.protocol["users"]
    assert report.metrics["ndcg"][-1] == report.metrics["ndcg"][0] > 0

    scores = lists.select(user_id="query", item_id="id", score=1 / pl.col("rank")).reverse()
    scores.write_csv(tmp_path / "lists.csv")
    events.write_parquet(tmp_path / "log.parquet")
    command = ["evaluate", str(tmp_path / "log.parquet"), "--methods", "popular", "--format", "csv"]
    command += ["--split-time", str(split_time), "--lists", str(tmp_path / "lists.csv")]
    assert main(command) == 0
    captured = capsys.readouterr()
    assert pl.read_csv(captured.out.encode())["ndcg"].to_list() == report.metrics["ndcg"].to_list()
    assert "no gain" in captured.err


def test_missing_list_and_unknown_item_are_misses():
    lists = {"user": [0, 0, 0], "item": ["unknown", "unknown", "105"], "rank": [1, 2, 3]}
    report = run_evaluation(generate_orders(), split="last", lists=lists)
    assert report.metrics["mrr"][-1] == pytest.approx(0.5 / 40)
    assert report.protocol["lists"]["query_share"] == 1 / 40


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"user": [0], "item": [1]}, "rank or score"),
        ({"user": [0, 0], "item": [1, 2], "rank": [1, None]}, "is missing"),
        ({"user": ["nobody"], "item": [1], "rank": [1]}, "No user of lists"),
        ({"user": [0], "item": ["nothing"], "rank": [1]}, "No item of lists"),
    ],
)
def test_invalid_lists_are_rejected(lists, message):
    with pytest.raises(pathkin.InputError, match=message):
        run_evaluation(generate_orders(), lists=lists)
