"""The cluster pool for fits: it spills arrays as long as the log to the scratch directory."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from pathkin.cluster.pool import ClusterPool
from pathkin.cluster.scratch import ArrayFile, ScratchDirectory
from pathkin.compute import grouping
from pathkin.compute.arrays import F64, I64, Array, Codes, Offsets, build_indptr, expand_ranges
from pathkin.compute.pool import SERIAL_POOL, Block, ColumnFunction

BLOCK_ROWS = 1 << 20
# A shuffle has one run per block and bucket, so beyond this count the block size grows instead.
_MAX_BLOCKS = 2048


class SpillingPool(ClusterPool):
    """A context manager that deletes its scratch directory on exit."""

    def __init__(self, client: Any, threads: int | None = None) -> None:
        super().__init__(client, threads)
        self.scratch = ScratchDirectory(client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.scratch.close()

    def _open_scratch_directory(self) -> AbstractContextManager[ScratchDirectory]:
        return nullcontext(self.scratch)

    def concatenate_results(self, results: Iterable[Sequence[Array]]) -> list[Array]:
        files: list[ArrayFile] = []
        for result in results:
            files = files or [ArrayFile(self.scratch) for _ in result]
            for file, array in zip(files, result, strict=True):
                file.append_rows(array)
        return [file.finalize_array() for file in files]

    def map_rows(self, function: ColumnFunction, *columns: Array) -> Sequence[Array]:
        job = partial(_apply_to_rows, function, columns)
        return self.concatenate_results(
            self.map_blocks(job, self._split_into_blocks(len(columns[0])), "Scanning events")
        )

    def map_code_groups(
        self, function: ColumnFunction, codes: Codes, counts: I64, *columns: Array
    ) -> Sequence[Array]:
        return self._shuffle_rows(function, codes, counts, columns, keep_codes_whole=True)

    def group_positions(self, codes: Codes, counts: I64) -> tuple[Offsets, I64]:
        return build_indptr(counts), self._shuffle_rows(_sort_rows_by_code, codes, counts, ())[0]

    def expand_row_indices(self, indptr: Offsets) -> Codes:
        blocks = self._split_into_blocks(int(indptr[-1]))
        job = partial(_expand_block_row_indices, indptr)
        return self.concatenate_results(self.map_blocks(job, blocks, "Scanning events"))[0]

    def transpose_columns(
        self, codes: Codes, counts: I64, paired_codes: Codes, values: F64
    ) -> Sequence[Array]:
        return self._shuffle_rows(_sort_columns_by_code, codes, counts, (paired_codes, values))

    def _split_into_blocks(self, row_count: int) -> list[Block]:
        max_rows = max(BLOCK_ROWS, row_count // _MAX_BLOCKS)
        return self.split_rows(row_count, min_rows=max_rows // 16, max_rows=max_rows)

    def _shuffle_rows(
        self,
        function: ColumnFunction,
        codes: Codes,
        counts: I64,
        columns: Sequence[Array],
        *,
        keep_codes_whole: bool = False,
    ) -> Sequence[Array]:
        """Partition each block's rows into buckets by code, then call `function` per bucket.

        Unless `keep_codes_whole`, a code with more rows than a block is split over several calls.
        """
        if not len(codes):
            return function(SERIAL_POOL, codes, counts, np.empty(0, np.int64), *columns)
        indptr = build_indptr(counts)
        blocks = self._split_into_blocks(len(codes))
        block_starts = np.array([start for start, _ in blocks])
        # The code at a block's first row gets its own bucket if it has more rows than a block.
        boundary_codes = np.searchsorted(indptr, block_starts, "right") - 1
        is_large = counts[boundary_codes] > blocks[0][1]
        code_bounds = np.unique(
            np.concatenate([[0, len(counts)], boundary_codes, boundary_codes[is_large] + 1])
        )
        job = partial(_partition_block, code_bounds, codes, columns)
        row_counts, *partitioned_columns = self.concatenate_results(
            self.map_blocks(job, blocks, "Shuffling events")
        )
        run_offsets = build_indptr(row_counts)[:-1].reshape(len(blocks), -1).T
        run_lengths = row_counts.reshape(len(blocks), -1).T
        buckets = _ShuffleBuckets(
            code_bounds, indptr[code_bounds], run_offsets, run_lengths, partitioned_columns
        )
        row_boundaries = np.union1d(
            buckets.indptr, block_starts[:0] if keep_codes_whole else block_starts[is_large]
        ).tolist()
        reduce_job = partial(_reduce_bucket, function, buckets)
        return self.concatenate_results(
            self.map_blocks(reduce_job, list(pairwise(row_boundaries)), "Grouping events")
        )


class _ShuffleBuckets(NamedTuple):
    code_bounds: I64  # Bucket b has the codes `code_bounds[b]:code_bounds[b + 1]`.
    indptr: Offsets  # Row offsets by bucket.
    run_offsets: I64  # [bucket, block]: the offset of the run in `columns`.
    run_lengths: I64
    columns: Sequence[Array]  # Codes, original row indices, then the caller's columns.


def _apply_to_rows(
    function: ColumnFunction, columns: Sequence[Array], start: int, stop: int
) -> Sequence[Array]:
    return function(*(column[start:stop] for column in columns))


def _expand_block_row_indices(indptr: Offsets, start: int, stop: int) -> tuple[Codes]:
    first_row, stop_row = np.searchsorted(indptr, start, "right") - 1, np.searchsorted(indptr, stop)
    block_indptr = indptr[first_row : max(first_row, stop_row) + 1].clip(start, stop) - start
    return (grouping.expand_row_indices(block_indptr) + np.uint32(first_row),)


def _gather_rows(columns: Iterable[Array], row_indices: I64) -> list[Array]:
    return [column[row_indices] if len(column) else column for column in columns]


def _partition_block(
    code_bounds: I64, codes: Codes, columns: Sequence[Array], start: int, stop: int
) -> list[Array]:
    """Return the block's row count per bucket, then its columns sorted by bucket."""
    bucket_indices = (np.searchsorted(code_bounds, codes[start:stop], "right") - 1).astype(
        np.uint32
    )
    row_counts = grouping.count_codes(bucket_indices, len(code_bounds) - 1)
    row_indices = SERIAL_POOL.group_positions(bucket_indices, row_counts)[1] + start
    return [row_counts, codes[row_indices], row_indices, *_gather_rows(columns, row_indices)]


