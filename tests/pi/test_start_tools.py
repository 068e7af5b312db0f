"""A child has the tools and the images that it was given, or it calls no model."""

import shutil
import sys
import zlib
from pathlib import Path

import pytest
import trio

from nursery_agents import Task
from nursery_agents.pi import search_programs
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import Call
from tests.pi.set_up import (
    HOST,
    HOST_WITH_EXTENSIONS,
    PROCESS,
    assert_refused,
    on_either,
    set_settings,
    table_on_both,
    write,
)
from tests.support import PIXEL, by_prompt, obey, relay, subagent, write_program

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
FIND = relay(Call("find", {"pattern": "*"}))


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """Variables whose PATH has no search program. Ours would be in the folder `ours`."""
    monkeypatch.setattr(search_programs, "search_tools_folder", lambda: tmp_path / "ours")
    folder = tmp_path / "users"
    folder.mkdir()
    (folder / "sh").symlink_to(shutil.which("sh"))
    return {"PATH": str(folder)}


@on_either(sample=PROCESS)
async def test_an_mcp_tool_with_no_server_is_refused(pi, kind):
    result, requests = await pi.run(obey, Task("task", tools=["mcp__t__ping"]), kind=kind)
    assert_refused(result, "mcp__t__ping")
    assert requests == []


@on_either(sample=HOST, host=HOST_WITH_EXTENSIONS)
@pytest.mark.parametrize("exposure", ["direct", "codemode"])
async def test_an_mcp_tool_is_waited_for(pi, kind, exposure):
    script = by_prompt({"task": relay(Call("mcp__t__ping")), "parent": relay(subagent("task"))})
    async with pi.open(script, kind=kind) as (supervisor, model):
        servers = {"t": {**SERVER, "exposure": exposure}, "dead": {"command": "false"}}
        write(model.agent_dir / "mcp.json", {"mcpServers": servers})
        for name in ["mcp__t__pong", "mcp__dead__ping"]:
            assert_refused(await supervisor.run(Task("task", tools=[name])), name)
        assert model.requests == []
        assert (await supervisor.run(Task("task", tools=["mcp__t__ping"]))).value == "pong"
        parent = Task("parent", tools=["mcp__t__ping"], delegate=True)
        assert "pong" in (await supervisor.run(parent)).value


@on_either(sample=HOST)
async def test_grep_and_find_need_their_programs_also_as_default_tools(pi, kind, bare_path):
    async with pi.open(obey, kind=kind, env=bare_path) as (supervisor, model):
        for tool, program in [("grep", "rg"), ("find", "fd")]:
            result = await supervisor.run(Task("task", tools=["read", tool]))
            assert_refused(result, f"cannot find {program}. Run `nursery-agents install-pi`")
        set_settings(model.agent_dir / "settings.json", defaultTools=["+grep"])
        assert_refused(await supervisor.run("task"), "cannot find rg")
    assert model.requests == []


@table_on_both(["folders"], [["ours"], ["ours", "users"]])
async def test_our_programs_are_found_after_the_users_own(pi, kind, bare_path, folders):
    for folder in folders:
        write_program(Path(folder, "fd").absolute(), f"echo {Path.cwd()}/found-by-{folder}")
    script = by_prompt({"parent": relay(subagent("child")), "child": FIND})
    task = Task("parent", tools=["find"], delegate=True)
    result, _ = await pi.run(script, task, kind=kind, env=bare_path)
    assert f"found-by-{folders[-1]}" in result.value


async def test_an_agents_excluded_tools_add_to_the_runners(pi):
    args = ["--exclude-tools", "bash"]
    async with pi.open(lambda r: " ".join(r.tools), args=args) as (supervisor, model):
        agent = "---\nname: a\ndescription: Reads.\nexcludeTools: write\n---\n"
        write(model.agent_dir / "agents/a.md", agent)
        assert (await supervisor.run(Task("task", agent="a"))).value == "read edit"


@on_either(sample=PROCESS)
async def test_blocked_images_are_refused(pi, kind):
    settings = {"images": {"blockImages": True}}
    result, requests = await pi.run(obey, Task("a", images=[PIXEL]), kind=kind, settings=settings)
    assert_refused(result, "blockImages", "prompt_rejected")
    assert requests == []


@on_either(sample=HOST)
async def test_an_image_that_pi_cannot_decode_is_refused(pi, kind):
    pixels = b"IDAT" + bytes(13)  # The file is whole and has the right checksums, but no picture.
    damaged = PIXEL[:37] + pixels + zlib.crc32(pixels).to_bytes(4) + PIXEL[58:]
    async with pi.open(lambda r: " ".join(r.images), kind=kind) as (supervisor, model):
        result = await supervisor.run(Task("a", images=[PIXEL, damaged]))
        assert_refused(result, "could not decode an image", "prompt_rejected")
        assert (await supervisor.run(Task("b", images=[PIXEL]))).value == "image/png"
    assert [request.prompt for request in model.requests] == ["b"]


async def test_eight_children_run_codemode_scripts_at_once_in_one_host(pi):
    arrived, all_arrived = [], trio.Event()

    async def meet() -> str:
        """Wait for the others."""
        arrived.append(None)
        if len(arrived) == 8:
            all_arrived.set()
        await all_arrived.wait()
        return "met"

    script = relay(Call("codemode", {"code": "return await tools.meet({});"}))
    async with pi.open(script, kind=SdkRunner) as (supervisor, _):
        children = [supervisor.spawn(Task("task", tools=["codemode", meet])) for _ in range(8)]
    assert len({child.pid for child in children}) == 1
    assert ["met" in child.result.value for child in children] == [True] * 8


@on_either(sample=HOST)
async def test_commands_get_neither_the_terminals_token_nor_the_hosts_limit(pi, kind, monkeypatch):
    monkeypatch.setenv("OSC7577_TOKEN", "made-up")
    async with pi.open(obey, kind=kind) as (supervisor, _):
        task = "$ echo ${OSC7577_TOKEN-unset} ${PI_CODEMODE_MAX_WORKERS-unset}"
        children = [supervisor.spawn(task) for _ in range(2)]
    assert [child.result.value for child in children] == ["unset unset\n"] * 2
