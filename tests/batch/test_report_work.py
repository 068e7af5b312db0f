"""What a report says about its children's work in git, and the commands that it offers."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from nursery_agents.batch import render_report
from nursery_agents.batch._report import _work
from nursery_agents.store import Store
from tests.batch.records import data_of, record, with_branches, write_store
from tests.support import git

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c"


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Make a batch with a branch for each key, and go into its repository."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)

    def make(texts, merged=(), batch="b", store=tmp_path / "s.db"):
        files = [(record(key, batch=batch), text) for key, text in texts.items()]
        ids = [each.id for each, _ in files if each.status.key in merged]
        records = with_branches(tmp_path / "repo", files, ids)
        monkeypatch.chdir(tmp_path / "repo")
        return write_store(store, records), {each.status.key: each for each in records}

    return make


async def work_by_key(store):
    data = data_of((await render_report(store)).html)
    return {child["label"]: data["work"][child["id"]] for child in data["children"]}


async def test_each_row_says_what_has_become_of_its_branch(make):
    keys = ["cleaned", "by hand", "deleted", "moved", "lost"]
    store, rows = make({key: f"{key}\n" for key in keys}, merged=["cleaned"])
    branch = {key: each.result.changes.branch for key, each in rows.items()}
    git("branch", "mine", branch["by hand"])
    git("branch", "--force", branch["moved"], branch["deleted"])
    git("branch", "-D", branch["cleaned"], branch["deleted"], branch["lost"])
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--quiet", "--prune=now")
    work = await work_by_key(store)
    assert [work[key]["merged_into"] for key in keys] == ["all", "mine", None, None, None]
    added = [work[key]["patch"].rpartition("\n+")[2] for key in keys]
    assert added == ["cleaned\n", "by hand\n", "deleted\n", "deleted\n", ""]
    assert "has been deleted" in work["deleted"]["notes"][0]
    assert "has moved" in work["moved"]["notes"][0]
    assert "and so are its commits" in work["lost"]["notes"][0]


async def test_without_git_the_rows_say_so(make, monkeypatch, tmp_path):
    store, _ = make({"a": "a\n"})
    monkeypatch.setenv("PATH", str(tmp_path))
    entry = (await work_by_key(store))["a"]
    assert not entry["is_known"]
    assert "could not run git" in entry["notes"][0]


async def test_a_damaged_object_spoils_one_diff(make):
    store, rows = make({"a": "a\n", "b": "b\n"})
    blob = git("rev-parse", f"{rows['a'].result.changes.commit}:{rows['a'].id}.txt")
    Path(".git/objects", blob[:2], blob[2:]).unlink()
    work = await work_by_key(store)
    assert "could not be read" in work["a"]["notes"][0]
    assert work["b"]["patch"].endswith("+b\n")


async def test_a_batch_with_no_worktrees_runs_no_git(tmp_path, monkeypatch):
    monkeypatch.delattr(_work, "Commands")
    data = data_of((await render_report(write_store(tmp_path / "s.db", [record(batch="b")]))).html)
    assert (data["work"], data["commands"]["of_batch"]) == ({}, {})


@pytest.mark.parametrize("cap", [("ALL_PATCHES_BYTES", 2000), ("MAX_PATCHES", 2)])
async def test_the_room_for_patches_goes_to_unmerged_work(make, monkeypatch, cap):
    store, _ = make(dict.fromkeys("abcd", "line\n" * 1000), merged=["a"])
    monkeypatch.setattr(_work, "PATCH_BYTES", 1000)
    monkeypatch.setattr(_work, *cap)
    work = await work_by_key(store)
    assert [900 < len(work[key]["patch"]) <= 1000 for key in "bc"] == [True, True]
    assert [work[key]["patch"] for key in "ad"] == ["", ""]
    assert all(entry["is_cut"] for entry in work.values())
    assert work["a"]["merged_into"] == "all"


async def test_a_secret_is_masked_in_a_patch_and_where_the_patch_is_cut(make, monkeypatch):
    store, _ = make({"a": f"key = {SECRET}\n" * 2})
    whole = (await work_by_key(store))["a"]["patch"]
    monkeypatch.setenv("MY_API_KEY", SECRET)
    monkeypatch.setattr(_work, "PATCH_BYTES", whole.rindex(SECRET) + 5)
    html = (await render_report(store)).html
    assert "+key = [secret:MY_API_KEY]" in html
    assert SECRET[:5] not in html


async def test_a_shell_reads_each_command_as_it_is_meant(make):
    batch = "-night\t'1'"
    keys = ["$(touch x) 'a' b", "17", "--help", "two\nlines"]
    store, rows = make(dict.fromkeys(keys, "a\n"), batch=batch)
    commands = data_of((await render_report(store)).html)["commands"]

    def words(command):
        script = "printf '%s\\0' " + command.removeprefix("nursery-agents ")
        return subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]

    ending = [f"--batch={batch}", "--store", str(store)]
    names = [*keys[:2], *(rows[key].id for key in keys[2:])]
    diffs = [words(commands["of_children"][rows[key].id]["diff"]) for key in keys]
    assert diffs == [["diff", name, *ending] for name in names]
    merge = ["--into", "merged-night-1", "--verify", "YOUR CHECK"]
    assert words(commands["of_batch"]["merge"]) == ["merge", ending[0], *merge, *ending[1:]]


async def test_only_the_default_store_goes_unnamed(make, monkeypatch, tmp_path):
    default = Store().path
    default.parent.mkdir(exist_ok=True)
    make({"a": "a\n"}, store=default)

    async def clean():
        return data_of((await render_report(default)).html)["commands"]["of_batch"]["clean"]

    assert await clean() == "nursery-agents clean --batch b"
    monkeypatch.setenv("NURSERY_AGENTS_STORE", str(tmp_path / "other.db"))
    assert shlex.split(await clean())[-2:] == ["--store", str(default)]
