"""What the system can run out of: waiting for descriptors, and naming the limit that was hit."""

import errno
import os
import re
import sys
from contextlib import suppress
from typing import Final

from .._util.scopes import once_per_run
from .._util.slots import Slots, slots_by_depth

if sys.platform != "win32":
    import resource

# For the application, the store and the warden.
_SPARE_DESCRIPTORS: Final = 48
_FEWEST_DESCRIPTORS: Final = 16  # Enough for any one child, which may then try its luck.
_LONGEST_MESSAGE: Final = 2000  # Node omits the caret below a line that is very long.


def _signs(codes: list[int], *phrases: str) -> re.Pattern[str]:
    words = [*map(os.strerror, codes), *(rf"\b{errno.errorcode[code]}\b" for code in codes)]
    return re.compile("|".join([*words, *phrases]))


# As Python and Node word them.
_SYSTEM_FILES: Final = _signs([errno.ENFILE])
_FILES: Final = _signs([errno.EMFILE, errno.ETOOMANYREFS])
_PROCESSES: Final = _signs([errno.EAGAIN], "thread_create")
_MEMORY: Final = _signs([errno.ENOMEM], "out of memory", "MemoryError", "bad_alloc", r"\bOOM\b")


def descriptor_limit() -> int:
    return _count(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def highest_descriptor_limit() -> int:
    """What Node raises its own to."""
    return _count(resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def descriptors() -> Slots:
    """Those that children may take, as counted when none had any. Join before a checkpoint."""
    budgets, limit = _budgets(), descriptor_limit()
    if limit not in budgets or budgets[limit].is_unused:
        in_use = 0
        with suppress(OSError):  # Counting them takes one.
            in_use = len(os.listdir("/dev/fd"))
        budgets[limit] = Slots(max(limit - in_use - _SPARE_DESCRIPTORS, _FEWEST_DESCRIPTORS))
    return budgets[limit]


def descriptors_in_reserve(depth: int) -> Slots:
    """From the spare ones. All others may be held by parents that wait for these subagents."""
    return _reserves()[depth]


def name_limit(error: str, stderr: str = "") -> str:
    """`error`, and the limit behind it if it or `stderr` tells of one."""
    text = f"{error}\n{_without_source_code(stderr)}"
    if _SYSTEM_FILES.search(text):
        limit = "the system's limit on open files (fs.file-max) was reached"
    elif _FILES.search(text):
        limit = f"the limit on open files was reached (ulimit -n is {descriptor_limit()})"
    elif _PROCESSES.search(text):
        limit = "the limit on processes and threads was reached (ulimit -u, or pids.max)"
    elif _MEMORY.search(text):
        limit = "memory ran out (ulimit -v, memory.max, or Node's --max-old-space-size)"
    elif "by signal 9" in error:
        return f"{error}\nThe kernel sends that signal when memory runs out (memory.max, or RAM)."
    else:
        return error
    return f"{error}\nMost likely {limit}. Raise it, or lower max_concurrency."


def _without_source_code(stderr: str) -> str:
    """Node quotes the line that threw, above a caret. A line of a bundle names many errors."""
    lines = stderr.splitlines()
    return "\n".join(
        line
        for line, below in zip(lines, [*lines[1:], ""], strict=False)
        if len(line) <= _LONGEST_MESSAGE and set(below.strip()) != {"^"}
    )


def _count(limit: int) -> int:
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


@once_per_run
def _budgets() -> dict[int, Slots]:
    return {}


@once_per_run
def _reserves() -> dict[int, Slots]:
    return slots_by_depth(_FEWEST_DESCRIPTORS)
