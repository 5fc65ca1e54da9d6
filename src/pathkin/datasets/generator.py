"""Synthetic event logs of any size with realistic skew, for benchmarks and capacity planning."""

from collections.abc import Iterator

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import F64, I64, Array, build_indptr, expand_ranges
from pathkin.validation import validate_integer

_START_TIMESTAMP = 1_672_531_200  # 1 January 2023.
_DURATION_SECONDS = 2 * 365 * 86_400
_STEP_SECONDS = 120
_MEAN_SESSION_LENGTH, _MAX_SESSION_LENGTH = 5, 60  # In events.
# The fractions of all sessions that the three most active users have.
_TOP_USER_SESSION_FRACTIONS = np.array([0.01, 0.005, 0.0025])
_HUB_COUNT = 5
_SUCCESSOR_COUNT = 8

# Cumulative probabilities of the event types. Other events are sampled from the session's category.
_HUB_THRESHOLD, _REPEAT_THRESHOLD, _SUCCESSOR_THRESHOLD = np.cumsum([0.04, 0.05, 0.5])


def generate(
    events: int,
    *,
    items: int | None = None,
    users: int | None = None,
    seed: int = 0,
    ratings: bool = False,
    chunk_size: int = 1_000_000,
) -> Iterator[pl.DataFrame]:
    """Yield a synthetic log of exactly `events` rows in time order, `chunk_size` rows at a time.

    The columns are user, item and time (Unix seconds over two years), all Int64, and with
    `ratings` a rating from 1 to 5. Events form short sessions. Each event is a frequent successor
    of the previous item, an item from one of the user's two categories, a repeat or a hub item.
    The most active user has about 1% of the events, or more with fewer than 2,000 users.

    `items` (default: one per 100 events) and `users` (one per 20) are upper bounds, since the
    rarest may never be sampled. Memory use depends on them and on `chunk_size`, not on `events`.
    The output is deterministic for the same arguments.
    """
    events = validate_integer("events", events)
    chunk_size = validate_integer("chunk_size", chunk_size, 1)
    generator = _EventGenerator(
        max(events // 100, 100) if items is None else validate_integer("items", items, 1),
        max(events // 20, 10) if users is None else validate_integer("users", users, 1),
        validate_integer("seed", seed),
    )
    return (
        generator.generate_chunk(start, min(start + chunk_size, events), events, ratings=ratings)
        for start in range(0, events, chunk_size)
    )


class _EventGenerator:
    """Users and items are ranks, 0 the most frequent. Item r has category `r % category_count`."""

    def __init__(self, item_count: int, user_count: int, seed: int) -> None:
        # Ratings use a separate random stream, so enabling them does not change other columns.
        self.rng, self.rating_rng = np.random.default_rng(seed).spawn(2)
        self.item_count, self.user_count = item_count, user_count
        self.category_count = max(1, round(item_count**0.5 / 4))
        self.item_ids, self.user_ids = (
            self._generate_ids(item_count),
            self._generate_ids(user_count),
        )
        self.user_categories = self._sample_ranks(
            (user_count, 2), self.category_count, self.category_count / 4
        ).astype(np.int32)
        self.successors = self._generate_successors()
        self.item_mean_ratings = self.rating_rng.normal(3.5, 0.5, item_count).astype(np.float32)
        self.user_rating_biases = self.rating_rng.normal(0, 0.4, user_count).astype(np.float32)

    def generate_chunk(
        self, start: int, stop: int, event_count: int, *, ratings: bool
    ) -> pl.DataFrame:
        """Return the rows `start:stop` of a log of `events` rows."""
        users, session_lengths = self._sample_sessions(stop - start)
        items = self._generate_session_items(
            users, session_lengths, start / event_count, stop / event_count
        )
        times = self._generate_timestamps(
            users,
            session_lengths,
            start * _DURATION_SECONDS // event_count,
            stop * _DURATION_SECONDS // event_count,
        )
        users = users.repeat(session_lengths)
        columns: dict[str, Array] = {
            "user": self.user_ids[users],
            "item": self.item_ids[items],
            "time": times,
        }
        if ratings:
            noise = self.rating_rng.normal(0, 0.7, len(items))
            raw_ratings = self.item_mean_ratings[items] + self.user_rating_biases[users] + noise
            columns["rating"] = raw_ratings.round().clip(1, 5)
        return pl.DataFrame(columns).sort("time", maintain_order=True)

    def _generate_ids(self, count: int) -> I64:
        """Return distinct, non-contiguous ids that are uncorrelated with rank."""
        return self.rng.permutation(count) * 7 + self.rng.integers(1, 8, count)

    def _sample_ranks(
        self, shape: int | tuple[int, int], count: int | I64, rank_offset: float
    ) -> I64:
        """Sample ranks below `count` with probability ∝ `(rank + rank_offset) ** -0.8`."""
        low, high = rank_offset**0.2, (count + rank_offset) ** 0.2
        ranks = (low + (high - low) * self.rng.random(shape)) ** 5 - rank_offset
        return np.asarray(np.minimum(ranks.astype(np.int64), count - 1))

    def _sample_category_items(self, categories: Array) -> I64:
        """Sample one item from each of `categories`, weighted by popularity."""
        counts = (self.item_count - 1 - categories) // self.category_count + 1
        return np.asarray(
            self._sample_ranks(len(categories), counts, 2) * self.category_count + categories
        )

    def _generate_successors(self) -> Array:
        """Return each item's frequent successors: the next in its category, then sampled ones."""
        ranks = np.arange(self.item_count)
        categories = ranks % self.category_count
        successors = np.empty((self.item_count, _SUCCESSOR_COUNT), np.uint32)
        successors[:, 0] = np.where(
            ranks + self.category_count < self.item_count, ranks + self.category_count, categories
        )
        for column in range(1, _SUCCESSOR_COUNT):
            successors[:, column] = self._sample_category_items(categories)
        return successors

    def _sample_sessions(self, event_count: int) -> tuple[I64, I64]:
        """Return the users and lengths of sessions with `event_count` events, sorted by user."""
        session_lengths = self.rng.geometric(1 / _MEAN_SESSION_LENGTH, event_count).clip(
            max=_MAX_SESSION_LENGTH
        )
        offsets = build_indptr(session_lengths)
        session_count = int(offsets.searchsorted(event_count))
        session_lengths = session_lengths[:session_count]
        session_lengths[-1] -= offsets[session_count] - event_count
        users = self._sample_ranks(session_count, self.user_count, self.user_count / 200)
        cumulative_fractions = np.cumsum(_TOP_USER_SESSION_FRACTIONS[: self.user_count])
        top_user_ranks = cumulative_fractions.searchsorted(self.rng.random(session_count))
        users = np.where(top_user_ranks < len(cumulative_fractions), top_user_ranks, users)
        return np.sort(users), session_lengths

    def _generate_session_items(
        self, users: I64, session_lengths: I64, start_fraction: float, stop_fraction: float
    ) -> I64:
        """Return the items of all sessions. Each iteration advances every session by one event."""
        # Users drift from their first category to their second as `log_progress` goes from 0 to 1.
        interval_starts, interval_widths = _allocate_session_intervals(users)
        log_progress = start_fraction + (stop_fraction - start_fraction) * (
            interval_starts + interval_widths / 2
        )
        uses_second_category = self.rng.random(len(users)) < 0.1 + 0.8 * log_progress
        categories = self.user_categories[users, uses_second_category.astype(np.intp)].astype(
            np.int64
        )
        random_sessions = np.flatnonzero(self.rng.random(len(users)) < 0.25)
        categories[random_sessions] = self.rng.integers(
            self.category_count, size=len(random_sessions)
        )

        items = np.empty(session_lengths.sum(), np.int64)
        starts = build_indptr(session_lengths)[:-1]
        current_items = self._sample_category_items(categories)
        items[starts] = current_items
        for step in range(1, session_lengths.max()):
            active_mask = session_lengths > step
            starts, session_lengths = starts[active_mask], session_lengths[active_mask]
            categories, current_items = categories[active_mask], current_items[active_mask]
            event_draws = self.rng.random(len(current_items))
            successor_items = self.successors[
                current_items, self._sample_ranks(len(current_items), _SUCCESSOR_COUNT, 0.2)
            ]
            next_items = np.where(
                event_draws < _SUCCESSOR_THRESHOLD,
                successor_items,
                self._sample_category_items(categories),
            )
            # Hub and repeat events do not change the session's current item.
            current_items = np.where(event_draws < _REPEAT_THRESHOLD, current_items, next_items)
            hub_items = self._sample_ranks(len(current_items), min(_HUB_COUNT, self.item_count), 1)
            repeated_items = items[starts + self.rng.integers(step, size=len(current_items))]
            items[starts + step] = np.select(
                [event_draws < _HUB_THRESHOLD, event_draws < _REPEAT_THRESHOLD],
                [hub_items, repeated_items],
                current_items,
            )
        return items

    def _generate_timestamps(
        self, users: I64, session_lengths: I64, start_offset: int, stop_offset: int
    ) -> I64:
        """Return event times. A user's sessions have disjoint intervals, so never interleave."""
        interval_starts, interval_widths = _allocate_session_intervals(users)
        interval_seconds = interval_widths * (stop_offset - start_offset)
        step_seconds = np.minimum(_STEP_SECONDS, interval_seconds / session_lengths)
        start_seconds = interval_starts * (stop_offset - start_offset) + (
            interval_seconds - step_seconds * session_lengths
        ) * self.rng.random(len(users))
        steps = expand_ranges(
            np.zeros_like(session_lengths), session_lengths
        ) + 0.9 * self.rng.random(session_lengths.sum())
        seconds = (
            start_seconds.repeat(session_lengths) + step_seconds.repeat(session_lengths) * steps
        )
        return np.asarray(_START_TIMESTAMP + start_offset + seconds.astype(np.int64))


def _allocate_session_intervals(users: I64) -> tuple[F64, F64]:
    """Divide [0, 1) equally among each user's sessions. Return the starts and the widths."""
    _, session_counts = np.unique(users, return_counts=True)
    interval_widths = 1 / session_counts.repeat(session_counts)
    return expand_ranges(
        np.zeros_like(session_counts), session_counts
    ) * interval_widths, interval_widths
