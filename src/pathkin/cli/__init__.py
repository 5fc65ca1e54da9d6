"""The command-line interface. It calls only the library's public methods."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import typer

from pathkin.cli import output
from pathkin.cli.commands import build_root_command
from pathkin.cli.display import report_progress, restore_cursor
from pathkin.compute import jit
from pathkin.errors import PathkinError

INTERRUPTED_EXIT_STATUS = 130

root = build_root_command


def main(args: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    If `args` is None, read `sys.argv` and also configure the standard streams and SIGINT.
    """
    if args is not None:
        return _run_command(args)
    for stream_name in ("stdin", "stdout", "stderr"):
        # A job scheduler may start the process with these streams closed.
        if getattr(sys, stream_name) is None:
            setattr(sys, stream_name, Path(os.devnull).open("r+"))  # noqa: SIM115
        getattr(sys, stream_name).reconfigure(errors="backslashreplace")
    received_signals = _install_interrupt_handlers()
    try:
        exit_status = _run_command(sys.argv[1:])
    except BaseException:
        # Native extensions convert KeyboardInterrupt to other exception types.
        if not received_signals:
            raise
        exit_status = INTERRUPTED_EXIT_STATUS
    if exit_status == INTERRUPTED_EXIT_STATUS:
        _exit_immediately()
    try:
        sys.stdout.flush()
    except OSError:
        # The interpreter flushes again at exit, and would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return exit_status


def _run_command(args: Sequence[str]) -> int:
    try:
        with report_progress():
            exit_status = root().main(args or ["--help"], "pathkin", standalone_mode=False)
            sys.stdout.flush()
    except PathkinError as error:
        output.print_stderr(f"Error: {error}")
        return 1
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command_path = "pathkin" if context is None else context.command_path
        message = error.format_message().replace("Value error, ", "").rstrip(".")
        output.print_stderr(f"Error: {message}. See '{command_path} --help'.")
        return error.exit_code
    except OSError as error:
        # For example, stdout is a closed pipe or a file on a full disk.
        if not isinstance(error, BrokenPipeError):
            location = f": {error.filename}" if error.filename else ""
            output.print_stderr(f"Error: {error.strerror or error}{location}.")
        return 1
    except KeyboardInterrupt, typer.Abort:
        return INTERRUPTED_EXIT_STATUS
    finally:
        jit.expect_one_query(False)
    return exit_status if isinstance(exit_status, int) else 0


def _install_interrupt_handlers() -> list[int]:
    """Make SIGINT terminate the process in any context. Return a list that records each signal."""
    received_signals: list[int] = []

    def handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    def handle_unraisable(hook_args: Any) -> None:
        # An exception cannot propagate out of a compiler callback.
        if isinstance(hook_args.exc_value, KeyboardInterrupt):
            _exit_immediately()
        sys.__unraisablehook__(hook_args)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_interrupt)
    sys.unraisablehook = handle_unraisable
    return received_signals


def _exit_immediately() -> NoReturn:
    """Exit without joining the pool's threads, which a signal cannot interrupt inside a kernel."""
    try:
        restore_cursor()
        sys.stdout.flush()
    finally:
        os._exit(INTERRUPTED_EXIT_STATUS)
