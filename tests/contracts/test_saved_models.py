"""Format-1 model directories written by release 0.1.0 load without loss. Never rewrite them."""

import json
import shutil
from itertools import groupby
from operator import itemgetter

import pytest
from contracts import support
from refit import fit_from_source_data

import pathkin
from pathkin.cli import main

PENDING_EVENTS = "format-1-pending-events"
ITEM_VECTORS = "format-1-item-vectors"
NO_NETWORK = "format-1-no-network"
NEW_EVENT_TIME = 1_710_000_000


def use_fixture(name):
    return pytest.mark.parametrize("fixture_name", [name])


@pytest.fixture(params=[PENDING_EVENTS, ITEM_VECTORS, NO_NETWORK])
def fixture_name(request):
    return request.param


@pytest.fixture
def model_directory(fixture_name, tmp_path):
    return shutil.copytree(support.SAVED_DIRECTORY / fixture_name / "model", tmp_path / "model")


@pytest.fixture
def expected(fixture_name):
    return json.loads((support.SAVED_DIRECTORY / fixture_name / "answers.json").read_text())


def assert_same_results(actual, expected):
    assert actual.keys() == expected.keys()
    for query, pairs in expected.items():
        assert pairs, query
        assert actual[query] == [[id, pytest.approx(score, rel=1e-3)] for id, score in pairs], query


def sort_basket_lines(history):
    baskets = groupby(history, itemgetter("time"))
    return [sorted(lines, key=itemgetter("item", "rating")) for _, lines in baskets]


def test_events_match_recording(model_directory, expected):
    model = pathkin.load(model_directory)
    assert support.query_events(model, expected["users"]) == expected["events"]


def test_item_queries_match_recording(model_directory, expected):
    assert_same_results(support.query_items(pathkin.load(model_directory)), expected["items"])


@pytest.mark.parametrize(
    ("section_name", "run_queries"),
    [("ranker", support.query_recommendations), ("personas", support.query_similar_users)],
)
def test_learned_component_is_rebuilt_and_equals_fresh_fit(
    section_name, run_queries, model_directory, expected, caplog
):
    model, users = pathkin.load(model_directory), expected["users"][:3]
    actual = run_queries(model, users)
    assert f"section {section_name!r} is absent or outdated" in caplog.text
    assert_same_results(actual, run_queries(fit_from_source_data(model), users))
    assert support.query_events(model, expected["users"]) == expected["events"]


@use_fixture(ITEM_VECTORS)
def test_basket_model_keeps_baskets_and_length(model_directory):
    pathkin.load(model_directory).save(model_directory)
    model = pathkin.load(model_directory)
    assert (model.config.ties, model.config.length) == ("basket", "agreement")
    # A history without times is one basket, so its order has no effect.
    expected_hits = support.to_pairs(model.recommend(history=["i1", "i9"]))
    assert_same_results(
        {"history": support.to_pairs(model.recommend(history=["i9", "i1"]))},
        {"history": expected_hits},
    )


