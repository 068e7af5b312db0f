"""Context modes, on real Pi wherever Pi has a say."""

import json
import os
import select
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import (
    Forked,
    Persistent,
    SupervisorClosedError,
    Task,
    Timeouts,
    events,
    open_supervisor,
)
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents.pi import session_reader
from nursery_agents.pi.sessions import make_ready, write_fork
from nursery_agents.runners import Graces
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.command_line import CLI
from tests.pi.set_up import HOST, extended, on_both
from tests.support import (
    ANSWER,
    HANG,
    alive,
    bash,
    collect,
    fake,
    fake_command,
    open_fifo,
    read_until,
    recall,
    run_one,
    skip,
    until,
    until_state,
    using,
)


def said(name, parent, role, text):
    message = {"role": role, "content": [{"type": "text", "text": text}], "timestamp": 1}
    if role == "assistant":
        zeros = dict.fromkeys(["input", "output", "cacheRead", "cacheWrite"], 0)
        usage = {**zeros, "totalTokens": 0, "cost": {**zeros, "total": 0}}
        author = {"api": "openai-completions", "provider": "scripted", "model": "scripted-1"}
        message |= {**author, "usage": usage, "stopReason": "stop"}
    stamp = "2026-01-01T00:00:00.000Z"
    return {
        "type": "message",
        "id": name,
        "parentId": parent,
        "timestamp": stamp,
        "message": message,
    }


FEW_LINES = 1000  # A test takes this for the limit on a session's lines.
HEADER = {"type": "session", "version": 3, "id": "p", "timestamp": "2026-01-01", "cwd": "/gone"}
BRANCHED = [
    HEADER,
    said("1", None, "user", "root"),
    said("2", "1", "assistant", "ok"),
    said("3", "2", "user", "abandoned"),
    said("4", "3", "assistant", "ok"),
    said("5", "2", "user", "active \u2028 \ud800"),
    said("6", "5", "assistant", "ok"),
]


def lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


