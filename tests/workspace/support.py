"""An agent that only runs shell commands, and ways to look at what it has left."""

import json
import subprocess
from pathlib import Path

from nursery_agents import Task, Worktree
from nursery_agents._values.context import state_folder
from nursery_agents.runners import Graces
from tests.support import fake, git, run_one

IDENTITY = "-c user.name=test -c user.email=test@localhost"
COMMIT = f"git {IDENTITY} commit -qm"
# The agent's first prompt lists a command for each try. The agent answers with everything that it
# was told and that its commands printed.
SHELL_AGENT = fake(
    """
    import subprocess
    steps, told = json.loads(accept()), ""
    while True:
        step = steps.pop(0) if steps else "true"
        done = subprocess.run(["bash", "-ec", step], stdin=-3, stdout=-1, stderr=-2)
        told += done.stdout.decode(errors="replace")
        say(told or "done", stop="length" if done.returncode else "stop")
        settle()
        if not sys.stdin.buffer.peek(1):
            break
        told += accept()
    """,
    graces=Graces(abort=0, exit=0),  # The agent reads no input while a command runs.
)


def job(
    *steps, setup=None, copy=(), base="HEAD", require_changes=False, allow_paths=None, **fields
):
    worktree = Worktree(
        base, setup=setup, copy=copy, require_changes=require_changes, allow_paths=allow_paths
    )
    return Task(json.dumps(steps), worktree=worktree, **{"verify_tries": len(steps), **fields})


async def work(*steps, **options):
    return await run_one(SHELL_AGENT, job(*steps, **options))


async def completed(*steps, **options):
    result = await work(*steps, **options)
    assert result.state == "completed", (result.error, result.output)
    return result.changes


def sh(script):
    return subprocess.check_output(["bash", "-ec", script], text=True).strip()


def commit_all(script="true"):
    sh(f"{script}\ngit add -A && {COMMIT} more")


def leftovers():
    return sorted(path.name for path in state_folder().glob("worktrees/*/*"))


def refs():
    lines = git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    return dict(line.split() for line in lines)


def changed_files(changes):
    return git("diff", "--name-only", changes.base, changes.commit).splitlines()


def show(changes, path):
    return git("show", f"{changes.branch}:{path}")


def users_state():
    """All that is the user's own in the current repository, apart from its refs."""
    in_git = [*Path(".git/hooks").glob("*"), *Path(".git/info").glob("*")]
    in_git += [Path(".git", name) for name in ("HEAD", "config", "index", "logs/refs/stash")]
    files = [path for path in Path().rglob("*") if ".git" not in path.parts]
    return {str(path): path.read_bytes() for path in (*in_git, *files) if path.is_file()}
