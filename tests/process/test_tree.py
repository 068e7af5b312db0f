import errno
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from nursery_agents import events, open_supervisor
from nursery_agents.process import table
from nursery_agents.runners import Graces
from tests.support import ANSWER, alive, fake, fake_command, run_one, until, until_state

FORK = """
accept()
ready, tell = os.pipe()
if os.fork() == 0:
    {setup}
    signal.alarm(150)
    os.write(tell, str(os.getpid()).encode())
    hang()
delta(os.read(ready, 20).decode())
{then}
"""
# Not `ignore_sigterm()`: its note would meet a closed pipe, and the process would die of that.
DEAF = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"


@pytest.mark.parametrize(
    "setup",
    ["pass", DEAF, "os.setpgid(0, 0)", "os.setsid()", "os.fork() and os._exit(0)"],
)
@pytest.mark.parametrize("ending", ["cancelled", "completed"])
async def test_descendants_end_with_the_child_and_bystanders_do_not(setup, ending):
    then = "serve()" if ending == "cancelled" else "say('ok'); settle(); serve()"
    runner = fake(FORK.format(setup=setup, then=then), graces=Graces(terminate=0.3))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:  # noqa: ASYNC220
        async with open_supervisor(runner=runner) as supervisor:
            child = supervisor.spawn("task")
            descendant = int((await until(child, events.TextDelta)).text)
            if ending == "cancelled":
                child.cancel()
        assert bystander.poll() is None
    assert (child.state, alive(descendant)) == (ending, False)


async def test_a_crashed_childs_group_is_ended_without_waiting_for_its_pipes():
    result = await run_one(fake(FORK.format(setup="pass", then="os._exit(1)")))
    assert (result.stop_reason, alive(int(result.output))) == ("nonzero_exit", False)


async def test_a_process_that_outlasts_sigkill_is_named_after_a_bounded_wait(monkeypatch):
    monkeypatch.setattr("psutil.Process.send_signal", lambda process, number: None)
    source = FORK.format(setup="pass", then="say('ok'); settle(); serve()")
    async with open_supervisor(runner=fake(source, graces=Graces(terminate=0, kill=0.2))) as sup:
        child = sup.spawn("task")
        remark = await until(child, events.Diagnostic)
    pid = int(remark.text.partition("[")[2].rstrip("]"))
    assert alive(pid)
    os.kill(pid, signal.SIGKILL)


DAEMON = "os.setsid(); os.fork() and os._exit(0)"


async def test_a_daemon_ends_with_its_own_child_and_not_with_a_sibling():
    runner = fake(FORK.format(setup=DAEMON, then="os.wait(); emit('orphaned'); serve()"))
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn("task") as sibling:
            await until(sibling, events.Activity, lambda event: event.name == "orphaned")
            async with supervisor.spawn("task") as child:
                await until(child, events.Activity, lambda event: event.name == "orphaned")
            assert (alive(int(child.preview)), alive(int(sibling.preview))) == (False, True)
    assert not alive(int(sibling.preview))


async def test_a_daemon_that_starts_during_the_ladder_ends():
    source = FORK.replace("accept()", "accept(); read()").format(setup=DAEMON, then="os.wait()")
    async with open_supervisor(runner=fake(source)) as supervisor:
        async with supervisor.spawn("task") as child:
            await until_state(child, "running")
    assert not alive(int(child.result.output))


async def test_a_failed_search_is_reported(monkeypatch):
    monkeypatch.setattr(table, "ProcessTable", Mock(side_effect=OSError(errno.EMFILE, "no files")))
    async with open_supervisor(runner=fake(ANSWER)) as supervisor:
        child = supervisor.spawn("task")
        remark = await until(child, events.Diagnostic)
    assert "processes may be left" in remark.text
    assert (child.state, alive(child.pid)) == ("completed", False)


WITHOUT_PIDFDS = """
import os, sys
vars(os).pop("pidfd_open", None)  # Before trio and psutil look for it.
import trio
from nursery_agents import open_supervisor
from nursery_agents.runners import Graces, SubprocessRunner

async def main():
    runner = SubprocessRunner(sys.argv[1:], graces=Graces(terminate=0.3))
    async with open_supervisor(runner=runner) as supervisor:
        print((await supervisor.run("task")).output)

trio.run(main)
"""


def test_a_python_built_without_pidfds_climbs_the_whole_ladder():
    child = fake_command(FORK.format(setup=DEAF, then="os._exit(1)"))
    descendant = int(subprocess.check_output([sys.executable, "-c", WITHOUT_PIDFDS, *child]))
    assert not alive(descendant)
