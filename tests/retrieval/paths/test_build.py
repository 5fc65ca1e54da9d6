from typing import get_args

import naive
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from strategies import draw_event_log, draw_graph_options, fit_model, get_hit_ids

from pathkin.config import LengthMethod


def assert_search_matches_oracle(model, graph, source, *, is_rank_scored):
    """Assert that each hit is a nearest item of the frontier, and that its edges exist."""
    settled, hits = {source: 0.0}, model.similar_items(source, 99)
    for rank, hit in enumerate(hits, 1):
        frontier = naive.compute_frontier(graph, settled)
        assert hit.distance == approx(frontier[hit.id], abs=1e-9)
        assert hit.distance == approx(min(frontier.values()), abs=1e-9)
        assert hit.score == (-rank if is_rank_scored else -hit.distance)
        assert hit.path == (source, *(step.target for step in hit.steps))
        assert sum(step.length for step in hit.steps) == approx(hit.distance, abs=1e-9)
        for step in hit.steps:
            edge = graph[step.source][step.target]
            assert (step.length, step.users) == approx((edge.length, edge.user_count), abs=1e-9)
        assert tuple(model.route(source, hit.id)) == hit.steps
        settled[hit.id] = hit.distance
    assert not naive.compute_frontier(graph, settled)
    if not is_rank_scored:
        assert {hit.id: hit.distance for hit in hits} == approx(
            naive.compute_distances(graph, source), abs=1e-9
        )


@pytest.mark.parametrize("length", sorted(set(get_args(LengthMethod)) - {"auto", "lift"}))
@given(data=st.data(), events=draw_event_log())
def test_length_methods_match_oracle(length, data, events):
    options = data.draw(draw_graph_options(events))
    if length == "cosine":
        options["cosine"] = data.draw(st.sampled_from([None, "centered", "plain", "corated"]))
    model = fit_model(events, parts=["paths"], length=length, **options)
    graph = naive.build_graph(events, length, **options)
    assert model.info()["edges"] == sum(map(len, graph.values()))
    for source in graph:
        assert_search_matches_oracle(model, graph, source, is_rank_scored=length == "net")


@settings(max_examples=30)
@given(data=st.data(), events=draw_event_log())
def test_length_function_receives_edge_table_and_sets_lengths(data, events):
    options, received_rows = data.draw(draw_graph_options(events)), []

    def compute_lengths(edges):
        assert edges.columns == ["source", "target", "steps", "users", "agreement"]
        received_rows.extend(edges.rows())
        return pl.col("steps") % 3

    model = fit_model(events, length=compute_lengths, **options)
    graph = naive.build_graph(events, **options)
    assert len(received_rows) == sum(map(len, graph.values()))
    for source, target, *actual in received_rows:
        edge = graph[source][target]
        assert actual == approx([edge.step_count, edge.user_count, edge.agreement])
        graph[source][target] = edge._replace(length=edge.step_count % 3)
    for source in graph:
        assert_search_matches_oracle(model, graph, source, is_rank_scored=False)


@given(draw_event_log())
def test_ties_break_by_event_count_then_first_event(events):
    events = [event._replace(rating=None) for event in events]
    model, graph = fit_model(events, length=lambda edges: 1.0), naive.build_graph(events)
    graph = {
        source: {target: edge._replace(length=1) for target, edge in edges.items()}
        for source, edges in graph.items()
    }
    popularity_order = naive.rank_items_by_popularity(events)
    assert get_hit_ids(model.popular_items(99)) == popularity_order
    for source in graph:
        distances = naive.compute_distances(graph, source)
        expected = sorted(
            distances, key=lambda item: (distances[item], popularity_order.index(item))
        )
        assert get_hit_ids(model.similar_items(source, 99)) == expected
