"""The protocols of the classes that `pathkin.methods` registers. They work on item codes.

An instance is shared between threads and is pickled for a cluster, so it stores only arrays and
plain values. `allowed` is a mask over items, and an empty one allows all of them.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from pathkin.catalog.catalog import Catalog
    from pathkin.compute.arrays import I64, Array, Codes, Mask, RankedLists
    from pathkin.compute.pool import Pool
    from pathkin.config import Config
    from pathkin.events.log import EventLog
    from pathkin.recommend.histories import Histories
    from pathkin.recommend.selection import RecommendationBatch, SelectionOptions
    from pathkin.store.array_bundle import ArrayBundle


class RetrieverInputs(NamedTuple):
    """The constructor argument of a class that is built on first use instead of being saved."""

    log: EventLog
    catalog: Catalog
    config: Config
    pool: Pool
    component: ArrayBundle | None  # The one that `MethodSpec.component` names.


class NeighbourRetriever(Protocol):
    """Serves `similar_items`, and `recommend` if its entry has `fusion` settings.

    A list never contains its source, and neither `k` nor `allowed` changes its order.
    """

    def find_neighbours(
        self, sources: I64, k: int, allowed: Mask, start: int, stop: int
    ) -> RankedLists:
        """Return the top `k` allowed neighbours of each item in `sources[start:stop]`."""

    def find_item_neighbours(self, source: int, k: int, allowed: Mask) -> RankedLists:
        """The same for one item. If `hit_type` is `PathHit`, `find_shortest_paths` replaces it."""


class ExtraFieldRetriever(NeighbourRetriever, Protocol):
    """A `NeighbourRetriever` whose `hit_type` adds scalar fields to those of `Hit`."""

    def compute_hit_fields(self, source: int, targets: Codes) -> Mapping[str, Array]:
        """Return each added field by name, with one value per item of `targets`."""


class Recommender(Protocol):
    """Serves `recommend`."""

    def recommend_block(
        self, histories: Histories, options: SelectionOptions, start: int, stop: int
    ) -> RecommendationBatch:
        """Return the recommendations for the queries `start:stop` of `histories`."""
