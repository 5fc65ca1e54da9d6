import json
import math
import pickle
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pathkin
from pathkin.model.state import ModelState
from pathkin.results import to_json_value

QUERY_METHODS = [
    *(("similar_items", name) for name in ("paths", "cosine", "cooccurrence", "content")),
    *(("recommend", name) for name in ("paths", "cosine", "content", "trending", "popular")),
    ("recommend", "ranker"),
]
# Each condition is paired with its definition.
CONDITIONS = [
    ({"price": {"$lt": 4}}, lambda row: row["price"] < 4),
    ({"price": {"$gte": 30}}, lambda row: row["price"] >= 30),
    ({"brand": "b1"}, lambda row: row["brand"] == "b1"),
    ({"brand": ["b5", "b6"]}, lambda row: row["brand"] in ("b5", "b6")),
    ({"tags": "t3"}, lambda row: "t3" in row["tags"]),
    ({"in_stock": True}, lambda row: row["in_stock"]),
]
conditions = st.sampled_from(CONDITIONS)
item_lists = st.lists(st.integers(0, 8) | st.integers(0, 759), max_size=4)
boost_lists = st.lists(
    st.tuples(conditions, st.sampled_from([1 / 64, 0.5, 2.0, 8.0, 1024.0])), max_size=3
)
cap_mappings = st.dictionaries(
    st.sampled_from(["brand", "tags", "in_stock"]), st.integers(1, 4), max_size=2
)


def get_ids(hits):
    return [hit.id for hit in hits]


def apply_rules_naively(hits, rows, boosts, caps, pins):
    """Return the ids in their final order. `hits` is the complete list without any rule."""
    ranked_count = sum(not getattr(hit, "filler", False) for hit in hits)

    def compute_sort_key(index):
        hit, is_filler = hits[index], index >= ranked_count
        if is_filler:
            weight = 1 / (index - ranked_count + 1)
        else:
            weight = 1 / hit.distance if isinstance(hit, pathkin.PathHit) else hit.score
        factor = math.prod(factor for (_, matches), factor in boosts if matches(rows[hit.id]))
        return is_filler, float(f"{-weight * factor:.6g}")

    ids, counts = [], Counter()
    for index in sorted(range(len(hits)), key=compute_sort_key):
        row = rows[hits[index].id]
        groups = [
            (name, value)
            for name in caps
            for value in (row[name] if name == "tags" else [row[name]])
            if value is not None
        ]
        if all(counts[group] < caps[group[0]] for group in groups):
            counts.update(groups)
            ids.append(hits[index].id)
    return list(dict.fromkeys([*pins, *ids]))


@pytest.mark.parametrize(("query", "method"), QUERY_METHODS)
@settings(deadline=None, derandomize=True, max_examples=40)
@given(
    subject=st.integers(0, 8),
    where=st.none() | conditions,
    exclude=item_lists,
    boosts=boost_lists,
    caps=cap_mappings,
    pins=item_lists,
    offset=st.sampled_from([0, 3, 150]),
    k=st.sampled_from([0, 1, 10, 1000]),
)
def test_rules_match_oracle(
    model, items, query, method, subject, where, exclude, boosts, caps, pins, offset, k
):
    rows, run_query = items.to_dicts(), getattr(model, query)
    options = {"method": method, "where": where and where[0], "exclude": exclude or None}
    allowed_pins = [
        id
        for id in pins
        if id not in exclude
        and (where is None or where[1](rows[id]))
        and (query, id) != ("similar_items", subject)
    ]
    all_hits = run_query(subject, 1000, **options)
    expected = apply_rules_naively(all_hits, rows, boosts, caps, allowed_pins)[offset:][:k]
    boost = [(condition, factor) for (condition, _), factor in boosts]
    options |= {"boost": boost, "max_per": caps, "pin": pins, "offset": offset}
    hits = run_query(subject, k, **options)
    assert get_ids(hits) == expected
    frame = getattr(model, f"{query}_batch")([20, subject], k, **options)
    assert frame.filter(query=subject).select("rank", "id", "score").rows() == [
        (rank, hit.id, hit.score) for rank, hit in enumerate(hits, offset + 1)
    ]


