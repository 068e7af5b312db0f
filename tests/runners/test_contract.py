"""What every runner must do, also behind `aio` and `sync`. A new runner joins `open_runner`."""

import itertools
import os
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
import trio

from nursery_agents import (
    Budget,
    ChildFinishedError,
    Continued,
    Forked,
    Persistent,
    Task,
    Timeouts,
    Usage,
    events,
)
from nursery_agents._child import provider_use
from nursery_agents._supervisor import waiting
from nursery_agents._util.services import open_services
from nursery_agents.runners import Launch, SdkRunner, Settled, SubprocessRunner
from nursery_agents.runners._pi import protocol_agent
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner, open_scripted_model
from tests.exhaustive import extended_if, other_versions
from tests.fronts.as_trio import FRONTS, open_through
from tests.pi.set_up import assert_refused, hold_lock
from tests.ray_cluster import ON_RAY
from tests.support import (
    HANG,
    OLDEST,
    PATIENT,
    PINNED,
    PIXEL,
    Review,
    bash,
    collect,
    obey,
    real_pi,
    recall,
    run_one,
    skip,
    states,
    submit,
    until,
)

ENDLESS_CALL = Call("bash", {"command": "sleep 1000"}, seconds=1000)
RUNNERS = {"subprocess": SubprocessRunner, "sdk": SdkRunner}
TURNS = itertools.count()
# A shared host boots Pi once for all the children of a test.
ONLY_A_HOST = ["sdk"]


def on_each_runner(sampled=RUNNERS, fronts=FRONTS):
    """Give a test its `open_runner`. `make test` runs the pinned Pi on the `sampled` kinds.

    `make test-all` adds Ray, the oldest and the newest Pi on one kind each, and the pinned Pi
    behind one front. The next test swaps the kinds and has the other front.
    """
    turn = next(TURNS)
    cases = ["scripted", *(f"scripted {front}" for front in fronts)]
    for kind in RUNNERS:
        marks = () if kind in sampled else pytest.mark.extended
        cases.append(pytest.param(f"{kind} {PINNED}", marks=marks))
    for is_in_turn, version, kind in other_versions(RUNNERS, turn):
        cases.append(extended_if(is_in_turn, f"{kind} {version}"))
    for number, (front, kind) in enumerate(zip(fronts, RUNNERS, strict=False)):
        cases.append(extended_if(number == turn % 2, f"{kind} {PINNED} {front}"))
    cases.append(pytest.param(f"subprocess {PINNED} ray", marks=ON_RAY))
    return pytest.mark.parametrize("open_runner", cases, indirect=True)


@pytest.fixture
def open_runner(request, monkeypatch):
    cluster = request.getfixturevalue("cluster") if request.param.endswith("ray") else None

    @asynccontextmanager
    async def open_runner(script):
        if request.param.startswith("scripted"):
            yield ScriptedRunner(script)
        else:
            async with open_scripted_model(script) as model:
                monkeypatch.setenv("PI_CODING_AGENT_DIR", str(model.agent_dir))
                kind, version, *_ = request.param.split()
                local = RUNNERS[kind](real_pi(version).command, env=model.env, graces=PATIENT)
                yield cluster.runner(local) if cluster else local

    return open_runner


@pytest.fixture
def front(request):
    """The front that the parameter of `open_runner` names, or None for trio."""
    last_word = request.node.callspec.params["open_runner"].split()[-1]
    return last_word if last_word in FRONTS else None


@pytest.fixture
def open_supervisor(front):
    return partial(open_through, front)


@on_each_runner()
async def test_an_answer_after_a_tool_error(open_runner, open_supervisor):
    call = Call("bash", {"command": "echo no; exit 3"}, output="no", is_error=True)
    script = {"task": [Reply("Trying.", calls=[call]), Reply(["It ", "failed."])]}
    async with open_runner(script) as runner, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        seen = await collect(child.events())
    result = child.result
    assert states(result) == ["queued", "starting", "running", "settling", "completed"]
    assert (result.output, result.error, result.exit_code) == ("It failed.", None, 0)
    assert (result.model, result.runtime) == ("scripted/scripted-1", runner.name)
    assert result.usage == Usage(
        input_tokens=200, output_tokens=40, cost=pytest.approx(0.0004), turns=2
    )
    assert [m["role"] for m in result.messages] == ["user", "assistant", "toolResult", "assistant"]
    assert "".join(e.text for e in seen if e.type == "text_delta") == "Trying.It failed."
    [tool] = child.tool_calls.values()
    assert (tool.summary, tool.state) == ("bash: echo no; exit 3", "error")
    assert tool.preview.startswith("no")


