import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import attrs
import cattrs
import psutil
import pytest
import trio

from nursery_agents import Persistent, ProviderError, Result, Task, events, open_supervisor
from nursery_agents._persistence import journal
from nursery_agents.store import ChildStatus, Store, StoreError, _database, _writer
from nursery_agents.store._batches import read_children
from nursery_agents.store._sockets import Sockets
from nursery_agents.store._watch import Follower
from nursery_agents.testing import Call, Reply, ScriptedRunner
from tests.command_line import CLI
from tests.support import ANSWER, HANG, fake, read_log, until_state, until_stored

ECHO = ScriptedRunner(lambda request: HANG if request.prompt == "hang" else request.prompt)


def sql(query, *parameters, path="store.db"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(query, parameters).fetchall()


@contextmanager
def locked():
    with closing(sqlite3.connect("store.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_database, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(_writer, "_RETRY_SECONDS", 0.05)


async def test_a_childs_record(pi, tmp_path):
    script = {
        "Look \ud800": [Reply("Looking.", calls=[Call("bash", {"command": "true"})]), "Fine."]
    }
    store = Store("deep/store.db")
    async with pi.open(script, store=store) as (supervisor, model):
        (model.agent_dir / "agents").mkdir()
        (file := model.agent_dir / "agents/scout.md").write_text("---\n---\n")
        task = Task("Look \ud800", agent="scout", context=Persistent("s"), env={"KEY": "hunter2"})
        script["Look "] = script["Look \ud800"]  # Pi drops the surrogate for the model.
        child = supervisor.spawn(task)
        await until_state(child, "running")
        start = int(Path(f"/proc/{child.pid}/stat").read_text().split()[-31])
        result = await child.wait()
        assert await store.result(child.id) == result
        files = [path for path in Path("deep").rglob("*") if not path.is_dir()]
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
        assert len(files) == 4  # The store, its WAL and index, and the socket.
        assert stat.S_IMODE(Path("deep/store.db-live").stat().st_mode) == 0o700

    [status] = await store.children()
    assert status == ChildStatus(
        id=child.id,
        parent=None,
        supervisor_pid=os.getpid(),
        state="completed",
        stop_reason="finished",
        summary="Fine.",
        prompt="Look \ud800",
        key=None,
        agent="scout",
        agent_file=str(file),
        context="persistent",
        session=result.session,
        cwd=str(tmp_path),
        runtime="subprocess-rpc",
        pid=child.pid,
        pid_start=start,
        detached=False,
        transitions=result.transitions,
        last_event_at=result.transitions[-1].at,
        usage=result.usage,
        model=result.model,
    )
    assert (result.stored, result.store_error) == (True, None)
    assert (
        cattrs.structure(json.loads(json.dumps(cattrs.unstructure(status))), ChildStatus) == status
    )
    kinds = [event.type for event in await read_log(store, child.id)]
    assert [kinds.count(kind) for kind in ("state_changed", "text_delta", "tool_ended")] == [
        5,
        2,
        1,
    ]
    assert b"hunter2" not in store.path.read_bytes()
    assert sql("PRAGMA journal_mode", path=store) == [("wal",)]
    assert os.listdir("deep/store.db-live") == []


async def test_nothing_is_kept_on_disk_unless_asked(tmp_path):
    async with open_supervisor(runner=fake(ANSWER)) as supervisor:
        assert (await supervisor.run("task")).stored is False
    assert await Store().children() == []
    assert os.listdir() + os.listdir(os.environ["XDG_STATE_HOME"]) == []


async def test_a_child_shows_even_if_the_event_loop_never_gets_a_turn():
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        child = supervisor.spawn("task")
        shown = subprocess.check_output([*CLI, "status", "--json", "--store", "."])  # noqa: ASYNC221
    assert [(row["id"], row["state"]) for row in json.loads(shown)] == [(child.id, "queued")]


async def test_its_own_process_finds_a_child_right_after_spawn(monkeypatch):
    monkeypatch.setattr(_writer, "_CATCH_UP_SECONDS", None)
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        for _ in range(50):
            child = supervisor.spawn("task")
            assert (await Store(".").status(child.id)).id == child.id


async def test_no_caller_sees_a_result_before_it_is_committed():
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        async with supervisor.events() as stream:
            children = {child.id: child for child in map(supervisor.spawn, map(str, range(50)))}
            async for event in stream:
                ended = {child.id for child in children.values() if child.state.is_terminal}
                assert ended <= {row[0] for row in sql("SELECT child FROM results")}
                if len(ended) == 50 and event.type == "state_changed":
                    break


async def test_children_that_an_outer_cancellation_ends_are_stored():
    with trio.CancelScope() as scope:
        async with open_supervisor(max_concurrency=1, runner=ECHO, store="store.db") as supervisor:
            children = [supervisor.spawn("hang"), supervisor.spawn("queued")]
            await until_state(children[0], "running")
            scope.cancel()
    assert [await Store(".").result(child.id) for child in children] == [c.result for c in children]


async def test_a_supervisor_inside_a_child_records_its_parent():
    inner = f"""
    import subprocess
    accept()
    subprocess.run({CLI!r} + ["run", "inner", "--store", ".", "--agent", "none"], stdin=-3)
    say("done"); settle(); serve()
    """
    async with open_supervisor(runner=fake(inner), store=".") as supervisor:
        outer = await supervisor.run("outer")
    assert [child.parent for child in await Store(".").children()] == [None, outer.id]


WRITER = """
import sys, trio
from nursery_agents import open_supervisor
from nursery_agents.testing import ScriptedRunner

async def main():
    async with open_supervisor(runner=ScriptedRunner(lambda _: "ok"), store="store.db") as s:
        async with s.map(["task"] * 100) as results:
            async for result in results:
                assert result.stored, result.store_error

print(flush=True); sys.stdin.read(); trio.run(main)
"""


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=pytest.mark.extended)])
def test_several_processes_make_and_share_one_store(count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], **pipes) for _ in range(count)]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * count
    assert sql("SELECT count(*) FROM results") == [(100 * count,)]


