"""Saving and loading under real processes, signals and resource limits."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from strategies import (
    BASIC_METHODS,
    collect_batch_results,
    fit_model,
    generate_events,
    make_events_from_sequences,
)

import pathkin

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and limits")


def start_script(script, *args, **options):
    command = [sys.executable, "-c", "import os, sys, pathkin\n" + script, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def run_script(script, *args, **options):
    with start_script(script, *args, **options) as process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0
    return output


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("big")
    items = pl.DataFrame({"id": range(400), "kind": ["even", "odd"] * 200})
    items = items.with_columns(title=pl.format("Film {}", "id"))
    pathkin.fit(generate_events(), items=items, parts=[*BASIC_METHODS, "ranker"]).save(path)
    return path


# Child n is killed just before its n-th file system operation, until one child completes.
KILL_SCRIPT = """
import itertools, shutil, signal
new, old, output_root = pathkin.load(sys.argv[1]), sys.argv[2], sys.argv[3]
new.save(output_root + "/warm")
for n in itertools.count():
    output_directory = f"{output_root}/{n}"
    if old:
        shutil.copytree(old, output_directory)
    if not (child := os.fork()):
        operation_counter = itertools.count()
        def kill_at_operation(event, args):
            if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"):
                if next(operation_counter) == n:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill_at_operation)
        new.save(output_directory)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        print(n)
        sys.exit(status)
"""


@pytest.mark.parametrize("is_first_save", [False, True], ids=["overwrite", "first save"])
def test_save_is_atomic_when_killed_at_any_step(is_first_save, tmp_path):
    old, new = (
        fit_model(make_events_from_sequences(path), parts=["paths"]) for path in ("AB", "ACD")
    )
    old.save(tmp_path / "old")
    new.save(tmp_path / "new")
    kill_count = int(
        run_script(
            KILL_SCRIPT, tmp_path / "new", "" if is_first_save else tmp_path / "old", tmp_path
        )
    )
    states = []
    for index in range(kill_count + 1):
        output_directory = tmp_path / str(index)
        if is_first_save and not (output_directory / "manifest.json").exists():
            states.append(None)
        else:
            pathkin.load(output_directory).save(tmp_path / "copy")  # This verifies every array.
            states.append(pathkin.load(output_directory).similar_items("A"))
        new.save(output_directory)  # The lock is free, and leftover files are removed.
        assert len(list(output_directory.rglob("*"))) == len(list((tmp_path / "new").rglob("*")))
    before, after = None if is_first_save else old.similar_items("A"), new.similar_items("A")
    commit_index = states.index(after)
    assert commit_index > 10
    assert states == [before] * commit_index + [after] * (len(states) - commit_index)


def test_save_on_full_disk_changes_nothing(model_directory, tmp_path):
    fit_model(make_events_from_sequences("AB")).save(tmp_path / "old")
    before = sorted(tmp_path.rglob("*"))
    script = """
import resource
model = pathkin.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for output_directory in sys.argv[2:]:
    try:
        model.save(output_directory)
    except pathkin.StoreError as error:
        print(error)
"""
    assert (
        run_script(script, model_directory, tmp_path / "old", tmp_path / "new").count(
            "Nothing was changed"
        )
        == 2
    )
    assert sorted(tmp_path.rglob("*")) == before
    assert pathkin.load(tmp_path / "old").route("A", "B")


def test_concurrent_updates_conflict(tmp_path):
    fit_model(make_events_from_sequences("AB")).save(tmp_path)
    script = """
import polars as pl
model = pathkin.load(sys.argv[1]).update(pl.DataFrame({"user": [sys.argv[2]], "item": ["A"]}))
print(flush=True)
sys.stdin.read()
try:
    model.save(sys.argv[1])
except pathkin.ConflictError:
    sys.exit(3)
"""
    with (
        start_script(script, tmp_path, "x", stdin=subprocess.PIPE) as x,
        start_script(script, tmp_path, "y", stdin=subprocess.PIPE) as y,
    ):
        x.stdout.readline(), y.stdout.readline()
        x.stdin.close(), y.stdin.close()
    assert sorted([x.returncode, y.returncode]) == [0, 3]
    model = pathkin.load(tmp_path)
    assert [model.has_user("x"), model.has_user("y")] == [x.returncode == 0, y.returncode == 0]


def test_load_during_concurrent_saves(tmp_path):
    model = fit_model(make_events_from_sequences("ABC"))
    model.save(tmp_path)
    script = """
model = pathkin.load(sys.argv[1])
while True:
    model.save(sys.argv[1])
    print(flush=True)
