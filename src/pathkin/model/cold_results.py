"""Results that the fitted graph alone cannot explain: cold items, pins and content matches."""

from collections.abc import Iterable

from pathkin.compute.arrays import I64, NO_CODE
from pathkin.model.state import ModelState
from pathkin.results import BorrowedStep, PathHit, Recommendation, Step
from pathkin.rules.stage import EXPLORED, PINNED
lazy from pathkin.retrieval.content.borrowed_paths import Edge, find_incoming_edges


def decode_edges(state: ModelState, edges: Iterable[Edge]) -> tuple[Step, ...]:
    return tuple(_decode_edge(state, edge) for edge in edges)


def _decode_edge(state: ModelState, edge: Edge) -> Step:
    get_id_and_title = state.catalog.get_id_and_title
    (source, source_title), (target, target_title) = map(get_id_and_title, edge[:2])
    values = source, target, source_title, target_title, edge.length, edge.users
    if edge.lender < 0:
        return Step(*values)
    lender, lender_title = get_id_and_title(edge.lender)
    if edge.target >= state.log.n_items:
        reason = f"similar to {lender_title}, which often follows {source_title}"
    else:
        reason = f"often follows {lender_title}, which is similar to {source_title}"
    return BorrowedStep(*values, lender, reason)


def find_borrowed_steps(state: ModelState, item: int, sources: I64) -> tuple[Step, ...]:
    """Return the shortest borrowed step from one of `sources` to the cold `item`, if any."""
    if item < state.log.n_items or (graph := state.optional_graph) is None:
        return ()
    return decode_edges(state, find_incoming_edges(graph, state.content_index, item, sources)[:1])


def make_path_hit(state: ModelState, item: int, score: float, steps: tuple[Step, ...]) -> PathHit:
    id, title = state.catalog.get_id_and_title(item)
    distance = sum((step.length for step in steps), 0.0)
    return PathHit(id, score, title, distance, _list_path_ids(steps), steps)


def make_recommendation(
    state: ModelState, row: tuple[int, float, int, int], recent_items: I64
) -> Recommendation:
    """Decode a row of `SelectedLists`, whose source item, if any, has similar content."""
    item, score, source, kind = row
    id, title = state.catalog.get_id_and_title(item)
    if kind == PINNED:
        return Recommendation(id, score, title, False, None, None, (), (), "pinned")
    is_filler = not score and kind != EXPLORED
    phrases = ["new"] if item >= state.log.n_items else ["rarely chosen"] * (kind == EXPLORED)
    because = because_title = None
    steps = () if is_filler else find_borrowed_steps(state, item, recent_items)
    if steps and isinstance(step := steps[0], BorrowedStep):
        because, because_title = step.source, step.source_title
        phrases.append(step.reason)
    elif source not in (NO_CODE, item):
        because, because_title = state.catalog.get_id_and_title(source)
        phrases.append(f"similar to {because_title}")
    elif source == item:
        phrases.append("chosen before")
    path, reason = _list_path_ids(steps), ", and ".join(phrases)
    return Recommendation(id, score, title, is_filler, because, because_title, path, steps, reason)


def _list_path_ids(steps: tuple[Step, ...]) -> tuple[int | str, ...]:
    return (steps[0].source, *[step.target for step in steps]) if steps else ()
