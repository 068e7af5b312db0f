"""How children are spread over shared hosts, and what becomes of them when one fails."""

import os
import signal
import socket
from collections import Counter
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from nursery_agents import Persistent, Task, Timeouts, events, open_supervisor
from nursery_agents.pi.host import frames
from nursery_agents.process.keepers.system import watch_exit
from nursery_agents.runners import Graces, SdkRunner
from nursery_agents.runners._pi import host_pool, shared_host
from nursery_agents.testing import Call, Reply
from tests.support import alive, collect, hanging, obey, remarks, run_one, until

SHARED = {"kind": SdkRunner, "share_extensions": True}


async def test_a_host_starts_on_first_use_serves_many_and_ends_with_the_block(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        assert psutil.Process().children() == []
        children = [supervisor.spawn(f"task {number}") for number in range(40)]
        for child in children:
            await child.wait()
        [host] = {child.pid for child in children}
        assert len(psutil.Process().children(recursive=True)) == 3  # No keeper for any child.
    assert [child.result.value for child in children] == [f"task {n}" for n in range(40)]
    assert not alive(host)


@pytest.mark.parametrize(
    ("most", "per_core", "expected"),
    [
        (100, 1, [3, 2]),
        pytest.param(2, 100, [2, 2, 1], marks=pytest.mark.extended),
        pytest.param(100, 100, [5], marks=pytest.mark.extended),
    ],
)
async def test_children_spread_over_cores_and_are_bounded_per_host(
    pi, monkeypatch, most, per_core, expected
):
    monkeypatch.setattr(host_pool, "cores", lambda: 2)
    monkeypatch.setattr(host_pool, "_CHILDREN_PER_CORE", per_core)
    async with pi.open(obey, kind=SdkRunner, max_children_per_host=most) as (supervisor, _):
        children = [await hanging(supervisor) for _ in range(5)]
        supervisor.shutdown()
    assert list(Counter(child.pid for child in children).values()) == expected


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (signal.SIGKILL, "by signal 9"),
        pytest.param(signal.SIGSTOP, "did not answer", marks=pytest.mark.extended),
    ],
)
async def test_a_host_that_fails_takes_only_its_own_children_and_is_replaced(
    pi, number, words, mock_clock
):
    mock_clock.rate = 1
    options = {"max_children_per_host": 2, "hang_timeout": 60, "graces": Graces(terminate=0.2)}
    async with pi.open(obey, kind=SdkRunner, **options) as (supervisor, _):
        working = supervisor.spawn("$ setsid sleep 150 & echo $$ $!; sleep 150")
        update = await until(working, events.ToolUpdated, lambda e: e.preview.endswith("\n"))
        waiting, elsewhere = await hanging(supervisor), await hanging(supervisor)
        assert working.pid == waiting.pid != elsewhere.pid
        os.kill(working.pid, number)
        if number == signal.SIGSTOP:
            for _ in range(2):  # The healthy host is heard from before each jump.
                await elsewhere.steer("Are you there?")
                mock_clock.jump(35)
        for child in (working, waiting):
            assert (await child.wait()).stop_reason == "host_lost"
            assert words in child.result.error
            assert not alive(child.pid)
        assert not any(alive(int(pid)) for pid in update.preview.split())
        assert waiting.result.output == "partial"
        later = [await hanging(supervisor) for _ in range(2)]
        assert len({child.pid for child in (working, *later)}) == 3
        assert elsewhere.state == "running"
        supervisor.shutdown()


async def test_cancelling_all_children_of_a_frozen_host_does_not_wait_for_the_hang_timeout(pi):
    options = {"hang_timeout": 1000, "graces": Graces(abort=0.1, exit=0.1, terminate=0.1)}
    async with pi.open(obey, kind=SdkRunner, **options) as (supervisor, _):
        child = await hanging(supervisor)
        os.kill(child.pid, signal.SIGSTOP)
        child.cancel()
        assert ((await child.wait()).state, alive(child.pid)) == ("cancelled", False)


