"""Decode item codes and edges into results with ids and titles."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial

from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import NO_CODE, Array
from pathkin.results import Hit, Id, PathHit, Recommendation, Results, Step
lazy from pathkin.model.reasons import ReasonInputs
lazy from pathkin.recommend.selection import RecommendationBatch
lazy from pathkin.retrieval.paths.breadth_first import find_min_hop_paths
lazy from pathkin.retrieval.paths.graph import DijkstraResult, Graph

# Decoding titles and steps costs more than the search, and the same few are requested repeatedly.
_CACHE_SIZE = 1 << 15

IdTitleGetter = Callable[[int], tuple[Id, str]]


class ResultDecoder:
    def __init__(self, catalog: Catalog) -> None:
        self._get_id_and_title: IdTitleGetter = lru_cache(_CACHE_SIZE)(catalog.get_id_and_title)
        self._get_step = lru_cache(_CACHE_SIZE)(partial(_decode_step, self._get_id_and_title))
        self._get_route = lru_cache(_CACHE_SIZE)(
            partial(_decode_route, self._get_id_and_title, self._get_step)
        )

    def decode_hits(self, scored_codes: Iterable[tuple[int, float]]) -> Results[Hit]:
        """Decode pairs of item code and score."""
        hits: Results[Hit] = Results()
        for code, score in scored_codes:
            id, title = self._get_id_and_title(code)
            hits.append(Hit(id, score, title))
        return hits

    @staticmethod
    def add_hit_fields(
        hit_type: type[Hit], hits: list[Hit], columns: Mapping[str, Array]
    ) -> Results[Hit]:
        return Results(
            hit_type(**vars(hit), **{name: column.item(index) for name, column in columns.items()})
            for index, hit in enumerate(hits)
        )

    def decode_path_hits(self, graph: Graph, search_result: DijkstraResult) -> Results[PathHit]:
        hit_indices, items, distances, parents, edges = search_result
        get_step = self._get_step
        is_scored_by_rank = graph.metadata["ranked"]
        paths_by_index: dict[int, tuple[tuple[Id, ...], tuple[Step, ...]]] = {
            0: ((self._get_id_and_title(items[0])[0],), ())
        }
        hits: Results[PathHit] = Results()
        for index in hit_indices:
            parent = parents[index]
            last_step = get_step(graph, items[parent], edges[index])
            if parent not in paths_by_index:
                # Backtrack through filtered items to the nearest ancestor with a decoded path.
                new_steps, ancestor = [], parent
                while ancestor not in paths_by_index:
                    new_steps.append(get_step(graph, items[parents[ancestor]], edges[ancestor]))
                    ancestor = parents[ancestor]
                new_steps.reverse()
                path, steps = paths_by_index[ancestor]
                path = (*path, *[step.target for step in new_steps])
                paths_by_index[parent] = path, (*steps, *new_steps)
            path, steps = paths_by_index[parent]
            paths_by_index[index] = path, steps = (*path, last_step.target), (*steps, last_step)
            distance = distances[index]
            score = -1.0 - len(hits) if is_scored_by_rank else 0.0 - distance
            hits.append(
                PathHit(last_step.target, score, last_step.target_title, distance, path, steps)
            )
        return hits

    def decode_recommendations(
        self, graph: Graph | None, batch: RecommendationBatch, reason_inputs: ReasonInputs
    ) -> Results[Recommendation]:
        """Decode one query's list. Without a `graph`, the results have no steps."""
        routes: list[list[tuple[int, int]]] = [[]] * len(batch.codes)
        if graph is not None:
            routes = find_min_hop_paths(graph.edges, batch.source_items, batch.codes)
        hits: Results[Recommendation] = Results()
        columns = batch.codes.data, batch.scores.data, batch.source_items.data
        for code, score, source_code, route in zip(*columns, routes, strict=True):
            id, title = self._get_id_and_title(code)
            source_id = source_title = None
            path: tuple[Id, ...] = ()
            steps: tuple[Step, ...] = ()
            has_path = route or code == source_code
            # A source item without a path could disclose a pair below `min_support`.
            if source_code != NO_CODE and (has_path or reason_inputs.has_supported_sources):
                source_id, source_title, path, steps = self._get_route(graph, source_code, *route)
                path = path if has_path else ()
            # The `__init__` of a frozen dataclass is slower than this assignment.
            hit = object.__new__(Recommendation)
            fields = {
                "id": id,
                "score": score,
                "title": title,
                "filler": not score,
                "because": source_id,
                "because_title": source_title,
                "path": path,
                "steps": steps,
                "reason": reason_inputs.describe_hit(code, source_code, source_title, len(steps)),
            }
            object.__setattr__(hit, "__dict__", fields)
            hits.append(hit)
        return hits


def _decode_route(
    get_id_and_title: IdTitleGetter,
    get_step: Callable[[Graph, int, int], Step],
    graph: Graph,
    source: int,
    *route: tuple[int, int],
) -> tuple[Id, str, tuple[Id, ...], tuple[Step, ...]]:
    """Return the id and title of `source`, and the ids and steps of `route`, which starts there."""
    source_id, source_title = get_id_and_title(source)
    steps = tuple([get_step(graph, item, edge) for item, edge in route])
    return source_id, source_title, (source_id, *[step.target for step in steps]), steps


def _decode_step(get_id_and_title: IdTitleGetter, graph: Graph, source: int, edge: int) -> Step:
    source_id, source_title = get_id_and_title(source)
    target_id, target_title = get_id_and_title(graph.target.item(edge))
    length, user_count = graph.length.item(edge), graph.users.item(edge)
    return Step(source_id, target_id, source_title, target_title, length, user_count)
