"""Requests that offer a protocol upgrade are served as HTTP/1.1."""

import socket
import time

import pytest

BODY = b'{"history": ["1"], "k": 3}'
UPGRADE_HEADERS = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_upgrade_header_does_not_change_response(client, protocol):
    headers = {"Content-Type": "application/json"}
    expected = client.post("/api/recommend", content=BODY, headers=headers).json()
    assert len(expected) == 3
    headers |= UPGRADE_HEADERS | {"Upgrade": protocol}
    for content in (BODY, iter([BODY[:5], BODY[5:]]), BODY + b" " * 1_000_000):
        assert client.post("/api/recommend", content=content, headers=headers).json() == expected
        assert client.get("/api/popular", headers=headers).status_code == 200


@pytest.mark.parametrize("segment_bytes", [7, 10_000])
def test_pipelined_upgrade_requests_are_each_served_once(client, segment_bytes):
    data = b"".join(
        b"POST /api/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Upgrade: h2c\r\nConnection: %b\r\nContent-Length: %d\r\n\r\n%b"
        % (connection_header, len(BODY), BODY)
        for connection_header in (b"Upgrade", b"Upgrade, close")
    )
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        for offset in range(0, len(data), segment_bytes):
            connection.sendall(data[offset : offset + segment_bytes])
            time.sleep(0.002)
        with connection.makefile("rb") as stream:
            output = stream.read()
    assert output.count(b"HTTP/1.1 ") == output.count(b"HTTP/1.1 200") == 2
