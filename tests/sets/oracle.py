"""A naive implementation of the set score, and generators of test sets."""

import numpy as np
from hypothesis import strategies as st


def compute_score(a, b, weights_a=None, weights_b=None, threshold=1e-6):
    (a, weights_a), (b, weights_b) = _normalize_set(a, weights_a), _normalize_set(b, weights_b)
    cosines = np.maximum(a @ b.T, 0)
    weighted_cosines = cosines * np.minimum(weights_a[:, None], weights_b[None, :])
    total = max(weighted_cosines.max(axis=1).sum(), weighted_cosines.max(axis=0).sum())
    decay = max(
        ((max_cosines > threshold).sum() + 1) / (len(max_cosines) + 1)
        for max_cosines in (cosines.max(0), cosines.max(1))
    )
    return total * decay


def _normalize_set(vectors, weights):
    vectors = np.asarray(vectors, float)
    weights = np.ones(len(vectors)) if weights is None else np.asarray(weights, float)
    vectors, weights = vectors[weights > 0], weights[weights > 0]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1), weights / weights.sum()


def rank_scores(scores, k, allowed=None):
    """Return the top `k` indices with their scores; ties rank the lower index first."""
    order = sorted(range(len(scores)), key=lambda index: (-scores[index], index))
    return [(index, scores[index]) for index in order if allowed is None or index in allowed][:k]


def to_id_score_pairs(hits):
    return [(hit.id, hit.score) for hit in hits]


def generate_sets(seed, set_count, dimensions, max_set_size, distribution="normal"):
    """Return sets and weights, some of them 0. `distribution` selects a hard case for ranking."""
    rng = np.random.default_rng(seed)
    base = rng.normal(size=(max_set_size, dimensions))
    sets, weights = [], []
    for size in rng.integers(1, max_set_size + 1, set_count):
        vectors = rng.normal(size=(size, dimensions))
        if distribution == "integer":  # Ties, zero vectors and cosines of exactly 0.
            vectors = np.round(vectors * min(0.7, 0.3 + 1 / dimensions))
        elif distribution == "duplicates":
            vectors = base[:size] + vectors * rng.choice([0, 1e-7, 1e-4, 1e-2])
        # One large element leaves few quantization levels for the others.
        elif distribution == "outlier":
            vectors[:, 0] *= 100
        set_weights = rng.integers(0, 4, size).astype(float)
        set_weights[rng.integers(size)] += 1
        sets.append(vectors)
        weights.append(set_weights)
    return sets, weights


DISTRIBUTIONS = ["normal", "integer", "duplicates", "outlier"]


def build_collection_strategy(set_counts):
    return st.builds(
        generate_sets,
        st.integers(0, 10_000),
        set_counts,
        st.sampled_from([1, 2, 3, 16, 17, 65, 514]),
        st.sampled_from([1, 3, 7, 20, 35]),
        st.sampled_from(DISTRIBUTIONS),
    )
