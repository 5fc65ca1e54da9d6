"""The routes under /api that change the model. Each `operation_id` must not change."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Body, Header, Query, Response
from pydantic import Field

from pathkin.server import requests, responses
from pathkin.server.event_validation import PostedEvent
from pathkin.server.executors import Executors, run_in_executor
from pathkin.server.model_manager import ModelManager
from pathkin.server.schema import ApiModel
from pathkin.server.settings import MAX_LIST_LENGTH, MAX_TEXT_LENGTH


class UpdateItemsResponse(ApiModel, schema_name="ItemsUpdated"):
    updated: int = Field(description="The number of stored rows. Forgotten items are skipped.")


def add_write_routes(router: APIRouter, manager: ModelManager, executors: Executors) -> None:
    @router.post("/events", operation_id="add_events", response_model=responses.AddEventsResponse)
    async def add_events(
        events: Annotated[list[PostedEvent], Body(max_length=MAX_LIST_LENGTH)],
        idempotency_key: Annotated[
            str | None, Header(min_length=1, max_length=MAX_TEXT_LENGTH)
        ] = None,
    ) -> Response:
        """Store a batch of events atomically. The response is sent once they are on disk."""

        def enqueue_events() -> bytes:
            accepted_count, is_duplicate = manager.add_events(events, idempotency_key)
            return orjson.dumps({"accepted": accepted_count, "duplicate": is_duplicate})

        return await run_in_executor(executors.event_writes, enqueue_events)

    @router.put("/items", operation_id="update_items", response_model=UpdateItemsResponse)
    async def update_items(
        rows: Annotated[list[dict[str, Any]], Body(max_length=MAX_LIST_LENGTH)],
    ) -> Response:
        """Change the given attributes of each `item`, and add unknown items, atomically.

        The response is sent once the rows are on disk. Every later request reflects them.
        """
        return await run_in_executor(
            executors.item_writes, lambda: orjson.dumps({"updated": manager.update_items(rows)})
        )

    @router.delete(
        "/users", operation_id="forget_user", response_model=responses.DeleteUserResponse
    )
    async def delete_user(request: Annotated[requests.UserRequest, Query()]) -> Response:
        """Delete `user` from the model and the event queue. Responds once the data is erased."""

        def execute_deletion() -> bytes:
            manager.delete_user(request.user)
            return orjson.dumps({"forgotten": request.user})

        return await run_in_executor(executors.user_deletions, execute_deletion)
