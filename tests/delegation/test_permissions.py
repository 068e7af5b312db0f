"""A child's set-up, checks and subagents are held to what the child may do."""

import os
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from nursery_agents import Budget, Persistent, Task, Worktree, events, open_supervisor
from nursery_agents.runners import AutoRunner, RayRunner, SdkRunner, SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import Call, Reply, ScriptedRunner, open_scripted_model
from tests.command_line import cli
from tests.pi.set_up import set_models, write
from tests.ray_cluster import ON_RAY
from tests.support import (
    ANSWER,
    bash,
    by_prompt,
    fake,
    fake_command,
    git,
    obey,
    relay,
    run_one,
    subagent,
    until,
    using,
    wait_for_orphans,
)
from tests.workspace.support import show

TOKEN = "made-up-token-91c4e07b55d2"
CALLS_HELPER = relay(Call("helper"))
EXTENDED = pytest.mark.extended
# The supervisor keeps these rules whatever the runner, so `make test` needs no Pi for them.
ON_EACH_RUNNER = pytest.mark.parametrize(
    "kind",
    [
        ScriptedRunner,
        pytest.param(SubprocessRunner, marks=EXTENDED),
        pytest.param(SdkRunner, marks=EXTENDED),
    ],
)
# For a feature that no other test has on real Pi, `make test` adds a shared host.
ALSO_ON_A_HOST = pytest.mark.parametrize(
    "kind", [ScriptedRunner, pytest.param(SubprocessRunner, marks=EXTENDED), SdkRunner]
)


@pytest.fixture(params=[pytest.param(SubprocessRunner, marks=EXTENDED), SdkRunner])
def kind(request):
    """Give `make test` only the shared host, on which a parent and its subagents boot Pi once."""
    return request.param


@asynccontextmanager
async def open_on(kind, pi, script, **options):
    """Like `pi.open`, but `kind` may also be `ScriptedRunner`."""
    if kind is not ScriptedRunner:
        async with pi.open(script, kind=kind, **options) as opened:
            yield opened
        return
    model = SimpleNamespace(agent_dir=Path(os.environ["PI_CODING_AGENT_DIR"]), requests=[])

    def record(request):
        model.requests.append(request)
        return script(request)

    async with open_supervisor(runner=ScriptedRunner(record), **options) as supervisor:
        yield supervisor, model


def helper_of(supervisor, task):
    async def helper() -> str:
        return (await supervisor.run(task)).value

    return helper


def write_agent(model, name, front_matter):
    write(model.agent_dir / "agents" / f"{name}.md", f"---\n{front_matter}\n---\n")


@pytest.mark.usefixtures("repository")
async def test_a_python_tools_subagent_has_its_parents_approval_folder_and_env(
    pi, kind, monkeypatch
):
    monkeypatch.setenv("PROD_TOKEN", TOKEN)
    hidden, asked = {"PROD_TOKEN": None}, []
    on_task, on_runner = (hidden, {}) if kind is SubprocessRunner else ({}, hidden)

    async def approve(request):
        asked.append(request.name)
        return "rm" not in request.arguments.get("command", "")

    below = relay(bash("rm a.txt"), bash("echo new > new.txt; echo ${PROD_TOKEN-unset}"))
    script = by_prompt({"task": CALLS_HELPER, "below": below})
    async with pi.open(script, kind=kind, env=on_runner) as (supervisor, _):
        tools = [helper_of(supervisor, "below")]
        task = Task("task", tools=tools, approve=approve, env=on_task, worktree=Worktree())
        result = await supervisor.run(task)
    assert (result.value, asked) == ("unset\n", ["helper", "bash", "bash"])
    assert (show(result.changes, "new.txt"), result.changes.files) == ("new", 1)
    assert git("status", "--porcelain") == ""


