"""The quality of similar users on Foursquare and MovieLens, compared with two baselines.

Nothing is timed: the results do not depend on the core count.
"""

from common import get_data_path, print_table

import pathkin
from pathkin.evaluation.neighbour_quality import evaluate_neighbour_quality

LOGS = {"Foursquare": "foursquare-nyc.parquet", "MovieLens": "movielens-small/ratings.csv"}
VARIANTS = {
    "`max_personas=None`": {"max_personas": None},
    '`persona_window="7d"`': {"persona_window": "7d"},
    "both options": {"persona_window": "7d", "max_personas": None},
}


def iter_quality_rows(events):
    results = evaluate_neighbour_quality(events).rows()
    _, base_ndcg, base_halves, _ = results[-1]
    for name, options in VARIANTS.items():
        results.append((name, *evaluate_neighbour_quality(events, **options).row(0)[1:]))
    for method, ndcg, halves, users in results:
        row = {"method": method, "users": users, "NDCG@10": f"{ndcg:.4f}"}
        row["NDCG / sparse"] = f"{ndcg / base_ndcg:.3f}"
        if halves is not None:
            row |= {"halves": f"{halves:.3f}", "halves / sparse": f"{halves / base_halves:.3f}"}
        yield row


def main():
    for name, path in LOGS.items():
        print_table(
            f"Neighbours on {name}", iter_quality_rows(pathkin.read_events(get_data_path(path)))
        )


if __name__ == "__main__":
    main()
