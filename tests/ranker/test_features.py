"""Candidate generation and every feature group, against a naive restatement of their definitions.

The oracle reads only the stored arrays. Its `compute_{group}` methods return one group's values in
column order.
"""

import heapq
import math
from collections import defaultdict

import numpy as np
import pytest
from ranker.naive_profile import Event, NaiveProfile, Query, generate_query, run_profile_kernel

from pathkin.compute.arrays import NO_CODE
from pathkin.ranker import candidates
from pathkin.ranker.content import ContentNeighbours
from pathkin.ranker.features.compute import compute_features
from pathkin.ranker.features.layout import LAYOUT
from pathkin.ranker.features.matrix import allocate_feature_matrix
from pathkin.recommend.trends import FORECAST, LIFT, REPEAT_INTERVAL

AFFINITY_WEIGHTS = np.array([0.5, 1, 0.6, 1])
EMBEDDING_SLICES = slice(0, 128), slice(128, 192)
TIME_SINCE_SNAPSHOT = 123.0


def normalize_vector(vector):
    return vector / (np.linalg.norm(vector) + 1e-12)


def compute_capped_ratio(numerator, denominator):
    return min(numerator / denominator, 10) if denominator else 0


class FeatureOracle:
    def __init__(self, statistics, content, trend_values, trending_items, query):
        self.statistics, self.trend_values, self.query = statistics, trend_values, query
        self.profile = NaiveProfile(query)
        self.sources = self.profile.sources
        self.first_source = self.sources[0].item
        history_items = {event.item for event in query.events}
        self.flagged_items = history_items | set(query.cart)
        self.damping = 1 / np.sqrt(statistics.usage[:, 0].astype(float) + 3)
        self.position_scores = statistics.item_features[:, 0].astype(float)
        self.vectors = statistics.vectors[statistics.vector_row].astype(float)
        self.factors = statistics.factors[statistics.vector_row].astype(float)
        self.pairs = {source.item: self.read_pairs(source.item) for source in self.sources}
        self.path_distances = [self.run_dijkstra(source.item) for source in self.sources[:2]]
        self.history_vectors = [
            sum(source.weights[horizon] * self.vectors[source.item] for source in self.sources)
            for horizon in range(3)
        ]
        first_hop = np.array([self.sum_first_hop(horizon) for horizon in range(3)])
        self.second_hop = np.array([self.sum_second_hop(scores) for scores in first_hop])
        self.scores = [0, 1, 0.3] @ first_hop
        self.scores += [0, 0.5, 0.15] @ self.second_hop * np.sqrt(self.damping)
        self.scores *= trend_values[:, LIFT]
        cooccurrence_total = max(self.scores.sum(), 1e-3)
        self.add_content_scores(content, cooccurrence_total)
        self.add_trending_scores(trending_items, cooccurrence_total)
        top_score = np.delete(self.scores, list(self.profile.statistics)).max()
        for item, row in self.profile.statistics.items():
            self.scores[item] += top_score * (row["medium_count"] + 0.2 * row["slow_count"])
        self.unseen = self.rank_unseen_items(self.scores)[:200]
        seen_items = history_items - query.find_disliked_items() - set(query.cart)
        self.seen = sorted(seen_items, key=lambda item: -self.scores[item])[:100]

    def read_pairs(self, source):
        pairs = slice(*self.statistics.indptr[source : source + 2])
        targets, counts = self.statistics.target[pairs], self.statistics.counts[pairs]
        return dict(zip(targets.tolist(), counts.astype(float), strict=True))

    def rank_unseen_items(self, scores):
        items = set(np.flatnonzero(scores).tolist()) - self.flagged_items
        return sorted(items, key=lambda item: (-scores[item], item))

    def sum_first_hop(self, horizon):
        sums = np.zeros(len(self.damping))
        for index, (source, _, weights) in enumerate(self.sources):
            for item, counts in list(self.pairs[source].items())[: None if index < 8 else 100]:
                sums[item] += weights[horizon] * (counts @ AFFINITY_WEIGHTS) * self.damping[source]
        return sums * np.sqrt(self.damping)

    def sum_second_hop(self, scores):
        sums = np.zeros(len(self.damping))
        source_count, fanout = (40, 60) if len(self.sources) <= 8 else (20, 30)
        for source in self.rank_unseen_items(scores)[:source_count]:
            weight = scores[source] * self.damping[source] ** 2
            for item, counts in list(self.read_pairs(source).items())[:fanout]:
                sums[item] += weight * (counts @ AFFINITY_WEIGHTS)
        return sums

    def add_content_scores(self, content, cooccurrence_total):
        indptr, targets, similarities = content
        self.content_sums = np.zeros((3, len(self.damping)))
        for source, _, weights in self.sources:
            pairs = slice(*indptr[source : source + 2])
            self.content_sums[:, targets[pairs]] += np.outer(weights, similarities[pairs] ** 2)
        self.content_hop = self.sum_second_hop(self.content_sums[1]) * self.damping
        scores = [0, 1, 0.3] @ self.content_sums + 0.3 * self.content_hop
        scores *= self.trend_values[:, LIFT]
        self.scores += 0.3 * cooccurrence_total * scores / (scores.sum() or 1)

    def add_trending_scores(self, trending_items, cooccurrence_total):
        whole_history = self.factors[list(self.profile.statistics)].sum(axis=0)
        recent_history = sum(weights[2] * self.factors[item] for item, _, weights in self.sources)
        self.user_factors = np.array([*map(normalize_vector, (whole_history, recent_history))])
        self.lifts = self.user_factors @ self.factors.T * self.damping**0.8
        forecasts = self.trend_values[trending_items, FORECAST].astype(float)
        mean_lift = np.average(self.lifts.sum(axis=0)[trending_items].clip(0), weights=forecasts)
        self.lifts /= mean_lift
        scale = forecasts.sum() * cooccurrence_total
        for item, forecast in zip(trending_items.tolist(), forecasts, strict=True):
            if item not in self.flagged_items:
                self.scores[item] += scale * forecast * (0.2 + max(self.lifts[:, item].sum(), 0))

    def run_dijkstra(self, source):
        """Return the distances of the 150 items nearest to `source`."""
        statistics, distances, heap = self.statistics, {}, [(0.0, source)]
        while heap and len(distances) <= 150:
            distance, item = heapq.heappop(heap)
            if item not in distances:
                distances[item] = distance
                for edge in range(*statistics.edge_indptr[item : item + 2]):
                    target = int(statistics.edge_target[edge])
                    heapq.heappush(heap, (distance + statistics.edge_length[edge], target))
        del distances[source]
        return distances

    def compute_cooccurrence(self, item):
        last_step_sums, weighted_sums = np.zeros(6), np.zeros((2, 5))
        probabilities, cosines, ages = defaultdict(float), [], []
        for source, age, weights in self.sources:
            if (counts := self.pairs[source].get(item)) is None:
                continue
            rates = counts * self.damping[source] ** 2
            probability = rates @ AFFINITY_WEIGHTS
            cosine = counts[3] * self.damping[source] * self.damping[item]
            # log2, interpolated linearly between powers of 2.
            mantissa, exponent = math.frexp(1 + 100 * probability * self.damping[item])
            lift = exponent + 2 * mantissa - 2
            weighted_sums += np.outer(weights[1:], [*rates[:3], cosine, lift])
            probabilities[age] += probability
            cosines.append(cosine)
            ages.append(age)
            if age == 0:
                last_step_sums += [*counts, probability, cosine]
        return (
            *last_step_sums,
            probabilities[1],
            probabilities[2],
            *weighted_sums.flat,
            len(ages),
            1 / (min(ages, default=math.inf) + 1),
            max(cosines, default=0),
            last_step_sums[5] if self.query.cart else 0,
        )

    def compute_paths(self, item):
        probabilities = [0, 0]
        for index, distances in enumerate(self.path_distances):
            probabilities[index] = math.exp(-distances.get(item, math.inf))
        sums = self.second_hop[:, item]
        return *sums, *(sums * self.damping[item] ** 2), *probabilities

    def compute_heuristic(self, item):
        rank = (self.seen if item in self.seen else self.unseen).index(item)
        return self.scores[item], rank, self.scores[item] / self.scores[self.unseen[0]]

    def compute_repeats(self, item):
        columns = LAYOUT.get_columns("repeats")._fields
        if (row := self.profile.statistics.get(item)) is None:
            return [0] * len(columns)
        count, elapsed = row["count"], row["time_since_last"]
        mean_quantity = row["total_quantity"] / count
        interval = (row["time_since_first"] - elapsed) / (count - 1) if count > 1 else 0
        item_interval = self.trend_values[item, REPEAT_INTERVAL]
        values = row | {
            "occurrence_count": count,
            "step_share": count / (row["first_age"] + 2),
            "mean_quantity": mean_quantity,
            "relative_last_quantity": compute_capped_ratio(row["last_quantity"], mean_quantity),
            "mean_interval": interval,
            "due_ratio": compute_capped_ratio(elapsed, interval),
            "item_due_ratio": compute_capped_ratio(elapsed, item_interval),
        }
        return [values[column] for column in columns]

    def compute_counts(self, item):
        return (
            *self.statistics.usage[[item, self.first_source], 0],
            len(self.profile.steps),
            len(self.profile.statistics),
            len(self.query.cart),
            self.profile.last_type_weight,
        )

    def compute_content(self, item):
        return *self.content_sums[:, item], self.content_hop[item]

    def compute_trends(self, item):
        return self.trend_values[item]

    def compute_time(self, item):
        return self.profile.time_between_last_steps, TIME_SINCE_SNAPSHOT

    def compute_factors(self, item):
        lifts = self.lifts[:, item]
        cosines = self.user_factors @ normalize_vector(self.factors[item])
        return *(lifts / (1 + abs(lifts))), *cosines

    def compute_embeddings(self, item):
        values, compared_items = [], [source.item for source in self.sources[:6]]
        for dimensions in EMBEDDING_SLICES:
            vector = self.vectors[item, dimensions]
            cosines = self.vectors[compared_items, dimensions] @ vector
            history_cosines = [
                normalize_vector(total[dimensions]) @ vector for total in self.history_vectors
            ]
            smooth_max = math.sqrt(0.8 ** np.arange(len(cosines)) @ cosines.clip(0) ** 3)
            values.append([*history_cosines, max(0, *cosines), smooth_max])
        return np.transpose(values).ravel()

    def compute_item(self, item):
        return *self.statistics.usage[item, 1:], *self.statistics.item_features[item, :5]

    def compute_differences(self, item):
        scores, mean_times = self.position_scores, self.statistics.usage[:, 4]
        mean_ratings, first_source = self.statistics.item_features[:, 4], self.first_source
        short_term_score = np.average(
            [scores[source.item] for source in self.sources],
            weights=[source.weights[1] for source in self.sources],
        )
        differences = scores[item] - np.array([scores[first_source], short_term_score])
        first_source_value, short_term_value = differences / (2 + abs(differences))
        return (
            first_source_value,
            mean_times[item] - mean_times[first_source],
            abs(mean_ratings[item] - mean_ratings[first_source]),
            short_term_value,
        )

    def compute_context(self, item):
        return (
            *self.statistics.usage[self.first_source, [1, 3]],
            self.position_scores[self.first_source],
            min(len(self.sources) / min(len(self.profile.steps), 30), 1),
            bool(self.query.cart),
            self.query.has_times,
        )


