from pathkin.results import to_json_value


def test_kin_matches_library(cli, films):
    expected_hits = films.model.similar_users(42, 3)
    assert cli(f"kin {films.model_path} 42 -k 3 --format json").json == to_json_value(expected_hits)
    records = cli(f"kin {films.model_path} 42 -k 3 --explain --format json").json
    expected_explanation = films.model.explain_users(42, expected_hits[2].id)
    assert records[2]["explanation"] == to_json_value(expected_explanation)
    assert "no user 'nobody'" in cli(f"kin {films.model_path} nobody").error_message


def test_explain_prints_periods_and_top_items(cli, films):
    stdout = cli(f"kin {films.model_path} 42 -k 1 --explain").stdout
    explanation = films.model.explain_users(42, films.model.similar_users(42)[0].id)
    best_match = explanation.matches[0]
    persona_b = explanation.personas_b[best_match.b]
    assert f"period {best_match.a + 1} ↔ their {persona_b.spans[0].start:%Y-%m-%d}" in stdout
    assert f"their top: {persona_b.top_items[0].title}" in stdout
    assert explanation.personas_a[best_match.a].top_items[0].title in stdout


def test_explain_without_timestamps_prints_event_numbers(cli, small_log):
    assert "their events 1 to" in cli("kin log.csv ann --time-column none --explain").stdout
