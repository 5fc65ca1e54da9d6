"""Connect to a Dask cluster, and check that its workers can run Pathkin's jobs."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
lazy from concurrent.futures import CancelledError

lazy from dask import config, utils
lazy from distributed.comm.core import CommClosedError

import pathkin
from pathkin.compute.pool import get_cpu_count
from pathkin.errors import ClusterError, ConfigError

SCRATCH_ENV_VAR = "PATHKIN_SCRATCH"


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            "A cluster needs Dask. In Pathkin's source directory, run: pip install '.[cluster]'"
        ) from None
    return distributed


def get_connect_timeout() -> float:
    """Return Dask's connect timeout in seconds, which also limits the wait for a worker."""
    return float(utils.parse_timedelta(config.get("distributed.comm.timeouts.connect")))


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a Dask client of the scheduler at `address`, or of a new cluster for "local".

    Raises:
        ClusterError: Dask is not installed, or the scheduler does not respond.
    """
    distributed = _import_distributed()
    with ExitStack() as stack:
        target = address
        if address == "local":
            local_cluster = distributed.LocalCluster(
                n_workers=get_cpu_count(),
                threads_per_worker=1,
                memory_limit=0,  # Dask would count the memory-mapped log once per worker.
                host="127.0.0.1",
                dashboard_address=None,
                # Otherwise Dask serves its health endpoints on a fixed port.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
            )
            target = stack.enter_context(local_cluster)
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot reach a Dask scheduler at {address!r}: {str(error).rstrip('.')}. Check "
                "that it is running, and pass its address as tcp://HOST:PORT, or local (--cluster)."
            ) from None
        yield client


@contextmanager
def translate_dask_errors(client: Any) -> Iterator[None]:
    """Convert cluster failures to `ClusterError`. An exception raised by a job propagates."""
    try:
        yield
    except _import_distributed().KilledWorker:
        raise ClusterError(
            "Several workers died on one task, most likely at their memory limit. Start them with "
            "--memory-limit 0, since Dask also counts mapped files, or split large text files."
        ) from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
            raise
        raise ClusterError(
            "The connection to the Dask scheduler is closed. Check that it is running, reconnect, "
            "and retry the call."
        ) from None


def count_worker_threads(client: Any) -> int:
    """Return the cluster's total thread count, after waiting for its first worker."""
    if not isinstance(client, _import_distributed().Client):
        raise ConfigError(
            f"cluster= takes a Dask client, got {client!r}. "
            "Create one with distributed.Client(ADDRESS) or pathkin.cluster.connect(ADDRESS)."
        )
    deadline = time.monotonic() + get_connect_timeout()
    with translate_dask_errors(client):
        while not (thread_count := sum(client.nthreads().values())):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has had no workers for {get_connect_timeout():g} seconds. "
                    f"Start one with: dask worker {client.scheduler.address}"
                )
            time.sleep(0.1)
    return int(thread_count)


def make_version_mismatch_error(worker: str, version: str | None) -> ClusterError:
    installed = "no Pathkin" if version is None else f"Pathkin {version}"
    return ClusterError(
        f"{worker} has {installed}, and this machine has {pathkin.__version__}. "
        "Install the same version on every worker, and restart them."
    )


def check_workers(client: Any, paths: Sequence[Path], hint: str) -> None:
    """Raise `ClusterError` if a worker has another Pathkin version or cannot read `paths`."""

    # Nested, so that it is pickled by value and runs on a worker without Pathkin.
    def probe_worker(path_names: list[str]) -> tuple[str | None, list[str]]:
        try:
            from pathkin import __version__
        except ImportError:
            return None, []
        return __version__, [
            path_name for path_name in path_names if not os.access(path_name, os.R_OK)
        ][:1]

    with translate_dask_errors(client):
        # Dask replaces a worker that dies during the call.
        responses = client.run(probe_worker, [str(path) for path in paths], on_error="ignore")
    for worker, (version, unreadable_paths) in sorted(responses.items()):
        if version != pathkin.__version__:
            raise make_version_mismatch_error(f"The worker {worker}", version)
        if unreadable_paths:
            raise ClusterError(f"The worker {worker} cannot read {unreadable_paths[0]}. {hint}")
