"""Turn held-out events into queries: a history, and the items that came next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pathkin.compute.arrays import build_indptr, expand_ranges
from pathkin.errors import InputError
from pathkin.evaluation.protocol import EvaluationProtocol, TargetKind
from pathkin.evaluation.splits import TrainTestSplit
from pathkin.events.table import Events

# Each query contains its user's history, so the cost is quadratic without a limit.
MAX_HISTORY_LENGTH = 5000
_EVENTS_PER_BLOCK = 1 << 20
_POPULAR_SHARE = 0.2
MIN_REPEAT_SHARE = 0.1  # Of targets. From this share on, a report always scores repeats.
# Queries are *current* for one popularity half-life after the newest training event. This many
# of the earliest queries are current in any case.
_MIN_CURRENT_QUERIES = 100
_TIME_TYPE = pl.Datetime("ns")
_OPTIONAL_REASONS = ("other_type", "later_event")  # Reported only if they occur.

# The `repeats` of the lists that are scored against each kind of target.
REPEATS_BY_TARGET_KIND: dict[TargetKind, bool | str] = {
    "all": True,
    "repeat": "only",
    "new": False,
    "cold": False,
}

EXCLUSION_REASONS = {
    "other_type": "of a type outside target_types (--target-type)",
    "later_event": "after the user's first held-out target, which lists (--lists) cannot follow",
    "no_history": "with no earlier event to predict from",
    "seen": "of an item that the user had before (repeats=True, --repeats, counts them)",
    "new_item": "of an item that training lacks (new_items='miss', --new-items miss, counts them)",
    "low_rating": "with a low rating (min_rating, --min-rating, sets the threshold)",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Holdout:
    """The inputs of a recommender, and the targets that are withheld from it.

    Attributes:
        train: The events to fit.
        timeline: `item`, and those of `rating`, `time`, `type` and `quantity` that the log has.
        queries: `query` from 0, and `start` and `stop` of its history in `timeline`. With a clock,
            also its `time`. Where the history is exactly a user's training events, also `user`.
        targets: `query`, `id`, `start`, `history` (its length), `popularity` and `is_current`.
        metadata: Counts and protocol options, as JSON-serializable values.
    """

    train: Events
    timeline: pl.DataFrame
    queries: pl.DataFrame
    targets: pl.DataFrame
    metadata: dict[str, Any]

    def iter_history_blocks(self) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield blocks of bounded size: the first query's index, and `timeline` as lists."""
        stop = self.queries["stop"].to_numpy().astype(np.int64)
        history_lengths = np.minimum(stop - self.queries["start"].to_numpy(), MAX_HISTORY_LENGTH)
        block_indices = build_indptr(history_lengths)[:-1] // _EVENTS_PER_BLOCK
        for query_indices in np.split(
            np.arange(len(history_lengths)), np.flatnonzero(np.diff(block_indices)) + 1
        ):
            events = self.timeline[
                expand_ranges(
                    stop[query_indices] - history_lengths[query_indices],
                    history_lengths[query_indices],
                )
            ]
            events = events.with_columns(
                query=pl.Series(np.repeat(query_indices, history_lengths[query_indices]))
            )
            yield (
                int(query_indices[0]),
                events.group_by("query", maintain_order=True).agg(self.timeline.columns),
            )


