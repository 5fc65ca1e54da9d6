"""Summarize one history: statistics per distinct item, and the items that generate candidates.

A step is one basket, or one event if the log has no baskets. Ages count steps back from the latest.
"""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F32, I64, Array, Codes, Mask, f32, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.events.event_columns import NO_TYPE
from pathkin.recommend.histories import DISLIKED, MAX_RECENT_ITEMS, Histories, get_cart_slice

MAX_DISTINCT_ITEMS = 2000
MAX_EVENTS = 10_000
MAX_CART_SOURCES = 20
_DAY_SECONDS = 86_400

# The columns of `Profile.statistics`. Durations are seconds before the request.
(
    COUNT,  # Steps with the item.
    FAST_COUNT,  # The same, decayed per step by each of `_STEP_DECAYS`.
    MEDIUM_COUNT,
    SLOW_COUNT,
    LAST_AGE,
    FIRST_AGE,
    MAX_TYPE_WEIGHT,
    TARGET_COUNT,  # Events of a target type.
    RECENT_COUNT,  # Steps, discounted by the time since in units of the log's half-life.
    TIME_SINCE_LAST,
    TIME_SINCE_FIRST,
    SAME_HOUR_COUNT,  # Steps near the request's time of day.
    SAME_WEEKDAY_COUNT,
    TOTAL_QUANTITY,
    LAST_QUANTITY,
    FOLLOWED_LAST_COUNT,  # Steps that directly followed the history's last item.
) = range(16)
_STEP_DECAYS = 0.7, 0.95, 0.995
# The columns of `Profile.source_weights`: the last step, a fast and a slow decay.
LAST_STEP, SHORT_TERM, LONG_TERM = range(3)


class TypeTable(NamedTuple):
    """Per event type code."""

    type_weight: F32  # At least 1. Rarer types, such as purchases among views, weigh more.
    is_target_type: Mask


class Profile(NamedTuple):
    """Buffers. The history's distinct liked items are rows of `item` and `statistics`."""

    slot: Codes  # Per item: its row, plus 1. All 0 between histories.
    item: Codes
    statistics: F32
    source_item: Codes  # The cart, then the history's items by descending weight.
    source_age: I64  # The cart counts as the latest step.
    source_weights: F32
    keys: I64


class ProfileSummary(NamedTuple):
    item_count: int
    source_count: int
    cart_size: int
    step_count: int
    has_times: bool
    time_between_last_steps: float
    last_type_weight: float


def allocate_profile(item_count: int) -> Profile:
    return Profile(
        slot=np.zeros(item_count, np.uint32),
        item=np.empty(MAX_DISTINCT_ITEMS, np.uint32),
        statistics=np.empty((MAX_DISTINCT_ITEMS, 16), np.float32),
        source_item=np.empty(MAX_RECENT_ITEMS, np.uint32),
        source_age=np.empty(MAX_RECENT_ITEMS, np.int64),
        source_weights=np.empty((MAX_RECENT_ITEMS, 3), np.float32),
        keys=np.empty(MAX_DISTINCT_ITEMS + topk.SORT_SCRATCH_SLOTS, np.int64),
    )


