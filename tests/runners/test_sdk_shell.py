"""Shell commands of children in a shared host."""

import json
import os
import select
from pathlib import Path

import pytest
import trio

from nursery_agents import Forked, Persistent, Task, Worktree, events
from nursery_agents.process.keepers.system import watch_exit
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Reply
from tests.runners.sampling import sampled_on
from tests.support import alive, bash, hanging, obey, skip, until, write_program

DETACH = "(env -i setsid sleep 150 >/dev/null 2>&1 & echo $!); nohup sleep 150 & echo $! $$; wait"


async def test_teardown_ends_what_a_child_detached_and_leaves_its_siblings_alone(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        pids = {}
        for _ in range(2):
            child = supervisor.spawn(f"$ {DETACH}")
            update = await until(child, events.ToolUpdated, lambda e: e.preview.count("\n") == 2)
            pids[child] = [int(pid) for pid in update.preview.split()]
        first, second = pids
        first.cancel()
        assert (await first.wait()).leftovers >= 1
        assert (first.pid, alive(first.pid)) == (second.pid, True)
        assert [list(map(alive, each)) for each in pids.values()] == [[False] * 3, [True] * 3]
        supervisor.shutdown()


# Pi counts a command's timeout in real time, which output before the timeout has to race.
@pytest.mark.parametrize(
    ("slow", "seconds"),
    [("sleep 150", 0.1), pytest.param("echo before; sleep 150", 2, marks=pytest.mark.extended)],
)
async def test_commands_behave_as_in_a_pi_of_their_own(pi, slow, seconds):
    calls = [
        bash("echo err >&2; exit 3"),
        bash(slow, timeout=seconds),
        bash("sleep 150 & echo the job holds the pipe"),
        bash("cat; pwd; echo $PREFIX_RAN $PI_CODING_AGENT $PI_MODEL $PI_SUBAGENT_DEPTH"),
        bash("grep -E 'Sig(Ign|Blk)' /proc/self/status; umask"),
        bash("printf '\\xff\\0'; echo '\ud800 🌱'"),
        bash("seq 1500; " + "#" * 100_000),
    ]
    script = {"task": [Reply(calls=calls), bash("jobs; echo again"), "ok"]}
    settings = {"shellCommandPrefix": "PREFIX_RAN=yes"}
    seen = {}

    async def run_on(kind):
        result, requests = await pi.run(script, kind=kind, settings=settings)
        seen[kind] = (requests[-1].tool_results, requests[-1].system_prompt, result.leftovers)

    async with trio.open_nursery() as nursery:  # The two timeouts run at the same time.
        nursery.start_soon(run_on, SubprocessRunner)
        nursery.start_soon(run_on, SdkRunner)
    assert seen[SdkRunner] == seen[SubprocessRunner]
    assert f"timed out after {seconds} seconds" in seen[SdkRunner][0][1]


async def test_a_command_that_times_out_keeps_its_output(pi, clock):
    script = {"task": [bash("echo before; sleep 150", timeout=60), "ok"]}
    async with pi.open(script, kind=SdkRunner, hang_timeout=1000) as (supervisor, model):
        await until(supervisor.spawn("task"), events.ToolUpdated, lambda event: event.preview)
        await skip(clock, 60)
    assert model.requests[-1].tool_results == ("before\n\n\nCommand timed out after 60 seconds",)


async def test_a_command_inherits_neither_its_keepers_socket_nor_a_lock(pi):
    task = Task("$ ls /proc/self/fd", context=Persistent("s"))
    result, _ = await pi.run(obey, task, kind=SdkRunner)
    assert result.value.split() == ["0", "1", "2", "3"]  # The last is the listing's own.


async def test_a_blocked_event_loop_does_not_time_a_command_out(pi, mock_clock):
    mock_clock.rate = 1
    os.mkfifo("go")
    script = {"task": [bash("echo $$ > pid; echo waiting; cat go", timeout=60), "ok"]}
    async with pi.open(script, kind=SdkRunner, hang_timeout=1000) as (supervisor, model):
        await until(supervisor.spawn("task"), events.ToolUpdated, lambda event: event.preview)
        # The event loop does not run again until the command has exited and the clock has jumped.
        has_exited = watch_exit(int(Path("pid").read_text()))
        Path("go").write_text("done")
        select.select([has_exited], [], [])
        os.close(has_exited)
        mock_clock.jump(100)
    assert model.requests[-1].tool_results == ("waiting\ndone",)


@pytest.mark.extended
async def test_a_relative_shell_path_starts_at_the_childs_folder(pi):
    write_program(Path("project/my-shell"), "echo mine")
    task, settings = Task("$ true", cwd="project"), {"shellPath": "./my-shell"}
    result, _ = await pi.run(obey, task, kind=SdkRunner, settings=settings)
    assert result.value == "mine\n"


@pytest.mark.extended
async def test_a_command_that_cannot_start_is_the_tools_error(pi):
    script = {"task": [bash("a\0b"), bash("true", timeout=-1), bash("rmdir $PWD"), bash(":"), "ok"]}
    Path("folder").mkdir()
    result, requests = await pi.run(script, Task("task", cwd="folder"), kind=SdkRunner)
    nul, timeout, _, gone = requests[-1].tool_results
    assert result.value == "ok"
    assert ("null byte" in nul, "Invalid timeout" in timeout, "folder" in gone) == (True,) * 3


async def test_each_child_has_its_own_folder_id_and_entry_in_the_delegation_stack(pi):
    command = "$ echo $PWD $TMPDIR $NURSERY_AGENTS_CHILD_ID $PI_SUBAGENT_STACK"
    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        (model.agent_dir / "agents").mkdir()
        for name in "ab":
            Path(name).mkdir()
            (model.agent_dir / f"agents/{name}.md").write_text("---\ntools: bash\n---\n")
        children = {name: supervisor.spawn(Task(command, cwd=name, agent=name)) for name in "ab"}
        for name, child in children.items():
            cwd, tmp, child_id, stack = (await child.wait()).value.split()
            assert (Path(cwd).name, child_id, json.loads(stack)) == (name, child.id, [name])
            assert not Path(tmp).exists()


async def test_a_childs_logs_and_fork_are_removed_while_its_host_goes_on(pi):
    def script(request):
        if request.user_messages[-1] != "long":
            return obey(request)
        return "ok" if request.tool_results else bash("seq 200000; exit 1")

    async with pi.open(script, kind=SdkRunner) as (supervisor, model):
        sibling = await hanging(supervisor)
        parent = await supervisor.run(Task("first", context=Persistent("s")))
        (await supervisor.run(Task("long", context=Forked(parent.session)))).check()
        assert "pi-bash-" in model.requests[-1].tool_results[-1]
        root = Path(model.env["TMPDIR"])
        assert [*root.rglob("pi-bash-*"), *root.rglob("fork-*")] == []
        assert alive(sibling.pid)
        supervisor.shutdown()


@sampled_on(SdkRunner)
async def test_kill_skips_the_graces_and_still_commits(pi, kind, repository, tmp_path):
    fifo = tmp_path / "pid"
    os.mkfifo(fifo)
    stubborn = f"""setsid sh -c 'trap "" TERM; touch new; echo $$ > {fifo}; sleep 1000' & wait"""
    async with pi.open(obey, kind=kind) as (supervisor, _):
        child = supervisor.spawn(Task(f"$ {stubborn}", worktree=Worktree()))
        pid = int(await trio.Path(fifo).read_text())
        supervisor.kill("me")
    assert (child.result.cancelled_by, child.result.changes.files, alive(pid)) == ("me", 1, False)
