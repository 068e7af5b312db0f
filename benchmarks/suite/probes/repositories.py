"""The probes of worktrees and merging, each in a new repository."""

import os
import subprocess
import tempfile
import time
from statistics import median

import attrs
import trio

from nursery_agents import Task, ToolRequest, Worktree, merge, open_supervisor
from nursery_agents.testing import Call, ScriptedRunner

_FILES_PER_FOLDER = 40
_PLAIN_GIT = """
git worktree add -q -b plain-$$ ../plain; cd ../plain; echo edited > 0/0.txt
git add --all; git commit -qm Edit; git worktree remove .
"""


def _git(*arguments, stdin=""):
    return subprocess.check_output(["git", *arguments], input=stdin, text=True).strip()


def _commit(branch, texts, parent=""):
    """Return the orders for `git fast-import` that write these texts, given by a file's number."""
    orders = [f"commit refs/heads/{branch}\ncommitter a <a@localhost> 0 +0000\ndata 0\n{parent}"]
    for number, text in texts.items():
        path = f"{number // _FILES_PER_FOLDER}/{number}.txt"
        orders.append(f"M 644 inline {path}\ndata {len(text)}\n{text}\n")
    return "".join(orders)


def _enter_new_repository(files):
    repository = os.path.join(tempfile.mkdtemp(), "repository")
    _git("init", "--quiet", "--initial-branch=main", repository)
    os.chdir(repository)
    _git("config", "user.name", "a")
    _git("config", "user.email", "a@localhost")
    texts = {number: f"line of file {number:>6}\n" * 50 for number in range(files)}
    _git("fast-import", "--quiet", stdin=_commit("main", texts))
    _git("reset", "--quiet", "--hard")


async def change(request: ToolRequest) -> str:
    await trio.Path(request.cwd, "0/0.txt").write_text("edited\n")
    return "ok"


async def _edit_in_worktree():
    async with open_supervisor(runner=ScriptedRunner({"a": [Call("change"), "ok"]})) as supervisor:
        result = (await supervisor.run(Task("a", tools=[change], worktree=Worktree()))).check()
    assert (result.changes.files, result.changes.folder) == (1, None)
    return result


def worktrees(files, rounds):
    """Return the median seconds of our worktree and of plain git's. The two take turns."""
    _enter_new_repository(files)
    cases = {
        "ours": lambda: trio.run(_edit_in_worktree),
        "plain": lambda: subprocess.check_output(["sh", "-ec", _PLAIN_GIT]),
    }
    seconds = {name: [] for name in cases}
    for _ in range(rounds):
        for name, work in cases.items():
            began = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - began)
    return {name: median(each) for name, each in seconds.items()}


def merging(files, count, bad):
    """Merge `count` branches, of which `bad`, spread evenly, have a word that fails the check."""
    _enter_new_repository(files)
    real = trio.run(_edit_in_worktree)  # The results are copies of this one, with other branches.
    bad_rows = {count * (2 * each + 1) // (2 * bad) for each in range(bad)}
    orders = []
    results = []
    for number in range(count):
        branch = f"nursery-agents/{number}"
        text = f"{'bad' if number in bad_rows else 'good'} {number}\n"
        orders.append(_commit(branch, {number: text}, "from refs/heads/main\n"))
        changes = attrs.evolve(real.changes, branch=branch)
        results.append(attrs.evolve(real, id=f"{number:012x}", changes=changes))
    _git("fast-import", "--quiet", stdin="".join(orders))

    async def main():
        async with open_supervisor(runner=ScriptedRunner({})) as supervisor:
            return await merge(supervisor, results, into="all", verify="! grep -r bad *")

    began = time.perf_counter()
    merged = trio.run(main)
    seconds = time.perf_counter() - began
    assert (len(merged.included), len(merged.left_out)) == (count - bad, bad)
    assert _git("rev-list", "--count", "main..all") == str(count - bad)
    return {"seconds": seconds, "checks": merged.checks}
