import json
import os
import pty
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio

from nursery_agents import Task, open_supervisor
from nursery_agents.store import Store
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.command_line import CLI, cli
from tests.support import ANSWER, HANG, fake_command, until_stored, using

NASTY = "\x1b]0;title\x07[bold]x \ud800"
SHOWN = r"\x1b]0;title\x07[bold]x \ud800"


@asynccontextmanager
async def a_live_child(script=None):
    runner = ScriptedRunner(script or {"task": HANG})
    async with open_supervisor(runner=runner, store=Store()) as supervisor:
        async with supervisor.spawn("task") as child:
            await until_stored(Store(), child.id, "running")
            yield child


@asynccontextmanager
async def on_a_terminal(*arguments):
    """Yield the process, a function that waits for text on its screen, and its keyboard."""
    ours, theirs = pty.openpty()
    argv, env = ["setsid", "--ctty", *CLI, *arguments], {**os.environ, "TERM": "xterm"}
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = await trio.lowlevel.open_process(argv, env=env, **ends)
    os.close(theirs)
    screen = bytearray()

    async def until_shown(text):
        while text.encode() not in screen:
            screen.extend(await terminal.receive_some())

    async with trio.lowlevel.FdStream(ours) as terminal:
        try:
            yield process, until_shown, terminal.send_all
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


async def test_run_records_in_the_flags_store_then_the_variables_then_the_users():
    env = using(fake_command(ANSWER))
    await cli("run", "by flag", "--store", "a.db", env={**env, "NURSERY_AGENTS_STORE": "b.db"})
    await cli("run", "by variable", env={**env, "NURSERY_AGENTS_STORE": "b.db"})
    await cli("run", "by default", env=env)
    default = Path(os.environ["XDG_STATE_HOME"], "nursery-agents/store.db")
    prompts = [[c.prompt for c in await Store(p).children()] for p in ("a.db", "b.db", default)]
    assert prompts == [["by flag"], ["by variable"], ["by default"]]


async def test_run_goes_on_without_a_default_store_but_not_without_one_that_was_named():
    Path("file").touch()
    env = {**using(fake_command(ANSWER)), "XDG_STATE_HOME": os.path.abspath("file")}
    code, out, err = await cli("run", "task", env=env)
    assert (code, out, "this run is not recorded" in err) == (0, "done\n", True)
    await cli("run", "task", "--store", "new.db", env=env)
    with closing(sqlite3.connect("new.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    for command in (["run", "task"], ["status"], ["attach", "a"]):
        code, out, err = await cli(*command, "--store", "new.db", env=env)
        assert (code, out, len(err.splitlines())) == (1, "", 1)
        assert "new.db has schema version 99" in err


async def test_status_and_logs_show_an_agents_text_as_text():
    script = {NASTY: [Reply([NASTY], calls=[Call("bash", {"command": NASTY})]), NASTY], "t": "ok"}
    async with open_supervisor(runner=ScriptedRunner(script), store=Store()) as supervisor:
        for _ in range(21):
            await supervisor.run("t")
        result = await supervisor.run(Task(NASTY))
    _, recent, hint = await cli("status")
    assert (len(recent.splitlines()), "--all" in hint) == (21, True)
    assert len((await cli("status", "--all"))[1].splitlines()) == 23
    assert recent.splitlines()[-1].split()[:2] == [result.id, "completed"]
    for text, count in [(recent, 2), ((await cli("logs", result.id))[1], 4)]:
        assert (text.count(SHOWN), "\x1b" in text) == (count, False)
    assert SHOWN in (await cli("status", result.id))[1]
    assert json.loads((await cli("status", result.id, "--json"))[1])["result"]["output"] == NASTY
    lines = (await cli("logs", result.id, "--json"))[1].splitlines()
    assert json.loads(lines[-1])["stop_reason"] == "finished"


async def test_follow_ends_when_another_process_cancels_the_child():
    async with a_live_child() as child:
        argv = [*CLI, "logs", child.id[:7], "--follow"]
        follower = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
        async with follower.stdout:
            text = b""
            while b"partial" not in text:
                text += await follower.stdout.receive_some()
            assert await cli("cancel", child.id) == (0, f"{child.id} cancelled\n", "")
            text += b"".join([data async for data in follower.stdout])
        assert (await follower.wait(), child.state) == (0, "cancelled")
    assert text.decode().endswith("] cancelled\n")
    code, _, err = await cli("steer", child.id, "hello")
    assert (code, "takes no more messages" in err) == (1, True)


async def test_watch_on_a_terminal():
    async with on_a_terminal("status", "--watch") as (process, until_shown, press):
        await until_shown("SUMMARY")
        async with a_live_child() as child:
            await until_shown(f"{child.id}  running")
        await until_shown(f"{child.id}  cancelled")
        await press(b"\x03")
        assert await process.wait() == 130
    assert os.listdir(f"{Store().path}-live") == []


async def test_attach_on_a_terminal_steers_leaves_and_cancels():
    def script(request):
        heard = len(request.user_messages) > 1
        return Reply("heard", end="hang") if heard else Call("bash", seconds=0.2)

    async with a_live_child(script) as child:
        async with on_a_terminal("attach", child.id) as (process, until_shown, press):
            await until_shown("type a line")
            await press(b"go left\n")
            await until_shown("heard")
            await press(b"\x03")
            await until_shown("it goes on")
            assert (await process.wait(), child.state) == (130, "running")
        async with on_a_terminal("attach", child.id) as (process, until_shown, press):
            await until_shown("user: go left")
            await press(b"/cancel\n")
            await until_shown("cancelled by user")
            assert (await process.wait(), child.state) == (130, "cancelled")


async def test_a_reader_that_leaves_early_is_no_error():
    async with a_live_child() as child:
        reader, writer = os.pipe()
        os.close(reader)
        argv = [*CLI, "logs", child.id, "--follow"]
        done = await trio.run_process(argv, stdout=writer, capture_stderr=True, check=False)
        os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["status"], 0, "no children in"),
        (["logs", "abc"], 1, "no child or session 'abc'"),
        (["cancel", ""], 2, "the id is empty"),
        (["steer", "abc", "two", "words"], 2, "in quotes"),
        (["prune", "--older-than", "7"], 2, "a number and a unit"),
        (["run", "t", "--fork", "a.jsonl", "--detach"], 2, "neither"),
        (["run", "t", "--session", "my session"], 2, "session id"),
    ],
)
async def test_mistakes(arguments, code, words):
    outcome = await cli(*arguments)
    assert (outcome[:2], words in outcome[2]) == ((code, ""), True)
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []
