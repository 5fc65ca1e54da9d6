"""Sets with integer keys, packed for scanning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from pathkin.compute.arrays import (
    F32,
    I64,
    NO_CODE,
    Array,
    Codes,
    Mask,
    build_indptr,
    expand_ranges,
)
from pathkin.compute.cpu import get_cpu_features
from pathkin.compute.pool import Block, Pool
from pathkin.sets import input_validation, tuning
from pathkin.sets.input_validation import DEFAULT_THRESHOLD
from pathkin.sets.queries import SetQueries
from pathkin.sets.scan import SegmentBlockRange, TopKSearcher, score_slots, unpack_entries
from pathkin.sets.segment import LANES, SetReader, SetSegment, make_flat_reader, pack_segment

_QUERY_NAME = "the query"


class PackedSets:
    """Immutable sets of weighted vectors with distinct keys. Ties rank lower keys first.

    The sets are stored in a few set segments. Blocks and slots are numbered across all segments.
    """

    def __init__(self, segments: Sequence[SetSegment]) -> None:
        self.segments = tuple(segments)
        self.dimensions = segments[0].dimensions
        self._segment_slot_offsets = build_indptr(
            np.array([len(segment.keys) for segment in segments])
        )

    @classmethod
    def from_flat(
        cls,
        vectors: Array,
        set_sizes: Array,
        weights: Array | None,
        keys: Array,
        *,
        pool: Pool | None = None,
    ) -> PackedSets:
        """Pack consecutive sets: `set_sizes[i]` rows of `vectors` and `weights` get `keys[i]`.

        Raises:
            InputError: A set is empty or contains an invalid value.
        """
        set_sizes, keys = np.asarray(set_sizes, np.int64), np.asarray(keys)
        reader = make_flat_reader(vectors, weights, set_sizes)
        return cls.from_reader(
            reader,
            set_sizes,
            keys,
            vectors.shape[1],
            lambda set_index: f"set {keys[set_index]}",
            pool,
        )

    @classmethod
    def from_reader(
        cls,
        reader: SetReader,
        set_sizes: Array,
        keys: Array,
        dimensions: int,
        format_name: input_validation.SetNameFormatter = str,
        pool: Pool | None = None,
    ) -> PackedSets:
        """Pack the sets that `reader(start, stop)` returns, chunk by chunk."""
        return cls(
            [
                pack_segment(
                    reader, set_sizes, keys, dimensions, format_name, (pool or Pool()).thread_count
                )
            ]
        )

    @classmethod
    def concatenate_sets(
        cls, packed_sets: Iterable[PackedSets], *, pool: Pool | None = None
    ) -> PackedSets:
        """Merge sets with disjoint keys. Large segments are shared; small ones are repacked.

        A small segment is kept only if it is over twice the size of all smaller ones, so both the
        segment count and the number of copies per vector are logarithmic.
        """
        segments = _drop_empty_segments(
            [segment for sets in packed_sets for segment in sets.segments]
        )
        segments.sort(key=lambda segment: -len(segment.vectors))
        element_counts = [len(segment.vectors) for segment in segments]
        for index, element_count in enumerate(element_counts[:-1]):
            if element_count < tuning.SEGMENT_MERGE_LIMIT and element_count <= 2 * sum(
                element_counts[index + 1 :]
            ):
                return cls([*segments[:index], cls(segments[index:])._repack_segments(pool)])
        return cls(segments)

    def merge_sets(self, other: PackedSets, *, pool: Pool | None = None) -> PackedSets:
        return self.concatenate_sets([self, other], pool=pool)

    def remap_keys(self, new_keys: Array, *, pool: Pool | None = None) -> PackedSets:
        """Change each set's key to `new_keys[key]`, and drop the set if that is -1."""
        segments = []
        for segment in self._remap_segment_keys(new_keys):
            should_repack = 4 * _count_dropped_rows(segment) > segment.tile_rows[-1]
            segments.append(
                PackedSets([segment])._repack_segments(pool) if should_repack else segment
            )
        return PackedSets(_drop_empty_segments(segments))

    def filter_keys(self, allowed: Mask | None) -> PackedSets:
        """Return a view of the keys for which `allowed` is true."""
        if allowed is None:
            return self
        return PackedSets(self._remap_segment_keys(np.where(allowed, np.arange(len(allowed)), -1)))

    def _remap_segment_keys(self, new_keys: Array) -> list[SetSegment]:
        key_map = np.append(new_keys, -1).astype(np.int64).astype(np.uint32)  # -1 becomes NO_CODE.
        return [
            segment._replace(keys=key_map[np.minimum(segment.keys, len(key_map) - 1)])
            for segment in self.segments
        ]

    def _repack_segments(self, pool: Pool | None) -> SetSegment:
        return self.copy_subset(self.keys, self.keys, pool=pool).segments[0]

    def copy_subset(self, keys: Array, new_keys: Array, *, pool: Pool | None = None) -> PackedSets:
        """Return a packed copy of the sets of `keys`, with `new_keys` as their keys."""

        def read_chunk(start: int, stop: int) -> tuple[F32, F32]:
            return self.read_sets(keys[start:stop])

        return self.from_reader(
            read_chunk, self.get_set_sizes(keys), new_keys, self.dimensions, pool=pool
        )

    def to_arrays(self, *, pool: Pool | None = None) -> dict[str, Array]:
        """Return the arrays to save. They contain no data of a dropped set."""
        is_compact = len(self.segments) == 1 and not _count_dropped_rows(self.segments[0])
        segment = self.segments[0] if is_compact else self._repack_segments(pool)
        return segment._asdict() | {"dimensions": np.array([self.dimensions], np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> PackedSets:
        fields = (arrays[format_name] for format_name in SetSegment._fields[1:])
        return cls([SetSegment(int(arrays["dimensions"][0]), *fields)])

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_sets, (self.segments,)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for segment in self.segments for array in segment[1:])

    @cached_property
    def keys(self) -> Codes:
        """Every key, in slot order."""
        return np.concatenate([segment.keys[segment.keys != NO_CODE] for segment in self.segments])

    @cached_property
    def slot_by_key(self) -> I64:
        """Each key's slot, or -1, up to the largest key."""
        keys = np.concatenate([segment.keys for segment in self.segments])
        slots = np.full(int(self.keys.max()) + 1 if len(self) else 0, -1, np.int64)
        slots[self.keys] = np.flatnonzero(keys != NO_CODE)
        return slots

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, key: int) -> bool:
        return 0 <= key < len(self.slot_by_key) and bool(self.slot_by_key[key] >= 0)

    def get_set_sizes(self, keys: Array) -> I64:
        """Return each key's vector count, or 0 if it has no set."""
        set_sizes = np.zeros(len(keys), np.int64)
        for segment, in_segment, slots in self._group_keys_by_segment(keys):
            set_sizes[in_segment] = segment.sizes[slots]
        return set_sizes

    def _group_keys_by_segment(self, keys: Array) -> Iterable[tuple[SetSegment, Mask, I64]]:
        slots = np.full(len(keys), -1)
        in_range = keys < len(self.slot_by_key)
        slots[in_range] = self.slot_by_key[keys[in_range]]
        for segment, (first_slot, stop_slot) in zip(
            self.segments, pairwise(self._segment_slot_offsets), strict=True
        ):
            in_segment = (slots >= first_slot) & (slots < stop_slot)
            yield segment, in_segment, slots[in_segment] - first_slot

    def read_sets(self, keys: Array) -> tuple[F32, F32]:
        """Return the concatenated unit vectors and normalized weights of the sets of `keys`."""
        set_sizes = self.get_set_sizes(keys)
        indptr = build_indptr(set_sizes)
        vectors = np.empty((indptr[-1], self.dimensions), np.float32)
        weights = np.empty(indptr[-1], np.float32)
        for segment, in_segment, slots in self._group_keys_by_segment(keys):
            if in_segment.all():
                return segment.read_sets(slots)
            rows = expand_ranges(indptr[:-1][in_segment], set_sizes[in_segment])
            vectors[rows], weights[rows] = segment.read_sets(slots)
        return vectors, weights

    def get_set(self, key: int) -> tuple[F32, F32]:
        """Return a set's unit vectors and normalized weights in input order; empty if absent."""
        return self.read_sets(np.array([key], np.int64))

    def get_block_ranges(self, start: int = 0, stop: int = NO_CODE) -> list[SegmentBlockRange]:
        """Return blocks `start:stop` as ranges within segments."""
        segment_ranges = pairwise((self._segment_slot_offsets // LANES).tolist())
        return [
            (segment, max(start, first_block) - first_block, min(stop, stop_block) - first_block)
            for segment, (first_block, stop_block) in zip(
                self.segments, segment_ranges, strict=True
            )
            if max(start, first_block) < min(stop, stop_block)
        ]

    def compute_scores(
        self,
        vectors: Any,
        weights: Any = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        pool: Pool | None = None,
    ) -> F32:
        """Return the query's score with each key up to the largest; 0 for a key without a set."""
        queries = self._prepare_query(vectors, weights, threshold)
        scores = np.zeros(len(self.slot_by_key), np.float32)
        job = partial(_score_blocks, self, queries)
        for results in self._run_blocks(job, self._estimate_work(queries), pool):
            for keys, block_scores in results:
                scores[keys] = block_scores
        return scores

    def search_top_k(
        self,
        vectors: Any,
        weights: Any,
        k: int,
        *,
        allowed: Mask | None = None,
        min_score: float = 0.0,
        threshold: float = DEFAULT_THRESHOLD,
        pool: Pool | None = None,
    ) -> tuple[Codes, F32]:
        """Return the keys and scores of the top `k` sets with at least `min_score`, best first."""
        queries = self._prepare_query(vectors, weights, threshold)
        k = min(k, int(self._segment_slot_offsets[-1]))
        job = partial(_search_blocks, self.filter_keys(allowed), queries, k, min_score)
        # One job per thread: the more sets share a score threshold, the fewer are rescored.
        block_entries = self._run_blocks(
            job, self._estimate_work(queries) // tuning.INT8_SPEEDUP, pool
        )
        return unpack_entries(np.sort(np.concatenate(block_entries))[:k])

    def _prepare_query(self, vectors: Any, weights: Any, threshold: float) -> SetQueries:
        vectors = input_validation.validate_vectors(vectors, _QUERY_NAME, self.dimensions)
        weights = input_validation.validate_weights(weights, len(vectors), _QUERY_NAME)
        indptr = np.array([0, len(vectors)], np.int64)
        unit_vectors, normalized_weights = input_validation.normalize_sets(
            vectors, weights, indptr, lambda _: _QUERY_NAME
        )
        return SetQueries.from_unit_vectors(unit_vectors, normalized_weights, indptr, threshold)

    @cached_property
    def _block_tile_offsets(self) -> I64:
        return build_indptr(
            np.concatenate([np.diff(segment.block_tiles) for segment in self.segments])
        )

    @property
    def element_count(self) -> int:
        """The number of stored elements that one query vector is multiplied by."""
        return int(self._block_tile_offsets[-1]) * LANES * self.dimensions

    def _estimate_work(self, queries: SetQueries) -> int:
        # A scan with fewer than 8 query vectors is memory-bound.
        return self.element_count * max(len(queries.weights), 8)

    def _run_blocks[T](self, job: Callable[[int, int], T], work: int, pool: Pool | None) -> list[T]:
        """Run `job` over all blocks, with at least `MIN_THREAD_WORK` of `work` per thread."""
        tile_offsets = self._block_tile_offsets
        max_threads = work // tuning.MIN_THREAD_WORK
        pool = pool or Pool()
        if max_threads < 2 or pool.thread_count == 1:
            return [job(0, len(tile_offsets) - 1)]
        thread_count = min(max_threads, pool.thread_count)
        boundaries = np.searchsorted(
            tile_offsets, np.arange(thread_count + 1) * tile_offsets[-1] // thread_count
        ).tolist()
        blocks: list[Block] = list(pairwise(boundaries))
        return list(pool.map_blocks(job, blocks, "Scoring sets"))


def _unpickle_sets(segments: Sequence[SetSegment]) -> PackedSets:
    """Rebuild sets on a worker. Read-only arrays would compile a second kernel signature."""
    to_writable = partial(np.require, requirements="W")
    return PackedSets(
        [SetSegment(segment.dimensions, *map(to_writable, segment[1:])) for segment in segments]
    )


def _drop_empty_segments(segments: list[SetSegment]) -> list[SetSegment]:
    """Drop empty segments. If all are empty, keep one to record the dimension count."""
    return [segment for segment in segments if len(segment.keys)] or segments[:1]


def _count_dropped_rows(segment: SetSegment) -> int:
    return int(segment.sizes[segment.keys == NO_CODE].sum())


def _score_blocks(
    sets: PackedSets, queries: SetQueries, start: int, stop: int
) -> list[tuple[Codes, F32]]:
    results = []
    for segment, first_block, stop_block in sets.get_block_ranges(start, stop):
        slots = np.flatnonzero(segment.keys[first_block * LANES : stop_block * LANES] != NO_CODE)
        slots += first_block * LANES
        results.append((segment.keys[slots], score_slots(segment, slots, queries)[0]))
    return results


def _search_blocks(
    sets: PackedSets, queries: SetQueries, k: int, min_score: float, start: int, stop: int
) -> I64:
    # A second level doubles the multiplications; only with VNNI is the scan still memory-bound.
    use_two_levels = (
        sets.dimensions >= tuning.TWO_LEVEL_MIN_DIMENSIONS and get_cpu_features().has_vnni
    )
    searcher = TopKSearcher(k, min_score, 2 if use_two_levels else 1)
    no_excluded_key = np.array([-1], np.int64)
    return searcher.find_top_k(sets.get_block_ranges(start, stop), queries, no_excluded_key)[1]
