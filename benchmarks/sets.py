"""Set search compared with maxsim-cpu, NumKong and NumPy, with the same thread count.

The peers compute the simpler MaxSim: one-way, with no weights and no decay. Their scores are
verified against MaxSim, and Pathkin's against a naive NumPy implementation.
"""

import argparse
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from common import THREAD_COUNT, measure_interleaved, measure_min_seconds, print_table, select_size
from peers.process import create_peer_jobs, find_peer_python
from threadpoolctl import ThreadpoolController, threadpool_info

from pathkin import SetIndex, set_similarity

SHAPES = [(64, 12), (128, 12), (384, 7), (768, 7)]  # Dimensions, and vectors per set and query.
EXECUTOR = ThreadPoolExecutor(THREAD_COUNT)
RNG = np.random.default_rng(0)


def generate_vectors(count, dimensions, distribution="uniform"):
    """Return unit vectors; clustered ones lie around 200 centres that share a direction."""
    values = RNG.standard_normal((count, dimensions), np.float32)
    if distribution == "clustered":
        centres = np.random.default_rng(1).standard_normal((201, dimensions), np.float32)
        values *= 0.5
        values += (centres[1:] + 0.5 * centres[0])[RNG.integers(200, size=count)]
    values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
    return values


def generate_sets(count, size, dimensions, distribution="uniform"):
    return generate_vectors(count * size, dimensions, distribution).reshape(count, size, dimensions)


def compute_naive_similarity(a, b, weights_a, weights_b):
    a, b = a / np.linalg.norm(a, axis=1)[:, None], b / np.linalg.norm(b, axis=1)[:, None]
    cosines = np.maximum(a @ b.T, 0)
    weighted = cosines * np.minimum.outer(weights_a / weights_a.sum(), weights_b / weights_b.sum())
    total = max(weighted.max(axis=1).sum(), weighted.max(axis=0).sum())
    rows, columns = (np.count_nonzero(cosines.max(axis=axis) > 1e-6) for axis in (1, 0))
    return total * max((rows + 1) / (len(a) + 1), (columns + 1) / (len(b) + 1))


