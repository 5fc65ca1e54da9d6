"""Score a title against a query, from 0 to 1.

The score is the matched fraction of the query times a position score. Position scores are coarse
so that equivalent matches tie, and popularity decides between them.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import OSA, LCSseq

from pathkin.catalog.search.tokenization import DIGITS_BY_NUMERAL, STOP_WORDS, tokenize_title

CONFIDENT_MATCH_SCORE = 0.8
"""The minimum score at which the top hit can be selected without confirmation."""

MIN_MATCH_SCORE = 0.35

# Position scores: which words of the title the query matches.
_FULL_NAME_SCORE = 0.99  # 1 is reserved for an exact match.
_CONTENT_WORDS_SCORE = 0.97
_TITLE_PREFIX_SCORE = 0.93
_PHRASE_SCORE = 0.92
_NONCONTIGUOUS_SCORE = 0.9
_BRACKETED_FACTOR = 0.97
_LOW_CONFIDENCE_FACTOR = CONFIDENT_MATCH_SCORE  # Keeps any score below `CONFIDENT_MATCH_SCORE`.

# Match qualities of a single token.
_SPACING_VARIANT_QUALITY = 0.995
_SPELLING_VARIANT_QUALITY = 0.99
_WORD_PREFIX_QUALITY = 0.96
_PLURAL_QUALITY = 0.96
_SUBSTRING_QUALITY = 0.75
_EDIT_COST = 0.55  # In characters.
_MAX_WORDS = 32

# An edited digit can denote another id or another sequel, so such a match is never confident.
_DIGIT = re.compile(r"\d")


class _TokenMatch(NamedTuple):
    """A match of one query token with the title's words `start:stop`."""

    quality: float
    start: int
    stop: int
    is_whole_word: bool = True  # The match starts and ends on word boundaries.
    is_confident: bool = True
    has_typo: bool = False


class _TokenizedTitle:
    """A title's words, concatenated so that matching ignores spaces."""

    def __init__(self, title: str) -> None:
        sections = tokenize_title(title)
        self.words = [word for section in sections for word in section]
        self.text = "".join(self.words)
        self.word_offsets = [0, *accumulate(map(len, self.words))]
        self.word_index_by_offset = {
            offset: index for index, offset in enumerate(self.word_offsets)
        }
        stops = accumulate(map(len, sections))
        self.name_ranges = [
            range(stop - len(section), stop)
            for section_index, (section, stop) in enumerate(zip(sections, stops, strict=True))
            # A bracketed year disambiguates titles, but is not an alternative name.
            if section_index == 0 or not "".join(section).isdigit()
        ]

    def split_token(self, token: str) -> list[str]:
        """Split a token that concatenates words of the title in a different order."""
        if token in self.text or token.isdigit():
            return [token]
        subtokens, remainder = [], token
        while prefixes := [
            word for word in self.words if len(word) > 1 and remainder.startswith(word)
        ]:
            subtokens.append(max(prefixes, key=len))
            remainder = remainder.removeprefix(subtokens[-1])
        return [token] if remainder else subtokens

    def find_best_match(
        self, token: str, matched_words: set[int], *, is_last: bool
    ) -> _TokenMatch | None:
        """Return the highest-quality match of `token` that does not overlap `matched_words`."""
        best_match = None
        for match in self._iter_matches(token, is_last):
            is_better = best_match is None or match.quality > best_match.quality
            if is_better and matched_words.isdisjoint(range(match.start, match.stop)):
                if match.quality == 1:
                    return match
                best_match = match
        return best_match

    def _iter_matches(self, token: str, is_last: bool) -> Iterator[_TokenMatch]:
        start_offset = self.text.find(token)
        while start_offset >= 0:
            stop_offset = start_offset + len(token)
            start = bisect_right(self.word_offsets, start_offset) - 1
            stop = bisect_left(self.word_offsets, stop_offset)
            starts_word = start_offset in self.word_index_by_offset
            ends_word = stop_offset in self.word_index_by_offset
            if starts_word and ends_word:
                yield _TokenMatch(1 if stop - start == 1 else _SPACING_VARIANT_QUALITY, start, stop)
            elif (
                starts_word
                and len(token) > 3
                and self.text[stop_offset : self.word_offsets[stop]] == "s"
            ):
                yield _TokenMatch(
                    _PLURAL_QUALITY, start, stop, is_confident=not _DIGIT.search(token)
                )
            elif starts_word and is_last:
                yield _TokenMatch(
                    _WORD_PREFIX_QUALITY,
                    start,
                    stop,
                    is_whole_word=False,
                    is_confident=not _DIGIT.search(token),
                )
            elif len(token) > 2 and stop - start == 1:
                yield _TokenMatch(
                    _SUBSTRING_QUALITY, start, stop, is_whole_word=False, is_confident=False
                )
            start_offset = self.text.find(token, start_offset + 1)

        if token in DIGITS_BY_NUMERAL or token.isdigit():
            for start, word in enumerate(self.words):
                if DIGITS_BY_NUMERAL.get(word, word) == DIGITS_BY_NUMERAL.get(token, token):
                    yield _TokenMatch(_SPELLING_VARIANT_QUALITY, start, start + 1)
        yield from self._iter_fuzzy_matches(token, is_last)

    def _iter_fuzzy_matches(self, token: str, is_last: bool) -> Iterator[_TokenMatch]:
        token_length = len(token)
        max_edits = (token_length > 2) + (token_length > 6) + (token_length > 13)
        if not max_edits or LCSseq.similarity(token, self.text) < token_length - max_edits:
            return
        for start, start_offset in enumerate(self.word_offsets[:-1]):
            for stop_offset in range(
                start_offset + token_length - max_edits, start_offset + token_length + max_edits + 1
            ):
                if stop_offset in self.word_index_by_offset:
                    title_text = self.text[start_offset:stop_offset]
                    if edit_count := _count_edits(token, title_text, max_edits):
                        quality = 1 - _EDIT_COST * edit_count / max(token_length, len(title_text))
                        is_confident = not _DIGIT.search(token + title_text)
                        stop = self.word_index_by_offset[stop_offset]
                        yield _TokenMatch(
                            quality, start, stop, is_confident=is_confident, has_typo=True
                        )
            if (
                is_last
                and token_length > 4
                and _count_edits(token, self.text[start_offset : start_offset + token_length], 1)
            ):
                stop = min(
                    bisect_left(self.word_offsets, start_offset + token_length), len(self.words)
                )
                quality = _WORD_PREFIX_QUALITY - _EDIT_COST / token_length
                yield _TokenMatch(quality, start, stop, is_whole_word=False, is_confident=False)

    def score_match_positions(self, matches: list[_TokenMatch]) -> float:
        """Return the position score of `matches`, which are in query order."""
        matched_words = {word for match in matches for word in range(match.start, match.stop)}
        is_contiguous = all(
            previous.stop == current.start for previous, current in pairwise(matches)
        )
        position_score = _PHRASE_SCORE if is_contiguous else _NONCONTIGUOUS_SCORE
        if matched_words.isdisjoint(self.name_ranges[0]):
            position_score *= _BRACKETED_FACTOR
        for name_range in self.name_ranges:
            if matched_words.isdisjoint(name_range):
                continue
            unmatched_words = [word for word in name_range if word not in matched_words]
            unmatched_content_words = [
                word for word in unmatched_words if self.words[word] not in STOP_WORDS
            ]
            if not unmatched_content_words and all(match.is_whole_word for match in matches):
                name_score = (
                    _FULL_NAME_SCORE
                    if is_contiguous and not unmatched_words
                    else _CONTENT_WORDS_SCORE
                )
            elif is_contiguous and (
                not unmatched_content_words or matches[0].start < unmatched_content_words[0]
            ):
                name_score = _TITLE_PREFIX_SCORE
            else:
                continue
            position_score = max(
                position_score, name_score * (_BRACKETED_FACTOR if name_range.start else 1)
            )
        return position_score


