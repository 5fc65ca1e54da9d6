"""The arguments of `Model.recommend` and `Model.recommend_blocks`, before validation."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pathkin.catalog.filters import ItemFilters
from pathkin.options import RuleArguments

if TYPE_CHECKING:
    from pathkin.model.event_queue import QueuedEvent

Timestamp = str | float | date | np.datetime64


class QueryInputs(NamedTuple):
    """The subject of one query. In a batch, all fields but `on_unknown` have an entry per query."""

    user: Any = None
    history: Any = None
    ratings: Any = None
    times: Any = None
    types: Any = None
    quantities: Any = None
    cart: Any = None
    as_of: Any = None
    on_unknown: str = "raise"


class PendingInputs(NamedTuple):
    """What a server holds in addition to the model."""

    events: Sequence[QueuedEvent] = ()  # Of the query's user.
    newest_time: int | None = None  # Of all users' pending events, in nanoseconds.


NO_PENDING_EVENTS = PendingInputs()


class RecommendOptions(NamedTuple):
    method: str
    k: int
    repeats: bool | str
    long_tail: float
    filters: ItemFilters
    rules: RuleArguments
