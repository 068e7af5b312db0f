"""Runs the benchmarks: `make bench`, or `make bench ARGS="deltas line"`. Linux only.

This prints a Markdown table. A full-size run of all rows also writes the table into
docs/performance.md, and redraws docs/concurrency.svg.
"""

import argparse
import resource
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

import trio

from . import (
    curves,
    front_rows,
    git_rows,
    harness_rows,
    masking_rows,
    page,
    pi_rows,
    ray_rows,
    release_rows,
    sandbox_rows,
    sdk_rows,
    stand_in_rows,
    startup_rows,
    stored_rows,
    supervision_rows,
)
from .lab import Lab
from .meters import cpu_with_reaped
from .table import HEADER, Row

ROWS = {
    "sdk-long": sdk_rows.long,
    "sdk-short": sdk_rows.short,
    "short": pi_rows.short,
    "bash": pi_rows.bash,
    "reused": pi_rows.reused,
    "subprocess": pi_rows.subprocess,
    "memory": pi_rows.memory,
    "sessions": pi_rows.sessions,
    "curves": curves.curves,
    "deltas": stand_in_rows.deltas,
    "line": stand_in_rows.line,
    "crowd": stand_in_rows.crowd,
    "map": stand_in_rows.fan_out,
    "store": stand_in_rows.store,
    "orphans": supervision_rows.orphans,
    "overshoot": supervision_rows.overshoot,
    "tools": supervision_rows.tools,
    "masking": masking_rows.masking,
    "sandbox": sandbox_rows.whole,
    "guard": sandbox_rows.default_guard,
    "worktrees": git_rows.worktrees,
    "merging": git_rows.merging,
    "harnesses": harness_rows.harnesses,
    "fronts": front_rows.fronts,
    "startup": startup_rows.startup,
    "ray": ray_rows.ray,
    "resume": stored_rows.resume,
    "report": stored_rows.report,
    "release": release_rows.release,
}
_LONGEST_ROW = 900  # Seconds, after which a row counts as hung.


async def run(lab, names):
    """Print the table as it grows. Return its lines, and the names of the rows that failed."""
    lines = [HEADER]
    failed = []
    print(HEADER, flush=True)

    def add(name, row):
        label = f"`{name}`"
        is_first = not any(line.startswith(f"| {label} |") for line in lines)
        lines.append(row.markdown(label if is_first else ""))
        print(lines[-1], flush=True)

    for name in names:
        began, cpu = time.perf_counter(), cpu_with_reaped()
        try:
            with trio.fail_after(_LONGEST_ROW):
                async for row in ROWS[name](lab):
                    add(name, row)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            add(name, Row("The measurement failed", ""))
        seconds, cpu = time.perf_counter() - began, cpu_with_reaped() - cpu
        print(f"{name}: {seconds:.0f} s, {cpu:.0f} s of CPU", file=sys.stderr)
    return lines, failed


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, as a smoke test; `ray` only if named"
    )
    options = parser.parse_args()
    unknown = set(options.rows) - set(ROWS)
    if unknown:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if sys.platform != "linux":
        parser.error("the meters need Linux")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    names = options.rows or [name for name in ROWS if name != "ray" or not options.quick]

    began = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        lab = Lab(Path(folder), options.quick)
        machine = page.describe_machine(lab)
        lines, failed = trio.run(run, lab, names)
        minutes = (time.perf_counter() - began) / 60
        note = textwrap.fill(f"{machine}, in {minutes:.0f} minutes.", 100, break_on_hyphens=False)
        print(f"\n{note}")
        if options.quick:
            print("At these sizes the figures mean nothing.")
        elif not options.rows:
            page.write(lab, "\n".join([*lines, "", note]))
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}")


main()