class TitleQuery:
    """A tokenized query that can be scored against titles."""

    def __init__(self, text: str) -> None:
        self.words = [word for section in tokenize_title(text) for word in section][:_MAX_WORDS]
        self._text = "".join(self.words)

    def score_title(self, title: str) -> float:
        """Return the higher of two scores: for separate tokens and for the concatenated query."""
        tokenized_title = _TokenizedTitle(title)
        tokens = [token for word in self.words for token in tokenized_title.split_token(word)]
        score = self._score_tokens(tokenized_title, tokens, allow_typos=True)
        if len(self.words) > 1 and score < _FULL_NAME_SCORE:
            joined_score = self._score_tokens(tokenized_title, [self._text], allow_typos=False)
            factor = _LOW_CONFIDENCE_FACTOR if self._text.isdigit() else _SPELLING_VARIANT_QUALITY
            score = max(score, joined_score * factor)
        return round(score, 4)

    def _score_tokens(
        self, title: _TokenizedTitle, tokens: list[str], *, allow_typos: bool
    ) -> float:
        """Score `tokens`. Without `allow_typos`, a match with a typo is not confident.

        In a concatenated query, the edits can amount to a whole short word.
        """
        matched_words: set[int] = set()
        matches: list[_TokenMatch] = []
        total_weight = matched_weight = 0.0
        is_confident = True
        for position, token in enumerate(tokens, 1):
            weight = 0.5 if token in STOP_WORDS else max(len(token), 3)
            total_weight += weight
            match = title.find_best_match(token, matched_words, is_last=position == len(tokens))
            if match:
                matched_words.update(range(match.start, match.stop))
                matches.append(match)
                matched_weight += weight * match.quality
                is_confident &= match.is_confident and (allow_typos or not match.has_typo)
            else:
                is_confident &= token in STOP_WORDS
        if not matches:
            return 0
        coverage = matched_weight / total_weight
        position_score = title.score_match_positions(matches)
        is_confident = is_confident and self._is_specific_match(coverage, position_score)
        return coverage * position_score * (1 if is_confident else _LOW_CONFIDENCE_FACTOR)

    def _is_specific_match(self, coverage: float, position_score: float) -> bool:
        """Return whether the query is specific enough to identify an item with these scores."""
        if self._text.isdigit() or self._text in STOP_WORDS:
            # An unknown id must not match a year or a numeral, nor "the" an arbitrary title.
            return coverage == 1 and position_score == _FULL_NAME_SCORE
        if len(self._text) > 4 or coverage >= _SPELLING_VARIANT_QUALITY:
            return True
        # In a short query one edit gives another word, but four characters can be a title prefix.
        return (
            len(self._text) == 4
            and coverage >= _WORD_PREFIX_QUALITY
            and position_score >= _TITLE_PREFIX_SCORE
        )


def _count_edits(query_text: str, title_text: str, max_edits: int) -> int:
    """Return the edit distance, or 0 if the texts are equal or it exceeds `max_edits`."""
    edit_count: int = OSA.distance(query_text, title_text, score_cutoff=max_edits)
    # A three-character query may have a deletion or a transposition; a substitution is ambiguous.
    if edit_count > max_edits or (len(query_text) == 3 and not set(query_text) <= set(title_text)):
        return 0
    return edit_count
