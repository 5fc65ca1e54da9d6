"""The wall time of CLI commands, compared with `import numpy`."""

import io
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from common import (
    IS_SMOKE_TEST,
    get_data_path,
    measure_interleaved,
    measure_min_seconds,
    print_table,
)

from pathkin.cli import main as run_cli

PATHKIN_EXECUTABLE = str(Path(sys.executable).with_name("pathkin"))


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options)


def run_pathkin(*arguments):
    if not IS_SMOKE_TEST:
        run_command(PATHKIN_EXECUTABLE, *arguments)
        return
    # A smoke test stays in this process: loading Numba per command would dominate its CPU time.
    with redirect_stdout(io.StringIO()):
        exit_status = run_cli(list(map(str, arguments)))
    assert exit_status == 0, arguments


def iter_command_rows(directory):
    ratings, movies = (
        get_data_path(f"movielens-small/{name}.csv") for name in ("ratings", "movies")
    )
    model_path = f"{directory}/films.pathkin"
    commands = {
        "--help": ["--help"],
        "fit ratings.csv": ["fit", ratings, "--items", movies, "-o", model_path],
        "similar MODEL ID": ["similar", model_path, "1270"],
        "similar MODEL TITLE --explain": ["similar", model_path, "back to the future", "--explain"],
        "similar MODEL ID --method cosine": ["similar", model_path, "1270", "--method", "cosine"],
        "similar ratings.csv ID": ["similar", ratings, "1270"],
        "search MODEL TEXT": ["search", model_path, "future back"],
        "route MODEL FROM TO": ["route", model_path, "toy story", "alien"],
        "recommend MODEL --user ID": ["recommend", model_path, "--user", "42"],
        "kin MODEL ID --explain": ["kin", model_path, "42", "--explain"],
        "info MODEL": ["info", model_path],
        "export MODEL similar": ["export", model_path, "similar", "-o", f"{directory}/out.parquet"],
    }
    jobs = {
        "`python -c 'import numpy'`": partial(run_command, sys.executable, "-c", "import numpy")
    }
    jobs |= {
        f"`pathkin {name}`": partial(run_pathkin, *arguments)
        for name, arguments in commands.items()
    }
    durations, _ = measure_interleaved(jobs, rounds=4, repeats=1)
    baseline_seconds = next(iter(durations.values()))
    for name, seconds in durations.items():
        yield {"command": name, "ms": seconds * 1000, "times baseline": seconds / baseline_seconds}

    if IS_SMOKE_TEST:  # The remaining row measures compilation.
        return

    def run_first_demo():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            run_command(PATHKIN_EXECUTABLE, "demo", input="future back\n\n", env=environment)

    seconds, _ = measure_min_seconds(run_first_demo, 1)
    name = "`pathkin demo` to its first lists, compiling"
    yield {"command": name, "ms": seconds * 1000, "times baseline": seconds / baseline_seconds}


def main():
    with tempfile.TemporaryDirectory() as directory:
        print_table("Commands on MovieLens", iter_command_rows(directory))


if __name__ == "__main__":
    main()
