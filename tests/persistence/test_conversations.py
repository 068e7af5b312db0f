"""Which conversations are kept and where, and how `Continued` and a resume find them."""

import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import trio

from nursery_agents import Continued, Persistent, Task, Worktree, open_supervisor
from nursery_agents._persistence import sessions
from nursery_agents.testing import Call, HttpError, ScriptedRunner
from tests.command_line import CLI, cli, results
from tests.pi.set_up import HOST, assert_refused, extended, on_both
from tests.support import (
    HANG,
    bash,
    git,
    hanging,
    obey,
    open_fifo,
    read_until,
    recall,
    wait_for_orphans,
)
from tests.waits import APPEND, DAY, until_waiting

NO_CREDIT = HttpError(402, "Insufficient credits")
USAGE_LIMIT = HttpError(400, "You have hit your ChatGPT usage limit. Try again in ~60 min.")
SECRET = "made-up-token-91c4e07b55d2"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def folder(store):
    """The folder of the store's conversations."""
    return Path(f"{store}-sessions")


def kept_in(folder):
    return sorted(file.stem for file in folder.glob("*"))


def run_each_prompt_once(request):
    is_new = len(request.tool_results) < len(request.user_messages)
    return bash(request.user_messages[-1]) if is_new else recall(request)


@on_both(sample=HOST)
async def test_each_continued_task_has_a_copy_of_its_own(pi, kind):
    Path("sub").mkdir()
    # This output is more than a supervisor holds in memory, and Pi has to send it in pieces.
    long = "printf 'x😀%.0s' $(seq 9000)"
    options = {"kind": kind, "max_line_bytes": 100_000}
    async with pi.open(run_each_prompt_once, **options) as (supervisor, model):
        first = await supervisor.run(Task(long, cwd="sub"))
        left = supervisor.spawn(Task("touch left", context=Continued(first.id)))
        right = await supervisor.run(Task("touch right", context=Continued(first.id), cwd="."))
        last = await supervisor.run(Task("true", context=Continued(right.id)))
    assert (left.result.value, last.value) == (f"{long}|touch left", f"{long}|touch right|true")
    assert (Path("sub/left").exists(), Path("right").exists()) == (True, True)
    assert model.requests[-1].tool_results[0] == "x😀" * 9000
    assert (last.context, last.task.continued_from) == ("continued", right.id)


@on_both(sample=HOST)
@pytest.mark.usefixtures("repository")
async def test_a_later_supervisor_goes_on_from_a_private_masked_file(pi, kind, store, folder):
    task = Task("echo $DB_TOKEN; echo 1 >> f", worktree=Worktree())
    env = {"DB_TOKEN": SECRET}
    async with pi.open(run_each_prompt_once, kind=kind, store=store, env=env) as (supervisor, _):
        first = (await supervisor.run(task)).check()
    [file] = folder.iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, file)] == [0o700, 0o600]
    assert SECRET not in file.read_text()
    async with pi.open(run_each_prompt_once, kind=kind, store=store) as (supervisor, model):
        second = await supervisor.run(Task("echo 2 >> f", context=Continued(first.id)))
    assert git("show", f"{second.check().changes.commit}:f") == "1\n2"
    assert model.requests[-1].tool_results[0] == "[secret:DB_TOKEN]\n"
    assert kept_in(folder) == sorted([first.id, second.id])
    assert (await cli("prune", "--all", "--store", store))[0] == 0
    assert kept_in(folder) == []


async def test_a_store_keeps_only_the_conversations_of_unfinished_children(store, folder):
    call = Call("bash", {"command": "true"})
    script = {"done": [call, "Done.", "Again."], "unpaid": [call, NO_CREDIT], "no reply": NO_CREDIT}
    async with open_supervisor(runner=ScriptedRunner(script), store=store) as supervisor:
        done, unpaid, _ = [await supervisor.run(prompt) for prompt in script]
        assert kept_in(folder) == [unpaid.id]  # So a kill would leave no other behind.
        again = await supervisor.run(Task("more", context=Continued(done.id)))
    assert (again.value, kept_in(folder)) == ("Again.", [unpaid.id])


async def test_pruning_spares_what_a_resume_needs_and_the_resume_removes_it(store, folder):
    async def run_batch(*steps):
        runner = ScriptedRunner({"task": [Call("bash", {"command": "true"}), *steps]})
        async with (
            open_supervisor(runner=runner, store=store) as supervisor,
            supervisor.map(["task"], batch="night", resume=True) as stream,
        ):
            [result] = [each async for each in stream]
        return result

    unpaid = await run_batch(NO_CREDIT)
    (folder / "unknown.new").touch()
    assert (await cli("prune", "--store", store))[0] == 0
    assert kept_in(folder) == [unpaid.id]
    await run_batch(NO_CREDIT)  # This child gets no reply, and so adds nothing.
    done = await run_batch("Done.")
    assert (done.value, done.usage.turns, kept_in(folder)) == ("Done.", 1, [])


async def refusal(supervisor, child_id):
    result = await supervisor.run(Task("more", context=Continued(child_id)))
    assert_refused(result, "cannot go on with a conversation", "session_error")
    return result.error


