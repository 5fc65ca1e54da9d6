"""Minimum-hop paths that explain recommendations.

The shortest path to a distant item can require a search of the whole graph, and can pass through
many high-degree items. An explanation uses the path with the fewest hops; length breaks ties.
"""

import numpy as np

from pathkin.compute.arrays import F64, I64, Codes
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.retrieval.paths.dijkstra import Edges

MAX_HOPS = 8
_MAX_EDGES_PER_SOURCE = 30_000  # Edges read per search, excluding those of the source.
_MAX_EDGES_PER_ITEM = 256  # Edges read from each intermediate item.


def find_min_hop_paths(edges: Edges, sources: Codes, targets: Codes) -> list[list[tuple[int, int]]]:
    """Return each pair's path as (item, outgoing edge) tuples; empty if none is within limits."""
    item_count = len(edges.indptr) - 1
    # Each row holds a hop count, then (item, edge) pairs from the target back to the source.
    reversed_paths = np.zeros((len(sources), 1 + 2 * MAX_HOPS), np.int64)
    state = (
        np.empty((item_count + 1, 3), np.int64),
        np.empty(item_count + 1),
        np.zeros(item_count, np.uint32),
    )
    _find_min_hop_paths(edges, sources, targets, state, reversed_paths)
    return [
        [(path[index], path[index + 1]) for index in range(2 * path[0] - 1, 0, -2)]
        for path in reversed_paths.tolist()
    ]


@compile_kernel
def _find_min_hop_paths(
    edges: Edges, sources: Codes, targets: Codes, state: tuple[I64, F64, Codes], reversed_paths: I64
) -> None:
    # A node is (item, parent node, incoming edge). A slot is a node index + 1; 0 if unvisited.
    nodes, _, slot_by_item = state
    for first_pair, source in enumerate(sources):
        if source >= len(slot_by_item):
            continue
        first_occurrence = 0
        while sources[first_occurrence] != source:
            first_occurrence += 1
        if first_occurrence < first_pair:
            continue
        node_count = _run_breadth_first_search(
            edges, source, sources[first_pair:], targets[first_pair:], state
        )
        for pair in range(first_pair, len(sources)):
            node = slot_by_item[targets[pair]] - 1 if sources[pair] == source else 0
            path = reversed_paths[pair]
            while node > 0:
                path[0] += 1
                path[2 * path[0]], node = nodes[node, 2], nodes[node, 1]
                path[2 * path[0] - 1] = nodes[node, 0]
        for node in range(node_count):
            slot_by_item[nodes[node, 0]] = 0


@compile_inline
def _run_breadth_first_search(
    edges: Edges, source: int, sources: Codes, targets: Codes, state: tuple[I64, F64, Codes]
) -> int:
    """Search until the targets of `source` or a limit is reached. Return the node count."""
    nodes, distances, slot_by_item = state
    nodes[0, 0], distances[0], slot_by_item[source] = source, 0.0, 1
    level_start, node_count, scanned_edge_count = 0, 1, 0
    for hop in range(MAX_HOPS):
        has_unreached_target = False
        for pair in range(len(sources)):
            has_unreached_target |= sources[pair] == source and slot_by_item[targets[pair]] == 0
        level_stop = node_count
        for parent in range(level_start, level_stop if has_unreached_target else level_start):
            start, stop = edges.indptr[nodes[parent, 0]], edges.indptr[nodes[parent, 0] + 1]
            if hop:
                stop = min(
                    stop,
                    start + _MAX_EDGES_PER_ITEM,
                    start + _MAX_EDGES_PER_SOURCE - scanned_edge_count,
                )
                scanned_edge_count += stop - start
            for edge in range(start, stop):
                item = edges.target[edge]
                distance = distances[parent] + edges.length[edge]
                node = slot_by_item[item] - 1
                if node < 0:
                    node, node_count = node_count, node_count + 1
                    slot_by_item[item], nodes[node, 0], distances[node] = node_count, item, np.inf
                if node >= level_stop and distance < distances[node]:
                    nodes[node, 1], nodes[node, 2], distances[node] = parent, edge, distance
        level_start = level_stop
    return node_count
