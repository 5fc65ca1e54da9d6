"""Dijkstra's algorithm over sorted edges.

Each settled item has one cursor, at its shortest unused edge, and a heap holds the cursors. The
k nearest items thus cost about k edge reads, regardless of the degrees of intermediate items.
"""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, I64, Codes, Mask, Offsets, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel


class Edges(NamedTuple):
    """Item i's edges are `indptr[i]:indptr[i + 1]`, sorted by length and then by target."""

    indptr: Offsets
    target: Codes
    length: F64


class DijkstraState(NamedTuple):
    """The buffers of a search. A node is an index into the settled items; node 0 is the source."""

    item: I64
    distance: F64
    parent: I64  # The parent node.
    edge: I64  # The edge from the parent.
    cursor: I64  # The node's next unused edge.
    heap_distance: F64
    heap_key: I64  # `target << 32 | node` of a cursor. It breaks ties between equal distances.
    is_settled: Mask  # Per item; all False between searches.


_STATE_DTYPES = [np.dtype(dtype) for dtype in ("i8", "f8", "i8", "i8", "i8", "f8", "i8")]


def allocate_dijkstra_state(item_count: int, capacity: int) -> DijkstraState:
    """Return buffers for searches that settle up to `capacity` items, including the source."""
    return DijkstraState._make(
        [
            *[np.empty(capacity + 2, dtype) for dtype in _STATE_DTYPES],
            np.zeros(item_count, np.bool_),
        ]
    )


@compile_kernel
def run_dijkstra(edges: Edges, source: int, k: int, allowed: Mask, state: DijkstraState) -> int:
    """Settle items until `k` allowed ones are settled or `state` is full. Return the node count.

    An empty `allowed` mask allows every item.
    """
    state.item[0], state.distance[0], state.parent[0] = source, 0.0, -1
    state.cursor[0] = edges.indptr[source]
    state.is_settled[source] = True
    settled_count, hit_count = 1, 0
    heap_size = _push_heap_entry(edges, state, i64(0), i64(0))
    while heap_size and hit_count < k and settled_count < len(state.item) - 2:
        node, item = state.heap_key[0] & 0xFFFF_FFFF, state.heap_key[0] >> 32
        is_new = not state.is_settled[u64(item)]
        if is_new:
            state.is_settled[u64(item)] = True
            state.item[settled_count], state.distance[settled_count] = item, state.heap_distance[0]
            state.parent[settled_count], state.edge[settled_count] = node, state.cursor[u64(node)]
            state.cursor[settled_count] = edges.indptr[u64(item)]
            hit_count += len(allowed) == 0 or allowed[item]
            settled_count += 1
        heap_size = _replace_heap_top(edges, state, node, heap_size)
        if is_new:
            heap_size = _push_heap_entry(edges, state, settled_count - 1, heap_size)
    for index in range(settled_count):
        state.is_settled[u64(state.item[index])] = False
    return settled_count


@compile_inline
def _advance_cursor(edges: Edges, state: DijkstraState, node: int) -> tuple[float, int]:
    """Move a cursor past edges to settled items. Return its heap entry; key -1 if exhausted."""
    edge = state.cursor[u64(node)]
    stop = edges.indptr[u64(state.item[u64(node)] + 1)]
    while edge < stop and state.is_settled[edges.target[u64(edge)]]:
        edge += 1
    if edge == stop:
        return 0.0, -1
    state.cursor[u64(node)] = edge
    distance = state.distance[u64(node)] + edges.length[u64(edge)]
    return distance, (i64(edges.target[u64(edge)]) << 32) | node


@compile_inline
def _is_heap_entry_less(distance: float, key: int, other_distance: float, other_key: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (key < other_key))


@compile_inline
def _push_heap_entry(edges: Edges, state: DijkstraState, node: int, heap_size: int) -> int:
    distance, key = _advance_cursor(edges, state, node)
    if key < 0:
        return heap_size
    distances, keys = state.heap_distance, state.heap_key
    index = heap_size
    while index > 0:
        parent_index = (index - 1) >> 1
        if not _is_heap_entry_less(
            distance, key, distances[u64(parent_index)], keys[u64(parent_index)]
        ):
            break
        distances[u64(index)], keys[u64(index)] = (
            distances[u64(parent_index)],
            keys[u64(parent_index)],
        )
        index = parent_index
    distances[u64(index)], keys[u64(index)] = distance, key
    return heap_size + 1


@compile_inline
def _replace_heap_top(edges: Edges, state: DijkstraState, node: int, heap_size: int) -> int:
    distances, keys = state.heap_distance, state.heap_key
    distance, key = _advance_cursor(edges, state, node)
    if key < 0:
        heap_size -= 1
        distance, key = distances[heap_size], keys[heap_size]
    index = 0
    while 2 * index + 1 < heap_size:
        left, right = u64(2 * index + 1), u64(min(2 * index + 2, heap_size - 1))
        is_right_less = _is_heap_entry_less(
            distances[right], keys[right], distances[left], keys[left]
        )
        child = 2 * index + 1 + i64(is_right_less)
        if not _is_heap_entry_less(distances[u64(child)], keys[u64(child)], distance, key):
            break
        distances[u64(index)], keys[u64(index)] = distances[u64(child)], keys[u64(child)]
        index = child
    distances[u64(index)], keys[u64(index)] = distance, key
    return heap_size
