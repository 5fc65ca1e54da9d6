"""Fit options, validated once and saved with the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, Self, get_args

from pathkin import validation
from pathkin.durations import Duration, parse_duration_ns
from pathkin.errors import ConfigError

ComponentName = Literal["paths", "cosine", "personas", "ranker"]
LengthMethod = Literal["auto", "agreement", "lift", "probability", "cosine", "net"]
CosineVariant = Literal["centered", "plain", "corated"]
TieMode = Literal["auto", "order", "basket"]
RecommendMethod = Literal["ranker", "paths", "cosine", "popular"]

COMPONENT_NAMES: tuple[ComponentName, ...] = get_args(ComponentName)
CUSTOM_LENGTH = "callable"
MAX_WINDOW = 1000


def _to_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """See `pathkin.fit` for the meaning of each option. Every value is JSON-serializable.

    In a model's config, neither `ties` nor `length` is "auto": see `resolve_defaults`.
    """

    parts: Iterable[str] = COMPONENT_NAMES
    length: str = "auto"
    window: int = 5
    min_support: int = 1
    rating_scale: float | None = None
    ties: str = "auto"
    session_gap: Duration | None = None
    type_ratings: Mapping[str, float] | None = None
    target_types: Iterable[str] | None = None
    cosine: str | None = None
    persona_window: Duration | None = None
    max_personas: int | None = 3

    def __post_init__(self) -> None:
        parts = _to_list(self.parts)
        for name in parts or [""]:
            validation.validate_choice("each of parts (--parts)", name, COMPONENT_NAMES)
        if "ranker" in parts:
            parts.append("paths")  # The ranker's explanations come from the graph.
        self._set_field("parts", tuple(name for name in COMPONENT_NAMES if name in parts))
        if self.length != CUSTOM_LENGTH:
            validation.validate_choice("length (--length)", self.length, get_args(LengthMethod))
        validation.validate_choice("ties (--ties)", self.ties, get_args(TieMode))
        if self.cosine is not None:
            validation.validate_choice("cosine (--cosine)", self.cosine, get_args(CosineVariant))
        self._set_field("window", validation.validate_integer("window (--window)", self.window, 1))
        validation.validate_float("window (--window)", self.window, 1, MAX_WINDOW)
        self._set_field(
            "min_support",
            validation.validate_integer("min_support (--min-support)", self.min_support, 1),
        )
        if self.rating_scale is not None:
            name = "rating_scale (--rating-scale)"
            self._set_field(
                "rating_scale", validation.validate_float(name, self.rating_scale, 1e-12)
            )
        if self.max_personas is not None:
            name = "max_personas (--max-personas)"
            self._set_field("max_personas", validation.validate_integer(name, self.max_personas, 1))
        self._validate_durations()
        self._validate_type_ratings()
        self._validate_target_types()

    def resolve_defaults(self, ties: str) -> Self:
        """Return this config with `ties` ("order" or "basket") and the default `length` for it."""
        default_length = "lift" if ties == "basket" else "agreement"
        length = default_length if self.length == "auto" else self.length
        return replace(self, ties=ties, length=length)

    def _validate_durations(self) -> None:
        for field in ("session_gap", "persona_window"):
            if (value := getattr(self, field)) is not None:
                duration_ns = parse_duration_ns(f"{field} (--{field.replace('_', '-')})", value)
                if isinstance(value, timedelta):
                    self._set_field(field, f"{duration_ns / 1e9:f}s")
                elif not isinstance(value, str):
                    # A bare number is seconds in session_gap, and events in persona_window.
                    self._set_field(field, int(value) if value == int(value) else float(value))

    def _validate_type_ratings(self) -> None:
        if self.type_ratings is None:
            return
        if not isinstance(self.type_ratings, Mapping):
            raise ConfigError("type_ratings must map types to ratings, as {'finished': 1} does.")
        ratings = {
            str(event_type): validation.validate_float(f"The rating of type {event_type!r}", rating)
            for event_type, rating in self.type_ratings.items()
        }
        self._set_field("type_ratings", ratings)

    def _validate_target_types(self) -> None:
        if self.target_types is None:
            return
        names = _to_list(self.target_types)
        if not names or not all(isinstance(name, str | int) for name in names):
            raise ConfigError(
                "target_types (--target-type) must be a non-empty list of event types, such as "
                f"['purchase']; got {self.target_types!r}."
            )
        self._set_field("target_types", tuple(sorted(set(map(str, names)))))

    def _set_field(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    @property
    def session_gap_ns(self) -> int | None:
        return (
            None if self.session_gap is None else parse_duration_ns("session_gap", self.session_gap)
        )