@pytest.mark.usefixtures("repository")
async def test_a_subagents_own_values_win_and_its_env_is_laid_over_its_parents(pi, monkeypatch):
    monkeypatch.setenv("PROD_TOKEN", TOKEN)

    async def only_helper(request):
        return request.name == "helper"

    async def anything(request):
        return True

    command = "$ echo $PWD $A $B ${PROD_TOKEN-unset} ${NURSERY_AGENTS_WORKTREE-none}"
    own = Task(command, cwd=Path.cwd(), env={"B": "own"}, tools=["bash"], approve=anything)
    async with pi.open(by_prompt({"task": CALLS_HELPER})) as (supervisor, _):
        env, tools = {"A": "a", "B": "b", "PROD_TOKEN": None}, ["ls", helper_of(supervisor, own)]
        task = Task("task", tools=tools, approve=only_helper, env=env, worktree=Worktree())
        assert (await supervisor.run(task)).value == f"{Path.cwd()} a own unset none\n"


async def test_a_subagent_has_its_parents_tools_and_model_unless_its_agent_chooses(pi, kind):
    async with pi.open(by_prompt({"task": CALLS_HELPER}), kind=kind) as (supervisor, model):
        set_models(model, "scripted-1", "other")
        write_agent(model, "plain", "description: It chooses nothing")
        write_agent(model, "no-ls", "disallowedTools: ls")
        write_agent(model, "writer", "tools: write\nmodel: scripted/scripted-1")
        for agent, tools, model_id in [
            (None, ["ls", "read"], "other"),
            ("plain", ["ls", "read"], "other"),
            ("no-ls", ["read"], "other"),
            ("writer", ["write"], "scripted-1"),
        ]:
            earlier = len(model.requests)
            helper = helper_of(supervisor, Task("below", agent=agent))
            task = Task("task", tools=["read", "ls", helper], model="scripted/other")
            assert (await supervisor.run(task)).value == "below"
            _, below, _ = model.requests[earlier:]
            assert (sorted(below.tools), below.model) == (tools, model_id), agent


async def test_a_checks_subagent_is_held_to_the_parents_named_agent(pi, kind):
    async def review(work):
        return (await supervisor.run("review")).value == "review"

    async with pi.open(obey, kind=kind) as (supervisor, model):
        write_agent(model, "reader", "tools: read")
        write_agent(model, "editor", "disallowedTools: bash, write")
        for agent, tools in [("reader", ["read"]), ("editor", ["edit", "read"])]:
            earlier = len(model.requests)
            (await supervisor.run(Task("task", agent=agent, verify=review))).check()
            assert [sorted(each.tools) for each in model.requests[earlier:]] == [tools, tools]


async def test_a_subagents_session_keeps_its_model_and_a_new_session_inherits_it(pi, kind):
    async def review(work):
        for name in ("old", "new"):
            (await supervisor.run(Task(name, context=Persistent(name)))).check()

    async with pi.open(obey, kind=kind) as (supervisor, model):
        set_models(model, "scripted-1", "other")
        await supervisor.run(Task("old", context=Persistent("old")))
        task = Task("task", model="scripted/other", tools=["read"], verify=review)
        (await supervisor.run(task)).check()
    assert [(r.prompt, r.model, r.tools) for r in model.requests[2:]] == [
        ("old", "scripted-1", ("read",)),
        ("new", "other", ("read",)),
    ]


@ALSO_ON_A_HOST
async def test_a_model_cannot_win_tools_by_giving_a_subagent_only_a_python_tool(pi, kind):
    script = by_prompt(
        {"task": relay(subagent("middle", tools=["helper"])), "middle": CALLS_HELPER}
    )
    async with open_on(kind, pi, script) as (supervisor, model):
        task = Task("task", tools=["read", helper_of(supervisor, "below")], delegate=True)
        (await supervisor.run(task)).check()
    assert [r.tools for r in model.requests if r.prompt == "below"] == [("read",)]


async def test_a_subagent_of_approve_has_no_tools_that_would_need_approving(pi, kind):
    async def approve(request):
        return (await supervisor.run("yes")).value == "yes"

    async with pi.open(obey, kind=kind) as (supervisor, model):
        assert (await supervisor.run(Task("$ echo ran", approve=approve))).value == "ran\n"
    assert [r.tools for r in model.requests if r.prompt == "yes"] == [()]


