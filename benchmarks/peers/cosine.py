"""Sparse top-k matrix products of implicit, similaripy and sparse_dot_topn."""

import numpy as np
import similaripy
from common import THREAD_COUNT
from implicit.nearest_neighbours import all_pairs_knn
from sparse_dot_topn import sp_matmul_topn


def create_top_k_jobs(matrix, k):
    """Return each library's lowest-level top-k product of `matrix` with its transpose."""
    transposed = matrix.T.tocsr()
    transposed_float64 = transposed.astype(np.float64)
    return {
        "implicit": lambda: all_pairs_knn(
            transposed_float64, k, show_progress=False, num_threads=THREAD_COUNT
        ),
        "similaripy": lambda: similaripy.dot_product(
            matrix, transposed, k, verbose=False, num_threads=THREAD_COUNT
        ),
        "sparse_dot_topn": lambda: sp_matmul_topn(matrix, transposed, k, n_threads=THREAD_COUNT),
    }
