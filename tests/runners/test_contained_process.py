"""A contained process whose program is a shell script, which knows nothing of Pi."""

import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import psutil
import pytest
import trio

from nursery_agents._util.scopes import open_transparent_nursery
from nursery_agents.process.duplex import Duplex
from nursery_agents.process.keeper_servers import KeeperServers
from nursery_agents.process.pipes import Pipes
from nursery_agents.runners._contained_process import ContainedProcess
from tests.support import PATIENT, alive


@asynccontextmanager
async def contained(streams, graces=PATIENT):
    async with KeeperServers() as keeper_servers, open_transparent_nursery() as nursery:
        process = ContainedProcess(
            streams, keeper_servers, nursery, graces, on_keeper_lost=pytest.fail
        )
        try:
            yield process, nursery
        finally:
            await process.end()


async def start(process, nursery, script):
    """Run a script, and return its temporary folder and a channel with the pieces of its output."""
    folders = await process.open()
    await process.spawn(["/bin/sh", "-c", script], folders.own, {"PATH": os.environ["PATH"]})
    send, output = trio.open_memory_channel(100)
    nursery.start_soon(process.serve, send.send_nowait)
    return Path(folders.own), output


@pytest.mark.parametrize(("streams", "redirection"), [(Pipes, ""), (Duplex, ">&0")])
async def test_a_program_is_talked_to_and_exits_when_its_stdin_closes(streams, redirection):
    script = f'while read line; do echo "got $line" {redirection}; done; exit 7'
    descriptors = psutil.Process().num_fds()
    async with contained(streams()) as (process, nursery):
        folder, output = await start(process, nursery, script)
        process.streams.send(b"hello\n")
        assert await output.receive() == b"got hello\n"
        assert folder.is_dir()
        assert await process.let_exit(1000)
    assert (process.keeper.exit_code, process.keeper.end.leftovers) == (7, 0)
    assert (folder.exists(), psutil.Process().num_fds()) == (False, descriptors)


async def test_the_ladder_aborts_first_and_then_ends_what_the_program_left_behind():
    script = "(setsid sleep 150 & echo $!); read order; echo $order; cat; echo EOF >&2"
    heard = []
    async with contained(Pipes()) as (process, nursery):
        _, output = await start(process, nursery, script)
        daemon = int(await output.receive())

        async def abort():
            process.streams.send(b"stop\n")
            heard.append(await output.receive())

        await process.end(abort)
    assert (heard, process.streams.stderr, process.keeper.exit_code) == ([b"stop\n"], "EOF\n", 0)
    assert (process.keeper.end.leftovers, alive(daemon)) == (1, False)


async def test_without_an_abort_the_ladder_starts_at_sigterm():
    async with contained(Pipes()) as (process, nursery):
        await start(process, nursery, "exec cat")  # This would exit with 0 if its stdin closed.
    assert process.keeper.exit_code == -signal.SIGTERM


async def test_a_program_that_ignores_every_request_is_killed_even_in_a_cancelled_scope():
    graces = attrs.evolve(PATIENT, abort=0.01, exit=0.01, terminate=0.01)
    async with contained(Pipes(), graces) as (process, nursery):
        _, output = await start(process, nursery, "trap '' TERM; echo ready; exec sleep 150")
        await output.receive()
        assert not await process.let_exit(0.01)
        nursery.cancel_scope.cancel()
        await process.end(trio.sleep_forever)
        assert process.keeper.exit_code == -signal.SIGKILL


async def test_a_program_that_cannot_start_raises_and_leaks_no_descriptor():
    descriptors = psutil.Process().num_fds()
    async with contained(Pipes()) as (process, _):
        folders = await process.open()
        with pytest.raises(OSError, match="No such file"):
            await process.spawn(["/no/such/program"], folders.own, {})
    assert (process.has_spawned, psutil.Process().num_fds()) == (False, descriptors)
