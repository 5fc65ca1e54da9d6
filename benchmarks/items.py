"""Paths and cosine: from a table in memory to every item's top 20, compared with peers."""

import heapq
import math
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import scipy.sparse as sparse
from common import get_data_path, measure_interleaved, measure_min_seconds, print_table, select_size
from peers.process import create_peer_jobs

import pathkin
from pathkin.datasets import generate

K = 20
# The slow baselines run on this many sources, and their durations are extrapolated.
SAMPLE_SIZE = select_size(300, smoke=5)


def iter_logs():
    names = {"userId": "user", "movieId": "item", "timestamp": "time"}
    yield "MovieLens", pl.read_csv(get_data_path("movielens-small/ratings.csv")).rename(names)
    yield "Beauty", pl.read_parquet(get_data_path("beauty.parquet"))
    yield "Diginetica", pl.read_parquet(get_data_path("diginetica-train.parquet"))
    event_count, user_count, item_count = select_size((1_200_000, 6000, 4000), smoke=(1000, 30, 50))
    yield "dense, generated", pl.concat(generate(event_count, users=user_count, items=item_count))


def compute_all_top_k(log, method):
    return pathkin.fit(log, parts=[method]).similar_items_batch(k=K, method=method)


def group_scores_by_item(frame):
    return dict(frame.group_by("query", maintain_order=True).agg("score").iter_rows())


def build_python_graph(log):
    """Build the graph with the default edge lengths in pure Python."""
    rating = pl.col("rating") if "rating" in log.columns else pl.lit(0.0).alias("rating")
    rows = log.sort("user", "time", maintain_order=True).select("user", "item", rating).rows()
    transitions = defaultdict(list)
    for (user, a, rating_a), (next_user, b, rating_b) in pairwise(rows):
        if user == next_user and a != b:
            transitions[a, b, user].append(math.exp(-abs(rating_a - rating_b)))
    graph = defaultdict(lambda: defaultdict(float))
    for (a, b, _), agreements in transitions.items():
        graph[a][b] += sum(agreements) / len(agreements)
    return {a: [(b, 1 / total) for b, total in edges.items()] for a, edges in graph.items()}


def run_heapq_dijkstra(graph, source):
    heap, tentative, settled = [(0.0, source)], {source: 0.0}, {}
    while heap:
        distance, item = heapq.heappop(heap)
        if item in settled:
            continue
        settled[item] = distance
        if len(settled) > K:
            break
        for neighbour, length in graph.get(item, ()):
            if distance + length < tentative.get(neighbour, math.inf):
                tentative[neighbour] = distance + length
                heapq.heappush(heap, (distance + length, neighbour))
    return list(settled.values())[1:]


def run_scipy_dijkstra(matrix, sources):
    distances = sparse.csgraph.dijkstra(matrix, indices=sources)
    return np.sort(np.partition(distances, K, axis=1)[:, : K + 1], axis=1)[:, 1:]


def iter_path_rows():
    for name, log in iter_logs():
        seconds, scores_by_item = measure_min_seconds(
            lambda log=log: compute_all_top_k(log, "paths"), 15
        )
        scores_by_item, items = (
            group_scores_by_item(scores_by_item),
            log["item"].unique().sort().to_numpy(),
        )
        build_seconds, graph = measure_min_seconds(lambda log=log: build_python_graph(log), 1)
        rows = np.random.default_rng(0).choice(len(items), SAMPLE_SIZE, replace=False)
        sources, scale = items[rows].tolist(), len(items) / SAMPLE_SIZE
        start_time = time.perf_counter()
        heapq_distances = [run_heapq_dijkstra(graph, source) for source in sources]
        heapq_seconds = build_seconds + (time.perf_counter() - start_time) * scale
        a, b, lengths = np.array([(a, *edge) for a, edges in graph.items() for edge in edges]).T
        coordinates = np.searchsorted(items, a), np.searchsorted(items, b)
        matrix = sparse.csr_matrix((lengths, coordinates), (len(items),) * 2)
        scipy_seconds, scipy_distances = measure_min_seconds(
            lambda matrix=matrix, rows=rows: run_scipy_dijkstra(matrix, rows), 1
        )
        for source, expected, distances in zip(
            sources, heapq_distances, scipy_distances, strict=True
        ):
            np.testing.assert_allclose(-np.array(scores_by_item.get(source, [])), expected)
            np.testing.assert_allclose(distances[np.isfinite(distances)], expected)
        yield {
            "log": name,
            "events": log.height,
            "Pathkin, ms": seconds * 1000,
            "heapq, s": heapq_seconds,
            "SciPy, s": scipy_seconds * scale,
            "times faster": min(heapq_seconds, scipy_seconds * scale) / seconds,
        }


