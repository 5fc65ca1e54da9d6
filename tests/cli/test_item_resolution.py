def test_title_resolves_to_id_and_is_reported_on_stderr(cli, films):
    result = cli(f"similar {films.model_path} 'future back' --format json")
    assert result.hit_ids[0] == films.sequel_id
    assert f"as Back to the Future (1985) [{films.original_id}]" in result.stderr


def test_low_confidence_title_is_rejected_with_near_matches(cli, films):
    result = cli(f"similar {films.model_path} 'bck futur qqq'")
    assert "Back to the Future (1985)" in result.error_message


def test_unknown_id_does_not_resolve_to_year_or_similar_id(cli, films, tmp_path):
    assert "no item '1985'" in cli(f"similar {films.model_path} 1985").error_message
    (tmp_path / "log.csv").write_text("user,item\n1,widget-1000\n1,other")
    assert "'widget-1000'" in cli("similar log.csv widget-100").error_message


def test_id_takes_precedence_and_numeric_title_resolves(cli, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\nu,1\nu,2\nu,3")
    (tmp_path / "items.csv").write_text("item,title\n1,2\n2,300 (2007)\n3,End")
    for query in ("2", "300"):
        assert cli(f"similar log.csv {query} --items items.csv --format json").hit_ids == ["3"]
