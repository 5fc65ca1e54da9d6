"""Split the real logs into training events and tasks. Nothing here uses Pathkin."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
from common import get_data_path, select_size

DESKDROP_DAYS = ("2016-07-19", "2016-08-10", "2016-09-13", "2016-10-05", "2016-11-09")
_TIME = pl.col("time")


@dataclass(frozen=True)
class Task:
    """Queries and their targets. Every frame has the column `query`, which counts from 0."""

    queries: pl.DataFrame  # `user` and `time`.
    targets: pl.DataFrame  # `item`.
    history: pl.DataFrame  # The columns of the log, oldest first.
    allows_repeats: bool
    has_live_history: bool = False  # Histories contain held-out events.
    cart: pl.DataFrame | None = None  # `item`.


@dataclass(frozen=True)
class Split:
    train: pl.DataFrame
    tasks: dict[str, Task]
    recent_events: pl.DataFrame  # The training events that the recent popularity counts.


@dataclass(frozen=True)
class Protocol:
    description: str
    read_log: Callable[[], pl.DataFrame]
    # Takes a log and a depth: 0 for the test splits, 1 for their validation splits, 2 for theirs.
    make_splits: Callable[[pl.DataFrame, int], list[Split]]
    # By task: the baseline that its target is a multiple of. None is the best baseline or peer.
    references: dict[str, str | None]
    has_baskets: bool = False
    has_clock: bool = True


def read_online_retail():
    """Return the invoice lines without returns and guests. An invoice has its first line's time."""
    lines = pl.read_parquet(get_data_path("online-retail.parquet"))
    return lines.filter(pl.col("Quantity") > 0, pl.col("CustomerID").is_not_null()).select(
        user="CustomerID",
        item="StockCode",
        time=pl.col("InvoiceDate").min().over("InvoiceNo"),
        order_id="InvoiceNo",
        quantity="Quantity",
        title="Description",
    )


def read_movielens():
    return pl.read_csv(get_data_path("movielens-small/ratings.csv")).select(
        user="userId", item="movieId", rating="rating", time=pl.from_epoch("timestamp")
    )


def read_parquet_log(name):
    return pl.read_parquet(get_data_path(name))


def split_next_basket(events, depth, *, days, has_cart=False):
    """Cut `days` before the end. The targets are each returning user's first later basket."""
    period = timedelta(days=days)
    cutoff = events["time"].max() - (depth + 1) * period
    train = events.filter(cutoff > _TIME)
    test = events.filter(cutoff <= _TIME, cutoff + period >= _TIME)
    test = test.filter(_TIME.min().over("user") == _TIME)
    tasks = _build_user_tasks(train, test)
    if has_cart:
        tasks["cart completion"] = _build_cart_task(train, test)
    return [Split(train, tasks, train.filter(cutoff - timedelta(days=14) <= _TIME))]


def split_last(events, depth, *, has_baskets=False):
    """Hold out each user's last basket or event. Recent popularity is overall popularity."""
    events = events.sort("time", maintain_order=True)
    position = (_TIME.rank("dense") if has_baskets else pl.int_range(1, pl.len() + 1)).over("user")
    train = events
    for _ in range(depth + 1):
        positions = train.select("user", position=position)
        is_last = pl.col("position") == pl.col("position").max().over("user")
        is_test = positions.select(is_last & (pl.col("position") > 1)).to_series()
        train, test = train.filter(~is_test), train.filter(is_test)
    return [Split(train, _build_user_tasks(train, test), train)]


