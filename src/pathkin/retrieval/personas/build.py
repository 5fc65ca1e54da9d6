"""Fit personas to an event log, and update them incrementally."""

from functools import partial

import numpy as np

from pathkin import progress
from pathkin.compute.arrays import F32, I64, Array, Mask, build_indptr
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.events.log import EventLog
from pathkin.retrieval.personas import embedding
from pathkin.retrieval.personas.clustering import compute_personas
from pathkin.retrieval.personas.component import PersonaIndex
from pathkin.retrieval.personas.event_weights import EventColumns
from pathkin.retrieval.personas.fold_in import fold_in_items
from pathkin.retrieval.personas.windows import WindowConfig
from pathkin.sets.packed import PackedSets

# (dimensions, minimum events per automatic window), from the most accurate to the smallest. Users
# with few events lose their extra personas first, because dimensions affect accuracy more.
SIZE_PRESETS = ((64, 5), (64, 25), (48, 25), (32, 25), (32, 100))
MIN_VALUE_BUDGET = 1 << 25  # Vector elements in all personas together, at 5 bytes each.
BUDGET_PER_EVENT = 2

# The matrix of `item_vectors`, and each item's row in it or -1.
type ProvidedItemVectors = tuple[F32, I64]


def build_personas(
    log: EventLog, config: Config, provided_vectors: ProvidedItemVectors | None, pool: Pool
) -> PersonaIndex:
    """Fit item vectors unless `provided_vectors` is set, then compute every user's personas."""
    events = EventColumns.from_log(log, log.rating_statistics.persona_scale)
    is_outlier = log.is_outlier_account
    user_order = log.rank_users()
    for dimensions, min_events in SIZE_PRESETS:
        dimensions = dimensions if provided_vectors is None else provided_vectors[0].shape[1]
        window_config = WindowConfig.from_config(config, min_events, has_times=bool(len(log.time)))
        value_count = window_config.count_personas(events, user_order).sum() * dimensions
        if value_count <= max(MIN_VALUE_BUDGET, BUDGET_PER_EVENT * len(log)):
            break
    with progress.track_stage("Fitting item vectors"):
        if provided_vectors is None:
            vectors = embedding.fit_item_vectors(
                events, user_order, is_outlier, log.item_event_counts, dimensions
            )
        else:
            vectors = np.zeros((log.n_items, dimensions), np.float32)
        missing_mask = np.asarray(~vectors.any(axis=1))
        _fill_missing_vectors(events, vectors, missing_mask, is_outlier, provided_vectors)
    sets = _pack_personas(
        events, vectors, window_config, user_order, np.arange(len(user_order)), pool
    )
    return _create_persona_index(events, vectors, window_config, user_order, is_outlier, sets)


def update_personas(
    old_index: PersonaIndex,
    old_log: EventLog,
    log: EventLog,
    new_item_codes: I64,
    changed_users: I64,
    provided_vectors: ProvidedItemVectors | None,
    pool: Pool,
) -> PersonaIndex:
    """Keep the item vectors, fold in new items, and recompute only the affected users.

    `new_item_codes` maps old item codes to new ones. `changed_users` have new events.
    """
    events = EventColumns.from_log(log, old_index.rating_scale)
    is_outlier = log.is_outlier_account
    user_order = log.rank_users()
    vectors = np.zeros((log.n_items, old_index.vectors.shape[1]), np.float32)
    vectors[new_item_codes] = old_index.vectors
    missing_mask = np.ones(log.n_items, np.bool_)
    missing_mask[new_item_codes] = log.item_event_counts[new_item_codes] > old_log.item_event_counts
    missing_mask[missing_mask] = ~vectors[missing_mask].any(axis=1)
    changed_users = np.union1d(
        changed_users,
        _fill_missing_vectors(events, vectors, missing_mask, is_outlier, provided_vectors),
    )
    keys = _invert_permutation(user_order)
    changed_sets = _pack_personas(
        events, vectors, old_index.window_config, changed_users, keys[changed_users], pool
    )
    keys[changed_users] = -1
    sets = old_index.sets.remap_keys(keys[old_index.user_by_key], pool=pool).merge_sets(
        changed_sets, pool=pool
    )
    return _create_persona_index(
        events, vectors, old_index.window_config, user_order, is_outlier, sets
    )


def _fill_missing_vectors(
    events: EventColumns,
    vectors: F32,
    missing_mask: Array,
    is_outlier: Mask,
    provided_vectors: ProvidedItemVectors | None,
) -> I64:
    """Fill the rows of `vectors` in `missing_mask`. Return the users of the folded-in items."""
    if provided_vectors is not None:
        values, rows = provided_vectors
        provided_mask = missing_mask & (rows >= 0)
        vectors[provided_mask] = values[rows[provided_mask]]
        missing_mask = missing_mask & ~provided_mask
        if missing_count := np.count_nonzero(missing_mask):
            progress.log_note(
                f"item_vectors has no vector for {missing_count:,} item(s). Their vectors are "
                "computed from the other items of their users."
            )
    return fold_in_items(
        events, vectors, missing_mask, is_outlier, randomize_isolated=provided_vectors is None
    )


def _pack_personas(
    events: EventColumns,
    vectors: F32,
    window_config: WindowConfig,
    users: I64,
    keys: I64,
    pool: Pool,
) -> PackedSets:
    # Each block is packed as soon as it is computed, so the personas are never in memory twice.
    compute_block = partial(_compute_persona_block, events, vectors, window_config, users)
    persona_counts = window_config.count_personas(events, users)
    if pool.is_remote:  # Packing writes to shared arrays, so only the computation is distributed.
        blocks = pool.split_work(build_indptr(np.diff(events.indptr)[users]), max_work=1 << 20)
        personas, weights = pool.concatenate_results(
            pool.map_blocks(compute_block, blocks, "Computing personas")
        )
        return PackedSets.from_flat(personas, persona_counts, weights, keys, pool=pool)
    return PackedSets.from_reader(compute_block, persona_counts, keys, vectors.shape[1], pool=pool)


def _compute_persona_block(
    events: EventColumns,
    vectors: F32,
    window_config: WindowConfig,
    users: I64,
    start: int,
    stop: int,
) -> tuple[F32, F32]:
    return compute_personas(events, vectors, window_config, users, start, stop)[:2]


def _invert_permutation(permutation: I64) -> I64:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def _create_persona_index(
    events: EventColumns,
    vectors: F32,
    window_config: WindowConfig,
    user_order: I64,
    is_outlier: Mask,
    sets: PackedSets,
) -> PersonaIndex:
    persona_count = int(window_config.count_personas(events, user_order).sum())
    user_count, dimensions = len(user_order), vectors.shape[1]
    summary = f"{persona_count:,} personas of {user_count:,} users, in {dimensions} dimensions"
    # Times that are all within three years of 1970 are positions or offsets, not dates.
    has_dates = (
        len(events.time) > 0 and max(int(events.time.max()), -int(events.time.min())) > 10**17
    )
    metadata = {
        "rule": list(window_config),
        "scale": list(events.rating_scale),
        "dated": has_dates or window_config.duration_ns > 0,
        "summary": summary,
    }
    key_arrays = {
        "user_by_key": user_order.astype(np.uint32),
        "key_by_user": _invert_permutation(user_order).astype(np.uint32),
    }
    if is_outlier.any():
        key_arrays["outlier_keys"] = key_arrays["key_by_user"][is_outlier]
    index = PersonaIndex({"vectors": vectors} | key_arrays, metadata)
    index.sets = sets
    return index
