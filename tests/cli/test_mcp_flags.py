"""The flags for MCP servers, skills and the system prompt, also for a row that is sent back."""

import json
from pathlib import Path

import pytest

from nursery_agents._values.context import state_folder
from nursery_agents.cli.mcp_file import read_mcp_file
from tests.cli.reviewing import run_batch
from tests.command_line import cli
from tests.pi.set_up import write
from tests.pi.test_own_instructions import marks, write_skill
from tests.pi.test_own_mcp import TOKEN, files_with, small
from tests.support import obey


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (f'{{"{TOKEN}', "is not JSON"),
        ({"mcpServers": {}}, "has no server"),
        ({"mcpServers": {"db": {"command": "a", "key": TOKEN}}, "theme": 1}, "takes no 'key'"),
        ({"db": {"command": "a", "env": {"TOKEN": "${env:NOT_SET}"}}}, "NOT_SET, which is not"),
        ({"db": {"command": "a", "args": ["${input:key}"]}}, "only an editor asks"),
    ],
)
async def test_a_bad_file_of_servers_is_wrong_usage(content, words):
    if content is not None:
        write("mcp.json", content)
    for command in ("run", "batch"):
        code, _, err = await cli(command, "task", "--mcp", "mcp.json")
        assert (code, words in err, TOKEN in err) == (2, True, False), err


PASTED = """```json
{ // It's from "VS Code".
  "inputs": [], /* one,
  two */
  "servers": {
    "db": {"command": "a", "args": ["${A}", "${env:A}/${NOT_SET:-b}", "$A //,] ```",], // Last.
    },
    "web": {"url": "${NOT_SET:-http://mcp.test}/mcp"},
    "off": {"command": "${NOT_SET}", "disabled": true},
  },
}
```"""


def test_a_pasted_file_is_read_with_its_variables(monkeypatch):
    value = '"${B}\\1'
    monkeypatch.setenv("A", value)
    write("mcp.json", PASTED)
    assert read_mcp_file("mcp.json") == {
        "db": {"command": "a", "args": [value, f"{value}/b", "$A //,] ```"]},
        "web": {"url": "http://mcp.test/mcp"},
    }
    write("mcp.json", {"servers": {"command": "a"}})
    assert read_mcp_file("mcp.json") == {"servers": {"command": "a"}}


async def test_a_row_goes_back_with_its_servers_skills_and_prompt(model, repository):
    def write_servers(token, *tools):
        write("../mcp.json", {"mcpServers": {"db": small(*tools, env={"TOKEN": token})}})

    write_servers(TOKEN)
    write_skill("../skill", "SKILL")
    flags = ("--mcp", "../mcp.json", "--skill", "../skill", "--base-prompt", "MARK_BASE")
    async with model(obey) as served:
        write(served.agent_dir / "AGENTS.md", "MARK_AGENTS")
        rows = await run_batch({"x": "touch x"}, *flags, "--no-instruction-files")
        assert rows["x"]["task"]["mcp_names"] == ["db"], json.dumps(rows)
        code, _, err = await cli("revise", "x", "More")
        assert (code, "a command with --mcp" in err) == (1, True), err
        write_servers(TOKEN, "drop")
        code, _, err = await cli("revise", "x", "More", *flags[:2])
        assert (code, "differed in more than their secrets" in err) == (1, True), err
        write_servers("rotated")
        assert (await cli("revise", "x", "More", *flags[:2]))[0] == 0
    last = served.requests[-1]
    assert (last.user_messages[-1], last.tools[-1]) == ("More", "mcp__db__ping")
    assert {marks(request) for request in served.requests} == {"BASE SKILL"}
    assert files_with(TOKEN, state_folder(), Path()) == []
