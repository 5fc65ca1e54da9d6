from datetime import timedelta

import numpy as np
import pytest
from naive import NaiveEvent
from strategies import fit_model, to_event_frame

import pathkin

EVENTS = [NaiveEvent("u", "A", 0), NaiveEvent("u", "B", 5400), NaiveEvent("u", "C", 10_801)]


@pytest.mark.parametrize(
    "session_gap",
    ["90m", "1h 30m", "1.5 Hours", "5400", 5400, np.int64(5400), timedelta(minutes=90)],
)
def test_interval_equal_to_session_gap_continues_sequence(session_gap, tmp_path):
    fit_model(EVENTS[:1], session_gap=session_gap).save(tmp_path)
    model = pathkin.load(tmp_path).update(to_event_frame(EVENTS[1:]))
    assert [hit.id for hit in model.similar_items("A")] == ["B"]


@pytest.mark.parametrize(
    "session_gap",
    ["", "soon", "3 parsecs", "-5m", 0, -1, float("nan"), 1e30, True, np.timedelta64(5, "m")],
)
def test_invalid_duration_is_rejected(session_gap):
    with pytest.raises(pathkin.ConfigError, match="--session-gap"):
        fit_model(EVENTS, session_gap=session_gap)
