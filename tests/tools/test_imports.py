"""Slow libraries are loaded by the first task that needs them, and not when an answer comes."""

import subprocess
import sys

PROGRAM = """
import sys

import trio

from nursery_agents import Task
from nursery_agents._tools.answers import answer_format
from nursery_agents._tools.subagent_tool import offered_tools
from nursery_agents._tools.tools import as_output

SLOW = {
    "cattrs", "docstring_parser", "jsonschema_specifications", "referencing", "regex",
    "nursery_agents._tools.validation",
}

async def add(number: int): ...

offered_tools(Task("a", tools=["read"]).tools, delegates=False)
assert SLOW & set(sys.modules) == set(), SLOW & set(sys.modules)

form = answer_format({"format": "date"})
assert SLOW - set(sys.modules) == {"cattrs", "docstring_parser"}, SLOW - set(sys.modules)

async def check_an_answer():
    before = set(sys.modules)
    await form.structure(form.unpack({"value": "2030-01-02"}))
    assert set(sys.modules) == before, set(sys.modules) - before

trio.run(check_an_answer)

Task("a", tools=[add])
before = set(sys.modules)
as_output([1])
assert set(sys.modules) == before, set(sys.modules) - before
"""


def test_slow_libraries_are_loaded_when_a_type_or_a_tool_is_described():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
