"""Plain functions as tools and callbacks, which run in a thread."""

import functools
import os
import subprocess
import sys
import threading
from contextvars import ContextVar
from functools import partial

import numpy
import psutil
import pytest
import trio
import trio.testing
from pydantic import BaseModel

from nursery_agents import Task, Timeouts, open_supervisor
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.support import alive, bash, by_prompt, relay, run_one, skip

TENANT = ContextVar("tenant")
ASKS = """
pi.on("tool_call", async (event, { ui }) => {
  if (event.toolName === "bash") return { block: true, reason: await ui.input("Name?") };
});
"""


class Blocker:
    """Holds a user's function in its thread until the test lets the function go on."""

    def __init__(self):
        self.entered = trio.Event()
        self.release = threading.Event()
        self.has_returned = False

    def block(self, *question):
        trio.from_thread.run_sync(self.entered.set)
        assert self.release.wait(60)
        self.has_returned = True
        return True

    def tool(self):
        return self.block()


# For each role of a function, this gives the task's fields and a script that calls the function.
ROLES = {
    "tool": (lambda blocker: {"tools": [blocker.tool]}, relay(Call("tool"))),
    "approve": (lambda blocker: {"approve": blocker.block}, relay(Call("read", output="ok"))),
    "verify": (lambda blocker: {"verify": blocker.block}, lambda request: "done"),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("ending", ["finished", "cancelled", "run_timeout"])
async def test_the_loop_goes_on_and_the_result_waits_for_the_thread(clock, role, ending):
    blocker = Blocker()
    fields, script = ROLES[role]
    runner = ScriptedRunner(by_prompt({"task": script}))
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(Task("task", timeouts=Timeouts(run=100), **fields(blocker)))
        await blocker.entered.wait()
        assert (await supervisor.run("sibling")).value == "sibling"
        if ending == "cancelled":
            child.cancel()
        elif ending == "run_timeout":
            await skip(clock, 100)
        await trio.testing.wait_all_tasks_blocked()
        assert not child.state.is_terminal
        blocker.release.set()
        result = await child.wait()
    assert (result.stop_reason, blocker.has_returned) == (ending, True)


async def test_a_function_can_notice_its_cancellation():
    blocker = Blocker()
    seen = []

    def tool():
        trio.from_thread.check_cancelled()
        blocker.block()
        try:
            trio.from_thread.check_cancelled()
        except trio.Cancelled:
            seen.append("cancelled")
            raise

    async with open_supervisor(runner=ScriptedRunner(relay(Call("tool")))) as supervisor:
        child = supervisor.spawn(Task("task", tools=[tool]))
        await blocker.entered.wait()
        child.cancel()
        blocker.release.set()
    assert (child.result.stop_reason, seen) == ("cancelled", ["cancelled"])


async def test_the_agent_is_torn_down_while_its_tool_still_runs(pi):
    blocker = Blocker()
    script = relay(bash("echo $PPID > pid"), Call("tool"))
    async with pi.open(script) as (supervisor, _):
        child = supervisor.spawn(Task("task", tools=["bash", blocker.tool]))
        await blocker.entered.wait()
        agent = psutil.Process(int(await trio.Path("pid").read_text()))
        child.cancel()
        await trio.to_thread.run_sync(agent.wait, 60)
        assert (alive(agent.pid), child.state.is_terminal) == (False, False)
        blocker.release.set()
    assert child.result.stop_reason == "cancelled"


async def test_the_calls_of_one_message_have_a_thread_each():
    count = 50  # This is more than trio's default limit on threads.
    barrier = threading.Barrier(count, timeout=60)

    def meet() -> int:
        return barrier.wait()

    def script(request):
        return " ".join(request.tool_results) or Reply(calls=[Call("meet")] * count)

    result = await run_one(ScriptedRunner(script), Task("task", tools=[meet]))
    assert sorted(map(int, result.value.split())) == [*range(count)]


async def test_each_function_is_in_a_thread_and_in_the_context_of_its_spawn(pi, kind):
    seen = {"a": set(), "b": set()}

    def task_of(name):
        def note(role):
            seen[name].add((role, TENANT.get(), threading.current_thread() is loops_thread))
            TENANT.set("changed")

        def tool():
            note("tool")

        return Task(
            name,
            tools=["bash", tool],
            approve=lambda request: note("approve") or True,
            on_dialog=lambda dialog: note("on_dialog") or name,
            verify=lambda work: note("verify"),
        )

    loops_thread = threading.current_thread()
    kind = partial(kind, share_extensions=True) if kind is SdkRunner else kind
    script = relay(Call("tool"), bash("ls"))
    async with pi.open(script, kind=kind, extension=ASKS) as (supervisor, _):
        children = []
        for name in seen:
            TENANT.set(name)
            children.append(supervisor.spawn(task_of(name)))
        TENANT.set("later")
    assert [child.result.value for child in children] == ["a", "b"]
    roles = ("tool", "approve", "on_dialog", "verify")
    assert seen == {name: {(role, name, False) for role in roles} for name in seen}


async def test_a_coroutine_that_a_plain_function_returns_is_awaited():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @logged
    async def double(number: int) -> int:
        await trio.lowlevel.checkpoint()
        return 2 * number

    async def refuse(reason):
        await trio.lowlevel.checkpoint()
        return reason

    runner = ScriptedRunner(relay(Call("double", {"number": 2})))
    task = partial(Task, "task", tools=[double])
    assert (await run_one(runner, task())).value == "4"
    assert (await run_one(runner, task(approve=lambda _: refuse("no")))).value == "Denied: no"
    checked = await run_one(runner, task(verify=lambda _: refuse("wrong"), verify_tries=1))
    assert checked.error == "check 1 of 1 failed: wrong"


def generator(question: int):
    yield


async def async_generator(question: int):
    yield


@pytest.mark.parametrize("function", [generator, async_generator, partial(generator)])
@pytest.mark.parametrize("field", ["tools", "verify", "approve", "on_dialog"])
def test_a_generator_is_refused(field, function):
    with pytest.raises(TypeError, match="cannot be a generator"):
        Task("task", **{field: [function] if field == "tools" else function})


@pytest.mark.parametrize("error", [OSError("no"), SystemExit("no")])
async def test_an_error_in_a_thread_is_only_that_calls_error(error):
    def tool():
        raise error

    result = await run_one(ScriptedRunner(relay(Call("tool"))), Task("task", tools=[tool]))
    assert result.value == f"{type(error).__name__}: no"


class Ambiguous:
    """Has no truth value, like an array of NumPy or a column of pandas."""

    def __bool__(self):
        raise ValueError("ambiguous")


@pytest.mark.parametrize(
    "outcome", [0, 1, [], "", False, subprocess.CompletedProcess(["true"], 0), Ambiguous()]
)
async def test_only_none_and_true_pass_a_check(outcome):
    runner = ScriptedRunner({"task": "done"})
    result = await run_one(runner, Task("task", verify=lambda _: outcome, verify_tries=1))
    assert result.stop_reason == "verify_failed"


async def test_a_check_that_returns_numpys_true_is_told_what_passes():
    task = Task("task", verify=lambda _: numpy.bool_(True), verify_tries=1)
    result = await run_one(ScriptedRunner({"task": "done"}), task)
    assert "returned True (numpy.bool), and only None or" in result.error


@pytest.mark.parametrize("name", ["approve", "on_dialog", "verify"])
def test_a_callback_must_take_one_argument(name):
    for function in (lambda: True, lambda name, arguments: True):
        with pytest.raises(TypeError, match=f"{name} must take one argument"):
            Task("task", **{name: function})


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ("é\n".encode(), "é\n"),
        ({"out": b"NaN", "mean": float("nan")}, '{"out": "NaN", "mean": null}'),
        ([b"\x89PNG"], "The tool ran, but returned bytes that are not UTF-8 text."),
    ],
)
async def test_a_tools_bytes_are_text_and_its_numbers_are_json(value, output):
    def tool():
        return value

    result = await run_one(ScriptedRunner(relay(Call("tool"))), Task("task", tools=[tool]))
    assert result.value.strip() == output.strip()


