"""The row against the last release. A ratio above 1 means that this checkout costs more.

For CPU the two sides run at the same time, so that a change in the machine's speed reaches both.
For PSS and stalls each side runs alone, since the two would share pages and cores.
"""

from functools import partial
from statistics import median

from . import stand_ins
from .lab import SDK, SUBPROCESS, together
from .pi_rows import all_open, waiting
from .table import Row, failures, number

_UNITS = {"s": 1, "ms": 1e3, "KB": 1e-3, "MB": 1e-6, "GB": 1e-9}


def _row(measure, pairs, name, unit, count=1):
    """Compare the figure `name`, divided by `count`. Each pair is ours and the release's."""
    ours, old = (
        f"{number(median(each[name] for each in side) * _UNITS[unit] / count)} {unit}"
        + "".join(failures(each) for each in side if "failed" in each)
        for side in zip(*pairs, strict=True)
    )
    return Row(measure, ours, old, median(new[name] / last[name] for new, last in pairs))


async def _at_once(lab, rounds, measure):
    """Return the pairs of figures that `measure` gives for the two sides in each round."""
    sides = [partial(measure, side) for side in (lab, lab.release)]
    return [await together(*sides) for _ in range(lab.size(rounds, 1))]


async def _cpu_on_real_pi(lab):
    # Each case has its client, kind of work, tasks, tasks at once, rounds and whether to hold.
    cases = {
        "short": (SDK, "short", 1000, 100, 1, False),
        "bash": (SDK, "bash", 200, 100, 1, False),
        "sessions": (SDK, "short", 1000, 1000, 1, True),
        "subprocess": (SUBPROCESS, "short", 6, 2, 3, False),
    }
    for name in lab.size(cases, ["short"]):
        client, kind, tasks, at_once, rounds, hold = cases[name]
        tasks = lab.size(tasks, 2)
        await together(*(partial(side.warm_up, client) for side in (lab, lab.release)))
        pairs = []
        for repeat in range(rounds):
            work = (client, kind, tasks, at_once)
            options = {"hold": hold, "repeat": ("release", repeat)}
            sides = (partial(side.real_pi, *work, **options) for side in (lab, lab.release))
            pairs.append(await together(*sides))
        yield _row(f"`{name}`: CPU per task", pairs, "cpu", "ms", tasks)


async def _memory_and_stall(lab):
    count, ours = await waiting(lab, SDK)
    _, old = await waiting(lab.release, SDK)
    yield _row("`memory`: per child", [(ours, old)], "held", "MB", count)
    _, ours = await all_open(lab)
    _, old = await all_open(lab.release)
    yield _row("`sessions`: peak memory", [(ours, old)], "peak", "GB")
    yield _row("`sessions`: worst stall", [(ours, old)], "stall", "ms")


async def _with_stand_ins(lab):
    command, prompt = stand_ins.many_deltas(lab)
    pairs = await _at_once(lab, 9, lambda side: side.client(SUBPROCESS, command, [prompt], 1))
    yield _row("`deltas`: CPU", pairs, "cpu", "ms")

    line = stand_ins.one_line(lab, lab.size(20, 1))
    pairs = await _at_once(lab, 9, lambda side: side.probe("scale.long_line", **line))
    yield _row("`line`: time", pairs, "seconds", "ms")

    count = lab.size(400, 10)
    crowd = {"count": count, "quiet_seconds": 0.1}
    pairs = await _at_once(lab, 3, lambda side: side.probe("scale.crowd", **crowd))
    yield _row("`crowd`: CPU per child", pairs, "cpu", "ms", count)
    yield _row("`crowd`: CPU to cancel a child", pairs, "cancel_cpu", "ms", count)
    yield _row("`crowd`: supervisor's memory per child", pairs, "own_bytes", "KB", count)
    yield _row("`crowd`: a keeper's memory", pairs, "keeper_bytes", "MB", count)

    count = lab.size(5000, 20)
    pairs = await _at_once(lab, 1, lambda side: side.probe("scale.fan_out", count=count))
    yield _row("`map`: CPU per task", pairs, "cpu", "ms", count)
    yield _row("`map`: peak memory", pairs, "peak", "MB")


async def release(lab):
    for part in (_cpu_on_real_pi, _with_stand_ins, _memory_and_stall):
        async for row in part(lab):
            yield row
