"""Reorder a prefix of a ranked list by boosted scores."""

import numpy as np

from pathkin.rules.candidates import Candidates
from pathkin.rules.rule_set import Boost

_MIN_DISTANCE = 1e-12


def apply_boosts(
    candidates: Candidates, boosts: list[Boost], *, has_distances: bool, is_complete: bool
) -> Candidates:
    """Return the boosted list, as far as no item beyond the prefix `candidates` could enter it.

    The positive form of a negated distance is 1 / distance. Filler follows all other items, and
    has the positive form 1 / its rank among the filler.
    """
    codes, scores, source_items = candidates
    if not (boosts and len(codes)):
        return candidates
    factors, max_factor = np.ones(len(codes)), 1.0
    for mask, factor in boosts:
        factors[mask[codes]] *= factor
        max_factor *= max(factor, 1.0)
    ranked_count = len(codes) if has_distances else int(np.count_nonzero(scores > 0))
    positive_scores = 1 / (-scores).clip(_MIN_DISTANCE) if has_distances else scores.copy()
    # Methods sort by float32 keys, so their float64 scores can rise in the last bits.
    np.minimum.accumulate(positive_scores, out=positive_scores)
    positive_scores[ranked_count:] = 1 / np.arange(1, len(codes) - ranked_count + 1)
    weights = positive_scores * factors
    is_final = is_complete | (weights >= positive_scores[-1] * max_factor)
    is_final[:ranked_count] |= ranked_count < len(codes)
    rows = np.flatnonzero(is_final)
    rows = rows[np.lexsort((-weights[rows], rows >= ranked_count))]
    boosted_scores = scores / factors if has_distances else scores * factors
    return Candidates(codes, boosted_scores, source_items).select_rows(rows)
