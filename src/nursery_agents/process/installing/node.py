"""Finds a Node that is new enough for Pi, and so for the other agent programs."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Final

MINIMUM: Final = (22, 19)
MINIMUM_TEXT: Final = ".".join(map(str, MINIMUM))
CONDA_PACKAGE: Final = f"nodejs >={MINIMUM_TEXT},<{MINIMUM[0] + 1}"


def version_of(node: str | Path) -> tuple[int, ...] | None:
    """Return the version of the Node at this path, or None if it does not run."""
    try:
        done = subprocess.run([node, "--version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.match(rb"v(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, match.groups())) if match else None


def is_new_enough(node: str | Path) -> bool:
    return (version_of(node) or ()) >= MINIMUM


def usable_on_path() -> Path | None:
    """Return the Node on PATH, if it is new enough and npm is on PATH too."""
    node = shutil.which("node")
    if node and shutil.which("npm") and is_new_enough(node):
        return Path(node).absolute()
    return None
