"""`--harness` in `run` and `batch`, and what the other commands show of it."""

import csv
import json
import os
import re
import shlex
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from nursery_agents.acp.locate import command_variable
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, open_scripted_model, override
from tests.command_line import cli, results, variables
from tests.harnesses.support import STAND_IN, STAND_IN_COMMAND, variables_for
from tests.support import bash

BATCH = ["batch", "rows.csv", "--prompt", "{task}"]
BY_ROW = [*BATCH, "--harness", "{Agent?}"]


def write_rows(*agents):
    rows = (f"task {number},{agent}" for number, agent in enumerate(agents))
    Path("rows.csv").write_text("\n".join(["task,agent", *rows]) + "\n")


def read_csv(name):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))


@asynccontextmanager
async def served(script):
    async with open_scripted_model(script) as model:
        with variables(variables_for(model)):
            yield model


async def test_a_batch_without_pi_and_what_the_commands_show_of_it():
    write_rows(STAND_IN, " Stand-In ")
    script = {"task 0": [bash("echo hello"), "one"], "task 1": "two"}
    env = {"NURSERY_AGENTS_PI": "no-such-pi"}
    async with served(script):
        code, _, err = await cli(*BY_ROW, "-o", "out.csv", "--name", "b", "--ordered", env=env)
    assert code == 0, err
    assert "harness stand-in\nmodel   whichever stand-in chooses\ntools   stand-in's usual\n" in err
    first, second = read_csv("out.csv")
    assert [(row["output"], row["harness"]) for row in (first, second)] == [
        ("one", STAND_IN),
        ("two", STAND_IN),
    ]
    for view in ([], ["--batch", "b"]):
        table = (await cli("status", *view))[1]
        assert ("HARNESS" in table, table.count(STAND_IN)) == (True, 2)
    assert json.loads((await cli("status", first["id"], "--json"))[1])["harness"] == STAND_IN
    log = (await cli("logs", first["id"]))[1]
    assert re.search(r"(?s)\Aharness: stand-in\n.*user: task 0\n.*> bash: echo hello\none\n", log)
    assert (await cli("report", "--output", "page.html"))[0] == 0
    assert re.search(r'"Harness": ?"stand-in"', Path("page.html").read_text())


async def test_run():
    async with served({"task": [bash("echo hello"), "done"]}):
        code, out, err = await cli("run", "task", "--harness", "STAND-IN", "--tools", "*")
    assert (code, out) == (0, "done\n")
    assert "> bash: echo hello" in err
    assert "s: stand-in, stand-in/scripted-1, 240 tokens" in err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--harness nobody", "no harness 'nobody', only pi, claude, codex"),
        ("--harness 'Claude Code'", "a name such as 'pi', 'claude' or 'codex'"),
        ("--harness stand-in --runtime sdk", "--runtime sdk runs only Pi"),
        ("--harness stand-in --agent scout", "cannot take --agent"),
        ("--harness stand-in --skill pdf", "cannot take --skill"),
        ("--harness stand-in --tools read", "a list of --tools"),
        ("--harness stand-in --no-tools", "a list of --tools"),
        ("--harness stand-in --model a --base-url http://localhost:1", "cannot take --base-url"),
        ("--harness stand-in --approve", "only Pi takes --approve"),
        ("--harness stand-in --no-extensions", "only Pi takes --no-extensions"),
        ("--harness stand-in --share-extensions", "only Pi takes --share-extensions"),
    ],
)
async def test_what_a_harness_cannot_keep_is_refused_before_anything_runs(flags, words):
    for command in (["run"], ["batch", "--dry-run"]):
        code, out, err = await cli(*command, *shlex.split(flags), stdin=b"task")
        assert (code, out) == (2, ""), err
        assert words in err
    assert not Store().path.exists()


