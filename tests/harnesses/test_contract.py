"""What each agent must do, as far as the manual's table promises that."""

from pathlib import Path

import psutil
import pytest

from nursery_agents import Budget, Continued, Retries, Task, Timeouts, Worktree, events
from nursery_agents.testing import Call, HttpError, Reply
from tests.harnesses.support import open_agents, run_agent
from tests.harnesses.table import TABLE, covered, holds
from tests.support import (
    HANG,
    PIXEL,
    Review,
    alive,
    bash,
    by_prompt,
    collect,
    git,
    open_fifo,
    read_until,
    recall,
    relay,
    skip,
    states,
    subagent,
    submit,
    until,
)

# For each row that has a "no", the fields of tasks that ask for what the row names.
REFUSED = {
    "A list of `tools`": [{"tools": ["bash"]}, {"tools": []}],
    "`approve`": [{"approve": lambda request: True}],
    "A budget of cost": [{"budget": Budget(cost=1)}],
    "`agent`, `skills`, `mcp`": [
        {"agent": "a"},
        {"skills": ["s"]},
        {"mcp": {"m": {"command": "m"}}},
    ],
}


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def test_each_row_of_the_table_is_tested():
    assert covered == TABLE.keys()
    assert REFUSED.keys() == {row for row, has in TABLE.items() if not all(has.values())}


async def test_each_no_of_the_table_is_a_refusal():
    tasks = [
        Task("task", harness=harness, **fields)
        for row, asking in REFUSED.items()
        for harness, has in TABLE[row].items()
        for fields in asking
        if not has
    ]
    async with open_agents({}) as (supervisor, _):
        results = [await supervisor.run(task) for task in tasks]
    for task, result in zip(tasks, results, strict=True):
        assert result.stop_reason in ("spawn_error", "no_price")
        assert f"the harness {task.harness!r}" in result.error
        assert "starting" not in states(result)


@holds("Events, timeouts and cancellation")
async def test_events_and_a_silent_model(harness, clock):
    script = {"task": [Reply(["Try", "ing."], calls=[bash("echo no; exit 3")]), HANG]}
    async with open_agents(script) as (supervisor, _):
        child = supervisor.spawn(Task("task", harness=harness, timeouts=Timeouts(idle=100)))
        seen = child.events()
        await until(child, events.TextDelta, lambda event: event.text == "partial")
        await skip(clock, 100)
        seen = await collect(seen)
    result = child.result
    assert (result.stop_reason, result.output) == ("idle_timeout", "partial")
    assert "".join(e.text for e in seen if e.type == "text_delta") == "Trying.partial"
    assert [m["role"] for m in result.messages] == ["user", "assistant", "toolResult", "assistant"]
    [tool] = child.tool_calls.values()
    assert (tool.summary, tool.state) == ("bash: echo no; exit 3", "error")
    assert "no" in tool.preview
    assert result.usage.input_tokens in (100, 200)  # An agent may count the call that was cut.
    assert result.usage.output_tokens == 20


@holds("Events, timeouts and cancellation")
async def test_a_cancellation_in_a_command_leaves_nothing(harness, orphanage, tmp_path):
    command = f"setsid sleep 1000 >/dev/null 2>&1 & echo $$ $! >{tmp_path}/pids; sleep 1000"
    async with (
        open_fifo("pids") as fifo,
        open_agents({"task": bash(command)}) as (supervisor, model),
    ):
        child = supervisor.spawn(Task("task", harness=harness))
        pids = [*map(int, (await read_until(fifo, "\n")).split())]
        assert all(map(alive, pids))
        child.cancel("me")
    assert (child.result.state, child.result.cancelled_by) == ("cancelled", "me")
    assert (len(model.requests), child.result.survivors) == (1, ())
    assert not any(map(alive, pids))
    assert psutil.Process().children() == []  # Whatever escaped would be this process's child.


