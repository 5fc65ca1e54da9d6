"""Validate the rule options of a query, and resolve them against a catalog."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pathkin.catalog.attributes import Attribute
from pathkin.catalog.catalog import Catalog
from pathkin.catalog.filters import FilterMaskBuilder
from pathkin.compute.arrays import Mask
from pathkin.conditions import MAX_BOOST_FACTOR, MAX_RULE_COUNT
from pathkin.errors import ConfigError
from pathkin.options import RuleArguments, validate_option
from pathkin.store.ids import to_id_list
from pathkin.validation import validate_float, validate_integer

_BOOST_LABEL, _MAX_PER_LABEL = "boost (--boost)", "max_per (--max-per)"


class Boost(NamedTuple):
    mask: Mask  # Over all codes.
    factor: float


class Cap(NamedTuple):
    attribute: Attribute
    max_count: int


class RuleSet(NamedTuple):
    item_count: int  # Cold items included.
    allowed: Mask  # Over all codes, or empty to allow all.
    boosts: list[Boost]
    diversity: float
    caps: list[Cap]
    exploration: float
    pins: list[int]  # Distinct and allowed.
    offset: int
    stop: int  # `offset + k`.

    @property
    def only_truncates(self) -> bool:
        """Whether the result is the first `stop` items of the method's list."""
        has_shares = self.diversity or self.exploration
        return not (self.boosts or self.caps or self.pins or self.offset or has_shares)

    def detach_catalog(self) -> RuleSet:
        """Return rules whose attributes hold only arrays, so that a cluster can pickle them."""
        caps = [
            Cap(
                Attribute.from_column(
                    attribute.name, attribute.merge_overrides(self.item_count), attribute.type
                ),
                max_count,
            )
            for attribute, max_count in self.caps
        ]
        return self._replace(caps=caps)


def build_rule_set(
    catalog: Catalog,
    mask_builder: FilterMaskBuilder,
    allowed: Mask,
    k: int,
    arguments: RuleArguments,
) -> RuleSet:
    boost, pin, max_per, _, diversity, exploration, offset = arguments
    offset, item_count = validate_option("offset", offset), len(catalog)
    pins = dict.fromkeys(map(catalog.get_code, () if pin is None else to_id_list(pin)))
    k = validate_option("k", k)
    return RuleSet(
        item_count,
        allowed,
        [] if boost is None else _resolve_boosts(mask_builder, boost),
        validate_option("diversity", diversity),
        [] if max_per is None else _resolve_caps(catalog, max_per),
        validate_option("exploration", exploration),
        [code for code in pins if not len(allowed) or allowed[code]],
        offset,
        min(offset + k, item_count) if k and offset < item_count else 0,
    )


def resolve_fields(catalog: Catalog, arguments: RuleArguments) -> list[Attribute]:
    """Return the distinct attributes that the argument `fields` names."""
    names = () if arguments[3] is None else to_id_list(arguments[3])
    return list(dict.fromkeys(catalog.get_attribute(name, "fields (--fields)") for name in names))


def _resolve_boosts(mask_builder: FilterMaskBuilder, boost: Any) -> list[Boost]:
    is_list = isinstance(boost, Iterable) and not isinstance(boost, str | Mapping)
    pairs: list[Any] = list(boost) if is_list else [None]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ConfigError(
            f"{_BOOST_LABEL} takes a list of (condition, factor) pairs, such as "
            f"[({{'brand': 'Own'}}, 1.5)]; got {boost!r:.80}."
        )
    _check_rule_count(_BOOST_LABEL, len(pairs))
    label = f"A factor of {_BOOST_LABEL}"
    return [
        Boost(
            mask_builder.build_condition_mask(condition, _BOOST_LABEL),
            validate_float(label, factor, 1 / MAX_BOOST_FACTOR, MAX_BOOST_FACTOR),
        )
        for condition, factor in pairs
    ]


def _resolve_caps(catalog: Catalog, max_per: Any) -> list[Cap]:
    if not isinstance(max_per, Mapping):
        raise ConfigError(
            f"{_MAX_PER_LABEL} maps attributes to counts, as {{'brand': 2}} does; "
            f"got {max_per!r:.80}."
        )
    _check_rule_count(_MAX_PER_LABEL, len(max_per))
    return [
        Cap(
            catalog.get_attribute(name, _MAX_PER_LABEL),
            validate_integer(f"{_MAX_PER_LABEL} for {name!r:.80}", max_count, 1),
        )
        for name, max_count in max_per.items()
    ]


def _check_rule_count(label: str, entry_count: int) -> None:
    if entry_count > MAX_RULE_COUNT:
        raise ConfigError(f"{label} takes at most {MAX_RULE_COUNT} entries, got {entry_count}.")
