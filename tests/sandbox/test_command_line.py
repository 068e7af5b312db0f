"""The flags of a sandbox, what a batch's plan says of it, and how later commands keep it."""

import json
import os
from pathlib import Path

import pytest
import trio

from nursery_agents import Sandbox, Task, open_supervisor
from nursery_agents.process.sandbox import Bubblewrap
from nursery_agents.store import Store
from nursery_agents.store._spill import write_spill
from nursery_agents.testing import ScriptedRunner, override
from tests.cli.conftest import scripted  # noqa: F401
from tests.cli.reviewing import run_batch
from tests.command_line import CLI, cli, results
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import obey

# ruff: noqa: F811

PLAIN = {"write": [], "hide": [], "forward_env": []}


def pretend(monkeypatch, problem):
    async def answer(self, *, is_whole):
        return problem

    monkeypatch.setattr(Bubblewrap, "problem", answer)


@pytest.fixture
def no_bubblewrap(monkeypatch):
    pretend(monkeypatch, "bubblewrap is not installed")


@pytest.fixture
def some_bubblewrap(monkeypatch):
    """Have the machine seem to give sandboxes, for a test in which no sandbox is made."""
    pretend(monkeypatch, None)


def plan_line(err):
    return next((line[8:] for line in err.splitlines() if line.startswith("sandbox ")), None)


@pytest.mark.parametrize("command", [("run", "--json"), ("batch",)])
async def test_paths_start_where_the_shell_is(scripted, some_bubblewrap, tmp_path, command):
    for folder in ("work", "cache", "home/keys"):
        Path(folder).mkdir(parents=True)
    flags = ["--sandbox", "--cwd", "work", "--allow-write", "cache", "--forward-env", "NPM"]
    flags += ["--hide=~/keys", "--hide", ".env"]
    Path(".env").touch()
    env = {"NPM": "x", "HOME": tmp_path / "home"}
    async with scripted({"task": "ok"}):
        code, out, _ = await cli(*command, *flags, stdin=b"task", env=env)
    result = json.loads(out)
    assert (code, result["task"]["sandbox"]) == (
        0,
        {
            "write": [f"{tmp_path}/cache"],
            "hide": ["~/keys", f"{tmp_path}/.env"],
            "forward_env": ["NPM"],
        },
    )
    words = f"its folder, {tmp_path}/cache; cannot see ~/keys, {tmp_path}/.env; gets NPM"
    assert words in (await cli("status", result["id"]))[1]
    assert words in (await cli("report", "-o", "-"))[1]


@pytest.mark.parametrize("command", ["run", "batch"])
async def test_wrong_flags_are_refused_once_and_nothing_runs(scripted, some_bubblewrap, command):
    refusals = {
        "--sandbox --no-sandbox": "not both",
        "--hide x": "--hide goes with --sandbox",
        "--no-sandbox --allow-write .": "--allow-write goes with --sandbox",
        "--sandbox --hide=": "--hide is empty",
        "--sandbox --allow-write gone": "gone, which does not exist",
        "--sandbox --allow-write /": "all of /",
        "--sandbox --hide .": "hides the agent's own folder",
        "--sandbox --runtime sdk": "--runtime sdk",
        "--forward-env PATH": "--sandbox or --runtime ray",
        "--sandbox --forward-env NO_SUCH": "NO_SUCH is not set",
        "--sandbox --forward-env KEY=s3cret": "--env sets a value",
        "--sandbox --forward-env s3cret": "that variable is not set",
        "--sandbox --hide .evn": ".evn, which does not exist",
    }
    async with scripted({}) as served:
        for flags, words in refusals.items():
            code, out, err = await cli(command, *flags.split(), stdin=b"one\ntwo\n")
            assert (code, out, err.count(words), "s3cret" in err) == (2, "", 1, False), err
    assert (served.requests, await Store().children()) == ([], [])


@pytest.mark.parametrize("command", ["run", "batch", "install-extension"])
async def test_a_machine_with_no_sandbox_refuses_before_anything_runs(no_bubblewrap, command):
    code, _, err = await cli(command, "--sandbox", stdin=b"one\ntwo\n")
    assert (code, err.count("bubblewrap is not installed"), "doctor" in err) == (2, 1, True)
    assert await Store().children() == []


