"""Request models. Unknown parameters are rejected, so that a typo is not silently ignored."""

from math import inf, isfinite
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    create_model,
    model_validator,
)

from pathkin.options import (
    EVENT_ATTRIBUTE_NAMES,
    TEXT_PARSERS,
    QueryName,
    QueryOption,
    list_query_options,
)
from pathkin.server.schema import ApiModel
from pathkin.server.settings import (
    MAX_CONDITIONS,
    MAX_K,
    MAX_LIST_LENGTH,
    MAX_RATING,
    MAX_TEXT_LENGTH,
)


def _convert_integer_to_string(value: object) -> object:
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def _normalize_id(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


BoundedString = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Id = Annotated[
    BoundedString, BeforeValidator(_convert_integer_to_string), AfterValidator(_normalize_id)
]
ResultCount = Annotated[int, Field(ge=0, le=MAX_K, description="The maximum number of results.")]
Rating = Annotated[float, Field(ge=-MAX_RATING, le=MAX_RATING, allow_inf_nan=False)]
_FIELD_TYPE_BY_VALUE_TYPE: dict[str, Any] = {
    "integer": int,
    "float": float,
    "boolean": bool,
    "text": BoundedString,
    "item": Id,
    "user": Id,
    "rating": Rating | None,
    "quantity": Annotated[float, Field(allow_inf_nan=False)] | None,
    "time": BoundedString | StrictInt | StrictFloat,
    "type": BoundedString | None,
    **dict.fromkeys(TEXT_PARSERS, BoundedString),
}
# What a JSON body may have instead of a list of texts: the argument as in Python.
_JSON_TYPE_BY_VALUE_TYPE: dict[str, Any] = {
    "condition": dict[str, Any],
    "boost": list[tuple[dict[str, Any], float]],
    "cap": dict[str, StrictInt],
}


class StrictRequest(ApiModel):
    model_config = ConfigDict(extra="forbid")


class QueryRequest(StrictRequest):
    """The subject of a query. `build_request_model` adds a field for each of its options."""

    query: ClassVar[QueryName]
    parsed_options: ClassVar[tuple[QueryOption, ...]] = ()

    def to_kwargs(self) -> dict[str, Any]:
        """Return the keyword arguments of the `Model` method `query`."""
        kwargs = dict(vars(self))
        for option in self.parsed_options:
            value = kwargs[option.name]
            if value and isinstance(value, list) and isinstance(value[0], str):
                value = TEXT_PARSERS[option.value_type](option.name, value)
            kwargs[option.name] = value or None
        return kwargs


class SearchRequest(QueryRequest):
    query = "search"
    text: BoundedString = Field(alias="q")


class SimilarItemsRequest(QueryRequest):
    query = "similar_items"
    item: Id


class SimilarUsersRequest(QueryRequest):
    query = "similar_users"
    user: Id


class RecommendUsersRequest(QueryRequest):
    query = "recommend_users"
    item: Id


class RecommendRequest(QueryRequest, schema_name="Recommend"):
    query = "recommend"
    user: Id | None = None

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        fields = vars(self)
        if self.user is fields["history"] is fields["cart"] is None:
            raise ValueError("pass at least one of user, history and cart")
        for name in EVENT_ATTRIBUTE_NAMES:
            if fields[name] is not None and len(fields[name]) != len(fields["history"] or ()):
                raise ValueError(f"{name} must have one value for each item of history")
        return self


def build_request_model(base: type[QueryRequest], *, is_json: bool = False) -> Any:
    """Return a subclass of `base` with the options that `pathkin.options` declares for it."""
    options = list_query_options(base.query)
    fields: dict[str, Any] = {
        option.name: (
            _build_field_type(option, is_json),
            Field(option.default, description=option.help),
        )
        for option in options
    }
    request_model = create_model(base.__name__, __base__=base, **fields)
    request_model.parsed_options = tuple(
        option for option in options if option.value_type in TEXT_PARSERS
    )
    return request_model


def _build_field_type(option: QueryOption, is_json: bool) -> Any:
    field_type = _FIELD_TYPE_BY_VALUE_TYPE[option.value_type]
    if option.choices:
        choice_type: Any = Literal[option.choices]
        field_type = bool | choice_type if option.value_type == "boolean" else choice_type
    elif option.value_type in ("integer", "float"):
        max_value = min(option.max_value, MAX_K if option.value_type == "integer" else inf)
        bounds: dict[str, Any] = {"ge": option.min_value, "le": max_value}
        field_type = Annotated[
            field_type, Field(**{name: bound for name, bound in bounds.items() if isfinite(bound)})
        ]
    if option.is_list:
        max_length = MAX_CONDITIONS if option.value_type in TEXT_PARSERS else MAX_LIST_LENGTH
        element_type: Any = field_type
        field_type = Annotated[list[element_type], Field(max_length=max_length)]
    if is_json and option.value_type in _JSON_TYPE_BY_VALUE_TYPE:
        field_type |= _JSON_TYPE_BY_VALUE_TYPE[option.value_type]
    return field_type | None if option.default is None else field_type


class RouteRequest(StrictRequest):
    source: Id = Field(alias="from")
    to: Id


class ItemRequest(StrictRequest):
    item: Id


class PopularItemsRequest(StrictRequest):
    k: ResultCount = 10


class UserRequest(StrictRequest):
    user: Id


class UserPairRequest(UserRequest):
    other: Id