async def test_a_map_and_a_conversation_inherit_too(tmp_path):
    folder = tmp_path / "there"
    folder.mkdir()
    seen = []

    async def helper() -> str:
        async with supervisor.map(["below"]) as mapped:
            seen.extend([result async for result in mapped])
        async with supervisor.conversation() as conversation:
            seen.append(await conversation.send("below").wait())
        return "done"

    runner = ScriptedRunner(by_prompt({"task": CALLS_HELPER}))
    async with open_supervisor(runner=runner, store="store.db") as supervisor:
        task = Task("task", cwd=folder, env={"A": None}, tools=["read", helper], isolated=True)
        (await supervisor.run(task)).check()
    inherited = [(r.task.cwd, r.task.env_names, r.task.tools, r.task.isolated) for r in seen]
    assert inherited == [(str(folder), ("A",), ("read",), True)] * 2


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(SubprocessRunner, marks=EXTENDED),
        pytest.param(SdkRunner, marks=EXTENDED),
        AutoRunner,
        pytest.param(RayRunner, marks=ON_RAY),
    ],
)
async def test_the_set_up_and_the_check_get_the_runners_env(pi, kind, monkeypatch, request):
    monkeypatch.setenv("DB", "prod")
    monkeypatch.setenv("PROD_TOKEN", TOKEN)
    monkeypatch.setenv("OSC7577_TOKEN", TOKEN)
    show_env = 'echo "$DB ${PROD_TOKEN-unset}$OSC7577_TOKEN"'
    task = Task(
        "task",
        worktree=Worktree(setup=f"{show_env} > from-set-up"),
        verify=f"cat from-set-up; {show_env}; exit 1",
        verify_tries=2,
    )
    async with open_scripted_model(obey) as model:
        env = {**model.env, "DB": "test", "PROD_TOKEN": None}
        if kind is RayRunner:
            address = request.getfixturevalue("cluster").address
            local = SubprocessRunner(pi.command, env=env)
            runner = RayRunner(address, runner=local, forward_env=["DB", "PROD_TOKEN"])
        else:
            runner = kind(pi.command, env=env)
        await run_one(runner, task)
    assert "\n\ntest unset\ntest unset\n(exit code 1)" in model.requests[-1].user_messages[-1]


@pytest.mark.parametrize("name", ["allow_commands", "isolated", "delegate"])
@pytest.mark.parametrize("value", ["false", 0])
def test_a_switch_must_be_a_bool(name, value):
    with pytest.raises(TypeError, match=f"{name} must be True or False"):
        Task("task", **{name: value})


@pytest.mark.parametrize("name", ["A,B", "DB_*"])
def test_a_name_that_would_unset_nothing_is_refused(name):
    with pytest.raises(ValueError, match="would unset nothing"):
        Task("task", env={name: None})


async def test_unset_env_takes_a_list():
    source = "accept(); say(' '.join(os.getenv(n, 'unset') for n in 'ABC')); settle(); serve()"
    env = {**using(fake_command(source)), **dict.fromkeys("ABC", "x")}
    run = ["run", "--quiet", "--runtime", "subprocess", "--unset-env", "A, B", "task"]
    assert await cli(*run, env=env) == (0, "unset unset x\n", "")


@ON_EACH_RUNNER
async def test_a_check_may_have_the_same_named_agent_review_the_work(pi, kind):
    async def review(work):
        return (await supervisor.run(Task("review", agent="named"))).value == "review"

    async with open_on(kind, pi, obey) as (supervisor, model):
        write_agent(model, "named", "tools: read")
        assert (await supervisor.run(Task("task", agent="named", verify=review))).value == "task"


@ALSO_ON_A_HOST
async def test_a_verify_function_lends_its_slot_to_the_review_that_it_runs(pi, kind):
    async def verify(work):
        review = await supervisor.run(f"review of {work.value}")
        return review.parent == work.child_id

    async with open_on(kind, pi, obey, max_concurrency=2) as (supervisor, _):
        children = [supervisor.spawn(Task(f"work {n}", verify=verify)) for n in range(3)]
    assert [(c.result.state, c.result.subagent_usage.turns) for c in children] == [
        ("completed", 1)
    ] * 3


