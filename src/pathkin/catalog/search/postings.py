"""An inverted n-gram index that selects the candidate titles for a query."""

from typing import NamedTuple

import numpy as np
lazy import polars as pl

from pathkin.catalog.search import ngrams
from pathkin.catalog.search.tokenization import MAX_CHARS
from pathkin.compute.arrays import Array, Codes, Mask, Offsets

_TITLES_PER_BLOCK = 2048  # Small enough that the temporary arrays stay in the CPU cache.
# Above this limit the most frequent n-grams, which are the least selective, are skipped.
_MAX_POSTINGS_PER_QUERY = 600_000
_WHOLE_WORD_WEIGHT = 3  # Relative to one trigram.


class Postings(NamedTuple):
    """An inverted index from n-gram hashes to title codes."""

    grams: Codes  # Distinct and sorted.
    indptr: Offsets  # The offset of each n-gram's titles in `codes`.
    codes: Codes
    title_lengths: Array  # Each title's normalized length, at most 255.

    @classmethod
    def from_titles(cls, titles: pl.Series) -> Postings:
        """Index `titles`, which must contain no nulls."""
        terminated_titles = titles.str.head(MAX_CHARS) + " "
        title_lengths = np.zeros(len(titles), np.uint8)
        blocks = [np.empty(0, np.uint64)]
        for start in range(0, len(titles), _TITLES_PER_BLOCK):
            block = terminated_titles.slice(start, _TITLES_PER_BLOCK)
            code_points, text_indices = ngrams.normalize_code_points(
                block.str.join("").item(), block.str.len_chars().to_numpy()
            )
            word_hashes, word_ends = ngrams.hash_anagrams(code_points)
            block_lengths = np.bincount(text_indices, minlength=len(block))
            title_lengths[start : start + _TITLES_PER_BLOCK] = block_lengths.clip(max=255)
            for hashes, rows in (
                (ngrams.hash_trigrams(code_points), text_indices),
                ngrams.hash_cross_word_trigrams(code_points, text_indices),
                (word_hashes, text_indices[word_ends]),
            ):
                blocks.append(hashes.astype(np.uint64) << np.uint64(32) | (rows + np.uint32(start)))
        pairs = np.concatenate(blocks)
        del blocks
        pairs.sort()
        pairs = pairs[_mark_run_starts(pairs)]
        codes = pairs.astype(np.uint32)
        pairs >>= np.uint64(32)
        starts = np.flatnonzero(_mark_run_starts(pairs))
        return cls(
            pairs[starts].astype(np.uint32), np.append(starts, len(codes)), codes, title_lengths
        )

    def find_candidates(
        self, words: list[str], candidate_count: int, allowed: Mask | None
    ) -> set[int]:
        """Return the union of the top `candidate_count` titles of three scoring passes."""
        text = " ".join(words) + " "
        code_points, text_indices = ngrams.normalize_code_points(text, np.array([len(text)]))
        trigrams = ngrams.hash_trigrams(code_points)
        cross_word_trigrams, _ = ngrams.hash_cross_word_trigrams(code_points, text_indices)
        word_hashes, _ = ngrams.hash_anagrams(code_points)
        scores = np.zeros(len(self.title_lengths), np.int16)

        # The last word may be a prefix, so the first pass omits the hashes that include its end.
        prefix_trigrams = np.append(trigrams[:-1], cross_word_trigrams)
        self._accumulate_gram_scores(scores, prefix_trigrams, 1, allowed)
        self._accumulate_gram_scores(scores, word_hashes[:-1], _WHOLE_WORD_WEIGHT, allowed)
        rows = _select_high_score_rows(scores, candidate_count)
        candidates = _select_top_rows(rows, scores[rows], candidate_count)

        self._accumulate_gram_scores(scores, trigrams[-1:], 1, allowed)
        self._accumulate_gram_scores(scores, word_hashes[-1:], _WHOLE_WORD_WEIGHT, allowed)
        rows = _select_high_score_rows(scores, candidate_count)
        candidates |= _select_top_rows(rows, scores[rows], candidate_count)

        # The query may be the full title of an unpopular item, so this pass favours short titles.
        query_length = np.float32(len(code_points))
        normalized_scores = scores[rows] / (self.title_lengths[rows] + 2 * query_length)
        return candidates | _select_top_rows(rows, normalized_scores, candidate_count)

    def _accumulate_gram_scores(
        self, scores: Array, hashes: Codes, weight: int, allowed: Mask | None
    ) -> None:
        hashes = np.unique(hashes)
        rows = self.grams.searchsorted(hashes)
        rows = rows[self.grams.take(rows, mode="clip") == hashes]
        remaining_postings = _MAX_POSTINGS_PER_QUERY
        posting_lists = (self.codes[slice(*self.indptr[row : row + 2])] for row in rows)
        for codes in sorted(posting_lists, key=len):
            np.add.at(scores, codes if allowed is None else codes[allowed[codes]], np.int16(weight))
            remaining_postings -= len(codes)
            if remaining_postings < 0:
                break


def _mark_run_starts(sorted_values: Array) -> Mask:
    """Return a mask of the first element of each run of equal values."""
    run_start_mask = np.ones(len(sorted_values), np.bool_)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=run_start_mask[1:])
    return run_start_mask


def _select_high_score_rows(scores: Array, candidate_count: int) -> Array:
    """Return the rows above half the maximum score, or above a quarter if those are too few."""
    rows = np.flatnonzero(scores > scores.max() // 2)
    return rows if len(rows) >= candidate_count else np.flatnonzero(scores > scores.max() // 4)


def _select_top_rows(rows: Array, values: Array, candidate_count: int) -> set[int]:
    """Return the `candidate_count` rows with the highest values. Earlier rows win ties."""
    if len(rows) <= candidate_count:
        return set(rows.tolist())
    threshold = np.sort(values)[-candidate_count]
    rows_above_threshold = rows[values > threshold]
    return {
        *rows_above_threshold.tolist(),
        *rows[values == threshold][: candidate_count - len(rows_above_threshold)].tolist(),
    }
