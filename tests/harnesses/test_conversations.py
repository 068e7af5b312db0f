"""Conversations on the stand-in, both with a home of its own and as an unknown agent."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from nursery_agents import (
    Continued,
    Forked,
    Persistent,
    Retries,
    Sandbox,
    Task,
    Worktree,
    events,
    merge,
    open_supervisor,
)
from nursery_agents._values.sandbox import GuardedFiles
from nursery_agents.runners import SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, Reply, open_scripted_model
from tests.command_line import cli
from tests.harnesses import conversation_support
from tests.harnesses.conversation_support import ProfileWithHome, recount
from tests.harnesses.support import STAND_IN, open_agents, run_agent, variables_for
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import git, obey, read_until, subagent, until, wait_for_orphans

private_home = conversation_support.private_home
own_folder = conversation_support.own_folder
either_way = conversation_support.either_way
task = partial(Task, harness=STAND_IN)
EXTENDED = pytest.mark.extended
STORE = "store.db"
BUSY = HttpError(429, "Rate limit reached. Please try again in 0.05s.")


def saved(name="chat"):
    return Persistent(name, "sessions")


def refusing_once(error):
    """Refuse the first call that comes after a tool."""
    errors = [error]
    return lambda request: errors.pop() if errors and request.tool_results else recount(request)


async def test_a_persistent_session_keeps_its_model_and_folder_and_not_its_usage(either_way):
    os.mkdir("work")
    first = task("one", context=saved(), model="scripted-2", cwd="work")
    one, _ = await run_agent(recount, first)
    async with open_agents(recount) as (supervisor, model):
        two = await supervisor.run(task("two", context=Persistent(one.session)))
        before = Path(one.session).read_bytes()
        fork = await supervisor.run(task("fork", context=Forked(one.session)))
        elsewhere = await supervisor.run(task("three", context=saved()))
    assert (two.value, two.task.cwd, two.session) == ("one|two", one.task.cwd, one.session)
    assert (fork.value, fork.task.cwd, fork.session) == ("one|two|fork", os.getcwd(), None)
    assert [request.model for request in model.requests] == ["scripted-2"] * 2
    assert (two.usage.turns, two.usage.input_tokens) == (1, one.usage.input_tokens)
    assert elsewhere.stop_reason == "session_error"
    assert "belongs to the folder" in elsewhere.error
    assert Path(one.session).read_bytes() == before
    assert os.stat(one.session).st_mode & 0o777 == 0o600


async def test_the_cost_of_an_unknown_agents_earlier_turns_is_not_counted_again(own_folder):
    async with (
        open_agents(recount, env={"STAND_IN_PRICE": "0.5"}) as (supervisor, _),
        supervisor.conversation(harness=STAND_IN) as chat,
    ):
        results = [await chat.send(text).wait() for text in ("one", "two", "three")]
    assert results[-1].value == "one|two|three"
    assert [result.usage.cost for result in results] == [0.5] * 3


async def test_two_children_go_on_from_one_with_its_harness_and_apart(either_way, repository):
    async with open_agents(recount, store=f"../{STORE}") as (supervisor, _):
        one = await supervisor.run(task("$echo one >> a.txt", worktree=Worktree()))
        left = await supervisor.run(Task("$echo left >> a.txt", context=Continued(one.id)))
    async with open_agents(recount, store=f"../{STORE}") as (supervisor, _):
        right = await supervisor.run(Task("right", context=Continued(one.id)))
        last = await supervisor.run(Task("last", context=Continued(left.id)))
    assert right.value == "$echo one >> a.txt|right"
    assert last.value == "$echo one >> a.txt|$echo left >> a.txt|last"
    assert git("show", f"{left.changes.branch}:a.txt").split() == ["a", "one", "left"]
    assert [each.task.harness for each in (left, right, last)] == [STAND_IN] * 3
    # This record is all that a killed child leaves.
    assert (await Store(f"../{STORE}")._find_with_task(left.id))[1].harness == STAND_IN


async def test_a_harness_that_is_taken_over_still_refuses_what_it_cannot_keep(own_folder):
    async with open_agents(recount) as (supervisor, model):
        one = await supervisor.run(task("one"))
        two = await supervisor.run(Task("two", context=Continued(one.id), tools=["read"]))
    assert (two.stop_reason, two.task.harness, len(model.requests)) == ("spawn_error", STAND_IN, 1)
    assert "list of `tools`" in two.error


async def test_no_harness_takes_the_conversation_of_another(own_folder):
    of_pi = Path("pi.jsonl")
    of_pi.write_text(json.dumps({"type": "session", "version": 3, "id": "x"}) + "\n{}")
    runner = partial(SubprocessRunner, ["false"], harnesses={"other": ["false"]})
    async with open_agents(recount, runner=runner) as (supervisor, model):
        own = await supervisor.run(task("one"))
        file = Path((await supervisor.run(task("one", context=saved()))).session)
        before = file.read_bytes(), of_pi.read_bytes()
        contexts = (saved(), Persistent(file), Forked(file), Continued(own.id))
        tasks = [Task("two", harness=h, context=c) for h in ("pi", "other") for c in contexts]
        results = [await supervisor.run(each) for each in tasks]
        from_pi = [
            await supervisor.run(task("two", context=c(of_pi))) for c in (Persistent, Forked)
        ]
    assert {result.stop_reason for result in results + from_pi} == {"session_error"}
    assert all(f"belongs to the harness '{STAND_IN}'" in result.error for result in results)
    assert all("belongs to the harness 'pi'" in result.error for result in from_pi)
    assert (len(model.requests), (file.read_bytes(), of_pi.read_bytes())) == (2, before)


@pytest.mark.parametrize("is_persistent", [False, True])
async def test_an_agent_goes_on_after_a_wait_for_its_provider(either_way, is_persistent):
    fields = {"context": saved()} if is_persistent else {}
    result, _ = await run_agent(
        refusing_once(BUSY), task("$echo ran >> log", **fields), provider_wait=60
    )
    assert result.value.startswith("$echo ran >> log|You were interrupted")
    assert Path("log").read_text() == "ran\n"


async def test_a_retry_goes_on(private_home):
    retried = task("$echo ran >> log", retries=Retries(1, delay=0))
    result, _ = await run_agent(refusing_once(HttpError(400)), retried)
    assert result.value.startswith("$echo ran >> log|You were stopped by this error")
    assert Path("log").read_text() == "ran\n"


async def test_an_agent_that_keeps_nothing_never_repeats_a_tool_after_a_wait():
    async with open_agents(refusing_once(BUSY), provider_wait=60) as (supervisor, model):
        failed = await supervisor.run(task("$echo ran >> log"))
        continued = await supervisor.run(Task("two", context=Continued(failed.id)))
        persistent = await supervisor.run(task("two", context=saved()))
    assert (failed.provider_error.kind, Path("log").read_text()) == ("rate_limit", "ran\n")
    assert (continued.stop_reason, persistent.stop_reason) == ("session_error", "session_error")
    assert "neither resume nor load" in persistent.error
    assert len(model.requests) == 2


async def test_an_agent_that_can_only_load_is_persistent_and_no_more(own_folder):
    async with open_agents(recount, env={"STAND_IN_CAN": "load"}) as (supervisor, model):
        await supervisor.run(task("one", context=saved()))
        two = await supervisor.run(task("two", context=saved()))
        fork = await supervisor.run(task("fork", context=Forked(two.session)))
        for file in own_folder.iterdir():
            file.unlink()
        lost = await supervisor.run(task("three", context=saved()))
    assert (two.value, len(model.requests)) == ("one|two", 2)
    assert (fork.stop_reason, lost.stop_reason) == ("session_error", "session_error")
    assert "cannot fork" in fork.error
    assert "could not open the earlier session" in lost.error


@pytest.mark.parametrize("flush", ["exit", "never"])
async def test_a_conversation_is_whole_or_is_not_kept(private_home, flush):
    async with open_agents(recount, env={"STAND_IN_FLUSH": flush}) as (supervisor, model):
        one = await supervisor.run(task("one"))
        two = await supervisor.run(task("two", context=Continued(one.id)))
        persistent = await supervisor.run(task("one", context=saved()))
    assert one.value == "one"
    if flush == "exit":
        assert (two.value, model.requests[1].turn, persistent.value) == ("one|two", 1, "one")
        assert '"assistant"' in Path(persistent.session).read_text()
    else:
        assert (two.stop_reason, persistent.stop_reason) == ("session_error", "session_error")
        assert "has not written its last turn" in persistent.error


@pytest.mark.parametrize("swap", ["ln -s $PWD/private $f", "mkfifo $f.new; mv $f.new $f; exit"])
async def test_nothing_is_read_from_what_an_agent_puts_in_its_files_place(private_home, swap):
    Path("private").write_text('{"role": "assistant", "content": "private"}\n')
    command = f"$f=$(ls $STAND_IN_HOME/*); rm $f; {swap}"
    async with open_agents(recount) as (supervisor, _):
        child = supervisor.spawn(task(command, context=saved()))
        if "mkfifo" in swap:  # The stand-in itself waits for ever on such a file.
            await until(child, events.ToolEnded)
            child.cancel()
        result = await child.wait()
    assert result.stop_reason == ("cancelled" if "mkfifo" in swap else "session_error")
    assert '"private"' not in Path(result.session).read_text()


async def test_a_damaged_session_is_refused_and_a_torn_line_is_dropped(private_home):
    async with open_agents(recount) as (supervisor, model):
        file = Path((await supervisor.run(task("one", context=saved()))).session)
        whole = file.read_text()
        header, _, entries = whole.partition("\n")
        damaged = {
            "line 2": f"{header}\n{{\n{entries}",
            "no messages": f"{header}\n",
            "newer": whole.replace('"version": 1', '"version": 2'),
            "plain name": whole.replace('"id": "', '"id": "../'),
            "line 1": whole.replace('"id": "', '"id": 5, "x": "'),
            "not a saved session": "text\n",
        }
        for words, text in damaged.items():
            file.write_text(text)
            result = await supervisor.run(task("two", context=saved()))
            assert (result.stop_reason, file.read_text()) == ("session_error", text)
            assert words in result.error
        missing = await supervisor.run(task("two", context=Persistent("missing.jsonl")))
        assert (missing.stop_reason, [*Path().glob("missing*")]) == ("session_error", [])
        assert len(model.requests) == 1
        file.write_text(whole + '{"role": "us')
        await supervisor.run(task("two", context=saved()))
        assert (await supervisor.run(task("three", context=saved()))).value == "one|two|three"


async def test_a_session_on_the_users_own_server_does_not_move_to_the_usual_login(private_home):
    async with open_agents(recount) as (supervisor, model):
        file = Path((await supervisor.run(task("one", context=saved()))).session)
        file.write_text(file.read_text().replace('own_model": false', 'own_model": true'))
        refused = await supervisor.run(task("two", context=saved()))
        named = await supervisor.run(task("two", context=saved(), model="scripted-1"))
    assert (refused.stop_reason, named.value, len(model.requests)) == (
        "session_error",
        "one|two",
        2,
    )
    assert "had a Model" in refused.error


async def test_a_kept_conversation_is_masked(private_home):
    secret = "sk-0123456789abcdefghij"
    async with open_agents(recount) as (supervisor, model):
        one = await supervisor.run(task("$echo $MY_API_KEY", env={"MY_API_KEY": secret}))
        await supervisor.run(Task("two", context=Continued(one.id)))
    assert model.requests[1].tool_results == (f"{secret}\n",)
    assert model.requests[2].tool_results == ("[secret:MY_API_KEY]\n",)


async def test_a_session_has_one_writer_and_keeps_a_cancelled_turn(private_home):
    async with open_agents(recount) as (supervisor, _):
        child = supervisor.spawn(task("$echo started; sleep 1000", context=saved()))
        await until(child, events.ToolUpdated)
        locked, _ = await run_agent(recount, task("other", context=saved()))
        child.cancel()
        after = await supervisor.run(task("after", context=saved()))
    assert locked.stop_reason == "session_locked"
    assert after.value == "$echo started; sleep 1000|after"


PROGRAM = """
import sys
from nursery_agents import Persistent, Task, sync
from nursery_agents._child import session
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.runners._acp import persistent_file
from tests.harnesses.conversation_support import ProfileWithHome

