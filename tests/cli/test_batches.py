"""Listing batches and their rows, cancelling a batch, and naming a child by its key."""

import json
from pathlib import Path

import pytest
import trio

from nursery_agents import Continued, Task, open_supervisor
from nursery_agents._supervisor import core
from nursery_agents.store import Store, StoreError
from nursery_agents.store._batches import write_launch
from nursery_agents.testing import ScriptedRunner
from tests.cli.reviewing import branch_of, run_batch
from tests.command_line import cli, results
from tests.support import HANG, git, obey, recall


async def run_map(supervisor, tasks, batch, **options):
    async with supervisor.map(tasks, batch=batch, ordered=True, **options) as each:
        return [result async for result in each]


async def until_running(count):
    async with Store().watch() as changes:
        async for children in changes:
            if sum(child.state == "running" for child in children) >= count:
                return


async def summaries():
    return {batch["name"]: batch for batch in json.loads((await cli("batches", "--json"))[1])}


async def test_a_key_names_the_rows_current_child_unless_it_is_ambiguous():
    store = Store()
    async with open_supervisor(runner=ScriptedRunner(recall), store=store) as supervisor:
        plain = await supervisor.run(Task("alone", key="data/x.jsonl"))
        short = plain.id[:2]
        keys = ["fix", short, "both", " \ud800%"]
        await run_map(supervisor, [Task("old", key=key) for key in keys], "night")
        tasks = [Task("new", key=key) for key in keys]
        night = await run_map(supervisor, tasks, "night", resume=True)
        [day] = await run_map(supervisor, [Task("t", key="both")], "day")
        assert (await supervisor.run(Task("on", context=Continued("fix")))).output == "new|on"
    for key, result in [("fix", night[0]), (keys[3], night[3]), ("data/x.jsonl", plain)]:
        assert (await store.status(key)).id == result.id
    for key, other in [(short, plain), ("both", day)]:
        mine = night[keys.index(key)].id
        with pytest.raises(StoreError, match=r"is ambiguous.*with --batch") as refusal:
            await store.status(key)
        assert f"{mine} (completed, has that key, batch 'night')" in str(refusal.value)
        assert other.id in str(refusal.value)
        for command in ("status", "logs", "attach"):
            assert mine in (await cli(command, key, "--batch", "ni", "--json"))[1]
    assert (await cli("status", day.id, "--batch", "night"))[0] == 1
    assert [result.id for result in await store.results(batch="night")] == [r.id for r in night]
    with pytest.raises(StoreError, match="no batch 'ni'"):
        await store.results(batch="ni")
    code, _, err = await cli("prune", "--batch", "ni")
    assert (code, "Give the whole name, such as 'night'" in err) == (1, True)
    assert len(await store.results(batch="night")) == len(night)


async def test_a_file_names_its_row_and_a_dropped_row_has_no_result(scripted):
    for name in ("a.py", "b.py"):
        Path(name).touch()
    command = ("batch", "--glob", "*.py", "--prompt", "{path}", "--name", "night", "--ordered")
    async with scripted(obey):
        _, kept = results((await cli(*command))[1])
        Path("a.py").unlink()
        await cli(*command, "--resume")
    assert (await Store().status("./b.py")).id == kept["id"]
    assert [result.id for result in await Store().results(batch="night")] == [kept["id"]]
    assert "a.py" not in (await cli("status", "--batch", "night"))[1]
    assert "completed, dropped" in (await cli("status", "--batch", "night", "--all"))[1]


async def test_any_name_is_a_batchs_even_with_no_child():
    odd = "caf\udce9 \x1b\"'%"
    async with open_supervisor(runner=ScriptedRunner(obey), store=Store()) as supervisor:
        await run_map(supervisor, ["t"], odd)
    await Store()._write(lambda reader: write_launch(reader, "killed", {"rows": 2}))
    listed = await summaries()
    assert {name: (each["state"], each["not_started"]) for name, each in listed.items()} == {
        odd: ("finished", 0),
        "killed": ("stopped", 2),
    }
    assert "caf\\udce9 \\x1b" in (await cli("batches"))[1]
    assert await Store().results(batch="killed") == []
    assert (await cli("cancel", "--batch", odd[:4]))[1].endswith("running: 1 of 1 completed\n")


