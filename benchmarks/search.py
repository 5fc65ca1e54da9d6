"""Title search compared with RapidFuzz's `process.extract`: latency and top-1 accuracy."""

import re
import time

import numpy as np
import polars as pl
from common import get_data_path, measure_min_seconds, print_table, select_size
from rapidfuzz import fuzz, process, utils

from pathkin.catalog.search import TitleIndex

# QRatio is RapidFuzz's fastest scorer, WRatio its default and most tolerant one.
SCORERS = [fuzz.QRatio, fuzz.token_sort_ratio, fuzz.WRatio]
PERTURBATIONS = ["as written", "words shuffled", "no spaces", "one typing error", "unfinished"]


def read_movielens_titles():
    """Return the films' titles, the most rated first."""
    directory = get_data_path("movielens-small")
    counts = pl.read_csv(directory / "ratings.csv")["movieId"].value_counts()
    films = pl.read_csv(directory / "movies.csv").join(counts, on="movieId")
    return films.sort(["count", "movieId"], descending=[True, False])["title"]


def generate_titles(title_count, real_titles):
    """Return titles of two to five words and a year: real words, and synthetic ones."""
    rng = np.random.default_rng(0)
    words = real_titles.str.extract_all("[A-Za-z]+").explode().drop_nulls()

    def sample_words():
        return words.gather(rng.integers(len(words), size=title_count))

    columns = {}
    for position in range(5):
        synthetic_words = sample_words().str.head(3) + sample_words().str.tail(4).str.to_lowercase()
        word = synthetic_words.zip_with(pl.Series(rng.random(title_count) < 0.2), sample_words())
        columns[str(position)] = word.set(
            pl.Series(rng.random(title_count) < 0.5 * (position > 1)), None
        )
    columns["year"] = "(" + pl.Series(rng.integers(1930, 2025, title_count)).cast(pl.String) + ")"
    joined = pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)
    return pl.DataFrame(columns).select(joined).to_series()


def normalize_title(title):
    """Return the typical query for a title: the article first, no brackets, case or punctuation."""
    text = re.sub(r"^(.*), (The|An?)$", r"\2 \1", title.split(" (")[0])
    return " ".join(utils.default_process(text.replace("'", "")).split())


def perturb_query(text, perturbation, rng):
    if perturbation == "words shuffled":
        return " ".join(rng.permutation(text.split()))
    if perturbation == "no spaces":
        return text.replace(" ", "")
    if perturbation == "unfinished":
        return text[: len(text) - len(text.split()[-1]) // 2]
    if perturbation == "one typing error":
        index = rng.integers(len(text) - 1)
        pair = text[index : index + 2]
        typo = rng.choice([pair[::-1], pair[0], pair[0] + pair, pair[0] + "e"])
        return text[:index] + typo + text[index + 2 :]
    return text


def iter_search_rows(titles, query_count):
    """Yield a row for each method. Any title with the expected normalized form is a hit."""
    rng = np.random.default_rng(1)
    names = [normalize_title(title) for title in titles]
    candidates = [text for text in names if len(text) > 3]
    expected_names = [candidates[row] for row in rng.integers(len(candidates), size=query_count)]
    queries = {
        perturbation: [perturb_query(text, perturbation, rng) for text in expected_names]
        for perturbation in PERTURBATIONS
    }

    def measure_method(method, build_seconds, search_titles):
        accuracy, seconds = {}, []
        for perturbation, texts in queries.items():
            hit_count = 0
            for text, expected in zip(texts, expected_names, strict=True):
                start_time = time.perf_counter()
                codes = search_titles(text)
                seconds.append(time.perf_counter() - start_time)
                hit_count += bool(codes) and names[codes[0]] == expected
            accuracy[perturbation] = f"{hit_count / query_count:.0%}"
        median, p99 = np.percentile(seconds, [50, 99]) * 1000
        return {"method": method, "build s": build_seconds, "ms": median, "p99 ms": p99} | accuracy

    seconds, index = measure_min_seconds(lambda: TitleIndex.from_titles(titles), repeats=1)
    yield measure_method(
        "Pathkin", seconds, lambda text: [code for code, _ in index.search_titles(text, 5)]
    )

    # RapidFuzz gets normalized titles, which is its fastest and most accurate setup.
    for scorer in SCORERS:
        yield measure_method(
            f"RapidFuzz {scorer.__name__}",
            "-",
            lambda text, scorer=scorer: [
                hit[2] for hit in process.extract(text, names, scorer=scorer, limit=5)
            ],
        )


def main():
    generated_count = select_size(1_000_000, smoke=200)
    query_counts = select_size((200, 20), smoke=(3, 3))
    real_titles = read_movielens_titles()
    catalogues = {
        "MovieLens": real_titles,
        "generated": generate_titles(generated_count, real_titles),
    }
    for (label, titles), query_count in zip(catalogues.items(), query_counts, strict=True):
        print_table(
            f"Title search, {len(titles):,} {label} titles: median time of a query on one thread, "
            f"and top-1 accuracy in {query_count} queries per perturbation",
            iter_search_rows(titles, query_count),
        )


if __name__ == "__main__":
    main()
