"""Split, fit, recommend and score."""

import inspect
import time
from annotationlib import Format
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from datetime import date
from functools import partial
from typing import Any, Literal

import polars as pl

from pathkin import progress, validation
from pathkin.config import CUSTOM_LENGTH, Config
from pathkin.errors import ConfigError
from pathkin.evaluation import metrics, own_lists
from pathkin.evaluation.gains import compute_gains
from pathkin.evaluation.holdout import REPEATS_BY_TARGET_KIND, Holdout, build_holdouts
from pathkin.evaluation.order_check import describe_order_problem
from pathkin.evaluation.protocol import (
    MAX_QUERIES,
    OWN_LISTS,
    REQUIRED_BASELINES,
    EvaluationProtocol,
    TargetKind,
)
from pathkin.evaluation.report import Report
from pathkin.evaluation.rule_costs import compute_rule_costs, select_rules
from pathkin.evaluation.splits import split_events
from pathkin.events.read import read_events_with_schema
from pathkin.methods import METHODS, list_method_names, list_required_components
from pathkin.model import Model, accessors, fit
from pathkin.model.fitting import validate_read_options
from pathkin.results import Id
lazy from pathkin.evaluation.neighbour_quality import evaluate_neighbour_quality

_PARAMETER_BY_HISTORY_COLUMN = {
    "item": "histories",
    "rating": "ratings",
    "time": "times",
    "type": "types",
    "quantity": "quantities",
}


