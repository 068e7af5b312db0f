"""The row that compares `aio` and `sync` with trio. The three take turns."""

from statistics import median

from . import stand_ins
from .table import Row, number

_FRONTS = ("aio", "sync")


async def _compare(lab, measure, scale, probe, **arguments):
    """Return a row on CPU seconds times `scale`. The ratio is that of the dearer front."""
    rounds = {front: [] for front in ("trio", *_FRONTS)}
    for _ in range(lab.size(3, 1)):
        for front, so_far in rounds.items():
            so_far.append((await lab.probe(probe, front=front, **arguments))["cpu"])
    costs = {front: median(each) * scale for front, each in rounds.items()}
    direct = costs.pop("trio")
    ours = ", ".join(f"`{front}` {number(cost)} ms" for front, cost in costs.items())
    return Row(measure, ours, f"trio {number(direct)} ms", max(costs.values()) / direct)


async def fronts(lab):
    """Compare the program's own CPU, with children that cost nothing and with many deltas."""
    count = lab.size(1000, 20)
    yield await _compare(lab, "CPU per scripted task", 1000 / count, "fronts.children", count=count)
    command, prompt = stand_ins.many_deltas(lab)
    replay = {"command": command, "prompt": prompt}
    yield await _compare(lab, "CPU of `deltas`", 1000, "fronts.deltas", **replay)
