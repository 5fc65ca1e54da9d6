"""Adding the last 1% of a real log to a model, compared with a default fit of the whole log."""

from common import get_data_path, measure_min_seconds, print_table

import pathkin

LOGS = {
    "MovieLens": "movielens-small/ratings.csv",
    "Foursquare": "foursquare-nyc.parquet",
    "Beauty": "beauty.parquet",
    "Diginetica": "diginetica-train.parquet",
}


def measure_update(name, frame):
    if frame["time"].max() > 10**17:  # Real times; the others are positions in a history.
        frame = frame.sort("time", maintain_order=True)
    split_index = frame.height - frame.height // 100
    base_events, new_events = (
        pathkin.Events(frame[:split_index]),
        pathkin.Events(frame[split_index:]),
    )
    fit_seconds, refitted = measure_min_seconds(lambda: pathkin.fit(pathkin.Events(frame)), 1)
    model = pathkin.fit(base_events)
    update_seconds, updated = measure_min_seconds(lambda: model.update(new_events), 1)
    assert updated.similar_items_batch().equals(refitted.similar_items_batch())
    return {
        "log": name,
        "fit, s": fit_seconds,
        "update, s": update_seconds,
        "times faster": fit_seconds / update_seconds,
    }


def main():
    frames = {name: pathkin.read_events(get_data_path(path)).frame for name, path in LOGS.items()}
    print_table("An update by 1%", (measure_update(name, frame) for name, frame in frames.items()))


if __name__ == "__main__":
    main()
