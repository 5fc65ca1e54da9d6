"""Behaviour that requires a subprocess: imports, pipes, signals and terminals."""

import os
import signal
import subprocess
import sys
from pathlib import Path
lazy import pty

import pytest

import pathkin

PATHKIN_COMMAND = [sys.executable, "-m", "pathkin"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires signals and ptys")


def get_imported_packages(*args):
    """Run `pathkin` with `args` and return the top-level packages that it imports."""
    command = [sys.executable, "-X", "importtime", *PATHKIN_COMMAND[1:], *map(str, args)]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in stderr.splitlines()}
    assert "typer" in packages
    return packages


def make_patched_command(body_lines):
    """Return a `pathkin info x` command line whose implementation is replaced by `body_lines`."""
    script_lines = [
        "import sys, threading, time",
        "from pathkin import progress",
        "from pathkin.cli import main, models",
        "def print_info(source: str):",
        *(f"    {line}" for line in body_lines),
        "models.print_info = print_info",
        "sys.exit(main())",
    ]
    return [sys.executable, "-c", "\n".join(script_lines), "info", "x"]


@pytest.mark.parametrize("args", [["--help"], ["similar", "--help"], ["fit", "--help"]])
def test_help_does_not_import_large_dependencies(args):
    assert not get_imported_packages(*args) & {"numpy", "rich", "polars", "numba"}


@pytest.mark.parametrize(
    "args", [["similar", 1], ["similar", "future back", "--method", "cosine"], ["search", "alien"]]
)
def test_single_query_does_not_import_numba_or_polars(films, args):
    packages = get_imported_packages(args[0], films.model_path, *args[1:])
    assert not packages & {"numba", "polars", "scipy", "lightgbm"}


@pytest.mark.parametrize("options", [["-k", "1"], ["-k", "200", "--format", "json"]])
def test_broken_pipe_prints_no_error(films, options):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [*PATHKIN_COMMAND, "similar", films.model_path, "1", *options]
    result = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_enospc_on_stdout_prints_one_error(films):
    with Path("/dev/full").open("w") as full_device:
        command = [*PATHKIN_COMMAND, "similar", films.model_path, "1"]
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"Error: No space left on device.\n")


def test_explore_accepts_piped_input_with_ascii_encoding(films):
    result = subprocess.run(
        [*PATHKIN_COMMAND, "explore", films.model_path],
        input="amélie\n\nfuture back\n\n".encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert result.returncode == 0, result.stderr
    assert b"After Back to the Future (1985)" in result.stdout


@requires_posix
def test_sigint_exits_without_joining_pool_threads():
    command = make_patched_command(
        [
            "from pathkin.compute.pool import Pool",
            "block_thread = lambda *_: print(flush=True) or threading.Event().wait()",
            "list(Pool(2).map_blocks(block_thread, [(0, 1), (1, 2)], 'Blocking'))",
        ]
    )
    with subprocess.Popen(command, **PIPES) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
            assert process.stderr.read() == b""
        finally:
            process.kill()


@requires_posix
def test_sigint_at_prompt_exits_with_status_130(films):
    with subprocess.Popen([*PATHKIN_COMMAND, "explore", films.model_path], **PIPES) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert process.stderr.read() == b""


def test_redirected_stderr_gets_one_compile_message():
    labels = ["progress.COMPILING_LABEL", "'Sorting'", "progress.COMPILING_LABEL"]
    command = make_patched_command(
        [f"with progress.track_stage({label}): pass" for label in labels]
    )
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == "Compiling for this processor (first use only)...\n"


@requires_posix
def test_terminal_shows_progress_bar_for_long_stage_in_worker_thread():
    command = make_patched_command(
        [
            "with progress.track_stage('Short stage'): pass",
            "def run_long_stage():",
            "    with progress.track_stage('Long stage [/b]', 4) as advance:",
            "        advance(1), sys.stdin.read()",
            "(thread := threading.Thread(target=run_long_stage)).start(), thread.join()",
        ]
    )
    controller_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, **PIPES | {"stderr": terminal_fd}, env=environment) as process:
        os.close(terminal_fd)
        terminal_output = b""
        while b"25%" not in terminal_output:
            terminal_output += os.read(controller_fd, 4096)
        assert process.communicate(timeout=60)[0] == b""
    os.close(controller_fd)
    assert b"Long stage [/b]" in terminal_output
    assert b"Short stage" not in terminal_output


def test_concurrent_updates_are_both_applied(tmp_path):
    pathkin.fit({"user": ["u", "u"], "item": ["a", "b"]}, parts=["paths"]).save(tmp_path / "m")
    command = [*PATHKIN_COMMAND, "update", tmp_path / "m", "-"]
    processes = [subprocess.Popen(command, **PIPES) for _ in range(2)]
    for process, user_id in zip(processes, "vw", strict=True):
        process.stdin.write(f"user,item\n{user_id},a\n".encode())
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait(300) == 0, process.stderr.read()
    assert pathkin.load(tmp_path / "m").info()["users"] == 3
