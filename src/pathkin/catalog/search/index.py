"""The title search index."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import islice

import numpy as np
lazy import polars as pl

from pathkin.catalog.search.matching import MIN_MATCH_SCORE, TitleQuery
from pathkin.catalog.search.postings import Postings
from pathkin.compute.arrays import Array, Codes, Mask
from pathkin.errors import InputError
from pathkin.store.packed_strings import PackedStrings
from pathkin.validation import validate_integer

# A constant, so that the results for a small k are a prefix of those for a larger k.
_CANDIDATES_PER_PASS = 40


class TitleIndex:
    """Titles in code order, where a lower code is a more popular item."""

    def __init__(self, titles: PackedStrings, sorted_codes: Codes, postings: Postings) -> None:
        self._titles = titles
        self._sorted_codes = sorted_codes
        self._postings = postings

    @classmethod
    def from_titles(cls, titles: pl.Series) -> TitleIndex:
        """Index a column of titles or ids. A null matches no query."""
        titles = titles.cast(str).fill_null("").rename("title")
        rows = titles.to_frame().with_row_index("code").sort("title", maintain_order=True)
        sorted_codes = rows["code"].to_numpy().astype(np.uint32)
        return cls(PackedStrings.from_series(titles), sorted_codes, Postings.from_titles(titles))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> TitleIndex:
        """Load the output of `to_arrays`, without reading or copying the arrays."""
        postings = Postings(*(np.asarray(arrays[f"gram_{name}"]) for name in Postings._fields))
        return cls(PackedStrings.from_arrays(arrays, "title"), arrays["title_order"], postings)

    def to_arrays(self) -> dict[str, Array]:
        """Return the contents of the index as named arrays."""
        postings = {f"gram_{name}": array for name, array in self._postings._asdict().items()}
        return self._titles.to_arrays("title") | {"title_order": self._sorted_codes} | postings

    def __len__(self) -> int:
        return len(self._titles)

    def search_titles(
        self, text: str, k: int, allowed: Mask | None = None
    ) -> list[tuple[int, float]]:
        """Return up to `k` (code, score) pairs by descending score, among the `allowed` codes.

        Only an exact match scores 1. Other matches use the first `MAX_CHARS` characters of `text`
        and of each title.
        """
        k = min(validate_integer("k", k), len(self))
        if not isinstance(text, str):
            raise InputError(f"The search text must be a string, got {type(text).__name__}.")
        if not k or not text.strip():
            return []
        scores = {}
        query = TitleQuery(text)
        if query.words and len(self._postings.grams):
            candidate_count = max(k, _CANDIDATES_PER_PASS)
            for code in self._postings.find_candidates(query.words, candidate_count, allowed):
                scores[code] = query.score_title(self._titles[code])
        scores |= dict.fromkeys(self._find_exact_matches(text, k, allowed), 1.0)
        hits = [hit for hit in scores.items() if hit[1] >= MIN_MATCH_SCORE]
        return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:k]

    def _find_exact_matches(self, text: str, k: int, allowed: Mask | None) -> list[int]:
        """Match without normalization, because ids may differ only in case or punctuation."""
        sorted_codes = self._sorted_codes.data
        for candidate_text in text, text.strip():
            start = bisect_left(sorted_codes, candidate_text, key=self._titles.__getitem__)
            codes = sorted_codes[
                start : bisect_right(
                    sorted_codes, candidate_text, start, key=self._titles.__getitem__
                )
            ]
            if codes:
                break
        return list(islice((code for code in codes if allowed is None or allowed[code]), k))
