import numpy as np
import polars as pl
import pytest

import pathkin

ACTIVE_ITEM_COUNT, ITEM_COUNT = 700, 760


@pytest.fixture(scope="package")
def items():
    rng = np.random.default_rng(0)
    ids = range(ITEM_COUNT)
    return pl.DataFrame(
        {
            "item": ids,
            "title": [f"topic{id % 20} word{rng.integers(60)}" for id in ids],
            "brand": [None if id % 97 == 0 else f"b{min(rng.geometric(0.5), 9)}" for id in ids],
            "tags": [[f"t{tag}" for tag in rng.choice(30, 2, replace=False)] for _ in ids],
            "price": rng.integers(1, 100, ITEM_COUNT),
            "in_stock": rng.random(ITEM_COUNT) < 0.8,
        }
    )


@pytest.fixture(scope="package")
def events():
    """Each of 300 users keeps mostly to one of 20 topics. The last 60 items have no events."""
    rng = np.random.default_rng(1)
    users = np.arange(300).repeat(12)
    topics = np.where(rng.random(len(users)) < 0.8, users % 20, rng.integers(20, size=len(users)))
    chosen = topics + 20 * rng.integers(ACTIVE_ITEM_COUNT // 20, size=len(users))
    unconnected = np.setdiff1d(np.arange(ACTIVE_ITEM_COUNT), chosen)
    return pl.DataFrame(
        {"user": np.append(users, 1000 + unconnected), "item": np.append(chosen, unconnected)}
    )


@pytest.fixture(scope="package")
def model(events, items):
    return pathkin.fit(events, items=items, parts=["paths", "cosine", "ranker"], threads=1)
