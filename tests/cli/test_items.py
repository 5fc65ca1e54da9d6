import csv
import io

import pytest

import pathkin
from pathkin.results import to_json_value


@pytest.mark.parametrize("method", ["paths", "cosine"])
def test_similar_matches_library_for_saved_model_and_event_file(cli, films, method):
    expected = to_json_value(films.model.similar_items(films.original_id, 7, method=method))
    arguments = f"{films.original_id} -k 7 --method {method} --format json"
    assert cli(f"similar {films.model_path} {arguments}").json == expected
    assert (
        cli(f"similar {films.events_path} {arguments} --items {films.items_path}").json == expected
    )


def test_similar_explain_counts_users_and_marks_single_user_steps(cli, small_log):
    lines = [line.strip() for line in cli("similar log.csv a --explain").stdout.splitlines()]
    assert lines.count("2 users: a → b") == 2
    assert lines[-1] == "1 user: b → c  ! rests on one user"


def test_similar_reports_empty_result_and_prints_csv_header(cli, small_log):
    result = cli("similar log.csv d --format csv")
    assert (result.exit_status, result.stdout) == (0, "id,score,title\n")
    assert "No item is reachable from d" in result.stderr


def test_similar_applies_filters(cli, films):
    command = f"similar {films.model_path} {films.original_id} --format json"
    assert films.sequel_id not in cli(f"{command} --exclude 'back to the future part ii'").hit_ids
    assert sorted(cli(f"{command} --only 30 --only 40 --only 99999").hit_ids) == ["30", "40"]
    expected = films.model.similar_items(
        films.original_id, where={"genres": ["Horror", "Animation"]}
    )
    assert expected
    actual = cli(f"{command} --where genres=Horror --where genres=Animation").json
    assert actual == to_json_value(expected)
    assert "NAME=VALUE" in cli(f"{command} --where Horror").error_message


def test_similar_on_movielens(cli, data):
    directory = data / "movielens-small"
    source = f"{directory}/ratings.csv --items {directory}/movies.csv"
    result = cli(f"similar {source} 'back to the future' -k 5 --format json")
    assert result.hit_ids == ["2011", "2012", "589", "1240", "364"]


def test_route_prints_steps_with_user_counts(cli, small_log):
    steps = cli("route log.csv a c --format json").json
    actual = [(step["source"], step["target"], step["users"]) for step in steps]
    assert actual == [("a", "b", 2), ("b", "c", 1)]
    *_, first_step_line, last_step_line = cli("route log.csv a c").stdout.splitlines()
    assert "one user" not in first_step_line
    assert "1.5000  ! rests on one user" in last_step_line


@pytest.mark.parametrize(
    ("endpoints", "expected"), [("c a", "no path from c to a"), ("a a", "FROM and TO are both a")]
)
def test_empty_route_reports_reason(cli, small_log, endpoints, expected):
    result = cli(f"route log.csv {endpoints} --format json")
    assert result.json == []
    assert expected in result.stderr


def test_search_csv_matches_library(cli, films):
    stdout = cli(f"search {films.model_path} harrypotter --format csv").stdout
    actual = [row["title"] for row in csv.DictReader(io.StringIO(stdout))]
    assert actual == [hit.title for hit in films.model.search("harrypotter")]
    assert len(actual) == 5


def test_query_fits_only_required_components(cli, small_log, monkeypatch):
    fitted_components = []
    original_fit = pathkin.fit

    def record_fit(events, **options):
        fitted_components.append(list(options["parts"]))
        return original_fit(events, **options)

    monkeypatch.setattr(pathkin, "fit", record_fit)
    cli("similar log.csv a --method cosine")
    cli("route log.csv a b")
    assert fitted_components == [["cosine"], ["paths"]]
