import json
import os
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import (
    Budget,
    ChildError,
    Persistent,
    Retries,
    Task,
    Timeouts,
    events,
    open_supervisor,
)
from nursery_agents.process import daemon
from nursery_agents.runners import SubprocessRunner
from nursery_agents.store import Store, StoreError, _database
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner, open_scripted_model
from tests.command_line import cli
from tests.support import (
    ANSWER,
    HANG,
    alive,
    collect,
    fake,
    recall,
    states,
    subagent,
    submit,
    until,
    until_state,
    until_stored,
    using,
    wait_for_orphans,
)

WORKING = "accept(); delta('at work'); serve()"
STORE = "store.db"
EXTENDED = pytest.mark.extended
PATCHED_MAIN = """
import os
from nursery_agents.store import _database, _writer
from {module} import main

def write(writer, updates, *rest, write=_writer.Writer._write):
    failure = write(writer, updates, *rest)
    if failure and any(update.result for update in updates):
        os.write(refusals, b".")
    return failure

refusals = os.open({refusals!r}, os.O_RDWR)
_database.BUSY_SECONDS = _writer._RETRY_SECONDS = 0.1
_writer.Writer._write = write
"""


@pytest.fixture(autouse=True)
def nothing_outlives_the_results(orphanage):
    yield
    for child in trio.run(Store(STORE).children):
        if not child.state.is_terminal:
            trio.run(Store(STORE).cancel, child.id)
    wait_for_orphans()


@pytest.fixture
def short_lock_waits(monkeypatch, tmp_path):
    """Have SQLite give up on a lock quickly in the supervisor process of each detached child.

    That process writes a dot to the FIFO "refusals" each time that it fails to store a result.
    """
    start = daemon.start
    refusals = str(tmp_path / "refusals")
    os.mkfifo(refusals)

    async def start_patched(module, order):
        source = PATCHED_MAIN.format(module=module, refusals=refusals)
        (tmp_path / "patched_main.py").write_text(source)
        await start("patched_main", order)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(daemon, "start", start_patched)


def detached(session="s", **fields):
    return Task("task", context=Persistent(session), on_shutdown="detach", **fields)


LAUNCHER = """
import trio
from nursery_agents import Persistent, Task, open_supervisor

async def main():
    async with open_supervisor(store="store.db") as supervisor:
        task = Task("one", context=Persistent("job"), on_shutdown="detach", env={"KEY": "hunter2"})
        child = supervisor.spawn(task)
    print(child.id, child.state)

trio.run(main)
"""


async def test_a_child_outlives_its_parent_and_is_attached_from_another_process(pi):
    def script(request):
        wait = Call("bash", {"command": 'cat fifo; test "$KEY" = hunter$((1+1)) && echo key'})
        return f"{recall(request)} {request.tool_results[0].strip()}" if request.turn else wait

    os.mkfifo("fifo")
    async with open_scripted_model(script) as model:
        env = pi.environment(model)
        argv = [sys.executable, "-W", "error", "-c", LAUNCHER]
        parent = await trio.run_process(argv, env=env, capture_stdout=True, capture_stderr=True)
        child_id, state = parent.stdout.decode().split()
        assert (state, parent.stderr) == ("detached", b"")

        async with open_supervisor(store=STORE) as supervisor:
            child = await supervisor.attach("job")
            stream = child.events()
            await until(child, events.ToolStarted)
            assert (child.id, child.status[:14]) == (child_id, "bash: cat fifo")
            assert await supervisor.attach(child_id[:6]) is child
            status = await Store(STORE).status("job")
            assert (status.detached, status.pid) == (True, child.pid)
            assert "hunter2" not in str(psutil.Process(status.supervisor_pid).cmdline())
            await child.steer("two")
            await trio.Path("fifo").write_text("")
            seen = await collect(stream)

    result = child.result
    assert (result.value, result.stored) == ("one|two key", True)
    assert result == await Store(STORE).result(child_id)
    assert [e.state for e in seen if e.type == "state_changed"] == states(result)
    assert "".join(e.text for e in seen if e.type == "text_delta") == result.output
    assert (supervisor.usage.turns, alive(child.pid)) == (2, False)
    assert not [f for f in Path().glob("store.db*") if f.is_file() and b"hunter2" in f.read_bytes()]


