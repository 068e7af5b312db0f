"""By default, a task with a worktree cannot write to the user's checkout or repository."""

import shlex
from pathlib import Path

import pytest

from nursery_agents import Worktree
from tests.sandbox.support import NEEDS_BUBBLEWRAP, run_shell
from tests.support import git

pytestmark = NEEDS_BUBBLEWRAP


@pytest.mark.parametrize("sandbox", [None, False], ids=["default", "off"])
async def test_the_agent_its_set_up_and_its_check_can_write_everywhere_else(
    pi, kind, repository, tmp_path, sandbox
):
    def careless(name):
        return (
            f'touch "$NURSERY_AGENTS_CHECKOUT/{name}"; '
            f'git -C "$NURSERY_AGENTS_CHECKOUT" config careless.{name} yes; '
            f"touch {shlex.quote(str(tmp_path / name))}"
        )

    result, _ = await run_shell(
        pi,
        f"{careless('agent')}; echo b > a.txt",
        options={"kind": kind},
        sandbox=sandbox,
        worktree=Worktree("HEAD", setup=careless("setup")),
        verify=careless("check"),
    )
    assert git("show", f"{result.check().changes.branch}:a.txt") == "b"
    assert result.leftovers == 0
    for name in ("agent", "setup", "check"):
        assert (tmp_path / name).exists()
        assert Path(name).exists() == (sandbox is False)
        assert (name in Path(".git/config").read_text()) == (sandbox is False)
