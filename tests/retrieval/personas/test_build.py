import numpy as np
import polars as pl
import pytest

import pathkin


def make_events(histories, **columns):
    return [
        {"user": user, "item": item} | columns
        for user, items in histories.items()
        for item in items
    ]


def get_persona_vectors(model, user):
    return np.array([persona.vector for persona in model.personas(user)])


def test_update_adds_users_and_items_and_preserves_other_personas(model, assert_exact_scores):
    new_histories = {0: [500, 501] * 40, 90: [500, 501], 91: [41, 42, 43, 44]}
    updated = model.update(make_events(new_histories, time=1_800_000_000), retrain=False)
    assert {hit.id % 3 for hit in updated.similar_users(90, 5)} == {0}
    assert {hit.id % 3 for hit in updated.similar_users(91, 5)} == {1}
    assert all(
        (get_persona_vectors(updated, user) == get_persona_vectors(model, user)).all()
        for user in range(1, 90)
    )
    assert not model.has_user(90)
    assert_exact_scores(updated, [0, 5, 90, 91], range(92))


def test_repeated_updates_with_save_and_load_have_exact_scores(
    clustered_events, tmp_path, assert_exact_scores
):
    shuffled = clustered_events.sample(fraction=1, shuffle=True, seed=0)
    model = pathkin.fit(shuffled[:150], parts=["personas"])
    for batch_index, batch in enumerate(shuffled[150:].iter_slices(400)):
        model = model.update(batch)
        if batch_index % 3 == 0:
            model.save(tmp_path / str(batch_index))
            model = pathkin.load(tmp_path / str(batch_index))
    assert_exact_scores(model, range(0, 90, 9), range(90))
    retrained = model.update(make_events({0: [1]}, time=1_800_000_000), retrain=True)
    all_events = pl.concat([shuffled, pl.DataFrame(make_events({0: [1]}, time=1_800_000_000))])
    assert retrained.similar_users(0) == pathkin.fit(all_events, parts=["personas"]).similar_users(
        0
    )


def test_isolated_item_gets_vector_with_second_user(fit_personas, assert_exact_scores):
    model = fit_personas({"p": "ab", "q": "ac"}).update(make_events({"r": "x"}))
    assert model.similar_users("r") == []
    model = model.update(make_events({"s": "x"}))
    assert [(hit.id, hit.score) for hit in model.similar_users("r")] == [("s", pytest.approx(1))]
    assert_exact_scores(model, "pqrs", "pqrs")


@pytest.mark.parametrize(
    ("fit_columns", "update_columns"), [({}, {"rating": 2}), ({"rating": 4}, {"rating": 90})]
)
def test_new_ratings_do_not_change_other_users(fit_columns, update_columns, assert_exact_scores):
    model = pathkin.fit(make_events({"p": "ab", "q": "ac"}, **fit_columns), parts=["personas"])
    updated = model.update(make_events({"r": "b"}, **update_columns))
    assert updated.personas("p") == model.personas("p")
    assert_exact_scores(updated, "pqr", "pqr")


def test_forget_equals_fit_on_remaining_events(model, clustered_events):
    remaining_events = clustered_events.filter(pl.col("user") != 3, pl.col("item") != 7)
    expected = pathkin.fit(remaining_events, parts=["personas"]).similar_users_batch()
    assert model.forget(users=[3], items=[7]).similar_users_batch().equals(expected)
