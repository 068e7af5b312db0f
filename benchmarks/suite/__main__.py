"""Runs the benchmarks: `make bench`, or `make bench ARGS="deltas line"`. Linux only.

This prints a Markdown table. A full-size run of `curves` redraws docs/concurrency.svg.
"""

import argparse
import os
import platform
import resource
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import trio

from nursery_agents.pi.locate import PINNED_VERSION

from . import (
    curves,
    front_rows,
    harness_rows,
    masking_rows,
    pi_rows,
    sandbox_rows,
    sdk_rows,
    stand_in_rows,
    startup_rows,
    stored_rows,
)
from .lab import PEERS, Lab
from .table import HEADER

ROWS = {
    "sdk-long": sdk_rows.long,
    "sdk-short": sdk_rows.short,
    "startup": startup_rows.startup,
    "short": pi_rows.short,
    "bash": pi_rows.bash,
    "reused": pi_rows.reused,
    "memory": pi_rows.memory,
    "sessions": pi_rows.sessions,
    "subprocess": pi_rows.subprocess,
    "sandbox": sandbox_rows.whole,
    "guard": sandbox_rows.default_guard,
    "harnesses": harness_rows.harnesses,
    "deltas": stand_in_rows.deltas,
    "masking": masking_rows.masking,
    "line": stand_in_rows.line,
    "crowd": stand_in_rows.crowd,
    "map": stand_in_rows.fan_out,
    "resume": stored_rows.resume,
    "report": stored_rows.report,
    "front-children": front_rows.children,
    "front-deltas": front_rows.deltas,
    "curves": curves.curves,
    "stalls": curves.stalls,
}


async def run(lab, names):
    print(HEADER, flush=True)
    for name in names:
        async for row in ROWS[name](lab):
            print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a smoke test")
    options = parser.parse_args()
    unknown = set(options.rows) - set(ROWS)
    if unknown:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if sys.platform != "linux":
        parser.error("the meters need Linux")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    began = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        trio.run(run, Lab(Path(folder), options.quick), options.rows or ROWS)
    peers = ", ".join(f"{peer} {version(peer)}" for peer in PEERS)
    print(
        f"\n{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, "
        f"Pi {PINNED_VERSION}, {peers}; {time.perf_counter() - began:.0f} s in all."
    )
    if options.quick:
        print("At these sizes the figures mean nothing.")


main()
