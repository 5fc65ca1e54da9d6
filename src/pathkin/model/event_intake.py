"""Read posted events by a model's schema, and reject those that the model cannot take."""

import re
import time
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Protocol

from pathkin.errors import InputError
from pathkin.events.batches import is_integer_id
from pathkin.events.conversion import INTEGRAL_DECIMAL_PATTERN
from pathkin.events.event_columns import MAX_EVENT_TYPES, normalize_type_name
from pathkin.events.identity import has_only_sessions
from pathkin.events.overlap import has_event_times
from pathkin.model.event_queue import QueuedEvent
from pathkin.model.model import Model
from pathkin.tables.timestamps import parse_timestamp, reject_future_time

_INTEGRAL_DECIMAL = re.compile(INTEGRAL_DECIMAL_PATTERN)


class EventFields(Protocol):
    user: str
    item: str
    time: int | float | str | None
    rating: float | None
    session: str | None
    type: str | None
    quantity: float | None


class EventIntake:
    """Error messages start with `events[index].field`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        state = model._state
        self._log, self._schema = state.log, state.read_schema
        self._rated_types = set(map(normalize_type_name, state.config.type_ratings or ()))

    def parse_times(self, events: Sequence[EventFields]) -> list[int | None]:
        """Return each event's time in Unix nanoseconds, if it has one."""
        times: list[int | None] = [None] * len(events)
        for index, event in enumerate(events):
            if event.time is not None:
                try:
                    times[index] = parse_timestamp(event.time, name="time", schema=self._schema)
                except InputError as error:
                    raise InputError(f"events[{index}].time: {error}") from None
        return times

    def convert_events(
        self, events: Sequence[EventFields], times: Sequence[int | None], event_ids: Sequence[int]
    ) -> list[QueuedEvent]:
        """Return `events` as rows of the event queue. `times` is the result of `parse_times`."""
        arrival_time = time.time_ns()
        known_types = set(self._log.type_names)
        rows = []
        for index, (event, event_time) in enumerate(zip(events, times, strict=True)):
            prefix = f"events[{index}]"
            if event_time is not None:
                self._validate_time(event_time, arrival_time, f"{prefix}.time")
            rows.append(
                QueuedEvent(
                    user=self._read_id(event.user, "user", prefix),
                    item=self._read_id(event.item, "item", prefix),
                    time=arrival_time if event_time is None else event_time,
                    rating=event.rating,
                    session=event.session and self._read_id(event.session, "session", prefix),
                    type=self._read_type(event, known_types, f"{prefix}.type"),
                    quantity=event.quantity,
                    has_time=event_time is not None,
                    arrival_time=arrival_time,
                    event_id=event_ids[index],
                )
            )
        return rows

    @cached_property
    def _integer_roles(self) -> set[str]:
        log = self._log
        roles = {"item"} if isinstance(log.items[0], int) else set()
        if isinstance(log.users[0], int):
            roles |= {"user", "session"} if log.is_anonymous_session.any() else {"user"}
        return roles

    @cached_property
    def _decimal_roles(self) -> set[str]:
        roles = set(self._schema.decimal_id_roles if self._schema else ())
        return roles | {"user"} if "session" in roles and has_only_sessions(self._log) else roles

    def _validate_time(self, event_time: int, arrival_time: int, name: str) -> None:
        if not has_event_times(self._log):
            raise InputError(
                f"{name}: this model was fitted without timestamps, so it orders events by "
                "arrival. Omit the time field. No events were stored."
            )
        if event_time > arrival_time:
            reject_future_time(event_time, name=name, newest_time=self.model._state.newest_time)

    def _read_id(self, id: str, role: str, prefix: str) -> str:
        if id.endswith(".0") and self._schema is not None and role not in self._decimal_roles:
            id = _INTEGRAL_DECIMAL.sub(r"\1", id)
        if role in self._integer_roles and not is_integer_id(id):
            raise InputError(
                f"{prefix}.{role}: the model's {role} ids are integers, and this one is not. "
                "Use integer ids, or fit again with that column as text. No events were stored."
            )
        return id

    def _read_type(self, event: EventFields, known_types: set[str], name: str) -> str | None:
        """Return the normalized type, and add it to `known_types`."""
        type_name = normalize_type_name(event.type or "")
        if not type_name or type_name in known_types:
            return type_name or None
        if self._rated_types and type_name not in self._rated_types:
            matches = get_close_matches(type_name, known_types | self._rated_types, 5, 0.0)
            raise InputError(
                f"{name}: {type_name[:80]!r} is in neither the model's type_ratings nor its log. "
                f"Near matches: {', '.join(map(repr, matches))}. No events were stored."
            )
        if len(known_types) >= MAX_EVENT_TYPES:
            raise InputError(
                f"{name}: a model has at most {MAX_EVENT_TYPES} event types. Use one of "
                "those that it has. No events were stored."
            )
        known_types.add(type_name)
        return type_name
