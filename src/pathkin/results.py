"""Result types of single queries."""

import functools
import html
from dataclasses import dataclass, fields, is_dataclass
from datetime import date
from typing import Any

lazy import polars as pl

Id = int | str
_ID_FIELDS = frozenset({"id", "source", "target", "path", "because", "borrowed_from"})
_SCALAR_TYPES = (str, int, float, type(None))

# No slots: a JSON encoder reads an instance's dict several times faster.


@dataclass(frozen=True)
class Hit:
    """One result. A higher `score` is better; `title` is the id as text if the item has none."""

    id: Id
    score: float
    title: str

    @property
    def attributes(self) -> dict[str, Any]:
        """The values that the option `fields` requested, by name. Equality ignores them."""
        attributes: dict[str, Any] = vars(self).get("attributes", {})
        return attributes


@dataclass(frozen=True)
class Step:
    """One edge of a path, with the number of distinct users who made that transition."""

    source: Id
    target: Id
    source_title: str
    target_title: str
    length: float
    users: int


@dataclass(frozen=True)
class BorrowedStep(Step):
    """A step from or to a cold item, copied from the similar item `borrowed_from`. `users` is 0."""

    borrowed_from: Id
    reason: str


@dataclass(frozen=True)
class PathHit(Hit):
    """An item reached through the graph. `path` holds the ids from the query to this item."""

    distance: float
    path: tuple[Id, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class CooccurrenceHit(Hit):
    """An item that `support` users chose with the query, `lift` times as often as by chance."""

    support: int
    lift: float


@dataclass(frozen=True)
class Recommendation(Hit):
    """A recommended item with its explanation.

    `reason` is a phrase for display. `because` is the item of the history or cart that contributed
    most, and `path` the path from it, if the graph has a short one. A `filler` is a trending or
    popular item that pads the list to `k` results.
    """

    filler: bool
    because: Id | None
    because_title: str | None
    path: tuple[Id, ...]
    steps: tuple[Step, ...]
    reason: str = ""


class Results[T](list[T]):
    """A list of results that renders as a table in a notebook and converts to a frame."""

    def to_frame(self) -> pl.DataFrame:
        """Return the results as a Polars frame, one row each."""
        if not self:
            return pl.DataFrame(schema={"id": pl.String, "score": pl.Float64, "title": pl.String})
        rows = [to_json_value(result, text_ids=False) for result in self]
        return pl.DataFrame(rows, infer_schema_length=None, strict=False)

    def _repr_html_(self) -> str:
        rows = [to_json_value(result) for result in self]
        names = [name for name in (rows[0] if rows else ()) if name not in ("steps", "vector")]
        lines = ["".join(f"<th>{name}</th>" for name in names)]
        lines += [
            "".join(f"<td>{_format_html_cell(row[name])}</td>" for name in names) for row in rows
        ]
        return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _format_html_cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_html_cell, value))
    if isinstance(value, dict):
        return _format_html_cell(value.get("title", list(value.values())))
    return f"{value:.4g}" if isinstance(value, float) else html.escape(str(value))


def to_json_value(value: Any, *, text_ids: bool = True, is_id: bool = False) -> Any:
    """Convert results to JSON-serializable values. `text_ids` converts ids to strings."""
    if isinstance(value, _SCALAR_TYPES):
        return str(value) if is_id and text_ids and value is not None else value
    if isinstance(value, (list, tuple)):
        return [to_json_value(element, text_ids=text_ids, is_id=is_id) for element in value]
    value_type: Any = type(value)
    if (names := _get_field_names(value_type)) is None:
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, dict):
            return {name: to_json_value(element) for name, element in value.items()}
        return value.tolist() if hasattr(value, "tolist") else value
    json_object = {}
    for name in names:
        field_value = getattr(value, name)
        if name in _ID_FIELDS or not isinstance(field_value, _SCALAR_TYPES):
            field_value = to_json_value(field_value, text_ids=text_ids, is_id=name in _ID_FIELDS)
        json_object[name] = field_value
    if isinstance(value, Hit) and "attributes" in vars(value):
        json_object["attributes"] = to_json_value(value.attributes)
    return json_object


@functools.cache
def _get_field_names(value_type: Any) -> list[str] | None:
    return [field.name for field in fields(value_type)] if is_dataclass(value_type) else None