def build_holdouts(
    split: TrainTestSplit,
    protocol: EvaluationProtocol,
    *,
    freezes_histories: bool = False,
    has_catalog: bool = False,
) -> dict[TargetKind, Holdout]:
    """Return the holdout that `protocol.repeats` selects, then the others that have targets.

    Unless it is selected, "all" is omitted where repeats are rare. With `freezes_histories`, each
    user has one query, whose history is their training events. With `has_catalog`, "cold" has
    the targets that training lacks, of which the caller must remove those outside the catalog.

    Raises:
        InputError: The selected holdout has no targets.
    """
    item_counts = split.timeline.filter(~pl.col("is_test")).group_by("item").len("events")
    test_events = _select_test_events(split.timeline, item_counts, freezes_histories)
    rating_column, rating_threshold = "preference_rating", split.dislike_threshold
    if protocol.min_rating is not None:
        rating_column, rating_threshold = "rating", float(protocol.min_rating)
    condition_by_reason = {
        "other_type": ~pl.col("is_target_type"),
        "later_event": pl.col("is_later_event"),
        "no_history": pl.col("stop") == pl.col("start"),
        "seen": pl.col("is_repeat") & (not protocol.repeats),
        "new_item": pl.col("events").is_null() & (protocol.new_items == "skip"),
        "low_rating": pl.col(rating_column) < pl.lit(rating_threshold, pl.Float64),
    }
    reasons = test_events.select(
        pl.coalesce(
            pl.when(condition).then(pl.lit(name)) for name, condition in condition_by_reason.items()
        )
    ).to_series()
    exclusion_counts = {
        reason: count
        for reason in EXCLUSION_REASONS
        if (count := int((reasons == reason).sum())) or reason not in _OPTIONAL_REASONS
    }
    if not reasons.has_nulls():
        raise InputError(_format_no_targets_message(split, exclusion_counts))
    del condition_by_reason["seen"]
    is_skipped_new_item = condition_by_reason.pop("new_item")
    candidates = test_events.filter(
        ~pl.any_horizontal(*condition_by_reason.values()).fill_null(False)
    ).unique(["stop", "item"], maintain_order=True)
    targets = candidates.filter(~is_skipped_new_item)
    repeat_share = targets["is_repeat"].sum() / targets.height
    metadata = {
        "split": split.name,
        "description": split.description,
        "k": protocol.k,
        "repeats": bool(protocol.repeats),
        "min_rating": rating_threshold,
        "train_events": len(split.train),
        "train_items": item_counts.height,
        "test_events": test_events.height,
        "left_out": exclusion_counts,
        "seed": protocol.seed,
        "ties": split.ties,
        "baskets": split.has_baskets,
        "repeat_share": repeat_share,
    }
    targets_by_kind: dict[TargetKind, pl.DataFrame] = {
        "all": targets if protocol.repeats or repeat_share >= MIN_REPEAT_SHARE else targets.clear(),
        "repeat": targets.filter("is_repeat"),
        "new": targets.filter(~pl.col("is_repeat")),
        "cold": candidates.filter(pl.col("events").is_null() & ~pl.col("is_repeat") & has_catalog),
    }
    timeline = _select_history_columns(split)
    holdouts = {}
    for kind in sorted(targets_by_kind, key=lambda kind: kind != protocol.target_kind):
        if targets_by_kind[kind].height:
            queries, query_metadata = _build_queries(targets_by_kind[kind], split, protocol)
            holdouts[kind] = Holdout(
                train=split.train,
                timeline=timeline,
                queries=queries,
                targets=_annotate_targets(targets_by_kind[kind], queries, item_counts),
                metadata=metadata | query_metadata,
            )
    return holdouts


def _select_test_events(
    timeline: pl.DataFrame, item_counts: pl.DataFrame, freezes_histories: bool
) -> pl.DataFrame:
    """Return the held-out events, with `is_repeat`, `is_later_event` and the item's `events`."""
    stop = pl.col("stop")
    events = (
        timeline.filter(pl.col("is_test").any().over("start"))
        .with_columns(first=pl.col("event_index").min().over("start", "item"), is_later_event=False)
        .filter("is_test")
        .join(item_counts, on="item", how="left", maintain_order="left")
    )
    if freezes_histories:
        events = events.with_columns(
            stop.min().over("start"),
            is_later_event=stop > pl.when("is_target_type").then(stop).min().over("start"),
        )
    return events.with_columns(is_repeat=pl.col("first") < stop)


