import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sets import oracle
from sets.oracle import rank_scores, to_id_score_pairs
lazy from llvmlite import binding
lazy from sklearn.cluster import DBSCAN
lazy from sklearn.metrics import silhouette_score

from pathkin import ConfigError, InputError, SetIndex, UnknownIdError
from pathkin.sets import scan, tuning

COLLECTIONS = oracle.build_collection_strategy(st.sampled_from([2, 17, 18, 120]))


def group_rows_by_query(frame):
    results_by_query = {}
    for query, rank, id, score in frame.iter_rows():
        results_by_query.setdefault(query, []).append((id, score))
        assert rank == len(results_by_query[query])
    return results_by_query


@given(COLLECTIONS, st.sampled_from([1e-6, 0.31]))
def test_scores_match_the_oracle(collection, threshold):
    (query, *sets), (query_weights, *weights) = collection
    expected = [
        oracle.compute_score(query, vectors, query_weights, set_weights, threshold)
        for vectors, set_weights in zip(sets, weights, strict=True)
    ]
    scores = SetIndex(sets, weights, threshold=threshold).scores(query, query_weights)
    assert scores == pytest.approx(expected, abs=1e-5)


@given(COLLECTIONS, st.sampled_from([0, 1, 2, 10, 500]), st.sampled_from([0, 1e-6, 0.5, 1]))
def test_search_equals_the_full_scan(collection, k, threshold):
    (query, *sets), (query_weights, *weights) = collection
    index = SetIndex(sets, weights, threshold=threshold)
    expected = rank_scores(index.scores(query, query_weights), k)
    assert to_id_score_pairs(index.search(query, query_weights, k)) == expected
    assert (
        group_rows_by_query(index.search_batch([query], [query_weights], k)).get(0, []) == expected
    )


@pytest.mark.parametrize("distribution", oracle.DISTRIBUTIONS)
@pytest.mark.parametrize("dimensions", [5, 513])
def test_results_are_independent_of_threads_and_chunk_sizes(distribution, dimensions, monkeypatch):
    sets, weights = oracle.generate_sets(1, 700, dimensions, 5, distribution)
    matrix = SetIndex(sets, weights, threads=1).matrix()
    for name in ("MIN_THREAD_WORK", "MAX_BUFFERED_BOUNDS", "CHUNK_VALUES", "MAX_JOB_WORK"):
        monkeypatch.setattr(tuning, name, 1500)
    index = SetIndex(sets, weights, threads=3)
    results_by_query = group_rows_by_query(index.search_batch(k=3))
    for set_index in range(0, 700, 23):
        assert (
            index.scores(sets[set_index], weights[set_index]).tolist() == matrix[set_index].tolist()
        )
        assert to_id_score_pairs(
            index.search(sets[set_index], weights[set_index], 3)
        ) == rank_scores(matrix[set_index], 3)
        assert to_id_score_pairs(index.search(*index.get(set_index), 3)) == rank_scores(
            matrix[set_index], 3
        )
        assert results_by_query[set_index] == rank_scores(
            matrix[set_index], 3, set(range(700)) - {set_index}
        )


@pytest.mark.parametrize("dimensions", [64, 512])
def test_bound_holds_for_worst_case_quantization(dimensions):
    # Every small element of `best_vector` rounds down by almost half a step, parallel to the query.
    query = np.r_[0, np.ones(dimensions - 1)]
    best_vector = np.r_[127, np.full(dimensions - 1, 0.499)]
    decoys = [np.r_[127, np.arange(1, dimensions) < 0.48 * dimensions]] * 400
    sets = [[vector] for vector in [*decoys, best_vector]]
    assert SetIndex(sets).search([query], k=1)[0].id == 400
    # The same for the query's quantization error, with a small cosine that quantizes to 0.
    decoys = [np.r_[0.2, np.resize([1, -1], dimensions - 1)]] * 400
    index = SetIndex([[vector] for vector in [*decoys, query]])
    assert index.search_batch([[best_vector]], k=1)["id"][0] == 400


