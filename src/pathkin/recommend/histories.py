"""Query histories as item codes, and their per-item flags."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Array, Codes, u64
from pathkin.compute.jit import compile_inline
from pathkin.recommend.trends import Trends

MAX_RECENT_ITEMS = 30  # The number of history items that generate candidates.
SEEN, DISLIKED, SELECTED, IN_CART = 1, 2, 4, 8  # Per-item bit flags, set during one query.


class QueryTable(NamedTuple):
    """One entry per query. The ranges may overlap."""

    start: I64  # The query's events are `start:stop` of `EventColumns`, oldest first.
    stop: I64
    cart_start: I64  # Its cart is `cart_start:cart_stop` of `Histories.cart_item`.
    cart_stop: I64
    as_of: I64  # The time of the request, which is not before any of its events.
    snapshot: I64  # The index of the latest trend snapshot that is not after `as_of`.


class EventColumns(NamedTuple):
    """Columns as in `EventLog`. All but `item` are empty if they are unknown."""

    item: Codes
    time: I64
    rating: F64
    event_type: Array
    quantity: F32


class Histories(NamedTuple):
    queries: QueryTable
    events: EventColumns
    cart_item: Codes
    trends: Trends
    dislike_threshold: float
    has_baskets: bool  # Equal times are one basket, as is a whole history without times.

    def slice_queries(self, start: int, stop: int) -> Histories:
        if start == 0 and stop == len(self.queries.start):
            return self
        return Histories(QueryTable._make(column[start:stop] for column in self.queries), *self[1:])


@compile_inline
def get_cart_slice(histories: Histories, query: int) -> slice:
    return slice(histories.queries.cart_start[query], histories.queries.cart_stop[query])


@compile_inline
def set_history_flags(histories: Histories, query: int, flags: Array) -> None:
    """Flag items `SEEN`, `DISLIKED` if their latest rating is a dislike, and `IN_CART`."""
    events = histories.events
    for event_index in range(histories.queries.start[query], histories.queries.stop[query]):
        item = events.item[u64(event_index)]
        flags[item] |= SEEN
        if len(events.rating) and not np.isnan(events.rating[event_index]):
            is_dislike = events.rating[event_index] < histories.dislike_threshold
            flags[item] = SEEN | DISLIKED if is_dislike else SEEN
    for item in histories.cart_item[get_cart_slice(histories, query)]:
        flags[item] |= IN_CART


@compile_inline
def clear_history_flags(histories: Histories, query: int, flags: Array) -> None:
    for event_index in range(histories.queries.start[query], histories.queries.stop[query]):
        flags[histories.events.item[u64(event_index)]] = 0
    for item in histories.cart_item[get_cart_slice(histories, query)]:
        flags[item] = 0
