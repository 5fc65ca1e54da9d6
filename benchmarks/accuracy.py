"""Accuracy with default settings, compared with group-bys, TIFU-KNN, ALS and item-kNN.

    python benchmarks/accuracy.py                    all tables
    python benchmarks/accuracy.py beauty latency     selected tables
    python benchmarks/accuracy.py real-logs          the tables of real_logs/protocols.py
    python benchmarks/accuracy.py toys --rows paths popular knn
    python benchmarks/accuracy.py real-logs --validation

Pathkin runs with its defaults. Each peer's settings are selected per data set on a validation split
of the training events; its durations exclude that search. Tune Pathkin with --validation, which
applies each protocol to its own training events (on Deskdrop, a week before each cutoff).

In the real-log tables, "most popular" counts the last 14 days, or the last day on Deskdrop, or all
training events where each user's last events are held out.
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from common import (
    THREAD_COUNT,
    get_data_path,
    measure_interleaved,
    measure_seconds,
    print_table,
    select_size,
)
from peers.process import create_peer_jobs, find_peer_python
from real_logs.comparison import ABLATION_LABEL, compare_on_real_log
from real_logs.protocols import PROTOCOLS
from scipy.sparse import csr_matrix

import pathkin
from pathkin.config import Config
from pathkin.datasets import generate, sample
from pathkin.evaluation.holdout import build_holdouts
from pathkin.evaluation.metrics import compute_overall_metrics, find_target_ranks
from pathkin.evaluation.protocol import EvaluationProtocol
from pathkin.evaluation.splits import split_events
from pathkin.methods import list_method_names, list_required_components
from pathkin.ranker.features import exclude_feature_groups

SESSION_PROTOCOL = {"k": 20, "repeats": True}
# The training file, the test file, the protocol options and the best published result.
DATA_SETS = {
    "beauty": ("beauty.parquet", None, {"split": "last"}, "NDCG .0635"),
    "beauty-items": ("beauty.parquet", None, {"split": "last"}, None),
    "toys": ("toys.parquet", None, {"split": "last"}, "NDCG .0738"),
    "diginetica": (
        "diginetica-train.parquet",
        "diginetica-test.parquet",
        SESSION_PROTOCOL,
        "hit rate .547, MRR .192",
    ),
    "yoochoose": ("yoochoose-train.parquet", "yoochoose-test.parquet", SESSION_PROTOCOL, None),
    "movielens": ("movielens-small/ratings.csv", None, {}, None),
    "foursquare": ("foursquare-nyc.parquet", None, {}, None),
}
ITEM_FILES = {"beauty-items": "beauty-items.parquet"}
ROW_NAMES = ("ranker", "ablation", "paths", "cosine", "popular", "trending", "frequent")
ROW_NAMES += ("als", "knn", "tifu")
# For each peer, the algorithm and fit options by label.
PEER_SETTINGS = {
    "als": {
        f"implicit ALS, alpha {alpha}, regularization {regularization}": (
            "ALS",
            {"alpha": alpha, "regularization": regularization},
        )
        for alpha, regularization in product((5, 40), (1, 50))
    },
    "knn": {
        f"implicit item-kNN, {algorithm}, K {neighbour_count}": (algorithm, {"K": neighbour_count})
        for algorithm, neighbour_count in product(("cosine", "BM25"), (20, 200))
    },
}


def build_holdout(events, test, options):
    protocol = EvaluationProtocol(**options)
    split = split_events(events, test, protocol, Config())
    return build_holdouts(split, protocol)[protocol.target_kind]


def select_validation_options(holdout, options):
    # Some session logs have positions as times, so they are validated on the last clicks.
    return options | {"split": "time" if holdout.metadata["split"] == "time" else "last"}


def encode_ids(values, ids):
    """Return the index of each value in `ids`, or -1."""
    indices = np.arange(len(ids))
    return values.replace_strict(ids, indices, default=-1, return_dtype=pl.Int64).to_numpy()


def build_count_matrix(rows, columns, shape):
    mask = columns >= 0
    return csr_matrix((np.ones(mask.sum(), np.float32), (rows[mask], columns[mask])), shape)


def build_user_item_matrix(frame):
    """Return the count matrix, and the ids of its rows and of its columns."""
    users = frame["user" if "user" in frame else "session"]
    user_ids = users.unique(maintain_order=True)
    item_ids = frame["item"].unique(maintain_order=True)
    rows, columns = encode_ids(users, user_ids), encode_ids(frame["item"], item_ids)
    return build_count_matrix(rows, columns, (len(user_ids), len(item_ids))), user_ids, item_ids


def iter_query_batches(holdout, matrix, user_ids, item_ids):
    """Yield the first query's index, and a batch of user indices and history rows."""
    if "user" in holdout.queries:
        rows = encode_ids(holdout.queries["user"], user_ids)
        yield 0, (rows, matrix[rows])
        return
    for first_query, block in holdout.iter_history_blocks():
        rows = np.arange(block.height)
        event_rows = np.repeat(rows, block["item"].list.len())
        columns = encode_ids(block["item"].explode(), item_ids)
        histories = build_count_matrix(event_rows, columns, (len(rows), len(item_ids)))
        yield first_query, (rows, histories)


