"""The rows of a batch, their bases and their files, in worktrees."""

import csv
from pathlib import Path

import pytest

from nursery_agents.store import Store
from tests.command_line import cli, results
from tests.support import bash, git, obey
from tests.workspace.support import COMMIT, commit_all, leftovers, sh, users_state

pytestmark = pytest.mark.usefixtures("repository")
EDIT = ("--prompt", "$ echo edited >> {path}", "--verify", "grep edited {path}", "--worktree")


@pytest.mark.parametrize("source", ["glob", "cells"])
async def test_an_absolute_path_leads_into_the_worktree(model, scripted, source, tmp_path):
    open_model = model if source == "glob" else scripted  # Real Pi for one case is enough.
    link = tmp_path / "link"
    link.symlink_to(Path.cwd())
    before, stdin = users_state(), f"{link}/a.txt\n{Path.cwd()}/sub/b.txt\n".encode()
    flags = ["--glob", f"{link}/**/*.txt"] if source == "glob" else []
    async with open_model(obey):
        code, out, err = await cli(
            "batch",
            *flags,
            *EDIT,
            "--allow-path",
            "{path}",
            "--cwd",
            "sub",
            "--ordered",
            stdin=stdin,
        )
    assert (code, users_state()) == (0, before), err
    first, second = results(out)
    assert first["input"] == {"path": f"{link}/a.txt"}
    assert git("show", f"{first['changes']['branch']}:a.txt") == "a\nedited"
    assert second["changes"]["branch"] == f"nursery-agents/b-txt-{second['id']}"
    assert git("log", "-1", "--format=%s", second["changes"]["branch"]).endswith(" on b.txt")


async def test_a_file_that_the_base_lacks_is_named_and_costs_nothing(scripted):
    sh("touch untracked.txt ignored")
    globs = ("--glob", "*.txt", "--glob", "ignored", "--ordered", "--quiet")
    async with scripted(obey) as served:
        code, out, err = await cli("batch", *globs, *EDIT)
        assert "their rows fail at no cost: untracked.txt; ignored" in err
        ends = [line["stop_reason"] for line in results(out)]
        assert (code, ends, len(served.requests)) == (1, ["finished", *["worktree_error"] * 2], 2)
        _, out, _ = await cli("batch", *globs, *EDIT, "--copy", "ignored")
    _, missing, copied = results(out)
    assert (missing["usage"]["turns"], "--copy" in missing["error"]) == (0, True)
    assert Path(copied["changes"]["folder"], "ignored").read_text() == "edited\n"


async def test_no_absolute_path_in_a_cell_leads_into_the_checkout(scripted):
    sh("touch untracked.txt")
    before, top = users_state(), Path.cwd()
    stdin = f"{top}/untracked.txt\n{top}/new.txt\nuntracked.txt\n".encode()
    async with scripted(obey):
        _, out, err = await cli("batch", *EDIT, "--ordered", stdin=stdin)
    missing, new, relative = results(out)
    assert (missing["stop_reason"], missing["usage"]["turns"]) == ("worktree_error", 0)
    assert git("show", f"{new['changes']['branch']}:new.txt") == "edited"
    assert (relative["state"], "only by --copy: untracked.txt" in err) == ("completed", True)
    assert users_state() == before


async def test_what_would_go_wrong_for_every_row_is_refused_before_spending():
    async def refusal(*flags):
        code, _, err = await cli("batch", "--glob", "*.txt", *EDIT, "--dry-run", *flags)
        return err if code == 2 else None

    Path("a.txt").write_text("unsaved\n")
    assert "uncommitted edits to a.txt" in await refusal()
    assert await refusal("--base", "HEAD") is None
    assert "--base: 'gone' is no commit" in await refusal("--base", "gone")
    assert "nothing to copy" in await refusal("--base", "HEAD", "--copy", ".env")
    git("branch", "nursery-agents")
    assert "git branch -m nursery-agents" in await refusal("--base", "HEAD")


async def test_the_base_is_fixed_at_the_launch_and_kept_on_a_resume(scripted):
    def script(request):
        if not request.turn:
            sh(f"git checkout -qB elsewhere; {COMMIT} later --allow-empty")
        return obey(request)

    base, stdin = git("rev-parse", "HEAD"), b"$ touch 1\n$ true\n$ touch 3\n"
    async with scripted(script):
        _, _, err = await cli("batch", "--worktree", "-j1", "--max-turns", "4", stdin=stdin)
        assert f"in worktrees of HEAD ({base[:12]})" in err
        code, out, err = await cli("batch", "--worktree", "--resume", stdin=stdin)
    assert (code, [line["changes"]["base"] for line in results(out)]) == (0, [base] * 3)
    assert "1 of the completed changed nothing" in err


async def test_each_row_has_its_base_and_gits_own_braces_stay(scripted):
    commit_all("git tag old; echo 2 > a.txt")
    flags = ("--worktree", "--base", "{base}^{commit}", "--prompt", "$ cat a.txt", "--ordered")
    async with scripted(obey):
        code, out, err = await cli("batch", *flags, stdin=b"base\nold\nmain@{0}\n")
    assert (code, [line["output"] for line in results(out)]) == (0, ["a\n", "2\n"]), err


async def test_require_changes_gives_the_agent_its_tries(model):
    async with model({"a": ["Nothing to do.", bash("touch new"), "Done."]}) as served:
        code, out, _ = await cli("batch", "--worktree", "--require-changes", stdin=b"a\n")
    assert (code, results(out)[0]["changes"]["files"]) == (0, 1)
    assert "requires a change" in served.requests[-1].user_messages[1]


async def test_a_resumed_row_names_only_what_exists(scripted):
    async def run(*flags):
        _, _, err = await cli("batch", "--glob", "a.txt", *EDIT, "-o", "../out.csv", *flags)
        with open("../out.csv", newline="") as stream:  # noqa: ASYNC230
            [row] = csv.DictReader(stream)
        return row, err

    async with scripted(obey) as served:
        first, _ = await run()
        git("branch", "-D", first["branch"])
        row, _ = await run("--resume")
        assert (row["branch"], row["changes.commit"]) == ("", first["changes.commit"])
        git("gc", "-q", "--prune=now")
        row, err = await run("--resume")
    assert (row["id"], row["changes.commit"], len(served.requests)) == (first["id"], "", 2)
    assert all("its work is gone" in text for text in (row["changes.note"], err))
    assert leftovers() == []


@pytest.mark.parametrize("flags", [(), ("--worktree",)])
async def test_a_row_from_a_glob_is_named_by_its_path_as_matched(scripted, flags):
    globs = ("--glob", f"{Path.cwd()}/a.txt", "--glob", "sub/*.txt")
    async with scripted(lambda request: "ok"):
        _, out, _ = await cli("batch", *globs, "--prompt", "Read {path}", "--ordered", *flags)
    names = [f"{Path.cwd()}/a.txt", "sub/b.txt"]
    assert [(line["task"]["row_name"], line["task"]["key"]) for line in results(out)] == [
        (name, None) for name in names
    ]
    assert sorted(child.row_name for child in await Store().children()) == names
