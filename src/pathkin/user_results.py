"""Result types of user queries."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pathkin.results import Hit


@dataclass(frozen=True, slots=True)
class Span:
    """The first and last of consecutive events: UTC times, or else 1-based indices."""

    start: datetime | int
    end: datetime | int


@dataclass(frozen=True, slots=True)
class Persona:
    """One interest of a user: the periods in `spans`, which contain `events` events.

    A user's weights sum to 1. The score of each of `top_items` is its number of events in these
    periods, each scaled by its rating if it has one; disliked items are omitted.
    """

    vector: NDArray[np.float32] = field(repr=False, compare=False)
    weight: float
    spans: list[Span]
    events: int
    top_items: list[Hit]


@dataclass(frozen=True, slots=True)
class PersonaMatch:
    """The pair `personas_a[a]`, `personas_b[b]`. `gave` is its contribution, `cosine * weight`."""

    a: int
    b: int
    cosine: float
    weight: float  # The smaller of the two personas' weights.
    gave: float
    shared_items: list[Hit]  # Liked in both, scored by the minimum of their two scores.


@dataclass(frozen=True, slots=True)
class Kinship:
    """Two users' similarity: `score` is `total * decay`, and `total` sums `gave` over `matches`.

    `matches` has the best match of each persona of the user on `side`, largest first.
    `cosines[i][j]` compares `personas_a[i]` with `personas_b[j]`; negative values are clipped to 0.
    """

    score: float
    total: float
    decay: float
    side: Literal["a", "b"]
    personas_a: list[Persona]
    personas_b: list[Persona]
    cosines: list[list[float]]
    matches: list[PersonaMatch]
