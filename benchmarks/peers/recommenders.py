"""The ALS and item-kNN recommenders of implicit. Every `matrix` is users by items."""

import warnings
from functools import partial

from common import THREAD_COUNT
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from implicit.utils import ParameterWarning
from threadpoolctl import threadpool_limits

ALGORITHMS = {
    "ALS": partial(AlternatingLeastSquares, factors=64, random_state=0),
    "cosine": CosineRecommender,
    "BM25": BM25Recommender,
}

warnings.simplefilter("ignore", ParameterWarning)  # BM25 converts its weighted matrix itself.


def fit_recommender(algorithm, matrix, **options):
    # implicit has its own thread pool, and warns about a multithreaded BLAS.
    with threadpool_limits(1, "blas"):
        model = ALGORITHMS[algorithm](num_threads=THREAD_COUNT, **options)
        model.fit(matrix, show_progress=False)
    return model


def create_evaluation_jobs(algorithm, fit_options, matrix, batches, query_options):
    """Return "fit", and "recommend" for after it. A batch is user indices and their histories."""
    model = None

    def fit_model():
        nonlocal model
        model = fit_recommender(algorithm, matrix, **fit_options)

    return {
        "fit": fit_model,
        "recommend": lambda: [model.recommend(*batch, **query_options) for batch in batches],
    }


def create_recommend_latency_jobs(matrix, user_indices):
    """Return jobs that call `recommend` of ALS once per user, on all threads and on one."""
    model = fit_recommender("ALS", matrix)
    histories = [matrix[user_index] for user_index in user_indices]

    def recommend_each(thread_count):
        model.num_threads = thread_count
        for user_index, history in zip(user_indices, histories, strict=True):
            model.recommend(user_index, history)

    def recommend_single_threaded():
        with threadpool_limits(1):
            recommend_each(1)

    return {
        "all threads": partial(recommend_each, THREAD_COUNT),
        "one thread": recommend_single_threaded,
    }


def create_similar_items_latency_jobs(matrix, item_indices, k):
    """Return a job that calls `similar_items` of ALS once per item."""
    model = fit_recommender("ALS", matrix, iterations=3)

    def query_each_item():
        with threadpool_limits(1, "blas"):
            for item_index in item_indices:
                model.similar_items(item_index, k)

    return {"implicit ALS": query_each_item}
