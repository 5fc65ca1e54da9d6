import numpy as np
import polars as pl
import pytest

from pathkin.store.ids import IdIndex


@pytest.mark.parametrize("size", [400, 200_000])  # Join, and binary search.
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_vectorized_lookup_matches_scalar_lookup(size, dtype):
    generator = np.random.default_rng(0)
    known_ids = pl.Series(generator.permutation(size) * 2 - 10).cast(dtype)
    numbers = [*generator.integers(-20, 3 * size, 300).tolist(), 0, 2**63 - 1]
    edge_cases = [None, "", "004", "+4", " 4 ", "4.0", 4.0, "-0", "x", 2**70, np.int8(6)]
    unsigned_ids = np.array([*map(abs, numbers), 2**64 - 2], np.uint64)
    codes = {str(id): code for code, id in enumerate(known_ids)}
    ids = IdIndex(known_ids)
    assert ids.find_codes(numbers).tolist() == [codes.get(str(n), -1) for n in numbers]
    for requested_ids in (
        numbers + edge_cases,
        pl.Series([*numbers, None]),
        unsigned_ids,
        list(map(str, numbers)),
    ):
        assert ids.find_codes(requested_ids).tolist() == [ids.find_code(id) for id in requested_ids]
