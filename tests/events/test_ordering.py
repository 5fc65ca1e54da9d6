import naive
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from naive import NaiveEvent
from strategies import (
    BASIC_METHODS,
    collect_batch_results,
    draw_event_log,
    fit_model,
    generate_events,
    get_hit_ids,
    make_events_from_sequences,
)

import pathkin


@given(draw_event_log())
def test_histories_are_sorted_by_time_then_row(events):
    model, expected = fit_model(events), naive.group_histories(events)
    assert model.info()["users"] == len(expected)
    for user, user_events in expected.items():
        if isinstance(user, tuple):
            user = f"session:{user[1]}" if user[1] in expected else user[1]
        assert model.history(user)["item"].to_list() == [event.item for event in user_events]


def test_equal_times_preserve_row_order():
    model = fit_model([NaiveEvent("u", "Z", 5), NaiveEvent("u", "A", 5), NaiveEvent("u", "B", 6)])
    assert get_hit_ids(model.similar_items("Z")) == ["A", "B"]
    assert model.route("A", "Z") == []
    assert model.info()["equal_time_share"] == 0.5


@pytest.mark.parametrize(
    ("earlier_time", "later_time"),
    [
        ("1700000000", "1700000001"),
        ("1700000000.001", "1700000000.002"),
        ("1700000000000000001", "1700000000000000002"),
    ],
)
def test_adjacent_times_stay_distinct(earlier_time, later_time, tmp_path):
    (tmp_path / "log.csv").write_text(f"user,item,time\nu,B,{later_time}\nu,A,{earlier_time}\n")
    assert get_hit_ids(
        pathkin.fit(tmp_path / "log.csv", parts=BASIC_METHODS).similar_items("A")
    ) == ["B"]


def test_sort_is_stable_over_full_nanosecond_range():
    rng = np.random.default_rng(0)
    times = rng.integers(-9, 9, 5000) * 10**18 + rng.integers(-50, 50, 5000)
    table = pl.DataFrame({"user": 1, "item": range(5000), "time": times.astype("datetime64[ns]")})
    history = pathkin.fit(table, parts=["paths"]).history(1)
    assert history["item"].to_list() == np.argsort(times, kind="stable").tolist()


def test_interleaved_files_match_single_file(tmp_path):
    table = generate_events().with_columns(time=1_700_000_000 + pl.int_range(pl.len()))
    files = [tmp_path / name for name in ("odd.csv", "even.csv", "all.csv")]
    for frame, file in zip((table[1::2], table[::2], table), files, strict=True):
        frame.write_csv(file)
    actual, expected = (
        collect_batch_results(pathkin.fit(source, parts=BASIC_METHODS))
        for source in (files[:2], files[2])
    )
    # Sorted, because users are returned in input row order.
    assert list(map(sorted, actual)) == list(map(sorted, expected))


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Int64, pl.Float32])
def test_ratings_accept_numeric_dtypes_and_zero(dtype):
    table = generate_events().with_columns(pl.col("rating") - 2)
    model = pathkin.fit(table.cast({"rating": dtype}), parts=BASIC_METHODS)
    assert model.info()["rated_events"] == len(table)
    assert collect_batch_results(model) == collect_batch_results(
        pathkin.fit(table, parts=BASIC_METHODS)
    )


def test_type_ratings_match_explicit_ratings():
    table = generate_events()
    event_types = pl.col("rating").replace_strict({2: "skip", 3: "view", 4: "view", 5: "purchase"})
    with_types = table.with_columns(type=event_types).drop("rating")
    with_ratings = table.with_columns(pl.col("rating").replace_strict({2: -1, 5: 1}, default=None))
    model = pathkin.fit(with_types, parts=BASIC_METHODS, type_ratings={"purchase": 1, "skip": -1})
    assert collect_batch_results(model) == collect_batch_results(
        pathkin.fit(with_ratings, parts=BASIC_METHODS)
    )


@pytest.mark.parametrize("option", [{"ties": "basket"}, {"session_gap": "1h"}])
def test_time_dependent_options_require_time_column(option):
    with pytest.raises(pathkin.InputError, match="--time-column"):
        fit_model(make_events_from_sequences("AB"), **option)
