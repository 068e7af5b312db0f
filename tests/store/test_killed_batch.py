"""A worktree batch that store schema 1 left half done goes on, with nothing paid for twice."""

import csv
import fcntl
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from nursery_agents.store import Store
from tests.command_line import cli
from tests.store.fixtures.make_killed_batch import ARGUMENTS, ENV, PLACE
from tests.support import bash, git
from tests.workspace.support import completed, leftovers

# One of pytest's workers runs all of these tests, since others would only wait for the lock.
pytestmark = pytest.mark.xdist_group("killed-batch")
KILLED = "nursery-agents/3c3aa5059268"


@pytest.fixture(autouse=True)
def killed_batch(temp_root, monkeypatch):
    archive = Path(__file__).with_name("fixtures") / "killed-batch-1.tar.gz"
    with open(f"{PLACE}.lock", "w") as lock:  # The archive has only one place to be.
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(PLACE, ignore_errors=True)
        with tarfile.open(archive) as files:
            files.extractall(PLACE, filter="tar")
        for name, value in ENV.items():
            monkeypatch.setenv(name, value)
        (PLACE / "state/nursery-agents/store.db-live").chmod(0o700)
        monkeypatch.chdir(PLACE / "repository")
        yield
        shutil.rmtree(PLACE)


def edit(request):
    return "Done." if request.turn else bash(f"echo edited >> {request.prompt.split()[1]}")


def output():
    with (PLACE / "out.csv").open(newline="") as stream:
        return {row["path"]: row for row in csv.DictReader(stream)}


async def test_it_resumes_from_its_base_and_its_worktree_is_rescued(model):
    before, base = output(), git("rev-parse", "HEAD")
    git("-c", "user.name=a", "-c", "user.email=a@a", "commit", "-qm", "Later", "--allow-empty")
    assert await Store().prune() == 0
    async with model(edit) as served:
        code, _, err = await cli(*[word.replace("Edit", "Alter") for word in ARGUMENTS], "--resume")
        assert (code, "--prompt has changed, so 2 completed" in err) == (2, True)
        code, _, err = await cli(*ARGUMENTS, "--resume", "--max-turns", "100")
        asked = [request.prompt for request in served.requests if not request.turn]
        assert (code, asked) == (1, ["Edit d.txt", "Edit e.txt", "Edit f.txt"])
        assert "resumed: 3 finished, $0.0008 spent" in err
        assert (await cli(*ARGUMENTS, "--retry-failed"))[0] == 0
    after = output()
    for name in ("a.txt", "b.txt"):
        assert before[name].items() <= after[name].items()
    for name, row in after.items():
        assert git("show", f"{row['branch']}:{name}") == f"{name[0]}\nedited"
        assert git("rev-parse", f"{row['branch']}~") == base
    assert git("log", "--format=%s", KILLED).splitlines()[1:] == ["The first step", "Start"]
    assert (git("show", f"{KILLED}:d.txt"), KILLED in err) == ("d\nedited", True)
    [kept] = PLACE.glob("state/*/worktrees/*/*.kept")
    assert ((kept / "notes.log").read_text(), str(kept) in err) == ("found\n", True)
    assert (git("worktree", "list").count("\n"), sorted(os.listdir(PLACE))) == (
        0,
        ["out.csv", "repository", "state"],
    )


async def test_its_rows_can_be_listed_compared_and_cleaned():
    branch = output()["a.txt"]["branch"]
    assert "stopped" in (await cli("batches"))[1]
    batch = (await Store().children())[0].batch
    [folder] = (note.with_suffix("") for note in PLACE.glob("state/*/worktrees/*/*.json"))
    failed = (await cli("status", "--batch", batch, "--failed"))[1]
    assert (KILLED in failed, str(folder) in failed) == (True, True)
    assert (await cli("diff", "--batch", batch))[1].count("+edited") == 2
    git("merge", "--quiet", branch)
    code, out, _ = await cli("clean", "--batch", batch)
    assert (code, [line.split()[2] for line in out.splitlines() if "deleted" in line]) == (
        0,
        [branch],
    )


async def test_its_completed_rows_can_be_merged():
    batch = (await Store().children())[0].batch
    code, out, _ = await cli("merge", "--batch", batch, "--into", "all", "--verify", "true")
    assert (code, "2 row(s) in" in out) == (1, True)
    assert git("diff", "--name-only", "HEAD", "all").split() == ["a.txt", "b.txt"]
    assert (await cli("revise", output()["a.txt"]["id"], "More"))[2].count("was not kept") == 1


async def test_a_row_that_ran_out_of_credit_is_no_verdict(model):
    words = ["scripted error", "Your credit balance is too low"]
    with closing(sqlite3.connect(PLACE / "state/nursery-agents/store.db")) as store, store:
        store.execute("UPDATE children SET status = replace(status, ?, ?)", words)
        store.execute("UPDATE results SET result = replace(result, ?, ?)", words)
    async with model(edit) as served:
        code, _, _ = await cli(*ARGUMENTS, "--resume")
    asked = [request.prompt[5] for request in served.requests if not request.turn]
    assert (code, asked) == (0, ["d", "e", "f", "c"])


@pytest.mark.parametrize("has_unsaved_files", [False, True])
async def test_a_worktree_whose_removal_was_cut_short_goes_unless_it_has_work(has_unsaved_files):
    [note] = PLACE.glob("state/*/worktrees/*/*.json")
    note.unlink()
    folder = note.with_suffix("")
    for name in ("a.txt", "d.txt", *(() if has_unsaved_files else ["notes.log"])):
        (folder / name).unlink()
    await completed("true")
    assert leftovers() == ([folder.name] if has_unsaved_files else [])
    assert git("worktree", "list").count("\n") == has_unsaved_files