@pytest.mark.parametrize("launch", [["--dry-run"], ["--first", "1"]])
async def test_a_dry_run_and_a_pilot_check_the_harness_of_every_row(launch, monkeypatch):
    write_rows("", "cluade", STAND_IN, "cluade")
    code, _, err = await cli(*BY_ROW, *launch, "--max-cost", "5")
    assert code == 2
    assert "row 3 and 1 more: there is no harness 'cluade'" in err
    assert "row 4: the harness 'stand-in' reports no cost" in err
    write_rows(STAND_IN, "claude", "")
    monkeypatch.delenv(command_variable("claude"))
    env = {"XDG_CACHE_HOME": os.getcwd(), "PATH": os.getcwd(), "NURSERY_AGENTS_PI": ""}
    code, out, err = await cli(*BY_ROW, *launch, env=env)
    assert (code, out) == (1, "")
    assert "`nursery-agents install-harness claude`" in err
    assert "`nursery-agents install-pi`" in err


async def test_a_column_chooses_the_harness_only_through_the_flag():
    Path("rows.csv").write_text(f"prompt,harness\na,{STAND_IN}\nb,\n")
    code, out, err = await cli("batch", "rows.csv", "--dry-run")
    assert (code, [line.get("harness") for line in results(out)]) == (0, [None, None])
    assert "add --harness '{harness?}'" in err
    flags = ["--dry-run", "--no-extensions", "--harness"]
    code, out, err = await cli("batch", "rows.csv", *flags, "{harness?}")
    assert (code, [line.get("harness") for line in results(out)]) == (0, [STAND_IN, None])
    assert "only the rows on Pi get --no-extensions" in err
    code, _, err = await cli("batch", "rows.csv", *flags, "{harness}")
    assert (code, "row 3, field 'harness': it is empty" in err) == (2, True)


async def test_a_resume_keeps_the_harness_and_names_a_change():
    write_rows("claude", "codex", "")
    with override(lambda request: "done") as model:
        assert (await cli(*BY_ROW, "-o", "out.csv", "--first", "1"))[0] == 0
        code, _, err = await cli(*BATCH, "-o", "out.csv", "--resume")
        assert (code, "the batch had --harness '{Agent?}', which is kept" in err) == (0, True)
        harnesses = {row["task"]: row["harness"] for row in read_csv("out.csv")}
        assert harnesses == {"task 0": "claude", "task 1": "codex", "task 2": "pi"}
        code, _, err = await cli(*BATCH, "-o", "out.csv", "--resume", "--harness", "pi")
        assert (code, "--harness has changed, so 2 completed row(s)" in err) == (2, True), err
    assert len(model.requests) == 3


async def test_under_override_no_harness_is_needed_or_started(tmp_path):
    write_rows("claude", "codex", "gemini")
    env = {command_variable(name): f"touch {tmp_path}/started" for name in ("claude", "codex")}
    with override(lambda request: "played"):
        code, out, err = await cli(*BY_ROW, "--ordered", env=env)
        assert (await cli("run", "task", "--harness", "claude", env=env))[:2] == (0, "played\n")
    assert code == 0, err
    played = [(line["task"]["harness"], line["output"]) for line in results(out)]
    assert played == [(name, "played") for name in ("claude", "codex", "gemini")]
    assert not Path("started").exists()


async def test_a_bad_key_stops_only_the_rows_of_its_harness():
    write_rows(*["locked", STAND_IN] * 3)
    env = {command_variable("locked"): shlex.join(STAND_IN_COMMAND)}
    script = {f"task {n}": "done" if n % 2 else HttpError(401, "Wrong key") for n in range(6)}
    async with served(script):
        code, out, err = await cli(*BY_ROW, "-j", "1", env=env)
    ran = [(line["task"]["harness"], line["state"]) for line in results(out)]
    assert (ran.count(("locked", "failed")), ran.count((STAND_IN, "completed"))) == (1, 3)
    assert (code, "locked has no key that works" in err) == (1, True)
