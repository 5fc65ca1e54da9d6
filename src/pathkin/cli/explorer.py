"""The `explore` and `demo` commands: interactive title search and comparison of methods."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import zip_longest
from typing import Annotated, Any, Literal

from typer import Argument, Option

import pathkin
from pathkin import progress, validation
from pathkin.cli import output
from pathkin.cli.hit_formatting import is_filler
from pathkin.cli.options import FitOptions, ResultCountOption, SourceArgument
from pathkin.cli.sources import load_or_fit_model
from pathkin.config import COMPONENT_NAMES
from pathkin.errors import ConfigError, NotFittedError, UnknownIdError
from pathkin.methods import MethodQuery, MethodSpec, list_compared_methods, list_required_components
from pathkin.results import Hit
lazy from pathkin import datasets
lazy from pathkin.cli import serve
lazy from pathkin.model import Model

_MAX_TITLE_MATCHES = 5


def explore_model(
    source: SourceArgument, *, k: ResultCountOption = 10, fit_options: FitOptions
) -> None:
    """Search titles interactively, and compare the results of the methods.

    Enter selects the first match. q or EOF exits.

    Examples:
        pathkin explore ratings.csv --items movies.csv
        printf 'future back\\n\\n' | pathkin explore films.pathkin
    """
    validation.validate_integer("k", k)
    if source == "-":
        raise ConfigError(
            "SOURCE cannot be '-': the explorer reads titles from standard input. "
            "Pass an event file."
        )
    _run_explorer(load_or_fit_model(source, fit_options, _list_explorer_components()), k)


def run_demo(
    dataset_name: Annotated[
        Literal["sample", "movielens"],
        Argument(metavar="DATA", help="sample (synthetic, bundled) or movielens (downloaded)."),
    ] = "sample",
    *,
    web: Annotated[bool, Option("--web", help="Open the explorer in a browser instead.")] = False,
) -> None:
    """Run the explorer on a bundled synthetic sample, or on the real MovieLens ratings.

    Examples:
        pathkin demo
        pathkin demo movielens --web
    """
    if web:
        # Fail before the fit if the `server` extra is not installed.
        serve.check_server_dependencies()
    if dataset_name == "sample":
        output.print_stderr("This sample is synthetic: real films, generated users and ratings.")
        output.print_stderr("For real ratings, run: pathkin demo movielens")
    with progress.track_stage("Fitting"):
        events, items = datasets.sample() if dataset_name == "sample" else datasets.movielens()
        components: Any = COMPONENT_NAMES if web else _list_explorer_components()
        model = pathkin.fit(events, items=items, parts=components)
    if web:
        serve.serve_model(model, open_browser=True)
    else:
        output.print_stderr("Example queries: future back, harrypotter, or the matrix")
        _run_explorer(model, 10)


def _list_explorer_components() -> list[str]:
    return list_required_components(method.name for method, _ in list_compared_methods())


def _list_available_columns(model: Model) -> list[tuple[MethodSpec, MethodQuery]]:
    return [
        (method, query)
        for method, query in list_compared_methods()
        if method.is_available(model.config.parts)
    ]


def _run_explorer(model: Model, k: int) -> None:
    if not _list_available_columns(model):
        parts = ",".join(_list_explorer_components())
        raise NotFittedError(f"This model has no method to compare. Fit with --parts {parts}.")
    if sys.stdin.isatty():
        with suppress(ImportError):
            # Importing readline enables line editing and history in input().
            import_module("readline")
    matches: list[Hit] = []
    while True:
        selection_prompt = f"Which one? (0-{len(matches) - 1}, Enter takes 0)"
        response = _read_response(selection_prompt if matches else "Title (q quits)")
        if response is None:
            return
        if matches and (response or "0") in map(str, range(len(matches))):
            _print_comparison(model, matches[int(response or 0)], k)
            matches = []
        elif matches and response.isdecimal():
            output.print_stderr(f"Type a number from 0 to {len(matches) - 1}, or another title.")
        elif response:
            matches = _search_and_print_matches(model, response)


def _read_response(prompt: str) -> str | None:
    """Return the next input line, or None on "q" or EOF."""
    print()
    try:
        response = input(f"{prompt}: ").strip()
    except EOFError:
        print()
        return None
    if not sys.stdin.isatty():
        # Emulate the terminal's echo.
        output.print_stdout(response)
    return None if response.lower() == "q" else response


def _search_and_print_matches(model: Model, query: str) -> list[Hit]:
    """Print and return the best title matches. An item whose id is `query` ranks first."""
    matches: list[Hit] = model.search(query, _MAX_TITLE_MATCHES)
    with suppress(UnknownIdError):
        id_match = model.item(query)
        other_matches = (hit for hit in matches if hit.id != id_match.id)
        matches = [id_match, *other_matches][:_MAX_TITLE_MATCHES]
    if matches:
        rows = enumerate(hit.title for hit in matches)
        output.print_table(["", ""], rows, max_width=_get_terminal_width())
    else:
        output.print_stdout(f"No title matches {query!r}. Try fewer words.")
    return matches


def _print_comparison(model: Model, item: Hit, k: int) -> None:
    methods = _list_available_columns(model)
    columns = [_query_titles(model, item, method.name, query, k) for method, query in methods]
    terminal_width = _get_terminal_width()
    print()
    output.print_table([f"After {item.title}"], [], max_width=terminal_width)
    print()
    headers = ["#", *(method.title for method, _ in methods)]
    rows = ([rank, *titles] for rank, titles in enumerate(zip_longest(*columns), 1))
    output.print_table(headers, rows, max_width=terminal_width)


def _query_titles(model: Model, item: Hit, method: str, query: MethodQuery, k: int) -> list[str]:
    hits: Sequence[Hit]
    if query == "recommend":
        hits = model.recommend(history=[item.id], k=k, method=method)
    else:
        hits = model.similar_items(item.id, k, method=method)
    return [hit.title + " (filler)" * is_filler(hit) for hit in hits] or ["(none)"]


def _get_terminal_width() -> int:
    return shutil.get_terminal_size((120, 24)).columns
