"""Score Pathkin's defaults, the group-bys and TIFU-KNN under one protocol, and print the tables."""

from collections import defaultdict

import numpy as np
import polars as pl
from common import THREAD_COUNT, measure_seconds, print_table

import pathkin
from pathkin.ranker.features import exclude_feature_groups
from real_logs import tifu_knn
from real_logs.baselines import select_baselines
from real_logs.protocols import PROTOCOLS
from real_logs.scoring import K, compute_ndcg, select_top_items

ABLATION_LABEL = "ranker without path features"
_METHODS = ("ranker", "paths", "trending", "frequent")
_PARAMETER_BY_HISTORY_COLUMN = {"item": "histories", "time": "times", "type": "types"}


def recommend_items(model, method, task, has_clock):
    """Return `query`, `item` and `rank` of one method's lists."""
    options = {"k": K, "method": method, "repeats": task.allows_repeats}
    if has_clock:
        options["as_of"] = task.queries["time"]
    if task.cart is not None:
        options["carts"] = task.cart.group_by("query").agg("item").sort("query")["item"]
    if task.has_live_history:
        histories = task.history.group_by("query").agg(*_PARAMETER_BY_HISTORY_COLUMN).sort("query")
        options |= {
            name: histories[column] for column, name in _PARAMETER_BY_HISTORY_COLUMN.items()
        }
        return model.recommend_batch(**options).select("query", "rank", item="id")
    lists = model.recommend_batch(users=task.queries["user"], **options)
    lists = lists.select("rank", user=pl.col("query").cast(task.queries["user"].dtype), item="id")
    return lists.join(task.queries, on="user").select("query", "item", "rank")


def describe_similar_items(model):
    lists = model.similar_items_batch(k=K)
    item, list_count = lists["id"].value_counts(sort=True).row(0)
    return {
        "most frequent item in similar_items": str(model.item(item).title or item),
        "its share of the lists": f"{list_count / lists['query'].n_unique():.1%}",
    }


def iter_pathkin_lists(protocol, split, row_names, model_rows):
    """Yield a task name, a label and its lists. Append the model's statistics to `model_rows`."""

    def fit_model(component):
        return pathkin.fit(split.train, parts=[component], threads=THREAD_COUNT)

    def iter_lists(model, method, label):
        for name in protocol.references:
            yield name, label, recommend_items(model, method, split.tasks[name], protocol.has_clock)

    if methods := [method for method in _METHODS if method in row_names]:
        component = "ranker" if "ranker" in methods else "paths"
        fit_seconds, model = measure_seconds(lambda: fit_model(component))
        model_rows.append(
            {"training events": split.train.height, f"fit of {component}, s": fit_seconds}
            | (describe_similar_items(model) if protocol.has_baskets else {})
        )
        for method in methods:
            yield from iter_lists(model, method, method)
    if "ablation" in row_names:
        with exclude_feature_groups("paths"):
            model = fit_model("ranker")
        yield from iter_lists(model, "ranker", ABLATION_LABEL)


def iter_baseline_lists(protocol, split, validation_split):
    """Yield a task name, a label and its lists. TIFU-KNN runs if there is a `validation_split`."""
    for name in protocol.references:
        task = split.tasks[name]
        for label, rank_items in select_baselines(task).items():
            yield name, label, select_top_items(rank_items(split, task), task)
        if validation_split is not None:
            setting = tifu_knn.select_setting(validation_split.train, validation_split.tasks[name])
            yield name, f"TIFU-KNN, {setting}", tifu_knn.recommend_items(split.train, task, setting)


def compare_on_real_log(name, row_names, *, is_validation):
    protocol, depth = PROTOCOLS[name], int(is_validation)
    events = protocol.read_log()
    validation_split = None
    if protocol.has_baskets and "tifu" in row_names:
        (validation_split,) = protocol.make_splits(events, depth + 1)
    # By task and label: each split's NDCG per query.
    scores = defaultdict(lambda: defaultdict(list))
    baseline_labels, model_rows = set(), []
    for split in protocol.make_splits(events, depth):
        baseline_lists = list(iter_baseline_lists(protocol, split, validation_split))
        baseline_labels |= {label for _, label, _ in baseline_lists}
        pathkin_lists = iter_pathkin_lists(protocol, split, row_names, model_rows)
        for task_name, label, lists in (*pathkin_lists, *baseline_lists):
            scores[task_name][label].append(compute_ndcg(lists, split.tasks[task_name]))
    title = f"{name}{', validation' * is_validation}: {protocol.description}"
    for task_name, reference in protocol.references.items():
        query_count = sum(map(len, next(iter(scores[task_name].values()))))
        rows = build_rows(scores[task_name], baseline_labels, reference)
        print_table(f"{title}; {task_name}, {query_count:,} queries", rows)
    if model_rows:
        print_table(f"{title}; the model", model_rows)


def build_rows(scores_by_label, baseline_labels, reference):
    """Return a row per label. Each split has the same weight."""
    ndcg = {
        label: np.mean([values.mean() for values in scores])
        for label, scores in scores_by_label.items()
    }
    denominators = {f"times {reference}": ndcg[reference]} if reference else {}
    denominators["times the best baseline or peer"] = max(
        ndcg[label] for label in baseline_labels if label in ndcg
    )
    return [
        {
            "method": label,
            f"NDCG@{K}": f"{ndcg[label]:.4f}",
            "hit rate": f"{np.mean([(values > 0).mean() for values in scores]):.4f}",
        }
        | {
            column: f"{ndcg[label] / denominator:.2f}" if denominator else "-"
            for column, denominator in denominators.items()
        }
        for label, scores in scores_by_label.items()
    ]
