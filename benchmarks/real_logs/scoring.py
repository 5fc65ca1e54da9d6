"""Cut lists at `K` and score them, independently of `pathkin.evaluate`."""

import numpy as np
import polars as pl

K = 10
_DISCOUNTS = 1 / np.log2(np.arange(K) + 2)


def list_excluded_items(task):
    """Return the `query` and `item` pairs that a list must not contain."""
    if task.cart is not None:
        return task.cart
    seen = task.history.select("query", "item")
    return seen.clear() if task.allows_repeats else seen.unique()


def select_top_items(candidates, task):
    """Return `query`, `item` and `rank` of each query's first `K` allowed `candidates`."""
    return (
        candidates.select("query", "item")
        .unique(maintain_order=True)
        .join(list_excluded_items(task), on=["query", "item"], how="anti", maintain_order="left")
        .with_columns(rank=pl.int_range(1, pl.len() + 1).over("query"))
        .filter(pl.col("rank") <= K)
    )


def compute_ndcg(lists, task):
    """Return each query's NDCG. A query without a list scores 0."""
    query_count = task.queries.height
    hits = lists.cast(dict(task.targets.schema)).join(task.targets, on=["query", "item"])
    dcg = np.bincount(hits["query"], _DISCOUNTS[hits["rank"].to_numpy() - 1], query_count)
    target_counts = np.bincount(task.targets["query"], minlength=query_count)
    return dcg / _DISCOUNTS.cumsum()[np.minimum(target_counts, K) - 1]
