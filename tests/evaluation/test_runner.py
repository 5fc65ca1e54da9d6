"""`evaluate`: the training events, the queries and the resulting metrics."""

import math
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pathkin
import pathkin.datasets
from pathkin.evaluation import holdout

UNTRAINED_METHODS = ["paths", "cosine", "popular", "trending", "frequent"]
SECONDS_PER_DAY = 86_400
START_TIME = 1_704_067_200  # 1 January 2024.


def parse_events(text, id_column="user"):
    """Read "u:a1 u:b2" as user u with item a on day 1 and item b on day 2."""
    rows = [
        (identity, event[0], START_TIME + int(event[1:]) * SECONDS_PER_DAY)
        for identity, event in map(split_token, text.split())
    ]
    return pl.DataFrame(rows, [id_column, "item", "time"], orient="row")


def split_token(token):
    return token.split(":")


def run_evaluation(events, **options):
    return pathkin.evaluate(events, **{"methods": ["paths"]} | options)


def build_naive_holdout(rows, split, ties, repeats, new_items):
    """Return the training rows, and each query's history, time and set of targets."""
    split_time = sorted(row["time"] for row in rows)[len(rows) // 2]
    split_time = max(split_time, sorted({row["time"] for row in rows})[1])
    test_rows, queries = [], []
    for user in {row["user"] for row in rows}:
        steps = []
        for row in sorted((row for row in rows if row["user"] == user), key=lambda r: r["time"]):
            if ties == "basket" and steps and steps[-1][0]["time"] == row["time"]:
                steps[-1].append(row)
            else:
                steps.append([row])
        for index, step in enumerate(steps):
            if step[0]["time"] >= split_time if split == "time" else 0 < index == len(steps) - 1:
                test_rows += step
                history = [row for earlier in steps[:index] for row in earlier]
                items = {row["item"] for row in step}
                items -= set() if repeats else {row["item"] for row in history}
                queries.append((history, step[0]["time"], items))
    train = [row for row in rows if not any(row is other for other in test_rows)]
    train_items = {row["item"] for row in train}
    queries = [
        (history, time, items & train_items if new_items == "skip" else items)
        for history, time, items in queries
    ]
    return split_time, train, [query for query in queries if query[0] and query[2]]


event_rows = st.lists(
    st.fixed_dictionaries(
        {"user": st.integers(0, 4), "item": st.integers(0, 7), "time": st.integers(0, 6)}
    ),
    min_size=8,
    max_size=40,
).filter(lambda rows: len({row["time"] for row in rows}) > 1)


@given(
    event_rows,
    st.sampled_from(["time", "last"]),
    st.sampled_from(["order", "basket"]),
    st.booleans(),
    st.sampled_from(["skip", "miss"]),
    st.sampled_from(UNTRAINED_METHODS),
)
def test_metrics_match_single_queries(rows, split, ties, repeats, new_items, method):
    rows = [row | {"time": START_TIME + row["time"]} for row in rows]
    split_time, train, queries = build_naive_holdout(rows, split, ties, repeats, new_items)
    options = {"ties": ties, "repeats": repeats, "new_items": new_items, "methods": method, "k": 3}
    options |= {"split_time": split_time} if split == "time" else {"split": split}
    if not queries:
        with pytest.raises(pathkin.InputError, match="nothing to predict"):
            run_evaluation(rows, **options)
        return
    model = pathkin.fit(train, parts=["paths", "cosine"], ties=ties)
    scores, recommended_ids = [], set()
    for history, time, targets in queries:
        items, times = ([row[name] for row in history] for name in ("item", "time"))
        hits = model.recommend(
            history=items, times=times, as_of=time, k=3, method=method, repeats=repeats
        )
        recommended_ids |= {hit.id for hit in hits}
        ranks = [rank for rank, hit in enumerate(hits, 1) if hit.id in targets]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(3, len(targets))))
        gain = sum(1 / math.log2(rank + 1) for rank in ranks)
        scores.append((gain / ideal, float(bool(ranks)), 1 / ranks[0] if ranks else 0.0))
    report = run_evaluation(rows, **options)
    assert report.protocol["queries"] == len(queries)
    assert report.model["events"] == len(train)
    expected = [sum(column) / len(queries) for column in zip(*scores, strict=True)]
    assert report.metrics.select("ndcg", "hit_rate", "mrr").row(0) == pytest.approx(expected)
    assert report.metrics["coverage"][0] == len(recommended_ids) / len(
        {row["item"] for row in train}
    )


