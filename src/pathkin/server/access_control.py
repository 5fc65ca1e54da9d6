"""Validate the Host and Origin headers of a request, and its token's privileges."""

import hmac
from collections.abc import Mapping
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from pathkin.server.settings import MAX_BODY_BYTES, ServerSettings, is_loopback, parse_ip_address


class Privilege(Flag):
    READ = auto()
    POST_EVENTS = auto()
    ADMINISTER = auto()
    FULL = READ | POST_EVENTS | ADMINISTER


# A route under /api that is missing here requires `Privilege.ADMINISTER`.
PRIVILEGE_BY_ROUTE = {
    ("GET", "/api/explain"): Privilege.READ,
    ("GET", "/api/info"): Privilege.READ,
    ("GET", "/api/item"): Privilege.READ,
    ("GET", "/api/kin"): Privilege.READ,
    ("GET", "/api/personas"): Privilege.READ,
    ("GET", "/api/popular"): Privilege.READ,
    ("GET", "/api/recommend"): Privilege.READ,
    ("POST", "/api/recommend"): Privilege.READ,
    ("GET", "/api/recommend-users"): Privilege.READ,
    ("GET", "/api/route"): Privilege.READ,
    ("GET", "/api/search"): Privilege.READ,
    ("GET", "/api/similar"): Privilege.READ,
    ("POST", "/api/events"): Privilege.POST_EVENTS,
    ("PUT", "/api/items"): Privilege.ADMINISTER,
    ("DELETE", "/api/users"): Privilege.ADMINISTER,
}


class Rejection(NamedTuple):
    status_code: int
    message: str


BODY_TOO_LARGE = Rejection(
    413, f"The request body exceeds the limit of {MAX_BODY_BYTES >> 20} MiB. Send smaller batches."
)
_INVALID_HOST = Rejection(
    400, "The Host header is not an allowed host. To allow it, serve with --allow-host NAME."
)
_INVALID_ORIGIN = Rejection(
    403, "Cross-origin browser requests are not allowed. Call this API from your backend."
)
_INVALID_TOKEN = Rejection(
    401, "The token is missing or invalid. Send 'Authorization: Bearer <token>'."
)
FORBIDDEN_BY_PRIVILEGE = {
    privilege: Rejection(
        403, f"This route requires {variables}. Set it on the server, and send it as the token."
    )
    for privilege, variables in {
        Privilege.READ: "PATHKIN_READ_TOKEN or PATHKIN_TOKEN",
        Privilege.POST_EVENTS: "PATHKIN_EVENTS_TOKEN or PATHKIN_TOKEN",
        Privilege.ADMINISTER: "PATHKIN_TOKEN",
    }.items()
}


class AccessPolicy:
    def __init__(self, settings: ServerSettings) -> None:
        self._token_privileges = [
            (token.encode(), privileges)
            for token, privileges in (
                (settings.read_token, Privilege.READ),
                (settings.token, Privilege.FULL),
                (settings.events_token, Privilege.POST_EVENTS),
            )
            if token is not None
        ]
        self._allowed_origin_hosts = set(map(_parse_hostname, settings.allowed_hosts)) - {""}
        self._allowed_hosts = {settings.host.lower(), *self._allowed_origin_hosts} - {""}
        self._is_public = not is_loopback(settings.host)
        self._is_host_allowed_cached = lru_cache(64)(self._is_host_allowed)

    def authenticate_request(
        self, path: str, headers: Mapping[bytes, bytes]
    ) -> Privilege | Rejection:
        """Return the caller's privileges, or the rejection for this request."""
        host = headers.get(b"host", b"")
        if not self._is_host_allowed_cached(host):
            return _INVALID_HOST
        if not path.startswith("/api"):
            return Privilege(0)
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            return _INVALID_ORIGIN
        if b"origin" in headers:
            authority = headers[b"origin"].partition(b"://")[2]
            # A proxy may forward the browser's Origin header and rewrite the Host header.
            if (
                authority != host
                and _parse_hostname(authority.decode("latin-1")) not in self._allowed_origin_hosts
            ):
                return _INVALID_ORIGIN
        if not self._token_privileges:
            return Privilege.READ
        scheme, _, sent_token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            for token, privileges in self._token_privileges:
                if hmac.compare_digest(sent_token.strip(), token):
                    return privileges
        return _INVALID_TOKEN

    def _is_host_allowed(self, host_header: bytes) -> bool:
        hostname = _parse_hostname(host_header.decode("latin-1"))
        # DNS rebinding needs a hostname, so a public server can accept any IP address.
        is_allowed_address = self._is_public and parse_ip_address(hostname) is not None
        return is_allowed_address or is_loopback(hostname) or hostname in self._allowed_hosts


def _parse_hostname(authority: str) -> str:
    """Return the hostname of "hostname:port", or "" if it is missing or malformed."""
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""
