"""`ItemUserIndex` against a dense oracle, and on logs with a known audience."""

from collections import Counter

import numpy as np
import pytest
from event_logs import DAY, EPOCH, Line, build_log
from hypothesis import given, settings
from hypothesis import strategies as st

from pathkin.events.weighting import build_event_weighting
from pathkin.retrieval.item_users import affinity, factors
from pathkin.retrieval.item_users.index import ItemUserIndex

COLD_ITEM = "cold"


class Audience:
    """An index that takes and returns ids."""

    def __init__(self, lines, min_support=1, user_weights=None, ties="order", target_types=None):
        self.log = log = build_log(lines, ties)
        self.users, self.items = log.users.series.to_list(), log.items.series.to_list()
        weights = [user_weights.get(user, 1.0) for user in self.users] if user_weights else []
        weighting = build_event_weighting(log, target_types, np.array(weights), np.empty(0))
        self.index = ItemUserIndex(log, weighting, min_support)

    def find_users(self, item, sources=None, k=1000, only=None, *, repeats=False):
        sources = {item: 1.0} if sources is None else sources
        get_code = [*self.items, COLD_ITEM].index
        codes, scores = self.index.find_users(
            get_code(item),
            np.array([get_code(source) for source in sources], np.int64),
            np.array(list(sources.values()), np.float64),
            k,
            np.array([] if only is None else [user in only for user in self.users], np.bool_),
            repeats=repeats,
        )
        return {self.users[code]: score for code, score in zip(codes, scores, strict=True)}


def normalize_vector(vector):
    return vector / (np.linalg.norm(vector) + 0.01)


def compute_naive_scores(lines, item, sources, min_support, user_weights, repeats):
    """The scores without a clock, for a log whose rank is below that of the factors."""
    counts = Counter((line.user, line.item) for line in lines if user_weights[line.user])
    users, items = sorted({user for user, _ in counts}), sorted({item for _, item in counts})
    history = {user: {i for i in items if (user, i) in counts} for user in users}
    users_of = {i: {user for user in users if i in history[user]} for i in [*items, *sources, item]}
    sources = {i: weight for i, weight in sources.items() if i != COLD_ITEM}
    sources = {i: weight / sum(sources.values()) for i, weight in sources.items()}

    def sum_evidence(group):
        return sum(user_weights[user] / (len(history[user]) + 1) for user in group)

    item_weights = Counter({i: weight for i, weight in sources.items() if i != item})
    for source, weight in sources.items():
        shares = {
            i: (sum_evidence(users_of[i] & users_of[source]) / sum_evidence(users_of[i]) ** 0.5)
            ** 3
            for i in items
            if i != source and len(users_of[i] & users_of[source]) >= min_support
        }
        item_weights.update({i: weight * shares[i] / sum(shares.values()) for i in shares})
    idf = np.array([np.log1p(len(users) / len(users_of[i])) for i in items])
    vectors = {user: idf * [i in history[user] for i in items] for user in users}
    vectors = {user: normalize_vector(v / np.linalg.norm(v)) for user, v in vectors.items()}
    masses = {user: user_weights[user] * len(history[user]) for user in users}
    mean = sum(masses[user] * vectors[user] / sum(masses.values()) for user in users)
    vectors = {user: normalize_vector(vector - mean) for user, vector in vectors.items()}
    query = np.zeros(len(items))
    for source, weight in sources.items():
        total = sum(user_weights[user] * vectors[user] for user in users_of[source])
        query += weight * normalize_vector(total) * (min_support == 1)
    activity = {user: (len(history[user]) + 1) ** 0.9 for user in users}
    scores = {
        user: activity[user]
        * (sum(item_weights[i] for i in history[user]) / (len(history[user]) + 10) + 1e-4) ** 0.4
        * np.exp(1.8 * vectors[user] @ query)
        for user in set(users) - users_of[item]
    }
    if repeats:
        prior = (sum(count > 1 for count in counts.values()) + 1) / (len(counts) + 2)
        repeat_count = sum(counts[user, item] > 1 for user in users)
        share = (repeat_count + 5 * prior) / (len(users_of[item]) + 5)
        total = (sum(scores.values()) or 1) * share / (1 - share)
        weights = {user: counts[user, item] * activity[user] ** 0.5 for user in users_of[item]}
        scores |= {user: total * weights[user] / sum(weights.values()) for user in weights}
    return {user: score / sum(scores.values()) for user, score in scores.items()}


USERS = [f"u{index}" for index in range(7)]
line_fields = {"user": st.sampled_from(USERS), "item": st.sampled_from("abcde")}


def build_line(**fields):
    """`st.builds(Line)` would also generate the optional fields."""
    return Line(**fields)


