"""Conversion of ranked lists of codes to frames of external ids."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, Array, Codes, RankedLists, to_read_only_view, u64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Block
from pathkin.store.ids import gather_ids

ROWS_PER_BLOCK = 1 << 19


def build_result_frame(
    queries: pl.Series,
    lists: RankedLists,
    ids: pl.Series,
    first_rank: int = 1,
    **extra_columns: Array,
) -> pl.DataFrame:
    """Return the columns query, rank, id and score, where `queries` has one id per list."""
    query, rank, id = np.empty((3, len(lists.codes)), np.int64)
    _fill_result_columns(
        lists.row_lengths,
        lists.codes,
        _get_integer_ids(queries),
        _get_integer_ids(ids),
        (query, rank, id),
    )
    if first_rank != 1:
        rank += first_rank - 1
    columns = {
        "query": _decode_id_column(queries, query),
        "rank": rank,
        "id": _decode_id_column(ids, id),
    }
    return pl.DataFrame(columns | {"score": lists.scores} | extra_columns)


def _get_integer_ids(ids: pl.Series) -> I64:
    """Return integer ids, or an empty array for text ids, for which the kernel writes indices."""
    return to_read_only_view(ids.to_numpy() if ids.dtype.is_integer() else np.empty(0, np.int64))


def _decode_id_column(ids: pl.Series, values: I64) -> I64 | pl.Series:
    return values if ids.dtype.is_integer() else gather_ids(ids, values)


@compile_kernel
def _fill_result_columns(
    row_lengths: I64, codes: Codes, queries: I64, ids: I64, columns: tuple[I64, I64, I64]
) -> None:
    query, rank, id = columns
    output_offset = 0
    for row, row_length in enumerate(row_lengths):
        query_id = queries[row] if len(queries) else row
        for index in range(row_length):
            query[u64(output_offset + index)] = query_id
            rank[u64(output_offset + index)] = index + 1
        output_offset += row_length
    for index, code in enumerate(codes):
        id[u64(index)] = ids[code] if len(ids) else code


def iter_result_frames(
    queries: pl.Series, blocks: Sequence[Block], results: Iterable[RankedLists], ids: pl.Series
) -> Iterator[pl.DataFrame]:
    for lists, (start, stop) in zip(results, blocks, strict=True):
        yield build_result_frame(queries[start:stop], lists, ids)


def concatenate_frames(blocks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return reduce(pl.DataFrame.vstack, blocks)  # Unlike `concat`, this uses no threads.


def compute_queries_per_block(k: int, max_queries: int) -> int:
    """Return how many lists of length `k` fit in one streamed block, up to `max_queries`."""
    return max(1, min(max_queries, ROWS_PER_BLOCK // max(k, 1)))
