"""Run the server in one process or in several worker processes."""

import gc
import json
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from pathkin import progress
from pathkin.model import Model
from pathkin.server.app import create_app
from pathkin.server.http_protocol import UpgradeIgnoringProtocol
from pathkin.server.listener import start_listening
from pathkin.server.model_manager import ModelManager
from pathkin.server.settings import ServerSettings

UVICORN_OPTIONS: dict[str, Any] = {
    "access_log": False,  # Query strings contain user ids and histories.
    "http": UpgradeIgnoringProtocol,
    "log_level": "warning",
    "proxy_headers": False,
    "server_header": False,
    "ws": "none",
    "timeout_keep_alive": 75,  # Above the usual proxy idle timeout, so the proxy closes first.
    "timeout_graceful_shutdown": 20,
    "timeout_worker_healthcheck": 60,
}
_SETTINGS_ENV_VAR = "PATHKIN_WORKER_SETTINGS"


class _NotifyingServer(uvicorn.Server):
    """A single-process server that calls `notify_ready` once it handles requests."""

    def __init__(self, config: uvicorn.Config, notify_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._notify_ready = notify_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._notify_ready()


class _NotifyingSupervisor(Multiprocess):
    """A supervisor that calls `notify_ready` once all of its workers handle requests."""

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, notify_ready: Callable[[], None]
    ) -> None:
        super().__init__(config, [listener])
        self._notify_ready = notify_ready
        self.started = False

    def keep_subprocess_alive(self) -> None:
        super().keep_subprocess_alive()
        if self.started or self.should_exit.is_set():
            return
        timeout_seconds = self.config.timeout_worker_healthcheck
        if all(process.is_ready(timeout_seconds) for process in self.processes):
            self.started = True
            self._notify_ready()


def run_server(
    settings: ServerSettings,
    listener: socket.socket,
    model: Model | None,
    on_ready: Callable[[str, str | None], None],
) -> bool:
    """Serve `model`, or else `settings.path`, until a signal. Return whether the server started.

    Args:
        listener: The result of `bind_socket`.
        on_ready: Called once requests are handled, with the URL and the read-only reason, if any.
    """
    with progress.track_stage("Warming up"):
        # Also with several workers, so that kernels compile once and errors are raised here.
        manager = ModelManager(settings, model)
    progress.set_display()  # Disable progress bars for background flushes.
    url = start_listening(listener)
    # `on_ready` runs on a thread, because opening a browser can block.
    notify_ready = threading.Thread(
        target=on_ready, args=(url, manager.read_only_reason), daemon=True
    ).start
    if settings.workers == 1:
        # Uvicorn re-raises SIGTERM after a graceful shutdown, which would kill the process.
        signal.signal(signal.SIGTERM, lambda signal_number, frame: None)
        config = uvicorn.Config(create_app(manager), workers=1, **UVICORN_OPTIONS)
        server = _NotifyingServer(config, notify_ready)
        with suppress(KeyboardInterrupt):
            server.run([listener])
        return server.started
    if manager.event_queue is not None:
        manager.event_queue.close()
    del manager
    gc.collect()  # The parent must not keep the files of a replaced model mapped.
    with tempfile.TemporaryDirectory(prefix="pathkin-") as temporary_directory:
        if model is not None:
            model_directory = Path(temporary_directory, "model")
            model.save(model_directory)
            settings = replace(settings, path=str(model_directory), is_temporary_model=True)
        os.environ[_SETTINGS_ENV_VAR] = json.dumps(asdict(settings))
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = temporary_directory
        config = uvicorn.Config(
            f"{__name__}:create_worker_app",
            factory=True,
            workers=settings.workers,
            **UVICORN_OPTIONS,
        )
        supervisor = _NotifyingSupervisor(config, listener, notify_ready)
        supervisor.run()
    return supervisor.started


def create_worker_app() -> ASGIApp:
    """Return the application of one worker process."""
    threading.Thread(target=_terminate_on_parent_exit, daemon=True).start()
    settings = ServerSettings(**json.loads(os.environ[_SETTINGS_ENV_VAR]))
    return create_app(ModelManager(settings))


def _terminate_on_parent_exit() -> None:
    """Terminate when the parent exits, so that an orphaned worker does not keep the port open."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        signal.raise_signal(signal.SIGTERM)
