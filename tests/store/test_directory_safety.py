"""A save or an export never destroys other data, and never leaves superseded data silently."""

import errno
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pathkin import StoreError
from pathkin.store import output_paths, reader, writer
from pathkin.store.atomic_write import write_atomically
from pathkin.tables.write import write_table

STALE_REVISION = "arrays-" + "0" * 16


def save_value(path, value=1, kind="model"):
    writer.save_arrays(path, kind, {}, {"value": np.array([value])})


def load_value(path):
    return reader.SavedArrays(path, "model")["value"].item()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def directory(tmp_path):
    save_value(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "set index"}, "holds a set index"),
        ({"format_version": 99}, "Upgrade Pathkin"),
        ({"format": "other"}, "not written by Pathkin"),
    ],
)
@pytest.mark.parametrize("truncated_bytes", [0, 20])
def test_save_rejects_incompatible_manifest(directory, change, message, truncated_bytes):
    manifest_path = directory / "manifest.json"
    text = json.dumps(json.loads(manifest_path.read_text()) | change, indent=1)
    manifest_path.write_text(text[: len(text) - truncated_bytes])
    expected = read_files(directory)
    for operation in (save_value, output_paths.check_save_directory):
        with pytest.raises(StoreError, match=message):
            operation(str(directory))
    assert read_files(directory) == expected


def test_save_repairs_truncated_manifest(directory):
    os.truncate(directory / "manifest.json", 200)
    save_value(directory, 2)
    assert load_value(directory) == 2


def test_save_retains_stray_files(directory):
    (directory / "backup").mkdir()
    stray_paths = [directory / name for name in ("notes.txt", "backup/a.npy", STALE_REVISION)]
    for path in stray_paths:
        path.write_text("text")
    save_value(directory, 2)
    assert load_value(directory) == 2
    assert [path.read_text() for path in stray_paths] == ["text"] * 3


def test_output_inside_saved_directory_is_rejected(directory, tmp_path):
    expected = read_files(directory)
    (revision,) = directory.glob("arrays-*")
    (tmp_path / "link.html").symlink_to(directory / "manifest.json")
    for path in (*expected, tmp_path / "link.html"):
        with pytest.raises(StoreError, match="inside a saved"), write_atomically(path):
            pass
    with pytest.raises(StoreError, match="inside a saved"):
        write_table(pl.DataFrame({"a": [1]}), revision / "out.csv")
    for operation in (save_value, output_paths.check_shard_directory):
        with pytest.raises(StoreError, match="inside a saved"):
            operation(str(revision / "nested"))
    assert read_files(directory) == expected


def test_remove_stale_revisions_keeps_only_the_current_one(directory):
    expected = read_files(directory)
    shutil.copytree(next(directory.glob("arrays-*")), directory / STALE_REVISION)
    writer.remove_stale_revisions(directory)
    assert read_files(directory) == expected


def test_undeletable_revision_is_reported(directory, monkeypatch):
    def deny_unlink(*args, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    (revision,) = directory.glob("arrays-*")
    with writer.lock_directory(directory), monkeypatch.context() as patch:
        patch.setattr(os, "unlink", deny_unlink)
        for operation in (lambda path: save_value(path, 2), writer.remove_stale_revisions):
            with pytest.raises(StoreError, match=f"Permission denied.*{revision.name}"):
                operation(directory)
    assert load_value(directory) == 2


def test_save_succeeds_without_directory_fsync(directory, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    save_value(directory, 2)
    assert load_value(directory) == 2


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(
    ("directory_mode", "expected"), [(0o770, 0o660), (0o777, 0o666), (0o755, 0o600)]
)
def test_files_are_writable_by_the_writers_of_the_directory(tmp_path, directory_mode, expected):
    tmp_path.chmod(directory_mode)
    previous_umask = os.umask(0o077)
    try:
        save_value(tmp_path)
    finally:
        os.umask(previous_umask)
    assert {path.stat().st_mode & 0o666 for path in tmp_path.rglob("*")} == {expected}


def test_file_larger_than_memory_is_mapped(tmp_path):
    policy_path = Path("/proc/sys/vm/overcommit_memory")
    if not policy_path.exists() or policy_path.read_text().strip() == "2":
        pytest.skip("needs Linux with overcommit")
    byte_count = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(byte_count)
        with reader.map_copy_on_write(file) as memory_map:
            assert memory_map[byte_count - 1] == 0
    (tmp_path / "sparse").unlink()
