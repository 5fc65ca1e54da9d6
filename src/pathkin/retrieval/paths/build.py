"""Compute edge lengths, and sort each item's edges by ascending length."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.compute import topk
from pathkin.compute.arrays import F64, I64, Array, Codes, Mask, build_indptr
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.errors import ConfigError
from pathkin.events.log import EventLog
from pathkin.events.sequences import Sequences
from pathkin.retrieval.paths.dijkstra import Edges
from pathkin.retrieval.paths.graph import Graph
from pathkin.retrieval.paths.lift import build_transition_lifts, limit_graph_hubs
from pathkin.retrieval.paths.transitions import (
    EdgeSums,
    EdgeWeighting,
    compute_max_out_degrees,
    find_included_events,
    sum_transitions,
)

type LengthFunction = Callable[[pl.DataFrame], Any]
MAX_WEIGHT = 1e100  # Weights are clipped to this, so that their products and sums are finite.
_MIN_EDGE_WEIGHT = 1e-300  # The inverse of a lower weight can overflow.


@dataclass(frozen=True, slots=True, kw_only=True)
class EdgeLengthInputs:
    """The inputs of edge lengths besides the log and the config. Empty weights mean all 1."""

    user_weights: F64
    item_weights: F64
    cosine_function: Callable[[Array, Codes], F64] | None = None
    length_function: LengthFunction | None = None


def build_graph(
    log: EventLog, sequences: Sequences, config: Config, inputs: EdgeLengthInputs, pool: Pool
) -> Graph:
    """Return the transition graph, with the edge lengths that `config.length` selects."""
    rating_scale = config.rating_scale or log.rating_statistics.rating_scale
    inputs = replace(
        inputs,
        user_weights=np.minimum(inputs.user_weights, MAX_WEIGHT),
        item_weights=np.minimum(inputs.item_weights, MAX_WEIGHT),
    )
    row_lengths, target, length, users = (
        _build_lift_edges(log, config, inputs, pool)
        if config.length == "lift"
        else _build_transition_edges(log, sequences, config, inputs, rating_scale, pool)
    )
    arrays = {
        "indptr": build_indptr(row_lengths),
        "target": target,
        "length": length,
        "users": users,
    }
    return Graph(arrays, {"rating_scale": rating_scale, "ranked": config.length == "net"})


def _build_lift_edges(
    log: EventLog, config: Config, inputs: EdgeLengthInputs, pool: Pool
) -> Sequence[Array]:
    """Return the row lengths, and each edge's target, length and user count."""
    table = build_transition_lifts(log, config, inputs.user_weights, pool)
    scores = table.score.astype(np.float64)
    if len(inputs.item_weights):
        scores *= inputs.item_weights[table.target]
    row_lengths, target, users, scores = _filter_edges(
        scores > _MIN_EDGE_WEIGHT, np.diff(table.indptr), table.target, table.support, scores
    )
    row_lengths, target, length, users = _sort_edges_by_length(
        row_lengths, target, 1 / scores, users, log.n_items
    )
    is_kept = limit_graph_hubs(Edges(build_indptr(row_lengths), target, length))
    return _filter_edges(is_kept, row_lengths, target, length, users)


def _build_transition_edges(
    log: EventLog,
    sequences: Sequences,
    config: Config,
    inputs: EdgeLengthInputs,
    rating_scale: float,
    pool: Pool,
) -> Sequence[Array]:
    """Return the same arrays as `_build_lift_edges`, for every other length."""
    weights = inputs.user_weights, find_included_events(sequences)
    weighting = {
        "probability": EdgeWeighting(config.window, math.inf, 0.0, *weights),
        "cosine": EdgeWeighting(1, math.inf, 0.0, *weights),
        "net": EdgeWeighting(1, 1.0, 0.5, *weights),
    }.get(config.length, EdgeWeighting(1, float(rating_scale), 0.0, *weights))
    max_out_degrees = compute_max_out_degrees(sequences, weighting)
    blocks = pool.split_work(
        build_indptr(max_out_degrees + log.item_event_counts), max_work=1 << 20
    )
    label = "Building graph edges"
    if inputs.length_function is None:
        task = partial(_build_edge_block, sequences, weighting, max_out_degrees, config, inputs)
        return pool.concatenate_results(pool.map_blocks(task, blocks, label))
    # The length function is called once, in this process, so the tasks do not need it.
    task_inputs = replace(inputs, length_function=None)
    task = partial(
        _compute_supported_edge_sums, sequences, weighting, max_out_degrees, config, task_inputs
    )
    sums = EdgeSums(*pool.concatenate_results(pool.map_blocks(task, blocks, label)))
    length = _call_length_function(inputs.length_function, log, sums)
    return _sort_edges_by_length(
        sums.row_lengths, sums.target, length, sums.user_counts, log.n_items
    )