async def test_no_writer_can_get_in_during_a_checkpoint_and_the_log_stays_short(monkeypatch):
    was_locked, log_sizes = [], []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect("store.db", timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    was_locked.append(False)
                except sqlite3.OperationalError:
                    was_locked.append(True)

    def connect(path, connect=_database._connect, **options):
        connection = connect(path, **options)
        assert connection.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(_database, "_connect", connect)
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        for _ in range(40):
            await supervisor.run("x" * 200_000)
            log_sizes.append(os.path.getsize("store.db-wal"))
    assert set(was_locked) == {True}
    assert max(log_sizes) < 2 * _database.CHECKPOINT_BYTES < os.path.getsize("store.db") / 2


def test_a_checkpoint_is_put_off_while_another_program_writes(tmp_path):
    with closing(_database.open_for_writing(path := tmp_path / "store.db")) as connection:
        connection.execute("INSERT INTO launches VALUES ('big', zeroblob(5000000))")
        with locked():
            _database.checkpoint(connection, path)
        assert path.stat().st_size < 1_000_000
        _database.checkpoint(connection, path)
        assert path.stat().st_size > 5_000_000


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: sql("PRAGMA user_version = 7"), "schema version 7, which is newer"),
        (lambda: sql("PRAGMA application_id = 1"), "some other program's database"),
        (lambda: Path("store.db").write_text("my notes " * 100), "not a database"),
    ],
)
async def test_what_is_not_a_store_of_this_version_is_refused_and_left_alone(
    spoil, words, tmp_path
):
    async with open_supervisor(runner=ECHO, store="store.db"):
        pass
    spoil()
    before = Path("store.db").read_bytes()
    with pytest.raises(StoreError, match=words) as caught:
        async with open_supervisor(runner=ECHO, store="store.db"):
            pass
    assert str(tmp_path / "store.db") in str(caught.value)
    with pytest.raises(StoreError, match=words):
        await Store(".").prune()
    assert Path("store.db").read_bytes() == before


