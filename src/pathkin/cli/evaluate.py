"""The `evaluate` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import pathkin
from pathkin.cli import output
from pathkin.cli.option_groups import get_explicit_options
from pathkin.cli.options import (
    EventPathsArgument,
    FitOptions,
    FormatOption,
    ResultCountOption,
    make_option,
    parse_name_list,
)
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import validate_event_paths
from pathkin.methods import list_method_names
from pathkin.options import TEXT_PARSERS, list_query_options
lazy from pathkin.evaluation.html_report import validate_report_path

_METHOD_NAMES = ",".join(list_method_names("recommend"))
_QUERY_OPTION_NAMES = ("long_tail", "where", "boost", "pin", "max_per", "diversity", "exploration")


def _make_split_option(metavar: str, help_text: str) -> Any:
    return make_option("Train/test split", metavar, help_text)


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The options that select the test events."""

    split: Annotated[
        Literal["time", "last"] | None,
        _make_split_option(
            "MODE", "time (default): all events from a cutoff time. last: each user's last event."
        ),
    ] = None
    test: Annotated[
        list[str] | None,
        _make_split_option("FILE", "Test events to use instead of a split. Repeatable."),
    ] = None
    test_share: Annotated[
        float | None, _make_split_option("X", "Fraction of events after the cutoff. Default: 0.2.")
    ] = None
    split_time: Annotated[
        str | None, _make_split_option("TIME", "Cutoff time, such as 2024-06-30.")
    ] = None
    min_rating: Annotated[
        float | None,
        _make_split_option("X", "Minimum rating of a target. Default: exclude dislikes."),
    ] = None
    new_items: Annotated[
        Literal["skip", "miss"] | None,
        _make_split_option(
            "MODE", "Targets absent from the training set: skip (default), or count as a miss."
        ),
    ] = None
    max_queries: Annotated[
        int | None,
        _make_split_option("N", "Maximum number of queries, sampled randomly. Default: 200000."),
    ] = None
    seed: Annotated[
        int | None, _make_split_option("N", "Random seed for query sampling. Default: 0.")
    ] = None


def evaluate_methods(
    event_paths: EventPathsArgument,
    *,
    k: ResultCountOption = 10,
    methods: Annotated[
        list[str] | None,
        Option(
            metavar="LIST",
            help=f"Any of {_METHOD_NAMES}. Default: all. trending and frequent are always shown.",
        ),
    ] = None,
    lists: Annotated[
        str | None,
        Option(metavar="FILE", help="Also score your own lists: user, item, and rank or score."),
    ] = None,
    repeats: Annotated[
        bool, Option("--repeats", help="Count items of the user's history in the main tables.")
    ] = False,
    query_options: Annotated[OptionValues, QueryFlags("recommend", names=_QUERY_OPTION_NAMES)],
    neighbours: Annotated[
        bool, Option("--neighbours", help="Also evaluate the quality of similar users.")
    ] = False,
    report_path: Annotated[
        str | None,
        Option("--report", metavar="FILE", help="Also write an HTML report, such as out.html."),
    ] = None,
    output_format: FormatOption = "table",
    split_options: SplitOptions,
    fit_options: FitOptions,
) -> None:
    """Fit on the training split of an event log, and evaluate each method on the test split.

    With filters or rules, the report also shows what they cost. --pin takes ids, not titles.

    Examples:
        pathkin evaluate ratings.csv --report out.html
        pathkin evaluate purchases.csv --split last --methods ranker,popular
        pathkin evaluate orders.csv --split-time 2024-06-30 --lists ours.csv
        pathkin evaluate train.csv --test sessions.csv --repeats -k 20
        pathkin evaluate orders.csv --items products.csv --max-per brand=2 --exploration 0.1
    """
    if report_path is not None:
        validate_report_path(report_path)
    validate_event_paths([*event_paths, *(split_options.test or ())])
    kwargs = get_explicit_options(split_options) | query_options | fit_options.to_kwargs()
    for option in list_query_options("recommend"):
        if option.name in query_options and (parse_texts := TEXT_PARSERS.get(option.value_type)):
            kwargs[option.name] = parse_texts(option.get_flag(), query_options[option.name])
    kwargs |= {"k": k, "lists": lists, "repeats": repeats, "neighbours": neighbours}
    if methods:
        kwargs["methods"] = parse_name_list(methods)
    with fit_options.connect_cluster() as client:
        report = pathkin.evaluate(event_paths, cluster=client, **kwargs)
    if output_format == "json":
        output.print_json(report.to_dict())
    elif output_format == "csv":
        output.print_csv(report.metrics.columns, report.metrics.rows())
        output.print_stderr(report.headline)
    else:
        for line in str(report).splitlines():
            output.print_stdout(line)
    if report_path is not None:
        file_names = ", ".join(Path(path).name or path for path in event_paths[:3])
        suffix = ", ..." if len(event_paths) > 3 else ""
        report.write_html(report_path, title=f"Evaluation of {file_names}{suffix}")
        output.print_stderr(f"Wrote {report_path}.")
