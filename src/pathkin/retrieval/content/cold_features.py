"""The features of an item for a history, from its content and its neighbours' behaviour."""

import math
import threading
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, F64, I64, Array, Codes, f32, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.retrieval.content.associations import Associations
from pathkin.retrieval.content.index import ContentIndex
from pathkin.retrieval.content.sparse_rows import LayeredRows, get_layered_row

# A signal is a weight per item: the history at three decays, and the items that it predicts.
_SIGNAL_COUNT = 4
_DECAY_EXPONENTS = 5.0, 1.5, 0.25  # Applied to the recency weights.
_SLOW, PREDICTED = 2, 3
_PREDICTED_ITEM_COUNT = 30
# The columns: the cosine with each signal's profile, each signal's sum over the item's neighbours
# with two weightings, and then what does not depend on the history.
PROFILE, NEIGHBOURS, CLOSE_NEIGHBOURS, POPULARITY = range(0, 4 * _SIGNAL_COUNT, _SIGNAL_COUNT)
RECENCY, DENSITY, MAX_SIMILARITY = range(POPULARITY + 1, POPULARITY + 4)
RAW_FEATURE_COUNT = MAX_SIMILARITY + 1

_thread_state = threading.local()


class FeatureScratch(NamedTuple):
    """All but `keys` are zero between queries."""

    profiles: F32  # Dimensions by signals.
    signals: F32  # Items by signals.
    vector: F32  # Per dimension.
    flags: Array  # Per item.
    keys: I64


def acquire_scratch(index: ContentIndex) -> FeatureScratch:
    """Take this thread's buffers: on a large catalog, new pages cost more than a query."""
    scratch: FeatureScratch | None = vars(_thread_state).pop("scratch", None)
    dimension, item_count = index.dimension, index.item_count
    if (
        scratch is not None
        and len(scratch.vector) >= dimension
        and len(scratch.flags) >= item_count
    ):
        return scratch
    return FeatureScratch(
        np.zeros((dimension, _SIGNAL_COUNT), np.float32),
        np.zeros((item_count, _SIGNAL_COUNT), np.float32),
        np.zeros(dimension, np.float32),
        np.zeros(item_count, np.uint8),
        np.empty(item_count + topk.SORT_SCRATCH_SLOTS, np.int64),
    )


def release_scratch(scratch: FeatureScratch) -> None:
    """Keep `scratch` for this thread's next query. After an exception it is not reusable."""
    _thread_state.scratch = scratch


def compute_raw_features(
    index: ContentIndex,
    associations: Associations,
    history: tuple[Codes, F64],
    candidates: Codes,
    scratch: FeatureScratch,
) -> F32:
    """Return a row per candidate. `history` and `scratch.flags` come from `load_recent_items`."""
    features = np.zeros((len(candidates), RAW_FEATURE_COUNT), np.float32)
    tables = index.layered_vectors, index.layered_neighbours, associations
    _compute_raw_features(tables, history, candidates, scratch, features)
    return features


def expand_features(features: F32) -> F32:
    """Return the inputs of the linear model: each feature and its square root."""
    return np.concatenate([features, np.sqrt(features)], axis=1)


@compile_inline
def _predict_items(
    associations: Associations, items: Codes, weights: F64, scratch: FeatureScratch
) -> int:
    """Fill the predicted signal, and `scratch.keys` with its items. Return their count."""
    lists, key_count, total_weight = associations.lists, i64(0), 0.0
    for weight in weights:
        total_weight += weight
    for index, item in enumerate(items):
        if item < len(associations.user_counts):
            for entry in range(lists.indptr[item], lists.indptr[item + 1]):
                target = lists.column[entry]
                if not scratch.flags[target]:
                    scratch.keys[key_count] = target
                    key_count += scratch.signals[target, PREDICTED] == 0
                    share = weights[index] / total_weight * lists.value[entry]
                    scratch.signals[target, PREDICTED] += max(share, 1e-20)
    for index in range(key_count):
        code = scratch.keys[index]
        scratch.keys[index] = topk.pack_key(scratch.signals[code, PREDICTED], code)
    return key_count


@compile_inline
def _get_scale(term_scales: F32, column: int) -> float:
    return term_scales[column] if column < len(term_scales) else f32(1)


@compile_inline
def _add_to_profile(
    vectors: LayeredRows, term_scales: F32, item: int, weight: float, profile: F32
) -> None:
    """Add the item's scaled and normalized vector."""
    columns, values = get_layered_row(vectors, item)
    squared_norm = 1e-30
    for index in range(len(values)):
        value = values[u64(index)] * _get_scale(term_scales, columns[u64(index)])
        squared_norm += value * value
    factor = f32(weight / math.sqrt(squared_norm))
    for index in range(len(values)):
        column = columns[u64(index)]
        profile[column] += factor * values[u64(index)] * _get_scale(term_scales, column)


