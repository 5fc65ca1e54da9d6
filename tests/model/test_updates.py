from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from naive import NaiveEvent
from strategies import (
    BASIC_METHODS,
    collect_batch_results,
    draw_event_log,
    draw_graph_options,
    fit_model,
    generate_events,
    get_hit_ids,
    make_events_from_sequences,
    to_event_frame,
)

import pathkin
from pathkin.datasets import sample

LENGTHS = st.sampled_from(["agreement", "probability", "cosine", "net"])
FIXED_RATING_OPTIONS = {"rating_scale": 0.5, "cosine": "centered"}


def get_event_key(event):
    return event.user, event.user or event.session, event.item, event.time


def query_all_items(model):
    return [model.similar_items_batch(k=20, method=method).rows() for method in BASIC_METHODS]


@settings(max_examples=100)
@given(st.data(), draw_event_log(), LENGTHS)
def test_update_equals_refit(data, events, length):
    first, second = sorted(data.draw(st.integers(1, len(events))) for _ in range(2))
    # An update keeps the rating statistics of the fit, so the options must not depend on them.
    options = data.draw(draw_graph_options(events[:first])) | FIXED_RATING_OPTIONS
    held_events = events[:first]
    model = fit_model(held_events, length=length, **options)
    for name, batch in (("a", events[first:second]), ("b", events[second:])):
        held_keys = set(map(get_event_key, held_events))
        if new_events := [event for event in batch if get_event_key(event) not in held_keys]:
            model = model.update(to_event_frame(new_events), batch=name)
            held_events = held_events + new_events
    expected = fit_model(held_events, length=length, **options)
    assert query_all_items(model) == query_all_items(expected)


@settings(max_examples=100)
@given(st.data(), draw_event_log(), LENGTHS)
def test_forget_equals_refit(data, events, length):
    users = {data.draw(st.sampled_from(events)).user} - {None}
    items = {event.item for event in data.draw(st.lists(st.sampled_from(events), max_size=2))}
    sessions = {event.session for event in events if event.user in users}
    remaining_events = [
        event
        for event in events
        if event.item not in items
        and (event.user not in users if event.user else event.session not in sessions)
    ]
    assume(remaining_events)
    options = data.draw(draw_graph_options(remaining_events)) | {"length": length}
    actual = collect_batch_results(fit_model(events, **options).forget(users, items))
    assert actual == collect_batch_results(fit_model(remaining_events, **options))


@pytest.fixture(scope="module")
def films():
    events, items = sample()
    events = events.filter(pl.col("user") <= 400).with_columns(user=pl.format("viewer-{}.", "user"))
    name = pl.format("film-{}.", "item")
    return events.with_columns(item=name), items.with_columns(item=name)


@pytest.fixture(scope="module")
def trained_model(films):
    model = pathkin.fit(films[0], items=films[1], user_weights={"viewer-7.": 2, "viewer-8.": 3})
    assert "learned" in model.info()["ranker"]
    return model


def collect_all_results(model):
    similar_users = model.similar_users_batch(k=3).rows()
    return *collect_batch_results(model, ["ranker", "popular"]), similar_users


def test_forget_erases_ids_from_components_and_files(films, trained_model, tmp_path):
    def read_saved_bytes():
        return b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    events, items = films
    top_item = trained_model.popular_items(1)[0]
    identifiers = [text.encode() for text in ("viewer-7.", top_item.id, top_item.title)]
    trained_model.save(tmp_path)
    assert all(identifier in read_saved_bytes() for identifier in identifiers)
    pathkin.load(tmp_path).forget(users="viewer-7.", items=top_item.id).save(tmp_path)
    assert not any(identifier in read_saved_bytes() for identifier in identifiers)
    is_retained = pl.col("item") != top_item.id
    refitted_model = pathkin.fit(
        events.filter(is_retained, pl.col("user") != "viewer-7."),
        items=items.filter(is_retained),
        user_weights={"viewer-8.": 3},
    )
    model = pathkin.load(tmp_path)
    assert collect_all_results(model) == collect_all_results(refitted_model)
    assert top_item.id not in get_hit_ids(model.recommend(history=[], k=9999))


