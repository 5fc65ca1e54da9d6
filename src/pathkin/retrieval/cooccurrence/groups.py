"""Groups of items (baskets, sessions or single events), with limits on the number of pairs."""

from typing import NamedTuple

import numpy as np

from pathkin.compute import grouping
from pathkin.compute.arrays import F64, I64, Codes, Mask, Offsets, build_indptr
from pathkin.events.log import EventLog

MAX_GROUP_SIZE = 250  # A group with more distinct items is a bulk import.
MAX_ITEMS_PER_USER = 10_000  # Summed over the user's groups, latest first.


class ItemGroups(NamedTuple):
    """Groups of distinct items, ordered by user and time. An excluded group is empty."""

    indptr: Offsets  # Group g's items are `item[indptr[g]:indptr[g + 1]]`.
    item: Codes
    user: Codes  # This and the next two arrays are per group.
    sequence_start: I64  # The range of groups in the same sequence.
    sequence_stop: I64

    def compute_size_weights(self) -> F64:
        """Return each group's weight as one side of a pair. Large groups are weaker evidence."""
        return np.asarray(np.maximum(np.diff(self.indptr), 1) ** -0.25)


def find_included_groups(sizes: I64, users: Codes) -> Mask:
    """Return the mask of groups within the limits. Groups are ordered by user and time."""
    is_included = sizes <= MAX_GROUP_SIZE
    offsets = build_indptr(sizes * is_included)
    user_stops = np.cumsum(np.bincount(users))[users]
    return np.asarray(is_included & (offsets[user_stops] - offsets[:-1] <= MAX_ITEMS_PER_USER))


def build_item_groups(log: EventLog, is_group_start: Mask, is_sequence_start: Mask) -> ItemGroups:
    """Group the events of `log`. Both masks are per event, and each sequence starts a group.

    Groups beyond the limits, and those of outlier accounts, are excluded.
    """
    keys = np.sort((np.cumsum(is_group_start) - 1) << 32 | log.item)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    sizes = np.bincount(keys >> 32)
    users = grouping.expand_row_indices(log.indptr)[is_group_start]
    is_included = find_included_groups(sizes, users) & ~log.is_outlier_account[users]
    sequence_indptr = np.flatnonzero(np.append(is_sequence_start[is_group_start], True))
    sequence_lengths = np.diff(sequence_indptr)
    return ItemGroups(
        build_indptr(sizes * is_included),
        keys[np.repeat(is_included, sizes)].astype(np.uint32),
        users,
        np.repeat(sequence_indptr[:-1], sequence_lengths),
        np.repeat(sequence_indptr[1:], sequence_lengths),
    )


def find_basket_starts(log: EventLog, is_sequence_start: Mask) -> Mask:
    """Return the mask of events that start a sequence or have another time than the previous."""
    is_basket_start = is_sequence_start.copy()
    is_basket_start[1:] |= log.time[1:] != log.time[:-1]
    return is_basket_start
