"""A sandboxed agent's conversations are kept, and the agent can write to no other session."""

from pathlib import Path

import pytest

from nursery_agents import (
    Continued,
    Forked,
    Persistent,
    Retries,
    Sandbox,
    StopReason,
    Task,
    Worktree,
)
from nursery_agents.testing import HttpError
from tests.sandbox.home_support import home
from tests.sandbox.pi_support import entry_of, quoted, set_providers, shell, write
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import bash, obey, recall

__all__ = ["home"]
pytestmark = NEEDS_BUBBLEWRAP


async def test_conversations_go_on_with_their_own_provider(pi, home, tmp_path):
    async with pi.open(recall, store=tmp_path / "store.db") as (supervisor, model):
        entry = entry_of(model)
        default = {**entry, "apiKey": "wrong"}
        set_providers(model, {model.name.partition("/")[0]: default, "other": entry})
        other = f"other/{entry['models'][0]['id']}"

        async def run(prompt, **fields):
            return (await supervisor.run(Task(prompt, sandbox=Sandbox(), **fields))).check()

        first = await run("one", context=Persistent("talk"), model=other)
        assert (await run("two", context=Persistent(first.session))).output == "one|two"
        assert (await run("fork", context=Forked(first.session))).output == "one|two|fork"
        assert (await run("three", context=Persistent("talk"))).output == "one|two|three"


async def test_a_retry_and_a_wait_go_on_in_the_conversation(pi, home):
    def script(request):
        if request.turn == 0:
            return bash("echo once >> runs")
        return failures.pop() if failures else request.tool_results[0] + "done"

    options = {"settings": {"retry": {"enabled": False}}, "provider_wait": 60}
    async with pi.open(script, **options) as (supervisor, _):
        failures = [HttpError(400, "bad request"), HttpError(429, "rate limit")]
        task = Task("work", sandbox=Sandbox(), retries=Retries(1, delay=0))
        result = await supervisor.run(task)
    assert result.check().output.endswith("done")
    assert Path("runs").read_text() == "once\n"


@pytest.mark.extended
async def test_a_child_is_continued_in_a_sandbox(pi, repository, tmp_path):
    def script(request):
        return recall(request) if request.turn else bash("echo b > a.txt")

    async with pi.open(script, store=tmp_path / "store.db") as (supervisor, _):
        first = await supervisor.run(Task("one", sandbox=Sandbox(), worktree=Worktree("HEAD")))
        second = await supervisor.run(Task("two", sandbox=Sandbox(), context=Continued(first.id)))
    assert second.check().output.startswith("one|two")


@ON_AND_OFF
async def test_sessions_in_the_agents_folder_cannot_be_changed_or_replaced(pi, home, sandbox):
    other = write("sessions/other.jsonl", "other")
    own = Persistent("own", "sessions")
    task = shell(
        f"echo changed >> {other}; rm sessions/own.jsonl.lock",
        sandbox,
        context=own,
        verify=f"ln -sf {quoted(home / 'target')} sessions/own.jsonl; true",
    )
    result, _ = await pi.run(obey, task)
    result.check()
    assert (other.read_text() == "other") == bool(sandbox)
    assert Path("sessions/own.jsonl.lock").exists() == bool(sandbox)
    assert own.session_file.is_symlink() == (not sandbox)


async def test_a_session_behind_a_link_that_an_agent_could_have_made_is_refused(pi, home):
    Path("sessions").mkdir()
    Path("sessions/next.jsonl").symlink_to(home / "target")
    result, requests = await pi.run(obey, shell("true", context=Persistent("next", "sessions")))
    assert result.stop_reason is StopReason.SESSION_ERROR
    assert "could point anywhere" in result.error
    assert not requests
    assert list(home.glob("target*")) == []
