"""Directories saved by earlier releases load without loss. Never rewrite these fixtures."""

import json
import shutil
from pathlib import Path

import pytest
from contracts.support import SAVED_DIRECTORY, to_pairs
from refit import fit_from_source_data

import pathkin


def query_model(model):
    return {
        "search": to_pairs(model.search("film 3", 1)),
        "paths": to_pairs(model.similar_items(3, 3)),
        "cosine": to_pairs(model.similar_items(3, 3, method="cosine", where={"kind": "odd"})),
        "ranker": to_pairs(model.recommend("u7", 3)),
        "kin": to_pairs(model.similar_users("u7", 3)),
    }


def query_index(index):
    return {"search": to_pairs(index.search([[1, 2, 3], [0, 1, 0]], k=3))}


def assert_same_results(actual, expected):
    assert actual.keys() == expected.keys()
    for name, hits in expected.items():
        assert hits
        assert actual[name] == [[id, pytest.approx(score, rel=1e-3)] for id, score in hits]


@pytest.fixture(params=[SAVED_DIRECTORY / "format-1"], ids=lambda path: path.name)
def saved_directory(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "saved"))


def test_format_1_model_matches_recording_and_updates(saved_directory):
    model = pathkin.load(saved_directory / "model")
    expected = json.loads((saved_directory / "answers.json").read_text())["model"]
    # The ranker and the personas are rebuilt, so they equal a fresh fit instead of the recording.
    refitted = query_model(fit_from_source_data(model))
    expected |= {name: refitted[name] for name in ("ranker", "kin")}
    assert_same_results(query_model(model), expected)
    assert model.info()["ranker"].startswith("learned")
    model.update([{"user": "new", "item": 3, "time": 10**6}]).save(saved_directory / "model")
    model = pathkin.load(saved_directory / "model").forget(users=["u7"])
    assert len(model.recommend("new", 3)) == 3


def test_format_1_index_matches_recording_and_updates(saved_directory):
    index = pathkin.SetIndex.load(saved_directory / "index")
    assert_same_results(
        query_index(index), json.loads((saved_directory / "answers.json").read_text())["index"]
    )
    index.add([[[1, 2, 3], [0, 1, 0]]], ids=["twin"])
    assert query_index(index)["search"][0] == ["twin", pytest.approx(1)]
