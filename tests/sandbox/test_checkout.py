"""By default, a task with a worktree cannot write to the user's checkout or repository."""

import shlex
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree
from nursery_agents.process.sandbox import Bubblewrap
from tests.sandbox.pi_support import write
from tests.sandbox.support import NEEDS_BUBBLEWRAP, run_shell
from tests.support import git, obey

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


@pytest.mark.parametrize(
    "has_bubblewrap", [True, pytest.param(False, marks=pytest.mark.extended)], ids=["on", "off"]
)
async def test_a_subagent_in_the_checkout_obeys_its_pi_folder_and_loses_no_write_there(
    pi, repository, monkeypatch, has_bubblewrap
):
    async def not_installed(self, *, is_whole):
        return "bubblewrap is not installed"

    if not has_bubblewrap:
        monkeypatch.setattr(Bubblewrap, "problem", not_installed)
    write(".pi/settings.json", {"shellCommandPrefix": "export PREFIX=obeyed"})
    git("add", ".pi")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Settings")
    command = "echo $PREFIX; echo text > .pi/new && echo WROTE; mkdir .pi/folder && echo WROTE"
    outputs = []

    async def verify(work):
        subagent = Task(f"$ ({command}) 2>&1; true", cwd=Path.cwd())
        outputs.append((await supervisor.run(subagent)).check().output)

    async with pi.open(obey) as (supervisor, model):
        write(model.agent_dir / "trust.json", {str(Path.cwd()): True})
        (await supervisor.run(Task("parent", worktree=Worktree("HEAD"), verify=verify))).check()
    [output] = outputs
    assert output.startswith("obeyed")
    written = {path.name for path in Path(".pi").iterdir()} - {"settings.json"}
    assert output.count("WROTE") == len(written) == (0 if has_bubblewrap else 2)
