import pytest
from rich.cells import cell_len

from pathkin import datasets
from pathkin.cli import serve


def test_explore_prints_five_matches_and_three_method_columns(cli, films, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    result = cli(f"explore {films.model_path} -k 3", stdin="harrypotter\n2\nq\nalien\n")
    lines = result.stdout.splitlines()
    matches = films.model.search("harrypotter")
    assert lines[2:7] == [f"{index}  {hit.title}" for index, hit in enumerate(matches)]
    header_index = lines.index(f"After {matches[2].title}") + 2
    assert lines[header_index].split() == ["#", "Cosine", "Shortest", "path", "Ranker"]
    item_id = matches[2].id
    expected_columns = {
        "Cosine": films.model.similar_items(item_id, 3, method="cosine"),
        "Shortest": films.model.similar_items(item_id, 3),
        "Ranker": films.model.recommend(history=[item_id], k=3),
    }
    for header, hits in expected_columns.items():
        column_offset = lines[header_index].index(header)
        for line, hit in zip(lines[header_index + 1 : header_index + 4], hits, strict=True):
            assert line[column_offset:].startswith(hit.title)
    assert lines[-1] == "Title (q quits): q"


def test_explore_continues_after_invalid_input(cli, small_log):
    result = cli("explore log.csv --parts paths", stdin="\nzzqq\na\n9\nd\n\n")
    assert result.exit_status == 0
    assert "No title matches" in result.stdout
    assert "Type a number from 0 to 0" in result.stderr
    assert "After d\n\n#  Shortest path\n1  (none)\n" in result.stdout


@pytest.mark.parametrize("width", [36, 61, 80])
def test_explore_wraps_wide_titles_without_truncation(cli, small_log, tmp_path, monkeypatch, width):
    titles = ["start", "千と千尋の神隠し" * 6 + "終", "A very long title " * 6 + "Part II"]
    rows = (f"{item_id},{title}" for item_id, title in zip("abc", titles, strict=True))
    (tmp_path / "items.csv").write_text("item,title\n" + "\n".join(rows), encoding="utf-8")
    monkeypatch.setenv("COLUMNS", str(width))
    stdout = cli("explore log.csv --items items.csv --parts paths,cosine", stdin="start\n\n").stdout
    assert max(map(cell_len, stdout.splitlines())) <= width
    assert stdout.count("終") == stdout.count("II") == 2


def test_explore_rejects_stdin_as_source(cli):
    assert "standard input" in cli("explore -").error_message


def test_demo_reports_synthetic_data_and_example_queries_match(cli):
    result = cli("demo", stdin="future back\n\nharrypotter\n\nthe matrix\n\n")
    assert "synthetic" in result.stderr
    assert "future back, harrypotter, or the matrix" in result.stderr
    for title in ("Back to the Future (1985)", "Harry Potter", "The Matrix (1999)"):
        assert f"After {title}" in result.stdout


def test_demo_web_serves_movielens_model(cli, films, monkeypatch):
    served_models = []
    monkeypatch.setattr(serve, "check_server_dependencies", lambda: None)
    monkeypatch.setattr(
        serve, "serve_model", lambda model, open_browser: served_models.append(model)
    )
    monkeypatch.setattr(datasets, "movielens", lambda: (films.events_path, films.items_path))
    result = cli("demo movielens --web")
    assert "synthetic" not in result.stderr
    assert [model.info() for model in served_models] == [films.model.info()]