async def test_a_fork_sees_the_active_branch_alone_and_works_in_its_own_folder(pi, tmp_path):
    def script(request):
        if not request.tool_results:
            return Call("bash", {"command": 'pwd; cd "$TMPDIR"; ls -l fork.jsonl; pwd'})
        return "ok"

    parent = tmp_path / "parent.jsonl"
    before = lines(BRANCHED) + '{"type":"message","id":"7","par'
    parent.write_text(before)
    result, requests = await pi.run(script, Task("go on", context=Forked("parent.jsonl")))

    assert [text.split()[0] for text in requests[0].user_messages] == ["root", "active", "go"]
    cwd, listing, scratch = requests[1].tool_results[0].splitlines()
    assert (cwd, listing[:10]) == (str(tmp_path), "-rw-------")
    assert not os.path.exists(scratch)
    assert (result.state, result.context, result.session) == ("completed", "forked", None)
    assert (result.task.forked_from, result.usage.turns) == (str(parent), 2)
    assert parent.read_text() == before
    assert sorted(os.listdir()) == ["parent.jsonl"]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (lines(BRANCHED), "1256"),
        (lines(BRANCHED).rstrip(), "1256"),
        ("\ufeff" + lines(BRANCHED).replace("\n", "\r\n\r\n"), "1256"),
        (lines(BRANCHED[:5]) + "torn\n[1]\n" + lines(BRANCHED[5:]), "1256"),
        (lines([*BRANCHED, said("7", None, "user", "a new root")]), "7"),
        (lines(BRANCHED).replace('"id": "3"', '"id" "3"'), "1256"),
        (lines([{**HEADER, "version": 1}, *BRANCHED[1:]]), "123456"),
        (lines([HEADER]), ""),
    ],
)
def test_what_a_fork_keeps(text, kept, tmp_path):
    Path("parent").write_bytes(text.encode())
    write_fork(Path("parent"), Path("fork"), tmp_path)
    header, *entries = map(json.loads, Path("fork").read_text().split("\n")[:-1])
    assert (header["parentSession"], header["cwd"]) == ("parent", str(tmp_path))
    assert "".join(entry["id"] for entry in entries) == kept


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lines(BRANCHED).replace('"id": "2"', '"id" "2"'), "line 3 is damaged, and line 6 follows"),
        (lines(BRANCHED).replace('"ok"', "NaN", 1), "line 3 is damaged"),
        (lines(BRANCHED).replace("\n", "\n\ufeff", 1), "line 2 is damaged"),
        (lines([HEADER, *BRANCHED[2:]]), "line 2 follows from no entry"),
        (lines(BRANCHED).replace('"parentId": "5"', '"parentXd": "5"'), "line 7 follows"),
        (lines(BRANCHED).replace('"id": "6"', '"xd": "6"'), "line 7 follows"),
        (lines([*BRANCHED, [1]]), "line 8 follows"),
        (lines([HEADER, said("1", "2", "user", "a"), said("2", "1", "user", "b")]), "is cut"),
        (lines([{**HEADER, "version": 1}]) + "torn\n" + lines(BRANCHED[1:]), "line 2 is damaged"),
        (lines([HEADER]) + "[" * 100_000, "line 2 of .* is nested too deeply"),
        (lines([HEADER, [[]] * 1_100_000]), "outside of long strings in line 2"),
        (lines(BRANCHED).replace("root", "x" * 5_000_000 + "\0"), "line 2 is damaged"),
        (lines([HEADER]) + "\n" * FEW_LINES, "too many lines"),
    ],
    ids=lambda value: value[:30] if len(value) < 50 else "",
)
def test_a_session_that_cannot_be_read_whole_is_refused_and_left_alone(
    text, words, tmp_path, monkeypatch
):
    monkeypatch.setattr(session_reader, "MAX_LINES", FEW_LINES)
    file = tmp_path / "s.jsonl"
    file.write_text(text)
    with pytest.raises(CannotStartError, match=words):
        write_fork(file, Path("fork"), tmp_path)
    with pytest.raises(CannotStartError, match=words):
        make_ready(Persistent(file), Path("/gone"))
    assert (os.listdir(), file.read_text()) == (["s.jsonl"], text)


@pytest.mark.parametrize("shift", [0, 7, *(extended(n) for n in range(12) if n not in (0, 7))])
def test_a_long_line_is_kept_wherever_its_escapes_fall(shift, tmp_path):
    text = "x" * shift + '\\"[é,' * 400_000
    Path("parent").write_text(lines([HEADER, said("1", None, "user", text)]))
    write_fork(Path("parent"), Path("fork"), tmp_path)
    assert Path("fork").read_text().endswith(lines([said("1", None, "user", text)]))


@on_both(sample=HOST)
async def test_a_torn_line_is_fine_and_a_cut_history_or_a_huge_one_costs_nothing(kind, pi):
    async def go_on():
        contexts = (Forked(file), Persistent(file))
        return [await supervisor.run(Task("more", context=context)) for context in contexts]

    async with pi.open(recall, kind=kind) as (supervisor, model):
        file = Path((await supervisor.run(Task("one", context=Persistent("s")))).session)
        file.write_text(file.read_text() + '{"type":"message","id":"torn')
        assert [result.output for result in await go_on()] == ["one|more"] * 2
        assert [result.output for result in await go_on()] == ["one|more|more"] * 2
        whole = file.read_text()
        paid = len(model.requests)
        file.write_text(whole.replace('"more"', '"more', 1))
        cut = await go_on()
        file.write_text(whole)
        os.truncate(file, 300_000_000)
        huge = await go_on()
    assert {result.stop_reason for result in (*cut, *huge)} == {"session_error"}
    assert all("is damaged" in result.error for result in cut)
    assert all("the limit is 134,217,728" in result.error for result in huge)
    assert len(model.requests) == paid


