"""Fold in items that have no vector, from the other items of their users."""

import math

import numpy as np

from pathkin.compute.arrays import F32, F64, I64, Codes, Mask
from pathkin.compute.jit import compile_kernel
from pathkin.retrieval.personas.event_weights import EventColumns, get_event_weight


def fold_in_items(
    events: EventColumns,
    vectors: F32,
    missing_mask: Mask,
    is_outlier: Mask,
    *,
    randomize_isolated: bool,
) -> I64:
    """Set the zero rows in `missing_mask` from their users' directions. Return those users.

    With `randomize_isolated`, an item that has several users and no co-occurring known item gets a
    random direction, so that its users are still similar. Other isolated items stay 0. Users in
    `is_outlier` are returned too, but do not contribute.
    """
    if not missing_mask.any():
        return np.empty(0, np.int64)
    sample_vectors = vectors[:: 1 + len(vectors) // 4096]
    sample_vectors = sample_vectors[sample_vectors.any(axis=1)]
    median_norm = (
        np.median(np.linalg.norm(sample_vectors, axis=1)) if len(sample_vectors) else np.float32(1)
    )
    item_users = np.zeros((len(vectors), 2), np.uint32)
    affected_mask = np.zeros(len(events.indptr) - 1, np.bool_)
    _accumulate_user_vectors(
        events,
        vectors,
        missing_mask,
        is_outlier,
        item_users,
        affected_mask,
        np.empty(vectors.shape[1]),
    )
    if randomize_isolated:
        isolated_mask = missing_mask & (item_users[:, 0] > 1) & ~vectors.any(axis=1)
        unused_dimensions = ~sample_vectors.any(axis=0)  # A small log does not use every dimension.
        rng = np.random.default_rng(len(events.item))
        directions = rng.standard_normal(
            (np.count_nonzero(isolated_mask), unused_dimensions.size), np.float32
        )
        vectors[isolated_mask] = (
            directions * unused_dimensions if unused_dimensions.sum() >= 16 else directions
        )
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    scales = np.divide(median_norm, norms, np.ones_like(norms), where=missing_mask & (norms > 0))
    vectors *= scales[:, None]
    return np.flatnonzero(affected_mask)


@compile_kernel
def _accumulate_user_vectors(
    events: EventColumns,
    vectors: F32,
    missing_mask: Mask,
    is_outlier: Mask,
    item_users: Codes,
    affected_mask: Mask,
    user_vector: F64,
) -> None:
    """Add each user's unit vector once to each of their items in `missing_mask`.

    A row of `item_users` is (user count, last user + 1).
    """
    # Serial, so that the user order determines the rounding and no second matrix is needed.
    for user in range(len(affected_mask)):
        start, stop = events.indptr[user], events.indptr[user + 1]
        for event_index in range(start, stop):
            affected_mask[user] |= missing_mask[events.item[event_index]]
        if not affected_mask[user] or is_outlier[user]:
            continue
        for dimension in range(len(user_vector)):
            user_vector[dimension] = 0
        for event_index in range(start, stop):
            if not missing_mask[events.item[event_index]]:
                weight = get_event_weight(events, event_index)
                vector = vectors[events.item[event_index]]
                for dimension in range(len(user_vector)):
                    user_vector[dimension] += weight * vector[dimension]
        squared_norm = 0.0
        for value in user_vector:
            squared_norm += value * value
        for event_index in range(stop - 1, start - 1, -1):
            item = events.item[event_index]
            if missing_mask[item] and item_users[item, 1] != user + 1:
                item_users[item, 0] += 1
                item_users[item, 1] = user + 1
                weight = (
                    get_event_weight(events, event_index) / math.sqrt(squared_norm)
                    if squared_norm > 0
                    else 0.0
                )
                for dimension in range(len(user_vector)):
                    vectors[item, dimension] += weight * user_vector[dimension]
