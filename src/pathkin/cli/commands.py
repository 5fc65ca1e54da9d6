"""The command registry and help formatting. A command's module is imported on first use.

Help is plain text, because importing Rich would dominate the run time of `pathkin --help`.
"""

import textwrap
from importlib import import_module
from typing import Annotated, Any, NamedTuple
lazy from difflib import get_close_matches

import typer
from typer.core import TyperCommand, TyperGroup

import pathkin
lazy from pathkin.cli.option_groups import expand_option_groups


class CommandSpec(NamedTuple):
    """A registry entry."""

    # "module:attribute" within `pathkin.cli`: a function, or a Typer app with subcommands.
    entry_point: str
    # The description in `pathkin --help`.
    summary: str


COMMANDS_BY_SECTION = {
    "Exploration": {
        "demo": CommandSpec("explorer:run_demo", "Run the explorer on a sample or on MovieLens."),
        "explore": CommandSpec("explorer:explore_model", "Compare the methods interactively."),
        "info": CommandSpec("models:print_info", "Print statistics and options of a model or log."),
    },
    "Queries": {
        "search": CommandSpec("items:search_items", "Search items by title."),
        "similar": CommandSpec("items:list_similar_items", "List the items nearest to an item."),
        "route": CommandSpec("items:print_route", "Print the shortest path between two items."),
        "recommend": CommandSpec(
            "recommend:recommend_items", "Recommend items for a user or a history."
        ),
        "recommend-users": CommandSpec(
            "audience:recommend_users", "List the users most likely to take an item."
        ),
        "kin": CommandSpec("kin:list_similar_users", "List the users most similar to a user."),
        "export": CommandSpec(
            "export:export_table", "Write the results for all items or users to a file."
        ),
    },
    "Model management": {
        "fit": CommandSpec("models:fit_and_save_model", "Fit a model to an event log and save it."),
        "update": CommandSpec("models:update_model", "Add events to a saved model."),
        "update-items": CommandSpec("models:update_items", "Change or add items in a saved model."),
        "forget": CommandSpec(
            "models:delete_users_and_items", "Delete users or items from a saved model."
        ),
        "evaluate": CommandSpec("evaluate:evaluate_methods", "Evaluate the methods on a log."),
        "serve": CommandSpec("serve:serve_source", "Serve the HTTP API and the web explorer."),
    },
    "Vector sets": {
        "sets": CommandSpec("sets:app", "Score, index and search sets of weighted vectors."),
    },
}
COMMANDS = {name: spec for specs in COMMANDS_BY_SECTION.values() for name, spec in specs.items()}
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class _ExamplesMixin:
    """Prints the text after `Examples:` in a docstring verbatim, at the end of the help."""

    help: str | None

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        description, _ = self._split_help()
        for paragraph in description.strip().split("\n\n"):
            formatter.write_paragraph()
            formatter.write_text(paragraph)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _, examples = self._split_help()
        if examples:
            with formatter.section("Examples"):
                formatter.write(textwrap.indent(examples, "  ") + "\n")

    def _split_help(self) -> tuple[str, str]:
        description, _, examples = (self.help or "").partition("Examples:\n")
        return description, textwrap.dedent(examples).strip()


class _Command(_ExamplesMixin, TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (
            parameter for parameter in self.params if parameter.param_type_name == "argument"
        )
        return [*map(_format_metavar, arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                help_text = getattr(parameter, "help", "") or ""
                sections["Arguments"].append((_format_metavar(parameter), help_text))
            elif help_record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(help_record)
        _write_sections(formatter, sections)


class _CommandGroup(_ExamplesMixin, TyperGroup):
    pass


class _RootCommandGroup(_CommandGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            near_matches = " or ".join(map(repr, get_close_matches(cmd_name, COMMANDS, 2)))
            hint = f"; the closest match is {near_matches}" if near_matches else ""
            ctx.fail(f"Unknown command {cmd_name!r}{hint}")
        return load_command(cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, COMMANDS))
        sections = {
            heading: [(name.ljust(name_width), spec.summary) for name, spec in specs.items()]
            for heading, specs in COMMANDS_BY_SECTION.items()
        }
        _write_sections(formatter, sections)


def _format_metavar(argument: Any) -> str:
    metavar = str(argument.metavar or argument.name.upper())
    return metavar if argument.required else f"[{metavar}]"


def _write_sections(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


def load_command(name: str) -> Any:
    """Import the entry point of the command `name` and build its parser."""
    module_name, _, attribute_name = COMMANDS[name].entry_point.partition(":")
    entry_point = getattr(import_module(f"pathkin.cli.{module_name}"), attribute_name)
    parent_app = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(entry_point, typer.Typer):
        group_app = typer.Typer(help=entry_point.info.help)
        for subcommand in entry_point.registered_commands:
            assert subcommand.callback is not None
            group_app.command(subcommand.name, cls=_Command)(
                expand_option_groups(subcommand.callback)
            )
        parent_app.add_typer(group_app, name=name, cls=_CommandGroup, no_args_is_help=False)
    else:
        parent_app.command(name, cls=_Command)(expand_option_groups(entry_point))
    return typer.main.get_group(parent_app).commands[name]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pathkin {pathkin.__version__}")
        raise typer.Exit


def _declare_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compute next-item recommendations and user similarity from an event log.

    Examples:
        pathkin demo
        pathkin fit ratings.csv --items movies.csv -o films.pathkin
        pathkin similar films.pathkin "back to the future" --explain
        pathkin similar --help
    """


def build_root_command() -> Any:
    """Return the top-level `pathkin` command group."""
    app = typer.Typer(
        cls=_RootCommandGroup, rich_markup_mode=None, context_settings=_CONTEXT_SETTINGS
    )
    app.callback()(_declare_root_options)
    return typer.main.get_group(app)
