"""Hypothesis strategies, event generators and helpers that compare model results."""

import numpy as np
import polars as pl
from hypothesis import strategies as st
from naive import NaiveEvent

import pathkin
from pathkin.methods import list_methods

# The methods of `recommend` that need no items table.
BEHAVIOUR_METHODS = [method.name for method in list_methods("recommend") if not method.uses_content]
BASIC_METHODS = ["paths", "cosine"]
BASE_TIMESTAMP = 1_700_000_000


@st.composite
def draw_event_log(draw, *, has_times=None, item_count=7):
    """Draw a small log with many repeats and equal times. Ids are strings; users can be None."""
    has_times = draw(st.booleans()) if has_times is None else has_times
    ratings = draw(st.sampled_from([[None], [3.0], [1.0, 2.5, 5.0], [None, -1.0, 0.0, 9.0]]))
    sessions = draw(st.sampled_from([[None], [None, "s1", "s2"], ["s1", "s2", "u1"]]))
    users = draw(st.sampled_from([["u1", "u2", "u3", "u4"], ["u1", "u2", None]]))
    event_strategy = st.builds(
        NaiveEvent,
        st.sampled_from(users),
        st.sampled_from([f"i{number}" for number in range(item_count)]),
        st.integers(0, 8) if has_times else st.none(),
        st.sampled_from(ratings),
        st.sampled_from(sessions),
    )
    min_size = draw(st.sampled_from([1, 6, 15, 30]))
    events = draw(st.lists(event_strategy, min_size=min_size, max_size=min_size + 6))
    return [event if event.user or event.session else event._replace(user="u3") for event in events]


@st.composite
def draw_graph_options(draw, events):
    """Draw options that both `pathkin.fit` and `naive.build_graph` accept."""
    options = {
        "window": draw(st.sampled_from([1, 2, 5])),
        "min_support": draw(st.sampled_from([1, 1, 2])),
        "rating_scale": draw(st.sampled_from([None, 0.5])),
    }
    if events[0].time is not None:
        options["ties"] = draw(st.sampled_from(["order", "basket"]))
        options["session_gap"] = draw(st.sampled_from([None, 1, 2]))
    for column in ("user", "item"):
        ids = sorted({getattr(event, column) for event in events} - {None})
        if ids and draw(st.booleans()):
            weights = st.sampled_from([0.0, 0.5, 3.0])
            options[f"{column}_weights"] = draw(
                st.dictionaries(st.sampled_from(ids), weights, min_size=1)
            )
    return options


def to_event_frame(events):
    """Return events as a DataFrame, without all-null columns."""
    table = pl.DataFrame(events, schema=NaiveEvent._fields, orient="row", infer_schema_length=None)
    table = table.select(column for column in table if column.count())
    if "time" in table:
        table = table.with_columns(pl.from_epoch(pl.col("time") + BASE_TIMESTAMP))
    return table


def fit_model(events, **options):
    return pathkin.fit(to_event_frame(events), **{"parts": BASIC_METHODS, **options})


def make_events_from_sequences(*sequences):
    """Return the events of one user per sequence."""
    return [
        NaiveEvent(f"u{user}", item) for user, sequence in enumerate(sequences) for item in sequence
    ]


def generate_events(seed=0, *, users=150, items=400, events=4000):
    """Return a DataFrame with long-tailed item frequencies, equal times and ratings."""
    rng = np.random.default_rng(seed)
    columns = {
        "user": rng.integers(users, size=events),
        "item": (items * rng.random(events) ** 2).astype(np.int64),
        "time": BASE_TIMESTAMP + rng.integers(500, size=events),
        "rating": rng.integers(2, 6, size=events).astype(float),
    }
    return pl.DataFrame(columns)


def get_hit_ids(hits):
    return [hit.id for hit in hits]


def collect_batch_results(model, methods=BASIC_METHODS):
    """Return the batch results of `model` for all items and users, as lists of rows."""
    similar_items = [
        model.similar_items_batch(k=20, method=method).rows() for method in BASIC_METHODS
    ]
    return similar_items + [model.recommend_batch(k=5, method=method).rows() for method in methods]
