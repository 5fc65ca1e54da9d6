"""The report as text, JSON and HTML, and the command that prints it."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

import pathkin
from pathkin.cli import main
from pathkin.datasets import sample

MARKUP = '</title><img src="x">&amp;'


@pytest.fixture(scope="module")
def report():
    events = sample()[0].with_columns(type=1)
    return pathkin.evaluate(events, methods=["paths", "popular"], type_ratings={MARKUP: 1})


@pytest.fixture
def command(tmp_path):
    sample()[0].write_csv(tmp_path / "log.csv")
    return ["evaluate", str(tmp_path / "log.csv"), "--methods", "paths,popular"]


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_all_formats_contain_same_metrics(report):
    formatted_ndcg = f"{report.metrics['ndcg'][0]:.4f}"
    for text in (str(report), report.to_html(), report._repr_html_()):
        assert formatted_ndcg in text
        assert "Best by NDCG: paths, ahead of" in text
    assert json.loads(report.to_json())["metrics"] == report.metrics.to_dicts()


def test_all_formats_open_with_gain_over_best_baseline(report):
    ndcg = dict(report.metrics.select("method", "ndcg").rows())
    gain = report.gains.row(0, named=True)
    assert gain["baseline"] == max(["popular", "trending", "frequent"], key=ndcg.get)
    assert gain["gain"] == pytest.approx(ndcg["paths"] - ndcg[gain["baseline"]])
    assert report.headline.startswith("The gain of paths over the best simple baseline")
    assert f"{gain['gain_low']:+.4f} to {gain['gain_high']:+.4f}" in report.headline
    assert " ".join(str(report).split("\n\n")[0].split()) == report.headline
    assert f"</h1><p><strong>{report.headline}</strong>" in report.to_html()
    assert report.to_dict()["headline"] == report.headline


def test_html_is_self_contained_and_escaped(report):
    document = ParsedHtml(report.to_html(title=MARKUP))
    assert document.tags.count("svg") >= 6
    assert not {"img", "script"} & set(document.tags)
    assert document.links == ["data:,"]
    assert "url(" not in document.text
    assert MARKUP in document.text


def test_failed_write_preserves_existing_file(report, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "out.html").write_text("earlier")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(pathkin.StoreError, match="No space"):
        report.write_html(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_cli_output_matches_library(command, tmp_path, capsys):
    expected = pathkin.evaluate(command[1], methods=["paths", "popular"], split="last", k=5)
    command += ["--split", "last", "-k", "5"]
    assert main([*command, "--report", str(tmp_path / "out.html")]) == 0
    assert capsys.readouterr().out == f"{expected}\n"
    assert (tmp_path / "out.html").read_text() == expected.to_html(title="Evaluation of log.csv")
    assert main([*command, "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(expected.to_json())
    assert main([*command, "--format", "csv"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [float(row["gap"]) for row in rows] == expected.metrics["gap"].to_list()


@pytest.mark.parametrize("name", ["log.csv", "missing/out.html"])
def test_invalid_report_path_is_rejected_before_evaluation(command, tmp_path, capsys, name):
    original_bytes = Path(command[1]).read_bytes()
    assert main([*command, "--report", str(tmp_path / name)]) == 1
    captured = capsys.readouterr()
    assert not captured.out
    assert "report" in captured.err
    assert Path(command[1]).read_bytes() == original_bytes
