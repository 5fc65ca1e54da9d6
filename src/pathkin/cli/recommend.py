"""The `recommend` command."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from pathkin.cli import output
from pathkin.cli.hit_formatting import PAST_END_MESSAGE, format_steps, print_hits
from pathkin.cli.item_resolution import resolve_options
from pathkin.cli.options import (
    ExplainOption,
    FitOptions,
    FormatOption,
    SourceArgument,
)
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import load_or_fit_model
from pathkin.errors import ConfigError
from pathkin.methods import list_required_components
from pathkin.options import EVENT_ATTRIBUTE_NAMES, list_query_options
from pathkin.results import Recommendation


def recommend_items(
    source: SourceArgument,
    *,
    user_id: Annotated[
        str | None, Option("--user", metavar="ID", help="A user id from the event log.")
    ] = None,
    options: Annotated[OptionValues, QueryFlags("recommend")],
    explain: ExplainOption = False,
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """Recommend items for a user, a history or a cart. Trending items pad a short result.

    Examples:
        pathkin recommend films.pathkin --user 42 --explain
        pathkin recommend films.pathkin --history "toy story" --history 1270 -k 5
        pathkin recommend films.pathkin --user 42 --where genres=Comedy --long-tail 0.5
        pathkin recommend shop.pathkin --user 42 --cart 85123A --as-of 2024-06-30T09:00
        pathkin recommend shop.pathkin --user 42 --repeats-only --explain
    """
    if user_id is None and not options.keys() & {"history", "cart"}:
        raise ConfigError("Pass at least one of --user ID, --history ITEM and --cart ITEM.")
    for option in list_query_options("recommend"):
        is_per_event = option.name in EVENT_ATTRIBUTE_NAMES and option.name in options
        if is_per_event and len(options[option.name]) != len(options.get("history", ())):
            flag = option.get_flag()
            raise ConfigError(f"Pass one {flag} per --history, or omit {flag}.")
    components = list_required_components([options["method"]])
    model = load_or_fit_model(source, fit_options, components, single_query=True)
    hits = model.recommend(user_id, **resolve_options(model, "recommend", options))
    print_hits(hits, output_format, _format_explanation if explain else None)
    if options["k"] and options["offset"] and not hits:
        output.print_stderr(PAST_END_MESSAGE)
    elif options["k"] and not hits:
        is_restricted = options.get("repeats") == "only"
        hint = "Omit --repeats-only" if is_restricted else "Pass --repeats"
        output.print_stderr(f"No item is eligible. {hint}, or relax the filters.")


def _format_explanation(hit: Recommendation) -> Iterator[str]:
    yield f"{hit.reason}, and only here to fill the list" if hit.filler else hit.reason
    yield from format_steps(hit.steps)
