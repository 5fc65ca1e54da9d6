"""Read workbooks. Cells are read as text, so no type is inferred from a column's first rows."""

from collections import defaultdict
from collections.abc import Sequence

import fastexcel
import polars as pl

from pathkin.errors import InputError
from pathkin.tables.columns import format_name_list
from pathkin.tables.decompression import ZIP_MAGIC, Decompressor
from pathkin.tables.files import FileContent, read_all_bytes, read_first_bytes
from pathkin.tables.header import SAMPLE_ROWS, count_expected_names, find_header
from pathkin.tables.spreadsheet_cells import SPREADSHEET_ERRORS
from pathkin.tables.table import (
    EmptySourceError,
    FrameTable,
    ParseContext,
    SourceTable,
    TableOptions,
)
from pathkin.tables.workbook_archive import (
    SheetExtent,
    check_extents,
    make_corrupt_workbook_error,
    prepare_workbook,
)
from pathkin.tables.workbook_probe import check_workbook_memory


def open_sheets(
    content: FileContent, name: str, options: TableOptions, decompressor: Decompressor
) -> list[SourceTable]:
    """Open the sheets in `options.sheet`, or else the one whose header matches best."""
    if read_first_bytes(content, 4) in ZIP_MAGIC:
        data, extent_by_sheet = prepare_workbook(content, name, decompressor)
    else:
        data, extent_by_sheet = read_all_bytes(content), {}
        check_workbook_memory(data, name)
    try:
        workbook = fastexcel.read_excel(data)
        requested_sheets = _resolve_requested_sheets(workbook.sheet_names, name, options)
        candidate_sheets = requested_sheets or workbook.sheet_names
        check_extents(
            {sheet: extent_by_sheet.get(sheet, SheetExtent()) for sheet in candidate_sheets}, name
        )
        cells_by_sheet = {sheet: _read_cells(workbook, sheet) for sheet in candidate_sheets}
        selected_sheets = requested_sheets or [_detect_table_sheet(cells_by_sheet, name, options)]
        for sheet in selected_sheets:
            cells_by_sheet[sheet] = _restore_precision(cells_by_sheet[sheet], workbook, sheet)
    except fastexcel.FastExcelError, pl.exceptions.PanicException:
        raise make_corrupt_workbook_error(name) from None
    tables: list[SourceTable] = []
    for sheet in selected_sheets:
        source_name = f"{name}, sheet {sheet!r}" if len(workbook.sheet_names) > 1 else name
        context = ParseContext(
            source_name, skip_bad_rows=options.skip_bad_rows, may_have_total_row=True
        )
        if (
            not requested_sheets
            and sum(not cells.is_empty() for cells in cells_by_sheet.values()) > 1
        ):
            context.add_note("read only this sheet. To select others, set sheet (--sheet).")
        header = find_header(_get_sample_rows(cells_by_sheet[sheet]), options.expected, context)
        frame = cells_by_sheet[sheet].slice(header.data_start)
        frame.columns = header.columns
        tables.append(table := FrameTable(frame, context))
        table.has_header = header.is_present
    return tables


def _resolve_requested_sheets(
    sheet_names: Sequence[str], name: str, options: TableOptions
) -> list[str]:
    if options.sheet is None:
        return []
    name_by_number = {str(number): sheet for number, sheet in enumerate(sheet_names, 1)}
    name_by_selector = name_by_number | {sheet: sheet for sheet in sheet_names}
    requested_sheets = options.sheet if isinstance(options.sheet, list | tuple) else [options.sheet]
    for sheet in requested_sheets:
        if str(sheet) not in name_by_selector:
            raise InputError(
                f"{name} has no sheet {sheet!r}. "
                f"Set sheet (--sheet) to one of {format_name_list(sheet_names)}."
            )
    return [name_by_selector[str(sheet)] for sheet in requested_sheets]


def _read_cells(workbook: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Return the cells as text. A formula error becomes its displayed text instead of null."""
    worksheet = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
    batch, cell_errors = worksheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    errors_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for error in cell_errors.errors if cell_errors else ():
        row, column = error.offset_position
        error_name = error.detail.rpartition("(")[2].partition(")")[0]
        errors_by_column[column][row] = SPREADSHEET_ERRORS.get(
            error_name, SPREADSHEET_ERRORS["Value"]
        )
    for column, text_by_row in errors_by_column.items():
        rows = sorted(text_by_row)
        columns[column].scatter(rows, [text_by_row[row] for row in rows])
    return pl.DataFrame(columns).select(pl.all().str.strip_chars().replace("", None))


def _restore_precision(
    cells: pl.DataFrame, workbook: fastexcel.ExcelReader, sheet: str
) -> pl.DataFrame:
    """Replace the text of the numbers that fastexcel has rounded to 9 decimal places."""
    if cells.is_empty():
        return cells
    worksheet = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float")
    columns = []
    for text, numbers in zip(cells, pl.DataFrame(worksheet.to_arrow()), strict=True):
        # Spreadsheets have 15 significant digits, so 0.1 + 0.2 remains 0.3.
        is_rounded = (text.cast(pl.Float64, strict=False) - numbers).abs() > numbers.abs() * 5e-15
        if is_rounded.any():
            text = numbers.cast(pl.String).zip_with(is_rounded.fill_null(False), text)
        columns.append(text)
    return pl.DataFrame(columns)


def _get_sample_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]


def _detect_table_sheet(
    cells_by_sheet: dict[str, pl.DataFrame], name: str, options: TableOptions
) -> str:
    scores = {
        sheet: max(count_expected_names(row, options.expected) for row in _get_sample_rows(cells))
        for sheet, cells in cells_by_sheet.items()
        if not cells.is_empty()
    }
    if not scores:
        raise EmptySourceError(f"{name} is empty. Provide a table with at least one row.")
    best_sheets = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(best_sheets) > 1:
        raise InputError(
            f"{name} has several sheets that match equally: {format_name_list(best_sheets)}. "
            "Set sheet (--sheet) to one, or in Python to a list of them."
        )
    return best_sheets[0]