async def test_each_child_that_cannot_be_continued_is_refused_with_the_reason(store):
    def script(request):
        return NO_CREDIT if request.prompt == "no reply" else obey(request)

    async with open_supervisor(runner=ScriptedRunner(script), store=store) as supervisor:
        finished = await supervisor.run("finished")
    async with open_supervisor(runner=ScriptedRunner(script), store=store) as supervisor:
        persistent = await supervisor.run(Task("saved", context=Persistent("s")))
        unanswered = await supervisor.run("no reply")
        async with await hanging(supervisor) as running:
            assert "has not ended" in await refusal(supervisor, running.id)
        assert "is unfinished, had a worktree" in await refusal(supervisor, finished.id)
        assert "none that was kept" in await refusal(supervisor, unanswered.id)
        assert "use Persistent(" in await refusal(supervisor, persistent.id)
        assert "nobody" in await refusal(supervisor, "nobody")


async def test_without_a_store_only_the_latest_conversations_are_kept(monkeypatch, temp_root):
    monkeypatch.setattr(sessions, "RECENT_CHILDREN", 2)
    async with open_supervisor(runner=ScriptedRunner(recall)) as supervisor:
        first, _, third = [await supervisor.run(letter * 40_000) for letter in "abc"]
        assert len([*temp_root.rglob("*.jsonl")]) == 2
        assert "until its block ends" in await refusal(supervisor, first.id)
        fourth = await supervisor.run(Task("d", context=Continued(third.id)))
        assert len([*temp_root.rglob("*.jsonl")]) == 2
    assert fourth.value == f"{third.value}|d"


async def test_a_child_goes_on_though_its_conversation_cannot_be_stored(
    store, folder, clock, caplog, temp_root
):
    def script(request):
        if request.turn == 0:
            return Call("bash", {"command": "true"})
        if len(request.user_messages) == 1:
            return USAGE_LIMIT
        return f"turn {request.turn}" if request.user_messages[-1] == "more" else NO_CREDIT

    folder.write_text("This file is in the way.")
    runner = ScriptedRunner(script)
    async with open_supervisor(runner=runner, store=store, provider_wait=DAY) as supervisor:
        child = supervisor.spawn("task")
        await until_waiting(child)
        clock.jump(DAY / 2)
        unpaid = await child.wait()
        assert [*temp_root.rglob("*.jsonl")] == []
        continued = await supervisor.run(Task("more", context=Continued(unpaid.id)))
    assert (unpaid.provider_error.kind, unpaid.usage.turns) == ("no_credit", 1)
    assert continued.value == "turn 1"
    assert caplog.text.count("cannot save a child's conversation") == 1


@pytest.mark.extended
async def test_a_conversation_that_was_deleted_during_a_wait_is_not_begun_again(
    pi, store, folder, clock
):
    script = {"task": [APPEND, USAGE_LIMIT]}
    async with pi.open(script, store=store, provider_wait=DAY) as (supervisor, _):
        child = supervisor.spawn("task")
        await until_waiting(child)
        shutil.rmtree(folder)
        clock.jump(DAY / 2)
    assert (child.result.stop_reason, child.usage.turns) == ("session_error", 1)


@pytest.mark.usefixtures("orphanage")
@pytest.mark.parametrize(
    ("runtime", "moment"),
    [
        ("sdk", "in the tool"),
        extended("sdk", "after the tool"),
        extended("subprocess", "in the tool"),
        extended("subprocess", "after the tool"),
    ],
)
async def test_a_killed_row_goes_on_in_its_conversation(model, store, folder, runtime, moment):
    def script(request):
        if len(request.user_messages) > 1:
            return "Done."
        if request.turn == 0:
            return (
                bash("echo x >> f; echo > ready; sleep 1000") if moment == "in the tool" else APPEND
            )
        Path("ready").write_text("\n")
        return HANG

    Path("tasks.txt").write_text("task\n")
    command = ["batch", "tasks.txt", "--runtime", runtime, "--store", store]
    async with open_fifo("ready") as ready, model(script) as served:
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        batch = await trio.lowlevel.open_process([*CLI, *command], **quiet)
        try:
            await read_until(ready, "\n")
        finally:
            batch.kill()
            await batch.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
        code, out, err = await cli(*command, "--resume")
    assert (code, [row["output"] for row in results(out)]) == (0, ["Done."]), err
    assert (Path("f").read_text(), served.requests[-1].turn, kept_in(folder)) == ("x\n", 1, [])


@pytest.mark.extended
@pytest.mark.usefixtures("repository")
async def test_a_row_that_ran_out_of_credit_is_resumed_on_top_of_its_branch(model, store, tmp_path):
    (tmp_path / "tasks.txt").write_text("task\n")
    command = ["batch", tmp_path / "tasks.txt", "--worktree", "--store", store]
    steps = [APPEND, NO_CREDIT, bash("echo y >> f"), "Done."]
    async with model({"task": steps}):
        assert (await cli(*command))[0] != 0
        code, out, err = await cli(*command, "--resume")
    assert code == 0, err
    [row] = results(out)
    assert (git("show", f"{row['changes']['commit']}:f"), row["usage"]["turns"]) == ("x\ny", 2)


@pytest.mark.extended
@pytest.mark.usefixtures("orphanage")
async def test_a_detached_child_waits_and_goes_on(pi, store):
    """Its supervisor has the real clock, so the wait is short, and begins as Pi gives up."""
    script = {"task": [APPEND, HttpError(429, "Please try again in 2s."), "Done."]}
    options = {"settings": {"retry": {"enabled": False}}, "store": store, "provider_wait": DAY}
    async with pi.open(script, **options) as (supervisor, _):
        result = await supervisor.run(Task("task", context=Persistent("s"), on_shutdown="detach"))
        await trio.to_thread.run_sync(wait_for_orphans)
    assert (result.value, len(result.attempts), Path("f").read_text()) == ("Done.", 1, "x\n")
    assert [each.state for each in result.transitions].count("queued") == 2
