from pathlib import Path

import numpy as np
import pytest

import pathkin

CASES = Path(__file__).parents[1] / "cases/files"


@pytest.fixture(scope="module")
def model():
    items = {
        "id": list("abcd"),
        "title": ["Film"] * 4,
        "price": ["10.50", "1e-07", "0", "9007199254740993"],
        "code": ["007", "7", "2e1", "20|7.0"],
        "genre": ["Drama|Crime", "Comedy", None, "Drama"],
        "in_stock": ["1.0", "0.0", None, "1.0"],
    }
    events = {"user": list("uuuuvvw"), "item": list("abcdabc")}
    return pathkin.fit(events, items=items)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"price": 10.5}, "a"),
        ({"price": "10.500"}, "a"),
        ({"price": [np.float32(1e-7), -0.0]}, "bc"),
        ({"price": 9007199254740993}, "d"),
        ({"price": 9007199254740992}, ""),
        ({"code": 7}, "bd"),
        ({"code": "007"}, "a"),
        ({"code": 20}, "d"),
        ({"genre": "drama|crime"}, "a"),
        ({"in_stock": True}, "ad"),
        ({"in_stock": False}, "b"),
    ],
)
def test_where_compares_by_value(model, where, expected, caplog):
    assert "".join(sorted(hit.id for hit in model.search("Film", where=where))) == expected
    assert ("no item has" in caplog.text) == (not expected)


def test_unmatched_value_gets_a_note_on_every_query(model, caplog):
    for _ in range(2):
        assert len(model.search("Film", where={"genre": ["Dramma", "Comedy"]})) == 1
    assert caplog.text.count("'Dramma' for 'genre'. Near matches: 'Drama'") == 2


def test_whole_numbers_written_as_floats_match():
    model = pathkin.fit(
        CASES / "events-for-item-files.csv",
        items=CASES / "04-items-float-year.csv",
        parts=["paths"],
    )
    for year in (1995, 1995.0, "1995", "1995.0"):
        assert [hit.id for hit in model.similar_items("i1", where={"year": year})] == ["i3"]
    assert {hit.id for hit in model.similar_items("i1", where={"price": 10})} == {"i2", "i4"}


@pytest.mark.parametrize("k", [2**31, 2**63 - 1, 2**63, 10**30])
def test_huge_k_returns_all_results(model, k):
    def run_queries(k):
        index = pathkin.SetIndex([[[1, 0]], [[1, 1]]])
        results = [
            model.search("Film", k=k),
            model.search("flim", k=k),
            index.search([[1, 0]], k=k),
        ]
        results += [model.similar_users("u", k=k), model.similar_users_batch(k=k).rows()]
        results += [model.recommend("w", k=k), model.recommend_batch(k=k).rows()]
        results.append(index.search_batch(k=k).rows())
        for method in ("paths", "cosine"):
            results.append(model.similar_items("a", k=k, method=method))
            results.append(model.similar_items_batch(k=k, method=method).rows())
        return results

    assert run_queries(k) == run_queries(100)