@pytest.mark.parametrize("version", range(1, _database.SCHEMA_VERSION + 1))
async def test_a_store_of_each_version_opens_whole_and_takes_more(version):
    fixtures = Path(__file__).with_name("fixtures")
    shutil.copy(fixtures / f"version-{version}.db", "store.db")
    saved = json.loads((fixtures / f"version-{version}.json").read_text())
    assert (len(await Store(".").children()), sql("PRAGMA user_version")) == (
        len(saved),
        [(version,)],
    )
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        await supervisor.run("one more")
        attached = [await (await supervisor.attach(each["status"]["id"])).wait() for each in saved]
    store = Store(".")
    *children, _ = await store.children()
    saved[0]["status"]["metadata"] = {"n": 1}  # Version 1 showed this only in the result.
    assert children == [cattrs.structure(each["status"], ChildStatus) for each in saved]
    assert [result.state for result in attached] == [child.state for child in children]
    assert {child.state for child in children} == {
        *("completed", "failed", "cancelled", "timed_out", "orphaned")
    }
    for child, each in zip(children, saved, strict=True):
        expected = cattrs.structure(each["result"], Result | None)
        if child.stop_reason == "model_error":  # The kind is read from the stored error's text.
            expected = attrs.evolve(expected, provider_error=ProviderError("auth", 401))
        assert await store.result(child.id) == expected
        assert await read_log(store, child.id) == cattrs.structure(each["log"], list[events.Event])


@pytest.mark.parametrize("become_user", [Sockets.listen, Sockets.bind_watcher])
async def test_an_older_store_keeps_its_version_while_another_program_uses_it(become_user):
    shutil.copy(Path(__file__).with_name("fixtures") / "version-1.db", "store.db")

    async def is_resumed():
        async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
            async with supervisor.map(["task"], batch="new", resume=True) as results:
                return (await anext(results)).resumed

    _, older_program = become_user(Sockets(Path("store.db").resolve()))
    with older_program:
        assert [await is_resumed(), await is_resumed()] == [False, True]
        # An empty stand-in for the added table would hide the identity from a reader.
        [child] = await Store(".")._read(lambda reader: read_children(reader, "new"))
        assert (child.identity is not None, sql("PRAGMA user_version")) == (True, [(1,)])
    assert (await is_resumed(), sql("PRAGMA user_version")) == (True, [(2,)])


async def test_a_locked_store_loses_no_child_and_catches_up(impatient):
    store = Store("store.db")
    async with open_supervisor(runner=ECHO, store=store) as supervisor:
        with locked():
            async with open_supervisor(runner=ECHO, store=store) as latecomer:
                assert (await latecomer.run("fine")).output == "fine"
            running = supervisor.spawn("hang")
            result = await supervisor.run("the answer")
        assert (result.output, result.stored) == ("the answer", False)
        assert result.store_error == f"{store.path}: database is locked"
        async with Follower(store.path, result.id) as follower:
            await until_stored(store, result.id, "completed")
            while (page := await follower.next_page()).result is None:
                pass
        assert page.result == attrs.evolve(result, stored=True, store_error=None)
        assert (await read_log(store, result.id))[-1].state == "completed"
        running.cancel()
    assert await store.result(running.id) == running.result


async def test_a_child_whose_end_was_never_written_is_orphaned_once_the_block_ends(impatient):
    other = locked()
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        child = supervisor.spawn("hang")
        await until_stored(Store("."), child.id, "running")
        other.__enter__()
        child.cancel()
    other.__exit__(None, None, None)
    assert (child.result.stored, (await Store(".").status(child.id)).state) == (False, "orphaned")


async def test_a_full_disk_loses_no_child(monkeypatch):
    def open_small(path):
        connection = _database.open_for_writing(path)
        connection.execute("PRAGMA max_page_count = 50")
        return connection

    monkeypatch.setattr(journal, "open_for_writing", open_small)
    runner = ScriptedRunner({"big": "x" * 1_000_000, "small": "ok"})
    async with open_supervisor(runner=runner, store="store.db") as supervisor:
        big, small = await supervisor.run("big"), await supervisor.run("small")
    assert (len(big.value), big.stored, small.stored) == (1_000_000, False, True)
    assert "disk is full" in big.store_error
    assert [child.state for child in await Store(".").children()] == ["completed"] * 2


async def test_a_result_is_not_called_stored_once_the_store_has_been_deleted():
    async with open_supervisor(runner=ECHO, store="runs/store.db") as supervisor:
        assert (await supervisor.run("task")).stored
        shutil.rmtree("runs")
        result = await supervisor.run("task")
    assert (result.output, result.stored, "been deleted" in result.store_error) == (
        "task",
        False,
        True,
    )