@on_both(sample=HOST)
async def test_forks_and_sessions_of_one_name_have_ids_of_their_own_inside_pi(kind, pi):
    Path("parent").write_text(lines(BRANCHED))
    contexts = [Forked("parent"), Forked("parent"), Persistent("p", "a"), Persistent("p", "b")]

    def script(request):
        return request.tool_results[-1] if request.tool_results else bash("echo $PI_SESSION_ID")

    async with pi.open(script, kind=kind) as (supervisor, _):
        children = [supervisor.spawn(Task("task", context=context)) for context in contexts]
    ids = {child.result.check().output.strip() for child in children}
    assert len(ids - {"p"}) == 4


@pytest.mark.parametrize("mode", [Forked, Persistent])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "no such session file"),
        (os.mkfifo, "no such session file"),
        (lambda path: path.write_text('{"my": "data"}\n'), "not a Pi session"),
    ],
)
async def test_a_file_that_is_no_session_is_named_and_left_alone(mode, make, words, tmp_path):
    path = tmp_path / "x.jsonl"
    make(path)
    before = [(file, file.stat().st_mtime_ns) for file in tmp_path.iterdir()]
    result = await run_one(fake(ANSWER), Task("task", context=mode(path)))
    assert (result.stop_reason, result.output) == ("session_error", "")
    assert words in result.error
    assert str(path) in result.error
    assert [(file, file.stat().st_mtime_ns) for file in tmp_path.iterdir()] == before


