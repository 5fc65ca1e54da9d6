"""Read and write tables in any supported format, independently of what the columns mean."""

from pathkin.tables.files import list_files

# Lazy, so that importing `spreadsheet_cells` or `files` does not import Polars.
lazy from pathkin.tables.read import open_tables, read_table

__all__ = ["list_files", "open_tables", "read_table"]
