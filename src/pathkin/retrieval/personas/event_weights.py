"""The weight of each event in its user's vectors."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, F64, Array, Codes, Offsets
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.log import EventLog
from pathkin.events.ratings import MAX_DISLIKED_FRACTION, PersonaScale

DISLIKE_WEIGHT = -0.2  # Negative, so that a low rating is never similar to a high one.


class EventColumns(NamedTuple):
    """The columns of the event log that personas are computed from."""

    indptr: Offsets
    item: Codes
    time: Array
    rating: F64
    rating_scale: PersonaScale

    @classmethod
    def from_log(cls, log: EventLog, rating_scale: PersonaScale) -> EventColumns:
        rating_scale = rating_scale if len(log.rating) else PersonaScale()
        return cls(log.indptr, log.item, log.time, log.preference_rating, rating_scale)

    def get_event_weights(self, start: int, stop: int) -> F32:
        """Return the weights of the events `start:stop`."""
        out = np.empty(stop - start, np.float32)
        _fill_event_weights(self, start, out)
        return out


@compile_inline
def get_event_weight(events: EventColumns, event_index: int) -> float:
    """Return the normalized rating, at most 1, or `DISLIKE_WEIGHT` in the lowest third."""
    if events.rating_scale.rating_span == 0:
        return 1.0
    normalized_rating = (
        events.rating[event_index] - events.rating_scale.min_rating
    ) / events.rating_scale.rating_span
    if np.isnan(normalized_rating):
        return events.rating_scale.unrated_weight
    if normalized_rating <= MAX_DISLIKED_FRACTION:
        return DISLIKE_WEIGHT
    return min(float(normalized_rating), 1.0)


@compile_kernel
def _fill_event_weights(events: EventColumns, start: int, out: F32) -> None:
    for index in range(len(out)):
        out[index] = get_event_weight(events, start + index)


@compile_kernel
def compute_damped_weights(
    events: EventColumns, start: int, repeat_exponent: float, item_counts: Codes, out: F32
) -> None:
    """Fill `out` with the weights of the events from `start`. `item_counts` must be, and stays, 0.

    An item that occurs c times has total weight `c ** repeat_exponent`, so that frequently
    repeated items do not dominate.
    """
    items = events.item[start : start + len(out)]
    for item in items:
        item_counts[item] += 1
    for index in range(len(out)):
        count = item_counts[items[index]]
        damping = float(count) ** (repeat_exponent - 1) if count > 1 else 1.0
        out[index] = get_event_weight(events, start + index) * damping
    for item in items:
        item_counts[item] = 0
