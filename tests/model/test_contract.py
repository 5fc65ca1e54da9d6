"""The contract of every query method."""

from dataclasses import FrozenInstanceError

import numpy as np
import polars as pl
import pytest
from strategies import (
    BASIC_METHODS,
    collect_batch_results,
    fit_model,
    generate_events,
    get_hit_ids,
    make_events_from_sequences,
)

import pathkin
from pathkin.compute import jit
from pathkin.methods import METHODS, list_required_components

QUERY_METHODS = [(query, method.name) for method in METHODS.values() for query in method.queries]
COMPONENTS = list_required_components(METHODS)
ITEMS = pl.DataFrame({"id": range(410)}).with_columns(
    title=pl.format("Film {}", "id"),
    genres=pl.when(pl.col("id") % 50 == 7).then(pl.lit("War|Comedy")).otherwise(pl.lit("Drama")),
)


@pytest.fixture(scope="module")
def model():
    return pathkin.fit(generate_events(), items=ITEMS, parts=COMPONENTS, threads=1)


@pytest.fixture(scope="module")
def loaded_model(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model"))
    return pathkin.load(path, threads=3)


@pytest.fixture(params=QUERY_METHODS, ids="-".join)
def query_method(request):
    return request.param


@pytest.fixture
def run_query(model, query_method):
    name, method = query_method
    return lambda *args, **options: getattr(model, name)(*args, method=method, **options)


def test_results_are_sorted_and_k_only_truncates(run_query):
    all_hits = run_query(3, 10**30)
    assert 100 < len(all_hits) == len(set(get_hit_ids(all_hits))) <= len(ITEMS)
    assert all_hits == sorted(all_hits, key=lambda hit: -hit.score)
    assert all(hit.title == f"Film {hit.id}" for hit in all_hits)
    for k in (0, 1, np.int32(7), 250):
        assert run_query(3, k) == all_hits[:k]
    assert (
        run_query("3")
        == run_query(3.0)
        == run_query(np.int16(3))
        == run_query(" 3")
        == all_hits[:10]
    )
    with pytest.raises(FrozenInstanceError):
        all_hits[0].score = 1


@pytest.mark.parametrize("k", [-1, 1.5, "3", None, True])
def test_invalid_k_is_rejected(run_query, k):
    with pytest.raises(pathkin.ConfigError, match="k must"):
        run_query(3, k)


def test_unknown_id_error_lists_near_matches(run_query):
    with pytest.raises(pathkin.UnknownIdError, match=r"'1234'.*Near matches.*'123'"):
        run_query(1234)


def test_filters_apply_before_truncation(run_query):
    ranked_ids = get_hit_ids(run_query(3, 999))
    assert get_hit_ids(run_query(3, 5, exclude=ranked_ids[:90])) == ranked_ids[90:95]
    assert get_hit_ids(run_query(3, 5, only=iter([*ranked_ids[-3:], "nothing"]))) == ranked_ids[-3:]
    assert get_hit_ids(run_query(3, 5, only=np.int64(ranked_ids[50]))) == [ranked_ids[50]]
    assert (
        get_hit_ids(run_query(3, 5, only=range(400), exclude=np.array(ranked_ids[:2])))
        == ranked_ids[2:7]
    )
    assert (
        get_hit_ids(run_query(3, 3, where={"genres": "comedy"}))
        == [i for i in ranked_ids if i % 50 == 7][:3]
    )
    assert run_query(3, only=[]) == []
    with pytest.raises(pathkin.ConfigError, match="genres"):
        run_query(3, where={"genre": "Comedy"})


@pytest.mark.parametrize("filters", [{}, {"where": {"genres": ["War"]}}, {"exclude": range(300)}])
def test_single_batch_interpreted_and_loaded_agree(
    model, loaded_model, query_method, run_query, filters
):
    name, method = query_method
    queries = [5, 140, 5, *range(40)]
    single_results = [run_query(query, 8, **filters) for query in queries]
    expected = [
        (query, rank, hit.id, hit.score)
        for query, hits in zip(queries, single_results, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]
    for source in (model, loaded_model):
        batch = getattr(source, f"{name}_batch")(queries, 8, method=method, **filters)
        assert batch.select("query", "rank", "id", "score").rows() == expected
    jit.expect_one_query()
    try:
        actual = [
            getattr(loaded_model, name)(query, 8, method=method, **filters) for query in (5, 140)
        ]
        assert actual == single_results[:2]
    finally:
        jit.expect_one_query(False)


def test_scalar_and_empty_batches(model, query_method):
    name, method = query_method
    batch = getattr(model, f"{name}_batch")
    single_batch = batch(np.int64(3), method=method)
    assert single_batch.equals(batch([3], method=method))
    assert len(single_batch) == 10
    assert batch([], method=method).equals(single_batch.clear())
    assert batch([3], 0, method=method).equals(single_batch.clear())
    with pytest.raises(pathkin.UnknownIdError):
        batch([3, 9999], method=method)


ID_MAPPINGS = {
    "reversed": lambda column: 1000 - column,
    "sparse": lambda column: (column - 200) * 2**55 + 1,
    "text": lambda column: pl.format("é{}", column * 7 % 1009),
}


@pytest.mark.parametrize("map_ids", ID_MAPPINGS.values(), ids=ID_MAPPINGS)
def test_results_are_independent_of_ids_and_thread_count(model, map_ids):
    table = generate_events().with_columns(
        user=map_ids(pl.col("user")), item=map_ids(pl.col("item"))
    )
    items = ITEMS.with_columns(id=map_ids(pl.col("id")))
    mapped_model = pathkin.fit(table, items=items, parts=COMPONENTS, threads=4)
    for name, method in QUERY_METHODS:
        expected, actual = (
            getattr(source, f"{name}_batch")(method=method) for source in (model, mapped_model)
        )
        assert expected.with_columns(
            query=map_ids(pl.col("query")), id=map_ids(pl.col("id"))
        ).equals(actual)


@pytest.mark.parametrize("length", ["agreement", "probability"])
def test_many_sparse_ids_on_many_threads(length):
    table = generate_events(users=30_000, items=40_000, events=120_000)
    sparse_table = table.with_columns((pl.col("user", "item") - 20_000) * 2**47)
    dense_model = pathkin.fit(table, parts=BASIC_METHODS, length=length, threads=1)
    sparse_model = pathkin.fit(sparse_table, parts=BASIC_METHODS, length=length, threads=5)
    assert sparse_model.info()["items"] == table["item"].n_unique() > 20_000
    for method in BASIC_METHODS:
        expected, actual = (
            model.similar_items_batch(k=3, method=method) for model in (dense_model, sparse_model)
        )
        assert expected.with_columns((pl.col("query", "id") - 20_000) * 2**47).equals(actual)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "9007199254740993", "9007199254740992", "a/b?c#d", "NA", "None", "Ünï 日本"],
        [2**63 - 1, -(2**63), 2**53 + 1, 2**53, 0, -1],
    ],
)
def test_edge_case_ids_stay_distinct(ids, tmp_path):
    fit_model(make_events_from_sequences(ids)).save(tmp_path)
    model = pathkin.load(tmp_path)
    for index, id in enumerate(ids):
        assert get_hit_ids(model.similar_items(id)) == ids[index + 1 :]
    for count in (1, 300):  # Long lists use the vectorized lookup.
        for only in ([ids[2], None] * count, [f" {ids[2]} "] * count):
            assert get_hit_ids(model.similar_items(ids[0], only=only)) == [ids[2]]