def create_numpy_jobs(sets, query):
    """Return jobs that compute the MaxSim of `query` with every set."""
    _, size, dimensions = sets.shape
    controller = ThreadpoolController()
    # Blocks fit the CPU cache.
    block_size = max(1, (1 << 18) // (size * dimensions))
    shards = np.array_split(sets, THREAD_COUNT)

    def compute_maxsim(block):
        products = (block.reshape(-1, dimensions) @ query.T).reshape(len(block), size, -1)
        maxima = products[:, 0].copy()
        for row in range(1, size):  # Much faster than a maximum along the middle axis.
            np.maximum(maxima, products[:, row], out=maxima)
        return maxima @ np.ones(len(query), np.float32)

    def score_shard(shard):
        starts = range(0, len(shard), block_size)
        return np.concatenate(
            [compute_maxsim(shard[start : start + block_size]) for start in starts]
        )

    def score_in_blocks():
        with controller.limit(limits=1, user_api="blas"):
            return np.concatenate(list(EXECUTOR.map(score_shard, shards)))

    return {"NumPy": lambda: compute_maxsim(sets), "NumPy in blocks": score_in_blocks}


def verify_peer_scores(name, scores, expected):
    errors = np.abs(scores[: len(expected)] - expected)
    if name.startswith("NumKong"):  # Its MaxSim is approximate, so the tolerance is larger.
        assert errors.mean() < 0.1 * expected.mean(), name
    else:
        assert errors.max() < 1e-4, name


def measure_scan_and_search(index, query, sets, weights=None, other_jobs=None):
    """Time a full scan and the top 10, interleaved with `other_jobs`, and verify both results."""
    query_weights = RNG.random(len(query)) + 0.5
    jobs = {
        "scan": lambda: index.scores(query, query_weights),
        "top": lambda: index.search(query, query_weights, k=10),
    }
    durations, results = measure_interleaved(jobs | (other_jobs or {}), rounds=3)
    scores, hits = results["scan"], results["top"]
    assert [hit.id for hit in hits] == np.argsort(-scores, kind="stable")[:10].tolist()
    for set_index in [*range(0, len(sets), len(sets) // 20), hits[0].id]:
        set_weights = np.ones(len(sets[set_index])) if weights is None else weights[set_index]
        assert (
            abs(
                scores[set_index]
                - compute_naive_similarity(query, sets[set_index], query_weights, set_weights)
            )
            < 1e-5
        )
    return durations, results


def compare_with_peers(sets, query):
    weights = RNG.random(sets.shape[:2]) + 0.5
    peer_jobs = create_peer_jobs("maxsim:create_maxsim_jobs", sets, query)
    peer_jobs |= create_numpy_jobs(sets, query)
    shards = np.array_split(sets.reshape(-1).view(np.int32), THREAD_COUNT)
    read_job = {"read": lambda: list(EXECUTOR.map(np.bitwise_xor.reduce, shards))}
    durations, results = measure_scan_and_search(
        SetIndex(sets, weights), query, sets, weights, peer_jobs | read_job
    )
    expected = (sets[:300] @ query.T).max(axis=1).sum(axis=1)
    for name in peer_jobs:
        verify_peer_scores(name, results[name], expected)
    peer_seconds = durations[name := min(peer_jobs, key=durations.get)]
    single_call_seconds = min(
        durations[job] for job in ("maxsim-cpu", "NumKong", "NumPy") if job in durations
    )
    return {
        "fastest peer": name,
        "peer ms": peer_seconds * 1e3,
        "memory read ms": durations["read"] * 1e3,
        "scan ms": durations["scan"] * 1e3,
        "top 10 ms": durations["top"] * 1e3,
        "scan, times faster": peer_seconds / durations["scan"],
        "top 10, times faster": peer_seconds / durations["top"],
        "scan, times faster than one library call": single_call_seconds / durations["scan"],
    }


def iter_peer_rows(count):
    for dimensions, size in SHAPES:
        for distribution in ("clustered", "uniform"):
            sets, query = (
                generate_sets(count, size, dimensions, distribution),
                generate_vectors(size, dimensions, distribution),
            )
            yield {
                "dimensions": dimensions,
                "size": size,
                "vectors": distribution,
            } | compare_with_peers(sets, query)


def iter_query_size_rows(count):
    for dimensions, size in SHAPES[1:3]:
        sets = generate_sets(count, size, dimensions)
        for rows in (1, 7, 33):
            yield {"dimensions": dimensions, "query": rows} | compare_with_peers(
                sets, generate_vectors(rows, dimensions)
            )


def iter_small_index_rows(_):
    for count in select_size((100, 1000, 5000), smoke=(20,)):
        sets, query = generate_sets(count, 12, 128), generate_vectors(12, 128)
        single_thread_seconds = measure_scan_and_search(SetIndex(sets, threads=1), query, sets)[0][
            "top"
        ]
        yield (
            {"sets": count}
            | compare_with_peers(sets, query)
            | {"top 10 ms, one thread": single_thread_seconds * 1e3}
        )


def generate_mixed_sets(rows, dimensions):
    ends = RNG.integers(1, 301, max(rows // 150, 20)).cumsum()
    return np.split(generate_vectors(ends[-1], dimensions), ends[:-1])


def iter_mixed_size_rows(count):
    for dimensions, size in SHAPES[::2]:
        query, costs = generate_vectors(size, dimensions), []
        mixed = generate_mixed_sets(count * size, dimensions)
        for sets in (
            mixed,
            generate_sets(count, size, dimensions),
            generate_sets(len(mixed), 150, dimensions),
        ):
            durations, _ = measure_scan_and_search(SetIndex(sets), query, sets)
            costs.append(np.array([*durations.values()]) / sum(map(len, sets)))
        for equal_size, cost in zip((size, 150), costs[1:], strict=True):
            scan, search = costs[0] / cost
            yield {
                "dimensions": dimensions,
                "equal size": equal_size,
                "scan": scan,
                "top 10": search,
            }


def iter_all_pairs_rows(count):
    order = select_size(2048, smoke=64)
    square = generate_vectors(order, order)
    for dimensions, size in [(64, 3), *SHAPES]:
        for distribution in ("clustered", "uniform"):
            sets = generate_sets(count, size, dimensions, distribution)
            index, ids = SetIndex(sets), range(min(count, 400))
            jobs = {
                "Pathkin": partial(index.search_batch, ids=ids),
                "sgemm": lambda: square @ square,
            }
            durations, results = measure_interleaved(jobs, rounds=2, repeats=1)
            seconds, actual = durations["Pathkin"], results["Pathkin"]
            sgemm = 2 * order**3 / durations["sgemm"] / 1e9
            hits = index.search(sets[0], exclude=[0])
            assert actual["id"][:10].to_list() == [hit.id for hit in hits]
            rate = 2 * len(ids) * count * size * size * dimensions / seconds / 1e9
            shape = {"dimensions": dimensions, "size": size, "vectors": distribution}
            yield shape | {"GFLOPS": rate, "sgemm GFLOPS": sgemm, "share of sgemm": rate / sgemm}


def iter_memory_rows(count):
    SetIndex([[[1]]])
    for dimensions, size in [(64, 1), *SHAPES[::3], (64, "1 to 300")]:
        mixed = isinstance(size, str)
        sets = (
            generate_mixed_sets(count * 12, 64)
            if mixed
            else list(generate_sets(count, size, dimensions))
        )
        input_bytes = sum(set_vectors.nbytes for set_vectors in sets)
        seconds = measure_min_seconds(lambda sets=sets: SetIndex(sets), 1)[0]
        tracemalloc.start()
        index = SetIndex(sets)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        shape = {"dimensions": dimensions, "size": size}
        yield shape | {
            "index": index.nbytes / input_bytes,
            "building": peak / input_bytes,
            "build s": seconds,
        }


def iter_pair_rows(_):
    call_count = select_size(1000, smoke=1)
    for dimensions, size in [(64, 3), *SHAPES]:
        a, b = (generate_vectors(size, dimensions).astype(np.float64) for _ in range(2))
        arguments = a, b, RNG.random(size), RNG.random(size)
        (pathkin_seconds, actual), (numpy_seconds, expected) = (
            measure_min_seconds(
                lambda function=function, arguments=arguments: [
                    function(*arguments) for _ in range(call_count)
                ]
            )
            for function in (set_similarity, compute_naive_similarity)
        )
        assert abs(actual[0] - expected[0]) < 1e-12
        shape = {"dimensions": dimensions, "size": size}
        yield shape | {
            "µs": pathkin_seconds / call_count * 1e6,
            "NumPy µs": numpy_seconds / call_count * 1e6,
            "times faster": numpy_seconds / pathkin_seconds,
        }


TABLES = {
    "peers": ("Full scan and exact top 10", iter_peer_rows),
    "queries": ("Query sizes", iter_query_size_rows),
    "small": ("Small indexes, 128 dimensions", iter_small_index_rows),
    "mixed": (
        "Cost per vector of sets of 1 to 300, as a multiple of equal sets",
        iter_mixed_size_rows,
    ),
    "batch": ("All-pairs top 10, for a sample of 400 stored sets", iter_all_pairs_rows),
    "memory": ("Memory, as a multiple of the vectors in float32", iter_memory_rows),
    "pair": ("One `set_similarity` call", iter_pair_rows),
}


def main(names, count):
    blas = ", ".join(sorted({pool.get("architecture", "") for pool in threadpool_info()} - {""}))
    print(f"\n## Sets\n\n{count:,} sets, {THREAD_COUNT} threads, BLAS kernels for {blas}.")
    print(f"Peers: {'maxsim-cpu, NumKong, ' if find_peer_python() else ''}NumPy.")
    for name in names:
        title, iter_rows = TABLES[name]
        print_table(title, iter_rows(count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; default: all")
    parser.add_argument("--sets", type=int, default=select_size(60_000, smoke=40))
    options = parser.parse_args()
    main(options.tables or TABLES, options.sets)
