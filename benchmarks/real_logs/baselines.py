"""The group-bys that a user would write. Each returns `query` and `item`, best first."""

import polars as pl

from real_logs.scoring import K, list_excluded_items


def count_items(events):
    counts = events.group_by("item", maintain_order=True).len("popularity")
    return counts.sort("popularity", descending=True, maintain_order=True)


def rank_own_frequent(split, task):
    """Of equal counts, the more recent item comes first."""
    counts = task.history.group_by("query", "item", maintain_order=True).agg(
        pl.len(), pl.col("time").max()
    )
    return counts.sort("len", "time", descending=True, maintain_order=True)


def rank_own_frequent_then_popular(split, task):
    """Popularity breaks equal counts, and fills short lists."""
    own_items = (
        rank_own_frequent(split, task)
        .join(count_items(split.recent_events), on="item", how="left", maintain_order="left")
        .sort("len", "popularity", descending=True, nulls_last=True, maintain_order=True)
    )
    return pl.concat([own_items.select("query", "item"), rank_popular(split, task)])


def rank_popular(split, task):
    items = count_items(split.recent_events)["item"]
    excluded_counts = list_excluded_items(task).group_by("query").len()
    queries = task.queries.join(excluded_counts, on="query", how="left")
    list_length = (pl.col("len").fill_null(0) + K).clip(upper_bound=len(items))
    indices = queries.select("query", index=pl.int_ranges(list_length)).explode("index")
    return indices.select("query", item=items.gather(indices["index"]))


def rank_bought_together(split, task):
    """Sum, over the cart's items, the share of their recent baskets that have the candidate."""
    lines = split.recent_events.select("user", "time", "item").unique(maintain_order=True)
    shares = (
        lines.select("user", "time", source="item", weight=1 / pl.len().over("item"))
        .join(lines, on=["user", "time"])
        .group_by("source", "item")
        .agg(pl.col("weight").sum())
    )
    scores = task.cart.rename({"item": "source"}).join(shares, on="source")
    scores = scores.group_by("query", "item").agg(pl.col("weight").sum().round(9))
    return scores.sort("weight", "item", descending=[True, False])


def select_baselines(task):
    """Return the baselines that apply to `task`, by label."""
    baselines = {"most popular": rank_popular}
    if task.allows_repeats:
        baselines["own most frequent"] = rank_own_frequent
        baselines["own most frequent, then most popular"] = rank_own_frequent_then_popular
    if task.cart is not None:
        baselines["bought together"] = rank_bought_together
    return baselines
