"""Normalize titles and queries, and split them into tokens."""

import re
import unicodedata
from functools import lru_cache

MAX_CHARS = 300  # Only exact matching reads more of a title or a query.

# Words that a query can omit or add without referring to a different title.
STOP_WORDS = frozenset({"a", "an", "and", "of", "part", "the", "to", "vol"})

_NUMERALS = (
    "i ii iii iv v vi vii viii ix x xi xii",
    "one two three four five six seven eight nine ten eleven twelve",
)
DIGITS_BY_NUMERAL = {
    word: str(value) for row in _NUMERALS for value, word in enumerate(row.split(), 1)
}

# Unicode does not decompose these letters. Apostrophes are deleted, so "Ocean's" is one token.
_TRANSLITERATIONS = str.maketrans(
    {
        "æ": "ae",
        "œ": "oe",
        "ø": "o",
        "ł": "l",
        "đ": "d",
        "ð": "d",
        "þ": "th",
        "ı": "i",
        "&": " and ",
    }
    | dict.fromkeys("'’‘ʼ`", "")
)
# Accents, and optional Hebrew and Arabic vowel points. In other scripts, marks are significant.
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\ufe00-\ufe0f]")
# Chinese and Japanese have no spaces, so each character is a token.
_CJK_CHARACTER = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_BRACKETS = re.compile(r"[(\[]\s*(?:a\.k\.a\.)?([^()\[\]]*)[)\]]")
_TRAILING_ARTICLE = re.compile(
    r"^(.*?), (the|an?|l[aeo]s?|l'|el|il|un[ae]?|de[rn]?|die|das|det|ein|en|o)\s*(?=$|:)",
    re.IGNORECASE,
)


@lru_cache(maxsize=1 << 16)
def normalize_character(char: str) -> str:
    """Return `char` without case or accents. Punctuation becomes a space.

    Per-character normalization lets one small lookup table process a whole catalogue.
    """
    decomposed = unicodedata.normalize("NFKD", char).casefold().translate(_TRANSLITERATIONS)
    normalized = "".join(
        character
        if unicodedata.category(character)[0] in "LMN" or unicodedata.category(character) == "So"
        else " "
        for character in _ACCENT.sub("", decomposed)
    )
    # Symbols are separate tokens too: "Alien³" is "alien 3", and "Lego™" is "lego tm".
    is_separate_token = unicodedata.category(char) in ("No", "So") or _CJK_CHARACTER.match(
        normalized
    )
    return (
        f" {' '.join(normalized) if _CJK_CHARACTER.match(normalized) else normalized} "
        if is_separate_token
        else normalized
    )


def tokenize_text(text: str) -> list[str]:
    """Return the normalized tokens of `text`, with a trailing article ("Matrix, The") first."""
    return "".join(map(normalize_character, _TRAILING_ARTICLE.sub(r"\2 \1", text))).split()


def tokenize_title(title: str) -> list[list[str]]:
    """Return the tokens outside brackets, then the tokens of each bracketed section."""
    sections = _BRACKETS.split(title[:MAX_CHARS])
    return [tokenize_text(" ".join(sections[::2])), *map(tokenize_text, sections[1::2])]
