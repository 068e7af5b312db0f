"""Measures the merge queue: `python benchmarks/merging.py [BRANCHES ...]`.

The repository has 2,000 files in folders of 40, and is in the temporary directory. Each branch
edits one file, and a bad branch puts a word there on which the check, a `grep`, fails. The bad
branches are spread evenly. Each figure is the median of three merges into a new branch.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import attrs
import trio

from nursery_agents import Task, Worktree, merge, open_supervisor
from nursery_agents.testing import ScriptedRunner

FILES = 2000
FILES_PER_FOLDER = 40
ROUNDS = 3


def git(*arguments, stdin=""):
    return subprocess.check_output(["git", *arguments], input=stdin, text=True).strip()


def commit(branch, texts, parent=""):
    """Return the orders for `git fast-import` that write these texts, given by a file's number."""
    orders = [f"commit refs/heads/{branch}\ncommitter a <a@localhost> 0 +0000\ndata 0\n{parent}"]
    for number, text in texts.items():
        path = f"{number // FILES_PER_FOLDER}/{number}.txt"
        orders.append(f"M 644 inline {path}\ndata {len(text)}\n{text}\n")
    return "".join(orders)


def make_repository(count, bad):
    git("init", "--quiet", "--initial-branch=main")
    git("config", "user.name", "a")
    git("config", "user.email", "a@localhost")
    bad_rows = {count * (2 * each + 1) // (2 * bad) for each in range(bad)}
    orders = [commit("main", {n: f"line of file {n}\n" * 50 for n in range(FILES)})]
    for n in range(count):
        text = f"{'bad' if n in bad_rows else 'good'} {n}\n"
        orders.append(commit(f"nursery-agents/{n}", {n: text}, "from refs/heads/main\n"))
    git("fast-import", "--quiet", stdin="".join(orders))


async def measure(count, bad):
    """Return the seconds and the number of checks. One real result is the model for all."""
    async with open_supervisor(runner=ScriptedRunner({"a": "ok"})) as supervisor:
        model = (await supervisor.run(Task("a", worktree=Worktree()))).check()
        results = [
            attrs.evolve(
                model,
                id=f"{n:012x}",
                changes=attrs.evolve(model.changes, branch=f"nursery-agents/{n}"),
            )
            for n in range(count)
        ]
        seconds = []
        for number in range(ROUNDS):
            began = time.perf_counter()
            merged = await merge(
                supervisor, results, into=f"all-{number}", verify="! grep -r bad *"
            )
            seconds.append(time.perf_counter() - began)
            assert (len(merged.included), len(merged.left_out)) == (count - bad, bad)
            assert git("rev-list", "--count", f"main..all-{number}") == str(count - bad)
    return statistics.median(seconds), merged.checks


def main(counts):
    print("| Branches | Bad | Checks | Seconds | Milliseconds a branch |\n|---|---|---|---|---|")
    for bad in (0, 3):
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                os.environ.update(XDG_STATE_HOME=folder, GIT_CONFIG_GLOBAL=os.devnull)
                repository = os.path.join(folder, "repository")
                os.mkdir(repository)
                os.chdir(repository)
                make_repository(count, bad)
                seconds, checks = trio.run(measure, count, bad)
            each = 1000 * seconds / count
            print(f"| {count:,} | {bad} | {checks} | {seconds:.1f} | {each:.0f} |", flush=True)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [100, 1000])
