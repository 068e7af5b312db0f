"""Writing a full run's table and plot into the docs."""

import os
import platform
import re
import shutil
from importlib.metadata import version
from pathlib import Path
from subprocess import check_output

import psutil

from nursery_agents.pi.locate import PINNED_VERSION

from .curves import PLOT
from .lab import PEERS

_PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
_BEGIN, _END = "<!-- make bench: begin -->", "<!-- make bench: end -->"


def describe_machine(lab):
    """Return the hardware and the versions, as the start of a sentence."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = check_output([lab.pi[0], "--version"], text=True).strip().removeprefix("v")
    git = check_output(["git", "--version"], text=True).split()[2]
    packages = ", ".join(f"`{name}` {version(name)}" for name in (*PEERS, "ray"))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores "
        f"({model[1] if model else platform.machine()}) with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux, "
        f"Python {platform.python_version()}, Node {node}, git {git}, Pi {PINNED_VERSION}, "
        f"{packages}"
    )


def write(lab, text):
    """Put `text` between the page's markers, and the lab's plot beside the page."""
    before, rest = _PAGE.read_text("utf-8").split(_BEGIN)
    _, after = rest.split(_END)
    _PAGE.write_text(f"{before}{_BEGIN}\n\n{text}\n\n{_END}{after}", "utf-8")
    if (lab.folder / PLOT).exists():
        shutil.copyfile(lab.folder / PLOT, _PAGE.with_name(PLOT))