def build_normalized_matrix(log):
    """Return the item ids and the items-by-users matrix of the default cosine, with unit rows."""
    log = log.sort("time", maintain_order=True).unique(["user", "item"], keep="last")
    value = pl.lit(1.0)
    if "rating" in log.columns:
        value = pl.col("rating") - pl.col("rating").mean().over("item")
    log = log.with_columns(value=value).filter(pl.col("value").abs() > 1e-12)
    log = log.with_columns(pl.col("value") / (pl.col("value") ** 2).sum().over("item").sqrt())
    items, rows = np.unique(log["item"], return_inverse=True)
    columns = np.unique(log["user"], return_inverse=True)[1]
    return items, sparse.csr_matrix((log["value"].to_numpy().astype(np.float32), (rows, columns)))


def iter_cosine_rows():
    for name, log in iter_logs():
        items, matrix = build_normalized_matrix(log)
        # Each item is its own nearest neighbour, so the peers keep K + 1.
        peer_jobs = create_peer_jobs("cosine:create_top_k_jobs", matrix, K + 1)
        durations, results = measure_interleaved(
            {"Pathkin": partial(compute_all_top_k, log, "cosine")} | peer_jobs
        )
        scores_by_item = group_scores_by_item(results.pop("Pathkin"))
        for result in (result.tocsr() for result in results.values()):
            for index in range(0, len(items), 37):
                expected = np.sort(result[[index]].data)[::-1][1:]
                actual = np.array(scores_by_item.get(items[index], []))
                np.testing.assert_allclose(
                    actual[actual > 1e-4], expected[expected > 1e-4], atol=1e-4
                )
        row = {"log": name} | {f"{job}, ms": seconds * 1000 for job, seconds in durations.items()}
        if peer_jobs:
            row["times faster"] = min(map(durations.get, peer_jobs)) / durations["Pathkin"]
        yield row


def iter_latency_rows():
    event_count, item_count, call_count = select_size(
        (1_000_000, 20_000, 2000), smoke=(1000, 50, 3)
    )
    log = pl.concat(generate(event_count, items=item_count))
    model = pathkin.fit(log, parts=["paths", "cosine"])
    items, matrix = build_normalized_matrix(log)
    indices = np.random.default_rng(0).integers(len(items), size=call_count).tolist()
    ids = items[indices].tolist()

    def query_each_item(method):
        return [len(model.similar_items(item, method=method)) for item in ids]

    jobs = {method: partial(query_each_item, method) for method in ("paths", "cosine")}
    peer_jobs = create_peer_jobs(
        "recommenders:create_similar_items_latency_jobs", matrix.T.tocsr(), indices, 11
    )
    durations, _ = measure_interleaved(jobs | peer_jobs, rounds=2)
    for method in jobs:
        row = {"method": method, "items": len(items)}
        row["Pathkin, µs"] = durations[method] / call_count * 1e6
        for peer in peer_jobs:
            row[f"{peer}, µs"] = durations[peer] / call_count * 1e6
            row["times faster"] = durations[peer] / durations[method]
        yield row


TABLES = {
    "paths": ("Shortest paths, top 20 of every item", iter_path_rows),
    "cosine": ("Cosine, top 20 of every item", iter_cosine_rows),
    "call": ("One call of similar_items, k = 10", iter_latency_rows),
}


def main(names=TABLES):
    for name in names:
        title, iter_rows = TABLES[name]
        print_table(title, iter_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
