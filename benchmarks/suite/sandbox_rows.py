"""The rows on what a sandbox costs. Runs with and without the sandbox take turns."""

from functools import partial
from statistics import median

import trio

from nursery_agents.process.sandbox import Bubblewrap

from .lab import SDK, SUBPROCESS
from .table import Row, failures, number


async def _alternate(run, sandbox, rounds, *, warm_up):
    """Return the figures of each round, as a pair with and without the sandbox."""
    if warm_up:  # A sandbox may have a cache of its own.
        await run(sandbox=sandbox, repeat="warm-up")
    pairs = []
    for repeat in range(rounds):
        order = (sandbox, "off") if repeat % 2 else ("off", sandbox)
        figures = {each: await run(sandbox=each, repeat=repeat) for each in order}
        pairs.append((figures[sandbox], figures["off"]))
    return pairs


def _row(measure, pairs, name, scale, unit):
    """Compare within each round, since the machine's speed drifts between rounds."""
    worst = max((figures for pair in pairs for figures in pair), key=lambda each: each["failed"])
    if worst["failed"]:
        return Row(measure, f"none{failures(worst)}")
    ours = median(on[name] for on, _ in pairs) * scale
    other = median(off[name] for _, off in pairs) * scale
    added = median(on[name] - off[name] for on, off in pairs) * scale
    return Row(
        measure,
        f"{number(ours)} {unit}, {added:+.1f} {unit}",
        f"`sandbox=False` {number(other)} {unit}",
        median(on[name] / off[name] for on, off in pairs),
    )


async def whole(lab):
    """Each of 21 rounds runs 10 short answers with `Sandbox()` and 10 without, 2 at a time."""
    measure = "`Sandbox()`, subprocess runner: CPU per task"
    problem = await Bubblewrap().problem(is_whole=True)
    if problem is not None:
        yield Row(measure, f"not measured: {problem}")
        return
    tasks = lab.size(10, 1)
    run = partial(lab.real_pi, SUBPROCESS, "short", tasks, 2)
    pairs = await _alternate(run, "whole", lab.size(21, 1), warm_up=not lab.quick)
    yield _row(measure, pairs, "cpu", 1000 / tasks, "ms")


async def default_guard(lab):
    """Each task has a worktree of an empty repository, and runs one command.

    All of a round's tasks run at once, and memory is read while all wait for their last answer.
    """
    problem = await Bubblewrap().problem(is_whole=False)
    if problem is not None:
        yield Row("The default guard of a checkout", f"not measured: {problem}")
        return
    repository = str(lab.folder / "guarded")
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-C", repository]
    await trio.run_process(["git", "init", "--quiet", repository])
    await trio.run_process([*git, "commit", "--quiet", "--allow-empty", "--message=Start"])
    sizes = {SUBPROCESS: 8, SDK: 50} if not lab.quick else {SDK: 2}
    for client, tasks in sizes.items():
        run = partial(lab.real_pi, client, "echo", tasks, tasks, hold=True, repository=repository)
        pairs = await _alternate(run, "default", lab.size(9, 1), warm_up=False)
        measure = f"A worktree's task with the default guard, `{client}`"
        yield _row(f"{measure}: CPU", pairs, "cpu", 1000 / tasks, "ms")
        yield _row(f"{measure}: memory", pairs, "held", 1e-6 / tasks, "MB")
