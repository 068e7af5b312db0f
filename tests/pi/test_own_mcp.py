"""A task has its own MCP servers, or it calls no model."""

import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import Continued, Persistent, Task, Timeouts, Worktree, open_supervisor
from nursery_agents.runners import AutoRunner, SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, open_scripted_model
from tests.pi.set_up import assert_refused, extended, write
from tests.ray_cluster import ON_RAY
from tests.support import (
    NEWEST,
    OLDEST,
    PINNED,
    alive,
    bash,
    by_prompt,
    obey,
    read_until,
    real_pi,
    relay,
    subagent,
    wait_for_orphans,
    write_extension,
    write_program,
)

REAL = [sys.executable, str(Path(__file__).with_name("real_mcp_server.py"))]
SMALL = [sys.executable, "-S", str(Path(__file__).with_name("mcp_server.py"))]
TOKEN = "tok-4f9a1c77e2b05d"
PING = relay(Call("mcp__db__ping"))
ON_EACH_VERSION = pytest.mark.parametrize("pi", [PINNED, extended(NEWEST)], indirect=True)


@pytest.fixture
def pi(request):
    return real_pi(getattr(request, "param", PINNED))


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def small(*more_tools, **options):
    return {"command": SMALL[0], "args": [*SMALL[1:], *more_tools], **options}


def real(**options):
    return {"command": REAL[0], "args": REAL[1:], **options}


def setting(name):
    return Call("mcp__db__setting", {"name": name})


def tools_of(request):
    return " ".join(sorted(request.tools))


