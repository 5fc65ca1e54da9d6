"""What comes next and who is alike, from one log of who did what when."""

from pathkin.errors import (
    ClusterError,
    ConfigError,
    ConflictError,
    DuplicateBatchError,
    InputError,
    NotFittedError,
    PathkinError,
    StoreError,
    UnknownIdError,
)
from pathkin.store import fork_safety as _fork_safety  # noqa: F401  Registers the fork hook.

# Lazy, so that `pathkin --help` does not import NumPy, Polars or Numba.
lazy from pathkin.evaluation import Report, evaluate
lazy from pathkin.events.read import read_events
lazy from pathkin.events.table import Events
lazy from pathkin.model import Model, fit, load
lazy from pathkin.results import BorrowedStep, CooccurrenceHit, Hit, PathHit, Recommendation, Step
lazy from pathkin.sets import SetIndex, matrix_similarity, set_similarity

__version__ = "0.1.0"

__all__ = [
    "BorrowedStep",
    "ClusterError",
    "ConfigError",
    "ConflictError",
    "CooccurrenceHit",
    "DuplicateBatchError",
    "Events",
    "Hit",
    "InputError",
    "Model",
    "NotFittedError",
    "PathHit",
    "PathkinError",
    "Recommendation",
    "Report",
    "SetIndex",
    "Step",
    "StoreError",
    "UnknownIdError",
    "evaluate",
    "fit",
    "load",
    "matrix_similarity",
    "read_events",
    "set_similarity",
]
