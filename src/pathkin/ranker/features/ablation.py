"""Train without some feature groups, to measure their contribution."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from pathkin.compute.arrays import Mask
from pathkin.ranker.features.layout import FEATURE_COUNT, LAYOUT

_excluded_columns: ContextVar[tuple[int, ...]] = ContextVar("excluded_columns", default=())


@contextmanager
def exclude_feature_groups(*group_names: str) -> Iterator[None]:
    """Give the columns of `group_names` zero weights in the networks trained in this context."""
    columns = tuple(column for name in group_names for column in LAYOUT.get_columns(name))
    token = _excluded_columns.set(columns)
    try:
        yield
    finally:
        _excluded_columns.reset(token)


def build_feature_mask() -> Mask:
    """Return which columns training may use."""
    return ~np.isin(np.arange(FEATURE_COUNT), _excluded_columns.get())
