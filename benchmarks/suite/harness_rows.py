"""The rows on Claude Code and Codex: our CPU as a share of the agent's own.

Both programs call home. So the probe runs in a network namespace that has loopback alone, with the
lab's empty home and the made-up key of a scripted model.
"""

from nursery_agents.acp.locate import managed_command
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.process.sandbox import Bubblewrap

from .pi_rows import median_round
from .table import Row, failures, number


def _share(figures):
    return figures["ours"] / figures["agent"] if figures["agent"] else float("inf")


async def harnesses(lab):
    """In each of three rounds, a program runs 10 tasks in turn. Each task runs one command."""
    problem = await Bubblewrap().problem(is_whole=False)
    for harness, profile in PROFILES.items():
        command = managed_command(profile.package)
        if problem is not None or command is None:
            reason = problem or f"run `nursery-agents install-harness {harness}`"
            yield Row(f"`{harness}`: our CPU per task", f"not measured: {reason}")
            continue
        for has_tool in lab.size((False, True), (True,)):
            yield await _measure(lab, {"harness": harness, "command": command}, has_tool)


async def _measure(lab, agent, has_tool):
    tasks = lab.size(10, 1)
    sizes = lab.size([1, tasks, tasks, tasks], [tasks])  # The first of the full sizes warms caches.
    rounds = await lab.probe("harness_model.serve_offline", sizes=sizes, has_tool=has_tool, **agent)
    figures = median_round(rounds[-3:], _share)
    measure = f"`{agent['harness']}`{', with a Python tool' if has_tool else ''}: our CPU per task"
    if figures["failed"]:
        return Row(measure, f"none{failures(figures)}")

    def per_task(name):
        return f"{number(figures[name] * 1000 / tasks)} ms"

    parts = ", ".join(f"{name} {per_task(name)}" for name in ("supervisor", "keepers", "relay"))
    other = f"the agent's own {per_task('agent')}"
    return Row(measure, f"{per_task('ours')}: {parts}", other, _share(figures))
