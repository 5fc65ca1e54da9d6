"""Progress bars and log messages on stderr."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

lazy from rich.console import Console
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from pathkin import progress
from pathkin.cli import output

# A stage gets a progress bar only after it has run for this duration.
_BAR_DELAY_SECONDS = 0.3
_REFRESH_INTERVAL_SECONDS = 0.1


@contextmanager
def report_progress() -> Iterator[None]:
    """Display the library's progress stages and log messages while a command runs."""
    logger = logging.getLogger("pathkin")
    handler = _StderrLogHandler()
    progress_bars = _ProgressBars() if sys.stderr.isatty() else None
    # Acquired once and never released, so that only one thread prints the message.
    compile_message_lock = threading.Lock()

    def track_stage(
        label: str, total: float | None
    ) -> AbstractContextManager[progress.AdvanceCallback]:
        if label == progress.COMPILING_LABEL:
            # Print a separate line: a redirected stderr has no progress bars, and each kernel
            # may compile in less than `_BAR_DELAY_SECONDS`.
            if compile_message_lock.acquire(blocking=False):
                output.print_stderr(f"{label}...")
            label = "Compiling"
        if progress_bars is None:
            return nullcontext(lambda amount: None)
        return progress_bars.track_stage(label, total)

    logger.addHandler(handler)
    progress.set_display(track_stage)
    try:
        yield
    finally:
        progress.set_display()
        logger.removeHandler(handler)
        if progress_bars:
            progress_bars.close()


def restore_cursor() -> None:
    """Unhide the terminal cursor before an exit that does not close the progress bars."""
    if sys.__stderr__ and sys.__stderr__.isatty():
        print("\x1b[?25h", file=sys.__stderr__, flush=True)


class _StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).split("\n") if record.exc_info else [record.getMessage()]:
            output.print_stderr(line)


class _StageState:
    # Not a dataclass: the field annotation `TaskID` would import Rich.
    def __init__(self, label: str, total: float | None) -> None:
        self.label = label
        self.total = total
        self.completed = 0.0
        self.elapsed_seconds = 0.0
        self.task_id: TaskID | None = None


class _ProgressBars:
    """Renders the stages that exceed `_BAR_DELAY_SECONDS`, from a background thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stages: list[_StageState] = []
        self._renderer: Progress | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run_refresh_loop, daemon=True).start()

    @contextmanager
    def track_stage(self, label: str, total: float | None) -> Iterator[progress.AdvanceCallback]:
        stage = _StageState(output.escape_control_characters(label), total)

        def advance_stage(amount: float) -> None:
            stage.completed += amount

        with self._lock:
            self._stages.append(stage)
        try:
            yield advance_stage
        finally:
            self._remove_stage(stage)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            # After an exception, suspended generators may still have open stages.
            for stage in self._stages.copy():
                self._remove_stage(stage)

    def _remove_stage(self, stage: _StageState) -> None:
        with self._lock:
            if stage in self._stages:
                self._stages.remove(stage)
                if self._renderer is not None and stage.task_id is not None:
                    self._renderer.remove_task(stage.task_id)
                    if not self._renderer.tasks:
                        self._renderer.stop()
                        self._renderer = None

    def _run_refresh_loop(self) -> None:
        while not self._closed.wait(_REFRESH_INTERVAL_SECONDS):
            with self._lock:
                for stage in self._stages:
                    stage.elapsed_seconds += _REFRESH_INTERVAL_SECONDS
                    if stage.elapsed_seconds > _BAR_DELAY_SECONDS:
                        self._update_bar(stage)
                if self._renderer is not None:
                    self._renderer.refresh()

    def _update_bar(self, stage: _StageState) -> None:
        if self._renderer is None:
            self._renderer = _create_renderer()
            self._renderer.start()
        if stage.task_id is None:
            stage.task_id = self._renderer.add_task(stage.label, total=stage.total)
        self._renderer.update(stage.task_id, completed=stage.completed)


def _create_renderer() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
