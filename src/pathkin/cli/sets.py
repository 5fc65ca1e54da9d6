"""The `sets` subcommands, for user-supplied sets of weighted vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option, Typer

from pathkin.cli import output
from pathkin.cli.option_groups import get_explicit_options
from pathkin.cli.options import (
    ExplainOption,
    FormatOption,
    ResultCountOption,
    ThreadsOption,
    make_option,
    strip_column_suffixes,
)
from pathkin.cli.output import DetailRow, OutputFormat, TableRow
from pathkin.errors import ConfigError, InputError
from pathkin.results import to_json_value
lazy from pathkin.sets import Explanation, SetIndex, explain_pair
lazy from pathkin.sets.files import SetTableOptions, read_sets
lazy from pathkin.sets.index import KIND
lazy from pathkin.sets.sources import SetSource
lazy from pathkin.store.output_paths import (
    check_outside_inputs,
    check_save_directory,
    check_table_output_path,
    is_saved_directory,
)
lazy from pathkin.tables.write import write_table

app = Typer(
    help="""Score, index and search sets of weighted vectors.

    An input file is a table (Parquet, JSON Lines or CSV) with one row per vector and the columns
    id, vector and optionally weight; an .npz file with the arrays vectors, ids and optionally
    weights; or an .npy file with one set, or with sets of equal size.

    Examples:
        pathkin sets score a.npy b.npy --explain
        pathkin sets build photos.parquet -o photos.index
        pathkin sets search photos.index query.npy -k 5
        pathkin sets pairs photos.index --min-score 0.9 -o twins.csv
    """
)


def _make_read_option(metavar: str, help_text: str) -> Any:
    return make_option("Input options", metavar, help_text)


@dataclass(frozen=True, kw_only=True)
class SetReadOptions:
    """The input options of `SetIndex.from_table`."""

    id_column: Annotated[str | None, _make_read_option("NAME", "Set id column.")] = None
    vector_column: Annotated[
        list[str] | None,
        _make_read_option("NAME", "Vector column. Repeat it for one column per dimension."),
    ] = None
    weight_column: Annotated[str | None, _make_read_option("NAME", "Weight column or none.")] = None
    time_column: Annotated[
        str | None, _make_read_option("NAME", "Timestamp column, for --window.")
    ] = None
    window: Annotated[
        str | None, _make_read_option("TIME", "Average each set's rows per window, such as 7d.")
    ] = None
    time_format: Annotated[
        str | None, _make_read_option("FORMAT", "A pattern such as '%d/%m/%Y'.")
    ] = None

    def read_source(self, paths: str | list[str], *, allow_missing_ids: bool = False) -> SetSource:
        kwargs = strip_column_suffixes(get_explicit_options(self))
        if len(kwargs.get("vector", ())) == 1:
            kwargs["vector"] = kwargs["vector"][0]
        return read_sets(paths, SetTableOptions(**kwargs), allow_missing_ids=allow_missing_ids)


SetSourceArgument = Annotated[
    str, Argument(metavar="SOURCE", help="A saved index, or a file of sets.")
]
MinScoreOption = Annotated[float, Option(metavar="X", help="Minimum score of a result.")]
ThresholdOption = Annotated[
    float | None,
    Option(metavar="X", help="The cosine above which a vector counts as matched. Default: 1e-6."),
]


def _get_threshold_kwargs(threshold: float | None) -> dict[str, Any]:
    return {} if threshold is None else {"threshold": threshold}


def _load_or_build_index(
    source: str, read_options: SetReadOptions, threshold: float | None, threads: int | None
) -> SetIndex:
    if not is_saved_directory(source):
        set_source = read_options.read_source(source)
        return SetIndex(set_source, threads=threads, **_get_threshold_kwargs(threshold))
    index = SetIndex.load(source, threads=threads)
    if threshold not in (None, index.threshold):
        raise ConfigError(
            f"{source} was built with threshold {index.threshold:g}. "
            "Remove --threshold, or rebuild the index."
        )
    return index


def _format_explanation(explanation: Explanation) -> Iterator[DetailRow]:
    for match in explanation.matches:
        yield DetailRow(
            f"vector {match.a} with vector {match.b}: "
            f"cosine {match.cosine:.4f} x weight {match.weight:.4f} = {match.gave:.4f}"
        )
    yield DetailRow(
        f"total {explanation.total:.4f} x decay {explanation.decay:.4f} "
        f"({len(explanation.unmatched_a)} and {len(explanation.unmatched_b)} vectors unmatched)"
    )


def _print_records(
    records: list[dict[str, Any]], column_names: Sequence[str], output_format: OutputFormat
) -> None:
    """Print `records`, each with its optional "explanation". Ids must already be strings."""

    def iter_rows() -> Iterator[TableRow]:
        for record in records:
            yield [record[name] for name in column_names]
            if "explanation" in record:
                yield from _format_explanation(record["explanation"])

    json_records = [
        {name: to_json_value(value) for name, value in record.items()} for record in records
    ]
    output.print_results(json_records, output_format, column_names, iter_rows())


@app.command("score")
def score_pair(
    path_a: Annotated[str, Argument(metavar="A", help="A file with the first set.")],
    path_b: Annotated[str, Argument(metavar="B", help="A file with the second set.")],
    *,
    explain: ExplainOption = False,
    threshold: ThresholdOption = None,
    output_format: FormatOption = "table",
    read_options: SetReadOptions,
) -> None:
    """Compute the similarity of two sets, from 0 to 1.

    Examples:
        pathkin sets score a.npy b.npy
        pathkin sets score ann.jsonl bo.jsonl --explain --format json
    """

    def read_single_set(path: str) -> tuple[Any, Any]:
        source = read_options.read_source(path, allow_missing_ids=True)
        if len(source.ids) != 1:
            raise InputError(
                f"{path} holds {len(source.ids):,} sets, expected 1. "
                "Pass a file with one set, or use 'pathkin sets search'."
            )
        return source.reader(0, 1)

    vectors_a, weights_a = read_single_set(path_a)
    vectors_b, weights_b = read_single_set(path_b)
    explanation = explain_pair(
        vectors_a, vectors_b, weights_a, weights_b, **_get_threshold_kwargs(threshold)
    )
    record: dict[str, Any] = {"score": explanation.score}
    if explain:
        record["explanation"] = explanation
    _print_records([record], ["score"], output_format)


@app.command("build")
def build_index(
    input_paths: Annotated[
        list[str], Argument(metavar="FILES...", help="Files or directories of sets.")
    ],
    *,
    output_directory: Annotated[
        str, Option("-o", "--output", metavar="INDEX", help="Output directory for the index.")
    ],
    threshold: ThresholdOption = None,
    read_options: SetReadOptions,
    threads: ThreadsOption = None,
) -> None:
    """Build an index of sets and save it.

    Examples:
        pathkin sets build photos.parquet -o photos.index
        pathkin sets build visits.jsonl --id-column visitor --window 7d -o visitors.index
    """
    check_save_directory(output_directory, KIND)
    set_source = read_options.read_source(input_paths)
    index = SetIndex(set_source, threads=threads, **_get_threshold_kwargs(threshold))
    index.save(output_directory)
    set_count = output.format_count(len(index), "set")
    output.print_stderr(
        f"Saved {set_count} in {index.dimensions} dimensions to {output_directory}."
    )


@app.command("search")
def search_sets(
    source: SetSourceArgument,
    query_path: Annotated[
        str | None, Argument(metavar="QUERY", help="A file with one or more query sets.")
    ] = None,
    *,
    query_ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="Query with a stored set. Repeatable.")
    ] = None,
    k: ResultCountOption = 10,
    only: Annotated[
        list[str] | None, Option(metavar="ID", help="Restrict to these sets. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="ID", help="Exclude this set. Repeatable.")
    ] = None,
    min_score: MinScoreOption = 0.0,
    explain: ExplainOption = False,
    threshold: ThresholdOption = None,
    output_format: FormatOption = "table",
    read_options: SetReadOptions,
    threads: ThreadsOption = None,
) -> None:
    """List the sets most similar to each query set.

    Examples:
        pathkin sets search photos.index query.npy -k 5
        pathkin sets search photos.parquet --id tent --explain
    """
    if bool(query_path) == bool(query_ids):
        raise ConfigError("Pass either a QUERY file or --id ID, but not both.")
    query_sets = None
    if query_path:
        query_source = read_options.read_source(query_path, allow_missing_ids=True)
        query_sets = SetIndex(query_source, threads=threads)
    index = _load_or_build_index(source, read_options, threshold, threads)
    hits = index.search_batch(
        query_sets,
        k=k,
        ids=query_ids or None,
        only=only or None,
        exclude=exclude,
        min_score=min_score,
    )
    records = hits.cast({"query": str, "id": str}).to_dicts()
    if explain:
        for record in records:
            vectors, weights = (query_sets or index).get(record["query"])
            record["explanation"] = index.explain(vectors, record["id"], weights)
    _print_records(records, hits.columns, output_format)
    if not records:
        output.print_stderr("No set matches the query.")


@app.command("pairs")
def list_pairs(
    source: SetSourceArgument,
    *,
    min_score: MinScoreOption,
    output_path: Annotated[
        str | None,
        Option("-o", "--output", metavar="FILE", help="Write, unsorted, to Parquet, CSV or JSONL."),
    ] = None,
    threshold: ThresholdOption = None,
    output_format: FormatOption = "table",
    read_options: SetReadOptions,
    threads: ThreadsOption = None,
) -> None:
    """List all pairs of sets whose score is at least --min-score.

    Examples:
        pathkin sets pairs photos.index --min-score 0.9
        pathkin sets pairs photos.parquet --min-score 0.5 -o twins.parquet
    """
    if output_path is None:
        pairs = _load_or_build_index(source, read_options, threshold, threads).pairs(min_score)
        records = pairs.cast({"a": str, "b": str}).to_dicts()
        _print_records(records, pairs.columns, output_format)
        if not records:
            output.print_stderr(f"No pair has a score of at least --min-score {min_score}.")
        return
    check_table_output_path(output_path)
    check_outside_inputs(output_path, [source])
    index = _load_or_build_index(source, read_options, threshold, threads)
    pair_count = write_table(index.iter_pairs(min_score), output_path)
    output.print_stderr(f"Wrote {output.format_count(pair_count, 'pair')} to {output_path}.")