def test_update_makes_new_users_and_items_queryable(films, trained_model):
    previous_item, next_item = get_hit_ids(trained_model.popular_items(99))[-2:]
    rows = [
        (f"new{n}", item, 5.0) for n in range(30) for item in (previous_item, "premiere", next_item)
    ]
    new_events = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    new_events = new_events.with_columns(time=pl.lit(films[0]["time"].max()))
    model = trained_model.update(new_events)
    assert "premiere" in get_hit_ids(model.recommend(history=[previous_item]))
    assert next_item in get_hit_ids(model.recommend(history=["premiere"]))
    assert not model.recommend("new0")[0].filler
    assert model.similar_users("new0", 1)[0].id.startswith("new")
    assert not trained_model.has_user("new0")
    all_events = pl.concat([films[0], new_events], how="diagonal_relaxed")
    refitted_model = pathkin.fit(
        all_events, items=films[1], user_weights={"viewer-7.": 2, "viewer-8.": 3}
    )
    assert collect_batch_results(model) == collect_batch_results(refitted_model)
    assert collect_all_results(model.update(retrain=True)) == collect_all_results(refitted_model)


def test_update_rejects_duplicate_batch(tmp_path):
    old_events, new_events = generate_events()[:3000], generate_events()[3000:]
    pathkin.fit(old_events, parts=BASIC_METHODS).update(new_events).save(tmp_path / "model")
    model = pathkin.load(tmp_path / "model")
    new_events.write_csv(tmp_path / "new.csv")
    for duplicate in (
        new_events,
        new_events.reverse(),
        new_events[:9],
        old_events,
        tmp_path / "new.csv",
    ):
        with pytest.raises(pathkin.DuplicateBatchError, match="--batch"):
            model.update(duplicate)
    named_batch_model = model.update(new_events, batch="really twice")
    assert named_batch_model.info()["events"] == model.info()["events"] + 1000
    with pytest.raises(pathkin.DuplicateBatchError):
        named_batch_model.update(generate_events(1), batch="really twice")


def test_untimed_batch_is_identified_by_contents():
    model = fit_model(make_events_from_sequences("ABC")).update(
        to_event_frame(make_events_from_sequences("AB"))
    )
    assert model.history("u0")["item"].to_list() == list("ABCAB")
    with pytest.raises(pathkin.DuplicateBatchError):
        model.update(to_event_frame(make_events_from_sequences("AB")))


def test_update_keeps_integer_ids():
    model = fit_model([NaiveEvent(1, 7), NaiveEvent(1, 8)])
    assert get_hit_ids(model.update([{"user": "1", "item": "9"}]).similar_items(7)) == [8, 9]
    with pytest.raises(pathkin.InputError, match="item ids are integers"):
        model.update([{"user": 1, "item": "007"}])


def test_update_reads_by_the_saved_schema(tmp_path):
    header = "user,item,variant,title,time,type,quantity\n"
    (tmp_path / "log.csv").write_text(header + "ann,a,p,Pen,24/02/12,view,1\n")
    (tmp_path / "new.csv").write_text(header + "ann,b,q,Quill,24/02/13,buy,3\n")
    options = {"item": "variant", "time_format": "year-first", "parts": ["paths"]}
    pathkin.fit(tmp_path / "log.csv", **options).save(tmp_path / "model")
    model = pathkin.load(tmp_path / "model").update(tmp_path / "new.csv")
    assert model.history("ann")["item"].to_list() == ["p", "q"]
    assert model.info()["last_time"] == "2024-02-13T00:00:00"
    assert model.info()["event_types"] == {"buy": 1, "view": 1}
    assert model.item("q").title == "Quill"
    with pytest.raises(pathkin.InputError, match="5 years"):
        model.update([{"user": "ann", "variant": "r", "time": "2200-01-01"}])


@pytest.mark.parametrize("batch_name", [None, "tuesday"])
@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_overlapping_export_adds_only_new_events(columns, batch_name):
    events = generate_events().sort("time").select(columns)
    model = pathkin.fit(events[:3000], parts=["paths"]).update(events, batch=batch_name)
    assert model.info()["events"] == len(events)


