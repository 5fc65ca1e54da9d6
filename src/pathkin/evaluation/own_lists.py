"""Read the caller's own recommendation lists, and rank them for a holdout's queries."""

from typing import Any

import numpy as np
import polars as pl

from pathkin.errors import InputError
from pathkin.evaluation.holdout import Holdout
from pathkin.evaluation.protocol import TargetKind
from pathkin.evaluation.splits import TrainTestSplit
from pathkin.events.columns import ITEM_ROLE, USER_ROLE
from pathkin.store.ids import IdIndex
from pathkin.tables.columns import (
    ColumnRole,
    build_name_variants,
    collect_expected_keys,
    find_columns,
    make_missing_column_error,
)
from pathkin.tables.read import drop_blank_rows, read_sources
from pathkin.tables.table import SourceTable, TableOptions
from pathkin.tables.values import to_ids, to_numbers

_HINT = "A table for lists (--lists) needs the columns user, item, and rank or score"
# `query` and `id` are the columns of `recommend_batch`.
_ID_ROLES = [
    ColumnRole(
        role.name, role.preferred_keys, role.fallback_keys | build_name_variants(names), _HINT
    )
    for role, names in ((USER_ROLE, "query session sessionid"), (ITEM_ROLE, "id"))
]
_RANK_ROLE = ColumnRole("rank", build_name_variants("rank position"), custom_hint=_HINT)
_SCORE_ROLE = ColumnRole("score", build_name_variants("score prediction"), custom_hint=_HINT)


def read_own_lists(source: Any, *, encoding: str | None = None) -> pl.DataFrame:
    """Return `user` and `item`, each user's best item first. Ties keep the row order.

    Raises:
        InputError: A column is missing, or a value is missing or invalid.
    """
    roles = [*_ID_ROLES, _RANK_ROLE, _SCORE_ROLE]

    def convert_table(table: SourceTable) -> pl.DataFrame:
        context = table.context
        column_by_role = find_columns(table.columns, roles, {}, context.name)
        order_role = _RANK_ROLE if "rank" in column_by_role else _SCORE_ROLE
        for role in (*_ID_ROLES, order_role):
            if role.name not in column_by_role:
                raise make_missing_column_error(table.columns, role, context.name)
        raw = table.load_columns([column_by_role[role.name] for role in (*_ID_ROLES, order_role)])
        raw_users, raw_items, raw_order = raw
        frame = pl.DataFrame(
            {
                "user": to_ids(raw_users, context),
                "item": to_ids(raw_items, context),
                "rank": to_numbers(raw_order, context) * (1 if order_role is _RANK_ROLE else -1),
            }
        )
        has_value = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        for raw_column, column in zip(raw, frame, strict=True):
            context.reject_values(raw_column, column.is_null() & has_value, "is missing", _HINT)
        return drop_blank_rows(frame)

    options = TableOptions(expected=collect_expected_keys(roles), encoding=encoding)
    frame, _ = read_sources(source, options, convert_table)
    return frame.sort("rank", maintain_order=True).drop("rank")


def match_own_lists(lists: pl.DataFrame, split: TrainTestSplit) -> pl.DataFrame:
    """Return `start` (the user), `id` (null for an unknown item) and `is_repeat`, best first.

    Raises:
        InputError: No user or no item of `lists` occurs in the log.
    """
    history = split.timeline.filter(~pl.col("is_test"))
    users = history.unique("start", maintain_order=True)
    if users["user"].count():  # Anonymous sessions have lists only in a log without users.
        users = users.drop_nulls("user").select("start", id="user")
    else:
        users = users.select("start", id="session")
    item_ids = split.timeline["item"].unique(maintain_order=True)
    lists = lists.unique(maintain_order=True)
    return (
        lists.select(
            start=users["start"].gather(_find_indices(users["id"], lists["user"])),
            id=item_ids.gather(_find_indices(item_ids, lists["item"])),
        )
        .drop_nulls("start")
        .join(
            history.select("start", id="item", is_repeat=True).unique(),
            on=["start", "id"],
            how="left",
            maintain_order="left",
        )
        .select("start", "id", pl.col("is_repeat").fill_null(False))
    )


def _find_indices(log_ids: pl.Series, list_ids: pl.Series) -> pl.Series:
    """Return the index in `log_ids` of each of `list_ids`, or null."""
    indices = IdIndex(log_ids).find_codes(list_ids)
    if not np.any(indices >= 0):
        raise InputError(
            f"No {list_ids.name} of lists (--lists) occurs in the training events: it has "
            f"{list_ids.unique(maintain_order=True).head(3).to_list()}, and they have "
            f"{log_ids.head(3).to_list()}. Check that both use the same ids."
        )
    return pl.Series(indices).replace(-1, None)


def rank_own_lists(lists: pl.DataFrame, holdout: Holdout, kind: TargetKind) -> pl.DataFrame:
    """Return `query`, `rank` and `id`, filtered by `kind` before the cut, as `recommend` does."""
    if kind != "all":
        lists = lists.filter(is_repeat=kind == "repeat")
    return (
        lists.with_columns(rank=pl.int_range(1, pl.len() + 1).over("start"))
        .filter(pl.col("rank") <= holdout.metadata["k"])
        .join(holdout.queries.select("start", "query"), on="start")
        .select("query", "rank", "id")
        .drop_nulls()
    )
