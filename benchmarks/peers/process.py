"""Run and time peer jobs in a subprocess that uses the peer environment's interpreter.

A job factory is a function in this package that returns callables by name. Its arguments and the
jobs' results are pickled, outside the timed region. Requests are synchronous, so a peer never
runs concurrently with Pathkin.
"""

import os
import pkgutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

from common import THREAD_COUNT, measure_min_seconds, measure_seconds

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent.parent


class PeerJob(NamedTuple):
    """A job in the peer process. The timers of `common` accept it like a callable."""

    name: str


def find_peer_python():
    """Return the peer environment's interpreter, or None if the default one does not exist."""
    if directory := os.environ.get("PATHKIN_PEERS"):
        python = Path(directory, "bin/python").absolute()
        if not python.exists():
            raise SystemExit(f"PATHKIN_PEERS={directory} has no bin/python. Run `make peers`.")
        return python
    python = BENCHMARK_DIRECTORY.parent / ".venv-peers/bin/python"
    return python if python.exists() else None


def create_peer_jobs(factory, *arguments):
    """Call `factory` ("module:function") in the peer process, replacing its previous jobs.

    Return a `PeerJob` by name, or an empty dict without a peer environment.
    """
    if _start_peer_process() is None:
        return {}
    return {name: PeerJob(name) for name in _send_request(None, factory, *arguments)}


@measure_seconds.register(PeerJob)
def _measure_peer_seconds(job):
    return _send_request(measure_seconds, job.name)


@measure_min_seconds.register(PeerJob)
def _measure_peer_min_seconds(job, *arguments):
    return _send_request(measure_min_seconds, job.name, *arguments)


@cache
def _start_peer_process():
    """Return a connection to the peer process, which exits when this process closes it."""
    if (python := find_peer_python()) is None:
        print("Skipping the peer libraries: `make peers` installs them.", file=sys.stderr)
        return None
    connection, child_connection = Pipe()
    with child_connection:
        descriptor = child_connection.fileno()
        subprocess.Popen(
            [python, "-E", "-m", "peers.process", str(descriptor)],
            cwd=BENCHMARK_DIRECTORY,
            env=os.environ | {"RAYON_NUM_THREADS": str(THREAD_COUNT)},
            pass_fds=[descriptor],
        )
    return connection


def _send_request(*request):
    connection = _start_peer_process()
    try:
        connection.send(request)
        return connection.recv()
    except (EOFError, ConnectionError):
        raise SystemExit(f"The peer process exited during {request[1]!r}.") from None


def _serve_requests(connection):
    """Handle requests of (timer, job name, ...) or (None, factory name, ...) until EOF."""
    jobs = {}
    with suppress(EOFError):
        while True:
            timer, name, *arguments = connection.recv()
            if timer is None:
                jobs.clear()  # Frees the previous input first.
                jobs = pkgutil.resolve_name(f"peers.{name}")(*arguments)
                connection.send(list(jobs))
            else:
                connection.send(timer(jobs[name], *arguments))


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
