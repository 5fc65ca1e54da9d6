import math

import polars as pl
import pytest
from naive import NaiveEvent
from pytest import approx
from strategies import fit_model, get_hit_ids, make_events_from_sequences

import pathkin

EXPECTED_DISTANCES = {
    "M1": {"M2": 0.8244, "M4": 1.5554, "M5": 1.8244, "M3": 3.2041},
    "M2": {"M4": 0.7311, "M5": 1, "M3": 2.3798, "M1": 6.8615},
    "M3": {"M1": 4.4817, "M2": 5.3060, "M4": 6.0371, "M5": 6.3060},
    "M4": {"M3": 1.6487, "M5": 4.4817, "M1": 6.1304, "M2": 6.9548},
    "M5": {"M3": 1.6487, "M2": 4.4817, "M4": 5.2127, "M1": 6.1304},
}
EXPECTED_EDGE_LENGTHS = {
    "M1": {"M2": 0.8244},
    "M2": {"M4": 0.7311, "M5": 1, "M3": 7.3891},
    "M3": {"M1": 4.4817, "M2": 12.1825},
    "M4": {"M3": 1.6487, "M5": 4.4817},
    "M5": {"M3": 1.6487, "M2": 4.4817},
}


def assert_distances(hits, expected):
    assert [str(hit.id) for hit in hits] == list(map(str, expected))
    assert [hit.distance for hit in hits] == approx(list(expected.values()), abs=1e-4)


def test_five_films_reference_distances(cases):
    model = pathkin.fit(cases / "five-films.csv", parts=["paths"])
    for film, expected in EXPECTED_DISTANCES.items():
        assert_distances(model.similar_items(film), expected)


def test_five_films_reference_edge_lengths(cases):
    edge_tables = []
    pathkin.fit(
        cases / "five-films.csv",
        parts=["paths"],
        length=lambda edges: edge_tables.append(edges) or 1,
    )
    actual = {
        (source, target): 1 / agreement for source, target, _, _, agreement in edge_tables[0].rows()
    }
    expected = {
        (source, target): length
        for source, lengths in EXPECTED_EDGE_LENGTHS.items()
        for target, length in lengths.items()
    }
    assert actual == approx(expected, abs=1e-4)


def test_movielens_reference_results(data):
    events = pathkin.read_events(data / "movielens-small" / "ratings.csv")
    model = pathkin.fit(events, parts=["paths"])
    expected_back_to_the_future = {
        2011: 0.1021,
        2012: 0.2005,
        589: 0.3391,
        1240: 0.3534,
        364: 0.3995,
    }
    expected_harry_potter = {5816: 0.2289, 6365: 0.2636, 69844: 0.3333, 8368: 0.3543, 6934: 0.3676}
    assert_distances(model.similar_items(1270, 5), expected_back_to_the_future)
    assert_distances(model.similar_items(4896, 5), expected_harry_potter)
    net_results = pathkin.fit(events, parts=["paths"], length="net").similar_items_batch(
        [1270, 4896], 5
    )
    expected_ids = [2011, 2012, 1080, 1136, 1197, 5816, 8368, 40815, 54001, 56174]
    assert net_results["id"].cast(pl.Int64).to_list() == expected_ids


def test_consecutive_repeats_form_one_transition():
    model = fit_model(make_events_from_sequences("AAAB"))
    assert model.info()["edges"] == 1
    assert_distances(model.similar_items("A"), {"B": 1})
    assert model.similar_items("B") == []


@pytest.mark.parametrize("length", ["agreement", "probability", "cosine", "net"])
def test_repeated_transitions_do_not_shorten_edges(length):
    single_model, repeated_model = (
        fit_model(make_events_from_sequences("AB" * repeat_count + "A", "AC"), length=length)
        for repeat_count in (1, 1000)
    )
    assert single_model.route("A", "B") == repeated_model.route("A", "B") != []
    assert single_model.route("B", "A") == repeated_model.route("B", "A") != []


def test_transitions_do_not_cross_users():
    assert fit_model(make_events_from_sequences("AB", "CD")).route("B", "C") == []


def test_probability_counts_items_within_window():
    model = fit_model(make_events_from_sequences("ABC"), length="probability", window=2)
    assert model.route("A", "B")[0].length == approx(math.log(1 + 0.5**0.5))


def test_basket_transition_weight_is_divided_among_pairs():
    events = [
        NaiveEvent("u", item, time) for item, time in zip("ABCDE", [0, 0, 1, 1, 1], strict=True)
    ]
    assert_distances(
        fit_model(events, ties="basket", length="agreement").similar_items("A"),
        {"C": 6, "D": 6, "E": 6},
    )


def test_route_has_no_depth_limit():
    model = pathkin.fit(pl.DataFrame({"user": 1, "item": range(100_000)}), parts=["paths"])
    assert [step.target for step in model.route(0, 99_999)] == list(range(1, 100_000))
    hits = model.similar_items(0, only=[70_000, 99_999])
    assert get_hit_ids(hits) == [70_000, 99_999]
    assert hits[1].path == tuple(range(100_000))
    assert model.route(5, 5) == model.route(5, 4) == []


@pytest.mark.parametrize("invalid_length", [-1, math.nan, math.inf, [1, 2, 3], "long", None])
def test_invalid_length_function_result_is_rejected(invalid_length):
    with pytest.raises(pathkin.ConfigError, match="non-negative number per edge"):
        fit_model(make_events_from_sequences("ABC"), length=lambda edges: invalid_length)
