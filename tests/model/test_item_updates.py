import os
import shutil
import time
from datetime import date
from unittest import mock

import polars as pl
import pytest
from live_models import find_files_containing
from strategies import get_hit_ids

import pathkin
from pathkin.cli import main
from pathkin.model import content_sections, item_log
from pathkin.model.item_writes import update_saved_items

EVENTS = {"user": ["u0"] * 3 + ["u1"] * 3 + ["u2"] * 2, "item": list("ABCABDCD")}
NEW_EVENTS = {"user": ["u3"] * 2, "item": list("DA")}
ITEMS = pl.DataFrame(
    {
        "item": list("ABCD"),
        "title": ["red tent", "gas stove", "red lamp", "wool socks"],
        "price": [120.0, 35.0, 12.0, 5.0],
        "in_stock": [True] * 4,
    }
)
SOLD_OUT = [{"item": "B", "in_stock": False}]


def fit_model(items=ITEMS, **options):
    return pathkin.fit(EVENTS, items=items, parts=["paths"], **options)


def get_value(source, item, name):
    model = source if isinstance(source, pathkin.Model) else pathkin.load(source)
    catalog = model._state.catalog
    return catalog.get_attribute(name, name).get_value(catalog.get_code(item))


def write_items(path, age_seconds=0, items=ITEMS):
    items.write_csv(path)
    modification_time = time.time_ns() - age_seconds * 10**9
    os.utime(path, ns=(modification_time, modification_time))
    return path


@pytest.fixture
def directory(tmp_path):
    fit_model().save(tmp_path / "model")
    return tmp_path / "model"


def test_declared_types_survive_update_and_forget():
    items = ITEMS.with_columns(size=pl.Series(["1", "2", "3", "4"], dtype=pl.Categorical))
    model = fit_model(items).update(NEW_EVENTS, batch="1").forget(items=["C"])
    model = model.update(items={"item": ["A"], "size": ["5"], "added": [date(2024, 1, 31)]})
    expected = {"price": "number", "in_stock": "boolean", "size": "text", "added": "date"}
    assert model.info()["attributes"] == expected


def test_update_items_leaves_original_and_components_unchanged():
    model = fit_model()
    assert "B" in get_hit_ids(model.similar_items("A", where={"in_stock": True}))
    updated = model.update_items(SOLD_OUT)
    assert "B" not in get_hit_ids(updated.similar_items("A", where={"in_stock": True}))
    assert get_value(model, "B", "in_stock") is True
    assert updated._state.graph is model._state.graph


@pytest.mark.parametrize("is_loaded", [False, True])
def test_added_item_is_usable_at_once_and_after_save(directory, is_loaded):
    model = pathkin.load(directory) if is_loaded else fit_model()
    model.recommend("u0", method="content", exploration=0.5)
    model = model.update_items([{"item": "E", "title": "wool hat"}]).update_items(SOLD_OUT)
    model.save(directory)
    for each in (model, pathkin.load(directory), model.update(NEW_EVENTS)):
        assert each.search("wool hat")[0].id == "E"
        assert each.similar_items("E", method="content")[0].id == "D"
        assert get_hit_ids(each.recommend(history=["D"], method="paths", only=["E"])) == ["E"]
        assert each.recommend_users("E")


def test_changed_title_changes_content(directory):
    model = pathkin.load(directory).update_items([{"item": "B", "title": "wool socks"}])
    assert model.similar_items("B", method="content")[0].id == "D"


def test_first_update_gives_model_content():
    model = fit_model(None)
    model.recommend("u0", method="paths", diversity=0.5)
    assert get_hit_ids(model.update_items(ITEMS).similar_items("A", method="content")) == ["C"]


def test_content_index_is_built_once_and_saved(tmp_path):
    build_index = mock.Mock(wraps=content_sections._build_index)
    with mock.patch.object(content_sections, "_build_index", build_index):
        model = fit_model()
        assert build_index.call_count == 0
        expected = model.similar_items("A", method="content")
        model.save(tmp_path)
        loaded = pathkin.load(tmp_path).update_items(SOLD_OUT)
        assert loaded.similar_items("A", method="content") == expected
    assert build_index.call_count == 1


def test_item_vectors_cover_cold_and_added_items():
    model = fit_model(item_vectors={"A": [1, 0], "B": [0, 1], "E": [0, 2]})
    model.similar_items("A", method="content")
    hits = model.update_items([{"item": "E"}]).similar_items("E", method="content")
    assert get_hit_ids(hits) == ["B"]


def test_command_stores_rows_without_saving(directory, tmp_path, capsys):
    manifest = (directory / "manifest.json").read_bytes()
    (tmp_path / "stock.csv").write_text("item,in_stock,price\nB,no,\nE,yes,7\n")
    assert main(["update-items", str(directory), str(tmp_path / "stock.csv")]) == 0
    assert "2 items" in capsys.readouterr().err
    assert (directory / "manifest.json").read_bytes() == manifest
    assert get_value(directory, "B", "in_stock") is False
    assert (get_value(directory, "B", "price"), get_value(directory, "E", "price")) == (35, 7)