async def test_a_store_that_is_deleted_while_in_use_is_named_to_the_next_program():
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        await supervisor.run("task")
        os.unlink("store.db")
        with pytest.raises(StoreError, match=f"deleted while process {os.getpid()} is using it"):
            async with open_supervisor(runner=ECHO, store="store.db"):
                pass
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        assert (await supervisor.run("task")).stored


async def test_a_result_with_no_form_in_json_spoils_no_other():
    runner = ScriptedRunner({"odd": [Call("bash", {"a": object()}), "ok"], "plain": "ok"})
    async with open_supervisor(runner=runner, store="store.db") as supervisor:
        odd, plain = supervisor.spawn("odd"), supervisor.spawn("plain")
    assert (odd.result.output, odd.result.stored, plain.result.stored) == ("ok", False, True)


async def test_a_store_works_on_the_mock_clock(autojump_clock):
    async with open_supervisor(runner=ECHO, store="store.db") as supervisor:
        result = await supervisor.run("hang")
    assert (result.stop_reason, result.stored) == ("idle_timeout", True)


async def test_names(tmp_path):
    store = Store(".")
    async with open_supervisor(runner=ECHO, store=store) as supervisor:
        plain = [supervisor.spawn("task") for _ in range(17)]
        sessions = [Persistent("notes"), Persistent("notes"), Persistent("notes-2")]
        sessions += [Persistent("same", "a"), Persistent("same", "b")]
        _, last, other, _, same = [await supervisor.run(Task("t", context=s)) for s in sessions]
    one = plain[0].id
    for name, found in [
        (one, one),
        (f" {one[:9].upper()} ", one),
        ("notes", last.id),
        ("notes-2", other.id),
        ("b/same.jsonl", same.id),
    ]:
        assert (await store.status(name)).id == found
    initials = [child.id[0] for child in plain]
    for name in [max(initials, key=initials.count), "same"]:
        with pytest.raises(StoreError, match="is ambiguous"):
            await store.status(name)
    for name in ["zzz", "notes-", "%", "_", "' OR 1 --", "\udcff", "c/same.jsonl"]:
        with pytest.raises(StoreError, match="no child or session"):
            await store.status(name)


async def test_a_session_stands_for_the_child_that_has_it_or_had_it():
    store, job = Store("."), Persistent("job", ".")
    runner = fake("accept(); serve()")
    async with (
        open_supervisor(runner=runner, store=store) as supervisor,
        open_supervisor(runner=runner, store=store) as other,
    ):
        holder, waiting = (supervisor.spawn(Task("t", context=job)) for _ in range(2))
        await until_state(holder, "running")
        refused = [job, Persistent("nowhere/job.jsonl")]
        refusals = [(await other.run(Task("t", context=s))).stop_reason for s in refused]
        assert refusals == ["session_locked", "session_error"]
        assert (await store.status("job")).id == holder.id
        supervisor.shutdown()
    assert (await store.status("job")).id == waiting.id


async def test_prune_takes_only_what_has_ended_and_gives_the_space_back():
    store = Store(".")
    async with open_supervisor(runner=ECHO, store=store) as supervisor:
        async with supervisor.map(["x" * 5000] * 150) as results:
            ended = [result async for result in results]
        live = supervisor.spawn("hang")
        await until_stored(store, live.id, "running")
        assert [child.id for child in await store.children(recent=0)] == [live.id]
        assert len(await store.children(recent=5)) == 6
        sql("UPDATE children SET last_event_at = ? WHERE id = ?", time.time() - 99, ended[0].id)
        assert await store.prune(older_than=98) == 1
        assert await store.prune() == 149
        assert [child.id for child in await store.children()] == [live.id]
        live.cancel()
    assert sql("SELECT DISTINCT child FROM events UNION SELECT child FROM results") == [(live.id,)]
    assert os.path.getsize("store.db") < 200_000


async def test_a_store_leaves_no_descriptor_open():
    async def use():
        async with open_supervisor(runner=ECHO, store=".") as supervisor:
            child = supervisor.spawn("hang")
            await until_stored(Store("."), child.id, "running")
            await Store(".").cancel(child.id)

    await use()
    before = psutil.Process().num_fds()
    await use()
    assert psutil.Process().num_fds() == before
