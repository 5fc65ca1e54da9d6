"""The request model of a posted event. `EventIntake` checks it against the served model."""

from collections.abc import Sequence
from typing import Annotated

import orjson
from pydantic import Field, PlainValidator

from pathkin.server.requests import BoundedString, Id, Rating, StrictRequest


def _validate_time_type(value: object) -> int | float | str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("must be Unix time or ISO 8601, such as 2024-05-31T20:15:00Z")
    return value


Timestamp = Annotated[
    int | float | str, PlainValidator(_validate_time_type, json_schema_input_type=float | str)
]


class PostedEvent(StrictRequest, schema_name="Event"):
    user: Id
    item: Id
    time: Timestamp | None = Field(
        None,
        description="ISO 8601, or as in the model's log. Defaults to the time of arrival.",
    )
    rating: Annotated[Rating, Field(strict=True)] | None = None
    session: Id | None = None
    type: BoundedString | None = Field(
        None, description="The event type. The model's type_ratings map it to a rating."
    )
    quantity: Annotated[Rating, Field(strict=True, gt=0)] | None = None


def encode_canonical_body(events: Sequence[PostedEvent], times: Sequence[int | None]) -> bytes:
    """Return the bytes that identify a request. Saved idempotency keys depend on this encoding."""
    records = [vars(event) | {"time": time} for event, time in zip(events, times, strict=True)]
    for record in records:
        if record["quantity"] is None:
            del record["quantity"]
    return orjson.dumps(records)
