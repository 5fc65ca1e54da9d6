import numpy as np
import polars as pl
import pytest

import pathkin


@pytest.fixture(scope="session")
def clustered_events():
    """90 users with 1 to 60 events. User u mostly samples from the 40 items of group u % 3."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(90), rng.integers(1, 61, 90))
    group = np.where(rng.random(len(user)) < 0.9, user % 3, rng.integers(0, 3, len(user)))
    return pl.DataFrame(
        {
            "user": user,
            "item": 40 * group + rng.integers(0, 40, len(user)),
            "time": 1_700_000_000 + rng.integers(0, 200 * 86_400, len(user)),
        }
    )


@pytest.fixture(scope="session")
def model(clustered_events):
    return pathkin.fit(clustered_events, parts=["personas"])


@pytest.fixture(scope="session")
def fit_personas():
    """A function that fits personas to a dict of histories. In a string, each letter is an item."""

    def fit_personas(histories, **options):
        rows = [{"user": user, "item": item} for user, items in histories.items() for item in items]
        return pathkin.fit(rows, parts=["personas"], **options)

    return fit_personas


@pytest.fixture(scope="session")
def assert_exact_scores():
    """A function that asserts that `similar_users` equals `set_similarity` on `personas`."""

    def assert_scores(model, users, candidates):
        personas_by_user = {user: model.personas(user) for user in candidates}
        vectors = {
            user: [persona.vector for persona in personas]
            for user, personas in personas_by_user.items()
        }
        weights = {
            user: [persona.weight for persona in personas]
            for user, personas in personas_by_user.items()
        }
        for query_user in users:
            hits = model.similar_users(query_user, len(personas_by_user))
            actual = {hit.id: hit.score for hit in hits}
            assert query_user not in actual
            assert list(actual.values()) == sorted(actual.values(), reverse=True)
            for candidate in personas_by_user.keys() - {query_user}:
                expected = pathkin.set_similarity(
                    vectors[query_user], vectors[candidate], weights[query_user], weights[candidate]
                )
                assert actual.get(candidate, 0) == pytest.approx(
                    expected, abs=1e-5 if candidate in actual else 1.1e-4
                )

    return assert_scores
