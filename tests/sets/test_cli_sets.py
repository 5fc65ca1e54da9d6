import json

import numpy as np
import polars as pl
import pytest

from pathkin import SetIndex
from pathkin.cli import main

TABLE = {
    "id": ["007", "007", "7", "=x\x1b"],
    "vector": [[1.0, 0], [0, 1], [1, 0], [0.6, 0.8]],
    "weight": [3, 1, 1, 1],
}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(TABLE).write_parquet("sets.parquet")
    np.save("a.npy", [[1, 0]])
    np.savez("b.npz", vectors=[[1, 0], [0, 1]], weights=[3, 1])

    def run_command(command_line, expected_status=0):
        assert main(["sets", *command_line.split()]) == expected_status
        captured = capsys.readouterr()
        return captured.err if expected_status else captured.out

    return run_command


def test_score_prints_json_and_explanation(cli):
    assert json.loads(cli("score a.npy b.npz --format json")) == [{"score": 0.75}]
    assert "cosine 1.0000 x weight 0.7500 = 0.7500" in cli("score a.npy b.npz --explain")


def test_build_then_search(cli):
    cli("build sets.parquet -o index")
    assert SetIndex.load("index").ids == ["007", "7", "=x\x1b"]
    for source in ("index", "sets.parquet"):
        hits = json.loads(cli(f"search {source} a.npy -k 2 --format json"))
        assert [(hit["id"], hit["score"]) for hit in hits] == [("7", 1), ("007", 0.75)]
    [hit] = json.loads(cli("search index --id 7 --min-score 0.7 --explain --format json"))
    assert (hit["id"], hit["explanation"]["unmatched_b"]) == ("007", [1])
    assert "=x\\x1b" in cli("search index sets.parquet --exclude 7 --explain")


def test_build_concatenates_files(cli):
    np.savez("more.npz", vectors=[[0, 1], [1, 1]], ids=["7", "new"], weights=[1, 1])
    assert "one at a time" in cli("build sets.parquet more.npz -o index", 1)
    pl.DataFrame(TABLE).head(3).write_ndjson("again.jsonl")
    cli("build sets.parquet again.jsonl -o index")
    assert len(SetIndex.load("index").get("007")[1]) == 4
    cli("build more.npz -o index")
    assert SetIndex.load("index").ids == ["7", "new"]


def test_pairs_prints_csv_and_writes_parquet(cli):
    assert cli("pairs sets.parquet --min-score 0.7 --format csv") == "a,b,score\n007,7,0.75\n"
    cli("pairs sets.parquet --min-score 0 -o pairs.parquet")
    actual = pl.read_parquet("pairs.parquet").sort("score", descending=True)
    assert actual.equals(SetIndex.from_table(TABLE).pairs(0))


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("score a.npy sets.parquet", "holds 3 sets"),
        ("search sets.parquet", "--id"),
        ("search sets.parquet --id 8", "no set '8'"),
        ("build sets.parquet --vector-column v -o index", "--vector-column"),
        ("build sets.parquet -o .", "holds other files"),
        ("pairs sets.parquet --min-score 0 -o sets.parquet", "would change the input"),
    ],
)
def test_invalid_arguments_report_an_error(cli, command_line, message):
    assert message in cli(command_line, 1)


@pytest.mark.parametrize("command", ["", "score", "build", "search", "pairs"])
def test_help_has_examples(cli, command):
    assert f"Examples:\n  pathkin sets {command}" in cli(f"{command} --help")
