"""Compare each method's lists with business rules to its lists without them."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from pathkin.evaluation.holdout import Holdout
from pathkin.evaluation.intervals import estimate_mean_difference
from pathkin.evaluation.metrics import RankingResult, score_methods
from pathkin.evaluation.protocol import TargetKind
from pathkin.options import validate_option

type MethodResults = Mapping[str, RankingResult]


def select_rules(**rules: Any) -> dict[str, Any]:
    """Return the options that have an effect. Iterators are copied, as every query uses them."""
    for name in ("diversity", "exploration"):
        rules[name] = validate_option(name, rules[name]) or None
    return {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in rules.items()
        if value is not None
    }


def compute_rule_costs(
    holdouts: Mapping[TargetKind, Holdout],
    main_kind: TargetKind,
    results: Mapping[TargetKind, MethodResults],
    plain_results: Mapping[TargetKind, MethodResults],
) -> pl.DataFrame:
    """Return a row per method. The columns that start with `plain_` are without the rules."""
    scores, plain_scores = (
        {kind: score_methods(holdouts[kind], each[kind]) for kind in plain_results}
        for each in (results, plain_results)
    )
    rows = []
    for method, plain_result in plain_results[main_kind].items():
        users, values = scores[main_kind][method]
        ndcg, plain_ndcg = values["ndcg"], plain_scores[main_kind][method][1]["ndcg"]
        change = estimate_mean_difference(ndcg - plain_ndcg, users)
        row = {
            "method": method,
            "ndcg": float(ndcg.mean()),
            "plain_ndcg": float(plain_ndcg.mean()),
            **dict(zip(("change", "change_low", "change_high"), change, strict=True)),
            "diversity": results[main_kind][method].diversity,
            "plain_diversity": plain_result.diversity,
        }
        if "cold" in scores:
            row["cold_ndcg"] = float(scores["cold"][method][1]["ndcg"].mean())
            row["plain_cold_ndcg"] = float(plain_scores["cold"][method][1]["ndcg"].mean())
        rows.append(row)
    return pl.DataFrame(rows).fill_nan(None)
