"""Deterministic user samples, which bound the cost of a log's statistics."""

import numpy as np

from pathkin.compute.arrays import Array, Mask, Offsets, build_indptr, expand_ranges


def sample_users(
    indptr: Offsets, max_events: int, *columns: Array, is_excluded: Mask | None = None
) -> tuple[Array, ...]:
    """Return the `indptr` and the `columns` of evenly spaced users, with about `max_events` events.

    Users in `is_excluded` or without events are omitted. User codes follow input order, so ids do
    not affect a sample.
    """
    event_counts = np.diff(indptr)
    if is_excluded is not None:
        event_counts[is_excluded] = 0
    users = np.flatnonzero(event_counts)
    if event_counts.sum() == indptr[-1] <= max_events:
        return build_indptr(event_counts[users]), *columns
    if event_counts.sum() > max_events:
        event_counts = np.minimum(event_counts, max_events // 8)  # Only each user's latest events.
        users = users[:: -(-int(event_counts.sum()) // max_events)]
    event_counts = event_counts[users]
    event_indices = expand_ranges(indptr[users + 1] - event_counts, event_counts)
    sampled = (column[event_indices] if len(column) else column for column in columns)
    return build_indptr(event_counts), *sampled


def compute_user_weights(event_counts: Array) -> Array:
    """Return a weight per user and event, so that no user outweighs twice the next most active."""
    if np.count_nonzero(event_counts) < 2:
        return np.ones(len(event_counts))
    max_count = 2 * np.partition(event_counts, -2)[-2]
    return np.asarray(np.minimum(1.0, max_count / np.maximum(event_counts, 1)))