@pytest.mark.parametrize(("query", "method"), QUERY_METHODS)
@settings(deadline=None, derandomize=True, max_examples=12)
@given(
    where=st.none() | conditions,
    boosts=boost_lists,
    caps=cap_mappings,
    pins=item_lists,
    diversity=st.sampled_from([0, 0.4, 1]),
    exploration=st.sampled_from([0, 0.3, 1]),
    page_length=st.sampled_from([3, 70]),
)
def test_pages_neither_overlap_nor_skip(
    model, query, method, where, boosts, caps, pins, diversity, exploration, page_length
):
    def get_page(k, offset):
        return getattr(model, query)(
            5,
            k,
            method=method,
            where=where and where[0],
            boost=[(condition, factor) for (condition, _), factor in boosts],
            max_per=caps,
            pin=pins,
            diversity=diversity,
            exploration=exploration,
            offset=offset,
        )

    hits = get_page(3 * page_length, 0)
    assert len(set(get_ids(hits))) == len(hits)
    assert [hit for page in range(3) for hit in get_page(page_length, page * page_length)] == hits


def test_boost_scales_scores_and_keeps_paths(model):
    plain_hits = {hit.id: hit for hit in model.similar_items(5, 1000)}
    hits = model.similar_items(5, boost=[({"brand": "b3"}, 4), ({}, 2)], fields=["brand"])
    for hit in hits:
        factor = 8 if hit.attributes["brand"] == "b3" else 2
        assert hit.score == plain_hits[hit.id].score / factor
        assert hit.steps == plain_hits[hit.id].steps


@pytest.mark.parametrize("has_catalog", [True, False])
def test_diversity_adds_topics(model, events, has_catalog):
    model = model if has_catalog else pathkin.fit(events, parts=["cosine"])

    def count_topics(diversity):
        frame = model.recommend_batch(range(30), method="cosine", diversity=diversity)
        return len({(user, item % 20) for user, item in frame.select("query", "id").rows()})

    assert count_topics(0) < count_topics(0.5) < count_topics(1)
    assert count_topics(1e-9) == count_topics(0)


@pytest.mark.parametrize("has_catalog", [True, False])
def test_exploration_reserves_slots(model, events, has_catalog):
    model = model if has_catalog else pathkin.fit(events, parts=["paths"])
    hits = model.recommend(5, 20, method="paths", exploration=0.25, pin=[1])
    assert [rank for rank, hit in enumerate(hits, 1) if not hit.score] == [1, 4, 8, 12, 16, 20]
    assert not any(hit.filler for hit in hits)
    assert all(model.item(hit.id).score < 5 for hit in hits[3::4])
    assert all(hit.reason.startswith(("new", "rarely chosen")) for hit in hits[3::4])


@pytest.mark.parametrize("method", ["paths", "content", "popular"])
def test_cart_and_history_items_are_not_listed(model, method):
    options = {"method": method, "only": [1, 2, 700, 701, 702], "exploration": 0.5}
    hits = model.recommend(cart=iter([1, 700]), history=[701], pin=[1, 700, 2, 2], **options)
    assert get_ids(hits) == [2, 702]
    assert (hits[0].reason, hits[0].filler) == ("pinned", False)
    frame = model.recommend_batch(carts=[[1, 700], [2]], histories=[[701], []], **options)
    assert sorted(frame.select("query", "id").rows()) == [
        *[(0, id) for id in (2, 702)],
        *[(1, id) for id in (1, 700, 701, 702)],
    ]


def test_cold_items_precede_filler_only_for_a_history(model):
    unreachable_id = model.recommend(5, 1000, method="paths")[-1].id
    options = {"method": "paths", "only": [unreachable_id, *range(700, 720)]}
    hits = model.recommend(5, 21, **options)
    assert (hits[0].id, hits[-1].id, hits[-1].filler) == (705, unreachable_id, True)
    assert hits[0].score > hits[1].score > 0
    (step,) = hits[0].steps
    assert (step.target, step.users, step.source) == (705, 0, hits[0].because)
    assert hits[0].reason == f"new, and {step.reason}"
    assert model.recommend(history=[], **options)[0].id == unreachable_id
    assert max(get_ids(model.recommend(5, 1000, method="paths", exclude=[1]))) < 700
    assert model.recommend(5, **options, repeats="only") == []


