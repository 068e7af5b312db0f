"""The `subagent` tool of a real Pi that is no child, which these tests drive in its RPC mode."""

import json
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import Task, open_supervisor
from nursery_agents.runners import AutoRunner
from nursery_agents.store import Store
from nursery_agents.testing import open_scripted_model
from tests.command_line import cli
from tests.support import (
    HANG,
    alive,
    by_prompt,
    relay,
    subagent,
    until_stored,
    wait_for_orphans,
    write_extension,
)

SLEEPER = "$ setsid sleep 1000 & echo $! > pid; wait"


class Parent:
    def __init__(self, process):
        self.process = process
        self._unread = b""

    async def send(self, kind, **fields):
        await self.process.stdin.send_all(json.dumps({"type": kind, **fields}).encode() + b"\n")

    async def until(self, words):
        """The next line that has these words."""
        while True:
            while b"\n" not in self._unread:
                data = await self.process.stdout.receive_some()
                assert data, f"Pi has ended before {words!r}"
                self._unread += data
            line, self._unread = self._unread.split(b"\n", 1)
            if words in line.decode():
                return json.loads(line)

    async def ask(self, message):
        await self.send("prompt", message=message)
        return await self.answer()

    async def answer(self):
        last = (await self.until('"type":"agent_end"'))["messages"][-1]
        await self.until('"type":"agent_settled"')
        return "".join(block.get("text", "") for block in last["content"])

    async def command(self, line):
        await self.send("prompt", message=f"/subagents {line}")
        return (await self.until('"method":"notify"'))["message"]

    async def quit(self):
        await self.process.stdin.aclose()
        async for _ in self.process.stdout:
            pass
        assert await self.process.wait() == 0


@asynccontextmanager
async def open_model(scripts):
    def script(request):
        if request.prompt.startswith("say "):
            return request.prompt[4:]
        return by_prompt(scripts)(request)

    async with open_scripted_model(script) as model:
        assert (await cli("install-extension", "--store", "db", env=model.env))[0] == 0
        yield model


@asynccontextmanager
async def open_parent(pi, model):
    argv = [*pi.command, "--mode", "rpc", "--session", "parent.jsonl"]
    env = pi.environment(model)
    del env["NURSERY_AGENTS_PI"]
    process = await trio.lowlevel.open_process(argv, env=env, stdin=-1, stdout=-1)
    async with process.stdin, process.stdout:
        try:
            parent = Parent(process)
            yield parent
            if process.poll() is None:
                await parent.quit()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


def entries(kind="custom"):
    every = map(json.loads, Path("parent.jsonl").read_text().splitlines())
    return [entry.get("data", entry) for entry in every if entry["type"] == kind]


async def start_sleeper(parent):
    os.mkfifo("pid")
    await parent.send("prompt", message="go")
    return int(await trio.Path("pid").read_text())


async def test_tasks_run_and_only_their_answers_reach_the_model(pi):
    def go(request):
        if request.user_messages[-1] == "fork":
            return f"forked from {request.user_messages[:-1]} after {request.turn} turn"
        tasks = [{"task": "say one", "agent": "scout"}, {"task": "fork", "context": "forked"}]
        return ["Hello.", subagent(tasks=tasks), *request.tool_results][request.turn]

    async with open_model({"hello": go}) as model:
        (model.agent_dir / "agents").mkdir()
        (model.agent_dir / "agents/scout.md").write_text(
            "---\nname: scout\ndescription: Looks.\ntools: read\n---\nYou look.\n"
        )
        async with open_parent(pi, model) as parent:
            assert await parent.ask("hello") == "Hello."
            assert psutil.Process(parent.process.pid).children() == []
            await parent.send("prompt", message="go")
            await parent.until("subagents: 2 running")
            answer = await parent.answer()
    assert re.sub("[0-9a-f]{12} ", "", answer).splitlines() == [
        "[scout: say one: completed]",
        "one",
        "",
        "[fork: completed]",
        "forked from ('hello', 'go') after 1 turn",
    ]
    assert [request.tools for request in model.requests if request.prompt == "say one"] == [
        ("read",)
    ]
    assert model.requests[-1].user_messages == ("hello", "go")
    assert [entry["state"] for entry in entries()] == ["queued"] * 2 + ["completed"] * 2
    assert [entry["usage"]["totalTokens"] for entry in entries("usage")] == [120, 120]


async def test_an_abort_cancels_and_returns_once_nothing_is_left(pi):
    async with (
        open_model({"go": relay(subagent(SLEEPER))}) as model,
        open_parent(pi, model) as parent,
    ):
        sleeper = await start_sleeper(parent)
        await parent.send("abort")
        await parent.until('"command":"abort"')
        [child] = await Store("db").children()
        assert (child.state, alive(child.pid), alive(sleeper)) == ("cancelled", False, False)
        assert "cancelled" in await parent.command("")
        assert "Use /subagents" in await parent.command("stop")


@pytest.mark.extended
async def test_sigkill_to_the_parent_leaves_nothing_alive(orphanage, pi):
    scripts = {"go": relay(subagent("middle")), "middle": relay(subagent(SLEEPER))}
    async with open_model(scripts) as model, open_parent(pi, model) as parent:
        assert alive(await start_sleeper(parent))
        parent.process.kill()
        await parent.process.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
    assert [child.state for child in await Store("db").children()] == ["cancelled"] * 2


