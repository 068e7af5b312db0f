"""The rows on how promptly supervision acts on the real Pi: on a kill, a budget and a tool call."""

from .lab import SDK, SUBPROCESS
from .table import Row, number


async def orphans(lab):
    """Kill a program whose agents each run a `setsid` command that ignores SIGTERM."""
    figures = await lab.probe("supervision.orphans", command=lab.pi, count=lab.size(8, 1))
    yield Row(
        "After SIGKILL to the program",
        f"all {figures['processes']} processes gone in {number(figures['seconds'])} s",
    )


async def overshoot(lab):
    """Count the model calls past a budget of turns, for each task and for the supervisor."""
    for client, count in lab.size({SDK: 64, SUBPROCESS: 8}, {SDK: 2}).items():
        past = await lab.probe("supervision.overshoot", client=client, command=lab.pi, count=count)
        yield Row(
            f"`{client}`, {count} at once: calls past a budget",
            f"{past['task']} past a task's, {past['supervisor']} past the supervisor's",
        )


async def tools(lab):
    """Time a turn whose one call is a Python tool or a subagent, against one with Pi's `ls`."""
    turns = lab.size(30, 2)
    seconds = await lab.probe("supervision.turns", command=lab.pi, turns=turns)
    own = f"Pi's own `ls` {number(seconds['ls'] * 1000)} ms"
    for name, what in [("ping", "a Python tool"), ("subagent", "a subagent")]:
        ours = f"{number(seconds[name] * 1000)} ms"
        yield Row(f"A turn with {what}, `{SDK}`", ours, own, seconds[name] / seconds["ls"])
