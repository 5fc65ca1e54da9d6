"""The registry of retrieval methods. It imports no NumPy, so that help output can read it.

`retrieval/base.py` has the protocols that a method's class implements.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
lazy from pkgutil import resolve_name

from pathkin.results import CooccurrenceHit, Hit, PathHit
from pathkin.validation import validate_choice

MethodQuery = Literal["similar_items", "recommend"]


class FusionSettings(NamedTuple):
    """How `recommend` sums the neighbour lists of a history's items."""

    # The weight of each item's list, relative to that of the next event or basket.
    recency_decay: float
    # Use 1 / sqrt(rank), for scores that are negative or not comparable across lists.
    uses_ranks: bool = False
    # On a log with a clock, multiply each sum by the item's trend lift, to at most this power.
    max_lift_exponent: float = 0.0


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """A registry entry."""

    name: str
    title: str
    description: str
    queries: tuple[MethodQuery, ...]
    # "module:class". See `ModelState.get_retriever` for how the class is instantiated.
    import_path: str
    # The one of `parts` that the method requires, if any.
    component: str | None = None
    # Whether its class takes the content index as its component, and also ranks cold items.
    uses_content: bool = False
    # The result type of `similar_items`.
    hit_type: type[Hit] = Hit
    # If set, `recommend` fuses the class's neighbour lists. Otherwise it is a `Recommender`.
    fusion: FusionSettings | None = None
    # Set if the method ranks all items the same way for everyone. Other methods take their filler
    # from "trending" if the log has a clock, and otherwise from "popular".
    item_order: Literal["trending", "popular"] | None = None
    # Whether `recommend` lists the history's items even with `repeats=False`.
    lists_history_items: bool = False
    # Whether the explorers show its `similar_items` list.
    is_compared: bool = True
    # Completes the message for an empty result: "No item ... ITEM".
    relation: str = "is recommended after"
    # The maximum number of queries in one block of `recommend_blocks`.
    max_block_queries: int = 8192

    @property
    def is_personalized(self) -> bool:
        return self.item_order is None

    def import_retriever_type(self) -> Any:
        return resolve_name(self.import_path)

    def is_available(self, components: Iterable[str]) -> bool:
        """Return whether a model that has `components` supports this method."""
        return self.component is None or self.component in components


# The first method that serves a query is that query's default.
METHODS = {
    method.name: method
    for method in (
        MethodSpec(
            name="ranker",
            title="Ranker",
            description="Every signal, weighed by a learned model",
            queries=("recommend",),
            import_path="pathkin.ranker.ranker:Ranker",
            component="ranker",
            max_block_queries=2048,
        ),
        MethodSpec(
            name="paths",
            title="Shortest path",
            description="Nearest along the steps that people took",
            queries=("similar_items", "recommend"),
            import_path="pathkin.retrieval.paths.graph:Graph",
            component="paths",
            hit_type=PathHit,
            fusion=FusionSettings(recency_decay=0.6, uses_ranks=True, max_lift_exponent=1.5),
            relation="is reachable from",
        ),
        MethodSpec(
            name="cosine",
            title="Cosine",
            description="Chosen by the same people, in any order",
            queries=("similar_items", "recommend"),
            import_path="pathkin.retrieval.cosine.index:CosineIndex",
            component="cosine",
            fusion=FusionSettings(recency_decay=0.9),
            relation="has a positive cosine with",
        ),
        MethodSpec(
            name="cooccurrence",
            title="Together",
            description="In the same basket or session, more often than by chance",
            queries=("similar_items", "recommend"),
            import_path="pathkin.retrieval.cooccurrence.index:CooccurrenceIndex",
            hit_type=CooccurrenceHit,
            fusion=FusionSettings(recency_decay=0.8, uses_ranks=True),
            is_compared=False,
            relation="occurs together with",
        ),
        MethodSpec(
            name="content",
            title="Content",
            description="Similar titles and attributes, or item vectors",
            queries=("similar_items", "recommend"),
            import_path="pathkin.retrieval.content.retriever:ContentRetriever",
            uses_content=True,
            is_compared=False,
            relation="has content similar to that of",
            max_block_queries=1024,
        ),
        MethodSpec(
            name="trending",
            title="Trending",
            description="Popular at the time of the request",
            queries=("recommend",),
            import_path="pathkin.retrieval.trending:TrendingRecommender",
            item_order="trending",
        ),
        MethodSpec(
            name="frequent",
            title="Frequent",
            description="The user's own most frequent items",
            queries=("recommend",),
            import_path="pathkin.retrieval.frequent:FrequentRecommender",
            lists_history_items=True,
        ),
        MethodSpec(
            name="popular",
            title="Popular",
            description="The most events of all time",
            queries=("recommend",),
            import_path="pathkin.retrieval.popular:PopularRecommender",
            item_order="popular",
        ),
    )
}


def list_methods(query: str) -> list[MethodSpec]:
    """Return the methods that serve `query`, the default first."""
    return [method for method in METHODS.values() if query in method.queries]


def list_method_names(query: str) -> list[str]:
    return [method.name for method in list_methods(query)]


def get_method(query: str, name: str) -> MethodSpec:
    """Return the method `name`, or raise `ConfigError` if it does not serve `query`."""
    method = METHODS.get(name) if isinstance(name, str) else None
    if method is None or query not in method.queries:
        validate_choice("method (--method)", name, list_method_names(query))
    return METHODS[name]


def list_required_components(names: Iterable[str]) -> list[str]:
    """Return the `parts` to fit for the methods `names`. A model has at least one."""
    components = dict.fromkeys(METHODS[name].component for name in names)
    return [component for component in components if component is not None] or ["paths"]


def list_compared_methods() -> list[tuple[MethodSpec, MethodQuery]]:
    """Return the explorers' columns for one item, from left to right, each with its query."""
    columns: list[tuple[MethodSpec, MethodQuery]] = [
        (method, "similar_items")
        for method in reversed(list_methods("similar_items"))
        if method.is_compared
    ]
    return [*columns, (list_methods("recommend")[0], "recommend")]
