"""The query `recommend_users`. `Model` documents its arguments."""

import numpy as np

from pathkin.catalog.filters import IdFilter
from pathkin.errors import ConfigError
from pathkin.model.state import ModelState
from pathkin.options import validate_option
from pathkin.results import Hit, Id, Results


def recommend_users(
    state: ModelState, item: Id, k: int, repeats: bool, exclude: IdFilter, only: IdFilter
) -> Results[Hit]:
    k = validate_option("k", k)
    if isinstance(repeats, str):
        raise ConfigError(f"repeats (--repeats) must be True or False, got {repeats!r:.80}.")
    code, users = state.catalog.get_code(item), state.log.users
    sources, weights = np.array([code], np.int64), np.ones(1)
    if code >= state.log.n_items and state.has_content:
        neighbours, similarities = state.content_index.layered_neighbours.get_row(code)
        sources, weights = neighbours.astype(np.int64), similarities.astype(np.float64)
    mask = np.empty(0, np.bool_) if exclude is only is None else users.build_mask(exclude, only)
    codes, scores = state.item_user_index.find_users(
        code, sources, weights, k, mask, repeats=bool(repeats)
    )
    scored_ids = zip(map(users.__getitem__, codes.tolist()), scores.tolist(), strict=True)
    return Results(Hit(id, score, str(id)) for id, score in scored_ids)
