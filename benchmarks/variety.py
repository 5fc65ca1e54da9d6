"""Each option compared with the default, on a small and a large log, to find slow cases."""

import numpy as np
import polars as pl
from common import measure_min_seconds, print_table, select_size

import pathkin
from pathkin.datasets import generate

# Event and item counts by label.
SIZES = select_size(
    {"10,000 events": (10_000, 500), "3 million events": (3_000_000, 100_000)},
    smoke={"1,000 events": (1000, 50)},
)


def format_as_uuid(column):
    digits = pl.concat_str(pl.col(column).hash(1), pl.col(column).hash(2)).str.pad_start(40, "0")
    groups = [digits.str.slice(*span) for span in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))]
    return pl.concat_str(groups, separator="-").alias(column)


def iter_fit_jobs(log):
    unrated = log.drop("rating")
    frames = {
        "integer ids": unrated,
        "ratings": log,
        "text ids": unrated.cast({"user": str, "item": str}),
        "UUIDs": unrated.with_columns(format_as_uuid("user"), format_as_uuid("item")),
        "shuffled rows": unrated.sample(fraction=1, shuffle=True, seed=0),
    }
    for name, frame in frames.items():
        yield f"fit paths: {name}", lambda frame=frame: pathkin.fit(frame, parts=["paths"])
    options = [{"length": length} for length in ("probability", "cosine", "net")]
    for overrides in [*options, {"ties": "basket"}, {"session_gap": "30m"}]:
        yield (
            f"fit paths: {overrides}",
            lambda overrides=overrides: pathkin.fit(log, parts=["paths"], **overrides),
        )
    for variant in ("plain", "centered", "corated"):
        yield (
            f"fit cosine: {variant}",
            lambda variant=variant: pathkin.fit(log, parts=["cosine"], cosine=variant),
        )


def iter_query_jobs(log):
    """Each job queries 20 items or users, sampled in proportion to their event counts."""
    model = pathkin.fit(log)
    corated = pathkin.fit(log, parts=["cosine"], cosine="corated")
    sampled_events = log.sample(20, seed=0)
    items, users = sampled_events["item"].to_list(), sampled_events["user"].to_list()
    allowed_items = log["item"].unique().sort().sample(5, seed=0).to_list()
    long_history = log["item"].sample(min(2000, log.height), seed=1).to_list()
    variants = {
        "k=1": {"k": 1},
        "k=10": {},
        "k=1000": {"k": 1000},
        "only 5 items": {"only": allowed_items},
    }

    def make_query_job(query, ids, **options):
        return lambda: [len(query(query_id, **options)) for query_id in ids]

    for name, overrides in variants.items():
        for method in ("paths", "cosine"):
            yield (
                f"similar, {method}: {name}",
                make_query_job(model.similar_items, items, method=method, **overrides),
            )
        yield f"recommend: {name}", make_query_job(model.recommend, users, **overrides)
    yield "similar, corated", make_query_job(corated.similar_items, items, method="cosine")
    for method in ("paths", "cosine", "popular"):
        yield f"recommend by {method}", make_query_job(model.recommend, users, method=method)
    yield (
        "recommend: 2,000 in the history",
        make_query_job(lambda _: model.recommend(history=long_history), items),
    )
    yield "route to a rare item", make_query_job(model.route, items, target=allowed_items[0])
    yield "similar users", make_query_job(model.similar_users, users)
    yield "personas", make_query_job(model.personas, users)
    yield "search", make_query_job(lambda item: model.search(str(item)), items)


def main():
    rows_by_title = {"One fit": {}, "One query": {}}
    for size, (events, items) in SIZES.items():
        log = pl.concat(generate(events, items=items, ratings=True, seed=7))
        for title, jobs, call_count in (
            ("One fit", iter_fit_jobs(log), 1),
            ("One query", iter_query_jobs(log), 20),
        ):
            for name, job in jobs:
                milliseconds = np.float64(measure_min_seconds(job, 2)[0] * 1000 / call_count)
                rows_by_title[title].setdefault(name, {})[f"{size}, ms"] = milliseconds
    for title, rows in rows_by_title.items():
        print_table(title, ({"job": name} | row for name, row in rows.items()))


if __name__ == "__main__":
    main()
