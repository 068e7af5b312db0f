"""After a wait for its provider, and in a retry, real Pi goes on in the same conversation."""

import itertools
from functools import partial
from pathlib import Path

import pytest
import trio

from nursery_agents import (
    Budget,
    Continued,
    Persistent,
    Retries,
    Task,
    Timeouts,
    Worktree,
    events,
    open_supervisor,
)
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.exhaustive import extended_if
from tests.pi.set_up import HOST, PROCESS, extended, on_both, set_models, write
from tests.support import (
    PIXEL,
    Review,
    alive,
    bash,
    git,
    open_fifo,
    read_until,
    recall,
    states,
    subagent,
    submit,
    until,
    until_child,
)
from tests.waits import APPEND, DAY, LIMIT, PAUSE, until_waiting, wait_out

NO_OWN_RETRIES = {"retry": {"enabled": False}}
# A jump of the clock is not a host's silence.
PATIENT_HOST = partial(SdkRunner, hang_timeout=DAY)
on_both = partial(on_both, sample=HOST, host=PATIENT_HOST)
TURNS = itertools.cycle([True, False])


def in_turns():
    """Have `make test-all` run a test on one runner, and the next such test on the other."""
    is_process = next(TURNS)
    cases = [extended_if(is_process, PROCESS), extended_if(not is_process, PATIENT_HOST)]
    return pytest.mark.parametrize("kind", cases)


@pytest.fixture
def waiting(pi, kind):
    return partial(pi.open, kind=kind, provider_wait=DAY)


def all_said(request):
    return "\n".join(request.user_messages)


@on_both()
async def test_waits_cost_no_tool_call_no_attempt_and_no_time(waiting, kind, clock):
    looked_up = []

    async def look_up(word: str) -> str:
        """Look a word up."""
        looked_up.append(word)
        return f"found {word}"

    first, second = (Call("look_up", {"word": word}) for word in "ab")
    steps = [LIMIT, Reply(calls=[APPEND, first]), LIMIT, LIMIT, second, submit(score=7)]
    task = Task(
        "task",
        tools=["bash", look_up],
        output_type=Review,
        images=[PIXEL],
        system_prompt="Be brief.",
        timeouts=Timeouts(start=PAUSE - 5, idle=PAUSE - 5, run=PAUSE - 5),
        budget=Budget(turns=4),
    )
    async with waiting({"task": steps}) as (supervisor, model):
        child = supervisor.spawn(task)
        for _ in range(3):
            await until_waiting(child)
            assert child.status.startswith("waiting for scripted: rate limit")
            assert kind is not PROCESS or not alive(child.pid)
            clock.jump(PAUSE + 1)
    result = child.result
    assert (result.value, len(result.attempts), result.usage.turns) == (Review(7), 1, 3)
    assert (Path("f").read_text(), looked_up) == ("x\n", ["a", "b"])
    assert [each.turn for each in model.requests] == [0, 0, 1, 1, 1, 2]
    last = model.requests[-1]
    assert (len(last.user_messages), last.images) == (2, ("image/png",))
    assert (last.tool_results[1:], last.tools) == (("found a", "found b"), model.requests[0].tools)
    assert last.system_prompt.count("Be brief.") == 1
    assert (result.context, result.session, result.provider_error) == ("independent", None, None)


@on_both()
async def test_a_retry_and_a_fallback_model_take_the_conversation_over(waiting):
    def script(request):
        if request.turn == 0:
            return APPEND
        if request.prompt == "retry":
            return "Done." if request.attempt else HttpError(400, "It broke.")
        return "Done." if request.model == "spare" else LIMIT

    async with waiting(script) as (supervisor, model):
        set_models(model, "scripted-1", "spare")
        retried = await supervisor.run(Task("retry", retries=Retries(1, delay=0)))
        retries = Retries(1, delay=0, fallback_models=["scripted/spare"])
        replaced = await supervisor.run(Task("fall back", retries=retries))
    assert [(each.value, len(each.attempts)) for each in (retried, replaced)] == [("Done.", 2)] * 2
    assert (replaced.model, Path("f").read_text()) == ("scripted/spare", "x\nx\n")
    assert "It broke." in model.requests[2].user_messages[-1]


