"""A thread pool that runs a job over blocks of rows."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pathkin import progress, validation
from pathkin.compute import grouping
from pathkin.compute.arrays import F64, I64, Array, Codes, Offsets, build_indptr

Block = tuple[int, int]
_MIN_ROWS_PER_THREAD = 1 << 17  # For a pass with constant work per row.
ColumnFunction = Callable[..., Sequence[Array]]


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, by its affinity and its quota."""
    return min((os.process_cpu_count() or 1, *_read_cpu_quotas(Path("/"))))


@functools.cache
def _read_cpu_quotas(root: Path) -> tuple[int, ...]:
    """Return the CPU quotas, rounded up, of this process's cgroups and their ancestors."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return ()
    quotas = []
    for membership in memberships:
        _, controllers, group_name = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 has an empty controller list.
        file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        mount_point = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        group = Path(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            with suppress(OSError, ValueError):  # The file is absent, or the quota is "max".
                text = " ".join((mount_point / ancestor / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(-(-quota // period))
    return tuple(quotas)


@functools.cache
def _get_executor(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="pathkin")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)  # Threads do not survive a fork.


def iter_future_results[T](
    futures: Iterable[Any], max_pending: int, get_result: Callable[[Any], T]
) -> Iterator[T]:
    """Yield results in order, consuming `futures` lazily to keep `max_pending` in flight."""
    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > max_pending:
                yield get_result(pending.popleft())
        while pending:
            yield get_result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


class Pool:
    """Runs `job(start, stop)` for each block and yields the results in order.

    A job is a `functools.partial` of a module-level function. It returns its result and writes to
    no shared array, so that it can also run on a cluster. A job must not use a pool itself.
    """

    is_remote = False  # Whether jobs run in other processes.

    def __init__(self, threads: int | None = None) -> None:
        self.thread_count = (
            get_cpu_count()
            if threads is None
            else validation.validate_integer("threads", threads, 1)
        )
        self.concurrency = self.thread_count  # The number of concurrent jobs.

    def map_blocks[T](
        self, job: Callable[[int, int], T], blocks: Sequence[Block], label: str
    ) -> Iterator[T]:
        """Yield each block's result. The number of pending blocks is limited, to bound memory."""
        with progress.track_stage(label, sum(stop - start for start, stop in blocks)) as advance:
            for result, (start, stop) in zip(self._run_blocks(job, blocks), blocks, strict=True):
                advance(stop - start)
                yield result

    def _run_blocks[T](self, job: Callable[[int, int], T], blocks: Sequence[Block]) -> Iterator[T]:
        if self.thread_count == 1 or len(blocks) <= 1:
            yield from (job(*block) for block in blocks)
            return
        futures = (_get_executor(self.thread_count).submit(job, *block) for block in blocks)
        yield from iter_future_results(
            futures, 3 * self.thread_count, lambda future: future.result()
        )

    def run_concurrently[T, U](
        self,
        first_task: Callable[[], T],
        second_task: Callable[[], U],
        *,
        row_count: int = _MIN_ROWS_PER_THREAD,
    ) -> tuple[T, U]:
        """Run two tasks concurrently in this process. Only `second_task` may use the pool."""
        if self.thread_count == 1 or row_count < _MIN_ROWS_PER_THREAD:
            return first_task(), second_task()
        first_future = _get_executor(self.thread_count).submit(first_task)
        second_result = second_task()
        return first_future.result(), second_result

    def concatenate_results(self, results: Iterable[Sequence[Array]]) -> list[Array]:
        """Concatenate the blocks' tuples of arrays, column by column."""
        columns = [list(column) for column in zip(*results, strict=True)]
        return [np.concatenate(columns.pop(0)) for _ in range(len(columns))]

    def split_rows(
        self, row_count: int, *, min_rows: int = 1, max_rows: int = 1 << 16
    ) -> list[Block]:
        """Split the rows into a few blocks per thread, each of `min_rows` to `max_rows` rows."""
        block_size = min(max_rows, max(min_rows, -(-row_count // (4 * self.concurrency))))
        return [
            (start, min(start + block_size, row_count))
            for start in range(0, max(row_count, 1), block_size)
        ]

    def split_work(
        self, work_offsets: Array, *, min_work: int = 1 << 15, max_work: int = 1 << 22
    ) -> list[Block]:
        """Split the rows into blocks of `min_work` to `max_work` units of work.

        `work_offsets[row]` is the total work of the rows before `row`.
        """
        work_blocks = self.split_rows(int(work_offsets[-1]), min_rows=min_work, max_rows=max_work)
        work_boundaries = [start for start, _ in work_blocks[1:]]
        row_boundaries = sorted(
            {0, len(work_offsets) - 1, *np.searchsorted(work_offsets, work_boundaries).tolist()}
        )
        return list(pairwise(row_boundaries)) or [(0, 0)]

    # The methods below return arrays as long as the event log. This class computes them in memory;
    # `SpillingPool` overrides them to compute block by block.

    def map_rows(self, function: ColumnFunction, *columns: Array) -> Sequence[Array]:
        """Return `function(*columns)`, which must process rows independently and may drop rows."""
        return function(*columns)

    def map_code_groups(
        self, function: ColumnFunction, codes: Codes, counts: I64, *columns: Array
    ) -> Sequence[Array]:
        """Return `function(pool, codes, counts, row_indices, *columns)`, which is sorted by code.

        `function` may be called once per range of codes, renumbered from 0. `row_indices` then
        holds each row's index in the full columns; otherwise it is empty.
        """
        return function(self, codes, counts, np.empty(0, np.int64), *columns)

    def group_positions(self, codes: Codes, counts: I64) -> tuple[Offsets, I64]:
        """Return CSR offsets by code, and the positions in `codes` grouped by code."""
        indptr, positions = build_indptr(counts), np.empty(len(codes), np.int64)
        blocks = self._split_per_thread(len(codes))
        cursors = self._compute_cursors(codes, indptr, blocks)
        self._run_local_blocks(
            lambda start, stop: grouping.scatter_positions(
                codes, start, stop, cursors[start], positions
            ),
            blocks,
        )
        return indptr, positions

    def expand_row_indices(self, indptr: Offsets) -> Codes:
        return grouping.expand_row_indices(indptr)

    def transpose_columns(
        self, codes: Codes, counts: I64, paired_codes: Codes, values: F64
    ) -> Sequence[Array]:
        """Return `paired_codes` and `values`, stably sorted by `codes`. `values` may be empty."""
        output = np.empty_like(paired_codes), np.empty_like(values)
        blocks = self._split_per_thread(len(codes))
        cursors = self._compute_cursors(codes, build_indptr(counts), blocks)
        self._run_local_blocks(
            lambda start, stop: grouping.scatter_rows(
                codes[start:stop],
                paired_codes[start:stop],
                values[start:stop],
                cursors[start],
                *output,
            ),
            blocks,
        )
        return output

    def gather_values(self, values: Array, indices: I64) -> Array:
        """Return `values[indices]`, or `values` if either is empty."""
        if not len(values) or not len(indices):
            return values
        output = np.empty(len(indices), values.dtype)
        self._run_local_blocks(
            lambda start, stop: values.take(indices[start:stop], 0, output[start:stop], "wrap"),
            self._split_per_thread(len(output)),
        )
        return output

    def _split_per_thread(self, row_count: int) -> list[Block]:
        """Split the rows into one block per thread, at most 4: each needs a cursor per code."""
        block_count = max(1, min(self.thread_count, 4, row_count // _MIN_ROWS_PER_THREAD))
        return list(
            pairwise(
                row_count * block_index // block_count for block_index in range(block_count + 1)
            )
        )

    def _run_local_blocks[T](self, job: Callable[[int, int], T], blocks: list[Block]) -> list[T]:
        """Run `job` on this process's threads, where it may write to shared arrays."""
        futures = [_get_executor(self.thread_count).submit(job, *block) for block in blocks[1:]]
        return [job(*blocks[0]), *(future.result() for future in futures)]

    def _compute_cursors(
        self, codes: Codes, indptr: Offsets, blocks: list[Block]
    ) -> dict[int, I64]:
        """Map each block's first row to the output offsets at which it writes each code."""
        cursors = [indptr[:-1].copy()]
        if leading_blocks := blocks[:-1]:
            for counts in self._run_local_blocks(
                lambda start, stop: grouping.count_codes(codes[start:stop], len(indptr) - 1),
                leading_blocks,
            ):
                cursors.append(cursors[-1] + counts)
        return {
            start: block_cursors for (start, _), block_cursors in zip(blocks, cursors, strict=True)
        }


SERIAL_POOL = Pool(1)
