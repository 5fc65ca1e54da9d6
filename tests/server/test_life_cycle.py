"""A model directory keeps its posted events and deletions through refits, copies and swaps."""

import shutil
import time
from datetime import UTC, datetime

import polars as pl
import pytest
from live_models import LiveModel, find_files_containing

import pathkin
from pathkin.cli import main
from pathkin.model import changes, component_fitting, updates

EVE = "forgotten-eve"
SEQUENCES = {"ann": "ab", "bob": "abc", EVE: "xy"}
pytestmark = pytest.mark.usefixtures("skip_garbage_collection")


def make_log(time_mode, sequences=SEQUENCES):
    """Return rows whose times are absent, positions, or on an old or a current clock."""
    start_time = {"archive": 1_600_000_000, "live": int(time.time()) - 100_000}.get(time_mode)
    rows = []
    for user_index, (user, items) in enumerate(sequences.items()):
        for index, item in enumerate(items):
            event_time = index if start_time is None else start_time + 1000 * user_index + 9 * index
            times = {} if time_mode == "none" else {"time": event_time}
            rows.append({"user": user, "item": item} | times)
    return rows


def make_new_row(time_mode, user, item):
    if time_mode == "none":
        return {"user": user, "item": item}
    return {"user": user, "item": item, "time": 7 if time_mode == "positions" else time.time() + 1}


def fit_paths(rows, **options):
    return pathkin.fit(rows, parts=["paths"], **options)


@pytest.fixture(params=["none", "positions", "archive", "live"])
def time_mode(request):
    return request.param


@pytest.fixture
def serve(tmp_path):
    live_models = []

    def serve_log(rows=None, name="m", **options):
        if rows is not None:
            fit_paths(rows, **options).save(tmp_path / name)
        live_models.append(LiveModel(tmp_path / name))
        return live_models[-1]

    yield serve_log
    for live_model in live_models:
        live_model.close()


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize("interface", ["cli", "python"])
def test_refit_keeps_posted_events_and_deletions(
    serve, tmp_path, time_mode, is_flushed, interface, monkeypatch
):
    live = serve(log := make_log(time_mode))
    live.post_events(("dan", "a"), ("ann", "a"), key="one")
    live.manager.delete_user(EVE)
    if is_flushed:
        live.flush_events()
    if interface == "cli":
        pl.DataFrame(log).write_csv(tmp_path / "log.csv")
        fit_graph, calls = component_fitting._fit_graph, []
        with monkeypatch.context() as patch:
            patch.setattr(
                component_fitting, "_fit_graph", lambda *args: calls.append(1) or fit_graph(*args)
            )
            assert main(["fit", str(tmp_path / "log.csv"), "-o", live.path, "--parts=paths"]) == 0
        assert len(calls) == 1
    else:
        fit_paths(log, user_weights={EVE: 2, "ann": 1}).save(live.path)
    assert find_files_containing(live.directory, EVE) == []
    assert live.post_events(("dan", "a"), ("ann", "a"), key="one") == (2, True)
    assert live.flush_events() == {"ann": "aba", "bob": "abc", "dan": "a"}


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize("operation", ["refit", "full update", "partial update"])
def test_exported_posted_event_counts_once(serve, time_mode, operation, is_flushed):
    live = serve(log := make_log(time_mode))
    live.post_events(("dan", "a"), ("ann", "b"), ("bob", "a"))
    if is_flushed:
        live.flush_events()
    new_rows = [make_new_row(time_mode, *pair) for pair in (("dan", "a"), ("ann", "b"))]
    if operation == "refit":
        fit_paths(log + new_rows).save(live.path)
    else:
        rows = new_rows if operation == "partial update" else log + new_rows
        pathkin.load(live.path).update(rows).save(live.path)
    expected = {"ann": "abb", "bob": "abca", EVE: "xy", "dan": "a"}
    assert live.flush_events() == expected
    for rows in (log + new_rows, log, log + new_rows):
        fit_paths(rows).save(live.path)
        assert live.flush_events() == expected


def test_export_with_coarser_times_repeats_posted_events(serve):
    live = serve(log := make_log("archive"))
    live.post_events(("dan", "a", 1_700_000_000.25), ("dan", "b", "2024-03-01T10:00:00Z"))
    live.flush_events()
    rows = [
        {"user": "dan", "item": "a", "time": 1_700_000_000},
        {"user": "dan", "item": "b", "time": datetime(2024, 3, 1, tzinfo=UTC).timestamp()},
    ]
    fit_paths(log + rows).save(live.path)
    assert live.flush_events()["dan"] == "ab"