@on_both()
@pytest.mark.usefixtures("repository")
async def test_a_wait_keeps_the_worktree_its_set_up_and_the_count_of_checks(
    waiting, clock, tmp_path
):
    steps = [APPEND, "Done.", LIMIT, bash("touch fixed"), "Fixed."]
    worktree = Worktree(setup=f"pwd >> {tmp_path}/folders")
    verify = f"pwd >> {tmp_path}/folders; test -e fixed || ! echo unfixed"
    async with waiting({"task": steps}) as (supervisor, model):
        child = supervisor.spawn(Task("task", worktree=worktree, verify=verify, verify_tries=2))
        await wait_out(child, clock)
    commit = child.result.check().changes.commit
    assert (git("show", f"{commit}:f"), git("show", f"{commit}:fixed")) == ("x", "")
    folders = (tmp_path / "folders").read_text().splitlines()
    assert folders == [folders[0]] * 3
    assert all_said(model.requests[-1]).count("unfixed") == 1


@in_turns()
@pytest.mark.usefixtures("repository")
async def test_a_fallback_model_takes_the_work_of_a_worktree_over(waiting):
    def script(request):
        if request.model == "spare":
            return [APPEND, bash("echo y >> f"), "Done."]
        return [APPEND, LIMIT]

    retries = Retries(1, delay=0, fallback_models=["scripted/spare"])
    async with waiting(script) as (supervisor, model):
        set_models(model, "scripted-1", "spare")
        result = await supervisor.run(Task("task", worktree=Worktree(), retries=retries))
    assert git("show", f"{result.check().changes.commit}:f") == "x\ny"
    assert [each.turn for each in model.requests] == [0, 1, 1, 2]


@on_both()
@pytest.mark.parametrize("context", ["independent", extended("persistent")])
async def test_messages_from_before_and_during_a_wait_arrive_once(waiting, clock, context):
    held = bash("echo > ready; head -c1 go")

    def script(request):
        if request.turn < 2:
            return [held, LIMIT, LIMIT, held]
        return LIMIT if request.turn == 2 and not request.attempt else "Done."

    task = Task("task", **({"context": Persistent("s")} if context == "persistent" else {}))
    async with (
        open_fifo("ready") as ready,
        open_fifo("go") as go,
        waiting(script) as (supervisor, model),
        trio.open_nursery() as nursery,
    ):
        child = supervisor.spawn(task)
        await read_until(ready, "\n")
        await child.steer("Paint it red and hurry")
        await child.steer("Paint it twice")
        await child.follow_up("hurry")  # This text is also a part of the first message.
        await go.send_all(b"x")
        await until_waiting(child)
        nursery.start_soon(child.steer, "Use a brush")
        clock.jump(PAUSE + 1)
        await wait_out(child, clock)
        await read_until(ready, "\n")
        await go.send_all(b"x")
        await wait_out(child, clock)
    assert child.result.value == "Done."
    said = all_said(model.requests[-1])
    assert [said.count(word) for word in ("it red", "twice", "brush", "hurry")] == [1, 1, 1, 2]


@in_turns()
async def test_a_fallback_model_gets_the_messages_that_no_model_has_answered(waiting):
    def script(request):
        if request.turn == 0:
            return bash("echo > ready; head -c1 go")
        return "Done." if request.model == "spare" else LIMIT

    retries = Retries(1, delay=0, fallback_models=["scripted/spare"])
    async with (
        open_fifo("ready") as ready,
        open_fifo("go") as go,
        waiting(script) as (supervisor, model),
    ):
        set_models(model, "scripted-1", "spare")
        child = supervisor.spawn(Task("task", retries=retries))
        await read_until(ready, "\n")
        await child.steer("Paint it red")
        await child.follow_up("Then sweep")
        await go.send_all(b"x")
    said = all_said(model.requests[-1])
    assert (child.result.value, said.count("it red"), said.count("sweep")) == ("Done.", 1, 1)


