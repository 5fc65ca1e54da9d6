import json
import shutil

import pytest
from naive import NaiveEvent
from strategies import collect_batch_results, fit_model, make_events_from_sequences, to_event_frame

import pathkin
from pathkin.store import writer


@pytest.fixture
def model_directory(tmp_path):
    fit_model(make_events_from_sequences("ABC", "BCD")).save(tmp_path / "model")
    return tmp_path / "model"


def make_event_frame(user):
    return to_event_frame([NaiveEvent(user, "A")])


def test_save_leaves_one_revision_and_no_sibling_files(model_directory):
    file_count = len(list(model_directory.rglob("*")))
    pathkin.load(model_directory).save(model_directory)
    assert len(list(model_directory.rglob("*"))) == file_count
    assert list(model_directory.parent.iterdir()) == [model_directory]


def test_lock_is_reentrant_and_cleans_up_without_save(tmp_path):
    path = tmp_path / "model"
    with writer.lock_directory(path), writer.lock_directory(path):
        pass
    assert list(tmp_path.iterdir()) == []
    with writer.lock_directory(path):
        fit_model(make_events_from_sequences("AB")).save(path)
    assert pathkin.load(path).has_user("u0")


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_directory_with_other_files_is_not_modified(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(pathkin.StoreError):
            fit_model(make_events_from_sequences("AB")).save(target)
        with pytest.raises(pathkin.StoreError):
            pathkin.load(target)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"format": "other"}, "not saved by Pathkin"),
        ({"revision": "elsewhere"}, "damaged"),
    ],
)
def test_modified_manifest_is_rejected(model_directory, change, message):
    file = model_directory / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(pathkin.StoreError, match=message):
        pathkin.load(model_directory)


def test_load_rejects_truncated_or_missing_file(model_directory):
    for file in [model_directory / "manifest.json", *model_directory.rglob("*.npy")]:
        contents = file.read_bytes()
        for corrupt_file in (
            lambda file=file, contents=contents: file.write_bytes(contents[:-1]),
            file.unlink,
        ):
            corrupt_file()
            with pytest.raises(pathkin.StoreError, match=file.name):
                pathkin.load(model_directory)
        file.write_bytes(contents)


def test_flipped_bit_never_changes_results(model_directory, tmp_path):
    expected, rejection_count = collect_batch_results(pathkin.load(model_directory)), 0
    for file in model_directory.rglob("*.npy"):
        copy = shutil.copytree(model_directory, tmp_path / file.stem)
        contents = file.read_bytes()
        (copy / file.relative_to(model_directory)).write_bytes(
            contents[:-1] + bytes([contents[-1] ^ 64])
        )
        try:
            assert collect_batch_results(pathkin.load(copy)) == expected
        except pathkin.StoreError as error:
            assert file.name in str(error)
            rejection_count += 1
    assert rejection_count > 10


def test_loaded_model_survives_directory_replacement_and_deletion(model_directory):
    expected = collect_batch_results(pathkin.load(model_directory))
    first, second = pathkin.load(model_directory), pathkin.load(model_directory)
    fit_model(make_events_from_sequences("XY")).save(model_directory)
    assert collect_batch_results(first) == expected
    shutil.rmtree(model_directory)
    assert collect_batch_results(second) == expected


@pytest.mark.parametrize("load_count", [1, 2])
def test_save_rejects_conflicting_update(model_directory, load_count):
    models = [pathkin.load(model_directory) for _ in range(load_count)]
    first, second = (
        models[0].update(make_event_frame("x")),
        models[-1].update(make_event_frame("y")),
    )
    later = first.update(make_event_frame("z"))
    first.save(model_directory)
    first.save(model_directory)
    with pytest.raises(pathkin.ConflictError, match="Load it again"):
        second.save(model_directory)
    later.save(model_directory)
    assert [pathkin.load(model_directory).has_user(user) for user in "xyz"] == [True, False, True]
