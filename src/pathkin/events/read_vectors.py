"""Read item embeddings supplied by the caller."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pathkin.compute.arrays import F32, Array
from pathkin.errors import InputError
from pathkin.events.columns import ITEM_ROLE
from pathkin.events.read_lookups import find_hinted_id_column
from pathkin.tables.columns import ColumnRole, collect_expected_keys, find_columns, format_name_list
from pathkin.tables.in_memory import from_values
from pathkin.tables.read import drop_blank_rows, read_sources
from pathkin.tables.table import ParseContext, SourceTable, TableOptions
from pathkin.tables.values import to_ids, to_numbers

ITEM_VECTORS_OPTION = "item_vectors (--item-vectors)"
_ID_ROLE = ColumnRole(
    "item",
    ITEM_ROLE.preferred_keys | {"id"},
    ITEM_ROLE.fallback_keys,
    "Rename that column to 'item'",
)


def read_vectors(
    source: Any, *, id_column_hint: str | None = None, encoding: str | None = None
) -> tuple[pl.Series, F32]:
    """Return distinct ids and their vectors, scaled by one factor into the range [-1, 1].

    `source` is a dict of vectors by id, a pair (ids, matrix), or a file or table with a column of
    ids and either one column of lists or one column per dimension. `id_column_hint` is the name of
    the log's item column.
    """
    if isinstance(source, Mapping):
        source = list(source), list(source.values())
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | Path):
        ids = to_ids(from_values("item", source[0]), ParseContext(ITEM_VECTORS_OPTION))
        vectors = source[1]
    else:
        options = TableOptions(
            expected=collect_expected_keys([_ID_ROLE], [id_column_hint]), encoding=encoding
        )
        ids, vector_column = read_sources(
            source, options, lambda table: _convert_vector_table(table, id_column_hint)
        )[0]
        if vector_column.list.len().n_unique() == 1 and not vector_column.has_nulls():
            vectors = vector_column.list.to_array(len(vector_column[0])).to_numpy()
        else:
            vectors = None
    matrix = _to_vector_matrix(vectors, ids)
    if ids.has_nulls():
        vector_number = ids.is_null().arg_true()[0] + 1
        raise InputError(f"Vector {vector_number} of {ITEM_VECTORS_OPTION} has no id. Add an id.")
    if len(duplicate_ids := ids.filter(ids.is_duplicated())):
        raise InputError(
            f"The item {duplicate_ids[0]!r} is in {ITEM_VECTORS_OPTION} twice. "
            "Keep one vector per id."
        )
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(
            f"The vector of item {ids[int(is_finite.argmin())]!r} in {ITEM_VECTORS_OPTION} "
            "contains null, NaN or infinity. Fix or remove it."
        )
    max_magnitude = max(float(matrix.max()), -float(matrix.min())) or 1.0
    return ids, np.divide(matrix, np.float64(max_magnitude), out=np.empty(matrix.shape, np.float32))


def _to_vector_matrix(vectors: Any, ids: pl.Series) -> Array:
    try:
        matrix = np.asarray(vectors)
    except ValueError:
        matrix = np.empty(0)
    if matrix.dtype.kind not in "fiub" or matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{ITEM_VECTORS_OPTION} must contain a list of numbers per item, all of one length."
        )
    if len(matrix) != len(ids):
        raise InputError(
            f"{ITEM_VECTORS_OPTION} has {len(ids):,} ids and {len(matrix):,} vectors. "
            "Provide one vector per id."
        )
    return matrix


def _convert_vector_table(table: SourceTable, id_column_hint: str | None) -> pl.DataFrame:
    context = table.context
    raw = table.load_columns(table.columns)
    selector_by_role = {"item": find_hinted_id_column(table.columns, id_column_hint)}
    id_column = find_columns(table.columns, [_ID_ROLE], selector_by_role, context.name).get(
        "item", table.columns[0]
    )
    value_columns = [column for column in raw if column.name != id_column]
    list_columns = [
        column for column in value_columns if isinstance(column.dtype, pl.List | pl.Array)
    ]
    is_numeric = all(column.dtype.inner.is_numeric() for column in list_columns)  # type: ignore[attr-defined]
    if len(list_columns) > 1 or not value_columns or not is_numeric:
        raise InputError(
            f"{context.name} has the columns {format_name_list(table.columns)}. "
            f"{ITEM_VECTORS_OPTION} needs a column of item ids, and either one column of lists "
            "of numbers or one column per dimension."
        )
    frame = pl.DataFrame(
        [
            to_ids(raw[id_column], context),
            *(list_columns or (to_numbers(column, context) for column in value_columns)),
        ]
    )
    vector = pl.nth(1) if list_columns else pl.concat_list(pl.nth(range(1, frame.width)))
    return drop_blank_rows(frame).select(id=pl.nth(0), vector=vector.cast(pl.List(pl.Float64)))
