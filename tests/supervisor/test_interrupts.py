import _thread
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
import trio.testing

from nursery_agents import open_supervisor
from nursery_agents.testing import ScriptedRunner
from tests.support import HANG, alive, fake_command, using, wait_for_orphans


def test_ctrl_c_is_held_off_in_library_tasks_but_not_in_users_code():
    protected = {}

    class Probe(ScriptedRunner):
        def open(self, launch):
            protected["runner"] = trio.lowlevel.currently_ki_protected()
            signal.raise_signal(signal.SIGINT)
            return super().open(launch)

    def tasks():
        protected["input"] = trio.lowlevel.currently_ki_protected()
        yield "hang"

    async def main():
        async with open_supervisor(runner=Probe({"hang": HANG})) as supervisor:
            async with supervisor.map(tasks()):
                protected["body"] = trio.lowlevel.currently_ki_protected()
                await trio.sleep_forever()

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    assert protected == {"runner": True, "input": False, "body": False}


def unseen_ctrl_c():
    """Return a dict whose indexing presses Ctrl-C, which Python notices only after the operator."""
    return defaultdict(_thread.interrupt_main)


def slow_to_stop():
    return ScriptedRunner({"hang": HANG}, stop_delay=1)


async def until_all_run(supervisor):
    await trio.testing.wait_all_tasks_blocked()
    assert [child.state for child in supervisor.children] == ["running"]
    return supervisor.children[0]


async def leave_supervisor(_, seen):
    async with open_supervisor(runner=slow_to_stop()) as supervisor:
        supervisor.spawn("hang")
        seen.append(await until_all_run(supervisor))
        unseen_ctrl_c()[0]


async def leave_child(supervisor, seen):
    async with supervisor.spawn("hang"):
        seen.append(await until_all_run(supervisor))
        unseen_ctrl_c()[0]


async def return_from_map(supervisor, seen):
    async with supervisor.map(["hang"]):
        seen.append(await until_all_run(supervisor))
        return unseen_ctrl_c()[0]


async def leave_exit_stack(supervisor, seen):
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(supervisor.spawn("hang"))
        seen.append(await until_all_run(supervisor))
        signal.raise_signal(signal.SIGINT)


def run_on_a_mock_clock(main):
    """Run `main` as the main task, which is where trio sends Ctrl-C."""
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize(
    "leave", [leave_supervisor, leave_child, return_from_map, leave_exit_stack]
)
def test_ctrl_c_in_a_blocks_last_statement_does_not_skip_its_teardown(leave):
    async def main():
        async with open_supervisor(runner=slow_to_stop()) as supervisor:
            for _ in range(50):  # CPython rewrites the bytecode of what it runs often.
                seen = []
                with pytest.raises(KeyboardInterrupt):
                    await leave(supervisor, seen)
                assert [child.state for child in seen] == ["cancelled"]

    run_on_a_mock_clock(main)


def test_ctrl_c_in_a_subscriptions_last_statement_still_ends_the_subscription():
    async def main():
        async with open_supervisor(runner=slow_to_stop()) as supervisor:
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                async with supervisor.events() as stream:
                    unseen_ctrl_c()[0]
                await trio.sleep_forever()
            assert [event async for event in stream] == []

    run_on_a_mock_clock(main)


def test_ctrl_c_during_a_teardown_is_raised_after_the_teardown():
    class Pressing(ScriptedRunner):
        @asynccontextmanager
        async def open(self, launch):
            async with super().open(launch) as agent:
                try:
                    yield agent
                finally:
                    signal.raise_signal(signal.SIGINT)

    async def main():
        async with open_supervisor(runner=Pressing({"hang": HANG}, stop_delay=1)) as supervisor:
            with pytest.raises(KeyboardInterrupt), trio.move_on_after(1):
                async with supervisor.spawn("hang") as child:
                    await child.wait()
            assert (child.state, child.result.cancelled_by) == ("cancelled", "caller")

    run_on_a_mock_clock(main)


def test_ctrl_c_in_the_input_of_map_does_not_pass_for_its_end():
    read_to_the_end = []

    def tasks():
        signal.raise_signal(signal.SIGINT)
        yield "hang"

    async def main():
        async with open_supervisor(runner=slow_to_stop()) as supervisor:
            async with supervisor.map(tasks()) as results:
                read_to_the_end.append([result async for result in results])

    with pytest.raises(KeyboardInterrupt):
        run_on_a_mock_clock(main)
    assert read_to_the_end == []


def test_ctrl_c_is_not_lost_as_a_subscription_is_dropped():
    async def main():
        async with open_supervisor(runner=slow_to_stop()) as supervisor:
            streams, ctrl_c = [supervisor.events()], unseen_ctrl_c()
            streams[0] = ctrl_c[0]

    with pytest.raises(KeyboardInterrupt):
        run_on_a_mock_clock(main)


# The command line, whose loop blocks in `re` once its agent runs. It reports each signal that it
# has handled, so that no two signals are sent so close together that they merge.
BLOCKED_CLI = """
import os, re, signal, sys
from nursery_agents._child.reports import ReportTaker
from nursery_agents.cli import main

def block(reports):
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *given, handler=signal.getsignal(number): (
            handler(*given), os.write(1, b"handled\\n")
        ))
    os.write(1, b"%d\\n" % reports._child.placement.pid)
    re.match("(a|a)*b", "a" * 100)

ReportTaker._accept = block
sys.exit(main())
"""


RUN = ["run", "task"]
BATCH = ["batch", "t.txt", "-o", "out"]


@pytest.mark.parametrize(
    ("command", "first"),
    [
        (RUN, signal.SIGINT),
        (BATCH, signal.SIGTERM),
        pytest.param(RUN, signal.SIGTERM, marks=pytest.mark.extended),
        pytest.param(BATCH, signal.SIGINT, marks=pytest.mark.extended),
    ],
)
def test_the_third_ctrl_c_exits_although_the_event_loop_is_blocked(
    orphanage, tmp_path, command, first
):
    (tmp_path / "t.txt").write_text("task\n")
    env = {**os.environ, **using(fake_command("accept(); serve()"))}
    argv = [sys.executable, "-c", BLOCKED_CLI, *command, "--runtime", "subprocess"]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            agent = int(process.stdout.readline())
            for number in (first, signal.SIGINT):
                process.send_signal(number)
                assert process.stdout.readline() == "handled\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == ""
            assert process.wait() == 130
        finally:
            process.kill()
    wait_for_orphans()
    assert not alive(agent)
