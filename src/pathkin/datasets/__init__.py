"""Example event logs: a synthetic sample, MovieLens, and generated logs of any size."""

from pathkin.datasets.download import movielens
from pathkin.datasets.generator import generate
from pathkin.datasets.sample_data import sample

__all__ = ["generate", "movielens", "sample"]
