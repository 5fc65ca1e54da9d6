"""Limits that keep a small file from causing a large allocation. `docs/formats.md` states them."""

import os
import sys
from contextlib import suppress
from pathlib import Path
lazy import resource

from pathkin.errors import InputError

MAX_COLUMN_COUNT = 16_384  # The width of a worksheet.
MAX_COMPRESSION_DEPTH = 3
# Decompressed bytes per compressed byte. Deflate (gzip, zip) cannot exceed 1,032.
MAX_DEFLATE_RATIO = 200
MAX_EXPANSION_RATIO = 1_000
EXPANSION_ALLOWANCE_BYTES = 32 << 20  # Output that is accepted at any ratio.
# Fields that blank and short rows omit. Each is a null in memory, and has no bytes in the file.
MAX_OMITTED_FIELD_COUNT = 1 << 23
# The extent of worksheets is at most the allowance plus this many cells per value.
MAX_CELLS_PER_VALUE = 10
EXTENT_ALLOWANCE_CELLS = 5_000_000
# The memory for a workbook's cells is at most the allowance plus this multiple of its bytes.
MAX_WORKBOOK_RATIO = 64
WORKBOOK_ALLOWANCE_BYTES = 256 << 20


def check_column_count(column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Export only the columns in use."
        )


def get_max_decompressed_bytes() -> int:
    """Return half of the usable memory, or a quarter of the address-space limit if less."""
    if sys.platform == "win32":  # It does not overcommit, so `MemoryError` is the limit.
        return sys.maxsize
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2]
    with suppress(OSError, ValueError):  # The file is absent or contains "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) // 2)
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space // 4)
    return min(limits)
