import numpy as np
import polars as pl
import pytest

import pathkin

HISTORIES = {"p": "a", "q": "b", "r": "c"}
IDS, MATRIX = list("abc"), np.array([[1.0, 0], [3, 4], [0, 1]])
LIST_COLUMN_TABLE = pl.DataFrame({"title": list("ABC"), "item_id": IDS, "embedding": MATRIX})
WIDE_TABLE = pl.DataFrame({"id": IDS, "x": MATRIX[:, 0], "y": MATRIX[:, 1]})


def get_neighbour_scores(model, user):
    return {hit.id: hit.score for hit in model.similar_users(user)}


@pytest.mark.parametrize(
    "vectors",
    [
        dict(zip(IDS, MATRIX.tolist(), strict=True)),
        (IDS, MATRIX.astype(int)),
        (np.array(IDS), np.asfortranarray(MATRIX * 1e200)),
        (IDS, (MATRIX * 1e-30).astype(np.float32)),
        LIST_COLUMN_TABLE,
        WIDE_TABLE,
        WIDE_TABLE.to_pandas(),
    ],
)
def test_in_memory_formats_are_accepted(fit_personas, vectors):
    assert get_neighbour_scores(
        fit_personas(HISTORIES, item_vectors=vectors), "q"
    ) == pytest.approx({"r": 0.8, "p": 0.6})


def test_file_formats_are_accepted(fit_personas, tmp_path):
    LIST_COLUMN_TABLE.write_parquet(tmp_path / "lists.parquet")
    LIST_COLUMN_TABLE.write_ndjson(tmp_path / "lists.jsonl")
    WIDE_TABLE.write_csv(tmp_path / "wide.csv")
    for path in tmp_path.iterdir():
        assert get_neighbour_scores(
            fit_personas(HISTORIES, item_vectors=path), "q"
        ) == pytest.approx({"r": 0.8, "p": 0.6})


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ({"a": [1, np.nan]}, "item 'a'.*NaN"),
        ({"a": [1, 0], "b": [1]}, "one length"),
        ({"a": "text"}, "list of numbers"),
        ({}, "list of numbers"),
        ({"z": [1, 0]}, "No id in item_vectors"),
        ((["a", "a"], np.eye(2)), "'a'.*twice"),
        ((["a", None], np.eye(2)), "Vector 2.*no id"),
        ((["a"], np.eye(2)), "1 ids and 2 vectors"),
        (WIDE_TABLE.with_columns(y=pl.lit("tall")), "column 'y'"),
        (WIDE_TABLE.with_columns(y=pl.Series([1, None, 1])), "item 'b'"),
        (WIDE_TABLE["id"].to_frame(), "one column per dimension"),
        (pl.DataFrame({"id": IDS, "v": [[1], [1, 2], None]}), "one length"),
    ],
)
def test_invalid_vectors_are_rejected(fit_personas, vectors, message):
    with pytest.raises(pathkin.InputError, match=message):
        fit_personas(HISTORIES, item_vectors=vectors)


def test_missing_vector_is_folded_in_and_zero_vector_is_kept(fit_personas, caplog):
    model = fit_personas({"p": "axz", "q": "x", "r": "z"}, item_vectors={"a": [1, 0], "z": [0, 0]})
    assert get_neighbour_scores(model, "p") == pytest.approx({"q": 1})
    assert "no vector for 1 item" in caplog.text


def test_unused_vectors_are_stored_for_updates(fit_personas, tmp_path):
    fit_personas({"p": "a"}, item_vectors=(IDS, MATRIX)).save(tmp_path / "model")
    model = pathkin.load(tmp_path / "model").update([{"user": "q", "item": "b"}])
    assert get_neighbour_scores(model, "q") == pytest.approx({"p": 0.6})