@compile_kernel
def build_profile(
    histories: Histories,
    query: int,
    flags: Array,
    types: TypeTable,
    half_life_seconds: float,
    profile: Profile,
) -> ProfileSummary:
    """Fill `profile`. `flags` must be set for `query`."""
    events, as_of = histories.events, histories.queries.as_of[query]
    stop = histories.queries.stop[query]
    start = max(histories.queries.start[query], stop - MAX_EVENTS)
    has_times = len(events.time) > 0 and half_life_seconds > 0
    item_count, age, step_time, later_slot = i64(0), -1, 0, i64(0)
    fast = medium = slow = f32(1)
    elapsed = recency = same_hour = same_weekday = f32(0)
    time_between_last_steps = last_type_weight = f32(0)
    for event_index in range(stop - 1, start - 1, -1):
        item = events.item[u64(event_index)]
        if flags[item] & DISLIKED:
            continue
        time = events.time[event_index] if len(events.time) else 0
        event_type = events.event_type[event_index] if len(events.event_type) else NO_TYPE
        if age < 0 or not histories.has_baskets or time != step_time:
            if age >= 0:
                fast = max(fast * f32(_STEP_DECAYS[0]), f32(1e-20))
                medium = max(medium * f32(_STEP_DECAYS[1]), f32(1e-20))
                slow *= f32(_STEP_DECAYS[2])
            if age == 0 and has_times:  # The difference of two times can exceed int64.
                time_between_last_steps = f32(u64(step_time - time) * 1e-9)
            age, step_time = age + 1, time
            if has_times:
                seconds = max(float(as_of) - time, 0.0) * 1e-9
                elapsed, recency = f32(seconds), f32(1 / (1 + seconds / half_life_seconds))
                same_hour = _compute_phase_match(seconds, _DAY_SECONDS, 6)
                same_weekday = _compute_phase_match(seconds, 7 * _DAY_SECONDS, 7)
            if age == 0:
                last_type_weight = types.type_weight[event_type]
        quantity = events.quantity[event_index] if len(events.quantity) else f32(1)
        slot = i64(profile.slot[item])
        if not slot:
            if item_count == MAX_DISTINCT_ITEMS:
                later_slot = 0
                continue
            profile.item[item_count] = item
            item_count += 1
            profile.slot[item] = slot = item_count
            row = profile.statistics[u64(slot - 1)]
            for column in range(16):
                row[column] = 0
            row[LAST_AGE], row[FIRST_AGE], row[TIME_SINCE_LAST] = age, -1, elapsed
        row = profile.statistics[u64(slot - 1)]
        if row[FIRST_AGE] != age:
            row[FIRST_AGE], row[TIME_SINCE_FIRST] = age, elapsed
            row[COUNT] += 1
            row[FAST_COUNT] += fast
            row[MEDIUM_COUNT] += medium
            row[SLOW_COUNT] += slow
            row[RECENT_COUNT] += recency
            row[SAME_HOUR_COUNT] += same_hour
            row[SAME_WEEKDAY_COUNT] += same_weekday
        quantity = min(max(quantity, f32(0)), f32(1e9))
        row[TOTAL_QUANTITY] += quantity
        row[LAST_QUANTITY] += quantity * f32(row[LAST_AGE] == age)
        row[MAX_TYPE_WEIGHT] = max(row[MAX_TYPE_WEIGHT], types.type_weight[event_type])
        row[TARGET_COUNT] += types.is_target_type[event_type]
        if slot == 1 and later_slot and not histories.has_baskets:
            profile.statistics[later_slot - 1, FOLLOWED_LAST_COUNT] += 1
        later_slot = slot
    cart = histories.cart_item[get_cart_slice(histories, query)]
    source_count = _select_sources(cart, item_count, histories.has_baskets, profile)
    return ProfileSummary(
        item_count,
        source_count,
        len(cart),
        age + 1,
        has_times,
        time_between_last_steps,
        last_type_weight,
    )


@compile_inline
def _compute_phase_match(seconds: float, period: int, sharpness: int) -> float:
    """Return 1 at multiples of `period`, falling to 0 at a distance of `period / sharpness`."""
    periods = seconds * (1 / period)
    return f32(max(1 - sharpness * abs(periods - np.rint(periods)), 0.0))


@compile_inline
def _select_sources(cart: Codes, item_count: int, has_baskets: bool, profile: Profile) -> int:
    source_count = min(len(cart), MAX_CART_SOURCES)
    for index in range(source_count):
        profile.source_item[index], profile.source_age[index] = cart[index], 0
        for horizon in range(3):
            profile.source_weights[index, horizon] = 1
    # With a cart, the history is one step older, and matters less.
    age_offset, scale = (1, f32(0.3)) if source_count else (0, f32(1))
    key_count = i64(0)
    for index in range(item_count):
        row = profile.statistics[index]
        weight = row[FAST_COUNT] + f32(0.3) * row[MEDIUM_COUNT] if has_baskets else -row[LAST_AGE]
        profile.keys[key_count] = topk.pack_key(weight, profile.item[index])
        key_count += has_baskets or row[LAST_AGE] < MAX_RECENT_ITEMS
    key_count = topk.sort_smallest_keys(profile.keys, key_count, MAX_RECENT_ITEMS - source_count)
    for key in profile.keys[:key_count]:
        profile.source_item[source_count] = item = topk.unpack_code(key)
        row = profile.statistics[profile.slot[item] - 1]
        profile.source_age[source_count] = age = i64(row[LAST_AGE]) + age_offset
        weights = profile.source_weights[source_count]
        factor = scale * math.sqrt(row[MAX_TYPE_WEIGHT])
        weights[LAST_STEP] = age == 0
        weights[SHORT_TERM] = factor * (row[FAST_COUNT] if has_baskets else 0.6 ** row[LAST_AGE])
        weights[LONG_TERM] = factor * (row[MEDIUM_COUNT] if has_baskets else 0.95 ** row[LAST_AGE])
        source_count += 1
    return source_count


@compile_inline
def compute_mean_interval(row: F32) -> float:
    """Return the mean time between an item's steps, or 0 if it has only one."""
    return f32((row[TIME_SINCE_FIRST] - row[TIME_SINCE_LAST]) / max(row[COUNT] - f32(1), f32(1)))


@compile_inline
def clear_profile(profile: Profile, item_count: int) -> None:
    for item in profile.item[:item_count]:
        profile.slot[item] = 0
