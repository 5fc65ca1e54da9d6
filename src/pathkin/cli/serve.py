"""The `serve` command."""

import os
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Any
lazy import socket
lazy import webbrowser

from typer import Option

from pathkin.cli import output
from pathkin.cli.options import FitOptions, SourceArgument
from pathkin.cli.sources import load_or_fit_model
from pathkin.durations import parse_duration_ns
from pathkin.errors import ConfigError
from pathkin.server.settings import TOKEN_VARIABLE_BY_FIELD, ServerSettings
lazy from pathkin.model import Model
lazy from pathkin.server.listener import bind_socket
lazy from pathkin.server.runner import run_server
lazy from pathkin.store.output_paths import is_saved_directory


def serve_source(
    source: SourceArgument,
    *,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Bind address. Non-loopback requires a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="TCP port. 0 selects a free port.")] = 8000,
    workers: Annotated[
        int, Option(metavar="N", help="Number of worker processes. They share the model.")
    ] = 1,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="Allowed Host header value. Repeatable."),
    ] = None,
    flush_interval: Annotated[
        str,
        Option("--fold-every", metavar="TIME", help="Flush interval for pending events."),
    ] = "30s",
    cache_mb: Annotated[
        int, Option(metavar="N", help="Response cache size per worker, in MB.")
    ] = 64,
    open_browser: Annotated[bool, Option("--open", help="Open the explorer in a browser.")] = False,
    fit_options: FitOptions,
) -> None:
    """Serve the HTTP API, and the web explorer at /. A saved model is reloaded when it changes.

    PATHKIN_TOKEN grants every route, PATHKIN_READ_TOKEN only queries, and PATHKIN_EVENTS_TOKEN only
    POST /api/events. If any of them is set, every /api request requires a token.

    Examples:
        pathkin serve films.pathkin
        pathkin serve ratings.csv --items movies.csv --open
        pathkin serve films.pathkin --host 0.0.0.0 --workers 4 --allow-host films.internal
    """
    check_server_dependencies()
    settings = ServerSettings(
        host=host,
        port=port,
        workers=workers,
        allowed_hosts=allowed_hosts or (),
        flush_interval_seconds=parse_duration_ns("--fold-every", flush_interval) / 1e9,
        cache_mb=cache_mb,
        threads=fit_options.threads,
        **_read_tokens(),
    )
    with bind_socket(settings.host, settings.port) as listener:
        if is_saved_directory(source):
            # The result is unused: the call rejects options that apply only to a fit.
            load_or_fit_model(source, fit_options)
            _serve_until_stopped(replace(settings, path=source), listener, None, open_browser)
        else:
            model = load_or_fit_model(source, fit_options)
            _serve_until_stopped(settings, listener, model, open_browser)


def serve_model(model: Model, open_browser: bool = True) -> None:
    """Serve a public data set's model on loopback, on the default port or else on a free one."""
    check_server_dependencies()
    settings = ServerSettings(is_demo_model=True, **_read_tokens())
    try:
        listener = bind_socket(settings.host, settings.port)
    except ConfigError:
        listener = bind_socket(settings.host, 0)
    with listener:
        _serve_until_stopped(settings, listener, model, open_browser)


def check_server_dependencies() -> None:
    """Raise `ConfigError` if the `server` extra is not installed."""
    if not all(map(find_spec, ("fastapi", "orjson", "prometheus_client", "uvicorn"))):
        raise ConfigError(
            "The server requires FastAPI. "
            "In the Pathkin source directory, run: pip install '.[server]'"
        )


def _read_tokens() -> dict[str, Any]:
    return {name: os.environ.get(variable) for name, variable in TOKEN_VARIABLE_BY_FIELD.items()}


def _serve_until_stopped(
    settings: ServerSettings, listener: socket.socket, model: Model | None, open_browser: bool
) -> None:
    def handle_ready(url: str, read_only_reason: str | None) -> None:
        if read_only_reason and settings.has_write_token:
            output.print_stderr(f"Read-only. {read_only_reason}")
        output.print_stderr(f"Serving on {url} (Ctrl-C stops it)")
        if open_browser:
            webbrowser.open(url)

    if not run_server(settings, listener, model, handle_ready):
        raise ConfigError("No worker started. See the errors above, or retry without --workers.")