@in_turns()
async def test_a_persistent_session_has_its_task_once(waiting, clock):
    script = {"task": [LIMIT, APPEND, LIMIT, LIMIT, "Done.", "Again."]}
    async with waiting(script) as (supervisor, model):
        child = supervisor.spawn(Task("task", context=Persistent("s")))
        after = supervisor.spawn(Task("next", context=Persistent("s")))
        for _ in range(3):
            await wait_out(child, clock)
    assert (child.result.value, after.result.value) == ("Done.", "Again.")
    said = model.requests[-1].user_messages
    assert (Path("f").read_text(), said.count("task"), said[-1]) == ("x\n", 1, "next")
    assert all_said(model.requests[-1]).count("do not repeat") == 2


COMPACTING = {"compaction": {"keepRecentTokens": 1}, "retry": {"baseDelayMs": 10}}
FULL = 125_000  # The scripted model has room for 128,000 tokens.


def is_for_summary(request):
    return not request.tools


@in_turns()
async def test_a_compacted_conversation_goes_on_from_its_summary(waiting, clock):
    replies = iter(
        [APPEND, Reply(calls=[bash("echo late")], input_tokens=FULL), LIMIT, "Done."],
    )

    def script(request):
        return "THE SUMMARY" if is_for_summary(request) else next(replies)

    async with waiting(script, settings=COMPACTING) as (supervisor, model):
        child = supervisor.spawn("task")
        await until(child, events.Compacted)
        await wait_out(child, clock)
    last = model.requests[-1]
    assert (child.result.value, last.tool_results) == ("Done.", ("late\n",))
    assert "THE SUMMARY" in last.prompt


@in_turns()
@pytest.mark.parametrize("context", ["independent", "persistent"])
async def test_a_summary_that_is_refused_is_waited_for(waiting, clock, context):
    replies = iter([Reply(calls=[APPEND], input_tokens=FULL), "Done."])
    summaries = iter([LIMIT])

    def script(request):
        return next(summaries, "THE SUMMARY") if is_for_summary(request) else next(replies)

    task = Task("task", **({"context": Persistent("s")} if context == "persistent" else {}))
    async with waiting(script, settings=COMPACTING) as (supervisor, _):
        child = supervisor.spawn(task)
        await wait_out(child, clock)
    assert (child.result.value, Path("f").read_text()) == ("Done.", "x\n")


@in_turns()
async def test_a_prompt_is_not_lost_behind_the_summary_of_its_session(waiting, clock):
    """The summary holds up the next task, which needs the room, and not the task that is done."""
    summaries = iter([LIMIT])

    def script(request):
        if is_for_summary(request):
            return next(summaries, "THE SUMMARY")
        if request.user_messages == ("first",):
            return [APPEND, Reply("Done.", input_tokens=FULL)]
        return "Got it." if "second" in request.user_messages else "Lost it."

    async with waiting(script, settings=COMPACTING) as (supervisor, _):
        (await supervisor.run(Task("first", context=Persistent("s")))).check()
        child = supervisor.spawn(Task("second", context=Persistent("s")))
        await wait_out(child, clock)
    assert child.result.value == "Got it."


@in_turns()
async def test_a_subagent_waits_and_its_parent_does_not_time_out(waiting, clock):
    def script(request):
        if request.prompt == "part":
            return [APPEND, LIMIT, "The part is done."]
        return request.tool_results[-1] if request.turn else subagent("part")

    timeouts = Timeouts(idle=PAUSE - 5, run=PAUSE - 5)
    async with waiting(script, max_concurrency=1) as (supervisor, _):
        parent = supervisor.spawn(Task("task", delegate=True, timeouts=timeouts))
        await wait_out(await until_child(supervisor, "part", events.ToolStarted), clock)
    assert "The part is done." in parent.result.value
    assert Path("f").read_text() == "x\n"


