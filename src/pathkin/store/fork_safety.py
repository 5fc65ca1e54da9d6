"""Polars' threads do not survive a fork, so a child process that submits work to them deadlocks.

Queries use a fallback in such a process. Operations without a fallback raise an error.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from pathkin.errors import PathkinError

# Polars starts these at its first query. An import starts only threads that no query waits for.
_POLARS_THREAD_PATTERN = re.compile(rb"polars-\d|tokio-|async-executor|rayon")

_parent_has_polars_threads = False
_forked_after_polars = False


def _has_polars_threads() -> bool:
    if "polars" not in sys.modules:
        return False
    name_paths = list(Path("/proc/self/task").glob("*/comm"))
    for name_path in name_paths:
        with suppress(OSError):  # The thread has exited.
            if _POLARS_THREAD_PATTERN.match(name_path.read_bytes()):
                return True
    return not name_paths  # Without procfs, assume that an import has started them.


def _record_parent_state() -> None:
    global _parent_has_polars_threads
    _parent_has_polars_threads = _has_polars_threads()


def _record_fork() -> None:
    global _forked_after_polars
    _forked_after_polars |= _parent_has_polars_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_parent_state, after_in_child=_record_fork)


def is_forked_after_polars() -> bool:
    """Whether this process was forked from one that had started Polars' threads."""
    return _forked_after_polars


def require_polars(operation: str) -> None:
    """Raise `PathkinError` if `operation` would deadlock in this process."""
    if _forked_after_polars:
        raise PathkinError(
            f"{operation} cannot run in a forked process, which lacks Polars' threads. "
            "Run it before the fork, or start processes with multiprocessing.get_context('spawn')."
        )
