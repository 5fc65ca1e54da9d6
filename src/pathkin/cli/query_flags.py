"""The flags of queries, derived from the declarations in `pathkin.options`.

A command receives the options that have a value as one dictionary, by their Python names:

    def search_items(*, options: Annotated[OptionValues, QueryFlags("search")]) -> None:
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from inspect import Parameter
from typing import Annotated, Any, Literal

from typer import Option

from pathkin.options import QueryName, QueryOption, format_flag, list_query_options

OptionValues = dict[str, Any]

_TYPE_AND_METAVAR_BY_VALUE_TYPE: dict[str, tuple[type, str | None]] = {
    "integer": (int, "N"),
    "float": (float, "X"),
    "boolean": (bool, None),
    "text": (str, "NAME"),
    "item": (str, "ITEM"),
    "user": (str, "ID"),
    "rating": (float, "X"),
    "quantity": (float, "X"),
    "time": (str, "TIME"),
    "type": (str, "NAME"),
    "condition": (str, "CONDITION"),
    "boost": (str, "CONDITION:X"),
    "cap": (str, "NAME=N"),
}


class QueryFlags:
    """The flags of the options of `queries`, or only of those in `names`.

    With `is_batch`, the options that have one value per query are omitted.
    """

    def __init__(
        self, *queries: QueryName, names: Collection[str] | None = None, is_batch: bool = False
    ) -> None:
        self._queries = queries
        self._names = names
        self._is_batch = is_batch

    def _list_options(self) -> list[QueryOption]:
        variants_by_name: dict[str, list[QueryOption]] = {}
        for query in self._queries:
            for option in list_query_options(query):
                is_omitted = self._is_batch and option.batch_name is not None
                if not is_omitted and (self._names is None or option.name in self._names):
                    variants_by_name.setdefault(option.name, []).append(option)
        return [self._merge_variants(variants) for variants in variants_by_name.values()]

    def _merge_variants(self, variants: list[QueryOption]) -> QueryOption:
        """Return one option for all the queries. It has a default only if they agree on one."""
        option = variants[0]
        if len(variants) < len(self._queries) or len({each.default for each in variants}) > 1:
            option = replace(option, default=None)
        if len({(each.help, each.choices) for each in variants}) > 1:
            option = replace(option, choices=(), help="As in the command for a single query.")
        return option

    def build_parameters(self) -> Iterator[Parameter]:
        """Yield a parameter for Typer per flag."""
        for option in self._list_options():
            yield _build_parameter(option)
            for name, choice in _get_choice_by_flag_name(option).items():
                help_text = f"Set {option.name} to {choice!r}."
                yield _build_parameter(
                    replace(option, name=name, flag=format_flag(name), help=help_text)
                )

    def collect_values(self, parsed_values: OptionValues) -> OptionValues:
        values = {}
        for option in self._list_options():
            value = parsed_values[option.name]
            for name, choice in _get_choice_by_flag_name(option).items():
                value = choice if parsed_values[name] else value
            if not (value is None or value is False or value == []):
                values[option.name] = value
        return values


def get_query_flags(annotation: Any) -> QueryFlags | None:
    """Return the `QueryFlags` of an `Annotated` type, if it has them."""
    metadata = getattr(annotation, "__metadata__", ())
    return next((entry for entry in metadata if isinstance(entry, QueryFlags)), None)


def _get_choice_by_flag_name(option: QueryOption) -> dict[str, str]:
    """A boolean flag takes no value, so each further choice has a flag of its own."""
    choices = option.choices if option.value_type == "boolean" else ()
    return {f"{option.name}_{choice}": choice for choice in choices}


def _build_parameter(option: QueryOption) -> Parameter:
    python_type: Any
    python_type, metavar = _TYPE_AND_METAVAR_BY_VALUE_TYPE[option.value_type]
    default: Any = None if python_type is float else option.default
    if python_type is bool:
        default = False
    elif option.choices:
        python_type = Literal[option.choices]
    if option.is_list:
        python_type = list[python_type]
    typer_option = Option(
        option.get_flag(),
        metavar=metavar,
        help=option.help + " Repeatable." * option.is_list,
        rich_help_panel=option.section,
    )
    if default is None:
        python_type |= None
    annotation = Annotated[python_type, typer_option]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
