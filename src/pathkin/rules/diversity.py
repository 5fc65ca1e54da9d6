"""Reorder the top of a list by maximal marginal relevance."""

from typing import Protocol

import numpy as np

from pathkin.compute.arrays import F32, I64, Codes, u64
from pathkin.compute.jit import compile_kernel
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import SparseRows

POOL_SIZE = 100


class ItemSimilarity(Protocol):
    def compute_matrix(self, codes: Codes) -> F32:
        """Return the cosine of each pair of `codes`. The diagonal is undefined."""


class ContentSimilarity:
    def __init__(self, index: ContentIndex) -> None:
        self._index = index

    def compute_matrix(self, codes: Codes) -> F32:
        index = self._index
        base, overlay_codes, overlay = index.layered_vectors
        is_overlaid = overlay_codes.searchsorted(codes, "right") > overlay_codes.searchsorted(codes)
        base_rows, overlay_rows = (
            codes[~is_overlaid],
            overlay_codes.searchsorted(codes[is_overlaid]),
        )
        order = is_overlaid.argsort(stable=True)
        if index.is_dense:
            vectors = np.concatenate(
                [index.vectors[base_rows], index.overlay_vectors[overlay_rows]]
            )
            vectors = vectors[order.argsort()]
            return np.asarray(vectors @ vectors.T)
        rows = base.select_rows(base_rows).append_rows(overlay.select_rows(overlay_rows))
        return _compute_gram_matrix(
            order[rows.expand_row_indices()], rows.column, rows.value, len(codes)
        )


class BehaviourSimilarity:
    """An item's vector is itself and the items that users chose close to it, in equal parts."""

    def __init__(self, associations: SparseRows) -> None:
        self._associations = associations

    def compute_matrix(self, codes: Codes) -> F32:
        indices = np.flatnonzero(codes < len(self._associations.indptr) - 1)
        rows = self._associations.select_rows(codes[indices])
        return _compute_gram_matrix(
            np.append(indices[rows.expand_row_indices()], indices),
            np.append(rows.column, codes[indices]),
            np.sqrt(np.append(rows.value, np.ones(len(indices), np.float32)) / 2),
            len(codes),
        )


def _compute_gram_matrix(rows: I64, columns: Codes, values: F32, row_count: int) -> F32:
    """Return the dot products between the rows of a matrix in coordinate format."""
    keys = np.sort((columns.astype(np.int64) << 31) | np.arange(len(columns)))
    order = keys & (2**31 - 1)
    matrix = np.zeros((row_count, row_count), np.float32)
    _accumulate_products(rows[order], keys >> 31, values[order], matrix)
    return matrix + matrix.T


@compile_kernel
def _accumulate_products(rows: I64, sorted_columns: I64, values: F32, matrix: F32) -> None:
    column_start = 0
    for entry, column in enumerate(sorted_columns):
        if column != sorted_columns[column_start]:
            column_start = entry
        output, value = matrix[rows[entry]], values[entry]
        for other in range(column_start, entry):
            output[u64(rows[u64(other)])] += value * values[u64(other)]


def diversify_pool(codes: Codes, similarity: ItemSimilarity, diversity: float) -> I64:
    """Return a permutation of the indices of `codes`, which has at most `POOL_SIZE` items."""
    order = np.empty(len(codes), np.int64)
    penalties = np.zeros(len(codes), np.float32)
    _select_greedily(similarity.compute_matrix(codes), diversity, penalties, order)
    return order


@compile_kernel
def _select_greedily(similarities: F32, diversity: float, penalties: F32, order: I64) -> None:
    """Relevance is linear in the rank, so `diversity` means the same for every method."""
    for position in range(len(order)):
        best_index, min_cost = 0, np.inf
        for index, penalty in enumerate(penalties):
            cost = (1 - diversity) * index / POOL_SIZE + diversity * penalty
            if cost < min_cost:
                best_index, min_cost = index, cost
        order[position] = best_index
        for index, similarity in enumerate(similarities[best_index]):
            penalties[index] = max(penalties[index], similarity)
        penalties[best_index] = np.inf
