"""Derived sections are rebuilt from source data, and the layout of a fresh save is pinned."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import psutil
import pytest
from contracts.support import SAVED_DIRECTORY
from refit import fit_from_source_data
from strategies import fit_model, generate_events, get_hit_ids, make_events_from_sequences

import pathkin
from pathkin.model import component_fitting, persistence
from pathkin.retrieval.cosine.index import CosineIndex
from pathkin.store.reader import compute_manifest_checksum

SECTION_NAMES = list(persistence.DERIVED_SECTION_VERSIONS)
FORMAT_1_MODELS = sorted(SAVED_DIRECTORY.glob("format-1*/model"))
LAYOUT_PATH = Path(__file__).with_name("saved_layout.json")


def increment_version(monkeypatch, name):
    versions = persistence.DERIVED_SECTION_VERSIONS
    monkeypatch.setattr(
        persistence, "DERIVED_SECTION_VERSIONS", versions | {name: versions[name] + 1}
    )


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def save_and_read_sections(model, directory):
    """Return each section's manifest entry and array entries, which include checksums."""
    model.save(directory)
    manifest = read_manifest(directory)
    return {
        name: (entry["metadata"], select_section_arrays(manifest, name))
        for name, entry in (manifest["meta"]["source"] | manifest["meta"]["derived"]).items()
    }


def select_section_arrays(manifest, section_name):
    prefix = f"{section_name}."
    return {name: entry for name, entry in manifest["arrays"].items() if name.startswith(prefix)}


def get_rebuilt_sections(caplog):
    notes = [message for message in caplog.messages if "Save the model again" in message]
    return [note.split("'")[1] for note in notes]


@pytest.fixture(scope="module", params=FORMAT_1_MODELS, ids=lambda path: path.parent.name)
def format_1_directory(request):
    return request.param


@pytest.fixture(scope="module")
def refitted_sections(format_1_directory, tmp_path_factory):
    model = fit_from_source_data(pathkin.load(format_1_directory))
    return save_and_read_sections(model, tmp_path_factory.mktemp("refitted"))


@pytest.fixture
def model_directory(tmp_path):
    fit_model(make_events_from_sequences("ABC", "ABD")).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", SECTION_NAMES)
def test_version_increment_rebuilds_only_that_section(
    name, format_1_directory, refitted_sections, tmp_path, monkeypatch, caplog
):
    baseline = save_and_read_sections(pathkin.load(format_1_directory), tmp_path / "baseline")
    # Sections whose current version is above 1 are rebuilt in any case.
    expected_names = {name, *get_rebuilt_sections(caplog)}
    caplog.clear()
    increment_version(monkeypatch, name)
    model = pathkin.load(format_1_directory)
    assert get_rebuilt_sections(caplog) == []
    actual = save_and_read_sections(model, tmp_path / "rebuilt")
    assert sorted(get_rebuilt_sections(caplog)) == sorted(expected_names)
    assert actual == baseline | {name: refitted_sections[name]}
    caplog.clear()
    assert save_and_read_sections(pathkin.load(tmp_path / "rebuilt"), tmp_path / "copy") == actual
    assert get_rebuilt_sections(caplog) == []


def test_absent_section_is_rebuilt_only_when_needed(model_directory, caplog):
    expected = pathkin.load(model_directory).similar_items("A")
    manifest = read_manifest(model_directory)
    del manifest["meta"]["derived"]["paths"]
    for name in select_section_arrays(manifest, "paths"):
        del manifest["arrays"][name]
    manifest["checksum"] = compute_manifest_checksum(manifest)
    (model_directory / "manifest.json").write_text(json.dumps(manifest))
    model = pathkin.load(model_directory)
    assert model.search("A")
    assert model.similar_items("A", method="cosine")
    assert get_rebuilt_sections(caplog) == []
    assert model.similar_items("A") == expected
    assert model.update(items={"id": ["A"], "title": ["New"]}).info()["edges"] == 3
    assert get_rebuilt_sections(caplog) == ["paths"]


def test_concurrent_queries_share_one_rebuild(model_directory, monkeypatch, caplog):
    expected = pathkin.load(model_directory).similar_items("A")
    increment_version(monkeypatch, "paths")
    model = pathkin.load(model_directory)
    fit_graph = component_fitting._fit_graph

    def fit_graph_slowly(*arguments):
        threading.Event().wait(0.2)  # The other threads request the graph during this delay.
        return fit_graph(*arguments)

    monkeypatch.setattr(component_fitting, "_fit_graph", fit_graph_slowly)
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(model.similar_items, "A" * 8)) == [expected] * 8
    assert get_rebuilt_sections(caplog) == ["paths"]


