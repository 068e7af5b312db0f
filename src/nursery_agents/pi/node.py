"""Finding a Node that is new enough for Pi, or fetching one."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Final

MINIMUM: Final = (22, 19)
MINIMUM_TEXT: Final = ".".join(map(str, MINIMUM))


def version_of(node: str | Path) -> tuple[int, ...] | None:
    try:
        done = subprocess.run([node, "--version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.match(rb"v(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, match.groups())) if match else None


def is_new_enough(node: str | Path) -> bool:
    return (version_of(node) or ()) >= MINIMUM


def usable_on_path() -> Path | None:
    node = shutil.which("node")
    if node and shutil.which("npm") and is_new_enough(node):
        return Path(node).absolute()
    return None


async def _fetch(prefix: str) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"nodejs >={MINIMUM_TEXT},<{MINIMUM[0] + 1}"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


# The installer runs this as a process, because rattler's threads cannot be interrupted.
# It skips Python's shutdown, which crashes if one of them has yet to let go of the interpreter.
if __name__ == "__main__":
    try:
        asyncio.run(_fetch(sys.argv[1]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
