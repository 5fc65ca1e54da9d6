import numpy as np
import polars as pl
import pytest

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="package")
def cluster_factory():
    """A factory that starts a scheduler and worker processes on loopback."""

    def start_cluster(worker_count):
        return distributed.LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit="700MB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )

    return start_cluster


@pytest.fixture(scope="package")
def client(cluster_factory):
    with cluster_factory(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path_factory, monkeypatch):
    """Every test, whether its calls succeed or fail, must leave the scratch directory empty."""
    directory = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("PATHKIN_SCRATCH", str(directory))
    yield directory
    assert list(directory.iterdir()) == []


@pytest.fixture(scope="package")
def events():
    """An unsorted log with many tied timestamps, one very popular item and one very active user."""
    rng, row_count = np.random.default_rng(0), 9000
    return pl.DataFrame(
        {
            "user": rng.integers(0, 400, row_count) * (rng.random(row_count) > 0.2),
            "item": rng.integers(0, 150, row_count) * (rng.random(row_count) > 0.4),
            "time": 1_700_000_000 + 600 * rng.integers(0, 60, row_count),
            "rating": rng.integers(1, 6, row_count).astype(float),
        }
    )
