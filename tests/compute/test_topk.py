import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pathkin.compute import topk
from pathkin.compute.jit import compile_kernel


@compile_kernel
def pack_and_unpack_scores(scores, keys, unpacked_scores):
    for code in range(len(scores)):
        keys[code] = topk.pack_key(scores[code], code)
        unpacked_scores[topk.unpack_code(keys[code])] = topk.unpack_score(keys[code])


@given(st.lists(st.floats(width=32, allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0])))
def test_packed_keys_order_by_score_then_code(scores):
    keys, unpacked_scores = np.empty(len(scores), np.int64), np.empty(len(scores), np.float32)
    pack_and_unpack_scores(np.array(scores, np.float32), keys, unpacked_scores)
    assert unpacked_scores.tolist() == scores
    assert np.argsort(keys).tolist() == sorted(range(len(scores)), key=lambda code: -scores[code])


@given(st.integers(0, 3000), st.integers(0, 3100), st.integers(0, 9))
def test_select_and_sort_return_smallest_keys(key_count, k, seed):
    values = np.random.default_rng(seed).permutation(key_count) - 50
    expected = sorted(values)[:k]
    keys = np.concatenate([values, np.zeros(topk.SORT_SCRATCH_SLOTS, np.int64)])
    assert sorted(keys[: topk.select_smallest_keys(keys, key_count, k)]) == expected
    if 0 < k <= key_count:
        assert keys[k - 1] == expected[-1]
    keys[:key_count] = values
    assert keys[: topk.sort_smallest_keys(keys, key_count, k)].tolist() == expected


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3), max_size=300))
def test_argsort_values_matches_stable_sort(values):
    actual = topk.argsort_values(np.array(values, np.int64))
    assert actual.tolist() == sorted(range(len(values)), key=values.__getitem__)


@given(st.lists(st.floats(width=32, allow_nan=False), max_size=100), st.integers(0, 100))
def test_sort_smallest_keys_accepts_any_packed_score(scores, k):
    keys = np.zeros(len(scores) + topk.SORT_SCRATCH_SLOTS, np.int64)
    pack_and_unpack_scores(np.array(scores, np.float32), keys, np.empty(len(scores), np.float32))
    expected = sorted(keys[: len(scores)])[:k]
    assert keys[: topk.sort_smallest_keys(keys, len(scores), k)].tolist() == expected