@holds("Worktrees, checks and retries")
async def test_a_worktree_is_mended_after_a_check_and_a_failure(harness, repository):
    steps = iter(
        [
            bash("echo 1 > new"),
            "Wrote it.",
            bash("echo 2 > new"),
            HttpError(400, "out of order"),
            bash("echo 2 > new"),
            "Mended.",
        ]
    )
    task = Task(
        "task",
        harness=harness,
        worktree=Worktree("HEAD"),
        verify="grep -x 2 new || { echo it must be 2; false; }",
        retries=Retries(1, delay=0),
    )
    result, requests = await run_agent(lambda _: next(steps), task)
    assert (result.state, result.output) == ("completed", "Mended.")
    assert [each.stop_reason for each in result.attempts] == ["model_error", "finished"]
    assert "it must be 2" in requests[2].user_messages[-1]
    assert git("show", f"{result.changes.branch}:new") == "2"
    assert not Path("new").exists()


@holds("Typed answers, Python tools and images")
async def test_a_python_tool_and_a_typed_answer_that_is_mended(harness):
    def script(request):
        told = "".join(request.user_messages + request.tool_results)
        if request.turn < 2:
            return [bash("echo found"), Call("double", {"number": 21})][request.turn]
        scores = [11, 8] if "<= 10" in told else [11]
        submitted = len(request.tool_results) - 2
        return submit(score=scores[submitted]) if submitted < len(scores) else "Done."

    task = Task(
        "task",
        harness=harness,
        tools=["*", double],
        output_type=Review,
        images=[PIXEL],
        system_prompt="OUR RULES",
    )
    result, requests = await run_agent(script, task)
    assert (result.error, result.value) == (None, Review(8))
    found, doubled, *_ = requests[-1].tool_results
    assert ("found" in found, "42" in doubled) == (True, True)
    assert {"bash", "double", "submit_answer"} <= set(requests[0].tools)
    assert (requests[0].images, requests[0].system_prompt.count("OUR RULES")) == (("image/png",), 1)
    calls = len(requests)
    usage = result.usage
    assert (usage.turns, usage.input_tokens, usage.output_tokens) == (
        calls,
        100 * calls,
        20 * calls,
    )


@holds("Events, timeouts and cancellation")
async def test_usage_is_exact_after_long_replies(harness):
    """An agent may give only each call's sum of tokens until the end of its turn."""
    tokens = {"input_tokens": 100, "output_tokens": 900}
    steps = [Reply(calls=[bash(":")], **tokens), Reply(calls=[bash("true")], **tokens), "Done."]
    result, _ = await run_agent({"task": steps}, Task("task", harness=harness))
    assert (result.value, result.usage.turns) == ("Done.", 3)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (300, 1820)


@holds("Typed answers, Python tools and images")
@pytest.mark.parametrize("last", ["Done.", HttpError(400, "out of order")], ids=["budget", "error"])
async def test_the_call_after_a_typed_answer_cannot_lose_it(harness, last):
    task = Task("task", harness=harness, output_type=Review, budget=Budget(turns=1))
    result, _ = await run_agent({"task": [submit(score=1), last]}, task)
    assert (result.error, result.value) == (None, Review(1))


@holds("Subagents")
async def test_a_subagent_has_its_parents_harness(harness):
    script = by_prompt({"parent": relay(subagent("the part"))})
    async with open_agents(script, max_concurrency=1) as (supervisor, _):
        async with supervisor.events() as stream:
            child = supervisor.spawn(Task("parent", harness=harness, delegate=True))
            async for event in stream:
                if event.child_id != child.id:
                    [below] = (each for each in supervisor.children if each is not child)
                    break
    assert "the part" in child.result.value
    assert (below.result.value, below.result.task.harness) == ("the part", harness)
    assert child.result.usage.turns == 3


@holds("Provider errors")
@pytest.mark.parametrize(("status", "kind"), [(429, "rate_limit"), (401, "auth")])
async def test_a_refused_call_is_never_an_answer(harness, status, kind):
    script = {"task": [Reply("An earlier text.", calls=[bash(":")]), HttpError(status, "refused")]}
    result, _ = await run_agent(script, Task("task", harness=harness))
    assert (result.state, result.stop_reason, result.output) == ("failed", "model_error", "")
    assert (result.provider_error.kind, result.provider_error.status) == (kind, status)


