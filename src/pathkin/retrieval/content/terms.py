"""Convert titles and attributes to hashed terms: words, character n-grams and attribute values."""

import re
from typing import Any, Literal

import numpy as np
import xxhash
lazy import polars as pl
lazy from scipy import sparse

from pathkin.catalog.search.tokenization import normalize_character
from pathkin.compute.arrays import Array, build_indptr

ColumnRole = Literal["text", "category", "amount"]

_MAX_CHARS = 300  # Per cell.
_MAX_LIST_VALUES = 32
_NGRAM_LENGTH = 4
_MAX_NGRAMS = 40  # Per word. Scripts without spaces, such as Thai, have long words.
_NGRAM_WEIGHT = 1.0  # The norm of a word's n-grams, relative to the word.
_VALUE_WEIGHT = 1.0  # An attribute value, relative to a word of the title.
_ATTRIBUTE_WORD_WEIGHT = 0.5
_MAX_CATEGORY_WORDS = 4  # A column with more words per value on average is free text.

_URL = r"(?i)\S+://\S*|\bwww\.\S+|\S+\.(?:jpe?g|png|gif|webp|avif|svg|html?|pdf)\b\S*"
_BOOLEAN_OR_DATE = r"(?i)^(?:true|false|yes|no|[tfyn]|\d{4}-\d\d-\d\d.*)$"
_SINGLE_CJK_CHARACTER = r"^[\p{Han}\p{Hiragana}\p{Katakana}]$"
_VOLATILE_NAME = re.compile(
    r"stock|inventory|quantity|qty|availab|status|discount|sold|updated|modified"
)
# Numbers are used only under these names: any other number may be a quantity or a counter.
_AMOUNT_NAME = re.compile(r"price|cost")
_CATEGORY_NAME = re.compile(
    r"year|categor|brand|genre|type|group|class|department|aisle|author|artist|tag"
)


def detect_column_roles(table: pl.DataFrame) -> dict[str, ColumnRole]:
    """Return the role of each column of `table` that describes content."""
    roles: dict[str, ColumnRole] = {"title": "text"}
    for name in table.columns[2:]:
        if role := _detect_column_role(table[name]):
            roles[name] = role
    return roles


def _detect_column_role(column: pl.Series) -> ColumnRole | None:
    name = column.name.casefold()
    if _VOLATILE_NAME.search(name) or column.dtype == pl.Boolean or column.dtype.is_temporal():
        return None
    values = _split_values(column)["value"]
    if values.is_empty() or values.str.contains(_BOOLEAN_OR_DATE).all():
        return None
    if not values.cast(pl.Float64, strict=False).has_nulls():
        if _AMOUNT_NAME.search(name):
            return "amount"
        return "category" if _CATEGORY_NAME.search(name) else None
    space_count = values.str.count_matches(" ", literal=True).sum()
    if space_count >= _MAX_CATEGORY_WORDS * len(values):
        return "text"
    if values.n_unique() < len(values):
        return "category"
    # Distinct values without spaces are identifiers, unless their script has no spaces.
    return "text" if space_count or values.str.contains(r"[^\x00-\x7f]").any() else None


def select_content(table: pl.DataFrame, roles: dict[str, ColumnRole]) -> pl.DataFrame:
    """Return the columns in `roles`, without the titles that repeat the id."""
    table = table.with_columns(pl.lit(None).alias(name) for name in roles if name not in table)
    title = pl.col("title").cast(pl.String)
    table = table.with_columns(title=pl.when(title != pl.col("id").cast(pl.String)).then(title))
    return pl.DataFrame([table[name] for name in roles])


def count_terms(content: pl.DataFrame, roles: dict[str, ColumnRole]) -> tuple[Any, Array]:
    """Return a CSR matrix of term weights per row of `content`, and its columns' sorted hashes."""
    tokens = (
        pl.concat(_extract_tokens(column, roles[column.name]) for column in content)
        .group_by("row", "token")
        .agg(pl.col("weight").max())
    )
    vocabulary = tokens["token"].unique().sort()
    token_codes = tokens["token"].cast(pl.Enum(vocabulary)).to_physical().to_numpy()
    token_matrix = sparse.csr_array(
        (tokens["weight"].to_numpy(), (tokens["row"].to_numpy(), token_codes)),
        shape=(len(content), len(vocabulary)),
    )
    token_matrix.sort_indices()  # Fixes the order of summation.
    term_matrix, hashes = _expand_tokens(vocabulary.to_list())
    return token_matrix @ term_matrix, hashes


