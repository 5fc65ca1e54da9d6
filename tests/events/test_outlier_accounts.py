import numpy as np
import polars as pl
import pytest

from pathkin.events.outlier_accounts import find_outlier_accounts


def find_outlier_users(histories):
    indptr = np.cumsum([0, *map(len, histories)])
    item = np.concatenate(histories).astype(np.uint32)
    return np.flatnonzero(find_outlier_accounts(indptr, item, np.bincount(item))).tolist()


def generate_histories(user_count, item_count, history_length=5):
    return list(np.arange(user_count * history_length).reshape(user_count, -1) % item_count)


@pytest.mark.parametrize("crawler_count", [1, 3, 30])
def test_crawlers_do_not_conceal_each_other(crawler_count):
    histories = [np.arange(100)] * crawler_count + generate_histories(100, 100)
    assert find_outlier_users(histories) == list(range(crawler_count))


@pytest.mark.parametrize(("history_length", "limit"), [(5, 250), (10, 400)])
def test_limit_in_large_catalog(history_length, limit):
    histories = generate_histories(1000, 5000, history_length)
    assert find_outlier_users([np.arange(limit), np.arange(limit + 1), *histories]) == [1]


def test_repeats_are_not_counted():
    assert find_outlier_users([np.arange(100_000) % 2, *generate_histories(100, 100)]) == []


def test_dense_and_minimal_logs_have_no_outliers():
    assert find_outlier_users([np.arange(300)] * 40 + generate_histories(60, 300)) == []
    assert find_outlier_users([np.arange(1000)]) == []


def test_users_without_events_do_not_lower_the_limit():
    histories = [np.arange(300), *generate_histories(50, 1000, 20), *[np.arange(0)] * 5000]
    assert find_outlier_users(histories) == []


@pytest.mark.parametrize(
    ("name", "user", "item"),
    [
        ("movielens-small/ratings.csv", "userId", "movieId"),
        ("yoochoose-train.parquet", "SessionId", "ItemId"),
        ("online-retail.parquet", "CustomerID", "StockCode"),
        *((f"{name}.parquet", "user", "item") for name in ("beauty", "toys", "deskdrop", "tafeng")),
    ],
)
def test_real_logs_have_only_the_added_crawlers(data, name, user, item):
    read_table = pl.read_csv if name.endswith(".csv") else pl.read_parquet
    table = read_table(data / name).select(user=user, item=item).drop_nulls()
    table = table.with_columns(pl.col("item").rank("dense") - 1)
    histories = [np.array(items) for items in table.group_by("user").agg("item")["item"]]
    assert find_outlier_users(histories) == []
    crawlers = [np.arange(table["item"].n_unique())] * 40
    assert find_outlier_users(crawlers + histories) == list(range(40))
