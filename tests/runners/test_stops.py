"""Time during which the supervisor's process is stopped, as by Ctrl-Z, counts for no timeout."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents.testing import Call
from tests.command_line import CLI, results
from tests.support import obey, open_fifo, read_until


@asynccontextmanager
async def running(*argv, **options):
    """Run a program in a session of its own. Kill the program if the block fails."""
    process = await trio.lowlevel.open_process(
        argv, stdout=subprocess.PIPE, start_new_session=True, **options
    )
    async with process.stdout:
        try:
            yield process
        except BaseException:
            process.kill()
            raise
        finally:
            with trio.CancelScope(shield=True):
                await process.wait()


async def until_stopped(process):
    await trio.to_thread.run_sync(partial(os.waitid, os.P_PID, process.pid, os.WSTOPPED))


async def output_of(process):
    return b"".join([data async for data in process.stdout]).decode()


DEADLINES = """
    import os, signal, time, trio, trio.testing
    from nursery_agents._util.deadline import Deadline, give_time_back

    async def main():
        deadlines = {name: Deadline() for name in ("before", "paused", "after")}
        ends = {}

        async def wait(name):
            await deadlines[name].passes_before(trio.Event(), give_time_back)
            ends[name] = trio.current_time()

        began = trio.current_time()
        async with trio.open_nursery() as nursery:
            for name, deadline in deadlines.items():
                deadline.move_to(began + 1000)
                nursery.start_soon(wait, name)
            await trio.testing.wait_all_tasks_blocked()
            deadlines["paused"].pause()
            time.sleep(0.7)  # A blocked event loop is no stop.
            stopped_at = trio.current_time()
            os.kill(os.getpid(), signal.SIGSTOP)
            deadlines["after"].move_to(began + 1000)
            deadlines["paused"].resume()
            resumed_at = trio.current_time()
            clock.autojump_threshold = 0
        late = {name: end - began - 1000 for name, end in ends.items()}
        print(late["before"] - (resumed_at - stopped_at), late["paused"] - (resumed_at - began))
        print(late["after"])

    clock = trio.testing.MockClock(rate=1)
    trio.run(main, clock=clock)
"""


async def test_a_stop_in_the_middle_of_a_long_timeout_is_added_to_it_once():
    async with running(sys.executable, "-c", textwrap.dedent(DEADLINES)) as process:
        await until_stopped(process)
        await trio.sleep(1)
        process.send_signal(signal.SIGCONT)
        errors = [float(word) for word in (await output_of(process)).split()]
    assert errors == pytest.approx([0, 0, 0], abs=0.45)


TIMEOUT = 8
CHILDREN = f"""
    import sys, trio
    from nursery_agents import Task, Timeouts, open_supervisor
    from nursery_agents.runners import AutoRunner

    async def main():
        timeouts = Timeouts(start={TIMEOUT}, idle={TIMEOUT}, run={TIMEOUT})
        wait = "$ echo hosted >ready; head -c1 go"
        tasks = [
            Task(wait),
            Task(wait.replace("hosted", "isolated"), isolated=True),
            Task("x", env={{"NODE_OPTIONS": "--require=./start.cjs"}}),
        ]
        runner = AutoRunner(hang_timeout={TIMEOUT}, max_boots=2)
        async with open_supervisor(runner=runner, timeouts=timeouts) as supervisor:
            children = [supervisor.spawn(task) for task in tasks]
        for child in children:
            print(child.result.runtime, child.result.stop_reason)

    trio.run(main)
"""
SLOW_START = """
    const fs = require("fs");
    delete process.env.NODE_OPTIONS;
    fs.writeFileSync("ready", "starting");
    fs.readSync(fs.openSync("go", "r"), Buffer.alloc(1));
"""


@pytest.mark.extended
async def test_a_stop_of_the_whole_tree_outlasts_every_timeout(model):
    Path("start.cjs").write_text(SLOW_START)
    async with (
        open_fifo("ready") as ready,
        open_fifo("go") as go,
        model(obey),
        running(sys.executable, "-c", textwrap.dedent(CHILDREN)) as process,
    ):
        seen = b""
        for word in ("hosted", "isolated", "starting"):
            seen = await read_until(ready, word, seen)
        program = psutil.Process(process.pid)
        tree = [program, *program.children(recursive=True)]
        try:
            for member in tree:
                member.suspend()
            await trio.sleep(TIMEOUT + 2)
            program.resume()
            await trio.sleep(1.5)  # This is longer than the time that a late deadline gives back.
        finally:
            for member in tree:
                member.resume()
        await go.send_all(b"xxx")
        lines = (await output_of(process)).splitlines()
    assert lines == ["in-process-sdk finished", *["subprocess-rpc finished"] * 2]


@pytest.mark.extended
@pytest.mark.parametrize("runtime", ["sdk", "subprocess"])
async def test_agents_call_no_model_while_only_their_supervisor_is_stopped(model, runtime):
    has_stopped, has_called_again = trio.Event(), trio.Event()

    def script(request):
        if request.turn == 2:
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            has_stopped.set()
        elif request.turn > 2:
            has_called_again.set()
        return Call("read", {"path": f"{request.turn}.txt"})  # This tool needs no supervisor.

    Path("tasks.txt").write_text("task\n")
    command = [*CLI, "batch", "tasks.txt", "--task-max-turns", "8", "--runtime", runtime]
    async with model(script) as served, running(*command, stdin=subprocess.DEVNULL) as process:
        await has_stopped.wait()
        with trio.move_on_after(2):
            await has_called_again.wait()
        calls_during_stop = len(served.requests) - 3
        process.send_signal(signal.SIGCONT)
        [result] = results(await output_of(process))
    assert (calls_during_stop, len(served.requests)) == (0, 8)
    assert (result["stop_reason"], result["usage"]["turns"]) == ("budget_exceeded", 8)
