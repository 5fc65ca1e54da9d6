"""Truncated SVD of a sparse matrix, by subspace iteration.

A fixed iteration count bounds the time, and unlike Lanczos it accepts matrices of any rank.
"""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
lazy from threadpoolctl import threadpool_limits

from pathkin.compute.arrays import F32


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread: the rounding of its sums depends on the thread count."""
    return threadpool_limits(1, "blas")  # type: ignore[no-any-return]


def project_rows(matrix: Any, rank: int, iteration_count: int) -> F32:
    """Project the rows of `matrix` onto an approximation of its `rank` leading singular vectors."""
    return np.asarray(matrix @ compute_row_space(matrix, rank, iteration_count), np.float32)


def compute_row_space(matrix: Any, rank: int, iteration_count: int) -> F32:
    """Return an orthonormal basis of about the `rank` leading right singular vectors."""
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], rank), np.float32)
    for _ in range(iteration_count):
        product = matrix.T @ (matrix @ basis)
        axes, singular_values = compute_principal_axes(product)
        basis = product @ (axes / singular_values)
    return basis


def compute_principal_axes(matrix: F32) -> tuple[F32, F32]:
    """Return a tall matrix's right singular vectors and nonzero singular values, largest first."""
    gram = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(matrix), 8192):
        rows = matrix[start : start + 8192].astype(np.float64)
        gram += rows.T @ rows
    eigenvalues, axes = np.linalg.eigh(gram)
    nonzero_indices = np.flatnonzero(eigenvalues > 1e-11 * eigenvalues.max(initial=0))[::-1]
    singular_values = np.sqrt(eigenvalues[nonzero_indices])
    return axes[:, nonzero_indices].astype(np.float32), singular_values.astype(np.float32)