def decode_recommendations(first_query, item_indices, scores, item_ids):
    # Item-kNN pads with -1, and keeps seen items with the score 0.
    queries, columns = np.nonzero((item_indices >= 0) & (scores != 0))
    ids = item_ids.gather(item_indices[queries, columns])
    rank = pl.int_range(1, pl.len() + 1).over("query")
    return pl.DataFrame({"query": queries + first_query, "id": ids}).with_columns(rank=rank)


def evaluate_peer(setting, holdout):
    """Return the metrics, the duration of the fit and the duration of all queries."""
    matrix, user_ids, item_ids = build_user_item_matrix(holdout.train.frame)
    batches = dict(iter_query_batches(holdout, matrix, user_ids, item_ids))
    query_options = {
        "N": holdout.metadata["k"],
        "filter_already_liked_items": not holdout.metadata["repeats"],
        "recalculate_user": "user" not in holdout.queries,
    }
    jobs = create_peer_jobs(
        "recommenders:create_evaluation_jobs", *setting, matrix, [*batches.values()], query_options
    )
    fit_seconds, _ = measure_seconds(jobs["fit"])
    query_seconds, responses = measure_seconds(jobs["recommend"])
    blocks = (
        decode_recommendations(first_query, *response, item_ids)
        for first_query, response in zip(batches, responses, strict=True)
    )
    metrics = compute_overall_metrics(holdout, {"peer": find_target_ranks(holdout, blocks)})
    return metrics.row(0, named=True), fit_seconds, query_seconds


def build_peer_row(name, holdout, options):
    options = select_validation_options(holdout, options) | {"max_queries": 10_000}
    validation = build_holdout(holdout.train, None, options)
    settings = PEER_SETTINGS[name]
    label = max(settings, key=lambda key: evaluate_peer(settings[key], validation)[0]["ndcg"])
    return format_row(label, *evaluate_peer(settings[label], holdout))


def build_pathkin_row(method, events, options, label=None):
    report = pathkin.evaluate(events, methods=[method], threads=THREAD_COUNT, **options)
    metrics = report.metrics.row(0, named=True)
    return format_row(label or method, metrics, report.seconds["fit"], report.seconds[method])


def format_row(label, metrics, fit_seconds, query_seconds):
    return {
        "method": label,
        "NDCG": f"{metrics['ndcg']:.4f}",
        "its 95% interval": f"{metrics['ndcg_low']:.4f}-{metrics['ndcg_high']:.4f}",
        "hit rate": f"{metrics['hit_rate']:.4f}",
        "MRR": f"{metrics['mrr']:.4f}",
        "coverage": f"{metrics['coverage']:.1%}",
        "fit, s": fit_seconds,
        "all queries, s": query_seconds,
    }


