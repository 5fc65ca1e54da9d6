import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathkin import ConfigError
from pathkin.datasets import generate


@pytest.fixture(scope="module")
def log():
    return pl.concat(generate(200_000, chunk_size=60_000))


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 20), st.integers(30, 400))
def test_output_respects_size_parameters(event_count, item_count, user_count, chunk_size):
    chunks = list(generate(event_count, items=item_count, users=user_count, chunk_size=chunk_size))
    log = pl.concat(chunks)
    assert max(map(len, chunks)) <= chunk_size
    assert len(log) == event_count
    assert log.schema == {"user": pl.Int64, "item": pl.Int64, "time": pl.Int64}
    assert log["time"].is_sorted()
    assert log["item"].n_unique() <= item_count
    assert log["user"].n_unique() <= user_count


def test_output_is_seeded_and_independent_of_ratings(log):
    rated = pl.concat(generate(200_000, chunk_size=60_000, ratings=True))
    assert rated.drop("rating").equals(log)
    assert set(rated["rating"]) == {1, 2, 3, 4, 5}
    assert not next(generate(100, seed=1)).equals(next(generate(100)))


def test_user_and_item_frequencies_are_skewed(log):
    user_counts, item_counts = (log[name].unique_counts() for name in ("user", "item"))
    assert 0.007 < user_counts.max() / len(log) < 0.02
    assert item_counts.max() > 30 * item_counts.median()
    assert abs(log["item"].value_counts().select(pl.corr("item", "count")).item()) < 0.1
    assert 0.05 < 1 - log.n_unique(["user", "item"]) / len(log) < 0.4
    assert (log["user"].diff() != 0).sum() > 3 * len(user_counts)


def test_next_item_is_predictable(log):
    transitions = log.with_columns(target=pl.col("item").shift(-1).over("user")).drop_nulls()
    train, test = transitions[:150_000], transitions[150_000:]
    predictions = train.group_by("item").agg(predicted=pl.col("target").mode().min())
    joined = test.join(predictions, on="item")
    transition_accuracy = (joined["predicted"] == joined["target"]).mean()
    popularity_accuracy = (test["target"] == train["target"].mode().min()).mean()
    assert transition_accuracy > 5 * popularity_accuracy


@pytest.mark.parametrize("name", ["events", "items", "users", "seed", "chunk_size"])
def test_options_are_validated_eagerly(name):
    with pytest.raises(ConfigError, match=name):
        generate(**{"events": 10, name: -1})
