import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import trio

from nursery_agents import (
    Budget,
    ChildRunner,
    Continued,
    Model,
    Persistent,
    Retries,
    SupervisorClosedError,
    Task,
    open_supervisor,
)
from nursery_agents.runners import AutoRunner, RayRunner, SdkRunner, SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import (
    HttpError,
    ScriptedRunner,
    UnscriptedTaskError,
    open_scripted_model,
    override,
)
from tests.command_line import cli, cli_process, results
from tests.support import recall


class Forbidden(ChildRunner):
    name = "forbidden"

    def open(self, launch):
        raise AssertionError("the program's own runner was used")


def answering(text):
    return lambda request: text


def real():
    """Return a runner that stands for a program's real runner."""
    return ScriptedRunner(answering("real"))


async def ask(task="task", **options):
    async with open_supervisor(**options) as supervisor:
        return await supervisor.run(task)


async def resume(keys, **options):
    """Resume a batch in the store "s.db". Return each answer, and whether it is an earlier one."""
    tasks = [Task("task", key=key) for key in keys]
    async with open_supervisor(runner=real(), store="s.db", **options) as supervisor:
        async with supervisor.map(tasks, resume=True, changed="keep", ordered=True) as found:
            return [(result.value, result.resumed) async for result in found]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "runner", [lambda: None, SubprocessRunner, SdkRunner, AutoRunner, RayRunner, Forbidden]
)
async def test_any_runner_plays_the_script(runner):
    with override({"task": "played"}):
        result = await ask(runner=runner())
    assert (result.value, result.runtime) == ("played", "scripted")


async def test_models_keys_fallbacks_and_budgets_reach_no_server():
    def script(request):
        return HttpError(402, "no credit") if request.model == "first" else "played"

    async with open_scripted_model(answering("real")) as server:
        model = Model("first", base_url=server.base_url, api_key=server.api_key)
        with override(script) as played:
            task = Task("task", model=model, retries=Retries(1, fallback_models=["second"]))
            result = await ask(task, budget=Budget(cost=1))
    assert result.value == "played"
    assert [request.model for request in played.requests] == ["first", "second"]
    assert server.requests == []


async def test_the_runners_secrets_and_agent_files_still_count(tmp_path):
    secret = "made-up-0123456789-key"
    for folder, name in [("config", "users"), (".pi", "projects")]:
        (tmp_path / folder / "agents").mkdir(parents=True)
        text = f"---\nname: {name}\ndescription: d\n---\nBe the {name}."
        (tmp_path / folder / "agents" / f"{name}.md").write_text(text)
    env = {"MY_API_KEY": secret, "PI_CODING_AGENT_DIR": str(tmp_path / "config")}
    runner = SubprocessRunner(args=["--approve"], env=env)
    with override(lambda request: f"{request.system_prompt} {secret}"):
        for name in ["users", "projects"]:
            answer = (await ask(Task("task", agent=name), runner=runner)).value
            assert answer.startswith(f"Be the {name}.")
            assert secret not in answer


def test_a_thread_that_began_before_the_block_plays_the_script():
    async def program():
        return (await ask(runner=real())).value

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(trio.run, program).result() == "real"
        with override(answering("played")):
            assert pool.submit(trio.run, program).result() == "played"
        assert pool.submit(trio.run, program).result() == "real"


async def test_real_and_scripted_results_and_spending_never_meet():
    budget = Budget(turns=3)
    assert await resume(["a"], budget=budget) == [("real", False)]
    before = files()
    made_before = Store("s.db")
    with override(answering("played")):
        assert await resume(["a", "b"], budget=budget) == [("played", False)] * 2
        assert await resume(["a", "b"], budget=budget) == [("played", True)] * 2
        made_inside = Store(Store("s.db"))
        for store in [made_before, made_inside, Store(made_inside.path), Store("sub/../s.db")]:
            assert [each.value for each in await store.results(batch="default")] == ["played"] * 2
        assert await Store("other.db").children() == []
    assert files() == before
    assert await resume(["a", "b"], budget=budget) == [("real", True), ("real", False)]
    assert [each.value for each in await made_inside.results(batch="default")] == ["real"] * 2


async def test_sessions_last_for_the_block_and_touch_no_file(tmp_path):
    session = Persistent("talk", tmp_path)
    session.session_file.write_text('{"type": "session"}\n')
    before = files()
    with override(recall):
        await ask(Task("one", context=session))
        assert (await ask(Task("two", context=session))).value == "one|two"
    with override(recall):
        assert (await ask(Task("three", context=session))).value == "three"
    assert files() == before


