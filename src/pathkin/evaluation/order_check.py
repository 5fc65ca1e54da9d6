"""Detect logs whose row order is an artifact, which order-aware methods would learn."""

import polars as pl

from pathkin.evaluation.splits import TrainTestSplit

_MIN_STEP_COUNT = 10
_MIN_MONOTONIC_SHARE = 0.85  # Rows in a meaningful order have about 0.5.


def describe_order_problem(split: TrainTestSplit, equal_time_share: float) -> str | None:
    """Return why the order of most targets is meaningless and how to fix it, or None.

    Args:
        equal_time_share: The share of queries that have the time of their previous event.
    """
    times = split.timeline["time"]
    if not times.count():
        if _is_sorted_by_item(split.timeline):
            return (
                "the log has no times and its rows are sorted by item id, so the scores measure "
                "that sorting; name a time column with time= (--time-column)"
            )
    elif times.min() == times.max():
        return (
            "all events have the same time, so their order is unknown; name another column with "
            "time= (--time-column), or 'none' if the rows are in chronological order"
        )
    elif equal_time_share > 0.5 and _is_sorted_by_item(split.timeline):
        return (
            f"{equal_time_share:.0%} of targets have the time of the previous event and such rows "
            "are sorted by item id, so the scores measure that sorting; set ties='basket' "
            "(--ties basket)"
        )
    return None


def _is_sorted_by_item(timeline: pl.DataFrame) -> bool:
    """Return whether the steps that only row order decides follow the item ids, either way."""
    item = pl.col("item")
    keys = [item]
    if timeline["item"].dtype == pl.String:  # "i9" precedes "i10" in a numeric sort.
        keys += [item.str.to_lowercase(), item.str.extract(r"(\d+)").cast(pl.Float64, strict=False)]
    is_tied_step = (
        (pl.col("event_index") > pl.col("start"))
        & pl.col("time").eq_missing(pl.col("time").shift())
        & (item != item.shift())
    )
    for key in keys:
        steps = timeline.select(is_ascending=key > key.shift(), is_descending=key < key.shift())
        steps = steps.filter(timeline.select(is_tied_step).to_series())
        monotonic_count = max(steps.sum().row(0))
        if monotonic_count >= max(_MIN_STEP_COUNT, _MIN_MONOTONIC_SHARE * steps.height):
            return True
    return False
