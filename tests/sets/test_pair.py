import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sets import oracle

from pathkin import ConfigError, InputError, SetIndex, matrix_similarity, set_similarity
from pathkin.sets import Match, explain_pair, input_validation, pair, scan, segment

PAIRS = oracle.build_collection_strategy(st.just(2))


@pytest.mark.parametrize(
    ("matrix", "weights_a", "weights_b", "expected"),
    [
        ([[1, 0.1], [0.1, 1]], [7, 3], [21, 9], 1),
        ([[0.3]], [2], [5], 0.3),
        ([[1, 0]], [1], [1, 1], 1 / 2),
        ([[1, 0], [0, 0]], [1, 1], [1, 1], 1 / 3),
        ([[0.2, 0.3], [0.1, 0]], [7, 3], [10, 2], 0.19),
        ([[1, 0, 0.3], [0, 1, 0.4]], [7, 3], [7, 3, 5], 0.786667),
        ([[0.9, 0.01], [0.01, 0.9]], [999, 1], [1, 999], 0.01089),
    ],
)
def test_reference_values(matrix, weights_a, weights_b, expected):
    assert matrix_similarity(matrix, weights_a, weights_b) == pytest.approx(expected, abs=5e-7)
    distances = 1 - np.array(matrix)
    assert matrix_similarity(distances, weights_a, weights_b, distances=True) == pytest.approx(
        expected, abs=5e-7
    )


@given(PAIRS, st.sampled_from([1e-6, 0.31]))
def test_set_similarity_matches_oracle(set_pair, threshold):
    (a, b), (weights_a, weights_b) = set_pair
    expected = pytest.approx(oracle.compute_score(a, b, weights_a, weights_b, threshold), abs=1e-12)
    assert set_similarity(a, b, weights_a, weights_b, threshold=threshold) == expected
    assert (
        set_similarity(sparse.csr_matrix(a), b, weights_a, weights_b, threshold=threshold)
        == expected
    )


@given(PAIRS)
def test_score_is_symmetric_bounded_and_invariant_to_order_and_scale(set_pair):
    (a, b), (weights_a, weights_b) = set_pair
    score = set_similarity(a, b, weights_a, weights_b)
    assert 0 <= score <= 1
    assert set_similarity(b, a, weights_b, weights_a) == pytest.approx(score, abs=1e-14)
    assert set_similarity(a[::-1], b, weights_a[::-1], weights_b) == pytest.approx(score, abs=1e-14)
    assert set_similarity(a * 3, b, weights_a * 4e307, weights_b * 1e-300) == pytest.approx(
        score, abs=1e-14
    )
    if a.any(axis=1).all():
        assert set_similarity(a, a, weights_a, weights_a) == pytest.approx(1, abs=1e-14)


@given(PAIRS)
def test_explanation_terms_reproduce_score(set_pair):
    (a, b), (weights_a, weights_b) = set_pair
    explanation = explain_pair(a, b, weights_a, weights_b)
    assert explanation.score == set_similarity(a, b, weights_a, weights_b)
    assert sum(match.gave for match in explanation.matches) * explanation.decay == pytest.approx(
        explanation.score
    )
    sides = [
        (explanation.unmatched_a, np.count_nonzero(weights_a)),
        (explanation.unmatched_b, np.count_nonzero(weights_b)),
    ]
    assert explanation.decay == max(
        (size - len(unmatched) + 1) / (size + 1) for unmatched, size in sides
    )


def test_explanation_reports_row_indices():
    explanation = explain_pair(
        [[0, 0, 1], [1, 0, 0]], [[0, 1, 0], [0, 1, 0], [2, 0, 0]], None, [1, 2, 1]
    )
    assert explanation.matches == (Match(a=1, b=2, cosine=1, weight=0.25, gave=0.25),)
    assert (explanation.unmatched_a, explanation.unmatched_b, explanation.decay) == (
        (0,),
        (0, 1),
        2 / 3,
    )


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


