"""A script that installs packages from conda-forge. Its arguments are a folder and the packages.

The installer runs the script as a process, because rattler's threads cannot be interrupted.
"""

import asyncio
import os
import sys


async def _fetch(prefix: str, *packages: str) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


# The script skips Python's shutdown, which crashes if a thread of rattler's still uses Python.
if __name__ == "__main__":
    try:
        asyncio.run(_fetch(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
