from collections import Counter

import pytest
from event_logs import Line, build_log, encode_lines, lines_strategy
from hypothesis import given
from hypothesis import strategies as st

from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.batches import append_batch
from pathkin.events.overlap import mask_new_events


def count_events(lines, has_types):
    return Counter(
        (line.user, line.user or line.session, line.item, line.time, has_types and line.type)
        for line in lines
    )


def select_new_lines(held, lines, ties="order"):
    is_new = mask_new_events(build_log(held, ties), encode_lines(lines))
    return [line for line, is_line_new in zip(lines, is_new, strict=True) if is_line_new]


def make_lines(text):
    """Return the events of one user per space-separated word."""
    return [Line(user, item) for user, word in enumerate(text.split(" ")) for item in word]


@given(
    lines_strategy, lines_strategy, st.booleans(), st.booleans(), st.randoms(use_true_random=True)
)
def test_new_events_are_the_multiset_difference(
    held, added, log_has_types, batch_has_types, random
):
    def set_types(lines, has_types):
        return [
            line._replace(type=(line.type or "cart").strip().lower() if has_types else None)
            for line in lines
        ]

    lines = set_types(random.choices(held, k=len(held)) + added, batch_has_types)
    held, has_types = set_types(held, log_has_types), log_has_types and batch_has_types
    expected = count_events(lines, has_types) - count_events(held, has_types)
    assert count_events(select_new_lines(held, lines), has_types) == expected


@given(lines_strategy, lines_strategy)
def test_applied_batch_has_no_new_events(held, added):
    log, batch = build_log(held), encode_lines(held + added)
    log = append_batch(log, batch.filter_events(mask_new_events(log, batch)), SERIAL_POOL)
    assert len(log) == len(batch)
    assert not mask_new_events(log, batch).any()


def test_id_types_do_not_matter():
    assert select_new_lines([Line(1, 2, 3)], [Line("1", "2", 3)]) == []
    assert select_new_lines([Line("1", "2", 3)], [Line(1, 2, 3)]) == []


def test_changed_rating_is_not_a_new_event():
    held, changed = Line(1, 1, 1, rating=2), Line(1, 1, 1, rating=5)
    assert select_new_lines([held], [changed]) == []
    assert select_new_lines([held], [changed, held]) == [changed]


@pytest.mark.parametrize(
    ("held", "batch", "expected"),
    [
        ("ab cd", "aba cd e", "a  e"),
        ("ab cd", "ab", ""),
        ("ab cd", "ba dc", ""),
        ("ab cd", "a", "a"),
        ("ab cd", "a c", "a c"),
        ("a", "a", "a"),
        ("a cd", "a", "a"),
        ("abc de", "ab", "ab"),
        ("ab cd ef", "ab dc ff", "ab dc ff"),
        ("abcdex abcde", "abcdea abcd", "a"),
        ("ab cd", "axb cd", "x"),
    ],
)
def test_overlap_without_times(held, batch, expected):
    assert select_new_lines(make_lines(held), make_lines(batch)) == make_lines(expected)


def test_overlap_of_orders_without_times():
    def make_orders(*orders):
        return [Line(1, item, order=index) for index, order in enumerate(orders) for item in order]

    held = [*make_orders("ab", "cd"), Line(2, "a", order=2)]
    export = make_orders("ba", "dc", "ab")
    assert select_new_lines(held, export, "basket") == export[4:]
    assert select_new_lines(held, make_orders("ab"), "basket") == make_orders("ab")