async def test_eight_workers_and_their_reviews_keep_to_the_limit(autojump_clock):
    async def verify(work):
        supervisor.spawn("in the background")
        return (await supervisor.run("review")).value == "ok"

    runner = ScriptedRunner(lambda request: Reply("ok", delay=10))
    async with open_supervisor(runner=runner, max_concurrency=8) as supervisor:
        children = [supervisor.spawn(Task("work", verify=verify)) for _ in range(8)]
    assert {(c.state, c.usage.turns) for c in children} == {("completed", 3)}
    assert 30 <= trio.current_time() <= 40  # There are 24 replies of 10 s, eight at a time.


@ALSO_ON_A_HOST
async def test_a_named_agents_turn_limit_is_a_budget(pi, kind):
    async with open_on(kind, pi, relay(*[bash("true")] * 9)) as (supervisor, model):
        write_agent(model, "brief", "maxTurns: 2")
        result = await supervisor.run(Task("task", agent="brief"))
        assert (result.stop_reason, result.usage.turns) == ("budget_exceeded", 2)
        result = await supervisor.run(Task("task", agent="brief", budget=Budget(turns=3)))
        assert (result.stop_reason, result.usage.turns) == ("budget_exceeded", 3)


def detached(name, **fields):
    return Task(name, context=Persistent(name), on_shutdown="detach", **fields)


@pytest.mark.usefixtures("orphanage")
@pytest.mark.parametrize(("count", "turns"), [(1, 2), pytest.param(2, 6, marks=EXTENDED)])
async def test_detached_children_take_what_is_left_of_the_budget_along(pi, count, turns):
    os.mkfifo("go")

    def script(request):
        if request.prompt == "first":
            return "done"
        return bash("true" if request.turn else "read < go") if request.turn < 9 else "done"

    async with open_scripted_model(script) as model:
        options = {"store": "store.db", "budget": Budget(turns=1 + turns)}
        async with open_supervisor(runner=model.runner(pi.command), **options) as supervisor:
            await supervisor.run("first")
            children = []
            for number in range(count):
                children.append(supervisor.spawn(detached(f"s{number}")))
                await until(children[-1], events.ToolStarted)
        async with await trio.open_file("go", "r+b", buffering=0) as go:
            await go.write(b"\n" * count)
            async with open_supervisor(store="store.db") as supervisor:
                ends = [await (await supervisor.attach(each.id)).wait() for each in children]
        await trio.to_thread.run_sync(wait_for_orphans)
    assert [(end.stop_reason, end.usage.turns) for end in ends] == [
        ("budget_exceeded", turns // count)
    ] * count


@EXTENDED
@pytest.mark.usefixtures("orphanage")
async def test_detached_children_and_their_starter_share_its_tasks_budget(pi):
    children = []

    async def helper() -> str:
        children.extend(supervisor.spawn(detached(f"s{number}")) for number in range(2))
        return "started"

    def script(request):
        is_first = (request.prompt, request.turn) == ("task", 0)
        return Call("helper") if is_first else bash("true") if request.turn < 20 else "done"

    async with pi.open(script, store="store.db") as (supervisor, _):
        task = Task("task", tools=["bash", helper], budget=Budget(turns=9))
        ends = [await supervisor.run(task), *[await child.wait() for child in children]]
    await trio.to_thread.run_sync(wait_for_orphans)
    assert {end.stop_reason for end in ends} == {"budget_exceeded"}
    assert [end.usage.turns for end in ends] == [3, 4, 2]


@pytest.mark.usefixtures("repository")
async def test_a_detached_child_is_refused_if_it_could_not_be_held_to_its_starter():
    async def approve(request):
        return True

    async def verify(work):
        supervisor.spawn(detached("s"))

    async with open_supervisor(runner=fake(ANSWER), store="../store.db") as supervisor:
        for fields, words in [
            ({"worktree": Worktree()}, "would outlive the worktree"),
            ({"approve": approve}, "takes no Python tool, approve"),
        ]:
            result = await supervisor.run(Task("task", verify=verify, verify_tries=1, **fields))
            assert words in result.error
    assert len(await Store("../store.db").children()) == 2