def _reduce_bucket(
    function: ColumnFunction, buckets: _ShuffleBuckets, start: int, stop: int
) -> Sequence[Array]:
    """Call `function` on rows `start:stop` of the concatenated buckets, within one bucket."""
    bucket = np.searchsorted(buckets.indptr, start, "right") - 1
    run_indptr = build_indptr(buckets.run_lengths[bucket]) + buckets.indptr[bucket]
    clipped_indptr = run_indptr.clip(start, stop)
    row_indices = expand_ranges(
        buckets.run_offsets[bucket] + (clipped_indptr - run_indptr)[:-1], np.diff(clipped_indptr)
    )
    codes, *columns = _gather_rows(buckets.columns, row_indices)
    first_code, stop_code = buckets.code_bounds[bucket : bucket + 2]
    codes -= np.uint32(first_code)
    return function(
        SERIAL_POOL, codes, grouping.count_codes(codes, stop_code - first_code), *columns
    )


def _sort_rows_by_code(_: object, codes: Codes, counts: I64, *columns: Array) -> list[Array]:
    return _gather_rows(columns, SERIAL_POOL.group_positions(codes, counts)[1])


def _sort_columns_by_code(
    pool: object, codes: Codes, counts: I64, row_indices: I64, *columns: Array
) -> list[Array]:
    return _sort_rows_by_code(pool, codes, counts, *columns)
