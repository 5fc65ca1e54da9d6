"""The rules that interpret ratings. One rating or one account has a bounded effect on each.

An *explicit* rating comes from the rating column, and a *type rating* from `type_ratings`.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from pathkin.compute.arrays import F64, Mask, Offsets, build_indptr
from pathkin.events.sampling import compute_user_weights, sample_users

MAX_DISLIKED_FRACTION = 0.33  # Of the persona scale: at or below it, an event weighs negatively.
_MAX_SAMPLED_EVENTS = 2_000_000
_MIN_RATERS = 3  # With fewer, no majority can identify an outlier.
_FEW_RATERS = 20  # With fewer, an end of the scale may well have been used by only one.
_OUTLIER_RATER_SHARE = 0.005
_MIN_VARYING_SHARE = 0.05


class PersonaScale(NamedTuple):
    """Personas weigh an event by `(rating - min_rating) / rating_span`."""

    min_rating: float = 0.0
    rating_span: float = 0.0  # 0 if ratings are ignored.
    unrated_weight: float = 1.0


class RatingStatistics(NamedTuple):
    """The defaults describe a log without ratings."""

    min_rating: float = 0.0  # This and `max_rating` exclude outliers.
    max_rating: float = 0.0
    dislike_threshold: float = -math.inf  # A lower `EventLog.preference_rating` is a dislike.
    persona_scale: PersonaScale = PersonaScale()
    cosine_variant: Literal["centered", "plain"] = "plain"  # The default of `cosine`.
    is_mostly_rated: bool = False  # Type ratings included. If false, "plain" ignores ratings.

    @property
    def rating_scale(self) -> float:
        """The default of the option `rating_scale`."""
        return max(1.0, (self.max_rating - self.min_rating) / 5)

    def to_metadata(self) -> dict[str, Any]:
        """Return the fields as JSON values, which exclude infinity."""
        threshold = self.dislike_threshold if math.isfinite(self.dislike_threshold) else None
        scale = list(self.persona_scale)
        return self._asdict() | {"dislike_threshold": threshold, "persona_scale": scale}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> RatingStatistics:
        threshold = metadata["dislike_threshold"]
        return cls(**metadata)._replace(
            dislike_threshold=-math.inf if threshold is None else threshold,
            persona_scale=PersonaScale(*metadata["persona_scale"]),
        )


class _ExplicitRatings(NamedTuple):
    values: F64  # Clipped to the range.
    weights: F64  # Lower for a user who would otherwise dominate.
    min_rating: float
    max_rating: float

    def compute_mean(self, values: F64 | Mask) -> float:
        return float(np.average(values, weights=self.weights))


def compute_rating_statistics(
    indptr: Offsets, rating: F64, is_type_rating: Mask, is_outlier_account: Mask
) -> RatingStatistics:
    """Apply this module's rules to the columns of an `EventLog`, ignoring outlier accounts."""
    indptr, rating, is_type_rating = sample_users(
        indptr, _MAX_SAMPLED_EVENTS, rating, is_type_rating, is_excluded=is_outlier_account
    )
    if not (is_rated := ~np.isnan(rating)).any():
        return RatingStatistics()
    is_explicit = is_rated & ~is_type_rating if len(is_type_rating) else is_rated
    type_ratings = np.unique(rating[is_rated & ~is_explicit])
    event_counts = np.diff(indptr)
    event_weights = np.repeat(compute_user_weights(event_counts), event_counts)
    statistics = RatingStatistics(
        is_mostly_rated=bool(np.average(is_rated, weights=event_weights) > 0.5)
    )
    if len(type_ratings):
        statistics = statistics._replace(
            min_rating=float(type_ratings[0]),
            max_rating=float(type_ratings[-1]),
            dislike_threshold=_compute_sign_threshold(type_ratings[0], type_ratings[-1]),
            persona_scale=_compute_type_persona_scale(type_ratings, rating[is_rated]),
        )
    if not is_explicit.any():
        return statistics
    rating_counts = np.add.reduceat(is_explicit, indptr[:-1], dtype=np.int64)
    explicit = _summarize_ratings(rating[is_explicit], rating_counts[rating_counts > 0])
    is_mostly_explicit = np.average(is_explicit, weights=event_weights) > 0.5
    statistics = statistics._replace(
        dislike_threshold=_compute_dislike_threshold(explicit),
        cosine_variant="centered" if is_mostly_explicit and _has_variation(explicit) else "plain",
    )
    if len(type_ratings) and np.count_nonzero(rating_counts) < _MIN_RATERS:
        return statistics  # One or two accounts do not rescale every type rating.
    return statistics._replace(
        min_rating=float(type_ratings.min(initial=explicit.min_rating)),
        max_rating=float(type_ratings.max(initial=explicit.max_rating)),
        persona_scale=_compute_persona_scale(explicit),
    )


