"""Terms, neighbour lists, updates and the overlay."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.recommend.histories import QueryTable
from pathkin.recommend.selection import NO_REPEATS, SelectionOptions
from pathkin.retrieval.base import RetrieverInputs
from pathkin.retrieval.content import neighbours, terms
from pathkin.retrieval.content.build import PreviousIndex, build_content_index
from pathkin.retrieval.content.overlay import apply_overlay
from pathkin.retrieval.content.retriever import RECENCY_DECAY, ContentRetriever

WORDS = ["red", "green", "lamp", "lamps", "table", "tea", "手机", "Ação", ""]
TITLE_LISTS = st.lists(
    st.lists(st.sampled_from(WORDS), max_size=3).map(" ".join), min_size=4, max_size=12
)
ALLOW_ALL = np.empty(0, np.bool_)


def make_retriever(state, index):
    return ContentRetriever(RetrieverInputs(state.log, state.catalog, state.config, None, index))


def generate_titles(item_count, seed=0):
    words = np.random.default_rng(seed).integers(60, size=(item_count, 3))
    return {item: " ".join(f"w{word}" for word in row) for item, row in enumerate(words)}


def assert_top_k(codes, scores, expected_scores, k):
    expected = np.sort(expected_scores[expected_scores > 1e-6])[::-1][:k]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    np.testing.assert_allclose(scores, expected_scores[codes], atol=1e-5)
    assert len(set(codes.tolist())) == len(codes)


def assert_exact_neighbours(index, vectors):
    cosines = vectors @ vectors[: index.active_item_count].T
    np.fill_diagonal(cosines, 0)
    for code, expected in enumerate(cosines):
        assert_top_k(*index.layered_neighbours.get_row(code), expected, neighbours.NEIGHBOUR_COUNT)


@pytest.mark.parametrize(
    ("query", "match", "other"),
    [
        ("AÇÃO", "acao", "comedia"),
        ("苹果手机壳", "华为手机", "机械手表"),
        ("moisturizer", "moisturizing", "shampoo"),
        ("โทรศัพท์มือถือ", "เคสโทรศัพท์", "รองเท้าวิ่ง"),
    ],
)
def test_titles_match_in_any_language(fit_state, query, match, other):
    state = fit_state([[0, 1]], {0: other, 1: match, 2: query, 3: "unrelated"})
    assert build_content_index(state.catalog).neighbours.get_row(2)[0][0] == 1


def test_only_descriptive_columns_are_content():
    table = pl.DataFrame(
        {
            "id": [1, 2, 3],
            "title": ["a", "b", "c"],
            "brand": ["Acme", "Acme", None],
            "tags": [["x"], ["x", "y"], []],
            "price": [1.5, 20.0, None],
            "year": [1999, 1999, 2001],
            "summary": ["one two three four five"] * 3,
            "in_stock": ["low", "low", "high"],
            "menge": [3, 3, 0],
            "is_new": [True, True, False],
            "vegan": ["yes", "yes", "no"],
            "added": [date(2020, 1, 1)] * 3,
            "image": ["https://shop.test/a.png", "img/b.jpg", "img/b.jpg"],
            "sku": ["A-1", "A-2", "A-3"],
        }
    )
    roles = terms.detect_column_roles(table)
    assert roles == {
        "title": "text",
        "brand": "category",
        "tags": "category",
        "price": "amount",
        "year": "category",
        "summary": "text",
    }
    matrix, _ = terms.count_terms(terms.select_content(table, roles), roles)
    assert (matrix @ matrix.T)[0, 1] > (matrix @ matrix.T)[0, 2]


@pytest.mark.parametrize("template", ["{id}", "Item {number}", "https://shop.test/{id}", ""])
def test_useless_titles_give_no_neighbours(fit_state, template):
    ids = ["red-lamp", "red-table", "green-lamp"]
    titles = {id: template.format(id=id, number=number) for number, id in enumerate(ids)}
    assert not len(build_content_index(fit_state([ids[:2]], titles).catalog).target)


@settings(max_examples=25)
@given(TITLE_LISTS, st.booleans(), st.integers(0, 12), st.randoms(use_true_random=False))
def test_queries_match_plain_cosines(fit_state, get_dense_vectors, titles, is_dense, k, random):
    state = fit_state([[0, 1, 2]], dict(enumerate(titles)))
    rng = np.random.default_rng(random.getrandbits(32))
    item_vectors = rng.normal(size=(len(titles), 3)), np.arange(len(titles)) - 1
    index = build_content_index(state.catalog, item_vectors if is_dense else None)
    vectors = get_dense_vectors(index)
    assert set(np.linalg.norm(vectors, axis=1).round(5)) <= {0, 1}
    assert_exact_neighbours(index, vectors)
    retriever, allowed = make_retriever(state, index), rng.random(len(titles)) < 0.7
    for source, vector in enumerate(vectors):
        expected = vectors @ vector * allowed
        expected[source] = 0
        lists = retriever.find_neighbours(np.array([0, source]), k, allowed, 1, 2)
        assert_top_k(lists.codes, lists.scores, expected, k)

    queries = QueryTable._make(np.array([[0], [2], [0], [0], [0], [0]]))
    histories = state.stored_histories._replace(queries=queries)
    popularity, no_filler = np.zeros(len(titles), np.int64), np.empty((1, 0), np.uint32)
    options = SelectionOptions(k, NO_REPEATS, 0.0, allowed, no_filler, popularity)
    batch = retriever.recommend_block(histories, options, 0, 1)
    contributions = vectors @ vectors[:2].T * [RECENCY_DECAY, 1] / (1 + RECENCY_DECAY)
    expected = contributions.sum(axis=1) * allowed
    expected[:2] = 0
    assert_top_k(batch.codes, batch.scores, expected, k)
    assert batch.source_items.tolist() == contributions[batch.codes].argmax(axis=1).tolist()


def test_index_depends_on_neither_ids_nor_threads(fit_state):
    titles = generate_titles(2500)
    first = build_content_index(fit_state([range(2000)], titles).catalog)
    renamed = {f"x{-item}": title for item, title in titles.items()}
    catalog = fit_state([list(renamed)[:2000]], renamed).catalog
    second = build_content_index(catalog, pool=Pool(2))
    np.testing.assert_equal(dict(first.arrays), dict(second.arrays))


def test_forest_finds_most_dense_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "_LEAF_SIZE", 200)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 16)).repeat(50, axis=0) + 0.3 * rng.normal(size=(2000, 16))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    lists = neighbours.find_dense_neighbours(vectors, vectors, np.arange(2000), SERIAL_POOL)
    expected = np.argsort(-vectors @ vectors.T, axis=1)[:, 1:11]
    recalls = [np.isin(row, lists.get_row(code)[0]).mean() for code, row in enumerate(expected)]
    assert np.mean(recalls) > 0.95
    assert all(len(set(row := lists.get_row(code)[0])) == len(row) for code in range(2000))


@pytest.mark.parametrize("is_dense", [False, True])
def test_update_reuses_unchanged_items(fit_state, get_dense_vectors, is_dense):
    titles, matrix = generate_titles(50), np.random.default_rng(0).normal(size=(52, 4))

    def build_index(catalog, previous=None):
        ids = np.array([catalog.get_id(code) for code in range(len(catalog))])
        item_vectors = (matrix, ids) if is_dense else None
        return build_content_index(catalog, item_vectors, previous=previous)

    old_catalog = fit_state([range(40)], titles).catalog
    old = build_index(old_catalog)
    titles |= {3: "w1 unseen", 50: "unseen w2"}
    matrix[3] *= -1
    catalog = fit_state([range(41), [7, 9, 50]], titles).catalog
    codes = np.array([old_catalog.find_code(catalog.get_id(code)) for code in range(len(catalog))])
    index = build_index(catalog, PreviousIndex(old, codes))
    assert index.metadata["changed_count"] == 3
    vectors, old_vectors = get_dense_vectors(index), get_dense_vectors(old)
    assert vectors[0] @ vectors[1] == pytest.approx(old_vectors[7] @ old_vectors[9])
    for code in range(index.active_item_count):
        expected = vectors[: index.active_item_count] @ vectors[code]
        expected[code] = 0
        assert_top_k(*index.neighbours.get_row(code), expected, neighbours.NEIGHBOUR_COUNT)
    rebuilt = build_index(catalog, PreviousIndex(old, np.full(len(codes), -1)))
    np.testing.assert_equal(dict(rebuilt.arrays), dict(build_index(catalog).arrays))


def test_overlay_adds_and_replaces_items(fit_state, get_dense_vectors):
    state = fit_state([[0, 1, 2]], {0: "red lamp", 1: "green tea", 2: "oak table", 3: "tea cup"})
    base = index = build_content_index(state.catalog)
    for codes, titles in (([4], ["zebra"]), ([5, 3], ["zebra", "red lamp"]), ([4], ["zebra tea"])):
        index = apply_overlay(index, np.array(codes), pl.DataFrame({"id": codes, "title": titles}))
    assert (base.item_count, index.item_count) == (4, 6)
    assert_exact_neighbours(index, get_dense_vectors(index))
    retriever = make_retriever(state, index)
    results = [retriever.find_item_neighbours(code, 9, ALLOW_ALL) for code in range(6)]
    assert [result.codes.tolist() for result in results] == [[3], [4], [], [0], [5, 1], [4]]
    assert results[0].scores[0] == pytest.approx(1)


def test_dense_overlay_uses_item_vectors(fit_state):
    state = fit_state([[0, 1]], {0: "a", 1: "b"})
    matrix = np.array([[1.0, 0], [0, 1], [4, 3]])
    index = build_content_index(state.catalog, (matrix, np.arange(2)))
    index = apply_overlay(index, np.array([2, 3]), pl.DataFrame(), (matrix, np.array([2, -1])))
    retriever = make_retriever(state, index)
    assert retriever.find_item_neighbours(2, 9, ALLOW_ALL).scores == pytest.approx([0.8, 0.6])
    assert retriever.find_item_neighbours(1, 9, ALLOW_ALL).codes.tolist() == [2]
    assert index.layered_neighbours.get_row(2)[0].tolist() == [0, 1]
