"""The rows on the commands that read a finished batch, against the same commands of the release.

Each side has a store and an output that its own library wrote. Compared cases run at the same time,
so that a change in the machine's speed reaches both.
"""

import os
from functools import partial
from statistics import mean

import trio

from .lab import together
from .table import Row, failures, number

_ROWS = 20_000


async def _prepare(lab, probe, rows):
    """Return a function that runs a probe on a finished batch, once nothing waits for the disk."""
    folder = lab.folder / f"finished-batch-{rows}"
    if not folder.exists():
        await lab.probe("stored.make", folder=str(folder), rows=rows)
    await trio.to_thread.run_sync(os.sync)
    return partial(lab.probe, probe, folder=str(folder), rows=rows)


async def _repeated(measure, count):
    return [await measure() for _ in range(count)]


async def _against_release(lab, command, probe):
    rows = lab.size(_ROWS, 20)
    small = await _prepare(lab, probe, rows)
    ours, old = await together(small, await _prepare(lab.release, probe, rows))

    def times(each):
        return f"{number(each['seconds'])} s, {number(each['cpu'])} s of CPU{failures(each)}"

    def memory(each):
        return f"{number(each['memory'] / 1e6)} MB"

    work = f"`{command}`, {rows:,} finished rows"
    for name, cell, field in [("time", times, "seconds"), ("peak memory", memory, "memory")]:
        ratio = ours[field] / old[field]
        yield Row(f"{work}: {name}", cell(ours), f"The last release, {cell(old)}", ratio)
    measure_large = await _prepare(lab, probe, 10 * rows)
    large, repeats = await together(measure_large, partial(_repeated, small, lab.size(10, 1)))
    cpu = mean(each["cpu"] for each in repeats)
    cells = f"{times(large)}, {memory(large)}", f"Ours with {rows:,}, {number(cpu)} s of CPU"
    yield Row(f"The same with {10 * rows:,} rows: CPU", *cells, large["cpu"] / cpu)


def resume(lab):
    """Resume a batch that has nothing left to run, which writes its output anew."""
    return _against_release(lab, "batch --resume", "stored.resume")


def report(lab):
    """Write the report on a batch."""
    return _against_release(lab, "report", "stored.report")