async def test_a_scripted_child_cannot_be_continued_for_real():
    with override({"task": HttpError(402, "no credit")}):
        scripted = await ask(store="s.db")
    result = await ask(Task("more", context=Continued(scripted.id)), runner=real(), store="s.db")
    assert result.stop_reason == "session_error"


async def test_a_supervisor_from_before_the_block_is_refused_and_keeps_its_store():
    async with open_supervisor(runner=real(), store="s.db") as supervisor:
        earlier = supervisor.spawn("task")
        with override(answering("played")):
            with pytest.raises(SupervisorClosedError, match=r"opened before testing\.override"):
                supervisor.spawn("task")
            with pytest.raises(SupervisorClosedError, match=r"opened before testing\.override"):
                supervisor.map(["task"], resume=True)
            await earlier.wait()
        await supervisor.run("task")
    stored = [await Store("s.db").result(each.id) for each in await Store("s.db").children()]
    assert [result.value for result in stored] == ["real", "real"]


async def test_a_supervisor_that_outlives_the_block_finishes_and_takes_no_more(temp_root):
    async with AsyncExitStack() as stack:
        with override(answering("played")):
            opening = open_supervisor(runner=Forbidden(), store="s.db")
            supervisor = await stack.enter_async_context(opening)
            child = supervisor.spawn("task")
        with override({}), pytest.raises(SupervisorClosedError, match="that has ended"):
            supervisor.spawn("task")
        result = await child.wait()
    assert (result.value, result.stored) == ("played", True)
    assert files() == {}
    assert list(temp_root.iterdir()) == []


async def test_an_inner_block_has_its_own_stores_and_lends_its_script_to_open_supervisors():
    with override(answering("outer")) as outer:
        assert await resume(["a"]) == [("outer", False)]
        async with open_supervisor(store="service.db") as service:
            with override(answering("inner")) as inner:
                assert await resume(["a"]) == [("inner", False)]
                result = await service.run("task")
                assert (await Store("service.db").result(result.id)).value == "inner"
            assert (await service.run("task")).value == "outer"
        assert await resume(["a"]) == [("outer", True)]
    assert (len(outer.requests), len(inner.requests)) == (2, 2)


async def test_an_unscripted_task_raises_and_all_is_restored():
    before = dict(os.environ)
    with pytest.raises(UnscriptedTaskError), override({}):
        await ask(runner=real())
    assert dict(os.environ) == before
    assert (await ask(runner=real())).value == "real"
    assert Store("s.db").path == Path("s.db").absolute()


async def test_blocks_may_end_in_any_order():
    first, second = override(answering("first")), override(answering("second"))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert (await ask(runner=real(), store="s.db")).value == "second"
    assert (await ask(runner=real())).value == "real"


async def test_a_detached_child_is_refused():
    with override({}):
        with pytest.raises(ValueError, match=r"script of testing\.override\(\) cannot follow"):
            await ask(Task("task", context=Persistent("a"), on_shutdown="detach"), store="s.db")
        with pytest.raises(ValueError, match="cannot follow"):
            await cli("run", "task", "--detach")


async def test_the_command_line_plays_in_this_process_and_is_refused_in_another(model):
    Path("rows.txt").write_text("a\nb\n")
    spilled = Path("out.jsonl.unstored")
    spilled.write_text(json.dumps({"schema": 2, "rows": {}}) + "\n")
    batch = ["batch", "rows.txt", "-o", "out.jsonl"]
    async with model(answering("real")) as server:
        with override(answering("played")) as played:
            assert (await cli("run", "task"))[:2] == (0, "played\n")
            assert (await cli(*batch))[0] == 0
            assert (await cli(*batch, "--resume"))[0] == 0
            assert len(await Store().children()) == len(played.requests) == 3
            code, _, error = await cli_process("run", "task")
    assert code == 1
    assert "started inside testing.override()" in error
    assert "Traceback" not in error
    assert [row["resumed"] for row in results(Path("out.jsonl").read_text())] == [True, True]
    assert server.requests == []
    assert await Store().children() == []
    assert spilled.exists()


async def test_a_process_that_outlives_the_block_is_no_longer_refused(monkeypatch):
    with override({}):
        inherited = os.environ["NURSERY_AGENTS_OVERRIDE"]
    monkeypatch.setenv("NURSERY_AGENTS_OVERRIDE", inherited)
    assert (await ask(runner=real())).value == "real"


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="a mapping or a function, not a str"):
        override("answer")
    with pytest.raises(TypeError, match="not callable"):  # As a decorator, it would end too soon.
        override({})(ask)
    with override({}) as block, pytest.raises(RuntimeError, match="entered before"), block:
        pass
