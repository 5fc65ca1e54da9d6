"""Response models for the OpenAPI document."""

import functools
import operator
from dataclasses import is_dataclass
from types import GenericAlias, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import Field, create_model

from pathkin.compute.arrays import F32
from pathkin.methods import METHODS, list_compared_methods, list_methods
from pathkin.results import Hit, PathHit, Step
from pathkin.server.schema import ApiModel


class ErrorResponse(ApiModel, schema_name="Problem"):
    message: str = Field(description="The cause of the error, and how to fix it.")


class AddEventsResponse(ApiModel, schema_name="Accepted"):
    accepted: int = Field(description="The number of events in the batch. All are on disk.")
    duplicate: bool = Field(description="The Idempotency-Key was already used; nothing was added.")


class DeleteUserResponse(ApiModel, schema_name="Forgotten"):
    forgotten: str


class HealthResponse(ApiModel, schema_name="Health"):
    status: Literal["ok", "degraded"]
    failing: list[str] = Field(
        description="Background tasks whose last attempt failed: reload, fold."
    )


class MethodInfo(ApiModel, schema_name="Method"):
    name: str
    title: str
    description: str
    queries: list[str] = Field(description="Any of similar_items and recommend.")
    component: str | None = Field(description="The one of `parts` that the method requires.")
    available: bool = Field(description="Whether this model has what the method requires.")
    has_paths: bool = Field(description="Whether its /api/similar hits have `steps`.")
    relation: str = Field(description="Completes 'No item ... ITEM', for an empty result.")
    column: int | None = Field(description="Its column index in the explorer's item view.")


def describe_methods(components: list[str], has_content: bool) -> list[MethodInfo]:
    """Describe the registry for a model that has `components`."""
    column_by_name = {
        method.name: index for index, (method, _) in enumerate(list_compared_methods())
    }
    return [
        MethodInfo(
            name=method.name,
            title=method.title,
            description=method.description,
            queries=list(method.queries),
            component=method.component,
            available=method.is_available(components) and (has_content or not method.uses_content),
            has_paths=method.hit_type is PathHit,
            relation=method.relation,
            column=column_by_name.get(method.name),
        )
        for method in METHODS.values()
    ]


class InfoResponse(ApiModel, schema_name="Info", extra="allow"):
    """The output of `pathkin info`, plus `writable`, `example_users` and `methods`."""

    events: int
    users: int
    items: int
    parts: list[str]
    writable: bool
    example_users: list[str] = Field(description="Empty unless the caller sent PATHKIN_TOKEN.")
    methods: list[MethodInfo]


def derive_similar_items_type() -> Any:
    """Return the union of the JSON types of all `similar_items` methods."""
    hit_types: list[Any] = [method.hit_type for method in list_methods("similar_items")]
    return functools.reduce(
        operator.or_, (derive_json_type(GenericAlias(list, hit_type)) for hit_type in hit_types)
    )


@functools.cache
def derive_json_type(type_hint: Any) -> Any:
    """Return the type that `to_json_value` returns for a value of type `type_hint`."""
    origin, type_arguments = get_origin(type_hint), get_args(type_hint)
    if type_hint == F32:
        return list[float]
    if is_dataclass(type_hint) and isinstance(type_hint, type):
        fields: Any = {
            name: (derive_json_type(field_type), ...)
            for name, field_type in get_type_hints(type_hint).items()
        }
        if issubclass(type_hint, Hit):
            fields["attributes"] = dict[str, Any], Field({}, description="Present with `fields`.")
        elif type_hint is Step:
            description = "Present in a step that an item without events borrows."
            for name in ("borrowed_from", "reason"):
                fields[name] = str | None, Field(None, description=description)
        return create_model(type_hint.__name__, __doc__=type_hint.__doc__, **fields)
    if origin in (list, tuple):
        return list[derive_json_type(type_arguments[0])]  # type: ignore[misc]
    if origin is UnionType:
        # `int | str` is an id, which is always a string in JSON.
        member_types = (
            derive_json_type(member_type)
            for member_type in type_arguments
            if not (member_type is int and str in type_arguments)
        )
        return functools.reduce(operator.or_, member_types)
    return type_hint
