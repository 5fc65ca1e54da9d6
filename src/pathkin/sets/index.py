"""`SetIndex`: exact top-k search over sets of vectors, by external id."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from pathkin import validation
from pathkin.cluster import select_pool
from pathkin.compute.arrays import F32, I64, Array, Mask
from pathkin.compute.pool import Pool
from pathkin.errors import ConfigError, InputError
from pathkin.results import Hit, Id, Results
from pathkin.sets import batch, set_ids, sources
from pathkin.sets.input_validation import DEFAULT_THRESHOLD, check_shape
from pathkin.sets.packed import PackedSets
from pathkin.sets.pair import Explanation, explain_pair
from pathkin.store.ids import IdIndex
lazy from pathkin.durations import Duration
lazy from pathkin.sets.files import SetTableOptions, read_sets
lazy from pathkin.store import writer
lazy from pathkin.store.reader import RevisionLineage, SavedArrays, StrPath
lazy from pathkin.tables.columns import ColumnSelector

KIND = "set index"
MAX_MATRIX_CELLS = 2_500_000_000  # 10 GB of float32.
SetIdFilter = Iterable[Id] | None


class _SetIndexState(NamedTuple):
    """A set's key is the index of its id. Writers replace the tuple, so reads take no lock."""

    ids: IdIndex
    sets: PackedSets

    def build_filter_mask(self, only: SetIdFilter, exclude: SetIdFilter) -> Mask | None:
        return None if only is None and exclude is None else self.ids.build_mask(exclude, only)

    def get_keys(self, ids: SetIdFilter) -> I64:
        return np.arange(len(self.ids)) if ids is None else self.ids.get_codes(ids, "set")


