import io
import json
import shlex
import sys
from types import SimpleNamespace
from typing import NamedTuple

import pytest

import pathkin
from pathkin import datasets
from pathkin.cli import main


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def hit_ids(self):
        return [hit["id"] for hit in self.json]

    @property
    def error_message(self):
        """The error message. Asserts that the command failed and printed exactly one."""
        assert self.exit_status != 0
        assert self.stdout == ""
        (message,) = [line for line in self.stderr.splitlines() if line.startswith("Error: ")]
        assert self.stderr.endswith(message + "\n")
        return message


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """A function that runs a command line in-process, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_args, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
        capsys.readouterr()
        exit_status = main([*shlex.split(command_line), *map(str, extra_args)])
        return CommandResult(exit_status, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def films(tmp_path_factory):
    """The synthetic sample as CSV files, and a saved model with all components. Read-only."""
    directory = tmp_path_factory.mktemp("films")
    events_path = directory / "ratings.csv"
    items_path = directory / "movies.csv"
    model_path = directory / "films.pathkin"
    for table, path in zip(datasets.sample(), (events_path, items_path), strict=True):
        table.write_csv(path)
    model = pathkin.fit(events_path, items=items_path)
    model.save(model_path)
    items = map(model.item, range(1, model.info()["items"] + 1))
    id_by_title = {item.title: item.id for item in items}
    return SimpleNamespace(
        events_path=events_path,
        items_path=items_path,
        model_path=model_path,
        model=model,
        original_id=id_by_title["Back to the Future (1985)"],
        sequel_id=id_by_title["Back to the Future Part II (1989)"],
    )


@pytest.fixture
def small_log(tmp_path):
    """log.csv in `tmp_path`, with the sequences a → b → c, a → b, and d."""
    rows = ["user,item,time", "ann,a,1", "ann,b,2", "ann,c,3", "bob,a,1", "bob,b,2", "cy,d,1"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