async def test_a_busy_loop_in_an_extension_is_a_hung_host(pi, mock_clock):
    mock_clock.rate = 1
    os.mkfifo("spinning")
    extension = """
    pi.on("agent_start", (event, ctx) => {
      console.error("spinning");
      fs.writeFileSync(`${ctx.cwd}/spinning`, "");
      for (;;);
    });
    """
    options = {"hang_timeout": 100, "graces": Graces(terminate=0.05)}
    async with pi.open(obey, extension=extension, **options, **SHARED) as (supervisor, _):
        child = supervisor.spawn(Task("task", timeouts=Timeouts(start=1000, idle=1000)))
        await trio.Path("spinning").read_text()
        await trio.testing.wait_all_tasks_blocked()  # The host's last words have been read.
        mock_clock.jump(100)
    assert (child.result.stop_reason, child.result.stderr) == ("host_lost", "spinning\n")


async def test_a_host_whose_threads_are_all_blocked_is_replaced(pi, monkeypatch):
    def prepare_first_host(pi, env, hang_timeout, *rest):
        """Shorten only the host's own limit. The runner's limit would also count a slow boot."""
        given_timeouts.append(hang_timeout)
        monkeypatch.setattr(shared_host, "prepare_host", prepare_host)
        return prepare_host(pi, env, 1.0, *rest)

    given_timeouts = []
    prepare_host = shared_host.prepare_host
    monkeypatch.setattr(shared_host, "prepare_host", prepare_first_host)
    os.mkfifo("pipe")
    script = {"task": Reply(calls=[Call("read", {"path": "pipe"})] * 8), "next": "ok"}
    options = {"hang_timeout": 77, "graces": Graces(terminate=0.05)}
    async with pi.open(script, kind=SdkRunner, **options) as (supervisor, _):
        result = await supervisor.run("task")
        assert (result.stop_reason, "threads blocked" in result.error) == ("host_lost", True)
        assert (await supervisor.run("next")).value == "ok"
    assert given_timeouts == [77]


async def test_a_read_that_may_keep_a_thread_retires_its_host(pi):
    os.mkfifo("pipe")
    script = {"task": Call("read", {"path": "pipe"})}
    graces = Graces(exit=0.2, terminate=0.2)
    async with pi.open(script, kind=SdkRunner, graces=graces) as (supervisor, _):
        async with supervisor.spawn("task") as child:
            await until(child, events.ToolStarted)
        assert not alive(child.pid)


STUCK = """
pi.registerTool({ name: "stuck", label: "s", description: "d", parameters: { type: "object" },
                  execute: () => new Promise(() => {}) });
"""


async def test_a_tool_that_ignores_abort_retires_its_host(pi):
    def script(request):
        return Call("stuck") if request.prompt == "stick" else obey(request)

    graces = Graces(abort=0.2, exit=1000)
    async with pi.open(script, extension=STUCK, graces=graces, **SHARED) as (supervisor, _):
        sibling, stuck = await hanging(supervisor), supervisor.spawn("stick")
        stream = stuck.events()
        await until(stuck, events.ToolStarted)
        stuck.cancel()
        [remark] = [event for event in await collect(stream) if event.type == "diagnostic"]
        assert (stuck.state, "ignored the abort" in remark.text) == ("cancelled", True)
        later = supervisor.spawn("later")
        assert (await later.wait()).value == "later"
        assert later.pid != sibling.pid == stuck.pid
        assert (sibling.state, alive(sibling.pid)) == ("running", True)
        sibling.cancel()
        await sibling.wait()
        assert not alive(sibling.pid)


async def test_a_persistent_child_gets_the_flush_timeout_and_then_lets_go_of_its_session(pi):
    extension = """
    pi.on("session_shutdown", async () => {
      await new Promise((resolve) => setTimeout(resolve, 50));
      pi.appendEntry("last-words", {});
      await new Promise(() => {});
    });
    """
    # The host counts the graces, so Node fires their timers and the extension's timer in order.
    graces = Graces(exit=0.01, flush=0.5)
    async with pi.open(obey, extension=extension, graces=graces, **SHARED) as (supervisor, _):
        for _ in range(2):
            child = supervisor.spawn(Task("task", context=Persistent("s")))
            assert "did not shut down" in (await remarks(child))[-1]
    assert Path(child.result.check().session).read_text().count("last-words") == 2


async def test_the_hosts_keeper_holds_a_sessions_lock_for_as_long_as_the_child_lives(pi):
    def locks(child):
        files = psutil.Process(child.pid).parent().open_files()
        return [file.path for file in files if file.path.endswith(".jsonl.lock")]

    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        first = await hanging(supervisor, context=Persistent("one"))
        assert len(locks(first)) == 1
        first.cancel()
        await first.wait()
        second = await hanging(supervisor, context=Persistent("two"))
        assert [Path(path).name for path in locks(second)] == ["two.jsonl.lock"]
        supervisor.shutdown()