def evaluate(
    events: Any,
    *,
    split: Literal["time", "last"] = "time",
    test: Any = None,
    test_share: float | None = None,
    split_time: str | float | date | None = None,
    k: int = 10,
    methods: Iterable[str] | None = None,
    lists: Any = None,
    repeats: bool = False,
    long_tail: float = 0.0,
    where: Mapping[str, Any] | None = None,
    boost: Iterable[tuple[Mapping[str, Any], float]] | None = None,
    pin: Iterable[Id] | None = None,
    max_per: Mapping[str, int] | None = None,
    diversity: float = 0.0,
    exploration: float = 0.0,
    min_rating: float | None = None,
    new_items: Literal["skip", "miss"] = "skip",
    max_queries: int = MAX_QUERIES,
    seed: int = 0,
    neighbours: bool = False,
    **options: Any,
) -> Report:
    """Fit on part of a log, and measure how well each method predicts the rest.

    Each held-out event or basket is predicted from its user's earlier events, by a model that was
    fitted on no held-out event.

    Args:
        events: What `read_events` returns, or anything it takes.
        split: "time" holds out all events from a split time on, "last" each user's last event.
        test: A separate log to hold out instead. All of `events` is then fitted.
        test_share: The fraction of events that the time split holds out. The default is 0.2.
        split_time: The time of the split, instead of `test_share`.
        k: The length of each list.
        methods: Any methods of `Model.recommend`. The default is all, with "content" only if
            there is content. The baselines "trending" and "frequent" are always evaluated.
        lists: Your own recommendations to score: a file or table of user, item, and rank or score.
            Every method then answers one query per user, from the training events alone.
        repeats: Whether the main tables count items that the user has had. `Report.by_repeat`
            scores those separately in either case.
        long_tail: As in `Model.recommend`.
        where: As in `Model.recommend`, like `boost`, `pin`, `max_per`, `diversity` and
            `exploration`. These rules apply to every method, and change no target.
            `Report.rule_costs` compares the lists with those without any rule.
        min_rating: A held-out event with a lower rating is not a target. The default excludes
            the ratings that `Model.recommend` treats as dislikes.
        new_items: Whether a target absent from the training events is skipped or counts as a miss.
        max_queries: Beyond this many queries, a random sample of this size is scored.
        seed: The random seed of that sample.
        neighbours: Also measure the quality of `similar_users`, on `events`.
        **options: Options of `fit` and of `read_events`.

    Raises:
        InputError: A table cannot be used, or contains no targets.
        ConfigError: An option is unknown or has an invalid value.
    """
    protocol = EvaluationProtocol(
        split=split,
        test_share=test_share,
        split_time=split_time,
        k=k,
        repeats=repeats,
        min_rating=min_rating,
        new_items=new_items,
        max_queries=max_queries,
        seed=seed,
    )
    protocol.validate_split_options(has_test=test is not None)
    long_tail = validation.validate_float("long_tail (--long-tail)", long_tail, 0, 1)
    rules = select_rules(
        where=where,
        boost=boost,
        pin=pin,
        max_per=max_per,
        diversity=diversity,
        exploration=exploration,
    )
    has_catalog = options.get("items") is not None
    method_names = _select_methods(
        methods, has_content=has_catalog or options.get("item_vectors") is not None
    )
    fit_options, read_options = _partition_options(options)
    config = _build_config(fit_options)
    if config.target_types:  # The argument may be an iterator, which `Config` has consumed.
        fit_options["target_types"] = config.target_types
    own_table = None
    if lists is not None:
        own_table = own_lists.read_own_lists(lists, encoding=read_options.get("encoding"))
    log = read_events_with_schema(events, None, **read_options)
    test_log = None if test is None else read_events_with_schema(test, log.schema, **read_options)
    train_test_split = split_events(log, test_log, protocol, config)
    holdouts = build_holdouts(
        train_test_split, protocol, freezes_histories=lists is not None, has_catalog=has_catalog
    )
    holdout = holdouts[protocol.target_kind]
    order_problem = describe_order_problem(train_test_split, holdout.metadata["equal_time_share"])
    metadata = holdout.metadata | {
        "new_items": new_items,
        "long_tail": long_tail,
        "rules": list(rules),
        "order_problem": order_problem,
    }
    if own_table is not None:
        own_table = own_lists.match_own_lists(own_table, train_test_split)
        has_list = holdout.queries["start"].is_in(own_table["start"].implode())
        metadata["lists"] = {"query_share": has_list.mean()}
    fit_options |= {"ties": train_test_split.ties, "parts": list_required_components(method_names)}
    del train_test_split  # Frees the columns that the holdouts do not share.

    start_time = time.perf_counter()
    model = fit(holdout.train, **fit_options)
    seconds = {"fit": time.perf_counter() - start_time}
    _restrict_cold_targets(holdouts, model)
    results: dict[TargetKind, dict[str, metrics.RankingResult]] = {kind: {} for kind in holdouts}
    plain_results: dict[TargetKind, dict[str, metrics.RankingResult]] = {
        kind: {} for kind in holdouts if rules and kind in (protocol.target_kind, "cold")
    }
    query_options = {"k": protocol.k, "long_tail": long_tail, "cluster": fit_options.get("cluster")}

    diversity_functions = {protocol.target_kind: partial(accessors.compute_list_diversity, model)}

    def score_blocks(kind: TargetKind, blocks: Iterable[pl.DataFrame]) -> metrics.RankingResult:
        return metrics.find_target_ranks(holdouts[kind], blocks, diversity_functions.get(kind))

    for method in method_names:
        with progress.track_stage(f"Testing {method}"):
            for kind, kind_holdout in holdouts.items():
                start_time = time.perf_counter()
                kind_options = query_options | {
                    "method": method,
                    "repeats": REPEATS_BY_TARGET_KIND[kind],
                }
                blocks = _iter_recommendation_blocks(model, kind_holdout, kind_options | rules)
                results[kind][method] = score_blocks(kind, blocks)
                seconds.setdefault(method, time.perf_counter() - start_time)
                if kind in plain_results:
                    blocks = _iter_recommendation_blocks(model, kind_holdout, kind_options)
                    plain_results[kind][method] = score_blocks(kind, blocks)
    for kind, kind_holdout in holdouts.items():
        if own_table is not None:
            block = own_lists.rank_own_lists(own_table, kind_holdout, kind)
            results[kind][OWN_LISTS] = score_blocks(kind, [block])
    info = model.info()
    diversity_functions.clear()
    del model  # Frees memory: the neighbour evaluation fits separate models.
    rule_costs = cold = None
    if rules:
        rule_costs = compute_rule_costs(holdouts, protocol.target_kind, results, plain_results)
    if "cold" in holdouts:
        cold = pl.DataFrame(metrics.iter_group_rows(holdouts.pop("cold"), results["cold"]))
    main_results, gains = results[protocol.target_kind], compute_gains(holdouts, results)
    return Report(
        metrics=metrics.compute_overall_metrics(holdout, main_results),
        by_target=metrics.compute_sliced_metrics(holdout, main_results, "target"),
        by_history=metrics.compute_sliced_metrics(holdout, main_results, "history"),
        by_repeat=pl.DataFrame(
            {"items": kind} | row
            for kind in sorted(holdouts)
            for row in metrics.iter_group_rows(holdouts[kind], results[kind])
        ),
        by_delay=metrics.compute_sliced_metrics(holdout, main_results, "delay"),
        gains=gains.clear() if order_problem else gains,
        cold=cold,
        rule_costs=rule_costs,
        neighbours=evaluate_neighbour_quality(log, **fit_options) if neighbours else None,
        protocol=metadata,
        model=info,
        seconds=seconds,
    )


