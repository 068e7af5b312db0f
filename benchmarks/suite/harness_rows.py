"""The rows on Claude Code and Codex: our CPU as a share of the agent's own.

Both programs call home. So the probe runs in a network namespace that has loopback alone, with the
lab's empty home and the made-up key of a scripted model.
"""

from operator import itemgetter

from nursery_agents.acp.locate import managed_command
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.process.sandbox import Bubblewrap

from .table import Row, failures, number


async def harnesses(lab):
    """One program runs a single task, and another runs several tasks in turn.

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
            yield await _measure(lab, harness, command, has_tool)


async def _measure(lab, harness, command, has_tool):
    sizes = lab.size([1, 1, 6], [0, 1])  # A full run first warms the caches.
    agent = {"harness": harness, "command": command, "has_tool": has_tool}
    runs = await lab.probe("harness_model.serve_offline", sizes=sizes, **agent)
    name = f"`{harness}`{', with a Python tool' if has_tool else ''}: CPU per task"
    worst = max(runs, key=itemgetter("failed"))
    if worst["failed"]:
        return Row(name, f"none{failures(worst)}")
    few, many = runs[-2:]
    further = sizes[-1] - sizes[-2]
    ours, agents = ((many[part] - few[part]) / further for part in ("ours", "agent"))
    cells = f"{number(ours * 1000)} ms", f"the agent {number(agents * 1000)} ms"
    return Row(name, *cells, ours / agents)
