import csv
import json
import os
import pty
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from nursery_agents import events
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, open_scripted_model
from tests.command_line import CLI, cli, results
from tests.shell_runner import RunnerWithShell
from tests.support import (
    HANG,
    alive,
    bash,
    by_prompt,
    git,
    obey,
    read_until,
    relay,
    subagent,
    submit,
    wait_for_orphans,
)


@pytest.mark.extended
async def test_500_tasks_outlast_three_kills(model, orphanage):
    asked = Counter()
    next_replies = []

    def script(request):
        number = int(request.prompt.split()[1])
        asked[number] += 1
        if next_replies:
            return next_replies.pop()
        if asked[number] == 1 and number % 50 in (7, 31):
            return HANG if number % 50 == 7 else HttpError(429, "slow down")
        return f"answer {number}"

    rows = [f"{number},owner {number % 3}" for number in range(500)]
    arguments = ["batch", "t.csv", "--prompt", "Task {n}", "-o", "out.jsonl", "-j", "32"]
    arguments += ["--idle-timeout", "5", "--retries", "5"]
    finished = {}  # The id of each task's result, and how often it had been asked by then.
    async with model(script):
        for round_, mark in enumerate(["[100/", "[250/", "[400/"]):
            Path("t.csv").write_text("\n".join(["n,owner", *rows]))
            command = [*CLI, *arguments, "--resume"] if round_ else [*CLI, *arguments]
            process = await trio.lowlevel.open_process(command, stderr=subprocess.PIPE)
            async with process.stderr:
                await read_until(process.stderr, mark)
                process.kill()
                await process.wait()
            await trio.to_thread.run_sync(wait_for_orphans)
            for child in await Store().children():
                if child.state == "completed":
                    number = int(child.prompt.split()[1])
                    finished.setdefault(number, (child.id, asked[number]))
            rows.reverse()
        next_replies.append(HANG)  # The kills may have come before every earlier row's retry.
        code, _, err = await cli(*arguments, "--resume")
    assert code == 0, err
    assert 400 <= len(finished) < 500
    lines = results(Path("out.jsonl").read_text())
    by_row = {int(line["input"]["n"]): line for line in lines}
    assert (len(lines), sorted(by_row)) == (500, list(range(500)))
    assert all(line["output"] == f"answer {number}" for number, line in by_row.items())
    assert {number: (by_row[number]["id"], asked[number]) for number in finished} == finished
    states = Counter(child.state for child in await Store().children())
    assert (states["completed"], states["orphaned"] > 0) == (500, True)
    assert any(len(line["attempts"]) > 1 for line in lines)


async def test_a_table_of_typed_checked_answers_and_a_branch_for_each(model, repository, tmp_path):
    def script(request):
        steps = [submit(risk=-1, note="=1+1"), bash("cp id made"), submit(risk=2, note="=1+1")]
        return steps[request.turn]

    name = "$(touch owned); it's"
    Path("../t.csv").write_text(f"Tickets;\r\n;\r\nId;Name\r\n1;{name!r}\r\n")
    schema = {"type": "object", "properties": {"risk": {"type": "integer"}, "note": {}}}
    async with model(script):
        code, _, err = await cli(
            *("batch", "../t.csv", "--prompt", "Fix {name}", "--key", "T-{id}", "-o", "../out.csv"),
            *("--schema", json.dumps(schema), "--worktree", "--setup", "echo {id} > id"),
            *("--verify", 'grep 1 made && echo "{name}" > a.txt', "--runtime", "subprocess"),
        )
    assert code == 0, err
    assert err.startswith("model   scripted/scripted-1\ntools   Pi's usual")
    assert f"folder  {Path.cwd()}, in worktrees of HEAD" in err
    with (tmp_path / "out.csv").open(newline="") as stream:
        [row] = csv.DictReader(stream)
    assert (row["input.Id"], row["answer.risk"], row["answer.note"]) == ("1", "2", "'=1+1")
    assert (row["branch"], row["changes"]) == (f"nursery-agents/T-1-{row['id']}", "2 files, +2 -1")
    assert git("show", f"{row['branch']}:a.txt") == name
    assert row["changes.commit"] == git("rev-parse", row["branch"])


async def test_budget_resume_and_retry(scripted):
    script = {"a": "A", "b": HttpError(400), "c": "C", "d": "D"}
    common, stdin = ("batch", "-j1", "--ordered", "-o", "out"), b"a\nb\nc\nd\n"

    async def run(*flags):
        code, _, err = await cli(*common, *flags, stdin=stdin)
        return code, [line["stop_reason"] for line in results(Path("out").read_text())], err

    async with scripted(script) as served:
        code, ends, err = await run("--max-cost", "0.0004")
        assert (code, ends) == (1, ["finished", "model_error", "finished", "budget_exceeded"])
        assert "stopped: the budget of $0.0004 is used up" in err
        assert "out exists. Go on with --resume" in (await run())[2]
        assert (await run("--resume", "--max-cost", "0.0004"))[:2] == (1, ends[:3])
        script["b"] = "B"
        assert (await run("--resume"))[:2] == (1, [*ends[:3], "finished"])
        assert (await run("--retry-failed"))[:2] == (0, ["finished"] * 4)
        assert [request.prompt for request in served.requests] == [*"abcdb"]
    # A new batch of the same tasks does not take the old one's results.
    code, out, _ = await cli("batch", "--dry-run", stdin=stdin)
    assert (code, results(out)[3]) == (0, {"prompt": "d", "input": {"prompt": "d"}})
    # A batch to another output is only named.
    code, _, err = await cli("batch", "--dry-run", "--resume", stdin=b"e\nd\nc\n")
    name = (await Store().children())[0].batch
    assert (code, f"  {name}: " in err) == (2, True)
    _, out, _ = await cli(
        "batch", "--dry-run", "--resume", "--name", name, "--changed", "keep", stdin=b"e\nd\nc\n"
    )
    assert out.count("\n") == 1
    for flags, words in (
        (["-o", "out"], "no batch with these tasks"),
        (["-o", __file__], "not the"),
    ):
        code, _, err = await cli("batch", "--resume", *flags, stdin=b"other")
        assert (code, words in err) == (2, True)