def compute_preference_ratings(
    rating: F64, is_type_rating: Mask, statistics: RatingStatistics
) -> F64:
    """Return `rating`, with NaN for positive type ratings that the explicit scale calls dislikes.

    With `type_ratings={"view": 1}` beside star ratings, one star is a dislike and a view is not.
    """
    if not len(is_type_rating):
        return rating
    min_rating, rating_span, _ = statistics.persona_scale
    is_low = rating < statistics.dislike_threshold
    is_low |= rating <= min_rating + MAX_DISLIKED_FRACTION * rating_span
    is_masked = is_low & is_type_rating & (rating > 0)
    return np.where(is_masked, np.nan, rating) if is_masked.any() else rating


def _summarize_ratings(values: F64, rating_counts: Offsets) -> _ExplicitRatings:
    min_rating, max_rating = _compute_rating_range(values, build_indptr(rating_counts))
    weights = np.repeat(compute_user_weights(rating_counts), rating_counts)
    return _ExplicitRatings(values.clip(min_rating, max_rating), weights, min_rating, max_rating)


def _compute_rating_range(values: F64, indptr: Offsets) -> tuple[float, float]:
    """Return the range whose ends are each reached by two users, and by 0.5% of all users.

    With few users, a value of the same sign within half that range's width also counts.
    """
    rater_count = len(indptr) - 1
    if rater_count < _MIN_RATERS:
        return float(values.min()), float(values.max())
    outlier_count = max(1, int(_OUTLIER_RATER_SHARE * rater_count))
    low = float(np.sort(np.minimum.reduceat(values, indptr[:-1]))[outlier_count])
    high = float(np.sort(np.maximum.reduceat(values, indptr[:-1]))[-1 - outlier_count])
    if rater_count >= _FEW_RATERS:
        return low, high
    margin = (high - low) / 2
    lower_bound = low - margin if low < 0 else max(low - margin, 0.0)
    inliers = values[(values >= lower_bound) & (values <= high + margin)]
    return float(inliers.min()), float(inliers.max())


def _compute_sign_threshold(min_rating: float, max_rating: float) -> float:
    """Return a threshold that makes negative ratings dislikes, and 0 if it is the scale's worst."""
    return math.ulp(0.0) if min_rating >= 0 and max_rating > 0 else 0.0


def _compute_dislike_threshold(ratings: _ExplicitRatings) -> float:
    """Return 0 on a scale with both signs, and otherwise half the maximum rating.

    If over two thirds of the ratings are lower than that, they measure interest (views, plays), and
    only 0 is a dislike.
    """
    low, high = ratings.min_rating, ratings.max_rating
    if low < 0 or high == 0:
        return min(0.0, high) if low < high else 0.0
    low_weight = ratings.weights[ratings.values < high / 2].sum()
    return high / 2 if 3 * low_weight <= 2 * ratings.weights.sum() else math.ulp(0.0)


def _has_variation(ratings: _ExplicitRatings) -> bool:
    """Return whether enough ratings differ from the median for centered vectors to be non-zero."""
    is_different = ratings.values != np.quantile(ratings.values, 0.5, method="lower")
    return bool(
        np.count_nonzero(is_different) >= 2
        and ratings.compute_mean(is_different) >= _MIN_VARYING_SHARE
    )


def _compute_persona_scale(ratings: _ExplicitRatings) -> PersonaScale:
    """Scale from 0, or from a negative minimum. An unrated event weighs as the mean rating."""
    min_rating = min(ratings.min_rating, 0.0)
    rating_span = ratings.max_rating - min_rating
    if not 0 < rating_span < math.inf:
        return PersonaScale()
    mean = ratings.compute_mean((ratings.values - min_rating) / rating_span)
    if min_rating == 0 and ratings.max_rating > 5 and mean < 0.4:
        return PersonaScale()  # Play counts or prices: a low value is not a dislike.
    return PersonaScale(min_rating, rating_span, max(mean, 0.5))


def _compute_type_persona_scale(type_ratings: F64, values: F64) -> PersonaScale:
    """Scale as for explicit ratings, but extended downward until no positive one is a dislike."""
    low, high = float(type_ratings[0]), float(type_ratings[-1])
    ratings = _ExplicitRatings(values.clip(low, high), np.ones(len(values)), low, high)
    scale = _compute_persona_scale(ratings)
    max_disliked = scale.min_rating + MAX_DISLIKED_FRACTION * scale.rating_span
    if not ((type_ratings > 0) & (type_ratings <= max_disliked)).any():
        return scale
    rating_span = high / (1 - MAX_DISLIKED_FRACTION)  # Maps 0 to `MAX_DISLIKED_FRACTION`.
    return PersonaScale(high - rating_span, rating_span, scale.unrated_weight)
