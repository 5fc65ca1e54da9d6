"""The edges of `length="lift"`: the inverse of a shrunk lift, with weights that decay with age."""

from functools import partial

import numpy as np

from pathkin.compute.arrays import F64, I64, Mask, build_indptr
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.events import time_scales
from pathkin.events.log import EventLog
from pathkin.events.present_time import find_present_time
from pathkin.events.sequences import find_sequence_starts
from pathkin.retrieval.cooccurrence import hubs
from pathkin.retrieval.cooccurrence.groups import ItemGroups, build_item_groups, find_basket_starts
from pathkin.retrieval.cooccurrence.lift import LiftTable, Pairing, build_lift_table
from pathkin.retrieval.paths.dijkstra import (
    DijkstraState,
    Edges,
    allocate_dijkstra_state,
    run_dijkstra,
)

MAX_OUT_DEGREE = 256
PRIOR_USERS = 100


def build_transition_lifts(
    log: EventLog, config: Config, user_weights: F64, pool: Pool
) -> LiftTable:
    """Pair each basket (or event) with the next `config.window`, and rank the pairs."""
    if config.ties == "basket":
        # The session of an order line is its order, so a split by session would leave no pairs.
        log = log.replace_arrays({"session": log.session[:0]}, log.metadata)
    is_sequence_start = find_sequence_starts(log, config, pool)[:-1]
    is_group_start = np.ones(len(log), np.bool_)
    if config.ties == "basket":
        is_group_start = find_basket_starts(log, is_sequence_start)
    groups = build_item_groups(log, is_group_start, is_sequence_start)
    source_weights = target_weights = groups.compute_size_weights()
    if len(user_weights):
        source_weights = source_weights * user_weights[groups.user]
    if len(log.time) and len(groups.item) and not log.has_order_times:
        group_times = log.time[is_group_start]
        target_weights = target_weights * _compute_age_weights(groups, group_times, log.n_items)
    starts = np.arange(1, len(groups.user) + 1)
    stops = np.minimum(starts + config.window, groups.sequence_stop)
    return build_lift_table(
        groups,
        Pairing(starts, stops, source_weights, target_weights),
        pool,
        item_count=log.n_items,
        prior_users=PRIOR_USERS,
        min_support=config.min_support,
        max_row_length=MAX_OUT_DEGREE,
    )


def _compute_age_weights(groups: ItemGroups, group_times: I64, item_count: int) -> F64:
    """Return `1 / (1 + age / half-life)` for each group; 1 if the times are not on a clock.

    The half-life is estimated from `groups`, not from the log, so excluded groups have no effect.
    """
    times = np.repeat(group_times, np.diff(groups.indptr))
    user_indptr = np.unique(groups.indptr[build_indptr(np.bincount(groups.user))])
    if not time_scales.detect_clock(user_indptr, times):
        return np.ones(len(group_times))
    half_life_ns = time_scales.estimate_half_life_ns(
        user_indptr, groups.item, times, item_count, np.zeros(len(user_indptr) - 1, np.bool_)
    )
    latest_time = np.int64(find_present_time(user_indptr, times))
    ages_ns = (latest_time - np.minimum(group_times, latest_time)).view(np.uint64)
    return np.asarray(1 / (1 + ages_ns / half_life_ns))


def limit_graph_hubs(edges: Edges) -> Mask:
    """Return the mask of edges to keep, by applying `hubs.limit_hubs` to shortest-path lists."""
    return hubs.limit_hubs(edges.target, edges.length, partial(_find_last_edges, edges))


def _find_last_edges(edges: Edges, is_kept: Mask) -> tuple[I64, I64]:
    """Return the length of each item's list, and the last edge of each entry's path."""
    kept_indices = np.flatnonzero(is_kept)
    kept_edges = Edges(
        kept_indices.searchsorted(edges.indptr), edges.target[is_kept], edges.length[is_kept]
    )
    item_count, k = len(edges.indptr) - 1, hubs.LIST_LENGTH
    row_lengths, last_edges = np.empty(item_count, np.int64), np.empty(item_count * k, np.int64)
    state = allocate_dijkstra_state(item_count, k + 1)
    entry_count = _collect_last_edges(kept_edges, k, is_kept[:0], state, row_lengths, last_edges)
    return row_lengths, kept_indices[last_edges[:entry_count]]


@compile_kernel
def _collect_last_edges(
    edges: Edges, k: int, allowed: Mask, state: DijkstraState, row_lengths: I64, last_edges: I64
) -> int:
    entry_count = 0
    for source in range(len(row_lengths)):
        row_lengths[source] = run_dijkstra(edges, source, k, allowed, state) - 1
        for node in range(1, row_lengths[source] + 1):
            last_edges[entry_count] = state.edge[node]
            entry_count += 1
    return entry_count
