"""Progress reporting and warnings. Nothing is displayed until `set_display` is called."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

COMPILING_LABEL = "Compiling for this processor (first use only)"

AdvanceCallback = Callable[[float], None]
ProgressDisplay = Callable[[str, float | None], AbstractContextManager[AdvanceCallback]]


@contextmanager
def _discard_progress(label: str, total: float | None) -> Iterator[AdvanceCallback]:
    yield lambda amount: None


_display: ProgressDisplay = _discard_progress


def set_display(display: ProgressDisplay = _discard_progress) -> None:
    """Send every stage, from any thread, to `display`."""
    global _display
    _display = display


def track_stage(label: str, total: float | None = None) -> AbstractContextManager[AdvanceCallback]:
    """Open a stage of `total` work units. The context value is a callback for completed units."""
    return _display(label, total)


def log_note(message: str) -> None:
    """Log `message` as a warning of the `pathkin` logger."""
    logging.getLogger("pathkin").warning("%s", message)