async def test_a_background_answer_wakes_the_parent_and_its_dialog_is_the_users(pi):
    def go(request):
        steps = [subagent("$ echo fine", background=True), "Started.", request.user_messages[-1]]
        return steps[request.turn]

    async with open_model({"go": go}) as model:
        write_extension(
            model,
            """pi.on("tool_call", async ({ toolName }, { ui }) => ({
                block: toolName === "bash" && (await ui.select("Run?", ["no", "yes"])) !== "yes",
            }));""",
        )
        async with open_parent(pi, model) as parent:
            assert await parent.ask("go") == "Started."
            await parent.until("has a question")
            await parent.send("prompt", message="/subagents")
            dialog = await parent.until('"method":"select"')
            assert re.fullmatch(r"Subagent \w+: Run\?", dialog["title"])
            await parent.send("extension_ui_response", id=dialog["id"], value="yes")
            assert "$ echo fine: completed]\nfine" in await parent.answer()


async def test_a_new_start_attaches_to_detached_children_and_shows_the_lost(orphanage, pi):
    waiter = "$ cat fifo"
    calls = [
        subagent("say early"),
        subagent(waiter, detach=True),
        subagent("hang", background=True),
    ]

    def go(request):
        if request.turn <= len(calls):
            return [*calls, "Started."][request.turn]
        early = re.search("[0-9a-f]{12}", request.tool_results[0])[0]
        steps = [subagent(action="wait", id=early), "|".join(request.user_messages[1:])]
        return steps[request.turn - len(calls) - 1]

    os.mkfifo("fifo")
    async with open_model({"go": go}) as model:
        async with open_parent(pi, model) as parent:
            assert await parent.ask("go") == "Started."
            detached = (await Store("db").children())[1]
            await until_stored(Store("db"), detached.id, "running")
        assert [(c.prompt, c.state) for c in await Store("db").children()] == [
            ("say early", "completed"),
            (waiter, "running"),
            ("hang", "cancelled"),
        ]
        *_, last = lines = Path("parent.jsonl").read_text().splitlines()
        data = {"id": "0" * 12, "label": "lost", "state": "queued", "ended": False}
        data |= {"store": str(Store("db").path), "detached": True}
        lost = {"type": "custom", "customType": "nursery-agents", "data": data}
        lost |= {"id": "abcd1234", "parentId": json.loads(last)["id"]}
        Path("parent.jsonl").write_text("\n".join([*lines, json.dumps(lost), ""]))
        async with open_parent(pi, model) as parent:
            await parent.until("subagents: 1 running, 1 orphaned")
            assert "000000000000 lost: orphaned" in await parent.command("")
            await trio.Path("fifo").write_text("late")
            news = await parent.answer()
        await trio.to_thread.run_sync(wait_for_orphans)
    assert "hang: cancelled]" in news
    assert f"{detached.id} {waiter}: completed]\nlate" in news
    assert model.requests[-1].tool_results[-1].endswith("completed]\nearly")


@pytest.mark.extended
async def test_an_abort_does_not_lose_an_answer_that_came_during_the_turn(pi):
    def go(request):
        if request.turn == 0:
            return subagent("say early", background=True)
        return "|".join(request.user_messages) if "next" in request.user_messages else HANG

    async with open_model({"go": go}) as model, open_parent(pi, model) as parent:
        await parent.send("prompt", message="go")
        await parent.until("subagents: 1 completed")
        await parent.send("abort")
        await parent.until("Background subagents have ended")
        assert (await parent.ask("next")).endswith("completed]\nearly|next")


async def test_in_print_mode_it_waits_and_passes_on_the_flags_of_extensions(pi):
    async with open_model({"go": relay(subagent("$ touch file", background=True))}) as model:
        write_extension(
            model,
            """pi.registerFlag("guard", { type: "string" });
            pi.on("tool_call", ({ toolName }) => ({
                block: toolName === pi.getFlag("guard"), reason: "no",
            }));""",
        )
        argv = [*pi.command, "--guard", "bash", "--print", "go"]
        done = await trio.run_process(argv, env=pi.environment(model), capture_stdout=True)
    assert done.stdout.decode().endswith("completed]\nno\n")


async def test_a_reload_cancels_and_the_tool_still_works(pi):
    steps = [subagent("hang", background=True), "Started.", subagent("say again")]

    def go(request):
        return [*steps, *request.tool_results[1:]][request.turn]

    async with open_model({"go": go}) as model:
        write_extension(model, 'pi.registerCommand("again", { handler: (_, c) => c.reload() });')
        async with open_parent(pi, model) as parent:
            assert await parent.ask("go") == "Started."
            await parent.send("prompt", message="/again")
            await parent.until('"command":"prompt"')
            assert psutil.Process(parent.process.pid).children() == []
            assert (await parent.ask("more")).endswith("completed]\nagain")
    assert [entry["state"] for entry in entries()] == ["queued", "cancelled", "queued", "completed"]


async def test_the_extension_gives_a_child_no_tool_and_costs_it_no_host(pi):
    async with open_model({"task": lambda request: " ".join(request.tools)}) as model:
        for isolated in (False, True):
            runner = AutoRunner(pi.command, env=model.env)
            async with open_supervisor(runner=runner) as supervisor:
                result = await supervisor.run(Task("task", isolated=isolated))
            assert "subagent" not in result.output.split()
            assert result.runtime == ("subprocess-rpc" if isolated else "in-process-sdk")


async def test_installing_and_removing():
    file = Path("no-agent-dir/extensions/nursery-agents.js")
    assert (await cli("install-extension", "--max-concurrency", "0"))[0] == 2
    assert (await cli("install-extension"))[0] == 0
    assert (await cli("install-extension", "--max-concurrency", "7"))[0] == 0
    assert '"max_concurrency": 7' in file.read_text()
    assert (await cli("install-extension", "--remove"))[0] == 0
    assert [*file.parent.iterdir()] == []
    file.write_text("mine")
    for flags in ([], ["--remove"]):
        code, _, complaint = await cli("install-extension", *flags)
        assert (code, file.read_text()) == (1, "mine")
        assert "was not written by this command" in complaint