@on_each_runner(ONLY_A_HOST)
async def test_each_bad_ending_has_its_own_reason(open_runner, open_supervisor):
    script = {
        "refused": [
            Reply("An earlier text.", calls=[Call("bash", {"command": ":"})]),
            HttpError(401, "bad key"),
        ],
        "empty": "",
        "long": Reply("so f", end="length"),
    }
    async with open_runner(script) as runner, open_supervisor(runner=runner) as supervisor:
        refused, empty, long = map(supervisor.spawn, script)
    assert [(c.state, c.result.stop_reason, c.result.output) for c in (refused, empty, long)] == [
        ("failed", "model_error", ""),
        ("failed", "empty_answer", ""),
        ("failed", "token_limit", "so f"),
    ]
    assert "bad key" in refused.result.error
    assert refused.result.exit_code == 0


@on_each_runner()
async def test_cancelling_keeps_partial_output_and_usage(open_runner, open_supervisor):
    script = {"task": [Call("bash", {"command": ":"}), HANG]}
    async with open_runner(script) as runner, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        child.cancel("me")
    result = child.result
    assert (result.state, result.exit_code, result.cancelled_by) == ("cancelled", 130, "me")
    assert (result.output, result.usage.input_tokens) == ("partial", 100)


# A front has a run of its own, which the test's clock does not move.
@on_each_runner(fronts=())
async def test_a_silent_model_is_idle(open_runner, open_supervisor, clock):
    seconds = 15  # A longer jump would make a shared host or a Ray node seem to hang.
    async with open_runner({"task": HANG}) as runner, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(Task("task", timeouts=Timeouts(idle=seconds)))
        await until(child, events.TextDelta)
        await skip(clock, seconds)
    assert child.result.stop_reason == "idle_timeout"


@on_each_runner()
async def test_steering_and_follow_ups_reach_the_model_in_order(open_runner, open_supervisor):
    os.mkfifo("go")
    pause = Call("bash", {"command": "read line < go"}, seconds=0.1)

    def script(request):
        return "|".join(request.user_messages) if request.turn else pause

    async with open_runner(script) as runner, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await child.follow_up("afterwards")
        await child.steer("meanwhile")
        async with await trio.open_file("go", "r+b", buffering=0) as go:
            await go.write(b"\n")
            assert (await child.wait()).output == "task|meanwhile|afterwards"
        with pytest.raises(ChildFinishedError):
            await child.steer("too late")


@on_each_runner()
async def test_queued_messages_do_not_keep_a_cancelled_child_going(open_runner, open_supervisor):
    async with open_runner(lambda _: HANG) as runner, open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.TextDelta)
        for text in ["one", "two"]:
            await child.follow_up(text)
        await child.steer("three")
        child.cancel()
    assert child.state == "cancelled"


@on_each_runner(ONLY_A_HOST)
async def test_a_session_goes_on_and_a_fork_leaves_it_alone(open_runner, open_supervisor):
    async with open_runner(recall) as runner, open_supervisor(runner=runner) as supervisor:
        first = await supervisor.run(Task("one", context=Persistent("s")))
        fork = await supervisor.run(Task("aside", context=Forked(first.session)))
        second = await supervisor.run(Task("two", context=Persistent(first.session)))
    assert (fork.output, second.output, second.session) == ("one|aside", "one|two", first.session)


@on_each_runner()
async def test_a_named_agent_sets_the_tools_and_the_prompt(open_runner, open_supervisor):
    def script(request):
        return f"{request.tools} {request.system_prompt.count('You plan.')}"

    async with open_runner(script) as runner:
        folder = Path(os.environ["PI_CODING_AGENT_DIR"], "agents")
        folder.mkdir(parents=True)
        (folder / "planner.md").write_text("---\nexcludeTools: bash, edit\n---\nYou plan.")
        async with open_supervisor(runner=runner) as supervisor:
            result = await supervisor.run(Task("task", agent="planner"))
    assert result.output == "('read', 'write') 1"


@on_each_runner()
async def test_a_typed_answer_is_mended_and_checked_in_one_conversation(
    open_runner, open_supervisor, front
):
    def check(work):
        return None if work.value.score == 2 else "it must be 2"

    async def check_async(work):
        return check(work)

    verify = check if front == "sync" else check_async
    steps = ["Prose.", submit(notes=[]), submit(score=11), submit(score=1), submit(score=2)]
    requests = []
    task = Task("task", output_type=Review, answer_tries=4, verify=verify, images=[PIXEL])
    async with open_runner(lambda request: requests.append(request) or steps) as runner:
        async with open_supervisor(runner=runner) as supervisor:
            result = await supervisor.run(task)
    assert (result.value, result.usage.turns) == (Review(2), 5)
    last = requests[-1]
    assert (last.tools[-1], len(last.tools), last.images) == ("submit_answer", 5, ("image/png",))
    told = "".join(last.user_messages + last.tool_results)
    assert all(words in told for words in ("was not called", "score", "<= 10", "it must be 2"))


