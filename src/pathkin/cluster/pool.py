"""A pool whose jobs run on a Dask cluster's workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

import pathkin
from pathkin.cluster import connection
from pathkin.cluster.scratch import ScratchDirectory
from pathkin.compute.pool import Block, Pool, iter_future_results
lazy from pathkin.cluster.serialization import TaskPickler, deserialize_result


class ClusterPool(Pool):
    """Distributes blocks over the workers of `client`. `threads` applies to local work.

    Raises:
        ClusterError: The cluster has no workers.
    """

    is_remote = True

    def __init__(self, client: Any, threads: int | None = None) -> None:
        super().__init__(threads)
        self.client = client
        self.concurrency = connection.count_worker_threads(client)

    def _open_scratch_directory(self) -> AbstractContextManager[ScratchDirectory]:
        return closing(ScratchDirectory(self.client))

    def _run_blocks[T](self, job: Callable[[int, int], T], blocks: Sequence[Block]) -> Iterator[T]:
        # Nested, so that it is pickled by value and the scheduler does not need Pathkin. It checks
        # the version again because workers may join at any time.
        def run_pathkin_block(version: str, payload: bytes, start: int, stop: int) -> Any:
            try:
                from pathkin import __version__
            except ImportError:
                return None
            if __version__ != version:
                return __version__
            from pathkin.cluster.serialization import run_task

            return run_task(payload, start, stop)

        with (
            self._open_scratch_directory() as scratch,
            connection.translate_dask_errors(self.client),
        ):
            pickler = TaskPickler(job, scratch)
            common_arguments = run_pathkin_block, pathkin.__version__, pickler.payload
            futures = (
                self.client.submit(*common_arguments, *block, pure=False) for block in blocks
            )
            yield from iter_future_results(futures, 2 * self.concurrency, self._wait_for_result)

    def _wait_for_result(self, future: Any) -> Any:
        while True:
            try:
                response = future.result(timeout=2)
                break
            except TimeoutError:
                if future.status == "error":
                    future.result()
                # Raises if no worker is left; Dask would wait indefinitely.
                connection.count_worker_threads(self.client)
        if not isinstance(response, bytes):
            raise connection.make_version_mismatch_error("A worker that joined later", response)
        return deserialize_result(response)


def select_pool(cluster: Any, local_pool: Pool) -> Pool:
    """Return a pool for the Dask client `cluster`, or `local_pool` if it is None."""
    return local_pool if cluster is None else ClusterPool(cluster)
