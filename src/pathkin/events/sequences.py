"""Split the log into sequences, and index each item's events in them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, I64, NO_CODE, Codes, Mask, Offsets, build_indptr
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.config import Config
from pathkin.errors import InputError
from pathkin.events.log import EventLog

_MIN_SESSION_CHANGE_SHARE = 0.9  # Of the steps between baskets, for sessions to be orders.


class Sequences(NamedTuple):
    """The first six arrays are per event. With baskets, an item occurs at most once per basket."""

    user: Codes
    item: Codes
    rating: F64
    is_sequence_start: Mask  # Has one extra element at the end, which is True.
    basket_start: I64  # This and `basket_stop` are empty unless `ties` is "basket".
    basket_stop: I64
    item_indptr: Offsets  # Item i's events are `event_indices[item_indptr[i]:item_indptr[i + 1]]`.
    event_indices: I64


def find_sequence_starts(log: EventLog, config: Config, pool: Pool = SERIAL_POOL) -> Mask:
    """Return the mask of events that start a sequence, followed by True for the end of `log`."""
    is_sequence_start = np.zeros(len(log) + 1, np.bool_)
    if len(log.session):
        is_sequence_start[1:-1] = log.session[1:] != log.session[:-1]
    if (gap_ns := config.session_gap_ns) is not None:
        _require_times(log, "session_gap (--session-gap)", allow_order_times=False)
        is_sequence_start[1:-1] |= pool.map_rows(
            partial(_exceeds_session_gap, gap_ns), log.time[:-1], log.time[1:]
        )[0]
    is_sequence_start[log.indptr] = True
    return is_sequence_start


def _exceeds_session_gap(gap_ns: int, previous_times: I64, next_times: I64) -> tuple[Mask]:
    return ((next_times - previous_times).view(np.uint64) > gap_ns,)


def _drop_order_sessions(log: EventLog, config: Config) -> EventLog:
    """Return `log` without sessions if nearly each is one basket: an order splits no sequence."""
    if config.ties != "basket" or not len(log.session) or not len(log.time):
        return log
    is_step = log.time[1:] != log.time[:-1]
    is_step &= log.session[1:] != NO_CODE
    is_step[log.indptr[(log.indptr > 0) & (log.indptr < len(log))] - 1] = False
    change_count = np.count_nonzero(is_step & (log.session[1:] != log.session[:-1]))
    if not change_count or change_count < _MIN_SESSION_CHANGE_SHARE * np.count_nonzero(is_step):
        return log
    return log.replace_arrays({"session": log.session[:0]}, log.metadata)


def build_sequences(log: EventLog, config: Config, pool: Pool = SERIAL_POOL) -> Sequences:
    log = _drop_order_sessions(log, config)
    is_sequence_start = find_sequence_starts(log, config, pool)
    basket_start = basket_stop = np.empty(0, np.int64)
    if config.ties == "basket":
        log, is_sequence_start, basket_indptr = _group_baskets(log, is_sequence_start)
        basket_sizes = np.diff(basket_indptr)
        basket_start = np.repeat(basket_indptr[:-1], basket_sizes)
        basket_stop = np.repeat(basket_indptr[1:], basket_sizes)
    item_indptr, event_indices = pool.group_positions(log.item, log.item_event_counts)
    users = pool.expand_row_indices(log.indptr)
    return Sequences(
        users,
        log.item,
        log.rating,
        is_sequence_start,
        basket_start,
        basket_stop,
        item_indptr,
        event_indices,
    )


def compute_equal_time_fraction(log: EventLog, config: Config) -> float:
    """Return the fraction of transitions between consecutive events that have equal times."""
    if not len(log.time):
        return 0.0
    log = _drop_order_sessions(log, config)
    is_transition = ~find_sequence_starts(log, config)[1:-1] & (log.item[1:] != log.item[:-1])
    equal_time_count = np.count_nonzero(is_transition & (log.time[1:] == log.time[:-1]))
    return int(equal_time_count) / max(1, int(np.count_nonzero(is_transition)))


def _group_baskets(log: EventLog, is_sequence_start: Mask) -> tuple[EventLog, Mask, Offsets]:
    """Group a sequence's events with equal times into baskets, keeping each item's last event.

    Return the filtered log, its mask of sequence starts and the baskets' `indptr`.
    """
    _require_times(log, "ties='basket' (--ties basket)")
    is_basket_start = is_sequence_start[:-1].copy()
    is_basket_start[1:] |= log.time[1:] != log.time[:-1]
    basket_indices = np.cumsum(is_basket_start) - 1
    _, reversed_indices = np.unique(
        (basket_indices * log.n_items + log.item)[::-1], return_index=True
    )
    is_kept = np.zeros(len(log), np.bool_)
    is_kept[len(log) - 1 - reversed_indices] = True
    basket_indptr = build_indptr(np.bincount(basket_indices[is_kept]))
    kept_sequence_starts = np.zeros(len(reversed_indices) + 1, np.bool_)
    kept_sequence_starts[basket_indptr] = np.append(is_sequence_start[:-1][is_basket_start], True)
    return log.filter_events(is_kept), kept_sequence_starts, basket_indptr


def _require_times(log: EventLog, option: str, *, allow_order_times: bool = True) -> None:
    if len(log) and (not len(log.time) or (log.has_order_times and not allow_order_times)):
        raise InputError(
            f"{option} needs times, and the events have none. "
            "Select the column with time= (--time-column), or omit the option."
        )
