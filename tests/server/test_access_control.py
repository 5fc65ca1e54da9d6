"""Host, origin and token checks, read-only mode and the body size limit."""

from itertools import combinations

import pytest

from pathkin import ConfigError
from pathkin.server.access_control import PRIVILEGE_BY_ROUTE
from pathkin.server.settings import MAX_BODY_BYTES, ServerSettings

EVENTS = [{"user": "ann", "item": "d"}]
TOKEN_BY_FIELD = {
    name: f"{name}-0123456789abcdef" for name in ("token", "read_token", "events_token")
}


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost:8000", 200),
        ("LOCALHOST", 200),
        ("[::1]:80", 200),
        ("shop.example", 400),
        ("localhost.example", 400),
        ("127.0.0.1.example", 400),
        ("192.0.2.1", 400),
        ("[", 400),
        ("", 400),
    ],
)
def test_host_header_is_validated(client, host, expected_status):
    for path in ("/", "/api/similar?item=1", "/metrics"):
        assert client.get(path, headers={"Host": host}).status_code == expected_status


def test_public_server_accepts_ip_addresses_and_allowed_hosts(start_server, model_directory):
    # `host` only selects the access policy: the test server always binds to loopback.
    client = start_server(model_directory, host="0.0.0.0", allowed_hosts=["Films.example"])

    def get_status(**headers):
        return client.get("/api/info", headers=headers).status_code

    assert get_status(Host="192.0.2.1:8000") == get_status(Host="films.example:443") == 200
    assert get_status(Origin="https://films.example") == 200
    assert get_status(Host="other.example") == 400


def test_cross_origin_requests_are_rejected(client):
    same_origin_response = client.get(
        "/api/info", headers={"Origin": str(client.base_url).rstrip("/")}
    )
    assert same_origin_response.status_code == 200
    assert not [name for name in same_origin_response.headers if name.startswith("access-control")]
    for origin in ("https://shop.example", "null", "http://127.0.0.1:1"):
        for method in ("GET", "OPTIONS"):
            response = client.request(method, "/api/info", headers={"Origin": origin})
            assert response.status_code == 403
    assert client.get("/api/info", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    assert client.get("/static/..%2Fapp.py").status_code == 404


def test_every_api_route_requires_configured_token(start_server, model_directory):
    client = start_server(model_directory)
    assert client.get_json("similar", item="a")  # A cached response must require the token too.
    del client.headers["Authorization"]
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            for authorization in ("", "Bearer", "Bearer wrong", f"Basic {client.token}"):
                response = client.request(
                    method, f"{path}?item=a", headers={"Authorization": authorization}
                )
                assert response.status_code == (401 if path.startswith("/api") else 200)
    assert client.get("/").status_code == 200


def test_server_without_token_is_read_only(start_server, model_directory):
    expected_files = sorted(model_directory.parent.rglob("*"))
    client = start_server(model_directory, token=None)
    for response in (client.post("/api/events", json=EVENTS), client.delete("/api/users?user=ann")):
        assert response.status_code == 403
        assert "PATHKIN_TOKEN" in response.json()["message"]
    assert client.get_json("recommend", user="ann", method="paths")
    assert sorted(model_directory.parent.rglob("*")) == expected_files


def test_unsaved_model_is_read_only(start_server, sample_model):
    response = start_server(sample_model).post("/api/events", json=EVENTS)
    assert response.status_code == 403
    assert "pathkin fit" in response.json()["message"]


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"host": ""}, {"host": "::"}, {"token": ""}, {"token": "a b"}]
)
def test_unsafe_settings_are_rejected(options):
    with pytest.raises(ConfigError, match="PATHKIN_TOKEN"):
        ServerSettings(**options)


@pytest.mark.parametrize("field", TOKEN_BY_FIELD)
def test_weak_token_is_rejected_and_strong_token_permits_public_host(field):
    for token in ("", "0123456789abcde", "0123456789 abcdef", "0123456789abcdeé"):
        with pytest.raises(ConfigError, match=f"PATHKIN_{field.upper()} must"):
            ServerSettings(**{field: token})
    settings = ServerSettings(host="0.0.0.0", **{field: "0123456789abcdef"})
    assert "0123456789abcdef" not in repr(settings)


@pytest.mark.parametrize("fields", list(combinations(TOKEN_BY_FIELD, 2)))
def test_equal_tokens_are_rejected(fields):
    with pytest.raises(ConfigError, match="equals"):
        ServerSettings(**dict.fromkeys(fields, "0123456789abcdef"))


@pytest.mark.parametrize(
    "fields", [fields for size in (1, 2, 3) for fields in combinations(TOKEN_BY_FIELD, size)]
)
def test_each_token_grants_only_its_routes(start_server, model_directory, fields):
    tokens = {field: TOKEN_BY_FIELD[field] for field in fields}
    client = start_server(model_directory, **{"token": None} | tokens)
    for method, url, body, permitted_field in [
        ("GET", "/api/similar?item=a", None, "read_token"),  # The first caller fills the cache.
        ("GET", "/api/kin?user=ann", None, "read_token"),
        ("GET", "/api/info", None, "read_token"),
        ("POST", "/api/recommend", {"user": "ann", "method": "paths"}, "read_token"),
        ("POST", "/api/events", EVENTS, "events_token"),
        ("DELETE", "/api/users?user=eve", None, "token"),
    ]:
        for field, token in TOKEN_BY_FIELD.items():
            headers = {"Authorization": f"Bearer {token}"}
            response = client.request(method, url, json=body, headers=headers)
            expected_status = 200 if field in ("token", permitted_field) else 403
            assert response.status_code == (expected_status if field in fields else 401), url
        response = client.request(method, url, json=body, headers={"Authorization": ""})
        assert response.status_code == 401


def test_every_api_route_declares_its_privilege(client):
    assert set(PRIVILEGE_BY_ROUTE) == {
        (method.upper(), path)
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method in operations
        if path.startswith("/api")
    }


def test_undeclared_route_requires_full_token(start_server, model_directory, monkeypatch):
    monkeypatch.delitem(PRIVILEGE_BY_ROUTE, ("GET", "/api/popular"))
    client = start_server(model_directory, **TOKEN_BY_FIELD)
    for field, token in TOKEN_BY_FIELD.items():
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.get("/api/popular").status_code == (200 if field == "token" else 403)
        assert client.get("/api/unknown").status_code == 404


def test_oversized_body_is_rejected_with_or_without_content_length(client):
    for content in (bytes(MAX_BODY_BYTES + 1), iter([bytes(MAX_BODY_BYTES // 4)] * 5)):
        response = client.post("/api/recommend", content=content)
        assert response.status_code == 413
        assert "MiB" in response.json()["message"]
