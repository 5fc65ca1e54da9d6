"""Fit a new model to the source data of a format-1 model."""

from dataclasses import asdict
from unittest import mock

import numpy as np
import polars as pl

import pathkin
from pathkin.compute.arrays import NO_CODE


def mark_baskets(log, pool):
    """Replace `sort_baskets`: format 1 keeps a basket's lines in row order until an update."""
    return log.replace_arrays({}, log.metadata | {"has_baskets": True})


@mock.patch("pathkin.model.fitting.sort_baskets", mark_baskets)
def fit_from_source_data(model):
    """Call `pathkin.fit` with the events, tables and options that `model` contains."""
    state, log = model._state, model._state.log
    user_codes = log.get_event_users()
    user_ids = log.users.series.gather(user_codes)
    is_anonymous = pl.Series(log.is_anonymous_session[user_codes])
    columns = {"item": log.items.series.gather(log.item), "time": log.time, "rating": log.rating}
    if is_anonymous.all():
        columns["session"] = user_ids
    else:
        assert not is_anonymous.any()
        columns["user"] = user_ids
        if len(log.session):
            sessions = log.get_id_index("sessions")
            columns["session"] = [
                None if code == NO_CODE else sessions[code] for code in log.session.tolist()
            ]
    frame = pl.DataFrame(columns, nan_to_null=True)[np.argsort(log.get_input_rows())]
    lookups = {
        name: dict(zip(lookup.ids.series, lookup.values.tolist(), strict=True))
        for name, lookup in state.lookups.items()
    }
    options = asdict(model.config) | {"type_ratings": None}  # The log contains their ratings.
    return pathkin.fit(pathkin.Events(frame), items=state.catalog.to_table(), **lookups, **options)