async def test_a_script_needs_no_bubblewrap(no_bubblewrap):
    async with open_supervisor(runner=ScriptedRunner({"a": "ok"}), sandbox=Sandbox()) as supervisor:
        assert (await supervisor.run("a")).check().task.sandbox == Sandbox()
        checked = await supervisor.run(Task("a", verify="touch ran"))
    assert ("bubblewrap is not installed" in checked.error, Path("ran").exists()) == (True, False)
    with override({"a": "ok"}):
        async with open_supervisor() as supervisor:
            assert (await supervisor.run(Task("a", sandbox=Sandbox()))).output == "ok"
        assert (await cli("run", "a", "--sandbox"))[:2] == (0, "ok\n")


async def test_the_plan_says_what_confines_the_agents(repository, monkeypatch):
    async def line(*flags):
        code, _, err = await cli("batch", "--dry-run", *flags, stdin=b"task")
        assert code == 0, err
        return plan_line(err)

    pretend(monkeypatch, None)
    assert await line() is None
    assert await line("--sandbox") == "the agent writes only to its folder"
    assert await line("--worktree") == "your checkout is read-only to the agents' commands"
    assert await line("--worktree", "--no-sandbox") == "off, so agents can write to your checkout"
    pretend(monkeypatch, "it is broken")
    assert (await line("--worktree")).endswith("it is broken. `nursery-agents doctor` says more")
    on_ray = ("--runtime", "ray", "--address", "auto")
    assert "on each node where" in await line("--worktree", *on_ray)
    assert "A node that cannot" in await line("--sandbox", *on_ray)


async def test_a_resume_keeps_the_sandbox_and_runs_no_finished_row_again(
    scripted, some_bubblewrap, tmp_path
):
    Path("cache").mkdir()
    Path("rows.txt").write_text("".join(f"row {number}\n" for number in range(9)))
    done = 0

    async def next_row(*flags, **env):
        nonlocal done
        done += 1
        code, out, err = await cli(
            "batch", "rows.txt", "--resume", "--first", str(done), *flags, env=env
        )
        assert (code, len(served.requests)) == (0, done), err
        return results(out)[-1]["task"]["sandbox"]

    hiding = {**PLAIN, "hide": [f"{tmp_path}/rows.txt"]}
    writing = {**hiding, "write": [f"{tmp_path}/cache"]}
    async with scripted(obey) as served:
        assert await next_row() is None
        assert await next_row("--sandbox", "--hide=rows.txt", "--allow-write=cache") == writing
        assert await next_row() == writing
        code, _, err = await cli("batch", "rows.txt", "--retry-failed", "--runtime", "sdk")
        assert (code, "unless you add --no-sandbox" in err) == (2, True)
        assert await next_row("--sandbox") == hiding
        assert await next_row("--no-sandbox") is False
        assert await next_row() == hiding
        more = await next_row("--sandbox", "--hide=cache", "--forward-env=ONCE", ONCE="set")
        assert more["hide"] == [f"{tmp_path}/rows.txt", f"{tmp_path}/cache"]
        code, _, err = await cli("batch", "rows.txt", "--resume")
        assert (code, "got ONCE, which is not set" in err) == (2, True)


async def test_a_session_keeps_its_sandbox_and_its_folder(scripted, some_bubblewrap, tmp_path):
    async def run(*flags):
        code, out, err = await cli("run", "task", "--json", *flags)
        assert code == 0, err
        return json.loads(out), err

    Path("work").mkdir()
    async with scripted(obey):
        first, _ = await run("--session", "s", "--sandbox", "--cwd", "work")
        for flags in (("--session", first["id"]), ("--fork", first["id"]), ("--session", "s")):
            result, err = await run(*flags)
            assert (result["task"]["sandbox"], "which is kept" in err) == (PLAIN, True)
            is_by_path = flags == ("--session", first["id"])
            assert result["task"]["cwd"] == str(tmp_path / "work" if is_by_path else tmp_path)
        assert (await run("--session", "s", "--no-sandbox"))[0]["task"]["sandbox"] is False
        assert (await run("--session", "other"))[0]["task"]["sandbox"] is None


