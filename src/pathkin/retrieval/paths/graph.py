"""The fitted graph and its shortest-path queries, on item codes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pathkin.compute import jit
from pathkin.compute.arrays import F64, I64, Codes, Mask, Offsets, RankedLists
from pathkin.retrieval.paths.dijkstra import (
    DijkstraState,
    Edges,
    allocate_dijkstra_state,
    run_dijkstra,
)
from pathkin.store.array_bundle import ArrayBundle


class DijkstraResult(NamedTuple):
    """The items that one search settled, source first, as memoryviews for fast scalar access."""

    hit_indices: Sequence[int]  # The indices of the allowed items, nearest first.
    item: Sequence[int]
    distance: Sequence[float]
    parent: Sequence[int]  # An index into these sequences.
    edge: Sequence[int]  # The edge from the parent.


class Graph(ArrayBundle):
    """The transition graph in CSR layout. `users` is the user count of each edge."""

    indptr: Offsets
    target: Codes
    length: F64
    users: Codes

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.indptr, self.target, self.length)

    def find_shortest_paths(self, source: int, k: int, allowed: Mask) -> DijkstraResult:
        """Search from `source` until `k` allowed items are settled."""
        item_count = len(self.indptr) - 1
        k = _clamp_neighbour_count(source, k, allowed, item_count)
        capacity = item_count if len(allowed) else k + 1
        with jit.interpret_small_query(lambda: 100 * capacity):
            state = allocate_dijkstra_state(item_count, capacity)
            settled_count = run_dijkstra(self.edges, source, k, allowed, state)
        hit_indices: Sequence[int] = range(1, settled_count)
        if len(allowed):
            hit_indices = (np.flatnonzero(allowed[state.item[1:settled_count]]) + 1).tolist()
        return DijkstraResult(
            hit_indices, state.item.data, state.distance.data, state.parent.data, state.edge.data
        )

    def find_neighbours(
        self, sources: I64, k: int, allowed: Mask, start: int, stop: int
    ) -> RankedLists:
        """Return the `k` nearest allowed items of each item in `sources[start:stop]`."""
        item_count = len(self.indptr) - 1
        k = min(k, int(np.count_nonzero(allowed)) if len(allowed) else item_count)
        capacity = (stop - start) * k
        out = RankedLists(
            np.empty(stop - start, np.int64), np.empty(capacity, np.uint32), np.empty(capacity)
        )
        state = allocate_dijkstra_state(item_count, item_count if len(allowed) else k + 1)
        result_count = _find_neighbours(
            self.edges, sources[start:stop], k, allowed, self.metadata["ranked"], state, out
        )
        return RankedLists(out.row_lengths, out.codes[:result_count], out.scores[:result_count])


def _clamp_neighbour_count(source: int, k: int, allowed: Mask, item_count: int) -> int:
    """Limit `k` to the number of other allowed items, so a selective filter stops the search."""
    return min(
        k, int(np.count_nonzero(allowed) - allowed[source]) if len(allowed) else item_count - 1
    )


@jit.compile_kernel
def _find_neighbours(
    edges: Edges,
    sources: I64,
    k: int,
    allowed: Mask,
    is_rank_scored: bool,
    state: DijkstraState,
    out: RankedLists,
) -> int:
    output_offset = 0
    for query_index, source in enumerate(sources):
        row_start = output_offset
        for node in range(1, run_dijkstra(edges, source, k, allowed, state)):
            if len(allowed) == 0 or allowed[state.item[node]]:
                out.codes[output_offset] = state.item[node]
                out.scores[output_offset] = (
                    row_start - output_offset - 1.0
                    if is_rank_scored
                    else 0.0 - state.distance[node]
                )
                output_offset += 1
        out.row_lengths[query_index] = output_offset - row_start
    return output_offset
