"""The `export` command: streams the results for all items or users to a file, in blocks."""

from typing import Annotated, Literal

from typer import Argument, Option

from pathkin import validation
from pathkin.cli import output
from pathkin.cli.item_resolution import resolve_options
from pathkin.cli.options import FitOptions, SourceArgument
from pathkin.cli.query_flags import OptionValues, QueryFlags
from pathkin.cli.sources import load_or_fit_model
from pathkin.errors import ConfigError
from pathkin.methods import get_method, list_methods, list_required_components
from pathkin.options import QueryName, format_flag, list_query_options, validate_option
lazy from pathkin.store import output_paths
lazy from pathkin.tables.write import write_table
lazy from pathkin.tables.write_shards import write_shards

TableName = Literal["similar", "recommend", "kin"]

_QUERY_BY_TABLE: dict[TableName, QueryName] = {
    "similar": "similar_items",
    "recommend": "recommend",
    "kin": "similar_users",
}


def export_table(
    source: SourceArgument,
    table_name: Annotated[TableName, Argument(metavar="TABLE", help="similar, recommend or kin.")],
    *,
    output_path: Annotated[
        str,
        Option("-o", "--output", metavar="FILE", help="A .parquet, .csv, .tsv or .jsonl path."),
    ],
    options: Annotated[OptionValues, QueryFlags(*_QUERY_BY_TABLE.values(), is_batch=True)],
    rows_per_file: Annotated[
        int | None, Option(metavar="N", help="Write a new directory of shards with N rows each.")
    ] = None,
    fit_options: FitOptions,
) -> None:
    """Write the results for all items or users, with the columns query, rank, id and score.

    Examples:
        pathkin export films.pathkin similar -k 20 -o similar.parquet
        pathkin export films.pathkin recommend --where genres=Comedy -o comedies.csv
        pathkin export films.pathkin kin --cluster local -o kin.parquet
    """
    query = _QUERY_BY_TABLE[table_name]
    supported_names = {option.name for option in list_query_options(query)}
    if unsupported_names := [name for name in options if name not in supported_names]:
        flags = ", ".join(map(format_flag, unsupported_names))
        raise ConfigError(f"The table {table_name!r} does not support {flags}. Remove the option.")
    components = _list_required_components(query, options)
    validate_option("k", options["k"])
    if rows_per_file is not None:
        validation.validate_integer("--rows-per-file", rows_per_file, 1)
        output_paths.check_shard_directory(output_path)
    output_paths.check_table_output_path(output_path)
    output_paths.check_outside_inputs(output_path, [source, *fit_options.list_input_paths()])
    with fit_options.connect_cluster() as client:
        model = load_or_fit_model(source, fit_options, components, cluster_client=client)
        iter_blocks = getattr(model, f"{query}_blocks")
        blocks = iter_blocks(cluster=client, **resolve_options(model, query, options))
        if rows_per_file is None:
            row_count = write_table(blocks, output_path)
        else:
            row_count = write_shards(blocks, output_path, rows_per_file)
    output.print_stderr(f"Wrote {output.format_count(row_count, 'row')} to {output_path}.")


def _list_required_components(query: QueryName, options: OptionValues) -> list[str]:
    if query == "similar_users":
        return ["personas"]
    method = get_method(query, options.get("method", list_methods(query)[0].name))
    return list_required_components([method.name])
