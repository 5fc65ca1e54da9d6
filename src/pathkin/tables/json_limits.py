"""Limits on the structure of JSON input, checked in linear time before any parser runs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from pathkin.errors import InputError
from pathkin.tables.files import FileContent, open_content

MAX_JSON_DEPTH = 32
MAX_JSON_FIELDS = 10_000
_BLOCK_BYTES = 1 << 22
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}\n'))
_DEPTH_STEP_BY_BYTE = np.zeros(256, np.int8)
_DEPTH_STEP_BY_BYTE[list(b"[{")] = 1
_DEPTH_STEP_BY_BYTE[list(b"]}")] = -1


class JsonShape(NamedTuple):
    byte_count: int
    line_count: int
    object_count: int
    key_count: int  # Distinct key names, at any depth.


def measure_json(content: FileContent, source_name: str, *, is_array: bool) -> JsonShape:
    """Return the size of `content`; raise `InputError` if it is nested too deeply or too wide."""
    byte_count = line_count = object_count = depth = 0
    is_in_string = False
    keys: set[str] = set()
    for block in _iter_unescaped_blocks(content):
        tokens = np.frombuffer(block.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
        is_newline = tokens == ord("\n")
        in_string = _compute_running_sums(tokens == ord('"'), is_in_string, is_newline) % 2 == 1
        # Each line of JSON Lines starts at depth 0, even after an incomplete line.
        steps = np.where(in_string, 0, _DEPTH_STEP_BY_BYTE[tokens])
        depths = _compute_running_sums(steps, depth, is_newline & (not is_array))
        if len(tokens):
            if depths.max() > MAX_JSON_DEPTH + is_array:
                raise InputError(
                    f"{source_name} has JSON nested more than {MAX_JSON_DEPTH} levels deep. "
                    "Export only the fields that are needed."
                )
            depth, is_in_string = int(depths[-1]), bool(in_string[-1])
        if not is_array:  # The fields of an array are counted as its records are flattened.
            text = pl.Series([block.decode(errors="replace")])
            keys.update(text.str.extract_all(r'"[^"\n]*"[ \t]*:').explode().drop_nulls().unique())
            check_field_count(len(keys), source_name)
        byte_count += len(block)
        line_count += int(is_newline.sum())
        object_count += int((tokens == ord("{")).sum())
    return JsonShape(byte_count, line_count + 1, object_count, len(keys))


def check_field_count(field_count: int, source_name: str) -> None:
    if field_count > MAX_JSON_FIELDS:
        raise InputError(
            f"{source_name} has more than {MAX_JSON_FIELDS:,} distinct JSON fields. "
            "Export only the fields that are needed, and write ids as values instead of keys."
        )


def _iter_unescaped_blocks(content: FileContent) -> Iterator[bytes]:
    """Yield blocks without escaped quotes, so that every quote starts or ends a string."""
    with open_content(content) as file:
        pending = b""
        while block := file.read(_BLOCK_BYTES):
            block = (pending + block).replace(b"\\\\", b"").replace(b'\\"', b"")
            pending = b"\\" if block.endswith(b"\\") else b""
            yield block


def _compute_running_sums(steps: np.ndarray, initial: int, is_reset: np.ndarray) -> np.ndarray:
    """Return the running sum of `steps` from `initial`, restarting from 0 at each `is_reset`."""
    sums = np.cumsum(steps, dtype=np.int64) + initial
    offsets = np.concatenate(([0], sums[is_reset]))
    return np.asarray(sums - offsets[np.cumsum(is_reset)])