async def test_subagents_are_no_rows_and_count_once(scripted):
    common = ("batch", "--delegate", "--runtime", "sdk", "-j1", "-o", "out")
    async with scripted(by_prompt({"a": relay(subagent("b"))})):
        for flags in ([], ["--resume"]):
            code, _, err = await cli(*common, *flags, stdin=b"a\n")
            assert (code, "1 completed" in err, "360 tokens" in err) == (0, True, True)
    [result] = results(Path("out").read_text())
    assert result["output"].endswith("completed]\nb")
    assert "1 of 1" in (await cli("report"))[2]


async def test_a_rejected_key_stops_the_batch(model):
    async with model(lambda request: HttpError(401, "bad key")) as served:
        code, out, err = await cli("batch", "-j2", "--retries", "3", stdin=b"a\n" * 100)
    assert (code, len(served.requests) <= 3, len(results(out)) <= 5) == (1, True, True)
    assert "stopped: scripted has no key that works" in err


async def test_all_input_is_checked_before_anything_runs():
    rows = [
        {"prompt": "fine", "tools": "Read; bash", "thinking": "High", "key": 1},
        {"prompt": " "},
        {"prompt": "a", "cwd": "gone"},
        {"prompt": "a", "tools": ["raed"]},
        {"prompt": "a", "thinking": "hard"},
        {"prompt": "a", "agent": "nobody"},
        {"prompt": "a", "images": "a.png"},
        {"prompt": 3},
    ]
    code, _, err = await cli("batch", "-o", "out", stdin="\n".join(map(json.dumps, rows)).encode())
    fields = ["prompt", "cwd", "tools", "thinking", "agent", "images", "prompt"]
    assert all(f"row {n}, field '{field}'" in err for n, field in enumerate(fields, 2)), err
    assert (code, "row 1" in err, os.listdir(), Store().path.exists()) == (2, False, [], False)
    for flags, words in (
        (["--worktree"], "row 1, field 'cwd': git"),
        (["--schema", '{"risk": 3}'], "must be a JSON Schema"),
        (["--prompt", "{a} {b}"], "write {{name}}"),
    ):
        code, _, err = await cli("batch", *flags, stdin=b"a")
        assert (code, words in err) == (2, True), err


async def test_zero_is_a_key():
    _, out, _ = await cli("batch", "--dry-run", stdin=b'{"prompt": "a", "key": 0}')
    assert json.loads(out)["key"] == "0"


async def test_the_live_view_and_two_interrupts(model):
    await trio.run_process(["mkfifo", "pid"])
    stubborn = "setsid sh -c 'trap \"\" TERM; echo $$ > pid; sleep 1000'"
    Path("t.txt").write_text(f"$ : \x1b[31m; {stubborn} >&- 2>&- & wait\nnever\n")
    ours, theirs = pty.openpty()
    async with model(obey), trio.lowlevel.FdStream(ours) as screen:
        process = await trio.lowlevel.open_process(
            [*CLI, "batch", "t.txt", "-j1", "--max-cost", "20", "-o", "out"],
            stderr=theirs,
            env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
        )
        os.close(theirs)
        pid = int(await trio.Path("pid").read_text())
        seen = await read_until(screen, r"bash: : \x1b[31m; setsid")
        assert b"0/2  ETA ?  $0.00 of $20" in seen
        process.send_signal(signal.SIGINT)
        seen = await read_until(screen, "Ctrl-C again kills at once", seen)
        process.send_signal(signal.SIGINT)
        await read_until(screen, "with --resume", seen)
        with suppress(trio.BrokenResourceError):
            async for _ in screen:
                pass
        assert (await process.wait(), alive(pid)) == (130, False)
    assert {line["cancelled_by"] for line in results(Path("out").read_text())} == {"SIGINT"}


async def test_a_diagnostic_that_all_rows_have_is_noted_once_with_its_row(scripted, monkeypatch):
    def open_with_diagnostic(runner, launch, open_agent=RunnerWithShell.open):
        launch.report(events.Diagnostic(child_id=launch.child_id, text="the disk is slow"))
        return open_agent(runner, launch)

    monkeypatch.setattr(RunnerWithShell, "open", open_with_diagnostic)
    Path("tasks.txt").write_text("first\nsecond\n")
    async with scripted(lambda request: "done"):
        code, _, err = await cli("batch", "tasks.txt", "--quiet", "-j", "1")
    assert (code, err) == (0, "note: row 1 first: the disk is slow\n")


async def test_tokens_that_have_no_price_are_not_shown_as_free(model):
    await trio.Path("t.txt").write_text("task\n")
    async with model({}), open_scripted_model({"task": "done"}) as server:
        flags = ["--model", "qwen", "--base-url", server.base_url, "--api-key-env", "QWEN"]
        batch = ["batch", "t.txt", "-o", "out.jsonl", *flags]
        for command in [batch, [*batch, "--resume"], ["batches"], ["status"]]:
            code, out, err = await cli(*command, env={"QWEN": server.api_key})
            assert (code, "no price" in out + err, "$0" in out + err) == (0, True, False), out + err
