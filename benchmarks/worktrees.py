"""Measures what a worktree costs: `python benchmarks/worktrees.py [FILES [ROUNDS]]`.

The repository has 20,000 files of 1 KB and 1,000 packed refs, and is in the temporary directory. A
scripted child edits one file through a Python tool, so nothing but the worktree is timed. For
comparison, the same is done with `git worktree add`, `git commit` and `git worktree remove`. The
cases take turns, and each figure is the median of the rounds. The CPU includes all descendants.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import trio

from nursery_agents import Task, ToolRequest, Worktree, open_supervisor
from nursery_agents.testing import Call, ScriptedRunner

REFS = 1000
FILES_PER_FOLDER = 40


def sh(script):
    subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def make_repository(files):
    for number in range(files):
        file = Path(f"{number // FILES_PER_FOLDER // 20}/{number // FILES_PER_FOLDER}/{number}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line of file {number:>6}\n" * 50)
    sh(
        "git init -q; git config user.name a; git config user.email a@localhost\n"
        "git config gc.auto 0; git config maintenance.auto false; git add .; git commit -qm Start\n"
        f"seq -f 'create refs/tags/%g HEAD' {REFS} | git update-ref --stdin; git gc -q"
    )


async def change(request: ToolRequest) -> str:
    await trio.Path(request.cwd, "0/0/0.txt").write_text("edited\n")
    return "ok"


async def supervised(verify):
    task = Task("a", tools=[change], worktree=Worktree(), verify=verify)
    async with open_supervisor(runner=ScriptedRunner({"a": [Call("change"), "ok"]})) as supervisor:
        changes = (await supervisor.run(task)).check().changes
    assert (changes.files, changes.folder) == (1, None)


def plain_git():
    sh(
        "git worktree add -q -b plain-$$ ../plain; cd ../plain; echo edited > 0/0/0.txt\n"
        "git add --all; git commit -qm Edit; git worktree remove ."
    )


def measure(work):
    os.sync()  # Otherwise this case would wait for the writes of the case before.
    began = time.perf_counter()
    cpu = sum(os.times()[:4])
    work()
    return time.perf_counter() - began, sum(os.times()[:4]) - cpu


def main(files=20_000, rounds=9):
    cases = {
        "git alone": plain_git,
        "a worktree": partial(trio.run, supervised, None),
        "a worktree with a check": partial(trio.run, supervised, "true"),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_STATE_HOME=folder, GIT_CONFIG_GLOBAL=os.devnull)
        repository = os.path.join(folder, "repository")
        os.mkdir(repository)
        os.chdir(repository)
        make_repository(files)
        figures = [[measure(work) for work in cases.values()] for _ in range(rounds)]
    for name, column in zip(cases, zip(*figures, strict=True), strict=True):
        seconds, cpu = map(statistics.median, zip(*column, strict=True))
        print(f"{name}: {seconds:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
