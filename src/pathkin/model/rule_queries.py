"""What `recommend` and `similar_items` share when they use the selection stage."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import polars as pl

from pathkin.catalog.attributes import Attribute
from pathkin.compute.arrays import Codes, Mask, RankedLists
from pathkin.model import frames
from pathkin.model.state import ModelState
from pathkin.options import RuleArguments
from pathkin.results import Hit
from pathkin.rules.rule_set import RuleSet, build_rule_set
from pathkin.rules.sources import LazyValue, ListSource
from pathkin.rules.stage import SelectionStage


def resolve_rules(state: ModelState, allowed: Mask, k: int, arguments: RuleArguments) -> RuleSet:
    return build_rule_set(state.catalog, state.mask_builder, allowed, k, arguments)


def build_stage(state: ModelState, rules: RuleSet, source: ListSource) -> SelectionStage:
    if rules.exploration and state.first_explored_code < rules.item_count:
        get_recommender = partial(state.get_cold_recommender, state.first_explored_code)
        source = replace(source, exploration_recommender=LazyValue(get_recommender))
    return SelectionStage(rules, source, state.item_similarity if rules.diversity else None)


def attach_attributes(hits: list[Hit], codes: Codes, fields: list[Attribute]) -> None:
    """Set `attributes` on each of the newly created `hits`."""
    for hit, code in zip(hits, codes.tolist(), strict=True) if fields else ():
        vars(hit)["attributes"] = {field.name: field.get_value(code) for field in fields}


def iter_stage_frames(
    state: ModelState,
    stage: SelectionStage,
    query_ids: pl.Series,
    fields: list[Attribute],
    cluster: Any,
    *,
    max_block_queries: int,
    description: str,
    has_filler_column: bool = False,
) -> Iterator[pl.DataFrame]:
    """Return the frames of a batch. Ranks continue from `offset`, and each field is a column."""
    pool, item_ids = state.get_pool(cluster), state.catalog_id_series
    if cluster is not None:
        stage.rules = stage.rules.detach_catalog()
    field_columns = [field.to_series(len(item_ids)) for field in fields]
    max_rows = frames.compute_queries_per_block(stage.initial_depth, max_block_queries)
    blocks = pool.split_rows(len(query_ids), min_rows=16, max_rows=max_rows)
    results = pool.map_blocks(partial(SelectionStage.select_block, stage), blocks, description)

    def iter_frames() -> Iterator[pl.DataFrame]:
        for lists, (start, stop) in zip(results, blocks, strict=True):
            extra_columns = {"filler": lists.is_filler} if has_filler_column else {}
            frame = frames.build_result_frame(
                query_ids[start:stop],
                RankedLists(*lists[:3]),
                item_ids,
                first_rank=min(stage.rules.offset, len(item_ids)) + 1,
                **extra_columns,
            )
            yield frame.hstack(
                [
                    column.gather(lists.codes.astype(np.int64)).alias(
                        f"attributes.{column.name}" if column.name in frame else column.name
                    )
                    for column in field_columns
                ]
            )

    return iter_frames()
