"""Formatting of hits and of the path steps that explain them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields

from pathkin.cli import output
from pathkin.cli.output import DetailRow, OutputFormat, TableRow
from pathkin.results import BorrowedStep, Hit, PathHit, Recommendation, Step

PAST_END_MESSAGE = "The list ends before --offset."
SINGLE_USER_MARKER = "! rests on one user"


def print_hits[H: Hit](
    hits: Sequence[H],
    output_format: OutputFormat,
    format_explanation: Callable[[H], Iterable[str]] | None = None,
) -> None:
    """Print `hits`. In a table, each hit is followed by the lines of `format_explanation(hit)`."""
    has_titles = any(hit.title != str(hit.id) for hit in hits)
    has_distances = bool(hits) and isinstance(hits[0], PathHit)
    headers = ["#", *["title"] * has_titles, "id", "distance" if has_distances else "score"]
    extra_names = _list_extra_fields(hits[0]) if hits else []
    headers += [*extra_names, *(hits[0].attributes if hits else ())]
    if has_filler := any(map(is_filler, hits)):
        headers.append("")

    def iter_rows() -> Iterator[TableRow]:
        for rank, hit in enumerate(hits, 1):
            title_cells = [hit.title] * has_titles
            value = hit.distance if isinstance(hit, PathHit) else hit.score
            extra_cells = [getattr(hit, name) for name in extra_names]
            extra_cells += map(_format_attribute, hit.attributes.values())
            filler_cells = ["filler" * is_filler(hit)] * has_filler
            yield [rank, *title_cells, str(hit.id), value, *extra_cells, *filler_cells]
            if format_explanation:
                yield from (DetailRow(line, column_index=1) for line in format_explanation(hit))

    output.print_results(
        hits, output_format, headers if hits else ["id", "score", "title"], iter_rows()
    )


def _format_attribute(value: object) -> object:
    return "|".join(value) if isinstance(value, list) else value


def _list_extra_fields(hit: Hit) -> list[str]:
    """Return the fields that a method adds to `Hit`. Paths are printed by --explain instead."""
    if isinstance(hit, PathHit | Recommendation):
        return []
    return [field.name for field in fields(hit)[len(fields(Hit)) :]]


def is_filler(hit: Hit) -> bool:
    return isinstance(hit, Recommendation) and hit.filler


def format_steps(steps: Iterable[Step]) -> Iterator[str]:
    """Yield one line per step, with its user count."""
    for step in steps:
        if isinstance(step, BorrowedStep):
            yield f"borrowed: {step.source_title} → {step.target_title} ({step.reason})"
            continue
        marker = f"  {SINGLE_USER_MARKER}" if step.users == 1 else ""
        user_count = output.format_count(step.users, "user")
        yield f"{user_count}: {step.source_title} → {step.target_title}{marker}"
