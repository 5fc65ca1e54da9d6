import json

import polars as pl
import pytest

import pathkin
from pathkin.cli import main

# Every user takes a, b, and then one of: c, the cold item n, and u, which the catalog lacks.
TRAIN = [{"user": f"u{user}", "item": item} for user in range(9) for item in "ab"]
TRAIN += [{"user": "other", "item": item} for item in "bcd"]
TEST = [{"user": f"u{user}", "item": "cnu"[user % 3]} for user in range(9)]
ITEMS = {
    "item": list("abcdn"),
    "title": ["tent", "wool socks", "lamp", "lamp", "wool hat"],
    "in_stock": [True, True, False, True, True],
}


def evaluate_paths(**options):
    return pathkin.evaluate(TRAIN, test=TEST, items=ITEMS, methods=["paths"], k=2, **options)


def test_report_without_rules_has_diversity_and_cold_accuracy():
    report = evaluate_paths()
    assert report.rule_costs is None
    assert report.metrics["diversity"][0] == pytest.approx(0, abs=1e-6)  # c and d are equal.
    assert report.cold.select("method", "queries", "ndcg").row(0) == ("paths", 3, 0)


def test_rule_costs_compare_with_plain_lists():
    report = evaluate_paths(where={"in_stock": True}, pin=iter(["n"]))
    row = report.rule_costs.row(0, named=True)
    assert (row["plain_ndcg"], row["ndcg"], row["change"]) == (1, 0, -1)
    assert (row["plain_cold_ndcg"], row["cold_ndcg"], row["diversity"]) == (0, 1, 1)
    assert report.metrics["coverage"][0] == 1 / 4  # The cold item is not a training item.
    assert "with the rules (where, pin)" in str(report)
    assert "without training events" in report.to_html()


def test_command_takes_rules(tmp_path, capsys):
    for name, table in {"train": TRAIN, "test": TEST, "items": ITEMS}.items():
        pl.DataFrame(table).write_csv(tmp_path / f"{name}.csv")
    arguments = [tmp_path / "train.csv", "--test", tmp_path / "test.csv"]
    arguments += ["--items", tmp_path / "items.csv", "--methods", "paths", "--format", "json"]
    arguments += ["--where", "in_stock=true", "--max-per", "title=1", "--exploration", "0.5"]
    assert main(["evaluate", *map(str, arguments)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["protocol"]["rules"] == ["where", "max_per", "exploration"]
    assert report["rule_costs"][0]["change"] == -1
    assert report["cold"][0]["ndcg"] > 0