def test_invalid_row_rejects_all_rows(directory):
    with pytest.raises(pathkin.InputError, match="'price' of the item 'C'"):
        update_saved_items(directory, [*SOLD_OUT, {"item": "C", "price": "cheap"}])
    assert get_value(directory, "B", "in_stock") is True


def test_single_mapping_is_rejected():
    with pytest.raises(pathkin.InputError, match="list of rows"):
        fit_model().update_items(SOLD_OUT[0])


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(
    ("items", "expected"),
    [("none", False), ("frame", False), ("old file", False), ("new file", True)],
)
def test_only_newer_file_overrides_update_in_refit(directory, tmp_path, is_merged, items, expected):
    update_saved_items(directory, [{"item": "B", "in_stock": False, "note": "recalled"}])
    if is_merged:
        pathkin.load(directory).save(directory)
    path = write_items(tmp_path / "items.csv", 60 * (items == "old file"))
    for _ in range(2):
        fit_model({"none": None, "frame": ITEMS}.get(items, path)).save(directory)
        assert get_value(directory, "B", "in_stock") is expected
        assert get_value(directory, "B", "note") == "recalled"


@pytest.mark.parametrize(("age_seconds", "expected"), [(60, False), (0, True), (None, True)])
def test_only_newer_table_overrides_update_in_update(directory, tmp_path, age_seconds, expected):
    update_saved_items(directory, SOLD_OUT)
    items = ITEMS if age_seconds is None else write_items(tmp_path / "items.csv", age_seconds)
    pathkin.load(directory).update(items=items).save(directory)
    assert get_value(directory, "B", "in_stock") is expected


def test_copies_and_concurrent_saves_keep_latest_values(directory, tmp_path):
    model = pathkin.load(directory).update_items([{"item": "A", "price": 1}])
    update_saved_items(directory, [{"item": "A", "price": 2}, {"item": "B", "price": 2}])
    shutil.copytree(directory, tmp_path / "copied")
    assert get_value(tmp_path / "copied", "B", "price") == 2
    model = model.update_items([{"item": "B", "price": 3}])
    for path in (tmp_path / "saved", directory):
        model.save(path)
        assert [get_value(path, item, "price") for item in "AB"] == [2, 3]


def test_log_that_outlives_its_save_reverts_nothing(directory):
    update_saved_items(directory, [{"item": "A", "price": 1}])
    log_path = directory / item_log.ITEM_LOG_FILE_NAME
    old_log = log_path.read_bytes()
    pathkin.load(directory).update_items([{"item": "A", "price": 2}]).save(directory)
    log_path.write_bytes(old_log + b'[1,[{"item":"A","pri')
    assert get_value(directory, "A", "price") == 2
    update_saved_items(directory, SOLD_OUT)
    assert get_value(directory, "B", "in_stock") is False


def test_refit_skips_values_of_another_type(directory, caplog):
    update_saved_items(directory, [{"item": "A", "size": "large", "price": 1}])
    fit_model(ITEMS.with_columns(size=3)).save(directory)
    assert (get_value(directory, "A", "size"), get_value(directory, "A", "price")) == (3, 1)
    assert "Skipped 1 updated value" in caplog.text


def test_replace_discards_updates(directory):
    update_saved_items(directory, SOLD_OUT)
    fit_model().save(directory, replace=True)
    assert get_value(directory, "B", "in_stock") is True


def test_large_log_is_merged(directory, monkeypatch):
    monkeypatch.setattr(item_log, "MAX_LOG_BYTES", 30)
    update_saved_items(directory, SOLD_OUT)
    assert item_log.ItemLog(directory).read_batches()[0] == []
    assert get_value(directory, "B", "in_stock") is False


@pytest.mark.parametrize("is_merged", [False, True])
def test_forgotten_item_leaves_no_trace(directory, tmp_path, is_merged):
    rows = [{"item": "secret-id", "title": "secret title"}]
    update_saved_items(directory, rows)
    if is_merged:
        pathkin.load(directory).save(directory)
    pathkin.load(directory).forget(items=["secret-id"]).save(directory)
    assert update_saved_items(directory, rows) == (0, 0)
    assert find_files_containing(directory, "secret") == []
    actual, expected = (
        pathkin.load(directory)._state.content_index,
        fit_model()._state.content_index,
    )
    assert actual.term_hash.tolist() == expected.term_hash.tolist()


def test_recommend_users_applies_options(directory, capsys):
    model = pathkin.load(directory)
    (non_buyer,) = get_hit_ids(model.recommend_users("A"))
    assert "A" not in model.history(non_buyer)["item"]
    users = get_hit_ids(model.recommend_users("A", repeats=True))
    assert len(users) == 3
    assert get_hit_ids(model.recommend_users("A", repeats=True, exclude=users[:1])) == users[1:]
    assert get_hit_ids(model.recommend_users("A", repeats=True, only=users[2:])) == users[2:]
    assert main(["recommend-users", str(directory), "red tent", "--format", "csv"]) == 0
    assert non_buyer in capsys.readouterr().out
    with pytest.raises(pathkin.ConfigError, match="True or False"):
        model.recommend_users("A", repeats="only")
