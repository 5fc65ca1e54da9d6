import numpy as np
import polars as pl
import pytest

import pathkin


@pytest.fixture(scope="session")
def fit_state():
    """Return a function that fits sequences of item ids, with titles by id and more columns."""

    def fit_state(sequences, titles, min_support=1, **columns):
        rows = [(user, item) for user, items in enumerate(sequences) for item in items]
        events = pl.DataFrame(rows, ["user", "item"], orient="row")
        items = pl.DataFrame({"item": list(titles), "title": list(titles.values()), **columns})
        return pathkin.fit(events, items=items, parts=["paths"], min_support=min_support)._state

    return fit_state


@pytest.fixture(scope="session")
def get_dense_vectors():
    def get_vectors(index):
        if index.is_dense:
            return index.vectors.astype(np.float64)
        vectors = np.zeros((index.item_count, index.dimension))
        for code in range(index.item_count):
            columns, values = index.layered_vectors.get_row(code)
            vectors[code, columns] = values
        return vectors

    return get_vectors
