"""The scripts with which shells complete the command line."""

import subprocess

import pytest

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
    assert complete("install-") == ["install-extension", "install-pi"]
    assert complete("batch", "--prom") == ["--prompt", "--prompt-file"]
    assert complete("run", "--runtime", "s") == ["sdk", "subprocess"]


@pytest.mark.parametrize(("shell", "words"), [("zsh", "#compdef"), ("fish", "complete -c")])
async def test_other_shells_get_their_own_script(shell, words):
    assert f"{words} nursery-agents" in (await cli("completion", shell))[1]
