import numpy as np
import polars as pl
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from pathkin.datasets import sample


@pytest.fixture(scope="module")
def tables():
    return sample()


def test_schemas_and_value_ranges(tables):
    events, items = tables
    assert events.schema == {
        "user": pl.Int64,
        "item": pl.Int64,
        "rating": pl.Float64,
        "time": pl.Datetime("us"),
    }
    assert items.columns == ["item", "title", "genres"]
    assert set(events["item"]) == set(items["item"])
    assert set(events["user"]) == set(range(1, 601))
    assert set(events["rating"]) <= set(np.arange(1, 11) / 2)
    assert (events["item"].unique_counts() == 1).sum() == 4


def test_output_is_seeded(tables):
    assert sample()[0].equals(tables[0])
    assert not sample(seed=1)[0].equals(tables[0])


@pytest.mark.parametrize(
    "title_prefix",
    ["Back to the Future (", "Toy Story (", "Alien (", "The Matrix (", "Harry Potter and the Sorc"],
)
def test_shortest_paths_rank_sequels_in_order(tables, title_prefix):
    events, items = tables
    transitions = events.with_columns(
        target=pl.col("item").shift(-1).over("user"),
        agreement=(-pl.col("rating").diff(-1).over("user").abs()).exp(),
    )
    edges = (
        transitions.drop_nulls()
        .group_by("item", "target")
        .agg(length=1 / pl.col("agreement").sum())
    )
    graph = coo_array((edges["length"], (edges["item"], edges["target"])), (len(items) + 1,) * 2)
    source = items.filter(pl.col("title").str.starts_with(title_prefix))["item"].item()
    nearest = np.argsort(dijkstra(graph.toarray(), indices=source))
    assert nearest[1:3].tolist() == [source + 1, source + 2]


def test_centered_cosine_ranks_third_film_before_second(tables):
    events, items = tables
    centered = events.with_columns(pl.col("rating") - pl.col("rating").mean().over("item"))
    item_vectors = np.zeros((len(items), events["user"].max() + 1))
    item_vectors[centered["item"] - 1, centered["user"]] = centered["rating"]
    nearest = np.argsort(
        -(item_vectors @ item_vectors[0]) / np.linalg.norm(item_vectors, axis=1).clip(1e-9)
    )
    assert items["title"][nearest[1:3]].to_list() == [
        "Back to the Future Part III (1990)",
        "Back to the Future Part II (1989)",
    ]
