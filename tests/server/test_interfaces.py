"""Python, the CLI and HTTP all derive from the method registry and the option declarations."""

import inspect
import json
from annotationlib import Format
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import pathkin
from pathkin import methods, options
from pathkin.cli import main
from pathkin.cli.commands import load_command
from pathkin.compute.arrays import RankedLists
from pathkin.results import to_json_value

# The command name is also the route name. The subject is not an option.
COMMAND_AND_SUBJECT_BY_QUERY = {
    "search": ("search", {"text", "q", "query"}),
    "similar_items": ("similar", {"item", "items", "item_query"}),
    "recommend": ("recommend", {"user", "users", "user_id"}),
    "recommend_users": ("recommend-users", {"item", "item_query"}),
    "similar_users": ("kin", {"user", "users", "user_id"}),
}


@dataclass(frozen=True)
class GapHit(pathkin.Hit):
    gap: int


class NextCodeRetriever:
    """The neighbours of an item are the items with higher codes."""

    build_count = 0

    def __init__(self, inputs):
        self.item_count = inputs.log.n_items
        type(self).build_count += 1

    def find_item_neighbours(self, source, k, allowed):
        codes = np.arange(source + 1, self.item_count, dtype=np.uint32)
        codes = (codes[allowed[codes]] if len(allowed) else codes)[:k]
        return RankedLists(np.array([len(codes)]), codes, 1 / (codes - source))

    def find_neighbours(self, sources, k, allowed, start, stop):
        lists = [self.find_item_neighbours(code, k, allowed) for code in sources[start:stop]]
        return RankedLists(*map(np.concatenate, zip(*lists, strict=True)))

    def compute_hit_fields(self, source, targets):
        return {"gap": targets - source}


@pytest.fixture
def registered_method(monkeypatch):
    method = methods.MethodSpec(
        name="next",
        title="Next code",
        description="Less popular",
        queries=("similar_items", "recommend"),
        import_path=f"{__name__}:NextCodeRetriever",
        hit_type=GapHit,
        fusion=methods.FusionSettings(recency_decay=0.5),
    )
    monkeypatch.setitem(methods.METHODS, method.name, method)
    monkeypatch.setattr(NextCodeRetriever, "build_count", 0)


@pytest.fixture
def run_command(capsys):
    def run_and_read_stdout(*args):
        assert main(list(map(str, args))) == 0
        return capsys.readouterr().out

    return run_and_read_stdout


def test_registered_method_works_through_every_interface(
    registered_method, model_directory, run_command, start_server, monkeypatch
):
    model = pathkin.load(model_directory)
    assert [hit.id for hit in model.popular_items()] == list("axbycd")  # The order of the codes.
    hits = model.similar_items("a", 2, method="next", exclude=["b"])
    assert hits == [GapHit("x", 1.0, "x", 1), GapHit("y", 1 / 3, "y", 3)]
    assert model.similar_items_batch(["a"], 2, method="next")["id"].to_list() == ["x", "b"]
    recommendations = model.recommend(history=["y"], k=2, method="next")
    assert [(hit.id, hit.because) for hit in recommendations] == [("c", "y"), ("d", "y")]
    assert NextCodeRetriever.build_count == 1

    similar_args = ("similar", model_directory, "a", "--method=next", "-k2", "--exclude=b")
    assert json.loads(run_command(*similar_args, "--format=json")) == to_json_value(hits)
    assert run_command(*similar_args).split()[:4] == ["#", "id", "score", "gap"]
    assert "next:" in run_command("recommend", "--help")
    responses = iter(["a", "", "q"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(responses))
    assert "Next code" in run_command("explore", model_directory)

    NextCodeRetriever.build_count = 0
    client = start_server(model_directory)
    assert client.get_json("similar", item="a", method="next", k=2, exclude="b") == to_json_value(
        hits
    )
    assert client.get_json("recommend", history="y", method="next", k=2) == to_json_value(
        recommendations
    )
    assert client.get_json("info")["methods"][-1]["title"] == "Next code"
    assert "GapHit" in client.get("/openapi.json").json()["components"]["schemas"]


def test_updated_model_rebuilds_retriever(registered_method, model_directory):
    model = pathkin.load(model_directory)
    old_count = len(model.similar_items("a", method="next"))
    model = model.update([{"user": "ann", "item": "new", "time": 1_800_000_000}])
    assert len(model.similar_items("a", method="next")) == old_count + 1


def get_parameter_defaults(function, ignored_names):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if name not in {"self", "cluster", "unknown_options", *ignored_names}
    }


