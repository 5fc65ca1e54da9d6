import json
import pickle
import tracemalloc
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sets import oracle
from sets.oracle import to_id_score_pairs

from pathkin import ConfigError, ConflictError, InputError, SetIndex, StoreError, UnknownIdError
from pathkin.compute.pool import Pool
from pathkin.sets import batch
from pathkin.sets.packed import PackedSets

SETS, WEIGHTS = oracle.generate_sets(0, 60, 6, 5)
QUERY = SETS[0]


def assert_same_index(actual, expected):
    assert actual.ids == expected.ids
    assert actual.scores(QUERY).tolist() == expected.scores(QUERY).tolist()
    assert actual.search(QUERY, k=7) == expected.search(QUERY, k=7)
    assert actual.search_batch(k=2).rows() == expected.search_batch(k=2).rows()
    assert actual.pairs(0.4).rows() == expected.pairs(0.4).rows()


@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 59), max_size=30)), max_size=8))
def test_incremental_changes_equal_rebuild(changes):
    index, expected_sets = SetIndex(), {}
    for step, (is_add, ids) in enumerate(changes):
        if is_add:
            new_sets = {id: SETS[(id + step) % 60] for id in ids}
            index.add(new_sets, replace=True)
            expected_sets |= new_sets
        else:
            index.remove(ids & expected_sets.keys())
            expected_sets = {id: vectors for id, vectors in expected_sets.items() if id not in ids}
    assert_same_index(index, SetIndex(expected_sets))


def test_remove_neither_renumbers_nor_reuses_ids():
    index = SetIndex(SETS[:4])
    index.remove([1, 3])
    assert index.add([SETS[9]]) == [4]
    index.replace("0", SETS[8], WEIGHTS[8])
    assert_same_index(index, SetIndex([SETS[8], SETS[2], SETS[9]], {0: WEIGHTS[8]}, [0, 2, 4]))
    assert 2 in index
    assert 1 not in index


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda index: index.add([QUERY, QUERY], ids=[77, "3"]), "has a set '3' already"),
        (lambda index: index.add([QUERY, QUERY], ids=[77, 77]), "more than one set"),
        (
            lambda index: index.add([QUERY, QUERY * np.nan], ids=[1, 2], replace=True),
            "set 2 contains",
        ),
        (lambda index: index.add([np.ones((2, 5))]), "set 60 have 5 dimensions"),
        (lambda index: index.add([QUERY], ids=[None]), "is empty"),
        (lambda index: index.add([QUERY], ids=[70, 71]), "not as many ids"),
        (lambda index: index.add("sets.parquet"), "from_table"),
        (lambda index: index.remove([5, 600]), "no set '600'"),
        (lambda index: index.replace(600, QUERY), "no set '600'"),
    ],
)
def test_rejected_change_leaves_index_unchanged(change, error):
    index = SetIndex(SETS)
    with pytest.raises((InputError, UnknownIdError), match=error):
        change(index)
    assert_same_index(index, SetIndex(SETS))


def test_ids_round_trip(tmp_path):
    ids = ["007", "7", "9007199254740993", "a/b?c#d", "NA", "null", "Ünï 日本", " 7"]
    index = SetIndex(SETS[:7], ids=ids[:7])
    index.add([SETS[7]], ids=ids[7:])
    index.save(tmp_path / "index")
    index = SetIndex.load(tmp_path / "index")
    assert [index.search(vectors, k=1)[0].id for vectors in SETS[:8]] == ids
    float_ids = np.array([17850.0, 3.0])
    integer_index = SetIndex(SETS[:2], ids=float_ids)
    integer_index.add(SETS[2:3], ids=["4"])
    assert integer_index.ids == [17850, 3, 4]
    for id in ("04", "tent"):
        with pytest.raises(InputError, match=f"integer ids, and '{id}'"):
            integer_index.add(SETS[3:4], ids=[id])
    assert integer_index.ids == [17850, 3, 4]