@on_each_runner()
async def test_a_budget_ends_a_loop_and_a_typed_answer_needs_no_other_tool(
    open_runner, open_supervisor
):
    def script(request):
        return submit(value=list(request.tools)) if request.prompt == "typed" else ENDLESS_CALL

    async with open_runner(script) as runner:
        async with open_supervisor(runner=runner, budget=Budget(cost=1)) as supervisor:
            loop = supervisor.spawn(Task("loop", budget=Budget(turns=1)))
            typed = supervisor.spawn(Task("typed", output_type=list[str], tools=[]))
    assert (loop.result.stop_reason, loop.usage.turns) == ("budget_exceeded", 1)
    assert typed.result.value == ["submit_answer"]


@on_each_runner(fronts=())
async def test_an_abort_right_after_the_prompt_is_not_lost(open_runner):
    reports = []
    async with open_runner({"task": HANG}) as runner, open_services() as services:
        launch = Launch("c", Task("task", cwd=Path.cwd()), reports.append, services=services)
        async with runner.open(launch) as agent:
            await agent.start()
            agent.prompt("task")
            await trio.lowlevel.checkpoint()
            await agent.abort()
            [settled] = [report for report in reports if isinstance(report, Settled)]
            assert await agent.steer("too late") is False
    assert settled.stop_reason == "aborted"


# The oldest Pi takes paths of its own through our code in the tests below. tests/pi has the same
# cases for the pinned Pi.


@pytest.fixture(params=[pytest.param(OLDEST, marks=pytest.mark.extended)])
def oldest_pi(request):
    return real_pi(request.param)


async def test_locked_settings_are_not_dropped(oldest_pi, monkeypatch):
    monkeypatch.setattr(protocol_agent, "_LOCK_WAITS", ())
    async with oldest_pi.open(obey) as (supervisor, model):
        lock = hold_lock(model.agent_dir / "settings.json")
        assert_refused(await supervisor.run("task"), str(lock))
    assert model.requests == []


async def test_a_session_goes_on_after_a_torn_line(oldest_pi, kind):
    async with oldest_pi.open(recall, kind=kind) as (supervisor, _):
        file = Path((await supervisor.run(Task("one", context=Persistent("s")))).session)
        file.write_text(file.read_text() + '{"type":"message","id":"torn')
        await supervisor.run(Task("two", context=Persistent("s")))
        result = await supervisor.run(Task("three", context=Persistent("s")))
    assert result.output == "one|two|three"


async def test_a_system_prompt_is_added_once(oldest_pi, kind):
    task = Task("task", system_prompt="OUR RULES")
    _, requests = await oldest_pi.run({"task": [bash(":"), "ok"]}, task, kind=kind)
    assert [request.system_prompt.count("OUR RULES") for request in requests] == [1, 1]


async def test_without_a_key_the_prompt_is_rejected(oldest_pi, kind):
    assert (await run_one(kind(oldest_pi.command))).stop_reason == "prompt_rejected"


@on_each_runner(ONLY_A_HOST)
async def test_each_call_is_admitted_and_a_conversation_goes_on(
    open_runner, open_supervisor, tmp_path
):
    """The agent's own retry of the refused call would come too early, and so is not made."""
    asked = []

    def script(request):
        asked.append((request.turn, len(request.user_messages)))
        if request.turn == 0:
            return Call("bash", {"command": "echo x >> f; cat f"}, output="x\n")
        if len(request.user_messages) == 1:
            return HttpError(429, "Rate limit reached. Please try again in 1000s.")
        return "".join(request.tool_results)

    async with open_runner(script) as runner:
        async with open_supervisor(runner=runner, store=tmp_path / "store.db") as supervisor:
            refused = await supervisor.run("task")
        async with open_supervisor(runner=runner, store=tmp_path / "store.db") as supervisor:
            continued = await supervisor.run(Task("more", context=Continued(refused.id)))
    assert (refused.provider_error.kind, continued.value) == ("rate_limit", "x\n")
    assert asked == [(0, 1), (1, 1), (1, 2)]


@pytest.mark.extended
@on_each_runner(fronts=())
@pytest.mark.parametrize("is_persistent", [False, True])
async def test_a_child_goes_on_after_a_wait(
    open_runner, open_supervisor, is_persistent, monkeypatch
):
    for module in (provider_use, waiting):
        monkeypatch.setattr(module, "SHORT_PAUSE", 0)
    limit = HttpError(429, "Rate limit reached. Please try again in 4s.")
    asked = []

    def script(request):
        asked.append(request.turn)
        if len(asked) in (1, 3):
            return limit
        if request.turn == 0:
            return Call("bash", {"command": "echo x >> f; cat f"}, output="x\n")
        return f"{request.prompt} {request.user_messages.count('task')} {request.tool_results}"

    task = Task("task", **({"context": Persistent("s")} if is_persistent else {}))
    async with (
        open_runner(script) as runner,
        open_supervisor(runner=runner, provider_wait=3600) as supervisor,
    ):
        result = await supervisor.run(task)
    assert (result.value, asked) == ("task 1 ('x\\n',)", [0, 0, 1, 1])
    assert (states(result).count("queued"), len(result.attempts)) == (3, 1)
