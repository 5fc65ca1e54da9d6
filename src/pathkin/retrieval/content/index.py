"""The saved content of a catalog: a unit vector and the nearest items with events, per code."""

from functools import cached_property

import numpy as np

from pathkin.compute.arrays import F32, I64, Array, Codes, Offsets
from pathkin.retrieval.content.sparse_rows import NO_ROWS, LayeredRows, SparseRows
from pathkin.store.array_bundle import ArrayBundle


class ContentIndex(ArrayBundle):
    """`indptr`, `target` and `similarity` hold a row for every code, cold items included.

    A row lists items with events by descending cosine, which is in (0, 1], and omits its own item.
    Items that were added or changed after the build are in the overlay, which only the `layered_`
    properties include.
    """

    indptr: Offsets
    target: Codes
    similarity: F32
    vectors: F32  # With `item_vectors`: a unit or zero row per code.
    term_hash: Array  # Otherwise: the sorted uint64 hashes of the columns of `rows`.
    term_idf: F32
    active_posting_counts: I64  # Per term: the number of items with events.
    content_digest: Array  # Per code: a uint64 hash of the title and the attributes.

    @property
    def item_count(self) -> int:
        return max([len(self.indptr) - 1, *(self.overlay_codes[-1:] + 1).tolist()])

    @property
    def active_item_count(self) -> int:
        return int(self.metadata["active_item_count"])

    @property
    def is_dense(self) -> bool:
        return "vectors" in self.arrays

    @cached_property
    def neighbours(self) -> SparseRows:
        return SparseRows(self.indptr, self.target, self.similarity)

    @cached_property
    def rows(self) -> SparseRows:
        """The tf-idf vectors, by code."""
        return SparseRows.from_arrays(self.arrays, "rows")

    @cached_property
    def postings(self) -> SparseRows:
        """The transpose of `rows`."""
        return SparseRows.from_arrays(self.arrays, "postings")

    @property
    def content_columns(self) -> list[str]:
        """The columns of the items table that the vectors depend on."""
        return list(self.metadata.get("roles", ()))

    @cached_property
    def overlay_codes(self) -> I64:
        return self.arrays.get("overlay.codes", np.empty(0, np.int64))

    @cached_property
    def overlay_term_hash(self) -> Array:
        """The hashes of the columns after those of `term_hash`, in order of addition."""
        return self.arrays.get("overlay.term_hash", np.empty(0, np.uint64))

    @cached_property
    def overlay_vectors(self) -> F32:
        return self.arrays.get("overlay.vectors", self.vectors[:0])

    @cached_property
    def dimension(self) -> int:
        if self.is_dense:
            return int(self.vectors.shape[1])
        return len(self.term_hash) + len(self.overlay_term_hash)

    @cached_property
    def layered_vectors(self) -> LayeredRows:
        if not self.is_dense:
            return self._add_overlay(self.rows, "overlay.rows")
        base, overlay = map(SparseRows.from_dense, (self.vectors, self.overlay_vectors))
        return LayeredRows(base, self.overlay_codes, overlay)

    @cached_property
    def layered_neighbours(self) -> LayeredRows:
        return self._add_overlay(self.neighbours, "overlay.neighbours")

    def _add_overlay(self, base: SparseRows, name: str) -> LayeredRows:
        overlay = SparseRows.from_arrays(self.arrays, name) if len(self.overlay_codes) else NO_ROWS
        return LayeredRows(base, self.overlay_codes, overlay)
