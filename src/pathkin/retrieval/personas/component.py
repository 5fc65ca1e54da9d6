"""The fitted personas: item vectors, and every user's persona set packed for search."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, I64, Array, Codes, Mask, RankedLists, expand_ranges
from pathkin.compute.pool import Pool
from pathkin.events.log import EventLog
from pathkin.events.ratings import PersonaScale
from pathkin.retrieval.personas.clustering import compute_personas
from pathkin.retrieval.personas.event_weights import EventColumns
from pathkin.retrieval.personas.windows import WindowConfig
from pathkin.sets.batch import search_batch
from pathkin.sets.packed import PackedSets
from pathkin.store.array_bundle import ArrayBundle, PrefixedArrays, prefix_array_names

# Rounding error alone gives unrelated users scores of up to about this value.
MIN_SIMILARITY_SCORE = 1e-4


class PersonaPeriod(NamedTuple):
    """One persona, and the ranges of event indices that it represents."""

    vector: F32
    weight: float
    start_indices: I64
    stop_indices: I64
    items: Codes  # The items with positive weight, by descending weight.
    item_weights: Array  # The sum of each item's event weights.


class PersonaIndex(ArrayBundle):
    """The key of a user's set is their rank in `EventLog.rank_users`; lower keys win ties."""

    vectors: F32  # Per item.
    user_by_key: Codes
    key_by_user: Codes
    outlier_keys: Codes  # Of the outlier accounts. Absent if there are none.

    @cached_property
    def sets(self) -> PackedSets:
        return PackedSets.from_arrays(PrefixedArrays(self.arrays, "sets"))

    def to_arrays(self) -> dict[str, Array]:
        return dict(self.arrays) | prefix_array_names("sets", self.sets.to_arrays())

    @property
    def window_config(self) -> WindowConfig:
        return WindowConfig(*self.metadata["rule"])

    @property
    def rating_scale(self) -> PersonaScale:
        return PersonaScale(*self.metadata["scale"])

    def compute_periods(self, log: EventLog, user: int) -> list[PersonaPeriod]:
        """Recompute a user's personas, and return them in the order of their first events."""
        events = EventColumns.from_log(log, self.rating_scale)
        users = np.array([user], np.int64)
        vectors, weights, buffers = compute_personas(
            events, self.vectors, self.window_config, users, 0, 1
        )
        labels = buffers.cluster_labels[buffers.cluster_labels >= 0]
        run_starts = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
        bounds, labels = buffers.window_bounds[run_starts], labels[run_starts[:-1]]
        event_weights = events.get_event_weights(bounds[0], bounds[-1])
        periods = []
        for row, label in enumerate(np.unique(labels)):
            starts, stops = bounds[:-1][labels == label], bounds[1:][labels == label]
            event_indices = expand_ranges(starts, stops - starts)
            items, item_indices = np.unique(log.item[event_indices], return_inverse=True)
            item_weights = np.bincount(
                item_indices, event_weights[event_indices - bounds[0]]
            ).round(6)
            ranking = np.argsort(-item_weights, kind="stable")[: np.count_nonzero(item_weights > 0)]
            weight = float(weights[row])
            periods.append(
                PersonaPeriod(
                    vectors[row], weight, starts, stops, items[ranking], item_weights[ranking]
                )
            )
        return periods

    def find_user_neighbours(
        self, user: int, k: int, allowed: Mask | None, pool: Pool
    ) -> tuple[Codes, F32]:
        """Return the `k` users most similar to `user`, and their scores."""
        user_key, allowed_keys = self.key_by_user[user], self._build_key_mask(allowed)
        vectors, weights = self.sets.get_set(user_key)
        keys, scores = self.sets.search_top_k(
            vectors, weights, k + 1, allowed=allowed_keys, min_score=MIN_SIMILARITY_SCORE, pool=pool
        )
        is_other_user = keys != user_key
        return self.user_by_key[keys[is_other_user][:k]], scores[is_other_user][:k]

    def iter_neighbour_blocks(
        self, users: I64, k: int, allowed: Mask | None, pool: Pool
    ) -> Iterator[tuple[I64, RankedLists]]:
        """Yield, for each block, the users that have neighbours and their ranked lists."""
        keys, allowed_keys = self.key_by_user[users], self._build_key_mask(allowed)
        blocks = search_batch(
            self.sets, keys, k, allowed=allowed_keys, min_score=MIN_SIMILARITY_SCORE, pool=pool
        )
        for positions, neighbour_keys, scores in blocks:
            query_indices, row_lengths = np.unique(positions, return_counts=True)
            neighbours = RankedLists(
                row_lengths, self.user_by_key[neighbour_keys], scores.astype(np.float64)
            )
            yield users[query_indices], neighbours

    def _build_key_mask(self, allowed: Mask | None) -> Mask | None:
        """Return `allowed` by key, without outlier accounts, which would resemble most users."""
        key_mask = None if allowed is None else allowed[self.user_by_key]
        if "outlier_keys" in self.arrays:
            key_mask = np.ones(len(self.user_by_key), np.bool_) if key_mask is None else key_mask
            key_mask[self.outlier_keys] = False
        return key_mask
