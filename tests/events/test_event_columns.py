import json

import numpy as np
import polars as pl
import pytest
from event_logs import (
    Line,
    assert_same_events,
    build_log,
    decode_types,
    encode_lines,
    lines_strategy,
)
from hypothesis import given
from hypothesis import strategies as st

import pathkin
from pathkin.compute.pool import SERIAL_POOL
from pathkin.events.batches import append_batch
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.event_columns import MAX_EVENT_TYPES
from pathkin.events.log import EventLog
from pathkin.events.ordering import build_event_log

ties_strategy = st.sampled_from(["order", "basket"])


@given(lines_strategy, ties_strategy)
def test_types_and_quantities_stay_with_their_rows(lines, ties):
    log = build_log(lines, ties)
    expected = [lines[row] for row in log.get_input_rows()]
    assert [log.items[code] for code in log.item] == [line.item for line in expected]
    assert decode_types(log) == [line.type and line.type.strip().lower() for line in expected]
    quantities = [line.quantity or 1 for line in expected]
    assert log.quantity.tolist() == ([] if set(quantities) == {1} else quantities)


@given(lines_strategy, lines_strategy, ties_strategy)
def test_update_equals_refit(lines, added, ties):
    updated = append_batch(build_log(lines, ties), encode_lines(added), SERIAL_POOL, ties)
    expected = build_log(lines + added, ties)
    assert_same_events(updated, expected)
    assert updated.items.series.to_list() == expected.items.series.to_list()


@given(lines_strategy, ties_strategy)
def test_filter_equals_refit(lines, ties):
    lines = [Line("u1", "kept", 0), *lines]
    log = build_log(lines, ties)
    mask = log.item != log.items.find_code("a")
    filtered = build_event_log(EncodedEvents.from_log(log).filter_events(mask), SERIAL_POOL, ties)
    assert_same_events(filtered, build_log([line for line in lines if line.item != "a"], ties))
    assert decode_types(log.filter_events(mask)) == np.array(decode_types(log))[mask].tolist()


def test_columns_and_statistics_survive_save_and_load(tmp_path):
    table = pl.DataFrame(
        {"user": [1, 1, 2], "item": [1, 2, 1], "time": [1, 2, 3], "type": ["View", "buy", None]}
    )
    pathkin.fit(table, parts=["paths"]).save(tmp_path / "model")
    log = pathkin.load(tmp_path / "model")._state.log
    assert decode_types(log) == ["view", "buy", None]
    assert log.metadata["has_clock"] is True
    assert log.find_type_codes([" VIEW", "cart"]).tolist() == [1, -1]


def test_format_1_log_has_empty_columns():
    arrays = build_log([Line(1, 1, 0, "view", quantity=2), Line(2, 1, 5)]).to_arrays()
    for name in ("event_type", "quantity", "is_type_rating"):
        del arrays[name]
    log = EventLog(arrays)
    assert (len(log.event_type), len(log.quantity), log.type_names) == (0, 0, ())
    updated = append_batch(log, encode_lines([Line(2, 1, 6, "buy", quantity=3)]), SERIAL_POOL)
    assert decode_types(updated) == [None, None, "buy"]
    assert updated.quantity.tolist() == [1, 1, 3]


def test_type_count_is_limited():
    lines = [Line(1, 1, type=f"type {index}") for index in range(MAX_EVENT_TYPES + 1)]
    assert decode_types(build_log(lines[1:])) == [line.type for line in lines[1:]]
    with pytest.raises(pathkin.InputError, match="--type-column"):
        build_log(lines)


def test_update_inherits_statistics_until_reset():
    log = build_log([Line(user, time, time) for user in range(3) for time in range(2)])
    added = [Line(user, 1, user, rating=user % 5 + 1) for user in range(3, 30)]
    updated = append_batch(log, encode_lines(added), SERIAL_POOL)
    metadata = json.loads(json.dumps(updated.metadata, allow_nan=False))
    loaded = EventLog(updated.to_arrays(), metadata)
    assert (loaded.has_clock, loaded.rating_statistics) == (False, log.rating_statistics)
    retrained = loaded.reset_statistics()
    assert (retrained.has_clock, retrained.rating_range) == (True, (1, 5))
    assert retrained.half_life_ns > 0


@pytest.mark.parametrize(
    "line", [Line(1, "x"), Line("x", 1), Line(None, 1, session="x"), Line(1, "02")]
)
def test_text_ids_cannot_join_integer_ids(line):
    with pytest.raises(pathkin.InputError, match="fit again with that column as text"):
        append_batch(build_log([Line(1, 1), Line(1, 2)]), encode_lines([line]), SERIAL_POOL)


def test_existing_ids_keep_their_type():
    for lines, added, expected in (
        ([Line(1, 1)], [Line("2", "3", session="x")], [1, 3]),
        ([Line("1", "1")], [Line(2, 3)], ["1", "3"]),
    ):
        log = append_batch(build_log(lines), encode_lines(added), SERIAL_POOL)
        assert log.items.series.to_list() == expected
        assert isinstance(log.users[0], type(expected[0]))
