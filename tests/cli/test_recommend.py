import pytest

from pathkin.methods import list_method_names
from pathkin.results import to_json_value


@pytest.mark.parametrize("method", list_method_names("recommend"))
def test_recommend_matches_library(cli, films, method):
    arguments = f"--user 42 --method {method} --long-tail .5 --format json"
    expected = films.model.recommend(42, method=method, long_tail=0.5)
    assert cli(f"recommend {films.model_path} {arguments}").json == to_json_value(expected)


def test_history_accepts_titles_and_ratings_and_skips_unknown_ids(cli, films):
    command = f"recommend {films.model_path}"
    history = "--history 'future back' --history 99999 --history 30"
    result = cli(f"{command} {history} --rating 5 --rating 5 --rating 1 --format json")
    expected = films.model.recommend(history=[films.original_id, 30], ratings=[5, 1])
    assert result.json == to_json_value(expected)
    assert "Skipping --history '99999'" in result.stderr
    assert "Near matches" in cli(f"{command} --history 'bck futur qqq'").error_message


def test_explain_prints_source_item_steps_and_filler(cli, small_log):
    stdout = cli("recommend log.csv --user bob --method paths --explain").stdout
    _, hit_row, hit_reason, step, filler_row, filler_reason = map(str.strip, stdout.splitlines())
    assert (hit_row.split()[1], hit_reason) == ("c", "often follows b")
    assert step.startswith("1 user: b → c")
    assert filler_row.split()[1::2] == ["d", "filler"]
    assert "popular" in filler_reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "at least one of --user"), ("--history a --time 1 --time 2", "one --time per --history")],
)
def test_recommend_rejects_incomplete_arguments(cli, small_log, arguments, message):
    assert message in cli(f"recommend log.csv {arguments}").error_message
