"""The rows on the commands that read a finished batch, against the same commands of the release.

Each side has a store and an output that its own library wrote. The two sides run at the same time,
so that a change in the machine's speed reaches both.
"""

import trio

from .table import Row, failures, number

_ROWS = 20_000


async def _against_release(lab, command, probe):
    rows = lab.size(_ROWS, 20)
    figures = {}

    async def measure(side):
        folder = side.folder / "finished-batch"
        if not folder.exists():
            await side.probe("stored.make", folder=str(folder), rows=rows)
        figures[side] = await side.probe(probe, folder=str(folder), rows=rows)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(measure, lab)
        nursery.start_soon(measure, lab.release)
    ours, old = figures[lab], figures[lab.release]

    def times(each):
        return f"{number(each['seconds'])} s, {number(each['cpu'])} s of CPU{failures(each)}"

    def memory(each):
        return f"{number(each['memory'] / 1e6)} MB"

    work = f"`{command}`, {rows:,} finished rows"
    for name, cell, field in [("time", times, "seconds"), ("peak memory", memory, "memory")]:
        ratio = ours[field] / old[field]
        yield Row(f"{work}: {name}", cell(ours), f"The last release, {cell(old)}", ratio)


def resume(lab):
    """Resume a batch that has nothing left to run, which writes its output anew."""
    return _against_release(lab, "batch --resume", "stored.resume")


def report(lab):
    """Write the report on a batch."""
    return _against_release(lab, "report", "stored.report")
