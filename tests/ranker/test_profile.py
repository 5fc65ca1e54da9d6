"""The profile kernel against a naive restatement of its definition."""

import numpy as np
import pytest
from ranker.naive_profile import (
    AS_OF,
    Event,
    NaiveProfile,
    Query,
    generate_query,
    run_profile_kernel,
)

from pathkin.ranker import profile

ITEM_COUNT = 2500


def create_query(items):
    return Query([Event(item, AS_OF - len(items) + index) for index, item in enumerate(items)])


QUERIES = {f"seed-{seed}": generate_query(seed, 60) for seed in range(32)} | {
    "beyond-event-limit": create_query([9, *[1, 2, 3, 4] * 2501]),
    # Item 2400 is beyond the limit, and separates the last item from item 5.
    "beyond-item-limit": create_query([0, 2400, 5, *range(1, 2100), 5, 0]),
    "all-disliked": Query([Event(1, AS_OF, rating=-1), Event(2, AS_OF, rating=-1)]),
    "dislike-between-last-steps": Query(
        [Event(1, AS_OF - 90), Event(2, AS_OF - 80, rating=-1), Event(3, AS_OF)]
    ),
    "interval-beyond-int64": Query([Event(1, -9_000_000_000), Event(2, AS_OF)]),
    "huge-quantities": Query([Event(1, AS_OF, quantity=3e38)] * 2),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_profile_matches_oracle(query):
    actual, expected = profile.allocate_profile(ITEM_COUNT), NaiveProfile(query)
    summary = run_profile_kernel(query, np.zeros(ITEM_COUNT, np.uint8), actual)

    assert actual.item[: summary.item_count].tolist() == list(expected.statistics)
    for name in next(iter(expected.statistics.values()), ()):
        np.testing.assert_allclose(
            actual.statistics[: summary.item_count, getattr(profile, name.upper())],
            [row[name] for row in expected.statistics.values()],
            rtol=1e-4,
            atol=1e-6,
            err_msg=name,
        )
    assert summary.source_count == len(expected.sources)
    for index, source in enumerate(expected.sources):
        assert (actual.source_item[index], actual.source_age[index]) == (source.item, source.age)
        assert actual.source_weights[index] == pytest.approx(source.weights, rel=1e-4)
    assert summary[2:] == pytest.approx(
        (
            len(query.cart),
            len(expected.steps),
            query.has_times,
            expected.time_between_last_steps,
            expected.last_type_weight,
        )
    )