@compile_inline
def _clear_profiles(vectors: LayeredRows, item: int, profiles: F32) -> None:
    for column in get_layered_row(vectors, item)[0]:
        for signal in range(_SIGNAL_COUNT):
            profiles[column, signal] = 0


@compile_inline
def _fill_profile_features(
    vectors: LayeredRows, term_scales: F32, item: int, profiles: F32, row: F32
) -> None:
    columns, values = get_layered_row(vectors, item)
    fast = medium = slow = predicted = f32(0)
    squared_norm = f32(1e-30)
    for index in range(len(values)):
        column = columns[u64(index)]
        value = values[u64(index)] * _get_scale(term_scales, column)
        squared_norm += value * value
        fast += value * profiles[column, 0]
        medium += value * profiles[column, 1]
        slow += value * profiles[column, 2]
        predicted += value * profiles[column, 3]
    for signal, product in enumerate((fast, medium, slow, predicted)):
        row[PROFILE + signal] = max(product, f32(0)) / math.sqrt(squared_norm)


@compile_inline
def _fill_neighbour_features(
    neighbours: LayeredRows, item: int, associations: Associations, signals: F32, row: F32
) -> None:
    targets, similarities = get_layered_row(neighbours, item)
    total = squared_norm = popularity = recency = max_similarity = f32(0)
    for index in range(len(targets)):
        target, similarity = targets[u64(index)], similarities[u64(index)]
        if associations.user_counts[target] > 0:
            weight = similarity * similarity * similarity
            total += weight
            squared_norm += weight * weight
            popularity += weight * f32(math.sqrt(associations.user_counts[target]))
            recency += weight * f32(math.sqrt(associations.recent_counts[target]))
            max_similarity = max(max_similarity, similarity)
            if signals[target, _SLOW] + signals[target, PREDICTED] > 0:
                for signal in range(_SIGNAL_COUNT):
                    row[NEIGHBOURS + signal] += similarity * signals[target, signal]
                    row[CLOSE_NEIGHBOURS + signal] += weight * signals[target, signal]
    if squared_norm > 0:
        for signal in range(_SIGNAL_COUNT):
            row[CLOSE_NEIGHBOURS + signal] /= math.sqrt(squared_norm)
        row[POPULARITY] = math.log(popularity / total + 1)
        row[RECENCY] = math.log(recency / total + 1)
        row[DENSITY], row[MAX_SIMILARITY] = math.log(total + 1), max_similarity


@compile_kernel
def _compute_raw_features(
    tables: tuple[LayeredRows, LayeredRows, Associations],
    history: tuple[Codes, F64],
    candidates: Codes,
    scratch: FeatureScratch,
    features: F32,
) -> None:
    vectors, neighbours, associations = tables
    items, weights = history
    profiles, signals, scales = scratch.profiles, scratch.signals, associations.term_scales
    for signal, exponent in enumerate(_DECAY_EXPONENTS):
        total = 0.0
        for weight in weights:
            total += weight**exponent
        for index, item in enumerate(items):
            weight = weights[index] ** exponent / total
            signals[item, signal] += weight
            if weight > 1e-3:
                _add_to_profile(vectors, scales, i64(item), weight, profiles[:, signal])
    key_count = _predict_items(associations, items, weights, scratch)
    top_count = topk.select_smallest_keys(scratch.keys, key_count, i64(_PREDICTED_ITEM_COUNT))
    total = 0.0
    for key in scratch.keys[:top_count]:
        total += float(topk.unpack_score(key))
    for key in scratch.keys[:top_count]:
        weight = float(topk.unpack_score(key)) / total
        _add_to_profile(vectors, scales, topk.unpack_code(key), weight, profiles[:, PREDICTED])
    for index, item in enumerate(candidates):
        row = features[index]
        _fill_profile_features(vectors, scales, i64(item), profiles, row)
        _fill_neighbour_features(neighbours, i64(item), associations, signals, row)
    for index, key in enumerate(scratch.keys[:key_count]):
        signals[topk.unpack_code(key), PREDICTED] = 0
        if index < top_count:
            _clear_profiles(vectors, topk.unpack_code(key), profiles)
    for item in items:
        for signal in range(_SIGNAL_COUNT):
            signals[item, signal] = 0
        _clear_profiles(vectors, i64(item), profiles)