def test_bound_holds_for_cosines_near_threshold():
    cosines = 0.5 + np.random.default_rng(0).normal(size=600) * 3e-7
    sets = [[[cosine, np.sqrt(1 - cosine * cosine), 0]] for cosine in cosines]
    index = SetIndex(sets, threshold=0.5)
    scores = index.scores([[1, 0, 0]])
    assert set(scores.round(2)) == {0.25, 0.5}
    for k in (1, 200, 400):
        assert to_id_score_pairs(index.search([[1, 0, 0]], k=k)) == rank_scores(scores, k)


@pytest.mark.parametrize(("dimensions", "max_fraction"), [(64, 0.03), (768, 0.25)])
def test_bounds_prune_most_sets(dimensions, max_fraction, monkeypatch):
    rng = np.random.default_rng(0)
    index = SetIndex(rng.standard_normal((3000, 7, dimensions), np.float32), threads=1)
    query = rng.normal(size=(7, dimensions))
    calls, update_top_k = [], scan._update_top_k
    monkeypatch.setattr(
        scan, "_update_top_k", lambda *args: calls.append(args[-2]) or update_top_k(*args)
    )
    kth_score = index.search(query, k=10)[-1].score
    bounds = calls[0].bounds.ravel()[:3000]
    assert (bounds >= index.scores(query)).all()
    assert (bounds >= kth_score).mean() < max_fraction


def test_padding_lanes_do_not_affect_results():
    rng = np.random.default_rng(0)
    index = SetIndex([rng.random((size, 9)) + 0.1 for size in (1, 300, 2)])
    for size in (1, 300):
        opposite_query = -rng.random((size, 9))
        assert to_id_score_pairs(index.search(opposite_query)) == [(0, 0), (1, 0), (2, 0)]
    scores = SetIndex([[[1, 0], [0, -1]], np.ones((300, 2))]).scores([[1, 0], [-1, 1], [-1, 1]])
    assert scores[0] == pytest.approx(1 / 3 * 2 / 3)


def test_weight_below_float32_range_stays_positive():
    a, b = [[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, 1]]
    assert SetIndex([a], [[1, 1e-60]]).scores(b, [1, 1e-60]) == pytest.approx([2 / 3])
    assert SetIndex([a], [[1, 0]]).scores(b, [1, 0]) == pytest.approx([1])


@pytest.fixture(scope="module")
def search_case():
    sets, weights = oracle.generate_sets(2, 150, 8, 6)
    index = SetIndex(sets, weights)
    return index, sets[0], index.scores(sets[0])


def test_filters_apply_before_top_k(search_case):
    index, query, scores = search_case
    order = [set_index for set_index, _ in rank_scores(scores, 150)]
    assert (
        to_id_score_pairs(index.search(query, k=5, exclude=order[:40]))
        == rank_scores(scores, 45)[40:]
    )
    only = [*order[-3:], "no such set"]
    assert to_id_score_pairs(index.search(query, k=5, only=only)) == rank_scores(scores, 150)[-3:]
    assert index.search(query, only=[]) == []
    frame = index.search_batch([query], k=2, only=order[100:], exclude=[order[100]])
    assert frame["id"].to_list() == order[101:103]


def test_min_score_is_inclusive_to_the_last_bit(search_case):
    index, query, scores = search_case
    fourth = float(np.sort(scores)[-4])
    assert len(index.search(query, min_score=fourth)) == 4
    assert len(index.search(query, min_score=np.nextafter(fourth, 1))) == 3
    assert index.search(query, min_score=1e300) == []
    assert len(index.search(query, k=10**30, min_score=-5)) == 150


def test_invalid_options_are_rejected(search_case):
    index, query, _ = search_case
    with pytest.raises(ConfigError, match="k must"):
        index.search(query, k=-1)
    with pytest.raises(ConfigError, match="min_score"):
        index.pairs(float("nan"))
    with pytest.raises(ConfigError, match="either sets"):
        index.search_batch([query], ids=[1])
    with pytest.raises(UnknownIdError, match="no set '999'"):
        index.search_batch(ids=[999])
    with pytest.raises(InputError, match="3 dimensions"):
        index.search_batch([[[1, 2, 3]]])


