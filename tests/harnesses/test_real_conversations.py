"""Conversations on Claude Code and Codex. Each start is dear, so each test shows several things."""

from functools import partial
from pathlib import Path

import pytest

from nursery_agents import Continued, Persistent, Task, Worktree, merge
from nursery_agents.testing import HttpError
from tests.harnesses.conversation_support import recount
from tests.harnesses.support import CLAUDE, CODEX, open_agents, run_agent
from tests.support import git

pytestmark = pytest.mark.parametrize("harness", [CLAUDE, CODEX])


async def test_a_row_is_continued_and_is_sent_back_by_a_merge(harness, repository):
    first = "$echo y >> a.txt; echo $MY_API_KEY"
    secret = {"MY_API_KEY": "sk-0123456789abcdefghij"}
    async with open_agents(recount, store="../store.db") as (supervisor, model):
        row = await supervisor.run(Task(first, harness=harness, worktree=Worktree(), env=secret))
        more = await supervisor.run(Task("$echo z >> a.txt", context=Continued(row.check().id)))
        seen = model.requests[-1]
        Path("a.txt").write_text("a\nx\n")
        git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qam", "x")
        git("branch", "all")
        merged = await merge(supervisor, [row], into="all", verify="true", resolve=True)
    assert (more.value, more.task.harness) == (f"{first}|$echo z >> a.txt", harness)
    assert git("show", f"{more.changes.branch}:a.txt").split() == ["a", "y", "z"]
    assert "[secret:MY_API_KEY]" in seen.tool_results[0]
    assert more.usage == row.usage
    assert (merged.left_out, git("show", "all:a.txt").split()) == ((), ["a", "x", "y"])
    assert merged.included[0].value.startswith(f"{first}|Your work is being merged")


async def test_a_persistent_session_goes_on_with_a_new_tool_and_after_a_wait(harness):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    def script(request):
        if request.tool_results and len(request.user_messages) == 2:
            return HttpError(429, "Rate limit reached. Please try again in 0.05s.")
        return recount(request)

    task = partial(Task, harness=harness, context=Persistent("chat", "sessions"))
    name = {"claude": "claude-haiku-4-5", "codex": "gpt-5.5"}[harness]
    one, _ = await run_agent(script, task("one", model=name, system_prompt="Be the first."))
    second = task("$echo ran >> log", system_prompt="Be the second.", tools=["*", double])
    two, requests = await run_agent(script, second, provider_wait=60)
    assert one.value == "one"
    assert two.value.startswith("one|$echo ran >> log|You were interrupted")
    assert Path("log").read_text() == "ran\n"
    assert (two.usage.turns, two.usage.input_tokens) == (2, 2 * one.usage.input_tokens)
    assert two.usage.cost == pytest.approx(2 * one.usage.cost)
    assert {request.model for request in requests} == {name}
    assert all("Be the second." in each.system_prompt for each in requests)
    assert all("double" in each.tools for each in requests)
