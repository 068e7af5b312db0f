"""The rows on what a sandbox costs."""

from functools import partial
from statistics import median

import trio

from nursery_agents.process.sandbox import Bubblewrap

from .lab import SDK, SUBPROCESS, together
from .table import Row, failures, number


def _row(measure, pairs, name, scale, unit):
    """Compare within each round, since the machine's speed drifts between rounds."""
    worst = max((figures for pair in pairs for figures in pair), key=lambda each: each["failed"])
    if worst["failed"]:
        return Row(measure, f"none{failures(worst)}")
    ours = median(on[name] for on, _ in pairs) * scale
    other = median(off[name] for _, off in pairs) * scale
    return Row(
        measure,
        f"{number(ours)} {unit}",
        f"without {number(other)} {unit}",
        median(on[name] / off[name] for on, off in pairs),
    )


async def whole(lab):
    """In each of five rounds, two programs run five short answers each, one with `Sandbox()`.

    The programs run at the same time. The machine's speed drifts by more within seconds than a
    sandbox costs, which would hide that cost from runs that take turns.
    """
    measure = "CPU of a Pi process with `Sandbox()`"
    problem = await Bubblewrap().problem(is_whole=True)
    if problem is not None:
        yield Row(measure, f"not measured: {problem}")
        return

    def run(side, sandbox, tasks, repeat):
        return partial(side.real_pi, SUBPROCESS, "short", tasks, 1, sandbox=sandbox, repeat=repeat)

    if not lab.quick:  # The first sandbox in each lab fills a cache.
        await together(*(run(side, "whole", 1, "first") for side in (lab, lab.twin)))
    tasks = lab.size(5, 1)
    pairs = []
    for repeat in range(lab.size(5, 1)):
        inside, outside = (lab.twin, lab) if repeat % 2 else (lab, lab.twin)
        pairs.append(
            await together(run(inside, "whole", tasks, repeat), run(outside, "off", tasks, repeat))
        )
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
    tasks = lab.size(40, 1)
    run = partial(lab.real_pi, SDK, "echo", tasks, tasks, hold=True, repository=repository)
    pairs = []
    for repeat in range(lab.size(3, 1)):
        order = ("default", "off") if repeat % 2 else ("off", "default")
        figures = {each: await run(sandbox=each, repeat=repeat) for each in order}
        pairs.append((figures["default"], figures["off"]))
    yield _row("A worktree's task, checkout read-only: CPU", pairs, "cpu", 1000 / tasks, "ms")
    yield _row("Memory", pairs, "held", 1e-6 / tasks, "MB")