"""
    with start_script(script, tmp_path) as writer:
        try:
            writer.stdout.readline()
            for _ in range(200):
                assert pathkin.load(tmp_path).similar_items("A") == model.similar_items("A")
        finally:
            writer.kill()
    assert writer.returncode == -signal.SIGKILL
    assert collect_batch_results(pathkin.load(tmp_path)) == collect_batch_results(model)


def test_threads_share_newly_loaded_model(model_directory):
    def run_queries(model, id):
        return (
            [model.similar_items(id, method=method) for method in BASIC_METHODS],
            [model.recommend(id, method=method) for method in (*BASIC_METHODS, "ranker")],
            model.recommend_batch(range(id, id + 40), 3).rows(),
        )

    serial_model, shared_model = (
        pathkin.load(model_directory, threads=1),
        pathkin.load(model_directory, threads=3),
    )
    with ThreadPoolExecutor(16) as threads:
        actual = list(threads.map(lambda id: run_queries(shared_model, id), range(64)))
    assert actual == [run_queries(serial_model, id) for id in range(64)]


def test_queries_work_after_fork(model_directory):
    script = """
import signal
model = pathkin.load(sys.argv[1], threads=2)
def run_queries(**filters):
    similar = [model.similar_items(3, method=name, **filters) for name in ("paths", "cosine")]
    return similar, model.recommend(history=range(300), **filters), model.search("film 7")
expected = run_queries(exclude=range(0, 600, 2))
batch = model.recommend_batch().rows()
if not (child := os.fork()):
    signal.alarm(60)
    same = run_queries(only=range(400), where={"kind": "odd"})[:2] == expected[:2]
    os._exit(0 if same and model.recommend_batch().rows() == batch else 1)
print(os.waitpid(child, 0)[1])
"""
    assert run_script(script, model_directory) == "0\n"


def test_fork_after_fit_never_deadlocks():
    script = """
import signal, polars as pl
events = pl.DataFrame({"user": [f"u{n % 90}" for n in range(900)]})
events = events.with_columns(item=pl.format("i{}", pl.int_range(900) * 7 % 401))
model, reference_model = (pathkin.fit(events, parts=["paths"], threads=2) for _ in range(2))
def run_queries(model):
    batches = model.similar_items_batch(), model.recommend_batch(method="paths")
    return [batch.rows() for batch in batches], model.recommend("u3", method="paths")
expected = run_queries(reference_model)
if not os.fork():
    signal.alarm(60)
    print(run_queries(model) == expected)
    for task in (lambda: model.update(events), lambda: model.search("i")):
        try:
            task()
        except pathkin.PathkinError as error:
            print("spawn" in str(error))
    sys.stdout.flush()
    os._exit(0)
os.wait()
"""
    assert run_script(script).split() == ["True"] * 3


def test_read_only_install_and_home_directory(model_directory, tmp_path):
    # A file at a directory's path also blocks root, unlike permissions.
    package = tmp_path / "pathkin"
    shutil.copytree(Path(pathkin.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for directory in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    script = "print(pathkin.__file__, pathkin.load(sys.argv[1]).similar_items(3))"
    output = run_script(
        script, model_directory, cwd=tmp_path, env=env | {"HOME": str(tmp_path / "home")}
    )
    assert output == f"{package / '__init__.py'} {pathkin.load(model_directory).similar_items(3)}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs procfs")
def test_read_events_after_fork_depends_on_polars_threads():
    script = """
import signal, polars
from pathkin import read_events
def read_in_child():
    if not os.fork():
        signal.alarm(60)
        try:
            print(len(read_events(rows)), flush=True)
        except pathkin.PathkinError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
rows = sys.argv[1]
read_in_child()
read_events(rows)
read_in_child()
"""
    path = Path(__file__).parents[1] / "cases/files/01-headerless-ratings.csv"
    assert run_script(script, path).split() == ["5", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs procfs")
def test_import_alone_detects_a_fork_after_polars():
    script = """
import signal, polars
polars.DataFrame({"a": [1, 2]}).group_by("a").len()
if not os.fork():
    signal.alarm(60)
    try:
        pathkin.read_events({"user": [1], "item": [2]})
    except pathkin.PathkinError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script).split() == ["True"]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs to switch accounts")
def test_second_account_replaces_revision_in_shared_directory(tmp_path):
    script = """
import numpy as np
from pathkin.store.writer import save_arrays
save_arrays(sys.argv[2], "model", {}, {"value": np.arange(1)})  # Completes the lazy imports.
for user_id in (60_001, 60_002):
    if not os.fork():
        os.setgroups([60_000]), os.setgid(user_id), os.setuid(user_id)
        save_arrays(sys.argv[1], "model", {}, {"value": np.arange(1)})
        os._exit(0)
    assert os.wait()[1] == 0
"""
    with tempfile.TemporaryDirectory() as name:  # The parents of `tmp_path` are private.
        os.chown(name, 0, 60_000)
        Path(name).chmod(0o770)
        run_script(script, name, tmp_path)
        assert [path.stat().st_uid for path in Path(name).glob("arrays-*")] == [60_002]
