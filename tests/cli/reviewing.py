"""Running a small batch in worktrees, for the tests of the commands that come after a batch."""

import json

from nursery_agents._workspace.branches.merge_notes import write_merge_message
from tests.command_line import cli, results
from tests.support import git

IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@localhost")


async def run_batch(commands, *flags, name="night"):
    """Run each shell command as the row with its key, with `obey`. Return the results by key."""
    rows = "".join(json.dumps({"key": k, "prompt": f"$ {c}"}) + "\n" for k, c in commands.items())
    words = ("batch", "--worktree", "--ordered", "--name", name, *flags)
    code, out, err = await cli(*words, stdin=rows.encode())
    assert code in (0, 1), err
    return {result["task"]["key"]: result for result in results(out)}


def branch_of(result):
    return result["changes"]["branch"]


def commit_on(branch, message="Mine", tree=None):
    """Commit to a branch without checking it out."""
    tree = tree or f"{branch}^{{tree}}"
    git(
        "branch",
        "--force",
        branch,
        git(*IDENTITY, "commit-tree", tree, "-p", branch, "-m", message),
    )


def note_as_merged(result):
    """Put a row's files on the new branch `all`, in a commit like those that `merge` makes."""
    git("branch", "all", result["changes"]["base"])
    message = write_merge_message("Row", {result["id"]: git("rev-parse", branch_of(result))})
    commit_on("all", message.decode(), f"{branch_of(result)}^{{tree}}")


def our_branches():
    return set(
        git("for-each-ref", "--format=%(refname:short)", "refs/heads/nursery-agents").split()
    )


def collect_garbage():
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--quiet", "--prune=now")