@pytest.mark.extended
async def test_a_flooding_child_does_not_starve_its_sibling(pi):
    def script(request):
        return Reply(["x" * 1000] * 10**6) if request.prompt == "flood" else obey(request)

    async with pi.open(script, kind=SdkRunner) as (supervisor, _):
        floods = [supervisor.spawn("flood")]
        await until(floods[0], events.TextDelta)
        floods.append(supervisor.spawn("$ yes"))
        await until(floods[1], events.ToolUpdated, lambda event: event.preview)
        sibling = supervisor.spawn("$ echo heard")
        assert (await sibling.wait()).value == "heard\n"
        assert [(flood.pid, flood.state) for flood in floods] == [(sibling.pid, "running")] * 2
        supervisor.shutdown()


async def test_each_round_of_a_hosts_output_has_only_a_share_of_a_flood(pi):
    source = f"""
    import {{ Link }} from "{Path(frames.__file__).with_name("link.mjs").as_uri()}";
    const link = new Link(() => {{}}, process.exit);
    setImmediate(() => link.outlet(2).rpc("heard"));
    for (const flood = link.outlet(1); ; await flood.waitForRoom()) flood.rpc("x".repeat(100));
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = [pi.command[0], "--input-type=module", "--eval", source]
        node = await trio.lowlevel.open_process(argv, stdin=theirs)
        head = await trio.to_thread.run_sync(ours.recv, 80_000, socket.MSG_WAITALL)
    await node.wait()
    assert (2, b'"heard"\n') in list(frames.FrameReader().feed(head))


async def test_a_line_over_the_limit_fails_only_its_child(pi):
    def script(request):
        return "x" * 200_000 if request.prompt == "long" else obey(request)

    async with pi.open(script, kind=SdkRunner, max_line_bytes=100_000) as (supervisor, _):
        sibling = await hanging(supervisor)
        assert (await supervisor.run("long")).stop_reason == "protocol_error"
        assert sibling.state == "running"
        supervisor.shutdown()


async def test_an_idle_host_exits_and_the_next_child_gets_another(pi, monkeypatch):
    monkeypatch.setattr(shared_host, "_IDLE_SECONDS", 0.05)
    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        first = await hanging(supervisor)
        host = watch_exit(first.pid)
        first.cancel()
        await trio.lowlevel.wait_readable(host)
        os.close(host)
        assert (await supervisor.run("again")).value == "again"


async def test_a_child_gets_the_environment_of_its_own_time(pi, monkeypatch):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        for value in ("old", "new"):
            monkeypatch.setenv("ROTATED", value)
            assert (await supervisor.run("$ echo $ROTATED")).value == f"{value}\n"


async def test_children_that_are_cancelled_while_their_host_boots_call_no_model(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        child = supervisor.spawn("task")
        await until(child, events.StateChanged, lambda event: event.state == "starting")
        supervisor.shutdown()
    assert (child.state, model.requests) == ("cancelled", [])


async def test_a_cancelled_child_does_not_wait_for_its_hosts_boot(pi, monkeypatch):
    monkeypatch.setattr(shared_host, "PATIENCE", 1000)
    Path("slow.cjs").write_text("for (;;);")
    env = {"NODE_OPTIONS": f"--require={Path('slow.cjs').absolute()}"}
    task = Task("task", timeouts=Timeouts(start=0.2))
    result, _ = await pi.run(obey, task, kind=SdkRunner, env=env, hang_timeout=1000)
    assert result.stop_reason == "start_timeout"


async def test_a_host_that_cannot_boot_fails_each_child_with_nodes_words(pi):
    runner = SdkRunner(pi.command, env={"NODE_OPTIONS": "--require=/no/such/module"})
    async with open_supervisor(runner=runner) as supervisor:
        children = [supervisor.spawn("task") for _ in range(12)]
    assert {child.result.stop_reason for child in children} == {"spawn_error"}
    assert all("Cannot find module" in child.result.error for child in children)
    result = await run_one(SdkRunner(["no-such-pi"]))
    assert (result.stop_reason, "no such command" in result.error) == ("spawn_error", True)
