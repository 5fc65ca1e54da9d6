"""Load a workbook in a child process first, because fastexcel aborts if an allocation fails."""

import subprocess
import sys

from pathkin.errors import InputError
from pathkin.tables import limits

# Ordinary exceptions are ignored here. The parent raises and reports them when it reads the file.
_PROBE_SCRIPT = """
import sys
sys.path[:] = sys.argv[2:]
import contextlib, fastexcel
data = sys.stdin.buffer.read()
if sys.platform == "linux":
    import resource
    with open("/proc/self/statm") as file:
        max_bytes = int(file.read().split()[0]) * resource.getpagesize() + int(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The inherited limit is lower.
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
with contextlib.suppress(fastexcel.FastExcelError):
    workbook = fastexcel.read_excel(data)
    arrays = []
    for name in workbook.sheet_names:
        with contextlib.suppress(fastexcel.FastExcelError):
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            arrays.append(sheet.__arrow_c_array__())
"""


def check_workbook_memory(data: bytes, name: str) -> None:
    """Reject a workbook whose cells need far more memory than its uncompressed `data`."""
    max_bytes = min(
        limits.WORKBOOK_ALLOWANCE_BYTES + limits.MAX_WORKBOOK_RATIO * len(data),
        limits.get_max_decompressed_bytes(),
    )
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT, str(max_bytes), *map(str, sys.path)]
    if subprocess.run(command, input=data, capture_output=True, check=False).returncode:
        raise InputError(
            f"{name} is corrupt, or its cells expand to more than the limit of "
            f"{max_bytes >> 20:,} MiB. Delete the cells outside the table, or save it as CSV."
        )
