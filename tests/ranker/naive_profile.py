"""A naive restatement of a history's profile, and an adapter that runs the profile kernel."""

import math
from collections import defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from pathkin.ranker.profile import TypeTable, build_profile
from pathkin.recommend.histories import DISLIKED, IN_CART, SEEN, EventColumns, Histories, QueryTable
from pathkin.recommend.trends import Trends

AS_OF = 1_700_000_000
HALF_LIFE = 400_000.0
TYPE_WEIGHTS = {0: 1.0, 1: 4.0}
TARGET_TYPE = 1


class Event(NamedTuple):
    item: int
    time: int  # In seconds.
    rating: float = math.nan
    event_type: int = 0
    quantity: float = 1.0


class Query(NamedTuple):
    events: list[Event]  # Oldest first.
    cart: tuple[int, ...] = ()
    has_baskets: bool = False
    has_times: bool = True

    def find_disliked_items(self):
        ratings = {event.item: event.rating for event in self.events if event.rating in (-1, 1)}
        return {item for item, rating in ratings.items() if rating < 0}


def generate_query(seed, item_count):
    """The three low bits of `seed` select baskets, times and a cart."""
    rng = np.random.default_rng(seed)
    length = rng.choice([4, 15, 80])
    gaps = rng.choice([0, 0, 40, 80_000, 600_000], length)
    events = [
        Event(
            item=int(rng.integers(rng.choice([6, item_count]))),
            time=int(time),
            rating=float(rng.choice([1, math.nan, -1], p=[0.5, 0.35, 0.15])),
            event_type=int(rng.integers(2)),
            quantity=float(rng.choice([0, 1, 3])),
        )
        for time in AS_OF - 5000 - np.cumsum(gaps)[::-1]
    ]
    cart = rng.choice(item_count, rng.choice([2, 25]) if seed & 4 else 0, replace=False)
    return Query(events, tuple(sorted(cart.tolist())), bool(seed & 1), bool(seed & 2))


class Source(NamedTuple):
    item: int
    age: int
    weights: tuple[float, float, float]  # Last step, short term, long term.


class NaiveProfile:
    def __init__(self, query):
        self.query, disliked_items = query, query.find_disliked_items()
        events = [event for event in query.events[-10_000:] if event.item not in disliked_items]
        events.reverse()
        self.steps = [[event] for event in events]
        if query.has_baskets:
            baskets = groupby(events, lambda event: event.time * query.has_times)
            self.steps = [list(basket) for _, basket in baskets]
        lines_by_item = defaultdict(list)
        for age, step in enumerate(self.steps):
            for event in step:
                lines_by_item[event.item].append((age, event))
        self.transitions = [
            (earlier.item, later.item)
            for later, earlier in pairwise(events)
            if earlier.item == events[0].item and not query.has_baskets
        ]
        self.statistics = {
            item: self.summarize_item(item, lines)
            for item, lines in list(lines_by_item.items())[:2000]
        }
        self.sources = self.select_sources()
        self.last_type_weight = TYPE_WEIGHTS[events[0].event_type] if events else 0
        self.time_between_last_steps = 0
        if query.has_times and len(self.steps) > 1:
            self.time_between_last_steps = self.steps[0][0].time - self.steps[1][0].time

    def summarize_item(self, item, lines):
        """Return the values by the lower-case name of their column constant."""
        ages = np.array(sorted({age for age, _ in lines}))
        has_times = self.query.has_times
        elapsed = np.array([AS_OF - self.steps[age][0].time for age in ages]) * has_times

        def count_phase_matches(period, width):
            distances = np.minimum(elapsed % period, -elapsed % period)
            return has_times * (1 - distances / width).clip(0).sum()

        return {
            "count": len(ages),
            "fast_count": (0.7**ages).sum(),
            "medium_count": (0.95**ages).sum(),
            "slow_count": (0.995**ages).sum(),
            "last_age": ages[0],
            "first_age": ages[-1],
            "max_type_weight": max(TYPE_WEIGHTS[event.event_type] for _, event in lines),
            "target_count": sum(event.event_type == TARGET_TYPE for _, event in lines),
            "recent_count": has_times * (HALF_LIFE / (HALF_LIFE + elapsed)).sum(),
            "time_since_last": elapsed[0],
            "time_since_first": elapsed[-1],
            "same_hour_count": count_phase_matches(86_400, 4 * 3600),
            "same_weekday_count": count_phase_matches(7 * 86_400, 86_400),
            "total_quantity": sum(min(event.quantity, 1e9) for _, event in lines),
            "last_quantity": sum(min(e.quantity, 1e9) for age, e in lines if age == ages[0]),
            "followed_last_count": sum(later == item for _, later in self.transitions),
        }

    def select_sources(self):
        cart, entries = self.query.cart, []
        for item, row in self.statistics.items():
            if self.query.has_baskets:
                short_term, long_term = row["fast_count"], row["medium_count"]
            elif row["last_age"] < 30:
                short_term, long_term = 0.6 ** row["last_age"], 0.95 ** row["last_age"]
            else:
                continue
            age = row["last_age"] + bool(cart)
            factor = math.sqrt(row["max_type_weight"]) * (0.3 if cart else 1)
            source = Source(item, age, (float(age == 0), factor * short_term, factor * long_term))
            entries.append((-short_term - 0.3 * long_term, source))
        cart_sources = [Source(item, 0, (1, 1, 1)) for item in cart[:20]]
        return [*cart_sources, *(source for _, source in sorted(entries))][:30]


def run_profile_kernel(query, flags, profile):
    """Set `flags`, fill `profile` and return its summary."""
    dtypes = np.uint32, np.int64, np.float64, np.uint8, np.float32
    events = EventColumns._make(map(np.array, zip(*query.events, strict=True), dtypes, strict=True))
    events = events._replace(time=events.time * 10**9 if query.has_times else events.time[:0])
    flags[events.item] = SEEN
    flags[list(query.find_disliked_items())] |= DISLIKED
    flags[list(query.cart)] |= IN_CART
    row = 0, len(query.events), 0, len(query.cart), AS_OF * 10**9, 0
    trends = Trends(
        np.zeros(1, np.int64), np.zeros((1, 0, 0), np.float32), np.zeros((1, 0), np.uint32), 0.0
    )
    queries = QueryTable._make(np.array(row).reshape(6, 1))
    cart = np.array(query.cart, np.uint32)
    histories = Histories(queries, events, cart, trends, 0.0, query.has_baskets)
    types = TypeTable(np.float32([*TYPE_WEIGHTS.values()]), np.arange(2) == TARGET_TYPE)
    summary = build_profile(histories, 0, flags, types, HALF_LIFE, profile)
    # Python floats would compile a second signature of the kernels that take the summary.
    return summary._replace(
        time_between_last_steps=np.float32(summary.time_between_last_steps),
        last_type_weight=np.float32(summary.last_type_weight),
    )
