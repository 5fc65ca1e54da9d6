"""State that the middleware shares with the handler of one request."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class RequestContext:
    can_list_users: bool
    revision: str | None = None  # The revision that computed the response, once it is known.


current_request: ContextVar[RequestContext] = ContextVar("current_request")


def record_revision(revision: str) -> None:
    """Set the `Pathkin-Revision` header of the current request, if there is one."""
    if (context := current_request.get(None)) is not None:
        context.revision = revision
