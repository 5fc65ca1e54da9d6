"""Time and peak memory of each stage of a default fit, on generated logs of growing size.

Each size runs in a separate process. Linux only: memory is read from /proc.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from common import measure_seconds, print_table, select_size

import pathkin
from pathkin import progress
from pathkin.datasets import generate
from pathkin.tables.write import write_table

SIZES_IN_MILLIONS = select_size((1, 10, 20, 100), smoke=(0.001,))


class StageRecorder:
    """Records the outermost stages that Pathkin reports, and the peak memory of each."""

    def __init__(self):
        self.seconds, self.peaks, self.depth = {}, {}, 0

    @contextmanager
    def __call__(self, label, total=None):
        is_outermost, start_time = self.depth == 0, time.perf_counter()
        self.depth += 1
        yield lambda amount: None
        self.depth -= 1
        if is_outermost:
            self.seconds[label] = self.seconds.get(label, 0) + time.perf_counter() - start_time
            self.peaks[label] = max(self.peaks.get(label, 0), read_and_reset_peak_gib())


def read_and_reset_peak_gib():
    """Return the peak resident memory of this process since the previous call."""
    status = Path("/proc/self/status").read_text()
    Path("/proc/self/clear_refs").write_text("5")
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20


def measure_model(directory):
    """Time fit, save, load and update, and print the measurements as JSON."""
    # Loads or compiles the kernels.
    events = pathkin.datasets.sample()[0]
    warm_up_model = pathkin.fit(select_size(events, smoke=events.head(500)))
    warm_up_model.update([{"user": 1, "item": 999, "time": "2030-01-01"}]).recommend(1)
    progress.set_display(recorder := StageRecorder())
    fit_seconds, model = measure_seconds(lambda: pathkin.fit(directory / "log.parquet"))
    progress.set_display()
    statistics = {
        "fit, s": fit_seconds,
        "peak, GiB": max(read_and_reset_peak_gib(), *recorder.peaks.values()),
    }
    statistics["save, s"], _ = measure_seconds(lambda: model.save(directory / "model"))
    statistics["on disk, GiB"] = (
        sum(file.stat().st_size for file in directory.glob("model/*/*")) / 2**30
    )
    statistics["open, ms"] = 1000 * measure_seconds(lambda: pathkin.load(directory / "model"))[0]
    statistics["update by 1%, s"], _ = measure_seconds(
        lambda: model.update(directory / "update.parquet")
    )
    statistics["fit / update"] = fit_seconds / statistics["update by 1%, s"]
    sizes = {name: model.info()[name] for name in ("events", "users", "items")}
    print(json.dumps([sizes | statistics, recorder.seconds, recorder.peaks]))


def write_log(directory, event_count):
    """Write log.parquet, and update.parquet with the next 1% of events."""

    def iter_base_chunks():
        remaining_count = event_count
        item_count = min(event_count // 20, 10**6)
        for chunk in generate(event_count + event_count // 100, items=item_count, ratings=True):
            update_chunks.append(chunk[max(remaining_count, 0) :])
            yield chunk[: max(remaining_count, 0)]
            remaining_count -= chunk.height

    update_chunks = []
    write_table(iter_base_chunks(), directory / "log.parquet")
    write_table(update_chunks, directory / "update.parquet")


def main(millions=SIZES_IN_MILLIONS):
    results = []
    for size in millions:
        with tempfile.TemporaryDirectory() as directory:
            write_log(Path(directory), int(float(size) * 10**6))
            command = [sys.executable, __file__, "--measure", directory]
            results.append(json.loads(subprocess.check_output(command)))
    print_table("A default fit from Parquet", (statistics for statistics, _, _ in results))
    print_table(
        "Seconds and peak GiB by stage",
        (
            {"stage": label}
            | {
                f"{statistics['events']:,}": (
                    f"{seconds.get(label, 0):.2f} s, {peaks.get(label, 0):.2f}"
                )
                for statistics, seconds, peaks in results
            }
            for label in results[-1][1]
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_model(Path(sys.argv[2]))
    else:
        main(sys.argv[1:] or SIZES_IN_MILLIONS)
