"""Each rung of the ladder, and each way in which a parent comes to climb it."""

import os
import signal
import subprocess
import sys

import attrs
import pytest
import trio

from nursery_agents import events, open_supervisor
from tests.support import PATIENT, alive, fake, fake_command, open_fifo, read_until, until

WORKING = "accept(); say('step one', 'toolUse'); delta('step t'); "
STUBBORN = "ignore_sigterm(); " + WORKING + "serve(abort=False, eof=False)"
POLITE = ["prompt", "clear_queue", "abort", "EOF"]
# This start of a fake Pi's source copies each of its notes to the FIFO "notes".
SHARE_NOTES = """
def note(text, note=note, fifo=os.open("notes", os.O_WRONLY)):
    note(text)
    os.write(fifo, text.encode())
"""
# For each grace, the note that a fake Pi makes once that grace has begun.
NOTE_IN_GRACE = {"abort": "abort", "exit": "EOF", "terminate": "SIGTERM"}
ALL_GRACES = tuple(NOTE_IN_GRACE)


def short(*rungs, seconds):
    return attrs.evolve(PATIENT, **dict.fromkeys(rungs, seconds))


def assert_cancelled(child, heard):
    result = child.result
    assert result.stderr.split() == heard
    assert (result.state, result.exit_code, result.cancelled_by) == ("cancelled", 130, "user")
    assert result.output == "step t"
    assert not alive(child.pid)


@pytest.mark.parametrize(
    ("source", "outlasted", "heard"),
    [
        (WORKING + "serve()", [], POLITE),
        (WORKING + "serve(abort=False)", ["abort"], POLITE),
        (WORKING + "serve(abort=False, eof=False)", ["abort", "exit"], [*POLITE, "SIGTERM"]),
        (STUBBORN, ALL_GRACES, [*POLITE, "SIGTERM"]),
        ("delta('step t'); hang()", [], ["SIGTERM"]),
    ],
    ids=["abort", "eof", "sigterm", "sigkill", "still-booting"],
)
async def test_rungs(source, outlasted, heard, clock):
    runner = fake(SHARE_NOTES + source, graces=short(*outlasted, seconds=200))
    async with open_fifo("notes") as notes, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        child.cancel()
        for grace in outlasted:
            await read_until(notes, NOTE_IN_GRACE[grace])
            clock.jump(200)
    assert_cancelled(child, heard)


async def test_a_stopped_child_hears_no_rung_and_is_killed():
    runner = fake(WORKING + "serve()", graces=short(*ALL_GRACES, seconds=0.01))
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        os.kill(child.pid, signal.SIGSTOP)
        child.cancel()
    assert_cancelled(child, ["prompt"])


async def test_usage_reported_during_the_ladder_is_kept():
    async with open_supervisor(runner=fake(WORKING + "serve()")) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        child.cancel()
    assert child.result.usage.cost == supervisor.usage.cost == 1.0


async def test_pipes_are_served_through_an_outer_cancellation():
    source = WORKING + "read(); delta('x' * 3_000_000); serve()"
    with trio.CancelScope() as scope:
        async with open_supervisor(runner=fake(source)) as supervisor:
            child = supervisor.spawn("task")
            await until(child, events.TextDelta)
            scope.cancel()
    assert scope.cancelled_caught
    assert (child.result.cancelled_by, child.result.stderr.split()) == ("parent", POLITE)


async def test_an_exception_in_the_parent_climbs_the_whole_ladder():
    runner = fake(STUBBORN, graces=short(*ALL_GRACES, seconds=0.05))
    with pytest.raises(KeyError):  # noqa: PT012
        async with open_supervisor(runner=runner) as supervisor:
            child = supervisor.spawn("task")
            await until(child, events.TextDelta)
            raise KeyError
    assert (child.result.cancelled_by, alive(child.pid)) == ("parent", False)


async def test_teardown_does_not_need_the_applications_threads():
    async with open_supervisor(runner=fake(WORKING + "serve()")) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        trio.to_thread.current_default_thread_limiter().total_tokens = 1
        async with trio.to_thread.current_default_thread_limiter():
            child.cancel()
            assert (await child.wait()).state == "cancelled"


PARENT = """
import sys, trio
from nursery_agents import open_supervisor
from nursery_agents.runners import Graces, SubprocessRunner

def compute():  # Not inline: there, CPython 3.13 can skip the block's exit (cpython#130279).
    while True:
        pass

async def main():
    seconds = float(sys.argv[2])
    graces = Graces(abort=seconds, exit=seconds, terminate=seconds)
    runner = SubprocessRunner(sys.argv[3:], graces=graces)
    async with open_supervisor(runner=runner) as supervisor:
        children.extend(supervisor.spawn("task") for _ in range(3))
        for stream in [child.events() for child in children]:
            async for event in stream:
                if event.type == "text_delta":
                    break
        print(*(child.pid for child in children), flush=True)
        if sys.argv[1] == "waiting":
            await children[0].wait()
        if sys.argv[1] == "computing":
            compute()

children = []
try:
    trio.run(main)
except KeyboardInterrupt:
    print(*(child.result.state for child in children))
"""


@pytest.mark.parametrize(
    ("where", "presses"),
    [
        pytest.param("waiting", 1, marks=pytest.mark.extended),
        ("computing", 1),
        ("leaving", 1),
        ("waiting", 3),
    ],
)
def test_ctrl_c(where, presses, tmp_path):
    os.mkfifo("aborted")
    # The second and third presses come when a child has heard its abort: in mid-ladder.
    source = (
        "ignore_sigterm(); pipe = os.open('aborted', os.O_RDWR); "
        f"{WORKING} read(); os.write(pipe, b'.'); serve(abort=False, eof=False)"
    )
    grace = "0.05" if presses == 1 else "0.5"
    argv = [sys.executable, "-c", PARENT, where, grace, *fake_command(source)]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as parent,
        open("aborted", "r+b", buffering=0) as aborted,
    ):
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        parent.send_signal(signal.SIGINT)
        for _ in range(presses - 1):
            aborted.read(1)
            parent.send_signal(signal.SIGINT)
        assert parent.stdout.read().split() == ["cancelled"] * 3
    assert [alive(pid) for pid in pids] == [False] * 3