def test_search_batch_returns_query_ids(search_case):
    index, query, scores = search_case
    assert index.search_batch({"q": query}, k=1).rows() == [("q", 1, *rank_scores(scores, 1)[0])]
    assert index.search_batch(ids=[9, 4, 9], k=2)["query"].to_list() == [9, 9, 4, 4, 9, 9]
    for empty in (index.search_batch(ids=[]), index.search_batch([]), index.search_batch(k=0)):
        assert (empty.columns, empty.height) == (["query", "rank", "id", "score"], 0)


@given(COLLECTIONS, st.sampled_from([0, 0.3, 0.9]))
def test_pairs_match_matrix(collection, min_score):
    index = SetIndex(*collection)
    matrix = index.matrix()
    assert (matrix == matrix.T).all()
    all_pairs = [(a, b, float(matrix[a, b])) for a, b in combinations(range(len(index)), 2)]
    expected = sorted(
        (pair for pair in all_pairs if pair[2] >= min_score), key=lambda pair: -pair[2]
    )
    assert index.pairs(min_score).rows() == expected


def test_scikit_learn_accepts_distance_matrix():
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(2, 3, 32))
    index = SetIndex(
        [centroids[set_index % 2] + rng.normal(size=(3, 32)) / 9 for set_index in range(30)]
    )
    distances = index.matrix(range(10, 30), distances=True)
    labels = DBSCAN(eps=0.2, metric="precomputed").fit_predict(distances)
    assert labels.tolist() == [0, 1] * 10
    assert silhouette_score(distances, labels, metric="precomputed") > 0.9
    assert index.matrix([3, 1], [2, 2, 0]).tolist() == index.matrix()[[3, 1]][:, [2, 2, 0]].tolist()


def test_oversized_matrix_is_rejected():
    with pytest.raises(ConfigError, match="exceeds the limit"):
        SetIndex(np.ones((50_001, 1, 1))).matrix()


def test_explain_matches_index_scores(search_case):
    index, query, scores = search_case
    assert index.explain(query, 7).score == pytest.approx(scores[7], abs=1e-6)
    assert index.explain("3", 7).score == pytest.approx(index.matrix([3], [7])[0, 0], abs=1e-6)


def test_concurrent_searches_agree(search_case):
    index, query, scores = search_case
    with ThreadPoolExecutor(16) as executor:
        results = list(executor.map(lambda _: to_id_score_pairs(index.search(query)), range(64)))
    assert results == [rank_scores(scores, 10)] * 64


CHECK_PROGRAM = """
import numpy as np
from sets import oracle
from pathkin import SetIndex

saved = SetIndex.load({path!r})
sets, weights = oracle.generate_sets(3, 90, 515, 19, "outlier")
for index in saved, SetIndex(sets, weights):
    batch_ids = index.search_batch(sets, weights, k=4)["id"].to_list()
    for set_index in range(0, 90, 4):
        scores = index.scores(sets[set_index], weights[set_index])
        expected = [
            oracle.compute_score(sets[set_index], vectors, weights[set_index], set_weights)
            for vectors, set_weights in zip(sets, weights)
        ]
        assert np.allclose(scores, expected, rtol=0, atol=1e-5)
        top_hits = oracle.rank_scores(scores, 4)
        hits = index.search(sets[set_index], weights[set_index], 4)
        assert oracle.to_id_score_pairs(hits) == top_hits
        assert batch_ids[4 * set_index : 4 * set_index + 4] == [id for id, _ in top_hits]
"""


@pytest.mark.parametrize("features", ["", "+avx2,+fma", "+avx2,+avxvnni", "+avx512f,+avx512bw"])
def test_other_instruction_sets_match_oracle_and_load_saved_index(features, tmp_path):
    host = binding.get_host_cpu_features()
    if not all(host.get(name[1:]) for name in features.split(",") if name):
        pytest.skip(f"this {platform.machine()} processor lacks {features}")
    SetIndex(*oracle.generate_sets(3, 90, 515, 19, "outlier")).save(tmp_path / "index")
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    process = subprocess.run(
        [sys.executable, "-c", CHECK_PROGRAM.format(path=str(tmp_path / "index"))],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
