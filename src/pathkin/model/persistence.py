"""Save a `ModelState` as source sections and versioned derived sections, and load it."""

from dataclasses import asdict, replace
from typing import Any

from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import Array
from pathkin.compute.pool import Pool
from pathkin.config import Config
from pathkin.errors import StoreError
from pathkin.events.log import EventLog
from pathkin.events.schema import ReadSchema
from pathkin.model.content_sections import ContentSections
from pathkin.model.id_value_table import IdValueTable
from pathkin.model.item_history import ItemHistory
from pathkin.model.item_log import ItemLog
from pathkin.model.journal import Journal
from pathkin.model.source_data import TrainingRecord
from pathkin.model.state import ModelState
from pathkin.store.array_bundle import ArrayBundle, PrefixedArrays, prefix_array_names
from pathkin.store.derived_section import DerivedSection
from pathkin.store.reader import SavedArrays, StrPath
lazy from pathkin.model.item_updates import merge_item_batches
lazy from pathkin.store.writer import save_arrays

MANIFEST_KIND = "model"

# Increment a version whenever the section's arrays or metadata change in name, layout or meaning.
# Saved sections of older versions are then rebuilt. Source sections need a migration instead.
DERIVED_SECTION_VERSIONS = frozendict(
    title_index=1, paths=1, cosine=2, personas=2, ranker=2, trends=1, content=1, cold_ranker=1
)


def save_state(state: ModelState, path: StrPath) -> None:
    """Save `state` to the directory `path`. Outdated derived sections are rebuilt first."""
    source_bundles = {"log": state.log, "catalog": state.catalog, **state.lookups}
    if state.journal.arrays:
        source_bundles["journal"] = state.journal
    if (item_history := state.item_history.to_section()) is not None:
        source_bundles["item_history"] = item_history
    derived_bundles = {name: state.get_component(name) for name in state.config.parts}
    derived_bundles["title_index"] = ArrayBundle(state.catalog.title_index.to_arrays())
    derived_bundles["trends"] = ArrayBundle(state.trends.to_arrays())
    if state.has_content:
        derived_bundles |= _get_content_bundles(state)
    arrays: dict[str, Array] = {}
    for name, bundle in (source_bundles | derived_bundles).items():
        arrays |= prefix_array_names(name, bundle.to_arrays())
    metadata = {
        "config": asdict(state.config),
        "read_schema": state.read_schema and state.read_schema.to_dict(),
        "batches": state.batches,
        "training": state.training and asdict(state.training),
        "item_table_time": state.item_table_time,
        "source": {name: {"metadata": bundle.metadata} for name, bundle in source_bundles.items()},
        "derived": {
            name: {"version": DERIVED_SECTION_VERSIONS[name], "metadata": bundle.metadata}
            for name, bundle in derived_bundles.items()
        },
    }
    save_arrays(path, MANIFEST_KIND, metadata, arrays, state.origin)


def _get_content_bundles(state: ModelState) -> dict[str, ArrayBundle]:
    histories = state.stored_histories
    if state.content.needs_merge:  # This changes the terms, on which the cold ranker depends.
        content = state.content.derive_for_update(
            state.catalog, state.catalog, state.lookups.get("item_vectors"), state.pool
        )
        state = replace(state, content=content)
    return {"content": state.content_index, "cold_ranker": state.get_cold_ranker(histories)}


def load_state(path: StrPath, pool: Pool) -> ModelState:
    """Memory-map the model in `path`, and apply its item log. No component is rebuilt."""
    # Before the manifest: a save commits the updates before it removes them from the log.
    item_batches, item_log_cursor = ItemLog(path).read_batches()
    state = replace(load_saved_state(path, pool), item_log_cursor=item_log_cursor)
    return merge_item_batches(state, item_batches) if item_batches else state


def load_saved_state(path: StrPath, pool: Pool) -> ModelState:
    """Memory-map the model in `path`, without its item log. No array is read."""
    saved = SavedArrays(path, MANIFEST_KIND)
    config = Config(**saved.metadata["config"])
    source_sections: dict[str, tuple[PrefixedArrays, Any]] = {
        name: (PrefixedArrays(saved, name), entry["metadata"])
        for name, entry in saved.metadata["source"].items()
    }
    log = EventLog(*source_sections.pop("log"))
    title_section = _open_derived_section(saved, "title_index")
    catalog = Catalog(*source_sections.pop("catalog"), log, title_section)
    journal = Journal(*source_sections.pop("journal", ({}, None)))
    history_section = source_sections.pop("item_history", None)
    has_content = catalog.has_item_table or "item_vectors" in source_sections
    training_values = saved.metadata.get("training")
    schema_values = saved.metadata["read_schema"]
    return ModelState(
        config=config,
        log=log,
        catalog=catalog,
        lookups={name: IdValueTable(*section) for name, section in source_sections.items()},
        read_schema=schema_values and ReadSchema.from_dict(schema_values),
        batches=tuple(saved.metadata["batches"]),
        journal=journal,
        training=training_values and TrainingRecord(**training_values),
        item_history=ItemHistory(ArrayBundle(*history_section) if history_section else None),
        item_table_time=saved.metadata.get("item_table_time"),
        content=_open_content_sections(saved) if has_content else ContentSections(),
        pool=pool,
        components={name: _open_derived_section(saved, name) for name in (*config.parts, "trends")},
        origin=saved.origin,
    )


def _open_content_sections(saved: SavedArrays) -> ContentSections:
    return ContentSections(
        *(
            _open_current_bundle(saved, name) or DerivedSection(name, None)
            for name in ("content", "cold_ranker")
        )
    )


def _open_derived_section(saved: SavedArrays, name: str) -> DerivedSection:
    return DerivedSection(name, _open_current_bundle(saved, name))


def _open_current_bundle(saved: SavedArrays, name: str) -> ArrayBundle | None:
    """Return a derived section, or None if it is absent or outdated."""
    entry = saved.metadata["derived"].get(name)
    current_version = DERIVED_SECTION_VERSIONS[name]
    if entry is None or entry["version"] < current_version:
        return None
    if entry["version"] > current_version:
        raise StoreError(
            f"{saved.path} has version {entry['version']} of the section {name!r}, and this "
            f"release reads up to {current_version}. Upgrade Pathkin to a newer release to open it."
        )
    return ArrayBundle(PrefixedArrays(saved, name), entry["metadata"])
