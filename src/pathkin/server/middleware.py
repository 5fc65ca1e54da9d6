"""Apply access control, record latency, and respond from the cache or the fast path.

This is raw ASGI, because FastAPI's routing and validation cost more than a graph search.
"""

import asyncio
import logging
import re
from time import perf_counter
from urllib.parse import unquote_plus

import orjson
from starlette.applications import Starlette
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from pathkin.model.accessors import has_item_events
from pathkin.server.access_control import (
    BODY_TOO_LARGE,
    FORBIDDEN_BY_PRIVILEGE,
    PRIVILEGE_BY_ROUTE,
    AccessPolicy,
    Privilege,
    Rejection,
)
from pathkin.server.metrics import MetricsCollector
from pathkin.server.model_manager import ModelManager
from pathkin.server.request_context import RequestContext, current_request
from pathkin.server.settings import MAX_BODY_BYTES
from pathkin.server.snapshot import ModelSnapshot
from pathkin.server.tracebacks import format_redacted_traceback

# These responses depend only on the model, and contain no user data.
_CACHEABLE_PATHS = frozenset(
    f"/api/{name}" for name in ("similar", "search", "route", "item", "popular")
)
_FAST_PATH_PARAMETER_PATTERN = re.compile(r"item=([^&]{1,200})|k=([0-9]{1,2})|method=paths")
_JSON_CONTENT_TYPE_HEADER = (b"content-type", b"application/json")
_NOSNIFF_HEADER = (b"x-content-type-options", b"nosniff")
_NO_STORE_HEADER = (b"cache-control", b"no-store")
_logger = logging.getLogger("pathkin")


class RequestMiddleware:
    def __init__(self, app: Starlette, manager: ModelManager, metrics: MetricsCollector) -> None:
        self._app = app
        self._manager = manager
        self._metrics = metrics
        self._access_policy = AccessPolicy(manager.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time, status_code = perf_counter(), 500
        try:
            status_code = await self._handle_request(scope, receive, send)
        except Exception as error:  # Uvicorn would log the exception's message.
            _logger.error("Request failed. %s", format_redacted_traceback(error))
        finally:
            self._metrics.record_request(scope["path"], status_code, perf_counter() - start_time)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> int:
        """Send the response, and return its status code."""
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        snapshot = self._manager.snapshot
        privileges = self._access_policy.authenticate_request(path, headers)
        if isinstance(privileges, Rejection):
            return await _send_rejection(send, privileges, snapshot)
        if path.startswith("/api") and (rejection := self._authorize_request(scope, privileges)):
            return await _send_rejection(send, rejection, snapshot)
        if path.startswith("/api"):
            if self._manager.has_unread_item_updates():
                await asyncio.to_thread(self._manager.refresh_items)
            snapshot = self._manager.snapshot
        if method == "GET" and path in _CACHEABLE_PATHS:
            query_string = scope["query_string"]
            cache_key = (path, query_string)
            if (body := snapshot.cache.get_body(cache_key)) is None:
                if path == "/api/similar" and (body := _try_fast_path(snapshot, query_string)):
                    snapshot.cache.store_body(cache_key, body)
                else:
                    status_code, body = await self._call_app(scope, receive, send, privileges)
                    if status_code == 200:
                        snapshot.cache.store_body(cache_key, body)
                    return status_code
            return await _send_json(send, 200, body, snapshot)
        if method in ("POST", "PUT", "PATCH"):
            if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
                return await _send_rejection(send, BODY_TOO_LARGE, snapshot)
            if not (messages := await _read_body(receive)):
                return await _send_rejection(send, BODY_TOO_LARGE, snapshot)
            receive = _prepend_messages(messages, receive)
        return (await self._call_app(scope, receive, send, privileges))[0]

    def _authorize_request(self, scope: Scope, privileges: Privilege) -> Rejection | None:
        """Return the rejection for a request under /api, or None if `privileges` permit it."""
        required = PRIVILEGE_BY_ROUTE.get((scope["method"], scope["path"]))
        if required is None:
            if all(route.matches(dict(scope))[0] is not Match.FULL for route in self._app.routes):
                return None  # The application responds with 404 or 405.
            required = Privilege.ADMINISTER
        if required not in privileges:
            return FORBIDDEN_BY_PRIVILEGE[required]
        if required is not Privilege.READ and (reason := self._manager.read_only_reason):
            return Rejection(403, reason)
        return None

    async def _call_app(
        self, scope: Scope, receive: Receive, send: Send, privileges: Privilege
    ) -> tuple[int, bytes]:
        """Forward the request to FastAPI, and return the status code and body that it sent."""
        status_code, body = 500, b""
        context = RequestContext(
            can_list_users=privileges is Privilege.FULL or self._manager.settings.is_demo_model
        )

        async def capture_and_send(message: Message) -> None:
            nonlocal status_code, body
            if message["type"] == "http.response.start":
                status_code = message["status"]
                revision = context.revision or self._manager.snapshot.revision
                message["headers"] = [*message["headers"], *_build_common_headers(revision)]
            body += message.get("body", b"")
            await send(message)

        with current_request.set(context):
            await self._app(scope, receive, capture_and_send)
        return status_code, body


def _try_fast_path(snapshot: ModelSnapshot, query_string: bytes) -> bytes | None:
    """Return the body for a valid, unfiltered /api/similar query by paths with k < 100, else None.

    That search visits about k edges at any model size, so it can run on the event loop.
    """
    item, k, model = "", "10", snapshot.model
    for parameter in query_string.decode("latin-1").split("&"):
        if not (match := _FAST_PATH_PARAMETER_PATTERN.fullmatch(parameter)):
            return None
        item, k = match[1] or item, match[2] or k
    item = unquote_plus(item).strip()
    if "paths" not in model.config.parts or not has_item_events(model, item):
        return None
    return snapshot.encode_results(model.similar_items(item, int(k)))


async def _read_body(receive: Receive) -> list[Message] | None:
    """Return the request's messages, or None once the body exceeds `MAX_BODY_BYTES`."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return [{**message, "body": bytes(body)}]
    return [message]


def _prepend_messages(messages: list[Message], receive: Receive) -> Receive:
    async def receive_message() -> Message:
        return messages.pop() if messages else await receive()

    return receive_message


def _build_common_headers(revision: str) -> list[tuple[bytes, bytes]]:
    return [_NOSNIFF_HEADER, _NO_STORE_HEADER, (b"pathkin-revision", revision.encode())]


async def _send_rejection(send: Send, rejection: Rejection, snapshot: ModelSnapshot) -> int:
    body = orjson.dumps({"message": rejection.message})
    return await _send_json(send, rejection.status_code, body, snapshot)


async def _send_json(send: Send, status_code: int, body: bytes, snapshot: ModelSnapshot) -> int:
    headers = _build_common_headers(snapshot.revision)
    headers += _JSON_CONTENT_TYPE_HEADER, (b"content-length", b"%d" % len(body))
    if status_code == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status_code, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status_code
