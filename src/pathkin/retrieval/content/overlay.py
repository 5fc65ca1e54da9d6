"""Add or change items of a `ContentIndex` without rebuilding it."""

from collections import ChainMap
from typing import Any, cast

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import I64, Array, build_indptr
from pathkin.compute.pool import SERIAL_POOL
from pathkin.retrieval.content import neighbours, terms, vectors
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import SparseRows


def apply_overlay(
    index: ContentIndex,
    codes: I64,
    table: pl.DataFrame,
    item_vectors: vectors.ItemVectors | None = None,
) -> ContentIndex:
    """Return an index in which the distinct `codes` have the content of the rows of `table`.

    `table` has complete rows, as `Catalog.to_frame` returns. New codes must directly follow
    `index.item_count`. A dense index reads `item_vectors` instead, with a row index per code.
    The base arrays are shared, so other items' neighbour lists do not change.
    """
    all_codes = np.append(index.overlay_codes, codes)
    # The last occurrence of a code is its current version.
    overlay_codes, reversed_rows = np.unique(all_codes[::-1], return_index=True)
    current_rows = len(all_codes) - 1 - reversed_rows
    arrays: dict[str, Array] = {"overlay.codes": overlay_codes}
    if index.is_dense:
        missing_vectors = index.vectors, np.full(len(codes), -1)
        queries = vectors.normalize_vectors(item_vectors or missing_vectors)
        arrays["overlay.vectors"] = np.concatenate([index.overlay_vectors, queries])[current_rows]
        targets = index.vectors[: index.active_item_count]
        lists = neighbours.find_dense_neighbours(targets, queries, codes, SERIAL_POOL)
    else:
        content = terms.select_content(table, index.metadata["roles"])
        rows, arrays["overlay.term_hash"] = vectors.vectorize_content(
            index, content, index.overlay_term_hash
        )
        overlay_rows = index.layered_vectors.overlay.append_rows(rows).select_rows(current_rows)
        arrays |= overlay_rows.to_arrays("overlay.rows")
        is_indexed = rows.column < len(index.term_hash)
        indptr = build_indptr(is_indexed)[rows.indptr]
        indexed_rows = SparseRows(indptr, rows.column[is_indexed], rows.value[is_indexed])
        inverted = neighbours.InvertedIndex(index.rows, index.postings, index.active_posting_counts)
        lists = neighbours.find_sparse_neighbours(inverted, indexed_rows, codes, SERIAL_POOL)
    lists = index.layered_neighbours.overlay.append_rows(lists).select_rows(current_rows)
    arrays |= lists.to_arrays("overlay.neighbours")
    base_arrays = index.arrays.maps[-1] if isinstance(index.arrays, ChainMap) else index.arrays
    return ContentIndex(ChainMap(arrays, cast(Any, base_arrays)), index.metadata)