@pytest.mark.parametrize("operation", ["refit", "update"])
@pytest.mark.parametrize(
    ("offset_minutes", "expected_items"), [(-480, "ab"), (120, "ab"), (345, "ab"), (-67, "abab")]
)
def test_export_in_local_time_repeats_posted_events(
    serve, operation, offset_minutes, expected_items
):
    live = serve(log := make_log("live"))
    export_time = int(time.time()) + 60 * offset_minutes
    live.post_events(("dan", "a"), ("dan", "b"))
    live.flush_events()
    rows = log + [{"user": "dan", "item": item, "time": export_time} for item in "ab"]
    model = fit_paths(rows) if operation == "refit" else pathkin.load(live.path).update(rows)
    model.save(live.path)
    assert live.flush_events()["dan"] == expected_items
    fit_paths(rows).save(live.path)
    assert live.flush_events()["dan"] == expected_items


def test_old_export_does_not_restore_ids_but_newer_events_do(serve, time_mode):
    items = pl.DataFrame({"id": ["a", "c"], "title": ["Kept", "Recalled product"]})
    live = serve(log := make_log(time_mode), items=items)
    pathkin.load(live.path).forget(EVE, "c").save(live.path)
    pathkin.load(live.path).update(log, items=items).save(live.path)
    fit_paths(log, items=items).save(live.path)
    assert live.flush_events() == {"ann": "ab", "bob": "ab"}
    for text in (EVE, "Recalled product"):
        assert find_files_containing(live.directory, text) == []
    log += [make_new_row(time_mode, EVE, "z"), make_new_row(time_mode, "ann", "c")]
    pathkin.load(live.path).update(log).save(live.path)
    assert live.flush_events() == {"ann": "abc", "bob": "ab", EVE: "z"}
    live.post_events((EVE, "x"))
    fit_paths(log).save(live.path)
    assert sorted(live.flush_events()[EVE]) == ["x", "z"]


def test_deletion_covers_events_that_the_model_never_held(serve):
    live = serve(log := make_log("live"))
    unseen_row = {"user": EVE, "item": "z", "time": time.time() - 60}
    live.manager.delete_user(EVE)
    assert live.post_events((EVE, "z", unseen_row["time"]), ("ann", "c")) == (1, False)
    fit_paths([*log, unseen_row]).save(live.path)
    assert EVE not in live.flush_events()


@pytest.mark.parametrize("has_times", [False, True])
def test_deletion_covers_anonymous_events_of_the_users_sessions(serve, has_times):
    rows = [(None, "s2", "secret", 2), (EVE, "s2", "c", 3), ("bob", "s3", "c", 4)]
    rows += [(None, "s4", "d", 5), ("cy", "s5", "e", 6)]
    log = pl.DataFrame(rows, ["user", "session", "item", "time"], orient="row")
    live = serve(log := log if has_times else log.drop("time"))
    live.post_events(("s4", "f"))
    assert live.flush_events() | {EVE: ""} == {
        "s2": "secret", EVE: "", "bob": "c", "session:s4": "d", "cy": "e", "s4": "f"
    }  # fmt: skip
    pathkin.load(live.path).forget([EVE, "session:s4"]).save(live.path)
    fit_paths(log).save(live.path)
    assert live.flush_events() == {"bob": "c", "cy": "e", "s4": "f"}
    assert find_files_containing(live.directory, "secret") == []


def test_python_forget_erases_pending_events(serve):
    live = serve(make_log("archive", {"ann": "ab", "bob": "ab"}))
    live.post_events((EVE, "a"), ("ann", "c"))
    pathkin.load(live.path).forget(EVE).save(live.path)
    assert find_files_containing(live.directory, EVE) == []
    assert live.flush_events() == {"ann": "abc", "bob": "ab"}


def test_diverging_copies_merge(serve, tmp_path):
    live = serve(make_log("archive"))
    live.post_events(("dan", "a"))
    shutil.copytree(live.directory, tmp_path / "staging")
    staging = serve(name="staging")
    for server, user in ((live, "fay"), (staging, "gus")):
        server.post_events((user, "a"))
        server.post_events(("hal", "b"), key="retried on the copy")
        server.flush_events()
        server.post_events((user, "b"))
    live.manager.delete_user(EVE)
    staging.manager.delete_user("bob")
    pathkin.load(staging.path).save(live.path)
    assert live.flush_events() == {"ann": "ab", "dan": "a", "fay": "ab", "gus": "ab", "hal": "b"}


@pytest.mark.parametrize("is_removed", [False, True])
def test_directory_swap_under_a_server_loses_nothing(serve, tmp_path, is_removed):
    live = serve(make_log("archive"))
    shutil.copytree(live.directory, tmp_path / "staging")
    live.post_events(("dan", "a"), key="one")
    live.flush_events()
    live.manager.delete_user(EVE)
    live.post_events(("dan", "b"))
    live.directory.rename(tmp_path / "old")
    (tmp_path / "staging").rename(live.directory)
    if is_removed:
        shutil.rmtree(tmp_path / "old")
    assert not live.manager.get_current_snapshot().model.has_user(EVE)
    assert live.post_events(("dan", "a"), key="one") == (1, True)
    live.post_events(("fay", "a"))
    assert live.flush_events() == {"ann": "ab", "bob": "abc", "dan": "ab", "fay": "a"}
    assert find_files_containing(live.directory, EVE) == []


