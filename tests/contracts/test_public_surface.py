"""The current public interfaces contain the released ones. Additions pass; changes fail."""

import json
import shutil

import pytest
from contracts import support, surface

import pathkin


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    source = support.SAVED_DIRECTORY / "format-1-no-network" / "model"
    return shutil.copytree(source, tmp_path_factory.mktemp("surface") / "model")


@pytest.fixture(scope="module")
def client(model_directory):
    with support.run_server(model_directory) as client:
        yield client


def assert_contains_snapshot(name, actual):
    expected = json.loads((support.SNAPSHOT_DIRECTORY / f"{name}.json").read_text())
    differences = list(surface.find_differences(expected, actual))
    assert not differences, "\n".join(differences)


def test_python_api_contains_released_signatures(model_directory):
    assert_contains_snapshot("python", surface.describe_python(pathkin.load(model_directory)))


def test_results_contain_released_fields(model_directory):
    assert_contains_snapshot("results", surface.describe_results(pathkin.load(model_directory)))


def test_cli_contains_released_commands():
    assert_contains_snapshot("cli", surface.describe_cli())


def test_openapi_contains_released_operations(client):
    document = support.get_json(client, "/openapi.json")
    assert_contains_snapshot("openapi", surface.describe_openapi(document))


def test_metrics_contain_released_series(client):
    assert_contains_snapshot("metrics", surface.describe_metrics(client))


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        pytest.param(lambda a, b=1, d=3, *, c=2, e=4: None, True, id="optional-added"),
        pytest.param(lambda a=0, b=1, c=2: None, True, id="relaxed"),
        pytest.param(lambda a, b=1, *, c=2, d: None, False, id="required-added"),
        pytest.param(lambda a, b=1, **options: None, False, id="replaced-by-kwargs"),
        pytest.param(lambda x, b=1, *, c=2: None, False, id="renamed"),
        pytest.param(lambda a, c=2, b=1: None, False, id="reordered"),
        pytest.param(lambda a, *, b=1, c=2: None, False, id="keyword-only"),
        pytest.param(lambda a, b=5, *, c=2: None, False, id="default-changed"),
    ],
)
def test_comparison_detects_incompatible_signatures(function, is_compatible):
    expected = surface.describe_signature(lambda a, b=1, *, c=2: None)
    differences = list(surface.find_differences(expected, surface.describe_signature(function)))
    assert (not differences) == is_compatible


@pytest.mark.parametrize(("first_type", "is_compatible"), [("boolean", True), ("integer", False)])
def test_comparison_accepts_a_widened_input_type(first_type, is_compatible):
    expected = surface.describe_schema({"type": "boolean", "default": False})
    union = {"anyOf": [{"type": first_type}, {"type": "string"}], "default": False}
    differences = list(surface.find_differences(expected, surface.describe_schema(union)))
    assert (not differences) == is_compatible
