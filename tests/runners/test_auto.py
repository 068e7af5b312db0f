"""Which runner `AutoRunner` chooses for a child, and why."""

from pathlib import Path

import pytest
import trio

from nursery_agents import Persistent, Task, open_supervisor
from nursery_agents._util.services import open_services
from nursery_agents.runners import AutoRunner, Launch, Routed, SdkRunner
from nursery_agents.store import Store
from tests.support import obey, wait_for_orphans, write_program

HOST, PROCESS = "in-process-sdk", "subprocess-rpc"
TRUSTED = {"user/settings.json": '{"defaultProjectTrust": "always"}'}
LLAMA = {
    "user/auth.json": '{"llama.cpp": {}}',
    "user/settings.json": '{"defaultProvider": "cloud", "defaultModel": "m"}',
}
EXTENSION = {"user/extensions/e.ts": ""}


@pytest.mark.parametrize(
    ("files", "options", "fields", "words"),
    [
        ({}, {}, {}, None),
        ({}, {"env": {"A": "for all"}, "args": ["--model", "m", "-ns"]}, {}, None),
        ({}, {}, {"context": Persistent("s", "sessions"), "tools": ["bash"]}, None),
        ({}, {}, {"env": {"A": "1"}}, "its own environment"),
        ({}, {}, {"isolated": True}, "is isolated"),
        ({}, {}, {"tools": ["subagent"]}, "can delegate"),
        ({"user/agents/a.md": "---\ntools: subagent\n---\n"}, {}, {"agent": "a"}, "can delegate"),
        ({"user/agents/subagent.md": "---\ntools: read\n---\n"}, {}, {"agent": "subagent"}, None),
        ({}, {"debug": True}, {}, "debugging"),
        ({}, {"env": {"NODE_OPTIONS": "--inspect=0"}}, {}, "debugger"),
        ({}, {"args": ["--verbose"]}, {}, "--verbose"),
        ({}, {"args": ["-e", "x.js"]}, {}, "loads an extension"),
        ({}, {"args": ["-e", "x.js"], "share_extensions": True}, {}, None),
        ({}, {"env": {"PI_CODING_AGENT_DIR": "user"}}, {}, "is relative"),
        (EXTENSION, {}, {}, "extensions would load"),
        (EXTENSION, {"args": ["--no-extensions"]}, {}, None),
        (EXTENSION, {"share_extensions": True}, {}, None),
        ({"user/extensions/.DS_Store": ""}, {}, {}, None),
        ({"user/settings.json": '{"packages": ["npm:x"]}'}, {}, {}, "'packages'"),
        ({"user/settings.json": '\ufeff{"extensions": ["x.ts"]}'}, {}, {}, "'extensions'"),
        ({"user/mcp.json": "{}"}, {}, {}, "MCP servers"),
        ({".pi/extensions/e.ts": ""}, {}, {}, None),
        ({".pi/extensions/e.ts": ""}, {"args": ["--approve"]}, {}, "extensions would load"),
        ({".pi/extensions/e.ts": "", **TRUSTED}, {}, {}, "extensions would load"),
        ({"user/models.json": '{"providers": {"p": {"apiKey" : "!op"}}}'}, {}, {}, "!command"),
        ({"user/auth.json": '{"p": {"type": "api_key", "key": "!op"}}'}, {}, {}, "only once"),
        (LLAMA, {}, {}, None),
        (LLAMA, {}, {"model": "llama.cpp/m"}, "llama.cpp"),
        (LLAMA, {}, {"model": "m"}, "llama.cpp"),
        (LLAMA, {}, {"context": Persistent("s", "sessions")}, "llama.cpp"),
        ({}, {"env": {"LLAMA_BASE_URL": "set"}}, {}, "llama.cpp"),
        ({".pi/settings.json": '{"httpIdleTimeoutMs": 1}', **TRUSTED}, {}, {}, "whole process"),
    ],
)
async def test_the_choice(pi, monkeypatch, files, options, fields, words):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(Path("user").absolute()))
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    reports = []
    task = Task("task", cwd=Path.cwd(), **fields)
    async with (
        open_services() as services,
        AutoRunner(pi.command, **options).open(
            Launch("c", task, reports.append, services=services)
        ),
    ):
        [routed] = [report for report in reports if isinstance(report, Routed)]
    assert routed.runtime == (PROCESS if words else HOST)
    assert (words or "nothing") in routed.reason


async def test_one_supervisor_uses_both_and_its_results_and_store_say_which(pi):
    async with pi.open(obey, kind=AutoRunner, store="store.db") as (supervisor, model):
        shared = await supervisor.run("$ echo [$A]")
        own = await supervisor.run(Task("$ echo [$A]", env={"A": "1"}))
        (model.agent_dir / "extensions").mkdir()
        (model.agent_dir / "extensions/e.js").write_text(
            'export default (pi) => pi.on("input", () => ({ action: "transform", text: "hook" }));'
        )
        hooked = await supervisor.run("task")
    assert [(result.value, result.runtime) for result in (shared, own, hooked)] == [
        ("[]\n", HOST),
        ("[1]\n", PROCESS),
        ("hook", PROCESS),
    ]
    assert own.runtime_reason == "the task has its own environment"
    stored = await Store("store.db").children()
    assert sorted(child.runtime for child in stored) == [HOST, PROCESS, PROCESS]
    assert await Store("store.db").result(own.id) == own


async def test_a_wrapper_gets_a_process(pi):
    wrapper = write_program(Path("pi").absolute(), 'touch wrapped; exec "$@"')
    async with open_supervisor(runner=AutoRunner([wrapper, *pi.command])) as supervisor:
        result = await supervisor.run("task")
    assert (result.runtime, Path("wrapped").exists()) == (PROCESS, True)


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [(AutoRunner, PROCESS), pytest.param(SdkRunner, HOST, marks=pytest.mark.extended)],
)
async def test_a_child_can_be_detached(pi, orphanage, kind, runtime):
    async with pi.open(obey, kind=kind, store="store.db") as (supervisor, _):
        result = await supervisor.run(Task("task", context=Persistent("s"), on_shutdown="detach"))
    await trio.to_thread.run_sync(wait_for_orphans)
    assert (result.value, result.runtime) == ("task", runtime)
    if kind is AutoRunner:
        assert result.runtime_reason == "a detached child has nobody to share a host with"


async def test_children_share_a_choice_only_if_they_are_alike_and_wait_together(pi, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(Path("user").absolute()))
    runner = AutoRunner(pi.command, args=["--approve"])
    for name in ("a/.pi/extensions/e.ts", "b/.pi/mcp.json"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    reasons = []

    async def choose(folder):
        reports = []
        task = Task("task", cwd=Path(folder).absolute())
        async with runner.open(Launch("c", task, reports.append, services=services)):
            reasons.append((folder, reports[0].reason.split()[0]))

    async with open_services() as services:
        async with trio.open_nursery() as nursery:
            for folder in "aaabbb":
                nursery.start_soon(choose, folder)
        assert sorted(reasons) == [("a", "extensions")] * 3 + [("b", "MCP")] * 3
        await choose("a")
        Path("a/.pi/extensions/e.ts").rename("a/.pi/mcp.json")
        await choose("a")
    assert reasons[-1] == ("a", "MCP")
