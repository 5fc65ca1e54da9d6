"""Decide when an update retrains. Every rule needs relative growth, so total cost stays linear."""

from dataclasses import replace

import numpy as np

from pathkin.events.encoding import find_first_events
from pathkin.events.log import EventLog
from pathkin.model.source_data import TrainingRecord
from pathkin.model.state import ModelState

_MAX_GROWTH = 0.1
# The other rules apply from this growth on.
_MIN_GROWTH = 0.02
_MAX_NEW_ITEM_SHARE = 0.25
# A smaller log has too few events to train a network on, or for robust statistics.
_MIN_LEARNABLE_EVENTS = 1000


def advance_training_record(previous: ModelState, log: EventLog) -> TrainingRecord:
    """Return the record for `log`, which extends the log of `previous`, without retraining."""
    record = previous.training or TrainingRecord(
        len(previous.log), int(previous.log.get_input_rows().max()) + 1
    )
    added_count = len(log) - record.event_count
    if added_count >= _MAX_GROWTH * record.event_count:
        return replace(record, is_stale=True)
    if added_count < _MIN_GROWTH * record.event_count or len(log) < _MIN_LEARNABLE_EVENTS:
        return record
    _, first_rows = find_first_events(log.item, log.n_items, log.time[:0], log.row)
    new_item_event_count = np.sum(log.item_event_counts[first_rows >= record.row_count])
    lacks_network = "ranker" in previous.components and previous.ranker.network is None
    is_stale = lacks_network or new_item_event_count >= _MAX_NEW_ITEM_SHARE * added_count
    return replace(record, is_stale=record.is_stale or bool(is_stale))


def can_refresh_statistics(record: TrainingRecord, log: EventLog) -> bool:
    """Whether `log` has enough events that a few new ones cannot change its statistics."""
    return len(log) >= min(_MIN_LEARNABLE_EVENTS, 2 * record.event_count)
