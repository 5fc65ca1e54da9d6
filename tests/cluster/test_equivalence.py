"""A cluster gives the same results and errors as one machine."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pathkin
from pathkin.events import partitions

EXACT_METHODS = ["paths", "cosine"]


def assert_same_frame(expected, actual):
    assert expected.height
    assert_frame_equal(expected, actual, check_exact=True)


def assert_same_fit(source, client, **options):
    local = pathkin.fit(source, parts=EXACT_METHODS, **options)
    remote = pathkin.fit(source, parts=EXACT_METHODS, cluster=client, **options)
    for method in EXACT_METHODS:
        assert_same_frame(
            *(model.similar_items_batch(k=30, method=method) for model in (local, remote))
        )
    assert_same_frame(*(model.recommend_batch(method="paths") for model in (local, remote)))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("pathkin.cluster.shuffle.BLOCK_ROWS", 1 << 15)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 2500)


@pytest.fixture
def log_directory(events, tmp_path):
    log_directory = tmp_path / "log"
    log_directory.mkdir()
    for index, shard in enumerate(events.iter_slices(2000)):
        shard.write_parquet(log_directory / f"part-{index}.parquet")
    return log_directory


def test_batches_match_for_fitted_and_loaded_models(client, log_directory, tmp_path):
    local, remote = pathkin.fit(log_directory), pathkin.fit(log_directory, cluster=client)
    remote.save(tmp_path / "model")
    loaded = pathkin.load(tmp_path / "model")
    for name, options in [
        ("similar_items_batch", {"method": "paths"}),
        ("similar_items_batch", {"method": "cosine", "exclude": [0]}),
        ("recommend_batch", {}),
        ("recommend_batch", {"method": "cosine", "histories": [[1, 2], [3]]}),
        ("similar_users_batch", {}),
    ]:
        expected = getattr(local, name)(**options)
        assert_same_frame(expected, getattr(remote, name)(cluster=client, **options))
        assert_same_frame(expected, getattr(loaded, name)(cluster=client, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"length": "probability", "session_gap": "1h", "min_support": 2},
        {"length": "cosine", "ties": "basket"},
        {"length": lambda edges: 1 / edges["users"], "time": False, "rating": False},
    ],
)
def test_fit_options_match(client, log_directory, options):
    assert_same_fit(log_directory, client, **options)


def test_fit_partitions_one_parquet_file(client, events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers have a different working directory.
    events.write_parquet("log.parquet", row_group_size=1000)
    assert_same_fit("log.parquet", client)


def test_fit_accepts_in_memory_table(client, events):
    assert_same_fit(events, client)


def test_fit_accepts_mixed_formats_and_schemas(client, events, tmp_path, caplog):
    unrated, string_items, sessions, typed = events.iter_slices(2250)
    unrated.drop("rating").write_parquet(tmp_path / "1.parquet")
    string_items.with_columns(item="x" + pl.col("item").cast(pl.String)).write_csv(
        tmp_path / "2.csv"
    )
    (tmp_path / "3.csv").touch()
    sessions.rename({"user": "session"}).write_ndjson(tmp_path / "4.jsonl")
    event_types = pl.Series(["like", "view"] * 1125)
    typed.drop("rating").with_columns(type=event_types).write_parquet(tmp_path / "5.parquet")
    assert_same_fit(tmp_path, client, type_ratings={"like": 5})
    assert caplog.text.count("3.csv is empty") == 2
    assert caplog.text.count("unrated: ['view']") == 2


def test_model_is_usable_after_client_closes(client, log_directory, events):
    with pathkin.cluster.connect(client.scheduler.address) as temporary_client:
        remote = pathkin.fit(log_directory, parts=EXACT_METHODS, cluster=temporary_client)
    local = pathkin.fit(log_directory, parts=EXACT_METHODS)
    new_events = events.head(50).with_columns(pl.col("user") + 1)
    assert_same_frame(
        *(
            model.update(new_events).forget(users=[3]).similar_items_batch()
            for model in (local, remote)
        )
    )


def test_set_index_batches_match(client):
    rng = np.random.default_rng(0)
    sets = [rng.integers(0, 3, (size, 8)) + 0.5 for size in rng.integers(1, 6, 300)]
    index = pathkin.SetIndex(sets + sets[:50])
    assert_same_frame(index.search_batch(k=5), index.search_batch(k=5, cluster=client))
    assert_same_frame(index.search_batch(sets[:9]), index.search_batch(sets[:9], cluster=client))
    assert_same_frame(index.pairs(0.9), index.pairs(0.9, cluster=client))
    assert np.array_equal(index.matrix(), index.matrix(cluster=client))


@pytest.mark.parametrize(
    ("second_file", "options"),
    [
        ("user,item,time,rating\n1,2,5,3\n1,3,6,lots\n", {}),
        ("user,item\n1,2\n", {}),
        ("user,colour\n1,2\n", {}),
        ("user,item,time\n1,2,5\n", {"type_ratings": {"like": 1}}),
    ],
)
def test_invalid_file_errors_match(client, tmp_path, monkeypatch, second_file, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("user,item,time\n1,2,3\n")
    (tmp_path / "b.csv").write_text(second_file)
    assert_same_error(["a.csv", "b.csv"], client, **options)


@pytest.mark.parametrize("text", ["", "user,item\n", "user,item\n1,\n"])
def test_empty_log_errors_match(client, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert_same_error(tmp_path, client)


def test_invalid_row_in_later_partition_has_file_row_number(client, events, tmp_path, caplog):
    ratings = events["rating"].cast(pl.String).scatter([6000, 8000], "lots")
    events.with_columns(ratings).write_parquet(tmp_path / "log.parquet")
    assert "row 6001" in assert_same_error(tmp_path, client)
    assert_same_fit(tmp_path, client, skip_bad_rows=True)
    local, remote = (message for message in caplog.messages if "Skipped 2 rows" in message)
    assert local == remote


def assert_same_error(source, client, **options):
    messages = []
    for cluster in (None, client):
        with pytest.raises(pathkin.InputError) as error_info:
            pathkin.fit(source, cluster=cluster, **options)
        messages.append(str(error_info.value))
    assert messages[0] == messages[1]
    return messages[0]


@pytest.mark.parametrize(
    ("times", "formats"),
    [
        (["1700000000", "1700000000000"], "as s, .* as ms"),
        (["25/01/2024", "01/26/2024"], "as day-first, .* as month-first"),
    ],
)
def test_fit_rejects_inconsistent_time_formats(client, tmp_path, times, formats):
    for index, time in enumerate(times):
        (tmp_path / f"{index}.csv").write_text(f"user,item,time\n1,2,{time}\n")
    with pytest.raises(pathkin.InputError, match=f"0.csv.*{formats}.*--time-format"):
        pathkin.fit(tmp_path, cluster=client)
