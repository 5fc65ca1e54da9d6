"""Score ranked lists against the targets. Only each target's rank is kept, never the lists."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pathkin.compute.arrays import F64, I64, Array
from pathkin.evaluation.holdout import Holdout
from pathkin.evaluation.intervals import estimate_bounded_mean, estimate_mean_difference

METRICS = {"ndcg": "NDCG", "hit_rate": "hit rate", "mrr": "MRR"}
_MAX_DIVERSITY_QUERIES, _MAX_DIVERSITY_RANK = 1000, 100
_SLICES = {
    "target": {name: pl.col("popularity") == name for name in ("popular", "rare", "new")},
    "history": {
        "1": pl.col("history") == 1,
        "2-4": pl.col("history").is_between(2, 4),
        "5-19": pl.col("history").is_between(5, 19),
        "20+": pl.col("history") >= 20,
    },
    "delay": {"current": pl.col("is_current"), "later": ~pl.col("is_current")},
}


class RankingResult(NamedTuple):
    """The summary of one method's recommendation lists.

    Attributes:
        ranks: The 1-based rank of each target, or 0 if it is not in its query's list.
        distinct_item_count: The number of distinct items in all lists.
        fallback_count: The number of slots that the popularity fallback filled.
        diversity: The mean intra-list diversity of a sample of the lists, or NaN.
    """

    ranks: I64
    distinct_item_count: int
    fallback_count: int
    diversity: float = math.nan


def find_target_ranks(
    holdout: Holdout,
    blocks: Iterable[pl.DataFrame],
    compute_diversity: Callable[[list[Any]], float] | None = None,
) -> RankingResult:
    """Find the targets in blocks with the columns `query`, `rank`, `id` and optionally `filler`."""
    targets = holdout.targets.select("query", "id").with_row_index("target")
    ranks = np.zeros(targets.height, np.int64)
    recommended_ids = targets["id"].clear()
    fallback_count = 0
    diversities: list[float] = []
    sample_stride = math.ceil(holdout.queries.height / _MAX_DIVERSITY_QUERIES)
    for block in blocks:
        if compute_diversity is not None:
            is_sampled = (pl.col("query") % sample_stride == 0) & (
                pl.col("rank") <= _MAX_DIVERSITY_RANK
            )
            lists = block.filter(is_sampled).group_by("query", maintain_order=True).agg("id")
            diversities += map(compute_diversity, lists["id"].to_list())
        # The id of a cold item may be text, although those of the log are integers.
        block = block.cast({"query": pl.Int64, "id": recommended_ids.dtype}, strict=False)
        hits = block.join(targets, on=["query", "id"])
        ranks[hits["target"].to_numpy()] = hits["rank"].to_numpy()
        recommended_ids = pl.concat([recommended_ids, block["id"]]).unique()
        fallback_count += int(block["filler"].sum()) if "filler" in block else 0
    training_ids = holdout.train.frame["item"].unique().cast(recommended_ids.dtype)
    diversities = [value for value in diversities if not math.isnan(value)]
    return RankingResult(
        ranks,
        int(recommended_ids.is_in(training_ids.implode()).sum()),
        fallback_count,
        math.fsum(diversities) / len(diversities) if diversities else math.nan,
    )


def compute_query_metrics(queries: Array, ranks: I64, k: int) -> tuple[Array, dict[str, F64]]:
    """Return each query's first target index, and its metrics. `queries` must be sorted."""
    _, first_indices, target_counts = np.unique(queries, return_index=True, return_counts=True)
    is_hit = ranks > 0
    clamped_ranks = np.maximum(ranks, 1)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(min(k, int(target_counts.max()))) + 2))
    dcg = np.add.reduceat(is_hit / np.log2(clamped_ranks + 1), first_indices)
    reciprocal_ranks = np.maximum.reduceat(is_hit / clamped_ranks, first_indices)
    return first_indices, {
        "ndcg": np.minimum(dcg / ideal_dcg[np.minimum(target_counts, len(ideal_dcg)) - 1], 1),
        "hit_rate": (reciprocal_ranks > 0).astype(np.float64),
        "mrr": reciprocal_ranks,
    }


def compute_overall_metrics(holdout: Holdout, results: Mapping[str, RankingResult]) -> pl.DataFrame:
    """Return a row per method: metrics, and the gap in NDCG to the best method."""
    metadata = holdout.metadata
    scores_by_method = score_methods(holdout, results)
    best_ndcg = max((values["ndcg"] for _, values in scores_by_method.values()), key=np.mean)
    return pl.DataFrame(
        {"method": method}
        | _estimate_metrics(users, values)
        | {
            "coverage": results[method].distinct_item_count / metadata["train_items"],
            "filler": results[method].fallback_count / (metadata["queries"] * metadata["k"]),
        }
        | _to_interval_columns("gap", estimate_mean_difference(values["ndcg"] - best_ndcg, users))
        | {"diversity": results[method].diversity}
        for method, (users, values) in scores_by_method.items()
    ).fill_nan(None)


def compute_sliced_metrics(
    holdout: Holdout, results: Mapping[str, RankingResult], slice_name: str
) -> pl.DataFrame:
    """Return a row per method and non-empty group of targets in `_SLICES[slice_name]`."""
    return pl.DataFrame(
        {slice_name: group} | row
        for group, condition in _SLICES[slice_name].items()
        for row in iter_group_rows(holdout, results, condition)
    )


def iter_group_rows(
    holdout: Holdout, results: Mapping[str, RankingResult], condition: pl.Expr | None = None
) -> Iterator[dict[str, Any]]:
    """Yield each method's metrics on the targets that meet `condition`, if there are any."""
    for method, (users, values) in score_methods(holdout, results, condition).items():
        yield {"method": method, "queries": len(users)} | _estimate_metrics(users, values)


def score_methods(
    holdout: Holdout, results: Mapping[str, RankingResult], condition: pl.Expr | None = None
) -> dict[str, tuple[Array, dict[str, F64]]]:
    """Return, by method, each query's user and metrics on the targets that meet `condition`."""
    targets = holdout.targets.with_row_index("target")
    if not (targets := targets if condition is None else targets.filter(condition)).height:
        return {}
    queries, users, indices = (targets[name].to_numpy() for name in ("query", "start", "target"))
    scores = {}
    for method, result in results.items():
        first_indices, values = compute_query_metrics(
            queries, result.ranks[indices], holdout.metadata["k"]
        )
        scores[method] = users[first_indices], values
    return scores


def _estimate_metrics(users: Array, values: Mapping[str, F64]) -> dict[str, float]:
    row: dict[str, float] = {}
    for metric in METRICS:
        row |= _to_interval_columns(metric, estimate_bounded_mean(values[metric], users))
    return row


def _to_interval_columns(name: str, estimate: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
