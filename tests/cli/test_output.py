"""Ids and titles are never interpreted as markup, control codes or spreadsheet formulas."""

import csv
import io
import sys

import polars as pl
import pytest

TITLES = [
    "[bold red]x[/]",
    "[/oops] :smile:",
    "\x1b[2Jwipe\x9b1m",
    "=1+1",
    "two\rlines",
    "Ünï 日本",
]
IDS = ["007", "7", "9007199254740993", "a/b?c#d", "NA", "@\x1b[1m"]


@pytest.fixture(autouse=True)
def special_character_model(cli):
    pl.DataFrame({"user": "u", "item": ["start", *IDS]}).write_parquet("log.parquet")
    pl.DataFrame({"item": IDS, "title": TITLES}).write_parquet("items.parquet")
    assert cli("fit log.parquet --items items.parquet --parts paths,cosine -o m").exit_status == 0


def test_json_preserves_ids_and_titles(cli):
    hits = cli("similar m start --format json").json
    assert [(hit["id"], hit["title"]) for hit in hits] == list(zip(IDS, TITLES, strict=True))


def test_csv_escapes_formulas(cli):
    stdout = cli("similar m start --format csv").stdout
    rows = list(csv.DictReader(io.StringIO(stdout, newline="")))
    assert [row["title"] for row in rows] == [title.replace("=", "'=") for title in TITLES]
    assert [row["id"] for row in rows] == [item_id.replace("@", "'@") for item_id in IDS]
    assert rows[0]["score"] == "-1.0"


@pytest.mark.parametrize(
    "command_line",
    [
        "similar m start --explain",
        "similar m start --format csv",
        "route m start NA",
        "recommend m --history start --method paths --explain",
        "explore m",
    ],
)
def test_terminal_output_escapes_control_codes_and_ignores_markup(cli, monkeypatch, command_line):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")
    result = cli(command_line, stdin="start\n\n")
    assert not set(result.stdout + result.stderr) & set("\x1b\x9b\r")
    for title in (*TITLES[:2], r"\x1b[2Jwipe\x9b1m"):
        assert title in result.stdout


@pytest.mark.parametrize(
    "command_line", ["info", "similar m a", "similar m", "similar m a --format"]
)
def test_error_messages_escape_arguments(cli, command_line):
    result = cli(command_line, "\x1b[2J[/qqq]")
    assert "\x1b" not in result.stderr
    assert "[/qqq]" in result.error_message