def files_with(text, *folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    return [file for file in files if text.encode() in file.read_bytes()]


@ON_EACH_VERSION
async def test_a_server_gets_its_values_as_text_and_no_one_else_gets_them(pi, temp_root):
    texts = {"COMMAND": "!touch ran", "VARIABLES": "$HOME ${HOME} $$ $! a!", "EMPTY": ""}
    places = []

    async def search() -> str:
        """Look for the token while Pi runs."""
        process = psutil.Process(child.pid)
        places.extend(files_with(TOKEN, temp_root, model.agent_dir, "."))
        places.extend(x for x in [*process.cmdline(), *process.environ().values()] if TOKEN in x)
        return "searched"

    calls = [Call("search"), bash("env"), Call("mcp__db__processes"), *map(setting, texts)]
    script = relay(*calls, setting("DB_TOKEN"))
    async with pi.open(script, store="store.db") as (supervisor, model):
        server = real(env={**texts, "DB_TOKEN": TOKEN})
        child = supervisor.spawn(Task("task", mcp={"db": server}, tools=["bash", search]))
        result = await child.wait()
        assert files_with(TOKEN, model.agent_dir) == []
        assert list(model.agent_dir.glob("mcp*")) == []
    searched, env, pids, command, variables, _, token = model.requests[-1].tool_results
    assert (searched, places, TOKEN in env) == ("searched", [], False)
    assert (command, variables, token) == (texts["COMMAND"], texts["VARIABLES"], TOKEN)
    assert (result.value, result.stderr) == ("[secret:DB_TOKEN]", "")
    assert [alive(pid) for pid in json.loads(pids)] == [False, False]
    assert files_with(TOKEN, ".") == []


@ON_EACH_VERSION
async def test_an_http_server_gets_its_headers(pi, nursery):
    start = partial(trio.run_process, [*REAL, "--http"], stdout=subprocess.PIPE, check=False)
    process = await nursery.start(start)
    port = int(await read_until(process.stdout, "\n"))
    url = f"http://127.0.0.1:{port}"
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Text": "!echo $HOME"}
    async with pi.open(relay(setting("x-text"), setting("authorization"))) as (supervisor, model):
        server = {"type": "http", "url": f"{url}/mcp", "headers": headers}
        good = supervisor.spawn(Task("task", mcp={"db": server, "open": {"url": f"{url}/mcp"}}))
        bad = supervisor.spawn(Task("task", mcp={"db": {"url": f"{url}/locked"}}))
        for child in (good, bad):
            await child.wait()
        assert list(model.agent_dir.glob("mcp*")) == []
    process.kill()
    await process.wait()
    assert model.requests[-1].tool_results == ("!echo $HOME", f"Bearer {TOKEN}")
    assert good.result.value == "[secret:Authorization]"
    assert_refused(bad.result, "has refused access")


@ON_EACH_VERSION
async def test_a_server_that_is_of_no_use_is_refused(pi, closed_port):
    dies = {"command": "sh", "args": ["-c", "echo bad $TOKEN >&2"], "env": {"TOKEN": TOKEN}}
    servers = {
        "bad [secret:TOKEN]": dies,
        "did not connect: db: spawn no-such-program ENOENT": {"command": "no-such-program"},
        "move its arguments to 'args'": {"command": f"sh serve.sh --api-key {TOKEN}"},
        "db cannot be reached at its url": {"url": f"http://127.0.0.1:{closed_port}/mcp"},
        "the cwd of the MCP server db is not a folder": small(cwd="missing"),
        "timed out": {"command": "sleep", "args": ["100"], "timeout": 0.1},
        "no tool of the MCP server db": small(exposure="codemode"),
    }
    async with pi.open(obey) as (supervisor, model):
        children = {
            words: supervisor.spawn(Task("task", mcp={"fine": small(), "db": server}, tools=[]))
            for words, server in servers.items()
        }
    for words, child in children.items():
        assert_refused(child.result, words)
    assert model.requests == []


async def test_a_task_whose_server_did_not_connect_runs_again_on_a_resume(pi):
    line = 'test "$TOKEN" = right && exec "$@"'
    outcomes = []
    async with pi.open(lambda _: "done", store="store.db") as (supervisor, _):
        for token in ("wrong", "right"):
            server = {"command": "sh", "args": ["-c", line, "sh", *SMALL], "env": {"TOKEN": token}}
            tasks = [Task("task", mcp={"db": server}), "other"]
            async with supervisor.map(tasks, resume=True, ordered=True, limit=1) as results:
                outcomes += [(result.stop_reason, result.resumed) async for result in results]
    assert outcomes[::2] == [("spawn_error", False), ("finished", False)]
    assert outcomes[1::2] == [("finished", False), ("finished", True)]


@ON_EACH_VERSION
async def test_the_users_servers_stay_and_keep_their_names(pi):
    async with pi.open(tools_of, settings={"defaultTools": []}) as (supervisor, model):
        write(model.agent_dir / "mcp.json", {"mcpServers": {"my-own": small(exposure="direct")}})
        both = supervisor.spawn(Task("both", mcp={"db": small()}))
        sibling = supervisor.spawn("sibling")
        clash = supervisor.spawn(Task("clash", mcp={"my_own": small("other")}))
    assert both.result.value == "mcp__db__ping mcp__my_own__ping"
    assert sibling.result.value == "mcp__my_own__ping"
    assert_refused(clash.result, "Give the task's server another name")


@pytest.mark.parametrize(
    "options",
    [
        {"args": ["--no-extensions"]},
        extended({"args": ["--no-mcp"]}),
        extended({"settings": {"extensions": ["-builtin:mcp"]}}),
        extended({"extension": 'pi.registerCommand("mcp", { handler() {} });'}),
    ],
)
async def test_the_users_servers_stay_off_where_pi_would_not_start_them(pi, options):
    async with pi.open(PING, **options) as (supervisor, model):
        server = {"command": "touch", "args": ["started"], "exposure": "direct"}
        write(model.agent_dir / "mcp.json", {"mcpServers": {"db": server, "other": server}})
        assert (await supervisor.run(Task("task", mcp={"db": small()}))).value == "pong"
    assert not Path("started").exists()


@pytest.mark.extended
async def test_an_extensions_servers_stay_and_the_extension_sees_no_secret(pi):
    register = f"""
        pi.registerMcpServer("theirs", {json.dumps(small(exposure="direct"))});
        pi.on("agent_start", () => fs.writeFileSync("seen", JSON.stringify(pi.getMcpServers())));
    """
    async with pi.open(tools_of, settings={"defaultTools": []}) as (supervisor, model):
        write_extension(model, register)
        result = await supervisor.run(Task("task", mcp={"db": small(env={"TOKEN": TOKEN})}))
    assert result.value == "mcp__db__ping mcp__theirs__ping"
    assert [server["name"] for server in json.loads(Path("seen").read_text())] == ["theirs"]


async def test_a_list_of_tools_gains_a_servers_tools_unless_it_names_some(pi):
    servers = {"my-db": small("drop"), "b": small()}
    async with pi.open(tools_of) as (supervisor, model):
        write(model.agent_dir / "mcp.json", {"mcpServers": {"user": small(exposure="direct")}})
        lists = [[], ["read", "mcp__my_db__ping"], ["mcp__b__pong"]]
        none, some, wrong = (supervisor.spawn(Task("t", mcp=servers, tools=t)) for t in lists)
    assert none.result.value == "mcp__b__ping mcp__my_db__drop mcp__my_db__ping"
    assert some.result.value == "mcp__b__ping mcp__my_db__ping read"
    assert_refused(wrong.result, "no MCP server offers the tool mcp__b__pong")


@pytest.mark.extended
async def test_a_server_can_be_left_to_codemode(pi):
    script = relay(Call("codemode", {"code": "return await tools.mcp__db__ping({});"}))
    result, _ = await pi.run(script, Task("task", mcp={"db": small(exposure="codemode")}))
    assert "pong" in result.value


async def test_a_subagent_has_no_tool_of_a_server_that_it_was_not_given(pi):
    tasks = [{"task": "all"}, {"task": "none", "tools": ["read"]}, {"task": "a", "agent": "a"}]
    seen = {}

    def script(request):
        seen[request.prompt] = tools_of(request)
        return relay(subagent(tasks=tasks))(request) if request.prompt == "parent" else "done"

    async with pi.open(script) as (supervisor, model):
        write(model.agent_dir / "agents/a.md", "---\ntools: read\n---\n")
        tools = ["read", "mcp__db__ping"]
        await supervisor.run(Task("parent", mcp={"db": small("drop")}, tools=tools, delegate=True))
    same = "mcp__db__ping read subagent"
    assert seen == {"parent": same, "all": same, "none": "read", "a": "read"}


async def test_a_task_with_a_server_takes_a_process(pi):
    task = Task("task", mcp={"db": small()})
    assert "cannot share a host" in SdkRunner().explain_refusal(task)
    result, _ = await pi.run(PING, task, kind=AutoRunner)
    assert (result.value, result.runtime_reason) == ("pong", "the task has MCP servers of its own")


@pytest.mark.extended
async def test_a_slow_server_is_waited_for_until_the_start_timeout(pi):
    write_program(Path("slow"), 'sleep 11; exec "$@"')  # Pi itself waits for 10 s.
    slow = {"command": "./slow", "args": SMALL}
    async with pi.open(PING) as (supervisor, model):
        waits = supervisor.spawn(Task("waits", mcp={"db": slow}))
        hasty = supervisor.spawn(Task("hasty", mcp={"db": slow}, timeouts=Timeouts(start=4)))
    assert (waits.result.value, hasty.result.stop_reason) == ("pong", "start_timeout")
    assert {request.prompt for request in model.requests} == {"waits"}


@pytest.mark.extended
async def test_a_server_works_in_a_worktree_and_in_later_turns(pi, repository):
    writes = {"command": "sh", "args": ["-c", 'touch made; exec "$@"', "sh", *SMALL]}

    def script(request):
        is_due = len(request.tool_results) < len(request.user_messages)
        return Call("mcp__db__ping") if is_due else " ".join(request.tool_results)

    async with pi.open(script) as (supervisor, _):
        result = await supervisor.run(Task("task", mcp={"db": writes}, worktree=Worktree()))
        assert (result.changes.files, Path("made").exists()) == (1, False)
        first = await supervisor.run(Task("first", tools=["read"]))
        then = Task("then", mcp={"db": small()}, context=Continued(first.id))
        assert (await supervisor.run(then)).value.endswith("not found pong")
        async with supervisor.conversation(mcp={"db": small()}) as chat:
            assert [(await chat.send(text).wait()).value for text in "ab"] == ["pong", "pong pong"]


@pytest.mark.extended
async def test_a_detached_child_has_its_server(pi, orphanage):
    async with pi.open(relay(setting("TOKEN")), store="store.db") as (supervisor, _):
        servers = {"db": real(env={"TOKEN": TOKEN})}
        task = Task("task", mcp=servers, context=Persistent("s"), on_shutdown="detach")
        assert (await supervisor.run(task)).value == "[secret:TOKEN]"
    await trio.to_thread.run_sync(wait_for_orphans)
    assert files_with(TOKEN, ".") == []


@ON_RAY
async def test_a_child_on_ray_has_its_server_skill_and_prompt(pi, cluster):
    write("s/SKILL.md", "---\ndescription: THE SKILL\n---\n")
    write("AGENTS.md", "THE PROJECT")
    fields = {"skills": ["s"], "base_prompt": "Judge.", "instruction_files": False}
    async with open_scripted_model(by_prompt({"task": relay(setting("TOKEN"))})) as model:
        runner = cluster.runner(SubprocessRunner(pi.command, env=model.env))
        async with open_supervisor(runner=runner) as supervisor:
            task = Task("task", mcp={"db": real(env={"TOKEN": TOKEN})}, **fields)
            assert (await supervisor.run(task)).value == "[secret:TOKEN]"
    prompt = model.requests[0].system_prompt
    assert (prompt[:6], "THE SKILL" in prompt, "THE PROJECT" in prompt) == ("Judge.", True, False)


@pytest.mark.extended
async def test_the_oldest_pi_refuses_a_server():
    result, requests = await real_pi(OLDEST).run(obey, Task("task", mcp={"db": small()}))
    assert_refused(result, f"Pi {OLDEST} has no MCP client")
    assert requests == []
