"""A column of text as two arrays, readable one value at a time from a memory map."""

from collections.abc import Mapping

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import Array, Offsets, build_indptr
from pathkin.store.fork_safety import is_forked_after_polars


class PackedStrings:
    """Concatenated UTF-8 values, and the byte offset of each."""

    def __init__(self, data: Array, indptr: Offsets) -> None:
        self.data = data
        self.indptr = indptr

    @classmethod
    def from_series(cls, values: pl.Series) -> PackedStrings:
        """Pack a text column. Nulls become empty text."""
        if is_forked_after_polars():
            encoded_values = [(value or "").encode() for value in values.to_list()]
            byte_lengths = np.array([len(value) for value in encoded_values], np.int64)
            return cls(
                np.frombuffer(bytearray(b"".join(encoded_values)), np.uint8),
                build_indptr(byte_lengths),
            )
        values = values.alias("").fill_null("")  # Polars parses a name like `^a$` as a regex.
        data = np.frombuffer(bytearray(values.str.join("").item().encode()), np.uint8)
        return cls(data, build_indptr(values.str.len_bytes().to_numpy()))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str) -> PackedStrings:
        return cls(arrays[f"{name}_text"], arrays[f"{name}_starts"])

    def to_arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}_text": self.data, f"{name}_starts": self.indptr}

    def to_series(self) -> pl.Series:
        if not len(self) or is_forked_after_polars():
            return pl.Series([self[row] for row in range(len(self))], dtype=pl.String)
        byte_ranges = pl.DataFrame({"start": self.indptr[:-1], "size": np.diff(self.indptr)})
        text = pl.lit(self.data.tobytes()).bin.slice(pl.col("start"), pl.col("size"))
        return byte_ranges.select(text.cast(pl.String)).to_series()

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, row: int) -> str:
        return str(self.data.data[self.indptr.item(row) : self.indptr.item(row + 1)], "utf-8")