def test_directory_swap_without_a_server_loses_nothing(serve, tmp_path):
    live = serve(make_log("archive"))
    shutil.copytree(live.directory, tmp_path / "staging")
    live.post_events(("dan", "a"), key="one")
    live.flush_events()
    live.manager.delete_user(EVE)
    live.post_events(("dan", "b"))
    live.close()
    updated = pathkin.load(live.path).update([make_new_row("archive", "gus", "a")])
    updated.save(tmp_path / "staging")
    live.directory.rename(tmp_path / "old")
    (tmp_path / "staging").rename(live.directory)
    live = serve()
    assert live.post_events(("dan", "a"), key="one") == (1, True)
    live.post_events(("fay", "a"))
    assert live.flush_events() == {"ann": "ab", "bob": "abc", "dan": "ab", "fay": "a", "gus": "a"}
    assert find_files_containing(live.directory, EVE) == []


def test_replace_discards_and_reports(serve, tmp_path, capsys):
    live = serve(log := make_log("archive"))
    live.post_events(("dan", "a"), key="one")
    live.flush_events()
    live.post_events(("dan", "b"))
    live.manager.delete_user(EVE)
    pl.DataFrame(log).write_csv(tmp_path / "log.csv")
    arguments = ["fit", str(tmp_path / "log.csv"), "-o", live.path, "--parts=paths", "--replace"]
    assert main(arguments) == 0
    assert "Discarded 2 posted event(s) and 1 deletion" in capsys.readouterr().err
    assert live.flush_events() == SEQUENCES
    assert live.post_events(("dan", "a"), key="one") == (1, False)


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize("log", [make_log("none"), [{"user": 1, "item": 2, "time": 3}]])
def test_refit_that_cannot_take_posted_events_is_rejected(serve, log, is_flushed):
    live = serve(make_log("archive"))
    live.post_events(("dan", "a", 1_700_000_000))
    if is_flushed:
        live.flush_events()
    with pytest.raises(pathkin.InputError, match="--replace"):
        fit_paths(log).save(live.path)
    assert live.flush_events() == SEQUENCES | {"dan": "a"}


def test_refit_over_a_damaged_journal_needs_replace(serve):
    live = serve(log := make_log("archive"))
    live.manager.delete_user(EVE)
    live.close()
    next(live.directory.glob("arrays-*/journal.*")).write_bytes(b"x")
    with pytest.raises(pathkin.StoreError, match="--replace"):
        fit_paths(log).save(live.path)
    fit_paths(log).save(live.path, replace=True)
    assert pathkin.load(live.path).has_user(EVE)


@pytest.mark.parametrize("time_column", ["time", "order_id"])
def test_request_without_times_is_one_basket(serve, time_column):
    rows = [("ann", "a", 1), ("ann", "b", 1), ("ann", "c", 2), ("ann", "d", 2)]
    live = serve(pl.DataFrame(rows, ["user", "item", time_column], orient="row"), ties="basket")
    live.post_events(("dan", "p"), ("dan", "q"))
    live.post_events(("dan", "r"))
    live.flush_events()
    assert [hit.id for hit in pathkin.load(live.path).similar_items("p")] == ["r"]


def test_failing_events_and_stray_files_block_no_other_user(serve, monkeypatch):
    def fail_on_item(state, names, context=None):
        if state.log.items.find_code("poison") >= 0:
            raise MemoryError
        return component_fitting.fit_components(state, names, context)

    live = serve(make_log("archive"))
    (live.directory / "notes.txt").write_text("kept")
    live.post_events(("dan", "a"), ("gus", "poison"), ("gus", "a"))
    live.post_events(("dan", "b"), ("gus", "b"))
    with monkeypatch.context() as patch:
        patch.setattr(updates, "fit_components", fail_on_item)
        assert live.flush_events() == SEQUENCES | {"dan": "ab", "gus": "b"}
    assert live.manager.event_queue.count_events(is_quarantined=True) == 2
    changes.recover_directory(live.path, live.manager.event_queue)
    assert live.flush_events()["gus"] == "poisonab"
    assert (live.directory / "notes.txt").read_text() == "kept"


@pytest.mark.parametrize("concurrent_write", ["flush", "deletion"])
def test_background_retraining_keeps_concurrent_writes(serve, monkeypatch, concurrent_write):
    live = serve(make_log("archive"))
    live.post_events(("dan", "a"), ("dan", "b"))
    live.flush_events()
    retrain_components = updates._retrain_components

    def write_during_training(state, log):
        monkeypatch.undo()
        live.post_events(("fay", "a"))
        live.flush_events() if concurrent_write == "flush" else live.manager.delete_user(EVE)
        return retrain_components(state, log)

    monkeypatch.setattr(updates, "_retrain_components", write_during_training)
    changes.retrain_stale_model(live.path)
    model = pathkin.load(live.path)
    if concurrent_write == "flush":
        assert (model.has_user("fay"), model._state.training.event_count) == (True, 9)
    else:
        assert not model.has_user(EVE)
