"""Upgrade the manifest of an older format version in memory. Files on disk are not changed."""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]

_FORMAT_2_ARRAY_NAMES = frozendict(
    {
        "log.starts": "log.indptr",
        "log.item_events": "log.item_event_counts",
        "log.stand_in": "log.is_anonymous_session",
        "catalog.row": "catalog.row_by_code",
        "catalog.search.gram_starts": "catalog.search.gram_indptr",
        "catalog.search.gram_sizes": "catalog.search.gram_title_lengths",
        "paths.starts": "paths.indptr",
        "cosine.user_starts": "cosine.user_indptr",
        "cosine.item_starts": "cosine.item_indptr",
        "cosine.scale": "cosine.inverse_norms",
        "personas.user": "personas.user_by_key",
        "personas.key": "personas.key_by_user",
        "ranker.starts": "ranker.indptr",
        "ranker.onward_starts": "ranker.edge_indptr",
        "ranker.onward_target": "ranker.edge_target",
        "ranker.onward_length": "ranker.edge_length",
        "ranker.traits": "ranker.item_features",
        "ranker.counted": "ranker.event_count_at_refresh",
        "ranker.outputs": "ranker.output_weights",
    }
)


def _migrate_format_1(manifest: Manifest) -> Manifest:
    """Rename arrays and classify a model's sections. An entry's `file` is its name on disk."""
    arrays = {
        _rename_format_1_array(name): entry | {"file": f"{name}.npy"}
        for name, entry in manifest["arrays"].items()
    }
    metadata = manifest["meta"]
    if manifest["kind"] == "model":
        metadata = _split_format_1_sections(metadata)
        if metadata["config"]["ties"] == "basket" and arrays["log.time"]["shape"] != [0]:
            # The baskets' lines stay in row order until the next update. Sorting them would also
            # renumber the items, which invalidates a graph that only a length function can rebuild.
            log_section = metadata["source"]["log"]
            log_section["metadata"] = log_section["metadata"] | {"has_baskets": True}
    return manifest | {"meta": metadata, "arrays": arrays}


def _rename_format_1_array(name: str) -> str:
    return _FORMAT_2_ARRAY_NAMES.get(name, name).replace("catalog.search.", "title_index.")


def _split_format_1_sections(metadata: dict[str, Any]) -> dict[str, Any]:
    # Format 1 stored the title index within the catalog section.
    sections = metadata["sections"] | {"title_index": {}}
    source_names = ["log", "catalog", *metadata["lookups"]]
    return {
        "config": metadata["config"],
        "read_schema": None,
        "batches": metadata["batches"],
        "source": {name: {"metadata": sections[name]} for name in source_names},
        "derived": {
            name: {"version": 1, "metadata": section_metadata}
            for name, section_metadata in sections.items()
            if name not in source_names
        },
    }


# The function at index i upgrades format version i + 1 to the next.
_MIGRATIONS: tuple[Callable[[Manifest], Manifest], ...] = (_migrate_format_1,)
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate_manifest(manifest: Manifest) -> Manifest:
    """Return `manifest` in the current format version."""
    for migrate in _MIGRATIONS[manifest["format_version"] - 1 :]:
        manifest = migrate(manifest)
    return manifest | {"format_version": FORMAT_VERSION}