@in_turns()
async def test_a_parent_waits_and_then_gets_the_answer_of_its_background_subagent(waiting, clock):
    def script(request):
        if request.prompt == "part":
            return [bash("echo > ready; head -c1 go"), "The part is done."]
        if request.turn < 2:
            return [
                Reply(calls=[subagent("part", background=True), bash("head -c1 ready")]),
                LIMIT,
                "Soon.",
            ]
        return request.user_messages[-1]

    async with open_fifo("ready"), open_fifo("go") as go, waiting(script) as (supervisor, _):
        parent = supervisor.spawn(Task("task", delegate=True))
        await wait_out(parent, clock)
        await go.send_all(b"x")
    assert "The part is done." in parent.result.value


@in_turns()
async def test_a_named_agent_keeps_its_model_tools_and_prompt(waiting, clock):
    async with waiting({"task": [APPEND, LIMIT, "Done."]}) as (supervisor, model):
        set_models(model, "scripted-1", "spare")
        header = "name: scout\ndescription: Looks.\nmodel: scripted/spare\ntools: bash"
        write(model.agent_dir / "agents/scout.md", f"---\n{header}\n---\nYou are a scout.")
        child = supervisor.spawn(Task("task", agent="scout"))
        await wait_out(child, clock)
    first, *_, last = model.requests
    assert (child.result.value, last.model, last.tools) == ("Done.", "spare", ("bash",))
    assert last.system_prompt == first.system_prompt


@in_turns()
async def test_a_cancelled_wait_ends_at_once_and_names_the_trouble(waiting):
    async with waiting({"task": [APPEND, LIMIT]}) as (supervisor, model):
        child = supervisor.spawn("task")
        await until_waiting(child)
        child.cancel()
    result = child.result
    assert (result.stop_reason, result.provider_error.kind) == ("cancelled", "rate_limit")
    assert (states(result)[-2:], len(model.requests)) == (["queued", "cancelled"], 2)


def refusal_of_all(seconds):
    """Return a refusal that the agent does not retry, and that holds for every child."""
    return HttpError(400, f"You have hit your ChatGPT usage limit. Try again in {seconds}s.")


@pytest.mark.usefixtures("repository")
async def test_a_retry_that_starts_afresh_may_wait_before_its_start(clock):
    refusals = iter([refusal_of_all(PAUSE + 600)])
    verdicts = iter([False, True])

    def script(request):
        return next(refusals, "Done.") if request.prompt == "other" else [APPEND, "Done."]

    async def verify(work):
        return next(verdicts)

    retries = Retries(1, on=["verify_failed"], delay=PAUSE)
    task = Task("task", worktree=Worktree(), verify=verify, verify_tries=1, retries=retries)
    async with open_supervisor(runner=ScriptedRunner(script), provider_wait=DAY) as supervisor:
        child = supervisor.spawn(task)
        await until(child, events.Diagnostic)
        await until_waiting(supervisor.spawn("other"))
        clock.jump(2 * PAUSE)
        await until_waiting(child)
        clock.jump(1000)
    assert (child.result.value, len(child.result.attempts)) == ("Done.", 2)


async def test_a_continued_task_keeps_its_prompt_if_its_first_call_has_to_wait(clock):
    refusals = iter([refusal_of_all(PAUSE)])

    def script(request):
        return next(refusals, recall(request)) if request.turn else "Done."

    async with open_supervisor(runner=ScriptedRunner(script), provider_wait=DAY) as supervisor:
        first = await supervisor.run("first")
        child = supervisor.spawn(Task("second", context=Continued(first.id)))
        await wait_out(child, clock)
    assert child.result.value == "first|second"
