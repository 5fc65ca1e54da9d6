"""The server's socket. It is bound before any slow work, and listens once the model is ready."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from pathkin.errors import ConfigError


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket that reserves the address but refuses connections, or raise `ConfigError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    with _convert_socket_errors(listener, host, port):
        try:
            listener.bind((host, port))  # Without SO_REUSEADDR, no other process can bind it.
        except OSError:  # Connections of a previous server may be in TIME_WAIT.
            _enable_address_reuse(listener)
            listener.bind((host, port))
    return listener


def start_listening(listener: socket.socket) -> str:
    """Accept connections on `listener`, and return its URL."""
    host, port = listener.getsockname()[:2]
    with _convert_socket_errors(listener, host, port):
        _enable_address_reuse(listener)  # Connections inherit it, which permits a fast restart.
        listener.listen()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def _enable_address_reuse(listener: socket.socket) -> None:
    if os.name == "posix":  # On Windows, the option would permit binding a port that is in use.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


@contextmanager
def _convert_socket_errors(listener: socket.socket, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError) as error:
        listener.close()
        raise ConfigError(
            f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}. "
            "Set a different --port or --host."
        ) from None