def test_updates_are_nearly_as_accurate_as_a_refit(films):
    def compute_ndcg(model):
        hits = model.recommend_batch(targets["user"].to_list(), k=10)
        ranks = hits.join(targets, left_on=["query", "id"], right_on=["user", "item"])["rank"]
        return (1 / np.log2(ranks.to_numpy() + 1)).sum() / len(targets)

    events = films[0].select("user", "item", "time").sort("time", maintain_order=True)
    is_target = (pl.col("time") == pl.col("time").max().over("user")) & (pl.len().over("user") > 5)
    targets, events = events.filter(is_target), events.filter(~is_target)
    targets = targets.join(events, on="user", how="semi")
    bounds = [int(len(events) * share) for share in (0.05, 0.5, 0.95, 1)]
    model = pathkin.fit(events[: bounds[0]], parts=["ranker"])
    for start, stop in pairwise(bounds):
        model = model.update(events[start:stop])
    assert compute_ndcg(model) > 0.9 * compute_ndcg(pathkin.fit(events, parts=["ranker"]))


def test_update_retrains_only_stale_components(films):
    events = films[0].sort("time")
    count = len(events)
    model = pathkin.fit(events[:600], parts=["ranker"])
    assert "too small" in model.update(events[600:], retrain=False).info()["ranker"]
    model = model.update(events[600 : count - 50])
    refitted_model = pathkin.fit(events[: count - 50], parts=["ranker"])
    assert "learned" in model.info()["ranker"]
    assert model.recommend_batch(k=5).equals(refitted_model.recommend_batch(k=5))
    network = model._state.ranker.network
    updated_model = model.update(events[count - 50 :])
    assert updated_model._state.training.event_count == count - 50
    assert all(map(np.array_equal, updated_model._state.ranker.network, network, strict=True))
    new_item_events = events[-count // 20 :].with_columns(item="new-" + pl.col("item"))
    assert model.update(new_item_events)._state.training is None
    known_item_events = events[-count // 20 : -50].with_columns(user="new-" + pl.col("user"))
    assert not model.update(known_item_events)._state.training.is_stale


@pytest.mark.parametrize(
    "events",
    [None, pathkin.Events(to_event_frame(make_events_from_sequences("A")).clear())],
    ids=["none", "empty"],
)
def test_update_accepts_only_items(events):
    model = fit_model(
        make_events_from_sequences("ABC"),
        items=pl.DataFrame({"id": ["B", "C"], "title": ["Old", "Kept"]}),
    )
    items = pl.DataFrame({"id": ["B", "D"], "title": ["New", "Soon"], "shelf": ["top", "low"]})
    updated_model = model.update(events, items=items)
    assert [hit.title for hit in updated_model.similar_items("A")] == ["New", "Kept"]
    assert get_hit_ids(updated_model.similar_items("A", where={"shelf": "top"})) == ["B"]
    assert get_hit_ids(updated_model.search("soon")) == ["D"]
    assert (model.item("B").title, updated_model.batches) == ("Old", ())


def test_loaded_model_requires_length_function(tmp_path):
    def compute_lengths(edges):
        return 5 / edges["users"]

    fit_model(make_events_from_sequences("AB", "AC"), length=compute_lengths).save(tmp_path)
    model = pathkin.load(tmp_path)
    new_events = to_event_frame([NaiveEvent("v", "A"), NaiveEvent("v", "B")])
    assert model.route("A", "B")[0].length == 5
    for operation in (lambda: model.update(new_events), lambda: model.forget("u1")):
        with pytest.raises(pathkin.ConfigError, match="length="):
            operation()
    assert model.update(new_events, length=compute_lengths).route("A", "B")[0].length == 2.5


def test_invalid_updates_are_rejected():
    model = fit_model([NaiveEvent(1, 7), NaiveEvent(2, 8)])
    assert not model.forget(items=pl.Series([8]).to_numpy()[0]).has_user(2)
    with pytest.raises(pathkin.UnknownIdError):
        model.forget(users=[1, 3])
    with pytest.raises(pathkin.InputError, match="every event"):
        model.forget(users=[1], items=[8])
    with pytest.raises(pathkin.InputError, match="--time-column"):
        model.update(to_event_frame([NaiveEvent(1, 9, 0)]))
