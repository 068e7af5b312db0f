"""A resume keeps what was paid for, and only for the question that it answered."""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import trio

from nursery_agents._persistence import journal
from nursery_agents.cli.batch import resuming
from nursery_agents.store import Store, _database, _writer
from tests.command_line import CLI, cli, cli_process
from tests.support import fake_command, read_until, using, wait_for_orphans

BATCH = ("batch", "t.csv", "--prompt", "Do {n}", "-j1")


@pytest.fixture(autouse=True)
def rows():
    Path("t.csv").write_text("n,note\n" + "".join(f"{number},x\n" for number in range(1, 7)))


def echo(request):
    return request.prompt


def answers(file):
    with open(file, newline="") as stream:
        records = csv.DictReader(stream) if file.endswith(".csv") else map(json.loads, stream)
        return sorted(record["output"] for record in records if record["state"] == "completed")


def prompts(served):
    return [request.prompt for request in served.requests]


ALL = [f"Do {number}" for number in range(1, 7)]


async def test_a_changed_flag_is_named_and_a_changed_cell_runs_again(scripted):
    reworded = ("batch", "t.csv", "--prompt", "Redo {n} {note}", "-j1", "-o", "out.csv")
    async with scripted(echo) as served:
        await cli(*BATCH, "-o", "out.csv", "--max-turns", "4")
        before = Path("out.csv").read_text()
        code, _, err = await cli(*reworded, "--retry-failed", "--env", "TARGET=prod")
        assert (code, Path("out.csv").read_text()) == (2, before)
        assert "--prompt, and --env or --unset-env has changed, so 4 completed" in err
        assert (await cli(*reworded, "--resume", "--changed", "keep"))[0] == 0
        assert answers("out.csv") == [*ALL[:4], "Redo 5 x", "Redo 6 x"]
        assert (await cli(*reworded, "--resume", "--changed", "rerun"))[0] == 0
        Path("t.csv").write_text(Path("t.csv").read_text().replace("2,x", "2,y"))
        assert (await cli(*reworded, "--resume"))[0] == 0
        assert prompts(served)[6:] == [*(f"Redo {n} x" for n in range(1, 5)), "Redo 2 y"]


async def test_another_runtime_is_no_change_but_another_default_model_is(model):
    async with model(echo) as served:
        await cli(*BATCH)
        assert (await cli(*BATCH, "--resume", "--runtime", "subprocess"))[0] == 0
        assert prompts(served) == ALL
        settings = served.agent_dir / "settings.json"
        settings.write_text(settings.read_text().replace("scripted-1", "scripted-2"))
        code, _, err = await cli(*BATCH, "--resume")
    assert (code, "default model has changed, so 6" in err) == (2, True)


async def test_a_row_that_has_gone_back_to_its_old_cell_is_still_guarded(scripted):
    async def resume(cell, *flags, prompt="Do {n}"):
        Path("t.csv").write_text(f"key,n\nk,{cell}\n")
        return await cli("batch", "t.csv", "--prompt", prompt, "--resume", *flags)

    async with scripted(echo) as served:
        for cell in (1, 2, 1):
            await resume(cell)
        code, _, err = await resume(1, "--env", "A=b")
        assert (code, "--prompt" in err) == (2, False)
        assert (await resume(1, prompt="Redo {n}"))[0] == 2
        _, out, _ = await resume(1, "--changed", "keep", prompt="Redo {n}")
        assert (json.loads(out)["output"], prompts(served)) == ("Do 1", ["Do 1", "Do 2"])
        await resume(1, "--changed", "rerun", prompt="Redo {n}")
    _, second, third = await Store().children()
    assert third.replaces == second.id


@pytest.mark.extended
async def test_two_commands_do_not_resume_one_batch(model):
    async with model(echo) as served:
        await cli(*BATCH, "--max-turns", "1")
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(cli_process, *BATCH, "--resume")
        assert prompts(served) == ALL


def open_small_store(path, open_for_writing=journal.open_for_writing):
    """The store has room for everything but one large answer."""
    connection = open_for_writing(path)
    connection.execute("PRAGMA max_page_count = 100")
    return connection


@pytest.mark.parametrize("trouble", ["full", "deleted"])
async def test_a_store_that_fails_stops_the_batch_and_nothing_is_paid_for_twice(
    scripted, trouble, monkeypatch
):
    def script(request):
        if request.prompt == "Do 3" and trouble == "deleted":
            Store().path.unlink()
        return "x" * 500_000 if request.prompt == "Do 3" else request.prompt

    arguments = (*BATCH, "-o", "out.csv", "--max-turns", "5")
    csv.field_size_limit(10**6)
    slow_to_start = {"Do 4"}  # This row gets its slot while the result before it is being stored.
    async with scripted(script, slow_to_start) as served:
        with monkeypatch.context() as patch:
            if trouble == "full":
                patch.setattr(journal, "open_for_writing", open_small_store)
            code, _, err = await cli(*arguments)
        assert (code, prompts(served)) == (1, ALL[:3])
        assert ("disk is full" if trouble == "full" else "been deleted") in err
        assert len(answers("out.csv")) == 3
        slow_to_start.clear()
        _, _, err = await cli(*arguments, "--resume")
        assert (prompts(served), "budget of 5 turns" in err) == (ALL[:5], True)
    assert (len(answers("out.csv")), sorted(os.listdir())) == (5, ["out.csv", "t.csv"])


