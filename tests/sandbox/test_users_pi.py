"""`install-extension --sandbox` confines the subagents of the user's own Pi."""

from pathlib import Path

from nursery_agents.testing import open_scripted_model
from tests.cli.test_inside_pi import open_parent
from tests.command_line import cli
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import by_prompt, relay, subagent

pytestmark = NEEDS_BUBBLEWRAP


@ON_AND_OFF
async def test_a_subagent_writes_only_to_its_folder(pi, tmp_path, monkeypatch, sandbox):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    script = by_prompt({"go": relay(subagent("$ touch mine ../elsewhere; echo ran"))})
    async with open_scripted_model(script) as model:
        flags = ["--sandbox"] if sandbox else []
        assert (await cli("install-extension", *flags, env=model.env))[0] == 0
        async with open_parent(pi, model) as parent:
            assert "ran" in await parent.ask("go")
    assert (Path("mine").exists(), (tmp_path / "elsewhere").exists()) == (True, not sandbox)
