"""Event logs that each contain one pattern for the ranker to find."""

import numpy as np
import polars as pl

DAY_SECONDS = 86_400
FIRST_TIME = 1_600_000_000
ORDER_COUNT = 20
ORDER_INTERVAL = 5 * DAY_SECONDS
FUNNEL_COUNT = 20
PAIR_COUNT = 40


def generate_funnel_log(user_count=2000):
    """Each user views `entry{n}` and `viewed{n}`, then purchases `bought{n}`."""
    funnels = np.random.default_rng(0).integers(FUNNEL_COUNT, size=user_count)
    steps = ("entry", "view"), ("viewed", "view"), ("bought", "purchase")
    rows = [
        (user, f"{prefix}{funnel}", FIRST_TIME + 3600 * user + 60 * index, event_type)
        for user, funnel in enumerate(funnels)
        for index, (prefix, event_type) in enumerate(steps)
    ]
    return pl.DataFrame(rows, ["user", "item", "time", "type"], orient="row")


def get_staple(user, order):
    """Each user cycles through 3 to 5 staples, so the least recently bought one is due."""
    return f"staple{(7 * user + order % (3 + user % 3)) % 50}"


def get_order_time(user, order):
    return FIRST_TIME + order * ORDER_INTERVAL + 2000 * user


def generate_order_log(user_count):
    """Each order has the user's due staple, and a random pair `left{n}`, `right{n}`."""
    pairs = np.random.default_rng(0).integers(PAIR_COUNT, size=(user_count, ORDER_COUNT))
    rows = [
        (user, item, get_order_time(user, order))
        for (user, order), pair in np.ndenumerate(pairs)
        for item in (get_staple(user, order), f"left{pair}", f"right{pair}")
    ]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def generate_trend_log(user_count):
    """Each user has two random items, then the current hit. `hit0` lasts for half of the log."""
    rng, rows = np.random.default_rng(0), []
    for user in range(user_count):
        time = FIRST_TIME + user * 100 * DAY_SECONDS // user_count
        hit = f"hit{max(10 * user // user_count - 4, 0)}"
        items = [*(f"other{item}" for item in rng.choice(10, 2, replace=False)), hit]
        rows += [(user, item, time + 60 * index) for index, item in enumerate(items)]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")
