"""Several agents do random things with files and git at once, and some of them are killed.

Each agent's last step lists its files, so the test needs no model of what git's commands do.
"""

import os
import random
import shlex
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import open_supervisor
from tests.exhaustive import extended_if
from tests.support import git
from tests.workspace.support import (
    COMMIT,
    IDENTITY,
    SHELL_AGENT,
    commit_all,
    job,
    leftovers,
    refs,
    sh,
    users_state,
)

pytestmark = pytest.mark.usefixtures("repository")
SEEDS = range(int(os.environ.get("WORKTREE_SEEDS", "6")))
PATHS = ["a.txt", "sub/b.txt", "sub", "new", "new/deep", "ignored", "sub/ignored", "x.log", "o o"]
NAMES = ["main", "other", "fix", "fix/up", "v1"]
FILE_STEPS = [
    *['mkdir -p "$(dirname {path})"; echo {text} > {path}'] * 4,
    *["echo {text} >> {path}", "rm -rf {path}", "mv {path} {other}", "ln -sfn {text} {path}"],
    *["echo {path} >> .gitignore", "echo {path} >> .git/info/exclude", "git init -q new"],
]
GIT_STEPS = [
    *["add -A", "add -f {path}", "rm -rq --cached {path}", "mv {path} {other}", "clean -fdq"],
    *["commit -qam {text}", "commit -qam {text}", "commit -q --amend -m {text}"],
    *["stash -q", "stash -qu", "stash pop", "stash drop", "reset -q --hard", "reset -q HEAD~"],
    *["checkout -q {name}", "checkout -qB {name}", "checkout -q --detach", "branch -D {name}"],
    *["tag -f {name}", "tag -d {name}", "merge {name}", "rebase {name}", "cherry-pick {name}"],
    *["update-index --assume-unchanged {path}", "update-index --skip-worktree {path}"],
    *["config core.autocrlf true", "config core.ignoreStat true", "gc -q --prune=now"],
]
LIST_FILES = (
    "find . -name .git -prune -o -type f -exec git hash-object --no-filters {} \\; -print "
    "-o -type l -exec sh -c 'readlink -n \"$1\" | git hash-object --stdin' sh {} \\; -print"
)


def random_steps(chance, agent):
    for number in range(chance.randint(4, 16)):
        is_git = chance.random() < 0.5
        step = f"git {IDENTITY} {chance.choice(GIT_STEPS)}" if is_git else chance.choice(FILE_STEPS)
        path, other = (shlex.quote(chance.choice(PATHS)) for _ in range(2))
        fields = {"path": path, "other": other, "name": chance.choice(NAMES)}
        yield f"({step.format(text=f'agent-{agent}-{number}', **fields)}) >/dev/null 2>&1 || true"


def blobs_on(commit):
    entries = (line.split("\t") for line in git("ls-tree", "-rz", commit).split("\0") if line)
    return {path: entry.split()[2] for entry, path in entries}


def blob_of(file):
    if file.is_symlink():
        return sh(f"printf %s {os.readlink(file)} | git hash-object --stdin")
    return git("hash-object", "--no-filters", file) if file.is_file() else None


@pytest.mark.parametrize(
    "seed", [SEEDS[0], *(extended_if(seed in SEEDS[:3], seed) for seed in SEEDS[1:])]
)
async def test_each_agents_files_are_its_own_and_the_users_are_untouched(seed, tmp_path):
    commit_all("echo '*.log' >> .gitignore; git tag v1; git checkout -qb other; echo o > a.txt")
    sh(f"git checkout -q main; {COMMIT} two --allow-empty; echo 1 > a.txt; git {IDENTITY} stash -q")
    sh("echo staged > staged; git add staged; echo unsaved > a.txt; echo mine > ignored")
    before, refs_before, chance = users_state(), refs(), random.Random(seed)
    endings = [chance.choice(["finish", "check", "cancel", "sigkill"]) for _ in range(5)]

    async def end(child, agent):
        await trio.Path(tmp_path / f"ready-{agent}").read_text()
        if endings[agent] == "cancel":
            child.cancel()
        else:
            psutil.Process(child.pid).kill()

    children = []
    async with open_supervisor(runner=SHELL_AGENT) as supervisor, trio.open_nursery() as nursery:
        for agent, ending in enumerate(endings):
            steps = [*random_steps(chance, agent), f"{LIST_FILES} > {tmp_path}/files-{agent}"]
            if ending in ("cancel", "sigkill"):
                os.mkfifo(fifo := tmp_path / f"ready-{agent}")
                steps.append(f"echo > {fifo}; exec sleep 1000")
            task = job("\n".join(steps), verify="touch by-check" if ending == "check" else None)
            children.append(supervisor.spawn(task))
            if ending in ("cancel", "sigkill"):
                nursery.start_soon(end, children[-1], agent)

    for agent, child in enumerate(children):
        changes = child.result.changes
        is_done = endings[agent] in ("finish", "check")
        assert (child.state == "completed") == is_done, (child.result.error, child.task.prompt)
        lines = (tmp_path / f"files-{agent}").read_text().splitlines()
        expected = {path[2:]: blob for blob, path in zip(lines[::2], lines[1::2], strict=True)}
        committed = blobs_on(changes.branch or changes.base)
        assert committed.items() <= expected.items()
        for path in expected.keys() - committed.keys():
            assert blob_of(Path(changes.folder, path)) == expected[path]
        for name in filter(None, [changes.branch, *changes.refs]):
            history = git("log", "--patch", "--format=%B", name)
            assert not any(f"agent-{other}-" in history for other in {*range(5)} - {agent})
    changes = [child.result.changes for child in children]
    named = {f"refs/heads/{each.branch}" for each in changes if each.branch}
    named.update(name for each in changes for name in each.refs)
    assert (users_state(), refs_before.items() <= refs().items()) == (before, True)
    assert {name for name in refs() if "/bases/" not in name} == {*refs_before, *named}
    assert leftovers() == sorted(Path(each.folder).name for each in changes if each.folder)
    assert git("fsck", "--no-dangling") == ""
