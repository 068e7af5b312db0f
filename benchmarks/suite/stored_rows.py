"""The rows on the commands that read a finished batch, against the same commands of the release.

Each side has a store and an output that its own library wrote. The two sides run at the same time,
so that a change in the machine's speed reaches both.
"""

from functools import partial

from .lab import together
from .table import Row, failures, number

_ROWS = 20_000


async def _measure(lab, probe, rows):
    folder = lab.folder / f"finished-batch-{rows}"
    if not folder.exists():
        await lab.probe("stored.make", folder=str(folder), rows=rows)
    return await lab.probe(probe, folder=str(folder), rows=rows)


async def _against_release(lab, command, probe):
    rows = lab.size(_ROWS, 20)
    ours, old = await together(
        *(partial(_measure, side, probe, rows) for side in (lab, lab.release))
    )

    def times(each):
        return f"{number(each['seconds'])} s, {number(each['cpu'])} s of CPU{failures(each)}"

    def memory(each):
        return f"{number(each['memory'] / 1e6)} MB"

    work = f"`{command}`, {rows:,} finished rows"
    for name, cell, field in [("time", times, "seconds"), ("peak memory", memory, "memory")]:
        ratio = ours[field] / old[field]
        yield Row(f"{work}: {name}", cell(ours), f"The last release, {cell(old)}", ratio)
    large = await _measure(lab, probe, 10 * rows)
    cells = f"{times(large)}, {memory(large)}", f"Ours with {rows:,}"
    yield Row(f"The same with {10 * rows:,} rows: CPU", *cells, large["cpu"] / ours["cpu"])


def resume(lab):
    """Resume a batch that has nothing left to run, which writes its output anew."""
    return _against_release(lab, "batch --resume", "stored.resume")


def report(lab):
    """Write the report on a batch."""
    return _against_release(lab, "report", "stored.report")
