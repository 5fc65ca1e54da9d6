"""Options shared by several commands. Most default to None, so that the library's defaults apply.

A command receives a group of options as one parameter:

    def print_info(source: SourceArgument, *, fit_options: FitOptions) -> None:
        model = load_or_fit_model(source, fit_options, ["paths"])
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Annotated, Any

from typer import Argument, Option

from pathkin.cli.option_groups import get_explicit_options
from pathkin.cli.output import OutputFormat
from pathkin.config import CosineVariant, LengthMethod, TieMode
from pathkin.errors import ConfigError
from pathkin.options import format_flag, parse_assignments
lazy import pathkin.cluster


def make_option(section: str, metavar: str | None, help_text: str, *flags: str) -> Any:
    """Declare an option that the help lists under the heading `section`, without its default."""
    return Option(
        *flags, metavar=metavar, help=help_text, rich_help_panel=section, show_default=False
    )


def _make_read_option(metavar: str | None, help_text: str, *flags: str) -> Any:
    return make_option("Input options", metavar, help_text, *flags)


def _make_fit_option(metavar: str, help_text: str) -> Any:
    return make_option("Fit options", metavar, help_text)


# Plain assignments, because Typer ignores `Annotated` metadata in a `type` alias.
SourceArgument = Annotated[
    str,
    Argument(
        metavar="SOURCE", help="A saved model, or events: a file, a directory, or - for stdin."
    ),
]
EventPathsArgument = Annotated[
    list[str], Argument(metavar="EVENTS...", help="Event files or directories, or - for stdin.")
]
ResultCountOption = Annotated[int, Option("-k", metavar="N", help="Number of results.")]
ExplainOption = Annotated[bool, Option("--explain", help="Print an explanation of each result.")]
FormatOption = Annotated[
    OutputFormat, Option("--format", metavar="FORMAT", help="Output format: table, json or csv.")
]
ThreadsOption = Annotated[
    int | None, make_option("Execution", "N", "Number of threads. Default: one per core.")
]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `pathkin.read_events`."""

    user_column: Annotated[
        str | None, _make_read_option("NAME", "User column: a name, a 1-based index, or none.")
    ] = None
    item_column: Annotated[str | None, _make_read_option("NAME", "Item column.")] = None
    time_column: Annotated[str | None, _make_read_option("NAME", "Timestamp column.")] = None
    rating_column: Annotated[str | None, _make_read_option("NAME", "Rating column.")] = None
    session_column: Annotated[str | None, _make_read_option("NAME", "Session column.")] = None
    type_column: Annotated[str | None, _make_read_option("NAME", "Event type column.")] = None
    quantity_column: Annotated[str | None, _make_read_option("NAME", "Quantity column.")] = None
    title_column: Annotated[str | None, _make_read_option("NAME", "Item title column.")] = None
    order_column: Annotated[
        str | None, _make_read_option("NAME", "Order, invoice or basket id column.")
    ] = None
    time_format: Annotated[
        str | None,
        _make_read_option(
            "FORMAT", "A pattern such as '%d/%m/%Y', day-first, month-first, s, ms, us or ns."
        ),
    ] = None
    encoding: Annotated[str | None, _make_read_option("NAME", "Encoding, if not UTF-8.")] = None
    separator: Annotated[
        str | None, _make_read_option("TEXT", "Field separator. Default: auto-detected.")
    ] = None
    sheet: Annotated[
        list[str] | None, _make_read_option("NAME", "Worksheet name or number. Repeatable.")
    ] = None
    skip_bad_rows: Annotated[
        bool, _make_read_option(None, "Skip and count rows with invalid values.", "--skip-bad-rows")
    ] = False

    def to_kwargs(self) -> dict[str, Any]:
        """Return the explicit options as keyword arguments of `pathkin.read_events`."""
        return strip_column_suffixes(get_explicit_options(self))


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of `pathkin.fit`, including the read options."""

    items: Annotated[
        str | None, _make_fit_option("FILE", "Table of item ids, titles and attributes.")
    ] = None
    parts: Annotated[
        list[str] | None,
        _make_fit_option("LIST", "Components to fit: any of paths,cosine,personas,ranker."),
    ] = None
    length: Annotated[
        LengthMethod | None,
        _make_fit_option(
            "NAME",
            "Edge length: auto (default), agreement, lift, probability, cosine or net.",
        ),
    ] = None
    window: Annotated[
        int | None, _make_fit_option("N", "Lookahead in steps, for --length probability or lift.")
    ] = None
    min_support: Annotated[
        int | None, _make_fit_option("N", "Minimum number of distinct users per pair of items.")
    ] = None
    rating_scale: Annotated[
        float | None, _make_fit_option("X", "Rating difference that divides agreement by e.")
    ] = None
    user_weights: Annotated[str | None, _make_fit_option("FILE", "Table of user weights.")] = None
    item_weights: Annotated[str | None, _make_fit_option("FILE", "Table of item weights.")] = None
    ties: Annotated[
        TieMode | None,
        _make_fit_option("MODE", "Handling of equal timestamps: auto (default), order or basket."),
    ] = None
    session_gap: Annotated[
        str | None,
        _make_fit_option("TIME", "Maximum gap between events of one sequence, such as 30m."),
    ] = None
    type_rating: Annotated[
        list[str] | None, _make_fit_option("NAME=VALUE", "Rating of an event type. Repeatable.")
    ] = None
    target_type: Annotated[
        list[str] | None,
        _make_fit_option("NAME", "Event type to predict. Repeatable. Default: all types."),
    ] = None
    cosine: Annotated[
        CosineVariant | None,
        _make_fit_option("NAME", "Cosine variant: centered, plain or corated."),
    ] = None
    persona_window: Annotated[
        str | None, _make_fit_option("SIZE", "An event count, or a duration such as 7d.")
    ] = None
    max_personas: Annotated[
        str | None, _make_fit_option("N", "Maximum personas per user, or none for one per window.")
    ] = None
    item_vectors: Annotated[
        str | None, _make_fit_option("FILE", "Precomputed item embeddings.")
    ] = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    threads: ThreadsOption = None
    cluster: Annotated[
        str | None, make_option("Execution", "ADDRESS", "Dask scheduler address, or local.")
    ] = None

    def to_kwargs(self) -> dict[str, Any]:
        """Return the explicit options, except `cluster`, as keyword arguments of `pathkin.fit`."""
        kwargs = get_explicit_options(self) | self.read_options.to_kwargs()
        kwargs.pop("cluster", None)
        if self.parts:
            kwargs["parts"] = parse_name_list(self.parts)
        if assignments := kwargs.pop("type_rating", None):
            kwargs["type_ratings"] = _parse_type_ratings(assignments)
        if self.target_type:
            kwargs["target_types"] = kwargs.pop("target_type")
        for name in {"persona_window", "max_personas"} & kwargs.keys():
            if kwargs[name].isdecimal():
                kwargs[name] = int(kwargs[name])
        if (self.max_personas or "").lower() == "none":
            kwargs["max_personas"] = None
        return kwargs

    def list_input_paths(self) -> list[str | None]:
        return [self.items, self.user_weights, self.item_weights, self.item_vectors]

    def get_fit_only_flags(self) -> list[str]:
        """Return the flags of the explicit options that do not apply to a saved model."""
        names = [*get_explicit_options(self), *get_explicit_options(self.read_options)]
        return [format_flag(name) for name in names if name not in ("threads", "cluster")]

    def connect_cluster(self) -> AbstractContextManager[Any]:
        """Return a context manager that yields the Dask client, or None without `--cluster`."""
        if self.cluster is None:
            return nullcontext()
        return pathkin.cluster.connect(self.cluster)


def strip_column_suffixes(options: dict[str, Any]) -> dict[str, Any]:
    """Convert option names to the library's keywords: "user_column" becomes "user"."""
    return {name.removesuffix("_column"): value for name, value in options.items()}


def parse_name_list(values: list[str]) -> list[str]:
    """Split the values of a repeatable option at commas and whitespace."""
    return " ".join(values).replace(",", " ").split()


def _parse_type_ratings(assignments: list[str]) -> dict[str, float]:
    rating_by_type: dict[str, float] = {}
    for event_type, value in parse_assignments("--type-rating", assignments, "finished=1"):
        if event_type in rating_by_type:
            raise ConfigError(
                f"--type-rating has the duplicate type {event_type!r}. Pass one rating per type."
            )
        try:
            rating_by_type[event_type] = float(value)
        except ValueError:
            raise ConfigError(
                f"--type-rating: the rating of {event_type!r} must be a number, got {value!r}."
            ) from None
    return rating_by_type
