"""The API returns the library's results, and rejects an invalid request with one message."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pathkin
from pathkin import datasets
from pathkin.results import to_json_value
from pathkin.server.settings import MAX_K, MAX_LIST_LENGTH

QUERY_BY_REQUEST_PATH = {
    "search?q=future+back&k=3": lambda model: model.search("future back", 3),
    "similar?item=1": lambda model: model.similar_items(1),
    "similar?k=3&method=paths&item=+1": lambda model: model.similar_items(1, 3),
    "similar?item=1&k=100": lambda model: model.similar_items(1, 100),
    "similar?item=1&method=cosine&k=4": lambda model: model.similar_items(1, 4, method="cosine"),
    "similar?item=1&exclude=2&exclude=3": lambda model: model.similar_items(1, exclude=[2, 3]),
    "similar?item=1&only=40&only=9": lambda model: model.similar_items(1, only=[40, 9]),
    "similar?item=1&where=genres=War&where=genres=Horror": lambda model: model.similar_items(
        1, where={"genres": ["War", "Horror"]}
    ),
    "route?from=1&to=40": lambda model: model.route(1, 40),
    "item?item=5": lambda model: model.item(5),
    "popular?k=3": lambda model: model.popular_items(3),
    "recommend?user=42": lambda model: model.recommend(42),
    "recommend?user=42&method=paths&repeats=true&long_tail=0.5&k=3": lambda model: model.recommend(
        42, 3, method="paths", repeats=True, long_tail=0.5
    ),
    "recommend?history=1&history=none&history=4": lambda model: model.recommend(history=[1, 4]),
    "kin?user=42&k=3": lambda model: model.similar_users(42, 3),
    "personas?user=42": lambda model: model.personas(42),
    "explain?user=42&other=7": lambda model: model.explain_users(42, 7),
}


def test_responses_match_library_for_integer_and_string_ids(client, sample_model, start_server):
    events, items = datasets.sample()
    string_id_model = pathkin.fit(
        events.cast({"user": str, "item": str}), items=items.cast({"item": str})
    )
    cases = ((sample_model, client), (string_id_model, start_server(string_id_model)))
    for model, model_client in cases:
        for request_path, run_query in QUERY_BY_REQUEST_PATH.items():
            expected = to_json_value(run_query(model))
            assert expected, request_path
            for _ in ("computed", "cached"):
                assert model_client.get(f"/api/{request_path}").json() == expected, request_path


def test_recommend_accepts_json_body(client, sample_model):
    body = {"history": [1, "4"], "ratings": [0.5, None], "k": 4, "exclude": [5]}
    expected = sample_model.recommend(history=[1, 4], ratings=[0.5, None], k=4, exclude=[5])
    assert client.post("/api/recommend", json=body).json() == to_json_value(expected)
    fallback_hits = client.post("/api/recommend", json={"history": []}).json()
    assert [hit["filler"] for hit in fallback_hits] == [True] * 10
    assert client.post("/api/recommend", json={"history": [1] * MAX_LIST_LENGTH}).status_code == 200


def test_special_character_ids_round_trip(start_server):
    item_ids = ["007", "7", "9007199254740993", "a/b?c#d", "NA", "null", "Ünï 日本", "a+b&k=1 %41"]
    client = start_server(
        pathkin.fit({"user": ["u/?#"] * len(item_ids), "item": item_ids}, parts=["paths"])
    )
    for index, item_id in enumerate(item_ids):
        for k in (99, 100):  # The middleware's fast path, and the FastAPI route.
            assert [hit["id"] for hit in client.get_json("similar", item=item_id, k=k)] == item_ids[
                index + 1 :
            ]
    assert client.get_json("recommend", user="u/?#", method="paths") == []
    assert client.get_json("similar", item="007", k=0) == []
    assert "--parts" in client.get("/api/kin", params={"user": "u/?#"}).json()["message"]


@pytest.mark.parametrize(
    ("request_path", "expected_status", "expected_text"),
    [
        ("similar?item=nothing", 404, "no item 'nothing'"),
        ("similar?item=%ff%00", 404, "no item"),
        ("route?from=1&to=0", 404, "no item '0'"),
        ("recommend?user=nobody", 404, "no user 'nobody'"),
        ("kin?user=nobody", 404, "no user"),
        ("nowhere", 404, "openapi.json"),
        ("events", 405, "Not Allowed"),
        ("similar", 422, "item: field required"),
        ("similar?item=", 422, "item: "),
        ("similar?item=1&k=-1", 422, "k: "),
        ("similar?item=1&k=ten", 422, "k: "),
        (f"similar?item=1&k={MAX_K + 1}", 422, str(MAX_K)),
        ("similar?item=1&method=magic", 422, "'cooccurrence' or 'content'"),
        ("similar?item=1&mehtod=cosine", 422, "mehtod: unknown name"),
        ("similar?item=1&where=genres", 422, "NAME=VALUE"),
        ("similar?item=1&where=colour=red", 422, "genres"),
        ("route?to=1", 422, "from: "),
        ("recommend", 422, "at least one of user, history and cart"),
        ("recommend?user=1&times=1", 422, "times must have one value"),
        ("recommend?history=1&ratings=1&ratings=2", 422, "one value for each"),
        ("recommend?user=1&long_tail=nan", 422, "long_tail"),
    ],
)
def test_invalid_request_returns_error_message(
    client, request_path, expected_status, expected_text
):
    for _ in range(2):  # An error is not cached as a successful response.
        response = client.get(f"/api/{request_path}")
        assert response.status_code == expected_status
        assert expected_text in response.json()["message"]


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        (b"{", "invalid JSON"),
        (b"[]", "body: "),
        (b'{"history": ["\\ud800"]}', "history[0]"),
        (b'{"\\ud800": 1}', ": "),
        (b'{"history": [%s1]}' % (b"1," * MAX_LIST_LENGTH), str(MAX_LIST_LENGTH)),
        (b"[" * 100_000, "body"),
    ],
    ids=range(6),
)
def test_invalid_body_returns_short_error_message(client, body, expected_text):
    headers = {"Content-Type": "application/json"}
    response = client.post("/api/recommend", content=body, headers=headers)
    assert response.status_code == 422
    assert expected_text in response.json()["message"]
    assert len(response.text) < 300


def test_openapi_schema_matches_response(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    (hit,) = client.get_json("similar", item=1, k=1)
    assert list(schemas["PathHit"]["properties"]) == [*hit, "attributes"]
    assert schemas["PathHit"]["properties"]["id"]["type"] == "string"
    operation = document["paths"]["/api/route"]["get"]
    assert [parameter["name"] for parameter in operation["parameters"]] == ["from", "to"]
    assert operation["security"] == [{"token": []}]
    assert "HTTPValidationError" not in schemas


def test_metrics_count_requests_without_exposing_request_data(start_server, model_directory):
    client = start_server(model_directory)
    for path in ("/api/similar?item=a", "/api/similar?item=a", "/api/kin?user=secret", "/secret"):
        client.get(path)
    client.post("/api/events", json=[{"user": "secret", "item": "a"}])
    text = client.get("/metrics").text
    assert 'pathkin_request_seconds_count{route="/api/similar",status="200"} 2.0' in text
    assert 'pathkin_request_seconds_count{route="other",status="404"} 1.0' in text
    assert "pathkin_inbox_events 1.0" in text
    assert "secret" not in text
    assert client.token not in text


def test_slow_request_does_not_block_other_requests(client, monkeypatch):
    started_event, release_event = threading.Event(), threading.Event()
    monkeypatch.setattr(
        pathkin.Model,
        "similar_users",
        lambda *_, **options: [started_event.set(), release_event.wait(60)],
    )
    with ThreadPoolExecutor(1) as executor:
        slow_request = executor.submit(client.get_json, "kin", user=42)
        started_event.wait(60)
        assert client.get_json("search", q="alien")
        release_event.set()
        assert slow_request.result() == [None, True]
