"""Look up long lists of item ids without Polars, at a cost that depends on the list only."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from pathkin.compute.arrays import I64
from pathkin.store.ids import format_id

IdLookup = Callable[[Any], I64]

_INTEGER_ID_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INVALID_ID = -(2**63)
# Integer ids use a direct-address table if it has at most this many entries per id.
_MAX_ENTRIES_PER_ID = 8


def parse_integer_id(text: str) -> int | None:
    """Return the 64-bit integer that `format_id` writes as `text`, or None."""
    return int(text) if _INTEGER_ID_PATTERN.fullmatch(text) and abs(int(text)) < 2**63 else None


class IntegerIdLookup:
    """Maps a list or an array of ids to their indices in `known_ids`, or to -1."""

    def __init__(self, known_ids: I64) -> None:
        self._is_direct = (
            0 <= known_ids.min() <= known_ids.max() < _MAX_ENTRIES_PER_ID * len(known_ids)
        )
        if self._is_direct:
            self._codes = np.full(known_ids.max() + 2, -1, np.int32)
            self._codes[known_ids] = np.arange(len(known_ids))
        else:
            self._codes = known_ids.argsort().astype(np.int32)
            self._sorted_ids = known_ids[self._codes]

    def __call__(self, ids: Any) -> I64:
        if isinstance(ids, list) and set(map(type, ids)) == {int}:
            with suppress(OverflowError):
                ids = np.fromiter(ids, np.int64, len(ids))
        is_valid = np.ones(len(ids), np.bool_)
        if not isinstance(ids, np.ndarray) or not np.can_cast(ids.dtype, np.int64):
            parsed_ids = [parse_integer_id(format_id(id).strip()) for id in ids]
            ids = np.array([_INVALID_ID if id is None else id for id in parsed_ids], np.int64)
            is_valid = ids != _INVALID_ID
        if self._is_direct:
            codes = self._codes.take(ids, mode="clip")
            is_valid &= ids >= 0
        else:
            indices = self._sorted_ids.searchsorted(ids)
            codes = self._codes.take(indices, mode="clip")
            is_valid &= self._sorted_ids.take(indices, mode="clip") == ids
        return np.where(is_valid, codes, -1).astype(np.int64)


class TextIdLookup:
    """Maps a list or an array of ids to their indices in `known_ids`, or to -1."""

    def __init__(self, known_ids: Sequence[str]) -> None:
        self._code_by_id = {id: code for code, id in enumerate(known_ids)}

    def __call__(self, ids: Any) -> I64:
        get_code = self._code_by_id.get
        texts = ids if set(map(type, ids)) == {str} else map(format_id, ids)
        codes = np.fromiter(map(get_code, texts, repeat(-1)), np.int64, len(ids))
        for index in np.flatnonzero(codes < 0).tolist():
            codes[index] = get_code(format_id(ids[index]).strip(), -1)
        if "None" in self._code_by_id:  # A null value is not the id "None".
            codes[[id is None for id in ids]] = -1
        return codes