def test_events_at_split_time_are_held_out():
    events = parse_events("u:a1 u:b2 v:a1 v:c2 w:a1 w:b3 w:c3 x:a1 x:b3 x:c3")
    for options in ({"test_share": 0.1}, {"test_share": 0.3}, {"split_time": date(2024, 1, 4)}):
        assert run_evaluation(events, **options).protocol["test_events"] == 4


def test_basket_is_held_out_atomically():
    events = parse_events("u:a1 u:b2 u:c2 v:a1 v:b2 v:c2 v:d3 w:d1")
    report = run_evaluation(events, split="last", ties="basket")
    assert (report.protocol["test_events"], report.protocol["queries"]) == (3, 2)
    assert report.by_history.filter(method="paths")["history"].to_list() == ["1", "2-4"]
    assert "--ties basket" in str(run_evaluation(events, split="last"))


@pytest.mark.parametrize("split_mode", ["time", "last", "test"])
def test_fit_receives_only_training_events(split_mode, monkeypatch):
    events = pl.concat(pathkin.datasets.generate(3000, ratings=True)).with_row_index("row")
    if split_mode == "last":
        is_test = pl.col("row") == pl.col("row").max().over("user")
        is_test &= pl.len().over("user") > 1
    else:
        is_test = pl.col("time") >= (split_time := events["time"][2400])
    fitted = []

    def record_fit(train, **options):
        fitted.append(train.frame)
        return pathkin.fit(train, **options)

    # A model is a function of what `fit` is given: counts, embeddings and labels alike.
    monkeypatch.setattr("pathkin.evaluation.runner.fit", record_fit)
    train = events.filter(~is_test)
    if split_mode == "test":
        run_evaluation(train, test=events.filter(is_test))
    else:
        run_evaluation(
            events, **{"split": "last"} if split_mode == "last" else {"split_time": split_time}
        )
    assert len(fitted) == 1
    assert fitted[0].equals(pathkin.read_events(train).frame)


@pytest.mark.parametrize("method", ["ranker", *UNTRAINED_METHODS])
def test_transition_only_in_test_events_is_not_learned(method):
    train_text = " ".join(f"t{n}:a1 t{n}:b2" for n in range(3)) + " t9:z1 "
    test_text = " ".join(f"u{n}:a5 u{n}:z6" for n in range(20))
    report = run_evaluation(
        parse_events(train_text + test_text), split_time="2024-01-05", methods=method, k=1
    )
    assert report.protocol["queries"] == 20
    assert report.metrics["hit_rate"][0] == 0


def test_short_and_empty_lists_are_scored():
    # u has seen every training item, so their list is empty; v's list has 1 item with k=10.
    events = parse_events("u:a1 u:b2 u:z9 v:a1 v:b9")
    report = run_evaluation(events, split="last", new_items="miss")
    assert report.protocol["queries"] == 2
    assert report.metrics.select("ndcg", "hit_rate", "mrr").row(0) == (0.5, 0.5, 0.5)
    assert dict(report.by_target.filter(method="paths")["target", "ndcg"].rows()) == {
        "rare": 1,
        "new": 0,
    }


def test_held_out_event_is_target_or_has_exclusion_reason():
    events = parse_events("t:a1 t:b2 t:c3 t:d4 u:a5 u:b6 u:a7 u:z8 u:c9 u:d9")
    events = events.with_columns(rating=pl.Series([5, 4, 1, 5, 5, 5, 5, 5, 1, None]))
    protocol = run_evaluation(events, test_share=0.6).protocol
    assert protocol["left_out"] == {"no_history": 1, "seen": 1, "new_item": 1, "low_rating": 1}
    assert (protocol["test_events"], protocol["queries"]) == (6, 2)
    lenient = run_evaluation(events, test_share=0.6, repeats=True, new_items="miss", min_rating=1)
    assert lenient.protocol["queries"] == 5


def test_type_ratings_apply_to_targets_and_histories():
    events = parse_events("t:a1 t:b2 s:c1 s:d2 r:d1 r:e1 q:d1 u:a5 u:b6 v:a5 v:b6 w:a5 w:b6")
    event_types = ["done"] * 5 + ["quit", "done"] + ["done", "done", "quit", "done", "done", "quit"]
    events = events.with_columns(type=pl.Series(event_types))
    report = run_evaluation(
        events, split_time="2024-01-05", type_ratings={"done": 1, "quit": -1}, k=1
    )
    assert report.protocol["left_out"]["low_rating"] == 1
    assert report.metrics["hit_rate"][0] == 0.5  # v dislikes a, so a adds no score to b.


