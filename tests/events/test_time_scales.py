import numpy as np
import pytest
from event_logs import DAY, EPOCH, SECOND_NS, Line, build_log

from pathkin.events import time_scales


@pytest.mark.parametrize(
    ("get_time", "expected"),
    [
        (lambda user, step: None, False),
        (lambda user, step: EPOCH, False),
        (lambda user, step: step, False),
        (lambda user, step: 1 + step * (user + 1), False),
        (lambda user, step: EPOCH + step, False),
        (lambda user, step: user + step, True),
        (lambda user, step: EPOCH + step * DAY, True),
    ],
)
def test_has_clock(get_time, expected):
    log = build_log(
        [Line(user, step, get_time(user, step)) for user in range(9) for step in range(4)]
    )
    assert log.has_clock is expected
    assert (log.half_life_ns > 0) is expected


def generate_lines(seed, lifetime_days):
    """Return 3,000 events over 200 days, of items that are taken for about `lifetime_days`."""
    rng = np.random.default_rng(seed)
    items = rng.integers(100, size=3000)
    hours = (24 * (2 * items + rng.exponential(lifetime_days, 3000)) % 4800).astype(int)
    columns = rng.integers(300, size=3000), items, EPOCH + 3600 * hours
    return [Line(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]


def estimate_half_life_naively(lines):
    first_events = {}
    for line in sorted(lines, key=lambda line: line.time):
        first_events.setdefault((line.user, line.item), line)
    items, times = np.array([(line.item, line.time) for line in first_events.values()]).T
    count = len(times)
    span = times[-2 - count // 100] - times[count // 100 + 1]
    cutoff_times = set(times[np.linspace(count // 2, count - 200, 32).astype(int)])

    def compute_likelihood(half_life):
        total = 0
        for cutoff in cutoff_times:
            is_past = times < cutoff
            counts = np.bincount(items[is_past], minlength=100)
            decayed = np.bincount(
                items[is_past], np.exp2((times[is_past] - cutoff) / half_life), 100
            )
            targets = items[~is_past & (times <= times[is_past.sum() + 199])]
            probabilities = 0.9 * decayed / decayed.sum() + 0.1 * counts / counts.sum()
            total += np.log(probabilities[targets[counts[targets] > 0]]).mean()
        return total

    return max((span / 2**halving for halving in range(8)), key=compute_likelihood)


@pytest.mark.parametrize("lifetime_days", [3, 20, 1000])
def test_half_life_matches_naive_estimate(lifetime_days):
    lines = generate_lines(0, lifetime_days)
    expected = estimate_half_life_naively(lines) * SECOND_NS
    assert build_log(lines).half_life_ns == pytest.approx(expected)


def test_half_life_ignores_ids_row_order_and_outliers():
    lines = generate_lines(1, 10)
    expected = build_log(lines).half_life_ns
    renamed = [Line(-line.user, -line.item, line.time) for line in reversed(lines)]
    assert build_log(renamed).half_life_ns == expected
    outliers = [Line(0, 0, -9 * 10**9), Line(1, 500, 9 * 10**9)]
    assert build_log(lines + outliers).half_life_ns == pytest.approx(expected, rel=0.05)


def test_sampled_half_life_is_close(monkeypatch):
    lines = generate_lines(2, 10)
    expected = build_log(lines).half_life_ns
    monkeypatch.setattr(time_scales, "_MAX_SAMPLED_EVENTS", 1500)
    assert 0 < abs(np.log2(build_log(lines).half_life_ns / expected)) < 2.1
