"""TIFU-KNN, from Hu et al., "Modeling Personalized Item Frequency Information for Next-basket
Recommendation" (SIGIR 2020).

A user's vector is a mean of their baskets, decayed within and across consecutive groups. The
prediction mixes it with the mean vector of the nearest users by Euclidean distance.
"""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from common import select_size
from scipy.sparse import csr_array

from real_logs.scoring import K, compute_ndcg, list_excluded_items

_QUERIES_PER_BLOCK = 500
_MAX_VALIDATION_QUERIES = 2000


class Decay(NamedTuple):
    group_count: int  # The paper's m.
    basket_decay: float  # r_b.
    group_decay: float  # r_g.


class Setting(NamedTuple):
    decay: Decay
    neighbour_count: int
    own_weight: float  # Alpha.

    def __str__(self):
        return "m {}, r_b {}, r_g {}, k {}, alpha {}".format(*self.decay, *self[1:])


# The paper's values for Ta-Feng are m 7, r_b 0.9, r_g 0.7, k 300 and alpha 0.7.
_INITIAL_DECAY = Decay(7, 0.9, 0.7)
_DECAYS = [Decay(*values) for values in product((3, 7), (0.9, 1.0), (0.3, 0.5, 0.7, 0.9))]
_NEIGHBOUR_COUNTS = (30, 100, 300, 900)
_OWN_WEIGHTS = (0.05, 0.1, 0.2, 0.4, 0.7)


def build_user_vectors(train, decay):
    """Return the users-by-items matrix, and the sorted ids of its rows and of its columns."""
    lines = train.select("user", "time", "item").unique()
    basket_age, basket_count = pl.col("age"), pl.len().over("user")
    group_count = pl.min_horizontal(basket_count, decay.group_count)
    baskets = (
        lines.select("user", "time")
        .unique()
        .with_columns(age=pl.col("time").rank(descending=True).over("user").cast(pl.Int64) - 1)
        .with_columns(group_age=basket_age * group_count // basket_count, groups=group_count)
        .with_columns(
            weight=decay.basket_decay ** (basket_age - basket_age.min().over("user", "group_age"))
            * decay.group_decay ** pl.col("group_age")
            / (pl.len().over("user", "group_age") * pl.col("groups"))
        )
    )
    lines = lines.join(baskets, on=["user", "time"]).sort("user", "time", "item")
    user_ids, item_ids = lines["user"].unique().sort(), lines["item"].unique().sort()
    coordinates = _find_indices(user_ids, lines["user"]), _find_indices(item_ids, lines["item"])
    return (
        csr_array((lines["weight"].to_numpy().astype(np.float32), coordinates)),
        user_ids,
        item_ids,
    )


def _find_indices(sorted_ids, ids):
    return sorted_ids.search_sorted(ids).to_numpy().astype(np.int64)


def rank_items(train, task, decay, neighbour_counts, own_weights, query_stride=1):
    """Return the lists of every `query_stride`-th query, by `Setting`."""
    vectors, user_ids, item_ids = build_user_vectors(train, decay)
    squared_norms, transposed = vectors.power(2).sum(axis=1), vectors.T.tocsr()
    users = _find_indices(user_ids, task.queries["user"])
    excluded = list_excluded_items(task)
    is_excluded = csr_array(
        (
            np.ones(excluded.height, np.bool_),
            (excluded["query"].to_numpy(), _find_indices(item_ids, excluded["item"])),
        ),
        (len(users), len(item_ids)),
    )
    blocks_by_setting = defaultdict(list)
    selected_queries = np.arange(0, len(users), query_stride)
    for queries in np.array_split(
        selected_queries, -(-len(selected_queries) // _QUERIES_PER_BLOCK)
    ):
        own = vectors[users[queries]]
        # A row's own squared norm is constant, so it does not affect the order.
        distances = squared_norms - 2 * (own @ transposed).toarray()
        distances[np.arange(len(queries)), users[queries]] = np.inf
        nearest_users = _argsort_smallest(distances, min(max(neighbour_counts), len(user_ids) - 1))
        own_scores = own.toarray()
        own_scores[is_excluded[queries].nonzero()] = -np.inf
        for neighbour_count in neighbour_counts:
            neighbour_scores = _average_rows(vectors, nearest_users[:, :neighbour_count])
            for own_weight in own_weights:
                scores = own_weight * own_scores + (1 - own_weight) * neighbour_scores
                top_items = _argsort_smallest(-scores, min(K, len(item_ids)))
                rows, ranks = np.nonzero(np.take_along_axis(scores, top_items, 1) > -np.inf)
                items = item_ids.gather(top_items[rows, ranks])
                blocks_by_setting[Setting(decay, neighbour_count, own_weight)].append(
                    pl.DataFrame({"query": queries[rows], "item": items, "rank": ranks + 1})
                )
    return {setting: pl.concat(blocks) for setting, blocks in blocks_by_setting.items()}


def _argsort_smallest(values, count):
    indices = np.argpartition(values, count - 1, axis=1)[:, :count]
    return np.take_along_axis(indices, np.take_along_axis(values, indices, 1).argsort(axis=1), 1)


def _average_rows(matrix, row_indices):
    """Return, as a dense array, the mean of the rows of `matrix` in each row of `row_indices`."""
    query_count, row_count = row_indices.shape
    weights = np.full(row_indices.size, 1 / row_count, np.float32)
    indptr = np.arange(query_count + 1) * row_count
    selection = csr_array((weights, row_indices.ravel(), indptr), (query_count, matrix.shape[0]))
    return (selection @ matrix).toarray()


def select_setting(train, task):
    """Maximize NDCG on a sample of a validation `task`, by coordinate search."""
    query_stride = -(-task.queries.height // _MAX_VALIDATION_QUERIES)

    def search_grid(decays, neighbour_counts, own_weights):
        ndcg_by_setting = {
            setting: compute_ndcg(lists, task).sum()
            for decay in decays
            for setting, lists in rank_items(
                train, task, decay, neighbour_counts, own_weights, query_stride
            ).items()
        }
        return max(ndcg_by_setting, key=ndcg_by_setting.get)

    # Without repeats, the user's own vector scores no allowed item.
    own_weights = _OWN_WEIGHTS if task.allows_repeats else _OWN_WEIGHTS[-1:]
    best = search_grid([_INITIAL_DECAY], _NEIGHBOUR_COUNTS, own_weights)
    decays = select_size(_DECAYS, smoke=_DECAYS[:1])
    best = search_grid(decays, [best.neighbour_count], [best.own_weight])
    return search_grid([best.decay], _NEIGHBOUR_COUNTS, own_weights)


def recommend_items(train, task, setting):
    decay, neighbour_count, own_weight = setting
    return rank_items(train, task, decay, [neighbour_count], [own_weight])[setting]