def compare_methods(name, row_names, *, is_validation):
    train_file, test_file, options, published_result = DATA_SETS[name]
    events = pathkin.read_events(get_data_path(train_file))
    test = pathkin.read_events(get_data_path(test_file)) if test_file else None
    holdout = build_holdout(events, test, options)
    items = get_data_path(ITEM_FILES[name]) if name in ITEM_FILES else None
    if is_validation:
        name += ", validation"
        events, test, published_result = holdout.train, None, None
        options = select_validation_options(holdout, options)
        holdout = build_holdout(events, test, options)
    inputs = {"test": test, "items": items}

    def build_row(row_name):
        if row_name in PEER_SETTINGS:
            return build_peer_row(row_name, holdout, options)
        if row_name == "ablation":
            with exclude_feature_groups("paths"):
                return build_pathkin_row("ranker", events, options | inputs, ABLATION_LABEL)
        return build_pathkin_row(row_name, events, options | inputs)

    title = "{}: split {split}, k = {k}, {queries:,} queries".format(name, **holdout.metadata)
    if published_result:
        title += f" (best published: {published_result})"
    print_table(title, (build_row(name) for name in row_names if name != "tifu"))


def measure_default_fit():
    pathkin.fit(select_size(sample()[0], smoke=sample()[0].head(500)))  # Loads the kernels.
    path = get_data_path("beauty.parquet")
    fit_seconds, model = measure_seconds(lambda: pathkin.fit(path, threads=THREAD_COUNT))
    row = {"fit, s": fit_seconds, "all users, s": measure_seconds(model.recommend_batch)[0]}
    print_table("beauty: a default fit of all components, and lists for all users", [row])


def measure_latency(methods):
    """Time single calls for the same users. Pathkin's results include ids, titles and reasons."""
    event_count, item_count, call_count = select_size((1_000_000, 20_000, 300), smoke=(1000, 50, 3))
    frame = pl.concat(generate(event_count, items=item_count))
    model = pathkin.fit(frame, parts=list_required_components(methods), threads=THREAD_COUNT)
    matrix, user_ids, item_ids = build_user_item_matrix(frame)
    user_indices = np.random.default_rng(0).integers(len(user_ids), size=call_count).tolist()
    users = user_ids.gather(user_indices).to_list()

    def recommend_each(method):
        return [model.recommend(user, method=method) for user in users]

    peer_jobs = create_peer_jobs("recommenders:create_recommend_latency_jobs", matrix, user_indices)
    jobs = peer_jobs | {method: partial(recommend_each, method) for method in methods}
    durations, _ = measure_interleaved(jobs, rounds=2)
    als_seconds = min((durations.pop(name) for name in peer_jobs), default=None)
    if als_seconds:
        durations = {"implicit ALS, 64 factors": als_seconds} | durations
    rows = (
        {"method": name, "ms": 1000 * seconds / call_count}
        | ({"times ALS": seconds / als_seconds} if als_seconds else {})
        for name, seconds in durations.items()
    )
    print_table(f"One recommend call, {len(item_ids):,} items", rows)


def main():
    table_names = [*PROTOCOLS, *DATA_SETS, "whole-fit", "latency"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", choices=[*table_names, "real-logs"])
    parser.add_argument("--rows", nargs="+", choices=ROW_NAMES, default=ROW_NAMES)
    parser.add_argument("--validation", action="store_true", help="Use the validation splits.")
    arguments = parser.parse_args()
    row_names = [name for name in arguments.rows if name not in PEER_SETTINGS or find_peer_python()]
    methods = [name for name in row_names if name in list_method_names("recommend")]
    # Compilation happens once per installation, so it is excluded from all durations.
    if methods:
        pathkin.evaluate(pl.concat(generate(select_size(20_000, smoke=1000))), methods=methods)
    for name in arguments.tables or table_names:
        if name == "latency":
            measure_latency(methods)
        elif name == "whole-fit":
            measure_default_fit()
        elif name in DATA_SETS:
            compare_methods(name, row_names, is_validation=arguments.validation)
        else:
            for protocol_name in PROTOCOLS if name == "real-logs" else [name]:
                compare_on_real_log(protocol_name, row_names, is_validation=arguments.validation)


if __name__ == "__main__":
    main()
