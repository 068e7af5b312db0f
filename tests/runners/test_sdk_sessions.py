"""Where Pi's SDK differs from its command line, and what sessions in one process could share."""

import gc
import json
import re
import weakref
from itertools import groupby
from pathlib import Path

import pytest
import trio

from nursery_agents import Budget, Task, events
from nursery_agents.runners import Graces, SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, HttpError, Reply
from tests.runners.sampling import sampled_on
from tests.support import (
    PIXEL,
    bash,
    collect,
    hanging,
    obey,
    remarks,
    run_one,
    until,
    write_extension,
    write_program,
)

SHARED = {"kind": SdkRunner, "share_extensions": True}


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def write_project_extension():
    Path(".pi/extensions").mkdir(parents=True)
    marker = json.dumps(str(Path("loaded").absolute()))
    Path(".pi/extensions/e.js").write_text(
        f'import fs from "node:fs"; export default () => fs.writeFileSync({marker}, "");'
    )


async def test_events_and_messages_are_those_of_a_subprocess(pi):
    Path("AGENTS.md").write_text("PROJECT RULES")
    calls = [Call("read", {"path": "AGENTS.md"})]
    script = {"task": [HttpError(429), Reply("Reading.", calls=calls), bash("echo a"), "Done."]}
    task, seen = Task("task", system_prompt="AGENTS.md"), []
    for kind in (SubprocessRunner, SdkRunner):
        async with pi.open(script, kind=kind) as (supervisor, model):
            (model.agent_dir / "APPEND_SYSTEM.md").write_text("USER RULES")
            child = supervisor.spawn(task)
            stream = await collect(child.events())
        fields = ("type", "name", "text", "preview", "state", "usage", "arguments", "is_error")
        shapes = [[getattr(event, name, None) for name in fields] for event in stream]
        prompt = model.requests[-1].system_prompt
        counts = [prompt.count(text) for text in ("PROJECT RULES", "USER RULES", "\n\nAGENTS.md")]
        contents = [message["content"] for message in child.result.messages]
        updates = [shape for shape in shapes if shape[0] == "tool_updated"]
        rest = [shape for shape in shapes if shape[0] != "tool_updated"]
        seen.append((rest, updates[-1], contents, model.requests[-1].tools, counts))
    assert seen[1] == seen[0]
    assert seen[1][-1] == [1, 1, 1]


async def test_a_host_joins_deltas_and_keeps_their_place_among_events(pi):
    words = [f"word{number} " for number in range(300)]
    script = {"task": [Reply(words, calls=[Call("read", {"path": "."})]), Reply(["Do", "ne."])]}
    async with pi.open(script, kind=SdkRunner) as (supervisor, _):
        stream = await collect(supervisor.spawn("task").events())
    runs = [list(run) for kind, run in groupby(stream, type) if kind is events.TextDelta]
    assert ["".join(each.text for each in run) for run in runs] == ["".join(words), "Done."]
    assert len(runs[0]) < len(words)


async def test_a_project_is_trusted_only_on_the_users_word(pi):
    write_project_extension()
    async with pi.open(obey, **SHARED) as (supervisor, model):
        child = supervisor.spawn("task")
        assert "is not trusted" in (await remarks(child))[0]
        assert (child.state, Path("loaded").exists()) == ("completed", False)
        (model.agent_dir / "trust.json").write_text(json.dumps({str(Path.cwd()): True}))
        (await supervisor.run("task")).check()
        assert Path("loaded").exists()


async def test_an_extension_that_would_load_is_refused_unless_it_is_turned_off(pi):
    write_project_extension()
    result, requests = await pi.run(obey, kind=SdkRunner, args=["--approve"])
    assert (result.stop_reason, requests) == ("spawn_error", [])
    assert re.search("e.js would load .* share_extensions=True", result.error)
    result, _ = await pi.run(obey, kind=SdkRunner, args=["--approve", "--no-extensions"])
    assert (result.state, Path("loaded").exists()) == ("completed", False)


