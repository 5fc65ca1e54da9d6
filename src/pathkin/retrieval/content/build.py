"""Build a `ContentIndex`, reusing the unchanged rows of a previous one."""

from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import I64, Array, Mask
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.retrieval.content import neighbours, terms, vectors
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import SparseRows
from pathkin.retrieval.content.vectors import ItemVectors

# The share of items that may change, over all updates, before the index is rebuilt.
_MAX_CHANGED_SHARE = 0.1


class PreviousIndex(NamedTuple):
    content_index: ContentIndex
    codes: I64  # Per current code: the item's code in `content_index`, or -1.


def build_content_index(
    catalog: Catalog,
    item_vectors: ItemVectors | None = None,
    pool: Pool = SERIAL_POOL,
    previous: PreviousIndex | None = None,
) -> ContentIndex:
    """Index every code of `catalog`. `item_vectors` replace titles and attributes.

    If few items differ from `previous`, its idf is kept, and only affected items are searched.
    """
    metadata: dict[str, Any] = {"active_item_count": catalog.active_item_count, "changed_count": 0}
    table = catalog.to_frame() if item_vectors is None and catalog.has_item_table else None
    if table is None:
        item_vectors = item_vectors or (np.zeros((0, 0)), np.full(len(catalog), -1))
        arrays: dict[str, Array] = {"vectors": vectors.normalize_vectors(item_vectors)}
    else:
        metadata["roles"] = terms.detect_column_roles(table)
        content = terms.select_content(table, metadata["roles"])
        arrays = {"content_digest": content.hash_rows().to_numpy(writable=True)}
    index = ContentIndex(arrays, metadata)
    reusable = None if previous is None else _find_reusable_codes(index, previous)
    if reusable is not None:
        changed_count = int(np.count_nonzero(reusable.codes < 0))
        index.metadata["changed_count"] = (
            reusable.content_index.metadata["changed_count"] + changed_count
        )
    if table is not None:
        rows, term_arrays, index.metadata["document_count"] = (
            _fit_rows(content, metadata["roles"])
            if reusable is None
            else _update_rows(content, reusable)
        )
        postings = rows.transpose_rows(len(term_arrays["term_hash"]))
        counts = neighbours.count_target_postings(postings, catalog.active_item_count)
        arrays |= rows.to_arrays("rows") | postings.to_arrays("postings") | term_arrays
        arrays["active_posting_counts"] = counts
    lists = (
        _find_neighbours(index, np.arange(len(catalog)), pool)
        if reusable is None
        else _update_neighbours(index, reusable, pool)
    )
    arrays |= dict(zip(("indptr", "target", "similarity"), lists, strict=True))
    return ContentIndex(arrays, index.metadata)


def _find_reusable_codes(index: ContentIndex, previous: PreviousIndex) -> PreviousIndex | None:
    """Return `previous` with -1 for each item whose content or activity changed, or None."""
    old, codes = previous
    name = "vectors" if index.is_dense else "content_digest"
    if old.metadata.get("roles") != index.metadata.get("roles"):
        return None
    old_values, values = old.arrays[name], index.arrays[name]
    if old_values.shape[1:] != values.shape[1:]:
        return None
    items = np.flatnonzero((codes >= 0) & (codes < len(old_values)))
    is_equal = (old_values[codes[items]] == values[items]).all(axis=tuple(range(1, values.ndim)))
    is_equal &= (codes[items] < old.active_item_count) == (items < index.active_item_count)
    reusable_codes = np.full(len(codes), -1)
    reusable_codes[items[is_equal]] = codes[items[is_equal]]
    changed_count = old.metadata["changed_count"] + np.count_nonzero(reusable_codes < 0)
    is_stale = changed_count > _MAX_CHANGED_SHARE * len(codes)
    return None if is_stale else PreviousIndex(old, reusable_codes)


def _fit_rows(
    content: pl.DataFrame, roles: dict[str, terms.ColumnRole]
) -> tuple[SparseRows, dict[str, Array], int]:
    """Return the tf-idf rows, the arrays by term, and the number of items that have terms."""
    matrix, hashes = terms.count_terms(content, roles)
    document_count = int(np.count_nonzero(np.diff(matrix.indptr)))
    frequencies = np.bincount(matrix.indices, minlength=len(hashes))
    idf = np.log(document_count / frequencies).astype(np.float32)
    return vectors.apply_idf(matrix, idf), {"term_hash": hashes, "term_idf": idf}, document_count


def _update_rows(
    content: pl.DataFrame, reusable: PreviousIndex
) -> tuple[SparseRows, dict[str, Array], int]:
    old, codes = reusable
    is_changed = codes < 0
    changed_rows, extra_hashes = vectors.vectorize_content(
        old, content.filter(is_changed), np.empty(0, np.uint64)
    )
    rows = _replace_rows(old.rows, codes, is_changed, changed_rows)
    hashes = np.append(old.term_hash, extra_hashes)
    idf = np.append(old.term_idf, np.full(len(extra_hashes), vectors.get_unseen_idf(old)))
    order = hashes.argsort(kind="stable")
    rows = rows._replace(column=order.argsort(kind="stable").astype(np.uint32)[rows.column])
    term_arrays = {"term_hash": hashes[order], "term_idf": idf[order]}
    matrix = rows.to_scipy(len(hashes))
    matrix.sort_indices()
    return SparseRows.from_scipy(matrix), term_arrays, old.metadata["document_count"]


def _replace_rows(old: SparseRows, codes: I64, is_new: Mask, new: SparseRows) -> SparseRows:
    """Return the rows `codes` of `old`, but the successive rows of `new` where `is_new`."""
    rows = np.where(is_new, len(old.indptr) - 2 + is_new.cumsum(), codes)
    return old.append_rows(new).select_rows(rows)


def _find_neighbours(index: ContentIndex, sources: I64, pool: Pool) -> SparseRows:
    is_complete = len(sources) == len(index.vectors if index.is_dense else index.content_digest)
    if index.is_dense:
        queries = index.vectors if is_complete else index.vectors[sources]
        targets = index.vectors[: index.active_item_count]
        return neighbours.find_dense_neighbours(targets, queries, sources, pool)
    inverted = neighbours.InvertedIndex(index.rows, index.postings, index.active_posting_counts)
    rows = index.rows if is_complete else index.rows.select_rows(sources)
    return neighbours.find_sparse_neighbours(inverted, rows, sources, pool)


def _update_neighbours(index: ContentIndex, reusable: PreviousIndex, pool: Pool) -> SparseRows:
    """Search for changed items, for their neighbours, and for the items that listed them."""
    old, codes = reusable
    is_stale = codes < 0
    code_by_old_code = np.full(len(old.indptr) - 1, -1)
    code_by_old_code[codes[~is_stale]] = np.flatnonzero(~is_stale)
    targets = code_by_old_code[old.target]
    changed_targets = np.flatnonzero(is_stale[: index.active_item_count])
    is_stale[_find_neighbours(index, changed_targets, pool).column] = True
    referrers = code_by_old_code[old.indptr.searchsorted(np.flatnonzero(targets < 0), "right") - 1]
    is_stale[referrers[referrers >= 0]] = True
    old_lists = old.neighbours._replace(column=targets.astype(np.uint32))
    new_lists = _find_neighbours(index, np.flatnonzero(is_stale), pool)
    return _replace_rows(old_lists, codes, is_stale, new_lists)
