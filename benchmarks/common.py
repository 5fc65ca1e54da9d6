"""Data paths, timers and table output for all benchmarks.

The peer process imports this module, so it must run on Python 3.13 without Pathkin.
"""

import math
import os
import time
from functools import singledispatch
from pathlib import Path

THREAD_COUNT = os.process_cpu_count() or 1
# A smoke test runs each job once on tiny input. Its timings are meaningless.
IS_SMOKE_TEST = bool(os.environ.get("PATHKIN_BENCH_SMOKE"))


def select_size(full, *, smoke):
    """Return `smoke` in a smoke test, and `full` otherwise."""
    return smoke if IS_SMOKE_TEST else full


def get_data_path(name):
    """Return the path of a real data set."""
    if "PATHKIN_DATA" not in os.environ:
        raise SystemExit(
            "Set PATHKIN_DATA to the directory of the data sets (see CONTRIBUTING.md)."
        )
    return Path(os.environ["PATHKIN_DATA"]) / name


@singledispatch
def measure_seconds(job):
    """Call `job` once. Return its duration and its result."""
    start_time = time.perf_counter()
    result = job()
    return time.perf_counter() - start_time, result


@singledispatch
def measure_min_seconds(job, repeats=5):
    """Return the minimum duration of `repeats` calls after one warm-up call, and the result."""
    if IS_SMOKE_TEST:
        return measure_seconds(job)
    result = job()
    durations = []
    for _ in range(repeats):
        seconds, result = measure_seconds(job)
        durations.append(seconds)
    return min(durations), result


def measure_interleaved(jobs, rounds=5, repeats=3):
    """Return two dicts by job name: the minimum duration, and the result.

    The jobs run round-robin, so that a load spike on a shared machine does not affect only one.
    """
    durations = dict.fromkeys(jobs, math.inf)
    results = {}
    for _ in range(select_size(rounds, smoke=1)):
        for name, job in jobs.items():
            # Lets the spin-waiting threads of the previous library block.
            time.sleep(select_size(0.2, smoke=0))
            seconds, results[name] = measure_min_seconds(job, repeats)
            durations[name] = min(durations[name], seconds)
    return durations, results


def print_table(title, rows):
    """Print dicts with the same keys as a Markdown table, flushing after each row."""
    print(f"\n### {title}\n")
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(_format_cell, row.values())) + " |", flush=True)


def _format_cell(value):
    if isinstance(value, float) and value < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
