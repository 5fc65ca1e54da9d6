"""The `kin` command: similar users and their matching personas."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from typer import Argument

from pathkin.cli import output
from pathkin.cli.hit_formatting import print_hits
from pathkin.cli.item_resolution import resolve_options
from pathkin.cli.options import (
    ExplainOption,
    FitOptions,
    FormatOption,
    SourceArgument,
)
from pathkin.cli.output import DetailRow, TableRow
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import load_or_fit_model
from pathkin.results import Hit, to_json_value
lazy from pathkin.user_results import Kinship, Persona

# These limits apply to table output only.
_MAX_MATCHES_PER_USER = 3
_MAX_TITLES_PER_LINE = 3


def list_similar_users(
    source: SourceArgument,
    user_id: Annotated[str, Argument(metavar="USER", help="A user id.")],
    *,
    options: Annotated[OptionValues, QueryFlags("similar_users")],
    explain: ExplainOption = False,
    output_format: FormatOption = "table",
    fit_options: FitOptions,
) -> None:
    """List the users most similar to USER, by comparing periods (personas) of their histories.

    Examples:
        pathkin kin films.pathkin 42 -k 3 --explain
        pathkin kin visits.csv 42 --persona-window 7d --max-personas none
    """
    model = load_or_fit_model(source, fit_options, ["personas"], single_query=True)
    hits = model.similar_users(user_id, **resolve_options(model, "similar_users", options))
    if not (explain and hits):
        print_hits(hits, output_format)
        if options["k"] and not hits:
            has_filters = options.keys() & {"exclude", "only"}
            subject = "No user that matches the filters" if has_filters else "No other user"
            output.print_stderr(f"{subject} has a positive similarity to {user_id!r}.")
        return
    explanations = {hit.id: model.explain_users(user_id, hit.id) for hit in hits}
    if output_format == "table":
        _print_personas(user_id, explanations[hits[0].id].personas_a)
        print_hits(hits, output_format, lambda hit: _format_matches(explanations[hit.id]))
    else:
        records = [
            to_json_value(hit) | {"explanation": to_json_value(explanations[hit.id])}
            for hit in hits
        ]
        output.print_results(records, output_format, (), ())


def _print_personas(user_id: str, personas: list[Persona]) -> None:
    rows: list[TableRow] = []
    for period_number, persona in enumerate(personas, 1):
        rows.append([period_number, _format_period(persona), persona.events, persona.weight])
        if persona.top_items:
            rows.append(DetailRow(_format_titles(persona.top_items), column_index=1))
    output.print_table(["period", f"of user {user_id}", "events", "weight"], rows)
    output.print_stdout()


def _format_matches(explanation: Kinship) -> Iterator[str]:
    matches = [match for match in explanation.matches if match.gave > 0]
    for match in matches[:_MAX_MATCHES_PER_USER]:
        persona_b = explanation.personas_b[match.b]
        yield f"period {match.a + 1} ↔ their {_format_period(persona_b)}: cosine {match.cosine:.2f}"
        for label, hits in (("their top", persona_b.top_items), ("both liked", match.shared_items)):
            if hits:
                yield f"  {label}: {_format_titles(hits)}"
    if len(matches) > _MAX_MATCHES_PER_USER:
        yield f"and {len(matches) - _MAX_MATCHES_PER_USER:,} more"


def _format_titles(hits: list[Hit]) -> str:
    return "; ".join(hit.title for hit in hits[:_MAX_TITLES_PER_LINE])


def _format_period(persona: Persona) -> str:
    """Format the range from the first to the last event, and the span count if it exceeds 1."""
    suffix = f" in {len(persona.spans)} spans" if len(persona.spans) > 1 else ""
    return _format_range(persona.spans[0].start, persona.spans[-1].end) + suffix


def _format_range(start: datetime | int, end: datetime | int) -> str:
    if not (isinstance(start, datetime) and isinstance(end, datetime)):
        return f"events {start} to {end}"
    if start.date() == end.date():
        return f"{start:%Y-%m-%d %H:%M} to {end:%H:%M}"
    return f"{start:%Y-%m-%d} to {end:%Y-%m-%d}"