def get_flag_names(command):
    return {parameter.name for parameter in load_command(command).params}


@pytest.mark.parametrize("query", options.QUERY_NAMES)
def test_interfaces_offer_the_same_options(client, query):
    command, subject_names = COMMAND_AND_SUBJECT_BY_QUERY[query]
    declarations = options.list_query_options(query)
    expected = {option.name: option.default for option in declarations}
    assert get_parameter_defaults(getattr(pathkin.Model, query), subject_names) == expected

    other_flags = get_flag_names("info") | subject_names | {"explain"}
    other_flags.add("repeats_only")  # A boolean flag cannot take the value "only".
    assert get_flag_names(command) - other_flags == expected.keys()

    document = client.get("/openapi.json").json()
    operations = document["paths"][f"/api/{command}"]
    http_schemas = [{entry["name"]: entry["schema"] for entry in operations["get"]["parameters"]}]
    if "post" in operations:
        http_schemas.append(document["components"]["schemas"]["Recommend"]["properties"])
    for schemas in http_schemas:
        assert {
            name: schemas[name].get("default") for name in schemas.keys() - subject_names
        } == expected

    if query not in ("search", "recommend_users"):  # These have no batch form.
        batch_function = getattr(pathkin.Model, f"{query}_blocks")
        assert get_parameter_defaults(batch_function, subject_names) == {
            option.batch_name or option.name: option.default for option in declarations
        }
        assert get_flag_names("export") & expected.keys() == {
            option.name for option in declarations if option.batch_name is None
        }


@pytest.mark.parametrize(
    "name",
    [
        "search",
        *(
            query + suffix
            for query in ("similar_items", "recommend", "similar_users")
            for suffix in ("", "_batch", "_blocks")
        ),
    ],
)
def test_unknown_option_lists_near_matches(sample_model, name):
    with pytest.raises(pathkin.ConfigError, match=r"no option 'exlude'\. The nearest are: exclude"):
        getattr(sample_model, name)(1, exlude=[2])


def test_kin_applies_user_filters(model_directory, run_command, start_server):
    model = pathkin.load(model_directory)
    assert model.similar_users("ann", 1)[0].id == "bob"
    expected = to_json_value(model.similar_users("ann", only=["eve"]))
    assert [hit["id"] for hit in expected] == ["eve"]
    flags = ("--only=eve", "--only=bob", "--exclude=bob", "--format=json")
    assert json.loads(run_command("kin", model_directory, "ann", *flags)) == expected
    client = start_server(model_directory)
    assert client.get_json("kin", user="ann", only=["eve", "bob"], exclude="bob") == expected


@pytest.fixture(scope="module")
def shop_directory(tmp_path_factory):
    rng = np.random.default_rng(0)
    events = {
        "user": [f"u{user}" for user in rng.integers(30, size=300).repeat(3)],
        "item": [f"i{item}" for item in rng.integers(40, size=900)],
        "time": 1_700_000_000 + rng.integers(10**7, size=300).repeat(3),
        "type": rng.choice(["view", "purchase"], 900),
        "quantity": rng.integers(1, 5, size=900),
    }
    directory = tmp_path_factory.mktemp("shop") / "model"
    pathkin.fit(events, ties="basket", parts=["paths", "ranker"]).save(directory)
    return directory


def format_flags(arguments):
    flags = {option.name: option.get_flag() for option in options.list_query_options("recommend")}
    for name, value in arguments.items():
        if name == "repeats":
            yield "--repeats-only" if value == "only" else "--repeats"
        else:
            values = value if isinstance(value, list) else [value]
            yield from (f"{flags.get(name, '--user')}={element}" for element in values)


def test_recommend_options_agree_across_interfaces(shop_directory, run_command, start_server):
    model, client = pathkin.load(shop_directory), start_server(shop_directory)
    history = {"history": ["i1", "i2"], "times": ["2024-01-02T10:00", 1_700_000_500]}
    for arguments in (
        history | {"types": ["purchase", "view"], "quantities": [3, 1], "repeats": True},
        history | {"user": "u1", "as_of": "2024-01-03", "method": "frequent"},
        {"user": "u1", "as_of": 1_705_000_000, "repeats": "only"},
        {"user": "u1", "cart": ["i1", "i2"]},
        {"cart": ["i1"], "method": "cooccurrence"},
        {"user": "nobody", "on_unknown": "fallback", "method": "trending"},
    ):
        expected = to_json_value(model.recommend(**arguments))
        assert expected
        assert client.get_json("recommend", **arguments) == expected
        assert client.post("/api/recommend", json=arguments).json() == expected
        stdout = run_command("recommend", shop_directory, *format_flags(arguments), "--format=json")
        assert json.loads(stdout) == expected
    expected = to_json_value(model.similar_items("i1", method="cooccurrence"))
    assert client.get_json("similar", item="i1", method="cooccurrence") == expected
    for arguments in ({"as_of": "soon"}, {"types": ["like"]}, {"times": [1, 2]}):
        response = client.post("/api/recommend", json={"history": ["i1"]} | arguments)
        assert response.status_code == 422
        assert next(iter(arguments)) in response.json()["message"]