@holds("Conversations")
async def test_a_conversation_is_continued(harness, tmp_path):
    async with open_agents(recall, env={"STAND_IN_HOME": str(tmp_path)}) as (supervisor, _):
        first = await supervisor.run(Task("one", harness=harness))
        second = await supervisor.run(Task("two", context=Continued(first.id)))
    assert (second.value, second.usage.turns, second.usage.input_tokens) == ("one|two", 1, 100)


@holds("Steering and follow-ups")
async def test_messages_reach_the_model_before_the_child_ends(harness, tmp_path):
    def script(request):
        return "|".join(request.user_messages) if request.turn else bash(f"head -1 {tmp_path}/go")

    async with open_fifo("go") as go, open_agents(script) as (supervisor, _):
        child = supervisor.spawn(Task("task", harness=harness))
        await until(child, events.ToolStarted)
        await child.follow_up("afterwards")
        await child.steer("meanwhile")
        await go.send_all(b"\n")
    assert child.result.value == "task|meanwhile|afterwards"


@holds("A list of `tools`")
async def test_a_list_of_tools_is_exact(harness):
    task = Task("task", harness=harness, tools=[double])
    result, requests = await run_agent(relay(Call("double", {"number": 21})), task)
    assert "42" in result.value
    assert requests[0].tools == ("double",)


@holds("`approve`")
async def test_approve_is_asked_about_every_call(harness):
    asked = []

    def approve(request):
        asked.append((request.name, request.arguments.get("command")))
        return "touch" not in str(request.arguments)

    steps = [bash("echo fine"), bash("touch denied"), Call("double", {"number": 1}), "Done."]
    task = Task("task", harness=harness, tools=["*", double], approve=approve)
    result, requests = await run_agent({"task": steps}, task)
    assert result.value == "Done."
    assert asked == [("bash", "echo fine"), ("bash", "touch denied"), ("double", None)]
    assert "fine" in requests[-1].tool_results[0]
    assert not Path("denied").exists()


@holds("A budget of tokens or turns")
async def test_a_budget_of_turns_ends_a_loop(harness):
    task = Task("task", harness=harness, budget=Budget(turns=2))
    result, requests = await run_agent(lambda r: bash(f"sleep {r.turn * 1000}"), task)
    assert (result.stop_reason, result.usage.turns, len(requests)) == ("budget_exceeded", 2, 2)


@holds("A budget of tokens or turns")
async def test_a_budget_of_tokens_allows_no_further_turn(harness):
    task = Task("task", harness=harness, budget=Budget(tokens=50), verify="false")
    result, requests = await run_agent(lambda _: "Done.", task)
    assert (result.stop_reason, len(requests)) == ("budget_exceeded", 1)


@holds("A budget of cost")
async def test_a_budget_of_cost_ends_a_loop(harness):
    """The budget is the supervisor's, so the agent knows nothing of it."""
    task = Task("task", harness=harness)
    result, requests = await run_agent(lambda _: bash("sleep 1000"), task, budget=Budget(cost=1e-4))
    assert (result.stop_reason, result.usage.cost > 0) == ("budget_exceeded", True)
    assert len(requests) == 1


@holds("`agent`, `skills`, `mcp`")
async def test_an_agent_file_and_a_skill_reach_the_model(harness):
    Path("SKILL.md").write_text("---\nname: baking\ndescription: How to bake.\n---\nBake.")
    async with open_agents(lambda request: request.system_prompt) as (supervisor, model):
        (model.agent_dir / "agents").mkdir()
        (model.agent_dir / "agents" / "planner.md").write_text("---\ntools: read\n---\nYou plan.")
        fields = {"agent": "planner", "skills": ["SKILL.md"], "tools": ["*", double]}
        result = await supervisor.run(Task("task", harness=harness, **fields))
    assert ("You plan." in result.value, "How to bake." in result.value) == (True, True)
    assert model.requests[0].tools == ("read", "double")