def _split_values(column: pl.Series) -> pl.DataFrame:
    """Return the row and the text of each non-empty value. `|` separates the values of a text."""
    if column.dtype.is_numeric():
        column = column.cast(pl.Float64)  # 7 and 7.0 are one value.
    if not isinstance(column.dtype, pl.List | pl.Array):
        column = column.cast(pl.String).str.split("|")
    lists = column.cast(pl.List(pl.String)).list.head(_MAX_LIST_VALUES)
    value = pl.col("value").str.replace_all(_URL, " ").str.strip_chars().str.head(_MAX_CHARS)
    values = lists.to_frame("value").with_row_index("row").explode("value")
    return values.with_columns(value).filter(pl.col("value") != "")


def _normalize_texts(texts: pl.Series) -> pl.Series:
    characters = set[str]().union(*texts.unique().to_list())
    replacements = {old: new for old in characters if (new := normalize_character(old)) != old}
    return texts.str.replace_many(replacements) if replacements else texts


def _extract_tokens(column: pl.Series, role: ColumnRole) -> pl.DataFrame:
    """Return row, token and weight. A token with a space has no n-grams."""
    values, value = _split_values(column), pl.col("value")

    def select_tokens(frame: pl.DataFrame, token: pl.Expr, weight: float) -> pl.DataFrame:
        return frame.select("row", token=token, weight=pl.lit(weight, pl.Float32)).drop_nulls()

    prefix = pl.lit(f"{column.name.casefold()} = ")
    if role == "amount":
        octave = value.cast(pl.Float64, strict=False).log(2).floor().cast(pl.Int64, strict=False)
        return select_tokens(values, prefix + octave.cast(pl.String), _VALUE_WEIGHT)
    word_lists = _normalize_texts(values["value"]).str.extract_all(r"\S+")
    values = values.with_columns(value=word_lists).filter(value.list.len() > 0)
    words = values.explode("value")
    word_weight = 1.0 if column.name == "title" else _ATTRIBUTE_WORD_WEIGHT
    # Each Chinese or Japanese character is a word, and adjacent ones form a bigram.
    is_cjk = value.str.contains(_SINGLE_CJK_CHARACTER)
    starts_bigram = is_cjk & is_cjk.shift(-1) & (pl.col("row") == pl.col("row").shift(-1))
    frames = [
        select_tokens(
            words, pl.when(starts_bigram).then(value + " " + value.shift(-1)), word_weight
        )
    ]
    if role == "category":
        frames.append(select_tokens(values, prefix + value.list.join(" "), _VALUE_WEIGHT))
        words = words.filter(value.str.contains(r"\D"))
    return pl.concat([*frames, select_tokens(words, value, word_weight)])


def _expand_tokens(tokens: list[str]) -> tuple[Any, Array]:
    """Return a CSR matrix of tokens by terms, and the terms' sorted hashes."""
    term_hashes: list[int] = []
    row_lengths = np.empty(len(tokens), np.int64)
    for index, token in enumerate(tokens):
        terms = [f"={token}"]
        if len(token) > 2 and " " not in token and not any(map(str.isdigit, token)):
            padded = f"<{token}>"
            ngram_count = min(len(padded) - _NGRAM_LENGTH + 1, _MAX_NGRAMS)
            terms += [padded[start : start + _NGRAM_LENGTH] for start in range(ngram_count)]
        term_hashes += [xxhash.xxh3_64_intdigest(term.encode()) for term in terms]
        row_lengths[index] = len(terms)
    hashes, columns = np.unique(np.array(term_hashes, np.uint64), return_inverse=True)
    indptr = build_indptr(row_lengths)
    weights = np.repeat(_NGRAM_WEIGHT / np.sqrt((row_lengths - 1).clip(1)), row_lengths)
    weights[indptr[:-1]] = 1
    shape = len(tokens), len(hashes)
    return sparse.csr_array((weights.astype(np.float32), columns, indptr), shape=shape), hashes