async def test_a_detached_child_is_like_any_other_while_its_parent_stays():
    async with open_supervisor(runner=fake(ANSWER), store=STORE) as supervisor:
        child = supervisor.spawn(detached(key="k"))
        queued_at = child.transitions[0].at
        result = await child.wait()
        failure = await supervisor.run(detached(agent="nobody"))
    assert (result.id, result.value, result.task.key) == (child.id, "done", "k")
    assert states(result) == ["queued", "starting", "running", "settling", "completed"]
    assert (result.transitions[0].at, failure.stop_reason) == (queued_at, "spawn_error")
    assert [child.id for child in await Store(STORE).children()] == [result.id, failure.id]


@pytest.mark.parametrize(
    ("ending", "at_once"),
    [
        ("return", False),
        ("shutdown", True),
        ("error", False),
        ("cancel", True),
        ("child's block", False),
        pytest.param("return", True, marks=EXTENDED),
        pytest.param("shutdown", False, marks=EXTENDED),
        pytest.param("error", True, marks=EXTENDED),
        pytest.param("cancel", False, marks=EXTENDED),
        pytest.param("child's block", True, marks=EXTENDED),
    ],
)
async def test_every_way_of_leaving_lets_a_detached_child_go_on(ending, at_once):
    with suppress(LookupError), trio.CancelScope() as scope:
        async with open_supervisor(runner=fake(WORKING), store=STORE) as supervisor:
            child = supervisor.spawn(detached())
            if not at_once:
                await until_state(child, "running")
            if ending == "shutdown":
                supervisor.shutdown()
            elif ending == "error":
                raise LookupError
            elif ending == "cancel":
                scope.cancel()
            elif ending == "child's block":
                async with child:
                    pass
    assert (child.state, child.result.stored) == ("detached", False)
    with pytest.raises(ChildError, match="attach"):
        child.result.check()
    status = await until_stored(Store(STORE), child.id, "running")
    assert (alive(status.pid), status.supervisor_pid != os.getpid()) == (True, True)


async def test_cancel_reaches_a_detached_child_from_the_parent_and_from_an_attachment():
    async with open_supervisor(runner=fake(WORKING), store=STORE) as supervisor:
        never, mine, left = (supervisor.spawn(detached(name)) for name in ("a", "b", "c"))
        never.cancel()
        await until(mine, events.TextDelta)
        mine.cancel("me")
    assert (states(never.result), never.result.stored) == (["queued", "cancelled"], True)
    assert (mine.result.cancelled_by, mine.result.output) == ("me", "at work")
    assert not alive(mine.pid)
    async with open_supervisor(store=STORE) as supervisor:
        attached = await supervisor.attach(left.id)
        attached.cancel("a stranger")
    assert (attached.result.cancelled_by, attached.result.stored) == ("a stranger", True)


async def test_timeouts_and_containment_hold_after_the_parent_has_left():
    source = """
    import subprocess
    stray = subprocess.Popen(["sleep", "100"], start_new_session=True)
    delta(str(stray.pid)); open('parent-has-left').read(); accept(); serve()
    """
    os.mkfifo("parent-has-left")
    timeouts = Timeouts(idle=0.1)
    async with open_supervisor(runner=fake(source), timeouts=timeouts, store=STORE) as supervisor:
        child = supervisor.spawn(detached())
    await trio.Path("parent-has-left").write_text("")
    await until_stored(Store(STORE), child.id, "timed_out")
    result = await Store(STORE).result(child.id)
    assert (result.stop_reason, result.leftovers) == ("idle_timeout", 1)
    assert not alive(int(result.output))


