"""Measure delimited text in one pass, to determine whether Polars parses it correctly."""

import codecs
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathkin.tables.fallback_parser import DelimitedLayout
from pathkin.tables.files import FileContent, open_content

_BLOCK_BYTES = 1 << 18  # Fits in the CPU cache.
_WHITESPACE_LEAD_BYTES = (b"\t", b"\xc2", b"\xe2", b"\xe3")
_QUOTE, _LINE_FEED, _CARRIAGE_RETURN, _SPACE = b'"\n\r '


@dataclass(slots=True)
class TextStatistics:
    """Counts over the data rows.

    Attributes:
        quoted_newline_count: Line endings within quoted values.
        has_capital_n: Whether the letter occurs that all null markers contain.
        has_other_whitespace: Whether the lead byte of whitespace other than a space occurs.
        has_malformed_quotes: Whether a quoted value is unclosed or has text after its closing
            quote. Polars would read `"a" and "b"` as `a and b`.
    """

    byte_count: int = 0
    line_count: int = 0
    quoted_newline_count: int = 0
    space_count: int = 0
    has_quotes: bool = False
    has_capital_n: bool = False
    has_other_whitespace: bool = False
    has_malformed_quotes: bool = False


def measure_text(content: FileContent, layout: DelimitedLayout) -> TextStatistics:
    """Measure the lines of `content` after `layout.skip_lines`."""
    statistics = TextStatistics()
    separator = layout.separator.encode()
    is_in_quotes = False
    with open_content(content) as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        for _ in range(layout.skip_lines):
            file.readline(_BLOCK_BYTES)
        while block := file.read(_BLOCK_BYTES) + file.readline():
            data = np.frombuffer(block, np.uint8)
            is_newline = data == (_LINE_FEED if b"\n" in block else _CARRIAGE_RETURN)
            statistics.byte_count += len(block)
            statistics.line_count += int(np.count_nonzero(is_newline)) + (not is_newline[-1])
            statistics.has_capital_n |= b"N" in block
            if separator != b" " and b" " in block:
                statistics.space_count += int(np.count_nonzero(data == _SPACE))
            statistics.has_other_whitespace |= any(
                lead_byte != separator and lead_byte in block
                for lead_byte in _WHITESPACE_LEAD_BYTES
            )
            if not layout.quoted or not (is_in_quotes or b'"' in block):
                continue
            statistics.has_quotes = True
            is_quote = data == _QUOTE
            word_count = len(block) // 64 + 1
            quotes = _pack_bits(is_quote, word_count)
            quoted = _compute_quoted_bits(quotes, is_in_quotes)
            statistics.quoted_newline_count += int(
                np.bitwise_count(quoted & _pack_bits(is_newline, word_count)).sum()
            )
            is_boundary = is_quote  # Modified in place, to avoid allocations.
            is_boundary |= is_newline
            is_boundary |= data == separator[0]
            if b"\r" in block:
                is_boundary |= data == _CARRIAGE_RETURN
            precedes_boundary = _pack_bits(is_boundary[1:], word_count)
            if (quotes & ~quoted & ~precedes_boundary).any():
                # Quotes within an unquoted value, as in `a "b" c`, are valid.
                statistics.has_malformed_quotes |= _has_text_after_quoted_value(
                    b'"' * is_in_quotes + block, separator
                )
            is_in_quotes = bool(quoted[-1] >> 63)
    statistics.has_malformed_quotes |= is_in_quotes
    return statistics


def _pack_bits(mask: NDArray[np.bool_], word_count: int) -> NDArray[np.uint64]:
    data = np.packbits(mask, bitorder="little").tobytes()
    return np.frombuffer(data.ljust(word_count * 8, b"\0"), "<u8")


def _compute_quoted_bits(quotes: NDArray[np.uint64], is_in_quotes: bool) -> NDArray[np.uint64]:
    """Return the prefix XOR of `quotes`: the bits from each opening quote up to its closing one."""
    quoted = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        quoted ^= quoted << shift
    parities = quoted >> 63
    carries = np.bitwise_xor.accumulate(parities) ^ parities ^ np.uint64(is_in_quotes)
    quoted ^= -carries  # Unsigned negation turns 1 into 64 set bits.
    return quoted


def _has_text_after_quoted_value(block: bytes, separator: bytes) -> bool:
    boundary = re.escape(separator) + rb"\r\n"
    return bool(re.search(rb'"(?<![^%b]")(?:[^"]++|"")*+"[^%b]' % (boundary, boundary), block))
