"""Two quality metrics for `similar_users`, compared with two baselines."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from pathkin.compute.arrays import I64, Array, build_indptr
from pathkin.events.identity import build_identity_keys
from pathkin.events.table import Events
from pathkin.model import fit

METHODS = ("personas", "one mean vector", "sparse tf-idf")
MIN_USER_EVENTS = 10
NEIGHBOUR_COUNT = 50
TOP_K = 10
MAX_USERS = 50_000
MAX_EVENTS = 2_000_000
MAX_QUERIES = 2_000
# With a smaller fraction of repeated items, the two halves of a history overlap too little.
MIN_REPEAT_FRACTION = 0.1
_PERSONA_FIT_OPTIONS = ("persona_window", "max_personas", "item_vectors", "type_ratings", "threads")


def evaluate_neighbour_quality(events: Events, **fit_options: Any) -> pl.DataFrame:
    """Return one row per `method`: personas, one mean vector, and cosine of sparse tf-idf rows.

    Only users with 10 events or more are evaluated, and only a sample of them in a large log.
    Options of `fit` that do not affect personas are ignored.

    Returns:
        `ndcg`: each user's last 20% of events is held out, and the items new to them are ranked by
        the summed scores of those of their 50 neighbours who have them; NDCG@10, over the `users`
        with a new held-out item. `halves`: how often the second half of a history is among the 10
        neighbours of its first half. Either is null if the log has too little data for it.
    """
    options = {name: fit_options[name] for name in _PERSONA_FIT_OPTIONS if name in fit_options}
    frame = _sample_user_histories(events)
    ndcg, users = _compute_next_item_ndcg(frame, options)
    columns = {
        "method": METHODS,
        "ndcg": ndcg,
        "halves": _compute_split_half_recall(frame, options),
    }
    schema = {"method": pl.String, "ndcg": pl.Float64, "halves": pl.Float64}
    return pl.DataFrame(columns, schema).with_columns(users=pl.lit(users, pl.Int64))


def _sample_user_histories(events: Events) -> pl.DataFrame:
    """Return the sampled users' events in order, with users and items (`code`) numbered from 0."""
    frame = events.frame
    identity_columns = build_identity_keys(frame.columns)
    frame = frame.with_columns(**{f"_{index}": key for index, key in enumerate(identity_columns)})
    keys = [f"_{index}" for index in range(len(identity_columns))]
    users = frame.group_by(keys, maintain_order=True).len().filter(pl.col("len") >= MIN_USER_EVENTS)
    stride = max(1, -(-len(users) // MAX_USERS), -(-int(users["len"].sum()) // MAX_EVENTS))
    users = users.gather_every(stride).with_columns(_user=pl.int_range(pl.len()))
    frame = frame.join(users, on=keys, nulls_equal=True, maintain_order="left")
    frame = frame.with_columns(user="_user").drop(*keys, "_user", "session", strict=False)
    frame = frame.sort("user", *{"time", "order"} & set(frame.columns), maintain_order=True)
    row_index = pl.int_range(pl.len())
    frame = frame.with_columns(position=row_index.over("user"), code=row_index)
    return frame.with_columns(code=pl.col("code").min().over("item").rank("dense") - 1)


def _compute_next_item_ndcg(
    frame: pl.DataFrame, options: dict[str, Any]
) -> tuple[list[float | None], int]:
    is_test = pl.col("position") >= pl.col("len") - pl.col("len") // 5
    train = frame.filter(~is_test)
    test = frame.filter(is_test).join(train, on=["user", "code"], how="anti")
    if test.is_empty():
        return [None] * len(METHODS), 0
    shape = frame["user"].n_unique(), frame["code"].n_unique()
    counts, targets = _build_count_matrix(train, shape), _build_count_matrix(test, shape)
    queries = _sample_query_users(np.flatnonzero(np.diff(targets.indptr)))
    popularity, has_item = counts.sum(axis=0), counts.sign()
    discounts = 1 / np.log2(np.arange(TOP_K) + 2)
    results: list[float | None] = []
    for neighbours in _iter_neighbour_matrices(train, counts, queries, NEIGHBOUR_COUNT, options):
        ndcg_sum = 0.0
        for user in queries:
            item_scores = neighbours[[user]] @ has_item
            is_unseen = ~np.isin(item_scores.indices, _get_row_columns(has_item, user))
            items, scores = item_scores.indices[is_unseen], item_scores.data[is_unseen]
            top_k = items[np.lexsort((items, -popularity[items], -scores))[:TOP_K]]
            target_items = _get_row_columns(targets, user)
            dcg = discounts[: len(top_k)] @ np.isin(top_k, target_items)
            ndcg_sum += float(dcg / discounts[: len(target_items)].sum())
        results.append(ndcg_sum / len(queries))
    return results, len(queries)


def _compute_split_half_recall(frame: pl.DataFrame, options: dict[str, Any]) -> list[float | None]:
    if frame.n_unique(["user", "code"]) >= (1 - MIN_REPEAT_FRACTION) * len(frame):
        return [None] * len(METHODS)
    frame = frame.with_columns(user=2 * pl.col("user") + (pl.col("position") >= pl.col("len") // 2))
    counts = _build_count_matrix(frame, (frame["user"].n_unique(), frame["code"].n_unique()))
    first_halves = _sample_query_users(np.arange(0, counts.shape[0], 2))
    matrices = _iter_neighbour_matrices(frame, counts, first_halves, TOP_K, options)
    return [
        float(np.mean(neighbours[first_halves, first_halves + 1] > 0)) for neighbours in matrices
    ]


def _iter_neighbour_matrices(
    frame: pl.DataFrame, counts: Any, queries: I64, k: int, options: dict[str, Any]
) -> Iterator[Any]:
    """Yield, for each method, a sparse users x users matrix of the queries' k best scores."""
    events = Events(frame.drop("len", "position", "code"))
    build_matrix = partial(sparse.csr_array, shape=(counts.shape[0],) * 2)
    for method_options in (options, options | {"max_personas": 1, "persona_window": None}):
        hits = fit(events, parts=["personas"], **method_options).similar_users_batch(queries, k)
        yield build_matrix((hits["score"].to_numpy(), tuple(hits["query", "id"].to_numpy().T)))
    rows = counts.log1p()
    rows.data *= 1 + np.log((1 + rows.shape[0]) / (1 + np.bincount(rows.indices)))[rows.indices]
    rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
    columns = rows.T.tocsr()
    row_lengths = np.zeros(rows.shape[0], np.int64)
    neighbour_indices, scores = [], []
    for user in queries:
        cosines = rows[[user]] @ columns
        top_k = np.lexsort((cosines.indices, -cosines.data))
        top_k = top_k[cosines.indices[top_k] != user][:k]
        row_lengths[user] = len(top_k)
        neighbour_indices.append(cosines.indices[top_k])
        scores.append(cosines.data[top_k])
    yield build_matrix(
        (np.concatenate(scores), np.concatenate(neighbour_indices), build_indptr(row_lengths))
    )


def _build_count_matrix(frame: pl.DataFrame, shape: tuple[int, int]) -> Any:
    coordinates = frame["user"].to_numpy(), frame["code"].to_numpy()
    return sparse.csr_array((np.ones(len(frame)), coordinates), shape)


def _get_row_columns(matrix: Any, row: int) -> Array:
    return np.asarray(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])


def _sample_query_users(users: I64) -> I64:
    return users[:: -(-len(users) // MAX_QUERIES)]