@pytest.fixture(scope="module")
def statistics(trained_model):
    """Trained statistics, with random rating columns and some items without vectors."""
    statistics = trained_model._state.ranker.item_statistics
    item_features, vector_row = statistics.item_features.copy(), statistics.vector_row.copy()
    item_features[:, 3:5] = np.random.default_rng(0).random((len(item_features), 2))
    vector_row[5::7] = 0
    return statistics._replace(item_features=item_features, vector_row=vector_row)


@pytest.fixture(scope="module")
def buffers(statistics):
    """Shared by all queries, so that state left by one fails the next."""
    item_count = len(statistics.damping)
    return candidates.allocate_accumulator(item_count), allocate_feature_matrix(item_count)


@pytest.mark.parametrize("seed", range(16))
def test_features_match_oracle(statistics, buffers, seed):
    item_count, rng = len(statistics.damping), np.random.default_rng(seed)
    trend_values = rng.random((item_count, LIFT + 1), np.float32)
    trend_values[:, FORECAST] /= item_count
    trend_values[:, REPEAT_INTERVAL] *= 1e6
    trending_items = rng.permutation(item_count)[:150].astype(np.uint32)
    query = generate_query(seed, item_count)
    neighbour_count = 10 * (seed % 4)
    content = ContentNeighbours(
        np.arange(item_count + 1) * neighbour_count,
        np.argsort(rng.random((item_count,) * 2))[:, :neighbour_count].astype(np.uint32).ravel(),
        rng.random(item_count * neighbour_count, np.float32),
    )

    accumulator, matrix = buffers
    for array in (accumulator.slot, accumulator.profile.slot, accumulator.flags, accumulator.sums):
        array.fill(0)
    summary = run_profile_kernel(query, accumulator.flags, accumulator.profile)
    row_count = candidates.generate_candidates(
        statistics, content, trend_values, trending_items, summary, accumulator
    )
    unseen_count, candidate_count = counts = candidates.select_candidates(
        accumulator, row_count, candidates.MAX_UNSEEN_CANDIDATES, candidates.MAX_SEEN_CANDIDATES
    )
    compute_features(
        statistics, accumulator, summary, trend_values, TIME_SINCE_SNAPSHOT, *counts, matrix
    )

    oracle = FeatureOracle(statistics, content, trend_values, trending_items, query)
    items = accumulator.item[accumulator.selected_rows[:candidate_count]].tolist()
    assert unseen_count == len(oracle.unseen)
    assert oracle.scores[items] == pytest.approx(oracle.scores[oracle.unseen + oracle.seen], 1e-5)
    # Scores that are equal up to float32 rounding may be in either order.
    oracle.unseen, oracle.seen = items[:unseen_count], items[unseen_count:]
    for group in LAYOUT.groups:
        actual = matrix.rows[1 : candidate_count + 1, list(LAYOUT.get_columns(group.name))]
        expected = [getattr(oracle, f"compute_{group.name}")(item) for item in items]
        tolerance = 1e-7 if group.transform == "log" else 2e-5
        np.testing.assert_allclose(actual, expected, 2e-4, tolerance, err_msg=group.name)


def test_attribution_is_not_stale_when_contributions_underflow(statistics):
    item_count = len(statistics.damping)
    accumulator, stale_source = candidates.allocate_accumulator(item_count), 1
    accumulator.source_item[:] = stale_source
    summary = run_profile_kernel(Query([Event(400, 0)]), accumulator.flags, accumulator.profile)
    row_count = candidates.generate_candidates(
        statistics._replace(counts=statistics.counts * np.float32(1e-30)),
        ContentNeighbours.from_arrays(None, item_count),
        np.ones((item_count, LIFT + 1), np.float32),
        np.arange(item_count, dtype=np.uint32),
        summary,
        accumulator,
    )
    assert set(accumulator.source_item[accumulator.item[:row_count]]) == {400, NO_CODE}
