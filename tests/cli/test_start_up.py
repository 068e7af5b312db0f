"""A command imports only what it uses."""

import subprocess
import sys

import pytest

from nursery_agents.cli.app import COMMANDS
from tests.command_line import cli

PRINT_MODULES = """
import atexit, sys
from nursery_agents.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""
COMMAND_MODULES = {f"nursery_agents.cli.{name}" for name in COMMANDS}
RUNNERS = {f"nursery_agents.runners.{name}" for name in ("_subprocess", "_pi.sdk", "_ray")}


@pytest.mark.parametrize(
    ("arguments", "used", "unused"),
    [
        (["--version"], set(), {"trio", "sqlite3", "markdown_it"}),
        (["status"], {"nursery_agents.cli.status"}, {"rich.console", "nursery_agents._supervisor"}),
        (["run", "--help"], {"nursery_agents.cli.run"}, {"jinja2", "nursery_agents.batch"}),
        (
            ["batch", "--dry-run", "--runtime", "subprocess"],
            {"nursery_agents.cli.batch", "nursery_agents.runners._subprocess"},
            {"jinja2"},
        ),
    ],
)
def test_a_command_loads_no_other_command_and_only_its_own_runner(arguments, used, unused):
    argv = [sys.executable, "-c", PRINT_MODULES, *arguments]
    modules = set(subprocess.check_output(argv, input="task", text=True).split())
    assert modules & (COMMAND_MODULES | RUNNERS | unused) == used


@pytest.mark.parametrize("arguments", [[], ["--help"]])
async def test_the_list_of_commands_describes_each(arguments):
    code, out, _ = await cli(*arguments, env={"COLUMNS": "200"})
    lines = [line.strip("│ ").split() for line in out.splitlines()]
    described = {words[0] for words in lines if len(words) > 3}
    assert code == 0
    assert described >= {name.replace("_", "-") for name in COMMANDS}
