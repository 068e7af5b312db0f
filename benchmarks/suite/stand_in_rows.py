"""The rows with a stand-in for Pi, which measure the client alone. A row's cases take turns."""

from statistics import median

from . import stand_ins, work
from .lab import PEERS, SUBPROCESS
from .pi_rows import against_best, median_round
from .table import Row, number

_MIB = 1024 * 1024


def _medians(rounds):
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


async def deltas(lab):
    """Read one answer of 200,000 deltas as fast as possible. The CPU includes the spawn."""
    count = lab.size(200_000, 2000)
    prompt = f"replay {count}"
    pieces = work.pieces(prompt)
    command = stand_ins.replaying(lab.folder / "deltas", pieces, "".join(pieces))

    def rate(figures):
        return figures["done"] * count / figures["cpu"]

    ours = []
    floors = []
    for _ in range(lab.size(3, 1)):
        ours.append(await lab.client(SUBPROCESS, command, [prompt], 1))
        floors.append(await lab.probe("floor.replay", command=command, prompt=prompt))
    ours = median_round(ours, rate)
    floor = median_round(floors, rate)
    peers = {peer: await lab.client(peer, command, [prompt], 1) for peer in PEERS}
    yield against_best(f"{count:,} deltas: per CPU second", rate, ours, peers)
    yield against_best("The same against the floor", rate, ours, {"floor": floor})


async def line(lab):
    """Time a message that is one long line, from the prompt's acceptance to its event."""
    sizes = lab.size((20, 2), (2, 1))
    commands = [stand_ins.replaying(lab.folder / f"line{n}", [], "x" * n * _MIB) for n in sizes]
    rounds = [[], []]
    for _ in range(lab.size(5, 1)):
        for size, command, so_far in zip(sizes, commands, rounds, strict=True):
            so_far.append(await lab.probe("scale.long_line", command=command, size=size * _MIB))
    long, short = (_medians(each)["seconds"] * 1000 for each in rounds)
    cells = f"{number(long)} ms", f"{sizes[1]} MiB: {number(short)} ms"
    yield Row(f"One line of {sizes[0]} MiB", *cells, long / short)


async def crowd(lab):
    """Measure many shells that accept a prompt and wait: their memory, CPU and cancellation."""
    count, quiet = lab.size((1000, 1), (10, 0.2))
    ours = []
    floors = []
    for _ in range(lab.size(3, 1)):
        ours.append(await lab.probe("scale.crowd", count=count, quiet_seconds=quiet))
        floors.append(await lab.probe("floor.cancel", count=count))
    ours = _medians(ours)
    floor = _medians(floors)["seconds"]
    yield Row(
        f"{count:,} live stand-ins: memory each",
        f"{number(ours['own_bytes'] / 1e3)} KB in the supervisor",
        f"{number(ours['other_bytes'] / 1e3)} KB more in its keeper and shell",
    )
    idle = ours["idle_share"]
    yield Row("Their CPU while quiet", f"{idle:.2%} of a core")
    cells = f"{number(ours['seconds'])} s", f"floor {number(floor)} s"
    yield Row("Cancelling them, to the last reaped", *cells, ours["seconds"] / floor)


async def fan_out(lab):
    """Compare two sizes of `map`. The small size is the mean of a run before and a run after."""
    few = lab.size(10_000, 100)
    before = await lab.probe("scale.fan_out", count=few)
    large = await lab.probe("scale.fan_out", count=10 * few)
    small = _medians([before, await lab.probe("scale.fan_out", count=few)])
    for measure, name, scale, unit in (
        (f"{10 * few:,} tasks through `map`: time", "seconds", 1, "s"),
        ("Their peak memory", "peak", 1e6, "MB"),
    ):
        ours, other = (f"{number(each[name] / scale)} {unit}" for each in (large, small))
        yield Row(measure, ours, f"{few:,}: {other}", large[name] / small[name])
