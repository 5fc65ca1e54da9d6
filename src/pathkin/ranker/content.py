"""Each item's nearest items by title, attributes or `item_vectors`, as the ranker reads them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pathkin.compute.arrays import F32, Array, Codes, Offsets


class ContentNeighbours(NamedTuple):
    """A CSR matrix over the items with events. Without a catalog, every row is empty."""

    content_indptr: Offsets
    content_target: Codes
    content_similarity: F32

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array] | None, item_count: int) -> Self:
        """Take the first `item_count` rows of the arrays of a `ContentIndex`."""
        if arrays is None:
            indptr = np.zeros(item_count + 1, np.int64)
            return cls(indptr, np.empty(0, np.uint32), np.empty(0, np.float32))
        indptr = arrays["indptr"][: item_count + 1]
        return cls(indptr, arrays["target"][: indptr[-1]], arrays["similarity"][: indptr[-1]])
