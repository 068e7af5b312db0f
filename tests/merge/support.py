"""Rows whose prompts are shell commands, and ways to look at a merged branch."""

from contextlib import asynccontextmanager

from nursery_agents import Task, Worktree, open_supervisor
from tests.shell_runner import RunnerWithShell
from tests.support import bash, git


def play(returns):
    """Return a script that runs a row's prompt, and for each later message its next `returns`.

    The script knows a row by its messages, so rows that run together need different prompts.
    """
    answered = set()

    def script(request):
        moment = (*request.user_messages,)
        if moment in answered:
            answered.remove(moment)
            return "Done."
        answered.add(moment)
        commands = [request.prompt, *returns.get(request.prompt, ())]
        return bash(commands[min(len(moment), len(commands)) - 1])

    return script


def row(key, command, worktree=None, **fields):
    return Task(command, key=key, worktree=worktree or Worktree(), **fields)


@asynccontextmanager
async def night(rows, returns=None, requests=None, **options):
    """Run the rows, given as tasks or as commands by key. Yield the supervisor and the results."""
    tasks = [row(*each) for each in rows.items()] if isinstance(rows, dict) else rows
    runner = RunnerWithShell(play(returns or {}), [] if requests is None else requests)
    async with open_supervisor(runner=runner, **options) as supervisor:
        async with supervisor.map(tasks, ordered=True) as results:
            finished = [result async for result in results]
        yield supervisor, finished


def keys(results):
    return [result.task.key for result in results]


def reasons(merged):
    return {each.result.task.key: each.reason for each in merged.left_out}


def subjects(branch="all"):
    return git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()


def text_of(path, branch="all"):
    return git("show", f"{branch}:{path}")
