import numpy as np
import polars as pl
import pytest
from event_logs import assert_same_events
from strategies import generate_events

import pathkin


@pytest.mark.parametrize("ties", ["order", "basket"])
def test_cluster_builds_the_same_log(client, tmp_path, ties):
    table = generate_events().with_columns(
        time=pl.col("time") // 100 * 100,
        type=pl.col("rating").replace_strict({2: "View", 3: "view", 4: "buy"}, default=None),
        quantity=pl.col("item") % 3 + 1,
        rating=pl.when(pl.col("item") % 2 == 0).then("rating"),
    )
    files = [tmp_path / f"{index}.parquet" for index in range(2)]
    table[:2000].drop("type", "quantity").write_parquet(files[0])
    table[2000:].write_parquet(files[1])
    options = {"parts": ["cosine"], "ties": ties, "type_ratings": {"view": 1, "buy": 5}}
    actual, expected = (
        pathkin.fit(files, cluster=cluster, **options)._state.log for cluster in (client, None)
    )
    assert_same_events(actual, expected)
    assert np.any(actual.is_type_rating)
