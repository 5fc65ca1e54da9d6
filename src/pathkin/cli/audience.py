"""The `recommend-users` command."""

from typing import Annotated

from typer import Argument

from pathkin.cli import output
from pathkin.cli.hit_formatting import print_hits
from pathkin.cli.item_resolution import format_item_label, resolve_item, resolve_options
from pathkin.cli.options import FitOptions, FormatOption, SourceArgument
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import load_or_fit_model


def recommend_users(
    source: SourceArgument,
    item_query: Annotated[str, Argument(metavar="ITEM", help="An item id, or else a title.")],
    *,
    options: Annotated[OptionValues, QueryFlags("recommend_users")],
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """List the users who are most likely to take ITEM next. It may be an item without events.

    Examples:
        pathkin recommend-users films.pathkin 1270 -k 100 --format csv
        pathkin recommend-users films.pathkin "back to the future" --repeats
    """
    model = load_or_fit_model(source, fit_options, ["paths"], single_query=True)
    item = resolve_item(model, item_query)
    hits = model.recommend_users(item.id, **resolve_options(model, "recommend_users", options))
    print_hits(hits, output_format)
    if options["k"] and not hits:
        hint = "" if "repeats" in options else " --repeats includes the users who have it."
        output.print_stderr(f"No user is eligible for {format_item_label(item)}.{hint}")