@pytest.mark.parametrize("role", ["tool", "verify"])
async def test_a_function_starts_a_subagent_in_the_slot_of_its_child(role):
    found = []

    def ask(*work):
        found.append(trio.from_thread.run(supervisor.run, "helper"))

    def tool():
        ask()

    fields = {"tools": [tool]} if role == "tool" else {"verify": ask}
    runner = ScriptedRunner(by_prompt({"task": relay(Call("tool", output="ran"))}))
    async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
        result = await supervisor.run(Task("task", **fields))
    assert [(each.value, each.parent) for each in found] == [("helper", result.id)]
    assert (result.state, result.subagent_usage.turns) == ("completed", 1)


async def test_a_cancellation_reaches_a_thread_that_waits_for_its_subagent():
    started = trio.Event()

    def hang(request):
        started.set()
        return Reply(end="hang")

    def tool():
        trio.from_thread.run(supervisor.run, "helper")

    runner = ScriptedRunner(by_prompt({"task": Call("tool"), "helper": hang}))
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(Task("task", tools=[tool]))
        await started.wait()
        child.cancel()
    assert child.result.stop_reason == "cancelled"


async def resumed(verify):
    """Return whether a task with this check takes the result of an earlier call."""
    runner = ScriptedRunner(lambda request: "done")
    async with open_supervisor(runner=runner, store="s.db") as supervisor:
        async with supervisor.map([Task("task", verify=verify)], resume=True) as results:
            [result] = [each async for each in results]
    assert result.state == "completed"
    return result.resumed


class Rules(BaseModel):
    least: int
    api_key: str = ""


def at_least(least):
    return lambda work: len(work.value) >= least


def by_rules(**fields):
    rules = Rules(**fields)
    return lambda work: len(work.value) >= rules.least


async def test_a_resume_tells_lambdas_apart_by_their_code_and_their_closure():
    different = [
        lambda work: len(work.value) > 1,
        lambda work: len(work.value) > 2,
        lambda work: len(work.value) >= 2,
        lambda work: len(work.child_id) >= 2,
        lambda work: all(each != "x" for each in work.value),
        lambda work: all(each != "y" for each in work.value),
        lambda work: bool(work.value.split(sep=None)),
        *(at_least(1), at_least(2)),
        *(by_rules(least=1), by_rules(least=2)),
    ]
    assert [await resumed(each) for each in different] == [False] * len(different)
    same = [lambda work: len(work.value) > 1, at_least(2), by_rules(least=1, api_key="new")]
    assert [await resumed(each) for each in same] == [True] * len(same)


def test_a_lambda_reads_the_same_in_each_process():
    program = """
from nursery_agents._persistence.bound_values import BoundValues
print(BoundValues().read([("verify", lambda work: [a in {"x", "y", "z", "w"} for a in work])]))
"""
    readings = {
        subprocess.check_output(
            [sys.executable, "-c", "\n" * seed + program],
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
        )
        for seed in (1, 2)
    }
    assert len(readings) == 1
