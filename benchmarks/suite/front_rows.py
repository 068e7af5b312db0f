"""The rows that compare `aio` and `sync` with trio. The three take turns."""

from statistics import median

from . import stand_ins, work
from .table import Row, number

_FRONTS = ("aio", "sync")


async def _median_cpu(lab, probe, **arguments):
    seconds = {front: [] for front in ("trio", *_FRONTS)}
    for _ in range(lab.size(9, 1)):
        for front, so_far in seconds.items():
            so_far.append((await lab.probe(probe, front=front, **arguments))["cpu"])
    return {front: median(each) for front, each in seconds.items()}


async def children(lab):
    """Compare the supervisor's CPU for each child, with children that cost nothing themselves."""
    count = lab.size(1000, 20)
    for way in lab.size(("map", "run"), ("map",)):
        seconds = await _median_cpu(lab, "fronts.children", way=way, count=count)
        each = {front: cpu / count * 1000 for front, cpu in seconds.items()}
        for front in _FRONTS:
            ours = f"{number(each[front])} ms, {each[front] - each['trio']:+.2f} ms"
            other = f"trio {number(each['trio'])} ms"
            yield Row(
                f"`{front}`: CPU per child of `{way}`", ours, other, each[front] / each["trio"]
            )


async def deltas(lab):
    """Read one answer of 200,000 deltas as fast as possible."""
    count = lab.size(200_000, 2000)
    prompt = f"replay {count}"
    pieces = work.pieces(prompt)
    command = stand_ins.replaying(lab.folder / "front-deltas", pieces, "".join(pieces))
    seconds = await _median_cpu(lab, "fronts.deltas", command=command, prompt=prompt)
    for front in _FRONTS:
        cells = number(count / seconds[front]), f"trio {number(count / seconds['trio'])}"
        yield Row(f"`{front}`: deltas per CPU second", *cells, seconds["trio"] / seconds[front])
