"""Write a large table atomically as a directory of shards."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import polars as pl

from pathkin.store.output_paths import check_shard_directory
from pathkin.tables.write import write_table


def write_shards(frames: Iterable[pl.DataFrame], path: str, rows_per_shard: int) -> int:
    """Write shards in the format of the suffix of `path`. Return the row count."""
    output_directory = Path(path).expanduser()
    row_count = 0
    with tempfile.TemporaryDirectory(
        prefix=".pathkin-", dir=output_directory.parent
    ) as temporary_directory:
        staging_directory = Path(temporary_directory, "staging")
        staging_directory.mkdir()
        indexed_chunks = _split_frames(frames, rows_per_shard)
        for shard_index, chunks in groupby(indexed_chunks, key=lambda chunk: chunk[0]):
            shard_path = staging_directory / f"part-{shard_index:05}{output_directory.suffix}"
            row_count += write_table((frame for _, frame in chunks), shard_path)
        check_shard_directory(path)
        staging_directory.rename(output_directory)
    return row_count


def _split_frames(
    frames: Iterable[pl.DataFrame], rows_per_shard: int
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Split `frames` at shard boundaries, and yield each chunk with its shard index."""
    output_offset = 0
    for frame in frames:
        if not output_offset:
            yield 0, frame.clear()  # An empty table still has a schema.
        while frame.height:
            chunk = frame.head(rows_per_shard - output_offset % rows_per_shard)
            yield output_offset // rows_per_shard, chunk
            output_offset += chunk.height
            frame = frame.slice(chunk.height)
