"""A detached child's own supervisor confines the child as the first supervisor would."""

from pathlib import Path

import trio

from nursery_agents import Persistent, Task, open_supervisor
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import open_scripted_model
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import obey, wait_for_orphans

pytestmark = NEEDS_BUBBLEWRAP


@ON_AND_OFF
async def test_a_detached_child_and_a_detached_subagent_are_confined(
    pi, orphanage, tmp_path, monkeypatch, sandbox
):
    def careless(name, **fields):
        command = f"$ touch '{tmp_path}/{name}' ../{name} mine; head -c 6 '{store}' 2>&1; echo"
        return Task(command, context=Persistent(name), on_shutdown="detach", **fields)

    async def start_subagent(work):
        subagents.append(await supervisor.run(careless("outsider", cwd=tmp_path / "other")))
        subagents.append(await supervisor.run(careless("subagent")))

    for folder in ("work", "other"):
        Path(folder).mkdir()
    monkeypatch.chdir("work")
    store = tmp_path / "work/store.db"
    subagents = []
    async with open_scripted_model(obey) as model:
        runner = SubprocessRunner(pi.command, env=model.env)
        async with open_supervisor(runner=runner, store=store, sandbox=sandbox) as supervisor:
            child = await supervisor.run(careless("child"))
            (await supervisor.run(Task("parent", verify=start_subagent))).check()
    await trio.to_thread.run_sync(wait_for_orphans)
    outside, inside = subagents
    assert Path("mine").exists()
    for name, result in (("child", child), ("subagent", inside)):
        assert ("SQLite" in result.check().output) == (not sandbox)
        assert (tmp_path / name).exists() == (not sandbox)
    assert (tmp_path / "other/mine").exists() == (not sandbox)
    assert not sandbox or "its parent's sandbox does not show its folder" in outside.error
