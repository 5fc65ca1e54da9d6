"""Memory limits, worker failures, misconfigured workers and unreachable clusters."""

import os
import shutil
import socket
import time
from contextlib import closing, contextmanager
lazy import fcntl

import dask
import distributed
import numpy as np
import polars as pl
import pytest

import pathkin
from pathkin import ClusterError, progress
from pathkin.cluster import ClusterPool, connect
from pathkin.cluster.scratch import ScratchDirectory


@pytest.fixture
def short_timeout():
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        yield


@pytest.fixture
def log_path(events, tmp_path):
    events.write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


@contextmanager
def inject_during_stage(label, action):
    """Call `action` when the first block of the stage `label` finishes."""
    pending_actions = [action]

    @contextmanager
    def display_stage(name, total):
        yield lambda amount: pending_actions.pop()() if name == label and pending_actions else None

    progress.set_display(display_stage)
    try:
        yield
    finally:
        progress.set_display()
    assert not pending_actions


def get_memory_limit(client):
    return max(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())


def test_fit_of_log_above_worker_memory_limit(client, tmp_path):
    rng, total_bytes = np.random.default_rng(0), 0
    pages = pl.Series([f"/shop/{index:0>600}" for index in range(500)])
    for index in range(14):
        user, item = rng.integers(0, 20_000, 100_000), rng.integers(0, 500, 100_000)
        shard = pl.DataFrame({"user": user, "item": pages.gather(item)})
        shard.write_parquet(tmp_path / f"{index}.parquet")
        total_bytes += shard["item"].str.len_bytes().sum()
    assert total_bytes > get_memory_limit(client)
    worker_pids = client.run(os.getpid)
    remote = pathkin.fit(tmp_path, parts=["paths"], cluster=client)
    assert client.run(os.getpid) == worker_pids
    local = pathkin.fit(tmp_path, parts=["paths"])
    assert remote.similar_items_batch().equals(local.similar_items_batch())


def test_task_maps_array_above_worker_memory_limit(client):
    values = np.ones(get_memory_limit(client) // 8, np.int64)

    def sum_values(start, stop):
        total = sum(int(chunk.sum()) for chunk in np.array_split(values, 100))
        time.sleep(0.5)  # Dask samples a worker's memory ten times per second.
        return total

    worker_pids = client.run(os.getpid)
    assert list(ClusterPool(client).map_blocks(sum_values, [(0, 1)], "Summing")) == [len(values)]
    assert client.run(os.getpid) == worker_pids


def test_fit_recovers_from_killed_worker(client, log_path, monkeypatch):
    monkeypatch.setattr("pathkin.cluster.shuffle.BLOCK_ROWS", 512)
    killed_pid = min(client.run(os.getpid).values())
    with inject_during_stage("Shuffling events", lambda: os.kill(killed_pid, 9)):
        remote = pathkin.fit(log_path, parts=["paths"], cluster=client)
    client.wait_for_workers(2)
    assert killed_pid not in client.run(os.getpid).values()
    assert remote.similar_items_batch().equals(
        pathkin.fit(log_path, parts=["paths"]).similar_items_batch()
    )


def test_scratch_directory_is_private_and_deleted_on_interrupt(client, log_path, scratch_directory):
    def raise_interrupt():
        (directory,) = scratch_directory.iterdir()
        assert directory.stat().st_mode & 0o077 == 0
        assert list(directory.iterdir())
        raise KeyboardInterrupt

    with inject_during_stage("Grouping events", raise_interrupt), pytest.raises(KeyboardInterrupt):
        pathkin.fit(log_path, cluster=client)


def test_version_mismatch_is_rejected(client, log_path, monkeypatch):
    pool = ClusterPool(client)
    upgrade = inject_during_stage(
        "Reading events", lambda: monkeypatch.setattr(pathkin, "__version__", "9.9")
    )
    with upgrade, pytest.raises(ClusterError, match=r"joined later has Pathkin .* has 9\.9"):
        pathkin.fit(log_path, cluster=client)
    with pytest.raises(ClusterError, match=r"The worker tcp://.* has Pathkin .* has 9\.9"):
        list(pool.map_blocks(max, [(0, 1)], "Comparing"))


@pytest.mark.skipif(not os.access("/proc/self/fd", os.R_OK), reason="needs Linux")
def test_file_unreadable_by_workers_is_rejected(client, log_path):
    with log_path.open() as file:
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD, 900)
    try:
        with pytest.raises(
            ClusterError, match=f"cannot read /proc/self/fd/{descriptor}. Put the log"
        ):
            pathkin.fit(f"/proc/self/fd/{descriptor}", cluster=client)
    finally:
        os.close(descriptor)


def test_missing_scratch_directory_raises_store_error(
    client, log_path, scratch_directory, monkeypatch
):
    monkeypatch.setenv("PATHKIN_SCRATCH", str(scratch_directory / "absent"))
    with pytest.raises(pathkin.StoreError, match=r"absent: .*PATHKIN_SCRATCH"):
        pathkin.fit(log_path, cluster=client)


def test_unreachable_scheduler_raises_cluster_error(short_timeout):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    with pytest.raises(ClusterError, match=f"Cannot reach .*{address}"), connect(address):
        pass


def test_no_workers_or_closed_client_raises_cluster_error(cluster_factory, log_path, short_timeout):
    with cluster_factory(0) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        with pytest.raises(ClusterError, match="no workers"):
            pathkin.fit(log_path, cluster=client)
        cluster.scale(1)
        client.wait_for_workers(1)
        close_worker = inject_during_stage(
            "Reading events", lambda: cluster.sync(cluster.workers[0].close)
        )
        with close_worker, pytest.raises(ClusterError, match="no workers"):
            pathkin.fit(log_path, cluster=client)
    with pytest.raises(ClusterError, match="is closed"):
        pathkin.fit(log_path, cluster=client)


def test_cluster_option_rejects_address_string(log_path):
    with pytest.raises(pathkin.ConfigError, match="takes a Dask client"):
        pathkin.fit(log_path, cluster="local")


def test_scratch_directory_of_killed_client_is_deleted(client, scratch_directory):
    with closing(ScratchDirectory(client)):
        (live_directory,) = scratch_directory.iterdir()
        shutil.copytree(live_directory, f"{live_directory}-killed")
        for lock_path in scratch_directory.glob("*/owner.lock"):
            os.utime(lock_path, (0, 0))
        ScratchDirectory(client).close()
        assert list(scratch_directory.iterdir()) == [live_directory]
