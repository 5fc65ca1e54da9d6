"""Serialize a job, with its large arrays as file references, and run it on a worker."""

import io
import mmap
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
lazy from distributed import get_worker

from pathkin.cluster.connection import SCRATCH_ENV_VAR
from pathkin.cluster.scratch import ArrayReference, ScratchDirectory, make_array_reference
from pathkin.compute.arrays import Array
from pathkin.errors import ClusterError
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.reader import map_copy_on_write

_MAX_INLINE_BYTES = 1 << 12
# Protocol 4 unpickles every array as writable, so no kernel compiles a second signature.
_PICKLE_PROTOCOL = 4


class TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles `job` into `payload`. The files that it refers to live as long as this object."""

    def __init__(self, job: Any, scratch: ScratchDirectory) -> None:
        super().__init__(buffer := io.BytesIO(), _PICKLE_PROTOCOL)
        self._scratch = scratch
        self._stored_arrays: list[Array] = []
        self.dump(job)
        self.payload = buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.nbytes > _MAX_INLINE_BYTES:
            self._stored_arrays.append(self._scratch.store_array(value))
            return _map_array, (make_array_reference(self._stored_arrays[-1]),)
        # Omit its caches and its reference to the saved model directory.
        if isinstance(value, ArrayBundle):
            return type(value), (dict(value.arrays), value.metadata)
        return super().reducer_override(value)


def run_task(payload: bytes, start: int, stop: int) -> bytes:
    """Run one block of a pickled job. It has no side effects, so Dask may retry it."""
    with _release_mapped_pages():
        return pickle.dumps(pickle.loads(payload)(start, stop), _PICKLE_PROTOCOL)


def deserialize_result(response: bytes) -> Any:
    """Unpickle the return value of `run_task`."""
    return pickle.loads(response)


_task_state = threading.local()


def _map_array(reference: ArrayReference) -> Array:
    try:
        with reference.path.open("rb") as file:
            memory_map = map_copy_on_write(file)
    except OSError as error:
        raise ClusterError(
            f"A worker cannot read {reference.path}: {error.strerror}. "
            f"Check that every worker can access the scratch directory ({SCRATCH_ENV_VAR})."
        ) from None
    if _task_state.memory_limit and hasattr(mmap, "MADV_NOHUGEPAGE"):
        # Huge pages are faulted in faster than `_release_mapped_pages` releases them.
        with suppress(OSError):
            memory_map.madvise(mmap.MADV_NOHUGEPAGE)
    _task_state.memory_maps.append(memory_map)
    return np.ndarray(
        reference.shape, reference.dtype, memory_map, reference.offset, reference.strides
    )


@contextmanager
def _release_mapped_pages() -> Iterator[None]:
    """Release mapped pages to the page cache while the worker is above half its memory limit.

    Dask counts them as the worker's memory, and would kill a worker that scans a large log.
    """
    worker = get_worker()
    memory_limit = worker.memory_manager.memory_limit
    task_finished = threading.Event()
    memory_maps: list[mmap.mmap] = []

    def monitor_memory() -> None:
        while memory_limit and hasattr(mmap, "MADV_DONTNEED") and not task_finished.wait(0.002):
            if worker.monitor.get_process_memory() > memory_limit / 2:
                for memory_map in memory_maps:
                    memory_map.madvise(mmap.MADV_DONTNEED)

    _task_state.memory_maps = memory_maps
    _task_state.memory_limit = memory_limit
    monitor_thread = threading.Thread(target=monitor_memory, name="pathkin-memory-monitor")
    monitor_thread.start()
    try:
        yield
    finally:
        task_finished.set()
        monitor_thread.join()
        memory_maps.clear()
