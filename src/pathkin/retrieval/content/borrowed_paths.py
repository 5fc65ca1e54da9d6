"""Paths from and to cold items, over edges that they borrow from their content neighbours.

A neighbour's edge is borrowed with its length divided by the squared similarity. The edges come
from the fitted graph, so each has `min_support` users.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pathkin.compute.arrays import F64, I64, Array, Codes, Mask, Offsets, expand_ranges
from pathkin.retrieval.content.index import ContentIndex

LENDER_COUNT = 10  # The number of nearest neighbours whose edges are borrowed.
MAX_OUTGOING_EDGES = 20


class TransitionGraph(Protocol):
    """What this module needs of `retrieval.paths.graph.Graph`."""

    indptr: Offsets
    target: Codes
    length: F64
    users: Codes

    def find_shortest_paths(self, source: int, k: int, allowed: Mask) -> Any: ...


class Edge(NamedTuple):
    source: int
    target: int
    length: float
    users: int  # 0 if the edge is borrowed.
    lender: int = -1  # The neighbour that the cold item replaces in a borrowed edge.


def find_outgoing_edges(graph: TransitionGraph, index: ContentIndex, item: int) -> list[Edge]:
    """Return the shortest edges that the cold `item` borrows as a source, in ascending order."""
    lenders, similarities = _get_lenders(index, item)
    # A lender's edges are sorted by length, so later ones cannot be among the shortest.
    degrees = (graph.indptr[lenders + 1] - graph.indptr[lenders]).clip(max=MAX_OUTGOING_EDGES)
    edges = expand_ranges(graph.indptr[lenders], degrees)
    lengths = _scale_lengths(graph.length[edges], similarities.repeat(degrees))
    rows = _select_shortest(graph.target[edges], lengths, lenders.repeat(degrees))
    return [
        Edge(item, target, length, 0, lender)
        for target, length, lender in rows[:MAX_OUTGOING_EDGES]
    ]


def find_incoming_edges(
    graph: TransitionGraph, index: ContentIndex, item: int, sources: I64 | None = None
) -> list[Edge]:
    """Return the edges that the cold `item` borrows as a target, shortest first.

    `sources` limits them to those items' edges, such as a history's, and avoids a scan of all.
    """
    lenders, similarities = _get_lenders(index, item)
    if sources is None:
        edges = np.flatnonzero(np.isin(graph.target, lenders, kind="table"))
    else:
        sources = sources[sources < index.active_item_count]
        starts = graph.indptr[sources]
        edges = expand_ranges(starts, graph.indptr[sources + 1] - starts)
        edges = edges[np.isin(graph.target[edges], lenders)]
    order, targets = lenders.argsort(), graph.target[edges]
    edge_similarities = similarities[order[lenders.searchsorted(targets, sorter=order)]]
    lengths = _scale_lengths(graph.length[edges], edge_similarities)
    rows = _select_shortest(graph.indptr.searchsorted(edges, "right") - 1, lengths, targets)
    return [Edge(source, item, length, 0, lender) for source, length, lender in rows]


def find_nearest_paths(
    graph: TransitionGraph, index: ContentIndex, item: int, k: int, allowed: Mask
) -> list[list[Edge]]:
    """Return the paths from the cold `item` to its `k` nearest allowed items with events."""
    allowed = allowed[: index.active_item_count]
    nearest: dict[int, tuple[float, int, int]] = {}  # By target: distance, first edge and node.
    edges, searches = find_outgoing_edges(graph, index, item), []
    for edge_index, edge in enumerate(edges):
        distances = sorted(distance for distance, _, _ in nearest.values())
        if not k or (len(distances) >= k and edge.length > distances[k - 1]):
            break
        searches.append(search := graph.find_shortest_paths(edge.target, k, allowed))
        for node in _get_hit_nodes(search, edge.target, allowed):
            entry = edge.length + search.distance[node], edge_index, node
            nearest[search.item[node]] = min(entry, nearest.get(search.item[node], entry))
    targets = sorted(nearest, key=lambda target: (nearest[target][0], target))[:k]
    return [
        [edges[edge_index], *_trace_path(graph, searches[edge_index], node)]
        for _, edge_index, node in map(nearest.__getitem__, targets)
    ]


def find_borrowed_route(
    graph: TransitionGraph, index: ContentIndex, source: int, target: int
) -> list[Edge]:
    """Return the shortest path between two items of which one or both are cold, or []."""
    if source == target:
        return []
    active_count = index.active_item_count
    prefixes: dict[int, list[Edge]] = {source: []}
    suffixes: dict[int, list[Edge]] = {target: []}
    if source >= active_count:
        prefixes = {edge.target: [edge] for edge in find_outgoing_edges(graph, index, source)}
    if target >= active_count:
        suffixes = {edge.source: [edge] for edge in find_incoming_edges(graph, index, target)}
    is_exit = np.zeros(active_count, np.bool_)
    is_exit[list(suffixes)] = True
    route: list[Edge] = []
    min_length = np.inf
    for entry, prefix in prefixes.items():
        if not suffixes or (prefix_length := _sum_lengths(prefix)) >= min_length:
            break
        search = graph.find_shortest_paths(entry, len(suffixes), is_exit)
        for node in _get_hit_nodes(search, entry, is_exit):
            suffix = suffixes[search.item[node]]
            length = prefix_length + search.distance[node] + _sum_lengths(suffix)
            if length < min_length:
                min_length, route = length, [*prefix, *_trace_path(graph, search, node), *suffix]
    return route


def _get_lenders(index: ContentIndex, item: int) -> tuple[I64, F64]:
    lenders, similarities = index.layered_neighbours.get_row(item)
    return lenders[:LENDER_COUNT].astype(np.int64), similarities[:LENDER_COUNT].astype(np.float64)


def _scale_lengths(lengths: F64, similarities: F64) -> F64:
    """Lengthen the edges of less similar lenders. A negative "net" length approaches 0."""
    return np.where(lengths < 0, lengths * similarities**2, lengths / similarities**2)


def _select_shortest(items: Array, lengths: F64, lenders: Array) -> list[tuple[int, float, int]]:
    """Return the shortest row of each item, sorted by length and then by item."""
    order = np.lexsort((lenders, items, lengths))
    rows = order[np.sort(np.unique(items[order], return_index=True)[1])]
    return list(zip(*(column[rows].tolist() for column in (items, lengths, lenders)), strict=True))


def _get_hit_nodes(search: Any, source: int, allowed: Mask) -> Sequence[int]:
    """Return the hits of `search`, and its source if that is allowed."""
    return [0, *search.hit_indices] if not len(allowed) or allowed[source] else search.hit_indices


def _trace_path(graph: TransitionGraph, search: Any, node: int) -> list[Edge]:
    path = []
    while node:
        parent, edge = search.parent[node], search.edge[node]
        length, users = graph.length.item(edge), graph.users.item(edge)
        path.append(Edge(search.item[parent], search.item[node], length, users))
        node = parent
    return path[::-1]


def _sum_lengths(path: list[Edge]) -> float:
    return sum(edge.length for edge in path)
