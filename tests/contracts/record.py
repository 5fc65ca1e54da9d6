"""Write the fixtures and snapshots that do not exist yet. Existing ones are never overwritten.

The committed files come from release 0.1.0. Run: PYTHONPATH=tests python -m contracts.record
"""

import json
import random
import shutil
import tempfile
from pathlib import Path

from contracts import support, surface

import pathkin

START_TIME = 1_700_000_000
ITEM_COUNT = 20
ITEMS = [
    {"item": f"i{index}", "title": title, "kind": "odd" if index % 2 else "even"}
    for index, title in enumerate(
        f"{adjective} {noun}"
        for adjective in ("Amber", "Silent", "Northern", "Électrique")
        for noun in ("Harbor", "Garden", "Express", "Island", "Observatory")
    )
]


def generate_events(seed, user_count, events_per_user=10):
    generator = random.Random(seed)
    events = []
    for user in range(user_count):
        item = generator.randrange(ITEM_COUNT)
        for index in range(events_per_user):
            item = (item + generator.choice((1, 1, 2, 3))) % ITEM_COUNT
            time = START_TIME + 86_400 * user + 600 * index
            rating = generator.choice((1.0, 3.0, 4.0, 4.5, 5.0))
            events.append({"user": f"u{user}", "item": f"i{item}", "time": time, "rating": rating})
    return events


def make_batch(day, *pairs):
    return [
        {"user": user, "item": item, "time": START_TIME + 86_400 * day + index, "rating": 4.0}
        for index, (user, item) in enumerate(pairs)
    ]


def write_without_network(model_directory):
    pathkin.fit(generate_events(1, 24), items=ITEMS).save(model_directory)
    return {"users": [f"u{user}" for user in range(24)]}


def write_item_vectors(model_directory):
    generator = random.Random(2)
    type_ratings = {"view": 3.0, "purchase": 5.0, "return": 1.0}
    events = [
        {
            "session": event["user"].replace("u", "s"),
            "item": event["item"],
            "time": START_TIME + 600 * (index // 2),  # Two events per basket.
            "type": generator.choice(("view", "view", "purchase", "purchase", "return")),
        }
        for index, event in enumerate(generate_events(2, 24))
    ]
    vectors = {row["item"]: [generator.gauss() for _ in range(6)] for row in ITEMS}
    options = {"ties": "basket", "type_ratings": type_ratings}
    pathkin.fit(events, items=ITEMS, item_vectors=vectors, **options).save(model_directory)
    return {"users": [f"s{user}" for user in range(24)], "options": options}


def write_pending_events(model_directory):
    updates = {
        "named": make_batch(30, ("u0", "i4"), ("u1", "i9")),
        "unnamed": make_batch(31, ("u2", "i5"), ("u3", "i11")),
    }
    posts = {
        "flushed": make_batch(32, ("u4", "i6"), ("u5", "i12")),
        "flushed-not-deleted": make_batch(33, ("u0", "i8"), ("u6", "i14")),
        "pending": make_batch(34, ("u0", "i17"), ("new-user", "i1"), ("new-user", "i2")),
    }
    model = pathkin.fit(generate_events(3, 24), items=ITEMS)
    model.update(updates["named"], batch="nightly").update(updates["unnamed"]).save(model_directory)
    queue_path, backup_path = model_directory / "inbox.sqlite", model_directory.parent / "backup"
    for key, events in posts.items():
        with support.run_server(model_directory) as client:
            support.post_events(client, events, key).raise_for_status()
            if key == "pending":
                served = {
                    user: support.get_json(client, "/api/recommend", user=user, k=5)
                    for user in ("u0", "new-user")
                }
                break
        shutil.copy(queue_path, backup_path)
        support.flush_pending_events(model_directory)
        if key == "flushed-not-deleted":  # The state after a crash between save and delete.
            shutil.copy(backup_path, queue_path)
    backup_path.unlink()
    served = {user: [[hit["id"], hit["score"]] for hit in hits] for user, hits in served.items()}
    users = [f"u{user}" for user in range(24)]
    return {"users": users, "updates": updates, "posts": posts, "served": served}


def write_fixture(name, write_model):
    if (output_directory := support.SAVED_DIRECTORY / name).exists():
        return
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        expected = write_model(model_directory)
        model, users = pathkin.load(model_directory), expected["users"]
        expected |= {
            "events": support.query_events(model, users),
            "items": support.query_items(model),
            "recommend": support.query_recommendations(model, users[:3]),
            "similar_users": support.query_similar_users(model, users[:3]),
        }
        Path(directory, "answers.json").write_text(json.dumps(expected) + "\n")
        assert not list(Path(directory).rglob("*-wal")), "The server left a write-ahead log."
        shutil.copytree(directory, output_directory, ignore=shutil.ignore_patterns("*lock"))


def write_snapshots():
    with tempfile.TemporaryDirectory() as directory:
        source = support.SAVED_DIRECTORY / "format-1-no-network" / "model"
        model_directory = shutil.copytree(source, Path(directory, "model"))
        model = pathkin.load(model_directory)
        with support.run_server(model_directory) as client:
            snapshots = {
                "python": surface.describe_python(model),
                "results": surface.describe_results(model),
                "cli": surface.describe_cli(),
                "openapi": surface.describe_openapi(support.get_json(client, "/openapi.json")),
                "metrics": surface.describe_metrics(client),
            }
    for name, snapshot in snapshots.items():
        if not (path := support.SNAPSHOT_DIRECTORY / f"{name}.json").exists():
            path.write_text(json.dumps(snapshot, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    write_fixture("format-1-no-network", write_without_network)
    write_fixture("format-1-item-vectors", write_item_vectors)
    write_fixture("format-1-pending-events", write_pending_events)
    write_snapshots()
