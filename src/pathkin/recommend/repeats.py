"""Count how often the items of one history recur."""

import numpy as np

from pathkin.compute.arrays import I64, Codes, Mask
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.event_columns import NO_TYPE
from pathkin.recommend.histories import Histories

# The columns of a counter. A step is a basket, or an event if the log has no baskets.
STEP_COUNT, FIRST_TIME, LAST_TIME = range(3)
COUNTER_SIZE = 3


@compile_inline
def count_step(histories: Histories, event_index: int, counter: I64) -> None:
    """Add an event to its item's `counter`, unless it is a dislike or its basket was counted."""
    events = histories.events
    time = events.time[event_index] if len(events.time) else 0
    is_dislike = len(events.rating) > 0 and events.rating[event_index] < histories.dislike_threshold
    is_counted = histories.has_baskets and counter[STEP_COUNT] > 0 and counter[LAST_TIME] == time
    if not (is_dislike or is_counted):
        if not counter[STEP_COUNT]:
            counter[FIRST_TIME] = time
        counter[STEP_COUNT] += 1
        counter[LAST_TIME] = time


@compile_kernel
def count_item_steps(
    histories: Histories, sorted_items: Codes, is_purchase_type: Mask, counters: I64
) -> None:
    """Fill two `counters` per item from the first query: of all events, and of its purchases."""
    events = histories.events
    for event_index in range(histories.queries.start[0], histories.queries.stop[0]):
        index = np.searchsorted(sorted_items, events.item[event_index])
        if index < len(sorted_items) and sorted_items[index] == events.item[event_index]:
            count_step(histories, event_index, counters[index, 0])
            event_type = events.event_type[event_index] if len(events.event_type) else NO_TYPE
            if is_purchase_type[event_type]:
                count_step(histories, event_index, counters[index, 1])