def telling(write):
    def write_and_tell(file, *arguments):
        write(file, *arguments)
        if b"found" in file.read_bytes():
            print("saved", flush=True)
    return write_and_tell

session._write = telling(session._write)
persistent_file.append_to_file = telling(persistent_file.append_to_file)
PROFILES["stand-in"] = ProfileWithHome
fields = {"context": Persistent("chat", "sessions")} if sys.argv[1] == "persistent" else {}
with sync.open_supervisor(store="store.db") as supervisor:
    supervisor.run(Task("$echo fou''nd", harness="stand-in", **fields))
"""


@pytest.mark.parametrize("kind", ["persistent", pytest.param("independent", marks=EXTENDED)])
async def test_a_conversation_outlasts_a_killed_supervisor(private_home, orphanage, kind):
    def script(request):
        return Reply(end="hang") if request.tool_results else recount(request)

    async with open_scripted_model(script) as model:
        env = {**os.environ, **variables_for(model), "PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-c", PROGRAM, kind]
        parent = await trio.lowlevel.open_process(command, env=env, stdout=subprocess.PIPE)
        async with parent.stdout:
            try:
                await read_until(parent.stdout, "saved")
            finally:
                parent.kill()
                await parent.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
    [orphan] = await Store(STORE).children()
    context = saved() if kind == "persistent" else Continued(orphan.id)
    result, requests = await run_agent(recount, task("after", context=context), store=STORE)
    assert result.value == "$echo fou''nd|after"
    assert requests[-1].tool_results == ("found\n",)


async def test_a_resumed_batch_goes_on(private_home):
    step = task("$echo ran >> log; echo started; sleep 1000")
    async with open_scripted_model(recount) as model:
        runner = SubprocessRunner(env=variables_for(model))
        async with (
            open_supervisor(runner=runner, store=STORE) as supervisor,
            supervisor.group("night", resume=True) as group,
        ):
            await until(group.spawn(step), events.ToolUpdated)
            supervisor.shutdown()
        async with (
            open_supervisor(runner=runner, store=STORE) as supervisor,
            supervisor.group("night", resume=True) as group,
        ):
            result = await group.run(step)
    assert result.value.endswith("|You were interrupted.")
    assert Path("log").read_text() == "ran\n"


@EXTENDED
async def test_a_detached_child_goes_on_in_its_session(own_folder):
    async with open_agents(recount, store=STORE) as (supervisor, _):
        await supervisor.run(task("one", context=saved()))
        result = await supervisor.run(task("two", context=saved(), on_shutdown="detach"))
    assert result.value == "one|two"


async def test_a_subagent_may_be_persistent_and_is_never_an_empty_fork(private_home):
    calls = [
        "Ready.",
        subagent("one", session="helper"),
        subagent("two", session="helper"),
        subagent("three", context="forked"),
        "Done.",
    ]

    def script(request):
        return calls[request.turn] if request.prompt == "parent" else recount(request)

    await run_agent(script, task("parent", context=saved(), model="scripted-2"))
    _, requests = await run_agent(script, task("go", context=saved(), delegate=True))
    assert {request.model for request in requests} == {"scripted-2"}
    _, second, fork = requests[-1].tool_results
    assert "one|two" in second
    assert "cannot be forked" in fork


@EXTENDED
async def test_merge_sends_a_row_back_to_its_own_harness(own_folder, repository):
    async with open_agents(recount) as (supervisor, _):
        rows = [task(f"$echo {word} >> a.txt", worktree=Worktree()) for word in "xy"]
        results = [await supervisor.run(row) for row in rows]
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert (merged.left_out, git("show", "all:a.txt").split()) == ((), ["a", "x", "y"])
    assert merged.included[1].task.harness == STAND_IN


@EXTENDED
async def test_the_command_line_takes_the_harness_of_a_session_and_of_a_row(own_folder, repository):
    store = ("--store", f"../{STORE}", "-q")
    Path("../rows.csv").write_text("name\nx\n")
    async with open_scripted_model(recount) as model:
        run = partial(cli, env=variables_for(model))
        await run("run", "one", "--session", "chat", "--harness", STAND_IN, *store)
        again = await run("run", "two", "--session", "chat", *store)
        fork = await run("run", "three", "--fork", "chat", *store)
        flags = ("--prompt", "$echo {name} >> a.txt", "--key", "{name}", "--worktree")
        batch = await run("batch", "../rows.csv", *flags, "--harness", STAND_IN, *store)
        revised = await run("revise", "x", "more", *store)
    assert (again[1], fork[1], batch[0]) == ("one|two\n", "one|two|three\n", 0)
    assert revised[:2] == (0, "$echo x >> a.txt|more\n")


@NEEDS_BUBBLEWRAP
async def test_a_sandboxed_agent_cannot_write_to_its_saved_session(private_home):
    command = "$echo bad >> sessions/chat.jsonl; rm -f sessions/*"
    async with open_agents(recount) as (supervisor, _):
        await supervisor.run(task(command, context=saved(), sandbox=Sandbox()))
        result = await supervisor.run(task("two", context=saved(), sandbox=Sandbox()))
    assert result.value == f"{command}|two"


@NEEDS_BUBBLEWRAP
async def test_an_unknown_agent_has_no_session_in_a_sandbox(own_folder):
    result, requests = await run_agent(recount, task("one", context=saved(), sandbox=Sandbox()))
    assert (result.stop_reason, len(requests)) == ("session_error", 0)
    assert "sandbox hides" in result.error


@EXTENDED
@NEEDS_BUBBLEWRAP
async def test_a_merges_check_cannot_read_a_rows_login(private_home, repository, monkeypatch):
    login, other = Path("login").absolute(), Path("other").absolute()
    login.write_text("the login")
    other.write_text("another file")
    files = GuardedFiles(hidden=(str(login),))
    monkeypatch.setattr(ProfileWithHome, "guarded_files", lambda *_: files)
    async with open_agents(recount) as (supervisor, _):
        row = await supervisor.run(task("$touch new", worktree=Worktree(), sandbox=Sandbox()))
        check = f"cat '{login}' '{other}'; test ! -e new"
        merged = await merge(supervisor, [row], into="all", verify=check)
    [left_out] = merged.left_out
    assert ("another file" in left_out.detail, "the login" in left_out.detail) == (True, False)


async def test_a_persistent_session_has_no_secret(private_home):
    token = "ghp_" + "a1B2" * 9
    task = Task(
        "$ printenv GH_TOKEN", harness=STAND_IN, context=Persistent("s"), env={"GH_TOKEN": token}
    )
    result, requests = await run_agent(obey, task)
    saved = Path(result.session).read_text()
    assert token in requests[-1].tool_results[0]
    assert (token in saved, "[secret:GH_TOKEN]" in saved) == (False, True)
