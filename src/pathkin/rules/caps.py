"""Count one query's hits per attribute value, for `max_per`."""

from collections.abc import Callable

import numpy as np

from pathkin.compute.arrays import Codes, Mask
from pathkin.rules.rule_set import Cap


class CapCounter:
    def __init__(self, caps: list[Cap]) -> None:
        self._caps = caps
        self._counts: list[dict[float, int]] = [{} for _ in caps]

    def load_groups(self, codes: Codes) -> Callable[[int], bool]:
        """Return a function that counts the item at an index of `codes` if no cap rejects it."""
        tables = []
        for (attribute, max_count), counts in zip(self._caps, self._counts, strict=True):
            indptr, keys = attribute.get_groups(codes.astype(np.int64))
            tables.append((indptr.tolist(), keys.tolist(), counts, max_count))

        def try_add_item(index: int) -> bool:
            for indptr, keys, counts, max_count in tables:
                for key in keys[indptr[index] : indptr[index + 1]]:
                    if counts.get(key, 0) >= max_count:
                        return False
            for indptr, keys, counts, _ in tables:
                for key in set(keys[indptr[index] : indptr[index + 1]]):
                    counts[key] = counts.get(key, 0) + 1
            return True

        return try_add_item

    def clear_full_groups(self, mask: Mask) -> None:
        """Remove from `mask`, which covers all codes, the items that a cap would now reject."""
        for (attribute, max_count), counts in zip(self._caps, self._counts, strict=True):
            if keys := [key for key, count in counts.items() if count >= max_count]:
                mask &= ~attribute.match_keys(np.array(keys, np.float64), len(mask))[0]