def test_pandas_float_ids_match_integers():
    import pandas as pd

    table = pd.DataFrame({"user": [17850, 17850, None], "item": [1, 2, 3]})
    assert pathkin.fit(table, parts=BASIC_METHODS).history(17850)["item"].to_list() == [1, 2]


def test_items_without_events_are_known_and_filtered(model):
    assert model.similar_items(407, method="cosine") == []
    assert get_hit_ids(model.search("film 407", 1, where={"genres": "War"})) == [407]
    assert get_hit_ids(model.search("film 407", only=iter([407]))) == [407]
    assert 407 not in get_hit_ids(model.search("film 407", exclude=[407]))


def test_loaded_model_round_trips(model, loaded_model, tmp_path):
    loaded_model.save(tmp_path)
    reloaded_model = pathkin.load(tmp_path)
    assert reloaded_model.info() == model.info()
    assert collect_batch_results(reloaded_model, ["ranker"]) == collect_batch_results(
        model, ["ranker"]
    )


def test_results_convert_to_frame_and_html():
    hits = fit_model(make_events_from_sequences(["a", "<b>"])).similar_items("a")
    assert hits.to_frame().select("id", "distance").rows() == [("<b>", 1.0)]
    assert "<b>" not in hits._repr_html_()
    assert "&lt;b&gt;" in hits._repr_html_()


def test_attribute_name_is_not_parsed_as_regex():
    events = {"user": [1, 1, 1], "item": [2, 3, 4]}
    items = {"item": [2, 3, 4], "^a$": ["x", "x", "y"]}
    model = pathkin.fit(events, items=items, parts=["paths"])
    assert get_hit_ids(model.similar_items(2, where={"^a$": "y"})) == [4]
    model = model.update(items={"item": [3], "^a$": ["y"]})
    assert get_hit_ids(model.similar_items(2, where={"^a$": "y"})) == [3, 4]
