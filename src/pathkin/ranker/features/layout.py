"""The declaration of every feature group, and the column indices derived from it."""

from collections import namedtuple
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, Literal, NamedTuple

COLUMN_BLOCK_SIZE = 8  # The network reads whole blocks, so rows are padded with zeros.


class FeatureGroup(NamedTuple):
    name: str
    version: int  # Increment it when the columns, their values or the transform change.
    transform: Literal["log", "linear"]  # "log" is for skewed values, which must be at least 0.
    columns: tuple[str, ...]


class FeatureLayout:
    """Assigns consecutive columns to groups. Log groups come first, so one loop transforms them."""

    def __init__(self, groups: Iterable[FeatureGroup]) -> None:
        self.groups = sorted(groups, key=lambda group: group.transform != "log")
        offsets = list(accumulate((len(group.columns) for group in self.groups), initial=0))
        self.padded_width = offsets[-1] + -offsets[-1] % COLUMN_BLOCK_SIZE
        self.log_column_count = sum(
            len(group.columns) for group in self.groups if group.transform == "log"
        )
        self._columns = {
            group.name: _number_columns(group, offset)
            for group, offset in zip(self.groups, offsets, strict=False)
        }

    def get_columns(self, group_name: str) -> Any:
        """Return a group's column indices as a named tuple, which kernels read as constants."""
        if group_name not in self._columns:
            raise ValueError(
                f"Unknown feature group {group_name!r}. The groups are: {', '.join(self._columns)}."
            )
        return self._columns[group_name]

    def list_group_versions(self) -> list[list[str | int]]:
        """Return the `[name, version]` of each group in column order, as saved in the manifest."""
        return [[group.name, group.version] for group in self.groups]


def _number_columns(group: FeatureGroup, offset: int) -> Any:
    tuple_class = namedtuple(f"{group.name}_columns", group.columns)  # type: ignore[misc]
    return tuple_class._make(range(offset, offset + len(group.columns)))


FEATURE_GROUPS = (
    FeatureGroup(
        name="cooccurrence",
        version=2,
        transform="log",
        columns=(
            "last_item_next",
            "last_item_forward",
            "last_item_backward",
            "last_item_undirected",
            "last_item_probability",
            "last_item_cosine",
            "second_last_item_probability",
            "third_last_item_probability",
            "short_term_next",
            "short_term_forward",
            "short_term_backward",
            "short_term_cosine",
            "short_term_lift",
            "long_term_next",
            "long_term_forward",
            "long_term_backward",
            "long_term_cosine",
            "long_term_lift",
            "source_count",
            "max_recency",
            "max_cosine",
            "cart_cosine",
        ),
    ),
    FeatureGroup(
        name="paths",
        version=1,
        transform="log",
        columns=(
            "last_item_hop",
            "short_term_hop",
            "long_term_hop",
            "last_item_hop_per_user",
            "short_term_hop_per_user",
            "long_term_hop_per_user",
            "last_item_path_probability",
            "second_last_item_path_probability",
        ),
    ),
    FeatureGroup(
        name="heuristic",
        version=2,
        transform="log",
        columns=("score", "rank", "relative_score"),
    ),
    FeatureGroup(
        name="repeats",
        version=2,
        transform="log",
        columns=(
            "occurrence_count",
            "fast_count",
            "medium_count",
            "slow_count",
            "last_age",
            "first_age",
            "step_share",
            "followed_last_count",
            "max_type_weight",
            "target_count",
            "mean_quantity",
            "relative_last_quantity",
            "recent_count",
            "time_since_last",
            "mean_interval",
            "due_ratio",
            "item_due_ratio",
            "same_hour_count",
            "same_weekday_count",
        ),
    ),
    FeatureGroup(
        name="counts",
        version=2,
        transform="log",
        columns=(
            "user_count",
            "last_item_user_count",
            "history_length",
            "distinct_item_count",
            "cart_size",
            "last_type_weight",
        ),
    ),
    FeatureGroup(
        name="content",
        version=1,
        transform="log",
        columns=(
            "last_item_similarity",
            "short_term_similarity",
            "long_term_similarity",
            "neighbour_hop",
        ),
    ),
    FeatureGroup(
        name="trends",
        version=1,
        transform="log",
        columns=(
            "share_16",
            "share_4",
            "share",
            "share_quarter",
            "share_sixteenth",
            "overall_share",
            "new_user_share",
            "target_share",
            "repeat_interval",
            "age",
            "idle_time",
            "forecast",
            "lift",
        ),
    ),
    FeatureGroup(
        name="time",
        version=1,
        transform="log",
        columns=(
            "time_between_last_steps",
            "time_since_snapshot",
        ),
    ),
    FeatureGroup(
        name="factors",
        version=1,
        transform="linear",
        columns=(
            "whole_history_lift",
            "recent_history_lift",
            "whole_history_cosine",
            "recent_history_cosine",
        ),
    ),
    FeatureGroup(
        name="embeddings",
        version=2,
        transform="linear",
        columns=(
            "last_item_spectral",
            "last_item_sequence",
            "short_term_spectral",
            "short_term_sequence",
            "long_term_spectral",
            "long_term_sequence",
            "max_spectral",
            "max_sequence",
            "smooth_max_spectral",
            "smooth_max_sequence",
        ),
    ),
    FeatureGroup(
        name="item",
        version=2,
        transform="linear",
        columns=(
            "sequence_end_rate",
            "repeat_rate",
            "self_transition_rate",
            "mean_time",
            "recent_event_rate",
            "position_score",
            "bias",
            "embedding_norm",
            "dislike_rate",
            "mean_rating",
        ),
    ),
    FeatureGroup(
        name="differences",
        version=2,
        transform="linear",
        columns=(
            "last_item_position_score",
            "last_item_mean_time",
            "last_item_mean_rating",
            "short_term_position_score",
        ),
    ),
    FeatureGroup(
        name="context",
        version=2,
        transform="linear",
        columns=(
            "last_item_sequence_end_rate",
            "last_item_self_transition_rate",
            "last_item_position_score",
            "distinct_fraction",
            "has_cart",
            "has_times",
        ),
    ),
)

LAYOUT = FeatureLayout(FEATURE_GROUPS)
FEATURE_COUNT = LAYOUT.padded_width
LOG_FEATURE_COUNT = LAYOUT.log_column_count