ARRAY_CONVERSIONS = {
    "float16": lambda array: array.astype(np.float16),
    "float32": lambda array: array.astype(np.float32),
    "int8": lambda array: array.astype(np.int8),
    "big-endian": lambda array: array.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "read-only": copy_read_only,
    "small-float32": lambda array: (array * 1e-30).astype(np.float32),
    "large-float32": lambda array: (array * 1e30).astype(np.float32),
    "small-float64": lambda array: array * 1e-300,
    "large-float64": lambda array: array * 1e300,
}


@pytest.mark.parametrize("dimensions", [1, 3, 65, 1000])
@pytest.mark.parametrize("convert", ARRAY_CONVERSIONS.values(), ids=ARRAY_CONVERSIONS)
def test_score_is_independent_of_dtype_and_layout(convert, dimensions):
    rng = np.random.default_rng(dimensions)
    a, b = (rng.integers(-90, 100, (size, dimensions)).astype(float) for size in (14, 11))
    originals = [a, b, np.arange(14.0), np.arange(1.0, 12)]
    expected = pytest.approx(oracle.compute_score(*originals), abs=1e-6)
    a, b, weights_a, weights_b = converted = [convert(array) for array in originals]
    copies = [array.copy() for array in converted]
    assert set_similarity(a, b, weights_a, weights_b) == expected
    assert SetIndex([b], [weights_b]).scores(a, weights_a)[0] == expected
    assert SetIndex.from_flat(b, [5] * 11, weights_b).search(a, weights_a)[0].score == expected
    assert all(map(np.array_equal, converted, copies, strict=True))
    kernels = [
        input_validation.normalize_vectors,
        pair._compute_score_terms,
        segment._quantize_rows,
        scan._fill_slot_scores,
        scan._update_top_k,
    ]
    assert [len(kernel.dispatcher.signatures) for kernel in kernels] == [1] * 5


def test_sparse_rows_stay_sparse_and_unchanged():
    a = sparse.csr_array(([3.0, 4.0], [5, 10**7 - 1], [0, 2]), shape=(1, 10**7))
    b = sparse.coo_array(([1, 1], ([0, 0], [5, 5])), shape=(1, 10**7))
    assert set_similarity(a, b) == pytest.approx(0.6)
    assert a.data.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("b", "weights", "message"),
    [
        ([[1, 0], [np.nan, 0]], None, "Vector 1 of set b contains NaN"),
        ([[np.inf, 0]], None, "Vector 0 of set b contains NaN or infinity"),
        (sparse.csr_array([[1, 0], [np.nan, 0]]), None, "Vector 1 of set b contains NaN"),
        ([[1, 0], [0, 1]], [1, -1], "Weight 1 of set b is -1"),
        ([[1, 0]], [np.nan], "Weight 0 of set b is nan"),
        ([[1, 0]], [0], "Every weight of set b is 0"),
        ([[1, 0]], [1, 2], "weights of set b have shape"),
        (np.empty((0, 2)), None, "set b: it is empty"),
        ([[1, 0, 0]], None, "set b have 3 dimensions"),
        ([1, 0], None, "set b have shape"),
        ([[1, 0], [1]], None, "set b are not real numbers"),
        ([["1", "0"]], None, "set b are not real numbers"),
        ([[1j, 0]], None, "set b are not real numbers"),
    ],
)
def test_error_names_invalid_set(b, weights, message):
    with pytest.raises(InputError, match=message):
        set_similarity([[1, 0]], b, None, weights)
    with pytest.raises(InputError, match=message.replace("set b", "set 'b'")):
        SetIndex([[[1, 0]], b], [None, weights], ["a", "b"])
    with pytest.raises(InputError, match=message.replace("set b", "the query")):
        SetIndex([[[1, 0]]]).search(b, weights)


def test_invalid_matrix_or_threshold_is_rejected():
    with pytest.raises(InputError, match=r"Row 0, column 1 .* distances=True"):
        matrix_similarity([[0.5, 7]])
    with pytest.raises(InputError, match="Row 0, column 0 of the matrix is nan"):
        matrix_similarity([[np.nan]], distances=True)
    with pytest.raises(ConfigError, match="threshold"):
        set_similarity([[1]], [[1]], threshold=-1)
