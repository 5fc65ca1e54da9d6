"""The options of one evaluation, validated on construction."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from pathkin import validation
from pathkin.errors import ConfigError

DEFAULT_TEST_SHARE = 0.2
MAX_QUERIES = 200_000
SIMPLE_BASELINES = ("popular", "trending", "frequent")
REQUIRED_BASELINES = ("trending", "frequent")  # Every report has these.
OWN_LISTS = "lists"  # The `method` of the caller's own lists.

# Relative to the query's history: a "repeat" is in it, and a "new" item is not.
# A "cold" item is in the catalog and has no training events.
TargetKind = Literal["all", "repeat", "new", "cold"]


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationProtocol:
    """See `pathkin.evaluate` for the meaning of each option."""

    split: str = "time"
    test_share: float | None = None
    split_time: str | float | date | None = None
    k: int = 10
    repeats: bool = False
    min_rating: float | None = None
    new_items: str = "skip"
    max_queries: int = MAX_QUERIES
    seed: int = 0

    def __post_init__(self) -> None:
        validation.validate_choice("split (--split)", self.split, ("time", "last"))
        validation.validate_choice("new_items (--new-items)", self.new_items, ("skip", "miss"))
        for field, minimum in (("k", 1), ("max_queries", 1), ("seed", 0)):
            flag = "-k" if field == "k" else f"--{field.replace('_', '-')}"
            value = validation.validate_integer(f"{field} ({flag})", getattr(self, field), minimum)
            object.__setattr__(self, field, value)
        if self.min_rating is not None:
            validation.validate_float("min_rating (--min-rating)", self.min_rating)
        if self.test_share is not None:
            name = "test_share (--test-share)"
            if not 0 < validation.validate_float(name, self.test_share) < 1:
                raise ConfigError(f"{name} must be above 0 and below 1, got {self.test_share!r}.")

    @property
    def target_kind(self) -> TargetKind:
        """The targets of the main tables."""
        return "all" if self.repeats else "new"

    def validate_split_options(self, *, has_test: bool) -> None:
        """Raise `ConfigError` if more than one option selects the test events."""
        is_set = {
            "split='last' (--split last)": self.split == "last",
            "test (--test)": has_test,
            "test_share (--test-share)": self.test_share is not None,
            "split_time (--split-time)": self.split_time is not None,
        }
        if len(conflicting := [name for name in is_set if is_set[name]]) > 1:
            raise ConfigError(
                f"{' and '.join(conflicting)} each select the test events. Pass only one."
            )
