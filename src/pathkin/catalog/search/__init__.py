"""Fuzzy title search: n-grams select candidates, which are then scored token by token."""

from pathkin.catalog.search.index import TitleIndex
from pathkin.catalog.search.matching import CONFIDENT_MATCH_SCORE

__all__ = ["CONFIDENT_MATCH_SCORE", "TitleIndex"]