@pytest.mark.parametrize(
    ("number", "state"), [(signal.SIGKILL, "orphaned"), (signal.SIGTERM, "cancelled")]
)
async def test_a_signal_to_a_detached_childs_supervisor_ends_the_child(number, state):
    runner = fake("accept(); say('begun'); delta('at work'); serve()")
    async with open_supervisor(runner=runner, store=STORE) as supervisor:
        child = supervisor.spawn(detached())
        async with child.events() as stream:
            async for event in stream:
                if isinstance(event, events.TextDelta) and event.text == "at work":
                    break
        os.kill((await Store(STORE).status(child.id)).supervisor_pid, number)
        result = await child.wait()
    assert (result.state, result.output) == (state, "at work")
    assert {} not in result.messages
    assert result.transitions[-1].at == (await Store(STORE).status(child.id)).last_event_at
    await trio.run_process(["flock", f"{result.session}.lock", "true"])
    assert not alive(child.pid)


async def test_the_limit_and_the_sessions_queue_hold_until_the_last_has_been_handed_over():
    async with open_supervisor(max_concurrency=1, runner=fake(ANSWER), store=STORE) as supervisor:
        first, second, third = (supervisor.spawn(detached(name)) for name in "aab")
    last = await until_stored(Store(STORE), second.id, "completed")
    assert (first.state, third.state) == ("completed", "completed")
    assert first.transitions[-1].at <= third.transitions[1].at
    assert third.transitions[-1].at <= last.transitions[1].at


async def test_a_shutdown_cancels_a_detached_child_that_is_still_waiting_its_turn():
    async with open_supervisor(max_concurrency=1, runner=fake(WORKING), store=STORE) as supervisor:
        first, second = (supervisor.spawn(detached(name)) for name in "ab")
        supervisor.shutdown("me")
    assert (first.state, second.state, second.result.cancelled_by) == (
        "detached",
        "cancelled",
        "me",
    )