@pytest.mark.parametrize("name", ["ranker", "personas"])
def test_update_rebuilds_outdated_section_first(name, tmp_path, monkeypatch, caplog):
    events = generate_events()
    model = pathkin.fit(events[:-50], parts=[name])
    model.save(tmp_path / "model")
    expected = save_and_read_sections(model.update(events[-50:]), tmp_path / "expected")
    increment_version(monkeypatch, name)
    updated_model = pathkin.load(tmp_path / "model").update(events[-50:])
    assert get_rebuilt_sections(caplog) == [name]
    assert save_and_read_sections(updated_model, tmp_path / "actual") == expected


def test_component_can_reject_saved_metadata(model_directory, monkeypatch, caplog):
    manifest = read_manifest(model_directory)
    manifest["meta"]["derived"]["cosine"]["metadata"]["variant"] = "outdated"
    manifest["checksum"] = compute_manifest_checksum(manifest)
    (model_directory / "manifest.json").write_text(json.dumps(manifest))
    assert pathkin.load(model_directory).info()["cosine"] == "outdated"
    is_compatible = classmethod(lambda cls, metadata: metadata["variant"] != "outdated")
    monkeypatch.setattr(CosineIndex, "is_compatible", is_compatible)
    assert pathkin.load(model_directory).info()["cosine"] == "plain"
    assert get_rebuilt_sections(caplog) == ["cosine"]


@pytest.mark.parametrize("name", ["title_index", "paths"])
def test_newer_section_version_is_rejected(name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        increment_version(patch, name)
        fit_model(make_events_from_sequences("AB")).save(tmp_path)
    with pytest.raises(pathkin.StoreError, match=f"'{name}'.*Upgrade"):
        pathkin.load(tmp_path)


def test_only_graph_rebuild_requires_length_function(tmp_path, monkeypatch, caplog):
    def compute_lengths(edges):
        return 5 / edges["users"]

    events = make_events_from_sequences("ABC", "AB")
    original = fit_model(events, parts=["ranker", "cosine"], length=compute_lengths)
    original.save(tmp_path)
    for name in ("title_index", "cosine", "ranker"):
        increment_version(monkeypatch, name)
    pathkin.load(tmp_path).save(tmp_path)
    increment_version(monkeypatch, "paths")
    model = pathkin.load(tmp_path)
    for operation in (lambda: model.route("A", "B"), lambda: model.save(tmp_path)):
        with pytest.raises(pathkin.StoreError, match=r"update\(length="):
            operation()
    assert get_hit_ids(model.recommend("u1")) == ["C"]
    assert "edges" not in model.info()
    assert "Results omit paths" in caplog.text
    model.update(length=compute_lengths).save(tmp_path)
    assert pathkin.load(tmp_path).similar_items("A") == original.similar_items("A")


@pytest.mark.skipif(not psutil.POSIX, reason="counts file descriptors")
def test_loaded_model_keeps_no_file_descriptors(model_directory):
    model = pathkin.load(model_directory)
    open_paths = [Path(file.path) for file in psutil.Process().open_files()]
    assert not [path for path in open_paths if path.is_relative_to(model_directory.resolve())]
    assert model.similar_items("A")


def describe_fresh_save(directory):
    events = generate_events(users=1000, items=60, events=12_000).with_columns(
        user=pl.format("u{}", "user"), session=pl.lit("s")
    )
    pathkin.fit(
        events,
        items={"id": [0, 1], "title": ["Zero", "One"], "genre": ["a", "b"]},
        user_weights={"u1": 2},
        item_weights={1: 2},
        item_vectors={item: [item % 7 - 3, item % 5, 1] for item in range(60)},
    ).save(directory)
    manifest = read_manifest(directory)
    metadata = manifest["meta"]
    layout = {
        "format_version": manifest["format_version"],
        "manifest_keys": sorted(manifest),
        "meta_keys": sorted(metadata),
        "config_keys": sorted(metadata["config"]),
        "array_entry_keys": sorted(manifest["arrays"]["log.item"]),
    }
    for section_type in ("source", "derived"):
        for name, entry in metadata[section_type].items():
            layout[f"{section_type}.{name}"] = entry | {
                "metadata": sorted(entry["metadata"]),
                "arrays": sorted(select_section_arrays(manifest, name)),
            }
    return layout


def test_fresh_save_matches_pinned_layout(tmp_path):
    """Edit the JSON file only with a new section version, or with a migration for source data."""
    assert describe_fresh_save(tmp_path) == json.loads(LAYOUT_PATH.read_text())
