import numpy as np
import pytest
from ranker.generated_logs import generate_funnel_log

import pathkin
from pathkin.ranker import training
from pathkin.ranker.examples import TrainingExamples
from pathkin.ranker.features import exclude_feature_groups
from pathkin.ranker.features.layout import FEATURE_COUNT, LAYOUT, LOG_FEATURE_COUNT
from pathkin.ranker.network import HIDDEN_UNITS, compute_logits


def compute_ndcg(model, held_out_events):
    hits = model.recommend_batch(held_out_events["user"], k=10, repeats=True)
    ranks = hits.join(held_out_events, left_on=["query", "id"], right_on=["user", "item"])["rank"]
    return (1 / np.log2(ranks.to_numpy() + 1)).sum() / len(held_out_events)


def test_trained_network_outperforms_untrained_network(trained_model, generated_split, monkeypatch):
    _, held_out_events = generated_split
    ranker = trained_model._state.ranker
    trained_ndcg = compute_ndcg(trained_model, held_out_events)
    output_weights = np.zeros_like(ranker.network.output_weights)  # Their initial value.
    for baseline in (ranker.network._replace(output_weights=output_weights), None):
        monkeypatch.setattr(ranker, "network", baseline)
        assert trained_ndcg > 1.3 * compute_ndcg(trained_model, held_out_events) > 0


def test_logits_match_matrix_product(trained_model):
    network, rng = trained_model._state.ranker.network, np.random.default_rng(0)
    rows = rng.random((20, FEATURE_COUNT), np.float32)
    rows[::2, 40:64] = 0  # The kernel skips blocks of zeros.
    inputs = rows.astype(float)
    prior_logits = 0.5 * np.log(inputs[:, LAYOUT.get_columns("heuristic").score])
    mantissas, exponents = np.frexp(1 + network.gains * inputs[:, :LOG_FEATURE_COUNT])
    inputs[:, :LOG_FEATURE_COUNT] = exponents + 2 * mantissas - 2  # Piecewise linear log2.
    inputs = inputs.clip(*network.bounds)
    expected = (inputs @ network.weights + network.biases).clip(0) @ network.output_weights
    logits = np.empty(len(rows), np.float32)
    compute_logits(network, rows, np.empty(HIDDEN_UNITS, np.float32), logits)
    assert logits == pytest.approx(prior_logits + expected, rel=1e-3, abs=1e-3)


def test_subnormal_feature_gives_finite_network():
    rows = np.random.default_rng(0).random((1000, FEATURE_COUNT), np.float32)
    rows[:, 0] = [0, 1e-42] * 500
    labels = np.float32([1, 0] * 500)
    examples = TrainingExamples(np.full(500, 2), rows, np.zeros_like(labels), labels)
    assert all(np.isfinite(array).all() for array in training.train_network(examples))


def test_excluded_group_has_zero_weights():
    with exclude_feature_groups("paths"):
        model = pathkin.fit(generate_funnel_log(), parts=["ranker"])
    weights = model._state.ranker.network.weights
    assert not weights[list(LAYOUT.get_columns("paths"))].any()
    assert weights[list(LAYOUT.get_columns("heuristic"))].all()


def compute_loss(parameters, lists):
    """Return the cross-entropy of the positives in `lists`, averaged with their labels."""
    weights, biases, output_weights = parameters
    losses, all_labels = [], []
    for rows, logit_offsets, labels in lists:
        logits = np.maximum(rows @ weights + biases, 0) @ output_weights + logit_offsets
        losses.extend(np.log(np.exp(logits).sum()) - logits)
        all_labels.extend(labels)
    return np.average(losses, weights=all_labels)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    list_lengths = np.array([3, 1, 5, 2])
    labels = np.array([0, 1, 0, 1, 3**-0.5, 0, 3**-0.5, 3**-0.5, 0, 1, 0])
    examples = TrainingExamples(list_lengths, rng.normal(size=(11, 6)), rng.normal(size=11), labels)
    parameters = [rng.normal(size=shape) for shape in ((6, 4), 4, 4)]
    batch = [[4, 5, 6, 7, 8], [0, 1, 2], [3]]  # Three of the four lists, shuffled.
    lists = [[column[rows] for column in examples[1:]] for rows in batch]
    gradients = training._compute_gradients(
        parameters, examples, np.concatenate(batch), list_lengths[[2, 0, 1]]
    )
    step = 1e-6
    for parameter, actual in zip(parameters, gradients, strict=True):
        expected = np.zeros_like(parameter)
        for index, value in np.ndenumerate(parameter):
            for sign in (1, -1):
                parameter[index] = value + sign * step
                expected[index] += sign * compute_loss(parameters, lists) / (2 * step)
            parameter[index] = value
        assert expected.any()
        assert actual == pytest.approx(expected, abs=1e-7)
