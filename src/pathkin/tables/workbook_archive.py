"""Prepare a zipped workbook (xlsx, ods) for fastexcel, and measure its sheets.

fastexcel allocates the whole rectangle around a sheet's values, and aborts the process if that
fails. It also rejects a workbook that has a formula error unknown to it.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from pathkin.errors import InputError
from pathkin.tables import limits
from pathkin.tables.decompression import Decompressor, list_zip_members
from pathkin.tables.files import FileContent
from pathkin.tables.workbook_probe import check_workbook_memory

# An empty cell element ends in `/>` or `></`.
_TAG_PATTERN = r"""<(?:[\w.-]+:)?(?:row|c)(?:[\s/](?:[^>"']|"[^"]*"|'[^']*')*)?>(?:</)?"""
_REFERENCE_PATTERN = r"""\sr\s*=\s*["']([A-Za-z]*)(\d*)"""
_ERROR_TYPE_PATTERN = re.compile(rb"""t=["']e["'](?<=\s.{5})(?=[^<>]*>)""")
_SHARED_STRING_PATTERN = re.compile(rb"<(?:[\w.-]+:)?si[\s>]")
_UNIQUE_COUNT_PATTERN = re.compile(rb"""\suniqueCount\s*=\s*("[^"]*"|'[^']*')(?=[^<>]*>)""")
_ODS_NAMESPACE = "urn:oasis:names:tc:opendocument:xmlns:"


@dataclass(slots=True)
class SheetExtent:
    """The last row that has a value, the range of such columns, and the number of values."""

    last_row: int = 0
    first_column: int = 0
    last_column: int = 0
    value_count: int = 0

    @property
    def cell_count(self) -> int:
        return self.last_row * (self.last_column - self.first_column + 1)


def prepare_workbook(
    content: FileContent, name: str, decompressor: Decompressor
) -> tuple[bytes, dict[str, SheetExtent]]:
    """Return an uncompressed copy of the workbook's XML parts, and the extent by sheet name."""
    member_names = list_zip_members(content, name)
    if "xl/workbook.bin" in map(str.lower, member_names):
        raise InputError(f"{name} is an xlsb workbook, which is unsupported. Save it as xlsx.")
    xml_names = [
        member for member in member_names if re.search(r"(?i)\.(xml|rels)$|^mimetype$", member)
    ]
    parts: dict[str, bytes] = {}
    remaining_bytes = limits.get_max_decompressed_bytes()
    for member, data in decompressor.iter_members(content, name, xml_names):
        if (remaining_bytes := remaining_bytes - len(data)) < 0:
            raise InputError(f"{name} expands beyond the available memory. Save it as CSV.")
        parts[member] = data
    try:
        if "content.xml" in parts:
            extents = _measure_ods_sheets(parts["content.xml"])
        else:
            extents = {}
            for sheet, member in _iter_xlsx_sheets(parts):
                # As a string cell, any formula error is read as its displayed text.
                parts[member] = _ERROR_TYPE_PATTERN.sub(b't="str"', parts[member])
                extents[sheet] = _measure_xlsx_sheet(parts[member])
    except ElementTree.ParseError, expat.ExpatError, KeyError, ValueError:
        raise make_corrupt_workbook_error(name) from None
    if "content.xml" in parts:
        check_extents(extents, name)  # Opening an ods file loads all its sheets.
    max_string_bytes = 0
    for member in parts:
        if member.lower().endswith("sharedstrings.xml"):
            # fastexcel would preallocate the declared number of strings.
            parts[member] = _UNIQUE_COUNT_PATTERN.sub(b"", parts[member], count=1)
            strings = _SHARED_STRING_PATTERN.split(parts[member])[1:]
            max_string_bytes = max([max_string_bytes, *map(len, strings)])
    # Each cell gets a copy of its shared string (xlsx) or of its repeated value (ods).
    may_expand = "content.xml" in parts or (
        max_string_bytes * sum(extent.value_count for extent in extents.values())
        > limits.WORKBOOK_ALLOWANCE_BYTES
    )
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for member in xml_names:
            archive.writestr(member, parts.pop(member))
    workbook = output.getvalue()
    if may_expand:
        check_workbook_memory(workbook, name)
    return workbook, extents


def check_extents(extent_by_sheet: Mapping[str, SheetExtent], name: str) -> None:
    """Reject sheets whose rectangles, taken together, are large and almost empty."""
    excess_by_sheet = {
        sheet: extent.cell_count - limits.MAX_CELLS_PER_VALUE * extent.value_count
        for sheet, extent in extent_by_sheet.items()
    }
    if sum(excess_by_sheet.values()) > limits.EXTENT_ALLOWANCE_CELLS:
        sheet = max(excess_by_sheet, key=excess_by_sheet.__getitem__)
        extent = extent_by_sheet[sheet]
        raise InputError(
            f"{name}, sheet {sheet!r}: {extent.value_count:,} value(s) extend to row "
            f"{extent.last_row:,} and column {extent.last_column:,}. The limit is "
            f"{limits.EXTENT_ALLOWANCE_CELLS:,} cells plus {limits.MAX_CELLS_PER_VALUE} per value. "
            "Delete the cells outside the table, or save the table as CSV."
        )


def make_corrupt_workbook_error(name: str) -> InputError:
    return InputError(f"{name} is a corrupt or encrypted workbook. Save it again as xlsx or CSV.")


def _iter_xlsx_sheets(parts: Mapping[str, bytes]) -> Iterator[tuple[str, str]]:
    """Yield the name of each sheet and of the archive member that contains it."""
    member_by_path = {member.lower().replace("\\", "/"): member for member in parts}
    relationships, workbook = (
        ElementTree.fromstring(parts[member_by_path[path]])
        for path in ("xl/_rels/workbook.xml.rels", "xl/workbook.xml")
    )
    target_by_id = {element.get("Id"): element.get("Target", "") for element in relationships}
    for sheet in workbook.iterfind(".//{*}sheet"):
        attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
        path = "xl/" + target_by_id.get(attributes["id"], "").lower().lstrip("/").removeprefix(
            "xl/"
        )
        if path in member_by_path:
            yield attributes["name"], member_by_path[path]


def _measure_xlsx_sheet(xml: bytes) -> SheetExtent:
    tags = pl.Series("tag", [xml.decode(errors="replace")]).str.extract_all(_TAG_PATTERN)[0]
    tag, is_row = pl.col("tag"), pl.col("is_row")
    letters, digits = (pl.col("reference").struct[index] for index in range(2))
    row_ordinal, tag_ordinal = is_row.cum_sum().cast(pl.Int64), pl.int_range(pl.len())
    # Column letters are a bijective base-26 number. In base 36, "A" is 10.
    column_number = pl.sum_horizontal(
        (letters.str.reverse().str.slice(power, 1).str.to_integer(base=36, strict=False) - 9)
        * 26**power
        for power in range(7)
    )
    explicit_row = digits.cast(pl.Int64, strict=False)
    explicit_column = pl.when(is_row).then(0).when(letters != "").then(column_number)
    # A row or a cell without a reference follows the previous one.
    row_offset = (pl.when(is_row).then(explicit_row) - row_ordinal).forward_fill().fill_null(0)
    column_offset = (explicit_column - tag_ordinal).forward_fill().fill_null(1)
    extent = (
        tags.to_frame("tag")
        .lazy()
        .select(
            is_row=tag.str.contains(r"^<(?:[\w.-]+:)?row[\s/>]"),
            is_empty=tag.str.ends_with("/>") | tag.str.ends_with("</"),
            reference=tag.str.extract_groups(_REFERENCE_PATTERN),
        )
        .with_columns(
            row=explicit_row.fill_null(row_ordinal + row_offset), column=tag_ordinal + column_offset
        )
        .filter(~is_row & ~pl.col("is_empty"))
        .select(
            last_row=pl.max("row"),
            first_column=pl.min("column"),
            last_column=pl.max("column"),
            value_count=pl.len(),
        )
    )
    return SheetExtent(*extent.fill_null(0).collect().row(0))


def _measure_ods_sheets(xml: bytes) -> dict[str, SheetExtent]:
    """Measure each sheet. A repeated cell counts as one value, as it is stored once."""
    table = f"{_ODS_NAMESPACE}table:1.0 "
    value_attributes = (f"{_ODS_NAMESPACE}office", f"{table}formula")
    extents: dict[str, SheetExtent] = {}
    extent, row, column = SheetExtent(), 0, 0

    def handle_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal extent, row, column
        if tag == f"{table}table":
            extent, row = extents.setdefault(attributes.get(f"{table}name", ""), SheetExtent()), 0
        elif tag == f"{table}table-row":
            row, column = row + int(attributes.get(f"{table}number-rows-repeated", 1)), 0
        elif tag in (f"{table}table-cell", f"{table}covered-table-cell"):
            column += int(attributes.get(f"{table}number-columns-repeated", 1))
            if any(key.startswith(value_attributes) for key in attributes):
                extent.last_row = max(extent.last_row, row)
                extent.first_column, extent.last_column = 1, max(extent.last_column, column)
                extent.value_count += 1

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartElementHandler = handle_element
    parser.Parse(xml, True)
    return extents