def _select_history_columns(split: TrainTestSplit) -> pl.DataFrame:
    timeline = split.timeline.select(
        "item",
        "type",
        pl.when(pl.col("quantity").count() > 0).then(pl.col("quantity").fill_null(1)),
        rating="preference_rating",
    )
    if not split.timeline["time"].has_nulls():
        # A separate test log follows the training events, whatever its times are.
        times = split.timeline.select(pl.col("time").cum_max().over("start").cast(_TIME_TYPE))
        timeline = timeline.hstack(times)
    return timeline.select(column for column in timeline if column.count())


def _build_queries(
    targets: pl.DataFrame, split: TrainTestSplit, protocol: EvaluationProtocol
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return at most `protocol.max_queries` queries, and their statistics."""
    queries = targets.unique("stop", keep="first").sort("stop")
    possible_query_count = queries.height
    if possible_query_count > protocol.max_queries:
        sampled_indices = np.random.default_rng(protocol.seed).choice(
            possible_query_count, protocol.max_queries, False
        )
        queries = queries[np.sort(sampled_indices)]
    previous_times = split.timeline["time"].gather(queries["stop"] - 1)
    equal_time_share = float((queries["time"] == previous_times).sum()) / queries.height
    columns = [pl.col("start", "stop"), *_select_known_user_column(split)]
    is_current, current_seconds = pl.lit(True), None
    if split.half_life_ns and not split.timeline["time"].has_nulls():
        columns.append(pl.max_horizontal("time", previous_times).cast(_TIME_TYPE))
        delays = queries["time"] - split.train.frame["time"].max()
        current_period = max(
            split.half_life_ns,
            delays.sort()[min(_MIN_CURRENT_QUERIES, len(delays)) - 1],
        )
        if split.name != "last" and (delays > current_period).any():
            is_current, current_seconds = pl.lit(delays <= current_period), current_period / 1e9
    metadata = {
        "possible_queries": possible_query_count,
        "queries": queries.height,
        "users": queries["start"].n_unique(),
        "equal_time_share": equal_time_share,
        "current_seconds": current_seconds,
    }
    queries = queries.select(*columns, is_current=is_current)
    return queries.with_row_index("query").cast({"query": pl.Int64}), metadata


def _annotate_targets(
    targets: pl.DataFrame, queries: pl.DataFrame, item_counts: pl.DataFrame
) -> pl.DataFrame:
    sorted_counts = item_counts["events"].sort(descending=True)
    # A threshold on the count puts items with equal counts in the same group.
    min_popular_count = sorted_counts[int(len(sorted_counts) * _POPULAR_SHARE)] + 1
    popularity = (
        pl.when(pl.col("events") >= min_popular_count)
        .then(pl.lit("popular"))
        .when(pl.col("events") > 0)
        .then(pl.lit("rare"))
        .otherwise(pl.lit("new"))
    )
    return targets.join(
        queries.select("stop", "query", "is_current"), on="stop", maintain_order="left"
    ).select(
        "query",
        "start",
        "is_current",
        id="item",
        history=pl.col("stop") - pl.col("start"),
        popularity=popularity,
    )


def _select_known_user_column(split: TrainTestSplit) -> list[pl.Expr]:
    """Select the user or session id whose training events equal the query's history, if any."""
    anonymous_count = split.timeline["user"].null_count()
    if split.name != "last" or 0 < anonymous_count < split.timeline.height:
        return []
    return [pl.col("session" if anonymous_count else "user").alias("user")]


def format_exclusion_counts(exclusion_counts: dict[str, int]) -> list[str]:
    return [
        f"{count:,} {EXCLUSION_REASONS[reason]}"
        for reason, count in exclusion_counts.items()
        if count
    ]


def _format_no_targets_message(split: TrainTestSplit, exclusion_counts: dict[str, int]) -> str:
    exclusions = (
        "; ".join(format_exclusion_counts(exclusion_counts))
        or "none, as no user has an event after another"
    )
    return (
        f"There is nothing to predict. {split.description} Those events are: {exclusions}. "
        "Pass a longer log, or use another split (--split, --test-share)."
    )
