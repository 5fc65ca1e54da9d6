"""Resolve ITEM arguments: by id first, then by title search."""

import re

from pathkin.cli import output
from pathkin.cli.query_flags import OptionValues
from pathkin.errors import UnknownIdError
from pathkin.options import TEXT_PARSERS, QueryName, list_query_options
from pathkin.results import Hit, Id
lazy from pathkin.catalog.search import CONFIDENT_MATCH_SCORE
lazy from pathkin.model import Model


class _LowConfidenceMatchError(UnknownIdError):
    """The query matches titles, but none reaches `CONFIDENT_MATCH_SCORE`."""


def format_item_label(hit: Hit) -> str:
    """Return "Alien (1979) [1214]", or only the id if the item has no title."""
    return hit.title if hit.title == str(hit.id) else f"{hit.title} [{hit.id}]"


def resolve_item(model: Model, query: str) -> Hit:
    """Return the item whose id is `query`, or else the best title match, reported on stderr."""
    try:
        return model.item(query)
    except UnknownIdError as error:
        unknown_id_error = error
    matches = [hit for hit in model.search(query, 5) if _is_title_match(query.strip(), hit)]
    if not matches:
        raise unknown_id_error
    if matches[0].score < CONFIDENT_MATCH_SCORE:
        near_matches = "; ".join(map(format_item_label, matches))
        raise _LowConfidenceMatchError(
            f"No item has the id or title {query!r}. Near matches: {near_matches}."
        )
    output.print_stderr(f"Taking {query!r} as {format_item_label(matches[0])}.")
    return model.item(matches[0].id)


def _is_title_match(query: str, hit: Hit) -> bool:
    """Reject hits where a mistyped id matches a similar id, or the year in a title."""
    if query.isdecimal():
        return re.fullmatch(rf"{query}( \(.*)?", hit.title) is not None
    return hit.title != str(hit.id)


def resolve_item_ids(model: Model, queries: list[str], flag: str) -> list[Id]:
    """Return one id per query. An unknown id is reported and retained; the model skips it."""
    item_ids: list[Id] = []
    for query in queries:
        try:
            item_ids.append(resolve_item(model, query).id)
        except _LowConfidenceMatchError:
            raise
        except UnknownIdError:
            output.print_stderr(f"Skipping {flag} {query!r}: unknown item.")
            item_ids.append(query)
    return item_ids


def resolve_options(model: Model, query: QueryName, values: OptionValues) -> OptionValues:
    """Return `values` as keyword arguments of `query`: titles become ids, conditions a mapping."""
    kwargs = dict(values)
    for option in list_query_options(query):
        if option.name not in values:
            continue
        if option.name == "pin":  # Unlike in a filter or a history, an unknown id is an error.
            kwargs["pin"] = [resolve_item(model, text).id for text in values["pin"]]
        elif option.value_type == "item":
            kwargs[option.name] = resolve_item_ids(model, values[option.name], option.get_flag())
        elif parse_texts := TEXT_PARSERS.get(option.value_type):
            kwargs[option.name] = parse_texts(option.get_flag(), values[option.name])
    return kwargs
