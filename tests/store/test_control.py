"""Commands go to the owner, and nowhere if that is in doubt."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio

from nursery_agents import ChildFinishedError, Task, open_supervisor
from nursery_agents.store import Store, StoreError, _control
from nursery_agents.testing import Call, ScriptedRunner
from tests.support import HANG, alive, read_log, recall, until_stored

OWNER = """
import ctypes, os, sys, trio
from nursery_agents import open_supervisor
from nursery_agents.testing import Reply, ScriptedRunner

async def main():
    runner = ScriptedRunner({"task": Reply(end="hang")})
    async with open_supervisor(runner=runner, store=".") as supervisor:
        child = supervisor.spawn("task")
        await trio.testing.wait_all_tasks_blocked()
        # Like the fork in `subprocess`, the bare one runs none of Python's hooks.
        libc = ctypes.PyDLL(None)
        fork = {"fork": os.fork, "bare-fork": libc.fork}.get(sys.argv[-1])
        sys.setswitchinterval(1000)  # The fork must not let go of the GIL.
        if fork and fork() == 0:
            libc.read(0, ctypes.create_string_buffer(1), 1); libc._exit(0)
        sys.setswitchinterval(0.005)
        print(child.id, flush=True)

import trio.testing; trio.run(main)
"""


@asynccontextmanager
async def another_owner(*arguments):
    argv, pipe = [sys.executable, "-W", "ignore", "-c", OWNER, *arguments], subprocess.PIPE
    process = await trio.lowlevel.open_process(argv, stdin=pipe, stdout=pipe)
    async with process.stdio:
        try:
            child_id = (await process.stdout.receive_some()).decode().strip()
            await until_stored(Store("."), child_id, "running")
            yield process, child_id
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


def the_socket():
    [path] = [path for path in Path("store.db-live").iterdir() if "." not in path.name]
    return path


async def test_steering_and_cancelling_from_outside_under_a_long_path(monkeypatch):
    all_sent = trio.Event()
    first_sender = trio.CancelScope()
    first_is_dropped = trio.Event()
    carry_out = _control._carry_out

    async def carry_out_first(*arguments):
        """Have the sender give up once the owner has the command."""
        monkeypatch.setattr(_control, "_carry_out", carry_out)
        first_sender.cancel()
        try:
            return await carry_out(*arguments)
        finally:
            first_is_dropped.set()

    async def wait() -> str:
        """Keep the child at work until it has been sent every message."""
        await all_sent.wait()
        return "done"

    def script(request):
        if request.prompt == "hang":
            return HANG
        return recall(request) if request.turn else Call("wait")

    monkeypatch.setattr(_control, "_carry_out", carry_out_first)
    store = Store(Path("x" * 200, "store.db"))
    async with open_supervisor(max_concurrency=1, runner=ScriptedRunner(script), store=store) as s:
        first, second = s.spawn("hang"), s.spawn(Task("task", tools=[wait]))
        await until_stored(store, second.id, "queued")
        with first_sender:
            await store.steer(second.id, "given up on")
        await first_is_dropped.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.steer, second.id, "é \ud800\n")
            ended = await store.cancel(first.id[:8], "the operator")
        await store.follow_up(second.id, "later")
        all_sent.set()
    assert (ended.state, first.result.cancelled_by) == ("cancelled", "the operator")
    assert second.result.output == "task|é \ud800\n|later"
    assert (await store.cancel(second.id)).state == "completed"
    with pytest.raises(ChildFinishedError):
        await store.steer(second.id, "too late")


@pytest.mark.parametrize("arguments", [(), ("fork",)])
async def test_a_dead_owners_child_is_orphaned_at_once_and_takes_no_command(arguments):
    store = Store(".")
    async with another_owner(*arguments) as (owner, child_id):
        async with store.log(child_id, follow=True) as log:
            async for event in log:
                if event.type == "state_changed" and event.state == "running":
                    owner.kill()
        assert (event.state, (await store.status(child_id)).state) == ("orphaned", "orphaned")
        for command in (store.cancel, store.steer):
            with pytest.raises(StoreError, match=f"orphaned.*process {owner.pid}"):
                await command(child_id, "text")
    assert (await read_log(store, child_id))[-1].state == "orphaned"
    assert (await store.prune(), os.listdir("store.db-live")) == (1, [])


async def test_a_record_is_no_authority_to_kill():
    async with another_owner() as (_, child_id):
        pass
    bystander = await trio.lowlevel.open_process(["sleep", "100"])
    try:
        with closing(sqlite3.connect("store.db", isolation_level=None)) as connection:
            connection.execute(
                "UPDATE children SET owner = ?, status = json_set(status, '$.pid', ?, "
                "'$.supervisor_pid', ?)",
                (f"{bystander.pid}-000000000000", bystander.pid, bystander.pid),
            )
        with pytest.raises(StoreError, match="no authority"):
            await Store(".").cancel(child_id)
        assert alive(bystander.pid)
    finally:
        bystander.kill()
        await bystander.wait()


async def test_an_owner_that_died_while_starting_a_process_is_dead():
    store = Store(".")
    async with another_owner("bare-fork") as (owner, child_id):
        assert (await store.status(child_id)).state == "running"
        owner.kill()
        await owner.wait()
        assert (await store.status(child_id)).state == "orphaned"


async def test_a_stopped_owner_is_not_dead_and_does_not_act_on_the_command_later(monkeypatch):
    store = Store(".")
    async with another_owner() as (owner, child_id):
        with closing(sqlite3.connect("store.db", isolation_level=None, timeout=100)) as connection:
            connection.execute("BEGIN IMMEDIATE")  # Or it could stop with the store locked.
            owner.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, owner.pid, os.WSTOPPED)  # noqa: ASYNC222
        with monkeypatch.context() as patch:
            patch.setattr(_control, "PATIENCE", 0.2)
            with pytest.raises(StoreError, match=r"did not answer in 0\.2 s, so nothing was done"):
                await store.cancel(child_id, "too early")
        assert await store.prune() == 0
        owner.send_signal(signal.SIGCONT)
        assert (await store.cancel(child_id, "in time")).summary == "cancelled by in time"


async def test_a_deleted_socket_is_no_proof_of_death():
    store = Store(".")
    async with another_owner() as (_, child_id):
        the_socket().unlink()
        assert ((await store.status(child_id)).state, await store.prune()) == ("running", 0)
        with pytest.raises(StoreError, match=r"cannot be reached.*nothing was done"):
            await store.cancel(child_id)
    assert (await store.status(child_id)).state == "orphaned"


async def test_a_folder_that_others_can_enter_is_refused():
    async with another_owner() as (_, child_id):
        os.chmod("store.db-live", 0o755)
        with pytest.raises(StoreError, match="mode 700"):
            await Store(".").cancel(child_id)
        with pytest.raises(StoreError, match="mode 700"):
            async with open_supervisor(store="."):
                pass


async def test_results_are_stored_after_the_folder_is_opened_to_others_under_a_watcher():
    async with (
        open_supervisor(runner=ScriptedRunner({"task": "done"}), store=".") as supervisor,
        Store(".").watch() as changes,
    ):
        assert await anext(changes) == []
        os.chmod("store.db-live", 0o755)
        assert (await supervisor.run("task")).stored


async def test_nonsense_on_the_socket_harms_nobody():
    async with another_owner() as (_, child_id):
        unknown = b'{"command": "wait", "child": "%s", "text": ""}\n' % child_id.encode()
        answers = []
        for line in [b"\xff\n", b"[" * 99_000 + b"\n", b'{"command": 1}\n', unknown]:
            with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as replies:
                client.connect(str(the_socket()))
                replies.readline()
                client.sendall(line)
                answers.append(b"command" in replies.read())
        assert answers == [False, False, True, True]
        assert (await Store(".").cancel(child_id)).state == "cancelled"