def _compute_supported_edge_sums(
    sequences: Sequences,
    weighting: EdgeWeighting,
    max_out_degrees: I64,
    config: Config,
    inputs: EdgeLengthInputs,
    start: int,
    stop: int,
) -> tuple[Array, ...]:
    """Return the `EdgeSums` of the edges with nonzero weight and at least `min_support` users.

    For length="probability", `value_sums` is normalized by the total of each source.
    """
    sums = sum_transitions(sequences, weighting, max_out_degrees, start, stop)
    if len(inputs.item_weights):
        sums.value_sums[:] *= inputs.item_weights[sums.target]
        sums.weight_sums[:] *= inputs.item_weights[sums.target]
    # The "net" sum of an observed edge can be 0.
    has_weight = sums.weight_sums > 0 if weighting.offset else sums.value_sums > _MIN_EDGE_WEIGHT
    edge_mask = has_weight & (sums.user_counts >= config.min_support)
    if config.length == "probability":
        source = np.repeat(np.arange(stop - start), sums.row_lengths)
        outgoing_sums = np.bincount(source, sums.value_sums)[source]
        np.divide(sums.value_sums, outgoing_sums, out=sums.value_sums, where=edge_mask)
    return _filter_edges(edge_mask, *sums)


def _filter_edges(edge_mask: Mask, row_lengths: I64, *columns: Array) -> tuple[Array, ...]:
    """Return the row lengths and the columns of the edges in `edge_mask`."""
    if edge_mask.all():
        return row_lengths, *columns
    row_lengths = np.diff(build_indptr(edge_mask)[build_indptr(row_lengths)])
    return row_lengths, *(column[edge_mask] for column in columns)


def _build_edge_block(
    sequences: Sequences,
    weighting: EdgeWeighting,
    max_out_degrees: I64,
    config: Config,
    inputs: EdgeLengthInputs,
    start: int,
    stop: int,
) -> tuple[Array, ...]:
    sums = EdgeSums(
        *_compute_supported_edge_sums(
            sequences, weighting, max_out_degrees, config, inputs, start, stop
        )
    )
    if inputs.cosine_function is not None:
        source = np.repeat(np.arange(start, stop), sums.row_lengths)
        length = np.maximum(1 - inputs.cosine_function(source, sums.target), 0)
    elif config.length == "probability":
        length = 0.0 - np.log(np.maximum(sums.value_sums, _MIN_EDGE_WEIGHT))
    else:
        length = 0.0 - sums.value_sums if config.length == "net" else 1 / sums.value_sums
    return _sort_edges_by_length(
        sums.row_lengths, sums.target, length, sums.user_counts, len(max_out_degrees)
    )


def _call_length_function(function: LengthFunction, log: EventLog, sums: EdgeSums) -> F64:
    ids = log.items.series
    edges = pl.DataFrame(
        {
            "source": ids.gather(np.repeat(np.arange(len(ids)), sums.row_lengths)),
            "target": ids.gather(sums.target),
            "steps": sums.step_counts.astype(np.int64),
            "users": sums.user_counts.astype(np.int64),
            "agreement": sums.value_sums,
        }
    )
    result = function(edges)
    if isinstance(result, pl.Expr):
        result = edges.with_columns(length=result)["length"]
    requirement = (
        f"The length function must return one finite, non-negative number per edge ({len(edges)})"
    )
    try:
        length: F64 = np.broadcast_to(np.asarray(result, np.float64), len(edges)) + 0.0
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{requirement}: {error}.") from None
    if len(invalid_indices := np.flatnonzero(~((length >= 0) & (length < math.inf)))):
        index = int(invalid_indices[0])
        source, target, *_ = edges.row(index)
        raise ConfigError(
            f"{requirement}, but returned {length[index]} for {source!r} to {target!r}."
        )
    return length


def _sort_edges_by_length(
    row_lengths: I64, target: Codes, length: F64, users: Codes, item_count: int
) -> tuple[I64, Codes, F64, Codes]:
    target, users, length = target.copy(), users.copy(), length.copy()
    keys = np.empty(row_lengths.max(initial=0) + topk.SORT_SCRATCH_SLOTS, np.int64)
    order_by_target = np.empty(item_count, np.int64)
    users_by_target = np.empty(item_count, np.uint32)
    _sort_rows(
        row_lengths,
        target,
        length.view(np.int64),
        users,
        order_by_target,
        users_by_target,
        keys,
    )
    return row_lengths, target, length, users


@compile_kernel
def _sort_rows(
    row_lengths: I64,
    target: Codes,
    length_bits: I64,
    users: Codes,
    order_by_target: I64,
    users_by_target: Codes,
    keys: I64,
) -> None:
    row_start = 0
    for row_length in row_lengths:
        for index in range(row_length):
            keys[index] = code = target[row_start + index]
            # Flipping a negative float's non-sign bits gives integers that sort as the floats do.
            # The transform is its own inverse.
            raw_bits = length_bits[row_start + index]
            order_by_target[code] = raw_bits ^ ((raw_bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)
            users_by_target[code] = users[row_start + index]
        topk.sort_codes_by_value(keys, row_length, order_by_target)
        for index in range(row_length):
            target[row_start + index] = code = keys[index]
            sortable_bits = order_by_target[code]
            length_bits[row_start + index] = sortable_bits ^ (
                (sortable_bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF
            )
            users[row_start + index] = users_by_target[code]
        row_start += row_length
