"""The scripts with which shells complete the command line."""

import re
import subprocess
from pathlib import Path

from tests.command_line import cli

COMPLETE = """
function=$(complete -p nursery-agents | sed -E 's/.*-F ([^ ]+).*/\\1/')
COMP_WORDS=(nursery-agents "$@") COMP_CWORD=$# COMP_LINE="nursery-agents $*"
COMP_POINT=${#COMP_LINE}
$function
echo "${COMPREPLY[@]}"
"""


async def test_bash_completes_commands_flags_and_choices():
    code, script, _ = await cli("completion", "bash")

    def complete(*words):
        argv = ["bash", "-c", 'eval "$(cat)"' + COMPLETE, "bash", *words]
        return sorted(subprocess.check_output(argv, input=script, text=True).split())

    assert code == 0
    Path("tasks.csv").touch()
    assert complete("batch", "tas") == ["tasks.csv"]
    assert complete("install-") == ["install-extension", "install-harness", "install-pi"]
    assert complete("batch", "--prom") == ["--prompt", "--prompt-file"]
    assert complete("run", "--runtime", "s") == ["sdk", "subprocess"]


async def test_the_script_for_zsh_registers_the_function_that_it_defines():
    _, script, _ = await cli("completion", "zsh")
    [function] = re.findall(r"(?m)^compdef (\S+) nursery-agents$", script)
    assert f"\n{function}() {{" in script