async def test_a_detached_child_does_not_start_unless_it_can_be_recorded(monkeypatch):
    monkeypatch.setattr(_database, "BUSY_SECONDS", 0.05)
    async with open_supervisor(runner=fake(ANSWER), store=STORE) as supervisor:
        with closing(sqlite3.connect(STORE, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            result = await supervisor.run(detached())
    assert (result.stop_reason, "database is locked" in result.error) == ("spawn_error", True)


@pytest.mark.usefixtures("short_lock_waits")
async def test_a_detached_childs_result_waits_for_a_store_that_is_locked_for_long():
    os.mkfifo("fifo")
    source = "accept(); open('fifo').read(); say('done'); settle(); serve()"
    async with open_supervisor(runner=fake(source), store=STORE) as supervisor:
        child = supervisor.spawn(detached())
        await until_state(child, "running")
        with closing(sqlite3.connect(STORE, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            async with await trio.open_file("refusals", "rb") as refusals:
                await trio.Path("fifo").write_text("")
                assert await refusals.read(3) == b"..."  # Any other child gives up at the first.
        result = await child.wait()
    assert (result.value, result.stored) == ("done", True)


@pytest.mark.parametrize("why", ["SIGTERM", "deleted"])
@pytest.mark.usefixtures("short_lock_waits")
async def test_a_detached_childs_supervisor_does_not_wait_for_a_store_in_vain(why):
    os.mkfifo("fifo")
    source = "accept(); open('fifo').read(); say('done'); settle(); serve()"
    async with open_supervisor(runner=fake(source), store=STORE) as supervisor:
        child = supervisor.spawn(detached())
        await until_state(child, "running")
    supervisor_pid = (await Store(STORE).status(child.id)).supervisor_pid
    with closing(sqlite3.connect(STORE, isolation_level=None)) as other_program:
        async with trio.lowlevel.FdStream(os.pidfd_open(supervisor_pid)) as ended:
            if why == "SIGTERM":
                other_program.execute("BEGIN IMMEDIATE")
                os.kill(supervisor_pid, signal.SIGTERM)
            else:
                os.remove(STORE)
            await trio.Path("fifo").write_text("")
            await trio.lowlevel.wait_readable(ended)
    assert await Store(STORE).children(recent=0) == []


async def test_a_supervisor_that_cannot_start_says_why(monkeypatch):
    Path("trio.py").write_text("raise ImportError('a broken install')")
    monkeypatch.syspath_prepend(".")
    async with open_supervisor(runner=fake(ANSWER), store=STORE) as supervisor:
        result = await supervisor.run(detached())
    assert result.error == "could not start its supervisor: ImportError: a broken install"
    assert await Store(STORE).result(result.id) == result


async def test_what_cannot_be_detached_raises_at_the_call():
    class WithMyCode(SubprocessRunner):
        pass

    with pytest.raises(ValueError, match="Persistent"):
        Task("task", on_shutdown="detach")
    with pytest.raises(ValueError, match="'cancel' or 'detach'"):
        Task("task", on_shutdown="keep")
    async with open_supervisor() as supervisor:
        with pytest.raises(ValueError, match="needs a store"):
            supervisor.spawn(detached())
        with pytest.raises(ValueError, match="needs a store"):
            await supervisor.attach("s")
    for runner in (ScriptedRunner(), WithMyCode()):
        async with open_supervisor(runner=runner, store=STORE) as supervisor:
            with pytest.raises(ValueError, match="Python code"):
                supervisor.spawn(detached())
            with pytest.raises(StoreError, match="no child"):
                await supervisor.attach("s")


async def test_the_command_line_from_detach_to_prune(pi):
    def script(request):
        return recall(request) if request.turn else Call("bash", {"command": "cat fifo"})

    os.mkfifo("fifo")
    async with open_scripted_model(script) as model:
        env = {**model.env, **using(pi.command), "NURSERY_AGENTS_STORE": STORE}
        code, out, err = await cli("run", "one", "--detach", env=env)
        child_id = out.strip()
        assert (code, len(child_id), err) == (0, 12, "")
        [row] = json.loads((await cli("status", "--json", env=env))[1])
        assert (row["id"], row["state"]) == (child_id, "running")
        assert await cli("steer", child_id[:5], "two", env=env) == (0, "", "")
        await trio.Path("fifo").write_text("")
        code, out, err = await cli("attach", Path(row["session"]).stem, env=env)
        assert (code, out, "> bash: cat fifo\n" in err) == (0, "one|two\n", True)
        for flag, name, answer in [
            ("--fork", row["session"], "one|two|more\n"),
            ("--session", child_id, "one|two|more\n"),
            ("--fork", Path(row["session"]).stem, "one|two|more|more\n"),
        ]:
            assert (await cli("run", "more", flag, name, env=env))[1] == answer
        fork = (await Store(STORE).children())[-1]
        code, _, err = await cli("run", "more", "--session", fork.id, env=env)
        assert (code, "was not saved" in err) == (2, True)
        code, out, err = await cli("run", "x", "--detach", "--agent", "nobody", env=env)
        assert (code, out, "no agent 'nobody'" in err) == (1, "", True)
    assert (await cli("prune", env=env))[1] == "removed 5 record(s)\n"
    assert os.path.exists(row["session"])


async def test_a_detached_child_is_retried_and_checked_by_its_own_supervisor(pi):
    steps = iter([HttpError(400), submit(value=1), submit(value=2)])
    verify = 'grep 2 "$NURSERY_AGENTS_ANSWER_FILE"'
    fields = {"context": Persistent("s"), "on_shutdown": "detach", "retries": Retries(delay=0)}
    async with pi.open(lambda request: next(steps), store="s.db") as (supervisor, _):
        with pytest.raises(ValueError, match="as a JSON Schema"):
            supervisor.spawn(Task("a", output_type=int, **fields))
        child = supervisor.spawn(
            Task("a", output_type={"type": "integer"}, verify=verify, **fields)
        )
        seen = [e.state for e in await collect(child.events()) if e.type == "state_changed"]
    assert (child.result.value, len(child.result.attempts)) == (2, 2)
    assert seen == [transition.state for transition in child.result.transitions]


async def test_the_supervisors_budget_covers_a_detached_childs_subagents(pi, orphanage):
    script = {"root": [subagent("dear"), HANG], "dear": Reply("x", input_tokens=10**5)}
    task = Task("root", delegate=True, context=Persistent("s"), on_shutdown="detach")
    async with (
        open_scripted_model(script) as model,
        open_supervisor(
            runner=model.runner(pi.command), store="db", budget=Budget(cost=0.05)
        ) as supervisor,
    ):
        assert (await supervisor.run(task)).stop_reason == "budget_exceeded"
    await trio.to_thread.run_sync(wait_for_orphans)
