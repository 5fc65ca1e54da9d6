import pytest
from strategies import fit_model, make_events_from_sequences

import pathkin


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("parts", []),
        ("parts", None),
        ("parts", ["path"]),
        ("length", "short"),
        ("window", 0),
        ("window", 10**6),
        ("min_support", 1.5),
        ("rating_scale", 0),
        ("ties", "random"),
        ("cosine", "centred"),
        ("max_personas", 0),
        ("type_ratings", ["finished"]),
        ("target_types", []),
        ("target_types", [None]),
        ("threads", 0),
        ("min_suport", 2),
    ],
)
def test_invalid_option_error_names_option(name, value):
    with pytest.raises(pathkin.ConfigError, match=name):
        fit_model(make_events_from_sequences("AB"), **{name: value})


def test_missing_component_error_suggests_parts_option():
    model = fit_model(make_events_from_sequences("AB"), parts="cosine")
    with pytest.raises(pathkin.NotFittedError, match="--parts cosine,paths"):
        model.similar_items("A")
    with pytest.raises(pathkin.NotFittedError, match="--parts cosine,ranker"):
        model.recommend("u0")