def test_index_copies_inputs_and_outputs():
    vectors, ids = np.eye(2)[:, None].copy(), np.array([5, 6])
    index = SetIndex(vectors, ids=ids)
    vectors[:], ids[:], index.get(5)[0][:] = 0, 0, 0
    assert to_id_score_pairs(index.search([[1, 0]])) == [(5, 1), (6, 0)]


def test_save_round_trips_and_omits_removed_vectors(tmp_path):
    index = SetIndex(SETS, WEIGHTS, threshold=0.4)
    removed_bytes = index.get(59)[0][0].tobytes()
    for is_present in (True, False):
        index.save(tmp_path / "index")
        stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*.npy"))
        assert (removed_bytes in stored) == is_present
        assert_same_index(loaded := SetIndex.load(tmp_path / "index"), index)
        if is_present:
            index.remove(59)
    assert loaded.add([QUERY]) == [60]


def test_save_rejects_stale_revision_and_foreign_directory(tmp_path):
    SetIndex().save(tmp_path / "index")
    first, row_overrides = SetIndex.load(tmp_path / "index"), SetIndex.load(tmp_path / "index")
    first.add(SETS)
    first.save(tmp_path / "index")
    with pytest.raises(ConflictError):
        row_overrides.save(tmp_path / "index")
    with pytest.raises(StoreError, match="holds other files"):
        first.save(tmp_path)


def test_merges_bound_segment_count_and_survive_pickling():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 4))
    packed = PackedSets.from_flat(vectors[:0], [], None, [])
    for key in range(300):
        packed = packed.merge_sets(
            PackedSets.from_flat(vectors[key : key + 1], [1], None, [2 * key])
        )
        assert len(packed.segments) <= 6
    single_segment = PackedSets.from_flat(vectors, np.ones(300), None, 2 * np.arange(300))
    keys, pool = np.array([4, 5, 598, 9999]), Pool(1)
    actual, expected = (
        pool.concatenate_results(batch.search_batch(sets, keys, 3, pool=pool))
        for sets in (pickle.loads(pickle.dumps(packed)), single_segment)
    )
    assert actual[0].tolist() == [0, 0, 0, 2, 2, 2]
    assert all(map(np.array_equal, actual, expected, strict=True))


