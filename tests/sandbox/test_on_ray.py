"""A node confines a child's agent, set-up and check."""

import json
import tempfile
from pathlib import Path

import pytest

from nursery_agents import Forked, Persistent, Sandbox, Task, Worktree, open_supervisor
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import open_scripted_model
from tests.command_line import cli
from tests.ray_cluster import ON_RAY
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import ANSWER, fake, obey, recall, run_one

pytestmark = ON_RAY


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("sandbox", [Sandbox(), None, False], ids=["on", "default", "off"])
async def test_the_agent_its_set_up_and_its_check_are_confined(
    cluster, pi, repository, tmp_path, monkeypatch, sandbox
):
    def careless(name):
        return (
            f"""touch "$NURSERY_AGENTS_CHECKOUT/{name}" '{tmp_path}/{name}' 2>/dev/null; """
            'test "$SENT" = yes && echo "node:$NODE_NAME:"'
        )

    monkeypatch.setenv("SENT", "yes")
    worktree = Worktree(setup=careless("setup"))
    task = Task(
        f"$ {careless('agent')}", sandbox=sandbox, worktree=worktree, verify=careless("check")
    )
    async with open_scripted_model(obey) as model:
        runner = cluster.runner(SubprocessRunner(pi.command, env=model.env), forward_env=["SENT"])
        result = await run_one(runner, task)
    assert (result.check().output.strip() == "node::") == bool(sandbox)
    for name in ("agent", "setup", "check"):
        assert (tmp_path / name).exists() == (not sandbox)
        assert Path(name).exists() == (sandbox is False)


@NEEDS_BUBBLEWRAP
async def test_a_session_comes_back_and_rays_own_files_are_out_of_sight(model, monkeypatch):
    """The private Ray's folder and the home folder are both in sight, apart from Ray's files."""
    home = Path("home").absolute()
    (home / ".ray").mkdir(parents=True)
    (home / ".ray/auth_token").write_text("made up")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    monkeypatch.setenv("SENT", "yes")
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as folder:  # Sockets need short paths.
        look = (
            f"$ find {folder} -type s -name raylet; cat {home}/.ray/auth_token 2>/dev/null; "
            "echo; echo ${RAY_AUTH_TOKEN:+token} $SENT"
        )
        flags = ["--runtime", "ray", "--forward-env", "SENT", "--json"]
        flags_of_sandbox = ["--sandbox", "--allow-write", folder, "--session", "s"]
        env = {"RAY_TMPDIR": folder, "HOME": home}
        async with model(obey):
            outputs = []
            for more in (flags_of_sandbox, []):
                code, out, err = await cli("run", look, *flags, *more, env=env)
                assert code == 0, err
                outputs.append(json.loads(out))
    confined, free = outputs
    assert confined["output"].split() == ["yes"]
    assert "sockets/raylet" in free["output"]
    assert "made up" in free["output"]
    assert "-name raylet" in Path(confined["session"]).read_text()


@NEEDS_BUBBLEWRAP
async def test_a_session_goes_on_in_a_sandbox(cluster, pi):
    async with open_scripted_model(recall) as model:
        runner = cluster.runner(SubprocessRunner(pi.command, env=model.env))
        async with open_supervisor(runner=runner, sandbox=Sandbox()) as supervisor:
            first = (await supervisor.run(Task("one", context=Persistent("s")))).check()
            second = await supervisor.run(Task("two", context=Persistent("s")))
            fork = await supervisor.run(Task("three", context=Forked(first.session)))
    assert (second.check().output, fork.check().output) == ("one|two", "one|two|three")


async def test_a_node_without_bubblewrap_refuses(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    runner = cluster.runner(fake(f"open('ran', 'w'); {ANSWER}"), forward_env=["PATH"])
    result = await run_one(runner, Task("task", sandbox=Sandbox()))
    assert (result.stop_reason, Path("ran").exists()) == ("spawn_error", False)
    assert result.error.startswith("on the node ")
    assert "bubblewrap" in result.error