def test_without_times_the_last_rows_are_held_out():
    report = run_evaluation(
        parse_events("u:a1 u:b1 u:c1 v:a1 v:b1", "session").drop("time"), test_share=0.4
    )
    assert (report.protocol["train_events"], report.protocol["queries"]) == (3, 1)
    assert report.metrics["mrr"][0] == 1


def test_separate_sessions_are_predicted_from_prefixes(tmp_path):
    train = pl.DataFrame({"session": [1, 1, 1], "item": [7, 8, 9]})
    (test := tmp_path / "test.csv").write_text("session,item\n1,7\n1,8\n1,9\nx,8\nx,9\ny,7\n")
    report = run_evaluation(train, test=test, k=1)
    assert (report.protocol["queries"], report.protocol["users"]) == (3, 2)
    assert report.metrics["hit_rate"][0] == 1


def test_history_includes_training_events_of_test_user():
    report = run_evaluation(parse_events("t:a1 t:b2 u:a3"), test=parse_events("u:b1"), k=1)
    assert (report.protocol["queries"], report.metrics["hit_rate"][0]) == (1, 1)


@pytest.mark.parametrize("split", ["time", "last"])
def test_anonymous_session_is_distinct_from_user_with_same_id(split):
    events = parse_events("t:a1 t:b2 t:c3 7:a1 7:b8 7:b1 7:c9").with_columns(
        user=pl.Series(["t", "t", "t", "7", "7", None, None]),
        session=pl.Series(["s", "s", "s", "s", "s", "7", "7"]),
    )
    events = pl.concat([events, parse_events("x:c1").with_columns(session=pl.lit("s"))])
    options = {"split": split} if split == "last" else {"split_time": "2024-01-06"}
    report = run_evaluation(events, **options)
    assert report.by_history.filter(history="1", method="paths")["queries"].to_list() == [2]


def test_sampling_is_seeded_and_ignores_ids_threads_and_blocks(monkeypatch):
    events = pl.concat(pathkin.datasets.generate(3000))
    report = run_evaluation(events, max_queries=100)
    assert report.protocol["queries"] == 100 < report.protocol["possible_queries"]
    assert "random sample" in str(report)
    assert not run_evaluation(events, max_queries=100, seed=1).metrics.equals(report.metrics)
    monkeypatch.setattr(holdout, "_EVENTS_PER_BLOCK", 200)
    renamed = events.with_columns(pl.format("x{}", -pl.col(c)).alias(c) for c in ("user", "item"))
    assert run_evaluation(renamed, max_queries=100, threads=1).to_json() == report.to_json()


def test_only_required_components_are_fitted():
    events = parse_events("t:a1 t:b2 t:c3 u:a4 u:b5")
    assert run_evaluation(events, methods=["cosine", "popular"]).model["parts"] == ["cosine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "random"}, "--split"),
        ({"k": 0}, "at least 1"),
        ({"test_share": 1}, "below 1"),
        ({"split": "last", "test_share": 0.5}, "only one"),
        ({"split_time": "invalid"}, "--split-time"),
        ({"split_time": "2030-01-01"}, "one side empty"),
        ({"methods": []}, "--methods"),
        ({"methods": ["als"]}, "--methods"),
        ({"parts": ["paths"]}, "--methods"),
        ({"test_shar": 0.1}, "test_share"),
        ({"test": parse_events("t:a1 t:b2")}, "also training events"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(pathkin.PathkinError, match=message):
        run_evaluation(parse_events("t:a1 t:b2 t:c3 u:a4 u:b5"), **options)


def test_no_targets_error_includes_hint():
    with pytest.raises(pathkin.InputError, match="--split last"):
        run_evaluation(parse_events("u:a1 u:b1"))
    with pytest.raises(pathkin.InputError, match="--repeats"):
        run_evaluation(parse_events("u:a1 u:b2 u:a3"))
    with pytest.raises(pathkin.InputError, match="nothing to predict"):
        run_evaluation(parse_events("u:a1").drop("time"))


def test_published_protocols_on_real_data(data):
    events = pl.read_parquet(data / "beauty.parquet")
    last = pl.col("time") == pl.col("time").max().over("user")
    targets = events.filter(last).join(events.filter(~last), on="item", how="semi")
    protocol = run_evaluation(events, split="last", methods="popular").protocol
    assert protocol["queries"] == targets.height
    train, test = (data / f"diginetica-{name}.parquet" for name in ("train", "test"))
    protocol = run_evaluation(train, test=test, repeats=True, k=20, methods="popular").protocol
    clicks = pl.read_parquet(test)
    assert protocol["queries"] == clicks.height - clicks["user"].n_unique()
