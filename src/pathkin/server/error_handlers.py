"""Convert exceptions to a status code and a JSON message."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from pathkin.errors import ConflictError, PathkinError, StoreError, UnknownIdError
from pathkin.server.model_manager import ReadOnlyError

_STATUS_CODE_BY_ERROR_TYPE = {
    UnknownIdError: 404,
    ReadOnlyError: 403,
    ConflictError: 409,
    StoreError: 503,
}


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (PathkinError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(request: Request, error: Exception) -> JSONResponse:
    status_code = 500
    message = "Internal server error. The server's standard error has the traceback."
    headers = None
    if isinstance(error, PathkinError):
        status_code = _get_status_code(error)
        message = _format_public_message(error)
    elif isinstance(error, RequestValidationError):
        status_code = 422
        message = _format_validation_error(
            error.errors()[0], is_event_batch=request.url.path == "/api/events"
        )
    elif isinstance(error, HTTPException) and error.status_code == 400:
        status_code = 422
        message = "body: cannot be parsed. Send JSON encoded as UTF-8."
    elif isinstance(error, HTTPException):
        status_code = error.status_code
        message = f"{error.detail}. /openapi.json describes the routes."
        headers = error.headers
    return JSONResponse({"message": message}, status_code, headers)


def _format_public_message(error: PathkinError) -> str:
    """Return the message of `error`, without near matches unless they are items."""
    message = str(error)
    if isinstance(error, UnknownIdError) and not message.startswith("There is no item "):
        return message.partition(" Near matches:")[0]
    return message


def _get_status_code(error: PathkinError) -> int:
    for error_type, status_code in _STATUS_CODE_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status_code
    return 422


def _format_validation_error(details: Mapping[str, Any], *, is_event_batch: bool) -> str:
    """Return the location and the violated constraint. The value is omitted: it can be huge."""
    source, *field_path = details["loc"]
    reason = details["msg"].removeprefix("Value error, ")
    if details["type"] == "json_invalid":
        reason = f"invalid JSON: {details['ctx']['error']}, at character {field_path[0]}"
        field_path = []
    elif source == "body" and isinstance(details.get("input"), bytes):
        reason = "send JSON, with the header 'Content-Type: application/json'"
    elif details["type"] == "extra_forbidden":
        reason = "unknown name; /openapi.json lists the valid parameters and fields"
    location = "".join(
        f"[{key}]" if isinstance(key, int) else f".{ascii(key[:80])[1:-1]}" for key in field_path
    )
    if is_event_batch and source == "body":
        location = f"events{location}"
    else:
        location = location.lstrip(".") or source
    suffix = " No events were stored." if is_event_batch else ""
    return f"{location}: {reason[0].lower()}{reason[1:]}.{suffix}"
