"""Similarity of sets of weighted vectors, and exact top-k search. It needs no event log."""

from pathkin.sets.index import SetIndex
from pathkin.sets.pair import Explanation, Match, explain_pair, matrix_similarity, set_similarity

__all__ = [
    "Explanation",
    "Match",
    "SetIndex",
    "explain_pair",
    "matrix_similarity",
    "set_similarity",
]