def split_next_day(events, depth):
    """Cut at noon. Each next-day event that is new to its user is the target of one query."""
    events = events.sort("time", maintain_order=True).with_row_index("row")
    splits = []
    for day in select_size(DESKDROP_DAYS, smoke=DESKDROP_DAYS[-1:]):
        cutoff = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC) - timedelta(weeks=depth)
        train = events.filter(cutoff > _TIME).drop("row")
        targets = (
            events.filter(cutoff + timedelta(days=1) > _TIME)
            .unique(["user", "item"], keep="first", maintain_order=True)
            .filter(cutoff <= _TIME, pl.col("item").is_in(train["item"].implode()))
        )
        targets = targets.filter(
            ~pl.col("row").is_in(events.group_by("user").first()["row"].implode())
        )
        targets = targets.with_row_index("query")
        history = (
            targets.select("query", "user", stop="row")
            .join(events, on="user")
            .filter(pl.col("row") < pl.col("stop"))
            .sort("query", "row")
        )
        task = Task(
            targets.select("query", "user", "time"),
            targets.select("query", "item"),
            history.drop("row", "stop"),
            allows_repeats=False,
            has_live_history=True,
        )
        recent_events = train.filter(cutoff - timedelta(days=1) <= _TIME)
        splits.append(Split(train, {"new items": task}, recent_events))
    return splits


def _select_known_targets(train, test):
    targets = test.join(train, on="user", how="semi").join(train, on="item", how="semi")
    return targets.unique(["user", "item"]).sort("user", "item")


def _build_user_tasks(train, test):
    targets = _select_known_targets(train, test)
    new_targets = targets.join(train, on=["user", "item"], how="anti")
    return {
        "all items": _build_task(train, targets, allows_repeats=True),
        "new items": _build_task(train, new_targets, allows_repeats=False),
    }


def _build_cart_task(train, test):
    """Put a random half of each basket into the cart. The targets are the other half."""
    lines = _select_known_targets(train, test).filter(pl.len().over("user") > 1)
    lines = lines[np.random.default_rng(0).permutation(lines.height)]
    is_in_cart = (pl.int_range(pl.len()) < pl.len() // 2).over("user")
    task = _build_task(train, lines.filter(~is_in_cart), allows_repeats=True)
    cart = lines.filter(is_in_cart).join(task.queries, on="user").select("query", "item")
    return replace(task, cart=cart.sort("query", "item"))


def _build_task(train, targets, *, allows_repeats):
    queries = targets.group_by("user").agg(_TIME.min()).sort("user").with_row_index("query")
    user_queries = queries.drop("time")
    history = train.join(user_queries, on="user", maintain_order="left")
    return Task(
        queries,
        targets.join(user_queries, on="user").select("query", "item"),
        history.sort("query", "time", maintain_order=True),
        allows_repeats,
    )


PROTOCOLS = {
    "retail-next-order": Protocol(
        "Online Retail, the first order of the last 14 days",
        read_online_retail,
        partial(split_next_basket, days=14, has_cart=True),
        {"all items": "own most frequent", "new items": "most popular", "cart completion": None},
        has_baskets=True,
    ),
    "foursquare-next-visit": Protocol(
        "Foursquare, the first visit of the last 30 days",
        partial(read_parquet_log, "foursquare-nyc.parquet"),
        partial(split_next_basket, days=30),
        {"all items": None, "new items": None},
    ),
    "tafeng-last-basket": Protocol(
        "Ta-Feng, each user's last basket",
        partial(read_parquet_log, "tafeng.parquet"),
        partial(split_last, has_baskets=True),
        {"all items": None, "new items": None},
        has_baskets=True,
        has_clock=False,
    ),
    "deskdrop-next-day": Protocol(
        "Deskdrop, each click of the day after a cutoff, mean of five cutoffs",
        partial(read_parquet_log, "deskdrop.parquet"),
        split_next_day,
        {"new items": "most popular"},
    ),
    "movielens-last": Protocol(
        "MovieLens small, each user's last rating",
        read_movielens,
        split_last,
        {"new items": None},
    ),
    "foursquare-last": Protocol(
        "Foursquare, each user's last visit",
        partial(read_parquet_log, "foursquare-nyc.parquet"),
        split_last,
        {"all items": None, "new items": None},
    ),
}
