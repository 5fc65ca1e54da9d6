"""The statistics that `Model.info` reports."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from pathkin.compute import jit
from pathkin.events.log import EventLog
from pathkin.events.sequences import compute_equal_time_fraction
from pathkin.events.time_scales import SECOND_NS
from pathkin.model.state import ModelState
from pathkin.tables.time_units import DAY_NS

_SECONDS_PER_UNIT = frozendict(d=86_400, h=3600, m=60)


def summarize_state(state: ModelState) -> dict[str, Any]:
    log, config = state.log, state.config
    summary: dict[str, Any] = {"events": len(log), "users": log.n_users, "items": log.n_items}
    summary |= summarize_catalog(state)
    with jit.interpret_small_query(lambda: len(log)):
        summary["outlier_accounts"] = int(np.count_nonzero(log.is_outlier_account))
    if state.read_schema is not None:
        summary["columns"] = dict(state.read_schema.columns)
    if log.type_names:
        type_counts = np.bincount(log.event_type, minlength=len(log.type_names)).tolist()
        summary["event_types"] = dict(zip(log.type_names, type_counts, strict=False))
    if config.target_types:
        summary["target_types"] = list(config.target_types)
    summary["rated_events"] = len(log.rating) - int(np.count_nonzero(np.isnan(log.rating)))
    if math.isfinite(dislike_threshold := log.rating_statistics.dislike_threshold):
        summary["dislike_threshold"] = float(dislike_threshold)
    if dislike_threshold == math.ulp(0.0):
        summary |= {"dislike_threshold": 0.0, "is_zero_disliked": True}
    summary |= _summarize_times(log)
    summary["equal_time_share"] = compute_equal_time_fraction(log, config)
    summary |= {"ties": config.ties, "length": config.length, "parts": list(config.parts)}
    if (graph := state.optional_graph) is not None:
        summary["edges"] = edge_count = len(graph.users)
        single_user_edge_count = int(np.count_nonzero(graph.users == 1))
        summary["single_user_edge_share"] = single_user_edge_count / max(edge_count, 1)
    if "cosine" in state.components:
        summary["cosine"] = state.cosine_index.metadata["variant"]
    if "personas" in state.components:
        summary["personas"] = state.personas.metadata["summary"]
    if "ranker" in state.components:
        summary["ranker"] = state.ranker.metadata["summary"]
    summary["updates"] = len(state.batches)
    summary["options"] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in asdict(config).items()
        if name != "parts"
    }
    return summary


def summarize_catalog(state: ModelState) -> dict[str, Any]:
    if not (catalog := state.catalog).has_item_table:
        return {}
    summary: dict[str, Any] = {"items_without_events": len(catalog) - state.log.n_items}
    return summary | ({"attributes": types} if (types := catalog.attribute_types) else {})


def _summarize_times(log: EventLog) -> dict[str, Any]:
    summary: dict[str, Any] = {"has_clock": log.has_clock}
    # Without a clock, small times are positions or order indices, and not dates.
    is_large = len(log.time) and abs(int(log.time.min())) > DAY_NS
    if log.has_clock or (is_large and not log.has_order_times):
        for name, time in (("first_time", log.time.min()), ("last_time", log.time.max())):
            summary[name] = str(time.astype("datetime64[ns]").astype("datetime64[s]"))
    if log.has_clock:
        summary["half_life"] = _format_duration(log.half_life_ns)
    return summary


def _format_duration(duration_ns: int) -> str:
    """Return a rounded duration in the syntax of duration options, such as "12.5d"."""
    seconds = duration_ns / SECOND_NS
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g}{unit}"
    return f"{np.format_float_positional(seconds, 3, fractional=False, trim='-')}s"