def test_export_accepts_as_of_and_repeats_only(shop_directory, run_command, tmp_path):
    arguments, path = {"as_of": "2024-01-03", "repeats": "only"}, tmp_path / "lists.parquet"
    run_command("export", shop_directory, "recommend", *format_flags(arguments), "-o", path)
    assert pl.read_parquet(path).equals(pathkin.load(shop_directory).recommend_batch(**arguments))


def test_pending_events_count_as_stored_events(shop_directory, start_server, tmp_path):
    model = pathkin.load(shop_directory)
    model.save(tmp_path / "model")
    client = start_server(tmp_path / "model")
    time, newest_time = 1_711_000_000, 1_712_000_000
    events = [
        {"user": "u1", "item": "i1", "time": time, "type": "purchase", "quantity": 4},
        {"user": "new", "item": "i2", "time": newest_time},
    ]
    client.post("/api/events", json=events).raise_for_status()
    history = {"history": ["i1"], "times": [time], "types": ["purchase"], "quantities": [4]}
    for request, expected_query in (
        ({"user": "u1"}, {"user": "u1", "as_of": newest_time} | history),
        ({"user": "u1", "as_of": time - 1}, {"user": "u1", "as_of": time - 1}),
        ({"user": "u2"}, {"user": "u2", "as_of": newest_time}),
        ({"user": "new"}, {"history": ["i2"], "times": [newest_time]}),
        ({"history": ["i2"]}, {"history": ["i2"], "as_of": newest_time}),
    ):
        expected = to_json_value(model.recommend(**expected_query, repeats=True))
        assert client.get_json("recommend", **request, repeats=True) == expected


def test_rules_agree_across_interfaces(run_command, start_server, tmp_path):
    ids = list("abcdefn")
    items = {"item": ids, "brand": list("XXXYYZY"), "price": range(7), "added": ["2024-01-31"] * 7}
    model = pathkin.fit({"user": [1] * 6, "item": ids[:6]}, items=items, parts=["paths"])
    model.save(directory := tmp_path / "model")
    client = start_server(directory)
    shared = {"method": "paths", "pin": ["n"], "offset": 1, "fields": ["brand", "added"]}
    shared |= {"diversity": 0.01, "exploration": 0.1}
    typed = {
        "where": {"price": {"$ne": 3}},
        "boost": [({"brand": "Y"}, 9)],
        "max_per": {"brand": 1},
    }
    texts = {"where": ["price!=3"], "boost": ["brand=Y:9"], "max_per": ["brand=1"]}
    expected = to_json_value(model.recommend(history=["a"], **shared, **typed))
    assert [hit["id"] for hit in expected] == ["e", "b", "f"]
    assert expected[0]["attributes"] == {"brand": "Y", "added": "2024-01-31"}
    assert client.get_json("recommend", history="a", **shared, **texts) == expected
    for rules in (typed, texts):
        body = {"history": ["a"]} | shared | rules
        assert client.post("/api/recommend", json=body).json() == expected
    flags = list(format_flags(shared | texts))
    stdout = run_command("recommend", directory, "--history=a", *flags, "--format=json")
    assert json.loads(stdout) == expected

    expected = to_json_value(model.similar_items("a", **shared, **typed))
    assert client.get_json("similar", item="a", **shared, **texts) == expected
    assert "2024-01-31" in run_command("similar", directory, "a", *flags)
    run_command("export", directory, "similar", *flags, "-o", path := tmp_path / "lists.parquet")
    assert pl.read_parquet(path).equals(model.similar_items_batch(**shared, **typed))
    assert "borrowed_from" in run_command("route", directory, "a", "n", "--format=csv")
    for name, text in (("boost", "brand=Y"), ("max_per", "brand"), ("where", "price")):
        response = client.get("/api/similar", params={"item": "a", name: text})
        assert response.status_code == 422
        assert response.json()["message"].startswith(f"{name} takes")
