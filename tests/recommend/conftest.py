import numpy as np
import polars as pl
import pytest

import pathkin

DAY_SECONDS = 86_400
FIRST_TIME = 1_700_000_000


@pytest.fixture(scope="package")
def orders():
    """Shuffled order lines over 100 days, in which the popular items change."""
    rng, rows = np.random.default_rng(0), []
    for user in range(80):
        for day in rng.choice(100, 6, replace=False):
            time = FIRST_TIME + int(day) * DAY_SECONDS + user
            items = [*rng.choice(4, 2) + user % 10 * 4, *rng.choice(3, 2) + 40 + day // 10 * 3]
            rows += [
                (f"u{user}", f"i{item}", time, str(rng.choice(["view", "purchase"])), item % 3 + 1)
                for item in map(int, items)
            ]
    frame = pl.DataFrame(rows, schema=["user", "item", "time", "type", "quantity"], orient="row")
    return frame.sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="package")
def shop(orders):
    return pathkin.fit(orders, ties="basket", parts=["paths", "cosine", "ranker"])
