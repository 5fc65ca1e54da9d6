"""The accuracy loss from the caps for large logs, and from one outlier user."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl
from common import get_data_path, measure_seconds, print_table, select_size

import pathkin
from pathkin.datasets import generate
from pathkin.evaluation.neighbour_quality import evaluate_neighbour_quality
from pathkin.ranker import cooccurrence, item_statistics, sequence_embedding
from pathkin.retrieval.personas import build


def compute_ranker_ndcg(events, caps):
    with ExitStack() as stack:
        for (module, name), value in caps.items():
            stack.enter_context(patch.object(module, name, int(value)))
        report = pathkin.evaluate(events, split="last", methods=["ranker"], max_queries=40_000)
    return f"{report.metrics['ndcg'][0]:.4f}"


def iter_ranker_rows():
    """Scale the co-occurrence and embedding caps to their per-item budget at a million items."""
    event_count = select_size(2_000_000, smoke=1500)
    logs = {
        "Beauty": pl.read_parquet(get_data_path("beauty.parquet")),
        "generated, 100 events per item": pl.concat(
            generate(event_count, items=event_count // 100)
        ),
    }
    for name, log in logs.items():
        million_items = log["item"].n_unique() / 1e6
        caps = {
            "fewer co-occurrences": {
                (cooccurrence, "MAX_TOTAL_COOCCURRENCES"): cooccurrence.MAX_TOTAL_COOCCURRENCES
                * million_items
            },
            "fewer embeddings": {
                (item_statistics, "MAX_EMBEDDED_ITEMS"): item_statistics.MAX_EMBEDDED_ITEMS
                * million_items,
                (sequence_embedding, "_MAX_STEPS"): sequence_embedding._MAX_STEPS * million_items,
            },
        }
        all_caps = {cap: value for overrides in caps.values() for cap, value in overrides.items()}
        cases = {
            "no sampling": {(cooccurrence, "MAX_SAMPLED_EVENTS"): 1e9},
            "default": {},
            **caps,
        }
        cases["both"] = all_caps
        yield {"log": name} | {
            label: compute_ranker_ndcg(log, overrides) for label, overrides in cases.items()
        }


def iter_persona_rows():
    paths = {"Foursquare": "foursquare-nyc.parquet", "MovieLens": "movielens-small/ratings.csv"}
    for name, path in paths.items():
        events, row = pathkin.read_events(get_data_path(path)), {"log": name}
        for dimensions, window in build.SIZE_PRESETS[::2]:
            with patch.object(build, "SIZE_PRESETS", ((dimensions, window),)):
                quality = evaluate_neighbour_quality(events)["ndcg"][0]
            row[f"{dimensions} dimensions, windows of {window}"] = f"{quality:.4f}"
        yield row


def iter_crawler_rows():
    """Add one user with a million random clicks to Beauty's 198,502 events."""
    log = pl.read_parquet(get_data_path("beauty.parquet"))
    click_count = select_size(1_000_000, smoke=200)
    clicks = np.random.default_rng(0).choice(log["item"].unique().sort(), click_count)
    crawler_events = pl.DataFrame(
        {"user": np.full(click_count, -1), "item": clicks, "time": range(click_count)}
    )
    for name, events in {"without": log, "with": pl.concat([log, crawler_events])}.items():
        row = {"the crawler": name, "fit, s": measure_seconds(partial(pathkin.fit, events))[0]}
        metrics = pathkin.evaluate(events, split="last").metrics
        yield row | {method: f"{value:.4f}" for method, value in metrics["method", "ndcg"].rows()}


def main():
    print_table(
        "The ranker's NDCG@10 under caps as tight as with a million items", iter_ranker_rows()
    )
    print_table("Neighbours' NDCG@10 with smaller personas", iter_persona_rows())
    print_table("One user with a million events: NDCG@10 on Beauty", iter_crawler_rows())


if __name__ == "__main__":
    main()
