import polars as pl
import pytest
from ranker.generated_logs import generate_funnel_log

import pathkin
from pathkin.datasets import generate


@pytest.fixture(scope="session")
def generated_split():
    """A generated log without each user's last event, and those held-out events."""
    events = pl.concat(generate(40_000, items=600))
    is_last = pl.col("user").is_last_distinct() & (pl.len().over("user") > 1)
    return events.filter(~is_last), events.filter(is_last)


@pytest.fixture(scope="session")
def trained_model(generated_split):
    return pathkin.fit(generated_split[0], parts=["ranker"])


@pytest.fixture(scope="session")
def funnel_model():
    return pathkin.fit(generate_funnel_log(), parts=["ranker"])
