"""The query options. CLI flags, HTTP parameters and validation derive from these declarations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, get_args

from pathkin.conditions import parse_boosts, parse_caps, parse_where
from pathkin.errors import ConfigError
from pathkin.methods import list_methods
from pathkin.validation import validate_choice, validate_float, validate_integer

# The names of `Model` methods.
QueryName = Literal["search", "similar_items", "recommend", "similar_users", "recommend_users"]
# The CLI resolves titles for an "item".
ValueType = Literal[
    "integer",
    "float",
    "boolean",
    "text",
    "item",
    "user",
    "rating",
    "quantity",
    "time",
    "type",
    "condition",
    "boost",
    "cap",
]
# The value types whose argument is parsed from a list of texts in the CLI and in URLs.
TEXT_PARSERS: Mapping[str, Callable[[str, Iterable[str]], Any]] = frozendict(
    condition=parse_where, boost=parse_boosts, cap=parse_caps
)
# The arguments of the selection stage, in the order of `RULE_OPTION_NAMES`.
RuleArguments = tuple[Any, Any, Any, Any, float, float, int]
RULE_OPTION_NAMES = ("boost", "pin", "max_per", "fields", "diversity", "exploration", "offset")

QUERY_NAMES: tuple[QueryName, ...] = get_args(QueryName)
# The options of `recommend` that have one value per item of `history`.
EVENT_ATTRIBUTE_NAMES = ("ratings", "times", "types", "quantities")
_ITEM_QUERIES: tuple[QueryName, ...] = ("search", "similar_items", "recommend")
_RULE_QUERIES: tuple[QueryName, ...] = ("similar_items", "recommend")


def format_flag(option_name: str) -> str:
    """Return the flag of an option: "--min-support" for "min_support"."""
    return f"--{option_name.replace('_', '-')}"


@dataclass(frozen=True, slots=True, kw_only=True)
class QueryOption:
    """A parameter of the `Model` methods in `queries`, and of their batch forms."""

    name: str
    value_type: ValueType
    help: str
    queries: tuple[QueryName, ...]
    default: Any = None
    is_list: bool = False
    # The values of a "text". For a "boolean", further values: the CLI has --NAME-VALUE for each.
    choices: tuple[str, ...] = ()
    min_value: float = -inf
    max_value: float = inf
    # The CLI flag, unless it is `format_flag(name)`.
    flag: str | None = None
    # The heading in the CLI help, unless it is "Options".
    section: str | None = None
    # If set, the batch form takes one value per query under this name, and `export` omits it.
    batch_name: str | None = None

    def get_flag(self) -> str:
        return self.flag or format_flag(self.name)


QUERY_OPTIONS = (
    QueryOption(
        name="history",
        value_type="item",
        is_list=True,
        help="The items of a history, oldest first. Unknown ids are skipped.",
        queries=("recommend",),
        batch_name="histories",
    ),
    QueryOption(
        name="ratings",
        value_type="rating",
        is_list=True,
        help="One rating per item of the history.",
        queries=("recommend",),
        flag="--rating",
        batch_name="ratings",
    ),
    QueryOption(
        name="times",
        value_type="time",
        is_list=True,
        help="One time per item of the history, as ISO 8601 or Unix time.",
        queries=("recommend",),
        flag="--time",
        batch_name="times",
    ),
    QueryOption(
        name="types",
        value_type="type",
        is_list=True,
        help="One event type per item of the history.",
        queries=("recommend",),
        flag="--type",
        batch_name="types",
    ),
    QueryOption(
        name="quantities",
        value_type="quantity",
        is_list=True,
        help="One quantity per item of the history.",
        queries=("recommend",),
        flag="--quantity",
        batch_name="quantities",
    ),
    QueryOption(
        name="cart",
        value_type="item",
        is_list=True,
        help="The items of the current basket. They are never in the result.",
        queries=("recommend",),
        batch_name="carts",
    ),
    QueryOption(
        name="as_of",
        value_type="time",
        help="The time of the request. The default is that of the newest event.",
        queries=("recommend",),
    ),
    *(
        QueryOption(
            name="k",
            value_type="integer",
            default=5 if query == "search" else 10,
            min_value=0,
            help="The maximum number of results.",
            queries=(query,),
            flag="-k",
        )
        for query in QUERY_NAMES
    ),
    QueryOption(
        name="repeats",
        value_type="boolean",
        default=False,
        help="Include users who already have the item.",
        queries=("recommend_users",),
    ),
    QueryOption(
        name="repeats",
        value_type="boolean",
        default=False,
        choices=("only",),
        help="Allow items that are already in the history.",
        queries=("recommend",),
    ),
    QueryOption(
        name="on_unknown",
        value_type="text",
        default="raise",
        choices=("raise", "fallback"),
        help="raise: an unknown user is an error. fallback: it is a user without events.",
        queries=("recommend",),
    ),
    QueryOption(
        name="long_tail",
        value_type="float",
        default=0.0,
        min_value=0,
        max_value=1,
        help="Preference for rare items, from 0 to 1.",
        queries=("recommend",),
    ),
    QueryOption(
        name="exclude",
        value_type="item",
        is_list=True,
        help="Items to exclude from the results.",
        queries=_ITEM_QUERIES,
        section="Filters",
    ),
    QueryOption(
        name="only",
        value_type="item",
        is_list=True,
        help="Items to restrict the results to.",
        queries=_ITEM_QUERIES,
        section="Filters",
    ),
    QueryOption(
        name="where",
        value_type="condition",
        is_list=True,
        help="Attribute conditions, such as genres=Comedy, brand!=Acme or price<20.",
        queries=_ITEM_QUERIES,
        section="Filters",
    ),
    QueryOption(
        name="boost",
        value_type="boost",
        is_list=True,
        help="A condition and a factor for the scores of its items, such as brand=Own:1.5.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="diversity",
        value_type="float",
        default=0.0,
        min_value=0,
        max_value=1,
        help="Preference for items unlike those above them, from 0 to 1.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="max_per",
        value_type="cap",
        is_list=True,
        help="The maximum number of results per value of an attribute, such as brand=2.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="exploration",
        value_type="float",
        default=0.0,
        min_value=0,
        max_value=1,
        help="The share of results reserved for items with few or no events, from 0 to 1.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="pin",
        value_type="item",
        is_list=True,
        help="Items to list first, in this order, unless a filter removes them.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="offset",
        value_type="integer",
        default=0,
        min_value=0,
        help="The number of results to skip.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="fields",
        value_type="text",
        is_list=True,
        help="Attributes to return with each result.",
        queries=_RULE_QUERIES,
        section="Rules",
    ),
    QueryOption(
        name="exclude",
        value_type="user",
        is_list=True,
        help="Users to exclude from the results.",
        queries=("similar_users", "recommend_users"),
        section="Filters",
    ),
    QueryOption(
        name="only",
        value_type="user",
        is_list=True,
        help="Users to restrict the results to.",
        queries=("similar_users", "recommend_users"),
        section="Filters",
    ),
)
# Among declarations that share a name, the last has the constraints that `validate_option` uses.
_OPTION_AND_LABEL_BY_NAME = {
    option.name: (
        option,
        option.name if len(option.name) == 1 else f"{option.name} ({option.get_flag()})",
    )
    for option in QUERY_OPTIONS
}


def list_query_options(query: QueryName) -> list[QueryOption]:
    """Return the options of `query`. That of its `method` derives from the method registry."""
    options = [option for option in QUERY_OPTIONS if query in option.queries]
    if not (methods := list_methods(query)):
        return options
    method_option = QueryOption(
        name="method",
        value_type="text",
        default=methods[0].name,
        choices=tuple(method.name for method in methods),
        help=" ".join(f"{method.name}: {method.description}." for method in methods),
        queries=(query,),
    )
    return [method_option, *options]


def validate_option(name: str, value: object) -> Any:
    """Return the normalized `value` of the scalar option `name`, or raise `ConfigError`."""
    option, label = _OPTION_AND_LABEL_BY_NAME[name]
    if option.value_type == "integer":
        if type(value) is int and option.min_value <= value <= option.max_value:
            return value
        value = validate_integer(label, value, int(max(option.min_value, -(2**63))))
        if value > option.max_value:
            raise ConfigError(f"{label} must be at most {option.max_value:g}, got {value}.")
        return value
    if option.value_type == "float":
        if type(value) is float and option.min_value <= value <= option.max_value < inf:
            return value
        return validate_float(label, value, option.min_value, option.max_value)
    if option.value_type == "boolean" and not (option.choices and isinstance(value, str)):
        return bool(value)
    if option.choices:
        validate_choice(label, value, option.choices)
    return value


def has_rules(arguments: RuleArguments) -> bool:
    """Return whether any of `arguments` differs from its default."""
    boost, pin, max_per, fields, diversity, exploration, offset = arguments
    return not (
        boost is pin is max_per is fields is None
        and diversity == exploration == offset == 0
        and type(offset) is int
    )


def parse_assignments(
    label: str, assignments: Iterable[str], example: str
) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each NAME=VALUE text. `label` names the option in errors."""
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not (separator and name.strip()):
            raise ConfigError(f"{label} expects NAME=VALUE, such as {example}; got {assignment!r}.")
        yield name.strip(), value