@pytest.mark.parametrize("max_set_size", [1, 300])
def test_memory_overhead_is_bounded(max_set_size):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, max_set_size + 1, 200_000 // max_set_size * min(max_set_size, 2))
    sets = np.split(rng.standard_normal((sizes.sum(), 64), np.float32), sizes.cumsum()[:-1])
    SetIndex(sets[:1])
    tracemalloc.start()
    index = SetIndex(sets, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert index.nbytes <= 1.4 * sizes.sum() * 64 * 4
    assert peak <= 2 * sizes.sum() * 64 * 4


def make_long_table():
    rows = [
        {"id": f"s{set_index}", "vector": vector.tolist(), "weight": weight, "row": row}
        for set_index in range(60)
        for row, (vector, weight) in enumerate(
            zip(SETS[set_index], WEIGHTS[set_index], strict=True)
        )
    ]
    return pl.DataFrame(rows).sort("row", maintain_order=True)  # Interleaves the sets' rows.


def write_table(frame, path):
    vectors = np.array(frame["vector"].to_list())
    if path.name == "flat.npz":
        np.savez(path, vectors=vectors, ids=frame["id"].to_list(), weights=frame["weight"])
    elif path.name == "nested.jsonl":
        frame.group_by("id", maintain_order=True).agg(
            vectors="vector", weights="weight"
        ).write_ndjson(path)
    elif path.suffix == ".csv":
        frame.with_columns(vector=pl.Series(map(json.dumps, vectors.tolist()))).write_csv(path)
    else:
        (frame.write_parquet if path.suffix == ".parquet" else frame.write_ndjson)(path)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv", "nested.jsonl", "flat.npz"])
def test_files_give_the_same_index(name, tmp_path):
    expected = SetIndex(SETS, WEIGHTS, [f"s{set_index}" for set_index in range(60)])
    assert_same_index(
        SetIndex.from_table(write_table(make_long_table(), tmp_path / name)), expected
    )


def test_frames_and_arrays_give_the_same_index(tmp_path):
    frame, expected = (
        make_long_table(),
        SetIndex(SETS, WEIGHTS, [f"s{set_index}" for set_index in range(60)]),
    )
    vectors = np.array(frame["vector"].to_list())
    assert_same_index(SetIndex.from_flat(vectors, frame["id"], frame["weight"]), expected)
    table = pd.DataFrame({"owner": frame["id"], "Embedding": list(vectors), "w": frame["weight"]})
    assert_same_index(SetIndex.from_table(table, id="owner", weight="w"), expected)
    wide = frame.drop("vector").hstack(pl.DataFrame(vectors, schema=list("uvwxyz")))
    assert_same_index(SetIndex.from_table(wide, vector=list("uvwxyz")), expected)
    stack = vectors[:30].reshape(10, 3, 6)
    np.save(tmp_path / "stack.npy", stack)
    assert_same_index(SetIndex.from_table(tmp_path / "stack.npy"), SetIndex(list(stack)))
    np.savez(tmp_path / "named.npz", x=SETS[1], y=SETS[2])
    assert_same_index(
        SetIndex.from_table(tmp_path / "named.npz"), SetIndex({"x": SETS[1], "y": SETS[2]})
    )


def test_leading_integer_vector_does_not_truncate_later_floats(tmp_path):
    rows = [{"id": 1, "vector": [1, 0]}, {"id": 2, "vector": [0.6, 0.8]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for source in (rows, tmp_path / "a.jsonl"):
        assert SetIndex.from_table(source).scores([[1, 0]]) == pytest.approx([1, 0.6])


def test_window_averages_rows():
    table = {
        "user": ["a", "b", "a", "a"],
        "vector": np.array([[0.0, 1], [1, 1], [4, 0], [0, 1]]),
        "weight": [4, 1, 1, 3],
        "time": [datetime(2024, 1, day, hour) for day, hour in [(9, 0), (1, 0), (1, 0), (1, 23)]],
    }
    vectors, weights = SetIndex.from_table(table, window="1d").get("a")
    assert vectors == pytest.approx(np.array([[0.8, 0.6], [0, 1]]))
    assert weights.tolist() == [0.5, 0.5]
    with pytest.raises(ConfigError, match="--window"):
        SetIndex.from_table(table, time="time")
    with pytest.raises(InputError, match="no time column"):
        SetIndex.from_table(make_long_table(), window="1d")


@pytest.mark.parametrize(
    ("row_overrides", "message"),
    [
        ({"vector": [1.0]}, "row 2, column 'vector': '1' numbers, where the first vector has 2"),
        ({"vector": None}, "row 2, column 'vector'"),
        ({"vector": [1.0, None]}, "row 2, column 'vector': the vector contains NaN"),
        ({"weight": -1.0}, "row 2, column 'weight': '-1.0' is negative"),
        ({"weight": None}, "row 2, column 'weight'"),
        ({"id": None}, "row 2, column 'id'"),
    ],
)
def test_error_names_invalid_row(row_overrides, message):
    row = {"id": "a", "vector": [1.0, 0.0], "weight": 1.0}
    with pytest.raises(InputError, match=message):
        SetIndex.from_table(pl.DataFrame([row, row | row_overrides]))


def test_invalid_numpy_files_are_rejected(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.save(tmp_path / "flat.npy", QUERY)
    np.savez(tmp_path / "typo.npz", vectors=QUERY, ids=[1] * len(QUERY), weight=WEIGHTS[0])
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "typo.npz").read_bytes()[:200])
    for name, message in [
        ("objects.npy", "without Python objects"),
        ("flat.npy", "no set id for its vectors"),
        ("typo.npz", "has an array 'weight'"),
        ("truncated.npz", "not a complete file"),
        ("absent.npy", "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            SetIndex.from_table(tmp_path / name)
