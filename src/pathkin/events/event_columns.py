"""The per-event columns, declared once. An absent column is an empty array."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import Array

NO_TYPE = 0xFF  # In `EventLog.event_type`: the event has no type.
MAX_EVENT_TYPES = NO_TYPE


class ValueColumn(NamedTuple):
    """An optional column. A log omits it if every event has `missing_value`."""

    dtype: type[np.generic]
    missing_value: float

    def drop_if_missing(self, values: Array) -> Array:
        """Return `values`, or an empty array if all of them are `missing_value`."""
        is_nan = math.isnan(self.missing_value)
        is_missing = np.isnan(values) if is_nan else values == self.missing_value
        return np.empty(0, self.dtype) if is_missing.all() else values


# The `EncodedColumn` fields of `EncodedEvents`.
ENCODED_COLUMNS = ("user", "item", "session", "event_type")
# Optional arrays that are identical in `EncodedEvents` and `EventLog`.
VALUE_COLUMNS = frozendict(
    rating=ValueColumn(np.float64, math.nan),
    quantity=ValueColumn(np.float32, 1.0),
    is_type_rating=ValueColumn(np.bool_, False),
)
# The per-event arrays of `EventLog`. Those from `session` on are the sort keys of a basket's lines.
LOG_COLUMNS = ("row", "time", "session", "item", "event_type", *VALUE_COLUMNS)


def normalize_type_name(name: str) -> str:
    """Return the form in which event types are stored and compared."""
    return name.strip().casefold()


def select_masked_rows(mask: Array, *columns: Array) -> list[Array]:
    """Index each non-empty column by `mask`."""
    return [column[mask] if len(column) else column for column in columns]
