import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathkin import ConfigError, InputError
from pathkin.catalog.search import CONFIDENT_MATCH_SCORE, TitleIndex

TITLES = [
    "Aliens (1986)",
    "Toy Story 2 (1999)",
    "Back to the Future Part II (1989)",
    "Matrix Reloaded, The (2003)",
    "Toy Story (1995)",
    "Back to the Future (1985)",
    "Alien (1979)",
    "Matrix, The (1999)",
    "Amélie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
    "Seven (a.k.a. Se7en) (1995)",
    "Spider-Man (2002)",
    "Ocean's Eleven (2001)",
    "Titanic (1997)",
    "Titanic (1953)",
    "Fast & Furious (2009)",
    "Ирония судьбы, или С лёгким паром!",
    "千と千尋の神隠し",
    "기생충",
    "Ο Θίασος",
    "दिलवाले दुल्हनिया ले जायेंगे",
    "Große Smørrebrød",
    "Acme XR-500 Wireless Mouse, black",
    "Acme XR-5000 Wireless Mouse, white",
    "X (2022)",
    None,
]


def build_index(titles):
    return TitleIndex.from_titles(pl.Series(titles, dtype=pl.String))


@pytest.fixture(scope="module")
def index():
    return build_index(TITLES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("alien", "Alien (1979)"),
        ("ailen", "Alien (1979)"),
        ("toy story", "Toy Story (1995)"),
        ("TOYSTORY 2", "Toy Story 2"),
        ("future back", "Back to the Future (1985)"),
        ("bakc to the futrue", "Back to the Future (1985)"),
        ("back to the future 2", "Back to the Future Part II"),
        ("futureback", "Back to the Future (1985)"),
        ("the matrix", "Matrix, The"),
        ("thematrix", "Matrix, The"),
        ("matrix rel", "Matrix Reloaded"),
        ("amelie", "Amélie"),
        ("ame\u0301lie", "Amélie"),
        ("le fabuleux destin", "Amélie"),
        ("se7en", "Seven"),
        ("spiderman", "Spider-Man"),
        ("oceans 11", "Ocean's"),
        ("titanic", "Titanic (1997)"),
        ("titanic 1953", "Titanic (1953)"),
        ("fast and furious", "Fast &"),
        ("с легким паром", "Ирония"),
        ("千尋の神隠し", "千と"),
        ("기생", "기생충"),
        ("ΘΙΑΣΟΣ", "Ο Θίασος"),
        ("दुल्हनिया", "दिलवाले"),
        ("grosse smorrebrod", "Große"),
        ("mouse xr5000", "Acme XR-5000 "),
        ("xr 500", "Acme XR-500 "),
    ],
)
def test_expected_title_is_confident_top_hit(index, text, expected):
    code, score = index.search_titles(text, 3)[0]
    assert TITLES[code].startswith(expected)
    assert score >= CONFIDENT_MATCH_SCORE


@pytest.mark.parametrize("text", ["", "  ", "?!", "qzxwv", "asdfgh jkl", "999999", "\ud800\0"])
def test_unmatched_query_returns_no_hits(index, text):
    assert index.search_titles(text, 5) == []


@pytest.mark.parametrize(
    "text", ["toy story 5", "1995", "10", "the", "al", "alien covenant", "xr-50"]
)
def test_partial_match_is_not_confident(index, text):
    assert all(score < CONFIDENT_MATCH_SCORE for _, score in index.search_titles(text, 5))


@pytest.mark.parametrize("text", ["999999", "9999", "007", "12.5", "B00004TMF", "B00004TMFF"])
def test_unknown_id_is_not_confident_match(text):
    index = build_index(["99999", "9999990", "999998", "7", "125", "B00004TMFE", "999999 2"])
    assert all(score < CONFIDENT_MATCH_SCORE for _, score in index.search_titles(text, 5))


@given(st.lists(st.text(max_size=8) | st.text("aA-1 (", max_size=4), max_size=20))
def test_exact_match_ranks_first(titles):
    index = build_index(titles)
    for title in filter(str.strip, titles):
        hits = index.search_titles(title, 5)
        assert hits[0] == (titles.index(title), 1)
        assert hits == sorted(hits, key=lambda hit: (-hit[1], hit[0]))
        assert all(0 < score <= 1 for _, score in hits)


def test_integer_ids_are_searchable():
    index = TitleIndex.from_titles(pl.Series(np.arange(20_000)[::-1]))
    assert index.search_titles(" 12 ", 1) == [(19_987, 1)]


def test_popular_partial_matches_do_not_displace_full_match():
    titles = [f"Love Story {number} (1990)" for number in range(5000)] + [
        "Love (2015)",
        "Me and You (2012)",
    ]
    index = build_index(titles)
    assert [code for code, _ in index.search_titles("love", 3)] == [5000, 0, 1]
    assert [code for code, _ in index.search_titles("love sto", 200)] == list(range(200))
    assert index.search_titles("meandyou", 1)[0][0] == 5001
    allowed = np.arange(len(titles)) >= 4998
    assert [code for code, _ in index.search_titles("love story", 2, allowed)] == [4998, 4999]
    assert 0 not in dict(index.search_titles(titles[0], 5, allowed))


def test_k_and_text_are_validated(index):
    assert index.search_titles("alien", 0) == []
    assert len(index.search_titles("titanic", 10**12)) == 2
    with pytest.raises(ConfigError, match="k must be"):
        index.search_titles("alien", -1)
    with pytest.raises(InputError, match="must be a string"):
        index.search_titles(None, 1)


@pytest.mark.parametrize("titles", [[], [None], ["", "!"]])
def test_catalogue_without_tokens_returns_no_hits(titles):
    assert build_index(titles).search_titles("alien", 5) == []


def test_long_text_is_truncated_except_for_exact_match(index):
    assert index.search_titles("alien" + " " * 300 + "toy story " * 10**5, 1)[0][0] == 6
    long_titles = ["word " * 1000 + suffix for suffix in "ab"]
    assert build_index(long_titles).search_titles(long_titles[1], 1) == [(1, 1)]


def test_memory_mapped_search_imports_neither_polars_nor_numba(index, tmp_path):
    for name, array in index.to_arrays().items():
        np.save(tmp_path / name, array)
    script = """
import pathlib, sys, numpy
from pathkin.catalog.search import TitleIndex
maps = {path.stem: numpy.load(path, mmap_mode="r") for path in pathlib.Path().glob("*.npy")}
hits = TitleIndex.from_arrays(maps).search_titles("toy story", 5)
print(hits, {"polars", "numba"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == f"{index.search_titles('toy story', 5)} set()"


def test_movielens_reference_queries(data):
    dataset_directory = data / "movielens-small"
    counts = pl.read_csv(dataset_directory / "ratings.csv")["movieId"].value_counts()
    films = pl.read_csv(dataset_directory / "movies.csv").join(counts, on="movieId")
    titles = films.sort(["count", "movieId"], descending=[True, False])["title"]
    index = TitleIndex.from_titles(titles)
    for text, expected in {
        "future back": "Back to the Future (1985)",
        "the matrix": "Matrix, The (1999)",
        "alien": "Alien (1979)",
        "toy story": "Toy Story (1995)",
        "shawshenk redemtion": "Shawshank Redemption, The (1994)",
        "godfather 2": "Godfather: Part II, The (1974)",
        "jurassic p": "Jurassic Park (1993)",
    }.items():
        assert titles[index.search_titles(text, 1)[0][0]] == expected
    hits = index.search_titles("harrypotter", 5)
    assert [titles[code][:12] for code, _ in hits] == ["Harry Potter"] * 5
