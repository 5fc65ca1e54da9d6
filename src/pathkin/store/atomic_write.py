"""Atomic file writes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pathkin.store.output_paths import check_output_file, translate_write_errors
from pathkin.store.reader import StrPath


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` if the block raises no exception."""
    check_output_file(path)
    target = Path(path).expanduser().resolve()
    with translate_write_errors(path):
        temporary_directory = tempfile.TemporaryDirectory(prefix=".pathkin-", dir=target.parent)
    with temporary_directory as directory:
        yield (temporary_path := Path(directory, "output"))
        with translate_write_errors(path):
            with temporary_path.open("ab") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)