def test_cold_items_borrow_paths(model):
    hits = model.similar_items(705, 30)
    assert len(hits) == 30
    assert all(isinstance(hit.steps[0], pathkin.BorrowedStep) for hit in hits)
    assert all(hit.score == pytest.approx(-hit.distance) for hit in hits)
    assert tuple(model.route(705, hits[0].id)) == hits[0].steps
    assert model.route(5, 705)[-1].reason.startswith("similar to topic")
    assert model.similar_items(705, method="cooccurrence") == []
    assert model.similar_items(705, 1, method="content", only=[725])[0].id == 725
    frame = model.similar_items_batch([5, 705], 30)
    assert frame.filter(query=705)["id"].to_list() == get_ids(hits)
    assert len(hits.to_frame()) == 30


@pytest.mark.parametrize("item", [5, 705])
def test_content_reason_names_the_similar_item(model, item):
    (hit,) = model.recommend(history=[item], k=1, method="content")
    assert hit.id == model.similar_items(item, 1, method="content")[0].id
    assert (hit.because, hit.reason) == (item, f"similar to {model.item(item).title}")


def test_content_requires_a_catalog(events):
    with pytest.raises(pathkin.NotFittedError, match="items="):
        pathkin.fit(events, parts=["paths"]).similar_items(1, method="content")


def test_fields_fill_attributes_and_columns(model, items):
    names = ["price", "tags", "title"]
    hits = model.similar_items(5, 3, pin=[750], fields=names)
    expected = items[get_ids(hits)].select(names).to_dicts()
    assert [hit.attributes for hit in hits] == expected
    assert [hit["attributes"] for hit in json.loads(json.dumps(to_json_value(hits)))] == expected
    frame = model.similar_items_batch([5], 3, pin=[750], fields=names)
    assert frame.select(names).to_dicts() == expected
    assert model.similar_items(5)[0].attributes == {}


def test_field_does_not_replace_a_result_column(events):
    model = pathkin.fit(events, items={"item": [1], "rank": [7]}, parts=["paths"])
    frame = model.similar_items_batch([5], 1, pin=[1], fields="rank")
    assert frame.select("rank", "attributes.rank").rows() == [(1, 7)]


def test_batch_job_can_be_pickled(model, monkeypatch):
    options = {"method": "paths", "max_per": {"brand": 2}, "exploration": 0.2, "diversity": 0.3}
    options["where"] = {"price": {"$lt": 4}}
    expected = model.recommend_batch([1, 2], **options)

    class PicklingPool:
        split_rows = staticmethod(model._state.pool.split_rows)

        def map_blocks(self, job, blocks, description):
            return [pickle.loads(pickle.dumps(job))(*block) for block in blocks]

    monkeypatch.setattr(ModelState, "get_pool", lambda self, cluster: cluster)
    assert model.recommend_batch([1, 2], **options, cluster=PicklingPool()).equals(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boost": {"brand": "b1"}}, "pairs"),
        ({"boost": ({"brand": "b1"}, 2)}, "pairs"),
        ({"boost": [({"brand": "b1"}, 0)]}, "factor of boost"),
        ({"boost": [({"brand": "b1"}, math.nan)]}, "finite"),
        ({"boost": [({"bran": "b1"}, 2)]}, "boost.*Near matches: 'brand'"),
        ({"boost": [({}, 2)] * 21}, "at most 20"),
        ({"max_per": ["brand"]}, "maps attributes"),
        ({"max_per": {"brand": 0}}, "at least 1"),
        ({"max_per": {"bran": 1}}, "max_per.*Near matches"),
        ({"diversity": 1.5}, "diversity.*from 0 to 1"),
        ({"exploration": None}, "exploration"),
        ({"offset": -1}, "offset"),
        ({"offset": 0.0}, "offset"),
        ({"fields": ["prize"]}, "fields.*Near matches: 'price'"),
        ({"pin": [9999]}, "no item '9999'"),
    ],
)
@pytest.mark.parametrize("name", ["similar_items", "recommend", "recommend_blocks"])
def test_invalid_rule_is_rejected(model, name, options, message):
    with pytest.raises(pathkin.PathkinError, match=message):
        getattr(model, name)(5, method="paths", **options)
