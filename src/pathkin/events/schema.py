"""The decisions by which a log was read. A model saves them to read later batches the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadSchema:
    """The columns, formats and units of a log, whether they were options or inferred.

    Attributes:
        columns: The source's column name by role, such as `item`.
        source_columns: All column names of the source. Without a header they are numbers.
        has_header: Whether the source had column names.
        disabled_roles: The roles that were disabled by an option.
        time_pattern: The `time_format` option, if it was a pattern.
        date_order: "day-first", "month-first" or "year-first", if the log determined it.
        time_unit: The unit of numeric times: "s", "ms", "us", "ns", "excel", or "compact" for
            dates such as 20240131.
        time_magnitude: The largest absolute value of numeric times, in `time_unit`.
        decimal_id_roles: The roles with ids such as 1.5, among which 2.0 and 2 are different.
        encoding, separator, sheet: The options of `read_events`.
    """

    columns: Mapping[str, str] = frozendict()
    source_columns: tuple[str, ...] = ()
    has_header: bool = True
    disabled_roles: tuple[str, ...] = ()
    time_pattern: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    time_magnitude: float | None = None
    decimal_id_roles: tuple[str, ...] = ()
    encoding: str | None = None
    separator: str | None = None
    sheet: str | int | tuple[str | int, ...] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), list):
                object.__setattr__(self, field.name, tuple(value))
        object.__setattr__(self, "columns", frozendict(self.columns))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that `json.dumps` accepts."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        lists = {name: list(value) for name, value in values.items() if isinstance(value, tuple)}
        return values | lists | {"columns": dict(self.columns)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Return the schema whose `to_dict` gave `values`."""
        return cls(**values)
