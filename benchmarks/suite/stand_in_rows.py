"""The rows with a stand-in for Pi, which measure the client alone."""

from functools import partial
from statistics import median

from . import stand_ins
from .lab import PEERS, SUBPROCESS, together
from .pi_rows import against_best, median_round
from .table import Row, number


def _medians(rounds):
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


async def deltas(lab):
    """Read one answer of 200,000 deltas as fast as possible. The CPU includes the spawn."""
    command, prompt = stand_ins.many_deltas(lab)
    count = int(prompt.split()[1])

    def rate(figures):
        return figures["done"] * count / figures["cpu"]

    rounds = [await lab.client(SUBPROCESS, command, [prompt], 1) for _ in range(lab.size(3, 1))]
    peers = {peer: await lab.client(peer, command, [prompt], 1) for peer in PEERS}
    yield against_best("Deltas per CPU second", rate, median_round(rounds, rate), peers)


async def line(lab):
    """Time a message that is one long line, from the prompt's acceptance to its event."""
    sizes = lab.size((20, 2), (2, 1))
    lines = [stand_ins.one_line(lab, size) for size in sizes]
    rounds = [[], []]
    for _ in range(lab.size(3, 1)):
        for arguments, so_far in zip(lines, rounds, strict=True):
            so_far.append(await lab.probe("scale.long_line", **arguments))
    long, short = (_medians(each)["seconds"] * 1000 for each in rounds)
    cells = f"{number(long)} ms", f"{sizes[1]} MiB: {number(short)} ms"
    yield Row(f"Reading one line of {sizes[0]} MiB", *cells, long / short)


async def crowd(lab):
    """Measure many shells that accept a prompt and wait: their memory, CPU and cancellation."""
    count, quiet = lab.size((1000, 1), (10, 0.2))
    ours = []
    floors = []
    for _ in range(lab.size(3, 1)):
        ours.append(await lab.probe("scale.crowd", count=count, quiet_seconds=quiet))
        floors.append(await lab.probe("floor.cancel", count=count))
    ours = _medians(ours)
    floor = _medians(floors)
    yield Row(
        f"{count:,} waiting shells: supervisor's memory",
        f"{number(ours['own_bytes'] / count / 1e3)} KB each",
    )
    yield Row("CPU of the quiet tree", f"{ours['idle_share']:.2%} of a core")
    keepers_cpu = ours["cpu"] - ours["own_cpu"] - floor["shells_cpu"]
    yield Row(
        "A keeper",
        f"{number(keepers_cpu / count * 1e3)} ms of CPU, "
        f"{number(ours['keeper_bytes'] / count / 1e6)} MB",
    )
    cells = f"{number(ours['cancel_seconds'])} s", f"no keepers {number(floor['seconds'])} s"
    yield Row("Cancelling all", *cells, ours["cancel_seconds"] / floor["seconds"])


async def fan_out(lab):
    """Compare two sizes of `map`. The small size is the mean of a run before and a run after."""
    few = lab.size(3000, 20)
    before = await lab.probe("scale.fan_out", count=few)
    large = await lab.probe("scale.fan_out", count=10 * few)
    small = _medians([before, await lab.probe("scale.fan_out", count=few)])
    for measure, name, scale, unit in (
        (f"{10 * few:,} scripted tasks: time", "seconds", 1, "s"),
        ("Peak memory", "peak", 1e6, "MB"),
    ):
        ours, other = (f"{number(each[name] / scale)} {unit}" for each in (large, small))
        yield Row(measure, ours, f"{few:,}: {other}", large[name] / small[name])


async def store(lab):
    """Run the same `map` with a store and without one, at the same time."""
    count = lab.size(5000, 20)
    file = lab.folder / "map.db"
    run = partial(lab.probe, "scale.fan_out", count=count)
    stored, plain = await together(partial(run, store=str(file)), run)
    ours, other = (number(each["cpu"] / count * 1e3) for each in (stored, plain))
    yield Row(
        "CPU per scripted task with a store",
        f"{ours} ms, {number(file.stat().st_size / count / 1e3)} KB on disk",
        f"without {other} ms",
        stored["cpu"] / plain["cpu"],
    )
