"""Precision of `recommend_users` on users new to an item, against the most active users."""

import argparse
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import numpy as np
import polars as pl
from common import print_table, select_size
from real_logs.protocols import DESKDROP_DAYS, read_online_retail, read_parquet_log

import pathkin

CUTS = select_size((50, 100), smoke=(2, 4))
MIN_NEW_USERS = select_size(5, smoke=1)
WINDOWS = (1, 3, 7, 14, 30, 60, 90, 180, float("inf"))  # Days, or baskets without a clock.
TIME = pl.col("time")
MEASURES = {"events": pl.len(), "items": pl.col("item").n_unique(), "orders": TIME.n_unique()}


def split_at(events, cutoff, days):
    """Return the training events with their `age` in days, and the events of the next `days`."""
    train = events.filter(cutoff > TIME).with_columns(
        age=(cutoff - TIME).dt.total_seconds() / 86400
    )
    return train, events.filter(cutoff <= TIME, cutoff + timedelta(days=days) >= TIME)


def split_last_days(events, depth, days):
    return [split_at(events, events["time"].max() - timedelta(days=(depth + 1) * days), days)]


def split_next_days(events, depth):
    days = select_size(DESKDROP_DAYS, smoke=DESKDROP_DAYS[-1:])
    cutoffs = (datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC) for day in days)
    return [split_at(events, cutoff - timedelta(weeks=depth), 1) for cutoff in cutoffs]


def split_last_basket(events, depth):
    events = events.with_columns(age=TIME.rank("dense", descending=True).over("user").cast(int))
    events = events.with_columns(pl.col("age") - 1 - depth)
    return [(events.filter(pl.col("age") > 0), events.filter(pl.col("age") == 0))]


def group_users_by_item(events):
    groups = events.group_by("item").agg("user").sort("item")
    return {item: set(users) for item, users in groups.iter_rows()}


def rank_by_activity(train):
    """Return a list of all users for each measure and window."""
    return {
        f"{name}, window {window}": train.group_by("user")
        .agg(total=pl.len())
        .join(
            train.filter(pl.col("age") <= window).group_by("user").agg(n=measure),
            on="user",
            how="left",
        )
        .sort("n", "total", "user", descending=True, nulls_last=True)["user"]
        .to_list()
        for name, measure in MEASURES.items()
        for window in WINDOWS
    }


def evaluate_splits(name, splits):
    """Return a table row per cut. The baseline is the best one on these same splits."""
    hits = defaultdict(list)
    for train, test in splits:
        model = pathkin.fit(train.drop("age"), parts=["paths"])
        previous_users, rankings = group_users_by_item(train), rank_by_activity(train)
        test = test.join(train, on="user", how="semi").join(train, on="item", how="semi")
        test = test.join(train, on=["user", "item"], how="anti")
        for item, new_users in group_users_by_item(test).items():
            if len(new_users) < MIN_NEW_USERS:
                continue
            lists = {
                label: list(islice((u for u in users if u not in previous_users[item]), CUTS[-1]))
                for label, users in rankings.items()
            }
            lists["Pathkin"] = [hit.id for hit in model.recommend_users(item, k=CUTS[-1])]
            for label, users in lists.items():
                hits[label].append([len(new_users.intersection(users[:cut])) for cut in CUTS])
    precisions = {label: np.mean(counts, axis=0) / CUTS for label, counts in hits.items()}
    actual = precisions.pop("Pathkin")
    for index, cut in enumerate(CUTS):
        baseline, label = max((values[index], label) for label, values in precisions.items())
        yield {
            "log": name,
            "items": len(hits["Pathkin"]),
            "k": cut,
            "precision": actual[index],
            "most active": baseline,
            "best measure": label,
            "ratio": actual[index] / baseline if baseline else "",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="use the validation splits")
    depth = int(parser.parse_args().validation)
    protocols = {
        "Online Retail": (read_online_retail(), partial(split_last_days, days=14)),
        "Deskdrop": (read_parquet_log("deskdrop.parquet"), split_next_days),
        "Foursquare": (
            read_parquet_log("foursquare-nyc.parquet"),
            partial(split_last_days, days=30),
        ),
        "Ta-Feng": (read_parquet_log("tafeng.parquet"), split_last_basket),
    }
    print_table(
        "Users new to an item",
        (
            row
            for name, (events, make_splits) in protocols.items()
            for row in evaluate_splits(name, make_splits(events, depth))
        ),
    )


if __name__ == "__main__":
    main()
