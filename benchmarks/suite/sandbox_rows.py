"""The rows on what a sandbox costs."""

from functools import partial
from statistics import median

import trio

from nursery_agents.process.sandbox import Bubblewrap

from .lab import SDK, SUBPROCESS, Lab
from .table import Row, failures, number


async def _alternate(run, sandbox, rounds):
    """Return the figures of each round, as a pair with and without the sandbox."""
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
    """In each of 21 rounds, two programs run 10 short answers each, one with `Sandbox()`.

    The programs run at the same time. The machine's speed drifts by more within seconds than a
    sandbox costs, which would hide that cost from runs that take turns.
    """
    measure = "`Sandbox()`, subprocess runner: CPU per task"
    problem = await Bubblewrap().problem(is_whole=True)
    if problem is not None:
        yield Row(measure, f"not measured: {problem}")
        return
    tasks = lab.size(10, 1)
    (lab.folder / "second").mkdir()
    labs = [lab, Lab(lab.folder / "second", lab.quick)]

    async def run(where, sandbox, repeat, figures):
        options = {"sandbox": sandbox, "repeat": repeat}
        figures[sandbox] = await where.real_pi(SUBPROCESS, "short", tasks, 1, **options)

    pairs = []
    warm_ups = lab.size(2, 0)  # The first sandbox in each lab fills a cache.
    for repeat in range(warm_ups + lab.size(21, 1)):
        figures = {}
        labs.reverse()
        async with trio.open_nursery() as nursery:
            for where, sandbox in zip(labs, ("whole", "off"), strict=True):
                nursery.start_soon(run, where, sandbox, repeat, figures)
        pairs.append((figures["whole"], figures["off"]))
    yield _row(measure, pairs[warm_ups:], "cpu", 1000 / tasks, "ms")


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
        pairs = await _alternate(run, "default", lab.size(9, 1))
        measure = f"A worktree's task with the default guard, `{client}`"
        yield _row(f"{measure}: CPU", pairs, "cpu", 1000 / tasks, "ms")
        yield _row(f"{measure}: memory", pairs, "held", 1e-6 / tasks, "MB")
