"""A child runs on the model that was asked for, at the level that was asked for, or not at all."""

import json

from nursery_agents import Forked, Persistent, Task
from nursery_agents.pi.sessions import make_ready, write_fork
from nursery_agents.testing import Call
from tests.command_line import cli
from tests.pi.set_up import (
    HOST,
    assert_refused,
    on_either,
    set_models,
    trust,
    write,
)
from tests.support import by_prompt, obey, relay, remarks


def name_model(request):
    return request.model


@on_either(sample=HOST)
async def test_a_name_with_a_slash_is_exact_and_a_bare_name_is_a_search(pi, kind):
    async with pi.open(name_model, kind=kind) as (supervisor, model):
        thinker = {"id": "big-2-pro", "reasoning": True}
        set_models(model, "large", thinker, "lab/small:8b")
        for name in ["scripted/l", "scripted/big-2", "scripted/big-2:high", "lab/small"]:
            assert_refused(await supervisor.run(Task("task", model=name)), "must be exact")
        assert model.requests == []
        for name, taken in {
            "Scripted/Big-2-Pro:high": "big-2-pro",
            "scripted/lab/small:8b": "lab/small:8b",
            "lab/small:8b": "lab/small:8b",
            "scripted/unlisted": "unlisted",
            "big-2": "big-2-pro",
        }.items():
            assert (await supervisor.run(Task("task", model=name))).value == taken


@on_either(sample=HOST)
async def test_a_lost_default_does_not_become_another_model(pi, kind):
    cases = [
        ({"defaultModel": "big-2"}, None),
        ({"enabledModels": ["gone/*"], "defaultModel": None}, None),
        ({"enabledModels": ["scripted/gone", "big-2-pro"], "defaultModel": "gone"}, None),
        ({}, {"defaultModel": "gone"}),
    ]
    async with pi.open(name_model, kind=kind) as (supervisor, model):
        set_models(model, "scripted-1", "big-2-pro")
        file = model.agent_dir / "settings.json"
        defaults = json.loads(file.read_text())
        for user, project in cases:
            write(file, defaults | user)
            if project:
                write(".pi/settings.json", project)
                trust(model, ".")
            assert_refused(await supervisor.run("task"), "Pi took scripted/")
    assert model.requests == []


async def test_an_extension_may_replace_the_default_but_not_a_named_model(pi):
    extension = """
    pi.on("session_start", (_, ctx) => pi.setModel(ctx.modelRegistry.find("scripted", "other")));
    """
    async with pi.open(name_model, extension=extension) as (supervisor, model):
        set_models(model, "scripted-1", "other")
        assert (await supervisor.run("task")).value == "other"
        assert_refused(await supervisor.run(Task("task", model=model.name)), "scripted/other")


@on_either(sample=HOST)
async def test_a_history_goes_to_no_other_model_unless_the_task_names_it(pi, kind):
    async with pi.open(name_model, kind=kind) as (supervisor, model):
        set_models(model, "scripted-1", "private")
        session = Persistent("s")
        await supervisor.run(Task("task", context=session, model="scripted/private"))
        assert (await supervisor.run(Task("more", context=session))).value == "private"
        set_models(model, "scripted-1")
        for context in [session, session, Forked(session.session_file)]:
            result = await supervisor.run(Task("more", context=context))
            assert_refused(result, "scripted/private is not available", "session_error")
        assert len(model.requests) == 2
        named = await supervisor.run(Task("more", context=session, model=model.name))
        assert named.value == "scripted-1"


def test_a_session_remembers_the_model_of_its_active_branch(tmp_path):
    def answer(name, parent):
        message = {"role": "assistant", "provider": "p", "model": name}
        return {"type": "message", "id": name, "parentId": parent, "message": message}

    entries = [
        {"type": "session", "id": "s", "version": 3},
        {"type": "model_change", "id": "0", "parentId": None, "provider": "v", "modelId": "auto"},
        answer("kept", "0"),
        answer("abandoned", "kept"),
        {"type": "label", "id": "1", "parentId": "kept"},
    ]
    file = tmp_path / "s.jsonl"
    write(file, "\n".join(map(json.dumps, entries)) + '\n{"torn')
    assert write_fork(file, tmp_path / "fork", tmp_path).model == ("p/kept", "v/auto")
    assert make_ready(Persistent(file), tmp_path).model == ("p/kept", "v/auto")


@on_either(sample=HOST)
async def test_a_thinking_level_that_the_model_lacks(pi, kind):
    async with pi.open(obey, kind=kind) as (supervisor, model):
        plain = {"id": "scripted-1", "reasoning": False}
        set_models(model, plain, {"id": "thinker", "reasoning": True})
        for fields in [{"thinking": "high"}, {"model": "scripted/scripted-1:high"}]:
            result = await supervisor.run(Task("task", **fields))
            assert_refused(result, "no thinking level 'high', and Pi took 'off'")
        assert model.requests == []
        (await supervisor.run(Task("task", model="scripted/thinker", thinking="high"))).check()
        agent = "---\nname: deep\ndescription: Thinks.\nthinking: high\n---\n"
        write(model.agent_dir / "agents/deep.md", agent)
        child = supervisor.spawn(Task("task", agent="deep"))
        assert "no thinking level 'high'" in (await remarks(child))[0]
    assert child.result.value == "task"


@on_either(sample=HOST)
async def test_a_level_from_a_parents_agent_file_does_not_refuse_a_subagent(pi, kind):
    async def ask() -> str:
        """Run a subagent."""
        return (await supervisor.run("child")).value

    async with pi.open(by_prompt({"parent": relay(Call("ask"))}), kind=kind) as (supervisor, model):
        agent = "---\nname: deep\ndescription: Thinks.\nthinking: high\n---\n"
        set_models(model, {"id": "scripted-1", "reasoning": False})
        write(model.agent_dir / "agents/deep.md", agent)
        assert (await supervisor.run(Task("parent", agent="deep", tools=[ask]))).value == "child"


async def test_the_plan_says_what_a_bare_name_stands_for(model):
    rows = "".join(json.dumps({"prompt": "a", "model": name}) + "\n" for name in ["big-2", "zzzz"])
    async with model(obey) as served:
        set_models(served, "big-2-pro")
        _, out, err = await cli("batch", "--dry-run", stdin=rows.encode())
    assert "big-2, which is scripted/big-2-pro; zzzz, for which Pi found no model" in out + err
    assert served.requests == []
