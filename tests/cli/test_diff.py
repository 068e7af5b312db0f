"""The `diff` command."""

import io
from pathlib import Path

import pytest
import trio

from nursery_agents.cli.app import dispatch
from nursery_agents.cli.terminal import Terminal
from tests.cli.reviewing import branch_of, collect_garbage, commit_on, note_as_merged, run_batch
from tests.command_line import cli
from tests.support import git, obey

pytestmark = pytest.mark.usefixtures("repository")


async def raw_diff(*arguments, is_terminal=False):
    class Stream(io.TextIOWrapper):
        def isatty(self):
            return is_terminal

    out = Stream(io.BytesIO())
    assert (
        await trio.to_thread.run_sync(dispatch, ["diff", *arguments], Terminal(None, out, None))
        == 0
    )
    return out.buffer.getvalue()


async def test_a_pipe_gets_the_exact_patch_and_a_terminal_gets_text(scripted, monkeypatch):
    odd = r"printf '\033[2Jcaf\351\r\n' > odd; printf '\0\1' > bin; mv sub/b.txt c; echo 2 >> a.txt"
    async with scripted(obey):
        rows = await run_batch({"odd": odd, "\n--- x\x1b": "seq 30000 > long", "idle": "true"})
    git("config", "diff.noprefix", "true")
    git("config", "color.ui", "always")
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    for arguments, added in [(["odd"], []), (["--batch", "night"], ["long"])]:
        patch = await raw_diff(*arguments)
        await trio.run_process(["git", "apply", "--index", "--whitespace=nowarn"], stdin=patch)
        assert git("diff", "--name-only", branch_of(rows["odd"])).split() == added
        git("reset", "--hard")
    assert f"# odd (completed, not merged, child {rows['odd']['id']})\n".encode() in patch
    shown = await raw_diff("--batch", "night", is_terminal=True)
    assert (b"+\\x1b[2Jcaf\\xe9\\r\n" in shown, b"\x1b" in shown) == (True, False)
    assert await cli("diff", "idle") == (0, "", "idle changed nothing\n")
    lines = (await cli("diff", "odd", "--stat"))[1].splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        *("a.txt +1 -0", "bin binary", "sub/b.txt => c +0 -0", "odd +1 -0", "4 files, +2 -0")
    ]


async def test_the_counts_of_a_batch_and_the_work_after_cleaning(scripted):
    commands = {"a": "echo 1 >> a.txt", "b": "mv a.txt b", "c": "touch c ignored", "d": "true"}
    async with scripted(obey):
        rows = await run_batch(commands)
    commit_on(branch_of(rows["a"]))
    note_as_merged(rows["a"])
    assert (await cli("clean", "--batch", "night"))[0] == 0
    collect_garbage()
    code, out, err = await cli("diff", "--batch", "night", "--stat")
    assert (code, [" ".join(line.split()) for line in out.splitlines()]) == (
        0,
        [
            "ROW STATE CHANGES MERGED",
            "a completed 1 file, +1 -0 merged into all",
            "b completed 1 file, +0 -0 not merged",
            "c completed 1 file, +0 -0 not merged",
            "d completed none",
            "",
            "CHANGED BY SEVERAL ROWS",
            "a.txt a, b",
        ],
    )
    assert f"c left work outside its patch: {rows['c']['changes']['folder']}" in err
    assert (await cli("diff", "a", "--batch", "night"))[1].endswith(" a\n+1\n")
    git("branch", "-D", branch_of(rows["b"]))
    collect_garbage()
    code, out, err = await cli("diff", "b", "--batch", "night")
    assert (code, out, "its work is gone" in err) == (1, "", True)
    Path(".git").rename("elsewhere")
    code, _, err = await cli("diff", "c", "--batch", "night")
    assert (code, "no repository is at" in err) == (1, True)


async def test_a_row_without_a_worktree_has_no_patch(scripted):
    async with scripted(obey):
        await cli("batch", "--key", "k", stdin=b"task\n")
    code, _, err = await cli("diff", "k")
    assert (code, "k had no worktree" in err) == (1, True)