def _restrict_cold_targets(holdouts: dict[TargetKind, Holdout], model: Model) -> None:
    """Remove the "cold" targets that are not in the catalog of `model`."""
    if (holdout := holdouts.pop("cold", None)) is not None:
        targets = holdout.targets.filter(accessors.mask_cold_items(model, holdout.targets["id"]))
        if targets.height:
            holdouts["cold"] = replace(holdout, targets=targets)


def _select_methods(methods: Iterable[str] | None, *, has_content: bool) -> list[str]:
    """Return the validated `methods`, followed by the required baselines that they lack."""
    choices = list_method_names("recommend")
    if methods is None:
        # Callers index the first rows: the methods with a component, then "popular".
        first_methods = [name for name in choices if METHODS[name].component]
        methods = [*first_methods, "popular", *(n for n in choices if not METHODS[n].uses_content)]
        methods += [name for name in choices if has_content and METHODS[name].uses_content]
    is_collection = isinstance(methods, Iterable) and not isinstance(methods, str)
    values: list[Any] = list(methods) if is_collection else [methods]
    for method in values or [""]:
        validation.validate_choice("each of methods (--methods)", method, choices)
    return list(dict.fromkeys([*values, *REQUIRED_BASELINES]))


def _partition_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options of `fit`, and those of `read_events`."""
    if "parts" in options:
        raise ConfigError("evaluate fits the parts that it needs. Choose methods (--methods).")
    fit_parameters = inspect.signature(fit, annotation_format=Format.STRING).parameters
    validate_read_options(
        {name: None for name in options if name not in fit_parameters}, calling_function=evaluate
    )
    read_options = {name: value for name, value in options.items() if name not in fit_parameters}
    # The files of items and weights that `fit` reads share the log's encoding.
    fit_options = {
        name: options[name] for name in options if name in fit_parameters or name == "encoding"
    }
    return fit_options, read_options


def _build_config(fit_options: Mapping[str, Any]) -> Config:
    values = {
        field.name: fit_options[field.name] for field in fields(Config) if field.name in fit_options
    }
    if callable(values.get("length")):
        values["length"] = CUSTOM_LENGTH
    return Config(**values)


def _iter_recommendation_blocks(
    model: Model, holdout: Holdout, query_options: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    """Yield the model's lists in blocks, with `query` as the index into `holdout.queries`."""
    queries = holdout.queries
    if "user" in queries:
        query_indices = queries.select(pl.col("user"), query_index="query")
        as_of = queries.get_column("time", default=None)
        for block in model.recommend_blocks(queries["user"], as_of=as_of, **query_options):
            joined = block.rename({"query": "user"}).join(query_indices, on="user")
            yield joined.rename({"query_index": "query"})
        return
    for first_query, block in holdout.iter_history_blocks():
        arguments: dict[str, Any] = {
            _PARAMETER_BY_HISTORY_COLUMN[column.name]: column for column in block.drop("query")
        }
        if "time" in queries:
            arguments["as_of"] = queries["time"].slice(first_query, block.height)
        for recommendations in model.recommend_blocks(**arguments, **query_options):
            yield recommendations.with_columns(pl.col("query").cast(pl.Int64) + first_query)