async def test_mcp_servers_count_as_extensions(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        (model.agent_dir / "mcp.json").write_text('{"mcpServers": {"a": {"command": "true"}}}')
        assert "mcp.json would load" in (await supervisor.run("task")).error


async def test_a_shared_extension_that_cannot_be_honoured_is_refused(pi):
    extensions = {
        "decides on project trust": 'pi.on("project_trust", () => ({ trusted: "no" }));',
        "boom": 'throw new Error("boom");',
        "replaces bash": (
            'pi.on("session_start", () => pi.registerTool({ name: "bash", label: "b", '
            'description: "d", parameters: { type: "object" }, execute: async () => ({}) }));'
        ),
    }
    write_project_extension()
    async with pi.open(obey, **SHARED) as (supervisor, model):
        for number, (words, extension) in enumerate(extensions.items()):
            write_extension(model, extension)
            # A host loads each path only once.
            folder = model.agent_dir / "extensions"
            file = (folder / "test.js").rename(folder / f"{number}.js")
            result = await supervisor.run("task")
            file.unlink()
            assert (result.stop_reason, words in result.error) == ("spawn_error", True)
    assert model.requests == []


async def test_tasks_that_a_host_cannot_honour_are_refused_before_any_model_call(pi):
    tasks = {
        "is isolated": Task("task", isolated=True),
        "its own environment": Task("task", env={"A": "secret"}),
        "can delegate": Task("task", tools=["subagent"]),
        "did you mean 'bash'": Task("task", tools=["Bash"]),
        "nobody/nothing": Task("task", model="nobody/nothing"),
        "no such working folder": Task("task", cwd="missing"),
        "may be from llama.cpp": Task("task", model="scripted-1"),
    }
    async with pi.open(obey, kind=SdkRunner, env={"LLAMA_BASE_URL": "set"}) as (
        supervisor,
        model,
    ):
        for words, task in tasks.items():
            result = await supervisor.run(task)
            assert (result.stop_reason, words in result.error) == ("spawn_error", True)
    assert model.requests == []


async def test_a_wrapper_and_unknown_arguments_are_refused(pi):
    wrapper = write_program(Path("pi").absolute(), 'exec "$@"')
    assert "not Pi's own script" in (await run_one(SdkRunner([wrapper, *pi.command]))).error
    assert "--verbose" in (await run_one(SdkRunner([*pi.command, "--verbose"]))).error
    for args in (["--api-key=secret"], ["--api-key", "secret"], ["-e", "secret.js"]):
        with pytest.raises(ValueError, match="Use AutoRunner") as caught:
            SdkRunner(args=args)
        assert "secret" not in str(caught.value)


async def test_pi_is_found_through_npms_link_with_node_on_the_path(pi, monkeypatch):
    node, link = pi.command
    monkeypatch.setenv("PATH", f"{Path(link).parent}:{Path(node).parent}")
    result = await run_one(SdkRunner())
    assert (result.stop_reason, "nursery-agents pi" in result.error) == ("prompt_rejected", True)


@pytest.mark.extended
async def test_a_run_that_begins_after_its_child_was_cancelled_reaches_no_model(pi):
    # The hook lets the prompt go on only when the session is being shut down.
    extension = """
    const shutDown = Promise.withResolvers();
    pi.on("input", async (event, ctx) => {
      if (event.text === "late") { ctx.ui.notify("holding"); await shutDown.promise; }
    });
    pi.on("session_shutdown", shutDown.resolve);
    """
    graces = Graces(abort=0.2, exit=1000)
    async with pi.open(obey, extension=extension, graces=graces, **SHARED) as (supervisor, model):
        sibling, late = await hanging(supervisor), supervisor.spawn("late")
        await until(late, events.Diagnostic)
        late.cancel()
        await late.wait()
        (await supervisor.run("meanwhile")).check()
        assert [request.prompt for request in model.requests] == ["hang", "meanwhile"]
        sibling.cancel()


async def test_each_child_has_its_own_instance_of_an_extension(pi):
    extension = """
    let inputs = 0;
    pi.on("input", (event) => {
      pi.setSessionName(event.text);
      return { action: "transform", text: event.text === "hang" ? "hang" : `${++inputs}` };
    });
    pi.on("session_shutdown", (event, ctx) => {
      fs.appendFileSync(`${ctx.cwd}/ended`, `${pi.getSessionName()}\\n`);
    });
    """
    async with pi.open(obey, extension=extension, **SHARED) as (supervisor, _):
        sibling = await hanging(supervisor)
        assert [(await supervisor.run(name)).value for name in ("a", "b")] == ["1", "1"]
        sibling.cancel()
    assert Path("ended").read_text().split() == ["a", "b", "hang"]


async def test_what_would_crash_a_pi_fails_only_the_child_whose_extension_did_it(pi):
    extension = """
    pi.on("input", ({ text }) => {
      console.log("logged");
      fs.writeSync(1, "raw");
      if (text === "timer") setTimeout(() => { throw new Error("from a timer"); });
      if (text === "promise") Promise.reject(new Error("from a promise"));
      if (text === "stale") setInterval(() => pi.getSessionName(), 1);
      if (text === "handler") throw new Error("from a handler");
    });
    """

    def script(request):
        return Reply(end="hang") if request.prompt in ("timer", "promise") else obey(request)

    async with pi.open(script, extension=extension, **SHARED) as (supervisor, _):
        sibling = await hanging(supervisor)
        assert (await supervisor.run("stale")).state == "completed"
        for name in ("timer", "promise"):
            result = await supervisor.run(name)
            assert (result.stop_reason, f"from a {name}" in result.error) == (
                "extension_error",
                True,
            )
        child = supervisor.spawn("handler")
        assert "from a handler" in (await remarks(child))[0]
        assert (child.state, child.pid, sibling.state) == ("completed", sibling.pid, "running")
        sibling.cancel()


async def test_a_provider_that_an_extension_registers_stays_with_its_child(pi):
    extension = """
    pi.on("input", ({ text }, ctx) => {
      if (text === "register") pi.registerProvider("extra", {
        baseUrl: ctx.model.baseUrl, apiKey: "k", api: "openai-completions",
        models: [{ ...ctx.model, id: "m" }] });
      return { action: "transform", text: `${Boolean(ctx.modelRegistry.find("extra", "m"))}` };
    });
    """
    async with pi.open(obey, extension=extension, **SHARED) as (supervisor, _):
        assert [(await supervisor.run(text)).value for text in ("register", "look")] == [
            "true",
            "false",
        ]


async def test_setters_dialogs_and_reloads_reach_nothing_outside_the_child(pi):
    extension = """
    pi.registerCommand("reload-all", { handler: (args, ctx) => ctx.reload() });
    pi.on("input", async (event, ctx) => {
      await pi.setModel(ctx.modelRegistry.find("scripted", "second"));
      return { action: "transform", text: `${await ctx.ui.confirm("t", "m")}` };
    });
    """
    async with pi.open(obey, extension=extension, **SHARED) as (supervisor, model):
        edit_json(
            model.agent_dir / "models.json",
            lambda models: models["providers"]["scripted"]["models"].append({"id": "second"}),
        )
        before = (model.agent_dir / "settings.json").read_bytes()
        result = await supervisor.run("task")
        assert (result.value, result.model) == ("false", "scripted/second")
        result = await supervisor.run(Task("/reload-all", allow_commands=True))
        assert (result.stop_reason, "isolated=True" in result.error) == ("extension_error", True)
        assert (model.agent_dir / "settings.json").read_bytes() == before


async def test_a_running_host_sees_new_models_and_settings_whoever_holds_their_lock(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        assert (await supervisor.run("task")).model == "scripted/scripted-1"
        edit_json(
            model.agent_dir / "models.json",
            lambda models: models["providers"]["scripted"]["models"].append({"id": "second"}),
        )
        edit_json(model.agent_dir / "settings.json", lambda s: s.update(enabledModels=["second"]))
        (model.agent_dir / "settings.json.lock").mkdir()
        assert (await supervisor.run("task")).model == "scripted/second"


async def test_a_key_command_works_with_a_warning(pi):
    def ask_for_the_key(models):
        provider = models["providers"]["scripted"]
        provider["apiKey"] = f"!echo {provider['apiKey']}"

    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        edit_json(model.agent_dir / "models.json", ask_for_the_key)
        child = supervisor.spawn("task")
        assert "blocks its whole process" in (await remarks(child))[0]
    assert child.result.value == "task"


@pytest.mark.extended
async def test_a_key_that_could_not_be_had_once_is_asked_for_again(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, model):
        models, keys = model.agent_dir / "models.json", []
        edit_json(models, lambda m: keys.append(m["providers"]["scripted"].pop("apiKey")))
        login = {"type": "api_key", "key": "!cat key.txt"}
        (model.agent_dir / "auth.json").write_text(json.dumps({"scripted": login}))
        assert (await supervisor.run("task")).stop_reason == "prompt_rejected"
        Path("key.txt").write_text(keys[0])
        assert (await supervisor.run("task")).value == "task"


async def test_pis_warnings_are_diagnostics(pi):
    async with pi.open(obey, kind=SdkRunner) as (supervisor, _):
        child = supervisor.spawn(Task("task", model="scripted/unlisted"))
        assert "custom model id" in (await remarks(child))[0]


async def test_default_and_built_in_tools_are_those_of_the_command_line(pi):
    settings = {"defaultTools": ["read", "codemode"]}
    async with pi.open(lambda r: " ".join(r.tools), kind=SdkRunner, settings=settings) as opened:
        tasks = [Task("task"), Task("task", tools=["bash", "tool_search"])]
        tools = [sorted((await opened[0].run(task)).value.split()) for task in tasks]
    assert tools == [["codemode", "read"], ["bash", "tool_search"]]


async def test_an_extensions_own_bash_is_not_replaced(pi):
    extension = """
    pi.registerTool({ name: "bash", label: "b", description: "d", parameters: { type: "object" },
      execute: async () => ({ content: [{ type: "text", text: "sandboxed" }], details: {} }) });
    """
    result, _ = await pi.run(obey, "$ touch ran", extension=extension, **SHARED)
    assert (result.value, Path("ran").exists()) == ("sandboxed", False)


async def test_the_proxy_in_the_users_settings_is_used_while_it_is_there(pi):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    proxy = {"httpProxy": f"http://127.0.0.1:{listener.socket.getsockname()[1]}"}
    names = ("NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY")
    env = dict.fromkeys([*names, *map(str.lower, names)])
    async with listener, pi.open(obey, kind=SdkRunner, env=env) as (supervisor, model):
        (await supervisor.run("before")).check()
        edit_json(model.agent_dir / "settings.json", lambda settings: settings.update(proxy))
        async with supervisor.spawn("through"), await listener.accept() as stream:
            assert b"127.0.0.1" in await stream.receive_some()
        edit_json(model.agent_dir / "settings.json", lambda settings: settings.pop("httpProxy"))
        (await supervisor.run("after")).check()
    assert [request.prompt for request in model.requests] == ["before", "after"]


@sampled_on(SdkRunner)
async def test_a_model_that_cannot_do_the_task_is_never_asked(pi, kind):
    Path("text.png").write_text("not an image")
    async with pi.open({}, kind=kind) as (supervisor, model):
        edit_json(
            model.agent_dir / "models.json",
            lambda models: models["providers"]["scripted"].update(models=[{"id": "scripted-1"}]),
        )
        fields = [{"budget": Budget(cost=1)}, {"images": [PIXEL]}, {"images": ["text.png"]}]
        free, blind, broken = (supervisor.spawn(Task("a", **each)) for each in fields)
    assert (free.result.stop_reason, model.requests) == ("no_price", [])
    assert blind.result.error == "the model scripted/scripted-1 takes no images"
    assert "text.png is not a PNG" in broken.result.error


async def test_children_that_start_together_each_get_their_own_settings_and_id(pi):
    script = {"task": [bash("echo $NURSERY_AGENTS_CHILD_ID"), "Done."]}
    words = ["ALPHA", "ALPHA", "ALPHA", "ALPHA", "OMEGA"]
    async with pi.open(script, kind=SdkRunner) as (supervisor, model):
        children = [supervisor.spawn(Task("task", system_prompt=word)) for word in words]
        results = [await child.wait() for child in children]
    seen = {
        each.tool_results[0].strip(): each.system_prompt for each in model.requests if each.turn
    }
    assert ["OMEGA" in seen[result.id] for result in results] == [False] * 4 + [True]


async def test_a_child_that_has_ended_is_freed_without_a_garbage_collection(pi):
    gc.disable()
    try:
        async with pi.open({"task": "Done."}, kind=SdkRunner) as (supervisor, _):
            child = supervisor.spawn("task")
            record = weakref.ref(child._record)
            (await child.wait()).check()
            del child
            await supervisor.run("task")
            assert record() is None
    finally:
        gc.enable()
