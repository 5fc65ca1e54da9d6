from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl
import pytest

import pathkin


@pytest.mark.parametrize(
    ("arguments", "compute_expected"),
    [
        ("similar --method cosine", lambda model: model.similar_items_batch(k=3, method="cosine")),
        ("similar --exclude 1", lambda model: model.similar_items_batch(k=3, exclude=[1])),
        ("recommend --repeats", lambda model: model.recommend_batch(k=3, repeats=True)),
        (
            "kin --only 1 --only 2 --exclude 2",
            lambda model: model.similar_users_batch(k=3, only=[1]),
        ),
        ("kin", lambda model: model.similar_users_batch(k=3)),
    ],
)
def test_export_matches_batch_query(cli, films, arguments, compute_expected):
    result = cli(f"export {films.model_path} {arguments} -k 3 -o out.parquet")
    assert (result.exit_status, result.stdout) == (0, "")
    assert pl.read_parquet("out.parquet").equals(compute_expected(films.model))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("similar -o log.csv", "the input"),
        ("similar -o out.txt", ".parquet"),
        ("similar -o missing/out.csv", "Cannot write"),
        ("similar --repeats -o out.csv", "does not support --repeats"),
        ("kin --where a=b -o out.csv", "does not support --where"),
        ("similar --method ranker -o out.csv", "paths, cosine"),
        ("similar --where colour=red -o out.csv", "colour"),
    ],
)
def test_rejected_export_modifies_no_files(cli, small_log, tmp_path, arguments, expected):
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert expected in cli(f"export log.csv {arguments}").error_message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_fit_and_export_share_one_cluster_client(cli, small_log, monkeypatch):
    calls = []
    client = object()
    original_fit = pathkin.fit

    @contextmanager
    def connect_mock_cluster(address):
        calls.append(address)
        yield client
        calls.append("closed")

    def fit_locally(events, *, cluster, **options):
        calls.append(cluster)
        batch = original_fit(events, **options).similar_items_batch()
        return SimpleNamespace(
            similar_items_blocks=lambda cluster, **_: calls.append(cluster) or [batch]
        )

    monkeypatch.setattr("pathkin.cluster.connect", connect_mock_cluster)
    monkeypatch.setattr(pathkin, "fit", fit_locally)
    assert cli("export log.csv similar --cluster local -o out.csv").exit_status == 0
    assert calls == ["local", client, client, "closed"]
