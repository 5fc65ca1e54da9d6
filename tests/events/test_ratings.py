import numpy as np
import pytest
from event_logs import Line, build_log
from hypothesis import given
from hypothesis import strategies as st

import pathkin
from pathkin.events.ratings import MAX_DISLIKED_FRACTION, RatingStatistics

STAR_LINES = [
    Line(user, item, rating=(1, 3, 4, 4, 5)[(user + item) % 5])
    for user in range(30)
    for item in range(4)
]


def mask_dislikes(log):
    """Return the events that either the recommender or personas count as dislikes."""
    statistics, rating = log.rating_statistics, log.preference_rating
    min_rating, span, _ = statistics.persona_scale
    is_negative = (rating - min_rating) / span <= MAX_DISLIKED_FRACTION if span else False
    return (rating < statistics.dislike_threshold) | is_negative


def test_log_without_ratings_has_defaults():
    assert build_log([Line(1, 1)]).rating_statistics == RatingStatistics()


def test_reference_values(cases):
    statistics = pathkin.fit(cases / "five-films.csv", parts=["paths"])._state.log.rating_statistics
    assert (statistics.rating_scale, statistics.dislike_threshold) == (1, 2.5)
    assert statistics.persona_scale == pytest.approx((0, 5, 13 / 17))
    assert statistics.cosine_variant == "centered"


@given(
    st.lists(st.sampled_from([None, -1.0, 0.0, 8.0, 99.0, 1e300]), min_size=1, max_size=3),
    st.sampled_from([1, 2000]),
    st.sampled_from([20, 120]),
)
def test_one_account_has_a_bounded_effect(ratings, repeat_count, line_count):
    lines = STAR_LINES[:line_count]
    added = [Line(99, item, rating=rating) for item, rating in enumerate(ratings * repeat_count)]
    actual = build_log(lines + added).rating_statistics
    assert (actual.rating_scale, actual.max_rating, actual.dislike_threshold) == (1, 5, 2.5)
    assert actual.cosine_variant == "centered"
    max_share = 8 / (line_count + 8)  # The account weighs as two users with 4 ratings each.
    assert actual.persona_scale == pytest.approx((0, 5, 0.68), abs=max_share)


@pytest.mark.parametrize("user_count", [1, 3, 100])
def test_one_different_rating_keeps_plain_cosine(user_count):
    lines = [Line(user, item, rating=1) for user in range(user_count) for item in range(2)]
    assert build_log([*lines, Line(0, 5, rating=5)]).rating_statistics.cosine_variant == "plain"


@given(
    st.lists(st.sampled_from([-5.0, -1.0, 0.1, 1.0, 2.0, 5.0, 50.0]), min_size=1, max_size=6),
    st.sampled_from([0, 1, 120]),
)
def test_type_rating_is_a_dislike_only_if_negative(values, star_count):
    type_ratings = {f"type{index}": value for index, value in enumerate(values)}
    typed = [Line(100 + user, 1, type=name) for user, name in enumerate(type_ratings)]
    log = build_log(typed + STAR_LINES[:star_count], type_ratings=type_ratings)
    is_disliked = mask_dislikes(log)
    assert is_disliked[: len(values)].tolist() == [value < 0 for value in values]
    if star_count == len(STAR_LINES):
        np.testing.assert_array_equal(is_disliked[len(values) :], log.rating[len(values) :] == 1)
    else:
        assert log.rating_statistics.cosine_variant == "plain"
        assert log.rating_range == (min(values), max(values))


@pytest.mark.parametrize("rating", [None, 99.0])
def test_several_crawlers_change_no_statistic(rating):
    crawlers = [Line(100 + user, item, rating=rating) for user in range(5) for item in range(300)]
    assert (
        build_log(STAR_LINES + crawlers).rating_statistics
        == build_log(STAR_LINES).rating_statistics
    )
