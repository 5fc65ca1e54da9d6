"""The limits of `where`, `boost` and `max_per`, and their text forms for the CLI and URLs."""

import json
import re
from collections.abc import Iterable
from typing import Any

from pathkin.errors import ConfigError

RANGE_OPERATORS = ("$lt", "$lte", "$gt", "$gte")
OPERATORS = ("$eq", "$ne", *RANGE_OPERATORS, "$in", "$nin")
MAX_DEPTH = 8  # Of `$or` and `$and`.
MAX_CLAUSE_COUNT = 100
MAX_VALUE_COUNT = 100_000
MAX_RULE_COUNT = 20  # Of boosts, and of caps.
MAX_BOOST_FACTOR = 1e6

_CONDITION_PATTERN = re.compile(r"([^=<>]+?)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_OPERATOR_BY_SYMBOL = {"=": "$in", "!=": "$nin", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}


def parse_where(label: str, texts: Iterable[str]) -> dict[str, Any]:
    """Convert texts such as `price<20` or JSON objects to the argument `where`.

    Repeated `NAME=VALUE` texts of one name are ORed, and all others are ANDed. Values stay text
    until the catalog converts them to the attribute's type. `label` names the option in errors.
    """
    where: dict[str, Any] = {}
    additional_conditions = []
    for text in texts:
        if text.lstrip().startswith("{"):
            additional_conditions.append(_parse_json(label, text))
            continue
        match = _CONDITION_PATTERN.fullmatch(text)
        if match is None or match[1].strip() in ("", "!", "$and", "$or"):
            raise ConfigError(
                f"{label} takes NAME=VALUE, as in genres=Comedy, a comparison with !=, <, <=, > "
                f"or >=, or a JSON object. Got {text[:80]!r}."
            )
        name, operator, value = match[1].strip(), _OPERATOR_BY_SYMBOL[match[2]], match[3].strip()
        operands = where.setdefault(name, {})
        if operator not in RANGE_OPERATORS:
            operands.setdefault(operator, []).append(value)
        elif operator in operands:
            additional_conditions.append({name: {operator: value}})
        else:
            operands[operator] = value
    return where | {"$and": additional_conditions} if additional_conditions else where


def parse_boosts(label: str, texts: Iterable[str]) -> list[tuple[dict[str, Any], float]]:
    """Convert CONDITION:FACTOR texts to the argument `boost`."""
    boosts = []
    for text in texts:
        condition, _, factor_text = text.rpartition(":")
        try:
            factor = float(factor_text if condition else "")
        except ValueError:
            raise ConfigError(
                f"{label} takes CONDITION:FACTOR, as in brand=Own:1.5. Got {text[:80]!r}."
            ) from None
        boosts.append((parse_where(label, [condition]), factor))
    return boosts


def parse_caps(label: str, texts: Iterable[str]) -> dict[str, int]:
    """Convert NAME=COUNT texts to the argument `max_per`."""
    caps = {}
    for text in texts:
        if (match := re.fullmatch(r"(.+)=\s*([0-9]{1,18})\s*", text)) is None:
            raise ConfigError(f"{label} takes NAME=COUNT, as in brand=2. Got {text[:80]!r}.")
        caps[match[1].strip()] = int(match[2])
    return caps


def _parse_json(label: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{label}: {text[:80]!r} is not valid JSON ({error}). "
            'An example is {"$or": [{"brand": "Acme"}, {"price": {"$lt": 20}}]}.'
        ) from None
