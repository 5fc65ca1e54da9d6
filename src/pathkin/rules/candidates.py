"""A prefix of one query's ranked list."""

from typing import NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, Array, Codes


class Candidates(NamedTuple):
    codes: Codes
    scores: F64
    source_items: Codes

    def select_rows(self, rows: Array | slice) -> Candidates:
        return Candidates(self.codes[rows], self.scores[rows], self.source_items[rows])

    def drop_codes(self, codes: Array) -> Candidates:
        return self.select_rows(~np.isin(self.codes, codes)) if len(codes) else self


def concatenate_candidates(*parts: Candidates) -> Candidates:
    return Candidates._make(map(np.concatenate, zip(*parts, strict=True)))
