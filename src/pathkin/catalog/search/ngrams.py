"""Hashed n-grams of words. Titles and queries use the same functions."""

import numpy as np

from pathkin.catalog.search.tokenization import normalize_character
from pathkin.compute.arrays import Array, Codes, build_indptr, expand_ranges

_SPACE = np.uint32(ord(" "))


def normalize_code_points(text: str, text_lengths: Array) -> tuple[Codes, Codes]:
    """Normalize concatenated texts of `text_lengths` characters, each ending with a space.

    Returns:
        The code points, with one space after each word, and the text index of each code point.
    """
    code_points = _to_code_points(text)
    distinct_points = np.flatnonzero(np.bincount(code_points))
    replacements = [normalize_character(chr(point)) for point in distinct_points.tolist()]
    length_by_point = np.zeros(distinct_points[-1] + 1, np.int64)
    length_by_point[distinct_points] = [len(replacement) for replacement in replacements]
    replacement_lengths = length_by_point[code_points]
    replacement_points = _to_code_points("".join(replacements))
    normalized = replacement_points[
        expand_ranges(build_indptr(length_by_point)[code_points], replacement_lengths)
    ]
    text_indices = np.arange(len(text_lengths), dtype=np.uint32).repeat(
        np.add.reduceat(replacement_lengths, build_indptr(text_lengths)[:-1])
    )
    keep_mask = normalized != _SPACE
    keep_mask[1:] |= keep_mask[:-1].copy()
    return normalized[keep_mask], text_indices[keep_mask]


def hash_trigrams(code_points: Codes) -> Codes:
    """Hash each code point with its two predecessors, as if two spaces preceded every word."""
    padded = np.concatenate([np.full(2, _SPACE), code_points])
    middle = padded[1:-1]
    first = np.where(middle == _SPACE, _SPACE, padded[:-2])
    return _hash_uint32(_hash_uint32(first * np.uint32(2053) + middle) + code_points)


def hash_cross_word_trigrams(code_points: Codes, text_indices: Codes) -> tuple[Codes, Codes]:
    """Return the hashes and text indices of the trigrams that span a space once it is removed."""
    letter_indices = np.flatnonzero(code_points != _SPACE)
    letter_text_indices = text_indices[letter_indices]
    cross_word_indices = (
        np.flatnonzero(
            (letter_indices[2:] - letter_indices[:-2] > 2)
            & (letter_text_indices[2:] == letter_text_indices[:-2])
        )
        + 2
    )
    return hash_trigrams(code_points[letter_indices])[cross_word_indices], letter_text_indices[
        cross_word_indices
    ]


def hash_anagrams(code_points: Codes) -> tuple[Codes, Array]:
    """Return an order-independent hash of each word's letters, and each word's end index.

    A transposition can change every trigram of a short word, but it preserves this hash.
    """
    word_ends = np.flatnonzero(code_points == _SPACE)
    cumulative_hashes = np.cumsum(_hash_uint32(code_points), dtype=np.uint32)[word_ends]
    return np.diff(cumulative_hashes, prepend=np.uint32(0)), word_ends


def _to_code_points(text: str) -> Codes:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _hash_uint32(values: Array) -> Codes:
    hashes: Codes = values * np.uint32(0x9E3779B1)
    hashes ^= hashes >> np.uint32(15)
    hashes *= np.uint32(0x85EBCA6B)
    hashes ^= hashes >> np.uint32(13)
    return hashes
