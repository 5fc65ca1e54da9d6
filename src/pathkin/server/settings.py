"""Server settings and request size limits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from pathkin import validation
from pathkin.errors import ConfigError

MAX_K = 1_000
MAX_CONDITIONS = 100
MAX_LIST_LENGTH = 10_000  # Items in a history or a filter, and events in a batch.
MAX_TEXT_LENGTH = 2_048  # Characters in an id, a search query or an idempotency key.
MAX_BODY_BYTES = 8 << 20
MAX_RATING = 1e12
MIN_TOKEN_LENGTH = 16
TOKEN_VARIABLE_BY_FIELD = {
    "token": "PATHKIN_TOKEN",
    "read_token": "PATHKIN_READ_TOKEN",
    "events_token": "PATHKIN_EVENTS_TOKEN",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerSettings:
    """The options of `pathkin serve`. Every value is JSON-serializable."""

    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    events_token: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()
    flush_interval_seconds: float = 30.0
    cache_mb: int = 64
    threads: int | None = None
    path: str | None = None  # The model directory. The model is reloaded when it changes.
    is_temporary_model: bool = False  # The model was fitted at startup, so writes would be lost.
    is_demo_model: bool = False  # Fitted on a public data set, so its user ids are public.

    def __post_init__(self) -> None:
        validation.validate_float("--port", self.port, 0, 65_535)
        validation.validate_float("--workers", self.workers, 1, 256)
        validation.validate_integer("--cache-mb", self.cache_mb)
        self._validate_tokens()
        if not self.has_tokens and not is_loopback(self.host):
            raise ConfigError(
                f"--host {self.host!r} would let other machines read your users' data. Set "
                "PATHKIN_TOKEN or PATHKIN_READ_TOKEN to a long random string, or omit --host."
            )

    @property
    def has_tokens(self) -> bool:
        return self.has_write_token or self.read_token is not None

    @property
    def has_write_token(self) -> bool:
        return self.token is not None or self.events_token is not None

    def _validate_tokens(self) -> None:
        variable_by_token: dict[str, str] = {}
        for field_name, variable in TOKEN_VARIABLE_BY_FIELD.items():
            if (token := getattr(self, field_name)) is None:
                continue
            if len(token) < MIN_TOKEN_LENGTH or not all("!" <= char <= "~" for char in token):
                raise ConfigError(
                    f"{variable} must be at least {MIN_TOKEN_LENGTH} printable ASCII characters "
                    "without spaces. Set it to the output of 'openssl rand -hex 16', or unset it."
                )
            if token in variable_by_token:
                raise ConfigError(
                    f"{variable} equals {variable_by_token[token]}, so each would grant the "
                    "other's privileges. Set them to different values."
                )
            variable_by_token[token] = variable


def parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return `host` as an IP address, or None if it is not one."""
    with suppress(ValueError):
        return ip_address(host)
    return None


def is_loopback(host: str) -> bool:
    address = parse_ip_address(host)
    return host == "localhost" if address is None else address.is_loopback
