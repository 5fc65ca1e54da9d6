"""Workers read a log as one process does: the same events, titles and schema."""

import polars as pl
import pytest

from pathkin import InputError, read_events
from pathkin.cluster.shuffle import SpillingPool
from pathkin.events.distributed import read_log_on_workers

HEADER = "invoice,customer,sku,description,qty,date\n"


@pytest.fixture
def pool(client):
    with SpillingPool(client, 1) as pool:
        yield pool


def write_files(directory, *bodies):
    for index, body in enumerate(bodies):
        (directory / f"{index}.csv").write_text(HEADER + body)
    return directory


def test_orders_titles_and_date_order(pool, tmp_path):
    write_files(
        tmp_path,
        "1,a,x,,1,01/02/2024 10:00\n1,,y,Mug,1,01/02/2024 10:01\n2,,x,Tea,1,01/03/2024 10:00\n",
        "2,,y,Cup,3,01/03/2024 10:00\n3,a,x,Tea,-1,01/13/2024 10:00\n",
    )
    expected = read_events(tmp_path)
    encoded_events, metadata = read_log_on_workers(tmp_path, {}, None, pool)
    assert encoded_events.time.tolist() == expected.frame["time"].to_list()
    assert dict(metadata.titles.rows()) == dict(expected.titles.rows()) == {"x": "Tea", "y": "Mug"}
    assert (metadata.schema, metadata.notes) == (expected.schema, expected.notes)
    assert metadata.is_order_lines
    assert encoded_events.quantity.tolist() == [1, 1, 1, 3]


def test_order_completed_from_another_file_is_read_locally(pool, tmp_path):
    write_files(tmp_path, "1,a,x,,1,2024-01-01\n", "1,,y,,1,\n")
    assert read_log_on_workers(tmp_path, {}, None, pool) is None


def test_far_future_time_is_rejected(pool, tmp_path):
    write_files(tmp_path, "1,a,x,,1,2024-01-01\n", "2,a,y,,1,2200-01-01\n")
    with pytest.raises(InputError, match="2200-01-01"):
        read_log_on_workers(tmp_path, {}, None, pool)


def test_partition_directories_are_columns(pool, tmp_path):
    for rating in (1, 5):
        (directory := tmp_path / f"rating={rating}" / "date=2024-01-01").mkdir(parents=True)
        frame = pl.DataFrame({"user": [1], "item": [2], "watched_at": [rating]})
        frame.write_parquet(directory / "0.parquet")
    events = read_log_on_workers(tmp_path, {}, None, pool).encoded_events
    assert (events.rating.tolist(), events.time.tolist()) == ([1, 5], [10**9, 5 * 10**9])
