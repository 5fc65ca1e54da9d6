"""Title search over an index and the titles that were added or changed after it was built."""

from collections.abc import Callable, Mapping

import numpy as np
lazy import polars as pl
lazy from rapidfuzz import fuzz, process, utils

from pathkin.catalog.search.index import TitleIndex
from pathkin.catalog.search.matching import MIN_MATCH_SCORE, TitleQuery
from pathkin.compute.arrays import Array, Mask

_CANDIDATES_PER_SCORER = 40


class OverlayTitleIndex:
    """Has the interface of `TitleIndex`, and scans the changed titles."""

    def __init__(
        self,
        index: TitleIndex,
        changed_titles: Mapping[int, str],
        get_all_titles: Callable[[], pl.Series],
    ) -> None:
        self._index = index
        self._changed_titles = changed_titles
        self._get_all_titles = get_all_titles

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays of an index of all current titles."""
        return TitleIndex.from_titles(self._get_all_titles()).to_arrays()

    def search_titles(
        self, text: str, k: int, allowed: Mask | None = None
    ) -> list[tuple[int, float]]:
        """See `TitleIndex.search_titles`."""
        titles, indexed_count = self._changed_titles, len(self._index)
        mask = (
            np.ones(indexed_count, np.bool_) if allowed is None else allowed[:indexed_count].copy()
        )
        mask[[code for code in titles if code < indexed_count]] = False
        hits = self._index.search_titles(text, k, mask)
        if allowed is not None:
            titles = {code: title for code, title in titles.items() if allowed[code]}
        query, limit = TitleQuery(text), min(max(k, _CANDIDATES_PER_SCORER), len(titles))
        scores: dict[int, float] = {}
        for scorer in (fuzz.token_set_ratio, fuzz.partial_ratio) if query.words else ():
            matches = process.extract(
                text[:200], titles, scorer=scorer, processor=utils.default_process, limit=limit
            )
            scores |= {code: query.score_title(title) for title, _, code in matches}
        scores |= {code: 1.0 for code, title in titles.items() if title == text.strip()}
        hits += [hit for hit in scores.items() if hit[1] >= MIN_MATCH_SCORE]
        return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:k]
