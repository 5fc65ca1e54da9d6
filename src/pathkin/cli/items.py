"""Item queries: the `search`, `similar` and `route` commands."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument

from pathkin.cli import output
from pathkin.cli.hit_formatting import (
    PAST_END_MESSAGE,
    SINGLE_USER_MARKER,
    format_steps,
    print_hits,
)
from pathkin.cli.item_resolution import format_item_label, resolve_item, resolve_options
from pathkin.cli.options import (
    ExplainOption,
    FitOptions,
    FormatOption,
    SourceArgument,
)
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import load_or_fit_model
from pathkin.methods import get_method, list_required_components
from pathkin.results import BorrowedStep, Hit, PathHit

_ITEM_HELP = "An item id or title."


def search_items(
    source: SourceArgument,
    query: Annotated[str, Argument(metavar="TEXT", help="Words of a title, in any order.")],
    *,
    options: Annotated[OptionValues, QueryFlags("search")],
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """Search items by title. Matching ignores word order, case and accents, and tolerates typos.

    Examples:
        pathkin search films.pathkin "future back"
        pathkin search ratings.csv harrypotter --items movies.csv --format json
    """
    model = load_or_fit_model(source, fit_options, ["paths"], single_query=True)
    hits = model.search(query, **resolve_options(model, "search", options))
    print_hits(hits, output_format)
    if options["k"] and not hits:
        output.print_stderr(f"No title matches {query!r}.")


def list_similar_items(
    source: SourceArgument,
    item_query: Annotated[str, Argument(metavar="ITEM", help=_ITEM_HELP)],
    *,
    options: Annotated[OptionValues, QueryFlags("similar_items")],
    explain: ExplainOption = False,
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """List the items nearest to ITEM, by default by shortest path over users' transitions.

    Examples:
        pathkin similar films.pathkin "back to the future" --explain
        pathkin similar films.pathkin 1270 --method cosine --where genres=Comedy
        pathkin similar ratings.csv 1270 --length probability --min-support 2
    """
    method = get_method("similar_items", options["method"])
    components = list_required_components([method.name])
    model = load_or_fit_model(source, fit_options, components, single_query=True)
    item = resolve_item(model, item_query)
    hits = model.similar_items(item.id, **resolve_options(model, "similar_items", options))
    print_hits(hits, output_format, _format_hit_steps if explain else None)
    if options["k"] and options["offset"] and not hits:
        output.print_stderr(PAST_END_MESSAGE)
    elif options["k"] and not hits:
        has_filters = options.keys() & {"exclude", "only", "where"}
        subject = "No item that matches the filters" if has_filters else "No item"
        output.print_stderr(
            f"{subject} {method.relation} {format_item_label(item)}. "
            "'pathkin recommend' falls back to popular items."
        )
    elif explain and method.hit_type is not PathHit:
        output.print_stderr(
            f"--explain has no steps to print: --method {method.name} uses no paths."
        )


def _format_hit_steps(hit: Hit) -> Iterable[str]:
    return format_steps(hit.steps if isinstance(hit, PathHit) else ())


def print_route(
    source: SourceArgument,
    start_query: Annotated[str, Argument(metavar="FROM", help=_ITEM_HELP)],
    end_query: Annotated[str, Argument(metavar="TO", help=_ITEM_HELP)],
    *,
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """Print the shortest path between two items, with the user count of each step.

    Examples:
        pathkin route films.pathkin "toy story" "alien"
    """
    model = load_or_fit_model(source, fit_options, ["paths"], single_query=True)
    start_item = resolve_item(model, start_query)
    end_item = resolve_item(model, end_query)
    steps = model.route(start_item.id, end_item.id)
    rows: list[list[object]] = [[start_item.title, str(start_item.id), None, None, None, ""]]
    distance = 0.0
    for step in steps:
        distance += step.length
        marker = SINGLE_USER_MARKER if step.users == 1 else ""
        marker = step.reason if isinstance(step, BorrowedStep) else marker
        rows.append(
            [f"→ {step.target_title}", str(step.target), step.users, step.length, distance, marker]
        )
    if steps:
        headers = ["item", "id", "users", "length", "distance", ""]
    else:
        headers = ["source", "target", "length", "users"]
    output.print_results(steps, output_format, headers, rows)
    start_label = format_item_label(start_item)
    if start_item.id == end_item.id:
        output.print_stderr(f"FROM and TO are both {start_label}, so the path is empty.")
    elif not steps:
        output.print_stderr(
            f"There is no path from {start_label} to {format_item_label(end_item)}."
        )