def test_cli_reports_recorded_counts(model_directory, expected, capsys):
    assert main(["info", str(model_directory), "--format", "json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert {key: info[key] for key in support.COUNT_KEYS} == expected["events"]["counts"]


def test_save_preserves_events_and_item_queries(model_directory, expected, tmp_path):
    pathkin.load(model_directory).save(tmp_path / "copy")
    model = pathkin.load(tmp_path / "copy")
    assert support.query_events(model, expected["users"]) == expected["events"]
    assert_same_results(support.query_items(model), expected["items"])


def test_update_persists_after_save_and_load(fixture_name, model_directory, expected):
    id_column = "session" if fixture_name == ITEM_VECTORS else "user"
    event = {id_column: "added", "item": "i3", "time": NEW_EVENT_TIME, "rating": 5.0}
    pathkin.load(model_directory).update([event]).save(model_directory)
    model = pathkin.load(model_directory)
    actual = support.query_events(model, expected["users"])
    for user, history in expected["events"]["histories"].items():
        # An update sorts the lines of each basket.
        assert sort_basket_lines(actual["histories"][user]) == sort_basket_lines(history)
    assert actual["counts"]["events"] == expected["events"]["counts"]["events"] + 1
    assert model.history("added")["item"].to_list() == ["i3"]
    assert len(model.recommend("added", 3)) == 3
    assert model.similar_users("added", 3)


@use_fixture(ITEM_VECTORS)
def test_update_applies_saved_options(model_directory, expected):
    model = pathkin.load(model_directory)
    actual = {name: getattr(model.config, name) for name in expected["options"]}
    assert actual == expected["options"]
    event = {"session": "added", "item": "i3", "time": NEW_EVENT_TIME, "type": "purchase"}
    assert model.update([event]).history("added")["rating"].to_list() == [5.0]


@use_fixture(ITEM_VECTORS)
def test_learned_personas_use_saved_item_vectors_after_retraining(model_directory):
    model = pathkin.load(model_directory).update(retrain=True)
    assert len(model.personas("s0")[0].vector) == 6


@use_fixture(PENDING_EVENTS)
def test_update_rejects_applied_batches(model_directory, expected):
    model = pathkin.load(model_directory)
    with pytest.raises(pathkin.DuplicateBatchError):
        model.update(expected["updates"]["named"], batch="nightly")
    with pytest.raises(pathkin.DuplicateBatchError):
        model.update(expected["updates"]["unnamed"])


@use_fixture(PENDING_EVENTS)
def test_server_recognizes_idempotency_keys(model_directory, expected):
    with support.run_server(model_directory) as client:
        queue_size = support.get_queue_size(client)
        for key, events in expected["posts"].items():
            response = support.post_events(client, events, key).raise_for_status().json()
            assert (response["accepted"], response["duplicate"]) == (len(events), True)
        assert support.post_events(client, events[:1], key).status_code == 409
        assert support.get_queue_size(client) == queue_size


@use_fixture(PENDING_EVENTS)
def test_server_includes_pending_events_in_histories(model_directory, expected):
    with support.run_server(model_directory) as client:
        for user in ("u0", "new-user"):
            events = expected["events"]["histories"].get(user, []) + [
                event for event in expected["posts"]["pending"] if event["user"] == user
            ]
            hits = support.get_json(client, "/api/recommend", user=user, k=100, method="popular")
            unseen_items = {f"i{item}" for item in range(20)} - {event["item"] for event in events}
            assert {hit["id"] for hit in hits} == unseen_items


@use_fixture(PENDING_EVENTS)
def test_rebuilt_ranker_serves_pending_events(model_directory, expected):
    with support.run_server(model_directory) as client:
        for user in expected["served"]:
            hits = support.get_json(client, "/api/recommend", user=user, k=5)
            pending_items = {
                event["item"] for event in expected["posts"]["pending"] if event["user"] == user
            }
            assert len(hits) == 5
            assert not hits[0]["filler"]
            assert not pending_items & {hit["id"] for hit in hits}


@use_fixture(PENDING_EVENTS)
@pytest.mark.parametrize("save_first", [False, True])
def test_server_flushes_pending_events_exactly_once(model_directory, expected, save_first):
    """The queue also has rows that the model already contains; a flush must skip those."""
    if save_first:
        pathkin.load(model_directory).update(retrain=True).save(model_directory)
    histories = expected["events"]["histories"]
    for event in expected["posts"]["pending"]:
        row = {"item": event["item"], "time": event["time"] * 10**9, "rating": event["rating"]}
        histories.setdefault(event["user"], []).append(row)
    for _ in range(2):  # The second start must not apply the events again.
        support.flush_pending_events(model_directory)
        actual = support.query_events(pathkin.load(model_directory), histories)
        assert actual["histories"] == histories
        assert actual["counts"]["events"] == sum(map(len, histories.values()))
