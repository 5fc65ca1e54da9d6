"""The inputs from which every component is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import F64
from pathkin.compute.pool import Pool
from pathkin.config import CUSTOM_LENGTH, Config
from pathkin.events.log import EventLog
from pathkin.events.schema import ReadSchema
from pathkin.model.content_sections import ContentSections
from pathkin.model.id_value_table import IdValueTable
from pathkin.model.item_history import ItemHistory
from pathkin.model.item_log import LogCursor
from pathkin.model.journal import Journal
lazy from pathkin.events.weighting import EventWeighting, build_event_weighting
lazy from pathkin.model.deletions import DeletionIndex
lazy from pathkin.recommend.histories import Histories
lazy from pathkin.retrieval.content.cold_ranker import ColdRanker
lazy from pathkin.retrieval.content.cold_training import fit_cold_ranker
lazy from pathkin.retrieval.content.index import ContentIndex
lazy from pathkin.retrieval.item_users.index import ItemUserIndex

if TYPE_CHECKING:  # A dataclass field annotation would trigger a lazy import.
    from pathkin.retrieval.paths.build import LengthFunction


@dataclass(frozen=True, slots=True)
class TrainingRecord:
    """The log on which the learned components were trained."""

    event_count: int
    row_count: int  # Later events have input rows from this index on.
    is_stale: bool = False


@dataclass(frozen=True, kw_only=True)
class SourceData:
    """Everything that the user provided, and the indexes that depend on no component."""

    config: Config
    log: EventLog
    catalog: Catalog
    # Those of "user_weights", "item_weights" and "item_vectors" that were provided.
    lookups: Mapping[str, IdValueTable]
    # How the log was read. None for a format-1 model, or for `Events` without a schema.
    read_schema: ReadSchema | None = None
    # The names of the batches that `update` has applied.
    batches: tuple[str, ...] = ()
    journal: Journal = field(default_factory=lambda: Journal({}))
    # None if the components were trained on `log` itself.
    training: TrainingRecord | None = None
    item_history: ItemHistory = field(default_factory=ItemHistory)
    # The modification time of the items file of the fit, in Unix nanoseconds.
    item_table_time: int | None = None
    # How much of its directory's item log a loaded model contains.
    item_log_cursor: LogCursor = field(default_factory=LogCursor)
    # Must be replaced together with `log` or `catalog`, before its next use.
    content: ContentSections = field(default_factory=ContentSections)
    pool: Pool
    length_function: LengthFunction | None = None

    @property
    def is_length_function_missing(self) -> bool:
        """Whether edge lengths come from a callable that was not passed again after loading."""
        return self.config.length == CUSTOM_LENGTH and self.length_function is None

    @cached_property
    def deletion_index(self) -> DeletionIndex:
        return DeletionIndex(self.journal)

    def get_weights(self, name: Literal["user_weights", "item_weights"]) -> F64:
        """Return a weight per user or item code, or an empty array if all weights are 1."""
        if name not in self.lookups:
            return np.empty(0)
        ids = self.log.users if name == "user_weights" else self.log.items
        return self.lookups[name].get_weights(ids)

    def build_event_weighting(self) -> EventWeighting:
        return build_event_weighting(
            self.log,
            self.config.target_types,
            self.get_weights("user_weights"),
            self.get_weights("item_weights"),
        )

    @property
    def has_content(self) -> bool:
        return self.catalog.has_item_table or "item_vectors" in self.lookups

    @cached_property
    def content_index(self) -> ContentIndex:
        return self.content.get_index(self.catalog, self.lookups.get("item_vectors"), self.pool)

    def get_cold_ranker(self, stored_histories: Histories) -> ColdRanker:
        return self.content.get_cold_ranker(
            lambda weights: fit_cold_ranker(
                self.log,
                self.content_index,
                stored_histories,
                self.build_event_weighting(),
                self.config.min_support,
                weights,
            )
        )

    @cached_property
    def item_user_index(self) -> ItemUserIndex:
        return ItemUserIndex(self.log, self.build_event_weighting(), self.config.min_support)
