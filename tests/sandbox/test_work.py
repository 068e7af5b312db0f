"""An agent can do its work in a sandbox."""

import shlex
import sys
from pathlib import Path

from nursery_agents import Sandbox, Worktree
from tests.sandbox.support import NEEDS_BUBBLEWRAP, run_shell
from tests.support import git

pytestmark = NEEDS_BUBBLEWRAP


async def test_an_agent_edits_commits_and_passes_pytest_in_a_sandboxed_worktree(pi, repository):
    Path("value.py").write_text("VALUE = 1\n")
    Path("test_value.py").write_text("import value\ndef test(): assert value.VALUE == 2\n")
    git("config", "user.name", "test")
    git("config", "user.email", "test@localhost")
    git("add", ".")
    git("commit", "-qm", "Add a failing test")
    result, printed = await run_shell(
        pi,
        "echo 'VALUE = 2' > value.py && git commit -qam 'Mend the value' && cat /proc/1/comm",
        sandbox=Sandbox(),
        worktree=Worktree("HEAD", require_changes=True),
        verify=f"{shlex.quote(sys.executable)} -m pytest -q",
    )
    branch = result.check().changes.branch
    assert printed.strip() == "nursery-sandbox"
    assert git("log", "-1", "--format=%s", branch) == "Mend the value"
    assert git("show", f"{branch}:value.py") == "VALUE = 2"
    assert Path("value.py").read_text() == "VALUE = 1\n"
    assert result.leftovers == 0
