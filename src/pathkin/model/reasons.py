"""The `reason` texts of recommendations."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import NO_CODE, Codes
from pathkin.events.event_columns import NO_TYPE
from pathkin.events.log import EventLog
from pathkin.methods import MethodSpec
from pathkin.recommend.histories import Histories
from pathkin.recommend.repeats import COUNTER_SIZE, count_item_steps
from pathkin.recommend.selection import ONLY_REPEATS, RecommendationBatch
from pathkin.results import PathHit

_PURCHASE_TYPE_PATTERN = re.compile(r"purchased?|buy|bought|order(ed)?|transaction|sale")
# Each unit is used from this many seconds on, and has this many seconds.
_INTERVAL_UNITS = (
    ("year", 730 * 86_400, 365.25 * 86_400),
    ("month", 75 * 86_400, 30.44 * 86_400),
    ("day", 22 * 3600, 86_400),
    ("hour", 55 * 60, 3600),
    ("minute", 60, 60),
)
_NO_ITEMS: frozenset[int] = frozenset()
_NO_REASONS: Mapping[int, str] = frozendict()


class ReasonInputs(NamedTuple):
    """What the reasons of one query's hits are derived from."""

    default_reason: str  # For filler, and for other hits without a source item.
    repeat_reasons: Mapping[int, str]  # By item code.
    rising_items: Collection[int]
    cart_items: Collection[int]
    cart_prefix: str
    # Whether a source item is known to reach `min_support` with its hit, even without an edge.
    has_supported_sources: bool

    def describe_hit(
        self, item: int, source: int, source_title: str | None, step_count: int
    ) -> str:
        """Return a hit's reason. `source_title` is None if `source` must not be named."""
        if item in self.repeat_reasons:
            return self.repeat_reasons[item]
        if source == NO_CODE:
            return self.default_reason
        if item in self.rising_items:
            return "trending"
        if source_title is None:
            return "similar to earlier choices"
        if source in self.cart_items and (self.has_supported_sources or step_count == 1):
            return self.cart_prefix + source_title
        if step_count:
            return "often follows " + source_title
        return "chosen by people who also chose " + source_title


class ReasonBuilder:
    def __init__(self, log: EventLog, min_support: int) -> None:
        self._has_clock, self._min_support = log.has_clock, min_support
        self._is_purchase_type = np.zeros(NO_TYPE + 1, np.bool_)
        self._is_purchase_type[NO_TYPE] = log.has_baskets or len(log.quantity) > 0
        for code, name in enumerate(log.type_names):
            self._is_purchase_type[code] = _PURCHASE_TYPE_PATTERN.fullmatch(name) is not None
        self._cart_prefix = f"often {'bought' if self._is_purchase_type.any() else 'chosen'} with "

    def build_inputs(
        self,
        method: MethodSpec,
        repeats: int,
        histories: Histories,
        rising_items: Collection[int],
        batch: RecommendationBatch,
    ) -> ReasonInputs:
        """Return the inputs for the `batch` of the one query of `histories`."""
        repeat_reasons = _NO_REASONS
        if repeats == ONLY_REPEATS:
            repeat_reasons = self._describe_repeats(histories, np.sort(batch.codes))
        elif method.lists_history_items or (repeats and method.is_personalized):
            ranked_items = np.sort(batch.codes[batch.scores > 0])
            repeat_reasons = self._describe_repeats(histories, ranked_items)
        has_direct_pairs = method.fusion is not None and method.hit_type is not PathHit
        return ReasonInputs(
            "trending" if self._has_clock and method.item_order != "popular" else "popular",
            repeat_reasons,
            rising_items if method.fusion is None and method.is_personalized else _NO_ITEMS,
            set(histories.cart_item.tolist()) if len(histories.cart_item) else _NO_ITEMS,
            self._cart_prefix,
            has_direct_pairs or self._min_support == 1,
        )

    def _describe_repeats(self, histories: Histories, sorted_items: Codes) -> dict[int, str]:
        counters = np.zeros((len(sorted_items), 2, COUNTER_SIZE), np.int64)
        count_item_steps(histories, sorted_items, self._is_purchase_type, counters)
        return {
            item: self._format_repeats("bought", *purchases)
            if purchases[0]
            else self._format_repeats("chosen", *steps)
            for item, (steps, purchases) in zip(
                sorted_items.tolist(), counters.tolist(), strict=True
            )
            if steps[0]
        }

    def _format_repeats(self, verb: str, step_count: int, first_time: int, last_time: int) -> str:
        if step_count == 1:
            return f"{verb} once before"
        seconds = (last_time - first_time) / 1e9 / (step_count - 1) if self._has_clock else 0
        for unit, min_seconds, unit_seconds in _INTERVAL_UNITS:
            if seconds >= min_seconds:
                amount = round(seconds / unit_seconds)
                interval = unit if amount == 1 else f"{amount} {unit}s"
                return f"{verb} {step_count} times, about every {interval}"
        return f"{verb} {step_count} times"
