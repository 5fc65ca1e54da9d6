import subprocess
import sys

import polars as pl

import pathkin


def run_export(*arguments):
    command = [sys.executable, "-m", "pathkin", "export", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_export_writes_shards_on_local_cluster(events, tmp_path):
    log_path, output_path = tmp_path / "log.parquet", tmp_path / "similar.parquet"
    events.write_parquet(log_path)
    arguments = log_path, "similar", "-o", output_path, "--rows-per-file", 400
    first_run = run_export(*arguments, "--cluster", "local")
    assert first_run.returncode == 0, first_run.stderr
    assert "Traceback" not in first_run.stderr
    second_run = run_export(*arguments)
    assert second_run.returncode == 1
    assert "exists" in second_run.stderr
    shards = [pl.read_parquet(file) for file in sorted(output_path.iterdir())]
    assert [shard.height for shard in shards] == [400, 400, 400, 300]
    assert pl.concat(shards).equals(pathkin.fit(log_path, parts=["paths"]).similar_items_batch())