@on_both(sample=HOST)
async def test_a_persistent_session_remembers_here_in_a_fork_and_in_pi_itself(pi, kind, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    async with pi.open(recall, kind=kind) as (supervisor, model):
        first = await supervisor.run(Task("one", cwd=work, context=Persistent("notes")))
        with open(first.session, "a") as file:  # noqa: ASYNC230
            file.write('{"type":"message","id":"torn')
        second = await supervisor.run(Task("two", cwd=work, context=Persistent("notes")))
        fork = await supervisor.run(Task("aside", context=Forked(second.session)))
        third = await supervisor.run(Task("three", context=Persistent(second.session)))
        plain = await trio.run_process(
            [*pi.command, "--print", "--session", third.session, "four"],
            env={**os.environ, **model.env, "PI_OFFLINE": "1"},
            capture_stdout=True,
        )
    assert (second.output, fork.output) == ("one|two", "one|two|aside")
    assert (third.output, third.task.cwd) == ("one|two|three", str(work))
    assert plain.stdout.decode().strip() == "one|two|three|four"
    assert (second.context, second.session, second.usage.turns) == ("persistent", first.session, 1)
    assert first.session.startswith(os.environ["XDG_STATE_HOME"])
    assert stat.S_IMODE(os.stat(first.session).st_mode) == 0o600


@on_both(sample=HOST)
async def test_a_session_from_another_folder_is_refused_and_not_begun_afresh(pi, kind, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to(tmp_path)
    async with pi.open(recall, kind=kind) as (supervisor, _):
        turns = [("typo", "nowhere"), ("one", "."), ("two", "other"), ("three", "link")]
        typo, _, elsewhere, linked = [
            await supervisor.run(Task(text, cwd=cwd, context=Persistent("s")))
            for text, cwd in turns
        ]
    assert (typo.stop_reason, elsewhere.stop_reason) == ("spawn_error", "session_error")
    assert f"belongs to the folder {tmp_path}, not to {tmp_path / 'other'}" in elsewhere.error
    assert linked.output == "one|three"


@on_both(sample=HOST)
async def test_a_cancelled_turn_is_remembered_and_the_next_one_follows_at_once(pi, kind):
    def script(request):
        return recall(request) if len(request.user_messages) > 1 else HANG

    async with pi.open(script, kind=kind) as (supervisor, _):
        first, second = (supervisor.spawn(Task(t, context=Persistent("s"))) for t in ("a", "b"))
        await until(first, events.TextDelta)
        first.cancel()
    assert second.result.output == "a|b"


async def test_tasks_on_one_session_queue_up_without_taking_slots(autojump_clock):
    runner = ScriptedRunner(lambda request: Reply(recall(request), delay=10))
    async with open_supervisor(max_concurrency=2, runner=runner) as supervisor:
        session = Persistent("s")
        turns = [supervisor.spawn(Task(text, context=session)) for text in "abc"]
        turns.append(supervisor.spawn(Task("d", context=Persistent(session.session_file))))
        turns[1].cancel()
        await supervisor.run("a sibling")
        assert trio.current_time() == 10
    assert [turn.result.output for turn in turns] == ["a", "", "a|c", "a|c|d"]
    assert trio.current_time() == 30


async def test_another_supervisor_is_refused_by_name():
    task = Task("task", context=Persistent("shared"))
    async with open_supervisor(runner=fake("accept(); serve()")) as supervisor:
        async with supervisor.spawn(task) as holder:
            await until_state(holder, "running")
            refused = await run_one(fake(ANSWER), task)
        assert (await run_one(fake(ANSWER), task)).state == "completed"
    assert refused.stop_reason == "session_locked"
    assert f"'shared' is in use by child {holder.id} of process {os.getpid()}" in refused.error


@pytest.mark.parametrize("also", [extended(None), "nursery-warden", "nursery-keeper"])
def test_the_lock_outlives_a_killed_parent_until_the_tree_is_reaped(also):
    def resume():
        return trio.run(run_one, fake(ANSWER), Task("task", context=Persistent("s")))

    env = {**os.environ, **using(fake_command("ignore_sigterm(); accept(); hang()"))}
    argv = [*CLI, "run", "task", "--session", "s"]
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as parent:
        pid = int(parent.stderr.readline().split()[-1].rstrip(")"))
        keepers = psutil.Process(pid).parents()[:2]
        if also == "nursery-warden":  # Its death would wake a keeper that is already stopped.
            server = keepers.pop()
            assert server.name() == also
            with open(os.pidfd_open(server.pid)) as death:
                server.kill()
                select.select([death], [], [])
        # While they are stopped, they cannot end the tree before the test has looked.
        for process in keepers[::-1]:
            process.send_signal(signal.SIGSTOP)
        parent.kill()
    try:
        for process in keepers:
            if process.name() == also:
                process.kill()
        locked, was_alive = resume(), alive(pid)
    finally:
        for process in keepers:
            if alive(process.pid) and process.name() != also:
                process.send_signal(signal.SIGCONT)
    assert (locked.stop_reason, was_alive) == ("session_locked", True)
    assert f"of process {parent.pid}" in locked.error
    subprocess.run(["flock", f"{locked.session}.lock", "true"], check=True)
    assert not alive(pid)
    assert resume().state == "completed"


async def test_the_agent_does_not_inherit_the_lock():
    source = "accept(); say(str(sorted(os.listdir('/dev/fd')))); settle(); serve()"
    result = await run_one(fake(source), Task("task", context=Persistent("s")))
    assert result.output == "['0', '1', '2', '3']"  # The last is the listing's own.


SLOW_SHUTDOWN = """
pi.on("session_shutdown", async () => {
  await new Promise((done) => setTimeout(done, 300));
  pi.appendEntry("last-words", {});
});
"""


async def test_a_persistent_pi_gets_the_flush_timeout_to_finish_writing(pi):
    graces = Graces(exit=0, terminate=0, flush=1000)
    task = Task("one", context=Persistent("s"))
    result, _ = await pi.run(recall, task, extension=SLOW_SHUTDOWN, graces=graces)
    assert (result.state, result.exit_code) == ("completed", 0)
    assert "last-words" in Path(result.session).read_text().splitlines()[-1]


async def test_after_the_flush_timeout_comes_the_ladder_and_the_session_goes_on(pi, clock):
    hung = """
    pi.on("session_shutdown", () => new Promise(() => {
      fs.writeFileSync("heard", "shutdown");
      setInterval(() => {}, 1000);
    }));
    """
    graces = Graces(exit=0, terminate=0.1, flush=10_000)
    async with (
        open_fifo("heard") as heard,
        pi.open(recall, extension=hung, graces=graces) as (supervisor, _),
    ):
        first, second = (supervisor.spawn(Task(t, context=Persistent("s"))) for t in ("a", "b"))
        stream = first.events()
        for child in (first, second):
            await read_until(heard, "shutdown")
            await skip(clock, 9800)
            assert (child.state, alive(child.pid)) == ("settling", True)
            clock.jump(200)
        seen = await collect(stream)
    assert "flush timeout of 10000 s" in next(e.text for e in seen if e.type == "diagnostic")
    assert (first.state, alive(first.pid), second.result.output) == ("completed", False, "a|b")
    assert first.result.exit_code != 0


async def test_a_cancellation_cuts_the_flush_short_and_keeps_the_answer():
    source = "accept(); say('done'); settle(); read(); delta('stdin closed'); hang()"
    async with open_supervisor(
        runner=fake(source, graces=Graces(exit=0, flush=1000))
    ) as supervisor:
        child = supervisor.spawn(Task("task", context=Persistent("s")))
        await until(child, events.TextDelta)
        child.cancel()
    assert (child.state, child.result.output) == ("completed", "done")


async def test_a_runners_own_session_flag_is_not_left_to_win():
    result = await run_one(fake(ANSWER, args=["--no-session"]), Task("t", context=Persistent("s")))
    assert (result.stop_reason, "--no-session" in result.error) == ("session_error", True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Persistent("../up"),
        lambda: Persistent("two words"),
        lambda: Persistent("x" * 201),
        lambda: Persistent(""),
        lambda: Persistent(None),
        lambda: Persistent("a.jsonl", folder="f"),
        lambda: Forked(None),
        lambda: Task("task", context="persistent"),
        lambda: Task("task", context=Persistent),
    ],
)
def test_a_mistaken_context_raises_at_the_call(make):
    with pytest.raises((TypeError, ValueError), match=r"session|context"):
        make()


@on_both(sample=HOST)
async def test_a_conversation_remembers_and_leaves_nothing(pi, kind):
    async with pi.open(recall, kind=kind) as (supervisor, model):
        async with supervisor.conversation(tools=["read"], key="client") as chat:
            assert (await chat.send("one").wait()).output == "one"
            _, third = chat.send("two"), chat.send("three")
            assert (await third.wait()).output == "one|two|three"
            async with supervisor.conversation() as other:
                assert (await other.send("mine").wait()).output == "mine"
        assert os.listdir(Path(chat.session).parent) == []
    assert (model.requests[2].tools, third.result.task.key) == (("read",), "client")


async def test_between_turns_a_conversation_holds_no_slot_and_runs_no_timeout(mock_clock):
    runner = ScriptedRunner(lambda r: HANG if r.user_messages[-1] == "hang" else recall(r))
    async with open_supervisor(max_concurrency=1, runner=runner) as supervisor:
        async with supervisor.conversation(timeouts=Timeouts(idle=5, run=5)) as chat:
            await chat.send("one").wait()
            mock_clock.jump(1000)
            assert (await supervisor.run("a sibling")).output == "a sibling"
            assert (await chat.send("two").wait()).output == "one|two"
            left = [chat.send("hang"), chat.send("queued")]
        assert [child.result.cancelled_by for child in left] == ["caller", "caller"]
        with pytest.raises(SupervisorClosedError):
            chat.send("late")
        with pytest.raises(TypeError, match="context"):
            supervisor.conversation(context=Persistent("s"))
