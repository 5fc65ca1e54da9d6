"""The gain in NDCG of the best method over the best simple baseline."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pathkin.evaluation.holdout import Holdout
from pathkin.evaluation.intervals import estimate_bounded_mean, estimate_mean_difference
from pathkin.evaluation.metrics import RankingResult, score_methods
from pathkin.evaluation.protocol import OWN_LISTS, SIMPLE_BASELINES, TargetKind

_GAIN_SCHEMA = {
    **dict.fromkeys(("items", "delay", "method", "baseline"), pl.String),
    "queries": pl.Int64,
    **dict.fromkeys(("ndcg", "baseline_ndcg", "gain", "gain_low", "gain_high"), pl.Float64),
}


def compute_gains(
    holdouts: Mapping[TargetKind, Holdout],
    results: Mapping[TargetKind, Mapping[str, RankingResult]],
) -> pl.DataFrame:
    """Return a row per kind of target, or none if only baselines were evaluated."""
    rows = (
        {"items": kind} | gain
        for kind, holdout in holdouts.items()
        if (gain := _select_gain(holdout, results[kind]))
    )
    return pl.DataFrame(rows, _GAIN_SCHEMA)


def _select_gain(holdout: Holdout, results: Mapping[str, RankingResult]) -> dict[str, Any] | None:
    """Return the gain on all queries, unless it is inflated by a baseline that went stale."""
    methods = [name for name in results if name not in (*SIMPLE_BASELINES, OWN_LISTS)]
    if not (methods := methods or [name for name in results if name == OWN_LISTS]):
        return None
    overall = _compute_gain(holdout, results, methods, None) | {"delay": "any"}
    if holdout.metadata["current_seconds"] is None:
        return overall
    current = _compute_gain(holdout, results, methods, pl.col("is_current"))
    is_stale = current["baseline_low"] > overall["baseline_ndcg"]
    is_inflated = (
        overall["ndcg"] * current["baseline_ndcg"] > current["ndcg"] * overall["baseline_ndcg"]
    )
    return current | {"delay": "current"} if is_stale and is_inflated else overall


def _compute_gain(
    holdout: Holdout,
    results: Mapping[str, RankingResult],
    methods: list[str],
    condition: pl.Expr | None,
) -> dict[str, Any]:
    scores = score_methods(holdout, results, condition)
    ndcg = {name: values["ndcg"] for name, (_, values) in scores.items()}
    method, baseline = (
        max(names, key=lambda name: ndcg[name].mean())
        for names in (methods, [name for name in results if name in SIMPLE_BASELINES])
    )
    users = scores[method][0]
    gain = estimate_mean_difference(ndcg[method] - ndcg[baseline], users)
    baseline_estimate = estimate_bounded_mean(ndcg[baseline], users)
    return {
        "method": method,
        "baseline": baseline,
        "queries": len(users),
        "ndcg": float(ndcg[method].mean()),
        "baseline_ndcg": baseline_estimate.value,
        "baseline_low": baseline_estimate.low,
        "gain": gain.value,
        "gain_low": gain.low,
        "gain_high": gain.high,
    }
