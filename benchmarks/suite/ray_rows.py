"""The row on what Ray adds to the shortest task. Both nodes are on this machine."""

from statistics import median

from .lab import SDK, SUBPROCESS
from .table import Row, number


async def ray(lab):
    # Each case has the children in a round, how many of them run at once, and the rounds.
    cases = lab.size(
        {SUBPROCESS: (1, 1, 15), SDK: (100, 4, 5)}, {SUBPROCESS: (1, 1, 1), SDK: (2, 2, 1)}
    )
    figures = await lab.probe("cluster.overhead", command=lab.pi, cases=cases)
    for client, what in [(SUBPROCESS, "a Pi process"), (SDK, "an instant session")]:
        pairs = figures[client]["pairs"]
        local, remote = (number(1000 * median(each)) for each in zip(*pairs, strict=True))
        ratio = median(on_ray / here for here, on_ray in pairs)
        yield Row(f"Time per child, for {what}", f"{remote} ms", f"local {local} ms", ratio)
    yield Row("The relay's CPU per session", f"{number(1000 * figures[SDK]['relay_cpu'])} ms")
