from itertools import chain

import pytest
from event_logs import DAY, EPOCH, Line, assert_same_events, build_log, encode_lines, lines_strategy
from hypothesis import given
from hypothesis import strategies as st

import pathkin
from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.baskets import detect_ties
from pathkin.events.batches import append_batch
from pathkin.events.encoded_events import EncodedEvents


def generate_orders(size, *, user_count=20, has_sessions=False):
    return [
        Line(
            user,
            order + line,
            EPOCH + order * DAY,
            session=user * 10 + order if has_sessions else None,
        )
        for user in range(user_count)
        for order in range(10)
        for line in range(size)
    ]


@given(lines_strategy, st.randoms(use_true_random=True))
def test_line_order_and_ids_change_no_array(lines, random):
    orders = {}
    for line in lines:
        orders.setdefault((line.user, line.session, line.time), []).append(line)
    shuffled = [
        line._replace(item=str(200 - ord(line.item)))
        for order in orders.values()
        for line in random.sample(order, len(order))
    ]
    actual, expected = (
        build_log(shuffled, "basket"),
        build_log([*chain(*orders.values())], "basket"),
    )
    assert_same_events(actual, expected)
    assert actual.rank_users().tolist() == expected.rank_users().tolist()


def test_later_events_break_ties_between_items():
    later = [Line(2, "a", 1), Line(3, "b", 1)]
    rankings = [
        build_log([*(Line(1, item, 0) for item in items), *later], "basket").items.series.to_list()
        for items in ("ab", "ba")
    ]
    assert rankings[0] == rankings[1]


@pytest.mark.parametrize(
    ("lines", "is_order_lines", "expected"),
    [
        (generate_orders(8), False, "basket"),
        (generate_orders(2), False, "order"),
        (generate_orders(2), True, "basket"),
        (generate_orders(2, has_sessions=True), False, "basket"),
        (generate_orders(1), True, "order"),
        (generate_orders(1) * 8, False, "order"),
        (generate_orders(8, user_count=1), False, "order"),
        (generate_orders(8, user_count=1), True, "basket"),
        ([line._replace(time=EPOCH) for line in generate_orders(8)], True, "order"),
        ([line._replace(time=None) for line in generate_orders(8)], False, "order"),
        ([line._replace(rating=line.item % 5) for line in generate_orders(5)], False, "order"),
        (generate_orders(2) + [Line(99, item, EPOCH) for item in range(5000)], False, "order"),
    ],
)
def test_detect_ties(lines, is_order_lines, expected):
    assert detect_ties(encode_lines(lines), is_order_lines) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tafeng.parquet", "basket"),
        ("movielens-small/ratings.csv", "order"),
        ("deskdrop.parquet", "order"),
    ],
)
def test_detect_ties_on_real_logs(data, name, expected):
    assert (
        detect_ties(EncodedEvents.from_events(pathkin.read_events(data / name), None)) == expected
    )


def test_order_indices_serve_as_times():
    lines = [Line(1, "a", order=0), Line(2, "c", order=1), Line(1, "b", order=0)]
    added = [Line(1, "c", order=0), Line(1, "a", order=0)]
    log = build_log(lines, "basket")
    assert (log.has_order_times, log.has_clock, detect_ties(log, True)) == (True, False, "basket")
    assert_same_events(
        append_batch(log, encode_lines(added), SERIAL_POOL, "basket"),
        build_log(lines + [line._replace(order=2) for line in added], "basket"),
    )
