"""Model management: the `fit`, `update`, `update-items`, `forget` and `info` commands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

from typer import Argument, Option

from pathkin import progress
from pathkin.cli import output
from pathkin.cli.options import (
    EventPathsArgument,
    FitOptions,
    FormatOption,
    ReadOptions,
    SourceArgument,
    ThreadsOption,
)
from pathkin.cli.sources import fit_model, load_model, load_or_fit_model, validate_event_paths
from pathkin.errors import ConfigError
from pathkin.options import format_flag
lazy from pathkin.model import Model, changes, item_writes
lazy from pathkin.model.fitting import fit_for_directory
lazy from pathkin.store import writer
lazy from pathkin.store.output_paths import check_save_directory

ModelArgument = Annotated[
    str, Argument(metavar="MODEL", help="A saved model, which is modified in place.")
]
_NOUN_BY_COUNT_KEY = {"events": "event", "users": "user", "items": "item"}


def fit_and_save_model(
    event_paths: EventPathsArgument,
    *,
    output_directory: Annotated[
        str, Option("-o", "--output", metavar="MODEL", help="Output directory for the model.")
    ],
    replace: Annotated[
        bool,
        Option(
            "--replace",
            help="Discard the output directory's posted events, item updates and deletions.",
        ),
    ] = False,
    fit_options: FitOptions,
) -> None:
    """Fit a model to an event log and save it, replacing any model in the output directory.

    The events that were posted to that model, its item updates and its deletions are kept.

    Examples:
        pathkin fit ratings.csv --items movies.csv -o films.pathkin
        pathkin fit logs/ --session-gap 30m --min-support 2 -o shop.pathkin
        zcat clicks.csv.gz | pathkin fit - --user-column visitor --parts paths -o shop.pathkin
    """
    check_save_directory(output_directory)
    with nullcontext() if replace else fit_for_directory(output_directory):
        model = fit_model(event_paths, fit_options)
    model.save(output_directory, replace=replace)
    components = ", ".join(model.config.parts)
    output.print_stderr(f"Saved {output_directory}: {_format_counts(model.info())}; {components}.")


def update_model(
    model_path: ModelArgument,
    event_paths: EventPathsArgument,
    *,
    items: Annotated[
        str | None, Option(metavar="FILE", help="Titles and attributes to add or replace.")
    ] = None,
    retrain: Annotated[
        bool | None,
        Option(
            "--retrain/--no-retrain",
            help="Retrain the ranker and the embedding. Default: if they are stale.",
        ),
    ] = None,
    batch: Annotated[
        str | None,
        Option(metavar="NAME", help="Batch name for deduplication. Default: a content hash."),
    ] = None,
    read_options: ReadOptions,
    threads: ThreadsOption = None,
) -> None:
    """Add new or out-of-order events to a saved model. Events that it holds are skipped.

    Examples:
        pathkin update films.pathkin today.csv
        pathkin update films.pathkin week-12/ --items new-films.csv --retrain
    """
    validate_event_paths(event_paths)
    with _load_locked_model(model_path, threads) as old_model:
        with progress.track_stage("Updating"):
            new_model = old_model.update(
                event_paths, items=items, retrain=retrain, batch=batch, **read_options.to_kwargs()
            )
        new_model.save(model_path)
    _print_count_changes("Added", model_path, old_model.info(), new_model.info())


def update_items(
    model_path: ModelArgument,
    items_path: Annotated[
        str, Argument(metavar="FILE", help="A table of item ids and the attributes to change.")
    ],
) -> None:
    """Change attributes or add items, without a fit. A running server uses them at once.

    Empty cells and absent columns change nothing.

    Examples:
        pathkin update-items shop.pathkin stock.csv
    """
    load_model(model_path)
    row_count, added_count = item_writes.update_saved_items(model_path, items_path)
    output.print_stderr(
        f"Updated {output.format_count(row_count, 'item')} in {model_path}; {added_count:,} new."
    )


def delete_users_and_items(
    model_path: ModelArgument,
    *,
    user_ids: Annotated[
        list[str] | None, Option("--user", metavar="ID", help="User id to delete. Repeatable.")
    ] = None,
    item_ids: Annotated[
        list[str] | None,
        Option("--item", metavar="ID", help="Item id (not title) to delete. Repeatable."),
    ] = None,
    threads: ThreadsOption = None,
) -> None:
    """Delete users or items from a saved model, as if the event log had never contained them.

    Examples:
        pathkin forget films.pathkin --user 42
        pathkin forget films.pathkin --item 1270 --item 2011
    """
    if not user_ids and not item_ids:
        raise ConfigError("Pass at least one --user ID or --item ID to delete.")
    with _load_locked_model(model_path, threads) as old_model, progress.track_stage("Deleting"):
        new_model = changes.delete_users_and_items(
            model_path, old_model, user_ids or (), item_ids or ()
        )
    _print_count_changes("Removed", model_path, old_model.info(), new_model.info())


@contextmanager
def _load_locked_model(model_path: str, threads: int | None) -> Iterator[Model]:
    """Load a model under the writer lock, so that concurrent updates are not lost."""
    # Validate first, so that an invalid `model_path` creates no lock file.
    load_model(model_path)
    with writer.lock_directory(model_path):
        yield load_model(model_path, threads)


def _format_counts(counts: Mapping[str, Any]) -> str:
    return ", ".join(
        output.format_count(counts[key], noun) for key, noun in _NOUN_BY_COUNT_KEY.items()
    )


def _print_count_changes(
    verb: str, model_path: str, old_counts: Mapping[str, Any], new_counts: Mapping[str, Any]
) -> None:
    deltas = {key: abs(new_counts[key] - old_counts[key]) for key in _NOUN_BY_COUNT_KEY}
    output.print_stderr(
        f"{verb} {_format_counts(deltas)}. {model_path} now contains {_format_counts(new_counts)}."
    )


def print_info(
    source: SourceArgument, *, output_format: FormatOption = "table", fit_options: FitOptions
) -> None:
    """Print the statistics and fit options of a saved model or an event log.

    Examples:
        pathkin info films.pathkin
        pathkin info clicks.csv --session-gap 30m --format json
    """
    metadata = load_or_fit_model(source, fit_options, ["paths"], single_query=True).info()
    if output_format == "json":
        output.print_json(metadata)
        return
    value_by_flag = {format_flag(name): value for name, value in metadata.pop("options").items()}
    if output_format == "csv":
        output.print_csv(["name", "value"], (metadata | value_by_flag).items())
        return
    rows = [
        [name.replace("_", " "), _format_value(name, value)] for name, value in metadata.items()
    ]
    formatted_options = "  ".join(
        f"{flag} {_format_value(flag, value)}" for flag, value in value_by_flag.items() if value
    )
    output.print_table(["", ""], [*rows, ["options", formatted_options]])


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_format_value(key, element)}" for key, element in value.items())
    if isinstance(value, list):
        return ", ".join(_format_value(name, element) for element in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith("share") else f"{value:g}"
    return f"{value:,}" if type(value) is int else str(value)
