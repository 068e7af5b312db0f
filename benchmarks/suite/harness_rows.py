"""The rows on Claude Code and Codex: our CPU as a share of the agent's own.

Both programs call home. So the probe runs in a network namespace that has loopback alone, with the
lab's empty home and the made-up key of a scripted model.
"""

from operator import itemgetter

from nursery_agents.acp.locate import managed_command
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.process.sandbox import Bubblewrap

from .table import Row, failures, number

_PARTS = ("supervisor", "keepers", "relay")


def _share(figures):
    return figures["ours"] / figures["agent"] if figures["agent"] else float("inf")


async def harnesses(lab):
    """In each of three rounds, one program runs a single task and another runs 10 tasks in turn.

    The difference leaves out what a program pays once: late imports, and the keeper server's start.
    """
    problem = await Bubblewrap().problem(is_whole=False)
    for harness, profile in PROFILES.items():
        command = managed_command(profile.package)
        if problem is not None or command is None:
            reason = problem or f"run `nursery-agents install-harness {harness}`"
            yield Row(f"`{harness}`: our CPU per task", f"not measured: {reason}")
            continue
        for has_tool in lab.size((False, True), (True,)):
            for row in await _measure(lab, harness, command, has_tool):
                yield row


async def _measure(lab, harness, command, has_tool):
    many = lab.size(10, 2)
    sizes = [*lab.size([1], []), *[1, many] * lab.size(3, 1)]  # A full run first warms the caches.
    agent = {"harness": harness, "command": command, "has_tool": has_tool}
    runs = await lab.probe("harness_model.serve_offline", sizes=sizes, **agent)
    name = f"`{harness}`{', with a Python tool' if has_tool else ''}: our CPU"
    worst = max(runs, key=itemgetter("failed"))
    if worst["failed"]:
        return [Row(name, f"none{failures(worst)}")]
    singles, wholes = runs[-2::-2], runs[:0:-2]
    further = [
        {part: whole[part] - single[part] for part in ("ours", "agent", *_PARTS)}
        for single, whole in zip(singles, wholes, strict=True)
    ]
    return [
        _row(f"{name} for a program's only task", singles, 1),
        _row(f"{name} per task of {many}", wholes, many),
        _row(f"{name} for each task after the first", further, many - 1),
    ]


def _row(measure, rounds, tasks):
    figures = sorted(rounds, key=_share)[len(rounds) // 2]

    def per_task(part):
        return f"{number(figures[part] * 1000 / tasks)} ms"

    parts = ", ".join(f"{part} {per_task(part)}" for part in _PARTS)
    other = f"the agent's own {per_task('agent')}"
    return Row(measure, f"{per_task('ours')}: {parts}", other, _share(figures))
