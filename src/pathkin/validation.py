"""Option validation, shared by the Python API, the CLI and the server."""

import math
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any
lazy import inspect
lazy from annotationlib import Format
lazy from difflib import get_close_matches

from pathkin.errors import ConfigError


def validate_integer(name: str, value: object, min_value: int = 0) -> int:
    """Return `value` as an int of at least `min_value`."""
    if type(value) is int and value >= min_value:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise ConfigError(f"{name} must be an integer of at least {min_value}, got {value!r}.")
    return int(value)


def validate_float(
    name: str, value: object, min_value: float = -math.inf, max_value: float = math.inf
) -> float:
    """Return `value` as a finite float between `min_value` and `max_value`."""
    if type(value) is float and min_value <= value <= max_value < math.inf:
        return value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ConfigError(f"{name} must be a finite number, got {value!r}.")
    if not min_value <= float(value) <= max_value:
        bounds = (
            f"at least {min_value:g}"
            if max_value == math.inf
            else f"from {min_value:g} to {max_value:g}"
        )
        raise ConfigError(f"{name} must be {bounds}, got {value!r}.")
    return float(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Reject a `value` that is not in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def validate_option_names(names: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Reject each of `names` that is not a named parameter of one of `functions`."""
    for name in names:
        known_names = {
            parameter.name: None
            for function in functions
            for parameter in inspect.signature(
                function, annotation_format=Format.STRING
            ).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        if name not in known_names:
            matches = ", ".join(get_close_matches(name, known_names, 3, 0.0))
            raise ConfigError(f"There is no option {name!r}. The nearest are: {matches}.")
