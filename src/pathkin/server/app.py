"""Create the ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib import resources
from pathlib import PurePath

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp

import pathkin
from pathkin.compute.pool import get_cpu_count
from pathkin.server.error_handlers import add_error_handlers
from pathkin.server.executors import Executors
from pathkin.server.metrics import MetricsCollector
from pathkin.server.middleware import RequestMiddleware
from pathkin.server.model_manager import ModelManager
from pathkin.server.responses import HealthResponse
from pathkin.server.routes import create_api_router

_MEDIA_TYPE_BY_SUFFIX = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATIC_FILE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
}


def create_app(manager: ModelManager) -> ASGIApp:
    """Return the ASGI application. Its lifespan runs the background tasks of `manager`."""
    query_thread_count = min(max(get_cpu_count(), 4), 16)
    executors = Executors(
        item_queries=ThreadPoolExecutor(query_thread_count),
        user_queries=ThreadPoolExecutor(query_thread_count),
        event_writes=ThreadPoolExecutor(1),
        item_writes=ThreadPoolExecutor(1),
        user_deletions=ThreadPoolExecutor(1),
    )

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with manager.run_background_tasks():
            yield
            for executor in executors:
                executor.shutdown(wait=False, cancel_futures=True)

    app = FastAPI(
        title="Pathkin",
        version=pathkin.__version__,
        summary="Next-item recommendations and similar users. Ids are always strings.",
        # Swagger UI and ReDoc would load scripts from other origins.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=manage_lifespan,
        # Spans would contain query strings, and log records exception messages: both have user ids.
        telemetry={"tracing": False, "logs": False},
    )
    add_error_handlers(app)
    app.include_router(create_api_router(manager, executors))

    @app.get("/healthz", operation_id="health")
    async def get_health() -> HealthResponse:
        """Available after kernel warm-up. A degraded server still serves the last loaded model."""
        failing_tasks = [name for name, is_failing in manager.is_task_failing.items() if is_failing]
        return HealthResponse(status="degraded" if failing_tasks else "ok", failing=failing_tasks)

    @app.get("/metrics", operation_id="scrape", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Metrics in the Prometheus text format."""
        body = await asyncio.to_thread(metrics.render_text)
        return Response(body, media_type="text/plain; version=0.0.4")

    _add_explorer_routes(app)
    _add_security_scheme(app)
    metrics = MetricsCollector(manager, [*app.openapi()["paths"], "/"])
    return RequestMiddleware(app, manager, metrics)


def _add_explorer_routes(app: FastAPI) -> None:
    static_directory = resources.files("pathkin.server") / "static"
    content_by_name = {
        file.name: file.read_bytes() for file in static_directory.iterdir() if file.is_file()
    }

    @app.get("/static/{name}", include_in_schema=False)
    async def get_static_file(name: str) -> Response:
        if name not in content_by_name:
            raise HTTPException(404)
        media_type = _MEDIA_TYPE_BY_SUFFIX.get(PurePath(name).suffix)
        return Response(content_by_name[name], 200, _STATIC_FILE_HEADERS, media_type)

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> Response:
        return await get_static_file("index.html")


def _add_security_scheme(app: FastAPI) -> None:
    """Add the bearer token, which `RequestMiddleware` checks, to the cached OpenAPI document."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [{"token": []}] if path.startswith("/api") else []