class SetIndex:
    """Sets of weighted vectors, searched exactly by `set_similarity`.

    Scores are float32, and ties rank in the order of `ids`. Any number of threads may query an
    index, even while another thread modifies it.
    """

    def __init__(
        self,
        sets: Any = (),
        weights: Any = None,
        ids: Any = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        threads: int | None = None,
    ) -> None:
        """Index a list of 2-D arrays, a dict of them by id, or one 3-D array.

        `weights` holds one list per set, or None for equal weights. Ids default to 0, 1, ...

        Raises:
            InputError: A set is empty or contains an invalid value.
        """
        self._threshold = validation.validate_float("threshold", threshold, 0, 1)
        self._pool = Pool(threads)
        self._origin: RevisionLineage | None = None
        self._next_id = 0  # Greater than the id of every removed set, so that no id is reused.
        self._write_lock = threading.Lock()
        if not isinstance(sets, _SetIndexState):
            source = (
                sets
                if isinstance(sets, sources.SetSource)
                else sources.from_sets(sets, weights, ids)
            )
            sets = _SetIndexState(source.ids, source.pack_sets(self._pool))
        self._state: _SetIndexState = sets

    @classmethod
    def from_flat(
        cls,
        vectors: Any,
        ids: Any,
        weights: Any = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        threads: int | None = None,
    ) -> SetIndex:
        """Index one 2-D array, given each row's set id and weight. Rows may be in any order."""
        return cls(sources.from_flat(vectors, ids, weights), threshold=threshold, threads=threads)

    @classmethod
    def from_table(
        cls,
        source: Any,
        *,
        id: ColumnSelector = None,
        vector: ColumnSelector | Sequence[str] = None,
        weight: ColumnSelector = None,
        time: ColumnSelector = None,
        window: Duration | None = None,
        time_format: str | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        threads: int | None = None,
    ) -> SetIndex:
        """Index a long table with one row per vector: a frame, a file or a directory.

        Columns are detected by their default names, or passed here; `vector` may list one column
        per dimension. With a `window` such as "7d", a set's rows within each window become their
        weighted mean, with their total weight. A .npy or .npz file is read too.
        """
        table_options = SetTableOptions(
            id=id, vector=vector, weight=weight, time=time, window=window, time_format=time_format
        )
        return cls(read_sets(source, table_options), threshold=threshold, threads=threads)

    @classmethod
    def load(cls, path: StrPath, *, threads: int | None = None) -> SetIndex:
        """Open a saved index by memory map."""
        saved = SavedArrays(path, KIND)
        state = _SetIndexState(IdIndex.from_arrays(saved, "ids"), PackedSets.from_arrays(saved))
        index = cls(state, threshold=saved.metadata["threshold"], threads=threads)
        index._origin = saved.origin
        index._next_id = saved.metadata["next_id"]
        return index

    def save(self, path: StrPath) -> None:
        """Save to a directory atomically. No data of a removed set is written."""
        with self._write_lock:
            ids, sets = self._state
            arrays = ids.to_arrays("ids") | sets.to_arrays(pool=self._pool)
            metadata = {"threshold": self._threshold, "next_id": self._next_id}
            writer.save_arrays(path, KIND, metadata, arrays, self._origin)

    def __len__(self) -> int:
        return len(self._state.ids)

    def __contains__(self, id: object) -> bool:
        return self._state.ids.find_code(id) >= 0

    def __repr__(self) -> str:
        return f"<SetIndex of {len(self):,} sets in {self.dimensions} dimensions>"

    @property
    def ids(self) -> list[Id]:
        """The ids in insertion order, which is the order of `scores` and `matrix`."""
        return self._state.ids.series.to_list()

    @property
    def dimensions(self) -> int:
        """The length of every vector; 0 while the index is empty, when any length may be added."""
        ids, sets = self._state
        return sets.dimensions if len(ids) else 0

    @property
    def threshold(self) -> float:
        return self._threshold

    @property
    def nbytes(self) -> int:
        """The size of the sets in bytes, excluding their ids."""
        return self._state.sets.nbytes

    def get(self, id: Id) -> tuple[F32, F32]:
        """Return a copy of a set's vectors, scaled to length 1, and weights, scaled to sum to 1."""
        ids, sets = self._state
        return sets.get_set(ids.get_code(id, "set"))

    def add(
        self, sets: Any, weights: Any = None, ids: Any = None, *, replace: bool = False
    ) -> list[Id]:
        """Add sets, in the constructor's formats or as another index, and return their ids.

        Ids default to the integers after the highest so far. With `replace=True`, an existing id
        gets the new set and keeps its position in `ids`.

        Raises:
            InputError: An id already exists, or a set is invalid. The index is unchanged.
        """
        with self._write_lock:
            old_state = self._state
            if not isinstance(sets, SetIndex):
                first_id = (
                    max(self._next_id, set_ids.get_next_id(old_state.ids)) if ids is None else 0
                )
                source = sources.from_sets(sets, weights, ids, first_id=first_id)
                new_state = _SetIndexState(source.ids, source.pack_sets(self._pool))
            elif weights is None and ids is None:
                new_state = sets._state
            else:
                raise ConfigError("A SetIndex has its own weights and ids. Omit weights and ids.")
            if len(new_state.ids):
                self._state = (
                    self._merge_states(old_state, new_state, replace)
                    if len(old_state.ids)
                    else new_state
                )
            return new_state.ids.series.to_list()

    def _merge_states(
        self, old_state: _SetIndexState, new_state: _SetIndexState, replace: bool
    ) -> _SetIndexState:
        _check_dimensions(old_state, new_state)
        keys = set_ids.find_exact_codes(old_state.ids, new_state.ids)
        is_new, sets = keys < 0, old_state.sets
        if not is_new.all():
            if not replace:
                raise InputError(
                    f"The index has a set {new_state.ids[int(is_new.argmin())]!r} already. "
                    "Use another id, or pass replace=True to replace that set."
                )
            retained_keys = old_state.get_keys(None)
            retained_keys[keys[~is_new]] = -1
            sets = sets.remap_keys(retained_keys, pool=self._pool)
        keys[is_new] = len(old_state.ids) + np.arange(is_new.sum())
        ids = set_ids.concatenate_ids(old_state.ids, set_ids.filter_ids(new_state.ids, is_new))
        return _SetIndexState(
            ids, sets.merge_sets(new_state.sets.remap_keys(keys), pool=self._pool)
        )

    def replace(self, id: Id, vectors: Any, weights: Any = None) -> None:
        """Replace the set of an existing id."""
        ids = self._state.ids
        self.add([vectors], [weights], [ids[ids.get_code(id, "set")]], replace=True)

    def remove(self, ids: Id | Iterable[Id]) -> None:
        """Remove one set or several. No other id changes.

        Raises:
            UnknownIdError: An id is not in the index. Nothing was removed.
        """
        with self._write_lock:
            old_state = self._state
            keep_mask = np.ones(len(old_state.ids), np.bool_)
            keep_mask[old_state.ids.get_codes(ids, "set")] = False  # type: ignore[arg-type]
            sets = old_state.sets.remap_keys(
                np.where(keep_mask, np.cumsum(keep_mask) - 1, -1), pool=self._pool
            )
            self._next_id = max(self._next_id, set_ids.get_next_id(old_state.ids))
            self._state = _SetIndexState(set_ids.filter_ids(old_state.ids, keep_mask), sets)

    def scores(self, vectors: Any, weights: Any = None) -> F32:
        """Return the score of a query set with every set, in the order of `ids`."""
        ids, sets = self._state
        if not len(ids):
            return np.empty(0, np.float32)
        return sets.compute_scores(vectors, weights, threshold=self._threshold, pool=self._pool)

    def search(
        self,
        vectors: Any,
        weights: Any = None,
        k: int = 10,
        *,
        only: SetIdFilter = None,
        exclude: SetIdFilter = None,
        min_score: float = 0.0,
    ) -> Results[Hit]:
        """Return the `k` most similar sets, best first. The result equals a ranking of `scores`.

        `only`, `exclude` and `min_score` (inclusive) apply before the top `k` are selected.
        """
        k = validation.validate_integer("k", k)
        min_score = validation.validate_float("min_score", min_score)
        ids, sets = state = self._state
        if not len(ids):
            return Results()
        keys, scores = sets.search_top_k(
            vectors,
            weights,
            k,
            allowed=state.build_filter_mask(only, exclude),
            min_score=min_score,
            threshold=self._threshold,
            pool=self._pool,
        )
        ranked = zip(map(ids.__getitem__, keys.tolist()), scores.tolist(), strict=True)
        return Results(Hit(id, score, str(id)) for id, score in ranked)

    def search_batch(
        self,
        sets: Any = None,
        weights: Any = None,
        k: int = 10,
        *,
        ids: SetIdFilter = None,
        only: SetIdFilter = None,
        exclude: SetIdFilter = None,
        min_score: float = 0.0,
        cluster: Any = None,
    ) -> pl.DataFrame:
        """Search for many queries, and return a frame of `query`, `rank`, `id` and `score`.

        The queries are `sets`, in the formats of `add`; for a list, `query` is the list index.
        Without `sets` they are the stored sets of `ids` (default: all), each excluded from its own
        results. `cluster` is a Dask client that runs the queries, as for `pairs` and `matrix`.
        """
        k = validation.validate_integer("k", k)
        min_score = validation.validate_float("min_score", min_score)
        state = query_state = self._state
        if (weights if sets is None else ids) is not None:
            raise ConfigError("Pass either sets with their weights, or the ids of stored sets.")
        if sets is not None:
            if not isinstance(sets, SetIndex):
                sets = SetIndex(sets, weights, threads=self._pool.thread_count)
            query_state = sets._state
            _check_dimensions(state, query_state)
        keys = query_state.get_keys(ids)
        hit_blocks = batch.search_batch(
            state.sets,
            keys,
            k,
            source=None if sets is None else query_state.sets,
            allowed=state.build_filter_mask(only, exclude),
            min_score=min_score,
            threshold=self._threshold,
            pool=select_pool(cluster, self._pool),
        )
        query_indices, hit_keys, scores = self._pool.concatenate_results(hit_blocks)
        return pl.DataFrame(
            {
                "query": query_state.ids.series.gather(keys[query_indices]),
                "rank": np.arange(1, len(query_indices) + 1)
                - np.searchsorted(query_indices, query_indices),
                "id": state.ids.series.gather(hit_keys),
                "score": scores,
            }
        )

    def pairs(self, min_score: float, *, cluster: Any = None) -> pl.DataFrame:
        """Return every pair that scores at least `min_score`, best first, as `a`, `b`, `score`.

        Each pair occurs once, with `a` before `b` in `ids`.
        """
        state = self._state
        a, b, scores = self._pool.concatenate_results(
            self._iter_pair_blocks(state, min_score, cluster)
        )
        return _build_pair_frame(state.ids, a, b, scores)[np.lexsort((b, a, -scores))]

    def iter_pairs(self, min_score: float, *, cluster: Any = None) -> Iterator[pl.DataFrame]:
        """Yield the rows of `pairs` in unsorted blocks, for results that exceed memory."""
        state = self._state
        blocks = self._iter_pair_blocks(state, min_score, cluster)
        return (_build_pair_frame(state.ids, *block) for block in blocks)

    def _iter_pair_blocks(
        self, state: _SetIndexState, min_score: float, cluster: Any
    ) -> Iterator[batch.ScoredPairs]:
        min_score = validation.validate_float("min_score", min_score)
        return batch.iter_similar_pairs(
            state.sets, min_score, threshold=self._threshold, pool=select_pool(cluster, self._pool)
        )

    def matrix(
        self,
        ids: SetIdFilter = None,
        columns: SetIdFilter = None,
        *,
        distances: bool = False,
        cluster: Any = None,
    ) -> F32:
        """Return the scores of `ids` (default: all) with `columns` (default: the same sets).

        With `distances=True` it is `1 - score`, and 0 for a set with itself: what scikit-learn
        takes as `metric="precomputed"`.
        """
        state = self._state
        row_keys = state.get_keys(ids)
        column_keys = row_keys if columns is None else state.get_keys(columns)
        if len(row_keys) * len(column_keys) > MAX_MATRIX_CELLS:
            raise ConfigError(
                f"A matrix of {len(row_keys):,} by {len(column_keys):,} sets exceeds the limit of "
                f"{MAX_MATRIX_CELLS:,} cells. Pass fewer ids, or use pairs or search_batch."
            )
        scores = batch.compute_score_matrix(
            state.sets, row_keys, column_keys, self._threshold, select_pool(cluster, self._pool)
        )
        if distances:
            np.subtract(1, scores, out=scores)
            for row, key in zip(scores, row_keys, strict=True):
                row[column_keys == key] = 0
        return scores

    def explain(self, a: Any, b: Id, weights: Any = None) -> Explanation:
        """Explain the score of stored set `b` with `a`: an id, or vectors with their `weights`."""
        if isinstance(a, str | Real):
            if weights is not None:
                raise ConfigError("A stored set has its own weights. Omit weights.")
            a, weights = self.get(a)  # type: ignore[arg-type]
        vectors, stored_weights = self.get(b)
        return explain_pair(a, vectors, weights, stored_weights, threshold=self._threshold)


def _build_pair_frame(ids: IdIndex, a: Array, b: Array, scores: F32) -> pl.DataFrame:
    return pl.DataFrame({"a": ids.series.gather(a), "b": ids.series.gather(b), "score": scores})


def _check_dimensions(stored_state: _SetIndexState, new_state: _SetIndexState) -> None:
    if len(stored_state.ids) and len(new_state.ids):
        shape = (1, new_state.sets.dimensions)
        check_shape(
            shape, set_ids.make_name_formatter(new_state.ids)(0), stored_state.sets.dimensions
        )
