"""User queries. `Model` documents their arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.filters import IdFilter
from pathkin.compute.arrays import Array, Mask, RankedLists
from pathkin.model import frames
from pathkin.model.state import ModelState
from pathkin.options import validate_option
from pathkin.results import Hit, Id, Results
from pathkin.user_results import Kinship, Persona, PersonaMatch, Span
lazy from pathkin.retrieval.personas.component import PersonaPeriod
lazy from pathkin.sets import explain_pair

TOP_ITEM_COUNT = 5


def get_history(state: ModelState, user: Id) -> pl.DataFrame:
    log = state.log
    code = log.users.get_code(user, "user")
    user_slice = slice(log.indptr[code], log.indptr[code + 1])
    columns = [pl.Series("item", [log.items[item] for item in log.item[user_slice].tolist()])]
    if len(log.time):
        columns.append(pl.Series("time", log.time[user_slice].copy(), pl.Datetime("ns")))
    if len(log.rating):
        columns.append(pl.Series("rating", log.rating[user_slice].copy(), nan_to_null=True))
    return pl.DataFrame(columns)


def get_personas(state: ModelState, user: Id) -> Results[Persona]:
    return _decode_personas(state, _compute_periods(state, user))


def find_similar_users(
    state: ModelState, user: Id, k: int, exclude: IdFilter, only: IdFilter
) -> Results[Hit]:
    personas, users = state.personas, state.log.users
    k = validate_option("k", k)
    code = users.get_code(user, "user")
    mask = _build_user_mask(state, exclude, only)
    codes, scores = personas.find_user_neighbours(code, k, mask, state.pool)
    scored_ids = zip(map(users.__getitem__, codes.tolist()), scores.tolist(), strict=True)
    return Results(Hit(id, score, str(id)) for id, score in scored_ids)


def iter_similar_user_blocks(
    state: ModelState,
    users: Iterable[Id] | None,
    k: int,
    exclude: IdFilter,
    only: IdFilter,
    cluster: Any,
) -> Iterator[pl.DataFrame]:
    k = validate_option("k", k)
    personas, user_ids = state.personas, state.log.users
    codes = np.arange(len(user_ids)) if users is None else user_ids.get_codes(users, "user")
    blocks: Iterable[tuple[Array, RankedLists]]
    if k and len(codes):
        mask = _build_user_mask(state, exclude, only)
        blocks = personas.iter_neighbour_blocks(codes, k, mask, state.get_pool(cluster))
    else:
        blocks = [(codes[:0], RankedLists(codes[:0], np.empty(0, np.uint32), np.empty(0)))]
    return (
        frames.build_result_frame(user_ids.series.gather(query_codes), lists, user_ids.series)
        for query_codes, lists in blocks
    )


def explain_users(state: ModelState, user_a: Id, user_b: Id) -> Kinship:
    periods_a, periods_b = _compute_periods(state, user_a), _compute_periods(state, user_b)
    vectors_a = np.array([period.vector for period in periods_a], np.float64)
    vectors_b = np.array([period.vector for period in periods_b], np.float64)
    weights_a = [period.weight for period in periods_a]
    weights_b = [period.weight for period in periods_b]
    explanation = explain_pair(vectors_a, vectors_b, weights_a, weights_b)
    matches = [
        PersonaMatch(
            **asdict(match),
            shared_items=_find_shared_items(state, periods_a[match.a], periods_b[match.b]),
        )
        for match in explanation.matches
    ]
    return Kinship(
        score=explanation.score,
        total=explanation.total,
        decay=explanation.decay,
        side=explanation.side,
        personas_a=_decode_personas(state, periods_a),
        personas_b=_decode_personas(state, periods_b),
        cosines=(vectors_a @ vectors_b.T).clip(0, 1).tolist(),
        matches=matches,
    )


def _build_user_mask(state: ModelState, exclude: IdFilter, only: IdFilter) -> Mask | None:
    return None if exclude is only is None else state.log.users.build_mask(exclude, only)


def _compute_periods(state: ModelState, user: Id) -> list[PersonaPeriod]:
    return state.personas.compute_periods(state.log, state.log.users.get_code(user, "user"))


def _decode_personas(state: ModelState, periods: list[PersonaPeriod]) -> Results[Persona]:
    has_dates = state.personas.metadata["dated"]
    first_event_index = int(periods[0].start_indices[0])

    def get_span_bound(event_index: int) -> datetime | int:
        if not has_dates:
            return event_index - first_event_index + 1
        microseconds = state.log.time.item(event_index) // 1000
        return datetime(1970, 1, 1) + timedelta(microseconds=microseconds)

    personas: Results[Persona] = Results()
    for vector, weight, start_indices, stop_indices, items, item_weights in periods:
        ranges = zip(start_indices.tolist(), stop_indices.tolist(), strict=True)
        spans = [Span(get_span_bound(start), get_span_bound(stop - 1)) for start, stop in ranges]
        event_count = int((stop_indices - start_indices).sum())
        top_items = _decode_top_items(state, items, item_weights)
        personas.append(Persona(vector, weight, spans, event_count, top_items))
    return personas


def _find_shared_items(
    state: ModelState, period_a: PersonaPeriod, period_b: PersonaPeriod
) -> list[Hit]:
    items, indices_a, indices_b = np.intersect1d(
        period_a.items, period_b.items, return_indices=True
    )
    weights = np.minimum(period_a.item_weights[indices_a], period_b.item_weights[indices_b])
    order = np.argsort(-weights, kind="stable")
    return _decode_top_items(state, items[order], weights[order])


def _decode_top_items(state: ModelState, items: Array, weights: Array) -> list[Hit]:
    top_items, top_weights = items[:TOP_ITEM_COUNT].tolist(), weights[:TOP_ITEM_COUNT].tolist()
    return state.result_decoder.decode_hits(zip(top_items, top_weights, strict=True))
