"""The rows that leave Pi out, to measure the client alone. The rounds of a row take turns."""

from statistics import median

from . import stand_ins, work
from .lab import PEERS, SUBPROCESS
from .pi_rows import against_best, median_round
from .table import Row, compare, number

_MIB = 1024 * 1024


def _medians(rounds):
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


async def deltas(lab):
    """One answer of 200,000 deltas, written as fast as it is read. The CPU includes the spawn."""
    count = lab.size(200_000, 2000)
    prompt = f"replay {count}"
    pieces = work.pieces(prompt)
    command = stand_ins.replaying(lab.folder / "deltas", pieces, "".join(pieces))

    def rate(figures):
        return figures["done"] * count / figures["cpu"]

    ours, floors = [], []
    for _ in range(lab.size(3, 1)):
        ours.append(await lab.client(SUBPROCESS, command, [prompt], 1))
        floors.append(await lab.probe("floor.replay", command=command, prompt=prompt))
    ours, floor = median_round(ours, rate), median_round(floors, rate)
    peers = {peer: await lab.client(peer, command, [prompt], 1) for peer in PEERS}
    yield against_best(f"{count:,} deltas: per CPU second", rate, ours, peers, 3)
    yield against_best("The same against the floor", rate, ours, {"floor": floor}, 0.6)


async def line(lab):
    """A message that is one long line, from the prompt's acceptance to its event."""
    sizes = lab.size((20, 2), (2, 1))
    commands = [stand_ins.replaying(lab.folder / f"line{n}", [], "x" * n * _MIB) for n in sizes]
    rounds = [[], []]
    for _ in range(lab.size(5, 1)):
        for size, command, so_far in zip(sizes, commands, rounds, strict=True):
            so_far.append(await lab.probe("scale.long_line", command=command, size=size * _MIB))
    long, short = (_medians(each)["seconds"] * 1000 for each in rounds)
    cells = f"{number(long)} ms", f"{sizes[1]} MiB: {number(short)} ms"
    yield compare(f"One line of {sizes[0]} MiB", *cells, long / short, "≤", 12)


async def crowd(lab):
    """Shells that accept a prompt and wait. Under 0.1% of a core, for the whole tree, is no CPU."""
    count, quiet = lab.size((1000, 1), (10, 0.2))
    ours, floors = [], []
    for _ in range(lab.size(3, 1)):
        ours.append(await lab.probe("scale.crowd", count=count, quiet_seconds=quiet))
        floors.append(await lab.probe("floor.cancel", count=count))
    ours, floor = _medians(ours), _medians(floors)["seconds"]
    yield Row(
        f"{count:,} live stand-ins: memory each",
        f"{number(ours['own_bytes'] / 1e3)} KB in the supervisor",
        f"{number(ours['other_bytes'] / 1e3)} KB more in its keeper and shell",
        target="≤ 100 KB",
        met=ours["own_bytes"] <= 100e3,
    )
    idle = ours["idle_share"]
    yield Row("Their CPU while quiet", f"{idle:.2%} of a core", target="none", met=idle < 0.001)
    cells = f"{number(ours['seconds'])} s", f"floor {number(floor)} s"
    yield compare("Cancelling them, to the last reaped", *cells, ours["seconds"] / floor, "≤", 3)


async def fan_out(lab):
    """The small size runs before and after the large one, and the mean of the two counts."""
    few = lab.size(10_000, 100)
    before = await lab.probe("scale.fan_out", count=few)
    large = await lab.probe("scale.fan_out", count=10 * few)
    small = _medians([before, await lab.probe("scale.fan_out", count=few)])
    for measure, name, scale, unit, target in (
        (f"{10 * few:,} tasks through `map`: time", "seconds", 1, "s", 11),
        ("Their peak memory", "peak", 1e6, "MB", 1.2),
    ):
        ours, other = (f"{number(each[name] / scale)} {unit}" for each in (large, small))
        yield compare(measure, ours, f"{few:,}: {other}", large[name] / small[name], "≤", target)