@NEEDS_BUBBLEWRAP
async def test_revise_and_merge_keep_the_sandbox_of_a_stored_row(scripted, repository, tmp_path):
    def careless(name):
        return f"touch '{tmp_path}/{name}' '{tmp_path}/cache/{name}'; true"

    async def revise(*flags):
        _, out, err = await cli("revise", "a", "Again", "--json", *flags)
        return json.loads(out or err)["task"]["sandbox"]

    async def merge(into, *flags):
        words = ("merge", "--batch", "night", "--into", into, "--verify", careless(into))
        code, _, err = await cli(*words, *flags)
        assert (code, (tmp_path / "cache" / into).exists()) == (0, True), err
        return (tmp_path / into).exists()

    (tmp_path / "cache").mkdir()
    flags = ("--sandbox", "--allow-write", f"{tmp_path}/cache")
    async with scripted(obey):
        rows = await run_batch({"a": "echo new > a.txt"}, *flags, "--env", f"A_TOKEN={tmp_path}")
        given = ("--env", f"A_TOKEN={tmp_path}")  # The paths have a secret's text in them.
        assert rows["a"]["task"]["sandbox"]["write"]
        assert await revise(*given) == rows["a"]["task"]["sandbox"]
        assert not await merge("kept", *given)
        assert await merge("dropped", "--no-sandbox", *given)
        assert await revise("--no-sandbox", *given) is False


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("flag", ["--sandbox", "--no-sandbox"])
async def test_an_agent_cannot_spoil_the_files_of_its_batch(model, flag):
    command = (
        "$ head -c 6 store.db > read; for file in out.jsonl out.jsonl.unstored log; do "
        "echo spoilt >> $file; done; true"
    )
    async with model(obey):
        async with await trio.open_file("log", "ab") as log:
            words = ["batch", flag, "--store", "store.db", "-o", "out.jsonl", "-q"]
            done = await trio.run_process(
                [*CLI, *words], stdin=command.encode(), stderr=log.fileno(), check=False
            )
    is_off = flag == "--no-sandbox"
    assert done.returncode == (1 if is_off else 0), Path("log").read_text()
    assert Path("read").read_text() == ("SQLite" if is_off else "")
    assert Path("out.jsonl.unstored").exists() == is_off
    for name in ("out.jsonl", "log"):
        assert ("spoilt" in Path(name).read_text().splitlines()) == is_off


@pytest.mark.parametrize("flag", ["--sandbox", "--no-sandbox"])
async def test_a_link_in_a_sandboxed_agents_folder_leads_no_output_outside(
    scripted, some_bubblewrap, tmp_path, monkeypatch, flag
):
    for folder in ("work", "outside"):
        Path(folder).mkdir()
    monkeypatch.chdir("work")
    async with scripted(obey):
        assert (await cli("run", "$ ln -s ../outside out; ln -s ../outside/a a", flag))[0] == 0
        for words in (("batch", "-o", "a"), ("batch", "-o", "out/b"), ("report", "-o", "out/c")):
            code, _, err = await cli(*words, stdin=b"task")
            assert (code, "is a link" in err) == ((2, True) if flag == "--sandbox" else (0, False))
    assert sorted(os.listdir("../outside")) == ([] if flag == "--sandbox" else ["a", "b", "c"])


async def test_no_draft_is_written_through_a_link(scripted):
    Path("precious").write_text("mine")
    async with scripted(obey):
        assert (await cli("batch", "-o", "out", stdin=b"task"))[0] == 0
        Path(".out.draft").symlink_to("precious")
        assert (await cli("batch", "-o", "out", "--resume", stdin=b"task"))[0] == 0
        replacing = b"$ rm new; ln -s precious .new.draft"
        assert (await cli("batch", "-o", "new", stdin=replacing))[0] == 0
    Path("spill.draft").symlink_to("precious")
    write_spill(Path("spill"), [{}])
    assert Path("precious").read_text() == "mine"
    assert [len(results(Path(name).read_text())) for name in ("out", "new", "spill")] == [1, 1, 1]
