"""The cosine index. Neighbours are computed at query time, so they are exact for any k."""

from functools import cached_property

import numpy as np

from pathkin.compute import jit, topk
from pathkin.compute.arrays import F64, I64, Array, Codes, Mask, RankedLists
from pathkin.compute.simd import COPY_CHUNK_LENGTH, allocate_aligned_zeros
from pathkin.retrieval.cosine import kernels
from pathkin.store.array_bundle import ArrayBundle


class CosineIndex(ArrayBundle):
    """The arrays of a `kernels.UserItemMatrix`, and the queries on them."""

    @cached_property
    def matrix(self) -> kernels.UserItemMatrix:
        return kernels.UserItemMatrix(
            *(self.arrays[name] for name in kernels.UserItemMatrix._fields)
        )

    @property
    def _is_corated(self) -> bool:
        return bool(self.metadata["variant"] == "corated")

    @property
    def _min_support(self) -> int:
        min_support = min(self.metadata["min_support"], len(self.matrix.user_indptr))
        return max(int(min_support), 2 if self._is_corated else 1)

    def find_neighbours(
        self, sources: I64, k: int, allowed: Mask, start: int, stop: int
    ) -> RankedLists:
        """Return the top `k` allowed neighbours of each item in `sources[start:stop]`."""
        item_count = len(self.matrix.inverse_norms)
        k, min_support = min(k, item_count), self._min_support
        capacity = (stop - start) * k
        out = RankedLists(
            np.zeros(stop - start, np.int64), np.empty(capacity, np.uint32), np.empty(capacity)
        )
        buffers = kernels.CosineBuffers(
            sums=allocate_aligned_zeros((item_count * (4 if self._is_corated else 1),), np.float64),
            touched_items=np.empty(item_count + COPY_CHUNK_LENGTH, np.uint32),
            terms=np.empty(item_count // 8),
            keys=np.empty(item_count + 1 + topk.SORT_SCRATCH_SLOTS, np.int64),
            supports=np.zeros(item_count if min_support > 1 else 0, np.uint32),
            min_support=min_support,
        )
        kernel = (
            kernels.find_corated_neighbours if self._is_corated else kernels.find_cosine_neighbours
        )
        result_count = (
            kernel(self.matrix, sources[start:stop], k, allowed, buffers, out) if k else 0
        )
        return RankedLists(out.row_lengths, out.codes[:result_count], out.scores[:result_count])

    def find_item_neighbours(self, source: int, k: int, allowed: Mask) -> RankedLists:
        """Return the top `k` allowed neighbours of one item."""
        matrix = self.matrix

        def estimate_iterations() -> int:
            users = matrix.users[matrix.item_indptr[source] : matrix.item_indptr[source + 1]]
            return 3 * int((matrix.user_indptr[users + 1] - matrix.user_indptr[users]).sum())

        with jit.interpret_small_query(estimate_iterations):
            return self.find_neighbours(np.array([source], np.int64), k, allowed, 0, 1)

    def compute_pair_cosines(self, sources: Array, targets: Codes) -> F64:
        """Return the cosine of each pair `(sources[i], targets[i])`, or 0 below `min_support`."""
        out = np.empty(len(sources))
        kernels.compute_pair_cosines(
            self.matrix, self._is_corated, self._min_support, sources, targets, np.empty(4), out
        )
        return out
