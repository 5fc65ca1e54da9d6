"""Option groups: dataclasses that declare options once and are passed as one parameter.

Unless an option declares its flag, Typer derives the flag from the field or parameter name, so
renaming one changes the command line. A parameter annotated with `QueryFlags` is a group too.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, get_type_hints

from pathkin.cli.query_flags import get_query_flags


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each dataclass parameter's fields to Typer, and pass an instance to `command`."""

    @functools.wraps(command)
    def call_command(**values: Any) -> None:
        _call_with_groups(command, values)

    parameters = list(_flatten_parameters(command))
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_command


@functools.cache
def _get_parameters(function: Any) -> list[inspect.Parameter]:
    type_hints = get_type_hints(function, include_extras=True)
    return [
        parameter.replace(annotation=type_hints[name], kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def _flatten_parameters(function: Any) -> Iterator[inspect.Parameter]:
    for parameter in _get_parameters(function):
        if is_dataclass(parameter.annotation):
            yield from _flatten_parameters(parameter.annotation)
        elif query_flags := get_query_flags(parameter.annotation):
            yield from query_flags.build_parameters()
        else:
            yield parameter


def _call_with_groups(function: Any, values: dict[str, Any]) -> Any:
    arguments = {}
    for parameter in _get_parameters(function):
        if is_dataclass(parameter.annotation):
            arguments[parameter.name] = _call_with_groups(parameter.annotation, values)
        elif query_flags := get_query_flags(parameter.annotation):
            arguments[parameter.name] = query_flags.collect_values(values)
        else:
            arguments[parameter.name] = values[parameter.name]
    return function(**arguments)


def get_explicit_options(group: Any) -> dict[str, Any]:
    """Return the options of `group` that the user set, by field name, excluding nested groups."""
    values = {field.name: getattr(group, field.name) for field in fields(group)}
    return {
        name: value
        for name, value in values.items()
        if not (value is None or value is False or value == [] or is_dataclass(value))
    }