@pytest.mark.usefixtures("repository")
async def test_failed_rows_are_shown_with_what_is_left_of_their_work(scripted):
    async with scripted(obey):
        rows = await run_batch({"good": "touch ok", "bad": "touch b ignored"}, "--verify", "ls ok")
    bad = rows["bad"]
    code, out, err = await cli("status", "--batch", "night", "--failed")
    facts = dict(line.split(maxsplit=1) for line in out.splitlines())
    assert (code, err) == (0, "night is finished: 1 of 2 completed, 1 failed\n")
    assert (facts["row"], facts["state"]) == ("bad", "failed (verify_failed)")
    assert (facts["branch"], facts["folder"]) == (branch_of(bad), bad["changes"]["folder"])
    assert branch_of(rows["good"]) in (await cli("status", "--batch", "night"))[1]
    git("branch", "-D", branch_of(bad))
    [row] = json.loads((await cli("status", "--batch", "night", "--failed", "--json"))[1])
    assert (row["id"], row["branch"], row["metadata"]) == (bad["id"], None, {"index": 1})
    turns = sum(row["usage"]["turns"] for row in rows.values())
    assert (await summaries())["night"]["usage"]["turns"] == turns


async def test_a_cancelled_batch_stops_as_on_ctrl_c_and_can_be_resumed(scripted):
    command, stdin = ("batch", "--name", "night", "-j1"), b"hang\nb\nc\nd\ne\n"

    async def run():
        code, _, err = await cli(*command, stdin=stdin)
        assert (code, "cancelled by the user" in err, "--resume" in err) == (130, True, True)

    async with scripted(obey), trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await until_running(1)
        assert (await summaries())["night"]["state"] == "running"
        code, out, _ = await cli("cancel", "--batch", "night")
        assert (code, out.startswith("night cancelled: 0 of 5 completed")) == (0, True)
        night = (await summaries())["night"]
        assert (night["state"], night["interrupted"] + night["not_started"]) == ("stopped", 5)
    async with scripted(lambda _: "Done."):
        assert (await cli(*command, "--resume", stdin=stdin))[0] == 0
    assert (await summaries())["night"]["state"] == "finished"


async def test_cancelling_a_batch_spares_the_supervisors_other_work(monkeypatch):
    async def cancelled_map():
        async with supervisor.map(iter(lambda: "hang", None), batch="night", limit=1) as each:
            assert [result.state async for result in each] == ["cancelled"]
        assert each.stopped.reason == "shutdown"

    async with (
        open_supervisor(runner=ScriptedRunner(obey), store=Store()) as supervisor,
        supervisor.map([Task("hang", key="k"), "later"], batch="day", limit=1) as day,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(cancelled_map)
        await until_running(2)
        with monkeypatch.context() as patch:  # The released version knows no such command.
            patch.setattr(core, "CANCEL_BATCH", None)
            code, _, err = await cli("cancel", "--batch", "night")
        assert (code, "older version" in err) == (1, True)
        assert (await cli("cancel", "--batch", "night"))[0] == 0
        assert ((await Store().status("k")).state, await Store().results(batch="day")) == (
            "running",
            [],
        )
        assert (await cli("cancel", "k", "--batch", "day"))[0] == 0
        assert [result.state async for result in day] == ["cancelled", "completed"]


@pytest.mark.usefixtures("repository")
async def test_cancelling_a_batch_ends_the_commands_that_have_sent_rows_back(scripted):
    def script(request):
        return HANG if len(request.user_messages) > 1 else obey(request)

    async def run(command):
        assert (await cli(*command))[0] == 130

    merge = ("merge", "--batch", "night", "--into", "all", "--verify", "true", "--resolve")
    async with scripted(script):
        rows = await run_batch({key: f"echo {key} > new" for key in "abc"})
        for command in [("revise", "b", "Again", "--batch", "night"), merge]:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run, command)
                await until_running(1)
                assert (await Store()._find("b", "night")).status.state == "running"
                assert (await cli("diff", "b", "--batch", "night"))[1].endswith("+b\n")
                out = (await cli("cancel", "--batch", "night"))[1]
                assert out == "night cancelled: 3 of 3 completed\n"
    assert [each.id for each in await Store().results(batch="night")] == [
        row["id"] for row in rows.values()
    ]
    assert len(await Store().children()) == 5


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["batches"], 0, "no batches in"),
        (["cancel"], 2, "give a child, or --batch"),
        (["diff"], 2, "give a row's key, or --batch"),
        (["status", "--failed"], 2, "rows of --batch"),
        (["status", "--batch", "night", "--watch"], 2, "does not go with --batch"),
        *(([each, "--batch", "x"], 1, "no batch 'x'") for each in ("status", "cancel", "clean")),
    ],
)
async def test_mistakes(arguments, code, words):
    outcome = await cli(*arguments)
    assert (outcome[:2], words in outcome[2]) == ((code, ""), True)