async def test_a_batch_waits_for_a_store_that_is_locked(scripted, monkeypatch):
    asked_at_each_refusal = []

    def script(request):
        if request.prompt == "Do 2":
            other_program.execute("BEGIN IMMEDIATE")
        return request.prompt

    def write(writer, updates, *rest, write=_writer.Writer._write):
        failure = write(writer, updates, *rest)
        if failure and any(each.result for each in updates):
            asked_at_each_refusal.append(len(served.requests))
            if len(asked_at_each_refusal) == 3:
                other_program.execute("ROLLBACK")
        return failure

    monkeypatch.setattr(_database, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(_writer, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(_writer.Writer, "_write", write)
    Store().path.parent.mkdir(parents=True)
    other_program = sqlite3.connect(Store().path, isolation_level=None, check_same_thread=False)
    with closing(other_program):
        async with scripted(script) as served:
            assert (await cli(*BATCH, "-o", "out.csv"))[0] == 0
            assert asked_at_each_refusal[2] <= 3
            code, _, _ = await cli(*BATCH, "-o", "out.csv", "--resume")
    assert (code, prompts(served)) == (0, ALL)


@pytest.mark.parametrize(
    ("mischief", "code"),
    [
        (lambda: subprocess.run(["sed", "-i", "s/Do/Did/", "o/out.csv"], check=True), 0),
        (lambda: shutil.rmtree("o"), 0),
        (lambda: Path("o/out.csv").write_text(""), 1),
    ],
    ids=["replaced", "removed", "emptied"],
)
async def test_an_output_that_is_touched_in_mid_batch_is_whole_or_says_so(scripted, mischief, code):
    os.mkdir("o")

    def script(request):
        if request.prompt == "Do 5":
            mischief()
        return request.prompt

    async with scripted(script):
        ended, _, err = await cli(*BATCH, "-o", "o/out.csv")
    assert (ended, "--resume" in err) == (code, bool(code))
    assert code or answers("o/out.csv") == ALL


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
async def test_an_edited_output_is_moved_aside(scripted, name):
    async with scripted(echo):
        await cli(*BATCH, "-o", name, "--max-turns", "2")
        await cli(*BATCH, "-o", name, "--max-turns", "4", "--resume")
        assert sorted(os.listdir()) == [name, "t.csv"]
        lines = Path(name).read_text().splitlines()
        notes = [
            f"{line},mine" if name == "out.csv" else line[:-1] + ', "mine": 1}' for line in lines
        ]
        edited = "\n".join(notes) + "\n"
        Path(name).write_text(edited)
        _, _, err = await cli(*BATCH, "-o", name, "--resume")
    aside = name.replace("out", "out.old-1")
    assert (answers(name), Path(aside).read_text(), aside in err) == (ALL, edited, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"output": "Do 1"', '"output": "Mine"'),
        ('"note": "x"', '"note": "y"'),
        ("}\n", "}\0mine\n"),
    ],
)
async def test_an_output_with_one_edited_line_is_moved_aside(scripted, old, new):
    async with scripted(echo):
        await cli(*BATCH, "-o", "out.jsonl", "--max-turns", "1")
        edited = Path("out.jsonl").read_text().replace(old, new, 1)
        Path("out.jsonl").write_text(edited)
        await cli(*BATCH, "-o", "out.jsonl", "--max-turns", "1", "--resume")
    assert Path("out.old-1.jsonl").read_text() == edited


async def test_a_resume_sees_what_another_launch_did_after_the_forecast(scripted, monkeypatch):
    resume = (*BATCH, "--name", "both", "--resume")
    examine_output = resuming.examine_output

    def launch_another_first(*arguments):
        monkeypatch.setattr(resuming, "examine_output", examine_output)
        assert trio.from_thread.run(cli, *resume)[0] == 0
        return examine_output(*arguments)

    async with scripted(echo) as served:
        await cli(*resume, "--max-turns", "2")
        monkeypatch.setattr(resuming, "examine_output", launch_another_first)
        code, out, _ = await cli(*resume)
    assert (code, len(out.splitlines()), prompts(served)) == (0, len(ALL), ALL)


@pytest.mark.parametrize("launch", ['{"flags": {"runtime": "later"}}', '{"flags": 7}', "{"])
async def test_a_launch_that_cannot_be_understood_is_a_clear_error(scripted, launch):
    resume = (*BATCH, "--name", "odd", "--resume", "--max-turns", "1")
    async with scripted(echo):
        await cli(*resume)
        with closing(sqlite3.connect(Store().path)) as store, store:
            store.execute("UPDATE launches SET launch = ?", [launch])
        code, _, err = await cli(*resume)
    assert (code, "that this version cannot read" in err) == (1, True)


async def test_the_old_output_stays_until_the_new_one_is_whole(orphanage):
    source = """
    prompt = accept()
    if prompt != "Do hang" or "IS_WELL" in os.environ:
        say({"Do new": "New", "Do hang": "Well"}.get(prompt, prompt)); settle()
    serve()
    """
    env = using(fake_command(source))
    batch = [*BATCH, "--runtime", "subprocess", "-o", "out.csv"]
    await cli(*batch, env=env)
    before = Path("out.csv").read_text()
    Path("t.csv").write_text(Path("t.csv").read_text().replace("3,x", "new,x\nhang,x\n3,x"))
    resume = [*batch, "--resume", "--ordered"]
    process = await trio.lowlevel.open_process(
        [*CLI, *resume], env=os.environ | env, stderr=subprocess.PIPE
    )
    async with process.stderr:
        await read_until(process.stderr, "row 4 new")
        process.kill()
        await process.wait()
    await trio.to_thread.run_sync(wait_for_orphans)
    assert Path("out.csv").read_text() == before
    await cli(*resume, env={**env, "IS_WELL": "1"})
    assert (answers("out.csv"), sorted(os.listdir())) == (
        [*ALL, "New", "Well"],
        ["out.csv", "t.csv"],
    )
