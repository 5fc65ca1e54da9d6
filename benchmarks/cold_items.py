"""Rank items without any event for the users who chose one next, against tf-idf profiles.

All events of a random 10% of the items are removed. With `--validation`, other items are removed,
and each user's last event is dropped so that the second-last one is the label.
"""

import sys
import time

import numpy as np
import polars as pl
from common import get_data_path, print_table, select_size
from sklearn.feature_extraction.text import TfidfVectorizer

import pathkin
from pathkin.events.weighting import build_event_weighting
from pathkin.recommend.histories import QueryTable
from pathkin.retrieval.content.build import build_content_index
from pathkin.retrieval.content.cold_ranker import ColdRecommender
from pathkin.retrieval.content.cold_training import fit_cold_ranker

IS_VALIDATION = "--validation" in sys.argv
DECAYS = 0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.97, 1.0
VECTORIZER_OPTIONS = (
    {"sublinear_tf": True},
    {"sublinear_tf": True, "ngram_range": (1, 2)},
    {"sublinear_tf": True, "analyzer": "char_wb", "ngram_range": (3, 5)},
)


def load_beauty():
    events = pl.read_parquet(get_data_path("beauty.parquet"))
    return events, pl.read_parquet(get_data_path("beauty-items.parquet"))


def load_movielens():
    ratings = pl.read_csv(get_data_path("movielens-small/ratings.csv"))
    movies = pl.read_csv(get_data_path("movielens-small/movies.csv"))
    return ratings.select(user="userId", item="movieId", time="timestamp"), movies.rename(
        {"movieId": "item"}
    )


def load_online_retail():
    lines = pl.read_parquet(get_data_path("online-retail.parquet"))
    lines = lines.filter(pl.col("Quantity") > 0).drop_nulls(["CustomerID", "Description"])
    items = lines.select(item="StockCode", title="Description").unique("item", keep="first")
    events = lines.select(user="CustomerID", item="StockCode", time="InvoiceDate")
    return events, items.sort("item")


def split_events(events, items, seed):
    """Return the training events, and each user's label: a last item that was removed.

    The training events of such a user precede the label's time, so they omit its basket.
    """
    events = events.sort("user", "time", maintain_order=True)
    is_last = pl.col("user").is_last_distinct()
    if IS_VALIDATION:
        events = events.filter(~is_last)
    is_removed = pl.col("item").is_in(items["item"].sample(fraction=0.1, seed=seed).to_list())
    has_label = is_removed.last().over("user")
    is_earlier = pl.col("time") < pl.col("time").max().over("user")
    train = events.filter(~is_removed & (is_earlier | ~has_label))
    labels = events.filter(is_last & is_removed).join(train, on="user", how="semi")
    return train, labels, items.filter(is_removed)["item"]


def compute_ndcg(ranked_codes, label_codes):
    is_hit = ranked_codes == label_codes[:, None]
    return is_hit @ (1 / np.log2(np.arange(ranked_codes.shape[1]) + 2))


def evaluate_baselines(texts, histories, candidates, label_codes):
    """Return the NDCG@10 by setting and by query. `texts` has a document per item code."""
    queries, item = histories.queries, histories.events.item
    results = []
    for options in VECTORIZER_OPTIONS:
        vectors = TfidfVectorizer(dtype=np.float32, **options).fit_transform(texts)
        similarities = (vectors @ vectors[candidates].T).toarray()
        recent = [
            item[start:stop][::-1] for start, stop in zip(queries.start, queries.stop, strict=True)
        ]
        for decay in DECAYS:
            scores = np.array([decay ** np.arange(len(row)) @ similarities[row] for row in recent])
            top = candidates[np.argsort(-scores, axis=1, kind="stable")[:, :10]]
            results.append(compute_ndcg(top, label_codes))
    return np.array(results)


def evaluate_split(events, items, seed):
    """Return the baselines' and the ranker's NDCG@10 by query, and three CPU times in seconds."""
    train, labels, removed_items = split_events(events, items, seed)
    state = pathkin.fit(train, items=items, parts=["cosine"])._state
    log, catalog = state.log, state.catalog
    users = log.users.find_codes(labels["user"])
    label_codes = np.array([catalog.get_code(item) for item in labels["item"]])
    candidates = np.sort([catalog.get_code(item) for item in removed_items])
    allowed = np.isin(np.arange(len(catalog)), candidates)
    zeros = np.zeros(len(users), np.int64)
    queries = QueryTable(log.indptr[users], log.indptr[users + 1], zeros, zeros, zeros, zeros)
    histories = state.stored_histories._replace(queries=queries)
    weighting = build_event_weighting(log, None, np.empty(0), np.empty(0))

    times = [time.process_time()]
    index = build_content_index(catalog)
    times.append(time.process_time())
    ranker = fit_cold_ranker(log, index, histories, weighting, 1)
    times.append(time.process_time())
    recommender = ColdRecommender(index, ranker)
    top = [
        recommender.recommend_block(histories, 10, allowed, query, query + 1).codes
        for query in range(len(users))
    ]
    times.append(time.process_time())

    texts = [" ".join(filter(None, row[1:])) for row in catalog.to_frame(as_text=True).iter_rows()]
    baselines = evaluate_baselines(texts, histories, candidates, label_codes)
    return baselines, compute_ndcg(np.array(top), label_codes), np.diff(times) / [1, 1, len(users)]


def evaluate_catalog(name, load_data, split_count):
    events, items = load_data()
    seeds = range(1000 * IS_VALIDATION, 1000 * IS_VALIDATION + select_size(split_count, smoke=1))
    baselines, ndcg, seconds = zip(
        *(evaluate_split(events, items, seed) for seed in seeds), strict=True
    )
    baseline, ndcg = np.hstack(baselines).mean(axis=1).max(), np.hstack(ndcg)
    index_seconds, fit_seconds, query_seconds = np.min(seconds, axis=0)
    return {
        "catalog": name,
        "queries": len(ndcg),
        "best tf-idf profile": float(baseline),
        "cold-item ranker": ndcg.mean(),
        "ratio": ndcg.mean() / max(baseline, 1e-9),
        "index, s": index_seconds,
        "fit, s": fit_seconds,
        "query, ms": 1000 * query_seconds,
    }


if __name__ == "__main__":
    # A small log has few users whose last item is removed, so its splits are pooled.
    catalogs = (
        ("Beauty", load_beauty, 2),
        ("MovieLens small", load_movielens, 10),
        ("Online Retail", load_online_retail, 3),
    )
    print_table("NDCG@10 on cold items", (evaluate_catalog(*catalog) for catalog in catalogs))
