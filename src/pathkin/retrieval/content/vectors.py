"""Unit vectors from term weights or from `item_vectors`."""

from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import F32, I64, Array
from pathkin.retrieval.content import terms
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import SparseRows

# The matrix of `item_vectors`, and each item's row in it or -1.
ItemVectors = tuple[Array, I64]


def normalize_vectors(item_vectors: ItemVectors) -> F32:
    """Return a unit vector per item, or a zero vector if it has none."""
    matrix, row_by_item = item_vectors
    has_vector = row_by_item >= 0
    vectors = np.zeros((len(row_by_item), matrix.shape[1]), np.float32)
    vectors[has_vector] = matrix[row_by_item[has_vector]]
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))[:, None]
    np.divide(vectors, norms, out=vectors, where=norms > 0)
    return vectors


def apply_idf(matrix: Any, idf: F32) -> SparseRows:
    """Return the unit tf-idf rows of a CSR `matrix` of term weights, which is overwritten."""
    matrix.sort_indices()
    matrix.data *= idf[matrix.indices]
    matrix.eliminate_zeros()
    norms = np.sqrt(matrix.power(2) @ np.ones(matrix.shape[1], np.float32))
    matrix.data /= np.repeat(norms, np.diff(matrix.indptr))
    return SparseRows.from_scipy(matrix)


def get_unseen_idf(index: ContentIndex) -> np.float32:
    """Return the idf of a term that was added after the build: that of a term of one item."""
    return np.float32(np.log(index.metadata["document_count"] + 1))


def vectorize_content(
    index: ContentIndex, content: pl.DataFrame, extra_hashes: Array
) -> tuple[SparseRows, Array]:
    """Return the rows of `content` under the idf of `index`, and the extended `extra_hashes`.

    Terms that `index.term_hash` lacks have the columns after it, in the order of `extra_hashes`.
    """
    matrix, hashes = terms.count_terms(content, index.metadata["roles"])
    columns = index.term_hash.searchsorted(hashes)
    is_known = index.term_hash.searchsorted(hashes, "right") > columns
    idf = np.full(len(hashes), get_unseen_idf(index))
    idf[is_known] = index.term_idf[columns[is_known]]
    extra_hashes = np.append(extra_hashes, np.setdiff1d(hashes[~is_known], extra_hashes))
    order = extra_hashes.argsort()
    extra_columns = order[extra_hashes.searchsorted(hashes[~is_known], sorter=order)]
    columns[~is_known] = len(index.term_hash) + extra_columns
    rows = apply_idf(matrix, idf)
    return rows._replace(column=columns[rows.column].astype(np.uint32)), extra_hashes
