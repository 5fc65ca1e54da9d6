"""The content index and the cold ranker of one log and catalog, each built at most once."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.catalog import Catalog
from pathkin.compute.arrays import F32, I64
from pathkin.compute.pool import Pool
from pathkin.model.id_value_table import IdValueTable
from pathkin.store.array_bundle import ArrayBundle
from pathkin.store.derived_section import DerivedSection
from pathkin.store.ids import IdIndex
lazy from pathkin.catalog.patches import format_cell
lazy from pathkin.retrieval.content.build import PreviousIndex, build_content_index
lazy from pathkin.retrieval.content.cold_ranker import ColdRanker
lazy from pathkin.retrieval.content.index import ContentIndex
lazy from pathkin.retrieval.content.overlay import apply_overlay


class ContentSections:
    """Thread-safe. Every call on one instance must pass the same catalog and `item_vectors`."""

    def __init__(
        self,
        index: ArrayBundle | DerivedSection | None = None,
        cold_ranker: ArrayBundle | DerivedSection | None = None,
    ) -> None:
        """A `DerivedSection` argument must be one that needs a rebuild."""
        self._index, self._cold_ranker = index, cold_ranker
        self._previous_weights: F32 | None = None
        # The items that were added or changed since `_index` was built or last overlaid.
        self._stale_codes: frozenset[int] = frozenset()
        # Whether item updates have changed content that the saved form of `_index` lacks.
        self.needs_merge = False
        self._lock = threading.RLock()

    def get_index(self, catalog: Catalog, vectors: IdValueTable | None, pool: Pool) -> ContentIndex:
        with self._lock:
            bundle = _resolve_section(self._index, lambda: _build_index(catalog, vectors, pool))
            index = ContentIndex(bundle.arrays, bundle.metadata)
            if self._stale_codes:
                index = _overlay_items(index, catalog, vectors, np.array(sorted(self._stale_codes)))
            self._index, self._stale_codes = index, frozenset()
            return index

    def get_cold_ranker(self, fit_ranker: Callable[[F32 | None], ColdRanker]) -> ColdRanker:
        """`fit_ranker` takes the weights to keep, or None to train them."""
        with self._lock:
            bundle = _resolve_section(self._cold_ranker, lambda: fit_ranker(self._previous_weights))
            self._cold_ranker = ranker = ColdRanker(bundle.arrays, bundle.metadata)
            return ranker

    def derive_for_update(
        self, old_catalog: Catalog, catalog: Catalog, vectors: IdValueTable | None, pool: Pool
    ) -> ContentSections:
        """Return the sections for more events or another items table. Nothing was deleted."""
        derived = ContentSections()
        if isinstance(index := self._index, ArrayBundle):
            old_codes = IdIndex(old_catalog.get_ids()).find_codes(catalog.get_ids())
            derived._index = _build_index(catalog, vectors, pool, index, old_codes)
        derived._previous_weights = self._previous_weights
        if isinstance(self._cold_ranker, ArrayBundle):
            derived._previous_weights = np.array(self._cold_ranker.arrays["weights"])
        return derived

    def derive_for_item_rows(
        self, old_catalog: Catalog, catalog: Catalog, rows: Sequence[Mapping[str, Any]]
    ) -> tuple[ContentSections, bool]:
        """Return the sections after `update_items`, and whether content queries may differ.

        This takes no lock and builds nothing: the next content query overlays the changed items.
        """
        stale_codes = self._stale_codes  # Read first, as `get_index` writes it last.
        if not isinstance(index := self._index, ArrayBundle):
            return ContentSections(), True
        if "roles" not in index.metadata and not index.arrays["vectors"].shape[1]:
            return ContentSections(), True  # It was built without an items table.
        # A price is a coarse term that changes often, so it is merged by the next save only.
        roles = index.metadata.get("roles", {})
        names = {name.casefold() for name, role in roles.items() if role != "amount"}
        ids = [row["item"] for row in rows if not names.isdisjoint(map(str.casefold, row))]
        codes = {*catalog.find_codes(ids).tolist(), *range(len(old_catalog), len(catalog))}
        codes.discard(-1)  # A skipped row.
        cold_ranker = self._cold_ranker if isinstance(self._cold_ranker, ArrayBundle) else None
        derived = ContentSections(index, cold_ranker)
        derived._previous_weights = self._previous_weights
        derived._stale_codes = stale_codes | codes if codes else stale_codes
        updated_names = {name.casefold() for row in rows for name in row}
        derived.needs_merge = (
            self.needs_merge
            or bool(codes or updated_names.intersection(map(str.casefold, roles)))
            or catalog.attribute_types != old_catalog.attribute_types
        )
        return derived, bool(codes)


def _resolve_section(
    section: ArrayBundle | DerivedSection | None, build: Callable[[], ArrayBundle]
) -> ArrayBundle:
    if isinstance(section, DerivedSection):
        return section.get_or_rebuild(ArrayBundle, build)
    return build() if section is None else section


def _build_index(
    catalog: Catalog,
    vectors: IdValueTable | None,
    pool: Pool,
    old_index: ArrayBundle | None = None,
    old_codes: I64 | None = None,
) -> ContentIndex:
    item_vectors = previous = None
    if vectors is not None:
        item_vectors = vectors.values, vectors.ids.find_codes(catalog.get_ids())
    if old_index is not None and old_codes is not None:
        previous = PreviousIndex(ContentIndex(old_index.arrays, old_index.metadata), old_codes)
    return build_content_index(catalog, item_vectors, pool, previous)


def _overlay_items(
    index: ContentIndex, catalog: Catalog, vectors: IdValueTable | None, codes: I64
) -> ContentIndex:
    def create_column(values: Iterable[object]) -> pl.Series:
        return pl.Series([format_cell(value) or None for value in values], dtype=pl.String)

    code_list = codes.tolist()
    ids, titles = zip(*map(catalog.get_id_and_title, code_list), strict=True)
    columns = {"id": create_column(ids), "title": create_column(titles)}
    for name in index.content_columns:
        if name != "title":
            columns[name] = create_column(
                map(catalog.get_attribute(name, name).get_value, code_list)
            )
    item_vectors = None if vectors is None else (vectors.values, vectors.ids.find_codes(ids))
    return apply_overlay(index, codes, pl.DataFrame(columns), item_vectors)
