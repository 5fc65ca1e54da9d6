"""Every command has help text, valid examples, and an entry in docs/cli.md."""

import re
import shlex
from pathlib import Path

import pytest

import pathkin
from pathkin.cli import commands

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
CLI_REFERENCE = (DOCS_DIRECTORY / "cli.md").read_text("utf-8")


def get_leaf_commands(name):
    """Return the command `name`, or its subcommands, keyed by command path."""
    command = commands.load_command(name)
    subcommands = getattr(command, "commands", {"": command})
    return {f"{name} {leaf_name}".strip(): leaf for leaf_name, leaf in subcommands.items()}


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_help_examples_parse(cli, name):
    for command_path, command in get_leaf_commands(name).items():
        examples = cli(f"{command_path} --help").stdout.partition("Examples:\n")[2]
        argument_lines = re.findall(rf"pathkin {command_path}\b(.*)", examples.replace("\\\n", ""))
        assert argument_lines, f"pathkin {command_path} has no example"
        for line in argument_lines:
            args = shlex.split(re.split(r" [|>] ", line)[0], comments=True)
            command.make_context(command_path, args)
        assert [parameter.name for parameter in command.params if not parameter.help] == []


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_docs_cover_command_and_flags(name):
    assert f"`pathkin {name}" in CLI_REFERENCE
    docs_text = "".join(path.read_text("utf-8") for path in DOCS_DIRECTORY.glob("*.md"))
    long_flags = {
        flag
        for command in get_leaf_commands(name).values()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--")
    }
    assert long_flags <= set(re.findall(r"--[\w-]+", docs_text))


def test_root_help_lists_all_commands(cli):
    assert re.findall(r"^  (\w[\w-]*)  ", cli("").stdout, re.MULTILINE) == list(commands.COMMANDS)


def test_version_flag_prints_version(cli):
    assert cli("--version").stdout == f"pathkin {pathkin.__version__}\n"


def test_unknown_command_suggests_closest_match(cli):
    assert "'similar'" in cli("simlar").error_message