def draw_query(data, audience):
    items = st.sampled_from([*audience.items, COLD_ITEM])
    return data.draw(items), data.draw(st.dictionaries(items, st.sampled_from([0.2, 1.0])))


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.builds(build_line, **line_fields), min_size=1, max_size=30),
    st.fixed_dictionaries(dict.fromkeys(USERS, st.sampled_from([1.0, 3.0, 0.0]))),
    st.integers(1, 2),
    st.booleans(),
    st.data(),
)
def test_scores_match_the_oracle(lines, user_weights, min_support, repeats, data):
    audience = Audience(lines, min_support, user_weights)
    item, sources = draw_query(data, audience)
    expected = compute_naive_scores(lines, item, sources, min_support, user_weights, repeats)
    assert audience.find_users(item, sources, repeats=repeats) == pytest.approx(expected, rel=2e-3)


@settings(deadline=None, derandomize=True)
@given(
    st.lists(
        st.builds(
            build_line,
            **line_fields,
            time=st.integers(0, 9).map(lambda day: EPOCH + day * DAY),
            rating=st.sampled_from([None, 1.0, 5.0]),
        ),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(["order", "basket"]),
    st.sets(st.sampled_from(USERS)),
    st.integers(0, 8),
    st.booleans(),
    st.data(),
)
def test_result_is_the_top_k_of_the_eligible_users(lines, ties, only, k, repeats, data):
    audience = Audience(lines, ties=ties)
    log, (item, sources) = audience.log, draw_query(data, audience)
    eligible = set(audience.users)
    for code, user in enumerate(audience.users):
        events = range(*log.indptr[code : code + 2])
        events = [index for index in events if audience.items[log.item[index]] == item]
        rated = [index for index in events if len(log.rating) and not np.isnan(log.rating[index])]
        threshold = log.rating_statistics.dislike_threshold
        if (events and not repeats) or (rated and log.preference_rating[rated[-1]] < threshold):
            eligible.remove(user)
    scores = audience.find_users(item, sources, repeats=repeats)
    assert set(scores) == eligible
    assert all(0 < score <= 1 for score in scores.values())
    tie_order = [audience.users[code] for code in log.rank_users()]
    expected = sorted(eligible & only, key=lambda user: (-scores[user], tie_order.index(user)))
    actual = audience.find_users(item, sources, k, only, repeats=repeats)
    assert list(actual.items()) == [(user, scores[user]) for user in expected[:k]]


def build_lines(**histories):
    return [Line(user, item) for user, items in histories.items() for item in items]


def test_equal_histories_follow_the_tie_order():
    users = [f"u{index * 7 % 37}" for index in range(37)]
    audience = Audience(build_lines(buyer="ab", other="cd", **dict.fromkeys(users, "bc")))
    assert list(audience.find_users("a", only=users, k=30)) == users[:30]


def test_anonymous_sessions_are_evidence_but_not_results():
    lines = [Line(None, item, session="s") for item in "ab"]
    assert list(Audience(lines + build_lines(u1="c", u2="b")).find_users("a")) == ["u2", "u1"]
    assert list(Audience([*lines, Line(None, "b", session="t")]).find_users("a")) == ["t"]


def test_outlier_account_is_excluded():
    histories = {f"u{index}": [f"i{index}", f"i{index + 1}"] for index in range(100)}
    audience = Audience(build_lines(**histories, crawler=[f"i{index}" for index in range(90)]))
    assert set(audience.find_users("i95", repeats=True)) == set(histories)


def test_sampling_limits_preserve_the_audience(monkeypatch):
    monkeypatch.setattr(affinity, "MAX_SAMPLED_USERS", 2)
    monkeypatch.setattr(factors, "MAX_USER_COUNT", 3)
    audience = Audience(build_lines(u1="ab", u2="ab", u3="cd", u4="ab", u5="ez", u6="eb"))
    assert next(iter(audience.find_users("a"))) == "u6"
    assert next(iter(audience.find_users("z"))) == "u6"


@pytest.mark.parametrize("is_periodic", [False, True])
def test_the_sign_of_recency_is_learned(is_periodic):
    """A periodic user is due 60 days after an event. The others are active for 10 days in a row."""
    rng, lines, idle_days = np.random.default_rng(0), [], {}
    for user in range(600):
        start = int(rng.integers(60 if is_periodic else 240))
        days = range(start, 240, 60) if is_periodic else range(start, min(start + 10, 240))
        lines += [Line(user, 3 * day + int(rng.integers(3)), EPOCH + day * DAY) for day in days]
        idle_days[user] = 239 - days[-1]
    users = Audience(lines).find_users(COLD_ITEM, k=20)
    median_idle_days = np.median([idle_days[user] for user in users])
    assert median_idle_days > 30 if is_periodic else median_idle_days < 5


def test_user_who_was_absent_while_an_item_was_popular_ranks_first():
    lines = [Line(f"buyer{index}", "a", EPOCH + 50 * DAY) for index in range(10)]
    for user, day in {"present": 50, "absent": 20, "first": 0, "last": 100}.items():
        lines.append(Line(user, user, EPOCH + day * DAY))
    audience = Audience(lines, min_support=2)
    scores, activity = audience.find_users("a"), audience.find_users(COLD_ITEM)
    assert scores["absent"] / activity["absent"] > 1.1 * scores["present"] / activity["present"]
