"""The time that a filter or a rule adds to a query, and the time of an item update."""

import itertools
import statistics
from functools import partial

import numpy as np
import polars as pl
from common import measure_seconds, print_table, select_size

import pathkin
from pathkin.catalog.filters import FilterMaskBuilder

ITEM_COUNT = select_size(1_000_000, smoke=2_000)
REPEAT_COUNT = select_size(200, smoke=1)
PATCH_COUNT = select_size(5_000, smoke=5)


def generate_items(rng):
    genres = pl.Series([f"g{first}|g{second}" for first in range(20) for second in range(20)])
    return pl.DataFrame(
        {
            "item": np.arange(ITEM_COUNT),
            "price": rng.integers(1, 100_000, ITEM_COUNT) / 100,
            "brand": "b" + pl.Series(rng.integers(1_000, size=ITEM_COUNT)).cast(str),
            "genres": genres.gather(rng.integers(len(genres), size=ITEM_COUNT)),
            "in_stock": rng.random(ITEM_COUNT) < 0.9,
        }
    )


def generate_filters(rng):
    """Return `(exclude, only, where)` by name, with new values on every call."""
    price = {"price": {"$lt": rng.uniform(1, 1_000)}}
    brands = [f"b{number}" for number in rng.integers(1_000, size=100)]
    ids = rng.integers(ITEM_COUNT, size=10_000).tolist()
    conditions = {
        "price bound": price,
        "Boolean": {"in_stock": True},
        "one brand": {"brand": brands[0]},
        "100 brands": {"brand": brands},
        "list attribute": {"genres": f"g{rng.integers(20)}"},
        "three clauses": price | {"brand": {"$nin": brands[:2]}, "in_stock": True},
        "$or": {"$or": [price, {"brand": brands[0]}]},
    }
    return {name: (None, None, where) for name, where in conditions.items()} | {
        "exclude, 100 ids": (ids[:100], None, None),
        "only, 10,000 ids": (None, ids, None),
    }


RULES = {
    "where, 90% pass": {"where": {"in_stock": True}},
    "where, 0.1% pass": {"where": {"brand": "b1"}},
    "boost 1.5, 0.1% match": {"boost": [({"brand": "b1"}, 1.5)]},
    "boost 1.5, 90% match": {"boost": [({"in_stock": True}, 1.5)]},
    "max_per, 1,000 values": {"max_per": {"brand": 1}},
    "max_per, 2 values": {"max_per": {"in_stock": 2}},
    "pin": {"pin": [1, 2, 3]},
    "offset": {"offset": 10},
    "fields": {"fields": ["price", "brand"]},
    "diversity": {"diversity": 0.3},
    "exploration": {"exploration": 0.1},
}


def measure_rules(model):
    """Return the time that each rule adds to the plain query of each method."""
    rows = []
    for query, method in (
        ("similar_items", "paths"),
        ("recommend", "paths"),
        ("recommend", "trending"),
    ):
        run_query = partial(getattr(model, query), method=method)
        run_query(0)
        plain_ms = measure_median_ms(run_query, range(REPEAT_COUNT))
        for name, options in RULES.items():
            run_query(0, **options)
            rule_ms = measure_median_ms(partial(run_query, **options), range(REPEAT_COUNT))
            labels = {"query": f"{query}, {method}", "rule": name}
            rows.append(labels | {"added ms": rule_ms - plain_ms, "/ query": rule_ms / plain_ms})
    return rows


def measure_median_ms(function, arguments):
    durations = [measure_seconds(lambda value=value: function(value))[0] for value in arguments]
    return 1_000 * statistics.median(durations)


def main():
    rng = np.random.default_rng(0)
    items = np.append(np.arange(ITEM_COUNT), rng.integers(ITEM_COUNT, size=2 * ITEM_COUNT))
    events = pl.DataFrame({"user": np.arange(len(items)) // 20, "item": items})
    model = pathkin.fit(events, items=generate_items(rng), parts=["paths"])
    catalog, ids = model._state.catalog, model._state.log.items
    catalog.build_filter_indexes()
    model.similar_items(0)
    query_ms = measure_median_ms(model.similar_items, range(REPEAT_COUNT))
    patched, update_seconds = catalog, []
    for item in rng.integers(2 * ITEM_COUNT, size=PATCH_COUNT).tolist():
        rows = [{"item": item, "in_stock": False, "price": item / 7, "brand": "b1"}]
        seconds, patched = measure_seconds(lambda c=patched, rows=rows: c.apply_updates(rows))
        update_seconds.append(seconds)
    samples = [generate_filters(rng) for _ in range(REPEAT_COUNT)]
    rows = []
    for name, (label, version) in itertools.product(
        samples[0], [(0, catalog), (PATCH_COUNT, patched)]
    ):
        build_mask = FilterMaskBuilder(version, ids).build_mask
        mask_ms = measure_median_ms(build_mask, [sample[name] for sample in samples])
        rows.append(
            {"filter": name, "patches": label, "mask ms": mask_ms, "/ query": mask_ms / query_ms}
        )
    print_table(f"Filters on {ITEM_COUNT:,} items; similar_items takes {query_ms:.3g} ms", rows)
    print_table(f"Rules on {ITEM_COUNT:,} items", measure_rules(model))
    update_ms = 1_000 * np.percentile(update_seconds, [50, 99])
    print_table("Updates of one item", [{"median ms": update_ms[0], "p99 ms": update_ms[1]}])


if __name__ == "__main__":
    main()
