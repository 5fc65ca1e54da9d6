"""A small synthetic event log, with real film titles and simulated users."""

from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from pathkin.compute.arrays import build_indptr
from pathkin.validation import validate_integer

_USER_COUNT = 600
_SERIES_COMPLETION_PROBABILITY = 0.8  # Otherwise the user stops after a random film of the series.
_START_TIMESTAMP = 1_577_836_800  # 1 January 2020.
_SECONDS_PER_DAY = 86_400


class _FilmSeries(NamedTuple):
    popularity: int
    genres: str
    titles: list[str]


def sample(*, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return synthetic events (user, item, rating, time) and their items (item, title, genres).

    The films are real; every user, rating and id is synthetic. Users move from one preferred
    genre to another and mostly watch a series in order, so the sample demonstrates the methods
    but does not measure their accuracy.
    """
    rng = np.random.default_rng(validate_integer("seed", seed))
    catalogue = _load_catalogue()
    films = [(title, series.genres) for series in catalogue for title in series.titles]
    items = pl.DataFrame(films, schema=["title", "genres"], orient="row")
    rows = list(_iter_events(catalogue, rng))
    events = pl.DataFrame(rows, schema=["user", "item", "rating", "time"], orient="row")
    events = events.with_columns(
        (pl.col("rating") * 2).round().clip(1, 10) / 2, pl.from_epoch("time", time_unit="s")
    )
    return (
        events.sort("time", maintain_order=True),
        items.select(pl.int_range(1, pl.len() + 1).alias("item"), pl.all()),
    )


def _load_catalogue() -> list[_FilmSeries]:
    lines = files("pathkin.datasets").joinpath("films.txt").read_text("utf-8").splitlines()
    rows = (line.split("; ") for line in lines if not line.startswith("#"))
    return [_FilmSeries(int(popularity), genres, titles) for popularity, genres, *titles in rows]


def _iter_events(
    catalogue: list[_FilmSeries], rng: np.random.Generator
) -> Iterator[tuple[int, int, float, int]]:
    """Yield each user's events, with ratings not yet rounded to multiples of 0.5."""
    series_lengths = np.array([len(series.titles) for series in catalogue])
    first_item_ids = (build_indptr(series_lengths) + 1).tolist()
    for user, series_indices in enumerate(_sample_user_series(catalogue, rng), 1):
        time = _START_TIMESTAMP + int(rng.integers(700 * _SECONDS_PER_DAY))
        user_mean_rating = rng.normal(3.6, 0.3)
        for series_index in series_indices:
            # A shared mean rating gives the films of a series a high cosine similarity.
            series_mean_rating = rng.normal(user_mean_rating, 0.6)
            film_count = len(catalogue[series_index].titles)
            if rng.random() > _SERIES_COMPLETION_PROBABILITY:
                film_count = int(rng.integers(film_count)) + 1
            for film_index in range(film_count):
                mean_gap_seconds = (2 if film_index else 12) * _SECONDS_PER_DAY
                time += _SECONDS_PER_DAY // 8 + int(rng.exponential(mean_gap_seconds))
                # Second films have noisier ratings, so cosine, which ignores order, demotes them.
                rating = rng.normal(series_mean_rating, 0.7 if film_index == 1 else 0.25)
                yield user, first_item_ids[series_index] + film_index, rating, time


def _sample_user_series(catalogue: list[_FilmSeries], rng: np.random.Generator) -> list[list[int]]:
    """Return the series that each user starts, in order: several for each of a few genres."""
    genres_by_series = [series.genres.split("|") for series in catalogue]
    genres = sorted({genre for row in genres_by_series for genre in row})
    popularity = np.array([series.popularity for series in catalogue])
    weights_by_genre = popularity * np.array(
        [[25 if genre in row else 1 for row in genres_by_series] for genre in genres]
    )
    series_by_user = []
    for _ in range(_USER_COUNT):
        series_indices: list[int] = []
        for genre in rng.permutation(len(genres))[: rng.integers(2, 4)]:
            # Sorting by weight / exponential noise is weighted sampling without replacement.
            keys = weights_by_genre[genre] / rng.exponential(size=len(catalogue))
            keys[series_indices] = 0
            series_indices += np.argsort(-keys)[: rng.integers(3, 8)].tolist()
        series_by_user.append(series_indices)
    for rare_series in np.flatnonzero(popularity == 0).tolist():
        # Never the last event, so that the film has an outgoing edge.
        series_by_user[rng.integers(_USER_COUNT)].insert(1, rare_series)
    return series_by_user
